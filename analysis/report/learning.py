"""Learning curves, and the time that it took to reach a target."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy import stats

from gradwave.analysis.curves import held_curve
from gradwave.analysis.drawing import caption, fit_to_lines
from gradwave.analysis.report.charts import panels, plot_series, series_legend
from gradwave.analysis.report.content import Cell, Section, keyed, mean_cell, number
from gradwave.analysis.report.scope import Scope, part_shown
from gradwave.analysis.series import Series
from gradwave.analysis.statistics import TimeToTarget, target_times, time_to_target
from gradwave.harness.errors import InputError

_COLUMNS = ["round", "time_s", "loss", "accuracy"]
_TITLES = {"loss": "training loss", "accuracy": "test accuracy"}
_AXES = {"time_s": "simulated time (s)", "round": "round"}
_WAY_DOWN = 0.8
"""Without a target of the user's, it is this share of the way from the initial loss to the best final one."""


def add_curves(section: Section) -> None:
    scope = section.scope
    curves: dict[tuple[str, str], dict[Series, pd.DataFrame]] = {}
    for series in scope.series:
        rounds = series.table("rounds", _COLUMNS)
        for measure in _TITLES:
            for against in _AXES:
                end = series.runs["time_s"].max() if against == "time_s" else 0
                curve = held_curve(rounds, measure, against, series.measure(f"initial_{measure}"), end)
                if not curve.empty:
                    curves.setdefault((measure, against), {})[series] = curve
                    named = curve.assign(measure=measure, against=against)[["measure", "against", *curve]]
                    section.store("learning", keyed(series, named))
    if not curves:
        return
    figure, axes = panels(len(curves), 2, 3.2)
    for own, ((measure, against), lines) in zip(axes, curves.items(), strict=True):
        plot_series(own, scope, lines, held=against == "time_s")
        own.set(xlabel=_AXES[against], ylabel=_TITLES[measure])
        own.locator_params(axis="x", integer=against == "round")
        fit_to_lines(own, may_be_log=measure == "loss")
        if measure == "accuracy":
            own.set_ylim(top=min(1.005, own.get_ylim()[1]))
            own.yaxis.set_major_formatter(PercentFormatter(1))
    drawn = list(dict.fromkeys(series for lines in curves.values() for series in lines))
    series_legend(figure, scope, drawn)
    text = "Means and 95% intervals. A run that has ended keeps its last value, so a curve is always of the same runs."
    section.figure("learning", figure, text + part_shown(len(scope.coloured), len(scope.series)))


@dataclass(frozen=True)
class Target:
    measure: str
    value: float
    origin: str

    def __str__(self) -> str:
        return f"a loss of {self.value:g}" if self.measure == "loss" else f"an accuracy of {100 * self.value:g}%"


def _target(scope: Scope, peers: list[Series]) -> Target | None:
    """The user's, or the one that the runs stop at, or one that the best of them pass."""
    for measure, value in (("loss", scope.choices.target_loss), ("accuracy", scope.choices.target_accuracy)):
        if value is not None:
            return Target(measure, value, "")
    for measure, easiest in (("accuracy", min), ("loss", max)):
        if limits := [series.settings["stop"][measure] for series in peers if measure in series.settings["stop"]]:
            return Target(measure, easiest(limits), f", from stop.{measure}")
    ends = [(series.measure("loss").mean(), series.measure("initial_loss").mean()) for series in peers]
    best, initial = min((pair for pair in ends if pair[0] < pair[1]), default=(math.nan, math.nan))
    if math.isnan(best):
        return None
    exact = initial - _WAY_DOWN * (initial - best)
    rounded = round(exact, 1 - math.floor(math.log10(initial - best)))
    origin = f", {_WAY_DOWN:.0%} of the way from the initial loss to the best point's final one"
    return Target("loss", rounded, origin)


def _times(series: Series, target: Target) -> pd.DataFrame | None:
    """Every finished run has a row, also one that ended before it was ever measured."""
    rounds = series.table("rounds", _COLUMNS)
    if rounds[target.measure].isna().all():
        return None
    initial = series.measure(f"initial_{target.measure}").rename(target.measure).reset_index()
    rounds = pd.concat([initial.assign(round=0, time_s=0.0), rounds], ignore_index=True)
    if target.measure == "loss":
        return target_times(rounds, loss=target.value)
    return target_times(rounds, accuracy=target.value)


