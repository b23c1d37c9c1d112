"""Device models: how long a worker computes. The wall clock never enters a result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from gradwave.harness.devices.states import ChangingDevice
from gradwave.harness.devices.work import Work, Workload
from gradwave.harness.settings.base import per_worker
from gradwave.harness.settings.hardware import Prices
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds


class Device(Protocol):
    def time_s(self, samples: float, task: str | None = None, work: Work | Workload | None = None) -> float:
        """How long these samples take, as of now. Hardware prices `work`, by default the task's usual workload."""


@dataclass(frozen=True)
class SteadyDevice:
    """The same time for each sample, whatever is done with it."""

    sample_time_s: float

    def time_s(self, samples: float, task: str | None = None, work: Work | Workload | None = None) -> float:
        return samples * self.sample_time_s


class PricedDevice:
    """A worker whose time follows from its work and its hardware's prices."""

    def __init__(self, worker: int, prices: Prices, workloads: Mapping[str | None, Workload]) -> None:
        self._worker, self._prices, self._workloads = worker, prices, workloads
        self._last: tuple[object, float] = None, 0.0  # Most workers do the same in every round.

    def time_s(self, samples: float, task: str | None = None, work: Work | Workload | None = None) -> float:
        if isinstance(work, Work):
            return work.time_s(self._prices)
        if not samples:
            return 0.0
        workload = work or self._workloads.get(task) or self._workloads.get(None)
        if workload is None:
            raise InputError("workers.hardware: the work of this algorithm is not known; set workers.sample_time_s")
        if self._last[0] != (workload, samples):
            self._last = (workload, samples), workload(self._worker, samples).time_s(self._prices)
        return self._last[1]


def build_devices(settings: RunSettings, seeds: Seeds, workloads: Mapping[str | None, Workload]) -> list[Device]:
    """One device for each node. The server computes in no time."""
    workers, server = settings.workers, SteadyDevice(0.0)
    if workers.sample_time_s is None:
        return [server, *(PricedDevice(id, board.prices_s, workloads) for id, board in enumerate(workers.boards, 1))]
    if isinstance(workers.sample_time_s, float | list | dict):
        return [server, *map(SteadyDevice, per_worker(workers.sample_time_s, workers.count))]
    return [server, *(ChangingDevice(settings, seeds, id) for id in range(1, workers.count + 1))]
