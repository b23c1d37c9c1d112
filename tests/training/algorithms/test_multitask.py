"""Several tasks on one set of workers: timelines by hand, the weights of halted workers, and the schemes."""

import re

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.experiment.points import read_experiment
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.runs.simulation import simulate as simulate_settings
from gradwave.training.algorithms.multitask.jobs import Job
from support import settings_of, shared, simulate

INSTANT = {"kind": "links"}
TWO_TASKS = [
    {"name": "a", "samples": 400, "shards": 8, "deadline_s": 1.5},
    {
        "name": "b",
        "samples": 600,
        "shards": 6,
        "epochs": 2,
        "deadline_s": 3,
        "model": "mlp",
        "classes": [1, 2, 3, 4, 5],
    },
]
SCHEMES = ("med", "mmtt-ideal", "mmtt-uncertain", "med-shared")
FICKLE = {"states": [{"name": "quick", "sample_time_s": 1e-3}, {"name": "slow", "sample_time_s": 4e-3}]}


def multitask(algorithm=None, **table):
    defaults = {"network": INSTANT, "task": {"train": False}}
    return simulate(**defaults | table, algorithm={"kind": "multitask", **(algorithm or {})})


def updates(result):
    return result.transfers[result.transfers.purpose == "update"]


def preset(*overrides, repetition=0):
    table = read_experiment("multitask", ["task.train=false", *overrides]).points[0].settings.stored()
    return simulate(repetition, **table)


def test_on_independent_links_a_cycle_takes_what_eq_1_says():
    result = multitask(
        {"price": [1, 3]},
        task={"train": False, "samples": 900, "shards": 9, "epochs": 2, "sample_bytes": 10},
        workers={"count": 2, "sample_time_s": [0.005, 0.015]},
        messages={"size_bytes": 500},
        network={"kind": "links", "rate_bps": 8000},
    )
    # Models take 1 s in all, and a shard 1 s to send and 1 s or 3 s to train: 6 and 3 shards both take 13 s.
    assert updates(result).sort_values(["round", "src"]).shards.tolist() == [6, 3] * 5
    assert result.rounds.time_s.tolist() == pytest.approx([13, 26, 39, 52, 65])
    metrics = ["training_time_s", "predicted_s", "satisfaction", "drop_rate", "occupancy", "price"]
    assert result.run[metrics].tolist() == pytest.approx([13, 13, 1, 0, 1, 15])
    first = result.transfers.query("round == 1 and (src == 1 or dst == 1)")
    assert first[["purpose", "size_bytes"]].values.tolist() == [["model", 500], ["data", 6000], ["update", 500]]
    assert result.workers.samples.tolist() == [3000, 1500]


def halting(algorithm=None, **task):
    """Two workers that each need 400 samples' time: 0.4 s and 1 s."""
    return multitask(
        {"best_effort": True, "min_shards": 4, "batch_size": 25, "halt_batches": 2, "optimizer": "sgd"}
        | (algorithm or {}),
        task={"samples": 800, "shards": 8, "deadline_s": 0.55, "learning_rate": 0.5, **task},
        workers={"count": 2, "sample_time_s": [1e-3, 2.5e-3]},
        stop={"rounds": 1},
    )


def test_a_worker_halts_at_its_first_check_after_the_deadline():
    result = halting(train=False)
    # The slow one has done 220 samples at the deadline, and looks up every 50.
    assert updates(result).samples_trained.tolist() == [400, 250]
    metrics = ["training_time_s", "satisfaction", "drop_rate", "occupancy"]
    assert result.run[metrics].tolist() == pytest.approx([0.625, 0, 150 / 800, (0.4 + 0.625) / 2 / 0.625])
    assert halting({"halt_batches": 0}, train=False).run[metrics].tolist() == pytest.approx([1, 0, 0, 0.7])


def test_a_halted_workers_weight_is_the_samples_that_it_trained_on():
    def mean_output(outputs, targets):
        return outputs.mean()

    def constant_input():
        return torch.ones(800, 1), torch.arange(800) % 2

    # Every step lowers the one weight by exactly the learning rate, so a model tells how many it has taken.
    result = halting(dataset=constant_input, loss=mean_output, test_fraction=0.0, scale="none")
    assert result.weights["weight"].item() == pytest.approx(-0.5 * (400 * 16 + 250 * 10) / 650)


