"""The runtime owns time, and moves the network and the algorithm's processes along it together.

It advances the network to the next timer or the next outcome, whichever is first, so nothing rolls
back. Within one instant, deliveries come first, then timers, and deadlines last.
"""

import heapq
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Protocol, cast, runtime_checkable

import simpy

from gradwave.harness.busy import BusyNode
from gradwave.harness.clock import HORIZON_NS, NS_PER_S, to_ns
from gradwave.harness.controllers import Controllers
from gradwave.harness.devices import build_devices
from gradwave.harness.errors import InputError
from gradwave.harness.messages import Delivery, Message, Sent
from gradwave.harness.network import SERVER, Contended, Intermittent, Network, Outcome, Purpose, Transfer
from gradwave.harness.node import Node, Process
from gradwave.harness.recorder import Learner, Recorder, Row
from gradwave.harness.seeds import Seeds
from gradwave.harness.settings.run import RunSettings

STEPS_WITHOUT_PROGRESS = 1_000_000
"""A run is stalled when this many events pass with neither a tick of the clock nor a round."""


class Program(Protocol):
    """An algorithm, as the runtime sees it."""

    @property
    def learners(self) -> Mapping[str | None, Learner]:
        """Its tasks by name; the only one is under None."""

    def server(self, node: Node) -> Process: ...

    def worker(self, node: Node) -> Process: ...


BuildNetwork = Callable[[RunSettings, Seeds], Network]


@runtime_checkable
class Rehearsing(Protocol):
    """A program that tries out the network first, in simulations of its own that take none of the run's time."""

    def rehearse(self, build_network: BuildNetwork) -> None:
        """Called before the run's network exists, since ns-3 holds one at a time."""


class Clock(simpy.Environment):
    """SimPy in whole nanoseconds, whose time the network can also move."""

    now_ns = 0

    def move_to(self, now_ns: int) -> None:
        self._now = self.now_ns = now_ns


class _RunOver(BaseException):
    """Unwinds the process that ended the run. It is no `Exception`, so that users' handlers let it pass."""


