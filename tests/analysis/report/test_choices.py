"""What is compared with what, the options, and the report's folder."""

import shutil
import sys

import pandas as pd
import pytest
from scipy import stats

import gradwave
from gradwave.analysis.overview import draw_overview
from gradwave.analysis.report import outcomes, rounds, target
from gradwave.analysis.report.content import Section
from gradwave.analysis.report.destination import replacing
from gradwave.analysis.report.page import write_report
from gradwave.analysis.report.scope import Choices, Scope
from gradwave.commands.report import report as report_command
from gradwave.validation.cells import plain_cell


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Two cases by two loads; the same again; and the same with other repetitions."""
    root = tmp_path_factory.mktemp("folders")
    experiment = {
        "repetitions": 3,
        "algorithm.kind": "none",
        "network": plain_cell(engine="fast"),
        "stop.time_s": 1,
        "cases": [{"name": "few", "workers.count": 2}, {"name": "many", "workers.count": 8}],
        "sweep": {"network.background_load": [0.2, 0.6]},
    }
    gradwave.run(experiment, root / "a" / "study", progress=False)
    gradwave.run(experiment | {"first_repetition": 3}, root / "later", progress=False)
    shutil.copytree(root / "a", root / "b")
    return [gradwave.load(root / name) for name in ("a/study", "b/study", "later")]


class Unsaved(Section):
    def figure(self, name, figure, caption, on_page=True):
        """Saving takes most of a report's time."""


def fill(add, studies, folder, **choices):
    section = Unsaved(Scope(studies, Choices(**choices)), folder, "name", "title")
    add(section)
    return {path.stem: pd.read_csv(path) for path in folder.glob("tables/*.csv")}


def pairs(studies, **choices):
    return [(own.number, other.number) for own, other in Scope(studies, Choices(**choices)).comparisons()]


def test_a_point_is_compared_with_its_counterpart(folders):
    assert pairs(folders[:1]) == [(1, 0), (2, 0), (3, 1)]
    assert pairs(folders[:2])[3:] == [(4, 0), (5, 1), (6, 2), (7, 3)]
    assert pairs(folders[:1], baseline=2, points=[3, 1]) == [(3, 2), (1, 2)]


def test_folders_of_one_name_are_told_apart(folders):
    assert Scope(folders[:2], Choices()).points[4].label == "b/study, few, background_load = 0.2"


def test_folders_with_no_repetition_in_common_get_welchs_interval(folders, tmp_path):
    first, _, later = folders
    changes = fill(outcomes.add_differences, [first, later], tmp_path)["differences"]
    change = changes.query("point == 7 and measure == 'background_bps'").iloc[0]
    samples = (study.table("runs", point=3)["background_bps"] for study in (later, first))
    assert not change["paired"]
    welch = stats.ttest_ind(*samples, equal_var=False).confidence_interval()
    assert [change["low"], change["high"]] == pytest.approx(welch)


def test_the_picture_of_traffic_alone_shows_its_throughput(folders):
    _, throughput = draw_overview(folders[0], with_instant=False).axes
    means = folders[0].runs.groupby("point")["background_bps"].mean() / 1e6
    assert [bar.get_height() for bar in throughput.patches] == pytest.approx(means.tolist())


def test_a_sweep_over_several_keys_has_a_column_for_each(folders, tmp_path):
    section = Unsaved(Scope(folders[:1], Choices()), tmp_path, "name", "title")
    outcomes.add_results(section)
    table = next(block for block in section.blocks if block["kind"] == "table")
    assert [title for title, _ in table["header"][:4]] == ["point", "case", "background_load", "runs"]
    assert [cell.text for cell in table["rows"][3][1:4]] == ["many", "0.6", "3"]


