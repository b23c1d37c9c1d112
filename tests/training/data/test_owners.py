"""Natural partitions. Each example's first feature is its own number, so that it can be followed."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from torch.utils.data import StackDataset

import gradwave
from gradwave.experiment.points import read_experiment
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.references import Reference
from gradwave.store import sources
from gradwave.studies.repeat import differences_on_repeating
from gradwave.training.tasks.build import build_task
from support import settings_of

HELD = {"site1": range(5), "site2": range(5, 15), "site10": range(15, 30)}
EXPECTED = [list(rows) for rows in HELD.values()]
FRAME = pd.DataFrame({"x": np.arange(30.0), "site": [name for name in HELD for _ in HELD[name]], "label": [0, 1] * 15})
QUICK = {"network.kind": "links", "algorithm.kind": "fedavg", "stop.rounds": 1}


def pair(rows):
    return torch.tensor(rows, dtype=torch.float32)[:, None], torch.tensor(rows) % 2


def leaf(held):
    users = {name: {"x": [[row] for row in rows], "y": [row % 2 for row in rows]} for name, rows in held.items()}
    return json.dumps({"users": list(held), "user_data": dict(sorted(users.items()))})


def task_of(workers=3, repetition=0, **task):
    settings = settings_of(task={"test_fraction": 0, "scale": "none", **task}, workers={"count": workers})
    return build_task(settings.task, workers, Seeds(1, repetition))


def numbers(split, shares):
    return [split.batch(torch.from_numpy(share))[0][:, 0].tolist() if len(share) else [] for share in shares]


def held_by(task):
    return numbers(task.data.train, task.shares)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    FRAME.sample(frac=1, random_state=0).to_csv(folder / "all.csv", index=False)
    (folder / "users.json").write_text(leaf(HELD))
    for kind in ("csv", "npz", "svm", "leaf/train", "leaf/test"):
        (folder / kind).mkdir(parents=True)
    for name, rows in HELD.items():
        inputs, targets = (part.numpy() for part in pair(rows))
        FRAME.loc[rows, ["x", "label"]].reset_index(drop=True).to_csv(folder / "csv" / f"{name}.csv")
        np.savez(folder / "npz" / name, x=inputs, y=targets)
        dump_svmlight_file(inputs, targets, str(folder / "svm" / name), zero_based=False)
        (folder / "leaf/train" / f"{name}.json").write_text(leaf({name: rows}))
    (folder / "leaf/test/all.json").write_text(leaf({"site10": [40, 41], "stranger": [50], "site1": [60]}))
    (folder / "csv/.DS_Store").write_bytes(b"\0\1")
    return folder


@pytest.mark.parametrize("name", ["csv", "csv/*.csv", "npz", "svm", "users.json", "leaf"])
def test_each_file_or_user_is_a_worker(folder, name):
    task = task_of(dataset=str(folder / name))
    assert held_by(task) == EXPECTED
    assert task.data.train.targets.tolist() == [0, 1] * 15


def test_each_value_of_a_column_is_a_worker_and_no_feature(folder):
    task = task_of(dataset=str(folder / "all.csv"), partition={"column": "site"})
    assert list(map(sorted, held_by(task))) == EXPECTED
    assert task.data.train.input_shape == (1,)
    assert "the values of column 'site': 'site1', 'site2', 'site10'." in task.notes[0]


def test_long_identifiers_are_not_merged():
    frame = FRAME.assign(site=[2**60 + i % 3 for i in range(30)])
    assert held_by(task_of(dataset=frame, partition={"column": "site"}))[1] == list(range(1, 30, 3))


@pytest.mark.parametrize(
    "dataset",
    [
        {name: pair(rows) for name, rows in HELD.items()},
        [pair(rows) for rows in HELD.values()],
        [pair(EXPECTED[0]), StackDataset(*pair(EXPECTED[1])), list(zip(*pair(EXPECTED[2]), strict=True))],
        {name: FRAME.loc[rows, ["x", "label"]] for name, rows in HELD.items()},
    ],
)
def test_each_data_set_is_a_worker(dataset):
    assert held_by(task_of(dataset=dataset, partition="natural")) == EXPECTED


def test_a_workers_test_examples_are_its_own(folder):
    data = task_of(dataset=str(folder / "leaf")).data
    assert (len(data.test), numbers(data.test, data.test_shares)) == (4, [[60], [], [40, 41]])
    own = {"a": (pair([0, 1]), pair([2])), "b": {"train": pair([3]), "test": pair([4, 5])}}
    data = task_of(2, dataset=own, partition="natural").data
    assert numbers(data.test, data.test_shares) == [[2], [4, 5]]
    data = task_of(2, dataset={"train": [pair([0, 1]), pair([3])], "test": pair([7])}, partition="natural").data
    assert (len(data.test), data.test_shares) == (1, None)


@given(sites=st.lists(st.integers(0, 5), min_size=12, max_size=40), samples=st.sampled_from([None, 6]))
def test_holding_out_and_subsets_leave_every_worker_only_its_own(sites, samples):
    frame = pd.DataFrame({"x": range(len(sites)), "site": sites, "label": np.arange(len(sites)) % 2})
    names = sorted(set(sites))
    task = task_of(len(names), dataset=frame, partition={"column": "site"}, test_fraction=0.3, samples=samples)
    train, test = held_by(task), numbers(task.data.test, task.data.test_shares)
    for name, own, held_out in zip(names, train, test, strict=True):
        assert own and {sites[int(row)] for row in own + held_out} == {name}
        assert abs(len(held_out) - 0.3 * sites.count(name)) < 1.5
    assert len(set().union(*train)) == (samples or len(sites) - len(task.data.test))


def test_pooling_keeps_the_test_set_and_says_so(folder):
    natural, pooled = (
        task_of(count, dataset=str(folder / "users.json"), test_fraction=0.2, partition=kind)
        for count, kind in [(3, "natural"), (4, "iid")]
    )
    assert natural.data.test.inputs.equal(pooled.data.test.inputs)
    assert list(map(len, pooled.shares)) == [6] * 4
    assert "3 users of LEAF's JSON are pooled" in pooled.notes[0]


def test_indices_count_the_rows_as_they_were_given():
    frame = FRAME.drop(columns="site").replace({"x": {1.0: np.nan}})
    task = task_of(2, dataset=frame, missing="drop", partition={"indices": [[9, 1, 0], [2, 29]]})
    assert held_by(task) == [[0, 9], [2, 29]]
    assert "being in no list: 25 examples" in task.notes[0]


def test_a_worker_whose_classes_are_all_left_out_is_named():
    own = {"a": pair([0, 1]), "b": (torch.ones(2, 1), torch.tensor([2, 2])), "c": pair([3])}
    task = task_of(2, dataset=own, partition="natural", classes=[0, 1])
    assert held_by(task) == [[0, 1], [3]]
    assert "having no training example: 'b'" in task.notes[0]


def test_a_function_deals_by_the_targets_and_the_runs_generator():
    def by_class(targets, workers, rng):
        return {k: set(np.flatnonzero(targets == k)) for k in rng.permutation(workers)}

    deals = {str(held_by(task_of(2, seed, dataset=pair(range(4)), partition=by_class))) for seed in range(8)}
    assert deals == {"[[0.0, 2.0], [1.0, 3.0]]", "[[1.0, 3.0], [0.0, 2.0]]"}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"dataset": "users.json", "workers": 2}, "workers.count: it is 2.*3 users of LEAF's JSON; remove the count"),
        ({"dataset": "all.csv", "partition": {"column": "stie"}}, "task.partition.column.*did you mean 'site'"),
        ({"dataset": "all.csv", "partition": "natural", "drop": "site"}, '"natural" needs data that comes divided'),
        ({"dataset": "*"}, "is a table, but .* is LEAF's JSON"),
        ({"dataset": "csv/*.tsv"}, "there is no file"),
        ({"dataset": {"a": pair([0]), "b": pair([1])}}, 'comes as 2 data sets; set "natural"'),
        ({"dataset": [pair([0]), (torch.ones(1, 2), [1])], "partition": "natural"}, r"\(1,\).*\(2,\)"),
        ({"partition": {"column": "site"}}, "task.partition.column: only a table"),
        ({"partition": {"indices": [[0, 1], [1], [2]]}}, "worker 2 has the index 1, which is listed twice"),
        ({"partition": {"indices": [[0], [1], [-1]]}}, "worker 3 has the index -1.*0 to 1796"),
        ({"partition": {"indices": [[0], []]}}, "a list of whole numbers for each worker"),
        ({"partition": lambda targets, workers, rng: [[0], [1], [2]]}, "no worker has 1,794 examples"),
        ({"partition": lambda targets, workers, rng: [targets == 0]}, "one or more whole numbers"),
        ({"partition": lambda targets: []}, "task.partition: cannot call"),
    ],
)
def test_a_partition_that_does_not_fit_is_explained(folder, monkeypatch, task, message):
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match=message):
        task_of(**task)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1, "label": 0}]', "not in LEAF's format"),
        ('// Users\n{"users": [], "user_data": {}}', "not in LEAF's format"),
        ('{"users": ["a"], "user_data": {', "not in LEAF's format"),
        ('{"user_data": {"a": {"x": ["to be"], "y": ["o"]}}}', "user 'a' needs numbers"),
    ],
)
def test_other_json_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "data.json").write_text(text)
    with pytest.raises(InputError, match=message):
        task_of(dataset=str(tmp_path / "data.json"))


def test_a_file_without_an_extension_is_found_beside_the_experiment(folder):
    (experiment := folder / "svm" / ".study.toml").write_text('task.dataset = "site2"')
    assert read_experiment(experiment).points[0].settings.task.dataset.path == folder / "svm" / "site2"


@pytest.mark.parametrize("name", ["leaf", "csv/*.csv"])
def test_several_files_travel_to_a_cluster_under_their_names(folder, tmp_path, name):
    reference = Reference.to_file(name, folder)
    sources.write_copies(sources.read_copies(reference), tmp_path)
    first = sources.find_copy(reference, tmp_path).sources()[0]
    first.rename(first.with_stem("a"))
    assert sources.find_copy(reference, tmp_path) is None


def test_the_number_of_workers_follows_the_data(folder):
    task = {"dataset": folder / "csv", "test_fraction": 0.2}
    results = gradwave.run(QUICK | {"task": task, "workers.sample_time_s": [1, 2, 3], "measure.workers": True})
    assert results.workers["samples"].tolist() == [4, 8, 12]
    assert results.workers["accuracy"].notna().all()
    assert differences_on_repeating(results, 0, 0) == []
    partitions = [{"indices": [[0], [1]]}, "iid", lambda targets, workers, rng: np.array_split(range(len(targets)), 4)]
    points = read_experiment(QUICK | {"sweep": {"task.partition": partitions}}).points
    assert [point.settings.workers.count for point in points] == [2, 10, 4]
