"""One cell with rounds of downloads and uploads, for the plain ns-3 program in rounds.cc and for gradwave."""

import json
import math
import subprocess
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from baselines.timing import ours, program

from gradwave.harness.settings.networks.wifi_rates import modes
from gradwave.validation.cells import plain_cell

GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class Timing(NamedTuple):
    """The CPU time of all the rounds, start-up left out, and the simulated time of each round and each upload."""

    cpu_s: float
    round_s: list[float]
    upload_s: list[float]


@dataclass(frozen=True)
class Rounds:
    """The defaults are workload R, with messages small enough for ns-3.

    Attributes:
        mcs: A constant MCS, counted for one stream. None is ideal rate control.
        attributes: ns-3 attribute defaults, for both programs.
    """

    standard: str = "802.11ax"
    width_mhz: int = 80
    streams: int = 1
    mcs: int | None = None
    transport: str = "tcp"
    access_point: bool = True
    ofdma: bool = False
    workers: int = 20
    radius_m: float = 15
    message_bytes: int = 2_000_000
    packet_bytes: int = 1448
    rounds: int = 2
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def positions_m(self) -> list[list[float]]:
        """The server, then the workers spread evenly over the disc, as a sunflower's seeds are."""
        polar = [(self.radius_m * math.sqrt((n + 0.5) / self.workers), n * GOLDEN_ANGLE) for n in range(self.workers)]
        return [[0, 0], *([radius_m * math.cos(angle), radius_m * math.sin(angle)] for radius_m, angle in polar)]

    def plain(self, seed: int = 1, **changes: Any) -> Timing:
        """The plain program, with these of its own options changed."""
        same = ("standard", "width_mhz", "streams", "access_point", "ofdma", "message_bytes", "packet_bytes", "rounds")
        options = {name: getattr(self, name) for name in same} | {
            "mcs": -1 if self.mcs is None else self.mcs,
            "tcp": self.transport == "tcp",
            "positions_m": ",".join(str(metres) for point in self.positions_m for metres in point),
            "RngRun": seed,
        }
        command = [
            program("rounds"),
            *(f"--{name}={value}" for name, value in (options | changes | self.attributes).items()),
        ]
        return Timing(**json.loads(subprocess.check_output(command)))

    def experiment(self, seed: int = 1, **network: Any) -> dict[str, Any]:
        cell = {
            "standard": self.standard,
            "channel_width_hz": self.width_mhz * 1e6,
            "spatial_streams": self.streams,
            "transport": self.transport,
            "access_point": self.access_point,
            "positions_m": self.positions_m,
            "packet_bytes": self.packet_bytes,
            "attributes": self.attributes,
        }
        if self.mcs is None:
            cell["rate_control"] = "ideal"
        else:
            cell["rate_bps"] = list(modes(self.standard, self.width_mhz, self.streams))[self.mcs]
        return {
            "seed": seed,
            "task": {"dataset": "digits", "train": False},
            "workers": {"count": self.workers, "sample_time_s": 0.0},
            "algorithm": {"kind": "fedavg"},
            "messages": {"size_bytes": self.message_bytes},
            "network": plain_cell(**cell) | ({"ofdma": True} if self.ofdma else {}) | network,
            "stop": {"rounds": self.rounds},
        }

    def ours(self, seed: int = 1, **network: Any) -> Timing:
        """On gradwave, with these further settings of `[network]`, such as `engine` or `phy`."""
        cpu_s, results = ours(self.experiment(seed, **network))
        uploads = results.transfers.query("src > 0")
        round_s = np.diff(results.rounds["time_s"], prepend=0)
        return Timing(cpu_s, round_s.tolist(), (uploads["delivered_s"] - uploads["sent_s"]).tolist())
