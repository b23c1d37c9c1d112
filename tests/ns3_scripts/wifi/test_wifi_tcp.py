"""Where a message's time goes under TCP, and TCP's timers."""

import pytest

from gradwave.harness.networks.protocol import Transfer
from wifi_support import MS, S, cell, until, upload

PARTS = ("queue", "contention", "air")


def test_data_is_charged_its_own_airtime_when_acks_share_its_aggregate():
    with cell(standard="802.11ac", transport="tcp") as network:
        network.send(Transfer(0, 0, (1,), 100_000, "model"))
        network.send(Transfer(1, 1, (0,), 100_000))
        for outcome in until(network, S):
            # Each segment of 1,250 bytes has 90 of headers, and a delimiter. A preamble is shared among several.
            assert outcome.air_ns / S == pytest.approx(80 * (1250 + 94) * 8 / 78e6, rel=0.03)


def test_waiting_behind_other_messages_is_queueing_as_it_is_over_udp():
    with cell(4, standard="802.11ax", access_point=True, transport="tcp") as network:
        network.send(Transfer(0, 0, (1, 2, 3, 4), 500_000, "model"))
        outcomes = until(network, S)
    assert len(outcomes) == 4
    queue_ns, contention_ns, air_ns = (sum(getattr(o, f"{part}_ns") for o in outcomes) for part in PARTS)
    assert queue_ns > 1.5 * air_ns  # Sent in turn, they would wait for 0, 1, 2 and 3 others.
    assert contention_ns < air_ns / 2


def test_a_message_behind_another_on_its_connection_queues():
    with cell(standard="802.11a", transport="tcp") as network:
        network.send(Transfer(0, 1, (0,), 500_000))
        network.send(Transfer(1, 1, (0,), 1000))
        first, second = until(network, S)
    assert second.queue_ns > 0.99 * first.time_ns


def test_waiting_for_a_delayed_ack_is_the_transports_time_and_is_noted():
    with cell(standard="802.11a", transport="tcp", attributes={"ns3::TcpSocket::InitialCwnd": 1}) as network:
        upload(network, [1], 1)
        [outcome] = upload(network, [1], 2500)
        [note] = network.notes()
    assert outcome.transport_ns == pytest.approx(40 * MS, rel=0.01)
    assert note.startswith("Waiting for TCP: worker 1.")


# ns-3's timer runs for 1 and 2 s. Linux probes after 0.2 s, and its timer then runs for 0.2, 0.4, 0.8 and 1.6 s.
@pytest.mark.parametrize(("stack", "waited_s", "timeouts"), [("ns3", 3, 2), ("linux", 3.2, 4)])
def test_timeouts_are_counted_and_are_the_transports_time(stack, waited_s, timeouts):
    with cell(standard="802.11a", transport="tcp", tcp={"stack": stack}, positions_m=[[0, 0], [5, 0]]) as network:
        upload(network, [1], 2500)
        network.advance(S)
        network._cell.set_presence(0, False)  # As if the link had failed: an absence would be named as the cause.
        network.send(Transfer(2, 1, (0,), 1000))
        network.advance(3 * S)
        network._cell.set_presence(0, True)
        [outcome] = until(network, 10 * S)
        [note] = [note for note in network.notes() if note.startswith("TCP timeouts")]
    assert outcome.transport_ns == pytest.approx(waited_s * S, rel=0.02)
    assert f"expired {timeouts} times" in note


def test_linuxs_minimum_timeout_does_not_lock_tcp_to_a_segment_for_each_timeout():
    attributes = {"ns3::TcpSocketBase::MinRto": "200ms", "ns3::TcpSocket::InitialCwnd": 1}
    with cell(standard="802.11a", transport="tcp", attributes=attributes) as network:
        upload(network, [1], 2500)
        assert upload(network, [1], 100_000)[0].time_ns < S  # Its 80 segments would take 16 s.
