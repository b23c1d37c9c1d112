import json
import math
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from gradwave.analysis import completion as c
from gradwave.analysis.completion import Range, Scenario, scan
from gradwave.harness.support.errors import InputError
from support import shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

snr_ranges = st.builds(Range, st.floats(-5, 40), st.floats(-5, 40))
scenarios = st.builds(
    Scenario,
    count=st.integers(1, 30),
    samples=st.integers(40, 100_000),
    bandwidth_hz=st.sampled_from([5e6, 20e6, 200e6]),
    downlink_snr_db=snr_ranges,
    uplink_snr_db=snr_ranges,
    snr_spacing=st.sampled_from(["db", "linear"]),
    delivery=st.sampled_from(["block", "packet"]),
    measured_rounds=st.sampled_from([None, 3]),
)


def reference_scenario(given):
    same = ("sizes", "mu", "zeta", "bandwidth_hz", "slot_s", "snr_spacing", "sigma_prime", "sigma_ratio")
    return Scenario(
        count=given["K"],
        samples=given["N_examples"],
        local_accuracy=given["eps_local"],
        gap=given["eps_gap"],
        regularization=given["lambda"],
        distribution_rate_bps=given["rate_dist_bps"],
        uplink_rate_bps=given["rate_up_bps"],
        multicast_rate_bps=given["rate_mul_bps"],
        downlink_snr_db=Range(*given["rho_db_first_last"]),
        uplink_snr_db=Range(*given["eta_db_first_last"]),
        sample_time_s=Range(*given["c_s_first_last"]),
        sigma_max=given["sigma_max_fixed"],
        delivery=given["delivery"],
        **{key: given[key] for key in same},
    )


def reference_outputs(scenario, max_workers):
    def ends(exponents):
        outages = c.outage_probability(exponents)
        return {"first_device": outages[0], "last_device": outages[-1]}

    time = c.completion_time(scenario)
    outputs = {
        "M_K": time.rounds,
        "M_K_before_ceiling": c.unrounded_rounds_bound(scenario),
        "outage_dist": ends(c.distribution_exponents(scenario)),
        "outage_up": ends(c.uplink_exponents(scenario)),
        "outage_mul": c.outage_probability(c.multicast_exponent(scenario)),
        "outage_up_noma_fixed_order": ends(c.noma_exponents(scenario)),
        "dist_s": time.distribution,
        "local_s": time.compute,
        "up_s": time.uplink,
        "mul_s": time.multicast,
        "total_s": time.total,
        "log10_total_s": time.total.log10_s,
        "lower_s": c.lower_bound(scenario).total,
        "lower_printed_s": c.lower_bound(scenario, printed=True).total,
        "upper_s": c.upper_bound(scenario).total,
    }
    if max_workers:
        best = c.best_workers(scenario, max_workers)
        outputs |= {"optimal_K": best.count, "optimal_total_s": best.time.total}
    return outputs


