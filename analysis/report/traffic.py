"""The network's side: queues, the fate of packets, and what became of the background traffic."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from gradwave.analysis.curves import round_curve
from gradwave.analysis.drawing import fit_to_lines
from gradwave.analysis.report.charts import bar_panels, panels, patch_legend, plot_series, series_legend, stack
from gradwave.analysis.report.content import Cell, Section, keyed, mean_cell, number
from gradwave.analysis.report.outcomes import change_cell, difference
from gradwave.analysis.report.scope import MOST_BARS, part_shown, spread
from gradwave.analysis.series import Arrays, Series
from gradwave.analysis.statistics import mean_row

_CURVES = {
    "queue_packets": "queue (packets, mean of workers)",
    "received": "updates received",
    "persistence": "persistence (mean of workers)",
}
_FATES = {
    "delivered": ("delivered", "#009E73"),
    "dropped_retry_limit": ("dropped: retry limit", "#D55E00"),
    "dropped_unheard": ("dropped: broadcast missed", "#CC79A7"),
    "dropped_queue": ("dropped: before the air", "#6A3D9A"),
    "cancelled": ("withdrawn", "#F0C808"),
    "queued": ("still queued", "#9AA3AD"),
}
_PACKETS = [f"packets_{fate}" for fate in ("offered", *_FATES)]
SERVICE = {
    "offered_bps": ("offered (Mb/s)", 1e-6),
    "delivered_bps": ("delivered (Mb/s)", 1e-6),
    "delivered_share": ("delivered (%)", 100),
    "delay_s": ("delay (ms)", 1e3),
}
"""What a kind of traffic got from the network: each column's title and scale."""
_COSTS = ("delivered_bps", "delivered_share", "delay_s")


def add_queues(section: Section) -> None:
    scope = section.scope
    curves: dict[str, dict[Series, pd.DataFrame]] = {name: {} for name in _CURVES}
    for series in section.each(scope.series):
        rounds = series.arrays("rounds", ["round", *_CURVES])
        for name in _CURVES:
            if not (curve := round_curve(rounds, name)).empty:
                curves[name][series] = curve
                columns = {"round" if key == "x" else key: values for key, values in curve.items()}
                section.store("queues", keyed(series, columns, measure=name))
    curves = {name: lines for name, lines in curves.items() if any(line["value"].any() for line in lines.values())}
    if curves:
        figure, axes = panels(len(curves), 3, 3.2)
        for own, (name, lines) in zip(axes, curves.items(), strict=True):
            plot_series(own, scope, lines)
            own.set(xlabel="round", ylabel=_CURVES[name])
            own.locator_params(axis="x", integer=True, min_n_ticks=1)
            fit_to_lines(own, from_zero=True)
        series_legend(figure, scope, scope.series)
        text = "At the end of each round: means and 95% intervals as far as half of the runs got."
        section.figure("queues", figure, text + part_shown(len(scope.coloured), len(scope.series)))
    _add_fates(section)


def _add_fates(section: Section) -> None:
    senders: dict[str, dict[Series, dict[str, float]]] = {"workers": {}, "server": {}}
    for point in section.scope.points:
        runs = {
            "workers": point.totals(point.arrays("workers", _PACKETS)),
            "server": {name: point.values(f"server_{name}") for name in _PACKETS},
        }
        for sender, table in runs.items():
            senders[sender][point] = mean_row(table)
            section.store("packet_fates", keyed(point, senders[sender][point], sender=sender))
    senders = {name: own for name, own in senders.items() if any(mean["packets_offered"] > 0 for mean in own.values())}
    if not senders:
        return
    points = [p for p in section.scope.points if any(own[p]["packets_offered"] > 0 for own in senders.values())]
    shown = spread(points, MOST_BARS)
    seen = [f for f in _FATES if any(mean[f"packets_{f}"] > 0 for own in senders.values() for mean in own.values())]
    figure, axes = bar_panels([point.label for point in shown], len(senders))
    for own, (sender, by_point) in zip(axes, senders.items(), strict=True):
        counts = pd.DataFrame([by_point[point] for point in shown])
        stack(own, {_FATES[fate][1]: counts[f"packets_{fate}"] / counts["packets_offered"] for fate in seen})
        own.set_title(f"Packets of the {sender}")
        own.xaxis.set_major_formatter(PercentFormatter(1))
    patch_legend(figure, dict(_FATES[fate] for fate in seen))
    text = "What became of every packet offered, background and training alike. On links, a message is one packet."
    section.figure("packet_fates", figure, text + part_shown(len(shown), len(points)))
    names = ["packets_offered", *(f"packets_{fate}" for fate in seen)]
    section.table(
        "Packets in a run, by fate",
        ["point", "sender", "offered", *(_FATES[fate][0] for fate in seen)],
        (
            [section.label(point), sender, *(mean_cell(own[point][n], own[point][f"{n}_high"]) for n in names)]
            for point in points
            for sender, own in senders.items()
        ),
        folded=True,
    )


