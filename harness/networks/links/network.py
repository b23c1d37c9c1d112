"""Ideal links: a rate and a latency for each worker, and optionally a capacity that all share."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradwave.harness.networks.links.downlinks import Downlinks
from gradwave.harness.networks.protocol import (
    SERVER,
    Account,
    Link,
    Network,
    Outcome,
    Status,
    Transfer,
    book,
    empty_account,
)
from gradwave.harness.networks.readings import Readings
from gradwave.harness.settings.base import per_worker
from gradwave.harness.settings.networks.links import LinksSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S, to_ns
from gradwave.harness.support.seeds import Seeds

_FATES = {"delivered": "delivered", "cancelled": "cancelled", "lost": "dropped_queue"}
_ROUNDING = 1e-9

_Lane = tuple[int, int]
"""Where transfers wait their turn: (worker, 0) is its uplink, (0, worker) what the server sends it, and (0, 0) the
server's broadcasts."""


@dataclass(slots=True, eq=False)
class _Flow:
    """A transfer to one receiver, or a broadcast to several. It counts as one packet for each receiver.

    Attributes:
        order: Of sending, which settles ties.
        alone_bps: The rate of its slowest link.
        offered_bps: Its share of its sender's uplink.
        limit_bps: What the flows that share its receivers' downlinks leave it of that.
        bits_left: As of `since_ns`, from when it has been served at `rate_bps`.
    """

    order: int
    transfer: Transfer
    lane: _Lane
    dsts: tuple[int, ...]
    sent_ns: int
    alone_bps: float
    bits_left: float
    offered_bps: float = 0.0
    limit_bps: float = 0.0
    rate_bps: float = 0.0
    since_ns: int = 0
    started_ns: int | None = None
    ends_ns: int = HORIZON_NS


