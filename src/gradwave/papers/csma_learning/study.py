"""Gradient descent over CSMA/CA: Figures 2, 3 and 4, and the two claims of the abstract."""

import functools
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gradwave.analysis.statistics import Claim
from gradwave.papers.csma_learning import claims as csma_claims
from gradwave.papers.csma_learning import figures as csma_figures
from gradwave.papers.csma_learning import tables as csma_tables
from gradwave.papers.csma_learning.tables import LOAD, REGIMES, Contender
from gradwave.papers.folder import PaperFolder
from gradwave.validation.cells import plain_cell

Table = dict[str, Any]

WORKERS = 10
START, FLOOR = 0.2, 0.005
"""The paper gives the persistence neither a start value nor a lower bound."""
ITERATIONS, LIMIT_S = 100, 180.0
BUDGET_S = 3.0

_MNIST = {"dataset": "mnist", "classes": [0, 1], "samples": 12_600, "bias": False}
_UNTRAINED = {"train": False}
_COMMON: Table = {
    "workers.count": WORKERS,
    "workers.sample_time_s": 1e-6,  # The paper leaves computing out.
    "messages.size_bytes": 1250,
    "network": plain_cell(
        standard="802.11b",
        rate_bps=1e6,
        packet_bytes=1250,
        downlink="instant",
        # The paper's queues never drop a packet. At the usual limit of 7, a collapse would shed the background load.
        attributes={"ns3::WifiMac::FrameRetryLimit": 65535},
    ),
    "measure": {"transfers": False},
}
_WAIT_FOR_ALL: Table = {"algorithm.stale": "discard", "algorithm.min_gradients": WORKERS}
_HUNDRED_ITERATIONS: Table = {
    **_COMMON,
    **_WAIT_FOR_ALL,
    "task": _UNTRAINED,
    "stop": {"updates": ITERATIONS, "time_s": LIMIT_S},
}
_REGIMES: dict[str, Table] = {
    "light": {LOAD: 0.001, "algorithm.window_s": 0.01},
    "heavy": {LOAD: 0.4, "algorithm.window_s": 0.07},
}
_PAPERS_CONTROLLERS = {"light": {"step": 0.05, "factor": 0.95}, "heavy": {"step": -0.01, "factor": 1.02}}


@dataclass(frozen=True)
class _Runs:
    """Repetitions of each study. The paper states those of Figures 2 and 4."""

    figure_2: int
    search: int
    figure_3: int
    figure_4: int
    others: int


_FULL = _Runs(figure_2=1500, search=10, figure_3=40, figure_4=100, others=20)
_QUICK = _Runs(figure_2=20, search=1, figure_3=3, figure_4=5, others=4)


def reproduce(folder: PaperFolder) -> None:
    runs = _QUICK if folder.quick else _FULL
    claims = [claim for part in (_figure_2, _figure_3, _figure_4, _abstract) for claim in part(folder, runs)]
    folder.conclude(sorted(claims, key=lambda claim: claim.claim.startswith(csma_claims.BEYOND)))


def _figure_2(folder: PaperFolder, runs: _Runs) -> list[Claim]:
    windows = {**_COMMON, "algorithm.window_s": 0.07}
    # First, so that a machine that cannot get MNIST says so at once.
    losses = folder.study(
        "stale-gradients",
        {
            **windows,
            "task": _MNIST,
            LOAD: 0.2,
            "stop.rounds": 50,
            "measure.every": 0,
            "repetitions": runs.others,
            "sweep": {"algorithm.stale": ["discard", "purge"]},
        },
    )
    # One window is one iteration whatever the loss, so the queues need no training.
    queues = folder.study(
        "figure-2",
        {
            **{key: value for key, value in windows.items() if key != "workers.count"},
            "task": _UNTRAINED,
            "algorithm.stale": "discard",
            "stop.rounds": 30,
            "repetitions": runs.figure_2,
            "sweep": {"workers.count": [5, 10], LOAD: [0.02, 0.2]},
        },
    )
    curves = csma_tables.backlog_curves(queues)
    folder.save_table("figure-2", curves)
    folder.save_figure("figure-2", csma_figures.figure_2(curves))
    folder.save_table("stale-gradients", csma_tables.stale_gradients(queues, losses))
    return csma_claims.figure_2(queues)


