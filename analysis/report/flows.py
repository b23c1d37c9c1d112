"""What became of the traffic of `network.flows` and of neighbouring cells."""

import numpy as np
import pandas as pd

from gradwave.analysis.drawing import caption
from gradwave.analysis.report.charts import node_name
from gradwave.analysis.report.content import Section, keyed
from gradwave.analysis.report.traffic import SERVICE, draw_service, service_cells
from gradwave.analysis.series import Series
from gradwave.analysis.statistics import means_table

_COUNTS = ["packets_offered", "bytes_offered", "bytes_delivered"]
_COLUMNS = ["flow", "kind", "src", "dst", "access_category", "delay_s", *_COUNTS]
_TOGETHER = {"background": "all background traffic", "neighbour": "all neighbouring cells"}


def add_flows(section: Section) -> None:
    scope = section.scope
    points = [point for point in scope.points if any(map(point.settings["network"].get, ("flows", "neighbours")))]
    rows: list[tuple[Series, dict[str, float]]] = []
    for point in section.each(points):
        means = means_table(_by_run(point), list(SERVICE), ["flow"])
        section.store("flows", keyed(point, means))
        rows += [(point, mean) for mean in means.to_dict("records")]
    if not rows:
        return
    section.table(
        "Means over the runs, ± half the 95% interval. A packet that is still queued counts with its delay so far.",
        ["point", "flow", *(title for title, _ in SERVICE.values())],
        ([section.label(point), str(mean["flow"]), *service_cells(mean)] for point, mean in rows),
    )
    labels = [f"{caption(point.label, 18)}: " * (len(points) > 1) + str(mean["flow"]) for point, mean in rows]
    draw_service(section, "flows", labels, rows)


def _by_run(point: Series) -> pd.DataFrame:
    """A row for each run and flow. The background's many flows count as one, and so do the neighbours'."""
    flows = point.table("flows", _COLUMNS).query("kind != 'program'")
    names = [
        _TOGETHER.get(own.kind) or f"#{own.flow} {node_name(own.src)} to {node_name(own.dst)}, {own.access_category}"
        for own in flows.itertuples()
    ]
    flows = flows.assign(flow=names, waited=flows["delay_s"] * flows["packets_offered"])
    sums = flows.groupby(["repetition", "flow"], sort=False)[[*_COUNTS, "waited"]].sum().reset_index()
    times_s = point.measure("time_s")[sums["repetition"]].replace(0, np.nan).to_numpy()
    return sums.assign(
        offered_bps=8 * sums["bytes_offered"] / times_s,
        delivered_bps=8 * sums["bytes_delivered"] / times_s,
        delivered_share=sums["bytes_delivered"] / sums["bytes_offered"],
        delay_s=sums["waited"] / sums["packets_offered"],
    )
