"""How far Shannon's rate is from the uplink of ns-3's LTE on the same cell, and the `snr_gap_db` that closes that."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from scipy import optimize

from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import SERVER, Transfer
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import NS_PER_S
from gradwave.harness.support.seeds import Seeds
from gradwave.validation.cellular import opened, upload_times_s
from gradwave.validation.check import Check

Case = tuple[int, float]
"""How many phones send, and how far they are from the base station."""

_FITTED: tuple[Case, ...] = ((1, 200), (1, 300), (4, 400), (4, 600))
_HELD_OUT: tuple[Case, ...] = ((1, 250), (2, 350), (10, 500), (10, 800), (1, 450), (1, 50))
_SENDING_S = 0.2
_OFFERED_BPS = 100e6


def measure(quick: bool, jobs: int) -> list[Check]:
    return list(_compare(_FITTED[1:3], _HELD_OUT[1:2]) if quick else _compare(_FITTED, _HELD_OUT))


def _compare(fitted: tuple[Case, ...], held_out: tuple[Case, ...]) -> Iterator[Check]:
    lte_mbps = {case: _lte_mbps(*case) for case in (*fitted, *held_out)}

    def checks(group: str, cases: tuple[Case, ...], gap_db: float) -> Iterator[Check]:
        for workers, distance_m in cases:
            case, shannon_mbps = (
                f"{workers} at {distance_m} m: uplink (Mb/s)",
                _shannon_mbps(workers, distance_m, gap_db),
            )
            yield Check(group, case, shannon_mbps, lte_mbps[workers, distance_m], tolerance=None)

    def log_ratio(gap_db: float) -> float:
        return sum(math.log(_shannon_mbps(*case, gap_db) / lte_mbps[case]) for case in fitted)

    gap_db = round(optimize.brentq(log_ratio, 0, 30), 1)
    yield from checks("Shannon's rate against ns-3's LTE", (*fitted, *held_out), 0)
    yield from checks(f"With snr_gap_db = {gap_db:g}, on the cells to which it was fitted", fitted, gap_db)
    yield from checks(f"With snr_gap_db = {gap_db:g}, on other cells", held_out, gap_db)


def _shannon_mbps(workers: int, distance_m: float, gap_db: float) -> float:
    """Of all the workers together."""
    with opened(
        workers, bandwidth_hz=20e6, layout="ring", radius_m=distance_m, fading=False, snr_gap_db=gap_db
    ) as cell:
        return 8 * workers / max(upload_times_s(cell, (10**6,) * workers))


def _lte_mbps(workers: int, distance_m: float) -> float:
    """UDP's payload, between the arrivals of each phone's first and second message.

    A third keeps new datagrams coming. Without them ns-3's phones report their buffers too seldom, and lose grants.
    """
    scenario = f"{Path(__file__).with_name('lte_scenario.py')}:build"
    network = {"kind": "ip", "transport": "udp", "send_rate_bps": _OFFERED_BPS / workers, "warm_up_s": 0.3}
    network |= {"scenario": scenario, "scenario_options": {"distance_m": distance_m}, "timeout_s": 30}
    settings = parse(RunSettings, {"workers": {"count": workers}, "network": network})
    size_bytes = round(1e6 * min(70, _shannon_mbps(workers, distance_m, 9)) * _SENDING_S / 8 / workers)
    sizes_bytes, arrivals_ns = (size_bytes // 4, size_bytes, 100 * size_bytes), list[int]()
    with contextlib.redirect_stderr(io.StringIO()), contextlib.closing(build_network(settings, Seeds(1, 0))) as lte:
        for id, (size, worker) in enumerate(itertools.product(sizes_bytes, range(1, workers + 1))):
            lte.send(Transfer(id, worker, (SERVER,), size))
        while len(arrivals_ns) < 2 * workers:
            outcomes = lte.advance(10 * NS_PER_S)
            if not outcomes or any(outcome.status != "delivered" for outcome in outcomes):
                return math.nan
            arrivals_ns += [outcome.time_ns for outcome in outcomes]
    took_s = (sum(arrivals_ns[workers:]) - sum(arrivals_ns[:workers])) / workers / NS_PER_S
    return 8 * workers * size_bytes / took_s / 1e6
