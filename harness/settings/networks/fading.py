"""Settings of the fading channel of Song and Kountouris."""

import math
from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import AS_LABEL, Count, Options, PerWorker, check_length, own, per_worker, spread
from gradwave.harness.settings.capabilities import Capability
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.networks.base import NetworkSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

Rate = Annotated[float, Field(ge=1e-3, le=1e15)]
Snr = Annotated[PerWorker, spread(-300, 300)]

_ENGINES = {"ns3": "gradwave.ns3_scripts.fading.network:build", "fast": "gradwave.harness.networks.fading.fast:build"}
_FAST_KEYS = (
    *("kind", "engine", "bandwidth_hz", "slot_s", "distribution_rate_bps", "uplink_rate_bps", "multicast_rate_bps"),
    *("downlink_snr_db", "uplink_snr_db", "snr_spacing", "delivery", "nakagami_m", "max_attempts"),
    *("access", "noma_order", "noma_cancellation", "noma_silence"),
)
"""What the fast engine supports."""


class FadingSettings(NetworkSettings):
    """Block fading at fixed rates. A packet that the fade cannot carry is sent again until it arrives."""

    kind: Literal["fading"] = "fading"
    engine: Literal["ns3", "fast"] = "ns3"
    """`ns3` sends every transmission attempt through ns-3's spectrum module. `fast` draws the number of attempts
    directly."""
    bandwidth_hz: Rate = 20e6
    """The width of the whole band (B)."""
    slot_s: Annotated[float, Field(ge=1e-9, le=1e3)] = 1e-3
    """The duration of one packet, whatever its rate (omega)."""
    distribution_rate_bps: Rate = 5e6
    """The rate at which the training data is sent to each worker, on its share of the band and of the power."""
    uplink_rate_bps: Rate = 5e6
    """The rate at which workers send."""
    multicast_rate_bps: Rate = 5e6
    """The rate at which the model is multicast on the whole band. It is retransmitted until all its receivers decode
    the same attempt."""
    downlink_snr_db: Snr = {"from": 10.0, "to": 20.0}
    """Each worker's mean SNR over the whole band (rho): a number, a list, or `{from, to}`."""
    uplink_snr_db: Snr = {"from": 10.0, "to": 20.0}
    """The mean SNR of each worker's signal at the server, over the whole band (eta): a number, a list, or `{from,
    to}`."""
    snr_spacing: Literal["db", "linear"] = "db"
    """Whether `{from, to}` is spaced evenly in dB or in linear units."""
    delivery: Literal["block", "packet"] = "block"
    """With `block`, all of a worker's training data meets one fade and is retransmitted whole, as in the paper. With
    `packet`, each packet has a fade of its own."""
    access: Literal["oma", "noma"] = "oma"
    """With `oma` (orthogonal multiple access), the workers of a round divide the uplink band. With `noma`, all send
    on the whole band, and the server uses successive interference cancellation."""
    noma_order: Literal["instant", "mean"] = "instant"
    """The order in which the server decodes, strongest first. `instant` goes by the SNR in this slot, and `mean` by the
    mean SNR."""
    noma_cancellation: Literal["decoded", "perfect"] = "decoded"
    """`decoded` stops at the first signal that cannot be decoded. `perfect` cancels that signal too, and goes on."""
    noma_silence: bool = True
    """With `true`, a worker that has delivered is silent. With `false`, every worker of the round transmits for as
    long as any has something to send."""
    nakagami_m: Annotated[float, Field(ge=0.5, le=1000)] = 1.0
    """The Nakagami shape parameter. 1 gives Rayleigh fading, and larger values give milder fading."""
    doppler_hz: Annotated[float, Field(ge=0.01, le=1e4)] | None = None
    """The Doppler frequency of Jakes's model, which correlates Rayleigh fades in time. By default each attempt has an
    independent fade."""
    max_attempts: Count = 1000
    """The run is refused if a packet needs more attempts than this on average."""
    scenario: Annotated[str | Reference, own(), AS_LABEL] | None = None
    """Your own function that returns ns-3 loss models. The two SNR settings then mean the SNR before any loss."""
    scenario_options: Options = {}
    """Keyword arguments for that function."""

    @property
    def builder(self) -> str:
        return _ENGINES[self.engine]

    def describe(self) -> list[str]:
        engine = "ns-3" if self.engine == "ns3" else "the fast engine"
        return [f"block fading on {engine}", f"{self.bandwidth_hz / 1e6:g} MHz", self.access.upper()]

    def capabilities(self) -> dict[Capability, bool | str]:
        return {"whole messages": True, "unicast downlink": True}

    def slot_capacity_bytes(self, purpose: str) -> int:
        rates_bps = {"data": self.distribution_rate_bps, "model": self.multicast_rate_bps}
        return self.slot_bytes(rates_bps.get(purpose, self.uplink_rate_bps))

    def settle(self, run: CommonSettings) -> None:
        check_length("network.downlink_snr_db", self.downlink_snr_db, run.workers.count)
        check_length("network.uplink_snr_db", self.uplink_snr_db, run.workers.count)
        if self.engine == "fast":
            self._refuse(self._beyond(_FAST_KEYS), 'network.engine = "fast"')
        if self.doppler_hz is not None:
            self._refuse(("nakagami_m",), "network.doppler_hz, whose fading is Rayleigh")
        if self.scenario is not None:
            self._refuse(("nakagami_m", "doppler_hz", "noma_order"), "network.scenario, which decides the losses")
        elif self.scenario_options:
            raise InputError("network.scenario_options: there is no network.scenario to take them")
        if self.access == "oma":
            self._refuse(("noma_order", "noma_cancellation", "noma_silence"), 'network.access = "oma"')

    def linear_snrs(self, snr_db: PerWorker, count: int) -> list[float]:
        """One of the two SNR settings, for each worker and in linear units.

        >>> FadingSettings(snr_spacing="linear").linear_snrs({"from": 10, "to": 20}, 3)
        [10.0, 55.0, 100.0]
        """
        if isinstance(snr_db, dict) and self.snr_spacing == "linear":
            first, last = 10 ** (snr_db["from"] / 10), 10 ** (snr_db["to"] / 10)
            return [first * (1 - share) + last * share for share in per_worker({"from": 0, "to": 1}, count)]
        return [10 ** (value / 10) for value in per_worker(snr_db, count)]

    def slot_bytes(self, rate_bps: float) -> int:
        """What one packet carries, at least 1."""
        return max(1, math.floor(rate_bps * self.slot_s / 8 * (1 + 1e-13)))

    def packets(self, size_bytes: int, rate_bps: float) -> int:
        """How many slots carry a message.

        >>> FadingSettings().packets(625, 5e6), FadingSettings().packets(626, 5e6)
        (1, 2)
        """
        return math.ceil(8 * size_bytes / (rate_bps * self.slot_s) * (1 - 1e-13))
