"""The cells on which the fast engine is compared with ns-3. In each, FedAvg runs with no training."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from baselines.rounds import Rounds

from gradwave.harness.settings.networks.wifi_rates import LEGACY, STANDARDS, modes, widths_mhz
from gradwave.validation.cells import plain_cell

Table = dict[str, Any]
PLAIN, HARD = 0.05, 0.10
"""The tolerances: the second is for hidden terminals and fading."""
KB, MB = 10**3, 10**6
_EFFORT_S = 5
"""About the CPU time that ns-3 is to take for a drawn cell."""
_WORDS = {"rate_bps": "constant", "access_point": "ad hoc", "rts_cts": "RTS", "background_bps": "background"}


@dataclass(frozen=True)
class Cell:
    """
    Attributes:
        repetitions: On ns-3.
        tables: Further sections of the experiment.
        plain: What `network` leaves out is as in a plain ns-3 script, and not gradwave's default.
    """

    workers: int
    size_bytes: int
    rounds: int
    repetitions: int
    network: Table
    tolerance: float = PLAIN
    tables: dict[str, Table] = field(default_factory=dict)
    plain: bool = True

    def experiment(self, repetitions: int, **engine: str) -> Table:
        workers = {"count": self.workers, "sample_time_s": 0.0} | self.tables.get("workers", {})
        return {
            "repetitions": repetitions,
            "task": {"dataset": "digits", "train": False},
            "algorithm": {"kind": "fedavg"},
            "messages": {"size_bytes": self.size_bytes},
            "network": (plain_cell(packet_bytes=1448) if self.plain else {}) | self.network | engine,
            "stop": {"rounds": self.rounds, "time_s": 3600},
            **self.tables,
            "workers": workers,
        }


def radio(standard: str, transport: str, mcs: int | None, mhz: int = 20, streams: int = 1, **more: Any) -> Table:
    """With an access point, unless `more` says otherwise. `mcs` counts the standard's rates; None is ideal control."""
    name = f"802.11{standard}"
    rate = {"rate_control": "ideal"} if mcs is None else {"rate_bps": list(modes(name, mhz, streams))[mcs]}
    width = {} if name in LEGACY else {"channel_width_hz": mhz * 1e6, "spatial_streams": streams}
    return {"standard": name, "transport": transport, "access_point": True, **rate, **width, **more}


def disc(workers: int, radius_m: float) -> Table:
    return {"positions_m": Rounds(workers=workers, radius_m=radius_m).positions_m}


def ring(radius_m: float) -> Table:
    return {"layout": "ring", "radius_m": radius_m}


ADHOC, RTS = {"access_point": False}, {"rts_cts": True}

_ROOM = radio("ax", "udp", None, 40, background_bps=20e6, **disc(6, 15))
_CALLS = [
    {"src": src, "dst": dst, "rate_bps": 1e6, "packet_bytes": 200, "access_category": "voice"}
    for src, dst in ((0, 7), (7, 8))
]
_NEIGHBOUR = {"position_m": [20, 0], "stations": 3, "radius_m": 5, "rate_bps": 30e6}
_WALL = {"from_m": [5, -20], "to_m": [5, 20], "loss_db": 8}
_CONTROLLERS = Path(__file__).resolve().parent / "baselines" / "controllers.py"


def _controlled(network: Table, **controller: Any) -> Cell:
    return Cell(6, 200 * KB, 6, 1, network, tables={"controller": controller})


def _among_workers(network: Table, **algorithm: Any) -> Cell:
    return Cell(6, 200 * KB, 6, 1, network | disc(6, 12), tables={"algorithm": algorithm})


FEATURES = {
    "messages as video": Cell(6, 200 * KB, 6, 1, _ROOM | {"access_category": "video"}),
    "messages as voice, TCP": Cell(6, 200 * KB, 6, 1, _ROOM | {"access_category": "voice", "transport": "tcp"}),
    "messages as background": Cell(6, 200 * KB, 6, 1, _ROOM | {"access_category": "background"}),
    "video on 802.11g": Cell(6, 50 * KB, 6, 1, radio("g", "udp", 7, access_category="video", background_load=0.2)),
    "voice flows, one relayed": Cell(6, 200 * KB, 6, 1, _ROOM | {"stations_m": [[3, 3], [-6, 2]], "flows": _CALLS}),
    "a power and a load for each worker": Cell(
        6, 200 * KB, 6, 1, _ROOM | {"tx_power_dbm": [10, 12, 14, 16, 18, 20], "background_bps": [8e6, 0] * 3}
    ),
    "a busy neighbour": Cell(6, 200 * KB, 6, 1, _ROOM | {"neighbours": [_NEIGHBOUR], "background_bps": 0}, HARD),
    "a wall, TCP": Cell(6, 200 * KB, 6, 1, radio("ax", "tcp", None, 40, walls=[_WALL], **disc(6, 15)), HARD),
    "shadowing": Cell(6, 200 * KB, 6, 1, radio("ac", "udp", None, 40, shadowing_db=4, **disc(6, 12)), HARD),
    "correlated fading": Cell(6, 200 * KB, 6, 1, radio("ax", "udp", None, 40, doppler_hz=10, **disc(6, 12)), HARD),
    "an absence": Cell(
        6, 200 * KB, 10, 1, _ROOM, tables={"workers": {"absences": [{"worker": 2, "from_s": 0.1, "to_s": 0.4}]}}
    ),
    "partial delivery": Cell(
        6, 200 * KB, 6, 1, _ROOM | {"on_loss": "partial", "attributes": {"ns3::WifiMac::FrameRetryLimit": 2}}
    ),
    "constant persistence": _controlled(_ROOM, kind="constant", persistence=0.05),
    "the queue controller": _controlled(_ROOM, kind="queue"),
    "a controller of window and AIFSN": _controlled(_ROOM, kind=f"{_CONTROLLERS}:Patient"),
    "a controller of the TXOP": _controlled(_ROOM, kind=f"{_CONTROLLERS}:Bursty"),
    "gossip, relayed, TCP": _among_workers(radio("ax", "tcp", None, 80), kind="gossip"),
    "gossip, ad hoc, UDP": _among_workers(radio("ac", "udp", None, 40, **ADHOC), kind="gossip", graph="exponential"),
    "gossip, broadcast": _among_workers(radio("a", "udp", 4, **ADHOC), kind="gossip", graph="full", broadcast=True),
    "all-reduce, relayed, UDP": _among_workers(radio("ax", "udp", None, 80), kind="allreduce"),
    "all-reduce, ad hoc, TCP": _among_workers(radio("n", "tcp", None, 40, **ADHOC), kind="allreduce"),
    "a hierarchy, relayed, TCP": _among_workers(radio("ac", "tcp", None, 80), kind="hierarchical", groups=2),
}
"""Priorities, flows, neighbours, controllers, and traffic between workers. Fixed before any of them ran."""


