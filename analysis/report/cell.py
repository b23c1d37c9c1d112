"""A Wi-Fi or cellular network from above, and its links' SNR and rate over time, in one run of each point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from gradwave.analysis.drawing import COLOURS, caption, fit_to_lines, legend_below
from gradwave.analysis.report.charts import draw_edges, draw_nodes, node_name, panels
from gradwave.analysis.report.content import Cell, Section, keyed, number
from gradwave.analysis.report.scope import MOST_BARS, OTHERS, part_shown, spread
from gradwave.analysis.series import Series

if TYPE_CHECKING:
    from gradwave.harness.networks.wifi.geometry import Geometry

_LINK_COLUMNS = ["round", "time_s", "src", "dst", "distance_m", "snr_db", "rate_bps", "attempts", "failures"]
_ROLES: dict[str, tuple[str, dict[str, Any]]] = {
    "server": ("server", {"marker": "s", "color": "black"}),
    "worker": ("worker", {"marker": "o", "color": "#0072B2"}),
    "station": ("station that does not train", {"marker": "D", "color": "#009E73"}),
    "neighbour": ("neighbouring cell", {"marker": "s", "color": "#8A8F98"}),
    "neighbour_station": ("its stations", {"marker": "o", "color": "#8A8F98"}),
}
_HIDDEN: dict[str, Any] = {"color": "#D55E00", "linestyle": (0, (3, 3)), "linewidth": 0.8}
_WALL: dict[str, Any] = {"color": "#7A5C3E", "linewidth": 4}
_MOST_PANELS = 4
_MOST_PAIRED_NODES = 1000
"""Hidden pairs are looked for among all pairs of nodes."""
_MOST_DRAWN_PAIRS, _MOST_GREY_LINKS = 300, 100


@dataclass(frozen=True)
class _Run:
    """
    Attributes:
        history: Its rows of the `links` table.
        links: The same over the whole run, with a row for each directed link.
        roles: Of each node. There are none where a scenario of the user's built the cell.
        hidden: Pairs of nodes, or None where they are not known.
    """

    point: Series
    repetition: int
    history: pd.DataFrame
    links: pd.DataFrame
    roles: Sequence[str] = ()
    positions_m: NDArray[np.float64] | None = None
    hidden: NDArray[np.intp] | None = None


def add_cell(section: Section) -> None:
    scope = section.scope
    points = [point for point in scope.points if _has_distances(point) and scope.shown_run(point) in point.runs.index]
    runs = [_read(point, scope.shown_run(point)) for point in section.each(spread(points, MOST_BARS))]
    for run in runs:
        _store(section, run)
    if placed := [run for run in runs if run.roles]:
        _draw_cells(section, spread(placed, _MOST_PANELS), len(points))
    section.table(
        "The links that carried packets in one run; choose another run with --repetition."
        + (f" The table has {len(runs)} of {len(points)} points." if len(runs) < len(points) else ""),
        ["point", "hidden pairs", "lowest SNR (dB)", "lowest rate (Mb/s)", "most failed attempts (%)"],
        ([section.label(run.point), *_cells(run)] for run in runs),
    )
    if measured := [run for run in runs if not run.history.empty]:
        _draw_histories(section, spread(measured, _MOST_PANELS), len(points))
    if hiding := [(run, len(run.hidden)) for run in runs if run.hidden is not None and len(run.hidden)]:
        run, pairs = max(hiding, key=lambda own: own[1])
        where = f" in {run.point.label}" if len(scope.points) > 1 else ""
        section.findings.append(f"{pairs} pair{'s' * (pairs > 1)} of nodes cannot hear each other{where}.")


def _has_distances(point: Series) -> bool:
    """In a cell whose nodes all stand in one place, every link is alike and there is nothing to draw."""
    network = point.settings["network"]
    if network["kind"] == "cellular":
        return network.get("uplink_snr_db") is None and not network.get("scenario")
    placing = ("positions_m", "stations_m", "neighbours", "scenario")
    return network["kind"] == "wifi" and (network.get("layout") in ("ring", "disc") or any(map(network.get, placing)))


def _read(point: Series, repetition: int) -> _Run:
    # The settings' schema takes long to import, which the reports that draw no cell are spared.
    from gradwave.harness.networks.cellular.geometry import positions_of
    from gradwave.harness.networks.wifi.geometry import geometry_of
    from gradwave.harness.settings.networks.cellular import CellularSettings
    from gradwave.harness.settings.networks.wifi import WifiSettings
    from gradwave.harness.settings.parse import parse
    from gradwave.harness.support.seeds import Seeds

    history = pd.DataFrame(point.arrays("links", _LINK_COLUMNS, repetition=repetition)).drop(columns="repetition")
    rules = dict.fromkeys(("distance_m", "snr_db", "rate_bps"), "mean") | {"attempts": "sum", "failures": "sum"}
    links = history.groupby(["src", "dst"], as_index=False).agg(rules)
    network, workers = point.settings["network"], point.settings["workers"]["count"]
    run, seeds = _Run(point, repetition, history, links), Seeds(point.settings["seed"], repetition)
    if network.get("scenario"):
        return run
    if network["kind"] == "cellular":
        placing = {key: network[key] for key in ("layout", "radius_m", "positions_m") if key in network}
        positions_m = positions_of(parse(CellularSettings, placing), workers, seeds)
        return replace(run, roles=["server", *["worker"] * workers], positions_m=positions_m)
    geometry = geometry_of(parse(WifiSettings, network), workers, seeds)
    hidden = hidden_pairs(geometry) if len(geometry.roles) <= _MOST_PAIRED_NODES else None
    return replace(run, roles=geometry.roles, positions_m=geometry.positions_m, hidden=hidden)


def hidden_pairs(geometry: "Geometry") -> NDArray[np.intp]:
    """Rows of two nodes, of which one cannot hear the other, though both reach the centre of the other's cell."""
    nodes, centres = np.arange(len(geometry.roles)), np.array(geometry.centres)
    reaches = geometry.received_dbm(nodes[:, None], nodes) >= geometry.sensitivity_dbm
    disturbed = ~reaches & reaches[nodes, centres][:, None] & reaches[:, centres].T
    return np.argwhere(np.triu(disturbed | disturbed.T, 1))


