"""Keeps the server's record of its workers, and asks the run's selection whom to take."""

import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gradwave.harness.kernel.node import Node
from gradwave.harness.settings.algorithms.selection import SelectionSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.references import Reference
from gradwave.training.algorithms.federated.selection.fedcs import FedCs
from gradwave.training.algorithms.federated.selection.oort import Oort
from gradwave.training.algorithms.federated.selection.seen import Candidate, Candidates
from gradwave.training.algorithms.federated.selection.simple import ProportionalFair, RoundRobin, best_link, uniform


@dataclass
class Report:
    """What a worker sends beside its update. Times count from the start of the round.

    Attributes:
        compute_s: For all its local training, even if it did only a part.
    """

    received_s: float
    trained_s: float
    compute_s: float
    loss: float | None = None
    rms_loss: float | None = None
    arrived_s: float = math.nan


class Selector:
    """
    Attributes:
        wants_losses: Whether the selection may read them, since each sample's own takes time to find.
    """

    def __init__(self, own: SelectionSettings, workers: list[Candidate], sizes: tuple[int, int], seeds: Seeds) -> None:
        """`sizes` are those of a download and an upload, in bytes."""
        self._own, self._workers, self._sizes, self._seeds = own, workers, sizes, seeds
        self._select = _selection_of(own)
        self.wants_losses = own.selection == "oort" or isinstance(own.selection, Reference)

    def select(self, server: Node, round: int) -> list[int]:
        """Among the workers that are present, of whom there must be one."""
        own, present = self._own, server.present
        if self._select is None and own.workers_per_round is None:
            return list(present)
        count, rng = min(own.workers_per_round or len(present), len(present)), self._seeds.generator("sampling", round)
        if self._select is None:
            return [present[place - 1] for place in uniform(len(present), count, rng)]
        workers = [self._workers[worker - 1] for worker in present]
        if own.selection != "round_robin":  # It needs no links, and with many workers they take time to gather.
            workers = [replace(known, link=server.link(known.worker)) for known in workers]
        away = set(server.workers).difference(present)
        absent = [self._workers[worker - 1] for worker in sorted(away)]
        chosen = self._select(
            Candidates(workers, count, round, server.now_s, own.deadline_s, *self._sizes, rng, absent)
        )
        return [worker for worker in _checked(chosen, server.workers) if worker not in away]

    def learn(self, round: int, selected: list[int], reports: Mapping[int, Report]) -> None:
        """At the end of a round, with the reports that arrived."""
        for worker in selected if self._select else ():
            known = self._workers[worker - 1]
            news = _news(reports[worker]) if worker in reports else {"missed": known.missed + 1}
            self._workers[worker - 1] = replace(known, selected=known.selected + 1, last_round=round, **news)


def _news(report: Report) -> dict[str, Any]:
    return {
        "missed": 0,
        "compute_s": report.compute_s,
        "loss": report.loss,
        "rms_loss": report.rms_loss,
        "download_s": report.received_s,
        "upload_s": report.arrived_s - report.trained_s,
        "duration_s": report.arrived_s,
    }


def _selection_of(own: SelectionSettings) -> Callable[[Candidates], Any] | None:
    """None for `uniform`, which needs no record."""
    if isinstance(own.selection, Reference):
        return own.selection.load_function("algorithm.selection", "select", own.selection_options)  # type: ignore[no-any-return]
    if own.selection == "oort":
        return Oort(own.oort_options())
    rules: dict[str, Callable[[Candidates], Any]] = {
        "fedcs": FedCs(),
        "best_link": best_link,
        "round_robin": RoundRobin(),
        "proportional_fair": ProportionalFair(),
    }
    return rules.get(own.selection)


def _checked(chosen: Any, workers: range) -> list[int]:
    items = chosen.tolist() if hasattr(chosen, "tolist") else chosen
    ids = [getattr(item, "worker", item) for item in items] if isinstance(items, Iterable) else [None]
    are_workers = all(isinstance(id, numbers.Integral) and not isinstance(id, bool) and id in workers for id in ids)
    if not are_workers or len(set(ids)) < len(ids):
        raise InputError(
            f"algorithm.selection: it returns {reprlib.repr(chosen)}; "
            f"return a list of workers' numbers, from 1 to {len(workers)}, each at most once"
        )
    return sorted(map(int, ids))  # type: ignore[arg-type]
