"""A study in which some runs diverge after they have scored, in the terminal and in its report."""

import pandas as pd
import pytest
import torch

import gradwave
from gradwave.analysis.overview import draw_overview
from gradwave.commands.summary import print_summary
from gradwave.studies.study import Tally
from support import command


class Doomed(gradwave.Algorithm):
    """Trains well for two rounds. In the third, some of the repetitions diverge."""

    def server(self, node):
        for letter in "abcdef":
            node.note(f"Remark {letter}.")
        weights, is_doomed = self.task.initial, self.seeds.repetition < self.options["doomed"]
        for round in (1, 2, 3):
            yield node.sleep(1)
            weights = weights + self.train(1, weights, round)[1]
            node.record(weights * torch.nan if round == 3 and is_doomed else weights)

    def worker(self, node):
        yield from ()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    experiment = {
        "repetitions": 3,
        "task": {"classes": [0, 1]},
        "algorithm": {"kind": Doomed},
        "network": {"kind": "links"},
        "sweep": {"algorithm.options.doomed": [0, 1, 3]},
    }
    return gradwave.run(experiment, out=tmp_path_factory.mktemp("diverged") / "out", progress=False)


def test_the_terminal_counts_the_runs_of_each_mean_and_shows_the_gravest_note_first(results, capsys):
    print_summary(results, results.folder, Tally())
    lines = capsys.readouterr().out.splitlines()
    assert [(line.count("%"), line.count("(of 2)")) for line in lines[2:5]] == [(1, 0), (1, 2), (0, 0)]
    assert "diverged (1), finished (2)" in lines[3]
    notes = [line for line in lines if line.startswith("Note")]
    assert notes[0].startswith("Note (4 of 9 runs): The model diverged")
    assert lines[lines.index(notes[-1]) + 1].startswith(f"... and {7 - len(notes)} more")


def test_a_diverged_run_is_in_no_mean_or_curve_and_reaches_no_target(results):
    assert command("report", results.folder, "--target-accuracy", 0.4).returncode == 0
    summary, curves, targets = (
        pd.read_csv(next(results.folder.rglob(f"{name}.csv"))) for name in ("summary", "learning", "time_to_target")
    )
    assert results.rounds.query("round == 1").accuracy.min() > 0.4
    assert summary.accuracy_n.tolist() == summary.loss_n.tolist() == targets.reached.tolist() == [3, 2, 0]
    assert curves.query("measure == 'accuracy'").groupby("point").n.max().to_dict() == {0: 3, 1: 2}
    labels = [text.get_text() for text in draw_overview(results, False).legends[0].texts]
    assert labels[1] == "doomed = 1 (1 of 3 runs diverged)"
