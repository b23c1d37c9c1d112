"""OFDMA on ns-3."""

import statistics

import pytest

from gradwave.harness.networks.protocol import FATES, Transfer
from gradwave.harness.support.errors import InputError
from gradwave.validation import wifi_access
from support import ROOT, settings_of
from wifi_support import S, cell, until, upload

OFDMA = {"standard": "802.11ax", "access_point": True, "ofdma": True}
WORKERS = (1, 2, 3, 4)
# MCS 11 on a quarter of 20 MHz: 48 data subcarriers of 25/3 bits, in symbols of 12.8 us and a guard interval.
DOWN_BPS, UP_BPS = 400 / 13.6e-6, 400 / 14.4e-6
WHOLE_BPS = 1950 / 13.6e-6


def exchange(network, size_bytes, id=0):
    network.send(Transfer(id, 0, WORKERS, size_bytes, "model"))
    return until(network, network.now_ns + S, enough=len(WORKERS))


def test_downloads_share_the_channel_and_end_together():
    with cell(4, layout="ring", radius_m=5, **OFDMA) as network:
        exchange(network, 2000)  # It sets up the block acks, one station at a time.
        alone = network.link(1, 0)
        outcomes = exchange(network, 50_000, id=1)
        shared = network.link(1, 0)
    assert max(o.time_ns for o in outcomes) - min(o.time_ns for o in outcomes) < 1000
    assert [o.air_ns / S for o in outcomes] == pytest.approx([40 * 1292 * 8 / DOWN_BPS] * 4, rel=0.05)
    assert shared.rate_bps == pytest.approx(DOWN_BPS)
    assert shared.snr_db == pytest.approx(alone.snr_db, abs=0.3)


def triggered_share(**network):
    """Of the uplink's packets, at least. The others go at the whole channel's rate."""
    rates_bps = []
    for repetition in range(3):
        with cell(4, repetition, **OFDMA, **network) as wifi:
            assert {o.status for o in upload(wifi, WORKERS, 500_000)} == {"delivered"}
            rates_bps += [wifi.link_totals()[worker, 0]["rate_bps"] for worker in WORKERS]
            for account in wifi.accounts():
                assert account["bytes_offered"] == sum(account[f"bytes_{fate}"] for fate in FATES)
    return (WHOLE_BPS - statistics.mean(rates_bps)) / (WHOLE_BPS - UP_BPS)


def test_an_access_point_with_nothing_to_send_triggers_uplinks_and_more_so_under_mu_edca():
    contending = {f"ns3::HeConfiguration::{ac}MuEdcaTimer": "0us" for ac in ("Be", "Bk", "Vi", "Vo")}
    assert 0.02 < triggered_share(attributes=contending) < triggered_share()


def test_a_wide_channel_reaches_as_far_as_without_ofdma():
    with cell(2, positions_m=[[0, 0], [55, 0], [45, 0]], channel_width_hz=80e6, rate_control="ideal", **OFDMA) as wifi:
        wifi.send(Transfer(0, 0, (1, 2), 10_000, "model"))
        assert {o.dst: o.status for o in until(wifi, 5 * S, enough=2)} == {1: "lost", 2: "delivered"}
        assert next(iter(wifi.notes())).startswith("Out of reach: worker 1. The signal is -82.9 dBm")


@pytest.mark.parametrize(
    "change", [{"standard": "802.11ac"}, {"access_point": False}, {"engine": "fast"}, {"phy": "lean"}], ids=str
)
def test_where_there_can_be_no_ofdma_it_is_refused(change):
    with pytest.raises(InputError, match=r"^network\.ofdma"):
        settings_of(network=OFDMA | change)


@pytest.mark.long
@pytest.mark.parametrize("case", wifi_access.OFDMA_CASES, ids=lambda case: case.name)
def test_the_figures_that_validate_holds_ofdma_to_are_the_plain_programs(case, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from baselines.rounds import Rounds

    same = {name: value for name, value in vars(case).items() if name != "plain_s"}
    rounds = Rounds(ofdma=True, radius_m=0, rounds=wifi_access.OFDMA_ROUNDS, **same)
    times_s = [time_s for seed in range(wifi_access.OFDMA_SEEDS) for time_s in rounds.plain(seed + 1).round_s]
    assert statistics.mean(times_s) == pytest.approx(case.plain_s, rel=1e-3)