def test_large_studies_are_read_run_by_run_with_the_same_result(mixed, report, tmp_path, monkeypatch):
    monkeypatch.setattr("gradwave.analysis.series._ROWS_AT_ONCE", 0)
    tables = fill(rounds.add_rounds, [gradwave.load(mixed)], tmp_path, points=[1, 4], repetition=1)
    whole = pd.read_csv(report / "tables" / "round_split.csv").query("point in (1, 4)")
    ordered = (table.sort_values(["label", "repetition", "round"]) for table in (tables["round_split"], whole))
    pd.testing.assert_frame_equal(*(table.reset_index(drop=True) for table in ordered), check_dtype=False)
    assert set(tables["timeline"]["repetition"]) == {1}


def test_no_restricted_mean_is_given_past_the_end_of_a_points_runs(mixed, tmp_path):
    table = fill(target.add_targets, [gradwave.load(mixed)], tmp_path, points=[1, 7], target_loss=0.5)["time_to_target"]
    assert table["reached"].tolist() == [2, 0]
    assert table["restricted_mean_s"].isna().tolist() == [False, True]


def test_a_study_whose_runs_all_crashed_has_a_report(mixed, tmp_path):
    write_report(Scope([gradwave.load(mixed)], Choices(points=[8])), tmp_path)
    assert "2 of 2 runs crashed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": "0,x"}, "--points: 'x'"),
        ({"points": "3-1"}, "--points: '3-1'"),
        ({"points": "4"}, "--points: there is no point 4"),
        ({"baseline": -1}, "--baseline: there is no point -1"),
        ({"repetition": 3}, "--repetition: no finished run"),
        ({"target_accuracy": 90}, "write 0.9 for 90%"),
        ({"target_loss": float("nan")}, "--target-loss: nan"),
        ({"target_loss": 1, "target_accuracy": 1}, "give one of the two"),
        ({"target_loss": 1}, "--target-loss: no run measured"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(folders, tmp_path, options, message):
    with pytest.raises(gradwave.InputError, match=message):
        report_command([folders[0].folder], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_studies_is_refused_with_the_name_of_one(folders):
    with pytest.raises(gradwave.InputError, match=r"name those in it, such as .*a/study"):
        report_command([folders[0].folder.parent])


def write(folder, *names):
    with replacing(folder) as draft:
        for name in names:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text("report")


def visible(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*"))


def test_a_new_report_replaces_the_last_and_keeps_the_users_files(tmp_path):
    write(tmp_path, "page", "figures/old", "logs/old")
    (tmp_path / "figures" / "mine").write_text("mine")
    write(tmp_path, "page", "figures/new")
    assert visible(tmp_path) == ["figures", "figures/mine", "figures/new", "page"]
    with pytest.raises(gradwave.InputError, match="no part of the last report"):
        write(tmp_path, "figures/mine")
    assert (tmp_path / "figures" / "mine").read_text() == "mine"


def test_a_users_folder_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(gradwave.InputError, match="holds files that are no report"):
        write(tmp_path, "page")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_an_edited_list_removes_nothing_outside_the_report(tmp_path):
    write(tmp_path / "out", "page")
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    (tmp_path / "out" / ".gradwave-report").write_text(f"page\n../mine\nlink/mine\n{tmp_path / 'mine'}\n")
    write(tmp_path / "out", "page")
    assert (tmp_path / "mine").exists()


def test_an_interrupted_report_leaves_the_last_one(tmp_path):
    write(tmp_path, "page")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path) as draft:
        (draft / "page").write_text("half")
        raise KeyboardInterrupt
    assert (tmp_path / "page").read_text() == "report"


@pytest.mark.parametrize("call", ["mkdir", "acquire", "rmtree"])
def test_a_report_interrupted_as_it_takes_its_folder_leaves_none(call, tmp_path):
    def interrupt(frame, event, _):
        if event == "return" and frame.f_code.co_name == call:
            raise KeyboardInterrupt  # This also takes the hook off.

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        write(tmp_path / "report", "page")
    assert not (tmp_path / "report").exists()


def test_two_reports_do_not_share_a_folder(tmp_path):
    with replacing(tmp_path), pytest.raises(gradwave.GradwaveError, match="another report"):
        write(tmp_path, "page")
