"""The references of the checks of 802.11ax's channel access."""

import pytest

import gradwave
from gradwave.analysis.wifi_theory import p_persistent_throughput_bps
from gradwave.validation.cells import plain_cell
from gradwave.validation.wifi_access import MODE, PAYLOAD_BYTES, STATIONS, persistent_bps


def test_the_reference_for_aggregates_counts_the_block_ack_requests_that_follow_collisions():
    """At this persistence they cost 5%. The mean of the runs has a standard error of 0.5%."""
    timing = MODE.timing(PAYLOAD_BYTES)
    radio = {"standard": MODE.standard, "rate_bps": MODE.rate_bps, "aggregate_bytes": 65535}
    experiment = {
        "repetitions": 4,
        "algorithm": {"kind": "none", "window_s": 1e6},
        "workers": {"count": STATIONS},
        "network": plain_cell(**radio, background_pattern="saturated", packet_bytes=PAYLOAD_BYTES),
        "controller": {"kind": "constant", "persistence": 0.04},
        "stop": {"time_s": 4000 * timing.success_s},
    }
    measured_bps = gradwave.run(experiment, progress=False).runs.background_bps.mean()
    assert measured_bps == pytest.approx(persistent_bps(0.04, 65535), rel=0.02)
    assert measured_bps < 0.97 * p_persistent_throughput_bps(timing, STATIONS, 0.04)
