"""The simulated TCP against Linux's own CUBIC, over the same MAC; and how much real traffic this machine can carry."""

import csv
import math
import statistics
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gradwave.emulation.namespaces import PACING_SS_RATIO
from gradwave.emulation.trial import try_namespaces
from gradwave.harness.support.errors import GradwaveError
from gradwave.store.results import Results
from gradwave.studies.study import run
from gradwave.validation.check import Check

RECORDED = Path(__file__).with_suffix(".csv")
"""The kernel's figures, with a row for each run. benchmarks/programs.py writes them."""
MEDIAN_TOLERANCE, ROUND_TOLERANCE, UPLOAD_TOLERANCE = 0.05, 0.10, 0.15
TARGET_BPS, TARGET_LAG_S = 300e6, 0.005
COMPUTE_S = 0.001
"""Each worker's, on both sides. No real program answers at once, and with no pause a simulated update would share an
aggregate with the ACK of its model."""
SIMULATED_RUNS = 20

_ATTEMPTS = 3
_PROGRAM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("rounds_program.py"))]


class Times(NamedTuple):
    """Means over all rounds but the first, in which the connections open."""

    round_s: float
    upload_s: float


def mean_times(runs: Iterable[Times]) -> Times:
    return Times(*map(statistics.fmean, zip(*runs, strict=True)))


@dataclass(frozen=True)
class Cell:
    workers: int
    size_bytes: int
    rounds: int
    network: dict[str, Any] = field(default_factory=dict)
    real_runs: int = 3

    def _experiment(self) -> dict[str, Any]:
        network = {"engine": "fast"} | self.network
        return {"workers": {"count": self.workers}, "network": network, "stop": {"rounds": self.rounds}}

    def real_experiment(self) -> dict[str, Any]:
        command = [*_PROGRAM, "{server}:7000", "{node}", "{workers}", self.size_bytes, COMPUTE_S]
        return self._experiment() | {"algorithm": {"kind": "programs", "server": command, "worker": command}}

    def _run_programs(self, seed: int) -> Results:
        """A run that fails is made again, since any machine stalls now and then."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return run(self.real_experiment() | {"seed": seed}, progress=False)
            except GradwaveError as error:
                print(f"Trying again: {error}", file=sys.stderr)
        return run(self.real_experiment() | {"seed": seed}, progress=False)

    def real(self) -> list[Times]:
        runs = (self._run_programs(seed).rounds for seed in range(self.real_runs))
        return [Times(*rounds[rounds["round"] > 1][list(Times._fields)].mean()) for rounds in runs]

    def carried(self) -> tuple[float, float]:
        """The rate of the real programs' payload, and the 99th percentile of the lag."""
        results = self._run_programs(seed=0)
        rate_bps = 2 * 8 * self.workers * self.size_bytes / results.rounds["round_s"].mean()
        return rate_bps, results.runs["lag_p99_s"].item()

    def simulated(self, repetitions: int = SIMULATED_RUNS, jobs: int = 1, ratio: int = PACING_SS_RATIO) -> Times:
        """By default, its TCP is set as a namespace's is."""
        experiment: dict[str, Any] = self._experiment() | {
            "algorithm": {"kind": "fedavg"},
            "task": {"train": False, "samples": self.workers},
            "messages": {"size_bytes": self.size_bytes},
            "repetitions": repetitions,
        }
        experiment["network"]["tcp"] = {"pacing_ss_ratio": ratio}
        experiment["workers"]["sample_time_s"] = COMPUTE_S
        results = run(experiment, jobs=jobs, progress=False)
        rounds_s = results.rounds.groupby("repetition")["time_s"].diff()
        sent = results.transfers.query("purpose == 'update'")
        later = sent[sent["round"] > sent["round"].min()]
        return Times(rounds_s.mean(), (later["delivered_s"] - later["sent_s"]).mean())


