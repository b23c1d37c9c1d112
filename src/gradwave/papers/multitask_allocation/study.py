"""Multitask allocation: Figure 1 on links fitted to the authors' testbed, and real training over ns-3's Wi-Fi."""

import functools
import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gradwave.analysis.statistics import Claim
from gradwave.experiment.points import PRESETS
from gradwave.harness.settings.profiles import BUILT_IN
from gradwave.harness.support.errors import GradwaveError
from gradwave.papers.folder import PaperFolder
from gradwave.papers.multitask_allocation import claims as multitask_claims
from gradwave.papers.multitask_allocation import figures as multitask_figures
from gradwave.papers.multitask_allocation import tables as multitask_tables
from gradwave.papers.multitask_allocation.testbed import IDEAL, LEARNERS, MED, SCHEMES, SHARED
from gradwave.validation.cells import plain_cell

Table = dict[str, Any]

_FIRST_GUESS_MBPS = (50, 100)
"""Of a link's rate and the shared capacity."""
_PROBE = 1.2
"""The factor by which the fit moves each of the two, to see what it does."""
_MOST_DRAWS_PER_TRIAL = 50

_WIFI: Table = plain_cell(kind="wifi", standard="802.11ac", channel_width_hz=40e6, packet_bytes=2296)
"""200 Mb/s, of which one sender gets 165: a third more than the fitted capacity."""


@dataclass(frozen=True)
class _Size:
    trials: int
    fit_steps: int
    wifi_pairs: int


_FULL = _Size(trials=40, fit_steps=3, wifi_pairs=6)
_QUICK = _Size(trials=4, fit_steps=1, wifi_pairs=2)


def reproduce(folder: PaperFolder) -> None:
    folder.conclude([*_on_links(folder), *_on_wifi(folder)])


def _size(folder: PaperFolder) -> _Size:
    return _QUICK if folder.quick else _FULL


def _preset() -> Table:
    """An infeasible draw is run as a best effort and then set aside, so that it does not end the study."""
    return tomllib.loads((PRESETS / "multitask.toml").read_text()) | {"algorithm.best_effort": True}


def _cases(schemes: Sequence[str], reassign: bool = True) -> list[Table]:
    return [{"name": one, "algorithm": {"scheme": one, "reassign": reassign or one != IDEAL}} for one in schemes]


def _on_links(folder: PaperFolder) -> list[Claim]:
    trials = _fitted_trials(folder, "figure-1", (*SCHEMES, SHARED), reassign=True)
    papers = trials[trials["scheme"] != SHARED]
    folder.save_table("headlines", multitask_tables.headlines(papers))
    claims = [
        *multitask_claims.figure_1(papers),
        *multitask_claims.shared_channel(trials),
        *multitask_claims.predictions(papers, "Testbed"),
    ]
    if not folder.quick:
        # As the authors' code does it: MMTT-Ideal keeps each learner on its first task.
        fixed = _fitted_trials(folder, "fixed-tasks", SCHEMES, reassign=False)
        claims += multitask_claims.predictions(fixed, "Testbed, with fixed tasks")
    return claims


def _fitted_trials(folder: PaperFolder, name: str, schemes: Sequence[str], reassign: bool) -> pd.DataFrame:
    trials = _trials(folder, name, _fit(folder, name, reassign), schemes, reassign)
    panels = multitask_tables.panels(trials)
    folder.save_table(name, panels)
    folder.save_table(f"{name}-testbed", multitask_tables.against_testbed(trials))
    folder.save_figure(name, multitask_figures.figure_1(panels))
    return trials