class Links(Network):
    """A fluid network. A worker sends its transfers in order, and so does the server to each worker.

    The copies of one transfer for several receivers share their sender's uplink. What slower receivers leave of it goes
    to later transfers for others, so no time depends on the order in which receivers are named.

    A transfer between workers uses the sender's uplink and the receiver's downlink at once. Those being served share
    each downlink, and the capacity, max-min fairly. With neither a rate nor a capacity, a transfer takes only its
    latency. An absent worker's own transfers wait for its return; those to it are lost.
    """

    def __init__(
        self, rates_bps: Sequence[float], latencies_s: Sequence[float], capacity_bps: float = math.inf
    ) -> None:
        self.now_ns = 0
        self._rates_bps = [math.inf, *rates_bps]
        self._latencies_ns = [0, *map(to_ns, latencies_s)]
        self._capacity_bps = capacity_bps
        self._orders = itertools.count()
        self._flows: dict[int, dict[_Flow, None]] = {}
        self._queues: dict[_Lane, deque[_Flow]] = {}
        self._served: dict[_Lane, dict[_Flow, float]] = {}  # With what each is offered.
        self._changed: set[_Lane] = set()
        self._downlinks: Downlinks[_Flow] | None = None  # In a star, no two flows ever share one.
        self._ends: list[tuple[int, int, _Flow]] = []
        self._landing: list[tuple[int, int, int, Outcome, Transfer]] = []
        self._absent: set[int] = set()
        self._backlogs = [0] * len(self._rates_bps)
        self._readings = Readings()
        self._accounts = [empty_account() for _ in self._rates_bps]

    def send(self, transfer: Transfer) -> None:
        src, count, rates_bps = transfer.src, len(transfer.dsts), self._rates_bps
        if self._downlinks is None and (transfer.broadcast or (src != SERVER and transfer.dsts != (SERVER,))):
            self._downlinks = Downlinks(rates_bps)
            self._served.clear()
            self._changed.update(self._queues)
        flows = self._flows[transfer.id] = {}
        for dsts in [transfer.dsts] if transfer.broadcast else zip(transfer.dsts):
            lane = (src, SERVER if src != SERVER or transfer.broadcast else dsts[0])
            rate_bps = min(rates_bps[src], *map(rates_bps.__getitem__, dsts))
            bits = 8 * transfer.size_bytes
            flow = _Flow(next(self._orders), transfer, lane, dsts, self.now_ns, rate_bps, bits)
            flows[flow] = None
            if lane not in self._queues:
                self._queues[lane] = deque()
                self._changed.add(lane)
            self._queues[lane].append(flow)
        self._backlogs[src] += count
        book(self._accounts[src], "offered", count * transfer.size_bytes, count)
        if self._absent:
            self._lose(list(flows))

    def cancel(self, transfer_id: int) -> None:
        for flow in list(self._flows.get(transfer_id, ())):
            self._leave(flow, "cancelled")

    def set_presence(self, node: int, present: bool) -> None:
        (self._absent.discard if present else self._absent.add)(node)
        self._changed.add((node, SERVER))
        self._lose([flow for flows in self._flows.values() for flow in flows])

    def _lose(self, flows: list[_Flow]) -> None:
        for flow in flows:
            if absent := self._absent.intersection(flow.dsts):
                if len(absent) == len(flow.dsts):
                    self._leave(flow, "lost")
                    continue
                for dst in sorted(absent):
                    self._land(flow, dst, "lost")
                flow.dsts = tuple(dst for dst in flow.dsts if dst not in absent)
                self._changed.add(flow.lane)

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        ends, landing = self._ends, self._landing
        while True:
            if self._changed:
                self._share()
            while ends and ends[0][0] != ends[0][2].ends_ns:  # Withdrawn, or held up by an absence.
                heapq.heappop(ends)
            now_ns = self.now_ns = min(
                ends[0][0] if ends else until_ns, landing[0][0] if landing else until_ns, until_ns
            )
            while ends and ends[0][0] == now_ns:
                flow = heapq.heappop(ends)[2]
                if flow.ends_ns == now_ns:
                    self._leave(flow, "delivered")
            if self._changed:
                continue  # The next in line may end at this same instant.
            outcomes = []
            while landing and landing[0][0] == now_ns:
                *_, outcome, transfer = heapq.heappop(landing)
                book(self._accounts[transfer.src], _FATES[outcome.status], transfer.size_bytes)
                outcomes.append(outcome)
                if outcome.status == "delivered":
                    self._measure(transfer.src, outcome.dst)
            if outcomes or now_ns == until_ns:
                return outcomes

    def queue_packets(self, node: int) -> int:
        return self._backlogs[node]

    def accounts(self) -> list[Account]:
        accounts = [dict(account) for account in self._accounts]
        waiting = [flow.transfer for queue in self._queues.values() for flow in queue for _ in flow.dsts]
        for transfer in waiting + [transfer for *_, transfer in self._landing]:
            book(accounts[transfer.src], "queued", transfer.size_bytes)
        return accounts

    def link(self, node: int, other: int) -> Link | None:
        return self._readings.link(node, other, self.now_ns)

    def expected_rate_bps(self, node: int, other: int) -> float:
        return min(self._rates_bps[node], self._rates_bps[other], self._capacity_bps)

    def _measure(self, src: int, dst: int) -> None:
        """Both ends learn the rate that the link has to itself. An instant one has none to measure."""
        if (rate_bps := self.expected_rate_bps(src, dst)) < math.inf:
            self._readings[src, dst] = self._readings[dst, src] = None, rate_bps, self.now_ns

    def _share(self) -> None:
        """Water-filling: slow links take what they can, and the others split the rest."""
        changed = [flow for lane in self._changed & self._queues.keys() for flow in self._offer(lane)]
        self._changed.clear()
        if self._downlinks is not None:
            for flow in changed:
                self._downlinks.place(flow, flow.dsts if flow.offered_bps else ())
            for flow, limit_bps in self._downlinks.share().items():
                flow.limit_bps = limit_bps
                changed.append(flow)
        if self._capacity_bps == math.inf:  # No other flow is affected.
            for flow in changed:
                if flow.limit_bps != flow.rate_bps:
                    self._serve(flow, flow.limit_bps)
            return
        self._ends.clear()
        for flow in changed:
            if not flow.offered_bps:
                self._serve(flow, 0.0)
        served = sorted(itertools.chain(*self._served.values()), key=lambda flow: flow.limit_bps)
        spare_bps = self._capacity_bps
        for place, flow in enumerate(served):
            self._serve(flow, min(flow.limit_bps, spare_bps / (len(served) - place)))
            spare_bps -= flow.rate_bps

    def _offer(self, lane: _Lane) -> Iterator[_Flow]:
        """Divide the lane's uplink anew. Yields the flows whose rates that may change."""
        before, offers = self._served.get(lane, {}), self._divide(lane)
        self._served[lane] = offers
        for flow in before | offers:
            offered_bps = offers.get(flow, 0.0)
            is_held_by_receiver = flow.limit_bps < min(flow.offered_bps, offered_bps)
            is_unchanged = flow in before and (offered_bps == flow.offered_bps or is_held_by_receiver)
            flow.offered_bps = offered_bps
            if not is_unchanged or flow.transfer.broadcast:  # A broadcast may have lost a receiver.
                flow.limit_bps = offered_bps
                yield flow

    def _divide(self, lane: _Lane) -> dict[_Flow, float]:
        """Each flow that is served now, with its share of the uplink. None overtakes another to the same receiver."""
        queue, uplink_bps = self._queues[lane], self._rates_bps[lane[0]]
        if lane[0] in self._absent:
            return {}
        if uplink_bps == math.inf or self._downlinks is None:
            return {queue[0]: queue[0].alone_bps}
        offers, busy, spare_bps = {}, set[int](), uplink_bps
        for _, group in itertools.groupby(queue, key=lambda flow: flow.transfer.id):
            copies = sorted(group, key=lambda flow: flow.alone_bps)
            free = [flow for flow in copies if busy.isdisjoint(flow.dsts)]
            for place, flow in enumerate(free):
                offers[flow] = min(flow.alone_bps, spare_bps / (len(free) - place))
                spare_bps -= offers[flow]
            if spare_bps <= _ROUNDING * uplink_bps:
                break
            busy.update(*(flow.dsts for flow in copies))
        return offers

    def _serve(self, flow: _Flow, rate_bps: float) -> None:
        now_ns = self.now_ns
        if flow.rate_bps and now_ns > flow.since_ns:
            flow.bits_left = max(0.0, flow.bits_left - flow.rate_bps * (now_ns - flow.since_ns) / NS_PER_S)
        flow.rate_bps, flow.since_ns, flow.ends_ns = rate_bps, now_ns, HORIZON_NS
        if not rate_bps:
            return
        if flow.started_ns is None:
            flow.started_ns = now_ns
        if (ends_ns := now_ns + to_ns(flow.bits_left / rate_bps)) < HORIZON_NS:
            flow.ends_ns = ends_ns
            heapq.heappush(self._ends, (ends_ns, flow.order, flow))

    def _leave(self, flow: _Flow, status: Status) -> None:
        queue, siblings = self._queues[flow.lane], self._flows[flow.transfer.id]
        queue.remove(flow)
        del siblings[flow]
        if not queue:
            del self._queues[flow.lane]
            self._served.pop(flow.lane, None)
        else:
            self._served.get(flow.lane, {}).pop(flow, None)
        if not siblings:
            del self._flows[flow.transfer.id]
        if self._downlinks is not None:
            self._downlinks.place(flow, ())
        if queue or self._capacity_bps < math.inf or self._downlinks is not None:
            self._changed.add(flow.lane)
        flow.ends_ns = HORIZON_NS
        for dst in flow.dsts:
            self._land(flow, dst, status)

    def _land(self, flow: _Flow, dst: int, status: Status) -> None:
        transfer, now_ns = flow.transfer, self.now_ns
        self._backlogs[transfer.src] -= 1
        started_ns = now_ns if flow.started_ns is None else flow.started_ns
        ended_ns, air_ns, attempts = now_ns, 0, int(flow.started_ns is not None)
        if status == "delivered":
            alone_ns = to_ns(8 * transfer.size_bytes / min(flow.alone_bps, self._capacity_bps))
            latency_ns = self._latencies_ns[transfer.src] + self._latencies_ns[dst]
            ended_ns += latency_ns
            air_ns = min(now_ns - started_ns, alone_ns) + latency_ns
        split_ns = started_ns - flow.sent_ns, ended_ns - started_ns - air_ns, air_ns
        outcome = Outcome(transfer.id, dst, ended_ns, status, attempts, *split_ns)
        heapq.heappush(self._landing, (ended_ns, flow.order, dst, outcome, transfer))


def build(links: LinksSettings, settings: RunSettings, seeds: Seeds) -> Links:
    count = settings.workers.count
    return Links(
        per_worker(links.rate_bps or math.inf, count),
        per_worker(links.latency_s, count),
        links.capacity_bps or math.inf,
    )
