"""The lean PHY and the fast engine against ns-3's full PHY, training a model with paired seeds."""

from typing import Any

import pandas as pd

from gradwave.analysis.statistics import paired_difference, target_times
from gradwave.store.results import Results
from gradwave.studies.study import run
from gradwave.validation.cells import plain_cell
from gradwave.validation.check import LEVEL, Check

SEEDS = 20

NOISE_LIMIT = 0.05
ENGINES = {"full": {"phy": "full"}, "lean": {"phy": "lean"}, "fast": {"engine": "fast"}}
TOLERANCES = {"lean": 0.01, "fast": 0.03}

_GROUPS = {"lean": "Lean PHY against the full PHY", "fast": "Fast engine against the full PHY"}
_METRICS = {
    "throughput": "throughput (Mb/s)",
    "latency": "mean latency (s)",
    "received": "gradients a window",
    "target": "time to the target loss (s)",
}

Table = dict[str, Any]


def _cell(workers: int, window_s: float, time_s: float, stale: str = "purge", **network: Any) -> Table:
    return {
        "workers": {"count": workers, "sample_time_s": 1e-6},
        "algorithm": {"kind": "windowed_gd", "window_s": window_s, "stale": stale, "learning_rate": 0.02},
        "network": plain_cell(downlink="instant", **network),
        "stop": {"time_s": time_s},
    }


CELLS = {
    "5 workers, load 0.05": _cell(5, 0.07, 6, background_load=0.05),
    "10 workers, load 0.2": _cell(10, 0.07, 30, background_load=0.2),
    "10 workers, load 0.2, p = 0.05": _cell(10, 0.07, 30, background_load=0.2)
    | {"controller": {"kind": "constant", "persistence": 0.05}},
    "10 workers, load 0.3 at 11 Mb/s": _cell(10, 0.02, 4, rate_bps=11e6, background_load=0.3),
    "10 workers, load 1.2": _cell(10, 0.2, 40, stale="use", background_load=1.2),
    "20 workers, saturated": _cell(20, 0.3, 40, background_pattern="saturated"),
    "50 workers, load 0.2": _cell(50, 0.3, 30, background_load=0.2),
    "100 workers, load 0.2": _cell(100, 0.5, 30, background_load=0.2),
}
_QUICK = ("5 workers, load 0.05",)


def measure(quick: bool, jobs: int) -> list[Check]:
    names = _QUICK if quick else tuple(CELLS)
    checks = [check for name in names for check in _compare(name, len(names) * len(_METRICS), jobs)]
    return sorted(checks, key=lambda check: check.group, reverse=True)


def _compare(name: str, comparisons: int, jobs: int) -> list[Check]:
    experiment = CELLS[name] | {
        "repetitions": SEEDS,
        "task": {"dataset": "digits", "classes": [3, 8], "model": "logistic", "bias": False},
        "messages": {"size_bytes": 1250},
        "measure": {"gradient_noise": False},
        "cases": [{"name": engine, "network": network} for engine, network in ENGINES.items()],
    }
    metrics = _metrics(run(experiment, jobs=jobs))
    checks = []
    for engine, tolerance in TOLERANCES.items():
        for metric, title in _METRICS.items():
            full = metrics.loc[metrics["case"] == "full", metric].mean()
            gap = paired_difference(metrics, metric, {"case": engine}, {"case": "full"}, LEVEL, comparisons)
            noise = (gap.high - gap.value) / full
            case = f"{name}: {title}"
            checks.append(Check(_GROUPS[engine], case, full + gap.value, full, tolerance, noise, NOISE_LIMIT))
    return checks


def _metrics(results: Results) -> pd.DataFrame:
    """One row for each run. The target is the loss that the full PHY's median run has halfway through."""
    keys, rounds = ["case", "repetition"], results.rounds
    time_s = results.runs.set_index(keys)["time_s"]
    halfway = rounds[(rounds["case"] == "full") & (rounds["time_s"] <= time_s.max() / 2)]
    target = halfway.groupby("repetition")["loss"].min().median()
    updates = results.transfers.query("src > 0 and outcome == 'delivered'")
    columns = {
        "throughput": results.workers.groupby(keys)["bytes_delivered"].sum() * 8e-6 / time_s,
        "latency": updates.assign(latency=updates["delivered_s"] - updates["sent_s"]).groupby(keys)["latency"].mean(),
        "received": rounds.groupby(keys)["received"].mean(),
        "target": target_times(rounds, ["case"], loss=target).set_index(keys)["time_s"],
    }
    return pd.DataFrame(columns).reset_index()
