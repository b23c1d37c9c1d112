"""Messages under way: from a node's `send`, through the network, to its receivers' inboxes."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Final

import simpy

from gradwave.harness.kernel.clock import Clock
from gradwave.harness.kernel.ledger import Competing, Ledger
from gradwave.harness.kernel.messages import Deadlines, Inbox, Message
from gradwave.harness.kernel.outages import Outages
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.networks.protocol import SERVER, Network, Outcome, Purpose, Transfer
from gradwave.harness.settings.run import RunSettings

COMPETING: Final = "competing"
"""The purpose of a download that a worker's state causes. No algorithm sees it, and no downlink makes it instant."""


class Sent:
    """What `Node.send` gives: a message on its way.

    Attributes:
        lost: The receivers for which it has been lost so far.
    """

    __slots__ = (
        "_compute_ns",
        "_done",
        "_exchange",
        "_payload",
        "_purpose",
        "_round",
        "_rows",
        "_sent_ns",
        "_task",
        "_transfer",
        "lost",
    )

    def __init__(
        self,
        exchange: "Exchange",
        transfer: Transfer,
        payload: Any,
        purpose: Purpose | Competing,
        round: int,
        task: str | None,
        compute_ns: int,
        rows: dict[int, int],
    ) -> None:
        """`rows` holds each waiting receiver's row of the `transfers` table."""
        self._exchange = exchange
        self._transfer = transfer
        self._payload = payload
        self._purpose = purpose
        self._round = round
        self._task = task
        self._compute_ns = compute_ns
        self._rows = rows
        self._sent_ns = exchange.clock.now_ns
        self._done: simpy.Event | None = None
        self.lost: tuple[int, ...] = ()

    @property
    def src(self) -> int:
        """Its sender."""
        return self._transfer.src

    @property
    def pending(self) -> bool:
        """Whether it is still under way to any receiver."""
        return bool(self._rows)

    def done(self) -> simpy.Event:
        """Yield this to wait until it is delivered, lost or withdrawn for every receiver."""
        if self._done is None:
            self._done = simpy.Event(self._exchange.clock)
            if not self._rows:
                self._done.succeed()
        return self._done

    def cancel(self) -> None:
        """Withdraw what is not yet on the air."""
        if self._rows:
            self._exchange.cancel(self._transfer.id)


