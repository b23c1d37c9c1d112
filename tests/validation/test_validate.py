"""`gradwave validate`: its verdicts, its table and its exit status."""

import json
import math

import pytest

import gradwave
from gradwave.commands.validate import report
from gradwave.experiment.points import read_experiment
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.validation import own_cell, wifi_aggregates, wifi_drawn, wifi_engines
from gradwave.validation.cells import plain_cell
from gradwave.validation.check import Check
from gradwave.validation.drawn_cells import drawn
from support import command


@pytest.mark.parametrize(
    ("measured", "tolerance", "noise", "verdict"),
    [
        (100.9, 0.01, None, "pass"),
        (98.9, 0.01, None, "miss"),
        (103, 0.01, 0.04, "within noise"),
        (103, 0.01, 0.02, "miss"),  # The interval does not hold the expected value.
        (103, 0.01, 0.06, "miss"),  # It is too wide to say anything.
        (math.nan, 0.01, 0.04, "miss"),
        (150, None, None, "shown"),
    ],
)
def test_a_verdict_follows_the_tolerance_and_the_interval(measured, tolerance, noise, verdict):
    assert Check("", "", measured, 100, tolerance, noise, noise_limit=0.05).verdict == verdict


def test_a_miss_fails_the_command_once_the_whole_table_is_out(capsys):
    checks = [Check("group", "good", 1, 1, 0.01), Check("group", "bad", math.nan, 1, 0.01)]
    with pytest.raises(GradwaveError, match="1 of 2 checks missed; the first is bad") as failure:
        report(checks, as_json=True)
    assert failure.value.exit_status == 1
    rows = json.loads(capsys.readouterr().out)
    assert [(row["measured"], row["verdict"]) for row in rows] == [(1, "pass"), (None, "miss")]


def test_the_lean_phy_and_the_fast_engine_train_as_the_full_phy_does():
    checks = wifi_engines.measure(quick=True, jobs=1)
    assert [check.verdict for check in checks] == ["pass"] * 8
    assert any(check.error for check in checks), "the fast engine was compared with itself"


@pytest.mark.parametrize(("missed", "verdict"), [(5, "pass"), (6, "miss")])
def test_95_of_100_drawn_cells_must_agree_and_the_rest_are_listed(missed, verdict):
    cells = [[Check("", "round", 1, 1, 0.05), Check("", f"{n}", 1 + 0.1 * (n < missed), 1, 0.05)] for n in range(100)]
    count, *listed = wifi_drawn.summary(cells)
    assert (count.measured, count.verdict) == (100 - missed, verdict)
    assert [(check.case, check.verdict) for check in listed] == [(f"{n}", "shown") for n in range(missed)]


def test_a_drawn_cell_runs_on_both_engines():
    name, cell = drawn(1)
    for check in wifi_drawn.compare(name, cell):
        assert check.verdict == "pass" and check.error != 0 and 0 < check.noise < 0.1


def test_aggregates_take_the_airtime_of_the_standards_formulas():
    assert {check.verdict for check in wifi_aggregates.airtimes(jobs=1)} == {"pass"}


def test_a_users_cell_is_checked_with_its_models_messages_made_smaller(monkeypatch):
    monkeypatch.setattr(own_cell, "BUDGET_BYTES", 1_000_000)
    experiment = {
        "task": {"model": "mlp"},
        "workers": {"count": 3},
        "algorithm": {"kind": "fedbuff", "buffer_size": 2},
        "network": plain_cell(standard="802.11a"),
        "sweep": {"algorithm.learning_rate": [0.1, 0.2]},
    }
    round_time, upload_time = own_cell.measure(read_experiment(experiment), quick=False, jobs=1)
    assert round_time.group.endswith("10,000-byte messages in place of 220,840")
    assert 6 * 10_000 * 8 / 54e6 < round_time.expected < 3 * 6 * 10_000 * 8 / 54e6
    assert 0 < abs(round_time.error) < 0.05 and 0 < round_time.noise < 0.1
    assert upload_time.expected < round_time.expected


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"kind": "links"}, "network.kind"),
        ({"rate_control": "minstrel"}, "network.rate_control"),
    ],
)
def test_a_cell_without_a_fast_engine_is_refused_by_name(network, cause):
    with pytest.raises(InputError, match=f"no fast engine to check.*{cause}"):
        own_cell.measure(read_experiment({"network": network}), quick=True, jobs=1)


@pytest.mark.long
@pytest.mark.parametrize("size", [["--quick"], []], ids=["quick", "full"])
def test_every_check_passes(size, tmp_path):
    """With an empty cache, so that the news of compiling could spoil the JSON."""
    ended = command("validate", *size, "--json", "--jobs", 2, env={"GRADWAVE_CACHE_DIR": str(tmp_path)}, timeout=7000)
    print(ended.stdout)
    assert ended.returncode == 0, ended.stderr
    assert {"pass", "shown"} <= {row["verdict"] for row in json.loads(ended.stdout)}


def mean_time_s(seed, engine, runs):
    _, cell = drawn(seed)
    return gradwave.run(cell.experiment(runs, engine=engine), progress=False).runs["time_s"].mean()


def test_hidden_workers_do_not_fall_to_the_lowest_rate_more_often_than_on_ns3():
    """They did when a frame survived interference in its padding, and reported that low SNR to rate control."""
    fast, ns3 = mean_time_s(2053, "fast", 30), mean_time_s(2053, "ns3", 3)
    assert fast == pytest.approx(ns3, rel=0.2)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(3009, id="a message's short last packet shares an A-MSDU"),
        pytest.param(3061, id="a rival that has just ended is not in the SNR that rate control gets"),
    ],
)
def test_small_messages_take_as_long_as_on_ns3(seed):
    fast, ns3 = mean_time_s(seed, "fast", 12), mean_time_s(seed, "ns3", 2)
    assert fast == pytest.approx(ns3, rel=0.02)
