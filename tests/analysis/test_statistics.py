import math
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gradwave.analysis.statistics import (
    Estimate,
    Verdict,
    claims_table,
    mean_interval,
    means_table,
    paired_difference,
    target_times,
    time_to_target,
)
from gradwave.analysis.survival import Survival
from gradwave.harness.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

samples = st.lists(st.integers(1, 1000), min_size=2, max_size=30, unique=True)
RUNS = pd.DataFrame({"case": list("aabb"), "repetition": [0, 1, 0, 1], "time_s": [1.0, 2, 3, 5]})


def times(times_s, reached):
    return pd.DataFrame({"time_s": times_s, "reached": reached})


@given(samples, st.sampled_from([0.9, 0.95, 0.99]), st.integers(1, 20))
def test_mean_interval_is_that_of_a_t_test_at_the_bonferroni_level(values, level, comparisons):
    expected = stats.ttest_1samp(values, 0).confidence_interval(1 - (1 - level) / comparisons)
    mean = mean_interval([*values, math.nan], level, comparisons)
    assert (mean.low, mean.high, mean.n) == pytest.approx((*expected, len(values)))


@pytest.mark.parametrize(
    ("values", "value", "n"),
    [([], math.nan, 0), ([math.nan, None], math.nan, 0), ([3], 3, 1), ([1, math.inf], math.inf, 2)],
)
def test_too_little_data_gives_no_interval_and_no_verdict(values, value, n):
    mean = mean_interval(values)
    np.testing.assert_equal((mean.value, mean.low, mean.high, mean.n), (value, math.nan, math.nan, n))
    assert Verdict.of(mean, at_least=0) == Verdict.INCONCLUSIVE


def test_groups_with_a_missing_key_or_no_values_are_kept():
    table = pd.DataFrame({"p": [None, None, 0.1], "loss": pd.array([1, 3, None], dtype="Float64")})
    means = means_table(table, ["loss"], by=["p"])
    np.testing.assert_equal(means[["p", "loss", "n"]].to_numpy(), [[math.nan, 2, 2], [0.1, math.nan, 1]])


def test_empty_tables_give_empty_tables_with_their_columns():
    rounds = pd.DataFrame(columns=["case", "repetition", "round", "time_s", "loss"])
    assert list(means_table(rounds, ["loss"], ["case"])) == ["case", "n", "loss", "loss_low", "loss_high"]
    reached = target_times(rounds, ["case"], loss=1)
    assert time_to_target(reached).runs == 0
    assert claims_table([])["verdict"].empty


def test_differences_pair_on_repetition_whatever_the_order_of_rows():
    first, second = np.random.default_rng(0).normal(size=(2, 8))
    runs = pd.DataFrame(
        {"p": [0.1] * 8 + [None] * 9, "repetition": [*range(8), *range(9)], "loss": [*first, *second, 99]}
    ).sample(frac=1, random_state=0)
    difference = paired_difference(runs, "loss", {"p": 0.1}, {"p": None})
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert (difference.low, difference.high, difference.n) == pytest.approx((*expected, 8))


def test_a_run_counts_its_first_crossing_or_its_last_measurement():
    rounds = pd.DataFrame(
        {
            "repetition": np.repeat([0, 1, 2], 3),
            "round": [1, 2, 3] * 3,
            "time_s": [1.0, 2, 3] * 3,
            "accuracy": [0.5, 0.9, 0.8, 0.5, 0.6, math.nan, *[math.nan] * 3],
        }
    )
    assert target_times(rounds, accuracy=0.9).to_numpy().tolist() == [
        [0, 2, True],
        [1, 2, False],
        [2, 0, False],
    ]


