"""Wi-Fi cells drawn at random, in each of which FedAvg runs with no training."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradwave.harness.settings.networks.wifi_rates import LEGACY, STANDARDS, modes, widths_mhz

Table = dict[str, Any]
PLAIN, HARD = 0.05, 0.10
"""The tolerances: the second is for hidden terminals and fading."""
KB, MB = 10**3, 10**6
ADHOC, RTS = {"access_point": False}, {"rts_cts": True}

_EFFORT_S = 5 / 3
"""About the CPU time that a run of a drawn cell is to take on ns-3."""
_WORDS = {"rate_bps": "constant", "access_point": "ad hoc", "rts_cts": "RTS", "background_bps": "background"}


@dataclass(frozen=True)
class Cell:
    """
    Attributes:
        tables: Further sections of the experiment.
    """

    workers: int
    size_bytes: int
    rounds: int
    network: Table
    tolerance: float = PLAIN
    tables: dict[str, Table] = field(default_factory=dict)

    def experiment(self, repetitions: int, **engine: str) -> Table:
        workers = {"count": self.workers, "sample_time_s": 0.0} | self.tables.get("workers", {})
        return {
            "repetitions": repetitions,
            "task": {"dataset": "digits", "train": False},
            "algorithm": {"kind": "fedavg"},
            "messages": {"size_bytes": self.size_bytes},
            "network": self.network | engine,
            "stop": {"rounds": self.rounds, "time_s": 3600},
            **self.tables,
            "workers": workers,
        }


def drawn(seed: int) -> tuple[str, Cell]:
    """A cell and its name. Even seeds give the largest messages that ns-3 carries quickly, and odd ones any size."""
    rng = np.random.default_rng([23, seed])

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    standard = pick(*(f"802.11{letters}" for letters in ("b", "a", "g", "n", "n", "ac", "ac", "ax", "ax", "ax")))
    band_hz, aggregates = pick(*STANDARDS[standard].bands_hz), standard not in LEGACY
    mhz, streams = pick(*widths_mhz(standard)[: 2 if band_hz < 3e9 else 4]), pick(1, 1, 2, 3) if aggregates else 1
    workers, kind = round(24 ** rng.random()), pick("co-located", "room", "room", "room", "moving", "hidden", "fading")
    network: Table = {"standard": standard, "band_hz": band_hz}
    network |= {"channel_width_hz": mhz * 1e6, "spatial_streams": streams}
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
    extras: dict[str, Table] = {"fading": {"nakagami_m": pick(1, 2, 4)}, "moving": {"speed_mps": 1.4}}
    network |= extras.get(kind, {})

    def round_cost_s(size_bytes: float) -> float:
        """Roughly, on the lean PHY. A packet costs the same in any cell, and a frame more with each listener."""
        packets = 2 * workers * math.ceil(size_bytes / 1448)
        rate_bps: float = network.get("rate_bps", rates_bps[1 if kind == "hidden" else -2])
        frames = 2 * workers + packets / (min(64, max(1, rate_bps / 3e6)) if aggregates else 1)
        frames *= (2 if network["transport"] == "tcp" else 1) * (2 if kind in ("hidden", "fading") else 1)
        frames += background * (packets * 24_000 / rate_bps + frames * 3e-4)
        return float(1e-6 * (40 * packets + frames * (100 + 20 * workers)))

    largest_bytes = max(size for size in np.geomspace(KB, 5 * MB) if size == KB or round_cost_s(size) < _EFFORT_S / 3)
    size_bytes = round(KB * (largest_bytes / KB) ** rng.random() if seed % 2 else largest_bytes, -2)
    rounds = int(np.clip(_EFFORT_S / round_cost_s(size_bytes), 3, 100))
    words = [f"{standard} at {band_hz / 1e9:g} GHz, {mhz} MHz x{streams}", kind, network["transport"]]
    words += [word for key, word in _WORDS.items() if key in network]
    tolerance = HARD if kind in ("hidden", "fading") else PLAIN
    return f"{seed}: {', '.join(words)}", Cell(workers, int(size_bytes), rounds, network, tolerance)