def add_targets(section: Section) -> None:
    scope = section.scope
    groups: list[tuple[Target, dict[Series, pd.DataFrame]]] = []
    for task in dict.fromkeys(series.task for series in scope.series):
        peers = [series for series in scope.series if series.task == task]
        if target := _target(scope, peers):
            times = {series: own for series in peers if (own := _times(series, target)) is not None}
            groups += [(target, times)] if times else []
    if not groups:
        for measure in _TITLES:
            if getattr(scope.choices, f"target_{measure}") is not None:
                raise InputError(f"--target-{measure}: no run measured its {measure} round by round; leave it out")
        return

    rows = []
    figure, axes = panels(len(groups), 3, 3.2)
    for own, (target, times) in zip(axes, groups, strict=True):
        task = next(iter(times)).task
        horizon_s = max(table["time_s"].max() for table in times.values()) or None
        summaries = {series: time_to_target(table, horizon_s) for series, table in times.items()}
        for series, summary in summaries.items():
            about = {"measure": target.measure, "target": target.value}
            section.store("target_times", keyed(series, times[series].assign(**about)))
            section.store("time_to_target", pd.DataFrame([series.keys | about | _summary_row(summary)]))
            rows.append([section.label(series), *_cells(summary, times[series])])
        section.say(f"The target{f' of {task}' if task else ''} is {target}{target.origin}.")
        plot_series(own, scope, {series: _share_reached(table) for series, table in times.items()}, held=True)
        for series, table in times.items():
            if series in scope.coloured and len(lost_s := table.loc[~table["reached"], "time_s"]):
                curve = _share_reached(table).set_index("x")["value"]
                own.plot(lost_s, curve.groupby(level=0).last()[lost_s], "|", color=scope.colour(series), markersize=9)
        own.set(title=caption(f"{task}: {target}" if task else f"Runs that have reached {target}", 100 // len(axes)))
        own.set(xlabel=_AXES["time_s"], ylim=(-0.04, 1.04))
        own.yaxis.set_major_formatter(PercentFormatter(1))
        _find_fastest(section, target, summaries)
    section.say(
        "Set it with --target-loss or --target-accuracy. A run that ended before it got there is censored: it counts "
        "as not there yet for as long as it ran, and is neither dropped nor given a time."
    )
    section.table(
        "Kaplan-Meier estimates. The restricted mean counts no run as longer than the horizon.",
        ["point", "reached", "median (s)", "restricted mean (s)", "horizon (s)"],
        rows,
    )
    series_legend(figure, scope, [series for _, times in groups for series in times])
    section.figure("time_to_target", figure, "Kaplan-Meier curves. A tick marks where a censored run ended.")


def _summary_row(summary: TimeToTarget) -> dict[str, float]:
    row = {"runs": summary.runs, "reached": summary.reached, "horizon_s": summary.horizon_s}
    for name, estimate in (("median", summary.median_s), ("restricted_mean", summary.restricted_mean_s)):
        row |= {f"{name}_s": estimate.value, f"{name}_low_s": estimate.low, f"{name}_high_s": estimate.high}
    return row


def _cells(summary: TimeToTarget, times: pd.DataFrame) -> list[Cell]:
    median, mean = summary.median_s, summary.restricted_mean_s
    if math.isinf(median.value):
        middle = Cell(f"over {number(times['time_s'].max())}", order=1e300)
    else:
        bounded = f"{number(median.low, 3)} to {number(median.high, 3)}"
        aside = bounded if median.high < math.inf else f"at least {number(median.low, 3)}" if median.low else ""
        middle = Cell(number(median.value), aside, median.value)
    return [
        Cell(f"{summary.reached} of {summary.runs}", order=summary.reached / summary.runs),
        middle,
        mean_cell(mean.value, mean.high),
        Cell(number(summary.horizon_s), order=summary.horizon_s),
    ]


def _share_reached(times: pd.DataFrame) -> pd.DataFrame:
    share = stats.ecdf(stats.CensoredData.right_censored(times["time_s"], ~times["reached"])).cdf
    return pd.DataFrame({"x": [0, *share.quantiles], "value": [0, *share.probabilities], "low": np.nan})


def _find_fastest(section: Section, target: Target, summaries: dict[Series, TimeToTarget]) -> None:
    fastest = min(summaries, key=lambda series: summaries[series].median_s.value)
    median_s = summaries[fastest].median_s.value
    runs, reached = (sum(getattr(own, name) for own in summaries.values()) for name in ("runs", "reached"))
    missed = f" {runs - reached} of {runs} runs never got there." if reached < runs else ""
    if math.isinf(median_s):
        section.findings.append(f"Most runs did not reach {target}.{missed}")
    else:
        who = f"The first to reach {target} is {fastest.label}" if len(summaries) > 1 else None
        lead = f"{who}, in" if who else f"{fastest.task or 'The training'} reaches {target} in"
        section.findings.append(f"{lead} {'a median of ' * (runs > 1)}{number(median_s, 3)} s.{missed}")
