"""Each note names who is affected, and its advice, once followed, ends the note."""

import copy
import re

import pandas as pd
import pytest
from learning_support import INSTANT, blobs, one_weight_task
from torch import nn

import gradwave
from support import simulate

SLOW = {"count": 6, "sample_time_s": [1e-3] * 3 + [1.0] * 3}


def advised(table, *changes):
    """With each setting changed, which the run's notes must have named."""
    notes, table = simulate(**table).run.notes, copy.deepcopy(table)
    for key, value in changes:
        assert key in notes
        section, name = key.split(".")
        table.setdefault(section, {})[name] = value
    return notes, simulate(**table)


@pytest.mark.parametrize(
    ("algorithm", "stop", "changes"),
    [
        ({"kind": "fedavg", "deadline_s": 0.1}, {}, [("algorithm.deadline_s", 2)]),
        ({"kind": "fedprox", "work_s": 0.1}, {}, [("algorithm.work_s", 2)]),
        ({"kind": "windowed_gd", "window_s": 0.1}, {}, [("algorithm.window_s", 2)]),
        ({"kind": "gossip", "deadline_s": 0.1}, {}, [("algorithm.deadline_s", 2)]),
        ({"kind": "hierarchical", "deadline_s": 0.1, "groups": 1}, {}, [("algorithm.deadline_s", 2)]),
        ({"kind": "fedasync"}, {"rounds": 100}, [("stop.rounds", 900)]),
        ({"kind": "fedbuff", "buffer_size": 2}, {"time_s": 0.5}, [("stop.time_s", 1.5)]),
        ({"kind": "fedasync", "max_staleness": 5}, {"time_s": 1.5}, [("algorithm.max_staleness", 1000)]),
    ],
    ids=lambda value: value.get("kind", "") if isinstance(value, dict) else "",
)
def test_workers_that_are_always_late_are_named_with_the_limit_that_shuts_them_out(algorithm, stop, changes):
    table = {"task": {"train": False, "samples": 6}, "workers": SLOW, "algorithm": algorithm}
    network = {"kind": "links", "latency_s": 0.002}
    notes, after = advised(table | {"network": network, "stop": stop or {"rounds": 3}}, *changes)
    assert "Never entered the model: workers 4-6." in notes
    assert "Never entered" not in after.run.notes


@pytest.mark.parametrize(
    ("kind", "named"),
    [("fedavg", "worker 4"), ("allreduce", "worker 4"), ("gossip", "worker 4"), ("hierarchical", "workers 5, 6")],
)
def test_an_absent_worker_and_those_behind_it_are_named(kind, named):
    workers = {"count": 6, "absences": [{"worker": 4}]}
    run = simulate(
        task={"train": False}, workers=workers, algorithm={"kind": kind}, network=INSTANT, stop={"rounds": 2}
    ).run
    assert re.search(rf"(Never entered the model:|No update ever arrived from) {named}\b", run.notes)


def test_nobody_is_named_who_was_not_asked_or_whose_algorithm_does_not_report_its_uses():
    class Silent(gradwave.Algorithm):
        def server(self, node):
            node.send(None, node.workers, size_bytes=1, round=1)
            yield node.sleep(1)
            node.record(self.task.initial)

        def worker(self, node):
            yield node.recv()

    table = {"task": {"train": False}, "network": {"kind": "links", "rate_bps": 1e6}, "stop": {"time_s": 0.1}}
    for algorithm in ({"kind": "fedavg", "workers_per_round": 1}, {"kind": "allreduce"}):
        assert simulate(**table, algorithm=algorithm).run.notes == ""
    assert simulate(**table | {"stop": {"rounds": 1}}, algorithm={"kind": Silent}).run.notes == ""


@pytest.mark.parametrize(
    ("algorithm", "stop", "change"),
    [
        ({"window_s": 1e-4}, {"rounds": 2}, ("algorithm.window_s", 1)),
        ({"kind": "fedavg"}, {"time_s": 1e-3}, ("stop.time_s", 1)),
    ],
)
def test_a_model_that_was_never_updated_gets_the_setting_that_lets_it_be(algorithm, stop, change):
    table = {"task": {"train": False}, "algorithm": algorithm, "network": {"kind": "links", "rate_bps": 1e6}}
    notes, after = advised(table | {"stop": stop}, change)
    assert "never updated" in notes and "workers 1-10" in notes and after.run.notes == ""


@pytest.mark.parametrize(
    ("algorithm", "change"),
    [
        ({"kind": "fedavg", "learning_rate": 1e20}, ("algorithm.learning_rate", 0.1)),
        ({"kind": "windowed_gd", "learning_rate": 1e20}, ("algorithm.learning_rate", 0.1)),
        ({"kind": "fedavg", "server_learning_rate": 1e6}, ("algorithm.server_learning_rate", 1)),
    ],
)
def test_a_diverged_run_is_told_which_rate_to_lower(algorithm, change):
    table = {"task": one_weight_task([4.0, 8.0]), "workers": {"count": 2}, "algorithm": algorithm}
    notes, after = advised(table | {"network": INSTANT, "stop": {"rounds": 20}}, change)
    assert "diverged" in notes and after.run.notes == ""


