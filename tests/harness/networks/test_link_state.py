"""`Network.link` on the networks that are not Wi-Fi."""

import contextlib

import pytest

from gradwave import Link
from gradwave.harness.kernel.building import build_network
from gradwave.harness.support.seeds import Seeds
from support import settings_of
from wifi_support import S, until, upload


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ({"kind": "links", "rate_bps": [1e6, 3e6]}, Link(None, 3e6, 2.0)),
        ({"kind": "links", "rate_bps": [1e6, 3e6], "capacity_bps": 2e6}, Link(None, 2e6, 2.0)),
        ({"kind": "links"}, None),
        # A worker that sends alone has the whole band.
        (
            {"kind": "fading", "engine": "fast", "uplink_snr_db": [10, 20], "uplink_rate_bps": 1e6},
            Link(pytest.approx(20, abs=0.01), 1e6, 2.0),
        ),
    ],
)
def test_the_server_knows_a_link_once_a_message_has_crossed_it(network, expected):
    with contextlib.closing(build_network(settings_of(network=network, workers={"count": 2}), Seeds(1, 0))) as opened:
        assert opened.link(0, 2) is None
        upload(opened, [2], 1000)
        until(opened, opened.now_ns + 2 * S)
        assert (opened.link(0, 1), opened.link(0, 2)) == (None, expected)
