"""Ideal links: a rate and a latency for each worker, and optionally a capacity that all share."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gradwave.harness.clock import HORIZON_NS, NS_PER_S, to_ns
from gradwave.harness.network import SERVER, Account, Outcome, Transfer, book, empty_account
from gradwave.harness.seeds import Seeds
from gradwave.harness.settings.base import per_worker
from gradwave.harness.settings.networks import LinksSettings
from gradwave.harness.settings.run import RunSettings


@dataclass(slots=True)
class _Flow:
    """A transfer to one receiver. It counts as one packet."""

    transfer: Transfer
    dst: int
    sent_ns: int
    bits_left: float
    started_ns: int | None = None
    ends_ns: int = HORIZON_NS
    rate_bps: float = 0.0

    @property
    def worker(self) -> int:
        return self.dst if self.transfer.src == SERVER else self.transfer.src


class Links:
    """A fluid network. Each direction of each link serves its transfers in order.

    The transfers being served share the capacity max-min fairly, each held to its link's rate.
    With neither a rate nor a capacity, a transfer takes only its latency.
    """

    def __init__(
        self, rates_bps: Sequence[float], latencies_s: Sequence[float], capacity_bps: float = math.inf
    ) -> None:
        self.now_ns = 0
        self._rates_bps = [math.inf, *rates_bps]
        self._latencies_ns = [0, *map(to_ns, latencies_s)]
        self._capacity_bps = capacity_bps
        self._queues: dict[tuple[int, int], deque[_Flow]] = {}
        self._landing: list[tuple[Outcome, _Flow]] = []
        self._absent: set[int] = set()
        self._accounts = [empty_account() for _ in self._rates_bps]
        self._shares_outdated = False

    def send(self, transfer: Transfer) -> None:
        for dst in transfer.dsts:
            flow = _Flow(transfer, dst, self.now_ns, 8.0 * transfer.size_bytes)
            self._queues.setdefault((transfer.src, dst), deque()).append(flow)
            book(self._accounts[transfer.src], "offered", transfer.size_bytes)
        self._shares_outdated = True

    def cancel(self, transfer_id: int) -> None:
        for flow in [flow for flow in self._waiting() if flow.transfer.id == transfer_id]:
            self._leave(flow, cancelled=True)

    def set_link_rate(self, node: int, rate_bps: float) -> None:
        self._rates_bps[node] = rate_bps
        self._shares_outdated = True

    def set_presence(self, node: int, present: bool) -> None:
        (self._absent.discard if present else self._absent.add)(node)
        self._shares_outdated = True

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        while True:
            served = [queue[0] for queue in self._queues.values() if queue[0].worker not in self._absent]
            if self._shares_outdated:
                self._share(served)
            next_ns = min(
                min((flow.ends_ns for flow in served), default=HORIZON_NS),
                min((outcome.time_ns for outcome, _ in self._landing), default=HORIZON_NS),
                until_ns,
            )
            elapsed_s, self.now_ns = (next_ns - self.now_ns) / NS_PER_S, next_ns
            for flow in served:
                if flow.ends_ns == next_ns < HORIZON_NS:
                    self._leave(flow, cancelled=False)
                else:
                    flow.bits_left = max(0.0, flow.bits_left - flow.rate_bps * elapsed_s)
            if self._shares_outdated:
                continue  # The next in line may end at this same instant.
            outcomes = self._land()
            if outcomes or next_ns == until_ns:
                return outcomes

    def queue_packets(self, node: int) -> int:
        return sum(len(queue) for (src, _), queue in self._queues.items() if src == node)

    def accounts(self) -> list[Account]:
        accounts = [dict(account) for account in self._accounts]
        for flow in self._waiting() + [flow for _, flow in self._landing]:
            book(accounts[flow.transfer.src], "queued", flow.transfer.size_bytes)
        return accounts

    def close(self) -> None:
        """There is nothing to release."""

    def _waiting(self) -> list[_Flow]:
        return [flow for queue in self._queues.values() for flow in queue]

    def _share(self, served: list[_Flow]) -> None:
        """Water-filling: slow links take what they can, and the others split the rest."""
        spare_bps = self._capacity_bps
        for index, flow in enumerate(sorted(served, key=lambda flow: self._rates_bps[flow.worker])):
            flow.rate_bps = min(self._rates_bps[flow.worker], spare_bps / (len(served) - index))
            if spare_bps < math.inf:
                spare_bps -= flow.rate_bps
            if flow.started_ns is None:
                flow.started_ns = self.now_ns
            flow.ends_ns = min(self.now_ns + to_ns(flow.bits_left / flow.rate_bps), HORIZON_NS)
        self._shares_outdated = False

    def _leave(self, flow: _Flow, cancelled: bool) -> None:
        link = (flow.transfer.src, flow.dst)
        self._queues[link].remove(flow)
        if not self._queues[link]:
            del self._queues[link]
        self._shares_outdated = True
        started_ns = self.now_ns if flow.started_ns is None else flow.started_ns
        outcome = Outcome(flow.transfer.id, flow.dst, self.now_ns, queue_ns=started_ns - flow.sent_ns)
        serving_ns = self.now_ns - started_ns
        if cancelled:
            outcome.status, outcome.attempts = "cancelled", int(flow.started_ns is not None)
        else:
            outcome.time_ns += self._latencies_ns[flow.worker]
            alone_bps = min(self._rates_bps[flow.worker], self._capacity_bps)
            alone_ns = min(serving_ns, to_ns(8 * flow.transfer.size_bytes / alone_bps))
            outcome.air_ns = alone_ns + self._latencies_ns[flow.worker]
        outcome.contention_ns = outcome.time_ns - started_ns - outcome.air_ns
        self._landing.append((outcome, flow))

    def _land(self) -> list[Outcome]:
        due = [pair for pair in self._landing if pair[0].time_ns == self.now_ns]
        self._landing = [pair for pair in self._landing if pair[0].time_ns != self.now_ns]
        for outcome, flow in due:
            book(self._accounts[flow.transfer.src], outcome.status, flow.transfer.size_bytes)
        return [outcome for outcome, _ in due]


def build(settings: RunSettings, seeds: Seeds) -> Links:
    links, count = settings.network, settings.workers.count
    assert isinstance(links, LinksSettings)
    return Links(
        per_worker(links.rate_bps or math.inf, count),
        per_worker(links.latency_s, count),
        links.capacity_bps or math.inf,
    )
