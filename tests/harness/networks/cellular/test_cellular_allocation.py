"""Shares and powers, built in and the user's own."""

import math

import numpy as np
import pytest
from cellular_support import BAND_HZ, cellular, timed
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.harness.networks.cellular.allocation import finish_together
from gradwave.harness.support.errors import InputError
from wifi_support import S, upload

STILL = {"fading": False, "downlink": "instant"}
FULL_W = 10**2.3 / 1000


@settings(max_examples=300)
@given(st.lists(st.tuples(st.floats(-100, 150), st.floats(-3, 11)), min_size=1, max_size=30))
def test_finishing_together_fills_the_band_and_gives_all_one_time(senders):
    snrs, bits = (10 ** (np.array(senders) / [10, 1])).T
    shares, _ = finish_together(np.arange(len(snrs)), snrs, bits, 0)
    times = bits / (shares * np.log1p(snrs / shares))
    assert shares.sum() == pytest.approx(1) and times.max() / times.min() < 1 + 1e-9


def test_under_fading_all_still_finish_in_one_instant():
    results = timed(6, allocation="finish_together", coherence_s=0.02, rounds=5)
    assert (results.transfers.query("purpose == 'update'").groupby("round").delivered_s.agg(np.ptp) < 1e-8).all()


def test_waiting_for_a_turn_is_contention_and_takes_no_energy():
    with cellular(2, uplink_snr_db=0, allocation="in_turn", **STILL) as network:
        outcomes = upload(network, [1, 2], 125_000)
        assert [(o.queue_ns, o.contention_ns, o.air_ns) for o in outcomes] == [(0, 0, S), (0, S, S)]
        assert [account["radio_energy_j"] for account in network.accounts()[1:]] == pytest.approx([FULL_W] * 2)


def test_a_users_shares_and_powers_set_the_rates_and_the_energy():
    def allocate(seen, power):
        assert (seen.bandwidth_hz, seen.worker_count) == (BAND_HZ, 2)
        seen.bits_left[:] = 0  # Its own copy.
        return np.where(seen.workers == 1, 0.25, 0.5), np.where(seen.workers == 1, power, 1) * seen.max_powers_w

    results = timed(2, rounds=1, uplink_snr_db=10, allocation=allocate, allocation_options={"power": 0.1}, **STILL)
    times_s = np.array([1 / (0.25 * math.log2(1 + 1 / 0.25)), 1 / (0.5 * math.log2(1 + 10 / 0.5))])
    assert results.transfers.query("purpose == 'update'").delivered_s.tolist() == pytest.approx(times_s)
    assert results.workers.radio_energy_j.tolist() == pytest.approx(times_s * [0.1, 1] * FULL_W)
    assert results.run.energy_j == pytest.approx(results.workers.radio_energy_j.sum())


def test_a_users_allocation_is_asked_whenever_the_senders_or_the_fades_change():
    def allocate(seen):
        assert seen.time_s * 10 == pytest.approx(round(seen.time_s * 10)) or len(seen.workers) < 3
        return np.full(len(seen.workers), 1 / len(seen.workers), np.float32)

    own, built_in = (timed(3, rounds=1, coherence_s=0.1, downlink="instant", allocation=a) for a in (allocate, "equal"))
    assert own.transfers.delivered_s.tolist() == pytest.approx(built_in.transfers.delivered_s.tolist())


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        (lambda seen: [0.6, 0.6], "shares sum to 1.2, which is more than the band"),
        (lambda seen: ([0.5, 0.5], [0.1, 1]), r"gives worker 2 1 W, and the limit is 0.19\d+ W"),
        (lambda seen: [1.5, -0.5], "worker 2 a negative share or power, or NaN"),
        (lambda seen: [math.nan, 0], "worker 1 a negative share or power, or NaN"),
        (lambda seen: [1], "return a share for each"),
        (lambda seen: {1: 1}, "return a share for each"),
        (lambda seen: None, "return a share for each"),
        (lambda: None, "cannot call"),
        (lambda seen: [0, 0], "workers 1, 2 would still take over"),
    ],
)
def test_an_allocation_that_cannot_be_is_an_error(allocate, message):
    with pytest.raises(InputError, match=f"network.allocation: .*({message})"):
        timed(2, allocation=allocate)
