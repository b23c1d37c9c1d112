"""Learn a congestion controller with PPO on the fast engine, and test it on ns-3 against two others.

    pip install stable-baselines3
    python examples/learned_controller.py

The job is Figure 3 of the CSMA/CA paper: 100 iterations, each of which waits for the gradients of all ten workers, in
light and in heavy background traffic. One policy serves both, and it is not told which it is in.
"""

import argparse

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gradwave

LEAST, MOST = 0.005, 0.5
PAPERS = {0.001: {"step": 0.05, "factor": 0.95}, 0.4: {"step": -0.01, "factor": 1.02}}
"""The paper's settings of its controller, by background load."""
CONSTANTS = [0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1]
SEEN = ["queue_packets", "persistence", "attempts", "failures", "delay_s"]
TRAINING_SEED, SEARCH_SEED, TEST_SEED = 0, 100, 200


def experiment(load, engine, iterations):
    return {
        "task": {"train": False},  # Every iteration uses all gradients, so the controller changes only the time.
        "workers": {"sample_time_s": 1e-6},
        "algorithm": {"stale": "discard", "min_gradients": 10},
        "messages": {"size_bytes": 1250},
        "network": {
            "engine": engine,
            "rate_bps": 1e6,
            "access_point": False,
            "transport": "raw",
            "packet_bytes": 1250,
            "downlink": "instant",
            "background_load": load,
            "attributes": {"ns3::WifiMac::FrameRetryLimit": 65535},
        },
        "stop": {"updates": iterations, "time_s": 1.8 * iterations},
        "measure": {"transfers": False},
    }


def persistence(action):
    """Good values span two orders of magnitude, so the network's outputs, from -1 to 1, are on a log scale."""
    return LEAST * (MOST / LEAST) ** ((action + 1) / 2)


def train(steps, iterations):
    """A policy: a function from the environment's observation to its action."""
    envs = [gradwave.make_env(experiment(load, "fast", iterations)) for load in PAPERS]
    columns = [envs[0].features.index(name) for name in SEEN]

    def scaled(observation):
        return np.log(observation[:, columns] + 0.01) / 4

    def wrapped(env):
        env = gymnasium.wrappers.TransformObservation(env, scaled, gymnasium.spaces.Box(-9, 9, (10, len(SEEN))))
        return gymnasium.wrappers.TransformAction(env, persistence, gymnasium.spaces.Box(-1, 1, (10,)))

    vector = VecNormalize(DummyVecEnv([lambda env=env: wrapped(env) for env in envs]), norm_obs=False, gamma=0.9)
    model = PPO("MlpPolicy", vector, n_steps=256, gamma=0.9, policy_kwargs={"log_std_init": -1}, seed=TRAINING_SEED)
    network = model.learn(steps).policy
    vector.close()
    return lambda observation: persistence(network.predict(scaled(observation), deterministic=True)[0])


def best_constant(load, repetitions, iterations):
    search = {"controller": {"kind": "constant"}, "sweep": {"controller.persistence": CONSTANTS}}
    study = experiment(load, "fast", iterations) | search | {"seed": SEARCH_SEED, "repetitions": repetitions}
    return float(gradwave.run(study, progress=False).runs.groupby("controller.persistence").time_s.mean().idxmin())


def compare(policy, load, repetitions, iterations):
    """Each controller's time on ns-3, and the policy's gain over it in paired runs, with 95% intervals."""
    constant = best_constant(load, repetitions, iterations)
    controllers = {
        "learned": {"kind": gradwave.as_controller(policy)},
        "paper's": {"kind": "queue", **PAPERS[load]},
        f"constant {constant:g}": {"kind": "constant", "persistence": constant},
    }
    cases = [{"name": name, "controller": controller} for name, controller in controllers.items()]
    study = experiment(load, "ns3", iterations) | {"seed": TEST_SEED, "repetitions": repetitions, "cases": cases}
    runs = gradwave.run(study, progress=False).runs.set_index(["case", "repetition"])
    # A run that stalls or meets the time limit counts as taking all the time allowed.
    times_s = runs.time_s.where(runs.stop_reason == "updates", study["stop"]["time_s"]).unstack("case")[
        list(controllers)
    ]
    gains_s, quantile = times_s.sub(times_s["learned"], axis=0), stats.t.ppf(0.975, repetitions - 1)
    return pd.DataFrame(
        {
            "time_s": times_s.mean(),
            "time_error_s": quantile * times_s.sem(),
            "gain_s": gains_s.mean(),
            "gain_error_s": quantile * gains_s.sem(),
            "unfinished": (runs.stop_reason != "updates").groupby("case").sum(),
        },
        index=list(controllers),
    )


def draw(tables):
    figure, panels = plt.subplots(1, len(tables), figsize=(8, 2.2), layout="constrained")
    for axes, (load, table) in zip(panels, tables.items(), strict=True):
        bars = axes.barh(table.index, table.time_s, xerr=table.time_error_s, color=["C0", "0.7", "0.7"])
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=f"Background load {load:g}", xlabel="Time for all iterations (s)")
        axes.margins(x=0.15)
        axes.invert_yaxis()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--repetitions", type=int, default=20)
    parser.add_argument("--iterations", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    learned = train(arguments.steps, arguments.iterations)
    results = {load: compare(learned, load, arguments.repetitions, arguments.iterations) for load in PAPERS}
    print(pd.concat(results, names=["load", "controller"]).round(2).to_string())
    draw(results).savefig("learned_controller.png", dpi=110)
