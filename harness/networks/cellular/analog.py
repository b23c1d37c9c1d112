"""The uplink of over-the-air aggregation, by truncated channel inversion (Zhu, Wang and Huang, arXiv 1812.11494)."""

from collections.abc import Collection

import numpy as np

from gradwave.harness.networks.cellular.band import Flow
from gradwave.harness.networks.cellular.channel import Channel
from gradwave.harness.networks.protocol import Sum
from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.fades import mean_inverse_above
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S, to_ns


class Analog:
    """Updates wait until the server's call is answered, and then go together, as one symbol for each value.

    Each worker inverts its channel, so that all arrive equally strong. The weakest does so at full power, on average
    over the fades, and that decides the receive SNR.

    Attributes:
        sums: Those that have been received and not yet taken.
    """

    def __init__(self, cellular: CellularSettings, channel: Channel) -> None:
        self.flows: list[Flow] = []
        self.due_ns = HORIZON_NS
        self.sums: list[Sum] = []
        self._channel, self._width_hz = channel, cellular.bandwidth_hz
        self._truncated_share = 1.0 - cellular.sent_share
        self._inversion = mean_inverse_above(cellular.truncation, cellular.nakagami_m) if cellular.fades else 1.0
        self._round, self._called = 0, set[int]()
        self._called_ns, self._deadline_ns = 0, HORIZON_NS
        self._on_air: dict[Flow, float] = {}  # With its fraction of full power.
        self._sum = Sum(0, 0, 0.0, 0.0)
        self._since_ns = self._ends_ns = 0

    def gather(self, round: int, workers: Collection[int], deadline_ns: int, now_ns: int) -> None:
        self._round, self._called = round, set(workers)
        self._called_ns, self._deadline_ns = now_ns, deadline_ns
        self.due_ns = now_ns

    def join(self, flow: Flow, now_ns: int) -> None:
        self.flows.append(flow)
        self.due_ns = now_ns

    def take_out(self, flow: Flow, now_ns: int) -> bool:
        if flow in self._on_air:
            return False
        self.flows.remove(flow)
        self.due_ns = now_ns
        return True

    def plan(self, now_ns: int) -> None:
        self.due_ns = self._ends_ns if self._on_air else HORIZON_NS
        if self._on_air or not self.flows:
            return
        air_ns = max(1, to_ns((self.flows[0].transfer.units or 1) / self._width_hz))
        if air_ns > self._deadline_ns - self._called_ns:
            raise InputError(
                f"network.bandwidth_hz: an update takes {air_ns / NS_PER_S:g} s over the air, which is longer than a "
                "round may last; widen the band, or raise algorithm.deadline_s or algorithm.window_s"
            )
        last_ns = self._deadline_ns - air_ns if self._deadline_ns < HORIZON_NS else HORIZON_NS
        if now_ns == last_ns or (now_ns < last_ns and len(self.flows) >= len(self._called)):
            ready = [f for f in self.flows if f.transfer.round == self._round and f.transfer.src in self._called]
            if ready and (now_ns == last_ns or len(ready) == len(self._called)):
                return self._transmit(ready, now_ns, air_ns)
        if now_ns < last_ns:
            self.due_ns = last_ns

    def end(self, now_ns: int) -> list[Flow]:
        self.settle(now_ns)
        ended, self._on_air = self._on_air, {}
        if ended:
            self.flows = [flow for flow in self.flows if flow not in ended]
            self.sums.append(self._sum)
        return list(ended)

    def leap(self, now_ns: int, limit_ns: int) -> int:
        return now_ns

    def settle(self, now_ns: int) -> None:
        for flow, power in self._on_air.items():
            flow.air_ns = now_ns - self._since_ns
            flow.full_power_ns = power * flow.air_ns

    def _transmit(self, flows: list[Flow], now_ns: int, air_ns: int) -> None:
        senders = [flow.transfer.src for flow in flows]
        snrs = self._channel.means(np.array(senders), now_ns)
        weakest = int(snrs.argmin())
        self._on_air = dict(zip(flows, (snrs[weakest] / snrs).tolist(), strict=True))
        self._sum = Sum(self._round, senders[weakest], float(snrs[weakest]) / self._inversion, self._truncated_share)
        self._called = set()
        self._since_ns = now_ns
        self._ends_ns = self.due_ns = min(HORIZON_NS, now_ns + air_ns)