def assert_matches(actual, expected, where):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_matches(actual[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, int):
        assert actual == expected, where
    elif isinstance(actual, c.Duration):
        assert actual.log_s == pytest.approx(float(Decimal(expected).ln()), rel=0, abs=1e-9), where
    else:
        assert actual == pytest.approx(float(expected), rel=1e-9, abs=0), where


def test_every_field_of_every_reference_case_matches():
    for case in json.loads(shared("reference/completion-time.json").read_text())["cases"]:
        actual = reference_outputs(reference_scenario(case["inputs"]), case["inputs"]["k_max"])
        assert_matches(actual, case["outputs"], case["name"])


def test_one_worker_takes_the_mean_attempts_for_every_packet():
    attempts = math.exp((2**0.25 - 1) / 10)
    for delivery in ("block", "packet"):
        time = c.completion_time(Scenario(count=1, delivery=delivery, measured_rounds=7))
        assert (time.rounds, time.rounds_measured) == (7, True)
        assert time.total.seconds == pytest.approx((4600 + 2 * 7) * attempts * 1e-3 + 7 * 4600e-7, rel=1e-11)


def test_a_list_equals_the_range_that_it_spells_out():
    listed = Scenario(count=3, downlink_snr_db=[10, 15, 20], uplink_snr_db=np.array([10, 15, 20]))
    assert c.completion_time(listed) == c.completion_time(Scenario(count=3))


def test_fixed_sigma_max_replaces_the_largest_share():
    kappa = 2 * (1 + 92 / 46) / 0.999
    scenario = Scenario(count=2, sizes=[4000, 600], sigma_max=92)
    assert c.rounds_bound(scenario) == math.ceil(kappa * math.log(kappa / 1e-3))


def test_a_rate_past_a_doubles_range_takes_forever_without_warnings():
    for sizes in (None, [4000, 600]):
        scenario = Scenario(count=2, sizes=sizes, bandwidth_hz=1e3, sample_time_s=0)
        assert c.completion_time(scenario).total.log10_s == math.inf
    assert c.best_workers(Scenario(bandwidth_hz=1e3), 5).count == 1


def test_noma_outage_matches_drawn_fading():
    snrs = np.array([10.0, 100.0, 30.0])
    gains = np.random.default_rng(0).exponential(snrs, (100_000, 3))
    interference = np.stack([0 * gains[:, 0], gains[:, 0] + gains[:, 2], gains[:, 0]], axis=1)
    drawn = (np.log2(1 + gains / (1 + interference)) < 0.25).mean(axis=0)
    formula = c.outage_probability(c.noma_exponents(Scenario(count=3, uplink_snr_db=10 * np.log10(snrs))))
    assert (abs(drawn - formula) < 4 * np.sqrt(formula * (1 - formula) / len(gains))).all()


@given(scenarios)
def test_bounds_enclose_the_mean(scenario):
    mean = c.completion_time(scenario).total.log_s
    slack = 1e-9 * max(1, mean)
    assert c.lower_bound(scenario).total.log_s - slack <= mean <= c.upper_bound(scenario).total.log_s + slack
    assert c.large_data_time(scenario).log_s <= c.large_data_bound(scenario).log_s + slack


@given(scenarios)
def test_scan_finds_what_trying_every_count_finds(scenario):
    totals = [c.completion_time(scenario.with_count(count)).total for count in range(1, 13)]
    best = c.best_workers(scenario, 12)
    assert (best.count, best.time.total) == (totals.index(min(totals)) + 1, min(totals))


def test_scan_flags_an_optimum_at_its_limit():
    assert [c.best_workers(Scenario(), limit).at_limit for limit in (5, 8, 9)] == [True, True, False]


def test_scan_takes_the_smaller_count_at_a_tie():
    # Three to five workers all wait for a share of two examples, over links that never fail.
    flat = Scenario(
        count=1,
        samples=6,
        delivery="packet",
        downlink_snr_db=500,
        uplink_snr_db=500,
        sample_time_s=0,
        measured_rounds=1,
    )
    assert c.best_workers(flat, 5).count == 3


def test_scan_stays_within_the_measured_counts():
    best = c.best_workers(Scenario(measured_rounds={4: 10, 20: 51}), 1000)
    assert best.searched == range(4, 21)


@pytest.mark.parametrize("delivery", ["block", "packet"])
def test_scan_of_a_flat_curve_needs_few_exact_means(delivery, monkeypatch):
    exact = []

    def counting(scenario, classes):
        if classes is None:
            exact.append(scenario.count)
        return c.completion_time(scenario, classes)

    monkeypatch.setattr(scan, "completion_time", counting)
    c.best_workers(Scenario(samples=10**6, bandwidth_hz=1e9, delivery=delivery, measured_rounds=20), 500)
    assert len(exact) <= 50


def test_proposition_2_seldom_decides_unless_links_are_equal():
    advice = {count: c.add_worker_advice(Scenario(count=count)) for count in range(1, 21)}
    assert {count: word for count, word in advice.items() if word != "undecided"} == {2: "add", 3: "add"}
    equal = Scenario(downlink_snr_db=10, uplink_snr_db=10)
    assert [c.add_worker_advice(equal.with_count(count)) for count in (2, 20)] == ["add", "keep"]


@pytest.mark.parametrize("form", ["corrected", "eq40", "eq93"])
def test_proposition_3_is_its_inequality(form):
    def holds(count):
        more, now = {"corrected": (count + 1, count), "eq40": (1, 1), "eq93": (count, count)}[form]
        left = (
            Decimal((2 ** ((count + 1) / 4) - 1) / (more * 10**1.01)).exp()
            + Decimal((count + 1) * (2**0.25 - 1) / 100).exp()
            - count * Decimal((2 ** (count / 4) - 1) / (now * 10)).exp()
            - Decimal(count * (2**0.25 - 1) / 10).exp()
        )
        return left >= 4.6 / (count * (count + 1))

    scenario = Scenario(sample_time_s=1e-9, uplink_snr_db=Range(10, 10.1))
    verdicts = [c.extra_worker_slows(scenario.with_count(count), form) for count in range(2, 65)]
    assert verdicts == [holds(count) for count in range(2, 65)]
    assert set(verdicts) == {False, True}


def test_proposition_4_differentiates_the_large_data_bound():
    def bound_s(count):
        kappa = (count + 100) / 0.999
        return 1e3 * math.exp((2 ** (count / 4) - 1) / 10) + kappa * math.log(kappa / 1e-3) / count

    scenario = Scenario(samples=10**6, sample_time_s=1e-9)
    for count in (1.5, 5, 12):
        slope = (bound_s(count + 1e-4) - bound_s(count - 1e-4)) / 2e-4
        assert c.large_data_slope_s(scenario, count) == pytest.approx(slope, rel=1e-6)
    stationary = brentq(lambda count: c.large_data_slope_s(scenario, count), 1, 20)
    # Setting eq. 47 to zero gives Q = 2^(-Kr) ((2^(Kr) - 1)/rho - ln rho), which is below 1/rho.
    power = 2 ** (stationary / 4)
    expected = ((power - 1) / 10 - math.log(10)) / power
    assert c.large_data_threshold(scenario, stationary) == pytest.approx(expected)
    assert c.large_data_threshold(scenario, 5000) == -math.inf
    assert c.large_data_slope_s(scenario, 5000) == math.inf


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"count": 0}, "workers.count"),
        ({"count": 2.5}, "workers.count"),
        ({"samples": 3}, "workers.count"),
        ({"gap": 1}, "algorithm.gap"),
        ({"slot_s": math.nan}, "network.slot_s"),
        ({"bandwidth_hz": "wide"}, "network.bandwidth_hz"),
        ({"delivery": "packets"}, "did you mean 'packet'"),
        ({"uplink_snr_db": [1, 2]}, "network.uplink_snr_db"),
        ({"downlink_snr_db": Range(0, math.inf)}, "network.downlink_snr_db"),
        ({"sample_time_s": -1}, "workers.sample_time_s"),
        ({"count": 2, "sizes": [1, 2]}, "task.partition.sizes"),
        ({"count": 2, "sizes": [0, 4600]}, "task.partition.sizes"),
        ({"count": 2, "sizes": [0.5, 4599.5], "delivery": "packet"}, "whole numbers"),
        ({"measured_rounds": {}}, "measured_rounds"),
        ({"measured_rounds": {1: 1, 4: 10}}, "measure that count"),
        ({"regularization": 1e-320}, "algorithm.regularization"),
    ],
)
def test_bad_input_names_the_setting(settings, key):
    with pytest.raises(InputError, match=key):
        c.completion_time(Scenario(**settings))


def test_results_refuse_scenarios_outside_their_assumptions():
    with pytest.raises(InputError, match="a list fixes"):
        c.best_workers(Scenario(count=2, sizes=[4000, 600]), 10)
    with pytest.raises(InputError, match="equal workers"):
        c.extra_worker_slows(Scenario())
    with pytest.raises(InputError, match=r"algorithm\.mu"):
        c.large_data_slope_s(replace(Scenario(sample_time_s=1e-9), mu=4), 5)
