"""A step of the Gymnasium environment beside a round of the same run without an agent, and memory over 1,000 resets.

    python benchmarks/environment.py

Times are CPU seconds on the fast engine. A step counts both the caller's process and the run's, with its share of the
resets. The run without an agent is made in this process, so it pays nothing for a child. Exits with 1 on a miss.
"""

import itertools
import statistics
import sys

import numpy as np
import psutil
from baselines.timing import cpu_s, report

import gradwave
from gradwave.experiment.points import read_experiment
from gradwave.runs.simulation import simulate
from gradwave.validation.cells import plain_cell

ROUNDS, TURNS, TARGET = 400, 7, 2
WINDOWED = {
    "task": {"classes": [3, 8]},
    "workers": {"sample_time_s": 1e-6},
    "algorithm": {"window_s": 0.2},
    "messages": {"size_bytes": 1250},
    "network": plain_cell(engine="fast", downlink="instant", background_load=0.2),
    "stop": {"rounds": ROUNDS},
}
FEDAVG = WINDOWED | {"algorithm": {"kind": "fedavg"}, "stop": {"rounds": ROUNDS // 8}}
UNTRAINED = {"task": {"train": False}}
CASES = {
    "Controller, gradient descent on digits": (WINDOWED, "controller", 0.02),
    "Controller, the same with no training": (WINDOWED | UNTRAINED, "controller", 0.02),
    "Selection, FedAvg on digits": (FEDAVG, "selection", 1.0),
    "Selection, the same with no training": (FEDAVG | UNTRAINED | {"stop": WINDOWED["stop"]}, "selection", 1.0),
}


def compare(name: str, experiment: dict, agent: str, value: float) -> bool:
    """The agent's all but constant action matches the constant controller, or the selection of every worker."""
    constant = {"controller": {"kind": "constant", "persistence": value}} if agent == "controller" else {}
    settings = read_experiment(experiment | constant | {"measure": {"transfers": False}}).points[0].settings
    action, turns = np.full(settings.workers.count, value), []
    with gradwave.make_env(experiment, agent=agent) as env:
        for _ in range(1 + TURNS):
            marks = [cpu_s()]
            env.reset(seed=1)
            for step in itertools.count():
                # Never twice the same, so that nothing could be skipped.
                if any(env.step(action - step * 1e-9)[2:4]):
                    break
            marks.append(cpu_s())
            simulate(settings, 0)
            turns.append(np.diff([*marks, cpu_s()]) / settings.stop.rounds)
    ratio = statistics.median(step_s / round_s for step_s, round_s in turns[1:])
    round_us = statistics.median(round_s for _, round_s in turns[1:]) * 1e6
    report(name, f"{ratio:.2f} times {round_us:.0f} us", f"at most {TARGET}", ratio <= TARGET)
    return ratio <= TARGET


def memory(engine: str) -> bool:
    sizes_mb = []
    with gradwave.make_env(WINDOWED, overrides=[f"network.engine={engine}"]) as env:
        for resets in (100, 1000):
            for _ in range(resets):
                env.reset()
                env.step(np.full(10, 0.02))
            processes = [psutil.Process(), *psutil.Process().children()]
            sizes_mb.append(sum(process.memory_info().rss for process in processes) / 1e6)
    is_flat = sizes_mb[1] < 1.01 * sizes_mb[0]
    figure = "{:.1f} MB, {:.1f} MB".format(*sizes_mb)
    report(f"Memory after 100 resets and after 1,000 more, on {engine}", figure, "within 1%", is_flat)
    return is_flat


if __name__ == "__main__":
    met = [compare(name, *case) for name, case in CASES.items()] + [memory("fast"), memory("ns3")]
    sys.exit(not all(met))
