"""Congestion controllers: each worker looks at its own sending, and sets how it gets the medium."""

import functools
import numbers
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from gradwave.harness.kernel.course import Course
from gradwave.harness.kernel.exchange import Exchange
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.networks.protocol import SERVER, Link, Sending
from gradwave.harness.settings.networks.access import Access
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.nanoseconds import HORIZON_NS, to_ns
from gradwave.harness.usercode.references import Reference


@dataclass(frozen=True)
class Observation:
    """All that a controller sees. The counts are since its last call, and include background packets.

    Attributes:
        queue_packets: The worker's backlog, before it reacts to the model.
        persistence: Its chance of sending in an idle slot, until now; 1 under plain backoff.
        attempts: Its packets put on the air, retries included.
        failures: Those attempts that it knows to have failed.
        delay_s: The mean time that a packet spent in the worker, by Little's law; None if no packet left it.
        link: Its link with the server, as it last measured it.
    """

    worker: int
    round: int
    time_s: float
    queue_packets: int
    persistence: float
    attempts: int = 0
    failures: int = 0
    delay_s: float | None = None
    link: Link | None = None


Answer = float | Mapping[str, Any]
"""A persistence, or a table of the fields of `Access`."""


class Controller(Protocol):
    def update(self, seen: Observation) -> Answer:
        """How the worker gets the medium from now on."""


class CentralController(Protocol):
    """One controller for the whole cell. It sees every worker at the start of each round, at no cost in messages."""

    def update_all(self, seen: list[Observation]) -> Collection[Answer]:
        """How each worker gets the medium from now on."""


@dataclass
class QueueController:
    """Algorithm 2 of the CSMA/CA paper: add `step` if the queue grew, else multiply by `factor`.

    >>> controller = QueueController(step=0.25, factor=0.5)
    >>> [controller.update(Observation(1, k, 0.0, queue, 0.5)) for k, queue in enumerate([0, 3, 3])]
    [0.5, 0.75, 0.25]
    """

    step: float
    factor: float
    last_queue_packets: int | None = None

    def update(self, seen: Observation) -> float:
        last, self.last_queue_packets = self.last_queue_packets, seen.queue_packets
        if last is None:
            return seen.persistence
        return seen.persistence + self.step if seen.queue_packets > last else seen.persistence * self.factor


class Controllers:
    """The controllers of all workers, and the persistence that each has set.

    Attributes:
        due_ns: When the runtime is next to call `on_timer`. A timer of the clock's would hide that a run has stalled.
    """

    def __init__(self, run: RunSettings, exchange: Exchange, course: Course) -> None:
        settings, workers = run.controller, range(1, run.workers.count + 1)
        self._network, self._clock = exchange.network, exchange.clock
        self._floor = settings.min_persistence
        self._controllers: dict[int, Controller] = {}
        self._last_round: dict[int, int] = {}
        self.persistence = dict.fromkeys(workers, settings.persistence)
        self._counted = dict.fromkeys(workers, Sending()) if isinstance(settings.kind, Reference) else None
        self._interval_ns, self.due_ns = to_ns(settings.interval_s or 0), HORIZON_NS
        self._rounds = course.recorder.rounds
        self._central: CentralController | None = None
        if isinstance(settings.kind, Reference):
            own_class = settings.kind.load("controller.kind")
            if not isinstance(own_class, type) or not {"update", "update_all"} & set(dir(own_class)):
                raise InputError(
                    f"controller.kind: {settings.kind.label} must be a class with update() or update_all()"
                )
            build = functools.partial(settings.kind.call, "controller.options", own_class, **settings.options)
            if hasattr(own_class, "update"):
                self._controllers = {worker: build() for worker in workers}
            else:
                self._central = build()
        elif settings.kind == "queue":
            self._controllers = {worker: QueueController(settings.step, settings.factor) for worker in workers}
        for worker in workers:
            self._network.set_access(worker, Access(persistence=settings.persistence))
        course.gauges.append(self._mean)
        if self._interval_ns:
            self.on_timer()
        elif run.algorithm.learns and not self._central:
            exchange.on_arrival.append(self._on_arrival)
        else:  # Where no model reaches the workers, the start of each round takes its place.
            course.after_round.append(self._tick_all)
            self._tick_all()

    def on_timer(self) -> None:
        self.due_ns = self._clock.now_ns + self._interval_ns
        self._last_round.clear()
        self._tick_all()

    def ask_again(self, round: int) -> None:
        """Show a central controller the state in which the run has ended."""
        if self._central:
            self._central.update_all([self._observe(worker, round) for worker in self.persistence])

    def _mean(self) -> Row:
        return {"persistence": sum(self.persistence.values()) / len(self.persistence)}

    def _on_arrival(self, node: int, message: Message) -> None:
        if node != SERVER and message.purpose != "data":
            self._tick(node, message.round)

    def _tick_all(self) -> None:
        round = len(self._rounds) + 1
        for worker in self._controllers:
            self._tick(worker, round)
        if self._central:
            answers = self._central.update_all([self._observe(worker, round) for worker in self.persistence])
            if not isinstance(answers, Collection) or len(answers) != len(self.persistence):
                raise InputError(f"controller.kind: update_all() returned {answers!r:.100}; return one for each worker")
            for worker, wanted in zip(self.persistence, answers, strict=True):
                self._apply(worker, wanted)

    def _tick(self, worker: int, round: int) -> None:
        """Consult the worker's controller, once for each round's model."""
        if worker not in self._controllers or self._last_round.get(worker) == round:
            return
        self._last_round[worker] = round
        self._apply(worker, self._controllers[worker].update(self._observe(worker, round)))

    def _observe(self, worker: int, round: int) -> Observation:
        now = (worker, round, self._clock.now_s, self._network.queue_packets(worker), self.persistence[worker])
        if self._counted is None:  # The built-in controller needs no more, and may be called millions of times.
            return Observation(*now)
        before, self._counted[worker] = self._counted[worker], self._network.sending(worker)
        since = Sending(*map(operator.sub, self._counted[worker], before))
        delay_s = since.waited_s / since.packets if since.packets else None
        return Observation(*now, int(since.attempts), int(since.failures), delay_s, self._network.link(worker, SERVER))

    def _apply(self, worker: int, answer: Any) -> None:
        if type(answer) is float and self._floor <= answer <= 1:  # The usual answer, which needs no further check.
            access = Access(persistence=answer)
        else:
            access = self._read(answer)
        self.persistence[worker] = access.persistence or 1.0
        self._network.set_access(worker, access)

    def _read(self, answer: Any) -> Access:
        table = answer if isinstance(answer, Mapping) else {"persistence": answer}
        table = {key: value.item() if getattr(value, "shape", None) == () else value for key, value in table.items()}
        if (wanted := table.get("persistence")) is not None or answer is None:
            if not isinstance(wanted, numbers.Real) or wanted != wanted:
                raise InputError(
                    f"controller.kind: update() returned {answer!r:.100}; return the persistence, 0 to 1, "
                    'or a table such as {"cw_min": 63}'
                )
            table["persistence"] = min(1.0, max(self._floor, float(wanted)))
        try:
            return parse(Access, table)
        except InputError as error:
            raise InputError(f"controller.kind: in what update() returned, {error}") from None