def test_kaplan_meier_matches_the_textbook_leukaemia_trial():
    # The 6-MP arm of Freireich et al. (1963): median 23 weeks with a log-log interval from 13 up,
    # S = 0.448 at the end, and a mean of 23.29 up to week 35, with a standard error of 2.83.
    events, censored = [6, 6, 6, 7, 10, 13, 16, 22, 23], [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    summary = time_to_target(times(events + censored, [True] * 9 + [False] * 12))
    assert summary.median_s == Estimate(23, 13, math.inf, 21)
    assert round(summary.share_reached, 3) == 0.552
    mean = summary.restricted_mean_s
    error = (mean.high - mean.value) / stats.t.ppf(0.975, 20) * math.sqrt(20 / 21)
    assert (round(mean.value, 2), round(error, 2)) == (23.29, 2.83)


@given(samples, st.integers(1, 1200))
def test_with_one_deadline_the_restricted_mean_is_the_mean_of_the_capped_times(values, deadline):
    capped, reached = np.minimum(values, deadline), np.array(values) <= deadline
    summary = time_to_target(times(capped, reached), horizon_s=deadline)
    half = stats.t.ppf(0.975, len(values) - 1) * capped.std(ddof=1) / math.sqrt(len(values))
    assert summary.restricted_mean_s.value == pytest.approx(capped.mean())
    assert summary.restricted_mean_s.high == pytest.approx(capped.mean() + half)
    assert summary.share_reached == pytest.approx(reached.mean())
    assert summary.median_s.low <= summary.median_s.value <= summary.median_s.high


@pytest.mark.parametrize(
    ("runs", "reached", "median"),
    [
        (1, True, (5, 0, math.inf)),
        (1, False, (math.inf, 0, math.inf)),
        (20, True, (5, 5, 5)),
        (20, False, (math.inf, 5, math.inf)),
    ],
)
def test_median_of_identical_runs(runs, reached, median):
    assert time_to_target(times([5.0] * runs, reached)).median_s == Estimate(*median, runs)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0, 1, "holds"),
        (-1, 0.5, "inconclusive"),
        (-1, 2, "inconclusive"),
        (0.5, math.inf, "inconclusive"),
        (-2, -1, "does not hold"),
        (2, math.inf, "does not hold"),
    ],
)
def test_verdict_needs_the_whole_interval_on_one_side(low, high, verdict):
    assert Verdict.of(Estimate(low, low, high, 5), at_least=0, at_most=1) == verdict


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mean_interval([1], level=95), "level"),
        (lambda: mean_interval([1], comparisons=0), "comparisons"),
        (lambda: means_table(RUNS, ["time"], []), "did you mean 'time_s'"),
        (lambda: means_table(RUNS, ["case"], []), "case: not all numbers"),
        (lambda: paired_difference(RUNS, "time_s", {"case": "c"}, {"case": "a"}), "no row"),
        (lambda: paired_difference(RUNS, "time_s", {}, {"case": "a"}), "every swept column"),
        (lambda: target_times(RUNS), "target"),
        (lambda: target_times(RUNS, loss=1, accuracy=1), "target"),
        (lambda: target_times(RUNS.assign(round=1, loss=1), loss=1), "mixes several runs"),
        (lambda: Verdict.of(Estimate.exact(1)), "no claim"),
    ],
)
def test_bad_input_says_what_to_change(call, message):
    with pytest.raises(InputError, match=message):
        call()


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=30))
def test_the_survival_curve_and_its_band_are_scipys(runs):
    times_s, reached = map(np.array, zip(*runs, strict=True))
    ours = Survival.of(times_s, reached)
    theirs = stats.ecdf(stats.CensoredData.right_censored(times_s, ~reached)).sf
    assert ours.at(np.arange(-1, 11)) == pytest.approx(theirs.evaluate(np.arange(-1, 11)))
    with warnings.catch_warnings(action="ignore"):
        band = theirs.confidence_interval(0.9, method="log-log")
    defined = (ours.chance > 0) & (ours.chance < 1)
    for own, other in zip(ours.band(0.05), (band.low, band.high), strict=True):
        assert own[defined] == pytest.approx(other.evaluate(ours.times_s)[defined])
