"""The queues and the accounts of a cellular network, and the loop that moves its two bands along."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence

import numpy as np

from gradwave.harness.networks.cellular.allocation import allocation_of
from gradwave.harness.networks.cellular.analog import Analog
from gradwave.harness.networks.cellular.band import Band, Flow, Medium
from gradwave.harness.networks.cellular.channel import Losses, channels_of, shannon_bps
from gradwave.harness.networks.cellular.geometry import MacroCell
from gradwave.harness.networks.cellular.link_log import LinkLog
from gradwave.harness.networks.protocol import (
    SERVER,
    Account,
    Columns,
    Link,
    Network,
    Outcome,
    Status,
    Sum,
    Transfer,
    book,
    empty_account,
)
from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S, to_ns
from gradwave.harness.support.seeds import Seeds

_FATES = {"delivered": "delivered", "cancelled": "cancelled", "lost": "dropped_queue"}
_STEPS_BETWEEN_CHECKS = 1000
_MOST_STEPS = 2 * 10**6


class Cellular(Network):
    """A worker sends its transfers in order, and so does the server to each worker. Nothing is kept for an idle one.

    Lane k is worker k's uplink, lane -k its downlink, and lane 0 the broadcasts. An absent worker holds no share, and
    goes on where it was when it returns. What is sent to it is lost.
    """

    def __init__(self, cellular: CellularSettings, settings: RunSettings, losses: Losses | None, seeds: Seeds) -> None:
        self.now_ns = 0
        self._settings, self._count = cellular, settings.workers.count
        self._cell = losses if isinstance(losses, MacroCell) else None
        self._channels = up, down = channels_of(cellular, self._count, losses, seeds)
        self._powers_w = 10 ** (np.array(cellular.tx_powers_dbm(self._count)) / 10 - 3)
        self._analog = Analog(cellular, up) if cellular.access == "over_the_air" else None
        self._up: Medium = self._analog or Band(cellular, up, allocation_of(cellular, self._powers_w))
        self._down: Medium = Band(cellular, down)
        self._lanes: dict[int, deque[Flow]] = {}
        self._flows: dict[int, dict[Flow, None]] = {}
        self._absent: set[int] = set()
        self._outcomes: list[Outcome] = []
        self._backlogs = Counter[int]()
        self._accounts: dict[int, Account] = defaultdict(empty_account)
        self._full_power_ns: dict[int, float] = defaultdict(float)
        self._soundings: dict[bool, tuple[int, list[float], list[float]]] = {}
        self._log = None
        if cellular.has_geometry if settings.measure.links is None else settings.measure.links:
            self._log = LinkLog(None if cellular.scenario else self._channels, self._cell, to_ns(cellular.block_s))

    def send(self, transfer: Transfer) -> None:
        src, dsts = transfer.src, transfer.dsts
        if src != SERVER:
            groups: dict[int, tuple[int, ...]] = {src: (src,)}
        elif self._settings.downlink == "broadcast" and len(dsts) > 1:
            groups = {0: dsts}
        else:
            groups = {-dst: (dst,) for dst in dsts}
        book(self._accounts[src], "offered", len(dsts) * transfer.size_bytes, len(dsts))
        self._backlogs[src] += len(dsts)
        flows = [Flow(transfer, group, lane, self.now_ns, 8 * transfer.size_bytes) for lane, group in groups.items()]
        self._flows[transfer.id] = dict.fromkeys(flows)
        for flow in flows:
            self._lanes.setdefault(flow.lane, deque()).append(flow)
            self._serve(flow.lane)
        if self._absent and src == SERVER:
            self._lose(flows)

    def cancel(self, transfer_id: int) -> None:
        for flow in list(self._flows.get(transfer_id, ())):
            if self._withdraw(flow):
                self._end(flow, "cancelled")

    def set_presence(self, node: int, present: bool) -> None:
        if present:
            self._absent.discard(node)
            self._serve(node)
            return
        self._absent.add(node)
        if node in self._lanes:
            self._withdraw(self._lanes[node][0])
        self._lose([*self._lanes.get(-node, ()), *self._lanes.get(0, ())])

    def gather(self, round: int, workers: Collection[int], deadline_ns: int) -> None:
        assert self._analog is not None
        self._analog.gather(round, workers, deadline_ns, self.now_ns)

    def take_sums(self) -> list[Sum]:
        assert self._analog is not None
        sums, self._analog.sums = self._analog.sums, []
        return sums

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        up, down, steps = self._up, self._down, 0
        marked = self.now_ns, dict[Flow, float]()
        while not self._outcomes and self.now_ns < until_ns:
            for band in (up, down):
                if band.due_ns <= self.now_ns:
                    band.plan(self.now_ns)
            now_ns = self.now_ns = min(until_ns, up.due_ns, down.due_ns)
            due = [band for band in (up, down) if band.due_ns == now_ns and band.flows]
            for band in due:
                for flow in band.end(now_ns):
                    flow.is_on_band, flow.bits_left = False, 0
                    self._end(flow, "delivered")
            if len(due) == 1 and not self._outcomes:
                self.now_ns = due[0].leap(now_ns, min(until_ns, (down if due[0] is up else up).due_ns))
            steps += 1
            if steps % _STEPS_BETWEEN_CHECKS == 0:
                marked = self._check_progress(*marked, until_ns)
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def ask_again(self, round: int) -> None:
        """Show the allocation the state in which the run has ended."""
        if isinstance(self._up, Band) and self._up.flows:
            self._up.end(self.now_ns)
            self._up.plan(self.now_ns)

    def queue_packets(self, node: int) -> int:
        return self._backlogs[node]

    def workers_backlog(self, workers: range) -> int:
        return self._backlogs.total() - self._backlogs[SERVER]

    def accounts(self) -> list[Account]:
        idle = empty_account()
        accounts = [dict(self._accounts.get(node, idle)) for node in range(self._count + 1)]
        full_power_ns = np.zeros(len(accounts))
        full_power_ns[list(self._full_power_ns)] = list(self._full_power_ns.values())
        self._up.settle(self.now_ns)
        for flow in (flow for lane in self._lanes.values() for flow in lane):
            src, count = flow.transfer.src, len(flow.workers)
            book(accounts[src], "queued", count * flow.transfer.size_bytes, count)
            full_power_ns[src] += flow.full_power_ns
        for account, energy_j in zip(
            accounts[1:], (self._powers_w * full_power_ns / NS_PER_S)[1:].tolist(), strict=True
        ):
            account["radio_energy_j"] = energy_j
        if self._cell:
            for account, (x_m, y_m, _) in zip(accounts, self._cell.starts_m.tolist(), strict=True):
                account["x_m"], account["y_m"] = x_m, y_m
        return accounts

    def link(self, node: int, other: int) -> Link | None:
        """The base station sounds every uplink at the start of each block, and each worker its downlink, at no cost."""
        worker, is_uplink = node or other, node == SERVER
        if (node and other) or not 1 <= worker <= self._count:
            return None
        channel = self._channels[not is_uplink]
        block, age_ns = divmod(self.now_ns, channel.block_ns)
        if worker in self._absent:
            return Link(None, 0.0, 0.0)
        if self._soundings.get(is_uplink, (None,))[0] != block:
            [snrs] = channel.snrs(np.arange(1, self._count + 1), self.now_ns)
            rates_bps = shannon_bps(self._settings.bandwidth_hz, snrs / 10 ** (self._settings.snr_gap_db / 10))
            self._soundings[is_uplink] = block, (10 * np.log10(snrs)).tolist(), rates_bps.tolist()
        _, snrs_db, rates = self._soundings[is_uplink]
        return Link(snrs_db[worker - 1], rates[worker - 1], age_ns / NS_PER_S if channel.block_ns < HORIZON_NS else 0.0)

    def end_round(self) -> None:
        if self._log:
            self._log.end_round(self.now_ns)

    def tables(self) -> dict[str, Columns]:
        self.end_round()  # The one that the end of the run cut short.
        return {"links": dict(self._log.columns)} if self._log else {}

    def _band(self, flow: Flow) -> Medium:
        return self._up if flow.lane > 0 else self._down

    def _serve(self, lane: int) -> None:
        if lane in self._lanes:
            flow = self._lanes[lane][0]
            if flow.first_ns is None:
                flow.first_ns = self.now_ns
            if not flow.is_on_band and lane not in self._absent:
                flow.is_on_band = True
                self._band(flow).join(flow, self.now_ns)

    def _withdraw(self, flow: Flow) -> bool:
        """Returns whether it is off the band."""
        flow.is_on_band = flow.is_on_band and not self._band(flow).take_out(flow, self.now_ns)
        return not flow.is_on_band

    def _lose(self, downloads: list[Flow]) -> None:
        for flow in downloads:
            if absent := tuple(worker for worker in flow.workers if worker in self._absent):
                self._withdraw(flow)
                if absent == flow.workers:
                    self._end(flow, "lost")
                else:
                    self._report(flow, absent, "lost")
                    flow.workers = tuple(worker for worker in flow.workers if worker not in self._absent)
                    self._serve(flow.lane)

    def _end(self, flow: Flow, status: Status) -> None:
        lane, siblings = self._lanes[flow.lane], self._flows[flow.transfer.id]
        lane.remove(flow)
        del siblings[flow]
        if not lane:
            del self._lanes[flow.lane]
        if not siblings:
            del self._flows[flow.transfer.id]
        self._full_power_ns[flow.transfer.src] += flow.full_power_ns
        self._report(flow, flow.workers, status)
        self._serve(flow.lane)

    def _report(self, flow: Flow, workers: tuple[int, ...], status: Status) -> None:
        transfer, now_ns, count = flow.transfer, self.now_ns, len(workers)
        book(self._accounts[transfer.src], _FATES[status], count * transfer.size_bytes, count)
        self._backlogs[transfer.src] -= count
        if not self._backlogs[transfer.src]:
            self._backlogs.pop(transfer.src)
        first_ns = now_ns if flow.first_ns is None else flow.first_ns
        air_ns = min(round(flow.air_ns), now_ns - first_ns)
        parts = int(air_ns > 0), first_ns - flow.sent_ns, now_ns - first_ns - air_ns, air_ns
        for dst in transfer.dsts if flow.lane > 0 else workers:
            self._outcomes.append(Outcome(transfer.id, dst, now_ns, status, *parts))
        if self._log:
            self._log.add(flow, workers)

    def _check_progress(self, then_ns: int, bits: dict[Flow, float], until_ns: int) -> tuple[int, dict[Flow, float]]:
        """Refuse to follow the fades for hours, if no message is getting anywhere. Returns the next call's marks."""
        for band in (self._up, self._down):
            band.settle(self.now_ns)
        checks = _MOST_STEPS // _STEPS_BETWEEN_CHECKS
        is_hopeless = all(flow.bits_left > checks * (before - flow.bits_left) for flow, before in bits.items())
        is_unbounded = until_ns >= HORIZON_NS or until_ns - self.now_ns > checks * (self.now_ns - then_ns)
        if bits and is_hopeless and is_unbounded:
            workers = named_nodes({worker for flow in bits for worker in flow.workers})
            is_own = not isinstance(self._settings.allocation, str) and self._up.flows
            key, remedy = ("allocation", "give them more of the band and the power")
            if not is_own:
                key, remedy = "coherence_s", "raise it or the SNR, or make the messages smaller"
            raise InputError(
                f"network.{key}: after {self.now_ns / NS_PER_S:.3g} s, the messages of {workers} would still take over "
                f"{_MOST_STEPS:,} blocks of fading; {remedy}"
            )
        return self.now_ns, {flow: flow.bits_left for band in (self._up, self._down) for flow in band.flows}


def build(cellular: CellularSettings, settings: RunSettings, seeds: Seeds) -> Cellular:
    cell = MacroCell(cellular, settings.workers.count, seeds) if cellular.has_geometry else None
    return Cellular(cellular, settings, cell, seeds)
