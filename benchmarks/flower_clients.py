"""Flower apps with 1,000 clients, beside another installation of gradwave.

    python benchmarks/flower_clients.py OTHER_VENV/bin/python

Each installation has a process of its own, and they take turns. The figure is the median ratio of CPU times. One app is
examples/flower_app, which caches its data. In the other, a client only adds 1 to ten numbers. Exits with 1 if a target
is missed.
"""

import contextlib
import json
import logging
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/flower_app"
TARGET, TURNS = 1.5, 7

PROJECT = """
[tool.flwr.app]
components = { serverapp = "least:server", clientapp = "least:client" }
config = { num-server-rounds = 1 }
"""
LEAST = """
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp, strategy

server, client = ServerApp(), ClientApp()

@client.train()
def train(message, context):
    arrays = ArrayRecord([message.content["arrays"]["0"].numpy() + 1])
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}), reply_to=message)

@server.main()
def main(grid, context):
    strategy.FedAvg(fraction_evaluate=0).start(grid, ArrayRecord([np.zeros(10)]), 1)
"""


def runner(app: str, clients: int, rounds: int = 1):
    from gradwave.experiment.points import read_experiment

    try:
        from gradwave.runs.simulation import simulate
    except ImportError:
        from gradwave.simulation import simulate

    algorithm = {"kind": "flower", "app": app, "run_config": {"num-server-rounds": rounds}}
    experiment = {"algorithm": algorithm, "workers": {"count": clients}, "network": {"kind": "links"}}
    settings = read_experiment(experiment).points[0].settings

    def cpu_s() -> float:
        began_s = time.process_time()
        simulate(settings, 0)
        return time.process_time() - began_s

    return cpu_s


def ratios(app: Path, other: str) -> tuple[float, float, float]:
    """Our CPU time, and the ratios of the times and of the peak memory."""
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        commands = ([python, __file__, "--app", app] for python in (sys.executable, other))
        children = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        turns = [[run_once(child) for child in children] for _ in range(TURNS + 1)][1:]
    (_, ours_kb), (_, other_kb) = turns[-1]
    ratio = statistics.median(ours[0] / others[0] for ours, others in turns)
    return statistics.median(ours[0] for ours, _ in turns), ratio, ours_kb / other_kb


def run_once(child: subprocess.Popen) -> list[float]:
    print(file=child.stdin, flush=True)
    return json.loads(child.stdout.readline())


def main(other: str) -> bool:
    is_met = True
    with tempfile.TemporaryDirectory() as least:
        Path(least, "pyproject.toml").write_text(PROJECT)
        Path(least, "least.py").write_text(LEAST)
        for name, app in (("the example", EXAMPLE), ("the least app", Path(least))):
            ours_s, times, memory = ratios(app, other)
            print(f"{name}: {ours_s:.2f} s, {times:.2f} times the time, {memory:.2f} the memory")
            is_met &= max(times, memory) <= TARGET
    return is_met


if __name__ == "__main__":
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "OMP_NUM_THREADS": "1"}
    logging.disable(logging.WARNING)
    if sys.argv[1] == "--app":
        run, results = runner(sys.argv[2], 1000), sys.stdout
        for _ in sys.stdin:
            print([run(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss], file=results, flush=True)
    else:
        sys.exit(not main(sys.argv[1]))
