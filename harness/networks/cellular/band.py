"""One direction's spectrum, and the messages that hold shares of it."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gradwave.harness.networks.cellular.allocation import Allocation, Grant, equal, in_turn
from gradwave.harness.networks.cellular.channel import Channel, shannon_bps
from gradwave.harness.networks.places import Floats
from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S

_TINY = 1e-100
_FADES_AT_ONCE = 16_384
_LEAST_LEAP = 4
_WORKER, _SNR, _BITS, _AIR, _FULL_POWER = range(5)
"""The rows of a band's table, which has a column for each flow."""


@dataclass(slots=True, eq=False)
class Flow:
    """A transfer on its way up, or down to one worker, or broadcast to several. It is one packet for each receiver.

    Attributes:
        workers: Those whose channels it crosses.
        lane: The queue in which it waits its turn.
        first_ns: When it came to the head of that queue.
        air_ns: For how long it has held a share. A band brings this up to date when the flow leaves it.
        full_power_ns: The time at full power that would have taken the same energy.
    """

    transfer: Transfer
    workers: tuple[int, ...]
    lane: int
    sent_ns: int
    bits_left: float
    first_ns: int | None = None
    is_on_band: bool = False
    air_ns: float = 0.0
    full_power_ns: float = 0.0


class Medium(Protocol):
    """What carries the flows of one direction.

    Attributes:
        flows: Those that it holds.
        due_ns: When it next has to be looked at. After any change that is the present, until `plan`.
    """

    flows: list[Flow]
    due_ns: int

    def join(self, flow: Flow, now_ns: int) -> None: ...

    def take_out(self, flow: Flow, now_ns: int) -> bool:
        """False if it is too late for that."""

    def plan(self, now_ns: int) -> None:
        """Called only when time is about to move, so that all who send in one instant are seen together."""

    def end(self, now_ns: int) -> list[Flow]:
        """At `due_ns`: give up the flows that are through."""

    def leap(self, now_ns: int, limit_ns: int) -> int:
        """After an `end` without flows: pass over time in which none ends, short of the limit. Returns the time."""

    def settle(self, now_ns: int) -> None:
        """Bring its flows up to date."""


