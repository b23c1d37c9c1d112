"""`gradwave repeat`."""

import shutil

import pyarrow.parquet as pq
import pytest

import gradwave
from gradwave import InputError
from gradwave.studies.repeat import choose_run, differences_on_repeating
from study_support import controller, traffic, training
from support import command


def test_a_moved_folder_repeats_without_the_users_files(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "knob.py").write_text("P = 0.07")
    gradwave.run(traffic(controller=controller(project, "import knob\nreturn knob.P")), project / "out")
    moved = shutil.move(project / "out", tmp_path / "published")
    shutil.rmtree(project)
    ended = command("repeat", moved, "--point", 1, "--repetition", 1)
    assert ended.stdout == "The run of point 1 (background_load = 0.6), repetition 1, matches the stored one exactly.\n"
    assert ended.returncode == 0
    next(moved.glob("code/*/knob.py")).write_text("P = 0.5")
    with pytest.raises(InputError, match=r"controller\.kind: .*mine\.py is missing or has changed"):
        differences_on_repeating(gradwave.load(moved), 0, 0)


@pytest.mark.long
def test_a_run_that_draws_outside_the_seed_does_not_match(tmp_path):
    gradwave.run(traffic(controller=controller(tmp_path, "return os.urandom(1)[0] / 999")), tmp_path / "out")
    ended = command("repeat", tmp_path / "out")
    assert ended.returncode == 1
    assert "does not match the stored run" in ended.stderr
    assert "rounds: persistence differs" in ended.stderr


def test_changed_tables_and_weights_are_found_in_a_study_of_unlike_points(tmp_path):
    cases = [{"name": "plain"}, {"name": "controlled", "controller.kind": "queue"}, {"name": "x", "task.train": False}]
    results = gradwave.run(training(cases=cases), tmp_path)
    assert [differences_on_repeating(results, point, 0) for point in range(3)] == [[], [], []]
    runs = pq.read_table(path := tmp_path / "runs.parquet")
    pq.write_table(runs.set_column(runs.column_names.index("accuracy"), "accuracy", [[2.0, 2.0, 2.0]]), path)
    for weights in tmp_path.glob("weights/*"):
        weights.write_bytes(b"")
    table, weights = differences_on_repeating(gradwave.load(tmp_path), 0, 0)
    assert table.startswith("runs: accuracy differs in 1 of 1 rows, first 2.0 against 0.")
    assert weights.endswith(".safetensors: differs")


def test_a_data_file_is_not_copied_but_is_found_in_the_working_folder(tmp_path, monkeypatch):
    data = tmp_path / "my data.csv"
    data.write_text("x,label\n" + "".join(f"{row},{row % 2}\n" for row in range(40)))
    results = gradwave.run(training(task={"dataset": data}), tmp_path / "out")
    assert not list(results.folder.rglob("*.csv"))
    (tmp_path / "elsewhere").mkdir()
    data.rename(tmp_path / "elsewhere" / data.name)
    with pytest.raises(InputError, match=r"task\.dataset: .*my data\.csv is missing"):
        differences_on_repeating(results, 0, 0)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert differences_on_repeating(results, 0, 0) == []


def test_a_run_of_live_objects_or_one_never_made_is_refused_by_name():
    class Live:
        def update(self, seen):
            return 0.1

    results = gradwave.run(traffic(controller={"kind": Live}))
    with pytest.raises(InputError, match=r"controller\.kind: was a live object \(live:Live:"):
        differences_on_repeating(results, 0, 0)
    with pytest.raises(InputError, match="--repetition: no run with 7 was finished; they go from 0 to 1"):
        choose_run(results, None, 7)
