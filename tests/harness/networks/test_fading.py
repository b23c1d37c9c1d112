import contextlib
import math

import numpy as np
import pytest
from scipy import special, stats

from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.validation import fading as validation
from support import ROOT, command, settings_of, simulate

MS = 1_000_000
CLEAR = {"downlink_snr_db": 200, "uplink_snr_db": 200}
engines = pytest.mark.parametrize("engine", ["ns3", "fast"])


def opened(workers=1, repetition=0, **network):
    settings = settings_of(network={"kind": "fading", **network}, workers={"count": workers})
    return contextlib.closing(build_network(settings, Seeds(1, repetition)))


def deliver(network, *transfers):
    for transfer in transfers:
        network.send(transfer)
    outcomes = []
    while len(outcomes) < sum(len(transfer.dsts) for transfer in transfers):
        outcomes += network.advance(10**17)
    return outcomes


def assert_success_rate(attempts, packets, chance):
    assert stats.binomtest(packets, attempts, chance).pvalue > 1e-4, (packets / attempts, chance)


@engines
def test_a_clear_channel_takes_a_slot_for_each_packet(engine):
    with opened(2, engine=engine, **CLEAR) as network:
        outcomes = deliver(
            network,
            Transfer(0, 1, (0,), 625),
            Transfer(1, 2, (0,), 626),
            Transfer(2, 0, (1, 2), 2500, "model"),
            Transfer(3, 0, (1,), 10**6, "data", units=7),
        )
    assert [(o.transfer_id, o.time_ns / MS) for o in outcomes] == [(0, 1), (1, 2), (2, 4), (2, 4), (3, 7)]


@engines
@pytest.mark.parametrize(
    ("transfer", "exponent"),
    [
        (Transfer(0, 0, (2,), 1, "data", 3000), (2 ** (4 * 5 / 20) - 1) / 10**0.2),
        (Transfer(0, 2, (0,), 1, "update", 3000), (2 ** (4 * 15 / 20) - 1) / (4 * 10**0.5)),
        (Transfer(0, 0, (1, 2, 4), 1, "model", 3000), (2 ** (10 / 20) - 1) * (1 + 10**-0.2 + 10**-0.6)),
    ],
    ids=["distribution", "uplink", "multicast"],
)
def test_each_band_has_its_own_outage(engine, transfer, exponent):
    band = {"downlink_snr_db": [0, 2, 4, 6], "uplink_snr_db": 5, "uplink_rate_bps": 15e6, "multicast_rate_bps": 10e6}
    with opened(4, engine=engine, delivery="packet", **band) as network:
        others = [Transfer(worker, worker, (0,), 1) for worker in (1, 3, 4)]
        outcome = next(o for o in deliver(network, *others, transfer) if o.transfer_id == 0)
    assert outcome.time_ns == outcome.attempts * MS
    assert_success_rate(outcome.attempts, 3000, math.exp(-exponent))


@engines
@pytest.mark.parametrize(
    ("algorithm", "network"),
    [
        ({"kind": "fedavg", "workers_per_round": 5}, {}),
        ({"kind": "fedavg", "selection": lambda seen: [1, 2, 3, 4, len(seen.workers)]}, {}),
        ({"kind": "fedbuff", "concurrency": 5}, {}),
        ({"kind": "fedavg", "workers_per_round": 5}, {"access": "noma", "noma_silence": False}),
    ],
    ids=["sampled", "own selection", "asynchronous", "noma"],
)
def test_idle_workers_hold_no_band(engine, algorithm, network):
    def attempts(count):
        updates = simulate(
            task={"train": False},
            workers={"count": count, "sample_time_s": 0},
            algorithm=algorithm,
            messages={"size_bytes": 100 * 625},
            network={"kind": "fading", "engine": engine, "uplink_snr_db": 0, "downlink_snr_db": 60, **network},
            stop={"rounds": 8},
        ).transfers.query("purpose == 'update' and outcome == 'delivered'")
        return updates.attempts.mean()

    among_many = attempts(50)
    assert among_many == pytest.approx(attempts(5), rel=0.06)
    if algorithm["kind"] == "fedavg" and not network:
        assert among_many == pytest.approx(100 * math.exp((2 ** (5 * 5 / 20) - 1) / 5), rel=0.03)


