"""A folder is finished and extended by the same command, and never mixed or overwritten."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import gradwave
from gradwave import GradwaveError, InputError
from study_support import assert_same_tables, controller, parts, traffic, write
from support import command, importing_from


def test_one_job_and_two_give_the_same_tables():
    one, two = (gradwave.run(traffic(repetitions=4), jobs=jobs) for jobs in (1, 2))
    assert_same_tables(one, two)
    assert one.workers.groupby(["point", "repetition"])["background_bytes_offered"].apply(tuple).is_unique


def test_more_repetitions_and_values_make_only_what_is_missing(tmp_path):
    gradwave.run(traffic(), tmp_path)
    before = parts(tmp_path)
    larger = traffic(loads=[0.1, 0.2, 0.6], repetitions=3)
    assert_same_tables(gradwave.run(larger, tmp_path), gradwave.run(larger))
    assert before.items() < parts(tmp_path).items()
    assert len(parts(tmp_path)) == 9


def test_asking_for_less_loses_no_run(tmp_path):
    gradwave.run(traffic(), tmp_path)
    before = parts(tmp_path)
    assert len(gradwave.run(traffic(loads=[0.6], repetitions=1), tmp_path).runs) == 1
    assert len(gradwave.run(traffic(), tmp_path).runs) == 4
    assert parts(tmp_path) == before


def test_other_settings_are_refused_by_name(tmp_path):
    first = gradwave.run(traffic(), tmp_path).runs
    with pytest.raises(InputError, match=r"other settings \(workers.count was 3, is now 4\)"):
        gradwave.run(traffic(workers={"count": 4}), tmp_path)
    assert gradwave.load(tmp_path).runs.equals(first)


def test_an_edit_to_a_module_that_the_users_file_imports_is_refused(tmp_path):
    experiment = traffic(controller=controller(tmp_path, "import knob\nreturn knob.P"))
    (tmp_path / "knob.py").write_text("P = 0.1")
    gradwave.run(experiment, tmp_path / "out")
    (tmp_path / "knob.py").write_text("P = 0.25")
    with pytest.raises(InputError, match=r"other code or data \(controller.kind has changed\)"):
        gradwave.run(experiment, tmp_path / "out")


def test_an_edit_in_the_middle_of_a_study_stops_it_before_versions_mix(tmp_path):
    body = "if seen.queue_packets > 20: open(__file__, 'a').write('#')\nreturn 0.1"
    experiment = traffic(loads=[0.01, 10], controller=controller(tmp_path, body))
    with pytest.raises(GradwaveError, match=r"controller\.kind: .*mine\.py:Mine changed while the study ran"):
        gradwave.run(experiment, tmp_path / "out")
    assert gradwave.load(tmp_path / "out").runs["network.background_load"].tolist() == [0.01]


def test_an_edit_to_gradwave_is_told_and_then_refused_even_without_the_manifest(tmp_path):
    package = tmp_path / "site" / "gradwave"
    shutil.copytree(Path(gradwave.__file__).parent, package)
    edit = f"open({str(package / 'harness' / 'kernel' / 'clock.py')!r}, 'a').write('#')\nreturn 0.1"
    file = write(tmp_path / "a.toml", traffic(loads=[0.2], controller=controller(tmp_path, edit)))
    arguments = "run", file, "--no-plot", "--out", tmp_path / "out"
    assert "Warning: the software changed" in command(*arguments, env=importing_from(package.parent)).stderr
    (tmp_path / "out" / "gradwave.json").unlink()
    refused = command(*arguments, env=importing_from(package.parent))
    assert refused.returncode == 2
    assert "other software (the digest of gradwave's source was" in refused.stderr


@pytest.mark.parametrize("name", ["thesis.tex", "runs.parquet", "gradwave.json", "parts/a.zip"])
def test_a_folder_of_the_users_is_left_as_it_is(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="holds files that are not results"):
        gradwave.run(traffic(), tmp_path)
    with pytest.raises(InputError, match="is a file"):
        gradwave.run(traffic(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_a_fresh_volume_counts_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    assert len(gradwave.run(traffic(), tmp_path).runs) == 4


def test_a_crash_is_recorded_with_a_command_that_repeats_it_and_the_others_go_on(tmp_path):
    body = "if seen.queue_packets > 20:\n    print('too full')\n    os.abort()\nreturn 0.1"
    file = write(tmp_path / "a.toml", traffic(loads=[10, 0.01], controller=controller(tmp_path, body)))
    ended = command("run", file, "--json", "--no-plot", "--out", tmp_path / "my results")
    assert ended.returncode == 1
    assert "2 of 4 runs failed. The first was background_load = 10, repetition 0:" in ended.stderr
    assert [row["stop_reason"] for row in json.loads(ended.stdout)] == ["crashed", "crashed", "rounds", "rounds"]
    log = next(tmp_path.glob("my results/failures/*-1.log")).read_text()
    assert "too full" in log
    assert 'mine.py", line 6 in update' in log
    repeated = command(*shlex.split(log.partition("To repeat it: ")[2].splitlines()[0])[1:], cwd=tmp_path)
    assert repeated.returncode == 1
    assert "1 of 1 runs failed. The first was repetition 1:\nthe run's process died (aborted)" in repeated.stderr


def test_an_error_in_the_users_code_shows_their_frames_and_none_of_ours(tmp_path):
    with pytest.raises(GradwaveError, match="ZeroDivisionError") as caught:
        gradwave.run(traffic(loads=[0.2], repetitions=1, controller=controller(tmp_path, "return 1 / 0")))
    assert str(caught.value).count("File ") == 1
    assert 'mine.py", line 4, in update' in str(caught.value)


def test_a_refused_point_ends_the_study_and_is_named(tmp_path):
    own = controller(tmp_path, "return 'much' if seen.queue_packets > 20 else 0.1")
    with pytest.raises(InputError, match=r"returned 'much'.*\(at background_load = 10\)"):
        gradwave.run(traffic(loads=[0.01, 10], controller=own), tmp_path / "out")
    assert len(parts(tmp_path / "out")) == 1


@pytest.mark.long
def test_a_refusal_in_a_later_repetition_costs_only_that_run(tmp_path):
    body = "os.ticks = getattr(os, 'ticks', 0) + 1\nreturn 'much' if os.ticks == 65 else 0.1"
    with pytest.raises(GradwaveError, match=r"1 of 4 runs failed. The first was .*repetition 2"):
        gradwave.run(traffic(loads=[0.2], repetitions=4, controller=controller(tmp_path, body)), tmp_path / "out")
    assert len(parts(tmp_path / "out")) == 3
