"""Every message between nodes in range arrives, in every access category and on both engines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.harness.networks.protocol import Transfer
from wifi_support import S, cell, until

every_category = pytest.mark.parametrize("category", ["voice", "video", "best_effort", "background"])
CELLS = st.fixed_dictionaries(
    {
        "standard": st.sampled_from(["802.11ax", "802.11ac", "802.11n", "802.11a"]),
        "access_point": st.booleans(),
        "transport": st.sampled_from(["udp", "tcp", "raw"]),
        "rate_control": st.sampled_from(["constant", "ideal"]),
        "rts_cts": st.booleans(),
        "queue": st.sampled_from(["airtime", "fifo"]),
    }
)


def undelivered(workers, size_bytes, repetition=0, **network):
    """The workers that a round leaves out: each answers the server's model with an update."""
    waiting = set(range(1, workers + 1))
    with cell(workers, repetition, defaults=True, **network) as wifi:
        wifi.send(Transfer(0, 0, tuple(waiting), size_bytes, "model"))
        while waiting and (outcomes := until(wifi, 600 * S, enough=1)):
            assert {outcome.status for outcome in outcomes} == {"delivered"}
            for outcome in outcomes:
                if outcome.dst:
                    wifi.send(Transfer(outcome.dst, outcome.dst, (0,), size_bytes))
                else:
                    waiting.remove(outcome.transfer_id)
    return waiting


@pytest.mark.parametrize(("category", "workers"), [("voice", 20), ("video", 40)])
def test_a_block_ack_agreement_that_does_not_fit_its_txop_is_asked_for_again(category, workers):
    network = {"standard": "802.11ax", "access_point": True, "transport": "udp", "rate_control": "constant"}
    assert not undelivered(workers, 2600, access_category=category, **network)


def test_a_receiver_whose_addba_response_was_lost_does_not_wait_for_a_dropped_packet():
    network = {"standard": "802.11n", "access_point": False, "queue": "fifo", "tcp": {"stack": "ns3"}}
    assert not undelivered(28, 1257, 982, access_category="voice", **network)


@every_category
@settings(max_examples=60)
@given(st.integers(10, 100), st.integers(100, 200_000), st.integers(0, 1000), CELLS)
def test_every_message_in_range_arrives_on_the_fast_engine(category, workers, size_bytes, repetition, network):
    assert not undelivered(workers, size_bytes, repetition, engine="fast", access_category=category, **network)


@every_category
@settings(max_examples=3)
@given(st.integers(10, 40), st.integers(100, 5000), st.integers(0, 1000), CELLS)
def test_every_message_in_range_arrives_on_ns3(category, workers, size_bytes, repetition, network):
    assert not undelivered(workers, size_bytes, repetition, access_category=category, **network)


@pytest.mark.long
@every_category
@settings(max_examples=10)
@given(st.integers(10, 100), st.integers(100, 20_000), st.integers(0, 1000), CELLS)
def test_the_same_holds_among_a_hundred_workers(category, workers, size_bytes, repetition, network):
    assert not undelivered(workers, size_bytes, repetition, access_category=category, **network)
