"""How each point ended: means, the sweep's figure, and differences between points."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from gradwave.analysis.drawing import COLOURS, caption, legend_below, plain_log_ticks
from gradwave.analysis.report.charts import bar_panels, panels
from gradwave.analysis.report.content import Cell, Section, mean_cell
from gradwave.analysis.report.scope import MOST_BARS, OTHERS, part_shown, spread
from gradwave.analysis.series import Series, titles_of
from gradwave.analysis.statistics import Estimate, mean_interval, unpaired_difference
from gradwave.analysis.stored import point_label


@dataclass(frozen=True)
class Measure:
    title: str
    scale: float = 1


_COSTS = {
    "updates": Measure("model updates"),
    "energy_j": Measure("energy (J)"),
    "traffic_bps": Measure("programs' traffic (Mb/s)", 1e-6),
    "background_bps": Measure("background (Mb/s)", 1e-6),
}
_ROUNDS = {"rounds": Measure("rounds")}
_NOT_OUTCOMES = ("point", "initial_loss", "background_offered_bps")
_MOST_PANELS = 4
_MOST_METRICS = 4
"""So many of the user's own metrics count among the main columns."""

Means = dict[Series, dict[str, Estimate]]


def measures_of(every: Sequence[Series]) -> tuple[dict[str, Measure], dict[str, Measure]]:
    """The main columns of `runs`, and whatever else the algorithms recorded; without those that are always 0."""
    found: dict[str, None] = {}
    for series in every:
        filled = (name for name, values in series.numbers.items() if (np.abs(values) > 0).any())
        found |= dict.fromkeys(name for name in filled if name not in series.swept and name not in _NOT_OUTCOMES)
    titles, own = titles_of(every), list(dict.fromkeys(name for series in every for name in series.metrics))
    main = {"loss": Measure(titles["loss"]), "accuracy": Measure(f"{titles['accuracy']} (%)", 100)}
    main["time_s"] = Measure("time (s)")
    main |= {name: Measure(name) for name in own if name not in titles.values() and own.index(name) < _MOST_METRICS}
    main = {name: measure for name, measure in (main | _COSTS | _ROUNDS).items() if name in found}
    return main, {name: Measure(name) for name in found if name not in main and not name.startswith("server_")}


def add_results(section: Section) -> None:
    scope = section.scope
    main, further = measures_of(scope.series)
    listed = [task for point in scope.listed for task in point.tasks]
    means = {series: {name: mean_interval(series.values(name)) for name in main | further} for series in listed}
    section.store("summary", pd.DataFrame([_summary_row(series, own) for series, own in means.items()]))

    def cells(series: Series, measures: dict[str, Measure]) -> list[Cell]:
        return [_cell(means[series][name], measure.scale, len(series.runs)) for name, measure in measures.items()]

    section.table(
        "At the end of a run: means of the finished runs, ± half the 95% interval.",
        ["point", "runs", *(measure.title for measure in main.values()), "stopped by"],
        ([section.label(s), Cell(str(len(s.runs)), order=len(s.runs)), *cells(s, main), _reasons(s)] for s in listed),
    )
    if len(scope.points) > 1:
        _draw_sweep(section, {series: means[series] for series in scope.series}, main)
    if further:
        rows = ([section.label(series), *cells(series, further)] for series in scope.series)
        section.table("What else the runs recorded", ["point", *further], rows, folded=True)
    _find_best(section, means)


def _cell(mean: Estimate, scale: float, runs: int) -> Cell:
    return _counted(mean_cell(mean.value, mean.high, scale), mean, runs)


def _counted(cell: Cell, mean: Estimate, runs: int) -> Cell:
    return replace(cell, aside=f"{cell.aside} (of {mean.n})".lstrip()) if 0 < mean.n < runs else cell


def _reasons(series: Series) -> str:
    counts = Counter(series.rows["stop_reason"])
    return ", ".join(reason if len(counts) == 1 else f"{reason} ({n})" for reason, n in counts.most_common())


