"""Bands, guard intervals, A-MSDUs, each worker's own radio and the edge of range, on both engines."""

import math

import pytest

from gradwave.harness.networks.protocol import FATES, Transfer
from gradwave.harness.support.errors import InputError
from support import settings_of
from wifi_support import MS, S, both_engines, cell, until, upload

AP = {"access_point": True}
TODAY = {"aggregate_bytes": None, "amsdu_bytes": None, "guard_interval_s": None, "sensitivity_dbm": None}


def radio_of(workers=3, **network):
    return settings_of(network=network, workers={"count": workers}, defaults=True).network


@pytest.mark.parametrize(
    ("standard", "guard_ns", "ampdu_bytes", "amsdu_bytes"),
    [
        ("802.11g", 800, 0, 0),
        ("802.11n", 400, 65_535, 0),
        ("802.11ac", 400, 1_048_575, 3839),
        ("802.11ax", 800, 6_500_631, 3839),
    ],
)
def test_by_default_a_radio_has_its_standards_best(standard, guard_ns, ampdu_bytes, amsdu_bytes):
    radio = radio_of(standard=standard).radio
    assert (radio.guard_ns, radio.ampdu_bytes, radio.amsdu_bytes) == (guard_ns, ampdu_bytes, amsdu_bytes)


@pytest.mark.parametrize(
    ("network", "standard", "guards_ns"),
    [
        ({"rate_bps": 54e6}, "802.11a", [800] * 3),
        ({"rate_bps": 54e6, "band_hz": 2.4e9}, "802.11g", [800] * 3),
        ({"rate_bps": 65e6}, "802.11n", [800] * 3),
        ({"rate_bps": 72.2e6}, "802.11n", [400] * 3),
        ({"rate_bps": 866.7e6, "channel_width_hz": 80e6, "spatial_streams": 2}, "802.11ac", [400] * 3),
        ({"rate_bps": 135.4e6}, "802.11ax", [1600] * 3),
        ({"rate_bps": [144.4e6, 130e6, 7.2e6], "spatial_streams": 2}, "802.11n", [400, 800, 400]),
    ],
    ids=str,
)
def test_a_rate_selects_its_standard_and_guard_interval(network, standard, guards_ns):
    wifi = radio_of(**network)
    assert (wifi.standard, [radio.guard_ns for radio in wifi.radios(4)[1:]]) == (standard, guards_ns)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"standard": "802.11ac", "band_hz": 2.4e9}, "band_hz: 802.11ac has 5e9"),
        ({"band_hz": 5}, "band_hz: 802.11ax has 2.4e9, 5e9, 6e9"),
        ({"band_hz": 2.4e9, "channel_width_hz": 80e6}, "channel_width_hz: 802.11ax has 20e6, 40e6 at 2.4 GHz"),
        ({"standard": "802.11ax", "guard_interval_s": 400e-9}, "guard_interval_s: 802.11ax has 800e-9, 1600e-9"),
        ({"standard": "802.11n", "guard_interval_s": 800e-9, "rate_bps": 72.2e6}, "rate_bps: 802.11n has no rate"),
        ({"standard": "802.11n", "amsdu_bytes": 7935}, "amsdu_bytes: .* at most 4,065"),
        ({"standard": "802.11n", "amsdu_bytes": 7936, "aggregate_bytes": 0}, "amsdu_bytes: .* at most 7,935"),
        ({"standard": "802.11a", "amsdu_bytes": 3839}, "amsdu_bytes: not available"),
        ({"rate_bps": [6e6, 6e6]}, "rate_bps: 2 values for 3 workers"),
        ({"rate_bps": []}, "rate_bps: 0 values for 3 workers"),
        ({"spatial_streams": [1, 2, 1.5]}, "spatial_streams: 1.5 is not a whole number"),
        ({"spatial_streams": [1, 2, 2], "access_point": False}, "spatial_streams: a list needs"),
        ({"attributes": {"ns3::WifiPhy::ChannelSettings": "{0, 20, BAND_6GHZ, 0}"}}, "attributes: .* network.band_hz"),
    ],
    ids=str,
)
def test_what_a_standard_lacks_is_refused(network, message):
    with pytest.raises(InputError, match=f"^network.{message}"):
        radio_of(**network)