class Runtime:
    def __init__(
        self,
        settings: RunSettings,
        seeds: Seeds,
        network: Network,
        program: Program,
        on_progress: Callable[[float], None] | None = None,
    ) -> None:
        self.settings = settings
        self.network = network
        self.clock = Clock()
        self.workers = range(1, settings.workers.count + 1)
        node_class = BusyNode if settings.workers.profile else Node
        self.nodes = [node_class(self, id, device) for id, device in enumerate(build_devices(settings, seeds))]
        self.recorder = Recorder(settings, program.learners)
        self.controllers = None
        if settings.controller.kind != "none":
            self.controllers = Controllers(settings.controller, network, self.workers)
        self.deliveries: list[Delivery] = []
        self.updates_used = [0] * len(self.nodes)
        self.messages_lost = [0] * len(self.nodes)
        self.messages_arrived = [0] * len(self.nodes)
        self.notes: dict[str, None] = {}
        self.stop_reason: str | None = None
        self._program = program
        self._on_progress = on_progress
        self._instant_downlink = getattr(settings.network, "downlink", None) == "instant"
        self._instant_outcomes: list[Outcome] = []
        self._absent: set[int] = set()
        self._under_way: dict[int, Sent] = {}
        self._ids = itertools.count()
        self._deadlines: list[tuple[int, int, Node, simpy.Event]] = []
        self._network_touched = False
        self._idle_steps = 0
        self._error: Exception | None = None

    def run(self) -> None:
        """Run to the end, and set `stop_reason`."""
        for absence in self.settings.workers.absences:
            self.spawn(self._be_absent(absence.worker, absence.from_s, absence.to_s))
        self.spawn(self._serve(self._program.server(self.nodes[SERVER])))
        for node in self.nodes[1:]:
            self.spawn(self._program.worker(node))
        reason = self._loop()
        if self._error is not None:
            raise self._error
        self.stop_reason = self.stop_reason or reason

    def _loop(self) -> str | None:
        clock, network, deadlines = self.clock, self.network, self._deadlines
        stop = self.settings.stop
        limit_ns = HORIZON_NS if stop.time_s is None else to_ns(stop.time_s)
        watch = _JamWatch(network, to_ns(stop.stall_s))
        while True:
            while (timer_ns := clock.peek()) == clock.now_ns:
                clock.step()
                self._idle_steps += 1
                if self.stop_reason or self._error or self._idle_steps > STEPS_WITHOUT_PROGRESS:
                    return "stalled"
            if self._instant_outcomes:
                instant, self._instant_outcomes = self._instant_outcomes, []
                self._settle(instant)
                continue
            while deadlines and deadlines[0][3].triggered:
                heapq.heappop(deadlines)
            next_ns = min(timer_ns, deadlines[0][0]) if deadlines else timer_ns
            if not self._network_touched:
                if next_ns <= clock.now_ns:
                    _, _, node, reader = heapq.heappop(deadlines)
                    node._expire(reader)
                    continue
                if clock.now_ns == limit_ns:
                    return "time"
                if next_ns >= HORIZON_NS and not self._under_way:
                    return "stalled"
                if clock.now_ns >= watch.due_ns:
                    # While a timer runs, an absent worker may yet come back.
                    excused = self._absent if next_ns < HORIZON_NS else set()
                    if watch.is_jammed(self._senders() - excused):
                        return "stalled"
            until_ns = max(clock.now_ns, min(next_ns, limit_ns, watch.due_ns))
            outcomes = network.advance(int(until_ns))
            now_ns = network.now_ns
            if now_ns >= HORIZON_NS:
                return "stalled"
            if now_ns != clock.now_ns:
                clock.move_to(now_ns)
                self._idle_steps = 0
            self._network_touched = False
            self._settle(outcomes)

    def _settle(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            sent, dst = self._under_way[outcome.transfer_id], outcome.dst
            delivery = sent._waiting.pop(dst)
            delivery.outcome = outcome
            transfer, status = delivery.transfer, outcome.status
            if status == "lost":
                sent.lost += (dst,)
                self.messages_lost[dst or transfer.src] += 1
            elif status != "cancelled":
                self.messages_arrived[transfer.src] += 1
                if self.controllers and dst != SERVER and transfer.purpose == "model":
                    self.controllers.tick(dst, delivery.round, self.clock.now_ns / NS_PER_S)
                message = Message(
                    sent._payload,
                    transfer.src,
                    transfer.purpose,
                    delivery.round,
                    delivery.task,
                    transfer.size_bytes,
                    outcome.lost_ranges,
                    delivery,
                )
                self.nodes[dst]._deliver(message)
            if not sent._waiting:
                del self._under_way[transfer.id]
                sent._payload = None
                if sent._done is not None:
                    sent._done.succeed()

    def _senders(self) -> set[int]:
        """The nodes that have a message under way."""
        waiting = (next(iter(sent._waiting.values())) for sent in self._under_way.values())
        return {delivery.transfer.src for delivery in waiting}

    def spawn(self, process: Process) -> simpy.Event:
        return self.clock.process(self._guard(_as_generator(process)))

    def _guard(self, process: Process) -> Process:
        """Keep an error as it was raised: SimPy would raise a copy, without the user's frames."""
        try:
            yield from process
        except _RunOver:
            pass
        except Exception as error:
            self._error = error

    def _serve(self, server: Process) -> Process:
        yield from _as_generator(server)
        self.finish("finished")

    def _be_absent(self, worker: int, from_s: float, to_s: float | None) -> Process:
        assert isinstance(self.network, Intermittent)
        node = self.nodes[worker]
        if from_s:
            yield node.sleep(from_s)
        self.network.set_presence(worker, False)
        self._absent.add(worker)
        if to_s is not None:
            yield node.sleep(to_s - from_s)
            self.network.set_presence(worker, True)
            self._absent.remove(worker)
            self._network_touched = True

    def send(
        self,
        payload: Any,
        src: int,
        dsts: tuple[int, ...],
        size_bytes: int,
        purpose: Purpose,
        units: int | None,
        round: int,
        task: str | None,
    ) -> Sent:
        now_ns = self.clock.now_ns
        transfer = Transfer(next(self._ids), src, dsts, size_bytes, purpose, units)
        waiting = {dst: Delivery(transfer, dst, round, task, now_ns) for dst in dsts}
        sent = Sent(self, transfer.id, payload, waiting)
        if not dsts:
            return sent
        self._under_way[transfer.id] = sent
        if self.settings.measure.transfers:
            self.deliveries.extend(waiting.values())
        if src == SERVER and self._instant_downlink:
            self._instant_outcomes += [
                Outcome(transfer.id, dst, now_ns, "lost" if dst in self._absent else "delivered") for dst in dsts
            ]
        else:
            self.network.send(transfer)
            self._network_touched = True
        return sent

    def send_competing(self, worker: int, size_bytes: int, round: int) -> Sent:
        """A download that is no part of the training. It crosses the network even where the downlink is instant."""
        transfer = Transfer(next(self._ids), SERVER, (worker,), size_bytes, "data")
        delivery = Delivery(transfer, worker, round, None, self.clock.now_ns, competing=True)
        sent = self._under_way[transfer.id] = Sent(self, transfer.id, None, {worker: delivery})
        if self.settings.measure.transfers:
            self.deliveries.append(delivery)
        self.network.send(transfer)
        self._network_touched = True
        return sent

    def cancel(self, transfer_id: int) -> None:
        self.network.cancel(transfer_id)
        self._network_touched = True

    def set_deadline(self, deadline_ns: int, node: Node, reader: simpy.Event) -> None:
        heapq.heappush(self._deadlines, (deadline_ns, next(self._ids), node, reader))

    def use(self, message: Message) -> None:
        if message._delivery.used_ns is None:
            message._delivery.used_ns = self.clock.now_ns
            self.updates_used[message.src] += 1

    def record(self, task: str | None, model: Any, updated: bool, columns: Row) -> None:
        count, time_s = len(self.workers), self.clock.now_ns / NS_PER_S
        columns["queue_packets"] = sum(map(self.network.queue_packets, self.workers)) / count
        if self.controllers:
            columns["persistence"] = sum(self.controllers.persistence.values()) / count
        self._idle_steps = 0
        if reason := self.recorder.add_round(task, model, time_s, updated, columns):
            self.finish(reason)
        if self._on_progress:
            stop, rounds = self.settings.stop, self.recorder.tracks[task].rounds
            self._on_progress(max(rounds / (stop.rounds or float("inf")), time_s / (stop.time_s or float("inf"))))

    def finish(self, reason: str) -> NoReturn:
        self.stop_reason = reason
        raise _RunOver


class _JamWatch:
    """Notices when messages wait on a contended medium and none of their senders gets a packet out."""

    def __init__(self, network: Network, patience_ns: int) -> None:
        self._network = network
        self._patience_ns = patience_ns
        self._delivered: dict[int, float] = {}
        self.due_ns = patience_ns if isinstance(network, Contended) else HORIZON_NS

    def is_jammed(self, senders: set[int]) -> bool:
        accounts = self._network.accounts()
        before = self._delivered
        self._delivered = {node: accounts[node]["packets_delivered"] for node in senders}
        self.due_ns = min(HORIZON_NS, self._network.now_ns + self._patience_ns)
        return bool(senders) and self._delivered == before


def _as_generator(process: Any) -> Process:
    if not inspect.isgenerator(process):
        raise InputError("algorithm.kind: server() and worker() must be generators; use `yield node.recv()`")
    return cast(Process, process)
