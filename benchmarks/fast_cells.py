"""The cells on which the fast engine is compared with ns-3's full PHY. In each, FedAvg runs with no training."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from baselines.rounds import Rounds

from gradwave.harness.settings.networks.wifi_rates import LEGACY, modes, widths_mhz
from gradwave.validation.cells import plain_cell

Table = dict[str, Any]
PLAIN, HARD = 0.05, 0.10
"""The tolerances: the second is for hidden terminals, fading and mobility."""
KB, MB = 10**3, 10**6


@dataclass(frozen=True)
class Cell:
    """
    Attributes:
        repetitions: On the full PHY.
        tables: Further sections of the experiment.
    """

    workers: int
    size_bytes: int
    rounds: int
    repetitions: int
    network: Table
    tolerance: float = PLAIN
    tables: dict[str, Table] = field(default_factory=dict)

    @property
    def is_paired(self) -> bool:
        """Whether each repetition has a geometry of its own, which both engines must share."""
        return bool({"speed_mps", "shadowing_db", "doppler_hz"} & set(self.network))

    def experiment(self, repetitions: int, **engine: str) -> Table:
        workers = {"count": self.workers, "sample_time_s": 0.0} | self.tables.get("workers", {})
        return {
            "repetitions": repetitions,
            "task": {"dataset": "digits", "train": False},
            "algorithm": {"kind": "fedavg"},
            "messages": {"size_bytes": self.size_bytes},
            "network": plain_cell(**{"packet_bytes": 1448} | self.network | engine),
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

GRID = {
    "ax 80, ideal, TCP (R)": Cell(20, 300 * KB, 4, 1, radio("ax", "tcp", None, 80, **disc(20, 15))),
    "ax 80, ideal, UDP": Cell(20, 400 * KB, 4, 1, radio("ax", "udp", None, 80, **disc(20, 15))),
    "ax 80, ideal, TCP, alone": Cell(1, 5 * MB, 3, 1, radio("ax", "tcp", None, 80, **disc(1, 15))),
    "ax 160 x2, TCP": Cell(3, 2 * MB, 3, 1, radio("ax", "tcp", 9, 160, 2)),
    "ax 20, ad hoc, raw": Cell(5, 200 * KB, 20, 1, radio("ax", "raw", 7, **ADHOC)),
    "ax 80, ideal, TCP, crowd": Cell(50, 30 * KB, 4, 1, radio("ax", "tcp", None, 80, **disc(50, 15))),
    "ax 40, ideal, TCP, small": Cell(10, 10 * KB, 20, 3, radio("ax", "tcp", None, 40, **disc(10, 15))),
    "ax 80, ideal, UDP, 40 Mb/s": Cell(
        10, 200 * KB, 10, 1, radio("ax", "udp", None, 80, background_bps=40e6, **disc(10, 15))
    ),
    "ac 80, ideal, TCP": Cell(5, 1 * MB, 3, 1, radio("ac", "tcp", None, 80, **disc(5, 18))),
    "ac 80 x2, ad hoc, ideal, UDP": Cell(2, 5 * MB, 2, 1, radio("ac", "udp", None, 80, 2, **ADHOC, **disc(2, 15))),
    "ac 40, TCP, RTS": Cell(10, 100 * KB, 8, 1, radio("ac", "tcp", 7, 40, **RTS)),
    "ac 20, UDP, load 0.1": Cell(50, 10 * KB, 8, 1, radio("ac", "udp", 8, background_load=0.1)),
    "ac 80, TCP, no A-MPDU": Cell(5, 100 * KB, 10, 1, radio("ac", "tcp", 9, 80, aggregate_bytes=0)),
    "ax 80 x2, TCP, 1 MB A-MPDU": Cell(4, 1 * MB, 4, 1, radio("ax", "tcp", 11, 80, 2, aggregate_bytes=10**6)),
    "n 20, ideal, TCP": Cell(10, 100 * KB, 8, 1, radio("n", "tcp", None, **disc(10, 20))),
    "n 40 x2, ad hoc, raw, load 0.2": Cell(
        20, 100 * KB, 6, 1, radio("n", "raw", 5, 40, 2, background_load=0.2, **ADHOC)
    ),
    "n 20, ad hoc, TCP, load 0.3": Cell(3, 1 * MB, 3, 1, radio("n", "tcp", 7, background_load=0.3, **ADHOC)),
    "n 20, UDP, saturated": Cell(3, 100 * KB, 2, 1, radio("n", "udp", 7, background_pattern="saturated")),
    "a, ad hoc, raw, capture": Cell(20, 30 * KB, 8, 1, radio("a", "raw", 4, **ADHOC, **disc(20, 15))),
    "a, ideal, TCP": Cell(10, 100 * KB, 5, 1, radio("a", "tcp", None, **disc(10, 20))),
    "g, TCP, load 0.2": Cell(5, 200 * KB, 5, 1, radio("g", "tcp", 7, background_load=0.2)),
    "g, ad hoc, ideal, UDP, RTS": Cell(10, 50 * KB, 8, 1, radio("g", "udp", None, **ADHOC, **RTS, **disc(10, 30))),
    "b, TCP": Cell(10, 50 * KB, 8, 1, radio("b", "tcp", 3)),
    "b, ad hoc, raw, load 0.1": Cell(50, 10 * KB, 6, 1, radio("b", "raw", 3, background_load=0.1, **ADHOC)),
    "g, UDP, broadcast": Cell(10, 50 * KB, 10, 1, radio("g", "udp", 4, downlink="broadcast", **ADHOC)),
    "hidden: ax 20, ideal, TCP": Cell(6, 200 * KB, 8, 1, radio("ax", "tcp", None, **ring(35)), HARD),
    "hidden: ax 20, ideal, TCP, RTS": Cell(6, 200 * KB, 6, 1, radio("ax", "tcp", None, **RTS, **ring(35)), HARD),
    "hidden: ac 80, ideal, UDP": Cell(10, 200 * KB, 8, 1, radio("ac", "udp", None, 80, **disc(10, 40)), HARD),
    "hidden: n 20, ad hoc, UDP": Cell(4, 200 * KB, 15, 1, radio("n", "udp", 3, **ADHOC, **ring(33)), HARD),
    "hidden: a, ad hoc, raw": Cell(6, 50 * KB, 15, 1, radio("a", "raw", 4, **ADHOC, **ring(35)), HARD),
    "hidden: a, TCP, RTS": Cell(6, 50 * KB, 10, 1, radio("a", "tcp", 4, **RTS, **ring(35)), HARD),
    "fading: ax 80, ideal, TCP": Cell(
        5, 300 * KB, 6, 1, radio("ax", "tcp", None, 80, nakagami_m=1, **disc(5, 15)), HARD
    ),
    "fading: ac 40, UDP": Cell(10, 200 * KB, 6, 1, radio("ac", "udp", 4, 40, nakagami_m=3, **disc(10, 20)), HARD),
    "fading: g, TCP": Cell(5, 50 * KB, 15, 1, radio("g", "tcp", 4, nakagami_m=1, **disc(5, 30)), HARD),
    "moving: ax 80, ideal, TCP": Cell(
        5, 500 * KB, 6, 1, radio("ax", "tcp", None, 80, speed_mps=10, **disc(5, 20)), HARD
    ),
    "moving, fading: n 20, ideal, UDP": Cell(
        5, 200 * KB, 10, 1, radio("n", "udp", None, speed_mps=3, nakagami_m=2, **disc(5, 20)), HARD
    ),
}
"""Fixed before the engine first ran. The engine was developed on these."""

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

LARGE = {
    "workload R": Cell(20, 45 * MB, 2, 0, radio("ax", "tcp", None, 80, **disc(20, 15))),
    "the same with the example's CNN": Cell(20, 6500 * KB, 3, 0, radio("ax", "tcp", None, 80, **disc(20, 15))),
    "that CNN at 20 MHz": Cell(20, 6500 * KB, 3, 0, radio("ax", "tcp", None, **disc(20, 15))),
}
"""Real models' sizes, which fill TCP's buffers. Only the lean PHY is quick enough for them."""


def drawn(seed: int) -> tuple[str, Cell]:
    """A cell drawn at random from the grid's ranges, with as many rounds as ns-3 runs in some ten seconds."""
    rng = np.random.default_rng(seed)

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    standard, transport = pick("b", "a", "g", "n", "n", "ac", "ac", "ax", "ax", "ax"), pick("raw", "udp", "tcp", "tcp")
    name = f"802.11{standard}"
    mhz, streams = pick(*widths_mhz(name)), 1 if name in LEGACY else pick(1, 1, 2, 3, 4)
    workers, kind = round(50 ** rng.random()), pick("co-located", "room", "room", "room", "hidden", "fading", "moving")
    # Constant rates are from the lower half, which reaches across the layout.
    mcs = pick(None, int(rng.integers(1, len(modes(name, mhz, streams)) // 2)))
    more = pick({}, {}, ADHOC) | pick({}, {}, {}, RTS)
    load = pick(0, 0, 0.05, 0.15)
    more |= {"background_bps": load * list(modes(name, mhz, streams))[mcs or 2] / (1 + mhz * streams / 160)}
    if kind != "co-located":
        reach_m = (1.66 if standard in "bg" else 1) * (34 if kind == "hidden" else 15)
        distances_m, turns = reach_m * np.sqrt(rng.random(workers)), math.tau * rng.random(workers)
        more["positions_m"] = [[0, 0], *(distances_m[:, None] * np.c_[np.cos(turns), np.sin(turns)]).round(2).tolist()]
        mcs = None if kind == "hidden" and mhz > 20 else mcs
    more |= {"fading": {"nakagami_m": pick(1, 2, 4)}, "moving": {"speed_mps": pick(1.4, 10)}}.get(kind, {})
    cost = workers * (10 + workers) * (2 if transport == "tcp" else 1) * (3 if name in LEGACY else 1)
    affordable_bytes = 800 * MB / cost
    largest_bytes = max(10 * KB, min(5 * MB, affordable_bytes / 4))
    size_bytes = round(10 * KB * (largest_bytes / (10 * KB)) ** rng.random(), -3)
    rounds = int(np.clip(affordable_bytes / (size_bytes + 10 * KB), 4, 100))
    network = radio(standard, transport, mcs, mhz, streams, **more)
    words = [f"{standard} {mhz} x{streams}", kind, "ideal" if mcs is None else f"rate {mcs}", transport]
    words += ["ad hoc"] * (not network["access_point"]) + ["RTS"] * ("rts_cts" in more) + [f"load {load}"] * bool(load)
    tolerance = PLAIN if kind in ("co-located", "room") else HARD
    return f"{seed}: {', '.join(words)}", Cell(workers, int(size_bytes), rounds, 1, network, tolerance)
