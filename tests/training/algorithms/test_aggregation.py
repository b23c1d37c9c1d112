import math

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from learning_support import INSTANT, one_weight_task

from gradwave import InputError, Update
from gradwave.training.algorithms.aggregation import trimmed_mean
from support import simulate

TARGETS = [1.0, 2.0, 4.0, 9.0, 1000.0]


def first_step(kind="fedavg", **algorithm):
    """At a rate of a half, one step from 0 takes a worker to its target."""
    task = one_weight_task(TARGETS)
    algorithm = {"kind": kind, "learning_rate": 0.5, **algorithm}
    result = simulate(task=task, workers={"count": 5}, algorithm=algorithm, network=INSTANT, stop={"rounds": 1})
    return result.weights["weight"].item()


@pytest.mark.parametrize("kind", ["fedavg", "fedprox", "fedbuff", "windowed_gd"])
@pytest.mark.parametrize(("rule", "expected"), [("mean", 203.2), ("median", 4), ("trimmed_mean", 5)])
def test_the_server_steps_along_the_chosen_statistic(kind, rule, expected):
    assert first_step(kind, aggregation=rule) == pytest.approx(expected)


def test_a_hierarchy_applies_the_rule_at_both_levels():
    assert first_step("hierarchical", aggregation="median", groups=[[1, 2], [3], [4, 5]]) == pytest.approx(4)
    assert first_step("hierarchical", aggregation="median", groups=1) == pytest.approx(4)


def test_own_rule_gets_the_updates_in_the_order_of_the_workers():
    class Fourth:
        def aggregate(self, updates):
            return updates[3].values

    assert first_step(aggregation=Fourth) == pytest.approx(9)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"aggregation": lambda updates: 1.0}, "algorithm.aggregation: it returns a float"),
        ({"aggregation": "medain"}, "median"),
        ({"trim_fraction": 0.1}, "algorithm.trim_fraction: it needs"),
    ],
)
def test_a_wrong_rule_is_named(algorithm, message):
    with pytest.raises(InputError, match=message):
        first_step(**algorithm)


@given(st.integers(1, 12), st.sampled_from([0, 0.1, 0.25, 0.4, 0.5]), st.integers(0, 99))
def test_each_coordinate_is_scipys_statistic_of_the_values_that_arrived(count, fraction, seed):
    draws = np.random.default_rng(seed)
    values, arrived = draws.normal(size=(count, 6)), draws.random((count, 6)) < 0.7
    updates = [Update(torch.tensor(v * a), 1, 0, torch.tensor(a)) for v, a in zip(values, arrived, strict=True)]
    statistic = np.median if fraction == 0.5 else lambda column: scipy.stats.trim_mean(column, fraction)
    expected = [statistic(v[a]) if a.any() else 0 for v, a in zip(values.T, arrived.T, strict=True)]
    assert trimmed_mean(fraction, updates[0].values, updates).tolist() == pytest.approx(expected)


def test_one_worker_that_diverged_does_not_spoil_the_median():
    updates = [Update(torch.tensor([value]), 1, 0) for value in (math.nan, 1.0, 2.0)]
    assert trimmed_mean(0.5, torch.zeros(1), updates).item() == 2
