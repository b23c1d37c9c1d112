"""The cellular network against values that are worked out here: by hand, by root finding, or by integration."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import integrate, optimize, stats

from gradwave.analysis.statistics import mean_interval
from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import SERVER, Network, Transfer
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S
from gradwave.harness.support.seeds import Seeds
from gradwave.runs.simulation import prepared
from gradwave.validation.check import LEVEL, Check

BAND_HZ = 1e6
_SNRS_DB = (-5.0, 3.0, 10.0, 25.0)
_SIZES_BYTES = (20_000, 90_000, 60_000, 125_000)


def measure(quick: bool, jobs: int) -> list[Check]:
    draws = 4000 if quick else 40_000
    return [*allocations(), *rayleigh(draws), *over_the_air(50 * draws)]


def opened(workers: int, **network: Any) -> contextlib.closing[Network]:
    table = {"workers": {"count": workers}, "network": {"kind": "cellular", "bandwidth_hz": BAND_HZ, **network}}
    return contextlib.closing(build_network(parse(RunSettings, table), Seeds(1, 0)))


def upload_times_s(network: Network, sizes_bytes: tuple[int, ...], units: int | None = None) -> list[float]:
    """Each worker sends one message, at once."""
    began_ns, ends_ns = network.now_ns, dict[int, int]()
    for worker, size_bytes in enumerate(sizes_bytes, 1):
        network.send(Transfer(worker, worker, (SERVER,), size_bytes, units=units))
    while len(ends_ns) < len(sizes_bytes):
        ends_ns |= {outcome.transfer_id: outcome.time_ns for outcome in network.advance(HORIZON_NS)}
    return [(ends_ns[id] - began_ns) / NS_PER_S for id in sorted(ends_ns)]


def _rate_bps(share: float, snr: float) -> float:
    return share * BAND_HZ * math.log2(1 + snr / share)


def _equal_s(snrs: list[float], bits: list[float]) -> list[float]:
    left, now_s, ends_s = dict(enumerate(bits)), 0.0, [0.0] * len(bits)
    while left:
        rates_bps = {k: _rate_bps(1 / len(left), snrs[k]) for k in left}
        step_s, first = min((left[k] / rates_bps[k], k) for k in left)
        ends_s[first] = now_s = now_s + step_s
        left = {k: left[k] - step_s * rates_bps[k] for k in left if k != first}
    return ends_s


def _in_turn_s(snrs: list[float], bits: list[float]) -> list[float]:
    return list(np.cumsum([size / _rate_bps(1, snr) for snr, size in zip(snrs, bits, strict=True)]))


def _together_s(snrs: list[float], bits: list[float]) -> list[float]:
    def share(snr: float, rate_bps: float) -> float:
        return float(optimize.brentq(lambda share: _rate_bps(share, snr) - rate_bps, 1e-12, 2))

    def spare(time_s: float) -> float:
        return 1 - sum(share(snr, size / time_s) for snr, size in zip(snrs, bits, strict=True))

    slowest_alone_s = max(size / _rate_bps(1, snr) for snr, size in zip(snrs, bits, strict=True))
    return [optimize.brentq(spare, slowest_alone_s, 1e3)] * len(bits)


def _quiet_fifths_s(snrs: list[float], bits: list[float]) -> list[float]:
    return [size / _rate_bps(0.2, snr / 2) for snr, size in zip(snrs, bits, strict=True)]


def _quiet_fifths(seen: Any) -> tuple[Any, Any]:
    return np.full(len(seen.workers), 0.2), seen.max_powers_w / 2


def allocations() -> Iterator[Check]:
    rules: dict[str, tuple[Any, Callable[[list[float], list[float]], list[float]]]] = {
        "equal": ("equal", _equal_s),
        "in turn": ("in_turn", _in_turn_s),
        "finishing together": ("finish_together", _together_s),
        "a fifth each, at half power": (_quiet_fifths, _quiet_fifths_s),
    }
    snrs, bits = [10 ** ((snr_db - 2) / 10) for snr_db in _SNRS_DB], [8.0 * size for size in _SIZES_BYTES]
    for name, (allocation, formula) in rules.items():
        with opened(4, uplink_snr_db=list(_SNRS_DB), snr_gap_db=2, fading=False, allocation=allocation) as network:
            measured_s = upload_times_s(network, _SIZES_BYTES)
        for snr_db, *times_s in zip(_SNRS_DB, measured_s, formula(snrs, bits), strict=True):
            case = f"{name}: upload at {snr_db:g} dB (s)"
            yield Check("Cellular without fading against Shannon's rate", case, times_s[0], float(times_s[1]), 0.001)


def _mean_over_fades(value: Callable[[float], float], shape: float = 1, least: float = 0) -> float:
    fades = stats.gamma(shape, scale=1 / shape)
    return float(integrate.quad(lambda fade: value(fade) * fades.pdf(fade), least, math.inf)[0])


def _ergodic(workers: int, snr_db: float, draws: int) -> tuple[float, float]:
    """One sender's rate, measured and expected, while so many share the band for about 50 times `draws` blocks."""
    expected_bps = _mean_over_fades(lambda fade: _rate_bps(1 / workers, 10 ** (snr_db / 10) * fade))
    size_bytes = round(expected_bps * 50 * draws * 1e-3 / 8)
    with opened(workers, uplink_snr_db=snr_db, coherence_s=1e-3) as network:
        return 8 * size_bytes / float(np.mean(upload_times_s(network, (size_bytes,) * workers))), expected_bps


