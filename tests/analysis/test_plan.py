import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
import tomli_w
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from gradwave.analysis.completion import Noma, Range, Scenario, best_workers, completion_time
from gradwave.analysis.completion.from_settings import scenario_of
from gradwave.analysis.completion.picture import draw_plans
from gradwave.analysis.completion.plan import Plan
from gradwave.commands.plan import plan
from gradwave.harness.support.errors import InputError
from support import command, settings_of, shared, simulate

COCOA = {"algorithm": {"kind": "cocoa"}, "network": {"kind": "fading"}}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """The command in this process: its JSON, or with `text` what it prints."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(plan)

    def invoke(experiment, *options, text=False):
        if isinstance(experiment, dict):
            (tmp_path / "mine.toml").write_text(tomli_w.dumps(experiment))
            experiment = "mine.toml"
        arguments = [experiment, *map(str, options), *([] if text else ["--json"])]
        printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        return printed if text else json.loads(printed, parse_constant=pytest.fail)

    return invoke


def experiment_of(given):
    def span(key):
        return dict(zip(("from", "to"), given[key], strict=True))

    sigma = (
        {"sigma_max": given["sigma_max_fixed"]} if given["sigma_max_fixed"] else {"sigma_ratio": given["sigma_ratio"]}
    )
    return {
        "task": {"samples": given["N_examples"], "partition": {"sizes": given["sizes"]} if given["sizes"] else "iid"},
        "workers": {"count": given["K"], "sample_time_s": span("c_s_first_last")},
        "algorithm": {
            "kind": "cocoa",
            "local_accuracy": given["eps_local"],
            "gap": given["eps_gap"],
            "regularization": given["lambda"],
            **{key: given[key] for key in ("mu", "zeta", "sigma_prime")},
            **sigma,
        },
        "network": {
            "kind": "fading",
            "distribution_rate_bps": given["rate_dist_bps"],
            "uplink_rate_bps": given["rate_up_bps"],
            "multicast_rate_bps": given["rate_mul_bps"],
            "downlink_snr_db": span("rho_db_first_last"),
            "uplink_snr_db": span("eta_db_first_last"),
            **{key: given[key] for key in ("bandwidth_hz", "slot_s", "snr_spacing", "delivery")},
        },
    }


def test_every_reference_case_comes_out_of_the_command(planned):
    names = {"distribution_s": "dist_s", "compute_s": "local_s", "uplink_s": "up_s", "multicast_s": "mul_s"}
    names |= {name: name for name in ("total_s", "log10_total_s", "lower_s", "upper_s")}
    for case in json.loads(shared("reference/completion-time.json").read_text())["cases"]:
        expected = case["outputs"]
        found = planned(experiment_of(case["inputs"]), "--max-workers", case["inputs"]["k_max"] or 1000)
        assert (found["rounds"], found["best_workers"]) == (expected["M_K"], expected.get("optimal_K")), case["name"]
        for ours, theirs in names.items():
            overflows = Decimal(expected[theirs]) > Decimal("1.8e308")
            assert found[ours] == (None if overflows else pytest.approx(float(expected[theirs]), rel=1e-9)), case[
                "name"
            ]


def test_the_preset_is_planned_and_drawn_as_a_user_runs_it(tmp_path):
    ended = command("plan", "cocoa", cwd=tmp_path)
    assert "Best number of workers: 8, of 1 to 1,000." in ended.stdout
    assert "4.500 s" in ended.stdout
    assert "Rounds: the paper's bound" in ended.stdout
    assert (tmp_path / "results/cocoa-plan/plan.png").read_bytes().startswith(b"\x89PNG")


def test_json_needs_no_heavy_library_and_writes_nothing(tmp_path):
    script = (
        "import sys; from gradwave.commands.plan import plan; plan('cocoa', as_json=True);"
        "sys.exit(' '.join({'torch', 'cppyy', 'pandas', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stderr, json.loads(ended.stdout)["best_workers"], list(tmp_path.iterdir())) == ("", 8, [])


def test_an_optimum_at_the_limit_is_flagged(planned):
    assert planned("cocoa", "--max-workers", 5)["best_at_limit"]
    assert "more may be better" in planned("cocoa", "--max-workers", 5, text=True)


def test_measured_rounds_are_those_of_training(planned):
    table = COCOA | {"task": {"classes": [3, 8]}, "workers": {"count": 3}, "stop": {"rule": "gap"}}
    table["algorithm"] = {"kind": "cocoa", "sigma_max": "measured"}
    found, run = planned(table, "--rounds", "measured", "--max-workers", 6), simulate(**table).run
    assert (found["rounds_source"], found["rounds"]) == ("measured", run["rounds"])
    assert list(found["measured_rounds"]) == ["1", "2", "3", "4", "6"]
    assert found["compute_s"] == pytest.approx(run["compute_s"], rel=0.01)
    assert planned(table)["rounds"] == pytest.approx(run["rounds_bound"], rel=0.01)  # The run has whole shares.


def test_a_sweep_gives_a_plan_for_each_point(planned):
    found = planned("cocoa", "--set", "sweep.algorithm.gap=[1e-1, 1e-9]")
    assert [(one["algorithm.gap"], round(one["total_s"], 2)) for one in found] == [(1e-1, 3.13), (1e-9, 8.62)]


@pytest.mark.parametrize("access", ["oma", "noma"])
def test_messages_of_many_packets_are_planned_as_they_are_sent(planned, access):
    table = COCOA | {"task": {"samples": 40, "train": False}, "workers": {"count": 4}, "messages": {"size_bytes": 2000}}
    table["network"] = {"kind": "fading", "access": access, "uplink_snr_db": 0, "multicast_rate_bps": 8e6}
    found, rounds = planned(table, "--rounds", 1, "--max-workers", 4), simulate(**table, stop={"rounds": 800}).rounds
    assert found["rounds_source"] == "given"
    for phase in ("uplink_s", "multicast_s"):
        assert found[phase] == pytest.approx(rounds[phase].mean(), abs=4 * rounds[phase].sem())


@pytest.mark.parametrize(("least_db", "count", "total_s"), [(10, 10, 4.09), (30, 13, 3.52)])
def test_the_best_count_under_noma_is_that_of_a_plain_scan(least_db, count, total_s):
    scenario = Scenario(downlink_snr_db=Range(least_db, 40), uplink_snr_db=Range(least_db, 40), noma=Noma())
    best = best_workers(scenario, 1000)
    totals = [completion_time(scenario.with_count(near)).total.seconds for near in range(count - 3, count + 4)]
    assert best.count == count - 3 + np.argmin(totals)
    assert best.time.total.seconds == pytest.approx(total_s, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "network.kind=wifi"], 'network.kind: the formulas are for "fading"'),
        (["--set", "network.nakagami_m=2"], "network.nakagami_m: the formulas are for independent Rayleigh"),
        (["--set", "algorithm.loss=hinge"], "add --rounds measured"),
        (["--set", "workers.count=1", "--set", "task.partition={sizes=[5]}"], "make that equal task.samples"),
        (["--set", "network.access=noma", "--set", "workers.count=300"], "too many to estimate"),
        (["--rounds", "2.5"], "--rounds: '2.5' is not known"),
        (["--max-workers", "0"], "--max-workers: 0"),
        (["--out", "/dev/null/plans"], "--out: cannot use"),
    ],
)
def test_what_has_no_formula_is_refused_by_name(planned, options, message):
    with pytest.raises(InputError, match=message):
        planned("cocoa", *options)


@settings(max_examples=15)
@given(
    count=st.sampled_from([1, 3, 70]),
    snr_db=st.sampled_from([-300, -20, 10, 300]),
    bandwidth_hz=st.sampled_from([1e-3, 2e7, 1e15]),
    sample_time_s=st.sampled_from([0, 1e6]),
    delivery=st.sampled_from(["block", "packet"]),
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_any_valid_system_can_be_planned_and_drawn(count, snr_db, bandwidth_hz, sample_time_s, delivery):
    network = {"kind": "fading", "downlink_snr_db": snr_db, "bandwidth_hz": bandwidth_hz, "delivery": delivery}
    workers = {"count": count, "sample_time_s": sample_time_s}
    found = Plan.of(scenario_of(settings_of(**COCOA | {"network": network}, task={"samples": 99}, workers=workers)), 80)
    assert found.best.time.total <= found.given.time.total
    json.dumps(found.given.record(), allow_nan=False)
    assert draw_plans({"$x_": found}).axes[0].get_title("left").startswith("$x_")
