"""802.11n, ac and ax on ns-3, against the airtime formulas, Bianchi's model and ns-3's own wifi-aggregation example."""

from typing import Any

from gradwave.analysis.wifi_aggregates import Mode, edca_throughput_bps
from gradwave.studies.study import run
from gradwave.validation.cells import plain_cell
from gradwave.validation.check import Check

AIRTIME_TOLERANCE = 0.01
BIANCHI_TOLERANCE = 0.03
AGGREGATES = 4000
"""A saturated run is as long as this many exchanges, which leaves a standard error of about 0.7%."""
PAYLOAD_BYTES = 1500
DEFAULT_LIMIT_BYTES = 65535

AIRTIME_CASES = (
    (Mode("802.11n", 20, mcs=0), DEFAULT_LIMIT_BYTES),  # The longest PPDU ends the aggregate.
    (Mode("802.11n", 40, mcs=7, streams=2), DEFAULT_LIMIT_BYTES),
    (Mode("802.11ac", 20, mcs=4), 8191),
    (Mode("802.11ac", 80, mcs=9, streams=2), 1_048_575),  # The block-ack window ends it.
    (Mode("802.11ax", 20, mcs=3), DEFAULT_LIMIT_BYTES),
    (Mode("802.11ax", 80, mcs=11), DEFAULT_LIMIT_BYTES),
    (Mode("802.11ax", 160, mcs=7, streams=4), 1_048_575),
)
SATURATED_MODES = (Mode("802.11n", 20, mcs=7), Mode("802.11ac", 80, mcs=9), Mode("802.11ax", 80, mcs=11))
EXAMPLE_MBPS = {"with A-MPDUs": (DEFAULT_LIMIT_BYTES, 59, 60), "without": (0, 30, 31)}
"""The A-MPDU limit, and the range that the example asserts."""


def measure(quick: bool, jobs: int) -> list[Check]:
    return [*airtimes(jobs), *saturation(quick, jobs), *example(quick, jobs)]


def _name(mode: Mode) -> str:
    streams = f", {mode.streams} streams" if mode.streams > 1 else ""
    return f"{mode.standard}, {mode.width_mhz} MHz, MCS {mode.mcs}{streams}"


def _network(mode: Mode, **more: Any) -> dict[str, Any]:
    radio = {"channel_width_hz": mode.width_mhz * 1e6, "spatial_streams": mode.streams, "rate_bps": mode.rate_bps}
    return plain_cell(standard=mode.standard, packet_bytes=PAYLOAD_BYTES, **radio) | more


def airtimes(jobs: int) -> list[Check]:
    """A lone worker's message fills three aggregates. The second round counts, since the first sets up block acks."""
    timings = {
        f"{_name(mode)}, up to {limit} bytes": mode.timing(PAYLOAD_BYTES, limit) for mode, limit in AIRTIME_CASES
    }
    experiment = {
        "task": {"dataset": "digits", "train": False},
        "workers": {"count": 1, "sample_time_s": 1e-6},
        "algorithm": {"kind": "fedavg"},
        "network": {"downlink": "instant"},
        "stop": {"rounds": 2},
        "cases": [
            {
                "name": name,
                "network": _network(mode, aggregate_bytes=limit, access_point=True),
                "messages": {"size_bytes": 3 * timing.payload_bytes},
            }
            for (name, timing), (mode, limit) in zip(timings.items(), AIRTIME_CASES, strict=True)
        ],
    }
    air_s = run(experiment, jobs=jobs).transfers.query("src == 1 and round == 2").set_index("case")["air_s"]
    return [
        Check(
            "An aggregate's airtime against TXTIME",
            f"{name} (ms)",
            air_s[name] / 3e-3,
            timing.data_s / 1e-3,
            AIRTIME_TOLERANCE,
        )
        for name, timing in timings.items()
    ]


def saturation(quick: bool, jobs: int) -> list[Check]:
    modes, counts = (SATURATED_MODES[-1:], (10,)) if quick else (SATURATED_MODES, (1, 5, 10, 20))
    cells = {f"{_name(mode)}, {stations} stations": (mode, stations) for mode in modes for stations in counts}
    cases = []
    for name, (mode, stations) in cells.items():
        time_s = AGGREGATES * mode.timing(PAYLOAD_BYTES).success_s
        cases.append(
            {
                "name": name,
                "workers": {"count": stations, "sample_time_s": 1e-6},
                "algorithm": {"window_s": time_s},
                "network": _network(mode, access_point=True, phy="auto" if quick else "full"),
                "stop": {"time_s": time_s},
            }
        )
    experiment = {"algorithm": {"kind": "none"}, "network": {"background_pattern": "saturated"}, "cases": cases}
    measured_bps = run(experiment, jobs=jobs).runs.set_index("case")["background_bps"]
    return [
        Check(
            "ns-3 against Bianchi's model with EDCA and aggregation",
            f"{name}: throughput (Mb/s)",
            measured_bps[name] / 1e6,
            edca_throughput_bps(mode, stations, PAYLOAD_BYTES) / 1e6,
            BIANCHI_TOLERANCE,
        )
        for name, (mode, stations) in cells.items()
    ]


def example(quick: bool, jobs: int) -> list[Check]:
    """An access point saturates a station 5 m away with 1,472-byte datagrams, on 802.11n at MCS 7."""
    time_s = 2 if quick else 10
    cell = {"access_point": True, "positions_m": [[0, 0], [5, 0]], "transport": "udp", "packet_bytes": 1472}
    experiment = {
        "workers": {"count": 1},
        "algorithm": {"kind": "none", "window_s": time_s},
        "network": _network(Mode("802.11n", 20, mcs=7), **cell, flows=[{"src": 0, "dst": 1, "pattern": "saturated"}]),
        "stop": {"time_s": time_s},
        "cases": [
            {"name": name, "network": {"aggregate_bytes": limit}} for name, (limit, _, _) in EXAMPLE_MBPS.items()
        ],
    }
    delivered_bytes = run(experiment, jobs=jobs).flows.set_index("case")["bytes_delivered"]
    return [
        Check(
            "ns-3's wifi-aggregation example, as gradwave's settings",
            f"{name}: {low} to {high} Mb/s",
            8e-6 * delivered_bytes[name] / time_s,
            (low + high) / 2,
            (high - low) / (high + low),
        )
        for name, (_, low, high) in EXAMPLE_MBPS.items()
    ]
