"""CoCoA in the four phases of Song and Kountouris: the data goes out once; then rounds of compute, uplink, multicast.

As in the paper, no phase starts before the last has ended for everyone, and that signal takes no time.
"""

import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import simpy

from gradwave.harness.devices.work import Work
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Untrained
from gradwave.harness.networks.protocol import SERVER
from gradwave.harness.settings.algorithms.cocoa import CocoaSettings, given_sizes, with_all_data
from gradwave.harness.settings.algorithms.cocoa_bound import unrounded_bound
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds

if TYPE_CHECKING:
    from torch import Tensor

    from gradwave.training.algorithms.cocoa.problem import DualProblem

_BYTES_PER_NUMBER = 4
_LONGEST_BOUND = 10**6
_MOST_SENDS = 1000
_PAUSE_S = 0.1


class Cocoa:
    def __init__(self, own: CocoaSettings, settings: RunSettings, seeds: Seeds) -> None:
        self._settings, self._own = settings, own
        data_room, *rooms = (settings.network.slot_capacity_bytes(purpose) for purpose in ("data", "model", "update"))
        self._slot_bytes = min(filter(None, rooms), default=None)
        sizes = None if settings.task.train or self._own.measures_sigma else given_sizes(settings)
        if sizes and data_room and self._slot_bytes:
            # Only counts of packets matter, so neither the data nor torch is loaded.
            problem, self._sizes = None, sizes
            self._example_bytes, model_bytes = data_room, self._slot_bytes
        else:
            problem = _build_problem(settings, self._own, seeds)
            self._sizes = [problem.samples(worker + 1) for worker in range(settings.workers.count)]
            self._example_bytes = _BYTES_PER_NUMBER * (problem.features + 1)
            model_bytes = _BYTES_PER_NUMBER * problem.initial.numel()
        if settings.workers.sample_time_s is None:
            values = (problem or _build_problem(with_all_data(settings, 1), own, seeds)).initial.numel()
            # A step of coordinate ascent is one inner product with the model, and one scaled addition to it.
            step = Work(matmul_flops=4 * values, written_bytes=_BYTES_PER_NUMBER * values)
            self.workloads = {None: lambda worker, samples: step * samples}
        self._model_bytes = settings.messages.size_bytes or model_bytes
        self._model_packets = 1 if self._slot_bytes and not settings.messages.size_bytes else None
        self._bound = self._find_bound(problem)
        self._problem = problem if settings.task.train else None
        self.learners: dict[str | None, Any] = {None: self._problem or Untrained(self._sizes)}
        self._ready = _Barrier(len(self._sizes))
        self._computed = _Barrier(len(self._sizes))
        self._solved: tuple[int, Tensor] | None = None

    def server(self, node: Node) -> Process:
        problem, rule = self._problem, self._settings.stop.rule
        weights: Any = problem.initial if problem else None
        node.summarize(**self._bound)
        self._note_assumptions(node)

        yield from self._distribute(node, weights)
        totals: dict[str, Any] = dict.fromkeys(("compute_s", "uplink_s", "multicast_s"), 0.0)
        node.summarize(distribution_s=node.now_s, **totals)

        for round in itertools.count(1):
            started_s, updates = node.now_s, {}
            for _ in node.workers:
                message = yield node.recv()
                node.use(message)
                updates[message.src] = message.payload
            gathered_s, computed_s = node.now_s, self._computed.opened_s
            if problem:
                # In a fixed order, so that the rounding does not depend on who arrived first.
                weights = weights + problem.aggregation * sum(updates[worker] for worker in node.workers)
            yield from self._send_model(node, weights, node.workers, round)

            times_s = (computed_s - started_s, gathered_s - computed_s, node.now_s - gathered_s)
            phases: dict[str, Any] = dict(zip(totals, times_s, strict=True))
            totals = {phase: totals[phase] + phases[phase] for phase in totals}
            quality = self._quality(weights)
            node.summarize(**totals, **quality)
            node.record(weights, received=len(updates), **phases, **quality)
            if rule == "bound" and round == self._bound["rounds_bound"]:
                node.finish("bound")
            if rule == "gap" and quality["gap"] <= self._own.gap:
                node.finish("gap")

    def worker(self, node: Node) -> Process:
        passes = 1 / self._own.local_accuracy
        for round in itertools.count(1):
            message = yield node.recv()  # Its data, and from then on the model.
            yield self._ready.wait(node)
            yield node.compute(passes * self._sizes[node.id - 1])
            yield self._computed.wait(node)
            yield from self._send_model(node, self._change(node.id, message.payload, round), [SERVER], round)

    def _change(self, worker: int, weights: "Tensor", round: int) -> "Tensor | None":
        """All workers have the same model, so the first to ask has their subproblems solved together."""
        if self._problem is None:
            return None
        if self._solved is None or self._solved[0] != round:
            self._solved = round, self._problem.solve_round(weights)
        return self._solved[1][worker - 1]

    def _distribute(self, node: Node, weights: "Tensor | None") -> Process:
        sending = []
        for worker, size in zip(node.workers, self._sizes, strict=True):
            options = {"size_bytes": size * self._example_bytes, "units": size if self._slot_bytes else None}
            sending.append(node.spawn(_deliver(node, weights, [worker], purpose="data", round=0, **options)))
        yield from sending

    def _send_model(self, node: Node, values: "Tensor | None", to: Iterable[int], round: int) -> Process:
        return _deliver(node, values, to, size_bytes=self._model_bytes, units=self._model_packets, round=round)

    def _quality(self, weights: Any) -> dict[str, Any]:
        if self._problem is None:
            return {}
        return {"gap": self._problem.gap(weights), "training_accuracy": self._problem.training_accuracy(weights)}

    def _find_bound(self, problem: "DualProblem | None") -> dict[str, Any]:
        """M_K and what it was computed from, as columns of the `runs` table."""
        own, stop = self._own, self._settings.stop
        sigma_prime, sigma_max = own.sigma_prime, own.sigma_max or own.sigma_ratio * max(self._sizes)
        if isinstance(sigma_prime, str):
            assert problem is not None
            sigma_prime = problem.sigma_prime()
        if isinstance(sigma_max, str):
            assert problem is not None
            sigma_max = float(problem.sigmas.max())
        columns: dict[str, Any] = {"sigma_prime": sigma_prime, "sigma_max": sigma_max}
        if own.lacks_bound:
            return columns
        rounds = math.ceil(unrounded_bound(own, len(self._sizes), sigma_prime * sigma_max / sum(self._sizes)))
        if rounds > _LONGEST_BOUND and stop.rule == "bound" and stop.rounds is None and stop.time_s is None:
            raise InputError(
                f'stop.rule: the bound asks for {rounds:.3g} rounds; use "gap", raise algorithm.regularization, '
                "or allow them with stop.rounds"
            )
        return columns | {"rounds_bound": float(rounds)}

    def _note_assumptions(self, node: Node) -> None:
        if self._problem and self._settings.stop.rule == "bound":
            actual = float(self._problem.sigmas.max())
            if actual > self._bound["sigma_max"] * (1 + 1e-9):
                instead = " in place of algorithm.sigma_ratio" if self._own.changed("sigma_ratio") else ""
                node.note(
                    "The data's sigma_max is above the one assumed, so the bound guarantees no gap. "
                    f'Set algorithm.sigma_max = "measured"{instead}.'
                )
        if self._model_packets and (room := self._slot_bytes) and self._model_bytes > room:
            node.note(
                f"The model counts as one packet, as in the paper, though a slot carries {room:,} bytes. "
                f"To send it in full, set messages.size_bytes = {self._model_bytes}."
            )