def _store(section: Section, run: _Run) -> None:
    tables: dict[str, Any] = {"links": run.links} if len(run.links) else {}
    if run.positions_m is not None:
        x_m, y_m, z_m = run.positions_m.T
        tables["nodes"] = {"node": np.arange(len(x_m)), "role": run.roles, "x_m": x_m, "y_m": y_m, "z_m": z_m}
    if run.hidden is not None and len(run.hidden):
        tables["hidden_pairs"] = {"node": run.hidden[:, 0], "other": run.hidden[:, 1]}
    for name, table in tables.items():
        section.store(name, keyed(run.point, table, repetition=run.repetition))


def _cells(run: _Run) -> list[Cell]:
    links = run.links.assign(
        rate=run.links["rate_bps"] / 1e6, failed=100 * run.links["failures"] / run.links["attempts"]
    )
    cells = [Cell("") if run.hidden is None else Cell(str(len(run.hidden)), order=len(run.hidden))]
    for column, ascending in (("snr_db", True), ("rate", True), ("failed", False)):
        worst = links.dropna(subset=column).sort_values(column, ascending=ascending).head(1)
        found = zip(worst[column], worst["src"], worst["dst"], strict=True)
        named = [Cell(number(value, 3), f"({node_name(a)} to {node_name(b)})", value) for value, a, b in found]
        cells += named or [Cell("")]
    return cells


def _title(run: _Run, width: int) -> str:
    return f"{caption(run.point.label, width)}, repetition {run.repetition}"


