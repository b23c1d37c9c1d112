"""A study: every run of an experiment that its folder does not have yet."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradwave.experiment import Experiment, Point, read_experiment
from gradwave.harness.errors import GradwaveError, InputError
from gradwave.harness.stored import point_label
from gradwave.instant import instant_twins, write_instant_table
from gradwave.jobs.pool import Failure, Job, run_jobs
from gradwave.progress import progress_bar
from gradwave.store import files
from gradwave.store.folder import Folder
from gradwave.store.results import Results, write_tables

PLOT = "training.png"
MAX_JOBS = 1024


@dataclass
class Tally:
    """What one command did."""

    made: int = 0
    kept: int = 0
    failed: int = 0
    first_failure: str = ""

    def raise_failures(self) -> None:
        if self.failed:
            raise GradwaveError(
                f"{self.failed} of {self.made + self.kept + self.failed} runs failed. {self.first_failure}"
            )


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    jobs: int = 1,
    plot: bool = False,
    progress: bool = True,
) -> Results:
    """Run an experiment and return its results.

    Args:
        experiment: A TOML file, a preset's name, or the same settings as a dict. In a dict, a live model,
            data set, loss or class may stand wherever `"file.py:name"` does.
        out: The folder to store them in. Runs that it already has are not made again.
        jobs: How many runs to make at once. The results do not depend on it.
        plot: Also draw `training.png`, which takes a further run on an instant network.
        progress: Show a progress bar on standard error.

    Raises:
        InputError: A setting is wrong.
        GradwaveError: A run failed. The others were finished and are in `out`.
    """
    checked = read_experiment(experiment)
    scratch = tempfile.TemporaryDirectory(prefix="gradwave-") if out is None else None
    path = Path(scratch.name if scratch else out or "").expanduser()
    conduct(checked, path, jobs, plot, progress, keeps_logs=scratch is None).raise_failures()
    return Results(path, scratch)


def conduct(
    experiment: Experiment, path: Path, jobs: int, plot: bool, progress: bool, keeps_logs: bool = True
) -> Tally:
    if isinstance(jobs, bool) or not isinstance(jobs, int) or not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs: {jobs!r} is not a whole number from 1 to {MAX_JOBS}")
    for notice in experiment.notices:
        print(notice, file=sys.stderr)
    folder = Folder(path, experiment)
    with folder.claim():

        def make(title: str, points: Iterable[Point], repetitions: range) -> Tally:
            distinct = list({point.id: point for point in points}.values())
            # Repetition by repetition, so that an unfinished study has all its points, and a bad one shows early.
            wanted = ((point, repetition) for repetition in repetitions for point in distinct)
            missing = [job for job in wanted if not folder.has(*job)]
            tally = Tally(kept=len(distinct) * len(repetitions) - len(missing))
            _make(title, missing, folder, jobs, progress, tally, keeps_logs)
            return tally

        tally = make(experiment.name, experiment.points, experiment.repetitions)
        for outdated in (PLOT, "instant.parquet"):
            (path / outdated).unlink(missing_ok=True)
        write_tables(path, path)
        folder.write_manifest(finished=True)
        if plot and tally.made + tally.kept:
            from gradwave.analysis.overview import MOST_POINTS, draw_overview, save_png

            results, first = Results(path), experiment.repetitions[:1]
            twins = instant_twins(experiment, results, MOST_POINTS)
            make("the same on an instant network", twins.values(), first)
            if twins:
                write_instant_table(twins, first[0], results)
            with files.atomically(path / PLOT) as draft:
                save_png(draw_overview(results, with_instant=bool(twins)), draft)
    return tally


def _make(
    title: str, missing: list[Job], folder: Folder, jobs: int, progress: bool, tally: Tally, keeps_logs: bool
) -> None:
    with progress_bar(title, len(missing), progress and bool(missing)) as report:
        ended = run_jobs(missing, jobs, lambda under_way: report(tally.made + tally.failed + under_way))
        with contextlib.closing(ended):
            for (point, repetition), result in ended:
                if isinstance(result, Failure):
                    log = folder.add_failure(point, repetition, result.reason, result.log)
                    which = ", ".join(filter(None, [point_label(point.columns), f"repetition {repetition}"]))
                    where = f"\nIts log, and the command that repeats it: {log}" if keeps_logs else ""
                    tally.first_failure = tally.first_failure or f"The first was {which}:\n{result.reason}{where}"
                    tally.failed += 1
                else:
                    folder.add(point, repetition, result)
                    tally.made += 1
                report(tally.made + tally.failed)
