"""What real programs sent, and how well the simulation kept up with them."""

import numpy as np
import pandas as pd

from gradwave.analysis.programs import plot_traffic, traffic_over_time
from gradwave.analysis.report.charts import node_name, panels, series_legend
from gradwave.analysis.report.content import Cell, Section, keyed, mean_cell, number
from gradwave.analysis.report.scope import part_shown
from gradwave.analysis.series import Series
from gradwave.analysis.statistics import means_table

_ENDS = ["src", "dst", "protocol"]
_COUNTS = ["packets_offered", "packets_delivered", "packets_dropped", "bytes_delivered"]
_MEASURES = {
    "bytes_delivered": ("delivered (MB)", 1e-6),
    "delivered_bps": ("delivered (Mb/s)", 1e-6),
    "dropped_share": ("packets dropped (%)", 100),
    "delay_s": ("delay (ms)", 1e3),
}
_LAGS = {
    "lag_s": ("furthest lag (ms)", 1e3),
    "lag_p99_s": ("99th percentile (ms)", 1e3),
    "late_share": ("time over 2 ms late (%)", 100),
}


def add_programs(section: Section) -> None:
    points = [point for point in section.scope.points if point.runs_programs]
    if not points:
        return
    _draw_traffic(section, points)
    rows = []
    for point in section.each(points):
        if not (runs := _by_run(point)).empty:
            means = means_table(runs, list(_MEASURES), _ENDS)
            section.store("program_flows", keyed(point, means))
            for mean in means.to_dict("records"):
                src, dst = (node_name(int(mean[end])) for end in ("src", "dst"))
                cells = (mean_cell(mean[name], mean[f"{name}_high"], scale) for name, (_, scale) in _MEASURES.items())
                rows.append([section.label(point), Cell(f"{src} to {dst}, {mean['protocol'].upper()}"), *cells])
    section.table(
        "The payload between each two nodes, with its retransmissions: means of the runs, ± half the 95% interval.",
        ["point", "flows", *(title for title, _ in _MEASURES.values())],
        rows,
    )
    section.table(
        "How far the simulation fell behind the clock, in the worst run of each point.",
        ["point", *(title for title, _ in _LAGS.values())],
        ([section.label(point), *(_worst(point, name) for name in _LAGS)] for point in points),
    )
    section.say("What each program printed is in the results' folder, under files/.")


def _worst(point: Series, name: str) -> Cell:
    value = _LAGS[name][1] * point.values(name).max()
    return Cell(number(value, 2), order=value)


def _draw_traffic(section: Section, points: list[Series]) -> None:
    scope = section.scope
    figure, axes = panels(2, 2, 3.2)
    drawn = []
    for point in points:
        if (repetition := scope.shown_run(point)) in point.runs.index:
            traffic = traffic_over_time(point, repetition)
            section.store("program_traffic", keyed(point, traffic, repetition=repetition))
            if point in scope.coloured:
                plot_traffic(axes, traffic, scope.colour(point))
                drawn.append(point)
    if drawn:
        series_legend(figure, scope, drawn)
        text = "All the programs' flows together, in one run of each point."
        section.figure("program_traffic", figure, text + part_shown(len(drawn), len(points)))


def _by_run(point: Series) -> pd.DataFrame:
    """A row for each run, sender, receiver and protocol, since ports differ from run to run."""
    flows = point.table("flows", ["kind", "delay_s", *_ENDS, *_COUNTS]).query("kind == 'program'")
    flows = flows.assign(waited_s=flows["delay_s"] * flows["packets_delivered"])
    sums = flows.groupby([*_ENDS, "repetition"])[[*_COUNTS, "waited_s"]].sum().reset_index()
    times_s = point.measure("time_s")[sums["repetition"]].replace(0, np.nan).to_numpy()
    return sums.assign(
        delivered_bps=8 * sums["bytes_delivered"] / times_s,
        dropped_share=sums["packets_dropped"] / sums["packets_offered"],
        delay_s=sums["waited_s"] / sums["packets_delivered"],
    )
