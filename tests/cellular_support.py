"""Driving a cellular network directly, and short runs on one."""

from support import simulate
from wifi_support import cell

BAND_HZ = 1e6


def cellular(workers=1, repetition=0, **network):
    return cell(workers, repetition, **{"kind": "cellular", "bandwidth_hz": BAND_HZ, **network})


def timed(count=4, algorithm=None, rounds=3, workers=None, **network):
    """FedAvg that trains nothing and computes in no time, with messages of 1 Mbit."""
    return simulate(
        task={"train": False},
        workers={"count": count, "sample_time_s": 0, **(workers or {})},
        algorithm={"kind": "fedavg", **(algorithm or {})},
        messages={"size_bytes": 125_000},
        network={"kind": "cellular", "bandwidth_hz": BAND_HZ, **network},
        stop={"rounds": rounds},
    )
