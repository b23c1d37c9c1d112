"""Geometry, fades, link state, and what the settings refuse."""

import math
import sys

import numpy as np
import pytest
from cellular_support import BAND_HZ, cellular, timed
from scipy import stats

from gradwave.harness.networks.cellular.draws import Draws
from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.support.errors import InputError
from support import ROOT, settings_of, simulate
from wifi_support import MS, S, until, upload


def snrs_db(network, workers, blocks, block_ns):
    rows = []
    for block in range(blocks):
        network.advance(block * block_ns)
        rows.append([network.link(0, worker).snr_db for worker in range(1, workers + 1)])
    return np.array(rows)


def test_the_link_budget_is_a_macro_cells():
    with cellular(3, positions_m=[[5, 5], [1005, 5], [5, 105], [5, 6]], fading=False, bandwidth_hz=10e6) as network:
        up, down = ([network.link(*pair[::way]).snr_db for pair in ((0, 1), (0, 2), (0, 3))] for way in (1, -1))
    losses_db = np.array([128.1, 128.1 - 37.6, 38.47])
    assert up == pytest.approx(23 - losses_db + 174 - 70 - 5, abs=0.05)
    assert down == pytest.approx(46 - losses_db + 174 - 70 - 9, abs=0.05)


def test_a_given_uplink_snr_implies_the_same_loss_on_the_downlink():
    with cellular(2, uplink_snr_db=[0, 7], tx_power_dbm=[40, 20, 10], fading=False) as network:
        assert [network.link(worker, 0).snr_db for worker in (1, 2)] == pytest.approx([0 + 20 - 4, 7 + 30 - 4])


def test_workers_fill_the_disc_and_their_shadowing_is_log_normal():
    with cellular(2000, fading=False) as plain, cellular(2000, fading=False, shadowing_db=8) as shadowed:
        radii_m = [math.hypot(account["x_m"], account["y_m"]) for account in plain.accounts()[1:]]
        extra_db = (snrs_db(shadowed, 2000, 1, 0) - snrs_db(plain, 2000, 1, 0))[0]
    assert stats.kstest((np.array(radii_m) / 500) ** 2, "uniform").pvalue > 1e-3
    assert stats.kstest(extra_db / 8, "norm").pvalue > 1e-3


def test_the_draws_are_splitmix64():
    draws = Draws(0, 1)
    draws._starts[0] = 1234567
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert draws.uniform(np.array([0]), np.arange(1, 4)) == pytest.approx(np.array(published, float) / 2**64, abs=1e-15)


@pytest.mark.parametrize("shape", [0.5, 1, 4])
def test_fades_are_gamma_distributed_and_independent(shape):
    with cellular(40, uplink_snr_db=0, nakagami_m=shape, coherence_s=1e-3) as network:
        fades = 10 ** (snrs_db(network, 40, 200, MS) / 10)
    assert stats.kstest(fades.ravel(), stats.gamma(shape, scale=1 / shape).cdf).pvalue > 1e-3
    for one, other in ((fades[1:], fades[:-1]), (fades[:, 1:], fades[:, :-1])):
        assert stats.spearmanr(one.ravel(), other.ravel()).pvalue > 1e-3


def test_the_server_knows_the_fade_that_an_upload_then_meets():
    with cellular(2, uplink_snr_db=10, doppler_hz=0.0423, snr_gap_db=3) as network:
        network.advance(13 * S)
        link = network.link(0, 2)
        [outcome] = upload(network, [2], 100)
    assert link.age_s == pytest.approx(3)
    assert link.rate_bps == pytest.approx(BAND_HZ * math.log2(1 + 10 ** (link.snr_db / 10 - 0.3)))
    assert outcome.air_ns == pytest.approx(800 / link.rate_bps * S, abs=1)


def test_idle_workers_change_nothing_for_the_others():
    def times_ns(workers):
        with cellular(workers, shadowing_db=6, coherence_s=1e-3) as network:
            return [outcome.time_ns for outcome in upload(network, [1, 2, 3], 50_000)]

    assert times_ns(3) == times_ns(5000)


