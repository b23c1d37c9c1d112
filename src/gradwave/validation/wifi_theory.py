"""Saturation throughput on ns-3, against Bianchi's model and against ideal p-persistence."""

from dataclasses import dataclass, field
from typing import Any

from gradwave.analysis.wifi_theory import bianchi_throughput_bps, p_persistent_throughput_bps, wifi_timing
from gradwave.harness.settings.networks.wifi import RETRY_LIMIT
from gradwave.studies.study import run
from gradwave.validation.cells import plain_cell
from gradwave.validation.check import Check

TOLERANCE = 0.015
"""That of ns-3's own regression test against Bianchi's model."""
PAYLOAD_BYTES = 1500
FRAMES = 20_000
"""A run is as long as this many exchanges, which leaves a standard error of about 0.3%."""
MODES = (("802.11b", 1e6), ("802.11b", 11e6), ("802.11a", 54e6), ("802.11g", 54e6))

_BIANCHI = "ns-3 against Bianchi's model"
_PERSISTENT = "ns-3 against ideal p-persistence"
_BEYOND = "ns-3 where the formulas' assumptions fail"
_HIDDEN = {"layout": "ring", "radius_m": 70}  # Nothing is sensed beyond 85 m.


@dataclass(frozen=True)
class Saturated:
    """A cell whose workers always have a packet to send."""

    group: str
    stations: int
    standard: str = "802.11b"
    rate_bps: float = 1e6
    persistence: float | None = None
    twist: str = ""
    network: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        parts = [f"{self.standard} at {self.rate_bps / 1e6:g} Mb/s", f"{self.stations} stations"]
        parts += [f"p = {self.persistence:g}"] if self.persistence else []
        return ", ".join(filter(None, [*parts, self.twist]))

    def settings(self, phy: str, frames: int) -> dict[str, Any]:
        time_s = frames * wifi_timing(self.standard, self.rate_bps, PAYLOAD_BYTES).success_s
        network = plain_cell(standard=self.standard, rate_bps=self.rate_bps, packet_bytes=PAYLOAD_BYTES, phy=phy)
        controller = {"kind": "constant", "persistence": self.persistence} if self.persistence else {"kind": "none"}
        return {
            "name": self.name,
            "workers": {"count": self.stations, "sample_time_s": 1e-6},
            "algorithm": {"window_s": time_s},
            "network": network | self.network,
            "controller": controller,
            "stop": {"time_s": time_s},
        }

    def expected_bps(self, measured_bps: float) -> float:
        timing = wifi_timing(self.standard, self.rate_bps, PAYLOAD_BYTES)
        if self.persistence:
            return p_persistent_throughput_bps(timing, self.stations, self.persistence)
        # The model has two readings of what a collision costs. ns-3's own test takes the nearer.
        readings = (bianchi_throughput_bps(timing, self.stations, wait) for wait in ("difs", "eifs"))
        return min(readings, key=lambda expected_bps: abs(expected_bps - measured_bps))


def cases(quick: bool) -> list[Saturated]:
    counts, persistences = ((10,), (0.01,)) if quick else ((5, 10, 20, 50), (0.005, 0.01, 0.02))
    return [
        *(Saturated(_BIANCHI, stations, *mode) for mode in MODES for stations in counts),
        *(Saturated(_PERSISTENT, 10, persistence=persistence) for persistence in persistences),
        *(Saturated(_BEYOND, 10, persistence=p, twist="colliders wait for an ACK") for p in (0.1, 0.2)),
        Saturated(_BEYOND, 20, twist="capture in a 20 m disc", network={"layout": "disc", "radius_m": 20}),
        Saturated(_BEYOND, 10, twist="hidden on a 70 m ring", network=_HIDDEN),
        Saturated(_BEYOND, 10, twist="hidden, with RTS/CTS", network=_HIDDEN | {"rts_cts": True}),
    ]


def measure(quick: bool, jobs: int) -> list[Check]:
    chosen = cases(quick)
    # An effect of tens of percent needs no long run to show.
    frames = {case.name: FRAMES // 20 if quick and case.group == _BEYOND else FRAMES for case in chosen}
    experiment = {
        "algorithm": {"kind": "none"},
        "network": {"background_pattern": "saturated", "attributes": {RETRY_LIMIT: 65535}},
        "cases": [case.settings("auto" if quick else "full", frames[case.name]) for case in chosen],
    }
    measured_bps = run(experiment, jobs=jobs).runs.set_index("case")["background_bps"]
    return [
        Check(
            case.group,
            f"{case.name}: throughput (Mb/s)",
            measured_bps[case.name] / 1e6,
            case.expected_bps(measured_bps[case.name]) / 1e6,
            None if case.group == _BEYOND else TOLERANCE,
        )
        for case in chosen
    ]
