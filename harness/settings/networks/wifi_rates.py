"""What each 802.11 standard has, and its rates. engine/phy/radio.h works those out."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gradwave.harness.support.engine import engine

Standard = Literal["802.11b", "802.11a", "802.11g", "802.11n", "802.11ac", "802.11ax"]


@dataclass(frozen=True)
class Options:
    """The first band and the first guard interval are the defaults.

    Attributes:
        usual_amsdu_bytes: Every receiver takes 3,839 bytes. Linux's ath9k, the common 802.11n driver, sends none.
    """

    bands_hz: tuple[float, ...]
    widths_mhz: tuple[int, ...] = (20,)
    guards_ns: tuple[int, ...] = (800,)
    longest_ampdu_bytes: int = 0
    longest_amsdu_bytes: int = 0
    usual_amsdu_bytes: int = 0


STANDARDS: dict[Standard, Options] = {
    "802.11b": Options((2.4e9,)),
    "802.11a": Options((5e9,)),
    "802.11g": Options((2.4e9,)),
    "802.11n": Options((5e9, 2.4e9), (20, 40), (400, 800), 65_535, 7935),
    "802.11ac": Options((5e9,), (20, 40, 80, 160), (400, 800), 1_048_575, 11_398, 3839),
    "802.11ax": Options((5e9, 2.4e9, 6e9), (20, 40, 80, 160), (800, 1600, 3200), 6_500_631, 11_398, 3839),
}
"""The oldest first."""
LEGACY = ("802.11b", "802.11a", "802.11g")
"""Those that do not aggregate."""


class Rate(NamedTuple):
    """
    Attributes:
        mode: ns-3's name.
        response: That of the mode of its acknowledgements and RTS frames.
        needs_db: The SNR at one antenna above which ideal rate control uses it.
    """

    mode: str
    response: str
    rate_bps: float
    streams: int
    needs_db: float


@functools.cache
def radio(standard: Standard, **fields: float) -> Any:
    """A `Radio` of engine/phy/radio.h. Equal ones are one object."""
    return engine().Radio(standard=engine().Standard[standard], **fields)


@functools.cache
def rates_of(radio: Any) -> list[Rate]:
    """By streams, and then the slowest first. Those of 802.11b are left out of 802.11g's."""
    rates = [Rate(*(getattr(rate, field) for field in Rate._fields)) for rate in engine().rates_of(radio)]
    return [rate for rate in rates if rate.mode[:3] == rates[-1].mode[:3]]


def widths_mhz(standard: Standard) -> tuple[int, ...]:
    return STANDARDS[standard].widths_mhz


def modes(standard: Standard, width_mhz: int = 20, streams: int = 1, guard_ns: int = 800) -> dict[float, str]:
    """Mode names by rate in bit/s, slowest first.

    >>> modes("802.11b")[5.5e6], modes("802.11ac", 80)[390e6]
    ('DsssRate5_5Mbps', 'VhtMcs9')
    """
    band_hz = STANDARDS[standard].bands_hz[0]
    rates = rates_of(radio(standard, band_hz=band_hz, width_hz=width_mhz * 1e6, streams=streams, guard_ns=guard_ns))
    return {rate.rate_bps: rate.mode for rate in rates if rate.streams == streams}
