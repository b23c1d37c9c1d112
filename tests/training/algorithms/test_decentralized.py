"""Gossip, all-reduce and hierarchies, against FedAvg, against formulas, and under loss."""

import gc
import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gradwave
from gradwave import InputError
from support import settings_of, simulate

INSTANT = {"kind": "links"}
SMALL = {"classes": [3, 8], "samples": 120}
KINDS = ["gossip", "allreduce", "hierarchical"]
TIMING = {"task": {"train": False}, "measure": {"every": 0}}


def run(algorithm, workers=6, network=INSTANT, rounds=3, **table):
    workers = {"count": workers, "sample_time_s": 0} if isinstance(workers, int) else workers
    algorithm = {"kind": algorithm} if isinstance(algorithm, str) else algorithm
    table = {"task": SMALL, "stop": {"rounds": rounds}} | table
    return simulate(algorithm=algorithm, workers=workers, network=network, **table)


def normalized():
    return torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 5), torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 2)
    )


@pytest.mark.parametrize(
    ("algorithm", "partition"),
    [
        ({"kind": "gossip", "graph": "full"}, "iid"),
        ({"kind": "gossip", "graph": "range", "broadcast": True}, "iid"),
        ({"kind": "allreduce"}, {"sizes": [5, 10, 15, 20, 30, 40]}),
        ({"kind": "hierarchical", "groups": [[4, 1, 2], [6], [3, 5]]}, {"sizes": [5, 10, 15, 20, 30, 40]}),
    ],
)
def test_on_an_instant_network_they_give_fedavgs_weights(algorithm, partition):
    task, local = SMALL | {"model": normalized, "partition": partition}, {"epochs": 2, "batch_size": 20}
    expected, got = run({"kind": "fedavg", **local}, task=task), run(algorithm | local, task=task)
    torch.testing.assert_close(got.weights, expected.weights, atol=1e-5, rtol=1e-4)
    assert got.rounds.loss.tolist() == pytest.approx(expected.rounds.loss.tolist(), rel=1e-4)
    if algorithm["kind"] != "hierarchical":
        assert got.rounds.consensus.max() < 1e-10


def test_one_groups_local_rounds_are_rounds_of_fedavg():
    expected = run("fedavg", rounds=6)
    got = run({"kind": "hierarchical", "groups": 1, "local_rounds": 3}, rounds=2)
    torch.testing.assert_close(got.weights, expected.weights)


def only_at_first(round):
    return float(round == 1)


@pytest.mark.parametrize("count", [5, 8])
def test_without_training_disagreement_on_a_ring_decays_at_the_second_eigenvalue(count):
    task = {"samples": 400, "partition": "shards"}
    consensus = run({"kind": "gossip", "schedule": only_at_first}, count, rounds=14, task=task).rounds.consensus
    decay = math.sqrt(consensus.iloc[-1] / consensus.iloc[-2])
    assert decay == pytest.approx(1 - 2 / 3 * (1 - math.cos(2 * math.pi / count)), rel=1e-3)


def test_gossip_is_the_metropolis_matrix_times_the_trained_models():
    edges = [[1, 2], [1, 3], [1, 4], [4, 5]]

    class Local(gradwave.Algorithm):
        def server(self, node):
            mixing = np.zeros((5, 5))
            degrees = np.bincount(np.ravel(edges))
            for one, other in edges:
                mixing[one - 1, other - 1] = mixing[other - 1, one - 1] = 1 / (1 + max(degrees[[one, other]]))
            mixing = torch.tensor(mixing + np.diag(1 - mixing.sum(axis=1)), dtype=torch.float32)
            held = self.task.initial.repeat(5, 1)
            for round in (1, 2, 3):
                held = mixing @ torch.stack([own + self.train(k, own, round)[1] for k, own in enumerate(held, 1)])
                spread = (held - held.mean(dim=0)).square().sum(dim=1).mean()
                self.record_models(node, held, by_hand=spread)
            yield from ()

        def worker(self, node):
            yield from ()

    expected, got = run({"kind": Local}, 5).rounds, run({"kind": "gossip", "graph": edges}, 5).rounds
    assert expected.consensus.tolist() == pytest.approx(expected.by_hand.tolist(), rel=1e-4)
    assert got.consensus.tolist() == pytest.approx(expected.by_hand.tolist(), rel=1e-3)
    assert got.loss.tolist() == pytest.approx(expected.loss.tolist(), rel=1e-5)


