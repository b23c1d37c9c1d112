"""Subset benchmarking: what the orchestrator learns of its workers before a run, by trying them out.

Each trial is a small simulation of its own. Links are tried on the run's network one at a time, as eq. 1 takes
them to be independent.
"""

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from gradwave.harness.kernel.building import build_network
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Learner
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.settings.algorithms.multitask import MultitaskSettings
from gradwave.harness.settings.controller import ControllerSettings
from gradwave.harness.settings.measure import MeasureSettings
from gradwave.harness.settings.networks.links import LinksSettings
from gradwave.harness.settings.profiles import DeviceState, Profile
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.multitask.jobs import Job

_TICK_S = 1e-9
"""The least time that can be measured, which keeps the rates of an instant network finite."""


@dataclass
class Scores:
    """What was measured in one state, by worker.

    Attributes:
        bytes_per_s: b. A worker whose messages were lost has none.
        shards_per_s: c, for one epoch, by task.
    """

    bytes_per_s: dict[int, float]
    shards_per_s: dict[int, dict[str, float]]


@dataclass
class _Measured:
    inputs: str = ""
    scores: list[Scores] | None = None
    capacity_bytes_per_s: float | None = None


_latest = _Measured()
"""Points that differ in their scheme alone share a benchmark, which on Wi-Fi costs as much as two cycles."""


class Benchmark:
    def __init__(self, own: MultitaskSettings, settings: RunSettings, seeds: Seeds, jobs: Sequence[Job]) -> None:
        global _latest
        self._settings, self._seeds, self._jobs = settings, seeds, jobs
        self._shards = own.benchmark_shards
        inputs = json.dumps(
            [
                settings.model_dump(exclude={"algorithm", "stop", "measure"}),
                [reference.fingerprint for reference in settings.references().values()],
                [seeds.seed, seeds.repetition, self._shards, settings.stop.stall_s],
            ]
        )
        self._measured = _latest = _latest if _latest.inputs == inputs else _Measured(inputs)

    def scores(self) -> list[Scores]:
        """In each state of the profile; a steady device has one state."""
        if self._measured.scores is None:
            profile = self._settings.workers.profile
            states: Sequence[DeviceState | None] = profile.states if profile else [None]
            links: dict[int, dict[int, float]] = {}
            scores = []
            for state in states:
                # States that download alike have the same links.
                if (download_bytes := state.download_bytes if state else 0) not in links:
                    links[download_bytes] = self._links(state)
                scores.append(Scores(links[download_bytes], self._speeds(state)))
            self._measured.scores = scores
        return self._measured.scores

    def capacity_bytes_per_s(self) -> float:
        """Of all links at once."""
        if self._measured.capacity_bytes_per_s is None:
            trial = _ChannelTrial(self._jobs, self._shards)
            self._simulate(trial, _held_in(DeviceState(name="idle", sample_time_s=0), self._settings))
            self._measured.capacity_bytes_per_s = trial.bytes_per_s
        return self._measured.capacity_bytes_per_s

    def _speeds(self, state: DeviceState | None) -> dict[int, dict[str, float]]:
        trial, no_network = (
            _SpeedTrial(self._jobs, self._shards),
            {"network": LinksSettings(), "controller": ControllerSettings()},
        )
        self._simulate(trial, _held_in(state, self._settings).model_copy(update=no_network))
        return trial.shards_per_s

    def _links(self, state: DeviceState | None) -> dict[int, float]:
        trial = _LinkTrial(self._jobs, self._shards)
        while len(trial.tried) < self._settings.workers.count:
            self._simulate(trial, _held_in(state, self._settings))
        return {worker: rate for worker, rate in trial.tried.items() if rate is not None}

    def _simulate(self, trial: "_Trial", settings: RunSettings) -> None:
        with contextlib.closing(build_network(settings, self._seeds)) as network:
            runtime = Runtime(settings, self._seeds, network, trial)
            trial.end_downloads = runtime.downloads.end
            runtime.run()
        if runtime.course.stop_reason != "finished":
            raise InputError(
                "network: it jams while the workers are benchmarked; lower its load, bring them all in reach, "
                "or raise stop.stall_s"
            )


