"""Priorities, link SNR and correlated fades, against ns-3's own example and against formulas."""

import math
from typing import Any

import numpy as np
from scipy.special import j0

from gradwave.studies.study import run
from gradwave.validation.cells import plain_cell
from gradwave.validation.check import Check

ENGINES = ("ns3", "fast")

_TXOP_MBPS = {"best_effort": (28, 29), "video": (36.5, 37.5)}
"""The throughputs that ns-3.44's wifi-80211e-txop example asserts."""

_WALLS = [{"from_m": [4, -3], "to_m": [4, 3], "loss_db": 5}, {"from_m": [7, -1], "to_m": [7, 1], "loss_db": 8}]
_PLACES = {"3 m": ([3, 0], 0), "20 m": ([0, 20], 0), "5 m and a wall": ([5, 0], 5), "9 m and two walls": ([9, 0], 13)}
"""Each worker's position, and the loss of the walls between it and the server."""

_DOPPLER_HZ = 20
_SAMPLE_S = 0.002
_LAGS = (1, 3, 5, 10, 15, 22)
"""In samples: down the main lobe, and then near the first zero, the second peak and the second zero of J0."""


def measure(quick: bool, jobs: int) -> list[Check]:
    parts = (priorities, link_snrs, fades)
    return [check for part in parts for engine in ENGINES for check in part(engine, quick, jobs)]


def _group(engine: str, against: str) -> str:
    return f"{'ns-3' if engine == 'ns3' else 'The fast engine'} against {against}"


def priorities(engine: str, quick: bool, jobs: int) -> list[Check]:
    time_s = 2 if quick else 10
    network = {
        "engine": engine,
        "standard": "802.11a",
        "access_point": True,
        "rate_control": "ideal",
        "positions_m": [[0, 0], [5, 0]],
        "transport": "udp",
        "packet_bytes": 1472,
        "background_pattern": "saturated",
        "access_category": "voice",  # The example's MACs have QoS, even where they only send best effort.
    }
    experiment = {
        "workers": {"count": 1},
        "algorithm": {"kind": "none", "window_s": time_s},
        "network": plain_cell(**network),
        "stop": {"time_s": time_s},
        "cases": [{"name": name, "network": {"background_access_category": name}} for name in _TXOP_MBPS],
    }
    measured_bps = run(experiment, jobs=jobs).runs.set_index("case")["background_bps"]
    return [
        Check(
            _group(engine, "the example wifi-80211e-txop"),
            f"802.11a, {name}: throughput (Mb/s), {low:g} to {high:g}",
            measured_bps[name] / 1e6,
            (low + high) / 2,
            (high - low) / (high + low),
        )
        for name, (low, high) in _TXOP_MBPS.items()
    ]


def link_snrs(engine: str, quick: bool, jobs: int) -> list[Check]:
    network = {
        "engine": engine,
        "standard": "802.11ax",
        "channel_width_hz": 80e6,
        "rate_control": "ideal",
        "positions_m": [[0, 0], *(place_m for place_m, _ in _PLACES.values())],
        "walls": _WALLS,
        "path_loss_exponent": 3.2,
        "tx_power_dbm": 18,
    }
    links = run(_probes(network, len(_PLACES), window_s=0.1, windows=1), jobs=jobs).links
    measured_db = links[links["dst"] == 0].groupby("src")["snr_db"].mean()
    noise_dbm = -173.98 + 10 * math.log10(80e6) + 7  # Thermal noise at 290 K, and the receiver's noise figure.
    return [
        Check(
            _group(engine, "the formula of path loss and walls"),
            f"802.11ax at 80 MHz, {name}: SNR (dB)",
            measured_db[worker],
            18 - 46.68 - 32 * math.log10(math.hypot(*place_m)) - walls_db - noise_dbm,
            0.001,
        )
        for worker, (name, (place_m, walls_db)) in enumerate(_PLACES.items(), 1)
    ]


def fades(engine: str, quick: bool, jobs: int) -> list[Check]:
    """Under Rayleigh fading with Jakes's spectrum, the mean of P(t) P(t + lag) is 1 + J0(2 pi f lag)^2."""
    windows, repetitions = 4000, 4 if quick else 16
    network = {"engine": engine, "standard": "802.11a", "layout": "ring", "radius_m": 1, "doppler_hz": _DOPPLER_HZ}
    links = run(_probes(network, 1, _SAMPLE_S, windows) | {"repetitions": repetitions}, jobs=jobs).links
    snrs_db = links.pivot_table("snr_db", "round", "repetition").reindex(range(1, windows + 1))
    powers = (10 ** (snrs_db / 10)).fillna(0).to_numpy()  # A probe is lost only in a fade of 40 dB.
    powers = powers / powers.mean()
    return [
        Check(
            _group(engine, "Jakes's autocorrelation"),
            f"{_DOPPLER_HZ} Hz, {1000 * lag * _SAMPLE_S:g} ms apart: mean product of two powers",
            float(np.mean(powers[lag:] * powers[:-lag])),
            float(1 + j0(math.tau * _DOPPLER_HZ * lag * _SAMPLE_S) ** 2),
            0.05,
        )
        for lag in _LAGS
    ]


def _probes(network: dict[str, Any], workers: int, window_s: float, windows: int) -> dict[str, Any]:
    """Each worker sends one small message at the start of each window."""
    return {
        "task": {"train": False},
        "workers": {"count": workers, "sample_time_s": 1e-6},
        "algorithm": {"window_s": window_s, "close_early": False},
        "messages": {"size_bytes": 100},
        "network": plain_cell(**network, downlink="instant"),
        "measure": {"transfers": False},
        "stop": {"rounds": windows},
    }