@engines
def test_a_worker_that_joins_narrows_the_share_of_one_that_is_sending(engine):
    with opened(2, engine=engine, uplink_snr_db=0, uplink_rate_bps=20e6) as network:
        network.send(Transfer(0, 1, (0,), 1, units=10**6))
        sent = []
        for id in (1, 2):
            assert not network.advance(id * 4000 * MS)
            sent.append(10**6 - network.queue_packets(1) - sum(sent))
            network.send(Transfer(id, 2, (0,), 1, units=10**6))
    assert_success_rate(4000, sent[0], math.exp(-1))
    assert_success_rate(4000, sent[1], math.exp(-(2**2 - 1) / 2))


@engines
def test_a_block_of_data_is_sent_again_whole(engine):
    with opened(engine=engine, downlink_snr_db=-5) as network:
        outcomes = deliver(network, *(Transfer(id, 0, (1,), 1, "data", 37) for id in range(400)))
    assert all(outcome.attempts % 37 == 0 for outcome in outcomes)
    assert_success_rate(outcomes[-1].time_ns // (37 * MS), 400, math.exp(-(2**0.25 - 1) / 10**-0.5))


@engines
@pytest.mark.parametrize("shape", [0.5, 3.0])
def test_nakagami_power_is_gamma_distributed(engine, shape):
    with opened(engine=engine, nakagami_m=shape, uplink_snr_db=3, uplink_rate_bps=20e6) as network:
        [outcome] = deliver(network, Transfer(0, 1, (0,), 1, units=5000))
    assert_success_rate(outcome.attempts, 5000, stats.gamma(shape, scale=1 / shape).sf(10**-0.3))


def test_jakes_fades_are_as_frequent_as_rayleigh_and_as_long_as_rice_predicts():
    doppler_hz, level = 10.0, 10**-0.3
    failures = []
    for repetition in range(12):
        with opened(repetition=repetition, doppler_hz=doppler_hz, uplink_snr_db=3, uplink_rate_bps=20e6) as network:
            failures += [o.attempts - 1 for o in deliver(network, *(Transfer(id, 1, (0,), 1) for id in range(2000)))]
    failures = np.array(failures)
    assert len(failures) / (len(failures) + failures.sum()) == pytest.approx(math.exp(-level), rel=0.1)
    mean_fade_s = special.expm1(level) / (doppler_hz * math.sqrt(2 * math.pi * level))
    assert failures[failures > 0].mean() * 1e-3 == pytest.approx(mean_fade_s, rel=0.15)


@engines
def test_noma_cancels_the_stronger_signal_and_stops_at_one_it_cannot_decode(engine):
    def slots(snrs_db, **rules):
        steady = {"access": "noma", "nakagami_m": 1000, "uplink_rate_bps": 20e6, "max_attempts": 2}
        with opened(len(snrs_db), engine=engine, uplink_snr_db=snrs_db, **steady, **rules) as network:
            outcomes = deliver(network, *(Transfer(id, id + 1, (0,), 1) for id in range(len(snrs_db))))
        return [outcome.attempts for outcome in outcomes]

    assert slots([10, 30, 20]) == [1, 1, 1]
    with pytest.raises(InputError, match=r"uplink of worker 1 .* 40 attempts in a row failed"):
        slots([20, 20, 20])
    with pytest.raises(InputError, match="uplink of worker"):
        slots([20, 20, 20], noma_order="mean")
    assert max(slots([20, 20, 20], noma_cancellation="perfect")) <= 3


@engines
@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"downlink_snr_db": [20, -13]}, r"downlink_snr_db: the distribution link to worker 2 .* 3,88\d attempts"),
        ({"uplink_snr_db": [20, -30]}, r"uplink_snr_db: the uplink of worker 2 .* 8.8e\+89 attempts"),
        ({"multicast_rate_bps": 1e15}, r"the multicast of the model .* more than 10\^300 attempts"),
    ],
)
def test_a_hopeless_link_is_named_with_its_expected_attempts(engine, network, message):
    with pytest.raises(InputError, match=message):
        simulate(
            task={"train": False, "samples": 100},
            workers={"count": 2},
            algorithm={"kind": "cocoa"},
            network={"kind": "fading", "engine": engine, **network},
        )


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"engine": "fast", "doppler_hz": 5}, 'doppler_hz: not available with network.engine = "fast"'),
        ({"doppler_hz": 5, "nakagami_m": 2}, "nakagami_m: not available with network.doppler_hz"),
        ({"noma_order": "mean"}, 'noma_order: not available with network.access = "oma"'),
        ({"uplink_snr_db": [1, 2]}, "2 values for 10 workers"),
        ({"scenario_options": {"a": 1}}, "there is no network.scenario"),
        ({"background_load": 0.1}, 'not available with network.kind = "fading"'),
    ],
)
def test_what_the_channel_lacks_is_refused_by_name(network, message):
    with pytest.raises(InputError, match=message):
        settings_of(network={"kind": "fading", **network})


