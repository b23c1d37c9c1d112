"""The picture that `gradwave run` draws: what the network did to the learning."""

import itertools
from collections.abc import Iterator

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gradwave.analysis.curves import held_curve, round_curve
from gradwave.analysis.drawing import COLOURS, STYLE, caption, fit_times, fit_to_lines, legend_below, plot_curve
from gradwave.analysis.programs import plot_traffic, traffic_over_time
from gradwave.analysis.series import Series, series_of, titles_of
from gradwave.analysis.statistics import mean_interval
from gradwave.analysis.stored import Stored

MOST_POINTS = len(COLOURS)
_COLUMNS = ["round", "time_s", "loss", "received", "queue_packets"]


@matplotlib.rc_context(STYLE)
def draw_overview(results: Stored, with_instant: bool) -> Figure:
    """Means over the repetitions, for the first few points. Where no loss was measured, only the network's half."""
    every = [task for point in series_of([results]) for task in point.tasks]
    shown = list(itertools.islice((series for series in every if not series.runs.empty), MOST_POINTS))
    tables = [series.table("rounds", _COLUMNS) for series in shown]
    learns = any(rounds["loss"].notna().any() for rounds in tables)
    figure = Figure(figsize=(10, 6.6 if learns else 3.6), dpi=130, layout="constrained")
    *learning, queues, received = figure.subplots(2 if learns else 1, 2).flat
    handles = [Line2D([], [], color=colour) for colour in COLOURS[: len(shown)]]
    labels = [series.curve_label for series in shown]

    if any(series.runs_programs for series in shown):
        _plot_programs([queues, received], shown)
    else:
        queues.set(title="Queue length", xlabel="round", ylabel="packets, mean of workers")
        _plot_by_round(queues, tables, "queue_packets")
        if shown and all(not series.trains for series in shown):
            _plot_throughput(received, shown)
        else:
            received.set(title="Updates received in time", xlabel="round", ylabel="updates")
            _plot_by_round(received, tables, "received")

    if learns:
        by_time, by_round = learning
        for series, rounds, colour in zip(shown, tables, COLOURS, strict=False):
            plot_curve(by_time, series.curve(rounds, "loss", "time_s"), colour, held=True)
            plot_curve(by_round, series.curve(rounds, "loss", "round"), colour)
        references = list(_instant_curves(results, shown)) if with_instant else []
        for reference in references:
            plot_curve(by_round, reference, "black", linestyle="--", linewidth=1)
        if references:
            handles.append(Line2D([], [], color="black", linestyle="--", linewidth=1))
            labels.append("instant network")
        loss = caption(titles_of(shown)["loss"], 32)
        by_time.set(title="Loss against simulated time", xlabel="time (s)", ylabel=loss)
        by_round.set(title="Loss against rounds", xlabel="round", ylabel=loss)
        for axes in learning:
            fit_to_lines(axes, is_loss=True)
        fit_times(by_time)
        by_round.locator_params(axis="x", integer=True, min_n_ticks=1)

    legend_below(figure, handles, labels)
    repetitions = max((len(series.runs) for series in shown), default=0)
    title = caption(results.name, 40)
    title += f": means of {repetitions} repetitions, with 95% intervals" if repetitions > 1 else ""
    title += f" (first {len(shown)} of {len(every)})" if len(every) > MOST_POINTS else ""
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    return figure


def _plot_by_round(axes: Axes, tables: list[pd.DataFrame], column: str) -> None:
    for rounds, colour in zip(tables, COLOURS, strict=False):
        plot_curve(axes, round_curve(rounds, column), colour)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    fit_to_lines(axes, from_zero=True)


def _plot_programs(every: list[Axes], shown: list[Series]) -> None:
    for series, colour in zip(shown, COLOURS, strict=False):
        if series.runs_programs:
            plot_traffic(every, traffic_over_time(series, int(series.runs.index[0])), colour)
    for axes, title in zip(every, ("Programs' traffic, first run", "Packet delay, first run"), strict=True):
        axes.set_title(title)


def _plot_throughput(axes: Axes, shown: list[Series]) -> None:
    """Traffic alone has no updates to show."""
    means = [mean_interval(series.measure("background_bps") / 1e6) for series in shown]
    halves = [mean.high - mean.value for mean in means]
    axes.bar(range(len(means)), [mean.value for mean in means], 0.7, yerr=halves, color=COLOURS[: len(means)])
    axes.set(title="Background traffic delivered", ylabel="Mb/s", xticks=[], xlim=(-1, len(means)), ylim=(0, None))


def _instant_curves(results: Stored, shown: list[Series]) -> Iterator[pd.DataFrame]:
    """Each distinct one once: dashes that lie on each other would close up."""
    instant, seen = results.table("instant"), set()
    for series in shown:
        rounds = instant[instant["point"] == series.point]
        if series.task is not None and "task" in rounds:
            rounds = rounds[rounds["task"] == series.task]
        rounds = rounds[~rounds["repetition"].isin(series.runs.index[series.diverged])]
        starts = series.measure("initial_loss").reindex(np.unique(rounds["repetition"]))
        curve = held_curve(rounds, "loss", "round", starts)
        if not curve.empty and (values := tuple(curve["value"])) not in seen:
            seen.add(values)
            yield curve
