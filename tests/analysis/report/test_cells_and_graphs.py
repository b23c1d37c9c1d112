"""The report's sections on a cell with distances, on workers that talk to each other, and on the user's metrics."""

import numpy as np
import pandas as pd
import pytest

import gradwave
from gradwave.analysis.report.page import write_report
from gradwave.analysis.report.scope import Choices, Scope
from gradwave.validation.cells import plain_cell


def confidence(outputs, targets):
    return outputs.softmax(1).amax(1).mean()


OFFICE = {
    "standard": "802.11ac",
    "access_point": True,
    "rate_control": "ideal",
    "transport": "tcp",
    # Workers 1 and 2 have both walls between them, and every other pair has one at most.
    "positions_m": [[0, 0], [-9, 0], [9, 0], [0, 4], [1, -6]],
    "walls": [{"from_m": [x, -8], "to_m": [x, 8], "loss_db": 12} for x in (-4, 4)],
    "stations_m": [[-2, 6]],
    "flows": [{"src": 0, "dst": 5, "rate_bps": 2e6, "access_category": "video"}],
    "neighbours": [{"position_m": [0, 9], "stations": 2, "radius_m": 1.5, "rate_bps": 1e6}],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    links = {"kind": "links", "rate_bps": [1e5, 2e5, 3e5, 4e5]}
    cases = {
        "office": {"network": plain_cell(**OFFICE), "algorithm.kind": "fedavg"},
        "gossip": {"network": links, "algorithm": {"kind": "gossip", "graph": "ring"}},
        "hierarchy": {"network": links, "algorithm": {"kind": "hierarchical", "groups": [[1, 2], [3, 4]]}},
    }
    experiment = {
        "repetitions": 2,
        "task": {"dataset": "digits", "samples": 400, "metrics": {"confidence": confidence}},
        "workers": {"count": 4, "sample_time_s": {"from": 1e-4, "to": 4e-4}},
        "measure.workers": True,
        "stop.rounds": 4,
        "cases": [{"name": name, **case} for name, case in cases.items()],
    }
    results = gradwave.run(experiment, folder / "study", progress=False)
    write_report(Scope([results], Choices()), folder)
    return results, lambda name: pd.read_csv(folder / "tables" / f"{name}.csv"), folder


def test_each_new_figure_is_drawn(study):
    drawn = {path.stem for path in study[2].glob("figures/*.png")}
    assert drawn >= {"cell", "links", "flows", "graph", "consensus", "metrics", "fairness"}


def test_the_cell_has_its_nodes_and_the_pair_that_the_walls_hide(study):
    _, table, _ = study
    nodes = table("nodes")
    assert nodes[["x_m", "y_m"]].to_numpy()[:5].tolist() == OFFICE["positions_m"]
    assert nodes["role"].tolist()[5:] == ["station", "neighbour", "neighbour_station", "neighbour_station"]
    # At 16 dBm, 46.7 dB + 30 log10(18 m) + 24 dB leaves -92 dBm. Behind one wall, 14 m leave -77 dBm.
    assert table("hidden_pairs")[["node", "other"]].to_numpy().tolist() == [[1, 2]]


def test_a_links_means_and_a_flows_throughput_are_those_of_the_tables(study):
    results, table, _ = study
    rows = results.table("links", point=0, repetition=0, src=1, dst=0)
    link = table("links").query("src == 1 and dst == 0").iloc[0]
    assert link[["snr_db", "attempts"]].tolist() == pytest.approx([rows["snr_db"].mean(), rows["attempts"].sum()])
    delivered = results.table("flows", point=0, kind="flow")["bytes_delivered"].to_numpy()
    rates_bps = 8 * delivered / results.table("runs", point=0)["time_s"].to_numpy()
    flows = table("flows").set_index("flow")
    assert flows.index.tolist() == ["#0 server to 5, video", "all neighbouring cells"]
    assert flows["delivered_bps"].iloc[0] == pytest.approx(rates_bps.mean())


def test_the_graph_is_the_ring_or_the_tree_and_a_star_has_none(study):
    graphs = {label: {*zip(own["src"], own["dst"], strict=True)} for label, own in study[1]("graph").groupby("label")}
    expected = {"gossip": [(1, 2), (2, 3), (3, 4), (4, 1)], "hierarchy": [(0, 1), (1, 2), (0, 3), (3, 4)]}
    assert graphs == {label: {*pairs, *((b, a) for a, b in pairs)} for label, pairs in expected.items()}


def test_a_hierarchys_critical_path_goes_down_two_hops_and_back(study):
    path = study[1]("critical_path").query("label == 'hierarchy' and round == 2")
    assert [*path["src"], path["dst"].iloc[-1]] == [0, 1, 2, 1, 0]
    assert path["begun_s"].to_numpy()[1:] == pytest.approx(path["ended_s"].to_numpy()[:-1])


@pytest.mark.parametrize("measure", ["consensus", "confidence"])
def test_a_curve_ends_at_the_mean_of_the_last_round(study, measure):
    results, table, _ = study
    curve = table("learning").query("label == 'gossip' and measure == @measure and against == 'time_s'")
    assert curve["value"].iloc[-1] == pytest.approx(results.table("rounds", point=1, round=4)[measure].mean())


def test_the_spread_over_workers_is_taken_within_each_run(study):
    results, table, _ = study
    losses = results.table("workers", point=0)["loss"].to_numpy().reshape(2, 4)
    row = table("fairness").query("point == 0 and measure == 'loss'").iloc[0]
    assert row[["deviation", "worst"]].tolist() == pytest.approx([np.std(losses, 1).mean(), losses.max(1).mean()])


def test_a_cellular_network_is_mapped_where_its_workers_stood(tmp_path):
    experiment = {"task.train": False, "network": {"kind": "cellular", "shadowing_db": 4}, "stop.rounds": 2}
    results = gradwave.run(experiment, tmp_path / "study", progress=False)
    write_report(Scope([results], Choices()), tmp_path)
    nodes, uplinks = pd.read_csv(tmp_path / "tables/nodes.csv")[1:], results.links.query("round == 1 and dst == 0")
    assert nodes.x_m.tolist() == pytest.approx(results.workers.x_m.tolist())
    assert np.hypot(nodes.x_m, nodes.y_m).tolist() == pytest.approx(uplinks.distance_m.tolist())
    assert {"cell", "links", "energy"} <= {path.stem for path in tmp_path.glob("figures/*.png")}
