"""`gradwave.run` and `gradwave.load`, and what they return."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import gradwave
from gradwave import InputError
from study_support import assert_same_tables, traffic, training
from support import HAS_NS3


@pytest.fixture(scope="module")
def results():
    cases = [{"name": "slow", "algorithm.learning_rate": 0.01}, {"name": "=1+1", "algorithm.learning_rate": 0.5}]
    return gradwave.run(training(repetitions=2, cases=cases, sweep={"workers.count": np.array([2, 3])}))


def test_every_table_has_a_column_for_the_case_each_swept_key_and_the_repetition(results):
    keys = ["case", "workers.count", "repetition"]
    expected = [[case, count, repetition] for case in ("slow", "=1+1") for count in (2, 3) for repetition in (0, 1)]
    for table in (results.runs, results.rounds, results.transfers, results.workers):
        assert table[keys].drop_duplicates().to_numpy().tolist() == expected
    assert results.workers.groupby(["point", "repetition"]).size().tolist() == [count for _, count, _ in expected]


def test_the_folder_holds_resolved_settings_and_versions(results):
    loaded = gradwave.load(str(results.folder))
    assert_same_tables(loaded, results)
    assert loaded.points[3] == {"case": "=1+1", "workers.count": 3}
    assert (loaded.settings[3]["algorithm"]["learning_rate"], loaded.settings[3]["seed"]) == (0.5, 1)
    assert loaded.versions["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert loaded.versions["ns3"].startswith("3.44" if HAS_NS3 else "not installed")
    assert loaded.versions["gradwave"] == gradwave.__version__


def test_weights_are_found_by_row_or_by_columns(results):
    def flat(weights):
        return tuple(torch.cat([values.flatten() for values in weights.values()]).tolist())

    assert len({flat(results.weights(row)) for row in range(8)}) == 8
    assert flat(results.weights({"workers.count": 2}, case="=1+1", repetition=1)) == flat(results.weights(5))
    with pytest.raises(InputError, match=r"4 runs match; choose one by its row, or by \['case'"):
        results.weights(repetition=0)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda results: results.table("round"), "did you mean 'rounds'"),
        (lambda results: results.table("runs", ["los"]), "did you mean 'loss'"),
        (lambda results: results.table("runs", point="first"), "another type"),
        (lambda results: results.table("instant"), "drawn with its plot"),
        (lambda results: results.pcap(0), "network.pcap"),
        (lambda results: gradwave.load(results.folder / "parts"), "not a results folder"),
        (lambda results: gradwave.run(traffic(), jobs=0), "--jobs"),
        (lambda results: gradwave.run(traffic(), 3), "out: 3"),
        (lambda results: gradwave.run([traffic()]), "not list"),
    ],
)
def test_a_wrong_question_gets_a_clear_answer(results, ask, message):
    with pytest.raises(InputError, match=message):
        ask(results)


def test_without_out_the_folder_lasts_as_long_as_the_results():
    results = gradwave.run(traffic())
    folder = results.folder
    assert folder.exists()
    del results
    assert not folder.exists()


@pytest.mark.long
def test_studies_run_from_threads():
    found = []
    for _ in range(2):
        thread = threading.Thread(target=lambda: found.append(gradwave.run(traffic())))
        thread.start()
        thread.join()
    assert_same_tables(*found)


def test_a_script_needs_no_main_guard_and_resumes_its_live_objects(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gradwave\n"
        "class Mine:\n"
        "    def update(self, seen):\n"
        "        print('tick')\n"
        "        return 0.125\n"
        f"print(gradwave.run({traffic()!r} | {{'controller.kind': Mine}}, 'out').workers['persistence'].max())\n"
    )
    first, second = (
        subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True) for _ in range(2)
    )
    assert first.stdout == second.stdout == "0.125\n"
    assert "tick" in first.stderr
    assert "tick" not in second.stderr