@pytest.mark.parametrize("count", [2, 5, 10])
@pytest.mark.parametrize("shared", [False, True])
def test_all_reduce_takes_the_time_of_the_formula(count, shared):
    network = {"kind": "links", "capacity_bps" if shared else "rate_bps": 8e6}
    took_s = run("allreduce", count, network, 1, messages={"size_bytes": 1_000_000}, **TIMING).run.time_s
    assert took_s == pytest.approx(2 * (count - 1) / count * (count if shared else 1), rel=1e-4)


@pytest.mark.parametrize(("broadcast", "copies"), [(False, 8), (True, 4)])
def test_a_round_of_gossip_on_a_ring_puts_each_model_on_a_shared_medium_twice_or_once(broadcast, copies):
    network = {"kind": "links", "capacity_bps": 8e6}
    results = run({"kind": "gossip", "broadcast": broadcast}, 4, network, 1, messages={"size_bytes": 10**6}, **TIMING)
    assert results.run.time_s == pytest.approx(copies)
    assert len(results.transfers) == 8 and 0 not in {*results.transfers.src, *results.transfers.dst}


def test_a_hierarchy_sends_one_model_to_the_server_for_each_group():
    transfers = run({"kind": "hierarchical", "groups": 2, "local_rounds": 2}, rounds=1, **TIMING).transfers
    counts = transfers.groupby(["src", "dst"]).size().to_dict()
    within = {pair: 2 for head, id in [(1, 2), (1, 3), (4, 5), (4, 6)] for pair in [(head, id), (id, head)]}
    assert counts == within | dict.fromkeys([(0, 1), (0, 4), (1, 0), (4, 0)], 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("messages", "share"), [({"codec": "int8"}, 0.3), ({"codec": "topk", "topk_fraction": 0.1}, 0.25)]
)
def test_a_codec_shrinks_the_updates_and_they_still_learn(kind, messages, share):
    plain, coded = (run(kind, 4, rounds=20, task={"samples": 400}, messages=own) for own in ({}, messages))
    sizes = [results.transfers.query("purpose == 'update'").size_bytes.sum() for results in (plain, coded)]
    assert sizes[1] < share * sizes[0]
    assert coded.run.loss == pytest.approx(plain.run.loss, rel=0.15)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(st.lists(st.tuples(st.floats(0, 0.1), st.floats(0.001, 0.1) | st.none()), min_size=1, max_size=2))
def test_they_go_on_whenever_workers_leave(kind, spells):
    absences = [
        {"worker": 2 + index, "from_s": from_s} | ({"to_s": from_s + length_s} if length_s else {})
        for index, (from_s, length_s) in enumerate(spells)
    ]
    workers = {"count": 6, "sample_time_s": 1e-4, "absences": absences}
    results = run(kind, workers, {"kind": "links", "rate_bps": 2e5}, rounds=8)
    assert (results.run.stop_reason, results.run.updates) == ("rounds", 8)
    assert results.run.loss < results.rounds.loss[0]


def test_a_worker_that_returns_to_the_ring_is_sent_the_model():
    workers = {"count": 4, "sample_time_s": 0.01, "absences": [{"worker": 3, "to_s": 0.5}]}
    results = run("allreduce", workers, {"kind": "links", "rate_bps": 1e6}, rounds=4)
    assert results.rounds.received.tolist() == [3, 3, 4, 4]
    assert results.rounds.consensus[1] > 0 and results.rounds.consensus[2] == 0
    assert "worker 3" in results.run.notes


def test_a_neighbour_that_missed_a_compressed_change_is_sent_the_whole_copy():
    workers = {"count": 3, "sample_time_s": 0.01, "absences": [{"worker": 3, "from_s": 0.5, "to_s": 1}]}
    results = run("gossip", workers, rounds=4, messages={"codec": "int8"})
    sizes = results.transfers.query("src == 1 and dst == 3").size_bytes.tolist()
    assert sizes[0] == sizes[1] == sizes[3] < sizes[2] == 4 * 65


