import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_support import INSTANT, assert_same_state, batch_norm_net, blobs, one_weight_task, seeded, shards
from torch import nn

from gradwave.harness.support.errors import InputError
from gradwave.training.tasks.task import Task
from support import simulate

DIGITS = {"dataset": "digits", "classes": [3, 8]}


def paced(upload_s, targets=None, stop=None, sample_time_s=0, measure=None, **algorithm):
    """Workers with the loss (w - target)^2 whose uploads take the given times. A step goes half way to the mean."""
    return simulate(
        task=one_weight_task(targets or [4.0] * len(upload_s)),
        workers={"count": len(upload_s), "sample_time_s": sample_time_s},
        algorithm={"window_s": 1.0, "learning_rate": 0.25, **algorithm},
        network={"kind": "links", "downlink": "instant", "rate_bps": [32 / seconds for seconds in upload_s]},
        stop=stop or {"rounds": 3},
        measure=measure or {},
    )


def uploads(result, worker):
    return result.transfers[result.transfers.src == worker]


def test_on_an_instant_network_it_is_plain_gradient_descent_at_one_over_l():
    result = simulate(task=DIGITS | {"bias": False}, workers={"count": 7}, network=INSTANT, stop={"rounds": 30})

    [(images, labels)] = shards(DIGITS, 1)
    inputs, signs = images.flatten(1).double(), 2.0 * labels - 1
    rate = 4 * len(inputs) / torch.linalg.eigvalsh(inputs.T @ inputs)[-1].item()
    weights, losses = torch.zeros(64, dtype=torch.float64, requires_grad=True), []
    for _ in range(30):
        (gradient,) = torch.autograd.grad(torch.log1p(torch.exp(-signs * (inputs @ weights))).mean(), weights)
        weights = weights - rate * gradient
        losses.append(torch.log1p(torch.exp(-signs * (inputs @ weights))).mean().item())

    assert_same_state(result.weights, {"weight": weights.detach().float()[None]})
    assert result.run.learning_rate == pytest.approx(rate, rel=1e-5)
    assert result.rounds.loss.tolist() == pytest.approx(losses, rel=1e-5)
    assert result.rounds.gradient_noise.max() < 1e-12


