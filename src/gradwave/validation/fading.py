"""Both engines of the fading channel against the formulas of Song and Kountouris's model, and against each other.

Intervals are at 99% for each group of checks as a whole. Under block delivery the distribution phase holds nearly
all of the variance and takes little to simulate, so it is measured on many further runs that end after one round.
"""

import concurrent.futures
import contextlib
import itertools
import math
import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gradwave.analysis.completion import completion_time, noma_exponents
from gradwave.analysis.completion.from_settings import scenario_of
from gradwave.analysis.completion.noma import noma_slots
from gradwave.analysis.statistics import Estimate, mean_interval
from gradwave.harness.kernel.building import build_network, build_program
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.settings.algorithms.cocoa import given_sizes
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.validation.check import LEVEL, Check

TOLERANCE = 0.01
SAMPLES = 4600
ENGINES = {"ns3": "ns-3", "fast": "fast engine"}

Table = dict[str, Any]
Job = Callable[[], list[Check]]


@dataclass(frozen=True)
class Effort:
    """How much is simulated.

    Attributes:
        cases: Each a number of workers, a delivery, and whether the shares are equal.
        total_noise: The widest interval of a total that still counts, relative to its mean.
    """

    cases: Sequence[tuple[int, str, bool]]
    whole_runs: int
    short_runs: dict[str, int]
    noma_rounds: int
    total_noise: float
    phase_noise: float


FULL = Effort(
    [
        case
        for case in itertools.product((1, 2, 4, 8, 16), ("block", "packet"), (True, False))
        if case[0] > 1 or case[2]
    ],
    whole_runs=3,
    short_runs={"block": 3000, "packet": 40},
    noma_rounds=10_000,
    total_noise=0.02,
    phase_noise=0.06,
)
QUICK = Effort(
    [(1, "block", True), (8, "block", True), (4, "packet", False)],
    whole_runs=1,
    short_runs={"block": 500, "packet": 20},
    noma_rounds=1500,
    total_noise=0.03,
    phase_noise=0.12,
)

_NOMA: Table = {"access": "noma", "uplink_rate_bps": 10e6}
_NOMA_WORKERS = 4
_FIXED_ORDER: Table = {"noma_order": "mean", "noma_cancellation": "perfect", "noma_silence": False}
_NOMA_RULES: dict[str, Table] = {"default rules": {}, "fixed order": _FIXED_ORDER}
_OTHER_FADING: dict[str, Table] = {
    "Nakagami, m = 3": {"nakagami_m": 3.0},
    "Nakagami, m = 0.5": {"nakagami_m": 0.5},
    "Jakes, 100 Hz": {"doppler_hz": 100.0},
    "Jakes, 5 Hz": {"doppler_hz": 5.0},
}


def measure(quick: bool, jobs: int) -> list[Check]:
    effort = QUICK if quick else FULL
    work: list[Job] = [partial(_completion, engine, *case, effort) for engine in ENGINES for case in effort.cases]
    work += [partial(_noma_attempts, engine, effort) for engine in ENGINES]
    work += [partial(_noma_phase, name, effort) for name in _NOMA_RULES]
    work += [partial(_other_fading, name, effort) for name in _OTHER_FADING]
    if jobs == 1:
        return [check for job in work for check in job()]
    with concurrent.futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return [check for future in [pool.submit(job) for job in work] for check in future.result()]


def _completion(engine: str, count: int, delivery: str, equal: bool, effort: Effort) -> list[Check]:
    network = {"engine": engine, "delivery": delivery}
    partition: Any = "iid" if equal else {"sizes": _rising_sizes(count)}
    whole = _settings(count, network, {"rule": "bound"}, partition)
    exact = completion_time(replace(scenario_of(whole), sizes=given_sizes(whole)))
    interval = partial(mean_interval, level=LEVEL, comparisons=4 * len(effort.cases))

    rounds = [row for repetition in range(effort.whole_runs) for row in _run(whole, repetition).recorder.rounds]
    compute, uplink, multicast = (
        np.array([row[phase] for row in rounds]) * len(rounds) / effort.whole_runs
        for phase in ("compute_s", "uplink_s", "multicast_s")
    )
    short = _settings(count, network, {"rounds": 1}, partition)
    repetitions = range(effort.whole_runs, effort.whole_runs + effort.short_runs[delivery])
    distribution = interval([_run(short, one).recorder.tracks[None].summary["distribution_s"] for one in repetitions])
    total = _sum(distribution, interval(compute + uplink + multicast))

    group = f"Fading, {ENGINES[engine]} against the exact mean"
    case = f"K = {count}, {delivery} delivery, {'equal' if equal else 'unequal'} shares"
    tick = exact.rounds * 1e-9 / exact.compute.seconds
    return [
        _check(group, f"{case}: total (s)", total, exact.total.seconds, effort.total_noise),
        _check(group, f"{case}: distribution (s)", distribution, exact.distribution.seconds, effort.phase_noise),
        Check(group, f"{case}: compute (s)", float(compute.mean()), exact.compute.seconds, tolerance=tick),
        _check(group, f"{case}: uplink (s)", interval(uplink), exact.uplink.seconds, effort.phase_noise),
        _check(group, f"{case}: multicast (s)", interval(multicast), exact.multicast.seconds, effort.phase_noise),
    ]