def test_one_full_batch_on_every_worker_is_one_step_of_gradient_descent():
    table = {
        "task": {"samples": 600, "shards": 6, "learning_rate": 0.5, "bias": False},
        "workers": {"count": 3, "sample_time_s": [1e-3, 2e-3, 3e-3]},
        "algorithm": {"kind": "multitask", "optimizer": "sgd", "batch_size": 600},
        "network": INSTANT,
        "stop": {"rounds": 3},
    }
    result, run = simulate(**table), settings_of(**table)
    inputs, targets = Job(run.tasks[0], run.algorithm, run, Seeds(1, 0))._task.data.train.batch(slice(None))
    weight = torch.zeros(10, 64, requires_grad=True)
    for _ in range(3):
        loss = torch.nn.functional.cross_entropy(inputs.flatten(1) @ weight.T, targets)
        weight = weight - 0.5 * torch.autograd.grad(loss, weight)[0]
    assert updates(result).shards.nunique() > 1
    torch.testing.assert_close(result.weights["weight"], weight)


def test_a_cycle_in_which_nobody_trains_leaves_the_model_unchanged_and_says_so():
    result = multitask(
        {"best_effort": True},
        task={"shards": 4, "deadline_s": 0.9},
        workers={"count": 2},
        network={"kind": "links", "latency_s": 1},
        stop={"rounds": 2},
    )
    assert (
        result.rounds[["updated", "received", "samples_trained", "drop_rate"]].values.tolist() == [[False, 2, 0, 1]] * 2
    )
    assert not result.weights["weight"].any() and result.run.loss == result.run.initial_loss
    assert "Nobody trained 'logistic'" in result.run.notes
    assert updates(result).used_s.isna().all()


def test_the_server_gives_up_on_a_worker_that_has_left():
    result = multitask(
        task={"train": False, "samples": 400, "shards": 4, "deadline_s": 1},
        workers={"count": 2, "sample_time_s": 1e-3, "absences": [{"worker": 2, "from_s": 0.1, "to_s": 2.9999}]},
        algorithm={"timeout_factor": 2},
        stop={"rounds": 3},
    )
    rows = result.rounds[["time_s", "received", "drop_rate", "satisfaction"]].values.tolist()
    assert rows == [[2, 1, 0.5, 0], [4, 1, 0.5, 0], [pytest.approx(4.2), 2, 0, 1]]
    assert result.workers.updates_used.tolist() == [3, 1]
    assert "gave up" in result.run.notes


def test_each_task_has_its_own_cycles_and_the_workers_move_to_those_left():
    tasks = [TWO_TASKS[0] | {"cycles": 1}, TWO_TASKS[1] | {"cycles": 3}]
    result = multitask(tasks=tasks, workers={"count": 4, "sample_time_s": 1e-3})
    assert result.runs[["task", "rounds", "stop_reason"]].values.tolist() == [["a", 1, "rounds"], ["b", 3, "rounds"]]
    assert result.runs.time_s.tolist() == result.rounds.groupby("task").time_s.max().tolist()
    assert result.rounds.query("round > 1").assigned.tolist() == [4, 4]