_HIDDEN = {"positions_m": [[0, 0], [35, 0], [-35, 0], [0, 35], [0, -35]], "path_loss_exponent": 3.0}
_NEAR_AND_FAR = {"positions_m": [[0, 0], [2, 0], [8, 0], [16, 0], [30, 0], [45, 0]]}
_FADING = {"layout": "ring", "radius_m": 15, "nakagami_m": 1, "doppler_hz": 10}
_BACKHAUL = {"latency_s": 0.04}
CELLS = {
    "2 workers, 50 kB": Cell(2, 50_000, 150),
    "10 workers, 50 kB": Cell(10, 50_000, 40),
    "20 workers, 50 kB": Cell(20, 50_000, 25),
    "50 workers, 100 kB": Cell(50, 100_000, 5, real_runs=12),  # Its uploads vary most between runs.
    "2 workers, 1 MB": Cell(2, 1_000_000, 14),
    "10 workers, 500 kB": Cell(10, 500_000, 9),
    "20 workers, 500 kB, 40 MHz": Cell(20, 500_000, 7, {"channel_width_hz": 40e6}),
    "2 workers, 20 MB, 40 MHz": Cell(2, 20_000_000, 3, {"channel_width_hz": 40e6}),
    "5 workers, 100 kB, 802.11g": Cell(5, 100_000, 10, {"standard": "802.11g"}),
    "5 workers, 200 kB, near and far": Cell(5, 200_000, 15, _NEAR_AND_FAR),
    "5 workers, 200 kB, background": Cell(5, 200_000, 18, {"background_load": 0.2}),
    "4 hidden workers, 100 kB": Cell(4, 100_000, 40, _HIDDEN),
    "4 hidden workers, 500 kB": Cell(4, 500_000, 10, _HIDDEN),
    "4 hidden workers, 200 kB, RTS": Cell(4, 200_000, 15, _HIDDEN | {"rts_cts": True}),
    "5 workers, 200 kB, Rayleigh fading": Cell(5, 200_000, 25, _FADING),
    "5 workers, 200 kB, 40 ms backhaul": Cell(5, 200_000, 15, {"backhaul": _BACKHAUL}),
    "2 workers, 2 MB, 40 ms, 50 Mb/s": Cell(2, 2_000_000, 5, {"backhaul": _BACKHAUL | {"rate_bps": 50e6}}),
}
FAST_CELLS = {
    "80 MHz": Cell(20, 4_000_000, 3, {"channel_width_hz": 80e6}),
    "80 MHz, 2 streams": Cell(20, 4_000_000, 4, {"channel_width_hz": 80e6, "spatial_streams": 2}),
}


def recorded_runs() -> dict[str, list[Times]]:
    runs: dict[str, list[Times]] = {}
    with RECORDED.open(newline="") as file:
        for row in csv.DictReader(file):
            runs.setdefault(row["cell"], []).append(Times(*(float(row[name]) for name in Times._fields)))
    return runs


def compare(group: str, simulated: Mapping[str, Times], kernel: Mapping[str, Iterable[Times]]) -> list[Check]:
    rounds, uploads = [], []
    for name, own in simulated.items():
        real = mean_times(kernel[name])
        rounds.append(Check(group, f"{name}: round (s)", own.round_s, real.round_s, ROUND_TOLERANCE))
        uploads.append(Check(group, f"{name}: mean upload (s)", own.upload_s, real.upload_s, UPLOAD_TOLERANCE))
    median = statistics.median(abs(check.error) for check in rounds)
    return [*rounds, *uploads, Check(group, "1 + the median error of a round", 1 + median, 1, MEDIAN_TOLERANCE)]


def measure(quick: bool, jobs: int) -> list[Check]:
    """The quick checks start no program, and so do not depend on the machine's load."""
    simulated = {name: cell.simulated(8 if quick else SIMULATED_RUNS, jobs) for name, cell in CELLS.items()}
    checks = compare("Simulated TCP against Linux's CUBIC, as recorded", simulated, recorded_runs())
    return checks if quick else [*checks, *_on_this_kernel(simulated)]


def _on_this_kernel(simulated: Mapping[str, Times]) -> Iterable[Check]:
    try:
        try_namespaces()
    except GradwaveError as error:
        print(f"The checks on this machine's kernel are left out: {error}", file=sys.stderr)
        return
    kernel = {name: [Times(math.nan, math.nan)] for name in CELLS}
    rate_bps = lag_s = math.nan
    try:
        for name, cell in CELLS.items():
            kernel[name] = cell.real()
        rate_bps, lag_s = FAST_CELLS["80 MHz"].carried()
    except GradwaveError as error:
        print(f"The rest of the checks on this machine's kernel miss: {error}", file=sys.stderr)
    yield from compare("Simulated TCP against this machine's CUBIC", simulated, kernel)
    group = "Real programs on this machine, 20 workers"
    yield Check(group, "payload, at least (Mb/s)", rate_bps / 1e6, TARGET_BPS / 1e6, 1, tolerance_below=1e-9)
    yield Check(group, "lag, 99th percentile, at most (ms)", lag_s * 1e3, TARGET_LAG_S * 1e3, 0, tolerance_below=1)
