"""The fast engine against ns-3, by the mean time of a round and of an upload in cells that are drawn at random."""

import dataclasses
import math

import pandas as pd

from gradwave.store.results import Results
from gradwave.studies.progress import progress_bar
from gradwave.studies.study import run
from gradwave.validation.check import Check
from gradwave.validation.drawn_cells import Cell, drawn

SEEDS = range(4000, 4100)
"""The engine was not developed on these cells."""
QUICK_CELLS = 3
MISSED_SHARE = 0.05
FAST_REPETITIONS = 24
MOST_REPETITIONS = 12
"""On ns-3."""
MORE_RUNS = 3

_GROUP = "The fast engine against ns-3 in drawn cells; those beyond their tolerance are listed"
_MEASURES = {"round_s": "round (s)", "upload_s": "upload (s)"}
_NORMAL_QUANTILE = 2.576
"""Of a 99% interval."""


def measure(quick: bool, jobs: int) -> list[Check]:
    seeds = SEEDS[:QUICK_CELLS] if quick else SEEDS
    cells = []
    with progress_bar("Drawn cells", len(seeds), show=True, unit="cells") as report:
        for seed in seeds:
            cells.append(compare(*drawn(seed), jobs))
            report(len(cells))
    return summary(cells)


def summary(cells: list[list[Check]]) -> list[Check]:
    """The count of the cells that agree is judged. The measures that do not are only shown."""
    misses = [[check for check in checks if check.verdict == "miss"] for checks in cells]
    case = "Cells whose rounds and uploads are within 5%, or 10% with fading or hidden terminals"
    count = Check(_GROUP, case, misses.count([]), len(cells), MISSED_SHARE)
    return [count, *(dataclasses.replace(check, tolerance=None) for checks in misses for check in checks)]


def compare(name: str, cell: Cell, jobs: int = 1) -> list[Check]:
    """Where chance may explain a miss, both engines run more often, and that result counts."""
    checks = _compare(name, cell, 1, jobs)
    unsure = any(0 < abs(check.error) - cell.tolerance < (check.noise or 0) for check in checks)
    return _compare(name, cell, MORE_RUNS, jobs) if unsure else checks


def _compare(name: str, cell: Cell, scale: int, jobs: int) -> list[Check]:
    """The fast engine runs first. Its spread sets how often ns-3 must run, and stands in for that of ns-3."""
    fast = _means(run(cell.experiment(scale * FAST_REPETITIONS, engine="fast"), jobs=jobs, progress=False))
    spread = fast.std() / fast.mean()
    # Enough for the standard error of ns-3's mean to be a third of the tolerance.
    repetitions = min(MOST_REPETITIONS, max(1, math.ceil((3 * spread.max() / cell.tolerance) ** 2)))
    reference = _means(run(cell.experiment(scale * repetitions), jobs=jobs, progress=False))
    noise = _NORMAL_QUANTILE * spread * math.sqrt(1 / len(reference) + 1 / len(fast))
    return [
        Check(_GROUP, f"{name}: {title}", fast[column].mean(), reference[column].mean(), cell.tolerance, noise[column])
        for column, title in _MEASURES.items()
    ]


def _means(results: Results) -> pd.DataFrame:
    """A row for each repetition."""
    rounds = results.rounds.groupby("repetition")["time_s"]
    uploads = results.transfers.query("src > 0 and outcome in ('delivered', 'partial')")
    upload_s = (uploads["delivered_s"] - uploads["sent_s"]).groupby(uploads["repetition"]).mean()
    return pd.DataFrame({"round_s": rounds.max() / rounds.count(), "upload_s": upload_s})