def _figure_3(folder: PaperFolder, runs: _Runs) -> list[Claim]:
    constants = _search(folder, runs, "search-constant", "constant", persistence=[0.005, 0.01, 0.02, 0.05, 0.1, 0.2])
    grid = _search(
        folder,
        runs,
        "search-controller",
        "queue",
        step=[-0.1, -0.05, -0.01, 0.01, 0.05],
        factor=[0.2, 0.5, 0.8, 0.95, 1.02],
    )
    bounds = _search(
        folder,
        runs,
        "start-and-floor",
        "queue",
        persistence=[0.02, 0.05, 0.1, 0.2, 0.4],
        min_persistence=[0.001, 0.005, 0.02],
    )
    folder.save_figure("search", csma_figures.search(constants, grid, bounds, LIMIT_S))

    cases = []
    for regime in REGIMES:
        controllers = {
            Contender.CONSTANT: _controller("constant", regime),
            Contender.CONTROLLED: _controller("queue", regime),
            Contender.TUNED: _controller("queue", regime) | csma_tables.winner(grid, regime),
            Contender.BEST_CONSTANT: _controller("constant", regime) | csma_tables.winner(constants, regime),
            Contender.DCF: {},
        }
        cases += [
            {"name": csma_tables.case_name(regime, contender), **_REGIMES[regime], **controller}
            for contender, controller in controllers.items()
        ]
    # Repetitions that the search never saw, so that its winners get no credit for their luck.
    fresh = {"cases": cases, "first_repetition": runs.search}
    waiting = folder.study("figure-3", {**_HUNDRED_ITERATIONS, **fresh, "repetitions": runs.figure_3})
    stopping = folder.study(
        "figure-3-cost-stop",
        {
            **_COMMON,
            **fresh,
            "task": _MNIST,
            "algorithm.stale": "discard",
            "stop": {"rule": "cost", "time_s": LIMIT_S},
            "measure.every": 0,
            "repetitions": runs.others,
        },
    )
    costs, stops = csma_tables.capped_costs(waiting), stopping.table("runs")
    summary = csma_tables.contenders(waiting, constants, grid)
    stop_summary = csma_tables.cost_stops(stopping)
    folder.save_table("figure-3", summary)
    folder.save_table("figure-3-cost-stop", stop_summary)
    folder.save_figure("figure-3", csma_figures.figure_3(csma_tables.cost_curves(waiting), stop_summary, LIMIT_S))
    return csma_claims.figure_3(costs, stops)


def _controller(kind: str, regime: str) -> Table:
    own = {"min_persistence": FLOOR, **_PAPERS_CONTROLLERS[regime]} if kind == "queue" else {}
    return {f"controller.{key}": value for key, value in {"kind": kind, "persistence": START, **own}.items()}


def _search(folder: PaperFolder, runs: _Runs, name: str, kind: str, **values: list[float]) -> pd.DataFrame:
    """The cost of each combination of these controller settings in both regimes, on the fast engine."""
    sweep = {f"controller.{key}": choices for key, choices in values.items()}
    # The server waits for all gradients, so the window changes only the number of rows.
    cases = [
        {"name": regime, LOAD: _REGIMES[regime][LOAD]}
        | {key: value for key, value in _controller(kind, regime).items() if key not in sweep}
        for regime in REGIMES
    ]
    results = folder.study(
        name,
        {**_HUNDRED_ITERATIONS, "network.engine": "fast", "cases": cases, "sweep": sweep, "repetitions": runs.search},
    )
    table = csma_tables.searched(results, list(sweep))
    folder.save_table(name, table)
    return table


def _figure_4(folder: PaperFolder, runs: _Runs) -> list[Claim]:
    results = folder.study(
        "figure-4",
        {
            **_COMMON,
            "task": _MNIST,
            LOAD: 0.1,
            "algorithm.stale": "purge",
            "stop.rounds": 15,
            "repetitions": runs.figure_4,
            "sweep": {"algorithm.window_s": [0.02, 0.1, 0.2, 1.0]},
        },
    )
    rounds = results.table("rounds")
    means = csma_tables.window_means(rounds)
    folder.save_table("figure-4", csma_tables.window_summary(means))
    folder.save_figure("figure-4", csma_figures.figure_4(rounds, WORKERS))
    return csma_claims.figure_4(means)


def _abstract(folder: PaperFolder, runs: _Runs) -> list[Claim]:
    budget = {
        **{key: value for key, value in _COMMON.items() if key != "messages.size_bytes"},
        **_WAIT_FOR_ALL,
        "task": _MNIST,
        "stop.time_s": BUDGET_S,
        "measure.every": 0,
        "repetitions": runs.others,
    }
    by_load = folder.study("abstract-load", {**budget, "sweep": {LOAD: [0.02, 0.2, 0.4, 0.6]}}).table("runs")
    cases = [
        {"name": str(side**2), "task": {"dataset": functools.partial(_shrunk_mnist, side)}} for side in (7, 14, 28)
    ]
    by_size = folder.study("abstract-dimension", {**budget, "task": {"bias": False}, LOAD: 0.2, "cases": cases}).table(
        "runs"
    )
    by_size["dimension"] = by_size["case"].astype(int)
    table = csma_tables.budget_summary(by_load, by_size)
    folder.save_table("abstract", table)
    folder.save_figure("abstract", csma_figures.abstract(table, BUDGET_S))
    return csma_claims.abstract(by_load, by_size)


def _shrunk_mnist(side: int) -> dict[str, Any]:
    """The paper's data with each image averaged down to side x side pixels, which sets the model's dimension."""
    from torch.nn.functional import adaptive_avg_pool2d

    from gradwave.training.data import load_data

    data = load_data("mnist", classes=[0, 1], samples=12_600)
    return {
        name: (adaptive_avg_pool2d(split.batch(slice(None))[0], side), split.targets)
        for name, split in (("train", data.train), ("test", data.test))
        if split is not None
    }
