"""The fast engine against ns-3, on the cell of a user's experiment."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from gradwave.analysis.statistics import paired_difference
from gradwave.analysis.stored import point_label
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.study import Experiment, Point
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.runs.engines import on_engine
from gradwave.store.results import Results
from gradwave.studies.study import conduct
from gradwave.validation.check import LEVEL, Check

ENGINES = ("ns3", "fast")
FEWEST_SEEDS = 12
ROUNDS = 2
BUDGET_BYTES = 400_000_000
"""What ns-3 carries for one cell, over all seeds and rounds. It takes about a minute."""
SMALLEST_BYTES = 10_000
PROGRAMS_BYTES = 1_000_000
"""For real programs, whose messages cannot be seen."""
MOST_WORKER_SEEDS = 1000
"""Small messages leave room for more seeds, but each worker of each seed takes time to set up."""
MOST_CELLS = 5
TOLERANCE = 0.05
VARYING_TOLERANCE = 0.10
"""With fading or mobility."""

_MEASURES = {"round_s": "mean round time (s)", "upload_s": "mean upload time (s)"}


def measure(experiment: Experiment, quick: bool, jobs: int) -> list[Check]:
    """Rounds without training or computing, in each distinct cell of the experiment."""
    for point in experiment.points:  # A refusal comes before any work.
        _on_fast_engine(point)
    cells = {Point(_timing_only(point.settings, 1)).id: point for point in experiment.points}
    if len(cells) > MOST_CELLS:
        print(f"Checking the first {MOST_CELLS} of {len(cells)} cells; --set chooses another.", file=sys.stderr)
    chosen = list(cells.values())[:MOST_CELLS]
    budget_bytes = BUDGET_BYTES // 5 if quick else BUDGET_BYTES
    return [check for point in chosen for check in _compare(experiment.name, point, budget_bytes, len(chosen), jobs)]


def _on_fast_engine(point: Point) -> RunSettings:
    try:
        return on_engine(point.settings, "fast")
    except InputError as error:
        raise InputError(f"there is no fast engine to check for this experiment; {error}") from None


def _timing_only(settings: RunSettings, size_bytes: int) -> RunSettings:
    """FedAvg's rounds, or the experiment's own built-in algorithm if its workers send to each other."""
    has_peers = any(need.capability == "peers" for need in settings.algorithm.needs())
    table = {
        "seed": settings.seed,
        "task": {"train": False},
        "workers": {"count": settings.workers.count, "sample_time_s": 0.0},
        "algorithm": settings.algorithm if has_peers else {"kind": "fedavg"},
        "messages": {"size_bytes": size_bytes},
        "network": settings.network,
        "controller": settings.controller,
        "stop": {"rounds": ROUNDS, "stall_s": settings.stop.stall_s},
    }
    return parse(RunSettings, table)


def _make(experiment: Experiment, jobs: int) -> Results:
    scratch = tempfile.TemporaryDirectory(prefix="gradwave-")
    conduct(experiment, Path(scratch.name), jobs, plot=False, progress=True).raise_failures(log_is_kept=False)
    return Results(Path(scratch.name), scratch)


def _message_bytes(point: Point) -> int:
    """The largest message of the experiment's first round. Traffic alone has none, and gets a small one."""
    settings = _on_fast_engine(point)
    if settings.messages.size_bytes:
        return settings.messages.size_bytes
    if settings.algorithm.is_real:
        return PROGRAMS_BYTES
    one_round = {
        "stop": settings.stop.model_copy(update={"rounds": 1}),
        "measure": settings.measure.model_copy(update={"transfers": True}),
    }
    transfers = _make(
        Experiment("the first round", [Point(settings.model_copy(update=one_round))], range(1), []), 1
    ).transfers
    return int(max(transfers.loc[transfers["purpose"].isin(["model", "update"]), "size_bytes"], default=SMALLEST_BYTES))


def _compare(name: str, point: Point, budget_bytes: int, cells: int, jobs: int) -> Iterator[Check]:
    workers, own_bytes = point.settings.workers.count, _message_bytes(point)
    share_bytes = budget_bytes // (ROUNDS * 2 * workers)
    size_bytes = min(own_bytes, max(SMALLEST_BYTES, share_bytes // FEWEST_SEEDS))
    seeds = max(FEWEST_SEEDS, min(share_bytes // size_bytes, MOST_WORKER_SEEDS // max(10, workers)))
    settings = _timing_only(point.settings, size_bytes)
    points = [Point(on_engine(settings, engine), {"case": engine}) for engine in ENGINES]
    means = _means(_make(Experiment(name, points, range(seeds), []), jobs))

    shrunk = f" in place of {own_bytes:,}" if size_bytes < own_bytes else ""
    parts = [name, point_label(point.columns), f"{seeds} seeds", f"{size_bytes:,}-byte messages{shrunk}"]
    cell = ", ".join(filter(None, parts))
    varies = any(getattr(settings.network, key, None) for key in ("nakagami_m", "doppler_hz", "speed_mps"))
    for column, title in _MEASURES.items():
        expected = means.loc[means["case"] == "ns3", column].mean()
        gap = paired_difference(means, column, {"case": "fast"}, {"case": "ns3"}, LEVEL, cells * len(_MEASURES))
        yield Check(
            f"The fast engine against ns-3: {cell}",
            title,
            expected + gap.value,
            expected,
            VARYING_TOLERANCE if varies else TOLERANCE,
            noise=(gap.high - gap.value) / expected,
            noise_limit=1.0,
        )


def _means(results: Results) -> pd.DataFrame:
    """One row for each run."""
    keys, runs = ["case", "repetition"], results.runs
    for run in runs[runs["rounds"] < ROUNDS].itertuples():
        raise GradwaveError(
            f"a round did not end on the {run.case} engine, so there is no time to compare. {run.notes}"
        )
    uploads = results.transfers.query("purpose == 'update' and outcome in ('delivered', 'partial')")
    if uploads.empty:
        raise GradwaveError(
            f"no update arrived on either engine, so there is no time to compare. {runs['notes'].iloc[0]}"
        )
    upload_s = (uploads["delivered_s"] - uploads["sent_s"]).groupby([uploads[key] for key in keys]).mean()
    return pd.DataFrame({"round_s": runs.set_index(keys)["time_s"] / ROUNDS, "upload_s": upload_s}).reset_index()
