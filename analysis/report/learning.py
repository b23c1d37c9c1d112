"""Learning curves."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gradwave.analysis.drawing import caption, fit_times, fit_to_lines
from gradwave.analysis.report.charts import panels, plot_series, series_legend
from gradwave.analysis.report.content import Section, keyed
from gradwave.analysis.report.scope import Scope, part_shown
from gradwave.analysis.series import Series, titles_of

_AXES = {"time_s": "simulated time (s)", "round": "round"}
_MOST_METRICS = 9

Curves = dict[tuple[str, str], dict[Series, pd.DataFrame]]
"""By the measure, and what it is drawn against."""


def add_curves(section: Section) -> None:
    scope, titles = section.scope, titles_of(section.scope.series)
    main: Curves = {}
    consensus: Curves = {}
    metrics: Curves = {}
    for series in section.each(scope.series):
        wanted = [(main, measure, against) for measure in titles for against in _AXES]
        wanted += [(consensus, "consensus", against) for against in _AXES]
        wanted += [(metrics, measure, "time_s") for measure in series.metrics if measure not in titles.values()]
        rounds = series.arrays("rounds", [*_AXES, *(measure for _, measure, _ in wanted)])
        for curves, measure, against in wanted:
            if not pd.isna(rounds[measure]).all():
                curve = series.curve(rounds, measure, against)
                if not curve.empty:
                    curves.setdefault((measure, against), {})[series] = curve
                    section.store("learning", keyed(series, curve, measure=measure, against=against))
    more = part_shown(len(scope.coloured), len(scope.series))
    if main:
        text = "Means and 95% intervals. A run that has ended keeps its last value, so a curve is of the same runs."
        if any(series.diverged.any() for series in scope.series):
            text += " Runs that diverged are left out, except from the loss of a point that has no others."
        section.figure("learning", _draw(scope, main, titles, 2), text + more)
    if consensus:
        text = (
            "The consensus distance: the mean squared distance of the workers' models from their mean. "
            "The loss and the accuracy above are those of that mean model."
        )
        section.figure("consensus", _draw(scope, consensus, {"consensus": "consensus distance"}, 2), text + more)
    if metrics:
        shown = dict(list(metrics.items())[:_MOST_METRICS])
        text = "Your own metrics." + (f" The CSV has all {len(metrics)}." if len(shown) < len(metrics) else "")
        section.figure("metrics", _draw(scope, shown, {}, 2 if len(shown) == 4 else 3), text + more)


def _draw(scope: Scope, curves: Curves, titles: Mapping[str, str], across: int) -> Figure:
    figure, every = panels(len(curves), across, 3.2)
    for axes, ((measure, against), lines) in zip(every, curves.items(), strict=True):
        plot_series(axes, scope, lines, held=against == "time_s")
        axes.set(xlabel=_AXES[against], ylabel=caption(titles.get(measure, measure), 32))
        axes.locator_params(axis="x", integer=against == "round")
        fit_to_lines(axes, from_zero=measure == "consensus", is_loss=measure == "loss")
        if against == "time_s":
            fit_times(axes)
        if measure == "accuracy":
            axes.set_ylim(top=min(1.005, axes.get_ylim()[1]))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    series_legend(figure, scope, list(dict.fromkeys(series for lines in curves.values() for series in lines)))
    return figure