class Band:
    """Digital access. Rates hold until a flow comes or goes, or a block ends; the band is then allocated afresh."""

    def __init__(self, cellular: CellularSettings, channel: Channel, allocation: Allocation | None = None) -> None:
        """Without an allocation it is the downlink, whose one sender splits its power equally with its band."""
        self.flows: list[Flow] = []
        self.due_ns = HORIZON_NS
        self._width_hz, self._gap = cellular.bandwidth_hz, 10 ** (cellular.snr_gap_db / 10)
        self._channel, self._allocate, self._is_uplink = channel, allocation or equal, allocation is not None
        self._may_leap = channel.is_foreseeable and self._allocate in (equal, in_turn)  # Neither looks at the fades.
        self._table = np.empty((5, 0))  # It lacks the flows that have joined since it was last needed.
        self._block = self._broadcasts = self._since_ns = self._soonest_ns = 0
        self._grant: Grant = 0.0, 0.0
        self._rates_per_ns = self._ends_ns = np.empty(0)
        self._planned_ns = 0

    def join(self, flow: Flow, now_ns: int) -> None:
        self._serve(now_ns)
        self.flows.append(flow)
        self._broadcasts += len(flow.workers) > 1
        self.due_ns = now_ns

    def take_out(self, flow: Flow, now_ns: int) -> bool:
        self._serve(now_ns)
        self._admit(now_ns)
        self._remove([self.flows.index(flow)])
        self.due_ns = now_ns
        return True

    def plan(self, now_ns: int) -> None:
        self._since_ns = self._planned_ns = now_ns
        if not self.flows:
            self.due_ns = HORIZON_NS
            return
        self._admit(now_ns)
        table, block_ns = self._table, self._channel.block_ns
        self._grant = self._allocate(table[_WORKER].astype(np.int64), table[_SNR], table[_BITS], now_ns)
        self._rates_per_ns = self._rates(table[_SNR])
        self._ends_ns = table[_BITS] / np.maximum(self._rates_per_ns, _TINY)
        self._soonest_ns = max(1, round(min(self._ends_ns.min(), HORIZON_NS)))
        self.due_ns = min(now_ns + self._soonest_ns, (self._block + 1) * block_ns, HORIZON_NS)

    def end(self, now_ns: int) -> list[Flow]:
        self._serve(now_ns)
        if now_ns < self._planned_ns + self._soonest_ns:
            return []
        # Within a nanosecond counts as together, so that rounding cannot part those that were meant to end at once.
        return self._remove((self._ends_ns < self._soonest_ns + 1).nonzero()[0].tolist())

    def leap(self, now_ns: int, limit_ns: int) -> int:
        block_ns = self._channel.block_ns
        blocks = min(limit_ns - 1 - now_ns, self._soonest_ns) // block_ns
        if not self._may_leap or blocks < _LEAST_LEAP:
            return now_ns
        blocks = min(blocks, 1 + _FADES_AT_ONCE // sum(len(flow.workers) for flow in self.flows))
        bits = self._rates(self._snrs(0, now_ns, blocks)).cumsum(axis=0) * block_ns
        if blocks := int((bits < self._table[_BITS]).all(axis=1).sum()):
            self._credit(bits[blocks - 1], blocks * block_ns)
        self._since_ns = self.due_ns = now_ns + blocks * block_ns
        return self.due_ns

    def settle(self, now_ns: int) -> None:
        self._serve(now_ns)
        for flow, column in zip(self.flows, self._table[_BITS:].T.tolist(), strict=False):
            flow.bits_left, flow.air_ns, flow.full_power_ns = column

    def _rates(self, snrs: Floats) -> Floats:
        """In bits a nanosecond."""
        shares, powers = self._grant
        if self._is_uplink:  # A worker puts all its power into its share, where there is less noise.
            snrs = snrs * (powers / (shares + _TINY))
        return shannon_bps(shares * (self._width_hz / NS_PER_S), snrs)

    def _serve(self, now_ns: int) -> None:
        if self.flows and now_ns > self._since_ns:
            self._credit(self._rates_per_ns * (now_ns - self._since_ns), now_ns - self._since_ns)
        self._since_ns = now_ns

    def _credit(self, bits: Floats, elapsed_ns: int) -> None:
        table, (shares, powers) = self._table, self._grant
        air_ns = (shares * powers > 0) * float(elapsed_ns)
        np.maximum(table[_BITS] - bits, 1e-9, out=table[_BITS])
        table[_AIR] += air_ns
        table[_FULL_POWER] += air_ns * powers

    def _admit(self, now_ns: int) -> None:
        """Give every flow its column, with its SNR in the present block."""
        known = self._table.shape[1]
        if joined := self.flows[known:]:
            columns = [(flow.workers[0], 0, flow.bits_left, flow.air_ns, flow.full_power_ns) for flow in joined]
            self._table = np.concatenate([self._table, np.array(columns, float).T], axis=1)
        if (block := now_ns // self._channel.block_ns) != self._block:
            self._block, known = block, 0
        if known < len(self.flows):
            self._table[_SNR, known:] = self._snrs(known, now_ns, 1)

    def _snrs(self, first: int, now_ns: int, blocks: int) -> Floats:
        """Of the flows from this one on, each at its worst receiver."""
        if not self._broadcasts:
            return self._channel.snrs(self._table[_WORKER, first:].astype(np.int64), now_ns, blocks) / self._gap
        groups = [flow.workers for flow in self.flows[first:]]
        snrs = self._channel.snrs(np.concatenate(groups), now_ns, blocks)
        starts = [0, *itertools.accumulate(map(len, groups[:-1]))]
        return np.minimum.reduceat(snrs, starts, axis=1) / self._gap

    def _remove(self, indices: list[int]) -> list[Flow]:
        gone, kept = [self.flows[index] for index in indices], np.ones(len(self.flows), bool)
        for index in reversed(indices):
            flow, kept[index] = self.flows.pop(index), False
            flow.bits_left, flow.air_ns, flow.full_power_ns = self._table[_BITS:, index].tolist()
            self._broadcasts -= len(flow.workers) > 1
        self._table = self._table.compress(kept, axis=1)
        return gone
