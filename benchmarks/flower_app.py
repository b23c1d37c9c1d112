"""A Flower app on an instant network, beside the same app with its clients called directly.

    python benchmarks/flower_app.py

The app is examples/flower_app, with 10 clients and with 100. Times are the CPU seconds of a whole run in a process that
has loaded its libraries; gradwave's include making the tables. Exits with 1 if the target is missed.
"""

import importlib
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import torch
from flwr.app import Context, RecordDict
from flwr.serverapp import Grid

from gradwave.experiment.points import read_experiment
from gradwave.runs.simulation import simulate

APP = Path(__file__).resolve().parents[1] / "examples/flower_app"
CALLS, TURNS, TARGET = 200, 9, 1.7
"""The target allows 1.15 for the messages and tables, times 1.5 for isolating the clients and counting their work."""


class DirectGrid(Grid):
    """It hands each message to the ClientApp as it is: no copy, no size and no record."""

    run = set_run = create_message = push_messages = pull_messages = None

    def __init__(self, client_app: Callable, config: dict, clients: int) -> None:
        self.client_app = client_app
        self.contexts = {
            node: Context(1, node, {"partition-id": node - 2, "num-partitions": clients}, RecordDict(), config)
            for node in range(2, 2 + clients)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, *, timeout=None):
        return [self.client_app(message, self.contexts[message.metadata.dst_node_id]) for message in messages]


def directly(config: dict, clients: int) -> None:
    """Like gradwave, it imports the app and loads its data afresh."""
    sys.path.insert(0, str(APP))
    server, client = (importlib.import_module(f"digits_app.{name}_app").app for name in ("server", "client"))
    server(DirectGrid(client, config, clients), Context(1, 1, {}, RecordDict(), config))
    sys.path.remove(str(APP))


def cpu_s(function: Callable, *arguments: object) -> float:
    for name in [name for name in sys.modules if name.startswith("digits_app")]:
        del sys.modules[name]
    began_s = time.process_time()
    function(*arguments)
    return time.process_time() - began_s


def ratio(clients: int) -> float:
    algorithm = {"kind": "flower", "app": APP, "run_config": {"num-server-rounds": CALLS // clients}}
    experiment = {"algorithm": algorithm, "workers": {"count": clients}, "network": {"kind": "links"}}
    settings = read_experiment(experiment).points[0].settings
    config = settings.algorithm.read_app().config | settings.algorithm.run_config
    turns = [(cpu_s(simulate, settings, 0), cpu_s(directly, config, clients)) for _ in range(1 + TURNS)][1:]
    call_ms = statistics.median(direct_s for _, direct_s in turns) / CALLS * 1e3
    median = statistics.median(ours_s / direct_s for ours_s, direct_s in turns)
    verdict = "met" if median <= TARGET else "MISSED"
    print(f"{clients} clients, {call_ms:.1f} ms for each client's call: {median:.3f} (at most {TARGET}: {verdict})")
    return median


if __name__ == "__main__":
    torch.set_num_threads(1)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    sys.exit(max(map(ratio, (10, 100))) > TARGET)