def _noma_attempts(engine: str, effort: Effort) -> list[Check]:
    settings = _settings(_NOMA_WORKERS, {"engine": engine, **_NOMA, **_FIXED_ORDER}, {"rounds": effort.noma_rounds})
    transfers = _run(settings, 0).exchange.ledger.columns(with_task=False)
    group, checks = f"NOMA in a fixed order, {ENGINES[engine]} against the closed form", []
    for worker, exponent in enumerate(noma_exponents(scenario_of(settings)), 1):
        attempts = [n for src, n in zip(transfers["src"], transfers["attempts"], strict=True) if src == worker and n]
        measured = mean_interval(attempts, LEVEL, _NOMA_WORKERS)
        case = f"worker {worker} of {_NOMA_WORKERS}: attempts for an update"
        checks.append(_check(group, case, measured, math.exp(exponent), effort.phase_noise))
    return checks


def _noma_phase(rules: str, effort: Effort) -> list[Check]:
    """Three separate programs: ns-3's PHY, the fast engine, and the estimate behind `gradwave plan`."""
    interval = partial(mean_interval, level=LEVEL, comparisons=2 * len(_NOMA_RULES))
    slots = {}
    for engine, name in ENGINES.items():
        network = {"engine": engine, **_NOMA, **_NOMA_RULES[rules]}
        settings = _settings(_NOMA_WORKERS, network, {"rounds": effort.noma_rounds})
        slots[name] = interval(_uplink_slots(settings))
    slots["plan's estimate"] = interval(noma_slots(scenario_of(settings)))
    ns3 = slots.pop("ns-3")
    error = Estimate(0, ns3.low - ns3.value, ns3.high - ns3.value, ns3.n)
    case = f"K = {_NOMA_WORKERS}, {rules}: uplink slots a round"
    return [
        _check(f"NOMA, {name} against ns-3", case, _sum(measured, error), ns3.value, effort.phase_noise)
        for name, measured in slots.items()
    ]


def _other_fading(name: str, effort: Effort) -> list[Check]:
    network, stop = {"uplink_snr_db": 0.0}, {"rounds": effort.noma_rounds}
    rayleigh = scenario_of(_settings(4, network, stop))
    exact = completion_time(replace(rayleigh, measured_rounds=1)).uplink.seconds / rayleigh.slot_s
    measured = float(np.mean(_uplink_slots(_settings(4, network | _OTHER_FADING[name], stop))))
    case = f"K = 4 at 0 dB, {name}: uplink slots a round"
    return [Check("Other fading in ns-3 against the Rayleigh formula", case, measured, exact, tolerance=None)]


def _settings(count: int, network: Table, stop: Table, partition: Any = "iid") -> RunSettings:
    table = {
        "task": {"train": False, "samples": SAMPLES, "partition": partition},
        "workers": {"count": count, "sample_time_s": {"from": 1e-10, "to": 1e-9}},
        "algorithm": {"kind": "cocoa"},
        "network": {"kind": "fading", **network},
        "stop": stop,
    }
    return parse(RunSettings, table)


def _rising_sizes(count: int) -> list[int]:
    """The last is three times the first."""
    ends = np.cumsum(np.linspace(1, 3, count))
    return [int(size) for size in np.diff((ends * SAMPLES / ends[-1]).round(), prepend=0)]


def _run(settings: RunSettings, repetition: int) -> Runtime:
    """Without storing it, which would take longer than a short run does."""
    seeds = Seeds(settings.seed, repetition)
    with contextlib.closing(build_network(settings, seeds)) as network:
        runtime = Runtime(settings, seeds, network, build_program(settings, seeds))
        runtime.run()
    return runtime


def _uplink_slots(settings: RunSettings) -> list[float]:
    slot_s = settings.stored()["network"]["slot_s"]
    return [row["uplink_s"] / slot_s for row in _run(settings, 0).recorder.rounds]


def _sum(first: Estimate, second: Estimate) -> Estimate:
    """Of two independent estimates."""
    value, half = first.value + second.value, math.hypot(first.high - first.value, second.high - second.value)
    return Estimate(value, value - half, value + half, min(first.n, second.n))


def _check(group: str, case: str, measured: Estimate, expected: float, noise_limit: float) -> Check:
    noise = (measured.high - measured.value) / expected
    return Check(group, case, measured.value, expected, TOLERANCE, noise, noise_limit)
