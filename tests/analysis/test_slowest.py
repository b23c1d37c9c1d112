import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gradwave.analysis.completion import lemma_bounds
from gradwave.analysis.completion.slowest import log_mean_block_slots, log_mean_slots

pytestmark = pytest.mark.filterwarnings("error")


def links(largest_exponent, largest_size, most=5):
    link = st.tuples(st.floats(1e-9, largest_exponent), st.integers(1, largest_size))
    return st.lists(link, min_size=1, max_size=most).map(lambda rows: np.array(rows).T)


def close_to(log_mean):
    return pytest.approx(log_mean, rel=0, abs=1e-9)


@given(st.floats(1e-6, 100), st.integers(1, 120))
def test_equal_links_match_the_alternating_sum_in_high_precision(exponent, count):
    with localcontext(prec=150):
        outage = 1 - Decimal(-exponent).exp()
        mean = sum(math.comb(count, q) * (-1) ** (q + 1) / (1 - outage**q) for q in range(1, count + 1))
    assert log_mean_slots(np.full(count, exponent), np.ones(count)) == close_to(float(mean.ln()))


@given(st.floats(0, 0.999), st.integers(1, 1000))
def test_lemma_1_encloses_the_slowest_link(outage, count):
    low, high = lemma_bounds(outage, count)
    mean = math.exp(log_mean_slots(np.full(count, -math.log1p(-outage)), np.ones(count)))
    assert low * (1 - 1e-9) <= mean <= high * (1 + 1e-9)


@given(links(3.5, 300))
def test_packets_match_a_sum_over_every_slot(link):
    exponents, packets = link
    slots = np.arange(((2 * packets + 60) * np.exp(exponents)).max())[:, None]
    mean = (1 - stats.nbinom.cdf(slots - packets, packets, np.exp(-exponents)).prod(axis=1)).sum()
    assert log_mean_slots(exponents, packets) == close_to(math.log(mean))


@given(links(3000, 10**8, most=1))
def test_one_link_takes_its_mean_at_any_scale(link):
    exponents, packets = link
    assert log_mean_slots(exponents, packets) == close_to(exponents[0] + math.log(packets[0]))


@pytest.mark.parametrize("exponent", [1e-7, 0.3, 5, 12, 20, 24.9, 25.1, 40])
@pytest.mark.parametrize("packets", [2, 30, 5000, 10**6])
def test_one_link_takes_its_mean_on_both_sides_of_the_poisson_limit(exponent, packets):
    log_mean = log_mean_slots(np.array([exponent]), np.array([float(packets)]))
    assert log_mean == close_to(exponent + math.log(packets))


def test_a_steady_link_beside_an_erratic_one():
    # E[max(n, L)] = n + p^n / (1 - p).
    success, packets = 1e-6, 10**6
    mean = packets + math.exp(packets * math.log1p(-success)) / success
    exponents, sizes = np.array([0, -math.log(success)]), np.array([packets, 1.0])
    assert log_mean_slots(exponents, sizes) == close_to(math.log(mean))
    assert log_mean_block_slots(exponents, sizes) == close_to(math.log(mean))


def block_mean_by_inclusion_and_exclusion(exponents, sizes):
    """Each minimum's tail repeats every lcm(sizes) slots, shrunk by a constant factor."""
    period = math.lcm(*sizes)
    with localcontext(prec=100):
        link = [(1 - Decimal(-x).exp(), n) for x, n in zip(exponents, sizes, strict=True)]
        mean = 0
        for members in range(1, len(link) + 1):
            for subset in itertools.combinations(link, members):
                tail = [math.prod(p ** (t // n) for p, n in subset) for t in range(period + 1)]
                mean += (-1) ** (members + 1) * sum(tail[:-1]) / (1 - tail[-1])
        return float(mean.ln())


@given(links(7, 6, most=4))
def test_unequal_blocks_match_inclusion_and_exclusion(link):
    exponents, sizes = link
    expected = block_mean_by_inclusion_and_exclusion(exponents, sizes.astype(int).tolist())
    assert log_mean_block_slots(exponents, sizes) == close_to(expected)


@pytest.mark.parametrize("exponent", [10, 14, 100])
def test_unequal_blocks_stay_exact_when_outage_is_near_one(exponent):
    exponents, sizes = exponent + np.array([0.5, 0, 0.1]), [2, 3, 3]
    expected = block_mean_by_inclusion_and_exclusion(exponents, sizes)
    assert log_mean_block_slots(exponents, np.array(sizes, dtype=float)) == close_to(expected)


@given(links(30, 3, most=40), st.integers(1, 10))
def test_classes_give_a_lower_bound(link, classes):
    assert log_mean_slots(*link, classes) <= log_mean_slots(*link) + 1e-9