def test_unequal_workers_give_the_full_gradient_of_a_users_network():
    (inputs, targets), model = blobs(), seeded(lambda: nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)))
    result = simulate(
        task={"dataset": (inputs, targets), "model": model, "partition": {"sizes": [3, 17, 40]}},
        workers={"count": 3},
        algorithm={"learning_rate": 0.3},
        network=INSTANT,
        stop={"rounds": 10},
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    assert_same_state(result.weights, model.state_dict())


def test_running_statistics_move_as_in_plain_training():
    (inputs, targets), model = blobs(), batch_norm_net()
    task = {"dataset": (inputs, targets), "model": model}
    result = simulate(task=task, workers={"count": 1}, network=INSTANT, stop={"rounds": 4})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    assert_same_state(result.weights, model.state_dict())


@pytest.mark.parametrize(("close_early", "times_s"), [(True, [0.5, 1, 1.5]), (False, [1, 2, 3])])
def test_a_window_may_end_once_all_have_arrived(close_early, times_s):
    rounds = paced([0.25, 0.5], close_early=close_early).rounds
    assert rounds.time_s.tolist() == times_s
    assert rounds.received.tolist() == [2, 2, 2]


def test_an_empty_window_takes_no_step_and_has_no_cost():
    result = paced([5.0])
    assert result.weights["weight"].item() == 0
    assert not result.rounds.updated.any() and result.rounds.cost.isna().all()
    assert "never updated" in result.run.notes


def test_purge_withdraws_the_late_gradient():
    result = paced([0.5, 1.5], [4.0, 100.0], stale="purge")
    assert uploads(result, 2).outcome.tolist() == ["cancelled", "cancelled", "pending"]
    assert result.weights["weight"].item() == 3.5


def test_stale_gradient_uses_airtime_but_not_the_update():
    result = paced([0.5, 1.5], [4.0, 100.0], stale="discard")
    assert uploads(result, 2).delivered_s.tolist()[:2] == [1.5, 3.0]
    assert result.rounds.stale.tolist() == [0, 1, 1]
    assert result.workers.updates_used.tolist() == [3, 0]
    assert result.weights["weight"].item() == 3.5


def test_use_takes_a_stale_gradient_at_the_weights_that_it_was_computed_for():
    result = paced([0.5, 1.5], [4.0, 100.0], stale="use", stop={"rounds": 2})
    # w = 2 after the first window. Then the mean of 2 (2 - 4) and the stale 2 (0 - 100).
    assert result.weights["weight"].item() == 2 + 0.25 * (4 + 200) / 2


def test_skip_queues_nothing_behind_a_waiting_gradient():
    result = paced([0.5, 1.5], stale="skip", stop={"rounds": 5})
    assert uploads(result, 2).sent_s.tolist() == [0, 2, 4]


def test_min_gradients_adds_windows_and_steps_once():
    result = paced([0.5, 2.5], [4.0, 8.0], min_gradients=2, stop={"updates": 1})
    assert result.rounds.received.tolist() == [1, 0, 1]
    assert result.rounds.updated.tolist() == [False, False, True]
    assert result.weights["weight"].item() == 3
    assert result.run.uplink_s == 2.5


def test_a_lost_gradient_is_asked_for_again():
    lossy = {"engine": "fast", "downlink": "instant", "on_loss": "drop"}
    result = simulate(
        task={"train": False},
        algorithm={"min_gradients": 10, "window_s": 0.05},
        network=lossy | {"attributes": {"ns3::WifiMac::FrameRetryLimit": 2}},
        stop={"updates": 5, "time_s": 20},
    )
    assert (result.transfers.outcome == "lost").any()
    assert result.workers.updates_used.tolist() == [5] * 10


def test_gradient_noise_is_the_squared_distance_from_the_full_gradient():
    # At w = 0 the gradient that arrives is -8, and the full one the mean of -8 and -20.
    assert paced([0.5, 9.0], [4.0, 10.0]).rounds.gradient_noise[0] == 36


def test_the_cost_rule_returns_the_best_iterate_once_patience_runs_out():
    result = paced([0.5], stop={"rule": "cost"}, patience=3, cost_weight=0.75)
    # Iteration k is at w = 4 - 4 / 2^(k - 1), where the loss is 16 / 4^(k - 1).
    costs = [0.75 * 0.5 * k + 0.25 * 16 / 4 ** (k - 1) for k in range(1, 8)]
    assert result.rounds.cost.tolist() == pytest.approx(costs)
    assert (result.run.stop_reason, result.run.best_iteration) == ("cost", 3)
    assert result.run.best_cost == pytest.approx(min(costs))
    assert (result.weights["weight"].item(), result.run.loss) == (3, 1)


def test_under_the_cost_rule_a_worse_estimate_waits_for_more_gradients():
    result = paced([0.5, 2.5], [4.0, 4.0], stop={"rule": "cost", "rounds": 5}, cost_weight=0.9)
    # Costs: 0.9 + 1.6, then 1.8 + 0.4, then 2.7 + 0.1, which is worse and waits until the slow worker is in.
    assert result.rounds.iteration.tolist() == [1, 2, 3, 3, 3]
    assert result.rounds.updated.tolist() == [True, True, False, False, True]
    assert result.weights["weight"].item() == 3.5


def test_without_the_rule_the_least_cost_is_only_marked():
    result = paced([0.5], stop={"rounds": 10}, patience=0, cost_weight=0.75)
    assert (result.run.stop_reason, result.run.updates, result.run.best_iteration) == ("rounds", 10, 3)


def test_the_gradient_norm_rule():
    result = paced([0.5], stop={"rule": "gradient_norm"}, tolerance=0.3)
    assert result.rounds.gradient_norm.tolist() == [8, 4, 2, 1, 0.5, 0.25]
    assert result.run.stop_reason == "gradient_norm"


def test_the_cost_counts_the_uplink_alone():
    result = simulate(
        task=one_weight_task([4.0]),
        workers={"count": 1, "sample_time_s": 0},
        network={"kind": "links", "rate_bps": 128},
        stop={"rounds": 2},
    )
    assert (result.run.time_s, result.run.uplink_s) == (1.0, 0.5)


def test_an_absent_worker_does_not_stop_the_others():
    result = simulate(
        task=DIGITS,
        workers={"count": 3, "absences": [{"worker": 2, "from_s": 0.01, "to_s": 3.5}]},
        network={"kind": "links", "rate_bps": 1e5},
        stop={"rounds": 6},
    )
    assert result.rounds.received.tolist() == [2, 2, 2, 2, 3, 3]


@pytest.mark.parametrize(("noise", "computed"), [(False, 3), (True, 6)])
def test_no_gradient_is_computed_that_nobody_uses(monkeypatch, noise, computed):
    calls, gradient = [], Task.gradient
    monkeypatch.setattr(Task, "gradient", lambda *arguments: calls.append(1) or gradient(*arguments))
    paced([0.5, 1.5], stale="discard", measure={"gradient_noise": noise})
    assert len(calls) == computed


def test_measuring_does_not_change_a_model_with_dropout():
    model = seeded(lambda: nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.5), nn.Linear(8, 3)))
    common = {
        "task": {"dataset": blobs(), "model": model},
        "workers": {"count": 3, "sample_time_s": [0, 0, 1]},
        "network": INSTANT,
        "stop": {"rounds": 4},
    }
    assert simulate(**common).files.weights == simulate(**common, measure={"every": 0}).files.weights


def test_a_diverged_model_stops_its_run():
    result = paced([0.5], learning_rate=1e20, stop={"rounds": 50})
    assert result.run.stop_reason == "diverged" and result.run.rounds < 5


@settings(max_examples=25)
@given(
    stale=st.sampled_from(["purge", "discard", "use", "skip"]),
    window_s=st.sampled_from([0.005, 0.03, 0.2]),
    load=st.sampled_from([0.0, 0.3, 1.2]),
    downlink=st.sampled_from(["instant", "unicast", "broadcast"]),
    min_gradients=st.integers(0, 4),
    rule=st.sampled_from(["none", "cost"]),
)
def test_no_gradient_is_used_before_it_arrives_or_twice(stale, window_s, load, downlink, min_gradients, rule):
    result = simulate(
        task=DIGITS,
        workers={"count": 4},
        algorithm={"stale": stale, "window_s": window_s, "min_gradients": min_gradients},
        network={"engine": "fast", "background_load": load, "downlink": downlink},
        stop={"rounds": 12, "rule": rule},
    )
    used = result.transfers.dropna(subset="used_s")
    assert (used.used_s >= used.delivered_s).all()
    assert not used.duplicated(["round", "src"]).any()
    assert len(used) == result.workers.updates_used.sum() <= result.rounds.received.sum()
    assert set(used.used_s) == set(result.rounds.time_s[result.rounds.updated])
    assert all(a <= b for a, b in itertools.pairwise(result.rounds.time_s)) and math.isfinite(result.run.loss)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"algorithm": {"min_gradients": 11}}, "algorithm.min_gradients: 11 is more than the 10 workers"),
        ({"task": {"train": False}, "stop": {"rule": "cost"}}, "stop.rule: 'cost' needs training"),
    ],
)
def test_impossible_settings_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        simulate(**table)
