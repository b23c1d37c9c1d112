"""The picture that `gradwave run` draws: what the network did to the learning."""

import warnings
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gradwave.harness.stored import Stored, point_label

COLOURS = ("#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#7F7F7F", "#6A3D9A")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
MOST_POINTS = len(COLOURS)
STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}


def draw_overview(results: Stored, with_instant: bool) -> Figure:
    """Means over the repetitions, for the first few points."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, 7), dpi=130, layout="constrained")
        (by_time, by_round), (queues, received) = figure.subplots(2, 2)
        series = list(_series(results))[:MOST_POINTS]
        for (label, point, task, runs, rounds), colour in zip(series, COLOURS, strict=False):
            _plot_loss_by_time(by_time, runs, rounds, color=colour)
            initial_loss = runs["initial_loss"].mean() if "initial_loss" in runs else np.nan
            _plot_loss_by_round(by_round, rounds, initial_loss, color=colour)
            if with_instant:
                twin = results.table("instant", point=point)
                twin = twin if task is None else twin[twin["task"] == task]
                _plot_loss_by_round(by_round, twin, initial_loss, color="black", linestyle="--", linewidth=1)
            means = rounds.groupby("round")[["queue_packets", "received"]].mean()
            marker = "o" if len(means) == 1 else None
            queues.plot(means["queue_packets"], color=colour, marker=marker, label=label)
            received.plot(means["received"], color=colour, marker=marker)
        by_time.set(title="Loss against simulated time", xlabel="time (s)", ylabel="training loss")
        by_round.set(title="Loss against rounds", xlabel="round", ylabel="training loss")
        queues.set(title="Queue length", xlabel="round", ylabel="packets, mean of workers")
        received.set(title="Updates received in time", xlabel="round", ylabel="updates")
        for axes in (by_round, queues, received):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for axes in (queues, received):
            axes.set_ylim(0, max(1, axes.get_ylim()[1] * 1.03))
        for axes in (by_time, by_round):
            if not axes.lines:
                axes.text(0.5, 0.5, "no loss was measured", ha="center", color="grey", transform=axes.transAxes)
        handles = list(queues.lines)
        labels = [label for label, *_ in series]
        if with_instant:
            handles.append(Line2D([], [], color="black", linestyle="--", linewidth=1))
            labels.append("instant network")
        across = max(1, min(4, 110 // (8 + max(map(len, labels), default=0))))
        figure.legend(handles, labels, loc="outside lower center", ncols=across)
        figure.suptitle(_title(results), x=0.01, ha="left", fontweight="bold")
    return figure


def save_png(figure: Figure, path: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(path, format="png")


def _series(results: Stored) -> Any:
    for point, columns in enumerate(results.points[:MOST_POINTS]):
        runs = results.table("runs", point=point)
        tasks = list(runs["task"].dropna().unique()) if "task" in runs else []
        wanted = ["repetition", "round", "time_s", "loss", "received", "queue_packets"]
        for task in tasks or [None]:
            where = {"point": point} if task is None else {"point": point, "task": task}
            label = ", ".join(filter(None, [point_label(columns), task])) or results.name
            own_runs = runs if task is None else runs[runs["task"] == task]
            yield label[:100], point, task, own_runs, results.table("rounds", wanted, **where)


def _title(results: Stored) -> str:
    repetitions = results.table("runs", ["repetition"])["repetition"].nunique()
    title = results.name + (f": means of {repetitions} repetitions" if repetitions > 1 else "")
    return title + (
        f" (first {MOST_POINTS} of {len(results.points)} points)" if len(results.points) > MOST_POINTS else ""
    )


def _drawable(loss: Any) -> Any:
    """A diverged loss would flatten the other curves, or overflow the axis."""
    return np.where(np.abs(loss) < 1e30, loss, np.nan)


def _plot_loss_by_time(axes: Axes, runs: pd.DataFrame, rounds: pd.DataFrame, **style: Any) -> None:
    """Each run's loss holds until its next update, and after its end."""
    measured = rounds.dropna(subset="loss")
    if measured.empty:
        return
    times_s = np.unique([0, *measured["time_s"], runs["time_s"].max()])
    if len(times_s) > 1000:
        times_s = np.linspace(0, times_s[-1], 1000)
    initial = runs.set_index("repetition")["initial_loss"]
    curves = [
        np.array([initial[repetition], *run["loss"]])[np.searchsorted(run["time_s"], times_s, side="right")]
        for repetition, run in measured.groupby("repetition")
    ]
    axes.plot(times_s, _drawable(np.mean(curves, axis=0)), drawstyle="steps-post", **style)


def _plot_loss_by_round(axes: Axes, rounds: pd.DataFrame, initial_loss: float, **style: Any) -> None:
    """Up to the last round that every repetition reached, so that the mean is always of the same runs."""
    losses = rounds.pivot(index="round", columns="repetition", values="loss").dropna().mean(axis=1)
    if not losses.empty:
        axes.plot([0, *losses.index], _drawable(np.array([initial_loss, *losses])), **style)
