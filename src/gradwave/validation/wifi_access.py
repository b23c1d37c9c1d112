"""802.11ax's other ways onto the medium: p-persistence against its theory, and OFDMA against a plain ns-3 program."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from gradwave.analysis.wifi_aggregates import Mode, edca_throughput_bps
from gradwave.analysis.wifi_theory import WifiTiming, airtime_s, p_persistent_throughput_bps
from gradwave.studies.study import run
from gradwave.validation.cells import PLAIN_TCP, plain_cell
from gradwave.validation.check import Check
from gradwave.validation.wifi_theory import FRAMES, PAYLOAD_BYTES, TOLERANCE

OFDMA_TOLERANCE = 0.05
OFDMA_ROUNDS = 4
OFDMA_SEEDS = 30
"""Runs under TCP differ by 6%, so this leaves the comparison a standard error of 1.5%."""
STATIONS = 10
MODE = Mode("802.11ax", width_mhz=20, mcs=3)

_ACK_BYTES = 14
NO_MU_EDCA = {f"ns3::HeConfiguration::{category}MuEdcaTimer": "0us" for category in ("Bk", "Be", "Vi", "Vo")}
"""As in the plain program."""


@dataclass(frozen=True)
class OfdmaCase:
    """Co-located workers, each of which downloads a message and then uploads one.

    Attributes:
        plain_s: The mean round of benchmarks/baselines/rounds.cc over its seeds 1 to 30. A long test runs it again.
    """

    width_mhz: int
    mcs: int
    transport: str
    workers: int
    message_bytes: int
    plain_s: float

    @property
    def name(self) -> str:
        radio = f"{self.width_mhz} MHz, MCS {self.mcs}, {self.transport.upper()}"
        return f"{radio}, {self.workers} workers, {self.message_bytes // 1000} kB"

    def settings(self) -> dict[str, Any]:
        rate_bps = Mode("802.11ax", self.width_mhz, self.mcs).rate_bps
        attributes = NO_MU_EDCA | (PLAIN_TCP if self.transport == "tcp" else {})
        network = {"channel_width_hz": self.width_mhz * 1e6, "rate_bps": rate_bps, "transport": self.transport}
        return {
            "name": self.name,
            "workers": {"count": self.workers, "sample_time_s": 0.0},
            "messages": {"size_bytes": self.message_bytes},
            "network": network | {"attributes": attributes},
        }


OFDMA_CASES = (
    OfdmaCase(20, 5, "udp", 4, 100_000, plain_s=0.14160),
    OfdmaCase(40, 7, "tcp", 8, 30_000, plain_s=0.062685),
)


def measure(quick: bool, jobs: int) -> list[Check]:
    return [*persistence(quick, jobs), *ofdma(quick, jobs)]


def _timing(limit_bytes: int) -> WifiTiming:
    timing = MODE.timing(PAYLOAD_BYTES, limit_bytes)
    return timing if limit_bytes else dataclasses.replace(timing, ack_s=airtime_s("802.11a", 24e6, _ACK_BYTES))


def persistent_bps(p: float, limit_bytes: int) -> float:
    """With A-MPDUs, some attempts are block-ack requests, which the ideal formula lacks."""
    if limit_bytes:
        return edca_throughput_bps(MODE, STATIONS, PAYLOAD_BYTES, limit_bytes, persistence=p)
    return p_persistent_throughput_bps(_timing(limit_bytes), STATIONS, p)


def persistence(quick: bool, jobs: int) -> list[Check]:
    cases = {
        f"{STATIONS} stations, p = {p:g}, {'A-MPDUs' if limit_bytes else 'single frames'}": (p, limit_bytes)
        for limit_bytes in ((0,) if quick else (0, 65535))
        for p in ((0.01,) if quick else (0.005, 0.01, 0.02))
    }
    experiment = {
        "algorithm": {"kind": "none", "window_s": 1e6},
        "workers": {"count": STATIONS},
        "network": plain_cell(
            standard=MODE.standard, rate_bps=MODE.rate_bps, background_pattern="saturated", packet_bytes=PAYLOAD_BYTES
        ),
        "cases": [
            {
                "name": name,
                "network": {"aggregate_bytes": limit_bytes},
                "controller": {"kind": "constant", "persistence": p},
                "stop": {"time_s": FRAMES * _timing(limit_bytes).success_s},
            }
            for name, (p, limit_bytes) in cases.items()
        ],
    }
    measured_bps = run(experiment, jobs=jobs).runs.set_index("case")["background_bps"]
    return [
        Check(
            "ns-3 against p-persistent theory on 802.11ax, at MCS 3",
            f"{name}: throughput (Mb/s)",
            measured_bps[name] / 1e6,
            persistent_bps(p, limit_bytes) / 1e6,
            TOLERANCE,
        )
        for name, (p, limit_bytes) in cases.items()
    ]


def ofdma(quick: bool, jobs: int) -> list[Check]:
    cases = OFDMA_CASES[:1] if quick else OFDMA_CASES
    experiment = {
        "repetitions": 5 if quick else OFDMA_SEEDS,
        "task": {"train": False},
        "algorithm": {"kind": "fedavg"},
        "network": plain_cell(standard="802.11ax", access_point=True, ofdma=True, packet_bytes=1448),
        "stop": {"rounds": OFDMA_ROUNDS},
        "cases": [case.settings() for case in cases],
    }
    round_s = run(experiment, jobs=jobs).runs.groupby("case")["time_s"].mean() / OFDMA_ROUNDS
    group = "OFDMA against a plain ns-3 program"
    return [
        Check(group, f"{case.name}: round (ms)", 1e3 * round_s[case.name], 1e3 * case.plain_s, OFDMA_TOLERANCE)
        for case in cases
    ]
