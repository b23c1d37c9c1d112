"""The picture that `gradwave plan` draws."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gradwave.analysis.completion.duration import Duration
from gradwave.analysis.completion.mean_time import PHASES
from gradwave.analysis.completion.plan import Plan
from gradwave.analysis.completion.scenario import Floats
from gradwave.analysis.drawing import COLOURS, STYLE

MOST_PLANS = 9


@matplotlib.rc_context(STYLE)
def draw_plans(plans: Mapping[str, Plan]) -> Figure:
    """A panel for each of the first few, under its name."""
    shown = list(plans.items())[:MOST_PLANS]
    columns = math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(3 + 4.5 * columns, 1 + 3.6 * rows), dpi=110, layout="constrained")
    legend: dict[str, Any] = {}
    for place, (name, plan) in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw(axes, plan)
        source = "measured rounds" if plan.given.time.rounds_measured else "rounds from the bound"
        axes.set_title(f"{name[:60]} ({source})", fontsize=11)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4)
    return figure


def _draw(axes: Axes, plan: Plan) -> None:
    best, curve = plan.best or plan.given, plan.curve()
    axes.set_xlabel("workers")
    if not curve or not best.time.total.log10_s < 1e9:
        axes.text(0.5, 0.5, "no packet ever gets through", ha="center", color="grey", transform=axes.transAxes)
        return
    power = math.floor(best.time.total.log10_s)
    power = power if abs(power) > 4 else 0

    def scaled(times: Iterable[Duration | None]) -> Floats:
        return 10 ** np.minimum([time.log10_s - power if time else np.nan for time in times], 30)

    counts = [forecast.count for forecast in curve]
    width = 0.85 * (np.diff(counts).max() if len(curve) > 1 else 1)
    totals = np.zeros(len(curve))
    for phase, colour in zip(PHASES, COLOURS, strict=False):
        heights = scaled(getattr(forecast.time, phase) for forecast in curve)
        axes.bar(counts, heights, width, bottom=totals, color=colour, alpha=0.8, label=phase)
        totals += heights
    if best.upper:
        style: Any = {"color": "black", "linewidth": 1, "marker": "_" if len(curve) == 1 else None}
        axes.plot(counts, scaled(forecast.upper for forecast in curve), "--", label="upper bound", **style)
        axes.plot(counts, scaled(forecast.lower for forecast in curve), ":", label="lower bound", **style)
    least, upper = scaled([best.time.total, best.upper])
    if plan.best:
        axes.plot(best.count, least, "v", color="black", markersize=8, label="best count")
    else:
        axes.set_xlim(best.count - 2, best.count + 2)
    top = 1.15 * min(3.5 * least, np.nanmax([totals.max(), upper]))
    axes.set(ylim=(0, top), ylabel=f"mean completion time ({f'1e{power} ' if power else ''}s)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(False, axis="x")
