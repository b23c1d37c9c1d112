"""Where the time of each round went, and the timeline of one run of each point."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gradwave.analysis.drawing import caption, legend_below
from gradwave.analysis.report import journeys as paths
from gradwave.analysis.report.charts import bar_panels, panels, patch_legend, stack
from gradwave.analysis.report.content import Cell, Section, keyed, mean_cell, number
from gradwave.analysis.report.journeys import PARTS
from gradwave.analysis.report.scope import MOST_BARS, part_shown, spread
from gradwave.analysis.series import Series
from gradwave.analysis.statistics import means_table

COLOURS = dict(zip(PARTS, ("#56B4E9", "#009E73", "#F0C808", "#D55E00", "#0B4F8A", "#CDD2D8"), strict=True))
FATES = {"used": "update used", "unused": "arrived, not used", "cancelled": "withdrawn", "lost": "lost"}
_BAR_PARTS = [part.removesuffix("_s") for part in PARTS][:-1]
_MARKERS: dict[str, dict[str, Any]] = {
    "used": {"marker": "o", "color": "black", "markeredgecolor": "white"},
    "unused": {"marker": "o", "color": "black", "markerfacecolor": "white"},
    "cancelled": {"marker": "x", "color": "#555555"},
    "lost": {"marker": "x", "color": "#C00000", "markeredgewidth": 2},
}
_MOST_TIMELINES = 40
_ROWS_ON_PAGE = 80_000
"""Bars and rounds of all timelines together, which keeps the page to a few megabytes."""
_PRINTED_POINTS, _PRINTED_ROUNDS, _PRINTED_BARS = 4, 3, 3000


@dataclass
class _Example:
    """The start of one run, in full."""

    point: Series
    repetition: int
    rounds: pd.DataFrame
    bars: pd.DataFrame
    is_cut: bool


def add_rounds(section: Section) -> None:
    scope = section.scope
    training = [point for point in scope.points if point.settings["algorithm"]["kind"] != "none"]
    points = [point for point in training if point.settings["measure"]["transfers"]]
    if len(points) < len(training):
        section.say(
            f"{len(training) - len(points)} of {len(training)} points ran with measure.transfers = false, so their "
            "rounds cannot be explained.",
            "warning",
        )
    wanted = spread(points, _MOST_TIMELINES)
    by_round: dict[Series, pd.DataFrame] = {}
    by_update: dict[Series, pd.DataFrame] = {}
    examples = []
    for point in points:
        repetition = point.runs.index[0] if scope.choices.repetition is None else scope.choices.repetition
        round_means, update_means = [], []
        for journeys, downlinks, splits in _explained(point):
            for series, split in splits.items():
                section.store("round_split", keyed(series, split))
                # A round that the run's end cut short counts only where there is no other.
                whole = split[split["finished"] | (split["round"] == 1)]
                round_means.append(whole.groupby("repetition")[list(PARTS)].mean().assign(task=series.task or ""))
            parts = paths.journey_parts(journeys)
            update_means.append(parts.fillna({"task": ""}).groupby(["task", "repetition"]).mean().reset_index("task"))
            if point in wanted and repetition in split["repetition"].to_numpy():
                examples.append(_example(point, repetition, journeys, downlinks, splits, _ROWS_ON_PAGE // len(wanted)))
                section.store("timeline", keyed(point, examples[-1].bars, repetition=repetition))
        for series in point.tasks if round_means else ():
            for means, target in ((round_means, by_round), (update_means, by_update)):
                own = pd.concat(means)
                own = own[own["task"] == (series.task or "")]
                target[series] = means_table(own.assign(whole_s=own[list(PARTS)].sum(axis=1)), ["whole_s", *PARTS], [])
    by_round = {series: means for series, means in by_round.items() if means["whole_s"].sum() > 0}
    if not by_round:
        return
    _summarise(section, by_round, by_update)
    if examples := [example for example in examples if not example.rounds.empty]:
        section.blocks.append({"kind": "explorer", "data": _explorer(examples)})
        figure = _draw_timelines(spread(examples, _PRINTED_POINTS))
        text = "The first rounds' timelines, for print."
        if len(wanted) < len(points):
            text = f"The list has {len(wanted)} of {len(points)} points; choose others with --points. {text}"
        section.figure("timeline", figure, text, on_page=False)


def _explained(point: Series) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, dict[Series, pd.DataFrame]]]:
    """Journeys, downlinks and each task's split rounds, for some of the runs at a time."""
    ends_s = point.runs["time_s"]
    computed_s = point.table("workers", ["worker", "compute_s"]).set_index(["repetition", "worker"])["compute_s"]
    columns = ["round", "time_s", "updated", "received", "loss"]
    rounds = {series: series.table("rounds", columns) for series in point.tasks}
    for transfers in point.batches("transfers", paths.TRANSFER_COLUMNS, 2 * point.settings["workers"]["count"]):
        if transfers.empty:
            continue
        transfers["task"] = transfers["task"].astype(object)
        journeys = paths.journeys_of(transfers, ends_s, computed_s, point.measure("background_offered_bps").any())
        downlinks = paths.downlinks_of(transfers, ends_s)
        own_ends_s = ends_s[transfers["repetition"].unique()]
        splits = {
            series: _split(table, own_ends_s, *(_of_task(rows, series) for rows in (journeys, downlinks)))
            for series, table in rounds.items()
        }
        yield journeys, downlinks, splits


