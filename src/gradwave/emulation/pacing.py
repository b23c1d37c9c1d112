"""Keeps the cell in step with the clock, and fails the run where that could not be done."""

from collections.abc import Callable
from typing import Any

from gradwave.emulation.namespaces import Namespaces, address_of, unavailable
from gradwave.harness.settings.algorithms.programs import ProgramsSettings
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.support.engine import engine
from gradwave.harness.support.errors import RunError
from gradwave.harness.support.nanoseconds import NS_PER_S, to_ns

LEAST_LATE_S = 0.02
"""Any machine is now and then this late."""


def open_relay(namespaces: Namespaces, watched: int, mtu_bytes: int, most_lag_s: float) -> Any:
    settings = engine().RelaySettings(
        sockets=[engine().NodeSockets(queues=seat.queues, link=seat.link) for seat in namespaces.seats],
        addresses=[int(address_of(node)) for node in range(len(namespaces.seats))],
        watched=watched,
        mtu_bytes=mtu_bytes,
        most_lag_ns=to_ns(most_lag_s),
    )
    try:
        return engine().Relay(settings)
    except RuntimeError as error:
        raise unavailable(str(error)) from None


class Pacer:
    """What the network calls in place of running its cell."""

    def __init__(self, relay: Any, own: ProgramsSettings, wifi: WifiSettings, on_news: Callable[[], None]) -> None:
        self._relay, self._own, self._wifi, self._on_news = relay, own, wifi, on_news

    def __call__(self, cell: Any, until_ns: int) -> int:
        try:
            halt = cell.carry(self._relay, until_ns).name
        except RuntimeError as error:
            raise RunError(f"a program's packets could not be carried ({error}); leave wlan0 as it is") from None
        if halt == "watched":
            self._on_news()
        elif halt == "lag":
            lag_s, now_s = self._relay.lag().furthest_busy_ns / NS_PER_S, self._relay.now_ns / NS_PER_S
            raise self._too_slow(f"fell {lag_s:.3g} s behind the clock at {now_s:.3g} s", "max_lag_s")
        elif halt == "overflowed":
            raise RunError(
                "the kernel dropped packets before the simulation could read them, so the run's times would be wrong. "
                "Reduce the traffic or this machine's other load, or raise the sysctl net.core.rmem_max."
            )
        elif halt == "backlog":
            raise RunError('500,000 packets are waiting in the cell; send less, or set network.queue = "airtime"')
        return int(self._relay.now_ns)

    def columns(self) -> dict[str, float]:
        """For the `runs` table, if the run has kept up well enough."""
        lag = self._relay.lag()
        lag_s, late_s, busy_s = lag.furthest_ns / NS_PER_S, lag.late_ns / NS_PER_S, lag.busy_ns / NS_PER_S
        share = late_s / busy_s if busy_s else 0.0
        if late_s > LEAST_LATE_S and share > self._own.max_late_share:
            how = f"was behind the clock for {share:.0%} of the time in which packets waited, by up to {lag_s:.3g} s"
            raise self._too_slow(how, "max_late_share")
        return {"lag_s": lag_s, "lag_p99_s": lag.percentile99_ns / NS_PER_S, "late_share": share}

    def _too_slow(self, how: str, key: str) -> RunError:
        faster = 'Set network.engine = "fast", or reduce' if self._wifi.engine == "ns3" else "Reduce"
        return RunError(
            f"the simulation {how}, so the run's times would be wrong (the limit on this lag is algorithm.{key} = "
            f"{getattr(self._own, key):g}). {faster} the traffic, the cell's rate, workers.count, --jobs or this "
            "machine's other load."
        )