@pytest.mark.parametrize("allocation", ["equal", "in_turn"])
def test_leaping_over_blocks_gives_the_times_of_taking_them_one_by_one(allocation):
    def times_ns(step_ns):
        with cellular(3, uplink_snr_db=[0, 5, 10], coherence_s=1e-3, allocation=allocation) as network:
            for worker in (1, 2, 3):
                network.send(Transfer(worker, worker, (0,), 20_000))
            network.send(Transfer(0, 0, (1, 2, 3), 300_000, "model"))
            outcomes = [o for limit_ns in range(step_ns, 2 * S + 1, step_ns) for o in until(network, limit_ns)]
            assert len(outcomes) == 6
            return [o.time_ns for o in outcomes] + [1e9 * a["radio_energy_j"] for a in network.accounts()[1:]]

    assert times_ns(S) == pytest.approx(times_ns(MS), abs=3)


def test_workers_move_at_their_speed_and_the_rate_follows():
    network = {"layout": "ring", "radius_m": 300, "speed_mps": 20, "fading": False, "coherence_s": 0.01}
    results = timed(2, rounds=150, downlink="instant", **network)
    for _, rows in results.links.groupby("src"):
        outward_mps = rows.distance_m.diff().abs() / rows.time_s.diff()  # Only a part of the speed.
        assert 10 < outward_mps.max() < 22
        assert rows.distance_m.max() <= 300 * math.sqrt(2) and np.ptp(rows.distance_m) > 100
        assert stats.spearmanr(rows.distance_m, rows.snr_db).statistic == pytest.approx(-1)


@pytest.mark.parametrize(
    ("downlink", "times_s"), [("broadcast", [1, 1]), ("unicast", [1.25, 0.5]), ("instant", [0, 0])]
)
def test_the_downlink_reaches_each_worker_as_its_setting_says(downlink, times_s):
    results = timed(2, rounds=1, downlink=downlink, downlink_snr_db=[0, 10 * math.log10(15)], fading=False)
    assert results.transfers.query("purpose == 'model'").delivered_s.tolist() == pytest.approx(times_s)


def test_an_absent_worker_holds_no_share_and_goes_on_when_it_returns():
    with cellular(2, uplink_snr_db=10 * math.log10(1.5), downlink_snr_db=[30, 0], fading=False) as network:
        for worker in (1, 2):
            network.send(Transfer(worker, worker, (0,), 250_000))
        network.send(Transfer(0, 0, (1, 2), 250_000, "model"))
        network.advance(S)
        network.set_presence(2, False)
        assert network.link(0, 2).rate_bps == 0
        outcomes = until(network, 5 * S)
        network.set_presence(2, True)
        outcomes += until(network, 9 * S)
    alone_s = 1 / math.log2(2.5)
    assert [(o.transfer_id, o.status) for o in outcomes] == [(0, "lost"), *((id, "delivered") for id in (0, 1, 2))]
    assert [o.time_ns / S for o in outcomes] == pytest.approx([1, 1 + 1 / math.log2(1001), 1 + alone_s, 5 + alone_s])
    assert outcomes[-1].contention_ns == 4 * S


@pytest.mark.parametrize("allocation", ["equal", "finish_together"])
def test_a_hopeless_channel_is_an_error_and_not_a_wait(allocation):
    with pytest.raises(InputError, match=r"network\.coherence_s: .* worker 1 would still take over"):
        timed(1, uplink_snr_db=-200, downlink="instant", allocation=allocation)


@pytest.mark.parametrize("kind", ["windowed_gd", "fedavg", "fedprox", "cocoa"])
def test_a_synchronous_algorithm_learns_as_on_an_instant_network(kind):
    common = {"task": {"classes": [3, 8]}, "algorithm": {"kind": kind}, "stop": {"rounds": 3}}
    on_cell, instant = (simulate(network={"kind": network}, **common) for network in ("cellular", "links"))
    assert on_cell.rounds.loss.tolist() == instant.rounds.loss.tolist()
    assert on_cell.run.time_s > instant.run.time_s and (on_cell.workers.radio_energy_j > 0).all()


