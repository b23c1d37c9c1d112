"""Workers that come and go: how that is given, what each network makes of it, and what the algorithms do."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_support import INSTANT, blobs

import gradwave
from gradwave.harness.settings.absences import periods_by_worker
from gradwave.harness.support.errors import InputError
from support import ROOT, settings_of, simulate

NETWORKS = {
    "links": {"kind": "links", "rate_bps": 8e6},
    "wifi-ns3": {"standard": "802.11a", "transport": "tcp"},
    "wifi-fast": {"standard": "802.11a", "transport": "tcp", "engine": "fast"},
    "fading-ns3": {"kind": "fading"},
    "fading-fast": {"kind": "fading", "engine": "fast"},
    "cellular": {"kind": "cellular"},
    "ip": {"kind": "ip", "scenario": f"{ROOT}/tests/ns3_scripts/ip/scenarios.py:wired"},
}


def run(absences, network=INSTANT, rounds=3, count=3, repetition=0, size_bytes=20_000, stop=None, **algorithm):
    """Each worker computes for one second."""
    return simulate(
        repetition,
        task={"dataset": blobs(count * 10), "train": False},
        workers={"count": count, "sample_time_s": 0.1, "absences": absences},
        algorithm={"kind": "fedavg"} | algorithm,
        messages={"size_bytes": size_bytes},
        network=network,
        stop=stop or {"rounds": rounds},
    )


def used(result):
    updates = result.transfers.query("purpose == 'update' and used_s.notna()")
    return updates.groupby("round").src.apply(sorted).tolist()


@pytest.mark.parametrize("name", NETWORKS)
def test_one_that_leaves_drops_out_and_is_not_chosen_until_it_returns(name):
    result = run([{"worker": 2, "from_s": 0.5, "to_s": 1.9}], NETWORKS[name])
    assert used(result) == [[1, 3], [1, 3], [1, 2, 3]]
    assert (result.rounds.sampled.tolist(), result.rounds.dropouts.tolist()) == ([3, 2, 3], [1, 0, 0])
    assert result.rounds.time_s[0] < 1.5 and 1 < result.workers.compute_s[1] <= 1.5


class Persistent(gradwave.Algorithm):
    def server(self, node):
        yield node.sleep(0.5)
        yield node.send(None, [1, 2], size_bytes=1000, round=1).done()
        yield node.recv()
        node.record(self.task.initial)

    def worker(self, node):
        if node.id == 1:
            node.send(None, size_bytes=100_000, round=1)
        yield from ()


@pytest.mark.parametrize("name", ["links", "fading-ns3", "fading-fast", "cellular", "ip"])
def test_an_absent_workers_message_waits_for_its_return_and_one_to_it_is_lost(name):
    result = run([{"worker": 1, "from_s": 0.005, "to_s": 2}], NETWORKS[name], 1, kind=Persistent)
    transfers = result.transfers.set_index(["src", "dst"])
    assert transfers.outcome.to_dict() == {(1, 0): "delivered", (0, 1): "lost", (0, 2): "delivered"}
    assert 2 < transfers.delivered_s[1, 0] < 3


@settings(max_examples=25)
@given(
    kind=st.sampled_from(["fedavg", "fedprox", "fedasync", "fedbuff"]),
    name=st.sampled_from(["links", "wifi-fast", "fading-fast", "cellular"]),
    means_s=st.tuples(st.sampled_from([1.0, 3.0]), st.sampled_from([0.01, 0.3, 5.0])),
    repetition=st.integers(0, 99),
)
def test_an_update_is_used_only_if_its_worker_stayed_throughout(kind, name, means_s, repetition):
    generator = np.random.default_rng(repetition)
    times_s = generator.exponential(means_s, (3, 12, 2)).reshape(3, -1).cumsum(axis=1).reshape(3, 12, 2).round(9)
    absences = [
        {"worker": worker, "from_s": from_s, "to_s": to_s}
        for worker, periods in enumerate(times_s.tolist(), 1)
        for from_s, to_s in periods
    ]
    options = {"work_s": 0.9, "deadline_s": 2} if kind == "fedprox" else {}
    result = run(absences, NETWORKS[name], 8, repetition=repetition, size_bytes=100_000, kind=kind, **options)
    assert result.run.stop_reason == "rounds"
    models = result.transfers.query("purpose == 'model'")
    for model in models.itertuples():
        assert not any(from_s < model.sent_s < to_s for from_s, to_s in times_s[model.dst - 1])
    for update in result.transfers.query("purpose == 'update' and used_s.notna()").itertuples():
        began_s = models[(models.dst == update.src) & (models.sent_s < update.sent_s)].sent_s.max()
        assert not any(began_s < from_s < update.delivered_s for from_s, _ in times_s[update.src - 1])


@pytest.mark.parametrize("deadline", [{}, {"deadline_s": 3}])
def test_aggregation_over_the_air_goes_on_without_a_dropout(deadline):
    result = run([{"worker": 2, "from_s": 0.5}], {"kind": "cellular", "access": "over_the_air"}, 2, **deadline)
    assert used(result) == [[1, 3], [1, 3]]


def first_two(seen):
    return [own.worker for own in seen.workers[: seen.count]]


@pytest.mark.parametrize(
    "selection", ["uniform", "best_link", "oort", "fedcs", "round_robin", "proportional_fair", first_two]
)
def test_every_selection_fills_its_round_from_those_present(selection):
    absences = [{"worker": 1, "from_s": 0}, {"worker": 3, "from_s": 0}]
    result = run(absences, NETWORKS["links"], 4, 5, selection=selection, workers_per_round=2, deadline_s=5)
    assert result.rounds.received.tolist() == [2] * 4 and not {1, 3} & set(result.transfers.dst)
    assert "workers 1, 3. They were absent" in result.run.notes


@pytest.mark.parametrize("kind", ["fedavg", "fedasync"])
def test_with_nobody_present_the_server_waits(kind):
    result = run([{"worker": 1, "to_s": 500}], count=1, rounds=1, kind=kind)
    assert (result.run.updates, result.run.time_s) == (1, 501)


class Counting(gradwave.Algorithm):
    def server(self, node):
        while True:
            node.record(self.task.initial, present=len(node.present), first=int(node.is_present(1)))
            yield node.sleep(self.options["every_s"])

    def worker(self, node):
        yield from ()


def test_random_absences_have_their_means_from_the_start_and_are_the_same_on_any_network():
    means = {"mean_present_s": 30, "mean_absent_s": 10}
    crowd = run(means, count=1000, kind=Counting, options={"every_s": 10}).rounds.present
    assert crowd.tolist() == pytest.approx([750] * 3, abs=4 * math.sqrt(1000 * 0.75 * 0.25))
    one, again = (
        run(means, network, 4000, 1, kind=Counting, options={"every_s": 2}).rounds["first"]
        for network in (INSTANT, NETWORKS["fading-fast"])
    )
    assert one.tolist() == again.tolist()
    # Sampled every 2 s, a two-state Markov chain leaves with this chance at each step.
    leaving = 0.25 * -math.expm1(-2 * (1 / 30 + 1 / 10))
    assert (one.diff() < 0).sum() == pytest.approx(4000 * 0.75 * leaving, rel=0.2)


class Stuck(Counting):
    def server(self, node):
        yield node.recv()


@pytest.mark.parametrize(("kind", "words"), [(Stuck, "waits for a message"), ("fedasync", "always leave")])
def test_random_absences_do_not_keep_a_hopeless_run_alive(kind, words):
    result = run({"mean_present_s": 0.01, "mean_absent_s": 0.01}, kind=kind)
    assert result.run.stop_reason == "stalled" and result.run.time_s < 10 and words in result.run.notes


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("worker,from_s,to_s\n2,0.5,1.5\n1,7,\n", "utf-8"),
        ("Worker, from_s, to_s\r\n\r\n2, 0.5, 1\r\n2, 1, 1.5\r\n1, 7, inf\r\n,,\r\n", "utf-8-sig"),
        ('"to_s";"phone";"from_s";"worker"\n1.5;"a;b";0.5;2.0\n;c;7;1\n', "utf-16"),
        ("# No header.\n2\t0.5\t1.5\n1\t7\n", "utf-8"),
        ("Away, in May\n\nworker;from_s;to_s\n1;7;\n2;0,5;1,5\n", "utf-8"),
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "AWAY.CSV").write_bytes(text.encode(encoding))
    checked = settings_of(workers={"absences": str(tmp_path / "AWAY.CSV")})
    assert periods_by_worker(checked.workers.absences) == {1: [(7, math.inf)], 2: [(0.5, 1.5)]}
    assert settings_of(**checked.stored()) == checked


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("", "there is nothing"),
        ("worker,start,end\n1,2,3", "no column is named from_s"),
        ("worker,from_s,to_s\n0,2,3", "line 2 has the worker 0; workers are counted from 1"),
        ("worker,from_s,to_s\n11,2,3", "there is no worker 11 among 10"),
        ("worker,from_s,to_s\n\n1,3,2", "line 3 is '1,3,2'"),
        ("worker,from_s,to_s\n1,nan,2", "line 2"),
        ("worker;from_s;to_s\n1;0;1,500", "decimal points"),
        ("worker,from_s,to_s\n1,0,5,2,5", "decimal points"),
        ({"mean_present_s": 5}, "mean_absent_s: is missing"),
        ({"worker": 1}, "put brackets around it"),
        ([{"worker": 1, "from_s": -1}], "[0].from_s: -1 is below"),
        (7, "give a list"),
    ],
)
def test_bad_absences_are_refused_by_name(tmp_path, given, words):
    if isinstance(given, str):
        (tmp_path / "away.csv").write_text(given)
    with pytest.raises(InputError, match=f"workers.absences.*{re.escape(words)}"):
        settings_of(workers={"absences": str(tmp_path / "away.csv") if isinstance(given, str) else given})
