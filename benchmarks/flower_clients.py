"""Flower apps with 1,000 clients, beside another installation of gradwave; and what counting their work costs.

    python benchmarks/flower_clients.py OTHER_VENV/bin/python

Each figure is from a process of its own: the least CPU time of two runs, and its peak memory. One app is
examples/flower_app, which caches its data. In the other, a client only adds 1 to ten numbers. Exits with 1 if a target
is missed.
"""

import contextlib
import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/flower_app"
TARGET, COUNTING_TARGET = 1.5, 1.25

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


def measure(python: str, app: Path) -> list[float]:
    return json.loads(subprocess.run([python, __file__, "--app", app], check=True, stdout=subprocess.PIPE).stdout)


def counting_ratio(clients: int) -> float:
    from gradwave.training.hardware.counting import Count

    cpu_s, hooked, turns = runner(str(EXAMPLE), clients, 200 // clients), Count.hooked, []
    for _ in range(3):
        Count.hooked = lambda count: contextlib.nullcontext()
        without_s, Count.hooked = cpu_s(), hooked
        turns.append((cpu_s(), without_s))
    return min(with_s for with_s, _ in turns) / min(without_s for _, without_s in turns)


def main(other: str) -> bool:
    is_met = True
    with tempfile.TemporaryDirectory() as least:
        Path(least, "pyproject.toml").write_text(PROJECT)
        Path(least, "least.py").write_text(LEAST)
        for name, app in (("the example", EXAMPLE), ("the least app", Path(least))):
            (ours_s, ours_kb), (other_s, other_kb) = measure(sys.executable, app), measure(other, app)
            print(f"{name}: {ours_s:.2f} s, {ours_s / other_s:.2f} times the time, {ours_kb / other_kb:.2f} the memory")
            is_met &= max(ours_s / other_s, ours_kb / other_kb) <= TARGET
    for clients in (10, 100):
        ratio = counting_ratio(clients)
        print(f"counting, with {clients} clients: {ratio:.2f} times the time (at most {COUNTING_TARGET})")
        is_met &= ratio <= COUNTING_TARGET
    return is_met


if __name__ == "__main__":
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "OMP_NUM_THREADS": "1"}
    logging.disable(logging.WARNING)
    if sys.argv[1] == "--app":
        runner(sys.argv[2], 2)()  # This loads the libraries.
        run = runner(sys.argv[2], 1000)
        print([min(run() for _ in range(2)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss])
    else:
        sys.exit(not main(sys.argv[1]))
