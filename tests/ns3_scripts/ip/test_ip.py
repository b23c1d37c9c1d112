"""`network.kind = "ip"`, on topologies built with ns-3's stock bindings."""

import re
from pathlib import Path

import pytest

from gradwave import InputError
from support import ROOT, settings_of, simulate

SCENARIOS = Path(__file__).with_name("scenarios.py")


def rounds(network, size_bytes, workers=2, count=1, algorithm="fedavg"):
    return simulate(
        task={"train": False},
        workers={"count": workers, "sample_time_s": 0},
        algorithm={"kind": algorithm},
        messages={"size_bytes": size_bytes},
        network=network,
        stop={"rounds": count},
    )


def wired(options=None, **network):
    return {"kind": "ip", "scenario": f"{SCENARIOS}:wired", "scenario_options": options or {}, **network}


def test_datagrams_cross_two_wires_in_the_time_of_store_and_forward():
    [download, upload] = rounds(wired(transport="udp"), 12_500, workers=1).transfers.itertuples()
    frame_s = 8 * (1250 + 8 + 20 + 2) / 8e6  # With the headers of UDP, IP and PPP.
    assert download.delivered_s == pytest.approx(11 * frame_s + 2e-3, abs=1e-7)
    assert upload.delivered_s == pytest.approx(2 * download.delivered_s, abs=1e-7)


def test_tcp_fills_a_wire_and_the_books_hold_whole_messages_alone():
    results = rounds(wired(), 1_000_000, workers=1)
    assert results.run.time_s == pytest.approx(2 * (1250 + 32 + 20 + 2) / 1250, rel=0.03)
    [worker] = results.workers.itertuples()
    assert (worker.bytes_offered, worker.bytes_delivered, worker.bytes_queued) == (1_000_000, 1_000_000, 0)
    assert results.workers.packets_offered.isna().all()
    assert results.transfers[["attempts", "queue_s", "contention_s", "air_s", "transport_s"]].isna().all(axis=None)
    assert "empty" in results.run.notes


def test_no_buffer_holds_back_a_long_path():
    results = rounds(wired({"rate": "1Gbps", "delay": "25ms"}), 3_000_000, workers=1, count=2)
    # Once the window has grown, a message is one flight: 50 ms on the way, and 25 ms to send it.
    assert results.rounds.time_s.diff().iloc[-1] == pytest.approx(2 * (0.05 + 0.025), rel=0.03)


def test_a_burst_of_datagrams_that_overflows_a_queue_is_named_and_pacing_mends_it():
    burst, paced = (rounds(wired(transport="udp", **own), 600_000) for own in ({}, {"send_rate_bps": 7e6}))
    assert "lost" in set(burst.transfers.outcome) and "network.send_rate_bps" in burst.run.notes
    assert set(paced.transfers.outcome) == {"delivered"}


def test_datagrams_that_outlast_the_timeout_are_named():
    results = rounds(wired({"delay": "600ms"}, transport="udp"), 100, count=2)
    assert "only after network.timeout_s" in results.run.notes


@pytest.mark.parametrize("transport", ["tcp", "udp"])
@pytest.mark.parametrize(
    ("options", "words", "received"),
    [
        ({"routes": False}, "no route from the server to worker 1", 0),
        ({"dead_end": True}, "node with id 3 had no route to worker 2", 1),
    ],
)
def test_a_missing_route_is_named_and_the_run_ends(transport, options, words, received):
    results = rounds(wired(options, transport=transport), 5000)
    assert results.rounds.received.tolist() == [received]
    assert words in results.run.notes


@pytest.mark.parametrize(
    ("options", "words"),
    [({"addressed": False}, "no IPv4 address for worker 2"), ({"nodes_given": 2}, "returned 2 nodes; return 3")],
)
def test_a_scenario_that_cannot_carry_messages_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        rounds(wired(options), 100)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"network": {"kind": "ip"}}, "network.scenario: is missing"),
        ({"network": wired(send_rate_bps=1e6)}, "network.send_rate_bps: not available"),
        ({"network": wired(), "algorithm": {"kind": "gossip", "broadcast": True}}, "algorithm.broadcast: not avail"),
    ],
)
def test_what_sockets_cannot_do_is_refused_by_name(table, words):
    with pytest.raises(InputError, match=words):
        settings_of(**table)


def test_a_wifi_cell_built_as_a_scenario_agrees_with_the_built_in_one():
    cell = {"standard": "802.11ac", "access_point": True, "rate_control": "ideal", "layout": "ring", "transport": "tcp"}
    own = {"kind": "ip", "scenario": f"{SCENARIOS}:wifi_cell"}
    expected_s, got_s = (rounds(network, 300_000, workers=3, count=4).run.time_s for network in (cell, own))
    assert got_s == pytest.approx(expected_s, rel=0.05)


@pytest.mark.parametrize(
    ("example", "algorithm", "workers"), [("lte", "fedavg", 2), ("mesh", "fedavg", 3), ("backhaul", "hierarchical", 4)]
)
def test_the_example_scenarios_deliver_every_message(example, algorithm, workers):
    network = {"kind": "ip", "scenario": f"{ROOT}/examples/{example}.py:build"}
    results = rounds(network, 20_000, workers, algorithm=algorithm)
    assert results.rounds.received.tolist() == [workers]
    assert set(results.transfers.outcome) == {"delivered"}


def test_a_short_warm_up_spoils_only_the_first_round_and_the_length_advised_is_enough():
    network = {"kind": "ip", "scenario": f"{ROOT}/examples/backhaul.py:build", "transport": "udp"}
    cold = rounds(network | {"warm_up_s": 0.01}, 20_000, workers=4, count=3)
    assert cold.rounds.received.tolist() == [2, 4, 4]  # Workers 1 and 3 are the access points.
    assert "too short for workers 2, 4" in cold.run.notes and "Pace" not in cold.run.notes
    warm = rounds(network | {"warm_up_s": float(re.search(r"warm_up_s = (\d+)", cold.run.notes)[1])}, 20_000, workers=4)
    assert warm.rounds.received.tolist() == [4] and "warm" not in warm.run.notes