@pytest.mark.parametrize("kind", ["fedasync", "fedbuff", "multitask", "flower"])
def test_the_other_algorithms_with_a_server_run(kind):
    algorithm = {"kind": kind, **({"app": str(ROOT / "examples/flower_app")} if kind == "flower" else {})}
    results = simulate(algorithm=algorithm, workers={"count": 3}, network={"kind": "cellular"}, stop={"rounds": 2})
    assert (results.run.updates, results.run.stop_reason) == (2, "rounds")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"uplink_snr_db": 3, "radius_m": 9}, "radius_m: not available with network.uplink_snr_db"),
        ({"coherence_s": 1, "doppler_hz": 5}, "doppler_hz: not available with network.coherence_s"),
        ({"fading": False, "nakagami_m": 2}, "nakagami_m: not available with network.fading = false"),
        ({"truncation": 0.3}, 'truncation: not available with network.access = "digital"'),
        ({"positions_m": [[0, 0]]}, "1 positions for a server and 10 workers"),
        ({"tx_power_dbm": [1, 2]}, "2 values for 10 workers"),
        ({"allocation": "equals"}, "did you mean 'equal'"),
        ({"allocation_options": {"a": 1}}, '"equal" takes none'),
        ({"scenario": print, "speed_mps": 3}, "speed_mps: not available with network.scenario"),
    ],
)
def test_settings_that_would_have_no_effect_are_refused_by_name(network, message):
    with pytest.raises(InputError, match=message):
        settings_of(network={"kind": "cellular", **network})


def test_it_needs_neither_ns3_nor_cppyy(monkeypatch):
    for name in ("cppyy", "ns", "gradwave.ns3_scripts.fading.network"):
        monkeypatch.setitem(sys.modules, name, None)
    assert timed().run.rounds == 3


def test_ns3s_loss_models_follow_the_layout_and_ns3s_clock(tmp_path):
    import gradwave

    (tmp_path / "mine.py").write_text(
        "from ns import ns\n"
        "def build(cell):\n"
        "    car = ns.CreateObject[ns.ConstantVelocityMobilityModel]()\n"
        "    car.SetPosition(ns.Vector(100, 0, 1.5))\n"
        "    car.SetVelocity(ns.Vector(50, 0, 0))\n"
        "    cell.nodes.Get(2).AggregateObject(car)\n"
        "    loss = ns.CreateObject[ns.ThreeGppUmaPropagationLossModel]()\n"
        "    loss.SetChannelConditionModel(ns.CreateObject[ns.NeverLosChannelConditionModel]())\n"
        "    loss.SetAttribute('Frequency', ns.DoubleValue(3.5e9))\n"
        "    loss.SetAttribute('ShadowingEnabled', ns.BooleanValue(False))\n"
        "    return loss\n"
    )
    network = {"kind": "cellular", "scenario": f"{tmp_path}/mine.py:build", "coherence_s": 1, "allocation": "in_turn"}
    network |= {"positions_m": [[0, 0, 25], [300, 0, 1.5], [0, 0]], "downlink": "instant"}
    algorithm = {"kind": "windowed_gd", "window_s": 1, "close_early": False}
    experiment = {"task.train": False, "messages.size_bytes": 1000, "workers": {"count": 2, "sample_time_s": 0}}
    results = gradwave.run({**experiment, "network": network, "algorithm": algorithm, "stop.rounds": 4}, progress=False)
    updates = results.transfers.query("purpose == 'update' and outcome == 'delivered'")
    distances_m = np.hypot(np.where(updates.src == 1, 300, 100 + 50 * updates.sent_s), 23.5)
    losses_db = 13.54 + 39.08 * np.log10(distances_m) + 20 * math.log10(3.5)  # TR 38.901's urban macro, out of sight.
    rates_bps = 20e6 * np.log2(1 + 10 ** ((23 - losses_db + 100.96 - 5) / 10))
    assert len(updates) == 8 and updates.air_s.tolist() == pytest.approx(8000 / rates_bps, rel=2e-3)