def _background(point: Series) -> Arrays:
    """By run."""
    offered, delivered = "background_bytes_offered", "background_bytes_delivered"
    workers = point.arrays("workers", [offered, delivered, "background_delay_s", "bytes_delivered"])
    sums = point.totals(workers | {"waited": workers["background_delay_s"] * workers[offered]})
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "offered_bps": point.values("background_offered_bps"),
            "delivered_bps": point.values("background_bps"),
            "delivered_share": sums[delivered] / sums[offered],
            "delay_s": sums["waited"] / sums[offered],
            "training_share": 1 - sums[delivered] / sums["bytes_delivered"],
        }


def _cell_of(point: Series) -> str:
    """What two points must share for their background traffic to be comparable."""
    workers = point.settings["workers"]
    return json.dumps([point.settings["network"], workers["count"], workers["absences"]], sort_keys=True)


def add_background(section: Section) -> None:
    scope = section.scope
    runs = {point: _background(point) for point in scope.points if (point.values("background_offered_bps") > 0).any()}
    if not runs:
        return
    means = {point: mean_row(table) for point, table in runs.items()}
    for point, table in means.items():
        section.store("background", keyed(point, table))
    section.table(
        "The background traffic. A packet that is still queued at the end counts with its delay so far.",
        ["point", *(title for title, _ in SERVICE.values()), "training's share of the workers' bytes (%)"],
        (
            [
                section.label(point),
                *service_cells(own),
                mean_cell(own["training_share"], own["training_share_high"], 100),
            ]
            for point, own in means.items()
        ),
    )
    draw_service(section, "background", [point.label for point in means], list(means.items()))
    _add_costs(section, runs)

    worst = min(means, key=lambda point: means[point]["delivered_share"])
    share, delay_s = (means[worst][name] for name in ("delivered_share", "delay_s"))
    lead = f"Where background traffic fares worst ({worst.label})," if len(means) > 1 else "Of the background traffic,"
    section.findings.append(f"{lead} {share:.1%} is delivered, with a mean delay of {number(1e3 * delay_s, 3)} ms.")


def service_cells(mean: dict[str, float]) -> list[Cell]:
    return [mean_cell(mean[name], mean[f"{name}_high"], scale) for name, (_, scale) in SERVICE.items()]


def draw_service(section: Section, name: str, labels: list[str], means: list[tuple[Series, dict[str, float]]]) -> None:
    """A row of bars for each label."""
    shown = spread(means, MOST_BARS)
    figure, every = bar_panels(spread(labels, MOST_BARS), len(_COSTS))
    table, colours = pd.DataFrame([mean for _, mean in shown]), [section.scope.colour(p.tasks[0]) for p, _ in shown]
    for axes, column in zip(every, _COSTS, strict=True):
        title, scale = SERVICE[column]
        halves = scale * (table[f"{column}_high"] - table[column])
        axes.barh(range(len(shown)), scale * table[column], 0.7, xerr=halves, color=colours)
        axes.set_title(title)
        axes.set_xlim(left=0)
    section.figure(name, figure, "Means and 95% intervals." + part_shown(len(shown), len(means)))


def _add_costs(section: Section, runs: dict[Series, Arrays]) -> None:
    """Each point that trains, minus one that has the same cell to itself."""
    quiet: dict[str, list[Series]] = {}
    for point in section.scope.every:
        if not (point.trains or point.runs_programs or point.runs.empty):
            quiet.setdefault(_cell_of(point), []).append(point)
    training = [point for point in runs if point.trains]
    rows = []
    for point in training:
        fitting = (point.settings["controller"]["kind"], "none")
        alike = [own for own in quiet.get(_cell_of(point), ()) if own.settings["controller"]["kind"] in fitting]
        if not alike:
            continue
        baseline = max(alike, key=lambda own: own.settings["controller"] == point.settings["controller"])
        alone = runs[baseline] if baseline in runs else _background(baseline)
        changes = {name: difference(point, runs[point][name], baseline, alone[name])[0] for name in _COSTS}
        for name, change in changes.items():
            section.store("background_cost", keyed(point, asdict(change), baseline=baseline.number, measure=name))
        cells = (change_cell(changes[name], SERVICE[name][1]) for name in _COSTS)
        rows.append([section.label(point), Cell(f"#{baseline.number}", order=baseline.number), *cells])
    section.table(
        "What the training cost it: each point minus the same cell with no training, paired. Bold excludes 0.",
        ["point", "minus", *(SERVICE[name][0] for name in _COSTS)],
        rows,
    )
    if len(rows) < len(training):
        section.say(
            "Some of that loss and delay the traffic would suffer anyway. To see the training's part alone, run the "
            "experiment again with --set algorithm.kind=none, and report both folders together."
        )
