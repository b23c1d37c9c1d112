"""A link's budget: what reaches its receiver, and which rates that is enough for."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwave.harness.networks.wifi.geometry import Geometry
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.networks.wifi_rates import rates_of


def needed_snrs_db(radio: Any) -> dict[float, float]:
    """By rate. Where several modes have one rate, it is that of the most streams."""
    return {rate.rate_bps: rate.needs_db for rate in rates_of(radio)}


def link_radio(*radios: Any) -> Any:
    """A link has the modes of the lesser of its radios."""
    return min(radios, key=lambda radio: (radio.streams, radio.rate_bps))


def in_range(wifi: WifiSettings, geometry: Geometry, node: int, nodes: int) -> set[int]:
    """Those of the first `nodes` with which it can exchange data directly, both ways, at the link's lowest rate."""
    radios, others = wifi.radios(len(geometry.roles)), np.arange(nodes)
    needs_db = {}
    for other in set(radios):
        by_rate = needed_snrs_db(radio := link_radio(radios[node], other))
        needs_db[other] = by_rate[radio.rate_bps or min(by_rate)]
    least_dbm = geometry.noise_dbm + np.array([needs_db[radio] for radio in radios[:nodes]])
    weaker_dbm = np.minimum(geometry.received_dbm(node, others), geometry.received_dbm(others, node))
    return {node, *others[weaker_dbm >= np.maximum(geometry.sensitivity_dbm, least_dbm)].tolist()}


@dataclass(frozen=True)
class Budget:
    """Without fading, and where the nodes started.

    Attributes:
        power_dbm: Of the weaker direction, since acknowledgements come back.
        snr_db: At the receiver.
        needs_db: The SNR that each rate needs.
        constant_bps: The link's rate; 0 under rate control.
    """

    power_dbm: float
    snr_db: float
    needs_db: dict[float, float]
    sensitivity_dbm: float
    constant_bps: float = 0

    @classmethod
    def of(cls, geometry: Geometry, radio: Any, src: int, dst: int) -> "Budget":
        weaker_dbm = float(geometry.received_dbm([src, dst], [dst, src]).min())
        return cls(
            weaker_dbm,
            float(geometry.snr_db(src, dst)),
            needed_snrs_db(radio),
            geometry.sensitivity_dbm,
            radio.rate_bps,
        )

    @property
    def best_rate_bps(self) -> float:
        """The highest that works; 0 if none does."""
        return max((rate_bps for rate_bps in self.needs_db if self.margin_db(rate_bps) >= 0), default=0)

    def need_db(self, rate_bps: float) -> float:
        """Of the standard's rate that is nearest to this one."""
        return self.needs_db[min(self.needs_db, key=lambda known_bps: abs(known_bps - rate_bps))]

    def margin_db(self, rate_bps: float) -> float:
        return min(self.power_dbm - self.sensitivity_dbm, self.snr_db - self.need_db(rate_bps))

    def outage(self, rate_bps: float, nakagami_m: float) -> float:
        """The chance that a fade takes more than the margin.

        >>> round(Budget(-72, snr_db=22, needs_db={6e6: 1.5}, sensitivity_dbm=-82).outage(6e6, nakagami_m=1), 4)
        0.0952
        """
        from scipy.special import gammainc

        return float(gammainc(nakagami_m, nakagami_m * math.pow(10, -self.margin_db(rate_bps) / 10)))
