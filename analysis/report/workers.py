"""Who took part, and what energy it cost each worker."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradwave.analysis.drawing import caption
from gradwave.analysis.report.charts import bar_panels, panels, patch_legend
from gradwave.analysis.report.content import Cell, Section, keyed, mean_cell, number
from gradwave.analysis.report.scope import MOST_BARS, part_shown, spread
from gradwave.analysis.series import Series
from gradwave.analysis.statistics import means_table

_ENERGIES = {"radio_energy_j": ("radio", "#0B4F8A"), "compute_energy_j": ("compute", "#009E73")}
_COLUMNS = ["samples", "updates_used", "compute_s", "packets_offered", "packets_delivered", *_ENERGIES, "energy_j"]
_MOST_ENERGY_PANELS = 6
_MOST_NUMBERED_CELLS = 20


def add_workers(section: Section) -> None:
    means: dict[Series, pd.DataFrame] = {}
    totals: dict[Series, pd.Series] = {}
    for point in section.scope.points:
        workers = point.table("workers", ["worker", *_COLUMNS])
        used = workers["updates_used"]
        workers["share_of_updates"] = used / used.groupby(workers["repetition"]).transform("sum")
        table = means_table(workers, ["share_of_updates", *_COLUMNS], ["worker"])
        section.store("workers", keyed(point, table))
        means[point] = table.set_index("worker")
        runs = workers.groupby("repetition")[["updates_used", *_ENERGIES, "energy_j"]].sum(min_count=1)
        # Jain's index: 1 when all workers count alike, 1/M when one of M does everything.
        squares = (used**2).groupby(workers["repetition"]).sum()
        runs["fairness"] = runs["updates_used"] ** 2 / (len(table) * squares)
        runs["left_out"] = (used == 0).groupby(workers["repetition"]).sum()
        totals[point] = means_table(runs, list(runs), []).iloc[0]
    if training := [point for point in means if point.settings["algorithm"]["kind"] != "none"]:
        _add_participation(section, {point: means[point] for point in training}, totals)
    if spending := {point: table for point, table in means.items() if table[list(_ENERGIES)].sum().any()}:
        _add_energy(section, spending, totals)


def _add_participation(section: Section, means: dict[Series, pd.DataFrame], totals: dict[Series, pd.Series]) -> None:
    shown = spread(list(means), MOST_BARS)
    figure, (axes,) = bar_panels([point.label for point in shown])
    _heat(figure, axes, pd.DataFrame([means[point]["updates_used"] for point in shown]))
    text = "Updates of each worker that entered the model, in a mean run."
    section.figure("participation", figure, text + part_shown(len(shown), len(means)))

    def row(point: Series) -> list[Cell]:
        used, total = means[point]["updates_used"], totals[point]
        least, most = (Cell(number(used[w], 3), f"(worker {w})", used[w]) for w in (used.idxmin(), used.idxmax()))
        rest = (mean_cell(total[name], total[f"{name}_high"]) for name in ("updates_used", "left_out", "fairness"))
        return [section.label(point), *rest, least, most]

    section.table(
        "Participation in a run. Jain's index is 1 when all workers count alike.",
        ["point", "updates used", "workers never used", "Jain's index", "fewest", "most"],
        map(row, means),
    )
    worst = max(means, key=lambda point: (means[point]["updates_used"] == 0).sum())
    if unheard := [str(worker) for worker, used in means[worst]["updates_used"].items() if not used]:
        names = ", ".join(unheard[:8]) + (f" and {len(unheard) - 8} more" if len(unheard) > 8 else "")
        where = f" in {worst.label}" if len(means) > 1 else ""
        section.findings.append(f"No update of worker{'s' * (len(unheard) > 1)} {names} was ever used{where}.")


def _heat(figure: Figure, axes: Axes, table: pd.DataFrame) -> None:
    values = table.to_numpy(dtype=float)
    rows, workers = values.shape
    most = np.nanmax(values) or 1
    extent = (0.5, workers + 0.5, rows - 0.5, -0.5)
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=most, aspect="auto", extent=extent, interpolation="none")
    if workers <= _MOST_NUMBERED_CELLS and values.size <= 10 * _MOST_NUMBERED_CELLS:
        axes.set_xticks(range(1, workers + 1))
        for (row, column), value in np.ndenumerate(values):
            ink = "white" if value > 0.6 * most else "black"
            axes.text(column + 1, row, number(value, 3), ha="center", va="center", fontsize=8, color=ink)
    else:
        figure.colorbar(image, ax=axes, pad=0.01, aspect=10 + rows, label="updates")
        axes.locator_params(axis="x", integer=True)
    axes.set_xlabel("worker")
    axes.grid(False)


def _add_energy(section: Section, means: dict[Series, pd.DataFrame], totals: dict[Series, pd.Series]) -> None:
    shown = spread(list(means), _MOST_ENERGY_PANELS)
    figure, axes = panels(len(shown), 2 if len(shown) == 4 else 3, 2.6, sharey=True)
    for own, point in zip(axes, shown, strict=True):
        table = means[point][list(_ENERGIES)].fillna(0)
        edges, below = np.arange(len(table) + 1) + 0.5, np.zeros(len(table))
        for column, (_, colour) in _ENERGIES.items():
            if len(table) <= MOST_BARS:
                own.bar(table.index, table[column], 0.8, below, color=colour)
            else:
                own.stairs(below + table[column], edges, baseline=below, fill=True, color=colour)
            below = below + table[column].to_numpy()
        own.set_title(caption(point.label, 110 // min(3, len(shown))), fontsize=10)
        own.set_xlabel("worker")
        own.locator_params(axis="x", integer=True, min_n_ticks=1)
        own.grid(False, axis="x")
    axes[0].set(ylabel="energy in a run (J)", ylim=(0, 1.05 * max(_joules(means[point]).max() for point in shown)))
    present = [column for column in _ENERGIES if any(table[column].notna().any() for table in means.values())]
    patch_legend(figure, dict(_ENERGIES[column] for column in present))
    text = "Energy of each worker, in a mean run."
    if any(table["radio_energy_j"].isna().all() for table in means.values()):
        text += " The radio's is counted only on ns-3 Wi-Fi, with network.radio_power_w = {}."
    section.figure("energy", figure, text + part_shown(len(shown), len(means)))

    def row(point: Series) -> list[Cell]:
        total, joules = totals[point], _joules(means[point])
        sums = (mean_cell(total[name], total[f"{name}_high"]) for name in (*_ENERGIES, "energy_j"))
        return [section.label(point), *sums, Cell(number(joules.max()), f"(worker {joules.idxmax()})", joules.max())]

    header = ["point", "radio (J)", "compute (J)", "both (J)", "most for one worker (J)"]
    section.table("Energy of all workers in a run.", header, map(row, means))


def _joules(means: pd.DataFrame) -> pd.Series:
    return means[list(_ENERGIES)].sum(axis=1)
