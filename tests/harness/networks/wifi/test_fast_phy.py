"""The fast engine's frame durations, error rates and choice of rate, against those of the ns-3 wheel."""

import itertools
import math

import pytest
from scipy import stats

from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.settings.networks.wifi import RETRY_LIMIT
from gradwave.harness.settings.networks.wifi_rates import LEGACY, STANDARDS, modes, widths_mhz
from ns3_phy import TABLES, ns3_phy, tables
from wifi_support import MS, S, cell, until, upload

RADIOS = [(standard, 20, 1) for standard in LEGACY] + [
    (standard, width_mhz, streams)
    for standard in ("802.11n", "802.11ac", "802.11ax")
    for width_mhz in widths_mhz(standard)
    for streams in (1, 2, 3, 4)
]


def link(standard, width_mhz, streams, snr_db=80, **network):
    """One worker, whose frames reach the server at this SNR."""
    noise_dbm = 10 * math.log10(1.3803e-20 * 290 * (22e6 if standard == "802.11b" else width_mhz * 1e6)) + 7
    loss_db = 40.05 if standard in ("802.11b", "802.11g") else 46.68
    radio = {"standard": standard, "channel_width_hz": width_mhz * 1e6, "spatial_streams": streams}
    place = {"positions_m": [[0, 0], [1, 0]], "tx_power_dbm": [16, noise_dbm + snr_db + loss_db]}
    return cell(engine="fast", **radio, **place, **network)


def test_the_error_curves_are_those_of_the_wheel():
    assert TABLES.read_text() == tables()


@pytest.mark.parametrize(("standard", "width_mhz", "streams"), RADIOS)
def test_a_frame_lasts_as_long_as_in_ns3(standard, width_mhz, streams):
    # A MAC header, an LLC header and a checksum; and from 802.11ac on, a delimiter.
    overhead_bytes = {"802.11n": 38, "802.11ac": 42, "802.11ax": 42}.get(standard, 36)
    options = STANDARDS[standard]
    for rate_at, guard_ns in itertools.product(range(12), options.guards_ns):
        rates = list(modes(standard, width_mhz, streams, guard_ns).items())
        rate_bps, mode = rates[rate_at % len(rates)]
        band_hz = options.bands_hz[rate_at % len(options.bands_hz) if width_mhz <= 40 else 0]
        radio = {"rate_bps": rate_bps, "guard_interval_s": guard_ns / S, "band_hz": band_hz}
        with link(standard, width_mhz, streams, **radio, packet_bytes=2000) as network:
            for size_bytes in (1, 333, 1448, 2000):
                (outcome,) = upload(network, [1], size_bytes)
                sent = (mode, width_mhz, streams, guard_ns, band_hz < 3e9, size_bytes + overhead_bytes)
                assert outcome.air_ns == ns3_phy().FrameNs(*sent), sent


@pytest.mark.parametrize(
    ("standard", "width_mhz", "streams", "mcs", "snr_db", "packet_bytes"),
    [
        ("802.11a", 20, 1, 7, 17.3, 1400),
        ("802.11g", 20, 1, 6, 15.2, 60),
        ("802.11n", 40, 2, 7, 18.4, 1400),
        ("802.11ac", 80, 1, 9, 23.6, 1000),
        ("802.11ax", 20, 1, 10, 26.5, 1400),
        ("802.11ax", 160, 3, 11, 28.25, 1400),
    ],
)
def test_packets_are_lost_as_often_as_in_ns3(standard, width_mhz, streams, mcs, snr_db, packet_bytes):
    rate_bps, mode = list(modes(standard, width_mhz, streams).items())[mcs]
    packets, settings = 20_000, {"rate_bps": rate_bps, "packet_bytes": packet_bytes, "attributes": {RETRY_LIMIT: 1000}}
    with link(standard, width_mhz, streams, snr_db, **settings) as network:
        (outcome,) = upload(network, [1], packets * packet_bytes)
    mpdu_bytes = packet_bytes + (36 if standard in LEGACY else 44)
    chance = ns3_phy().SuccessChance(mode, width_mhz, streams, snr_db, 8 * mpdu_bytes // streams)
    assert 0.1 < chance < 0.95
    low, high = stats.nbinom.interval(0.9999, packets, chance)
    assert low * 0.98 < outcome.attempts - packets < high * 1.02


@pytest.mark.parametrize(("standard", "width_mhz"), [("802.11a", 20), ("802.11n", 40), ("802.11ax", 80)])
def test_ideal_rate_control_changes_rate_where_ns3_does(standard, width_mhz):
    rates = list(modes(standard, width_mhz).items())
    # Those of the lower rates lie below the power at which a frame is detected.
    for (slower_bps, _), (rate_bps, mode) in zip(rates[-4:-1], rates[-3:], strict=True):
        threshold_db = ns3_phy().IdealThresholdDb(mode, width_mhz, 1)
        for margin_db, expected_bps in ((-0.02, slower_bps), (0.02, rate_bps)):
            with link(standard, width_mhz, 1, threshold_db + margin_db, rate_control="ideal") as network:
                network.send(Transfer(1, 1, (0,), 20_000))
                until(network, S, enough=1)
                network.advance(network.now_ns + MS)
                assert network.link(1, 0).rate_bps == expected_bps
