"""Runs an app's ServerApp on the server and its ClientApp on every worker."""

import contextlib
import math
from typing import Any

import torch
from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Learner
from gradwave.harness.networks.protocol import SERVER
from gradwave.harness.settings.algorithms.flower import FlowerSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.pausing import Pause, pausable
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.clients import Clients
from gradwave.training.algorithms.flower.grid import SimulatedGrid
from gradwave.training.algorithms.flower.isolation.clocks import Clocks
from gradwave.training.algorithms.flower.isolation.surroundings import Surroundings
from gradwave.training.algorithms.flower.isolation.workspace import Workspace
from gradwave.training.algorithms.flower.learner import AppLearner
from gradwave.training.algorithms.flower.metrics import Metrics
from gradwave.training.algorithms.flower.rounds import Rounds
from gradwave.training.algorithms.flower.superlink import SuperLink
from gradwave.training.hardware.counting import Counter


class Flower:
    _clients: Clients

    def __init__(self, own: FlowerSettings, settings: RunSettings, seeds: Seeds) -> None:
        self._own, self._stop, self._seeds = own, settings.stop, seeds
        self._app, self._counter = own.read_app(), Counter(counts_work=settings.workers.sample_time_s is None)
        self._learner = AppLearner(settings.stop)
        self.learners: dict[str | None, Learner] = {None: self._learner}
        torch.set_num_threads(settings.task.threads)

    def server(self, node: Node) -> Process:
        with Workspace.entered() as workspace:
            try:
                yield from self._run_app(node, workspace)
            finally:
                for owner, name, content in workspace.files(range(SERVER, node.workers.stop)):
                    node.keep_file(name, content, owner)

    def _run_app(self, node: Node, workspace: Workspace) -> Process:
        run_config = self._app.config | self._own.run_config
        context = Context(internals.RUN_ID, internals.SERVER_NODE_ID, {}, RecordDict(), dict(run_config))
        findings, link = internals.Findings(context), SuperLink(node, self._own.poll_s, self._seeds)
        rounds = Rounds(node, findings, Metrics(self._own, self._stop, findings), self._learner)
        link.on_pull, link.on_handled = rounds.note_reply, rounds.note_handled
        grid = SimulatedGrid(node, link, rounds)
        clocks = Clocks(lambda: node.now_s, grid.sleep)
        surroundings = Surroundings(self._seeds, clocks, workspace)
        self._clients = Clients(
            self._own, run_config, link, surroundings, self._learner, self._counter, self._stop.rounds
        )

        def run_app(pause: Pause) -> None:
            grid.pause = pause
            surroundings.prepare_clients(lambda: self._load("clientapp", ClientApp))
            self._seeds.seed_globals("server")
            self._load("serverapp", ServerApp)(grid, context)

        with (
            surroundings.installed(self._app.folder),
            internals.simulating(
                findings, clocks.timestamp, clocks.modules["datetime"], grid.call_together, grid.wait_for_clients
            ),
            self._counter.installed(),
            contextlib.closing(pausable(run_app)) as app,
        ):
            try:
                for process in app:
                    if grid.refusal:
                        break
                    yield from process
                    surroundings.enter_server()
                grid.pause = None
                if error := grid.refusal or self._clients.fatal_error():
                    raise error
                yield from rounds.end(is_last=True)
                yield from link.wait(lambda: rounds.are_all_recorded, math.inf)
            finally:
                grid.pause = None
                surroundings.enter_server()
                surroundings.check_wholly()

    def worker(self, node: Node) -> Process:
        yield from self._clients.serve(node)

    def _load(self, key: str, kind: type) -> Any:
        name = self._app.components[key]
        component = internals.load_component(name, self._app.folder)
        if not isinstance(component, kind):
            raise InputError(f'algorithm.app: its {key} = "{name}" is not a {kind.__name__}; mend its pyproject.toml')
        return component
