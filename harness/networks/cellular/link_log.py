"""The `links` table of a cellular network."""

from collections import defaultdict
from typing import Any

import numpy as np

from gradwave.harness.networks.cellular.band import Flow
from gradwave.harness.networks.cellular.channel import Channel
from gradwave.harness.networks.cellular.geometry import MacroCell
from gradwave.harness.networks.protocol import SERVER, Columns
from gradwave.harness.support.nanoseconds import NS_PER_S


class LinkLog:
    """A message counts as one attempt, in the round in which it ends."""

    def __init__(self, channels: tuple[Channel, Channel] | None, cell: MacroCell | None, block_ns: int) -> None:
        """A scenario's `channels` are left out, since its models would draw anew when asked."""
        self.columns: Columns = defaultdict(list)
        self._channels, self._cell, self._block_ns = channels, cell, block_ns
        self._ended: list[tuple[int, int, float, float]] = []
        self._rounds = 0

    def add(self, flow: Flow, workers: tuple[int, ...]) -> None:
        if flow.air_ns:
            direction, bits = int(flow.transfer.src == SERVER), 8 * flow.transfer.size_bytes - flow.bits_left
            self._ended += [(direction, worker, bits, flow.air_ns) for worker in workers]

    def end_round(self, now_ns: int) -> None:
        self._rounds += 1
        ended, self._ended = np.array(self._ended).reshape(-1, 4), []
        for direction, (own, other) in enumerate((("src", "dst"), ("dst", "src"))):
            _, ends, bits, air_ns = ended[ended[:, 0] == direction].T
            workers, at, attempts = np.unique(ends.astype(np.int64), return_inverse=True, return_counts=True)
            if not len(workers):
                continue
            rows: dict[str, Any] = {
                "round": self._rounds,
                "time_s": now_ns / NS_PER_S,
                own: workers,
                other: SERVER,
                "distance_m": self._cell and self._cell.distances_m(workers, now_ns - now_ns % self._block_ns),
                "snr_db": self._channels and 10 * np.log10(self._channels[direction].means(workers, now_ns)),
                "rate_bps": np.bincount(at, bits) / np.bincount(at, air_ns) * NS_PER_S,
                "attempts": attempts,
                "failures": 0,
            }
            for name, values in rows.items():
                self.columns[name] += values.tolist() if isinstance(values, np.ndarray) else [values] * len(workers)
