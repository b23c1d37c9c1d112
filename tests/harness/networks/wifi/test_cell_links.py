"""Geometry, and what the nodes and the `links` table know of each link."""

import math

import numpy as np
import pytest

from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.networks.wifi.geometry import geometry_of
from gradwave.harness.support.seeds import Seeds
from support import settings_of, simulate
from wifi_support import MS, S, both_engines, cell, until, upload

A6 = {"standard": "802.11a", "rate_bps": 6e6}


def snr_db(distance_m, power_dbm=16):
    """At 5 GHz, against the noise in 20 MHz."""
    return power_dbm - 46.68 - 30 * math.log10(distance_m) + 93.97


def geometry(workers, repetition=0, **network):
    wifi = settings_of(network=network, workers={"count": workers}).network
    return geometry_of(wifi, workers, Seeds(1, repetition))


def rounds(workers, count=3, measure=None, **network):
    return simulate(
        task={"train": False},
        workers={"count": workers},
        algorithm={"kind": "fedavg"},
        messages={"size_bytes": 5000},
        network=network,
        measure=measure or {},
        stop={"rounds": count},
    )


def test_a_closed_room_costs_one_wall_in_every_direction_even_through_its_corners():
    corners = [[2, 2], [-2, 2], [-2, -2], [2, -2]]
    walls = [{"from_m": corners[k - 1], "to_m": corners[k], "loss_db": 7} for k in range(4)]
    outside = [[x, y] for x in (-5, 0, 5) for y in (-5, 0, 5) if x or y]
    room = geometry(9, positions_m=[[0, 0], [1, 1], *outside], walls=walls)
    assert room.extra_loss_db[0].tolist() == [0, 0, *[7] * 8]
    assert room.extra_loss_db[3, 8] == 14  # From one side of the room to the other.


def test_shadowing_is_normal_symmetric_and_kept_when_more_workers_join():
    few, many = (geometry(count, layout="disc", shadowing_db=6).extra_loss_db for count in (5, 100))
    draws = many[np.triu_indices(101, 1)]
    assert [draws.mean(), draws.std()] == pytest.approx([0, 6], abs=0.25)
    assert (many == many.T).all()
    assert (many[:6, :6] == few).all()
    assert (geometry(5, 1, layout="disc", shadowing_db=6).extra_loss_db != few).any()


@both_engines
@pytest.mark.parametrize("standard", ["802.11b", "802.11a", "802.11ax"])
def test_the_engine_measures_the_snr_that_the_geometry_gives(engine, standard):
    walls = [{"from_m": [2, -9], "to_m": [2, 9], "loss_db": 4}]
    network = {"standard": standard, "rate_control": "ideal", "layout": "ring", "radius_m": 6, "walls": walls}
    network |= {"shadowing_db": 3, "tx_power_dbm": [20, 5, 10, 15]}
    links = rounds(3, 1, engine=engine, **network).links
    assert len(links) == 6
    assert links["snr_db"].tolist() == pytest.approx(geometry(3, **network).snr_db(links.src, links.dst), abs=1e-6)


@both_engines
@pytest.mark.parametrize("network", [A6, {"standard": "802.11n", "rate_bps": 6.5e6, "access_point": True}])
def test_a_node_knows_a_link_only_once_it_has_used_it(engine, network):
    with cell(2, positions_m=[[0, 0], [10, 0], [0, 10]], tx_power_dbm=[6, 6], engine=engine, **network) as opened:
        until(opened, 300 * MS)
        assert opened.link(0, 1) is opened.link(1, 0) is None
        [outcome] = upload(opened, [1], 5000)
        at_server = opened.link(0, 1)
        assert (at_server.snr_db, at_server.rate_bps) == pytest.approx((snr_db(10, 6), network["rate_bps"]), abs=0.01)
        until(opened, outcome.time_ns + 2 * S)
        at_worker = opened.link(1, 0)
        assert at_worker.snr_db == pytest.approx(snr_db(10, 16), abs=0.01)  # Of the server's acknowledgement.
        assert [at_worker.age_s, opened.link(0, 1).age_s] == pytest.approx([2, 2], abs=0.01)
        assert opened.link(0, 2) is opened.link(2, 1) is None


