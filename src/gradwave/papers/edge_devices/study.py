"""How many edge devices? Figures 2 to 9 by formula, with ns-3's measurements drawn over them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gradwave.analysis.completion import Scenario
from gradwave.analysis.completion.from_settings import scenario_of
from gradwave.analysis.statistics import Claim, means_table
from gradwave.experiment.points import read_experiment
from gradwave.papers.edge_devices import claims as edge_claims
from gradwave.papers.edge_devices import figures as edge_figures
from gradwave.papers.edge_devices import tables as edge_tables
from gradwave.papers.edge_devices.tables import COUNT
from gradwave.papers.folder import PaperFolder

Table = dict[str, Any]
Points = Iterable[tuple[str, int, Table]]
"""What ns-3 simulates: each a series, a number of workers, and its changes to the paper's settings."""

SAMPLES, GAP, LAST = 4600, 1e-3, 20
FIGURE_7_TICKS_S = (1.5, 4.5)

_PAPER: Table = {
    "task": {"samples": SAMPLES, "train": False},
    "workers": {"sample_time_s": {"from": 1e-10, "to": 1e-9}},
    "algorithm": {"kind": "cocoa", "gap": GAP},
    "network": {"kind": "fading"},
    "measure": {"transfers": False},
}


@dataclass(frozen=True)
class _Effort:
    """
    Attributes:
        default_runs: For Figures 3 and 6. One worker's data is sent twice in 2% of runs, which fewer could all miss.
        runs: For the other figures.
    """

    trainings: int
    default_runs: int
    default_counts: tuple[int, ...]
    runs: int
    rounds: int
    partitions: int
    scenarios: int


_FULL = _Effort(10, 600, (1, 2, 4, 6, 8, 12, 16, 20), runs=120, rounds=30, partitions=200, scenarios=5000)
_QUICK = _Effort(2, 40, (1, 4, 8, 20), runs=6, rounds=15, partitions=10, scenarios=500)


def reproduce(folder: PaperFolder) -> None:
    effort = _QUICK if folder.quick else _FULL
    claims = _figure_2(folder, effort)
    times = _default_runs(folder, effort)
    claims += _figure_3(folder, times) + _figure_4(folder, effort) + _figure_5(folder, effort)
    claims += _figure_6(folder, times) + _figure_7(folder, effort) + _figure_8(folder, effort)
    claims += _figure_9(folder, effort) + edge_claims.formulas(_scenario({}), effort.scenarios)
    folder.conclude(claims)


def _figure_2(folder: PaperFolder, effort: _Effort) -> list[Claim]:
    results = folder.study(
        "figure-2",
        {
            **_PAPER,
            "task": {"dataset": "spambase", "samples": SAMPLES, "test_fraction": 0, "bias": False},
            "stop.rounds": 70,
            "repetitions": effort.trainings,
            "sweep": {COUNT: [1, 4, 10, 20]},
        },
    )
    curves, needed = edge_tables.learning_curves(results), edge_tables.rounds_needed(results, GAP)
    folder.save_table("figure-2", curves)
    folder.save_table("rounds-needed", needed)
    folder.save_figure("figure-2", edge_figures.figure_2(curves, GAP))
    return edge_claims.figure_2(needed)


def _default_runs(folder: PaperFolder, effort: _Effort) -> pd.DataFrame:
    points: Points = [("exact mean", count, {}) for count in effort.default_counts]
    return _sample(folder, "figure-3", points, replace(effort, runs=effort.default_runs))


def _figure_3(folder: PaperFolder, times: pd.DataFrame) -> list[Claim]:
    table = _table(folder, "figure-3", edge_tables.curves({"exact mean": _scenario({})}, LAST), times)
    folder.save_figure("figure-3", edge_figures.figure_3(table))
    return edge_claims.figure_3(table, times)


def _figure_4(folder: PaperFolder, effort: _Effort) -> list[Claim]:
    generator, series = np.random.default_rng(0), "exact mean"
    shares = {
        count: {COUNT: count, "task.partition": {"sizes": edge_tables.random_sizes(SAMPLES, count, generator)}}
        for count in range(1, LAST + 1)
    }
    times = _sample(folder, "figure-4", [(series, count, shares[count]) for count in range(2, LAST, 3)], effort)
    table = _table(folder, "figure-4", edge_tables.curve(series, map(_scenario, shares.values())), times)
    draws = edge_tables.partition_draws(_scenario({}), LAST, effort.partitions)
    means = means_table(draws, ["total_s"], ["series", "workers"])
    folder.save_table("figure-4-means", means)
    folder.save_figure("figure-4", edge_figures.figure_4(table, means))
    return edge_claims.figure_4(draws, middle=8)


def _figure_5(folder: PaperFolder, effort: _Effort) -> list[Claim]:
    sizes = (SAMPLES, 10_000, 30_000, 100_000, 300_000, 1_000_000)
    series = {f"{size} examples": {"task.samples": size} for size in sizes}
    table = _at_optima(folder, "figure-5", series, list(series), effort)
    folder.save_table("figure-5", table)
    folder.save_figure("figure-5", edge_figures.figure_5(table))
    return edge_claims.figure_5(table)


