"""The kinds of figure that several sections draw."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from gradwave.analysis.drawing import caption, legend_below, plot_curve
from gradwave.analysis.report.scope import OTHERS, Scope, spread
from gradwave.analysis.series import Series

WIDTH = 10.0
BROKEN: dict[str, Any] = {"color": "#C00000", "linestyle": ":", "linewidth": 1.5}
_EDGE_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.85, 64)))
"""Without the yellow, in which a line is hard to see."""
_MOST_GREY_LINES = 100
_MOST_NUMBERED_NODES = 40
_LABEL_WIDTH = 44
_NAME = re.compile(r"\b([A-Za-z_][A-Za-z0-9_.:]{0,40}) = ")


def panels(count: int, across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """`height` is that of one row, in inches."""
    across = min(across, count)
    rows = math.ceil(count / across)
    figure = Figure(figsize=(WIDTH, rows * height), dpi=160, layout="constrained")
    every = list(figure.subplots(rows, across, squeeze=False, **shared).flat)
    for unused in every[count:]:
        unused.remove()
    for axes in every:
        axes.locator_params(nbins=5 if across < 3 else 4)
    return figure, every[:count]


def bar_panels(labels: Sequence[str], count: int = 1) -> tuple[Figure, list[Axes]]:
    """Panels side by side, with a row for each label. Long labels keep their values, and the axis names the keys."""
    figure, every = panels(count, count, 1.0 + min(0.32 * len(labels), 1.3 + 0.18 * len(labels)))
    names = {tuple(_NAME.findall(label)) for label in labels}
    if max(map(len, labels)) > _LABEL_WIDTH and len(names) == 1 and (shared := names.pop()):
        labels = [_NAME.sub("", label) for label in labels]
        every[0].set_ylabel("\n".join(shared) if len(labels) < 16 else ", ".join(shared), fontsize=9)
    for axes in every:
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
        axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
    every[0].set_yticks(range(len(labels)), [caption(label, _LABEL_WIDTH) for label in labels])
    return figure, every


def stack(axes: Axes, parts: Mapping[str, ArrayLike]) -> None:
    """A bar for each row, made of the parts. Each has its colour as its key."""
    every = np.nan_to_num(np.array(list(parts.values()), float))
    left, rows = np.zeros(every.shape[1]), np.arange(every.shape[1])
    for colour, widths in zip(parts, every, strict=True):
        boxes(axes, left, left + widths, rows - 0.35, rows + 0.35, colour)
        left = left + widths
    axes.set_xlim(0, 1.01 * left.max() or 1)


def boxes(axes: Axes, left: ArrayLike, right: ArrayLike, bottom: ArrayLike, top: ArrayLike, colour: str) -> None:
    """Bars as one artist, where `Axes.bar` would make one for each. They do not set the axes' limits."""
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]], dtype=float)
    axes.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), facecolor=colour, linewidth=0), autolim=False)


def node_name(node: int) -> str:
    return str(node) if node else "server"


def draw_nodes(axes: Axes, places: NDArray[np.float64], nodes: NDArray[np.intp], **style: Any) -> Line2D:
    """Some of the nodes of a map, with their numbers where there is room. Returns what stands for them in a legend."""
    numbered = len(places) <= _MOST_NUMBERED_NODES
    size = 13 if numbered else 5
    (marks,) = axes.plot(*places[nodes].T, linestyle="", markersize=size, markeredgecolor="white", zorder=3, **style)
    for node in nodes if numbered else ():
        x, y = places[node]
        axes.text(x, y, str(node), color="white", fontsize=7, ha="center", va="center_baseline", zorder=4)
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.08)
    return marks


def draw_edges(axes: Axes, ends: NDArray[np.float64], values: NDArray[np.float64], scale: ArrayLike, name: str) -> None:
    """Lines between pairs of places, on a colour bar that spans `scale`. One with no value is broken."""
    known = ~np.isnan(values)
    axes.add_collection(LineCollection(list(ends[~known]), zorder=2, **BROKEN))
    if known.any():
        width = 2.2 if len(ends) <= 60 else 0.8
        lines = LineCollection(list(ends[known]), array=values[known], cmap=_EDGE_COLOURS, linewidth=width, zorder=2)
        lines.set_clim(0, np.nanmax(scale) or 1)
        axes.add_collection(lines)
        colour_bar(axes, lines, name)


def colour_bar(axes: Axes, coloured: ScalarMappable, name: str) -> None:
    axes.figure.colorbar(coloured, cax=axes.inset_axes((1.01, 0, 0.02, 1)), label=name, ticks=MaxNLocator(5))


def patch_legend(figure: Figure, colours: Mapping[str, str]) -> None:
    legend_below(figure, [Patch(color=colour) for colour in colours.values()], list(colours))


def plot_series(axes: Axes, scope: Scope, curves: Mapping[Series, pd.DataFrame], held: bool = False) -> None:
    for series in spread([series for series in curves if series not in scope.coloured], _MOST_GREY_LINES):
        plot_curve(axes, curves[series].assign(low=np.nan), OTHERS, held, linewidth=0.6, zorder=1)
    for series, colour in scope.coloured.items():
        if series in curves:
            plot_curve(axes, curves[series], colour, held)


def series_legend(figure: Figure, scope: Scope, drawn: Sequence[Series]) -> None:
    named = [(series.curve_label, colour) for series, colour in scope.coloured.items() if series in drawn]
    named += [("the others", OTHERS)] if len(drawn) > len(named) else []
    legend_below(figure, [Line2D([], [], color=colour) for _, colour in named], [label for label, _ in named])