@pytest.mark.parametrize("every", [0, 1])
def test_a_diverged_model_has_no_accuracy_or_metric_in_any_table(every):
    result = simulate(
        task={
            "model": "mlp",
            "samples": 100,
            "metrics": {"first": lambda outputs, _: outputs.argmax(1).float().mean()},
        },
        workers={"count": 2},
        algorithm={"kind": "fedavg", "learning_rate": 1e12},
        network=INSTANT,
        measure={"every": every, "workers": True},
        stop={"rounds": 3},
    )
    assert result.run.stop_reason == "diverged"
    for table in (result.runs, result.rounds.tail(1), result.workers):
        assert table[["accuracy", "first"]].isna().all(axis=None)


def test_cocoas_advice_gives_a_true_bound_and_a_whole_model():
    table = {"task": {"samples": 60}, "workers": {"count": 2}, "network": {"kind": "fading", "engine": "fast"}}
    table |= {"algorithm": {"kind": "cocoa", "sigma_max": 1, "gap": 0.1}, "stop": {"rule": "bound"}}
    notes, after = advised(table, ("algorithm.sigma_max", "measured"), ("messages.size_bytes", 2600))
    assert "size_bytes = 2600" in notes and after.run.notes == "" and after.run.gap <= 0.1
    table["algorithm"] = {"kind": "cocoa", "sigma_ratio": 0.01, "gap": 0.1}
    assert "in place of algorithm.sigma_ratio" in simulate(**table).run.notes


def test_multitask_is_told_how_to_wait_for_its_updates():
    table = {
        "task": {"train": False, "samples": 60, "shards": 2, "deadline_s": 1},
        "workers": {"count": 2, "sample_time_s": 0.02, "absences": [{"worker": 2, "from_s": 0.3, "to_s": 4}]},
        "algorithm": {"kind": "multitask"},
        "network": {"kind": "links", "rate_bps": 1e7},
        "stop": {"rounds": 1},
    }
    notes, after = advised(table, ("algorithm.timeout_factor", 10))
    assert "Never entered the model: worker 2." in notes and after.run.notes == ""


def test_gossips_advice_joins_its_graph():
    def notes(graph, spacing_m=40, **radio):
        places_m = [[0, 5], *([spacing_m * place, 0] for place in range(4))]
        network = {"engine": "fast", "standard": "802.11a", "rate_bps": 6e6, "access_point": False, "transport": "udp"}
        table = {"task": {"train": False}, "workers": {"count": 4}, "stop": {"rounds": 1}}
        network |= {"positions_m": places_m, **radio}
        return simulate(**table, algorithm={"kind": "gossip", "graph": graph}, network=network).run.notes

    assert 'Use algorithm.graph = "range"' in notes("ring") and "cannot reach" not in notes("range")
    assert "closer together, or raise their transmit power" in notes("range", 200)
    assert "not connected" not in notes("range") + notes("range", 200, tx_power_dbm=40)


@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_frozen_parameter_that_changes_is_noted_until_it_is_a_buffer(is_buffer):
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(5, 3)
            calls = nn.Parameter(self.bias.detach()[:1] * 0, requires_grad=False)
            self.register_buffer("calls", calls.data) if is_buffer else self.register_parameter("calls", calls)

        def forward(self, inputs):
            self.calls.add_(1)
            return super().forward(inputs)

    run = simulate(task={"dataset": blobs(), "model": Counting}, network=INSTANT, stop={"rounds": 1}).run
    assert ("Register it as a buffer" in run.notes) != is_buffer


def test_the_advice_on_a_tables_columns_can_be_followed():
    frame = pd.DataFrame({"site_id": [7, 9, 7, 3] * 5, "x": range(20), "label": ["a", "b"] * 10})
    notes, after = advised(
        {"task": {"dataset": frame}, "network": INSTANT, "stop": {"rounds": 1}}, ("task.drop", ["site_id"])
    )
    assert "only identifies" in notes and "only identifies" not in after.run.notes


def test_na_among_words_is_a_class_until_it_is_left_empty(tmp_path):
    def run(gap):
        rows = [f"{x},{('north', 'south', gap)[x % 3]}" for x in range(30)]
        (file := tmp_path / f"table{gap}.csv").write_text("\n".join(["x,label", *rows]))
        return simulate(task={"dataset": str(file), "missing": "drop"}, network=INSTANT, stop={"rounds": 1}).run

    assert "of 3 classes" in (notes := run("NA").notes) and "leave a missing one empty" in notes
    assert "of 2 classes" in (notes := run("").notes) and "is a value" not in notes


def test_a_lower_consensus_step_keeps_compressed_gossip_from_diverging():
    table = {"task": {"samples": 80, "model": "mlp"}, "workers": {"count": 4}, "messages": {"codec": "topk"}}
    table |= {"algorithm": {"kind": "gossip", "consensus_step": 1}, "measure": {"every": 50}}
    table |= {"network": INSTANT, "stop": {"rounds": 200}}
    notes, after = advised(table, ("algorithm.consensus_step", 0.1))
    assert "diverged" in notes and after.run.notes == "" and after.run.accuracy > 0.6