@engines
def test_another_algorithm_learns_as_on_an_instant_network(engine):
    common = {"task": {"classes": [3, 8]}, "messages": {"size_bytes": 3000}, "stop": {"rounds": 5}}
    faded = simulate(network={"kind": "fading", "engine": engine}, **common)
    assert faded.rounds["loss"].tolist() == simulate(network={"kind": "links"}, **common).rounds["loss"].tolist()
    assert faded.transfers["attempts"].min() == 5 < faded.transfers["attempts"].max()


def test_the_example_scenario_gives_the_outage_of_its_path_loss(tmp_path):
    import gradwave

    changes = ["task.train=false", "stop.rule=none", "stop.rounds=600", "network.uplink_snr_db=105"]
    changes += ["repetitions=2", "network.scenario_options.length_m=200"]
    options = [part for change in changes for part in ("--set", change)]
    ended = command("run", ROOT / "examples/fading_scenario.toml", *options, "--no-plot", "--out", tmp_path / "out")
    assert ended.returncode == 0, ended.stderr
    transfers = gradwave.load(tmp_path / "out").transfers
    for worker in (3, 6):
        attempts = transfers.loc[transfers["src"] == worker, "attempts"]
        snr = 10 ** (10.5 - 4) / (200 * worker / 6) ** 3
        assert_success_rate(int(attempts.sum()), len(attempts), math.exp(-(2**1.5 - 1) / (6 * snr)))


@pytest.mark.long
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 3", "must return an ns-3 PropagationLossModel"),
        ("return [loss, loss]", "lists a model twice"),
        ("loss.SetAttribute('Nothing', ns.DoubleValue(1))", "ns-3 aborted"),
        ("return loss", "the distribution link to worker 1 is nearly always in outage"),
    ],
)
def test_a_bad_scenario_is_bad_input(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(
        "from ns import ns\n"
        f"def build(cell):\n    loss = ns.CreateObject[ns.LogDistancePropagationLossModel]()\n    {body}\n"
    )
    (tmp_path / "mine.toml").write_text(
        'task = {train = false, samples = 10}\nworkers.count = 1\nalgorithm.kind = "cocoa"\n'
        'network = {kind = "fading", scenario = "mine.py:build"}\n'
    )
    ended = command("run", "mine.toml", cwd=tmp_path)
    assert (ended.returncode, message in ended.stderr, "Traceback" in ended.stderr) == (2, True, False), ended.stderr


def assert_intervals_hold(checks):
    assert [check for check in checks if check.verdict == "miss"] == []
    assert [check for check in checks if check.noise and not abs(check.error) <= check.noise <= check.noise_limit] == []


def test_both_engines_agree_with_the_formulas():
    checks = validation.measure(quick=True, jobs=1)
    assert_intervals_hold(checks)
    assert all(abs(check.error) > 0.2 for check in checks if check.verdict == "shown")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_every_phase_agrees_with_the_exact_mean_and_each_total_is_known_to_two_percent():
    checks = validation.measure(quick=False, jobs=2)
    assert_intervals_hold(checks)
    totals = [check for check in checks if "total" in check.case]
    assert len(totals) == 2 * 18
    assert max(check.noise for check in totals) <= 0.02