def _deliver(node: Node, payload: Any, to: Iterable[int], **options: Any) -> Process:
    """Send until everyone has it: a round cannot do without any worker."""
    for _ in range(_MOST_SENDS):
        sent_s, sent = node.now_s, node.send(payload, to, **options)
        yield sent.done()
        if not (to := sent.lost):
            return
        if node.now_s == sent_s:  # An instant downlink to an absent worker.
            yield node.sleep(_PAUSE_S)
    node.finish("stalled")


class _Barrier:
    """Holds the workers until all have come."""

    def __init__(self, workers: int) -> None:
        self.opened_s = 0.0
        self._workers = workers
        self._waiting: list[Node] = []

    def wait(self, node: Node) -> simpy.Event:
        """No message can reach a worker that waits here, so only `wake` ends its `recv`."""
        opened = node.recv()
        self._waiting.append(node)
        if len(self._waiting) == self._workers:
            self.opened_s = node.now_s
            for worker in self._waiting:
                worker.wake()
            self._waiting.clear()
        return opened


def _build_problem(settings: RunSettings, own: CocoaSettings, seeds: Seeds) -> "DualProblem":
    import torch

    from gradwave.training.algorithms.cocoa.problem import DualProblem
    from gradwave.training.tasks.build import data_of, device_of, shares_of

    torch.set_num_threads(settings.task.threads)
    data = data_of(settings.task, seeds)
    shares = shares_of(settings.task, data, settings.workers.count, seeds)
    return DualProblem(own, data, shares, device_of(settings.task.device), settings.task.bias)