@both_engines
@pytest.mark.parametrize(
    ("network", "air_us"),
    [
        # 1,038 bytes and 22 bits take 33 symbols of 260 bits; with a delimiter, 5 of 1,950.
        ({"standard": "802.11n", "guard_interval_s": 400e-9}, 36 + 33 * 3.6),
        ({"standard": "802.11n", "band_hz": 2.4e9}, 36 + 33 * 4 + 6),
        ({"standard": "802.11ax", "guard_interval_s": 1600e-9}, 44 + 5 * 14.4),
        ({"standard": "802.11ax", "guard_interval_s": 1600e-9, "rate_control": "ideal", **AP}, 44 + 5 * 14.4),
        ({"standard": "802.11ax", "guard_interval_s": 3200e-9, "band_hz": 6e9, **AP}, 44 + 5 * 16),
    ],
    ids=str,
)
def test_a_frame_has_the_symbols_of_its_guard_interval_and_band(engine, network, air_us):
    with cell(engine=engine, **network) as wifi:
        (outcome,) = upload(wifi, [1], 1000)
    assert outcome.air_ns == round(1000 * air_us)


@both_engines
@pytest.mark.parametrize("band_hz", [2.4e9, 6e9])
def test_the_snr_follows_the_band(engine, band_hz):
    def snr_db(band_hz):
        with cell(engine=engine, standard="802.11ax", band_hz=band_hz, layout="ring", radius_m=5, **AP) as wifi:
            upload(wifi, [1], 5000)
            return wifi.link(0, 1).snr_db

    assert snr_db(5e9) - snr_db(band_hz) == pytest.approx(20 * math.log10(band_hz / 5.15e9), abs=0.1)


@both_engines
def test_amsdus_double_what_a_block_ack_window_holds(engine):
    radio = TODAY | {"standard": "802.11ac", "channel_width_hz": 80e6, "spatial_streams": 2, "packet_bytes": 1500}
    with cell(engine=engine, **radio) as wifi:
        (outcome,) = upload(wifi, [1], 20 * 128 * 1500)
        account = wifi.accounts()[1]
    # 64 subframes of 3,080 bytes take 506 symbols. Then come SIFS, a block ack, AIFS and the mean backoff.
    assert outcome.air_ns / 20e3 == pytest.approx(40 + 506 * 3.6, rel=1e-3)
    assert outcome.time_ns / 20e3 == pytest.approx(40 + 506 * 3.6 + 16 + 32 + 43 + 67.5, rel=0.025)
    assert account["packets_delivered"] == account["attempts"] == 20 * 128


@both_engines
def test_packets_are_followed_through_amsdus_that_are_lost_or_cancelled(engine):
    lossy = {"layout": "ring", "radius_m": 25, "nakagami_m": 1, "attributes": {"ns3::WifiMac::FrameRetryLimit": 2}}
    with cell(2, engine=engine, standard="802.11ac", rate_bps=39e6, amsdu_bytes=7935, rts_cts=True, **lossy) as wifi:
        for id, size_bytes in enumerate((100_000, 700, 300_000, 90_001)):
            wifi.send(Transfer(id, 1 + id % 2, (0,), size_bytes))
        outcomes = until(wifi, 30 * MS)
        wifi.cancel(2)
        outcomes += until(wifi, 2 * S)
        accounts = wifi.accounts()
    assert [o.status for o in sorted(outcomes, key=lambda o: o.transfer_id)] == ["delivered"] * 2 + [
        "cancelled",
        "delivered",
    ]
    assert sum(account["packets_dropped_retry_limit"] for account in accounts) > 0
    for account in accounts:
        assert (account["packets_queued"], account["bytes_offered"]) == (0, sum(account[f"bytes_{f}"] for f in FATES))


@both_engines
@pytest.mark.parametrize(
    ("network", "mbps"),
    [
        ({"standard": "802.11n", "rate_bps": [144.4e6, 65e6, 7.2e6], "spatial_streams": 2}, [144.4, 65, 7.2]),
        ({"standard": "802.11g", "rate_bps": [54e6, 6e6, 18e6], "access_point": False}, [54, 6, 18]),
        ({"standard": "802.11ac", "spatial_streams": [1, 2, 1]}, [86.7, 173.3, 86.7]),
        ({"standard": "802.11ax", "spatial_streams": [1, 3, 2], "rate_control": "ideal"}, [143.4, 430.1, 286.8]),
    ],
    ids=str,
)
def test_each_workers_link_has_its_own_rate_both_ways(engine, network, mbps):
    with cell(3, engine=engine, **TODAY | AP | network) as wifi:
        for worker in (1, 2, 3):
            for src, dst in ((0, worker), (worker, 0)):
                wifi.send(Transfer(10 * src + dst, src, (dst,), 20_000))
                assert [outcome.status for outcome in until(wifi, wifi.now_ns + S, enough=1)] == ["delivered"]
                assert wifi.link(dst, src).rate_bps / 1e6 == pytest.approx(mbps[worker - 1], abs=0.06)