def _of_task(rows: pd.DataFrame, series: Series) -> pd.DataFrame:
    return rows if series.task is None else rows[rows["task"] == series.task]


def _split(rounds: pd.DataFrame, ends_s: pd.Series, journeys: pd.DataFrame, downlinks: pd.DataFrame) -> pd.DataFrame:
    """A row for each round of these runs, and one for what a run spent after its last round."""
    rounds = rounds[rounds["repetition"].isin(ends_s.index)].assign(finished=True)
    last = rounds.groupby("repetition")[["round", "time_s"]].max().reindex(ends_s.index, fill_value=0)
    tails = pd.DataFrame({"round": last["round"] + 1, "time_s": ends_s})[ends_s > last["time_s"]]
    tails = tails.rename_axis("repetition").reset_index().assign(updated=False, finished=False)
    table = pd.concat([rounds, tails]).sort_values(["repetition", "round"]).rename(columns={"time_s": "end_s"})
    table["start_s"] = table.groupby("repetition")["end_s"].shift(fill_value=0)
    table["whole_s"] = table["end_s"] - table["start_s"]

    trips = journeys[[*paths.MARKS, "air_s", "arrived", "worker"]].to_numpy(dtype=float)
    spans = downlinks[["sent_s", "ended_s"]].to_numpy(dtype=float)
    trip_rows, span_rows = (rows.groupby("repetition").indices for rows in (journeys, downlinks))
    times_s, updated = table["end_s"].to_numpy(), table["updated"].to_numpy(dtype=bool)
    parts = np.empty((len(table), 1 + len(PARTS)))
    for run, rows in table.groupby("repetition").indices.items():
        own_trips, own_spans = trips[trip_rows.get(run, slice(0))], spans[span_rows.get(run, slice(0))]
        parts[rows] = paths.split_rounds(times_s[rows], updated[rows], own_trips, own_spans)
    table[["worker", *PARTS]] = parts
    table = table.astype({"worker": "Int64", "received": "Int64"})
    about = ["repetition", "round", "finished", "received", "loss", "worker"]
    return table[[*about, "start_s", "end_s", "whole_s", *PARTS]]


def _example(
    point: Series,
    repetition: int,
    journeys: pd.DataFrame,
    downlinks: pd.DataFrame,
    splits: dict[Series, pd.DataFrame],
    most_rows: int,
) -> _Example:
    bars = paths.timeline(*(rows[rows["repetition"] == repetition] for rows in (journeys, downlinks)))
    rounds = pd.concat(
        split[split["repetition"] == repetition].assign(task=series.task or "") for series, split in splits.items()
    ).sort_values("end_s", kind="stable")
    rows_needed = np.arange(len(rounds)) + np.searchsorted(bars["start_s"], rounds["end_s"], side="right")
    kept = rounds.iloc[: max(1, np.searchsorted(rows_needed, most_rows))]
    return _Example(point, repetition, kept, bars[bars["start_s"] <= kept["end_s"].max()], len(kept) < len(rounds))