def drawn(seed: int) -> tuple[str, Cell]:
    """A cell with today's defaults and random settings, and as many rounds as ns-3 runs in some seconds."""
    rng = np.random.default_rng([23, seed])

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    standard = f"802.11{pick('b', 'a', 'g', 'n', 'n', 'ac', 'ac', 'ax', 'ax', 'ax')}"
    band_hz, aggregates = pick(*STANDARDS[standard].bands_hz), standard not in LEGACY
    mhz, streams = pick(*widths_mhz(standard)[: 2 if band_hz < 3e9 else 4]), pick(1, 1, 2, 3) if aggregates else 1
    workers, kind = round(24 ** rng.random()), pick("co-located", "room", "room", "room", "moving", "hidden", "fading")
    network = {"standard": standard, "band_hz": band_hz, "channel_width_hz": mhz * 1e6, "spatial_streams": streams}
    network |= {"transport": pick("tcp", "tcp", "tcp", "udp", "raw")} | pick({}, {}, {}, ADHOC) | pick({}, {}, {}, RTS)
    rates_bps = list(modes(standard, mhz, streams))
    if kind != "hidden" and pick(False, False, True):  # From the lower half, which reaches across a room.
        network["rate_bps"] = rates_bps[rng.integers(1, len(rates_bps) // 2)]
    background = pick(0, 0, 0, min(200, rates_bps[0] / 50_000))  # In packets a second.
    network |= {"background_bps": background * 8 * 1448, "background_pattern": "poisson"} if background else {}
    if kind != "co-located":
        reach_m = 15 if kind != "hidden" else 70 * (20 / mhz) ** (1 / 3) * (5.15e9 / band_hz) ** (2 / 3)
        distances_m, turns = reach_m * np.sqrt(rng.random(workers)), math.tau * rng.random(workers)
        network["positions_m"] = [
            [0, 0],
            *(distances_m[:, None] * np.c_[np.cos(turns), np.sin(turns)]).round(2).tolist(),
        ]
    network |= {"fading": {"nakagami_m": pick(1, 2, 4)}, "moving": {"speed_mps": 1.4}}.get(kind, {})

    def round_cost_s(size_bytes: float) -> float:
        """Roughly, on the lean PHY. A packet costs the same in any cell, and a frame more with each listener."""
        packets = 2 * workers * math.ceil(size_bytes / 1448)
        rate_bps = network.get("rate_bps", rates_bps[1 if kind == "hidden" else -2])
        frames = 2 * workers + packets / (min(64, max(1, rate_bps / 3e6)) if aggregates else 1)
        frames *= (2 if network["transport"] == "tcp" else 1) * (2 if kind in ("hidden", "fading") else 1)
        frames += background * (packets * 24_000 / rate_bps + frames * 3e-4)
        return 1e-6 * (40 * packets + frames * (100 + 20 * workers))

    largest_bytes = max(size for size in np.geomspace(KB, 5 * MB) if size == KB or round_cost_s(size) < _EFFORT_S / 9)
    size_bytes = round(KB * (largest_bytes / KB) ** rng.random() if seed % 2 else largest_bytes, -2)
    rounds = int(np.clip(_EFFORT_S / 3 / round_cost_s(size_bytes), 3, 100))
    words = [f"{standard} at {band_hz / 1e9:g} GHz, {mhz} MHz x{streams}", kind, network["transport"]]
    words += [word for key, word in _WORDS.items() if key in network]
    tolerance = HARD if kind in ("hidden", "fading") else PLAIN
    return f"{seed}: {', '.join(words)}", Cell(workers, int(size_bytes), rounds, 3, network, tolerance, plain=False)