def test_with_a_deadline_gossip_does_not_wait_for_a_straggler():
    workers = {"count": 4, "sample_time_s": [0.001, 0.001, 0.001, 1]}
    rounds = run({"kind": "gossip", "deadline_s": 0.5}, workers).rounds
    assert rounds.time_s.tolist() == [0.5, 1, 1.5]
    assert (rounds.received.tolist(), rounds.expected.tolist()) == ([6] * 3, [8] * 3)


@pytest.mark.parametrize("kind", ["allreduce", "hierarchical"])
def test_with_everyone_gone_they_end_with_the_reason(kind):
    workers = {"count": 2, "absences": [{"worker": 1}, {"worker": 2}]}
    ended = run(kind, workers, stop={"rounds": 1000, "stall_s": 5}).run
    assert ended.stop_reason == "stalled" and "stop.stall_s" in ended.notes


def test_gossip_holds_no_more_than_each_workers_model_and_those_in_flight(tmp_path):
    counted = tmp_path / "count"

    def counting(round):
        if round == 3 and not counted.exists():
            held = (tensor for tensor in gc.get_objects() if type(tensor) is torch.Tensor)
            counted.write_text(str(len({tensor.data_ptr() for tensor in held if tensor.shape == (65 * 7,)})))
        return 1.0

    run({"kind": "gossip", "schedule": counting}, 40, task={"classes": [*range(7)], "samples": 80})
    assert 40 <= int(counted.read_text()) <= 2 * 40 + 5


@pytest.mark.parametrize(
    ("algorithm", "table", "words"),
    [
        ({"kind": "gossip", "graph": [[1, 2], [3, 4]]}, {}, "algorithm.graph: it is not connected.*workers 3, 4"),
        ({"kind": "gossip", "graph": [[1, 5]]}, {}, "algorithm.graph: there is no worker 5"),
        ({"kind": "gossip", "graph": [[0, 1]]}, {}, "algorithm.graph: an edge is two different workers"),
        ({"kind": "gossip", "graph": "rnig"}, {}, "did you mean 'ring'"),
        ({"kind": "gossip"}, {"network": {"kind": "fading"}}, '"gossip" is not available with network.kind = "fading"'),
        ({"kind": "allreduce"}, {"messages": {"model_codec": "int8"}}, "messages.model_codec"),
        ({"kind": "hierarchical", "groups": [[1, 2], [2, 3, 4]]}, {}, "worker 2 is listed 2 times"),
        ({"kind": "hierarchical", "groups": [[1, 2], [4]]}, {}, "worker 3 is listed 0 times"),
        ({"kind": "hierarchical", "groups": 5}, {}, "algorithm.groups: 5 is more than the 4 workers"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(algorithm, table, words):
    with pytest.raises(InputError, match=words):
        settings_of(algorithm=algorithm, workers={"count": 4}, **{"network": INSTANT} | table)


@pytest.mark.parametrize("engine", ["fast", "ns3"])
def test_on_wifi_the_range_graph_follows_the_radio_and_its_gaps_are_named(engine):
    def gossip(graph, last_m):
        # At 6 Mb/s, 802.11a reaches 51 m.
        places_m = [[0, 5], [0, 0], [40, 0], [80, 0], [last_m, 0]]
        return simulate(
            task={"train": False},
            workers={"count": 4},
            algorithm={"kind": "gossip", "graph": graph},
            network={"engine": engine, "standard": "802.11a", "rate_bps": 6e6, "positions_m": places_m},
            stop={"rounds": 2},
        )

    line, cut, ring = gossip("range", 120), gossip("range", 200), gossip("ring", 120)
    assert set(zip(line.transfers.src, line.transfers.dst, strict=True)) == {
        *itertools.pairwise([1, 2, 3, 4]),
        *itertools.pairwise([4, 3, 2, 1]),
    }
    assert line.rounds.received.tolist() == ring.rounds.received.tolist() == [6, 6]
    assert "not connected" in cut.run.notes and "worker 4" in cut.run.notes and "not connected" not in line.run.notes
    assert "Worker 1 cannot reach its neighbour 4" in ring.run.notes
