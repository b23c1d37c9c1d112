"""The time that it took to reach a target, with the runs that never did kept as censored."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from gradwave.analysis.drawing import caption, fit_times
from gradwave.analysis.report.charts import panels, plot_series, series_legend
from gradwave.analysis.report.content import Cell, Section, keyed, mean_cell, number
from gradwave.analysis.report.scope import Scope
from gradwave.analysis.series import Series
from gradwave.analysis.statistics import Estimate, TimeToTarget, target_times, time_to_target
from gradwave.analysis.survival import Survival

_COLUMNS = ["round", "time_s", "loss", "accuracy"]
_WAY_DOWN = 0.8
"""Without a target of the user's, it is this share of the way from the initial loss to the best final one."""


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
    if rounds[target.measure].isna().all() and not series.has_curve(target.measure) and not series.diverged.any():
        return None
    initial = series.measure(f"initial_{target.measure}").rename(target.measure).reset_index()
    rounds = pd.concat([initial.assign(round=0, time_s=0.0), rounds], ignore_index=True)
    loss, accuracy = (target.value, None) if target.measure == "loss" else (None, target.value)
    times = target_times(rounds, loss=loss, accuracy=accuracy)
    runs = series.runs.loc[times["repetition"]].reset_index()
    times["reached"] &= runs["stop_reason"] != "diverged"
    # Measured in every round, a model is known not to have got there until the very end of its run.
    if series.settings["measure"]["every"] == 1:
        times["time_s"] = times["time_s"].where(times["reached"], runs["time_s"])
    return times.assign(stop_reason=runs["stop_reason"])


def _keep_hopeless(times: dict[Series, pd.DataFrame]) -> None:
    """A run that diverged or stalled would never have got there, so it stays at risk to the last."""
    last_s = max(table["time_s"].max() for table in times.values())
    for table in times.values():
        table.loc[~table["reached"] & table["stop_reason"].isin(["diverged", "stalled"]), "time_s"] = last_s


def _followed_s(times: pd.DataFrame) -> float:
    """How far a Kaplan-Meier curve is known: for ever, unless the longest run is censored."""
    censored_s = times.loc[~times["reached"], "time_s"].max()
    return float(censored_s) if censored_s == times["time_s"].max() else math.inf


def _summaries(times: dict[Series, pd.DataFrame]) -> dict[Series, TimeToTarget]:
    """All to one horizon: as far as the curve is known of every point that got there at all."""
    last_s = max(table["time_s"].max() for table in times.values())
    horizon_s = min([last_s, *(_followed_s(table) for table in times.values() if table["reached"].any())])
    summaries = {series: time_to_target(table, horizon_s or None) for series, table in times.items()}
    unknown = Estimate(math.nan, math.nan, math.nan, n=0)
    return {
        series: summary if _followed_s(times[series]) >= horizon_s else replace(summary, restricted_mean_s=unknown)
        for series, summary in summaries.items()
    }


def add_targets(section: Section) -> None:
    scope = section.scope
    groups: list[tuple[Target, dict[Series, pd.DataFrame]]] = []
    for task in dict.fromkeys(series.task for series in scope.series):
        peers = [series for series in scope.series if series.task == task]
        if target := _target(scope, peers):
            times = {series: own for series in peers if (own := _times(series, target)) is not None}
            groups += [(target, times)] if times else []
    if not groups:
        return

    rows = []
    figure, axes = panels(len(groups), 3, 3.2)
    for own, (target, times) in zip(axes, groups, strict=True):
        task = next(iter(times)).task
        _keep_hopeless(times)
        summaries = _summaries(times)
        for series, summary in summaries.items():
            about = {"measure": target.measure, "target": target.value}
            section.store("target_times", keyed(series, times[series], **about))
            section.store("time_to_target", series.keys | about | _summary_row(summary))
            rows.append([section.label(series), *_cells(summary, times[series])])
        section.say(f"The target{f' of {task}' if task else ''} is {target}{target.origin}.")
        plot_series(own, scope, {series: _share_reached(table) for series, table in times.items()}, held=True)
        for series, table in times.items():
            if series in scope.coloured and len(lost_s := table.loc[~table["reached"], "time_s"]):
                shares = 1 - Survival.of(table["time_s"], table["reached"]).at(lost_s)
                own.plot(lost_s, shares, "|", color=scope.colour(series), markersize=9)
        own.set(title=caption(f"{task}: {target}" if task else f"Reached {target}", 100 // len(axes)))
        own.set(xlabel="simulated time (s)", ylabel="share of runs", ylim=(-0.04, 1.04))
        fit_times(own)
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
    survival = Survival.of(times["time_s"], times["reached"])
    return pd.DataFrame({"x": [0, *survival.times_s], "value": [0, *(1 - survival.chance)], "low": np.nan})


def _find_fastest(section: Section, target: Target, summaries: dict[Series, TimeToTarget]) -> None:
    fastest = min(summaries, key=lambda series: summaries[series].median_s.value)
    median_s = summaries[fastest].median_s.value
    runs, reached = (sum(getattr(own, name) for own in summaries.values()) for name in ("runs", "reached"))
    missed = f" {runs - reached} of {runs} runs never got there." if reached < runs else ""
    if math.isinf(median_s):
        section.findings.append(f"Most runs did not reach {target}.{missed}")
    else:
        alone = f"Task {fastest.task}" if fastest.task else "The training"
        lead = f"{f'The quickest point ({fastest.label})' if len(summaries) > 1 else alone} reaches {target} in"
        section.findings.append(f"{lead} {'a median of ' * (runs > 1)}{number(median_s, 3)} s.{missed}")