def _figure_6(folder: PaperFolder, times: pd.DataFrame) -> list[Claim]:
    series = {f"gap 1e-{power}": _scenario({"algorithm.gap": 10.0**-power}) for power in (1, 3, 6, 9)}
    table = _table(folder, "figure-6", edge_tables.curves(series, LAST), edge_tables.at_other_gaps(times, series))
    folder.save_figure("figure-6", edge_figures.figure_6(table))
    return edge_claims.figure_6(table)


def _figure_7(folder: PaperFolder, effort: _Effort) -> list[Claim]:
    series = {f"{least_db} dB": _snrs(least_db) for least_db in (10, 20, 30)}
    points = [(name, count, changes) for name, changes in series.items() for count in (2, 6, 10, 14)]
    scenarios, times = _scenarios(series), _sample(folder, "figure-7", points, effort)
    table = _table(folder, "figure-7", edge_tables.curves(scenarios, LAST), times)
    fitted = edge_tables.curves(
        {name: replace(one, samples=3700, sigma_ratio=0.3) for name, one in scenarios.items()}, 15
    )
    folder.save_table("figure-7-fit", fitted)
    figure = edge_figures.figure_7(table, fitted, "3,700 examples, sigma_ratio = 0.3", FIGURE_7_TICKS_S)
    folder.save_figure("figure-7", figure)
    return edge_claims.figure_7(table, FIGURE_7_TICKS_S)


def _figure_8(folder: PaperFolder, effort: _Effort) -> list[Claim]:
    grid = {f"{mhz} MHz, {db} dB": (mhz * 1e6, db) for mhz in (10, 20, 40) for db in range(10, 31, 2)}
    series = {name: {"network.bandwidth_hz": width_hz, **_snrs(db)} for name, (width_hz, db) in grid.items()}
    table = _at_optima(folder, "figure-8", series, [name for name, (_, db) in grid.items() if db % 10 == 0], effort)
    table[["bandwidth_hz", "least_snr_db"]] = list(grid.values())
    folder.save_table("figure-8", table)
    folder.save_figure("figure-8", edge_figures.figure_8(table))
    return edge_claims.figure_8(table)


def _figure_9(folder: PaperFolder, effort: _Effort) -> list[Claim]:
    noma = {"network.access": "noma"}
    accesses = {"OMA": {}, "NOMA": noma, "NOMA, ranked by mean SNR": noma | {"network.noma_order": "mean"}}
    series = {f"{db} dB, {name}": _snrs(db) | access for db in (10, 30) for name, access in accesses.items()}
    formulas = edge_tables.curves(_scenarios(series), LAST)
    points = []
    for name, own in formulas.groupby("series", sort=False):
        oma = formulas[formulas["series"] == f"{name.partition(',')[0]}, OMA"]
        counts = {5, *(table.loc[table["total_s"].idxmin(), "workers"] for table in (own, oma))}
        points += [(name, int(count), series[name]) for count in sorted(counts)]
    times = _sample(folder, "figure-9", points, effort)
    table = _table(folder, "figure-9", formulas, times)
    folder.save_figure("figure-9", edge_figures.figure_9(table))
    return edge_claims.figure_9(table, times)


def _snrs(least_db: float) -> Table:
    return {f"network.{link}_snr_db": {"from": least_db, "to": 40} for link in ("downlink", "uplink")}


def _scenario(changes: Table) -> Scenario:
    """From the very settings that ns-3 is given."""
    return scenario_of(read_experiment({**_PAPER, **changes}).points[0].settings)


def _scenarios(series: Mapping[str, Table]) -> dict[str, Scenario]:
    return {name: _scenario(changes) for name, changes in series.items()}


def _sample(folder: PaperFolder, name: str, points: Points, effort: _Effort) -> pd.DataFrame:
    """Many short runs, since most of the variance is in the distribution phase."""
    cases = [
        {"name": edge_tables.case_name(series, count), **changes, COUNT: count} for series, count, changes in points
    ]
    results = folder.study(
        name, {**_PAPER, "stop": {"rounds": effort.rounds}, "cases": cases, "repetitions": effort.runs}
    )
    return edge_tables.completion_times(results)


def _table(folder: PaperFolder, name: str, formulas: pd.DataFrame, times: pd.DataFrame) -> pd.DataFrame:
    table = edge_tables.with_measured(formulas, times)
    folder.save_table(name, table)
    return table


def _at_optima(
    folder: PaperFolder, name: str, series: Mapping[str, Table], simulated: list[str], effort: _Effort
) -> pd.DataFrame:
    optima = edge_tables.optima(_scenarios(series))
    counts = optima.set_index("series")["workers"]
    points = [(one, int(counts[one]), series[one]) for one in simulated]
    return edge_tables.with_measured(optima, _sample(folder, name, points, effort))
