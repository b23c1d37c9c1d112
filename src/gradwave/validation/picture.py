"""The checks against hardware as one figure: simulated against measured."""

import itertools
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradwave.analysis.drawing import COLOURS, STYLE, legend_below, plain_log_ticks, save_png
from gradwave.validation.check import Check

_ENGINE = " (fast engine)"


def draw(checks: list[Check], path: Path) -> None:
    checks = [check for check in checks if check.group.endswith(_ENGINE)]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 4.8), dpi=110, layout="constrained")
        left, right = figure.subplots(1, 2)
        _panel(left, [check for check in checks if check.case.endswith("goodput (Mb/s)")], "Goodput", "Mb/s", 1.1)
        _panel(right, [check for check in checks if "round trip" in check.case], "Round trip under load", "ms", 2)
        legend_below(figure, *left.get_legend_handles_labels())
    save_png(figure, path)


def _panel(axes: Axes, checks: list[Check], title: str, unit: str, factor: float) -> None:
    values = [value for check in checks for value in (check.expected, check.measured)]
    low, high = min(values) / 1.3 / factor, max(values) * 1.3 * factor
    axes.fill_between([low, high], [low / factor, high / factor], [low * factor, high * factor], color="0.9", lw=0)
    axes.plot([low, high], [low, high], color="0.5", lw=0.8)
    groups = itertools.groupby(checks, key=lambda check: check.group.removesuffix(_ENGINE))
    for (group, members), colour, marker in zip(groups, COLOURS, "osD^vPX*", strict=False):
        points = [(check.expected, check.measured) for check in members]
        axes.plot(*zip(*points, strict=True), marker, color=colour, ms=4.5, alpha=0.85, label=group)
    axes.set(xscale="log", yscale="log", xlim=(low, high), ylim=(low, high))
    axes.set(
        title=f"{title}\n(grey: within a factor of {factor:g})",
        xlabel=f"Measured ({unit})",
        ylabel=f"Simulated ({unit})",
    )
    for axis in (axes.xaxis, axes.yaxis):
        plain_log_ticks(axis, high / low)