def test_progress_follows_the_task_that_is_furthest_behind():
    progress = []
    simulate_settings(read_experiment("multitask", ["task.train=false"]).points[0].settings, 0, progress.append)
    assert progress == [done // 3 / 5 for done in range(1, 15)]


def test_a_target_replaces_the_default_of_five_cycles():
    run = multitask(task={}, workers={"count": 2}, stop={"accuracy": 0.895}).run
    assert run.stop_reason == "accuracy" and run.rounds > 5


@pytest.mark.parametrize(
    "network", [{"kind": "links", "rate_bps": 2e7, "capacity_bps": 3e7}, {"standard": "802.11a"}], ids=["links", "wifi"]
)
def test_the_timings_are_the_same_without_training(network):
    def run(train):
        workers = {"count": 4, "sample_time_s": FICKLE}
        algorithm = {"benchmark_shards": 2, "best_effort": True}
        return multitask(
            algorithm, task={"train": train, "cycles": 3}, tasks=TWO_TASKS, workers=workers, network=network
        )

    trained, timed = run(True), run(False)
    pd.testing.assert_frame_equal(trained.transfers, timed.transfers)
    pd.testing.assert_frame_equal(trained.workers, timed.workers)
    assert (trained.runs.loss < trained.runs.initial_loss).all() and timed.runs.loss.isna().all()


def test_the_papers_sizes_need_no_files_and_are_those_of_the_real_data():
    shared("data/mnist")

    def sizes(train):
        run = read_experiment("multitask", [f"task.train={train}"]).points[0].settings
        return [
            (job.model_bytes, job.shard_bytes)
            for job in (Job(task, run.algorithm, run, Seeds(1, 0)) for task in run.tasks)
        ]

    assert sizes("true") == sizes("false") == [(4 * count, 500 * 785) for count in (573_910, 83_150, 1_624_360)]


def allocations(result):
    return [
        tuple(cycle.sort_values("src")[["task", "shards"]].values.flat) for _, cycle in updates(result).groupby("round")
    ]


def test_the_schemes_see_the_same_states_and_differ_in_what_they_know_of_them():
    med, ideal, uncertain = (preset(f"algorithm.scheme={scheme}") for scheme in SCHEMES[:3])
    states = [updates(one).sort_values(["round", "src"]).state.tolist() for one in (med, ideal, uncertain)]
    assert states[0] == states[1] == states[2] and len(set(states[0])) == 3
    assert set(allocations(uncertain)) == {allocations(ideal)[0]}
    assert len(set(allocations(med))) == 1 < len(set(allocations(ideal)))
    # Eq. 1 in the true states is what MMTT-Ideal minimises.
    best, *others = (one.rounds.groupby("round").predicted_s.sum() for one in (ideal, med, uncertain))
    assert all((best <= other + 1e-9).all() for other in others)

    kept = updates(preset("algorithm.scheme=mmtt-ideal", "algorithm.reassign=false", "algorithm.best_effort=true"))
    assert kept.groupby("src").task.nunique().max() == 1 < kept.groupby("src").shards.nunique().max()
    assert updates(ideal).groupby("src").task.nunique().max() > 1


def test_a_tight_budget_buys_cheaper_and_slower_workers():
    def cost_and_time(budget):
        table = {
            "task": {"train": False, "samples": 1000, "shards": 10},
            "workers": {"count": 2, "sample_time_s": 0.01},
        }
        return multitask({"price": [1, 2], "budget": budget}, **table).run[["price", "training_time_s"]].tolist()

    assert cost_and_time(15) == pytest.approx([15, 5])
    assert cost_and_time(12) == pytest.approx([12, 8])
    with pytest.raises(InputError, match=r"budget.*11.*see algorithm\.budget"):
        cost_and_time(10)


def test_med_shared_staggers_the_downloads_and_saves_time_on_a_narrow_channel():
    steady = ("workers.count=6", "workers.sample_time_s=4e-4", "stop.rounds=1")  # No luck of the draw.
    med, staggered = (preset(f"algorithm.scheme={one}", *steady) for one in ("med", "med-shared"))
    assert staggered.runs.training_time_s.mean() < med.runs.training_time_s.mean()
    assert staggered.transfers.query("round == 1 and purpose == 'model'").sent_s.nunique() > 1


def test_the_benchmark_measures_each_link_and_leaves_out_a_worker_that_it_cannot_reach():
    result = multitask(
        {"benchmark_shards": 2},
        task={"train": False, "samples": 600, "shards": 6},
        workers={"count": 3},
        network={"standard": "802.11a", "positions_m": [[0, 0], [2, 0], [900, 0], [0, 2]]},
        stop={"rounds": 1},
    )
    assert "benchmark lost their messages: worker 2." in result.run.notes
    assert result.workers.samples.tolist() == [300, 0, 300]
    steady = {"count": 2, "sample_time_s": 1e-6}
    links = multitask(workers=steady, network={"kind": "links", "rate_bps": [1e5, 1e6]}, stop={"rounds": 1})
    assert updates(links).training_time_s.tolist() == pytest.approx(updates(links).predicted_s.tolist(), rel=1e-6)


def test_the_benchmark_ends_on_an_overloaded_network():
    table = {"task": {"train": False, "deadline_s": 2}, "network": {"engine": "fast", "background_load": 5}}
    run = multitask({"best_effort": True}, workers={"count": 20}, **table).run
    assert (run.stop_reason, run.satisfaction) == ("rounds", 0)


def test_an_infeasible_cycle_is_refused_before_any_is_run():
    run = read_experiment("multitask", ["task.train=false", "workers.count=3", "algorithm.scheme=mmtt-ideal"])
    progress, refusals = [], []
    for repetition in range(12):
        progress.clear()
        try:
            simulate_settings(run.points[0].settings, repetition, progress.append)
        except InputError as error:
            refusals.append(str(error))
            assert not progress
    assert all("deadline" in text and "best_effort" in text for text in refusals)
    assert any(not text.startswith("cycle 1 ") for text in refusals)


@settings(max_examples=25)
@given(
    scheme=st.sampled_from(SCHEMES[:3]),
    count=st.integers(2, 5),
    rate_bps=st.sampled_from([1e5, 2e6, 1e8]),
    min_shards=st.integers(0, 1),
    seed=st.integers(0, 999),
)
def test_every_shard_is_dealt_and_the_metrics_agree_with_the_transfers(scheme, count, rate_bps, min_shards, seed):
    result = multitask(
        {"scheme": scheme, "best_effort": True, "min_shards": min_shards},
        seed=seed,
        tasks=TWO_TASKS,
        workers={"count": count, "sample_time_s": FICKLE},
        network={"kind": "links", "rate_bps": rate_bps, "capacity_bps": 1.5 * rate_bps},
        stop={"rounds": 3},
    )
    rounds, transfers = result.rounds.set_index(["task", "round"]), result.transfers
    data = transfers[transfers.purpose == "data"]
    assert data.groupby(["round", "dst"]).size().max() == 1
    dealt = data.groupby(["task", "round"]).size_bytes.sum()
    assert (dealt["a"] == 400 * 65).all() and (dealt["b"] == 600 * 65).all() and len(rounds) == 6
    all_used = updates(result).dropna(subset="used_s")
    for (task, round), row in rounds.iterrows():
        used = all_used[(all_used.task == task) & (all_used["round"] == round)]
        trained = used.samples_trained.sum() if len(used) else 0
        assert row.drop_rate == pytest.approx(1 - trained / {"a": 400, "b": 1200}[task])
        assert row.updated == (trained > 0) and 0 < row.occupancy <= 1 + 1e-12
        assert not (row.satisfaction and row.drop_rate)


def test_one_task_can_be_changed_or_swept_by_its_name():
    points = read_experiment("multitask", ["task.cycles=2", "sweep.tasks.Fashion.deadline_s=[30, 50]"]).points
    assert [[task.deadline_s for task in point.settings.tasks] for point in points] == [[55, 40, 30], [55, 40, 50]]
    assert {task.cycles for task in points[0].settings.tasks} == {2}
    assert settings_of(**points[0].settings.stored()).stored() == points[0].settings.stored()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("task.samples=3000", "task.samples: each of [[tasks]] has its own"),
        ("tasks.Fashon.epochs=2", "did you mean 'Fashion'?"),
        ("tasks.Fashion=2", "write tasks.NAME.KEY"),
        ("tasks.Fashion.name=MNIST_CNN", "two tasks are called"),
        ("tasks.Fashion.train=false", "must be the same for all tasks"),
        ("tasks.Fashion.samples=5", "5 samples cannot fill 20 shards"),
        ("tasks.Fashion.deadline=5", "did you mean 'deadline_s'?"),
        ("tasks=[]", "the list is empty"),
        ("task.partition=shards", "not available"),
        ("algorithm.kind=fedavg", 'only algorithm.kind = "multitask" takes several'),
        ("algorithm.reassign=false", "allocates once"),
        ("algorithm.price=[1, 2]", "2 values for 10 workers"),
        ("messages.codec=float16", "messages.codec: not available"),
    ],
)
def test_bad_settings_are_refused_by_name(override, words):
    with pytest.raises(InputError, match=re.escape(words)):
        read_experiment("multitask", [override])
