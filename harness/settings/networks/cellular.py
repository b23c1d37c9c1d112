"""Settings of a cellular network."""

import math
from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import AS_LABEL, Options, PerWorker, check_length, own, per_worker, spread
from gradwave.harness.settings.capabilities import Capability
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.networks.base import NetworkSettings
from gradwave.harness.settings.networks.places import check_positions, check_powers, points
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.fades import log_chance_above
from gradwave.harness.usercode.references import Reference

CARRIER_HZ = 2e9
LIGHT_MPS = 299_792_458.0

_SERVER_POWER_DBM = 46.0
_WALKING_MPS = 3 / 3.6
_COHERENT_CYCLES = 0.423
"""The coherence time, in periods of the largest Doppler shift: the usual rule of thumb for Clarke's model."""
_LEAST_SENT_SHARE = 1e-3

_LOSS_KEYS = ("path_loss_exponent", "shadowing_db", "speed_mps")
_PLACE_KEYS = ("layout", "radius_m", "positions_m")

Snr = Annotated[PerWorker, spread(-300, 300)]


class CellularSettings(NetworkSettings):
    """One base station. Each worker that is sending holds a share of the band, at Shannon's rate for its channel."""

    kind: Literal["cellular"] = "cellular"
    bandwidth_hz: Annotated[float, Field(ge=1, le=1e12)] = 20e6
    """The width of the uplink's band. The downlink has another band of the same width."""
    layout: Literal["disc", "ring"] = "disc"
    """How the workers lie around the base station: at random in a disc, or evenly on a ring."""
    radius_m: Annotated[float, Field(gt=0, le=1e6)] = 500.0
    """The radius of the disc or the ring."""
    positions_m: Annotated[list[list[float]], points(", the server first")] | None = None
    """Where the nodes stand, as `[[x, y], ...]` with the base station first, in place of a layout."""
    path_loss_exponent: Annotated[float, Field(ge=2, le=10)] = 3.76
    """The path loss is 128.1 dB at 1 km, and grows by ten times this for each tenfold distance."""
    shadowing_db: Annotated[float, Field(ge=0, le=30)] = 0.0
    """The standard deviation of log-normal shadowing, drawn once for each worker."""
    speed_mps: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """Workers move between random waypoints at this speed, within the square around the layout."""
    tx_power_dbm: Annotated[PerWorker, spread(-50, 80)] = 23.0
    """The most power that a worker can send with: a number, a list, or `{from, to}`. A list may start with the base
    station's, which is otherwise 46."""
    uplink_snr_db: Snr | None = None
    """Each worker's mean SNR at the base station, over the whole band and at full power, in place of the geometry: a
    number, a list, or `{from, to}`."""
    downlink_snr_db: Snr | None = None
    """The mean SNR at each worker. By default the downlink has the same path loss as the uplink."""
    snr_gap_db: Annotated[float, Field(ge=0, le=100)] = 0.0
    """How far real coding falls short of Shannon's rate. It is taken off every SNR before the rate is worked out."""
    fading: bool | None = None
    """Whether there is block fading. By default there is, unless a `scenario` decides the losses."""
    nakagami_m: Annotated[float, Field(ge=0.5, le=1000)] = 1.0
    """The Nakagami shape parameter. 1 gives Rayleigh fading, and larger values give milder fading."""
    coherence_s: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None
    """How long a channel stays the same. By default 0.423 divided by `doppler_hz`."""
    doppler_hz: Annotated[float, Field(ge=1e-9, le=1e5)] | None = None
    """The largest Doppler shift. By default that of `speed_mps`, or of 3 km/h if that is more, at 2 GHz."""
    downlink: Literal["broadcast", "unicast", "instant"] = "broadcast"
    """`broadcast` sends a message once, at the rate of its worst receiver. `unicast` sends each receiver a copy, on an
    equal share of the band and the power. `instant` takes no time."""
    allocation: Annotated[str | Reference, own("equal", "in_turn", "finish_together"), AS_LABEL] = "equal"
    """How the workers that are sending share the uplink: `equal`, `in_turn`, `finish_together`, or your own."""
    allocation_options: Options = {}
    """Keyword arguments for your own allocation."""
    access: Literal["digital", "over_the_air"] = "digital"
    """With `over_the_air`, the workers of a round send analog values at once, and the server receives their sum."""
    truncation: Annotated[float, Field(ge=0)] = 0.1
    """Over the air, a worker leaves out each value whose fade has less power than this. The mean power is 1."""
    scenario: Annotated[str | Reference, own(), AS_LABEL] | None = None
    """Your own function that returns ns-3 loss models. The two SNR settings then mean the SNR before any loss."""
    scenario_options: Options = {}
    """Keyword arguments for that function."""

    @property
    def builder(self) -> str:
        home = "ns3_scripts.fading.cellular" if self.scenario else "harness.networks.cellular.network"
        return f"gradwave.{home}:build"

    def describe(self) -> list[str]:
        allocation = self.allocation if isinstance(self.allocation, str) else "your own"
        fading = "Rayleigh fading" if self.nakagami_m == 1 else "Nakagami fading"
        return [
            "cellular",
            f"{self.bandwidth_hz / 1e6:g} MHz",
            fading if self.fades else "your loss models" if self.scenario else "no fading",
            f"{allocation} allocation" if self.access == "digital" else "over the air",
            f"{self.downlink} downlink",
        ]

    def capabilities(self) -> dict[Capability, bool | str]:
        return {
            "presence": True,
            "whole messages": True,
            "unicast downlink": True,  # Even a broadcast reaches every receiver.
            "instant downlink": self.downlink == "instant" or "downlink",
            "competing downloads": True,
            "sums": self.access == "over_the_air" or "access",
        }

    @property
    def has_geometry(self) -> bool:
        """Whether the built-in path loss decides the channels."""
        return self.scenario is None and self.uplink_snr_db is None

    @property
    def fades(self) -> bool:
        return self.scenario is None if self.fading is None else self.fading

    @property
    def block_s(self) -> float:
        """The coherence time.

        >>> round(CellularSettings().block_s, 3), CellularSettings(doppler_hz=423).block_s
        (0.076, 0.001)
        """
        doppler_hz = self.doppler_hz or max(self.speed_mps, _WALKING_MPS) * CARRIER_HZ / LIGHT_MPS
        return self.coherence_s or _COHERENT_CYCLES / doppler_hz

    @property
    def sent_share(self) -> float:
        """Over the air, the chance that a value's fade is at least `truncation`."""
        return math.exp(log_chance_above(self.truncation, self.nakagami_m)) if self.fades else self.truncation <= 1

    def tx_powers_dbm(self, workers: int) -> list[float]:
        """By node."""
        return [_SERVER_POWER_DBM, *per_worker(self.tx_power_dbm, workers)][-workers - 1 :]

    def settle(self, run: CommonSettings) -> None:
        self._check_channels(run.workers.count)
        if self.allocation_options and not isinstance(self.allocation, Reference):
            raise InputError(f'network.allocation_options: "{self.allocation}" takes none; remove them')
        if self.access == "digital":
            self._refuse(("truncation",), self._written("access"))
        else:
            self._refuse(("allocation",), f"{self._written('access')}, where all send on the whole band")
            self._check_truncation()

    def _check_channels(self, workers: int) -> None:
        check_length("network.uplink_snr_db", self.uplink_snr_db, workers)
        check_length("network.downlink_snr_db", self.downlink_snr_db, workers)
        check_powers(self.tx_power_dbm, workers)
        if self.positions_m is not None:
            self._refuse(("layout", "radius_m"), "network.positions_m")
            check_positions(self.positions_m, workers)
        if self.scenario is not None:
            self._refuse(_LOSS_KEYS, "network.scenario, which decides the losses")
        elif self.scenario_options:
            raise InputError("network.scenario_options: there is no network.scenario to take them")
        elif self.uplink_snr_db is not None:
            self._refuse((*_PLACE_KEYS, *_LOSS_KEYS), "network.uplink_snr_db, which takes the place of the geometry")
        if self.coherence_s is not None:
            self._refuse(("doppler_hz",), "network.coherence_s, which it would set")
        if not self.fades:
            self._refuse(("nakagami_m",), "network.fading = false" if self.fading is False else "network.scenario")

    def _check_truncation(self) -> None:
        if self.sent_share < _LEAST_SENT_SHARE:
            seldom = f"fewer than {_LEAST_SENT_SHARE:.1%} of the fades reach" if self.fades else "no channel reaches"
            raise InputError(
                f"network.truncation: {seldom} {self.truncation:g}, so the workers would send next to nothing; "
                "it is a power gain whose mean is 1, so try 0.1"
            )
        if self.fades and self.nakagami_m <= 1 and not self.truncation:
            raise InputError("network.truncation: to invert every fade would take infinite power; try 0.1")