class Exchange:
    """Carries the messages of all nodes, and keeps their books.

    Attributes:
        ids: Numbers for transfers.
        asking: The nodes at either end of a model or an update since the last round ended.
        asked: Those of all earlier rounds.
        touched: Whether the network may have outcomes at this instant, since it was last advanced.
        instant: The outcomes of what an instant downlink has been given.
        before_sending: Hooks, called with the sender, the receivers and the round.
        on_arrival: Hooks, called with the receiver and its message.
        on_presence: Hooks, called with a worker that has left or returned, and whether it is now present.
        leaves_s: When each worker's present or last stay ends.
        carrier: What takes the transfers: the network, or something that adds absences to it.
    """

    def __init__(self, settings: RunSettings, clock: Clock, network: Network) -> None:
        nodes = settings.workers.count + 1
        self.clock = clock
        self.network = network
        self.inboxes = [Inbox(clock) for _ in range(nodes)]
        self.deadlines = Deadlines()
        self.ledger = Ledger()
        self.under_way: dict[int, Sent] = {}
        self.absent: set[int] = set()
        self.ever_absent: set[int] = set()
        self.asking: set[int] = set()
        self.asked: set[int] = set()
        self._absences: dict[int, simpy.Event] = {}
        self.touched = False
        self.instant: list[Outcome] = []
        self.before_sending: list[Callable[[int, tuple[int, ...], int], None]] = []
        self.on_arrival: list[Callable[[int, Message], None]] = []
        self.on_presence: list[Callable[[int, bool], None]] = []
        self.leaves_s: dict[int, float] = {}
        self.updates_used = [0] * nodes
        self.messages_lost = [0] * nodes
        self.messages_arrived = [0] * nodes
        self.require = settings.network.require
        self._keeps_transfers = settings.measure.transfers
        self._instant_downlink = settings.network.can("instant downlink")
        self.ids = itertools.count()
        lacks_presence = settings.workers.absences and not settings.network.can("presence")
        self.carrier = Outages(network, self.ids) if lacks_presence else network

    def send(
        self,
        transfer: Transfer,
        payload: Any,
        purpose: Purpose | Competing,
        round: int,
        task: str | None = None,
        compute_ns: int = 0,
    ) -> Sent:
        """`compute_ns` is how long the sender had been computing, without a break, up to now."""
        id, src, dsts, entries = transfer.id, transfer.src, transfer.dsts, self.ledger.entries
        rows = {dsts[0]: len(entries)} if len(dsts) == 1 else dict(zip(dsts, itertools.count(len(entries))))
        sent = Sent(self, transfer, payload, purpose, round, task, compute_ns, rows)
        if not dsts:
            return sent
        self.under_way[id] = sent
        if purpose in ("model", "update"):
            self.asking.update(dsts, (src,))
        if self._keeps_transfers:
            entries += [None] * len(dsts)
        if src == SERVER and self._instant_downlink and purpose != COMPETING:
            now_ns = self.clock.now_ns
            self.instant += [Outcome(id, dst, now_ns, "lost" if dst in self.absent else "delivered") for dst in dsts]
        else:
            self.carrier.send(transfer)
            self.touched = True
        return sent

    def end_round(self) -> None:
        self.asked |= self.asking
        self.asking.clear()

    def cancel(self, transfer_id: int) -> None:
        self.carrier.cancel(transfer_id)
        self.touched = True

    def set_presence(self, worker: int, present: bool) -> None:
        self.carrier.set_presence(worker, present)
        (self.absent.remove if present else self.absent.add)(worker)
        self.touched |= present or self.carrier is not self.network
        if present:
            self._absences.pop(worker, None)
        else:
            self.ever_absent.add(worker)
            self.absence(worker)
        for hook in self.on_presence:
            hook(worker, present)

    def heeds_presence(self) -> bool:
        """Whether anything would follow from a worker's leaving or returning."""
        return bool(self.under_way or self.on_presence or any(event.callbacks for event in self._absences.values()))

    def absence(self, worker: int) -> simpy.Event:
        if worker not in self._absences:
            self._absences[worker] = simpy.Event(self.clock)
        event = self._absences[worker]
        return event.succeed() if worker in self.absent and not event.triggered else event

    def settle(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            sent, dst, status = self.under_way[outcome.transfer_id], outcome.dst, outcome.status
            row, ranges, purpose = sent._rows.pop(dst), outcome.lost_ranges, sent._purpose
            src, size_bytes = sent._transfer.src, sent._transfer.size_bytes
            if self._keeps_transfers:
                self.ledger.entries[row] = (
                    sent._round,
                    src,
                    dst,
                    purpose,
                    size_bytes,
                    sent._sent_ns,
                    sent._compute_ns,
                    sent._task,
                    status,
                    outcome.time_ns,
                    outcome.attempts,
                    outcome.queue_ns,
                    outcome.contention_ns,
                    outcome.air_ns,
                    outcome.transport_ns,
                    sum(end - start for start, end in ranges) if ranges else 0,
                )
            if status == "lost":
                sent.lost += (dst,)
                self.messages_lost[src] += 1
                self.messages_lost[dst] += 1
            elif status != "cancelled" and purpose != COMPETING:
                self.messages_arrived[src] += 1
                message = Message(sent._payload, src, purpose, sent._round, sent._task, size_bytes, ranges, row)
                for hook in self.on_arrival:
                    hook(dst, message)
                self.inboxes[dst].deliver(message)
            if not sent._rows:
                del self.under_way[outcome.transfer_id]
                sent._payload = None
                if sent._done is not None:
                    self.clock.give(sent._done, None)

    def use(self, message: Message) -> None:
        if not message._used:
            message._used = True
            self.updates_used[message.src] += 1
            if self._keeps_transfers:
                self.ledger.used_ns[message._row] = self.clock.now_ns

    def describe(self, message: Message, columns: Row) -> None:
        if self._keeps_transfers:
            self.ledger.described.setdefault(message._row, {}).update(columns)

    def transfers_under_way(self) -> list[Transfer]:
        return [sent._transfer for sent in self.under_way.values()]

    def waiting_senders(self) -> set[int]:
        return {transfer.src for transfer in self.transfers_under_way()}

    def close(self) -> list[int]:
        """Enter what is still under way as pending, and let go of every payload. Returns the workers involved."""
        workers: set[int] = set()
        for sent in self.under_way.values():
            sent._payload, transfer = None, sent._transfer
            for dst, row in sent._rows.items():
                workers |= {transfer.src, dst} - {SERVER}
                if self._keeps_transfers:
                    sending = sent._round, transfer.src, dst, sent._purpose, transfer.size_bytes, sent._sent_ns
                    self.ledger.enter_pending(row, *sending, sent._compute_ns, sent._task)
        for inbox in self.inboxes:
            inbox.messages.clear()
            inbox.readers.clear()
        for held in (self.under_way, self.deadlines.heap, self._absences, self.before_sending, self.on_arrival):
            held.clear()
        self.on_presence.clear()
        return sorted(workers)