def _held_in(state: DeviceState | None, settings: RunSettings) -> RunSettings:
    """The same settings with every worker present and in this state, and no limit on time."""
    workers: dict[str, Any] = {"absences": []} | ({"sample_time_s": Profile(states=[state])} if state else {})
    changes = {
        "workers": settings.workers.model_copy(update=workers),
        "stop": StopSettings(stall_s=settings.stop.stall_s),
        "measure": MeasureSettings(every=0, transfers=False),
    }
    return settings.model_copy(update=changes)


class _Trial:
    """A program whose server drives the workers. What it moves has the tasks' mean sizes."""

    end_downloads: Callable[[int], None]

    def __init__(self, jobs: Sequence[Job], shards: int) -> None:
        self.learners: dict[str | None, Learner] = {}
        self.workloads = {job.name: job.workload for job in jobs}
        self._jobs, self._shards = jobs, shards
        self._data_bytes = round(shards * fmean(job.shard_bytes for job in jobs))
        self._model_bytes = round(fmean(job.model_bytes for job in jobs))
        self._workers: dict[int, Node] = {}

    def worker(self, node: Node) -> Process:
        self._workers[node.id] = node
        yield from ()

    def server(self, node: Node) -> Process:
        raise NotImplementedError


class _SpeedTrial(_Trial):
    """Each worker trains on a subset of every task."""

    def server(self, node: Node) -> Process:
        yield node.sleep(0)
        self.shards_per_s: dict[int, dict[str, float]] = {id: {} for id in self._workers}
        yield from [node.spawn(self._try_speed(worker)) for worker in self._workers.values()]

    def _try_speed(self, worker: Node) -> Process:
        for job in self._jobs:
            began_s = worker.now_s
            yield worker.compute(self._shards * job.shard_samples, task=job.name)
            self.shards_per_s[worker.id][job.name] = self._shards / _since(began_s, worker)


class _LinkTrial(_Trial):
    """Each worker in turn downloads a model and a subset, and uploads a model.

    It breaks off after the longest deadline, to go on in a new network. Under overload the queues grow for as long
    as one lives, and each worker would take a multiple of the time of all before it.
    """

    def __init__(self, jobs: Sequence[Job], shards: int) -> None:
        super().__init__(jobs, shards)
        self.tried: dict[int, float | None] = {}

    def server(self, node: Node) -> Process:
        yield node.sleep(0)
        longest_s = max(job.settings.deadline_s for job in self._jobs)
        for worker in list(self._workers.values())[len(self.tried) :]:
            yield from self._try_link(node, worker)
            if node.now_s > longest_s:
                return

    def _try_link(self, server: Node, worker: Node) -> Process:
        began_s = server.now_s
        sent = [
            server.send(None, worker.id, size_bytes=self._model_bytes, round=0),
            server.send(None, worker.id, size_bytes=self._data_bytes, round=0, purpose="data"),
        ]
        yield from (one.done() for one in sent)
        sent.append(worker.send(None, size_bytes=self._model_bytes, round=0))
        yield sent[-1].done()
        rate = (2 * self._model_bytes + self._data_bytes) / _since(began_s, server)
        self.tried[worker.id] = None if any(one.lost for one in sent) else rate
        self.end_downloads(worker.id)


class _ChannelTrial(_Trial):
    """All workers upload a subset at once. Every network carries uploads, whatever its downlink."""

    bytes_per_s = 0.0

    def server(self, node: Node) -> Process:
        yield node.sleep(0)
        sent = [worker.send(None, size_bytes=self._data_bytes, round=0) for worker in self._workers.values()]
        yield from (one.done() for one in sent)
        self.bytes_per_s = max(1, sum(not one.lost for one in sent)) * self._data_bytes / _since(0, node)


def _since(began_s: float, node: Node) -> float:
    return max(node.now_s - began_s, _TICK_S)
