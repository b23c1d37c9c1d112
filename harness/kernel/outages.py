"""Absences on a network that does not model them itself."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gradwave.harness.networks.protocol import Network, Outcome, Status, Transfer


@dataclass
class _Carried:
    """A transfer as its sender knows it, which the network may be given more than once.

    Attributes:
        waiting: The receivers that have no outcome yet.
        given: The number under which the network has it now. None while its sender is away.
        held_ns: From its sending until the network was last given it.
    """

    transfer: Transfer
    sent_ns: int
    waiting: set[int] = field(default_factory=set)
    given: int | None = None
    held_ns: int = 0


class Outages:
    """Stands between the exchange and the network.

    A message to a worker that is away, or that leaves before it has arrived, is lost. A worker's own messages are
    withdrawn when it leaves, and sent again from their start when it returns.
    """

    def __init__(self, network: Network, ids: Iterator[int]) -> None:
        self._network, self._ids = network, ids
        self._absent: set[int] = set()
        self._carried: dict[int, _Carried] = {}
        self._by_node: dict[int, dict[int, _Carried]] = defaultdict(dict)
        self._given: dict[int, _Carried] = {}
        self._decided: list[Outcome] = []

    def send(self, transfer: Transfer) -> None:
        carried = self._carried[transfer.id] = _Carried(transfer, self._network.now_ns, set(transfer.dsts))
        for node in (transfer.src, *transfer.dsts):
            self._by_node[node][transfer.id] = carried
        self._end(carried, carried.waiting & self._absent, "lost")
        if carried.waiting and transfer.src not in self._absent:
            self._give(carried, transfer.id)

    def cancel(self, transfer_id: int) -> None:
        if carried := self._carried.get(transfer_id):
            if carried.given is None:
                self._end(carried, carried.waiting, "cancelled")
            else:
                self._network.cancel(carried.given)

    def set_presence(self, node: int, present: bool) -> None:
        (self._absent.discard if present else self._absent.add)(node)
        for carried in list(self._by_node[node].values()):
            if present:
                self._give(carried, next(self._ids))
                continue
            if node != carried.transfer.src:
                self._end(carried, {node}, "lost")
            if carried.given is not None and (node == carried.transfer.src or not carried.waiting):
                self._network.cancel(carried.given)
                self._given.pop(carried.given)
                carried.given = None

    def advance(self, until_ns: int) -> list[Outcome]:
        """What the network says of a transfer that was taken from it is void."""
        for outcome in self._network.advance(self._network.now_ns if self._decided else until_ns):
            carried = self._given.get(outcome.transfer_id)
            if carried and outcome.dst in carried.waiting:
                queue_ns = None if outcome.queue_ns is None else outcome.queue_ns + carried.held_ns
                self._decide(carried, dataclasses.replace(outcome, transfer_id=carried.transfer.id, queue_ns=queue_ns))
                if not carried.waiting:
                    del self._given[outcome.transfer_id]
        decided, self._decided = self._decided, []
        return decided

    def _give(self, carried: _Carried, id: int) -> None:
        carried.given, carried.held_ns = id, self._network.now_ns - carried.sent_ns
        self._given[id] = carried
        dsts = tuple(dst for dst in carried.transfer.dsts if dst in carried.waiting)
        self._network.send(dataclasses.replace(carried.transfer, id=id, dsts=dsts))

    def _end(self, carried: _Carried, dsts: Iterable[int], status: Status) -> None:
        now_ns = self._network.now_ns
        for dst in sorted(dsts):
            self._decide(carried, Outcome(carried.transfer.id, dst, now_ns, status, 0, now_ns - carried.sent_ns))

    def _decide(self, carried: _Carried, outcome: Outcome) -> None:
        self._decided.append(outcome)
        carried.waiting.remove(outcome.dst)
        del self._by_node[outcome.dst][outcome.transfer_id]
        if not carried.waiting:
            del self._carried[outcome.transfer_id], self._by_node[carried.transfer.src][outcome.transfer_id]