def _summary_row(series: Series, means: dict[str, Estimate]) -> dict[str, object]:
    row = series.keys | ({"folder": series.folder} if series.folder else {}) | series.swept
    row |= {"task": series.task} if series.task else {}
    row |= {"runs": len(series.runs), "crashed": len(series.rows) - len(series.runs)}
    for name, mean in means.items():
        row |= {name: mean.value, f"{name}_low": mean.low, f"{name}_high": mean.high, f"{name}_n": mean.n}
    return row


def _find_best(section: Section, means: Means) -> None:
    losses = {series: own["loss"] for series, own in means.items() if "loss" in own and own["loss"].n}
    for task in list(dict.fromkeys(series.task for series in losses))[:3]:
        ranked = sorted((series for series in losses if series.task == task), key=lambda series: losses[series].value)
        best, worst = (_cell(losses[series], 1, len(series.runs)) for series in (ranked[0], ranked[-1]))
        low, high = (f"{cell.text} {cell.aside}".strip() for cell in (best, worst))
        if low == high:
            section.findings.append(f"The final loss{f' of {task}' if task else ''} is {low}.")
        else:
            section.findings.append(
                f"The final loss runs from {low} ({ranked[0].label}) to {high} ({ranked[-1].label})."
            )


def _varying(means: Sequence[dict[str, Estimate]], measures: dict[str, Measure]) -> list[str]:
    """The measures worth a panel: those that differ, or else the first."""
    values = {
        name: {f"{own[name].value:.9g}" for own in means if own[name].n} for name in measures if name not in _ROUNDS
    }
    return [name for name in values if len(values[name]) > 1][:_MOST_PANELS] or list(values)[:1]


def _draw_sweep(section: Section, means: Means, measures: dict[str, Measure]) -> None:
    """Against the swept number with most values, with a line for each combination of the rest."""
    names, every = _varying(list(means.values()), measures), list(means)
    if not names:
        return
    text = "Means and 95% intervals."
    if any(0 < own[name].n < len(series.runs) for series, own in means.items() for name in names):
        text += " Some are of fewer runs, as the table says."
    numeric = [key for key in every[0].swept if all(type(s.swept.get(key)) in (int, float) for s in every)]
    counts = {key: len({series.swept[key] for series in every}) for key in reversed(numeric)}
    if max(counts.values(), default=0) < 2:
        shown = spread(every, MOST_BARS)
        figure, axes = bar_panels([series.label for series in shown], len(names))
        for own, name in zip(axes, names, strict=True):
            _dots(own, [means[s][name] for s in shown], list(map(section.scope.colour, shown)), measures[name])
        section.figure("sweep", figure, text + part_shown(len(shown), len(every)))
        return

    key = max(counts, key=lambda key: counts[key])
    lines: dict[str, list[Series]] = {}
    for series in sorted(every, key=lambda series: series.swept[key]):
        rest = point_label({name: value for name, value in series.swept.items() if name != key})
        lines.setdefault(", ".join(filter(None, [series.folder, rest, series.task])), []).append(series)
    colours = dict(zip(spread(list(lines), len(COLOURS)), COLOURS if len(lines) > 1 else ["#333333"], strict=False))
    places = sorted({series.swept[key] for series in every})
    figure, axes = panels(len(names), 2 if len(names) == 4 else 3, 3.0)
    for own, name in zip(axes, names, strict=True):
        for label in dict.fromkeys([*spread(list(lines), MOST_BARS), *colours]):
            values, halves = _arrays([means[series][name] for series in lines[label]], measures[name].scale)
            xs = [series.swept[key] for series in lines[label]]
            if label in colours:
                own.errorbar(xs, values, halves, color=colours[label], marker="o", markersize=4, capsize=3, zorder=3)
            else:
                own.plot(xs, values, color=OTHERS, linewidth=0.6)
        own.set(title=measures[name].title, xlabel=caption(key, 40))
        if _is_geometric(places):
            own.set_xscale("log")
            plain_log_ticks(own.xaxis, places[-1] / places[0])
        elif all(isinstance(place, int) for place in places):
            own.locator_params(axis="x", integer=True)
    if len(lines) > 1:
        legend_below(figure, [Line2D([], [], color=colour, marker="o") for colour in colours.values()], list(colours))
    section.figure("sweep", figure, text + part_shown(len(colours), len(lines)))


