"""The look that all figures share, and how they are saved."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#7F7F7F", "#6A3D9A")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


def caption(text: str, width: int = 60) -> str:
    """A user's text on one line of a figure. Both ends are kept, since a sweep's labels differ at the end.

    >>> caption("a\\tlong label, load = 0.2", width=15)
    'a long …d = 0.2'
    """
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= width else f"{line[: (width - 1) // 2]}…{line[-(width // 2) :]}"


def plot_curve(axes: Axes, curve: pd.DataFrame, colour: str, held: bool = False, **style: Any) -> None:
    """A mean from `curves`, in the band of its interval. A held value is drawn as steps."""
    if curve.empty:
        return
    marker = "o" if len(curve) == 1 else None
    axes.plot(curve["x"], curve["value"], c=colour, marker=marker, ds="steps-post" if held else "default", **style)
    if curve["low"].notna().any():
        band = axes.fill_between(curve["x"], curve["low"], curve["high"], step="post" if held else None)
        band.set(facecolor=colour, alpha=0.15, linewidth=0)


def fit_to_lines(axes: Axes, from_zero: bool = False, is_loss: bool = False) -> None:
    """Scale to the means: with two or three runs, a band can be many times as tall.

    A loss that falls far gets a logarithmic axis, and one that blows up leaves the picture.
    """
    values = np.concatenate([[], *(np.asarray(line.get_ydata(), dtype=float) for line in axes.lines)])
    values = values[np.isfinite(values)]
    if not values.size:
        return
    low, high = float(values.min()), float(values.max())
    if is_loss:
        ends = np.array([np.asarray(line.get_ydata())[[0, -1]] for line in axes.lines])
        if ends[:, 0].max() > 0 and (ends[:, 1] < ends[:, 0]).any():
            high = min(high, 3 * ends[:, 0].max())
    if is_loss and low > 0 and high > 10 * low:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.2, high * 1.2)
        plain_log_ticks(axes.yaxis, high / low)
    elif from_zero:
        axes.set_ylim(0, 1.12 * high or 1)
    else:
        margin = 0.07 * (high - low) or 0.05 * abs(high) or 1
        axes.set_ylim(low - margin, high + margin)


def fit_times(axes: Axes) -> None:
    """Where some lines end far sooner than others, make the time axis logarithmic."""
    times_s = [own[own > 0] for line in axes.lines if (own := np.asarray(line.get_xdata(), dtype=float)).any()]
    ends_s = [own.max() for own in times_s]
    if ends_s and max(ends_s) > 30 * min(ends_s):
        first_s = max(min(ends_s) / 30, min(own.min() for own in times_s) / 2)
        axes.set_xscale("log")
        axes.set_xlim(first_s, 1.3 * max(ends_s))
        plain_log_ticks(axes.xaxis, 100 * max(ends_s) / first_s)


def plain_log_ticks(axis: Axis, ratio: float) -> None:
    """Labels such as 0.05 for a logarithmic axis whose ends are this far apart. The usual ones need mathtext."""
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ratio < 300 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def legend_below(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """In as many columns as fit. The figure grows by the legend's height."""
    if not labels:
        return
    # Older versions of matplotlib drop a label that starts with an underscore.
    shown = [caption(label, 90).replace("_", " _", label.startswith("_")) for label in labels]
    across = max(1, min(len(shown), int(12 * figure.get_figwidth()) // (8 + max(map(len, shown)))))
    figure.legend(handles, shown, loc="outside lower center", ncols=across)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.22 * math.ceil(len(shown) / across))


def save_png(figure: Figure, path: Path) -> None:
    _save(figure, path, format="png")


def save_pdf(figure: Figure, path: Path) -> None:
    """Without a date, so that the same results give the same file."""
    _save(figure, path, format="pdf", metadata={"CreationDate": None})


def _save(figure: Figure, path: Path, **options: Any) -> None:
    # Tick labels are made only now, so the style has to hold here too.
    with warnings.catch_warnings(), matplotlib.rc_context(STYLE):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(path, **options)