def _fit(folder: PaperFolder, name: str, reassign: bool) -> tuple[int, int]:
    """The rate and capacity in Mb/s that best give MMTT-Ideal's four training times. It sees no other value.

    Gauss-Newton on their logarithms, since every evaluation is a study.
    """
    tried: dict[tuple[int, int], float] = {}

    @functools.cache
    def errors(mbps: tuple[int, int]) -> Any:
        trials = _trials(folder, f"{name}-fit", mbps, [IDEAL], reassign)
        relative = multitask_tables.against_testbed(trials)["training_time_error"].to_numpy()
        tried[mbps] = math.sqrt(np.mean(relative**2))
        return relative

    def scaled(mbps: tuple[int, int], factors: Any) -> tuple[int, int]:
        return round(mbps[0] * factors[0]), round(mbps[1] * factors[1])

    guess = _FIRST_GUESS_MBPS
    for _ in range(_size(folder).fit_steps):
        slopes = [errors(scaled(guess, factors)) - errors(guess) for factors in _PROBE ** np.eye(2)]
        probes = np.linalg.lstsq(np.transpose(slopes), -errors(guess), rcond=None)[0]
        guess = scaled(guess, _PROBE ** probes.clip(-2, 2))
    errors(guess)
    rows = [(1e6 * rate, 1e6 * capacity, error) for (rate, capacity), error in tried.items()]
    table = pd.DataFrame(rows, columns=["rate_bps", "capacity_bps", "rms_error"])
    folder.save_table(f"{name}-fit", table.sort_values("rms_error"))
    return min(tried, key=tried.__getitem__)


def _trials(
    folder: PaperFolder, name: str, mbps: tuple[int, int], schemes: Sequence[str], reassign: bool
) -> pd.DataFrame:
    """For each number of learners, the first draws that are feasible for all these schemes."""
    wanted = _size(folder).trials
    experiment = _preset() | {
        "task.train": False,
        "network": {"kind": "links", "rate_bps": 1e6 * mbps[0], "capacity_bps": 1e6 * mbps[1]},
        "measure.transfers": False,
        "cases": _cases(schemes, reassign),
    }
    tables = []
    for learners in LEARNERS:
        study, draws, found = f"{name}/{mbps[0]}-{mbps[1]}-mbps/{learners}-learners", wanted, 0
        while found < wanted:
            if draws > _MOST_DRAWS_PER_TRIAL * wanted:
                raise GradwaveError(f"{study}: too few draws are feasible on this network")
            results = folder.study(study, experiment | {"workers.count": learners, "repetitions": draws})
            trials = multitask_tables.feasible_trials(results)
            found = trials["repetition"].nunique()
            draws = math.ceil(draws * wanted / max(1, found))
        tables.append(trials[trials["repetition"].rank(method="dense") <= wanted])
    return pd.concat(tables, ignore_index=True)


def _on_wifi(folder: PaperFolder) -> list[Claim]:
    experiment = _preset() | {"network": _WIFI, "cases": _cases(SCHEMES)}
    if folder.quick:
        experiment |= _small(_preset()["tasks"])
    cycles = multitask_tables.cycles(folder.study("wifi", experiment))
    folder.save_table("wifi", multitask_tables.on_wifi(cycles))
    folder.save_table("wifi-cycles", cycles)
    folder.save_figure("wifi", multitask_figures.on_wifi(cycles))

    pairs = {"task.train": False, "cases": _cases([MED, SHARED]), "repetitions": _size(folder).wifi_pairs}
    trials = multitask_tables.feasible_trials(folder.study("wifi-shared", experiment | pairs))
    folder.save_table("wifi-shared", multitask_tables.panels(trials))
    return multitask_claims.on_wifi(cycles, trials)


def _small(tasks: list[Table]) -> Table:
    """Two cycles with a twentieth of the data and of every transfer."""
    profile = BUILT_IN["jetson-nano"]().model_dump()
    for state in profile["states"]:
        state["download_bytes"] //= 20
    return {
        "tasks": [task | {"samples": task["samples"] // 20, "deadline_s": task["deadline_s"] / 20} for task in tasks],
        "workers.sample_time_s": profile,
        "messages.size_bytes": 150_000,
        "algorithm.halt_batches": 1,
        "stop.rounds": 2,
    }
