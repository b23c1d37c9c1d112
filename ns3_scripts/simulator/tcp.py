"""The settings that bring ns-3's TCP as near to Linux's as it safely goes. A user's `attributes` override them."""

from gradwave.ns3_scripts.simulator.state import Defaults


def tcp_defaults(segment_bytes: int, buffer_bytes: int) -> Defaults:
    """`MinRto` stays at 1 s. Linux adds its 200 ms to the round trip, and ns-3 would time out at the larger of them."""
    return {
        "TcpSocket::SegmentSize": segment_bytes,
        "TcpSocket::SndBufSize": buffer_bytes,
        "TcpSocket::RcvBufSize": buffer_bytes,
        "TcpSocket::DelAckTimeout": "40ms",
        # With ns-3's values, a crowd that starts together runs out of tries while it waits in the queues.
        "TcpSocket::ConnTimeout": "1s",
        "TcpSocket::ConnCount": 12,
        "TcpSocket::DataRetries": 15,
        # ns-3.44's proportional rate reduction overflows in large windows, and counts duplicates twice.
        "TcpL4Protocol::RecoveryType": "ns3::TcpClassicRecovery",
    }