def _is_geometric(places: Sequence[float]) -> bool:
    """Whether sorted values spread more evenly on a logarithmic axis.

    >>> _is_geometric([1, 10, 100]), _is_geometric([0.02, 0.4, 0.8])
    (True, False)
    """
    if places[0] <= 0 or places[-1] < 8 * places[0] or len(places) < 3:
        return False
    linear, logarithmic = (np.diff(values).max() / np.ptp(values) for values in (places, np.log(places)))
    return bool(logarithmic < linear)


def _arrays(means: Sequence[Estimate], scale: float) -> tuple[list[float], list[float]]:
    return [scale * mean.value for mean in means], [scale * (mean.high - mean.value) for mean in means]


def _dots(axes: Axes, means: Sequence[Estimate], colours: Sequence[str], measure: Measure) -> None:
    values, halves = _arrays(means, measure.scale)
    axes.hlines(range(len(means)), np.subtract(values, halves), np.add(values, halves), colors=colours)
    axes.scatter(values, range(len(means)), c=colours, zorder=3)
    axes.set_title(measure.title)
    axes.locator_params(axis="x", nbins=3)


def difference(series: Series, values: ArrayLike, baseline: Series, others: ArrayLike) -> tuple[Estimate, bool]:
    """Of a value of each run, and whether it is paired. It is, unless the two have no repetition in common."""
    common, own, theirs = np.intersect1d(series.runs.index.array, baseline.runs.index.array, True, return_indices=True)
    if not len(common):
        return unpaired_difference(values, others), False
    return mean_interval(np.take(values, own) - np.take(others, theirs)), True


def change_cell(change: Estimate, scale: float) -> Cell:
    return mean_cell(change.value, change.high, scale, signed=True, strong=change.low > 0 or change.high < 0)


def add_differences(section: Section) -> None:
    pairs = list(section.scope.comparisons())
    main, further = measures_of(section.scope.series)
    if not pairs or not main:
        return
    changes: Means = {}
    rows, unpaired = [], False
    for series, baseline in pairs:
        changes[series] = {}
        for name in main | further:
            change, paired = difference(series, series.values(name), baseline, baseline.values(name))
            changes[series][name], unpaired = change, unpaired or not paired
            against = {"baseline": baseline.number, "baseline_label": baseline.label}
            rows.append(series.keys | against | {"measure": name, **asdict(change), "paired": paired})
    section.store("differences", pd.DataFrame(rows))
    section.say(
        "Each point minus its baseline, repetition by repetition. Points share their random draws, so pairing takes "
        "out the noise that they have in common. Bold: the 95% interval excludes 0, which about one difference in "
        "twenty does by chance. Choose another baseline with --baseline."
    )
    if unpaired:
        section.say("Some points share no repetition with their baseline. Those have Welch's interval.", "warning")
    shown = {
        name: measure
        for name, measure in main.items()
        if any(own[name].value and not math.isnan(own[name].value) for own in changes.values())
    }
    if not shown:
        section.say("No point differs from its baseline in " + ", ".join(main) + ".")
        return
    section.table(
        "Differences, ± half the 95% interval.",
        ["point", "minus", *(measure.title for measure in shown.values())],
        (
            [
                section.label(series),
                Cell(f"#{baseline.number}", order=baseline.number),
                *(
                    _counted(change_cell(changes[series][name], measure.scale), changes[series][name], len(series.runs))
                    for name, measure in shown.items()
                ),
            ]
            for series, baseline in pairs
        ),
    )
    drawn, names = spread(pairs, MOST_BARS), list(shown)[:_MOST_PANELS]
    figure, axes = bar_panels([f"{series.label} (minus #{other.number})" for series, other in drawn], len(names))
    for own, name in zip(axes, names, strict=True):
        own.axvline(0, color="black", linewidth=0.8)
        _dots(own, [changes[s][name] for s, _ in drawn], [section.scope.colour(s) for s, _ in drawn], shown[name])
    section.figure("differences", figure, "Differences and 95% intervals." + part_shown(len(drawn), len(pairs)))