def _summarise(section: Section, by_round: dict[Series, pd.DataFrame], by_update: dict[Series, pd.DataFrame]) -> None:
    for series in by_round:
        section.store("time_split", keyed(series, by_round[series]))
        section.store("update_split", keyed(series, by_update[series]))
    section.say(
        "A round is split along the path that it waited for: the last update to arrive, from the model's departure to "
        "its own arrival. If none arrived, it follows the one that stayed under way longest. Contention includes "
        "deferring to other nodes' frames. The server is idle when neither that update nor a model is on its way, as "
        "when it waits out a window. The parts sum to the round."
    )
    shown = spread(list(by_round), MOST_BARS)
    figure, axes = bar_panels([series.label for series in shown], 2)
    lengths_s = [by_round[series]["whole_s"].item() for series in shown]
    as_shares = max(lengths_s) > 20 * min(lengths_s)  # In seconds, the short ones would vanish.
    titles = ("A round", "A used update, from model to use")
    for own, title, means in zip(axes, titles, (by_round, by_update), strict=True):
        table = pd.concat([means[series].reindex([0]) for series in shown])
        stack(own, 100 * table.div(table["whole_s"], axis=0) if as_shares else table, COLOURS)
        own.set_title(f"{title} ({'%' if as_shares else 's'})", fontsize=10)
        own.locator_params(axis="x", nbins=5)
    patch_legend(figure, {PARTS[part]: colour for part, colour in COLOURS.items()})
    text = "Means. The right side suits asynchronous training, whose journeys overlap; grey is the wait at the server."
    section.figure("time_split", figure, text + part_shown(len(shown), len(by_round)))

    rows = []
    for series, table in by_round.items():
        mean = table.iloc[0]
        shares = [Cell(number(mean[part], 3), f"({mean[part] / mean['whole_s']:.0%})", mean[part]) for part in PARTS]
        rows.append([section.label(series), mean_cell(mean["whole_s"], mean["whole_s_high"]), *shares])
    section.table("A mean round, in seconds and as shares of it.", ["point", "round", *PARTS.values()], rows)

    slowest = max(by_round, key=lambda series: by_round[series]["whole_s"].item())
    mean = by_round[slowest].iloc[0]
    part = max(PARTS, key=lambda part: mean[part])
    lead = f"The longest rounds ({slowest.label}) take" if len(by_round) > 1 else "A round takes"
    section.findings.append(
        f"{lead} {number(mean['whole_s'], 3)} s, of which the largest part, {mean[part] / mean['whole_s']:.0%}, is "
        f"{PARTS[part]}."
    )


def _explorer(examples: list[_Example]) -> dict[str, Any]:
    """What the page's script draws. A bar's kind counts through the parts and then the fates."""
    kinds = {name: index for index, name in enumerate([*_BAR_PARTS, *FATES])}

    def rows(table: pd.DataFrame) -> list[list[Any]]:
        """JSON has no NaN."""
        table = table.replace([np.inf, -np.inf], np.nan).round(9)
        return table.astype(object).where(table.notna(), None).to_numpy().tolist()  # type: ignore[no-any-return]

    columns = ["task", "round", "finished", "start_s", "end_s", "received", "loss", "worker", *PARTS]
    runs = [
        {
            "label": caption(example.point.label, 120),
            "repetition": int(example.repetition),
            "cut": example.is_cut,
            "rounds": rows(example.rounds[columns]),
            "bars": rows(example.bars.assign(part=example.bars["part"].map(kinds))),
        }
        for example in examples
    ]
    return {"parts": list(PARTS.values()), "colours": list(COLOURS.values()), "fates": FATES, "runs": runs}


def _draw_timelines(examples: list[_Example]) -> Figure:
    figure, axes = panels(len(examples), 1, 2.6)
    for own, example in zip(axes, examples, strict=True):
        # Asynchronous rounds are short: show enough of them for most workers to take a turn.
        turn = np.searchsorted(example.rounds["received"].fillna(0).cumsum(), example.bars["worker"].nunique())
        ends_s = example.rounds["end_s"].iloc[: np.clip(turn + 1, _PRINTED_ROUNDS, 10 * _PRINTED_ROUNDS)]
        bars = example.bars[example.bars["start_s"] <= ends_s.max()].iloc[:_PRINTED_BARS]
        lanes = max(1, bars["worker"].max()) if len(bars) else 1
        for part in ("queue", "downlink", "compute", "contention", "air"):
            spans = bars[bars["part"] == part]
            width = min(9, 90 / lanes)
            own.hlines(spans["worker"], spans["start_s"], spans["end_s"], colors=COLOURS[f"{part}_s"], linewidth=width)
        for fate, style in _MARKERS.items():
            marks = bars[bars["part"] == fate]
            own.plot(marks["end_s"], marks["worker"], linestyle="", markersize=min(5, 1 + 80 / lanes), **style)
        own.vlines(ends_s, 0, 1, transform=own.get_xaxis_transform(), colors="black", linewidth=0.8, linestyles=":")
        own.set(xlim=(0, 1.01 * ends_s.max() or 1), ylim=(lanes + 0.6, 0.4), ylabel="worker")
        own.set_title(f"{caption(example.point.label, 80)}, repetition {example.repetition}", fontsize=10)
        own.locator_params(axis="y", integer=True, min_n_ticks=1)
        own.grid(False)
    axes[-1].set_xlabel("simulated time (s); dotted lines end rounds")
    handles = [Patch(color=COLOURS[f"{part}_s"]) for part in _BAR_PARTS]
    marks = [Line2D([], [], linestyle="", **style) for style in _MARKERS.values()]
    legend_below(figure, [*handles, *marks], [*list(PARTS.values())[:-1], *FATES.values()])
    return figure