@both_engines
@pytest.mark.parametrize(("standard", "lowest_bps"), [("802.11a", 6e6), ("802.11n", 7.22e6), ("802.11ax", 8.6e6)])
def test_the_lowest_rate_is_reached_at_the_edge_of_range(engine, standard, lowest_bps):
    # At 106 m the SNR is 2.5 dB, and at 120 m 0.9 dB.
    radio = TODAY | AP | {"standard": standard, "rate_control": "ideal"}
    with cell(2, engine=engine, positions_m=[[0, 0], [106, 0], [120, 0]], **radio) as wifi:
        assert [outcome.status for outcome in upload(wifi, [1, 2], 5000)] == ["delivered", "lost"]
        assert wifi.link(0, 1).rate_bps == pytest.approx(lowest_bps, rel=1e-3)
        assert next(iter(wifi.notes())).startswith("Out of reach: worker 2.")


@both_engines
def test_with_ldpc_the_highest_rate_works_at_30_db(engine):
    with cell(engine=engine, standard="802.11ax", positions_m=[[0, 0], [12.8, 0]]) as wifi:
        (outcome,) = upload(wifi, [1], 125_000)
        assert wifi.link(0, 1).snr_db == pytest.approx(30.1, abs=0.1)
    assert (outcome.status, outcome.attempts) == ("delivered", 100)


@both_engines
def test_hidden_workers_start_at_the_rate_that_their_snr_allows(engine):
    ring = {"layout": "ring", "radius_m": 30, "rate_control": "ideal"}
    with cell(16, engine=engine, standard="802.11n", **ring, **AP) as wifi:
        for worker in range(1, 17):
            upload(wifi, [worker], 1000)
        assert {wifi.link(0, worker).rate_bps for worker in range(1, 17)} == {52e6}  # MCS 5, at 19 dB.


@both_engines
def test_a_reply_to_a_message_in_the_midst_of_an_aggregate_backs_off(engine):
    waits_ns = set()
    with cell(engine=engine, standard="802.11n") as wifi:
        for id in range(0, 300, 3):
            for early in (id, id + 1):
                wifi.send(Transfer(early, 0, (1,), 500))
            until(wifi, wifi.now_ns + S, enough=1)
            wifi.send(Transfer(id + 2, 1, (0,), 500))
            (reply,) = [outcome for outcome in until(wifi, wifi.now_ns + 10 * MS) if outcome.dst == 0]
            waits_ns.add(reply.queue_ns + reply.contention_ns)
    assert len(waits_ns) >= 15


@both_engines
def test_a_rate_that_a_lucky_fade_chose_is_not_kept_until_packets_are_dropped(engine):
    faded = {"layout": "ring", "radius_m": 45, "nakagami_m": 1, "rate_control": "ideal", "on_loss": "drop"}
    with cell(engine=engine, standard="802.11ax", **faded, **TODAY) as wifi:
        statuses = [upload(wifi, [1], 1000)[0].status for _ in range(400)]
    assert statuses.count("delivered") >= 396


@both_engines
def test_a_worker_that_cannot_associate_takes_no_airtime(engine):
    with cell(2, engine=engine, standard="802.11g", positions_m=[[0, 0], [300, 0], [5, 0]], **AP) as wifi:
        wifi.send(Transfer(0, 0, (1, 2), 20_000, "model"))
        outcomes = {outcome.dst: outcome for outcome in until(wifi, 10 * S, enough=2)}
    assert (outcomes[1].status, outcomes[1].attempts, outcomes[2].status) == ("lost", 0, "delivered")
    assert outcomes[1].time_ns >= 21 * 10 * MS  # Its first packet and twenty repairs each wait, with pauses between.


@both_engines
def test_an_ad_hoc_worker_at_6_ghz_answers_as_fast_as_it_was_sent_to(engine):
    with cell(engine=engine, standard="802.11ax", band_hz=6e9, rate_control="ideal") as wifi:
        wifi.send(Transfer(0, 0, (1,), 200_000, "model"))
        (download,) = until(wifi, S, enough=1)
        (reply,) = upload(wifi, [1], 200_000)
    assert reply.air_ns == pytest.approx(download.air_ns, rel=0.02)


def test_the_engines_choose_one_rate_where_association_at_1_mbps_decides_it():
    # The SNR is 13.1 dB. 36 Mb/s needs 13.5, which it seems to be in the 22 MHz of 802.11b.
    def rate_bps(engine):
        link = {"standard": "802.11g", "rate_control": "ideal", "positions_m": [[0, 0], [78.5, 0]]}
        with cell(engine=engine, **link, **AP) as wifi:
            upload(wifi, [1], 20_000)
            return wifi.link(0, 1).rate_bps

    assert rate_bps("fast") == rate_bps("ns3")