def _draw_cells(section: Section, runs: list[_Run], points: int) -> None:
    figure, every = panels(len(runs), 2, 5.6 if len(runs) == 1 else 4.2)
    # A pair's line has the rate towards the lower number: the uplink, where it is a worker and the server.
    pairs = [_pairs(run.links).sort_values("src").drop_duplicates(["low", "high"], keep="last") for run in runs]
    rates_mbps = np.concatenate([own["rate_bps"].to_numpy(float) / 1e6 for own in pairs])
    legend: dict[str, Line2D] = {}
    for axes, run, own in zip(every, runs, pairs, strict=True):
        assert run.positions_m is not None
        places_m = run.positions_m[:, :2]
        for wall in run.point.settings["network"].get("walls", ()):
            ends_m = np.array([wall["from_m"], wall["to_m"]])
            axes.plot(*ends_m.T, solid_capstyle="butt", zorder=1, **_WALL)
            at: dict[str, Any] = {"xytext": (4, -4), "textcoords": "offset points", "va": "top", "fontsize": 8}
            axes.annotate(f"{wall['loss_db']:g} dB", tuple(ends_m[1]), color=_WALL["color"], **at)
            legend["wall"] = Line2D([], [], **_WALL)
        if run.hidden is not None and len(run.hidden):
            lines = [_arc(*ends) for ends in spread(list(places_m[run.hidden]), _MOST_DRAWN_PAIRS)]
            axes.add_collection(LineCollection(lines, alpha=min(1, 0.2 + 8 / len(lines)), zorder=1, **_HIDDEN))
            legend["hidden from each other"] = Line2D([], [], **_HIDDEN)
        ends = places_m[own[["low", "high"]].to_numpy(int)]
        draw_edges(axes, ends, own["rate_bps"].to_numpy(float) / 1e6, rates_mbps, "mean rate (Mb/s)")
        for role, (name, style) in _ROLES.items():
            if len(nodes := np.flatnonzero(np.equal(run.roles, role))):
                legend[name] = draw_nodes(axes, places_m, nodes, **style)
        axes.set(title=_title(run, 80 // min(2, len(runs)) - 10), xlabel="x (m)", ylabel="y (m)")
    legend_below(figure, list(legend.values()), list(legend))
    text = (
        "Where the nodes start. A link's colour is its mean PHY rate towards the node with the lower number, which is "
        "the uplink."
    )
    if any(run.hidden is not None for run in runs):
        text += (
            " Two nodes are hidden from each other if their frames meet at the centre of a cell, and yet one "
            "receives the other too weakly to defer to it. That leaves fading and movement out of account."
        )
    section.figure("cell", figure, text + part_shown(len(runs), points))


def _arc(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    """A hidden pair often stands on either side of the server, where a straight line would lie under their links."""
    along, (x, y) = np.linspace(0, 1, 12)[:, None], other - one
    return np.asarray(one + along * [x, y] + 0.4 * along * (1 - along) * [-y, x])


def _pairs(links: pd.DataFrame) -> pd.DataFrame:
    return links.assign(low=np.minimum(links["src"], links["dst"]), high=np.maximum(links["src"], links["dst"]))


def _draw_histories(section: Section, runs: list[_Run], points: int) -> None:
    by_snr = _pairs(pd.concat(run.links for run in runs)).groupby(["low", "high"])["snr_db"].mean()
    ranked = list(by_snr.sort_values(na_position="first").index)
    colours = dict(zip(sorted(spread(ranked, len(COLOURS))), COLOURS, strict=False))
    drawn = {*colours, *spread(ranked, _MOST_GREY_LINKS // 2)}
    figure, every = panels(2 * len(runs), 2, 2.7)
    for run, snr, rate in zip(runs, every[::2], every[1::2], strict=True):
        section.store("link_history", keyed(run.point, run.history, repetition=run.repetition))
        for (src, dst), rows in run.history.groupby(["src", "dst"]):
            if (pair := (min(src, dst), max(src, dst))) in drawn:
                _plot_link(snr, rows["time_s"], rows["snr_db"], colours.get(pair), src > dst)
                _plot_link(rate, rows["time_s"], rows["rate_bps"] / 1e6, colours.get(pair), src > dst)
        snr.set(title=_title(run, 70), ylabel="SNR (dB)")
        rate.set(ylabel="PHY rate (Mb/s)")
        for axes in (snr, rate):
            axes.set(xlabel="simulated time (s)", xlim=(0, 1.03 * run.history["time_s"].max() or 1))
            fit_to_lines(axes, from_zero=axes is rate)
    legend = {f"{node_name(b)} to {node_name(a)}": Line2D([], [], color=colour) for (a, b), colour in colours.items()}
    legend |= {"the others": Line2D([], [], color=OTHERS)} if len(ranked) > len(colours) else {}
    legend["the reverse direction"] = Line2D([], [], color="black", linestyle=":")
    legend_below(figure, list(legend.values()), list(legend))
    text = (
        "Each link's means over a round, at the round's end. The weakest and the strongest link are among those named."
    )
    section.figure("links", figure, text + part_shown(len(runs), points))


def _plot_link(axes: Axes, times_s: pd.Series, values: pd.Series, colour: str | None, is_uplink: bool) -> None:
    marker = ("o" if is_uplink else "x") if len(values) < 20 or values.isna().any() else None
    style: dict[str, Any] = {"color": colour} if colour else {"color": OTHERS, "linewidth": 0.6, "zorder": 1}
    axes.plot(times_s, values, linestyle="-" if is_uplink else ":", marker=marker, markersize=3, **style)