@both_engines
def test_the_links_table_has_a_row_for_each_round_and_direction(engine):
    result = rounds(2, positions_m=[[1, 2], [4, 6], [1, 32]], standard="802.11a", rate_control="ideal", engine=engine)
    links, transfers = result.links, result.transfers
    pairs = [(0, 1), (0, 2), (1, 0), (2, 0)]
    assert list(zip(links["round"], links.src, links.dst, strict=True)) == [(k, *p) for k in (1, 2, 3) for p in pairs]
    assert links["distance_m"].tolist() == [5, 30] * 6
    assert links["attempts"].tolist() == transfers.groupby(["round", "src", "dst"])["attempts"].sum().tolist()
    assert (links["attempts"] - links["failures"] == 4).all()
    near_bps, far_bps = links["rate_bps"].tail(2)
    assert near_bps == 54e6 > far_bps
    assert result.workers[["x_m", "y_m"]].to_numpy().tolist() == [[4, 6], [1, 32]]


@both_engines
def test_a_dead_link_has_only_failures_and_no_snr(engine):
    with cell(positions_m=[[0, 0], [200, 0]], on_loss="drop", engine=engine, **A6) as opened:
        upload(opened, [1], 100)
        links = opened.tables()["links"]
    assert (links["attempts"], links["failures"], links["snr_db"], links["rate_bps"]) == ([7], [7], [None], [6e6])


@both_engines
def test_a_broadcast_counts_on_the_link_to_each_of_its_receivers(engine):
    with cell(3, positions_m=[[0, 0], [10, 0], [200, 0], [5, 0]], engine=engine, **A6) as opened:
        opened.send(Transfer(0, 0, (1, 2), 3000, broadcast=True))
        until(opened, S)
        links = opened.tables()["links"]
    assert (links["dst"], links["attempts"], links["failures"]) == ([1, 2], [3, 3], [0, 3])


@both_engines
@pytest.mark.parametrize(
    ("network", "reached"),
    [
        ({"rate_bps": 6e6}, {0, 1, 2}),
        ({"rate_bps": 54e6}, {1, 2}),
        ({"rate_control": "ideal"}, {0, 1, 2}),
        ({"rate_bps": 6e6, "tx_power_dbm": [16, -20, 16, 16]}, {0, 1}),  # Worker 2 hears, but is not heard.
        ({"rate_bps": 6e6, "access_point": True}, {0, 1, 2, 3}),
    ],
)
def test_a_workers_reach_is_whom_its_messages_get_to(engine, network, reached):
    positions_m = [[0, 0], [-40, 0], [-35, 0], [40, 0], [0, 200]]
    with cell(4, standard="802.11a", positions_m=positions_m, on_loss="drop", engine=engine, **network) as opened:
        assert opened.reach(1) == reached
        assert opened.reach(4) == {4}
        opened.send(Transfer(0, 1, (0, 2, 3, 4), 1000))
        until(opened, S)
        acknowledged = {dst for dst in (0, 2, 3, 4) if opened.link(1, dst) or opened.link(0, dst)}
    assert acknowledged == reached - {1}


@both_engines
def test_the_snr_follows_a_worker_that_walks(engine):
    network = {"engine": engine, "layout": "ring", "radius_m": 20, "speed_mps": 10, "downlink": "instant", **A6}
    run = {"task": {"train": False}, "workers": {"count": 1}, "messages": {"size_bytes": 100}}
    windows = {"window_s": 0.01, "close_early": False}
    links = simulate(**run, algorithm=windows, network=network, stop={"rounds": 300}).links
    assert links["distance_m"].diff().abs().max() <= 0.1 + 1e-9
    assert links["distance_m"].max() - links["distance_m"].min() > 3
    at_sending_m = links["distance_m"].shift(fill_value=20).clip(lower=1)
    assert links["snr_db"].tolist() == pytest.approx(at_sending_m.map(snr_db).tolist(), abs=0.05)


def test_links_are_kept_by_default_only_where_nodes_have_positions():
    assert not hasattr(rounds(1, 1), "links")
    assert len(rounds(1, 1, {"links": True}).links) == 2
    assert not hasattr(rounds(1, 1, {"links": False}, layout="ring"), "links")
