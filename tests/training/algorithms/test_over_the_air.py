"""Over-the-air aggregation, in whole runs."""

import math
import re

import pytest
import torch
from cellular_support import timed
from scipy import special

from gradwave.harness.support.errors import InputError
from support import settings_of, simulate

AIR = {"access": "over_the_air", "downlink": "instant"}
AIR_S = 125_000 / 4 / 1e6


def trained(algorithm=None, task=None, count=4, rounds=3, **network):
    return simulate(
        task=task or {},
        workers={"count": count, "sample_time_s": 1e-5},
        algorithm=algorithm or {"kind": "fedavg"},
        network={"kind": "cellular", **AIR, **network} if network else {"kind": "links"},
        stop={"rounds": rounds},
    )


@pytest.mark.parametrize("count", [1, 10, 200])
def test_the_time_is_a_symbol_for_each_value_however_many_send(count):
    results = timed(count, **AIR)
    assert results.rounds.latency_s.tolist() == pytest.approx([AIR_S] * 3)
    assert (results.rounds.received == count).all()


def test_all_invert_their_channels_down_to_the_weakest():
    results = timed(2, rounds=1, uplink_snr_db=[10, 20], truncation=0.3, tx_power_dbm=30, **AIR)
    assert results.rounds.receive_snr_db[0] == pytest.approx(10 - 10 * math.log10(special.exp1(0.3)))
    assert results.workers.radio_energy_j.tolist() == pytest.approx([AIR_S, AIR_S / 10])


def test_the_sum_waits_for_the_slowest_but_not_past_the_deadline():
    workers = {"sample_time_s": [1e-4, 1e-4, 1e-2]}
    waiting, hurried = (timed(3, deadline, workers=workers, **AIR) for deadline in ({}, {"deadline_s": 1}))
    assert waiting.rounds.latency_s[0] == pytest.approx(waiting.workers.samples[2] * 1e-2 + AIR_S)
    assert hurried.rounds.received.tolist() == [2] * 3
    assert hurried.transfers.query("purpose == 'update'").delivered_s.unique().tolist() == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("left_s", [0, 0.01])
def test_the_sum_does_not_wait_for_a_worker_that_has_left(left_s):
    results = timed(3, workers={"absences": [{"worker": 2, "from_s": left_s}], "sample_time_s": [0, 1, 0]}, **AIR)
    assert results.rounds.received.tolist() == [2] * 3 and results.run.time_s == pytest.approx(left_s + 3 * AIR_S)


@pytest.mark.parametrize("kind", ["fedavg", "fedprox", "windowed_gd"])
def test_on_a_clear_channel_it_is_the_mean_weighted_by_samples(kind):
    task = {"samples": 570, "partition": {"sizes": [20, 50, 100, 400]}}
    air, exact = trained({"kind": kind}, task, uplink_snr_db=200, fading=False), trained({"kind": kind}, task)
    assert air.rounds.loss.tolist() == pytest.approx(exact.rounds.loss.tolist(), rel=1e-5)
    assert air.rounds.aggregation_error.max() < 1e-15


def test_the_error_is_that_of_the_step_that_the_model_took():
    start = trained({"kind": "fedavg", "learning_rate": 1e-30}, rounds=1).weights
    air, exact = trained(rounds=1, uplink_snr_db=5, truncation=0.4), trained(rounds=1)

    def squared(one, other):
        return sum((one[name] - other[name]).square().sum().item() for name in one)

    error = squared(air.weights, exact.weights) / squared(exact.weights, start)
    assert air.rounds.aggregation_error[0] == pytest.approx(error, rel=1e-3) and error > 0.1


def test_a_step_may_add_up_the_sums_of_several_windows():
    results = simulate(
        workers={"count": 2, "sample_time_s": [1e-6, 2e-3]},
        algorithm={"kind": "windowed_gd", "min_gradients": 2},
        network={"kind": "cellular", "uplink_snr_db": 100, "fading": False, **AIR},
        stop={"rounds": 2},
    )
    assert results.rounds.received.tolist() == [1, 1] and results.rounds.updated.tolist() == [False, True]
    assert results.rounds.loss[1] == pytest.approx(trained({"kind": "windowed_gd"}, count=2).rounds.loss[0], rel=1e-4)


def test_buffers_are_spared_the_noise():
    def model():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 10))

    air, exact = trained(task={"model": model}, rounds=1, uplink_snr_db=-10), trained(task={"model": model}, rounds=1)
    torch.testing.assert_close(air.weights["1.running_var"], exact.weights["1.running_var"])


@pytest.mark.parametrize("network", [{"uplink_snr_db": -15}, {"tx_power_dbm": 0, "layout": "ring"}])
def test_the_note_on_noise_names_a_remedy_that_helps(network):
    noisy = trained(**network)
    [key] = re.findall(r"Raise network\.(\w+)", noisy.run.notes)
    mended = trained(**network | {key: network[key] + 30})
    assert "Over the air" not in mended.run.notes and mended.run.loss < noisy.run.loss


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"algorithm": {"kind": "fedasync"}}, 'algorithm.kind: "fedasync" is not available .* "fedavg" or "fedprox"'),
        ({"algorithm": {"kind": "cocoa"}}, 'algorithm.kind: "cocoa" is not available'),
        ({"algorithm": {"aggregation": "median"}}, 'algorithm.aggregation: "median" is not available'),
        ({"algorithm": {"aggregation": print}}, "algorithm.aggregation: your own is not available"),
        ({"algorithm": {"stale": "use"}}, 'algorithm.stale: "use" is not available'),
        ({"messages": {"codec": "topk"}}, 'messages.codec: "topk" is not available with network.access'),
        ({"network": {"allocation": "in_turn"}}, "network.allocation: not available with network.access"),
        ({"network": {"truncation": 50}}, "network.truncation: fewer than 0.1% of the fades reach 50"),
        ({"network": {"truncation": 2, "nakagami_m": 100}}, "network.truncation: fewer than"),
        ({"network": {"truncation": 1.5, "fading": False}}, "network.truncation: no channel reaches 1.5"),
        ({"network": {"truncation": 0}}, "network.truncation: .* infinite power"),
    ],
)
def test_what_cannot_work_with_a_sum_is_refused_by_name(table, message):
    with pytest.raises(InputError, match=message):
        settings_of(**table | {"network": {"kind": "cellular", **AIR, **table.get("network", {})}})


def test_an_update_that_cannot_fit_its_round_is_an_error():
    with pytest.raises(InputError, match=r"takes 0\.03125 s over the air, which is longer than a round may last"):
        timed(2, {"deadline_s": 0.03}, **AIR)
