"""The Gymnasium environment, and policies that are plugged back in."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import pytest

import gradwave
from flower_support import old_style, write_app
from gradwave.agents.episode import episode
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.harness.usercode.references import Reference
from gradwave.validation.cells import plain_cell
from support import ROOT, simulate

gymnasium = pytest.importorskip("gymnasium")

TRAFFIC = {
    "workers": {"count": 3},
    "algorithm": {"kind": "none"},
    "network": plain_cell(engine="fast", background_load=0.9),
    "stop": {"rounds": 4},
}
"""It needs no torch, so its child starts quickly."""
TRAINING = TRAFFIC | {"task": {"classes": [3, 8]}, "algorithm": {"window_s": 0.07}, "stop": {"time_s": 0.5}}
SELECTING = TRAINING | {
    "algorithm": {"kind": "fedavg", "workers_per_round": 2},
    "network": {"kind": "links", "rate_bps": [1e4, 2e4, 4e4]},
    "stop": {"rounds": 5},
}


def play(env, policy, **reset):
    """The observations, rewards and infos of one episode, and whether it was truncated."""
    observations, rewards, infos = [env.reset(**reset)[0]], [], []
    while True:
        observation, reward, terminated, truncated, info = env.step(policy(observations[-1]))
        observations, rewards, infos = [*observations, observation], [*rewards, reward], [*infos, info]
        if terminated or truncated:
            return np.array(observations), rewards, infos, truncated


def by_queue(observation):
    return 0.01 + observation[:, 2] / 50


def least_selected(observation):
    return 1 - observation[:, 4] / 100


def check(env):
    from gymnasium.utils.env_checker import check_env

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(env)


def test_an_episode_is_the_run_that_its_policy_gives_as_a_controller():
    with gradwave.make_env(TRAINING) as env:
        check(env)
        play(env, by_queue, seed=7)
        observations, rewards, infos, truncated = play(env, by_queue)
    result = simulate(1, **TRAINING, seed=7, controller={"kind": gradwave.as_controller(by_queue)})
    rounds, count = result.rounds, len(result.rounds)
    assert truncated and infos[-1]["stop_reason"] == "time" and rounds.persistence.nunique() > 2
    assert [(info["time_s"], info["loss"]) for info in infos[:count]] == list(
        zip(rounds.time_s, rounds.loss, strict=True)
    )
    assert sum(rewards) == pytest.approx(result.run.initial_loss - result.run.loss)
    queues = observations[1 : count + 1, :, env.features.index("queue_packets")]
    assert queues.mean(1) == pytest.approx(rounds.queue_packets.tolist())


def test_an_episode_is_the_run_that_its_policy_gives_as_a_selection():
    with gradwave.make_env(SELECTING, agent="selection") as env:
        check(env)
        observations, rewards, _, _ = play(env, least_selected, seed=3)
    assert observations[:4, :, env.features.index("selected")].tolist() == [[0, 0, 0], [1, 1, 0], [2, 1, 1], [2, 2, 2]]
    algorithm = SELECTING["algorithm"] | {"selection": gradwave.as_selection(least_selected)}
    rounds = simulate(**SELECTING | {"algorithm": algorithm}, seed=3).rounds
    assert rewards == pytest.approx((-rounds.latency_s).tolist())


@pytest.mark.parametrize(
    ("experiment", "agent", "policy"), [(TRAFFIC, "controller", by_queue), (SELECTING, "selection", least_selected)]
)
def test_the_last_observation_is_the_one_that_a_longer_run_has_there(experiment, agent, policy):
    def observations(rounds):
        steps = episode(gradwave.make_env(experiment | {"stop": {"rounds": rounds}}, agent=agent)._settings, 0)
        seen = [next(steps)]
        while not seen[-1].is_over:
            seen.append(steps.send(policy(np.frombuffer(seen[-1].observation, np.float32).reshape(3, -1)).tolist()))
        return [step.observation for step in seen]

    short = observations(3)
    assert short == observations(4)[:4] and len(set(short)) == 4


@pytest.mark.parametrize(
    ("agent", "network"), [("controller", TRAFFIC["network"]), ("allocation", {"kind": "cellular"})]
)
def test_a_time_limit_gives_the_state_at_that_time(agent, network):
    experiment = TRAFFIC | {"network": network, "stop": {"time_s": 0.015}, "messages": {"size_bytes": 10**6}}
    if agent == "allocation":
        experiment |= {"algorithm": {"kind": "fedavg"}, "task": {"train": False}, "workers.sample_time_s": 0}
        experiment |= {"network.downlink": "instant"}
    env = gradwave.make_env(experiment, agent=agent)
    steps = episode(env._settings, 0)
    seen = [next(steps)]
    while not seen[-1].is_over:
        seen.append(steps.send([0.5] * env.action_space.sample().size))
    before, last = (np.frombuffer(step.observation, np.float32).reshape(3, -1) for step in seen[-2:])
    assert last[:, env.features.index("time_s")] == pytest.approx([0.015] * 3)
    assert agent == "controller" or ((last[:, 2] > 0).all() and (last[:, 2] < before[:, 2]).all())


def test_it_is_made_from_its_spec_and_outlives_the_thread_that_reset_it():
    with gymnasium.make(gradwave.make_env(TRAFFIC).spec, render_mode=None) as env:
        thread = threading.Thread(target=env.reset)
        thread.start(), thread.join(), time.sleep(0.2)
        assert env.step(np.full(3, 0.1, np.float32))[1] < 0
    with pytest.raises(InputError, match="render_mode"):
        gradwave.make_env(TRAFFIC, render_mode="human")


@pytest.mark.parametrize("plug", [gradwave.as_controller, gradwave.as_selection])
def test_two_policies_are_two_points_of_a_study(plug):
    first, again, other = (
        Reference.to_live(plug(policy)).fingerprint for policy in (by_queue, by_queue, least_selected)
    )
    assert first == again != other


def test_an_agent_controls_a_flower_app_and_can_leave_it_in_the_middle(tmp_path):
    pytest.importorskip("flwr")
    experiment = TRAFFIC | {"algorithm": write_app(tmp_path, old_style()), "stop": {}}
    settings, sleep = gradwave.make_env(experiment)._settings, time.sleep
    steps = episode(settings, 0)
    next(steps), steps.send([0.02] * 3), steps.close()
    assert time.sleep is sleep
    steps = episode(settings, 0)
    infos = [steps.send(action).info for action in (None, *[[0.02] * 3] * 3)][1:]
    rounds = simulate(**experiment, controller={"kind": "constant", "persistence": 0.02}).rounds
    assert [info["time_s"] for info in infos] == rounds.time_s.tolist()


def test_a_constant_action_is_the_constant_controller_on_ns3_also_after_an_abandoned_episode():
    experiment = TRAFFIC | {"network": plain_cell(background_load=0.9)}
    with gradwave.make_env(experiment, reward=lambda info: -info["queue_packets"]) as env:
        env.reset(seed=1)
        env.step([1, 1, 1])
        _, rewards, _, _ = play(env, lambda _: [0.03] * 3, seed=2)
    rounds = simulate(**experiment, seed=2, controller={"kind": "constant", "persistence": 0.03}).rounds
    assert rewards == (-rounds.queue_packets).tolist() and any(rewards)


@pytest.mark.parametrize("mode", [pytest.param("sync", marks=pytest.mark.long), "async"])
def test_a_vector_environment_gives_each_copy_its_own_seed_and_resets_it(mode):
    with gradwave.make_env(TRAFFIC) as env:
        alone = [play(env, by_queue, seed=seed)[0] for seed in (5, 6)]
        vector = gymnasium.make_vec(env.spec, 2, mode)
        together = [vector.reset(seed=5)[0]]
        for _ in range(5):
            observations, *_, infos = vector.step(np.array([by_queue(one) for one in together[-1]]))
            together.append(observations)
        vector.close()
        assert np.array_equal(np.swapaxes(together[:5], 0, 1), alone) and infos["repetition"].tolist() == [1, 1]
        env.step(by_queue(env.reset()[0]))  # The forks have left this one's child alone.


def test_memory_stays_flat_over_1000_resets():
    with gradwave.make_env(TRAFFIC) as env:
        sizes = []
        for resets in (100, 1000):
            for _ in range(resets):
                env.step(by_queue(env.reset()[0]))
            sizes.append(psutil.Process(env._child._process.pid).memory_info().rss)
    assert sizes[1] - sizes[0] < 2e6


def test_an_ns3_abort_raises_in_the_caller():
    network = {"attributes": {"ns3::WifiMac::FrameRetryLimit": "many"}}
    with (
        gradwave.make_env(TRAFFIC | {"network": network}) as env,
        pytest.raises(GradwaveError, match="FrameRetryLimit"),
    ):
        env.reset()


def test_after_a_crash_or_a_bad_action_the_environment_goes_on_and_leaves_no_process():
    env = gradwave.make_env(TRAFFIC)
    env.reset(seed=1)
    for action in ([0.1], [0.1, 0.1, float("nan")], "fast"):
        with pytest.raises(InputError, match=r"action: .* give 3 numbers"):
            env.step(action)
    env.step([0.1] * 3)
    os.kill(env._child._process.pid, signal.SIGABRT)
    with pytest.raises(GradwaveError, match="died"):
        env.step([0.1] * 3)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0.1] * 3)
    assert len(play(env, by_queue)[1]) == 4
    pid = env._child._process.pid
    del env
    gc.collect()
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    ("experiment", "options", "message"),
    [
        ("demo", {}, "needs one point, and this has 3"),
        (TRAFFIC, {"agent": "selector"}, "did you mean 'selection'"),
        (TRAFFIC, {"agent": "selection"}, "algorithm.selection: not available"),
        (TRAFFIC, {"reward": "loss"}, "reward: 'loss' is not a function"),
        (SELECTING, {}, "controller.kind: not available with network.kind"),
    ],
)
def test_what_cannot_be_an_environment_is_named(experiment, options, message):
    with pytest.raises(InputError, match=message):
        gradwave.make_env(experiment, **options)


def test_without_gymnasium_the_package_imports_and_make_env_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "gradwave.agents.environment", raising=False)
    with pytest.raises(GradwaveError, match=r"pip install '.\[gymnasium\]'"):
        gradwave.make_env(TRAFFIC)


@pytest.mark.long
def test_the_example_trains_a_policy_and_compares_it_on_ns3(tmp_path):
    pytest.importorskip("stable_baselines3")
    small = ["--steps=512", "--repetitions=2", "--iterations=5"]
    command = [sys.executable, ROOT / "examples/learned_controller.py", *small]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert [printed.count(name) for name in ("learned", "paper's", "constant")] == [2, 2, 2]
    assert (tmp_path / "learned_controller.png").exists()
