"""The cell that formulas and plain ns-3 scripts describe, which is not the one that people have."""

from typing import Any

PLAIN_TCP = {
    "ns3::TcpSocket::SndBufSize": "1048576",
    "ns3::TcpSocket::RcvBufSize": "1048576",
    "ns3::TcpSocket::DelAckTimeout": "200ms",
    "ns3::TcpL4Protocol::RecoveryType": "ns3::TcpPrrRecovery",
}
"""The attributes that choose ns-3's own TCP, as benchmarks/baselines/rounds.cc has it."""


def plain_cell(**network: Any) -> dict[str, Any]:
    """A `[network]` table: ad hoc 802.11b, with bare frames at one rate, but for these settings.

    >>> plain_cell(standard="802.11g")["transport"]
    'raw'
    """
    plain: dict[str, Any] = {
        "standard": "802.11b",
        "access_point": False,
        "rate_control": "constant",
        "transport": "raw",
        "packet_bytes": 1250,
        "queue": "fifo",
        "aggregate_bytes": 65535,
        "amsdu_bytes": 0,
        "guard_interval_s": 800e-9,
        "sensitivity_dbm": -82,
    }
    return plain | network
