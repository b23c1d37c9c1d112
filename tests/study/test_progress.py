import types

import pytest

from gradwave.studies import progress


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: clock.now_s))
    return clock


def test_a_study_of_days_says_so_once_in_its_first_seconds(clock, capsys):
    with progress.progress_bar("big", 86_400, show=False) as report:
        for clock.now_s in range(13):
            report(clock.now_s / 3)
    said = capsys.readouterr().err
    assert said.startswith("At this pace the study takes 3.0 more days.")
    assert said.count("\n") == 1


def test_a_log_gets_a_line_at_each_tenth_with_the_time_left(clock, capsys):
    with progress.progress_bar("[bold]x", 100, show=True) as report:
        for done in range(101):
            clock.now_s = 60.0 * done
            report(done)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 11
    assert lines[0] == "[bold]x: 1.0% done, 1 of 100 runs, about 1:39:00 left"
    assert lines[1] == "[bold]x: 10.0% done, 10 of 100 runs, about 1:30:00 left"


def test_a_log_of_one_long_run_hears_of_it_within_a_minute_and_every_ten(clock, capsys):
    with progress.progress_bar("long", 1, show=True) as report:
        for clock.now_s in range(1300):
            report(clock.now_s / 36_000)
    assert capsys.readouterr().err.splitlines() == [
        "long: 0.1% done, 0 of 1 runs, about 9:59:30 left",
        "long: 1.8% done, 0 of 1 runs, about 9:49:30 left",
        "long: 3.4% done, 0 of 1 runs, about 9:39:30 left",
    ]