def rayleigh(draws: int) -> Iterator[Check]:
    group = "Cellular under Rayleigh fading against integrals"
    for workers, snr_db in ((1, -10), (1, 10), (4, 10)):
        measured_bps, expected_bps = _ergodic(workers, snr_db, draws)
        case = f"{workers} sending at {snr_db} dB: ergodic rate (Mb/s)"
        yield Check(group, case, measured_bps / 1e6, expected_bps / 1e6, 0.01)

    with opened(1, uplink_snr_db=10, coherence_s=1e3) as network:  # Each upload meets a single fade.
        times_s = []
        for block in range(draws):
            network.advance(block * 1000 * NS_PER_S)
            times_s += upload_times_s(network, (1250,))
    for limit_s in (0.0025, 0.004, 0.008):
        chance = math.exp(-(2 ** (10_000 / BAND_HZ / limit_s) - 1) / 10)
        share = mean_interval(np.less_equal(times_s, limit_s).astype(float), LEVEL, 3)
        case = f"10 kbit in one fade at 10 dB: share within {1000 * limit_s:g} ms"
        yield Check(group, case, share.value, chance, 0.01, (share.high - share.value) / chance, noise_limit=0.12)


def over_the_air(values: int) -> Iterator[Check]:
    """Four workers send the same update, whose values are 1 or -1. What arrives is then a whole number, and noise."""
    import torch

    from gradwave.training.algorithms.aggregation import Update
    from gradwave.training.algorithms.over_the_air import receive

    group, workers, rng = "Over-the-air aggregation against closed forms", 4, Seeds(1, 0).generator("check")
    signs = torch.from_numpy(rng.choice([-1.0, 1.0], values))
    for shape, truncation, snr_db in ((1, 0.1, 25), (1, 1.0, 20), (0.5, 0.2, 25), (3, 0.5, 25), (1, 0.1, 0)):
        air = {"access": "over_the_air", "truncation": truncation, "nakagami_m": shape}
        with opened(workers, uplink_snr_db={"from": snr_db, "to": snr_db + 20}, **air) as network:
            network.gather(0, range(1, workers + 1), HORIZON_NS)
            upload_times_s(network, (4 * values,) * workers, values)
            mean = receive([Update(signs, 1, 0.0)] * workers, network.take_sums(), values, rng).mean
        lost = 1 - _mean_over_fades(lambda fade: 1, shape, truncation)
        snr = 10 ** (snr_db / 10) / _mean_over_fades(lambda fade: 1 / fade, shape, truncation)
        case, counts = f"m = {shape:g}, truncation {truncation:g}, {snr_db} dB", workers * mean * signs
        if snr > 100:  # Otherwise the noise would hide the whole number.
            yield Check(group, f"{case}: share truncated", 1 - counts.round().mean().item() / workers, lost, 0.01)
            yield Check(group, f"{case}: receive SNR", 1 / (counts - counts.round()).var().item(), snr, 0.01)
        error = lost**2 + lost * (1 - lost) / workers + 1 / (snr * workers**2)
        yield Check(group, f"{case}: aggregation error", (mean - signs).square().mean().item(), error, 0.015)
    yield _whole_run(group, rounds=values // 5000)


def _whole_run(group: str, rounds: int) -> Check:
    """With one worker, the expected error does not depend on its updates."""
    table = {
        "task": {"samples": 50},
        "workers": {"count": 1},
        "network": {"kind": "cellular", "access": "over_the_air", "uplink_snr_db": 10, "truncation": 0.3},
        "stop": {"rounds": rounds},
    }
    with prepared(parse(RunSettings, table), 0) as runtime:
        runtime.run()
    expected = 1 - math.exp(-0.3) + _mean_over_fades(lambda fade: 1 / fade, least=0.3) / 10
    error = mean_interval([row["aggregation_error"] for row in runtime.recorder.rounds], LEVEL)
    case = "one worker's gradients: rounds.aggregation_error"
    return Check(group, case, error.value, expected, 0.01, (error.high - error.value) / expected, noise_limit=0.1)
