"""A study: every run of an experiment that its folder does not have yet."""

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradwave.analysis.stored import point_label
from gradwave.experiment.points import read_experiment
from gradwave.harness.settings.study import Experiment, Point
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.jobs.cluster import Cluster
from gradwave.jobs.pool import Pool
from gradwave.jobs.process import Failure
from gradwave.store import files
from gradwave.store.folder import Folder
from gradwave.store.parts import RunFiles
from gradwave.store.results import Results, write_tables
from gradwave.store.versions import changed_since_loading
from gradwave.studies.instant import reference_runs, write_instant_table
from gradwave.studies.progress import progress_bar
from gradwave.training.execution import checkpoints

PLOT = "training.png"
_WORTH_A_MENTION_BYTES = 10**8


@dataclass
class Tally:
    """What one command did."""

    made: int = 0
    kept: int = 0
    failed: int = 0
    first_failure: str = ""
    first_log: Path | None = None

    def raise_failures(self, log_is_kept: bool = True) -> None:
        if self.failed:
            total = self.made + self.kept + self.failed
            where = f"\nIts log, and the command that repeats it: {self.first_log}" if log_is_kept else ""
            raise GradwaveError(f"{self.failed} of {total} runs failed. The first was {self.first_failure}{where}")


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    jobs: int = 1,
    cluster: str | None = None,
    plot: bool = False,
    progress: bool = True,
) -> Results:
    """Run an experiment and return its results.

    Args:
        experiment: A TOML file, a preset's name, or the same settings as a dict. In a dict, a live model,
            data set, loss or class may stand wherever `"file.py:name"` does.
        out: The folder to store them in. Runs that it already has are not made again.
        jobs: How many cores to use, for several runs at once or within one. The results do not depend on it.
        cluster: The address of a Dask scheduler, whose workers then make the runs.
        plot: Also draw `training.png`, which takes a further run on an instant network.
        progress: Show a progress bar on standard error.

    Raises:
        InputError: A setting is wrong.
        GradwaveError: A run failed. The others were finished and are in `out`.
    """
    checked = read_experiment(experiment)
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out: {out!r} is not a folder's path")
    scratch = tempfile.TemporaryDirectory(prefix="gradwave-") if out is None else None
    path = Path(scratch.name if scratch else out or "").expanduser()
    conduct(checked, path, jobs, plot, progress, cluster, out is None).raise_failures(log_is_kept=scratch is None)
    return Results(path, scratch)


def conduct(
    experiment: Experiment,
    path: Path,
    jobs: int,
    plot: bool,
    progress: bool,
    cluster: str | None = None,
    is_scratch: bool = False,
) -> Tally:
    """`is_scratch` if the folder is a temporary one, which no later command will extend."""
    if cluster is not None and jobs != 1:
        raise InputError("--jobs: a cluster makes as many runs at once as its workers have threads; leave it out")
    checkpoints.limit_bytes()  # A wrong one is refused before any run.
    folder, kept = Folder(path, experiment), path.absolute() / checkpoints.FOLDER
    study = _Study(folder, Pool(jobs, kept) if cluster is None else Cluster(cluster, kept), progress)
    with folder.claim():
        for notice in experiment.notices:
            print(notice, file=sys.stderr)
        tally = study.make(experiment.name, experiment.points, experiment.repetitions)
        for outdated in (PLOT, "instant.parquet"):
            (path / outdated).unlink(missing_ok=True)
        write_tables(path, path)
        folder.write_manifest(finished=True)
        if tally.made and cluster is None and (change := changed_since_loading()):
            print(f"Warning: the software changed meanwhile ({change}); runs may be of either.", file=sys.stderr)
        if plot and tally.made + tally.kept:
            study.plot(experiment)
        if is_scratch:
            shutil.rmtree(kept, ignore_errors=True)
        else:
            _tidy(kept, experiment)
    return tally


def _tidy(folder: Path, experiment: Experiment) -> None:
    """Keep only what it takes to extend the runs."""
    keeps_weights = any(point.settings.measure.weights for point in experiment.points)
    with contextlib.closing(checkpoints.Checkpoints(folder)) as kept:
        size_bytes = kept.tidy(checkpoints.Worth.SUPERSEDED if keeps_weights else checkpoints.Worth.TENSORS)
    if size_bytes > _WORTH_A_MENTION_BYTES:
        print(f"{folder} holds {size_bytes / 1e6:,.0f} MB, to extend the runs. It is safe to delete.", file=sys.stderr)


def _restarts(points: Iterable[Point]) -> Iterator[str]:
    """Why runs that were begun before cannot go on from where they were."""
    for settings in (point.settings for point in points if point.settings.trains):
        algorithm = settings.algorithm
        if not algorithm.stores_training(settings):
            yield f'algorithm.kind = "{algorithm.kind}" stores no rounds here, so its runs start afresh.'
        elif getattr(algorithm, "schedule", None) == "cosine":
            yield 'Under algorithm.schedule = "cosine", a run starts afresh if stop.rounds has changed.'


@dataclass
class _Study:
    folder: Folder
    runner: Pool | Cluster
    progress: bool

    def make(self, title: str, points: Iterable[Point], repetitions: range) -> Tally:
        """Make the runs that are missing. A point that is refused ends the study; a crash does not."""
        distinct = list({point.id: point for point in points}.values())

        def wanted() -> Iterable[tuple[Point, int]]:
            # Repetition by repetition, so that an unfinished study has all its points, and a bad one shows early.
            return ((point, repetition) for repetition in repetitions for point in distinct)

        is_missing = [not self.folder.has(*job) for job in wanted()]
        missing = sum(is_missing)
        tally = Tally(kept=len(is_missing) - missing)
        if not missing:
            return tally
        unmade = {point.id: point for point, _ in itertools.compress(wanted(), is_missing)}
        for notice in dict.fromkeys(_restarts(unmade[id] for id in unmade if id in self.folder.continues)):
            print(notice, file=sys.stderr)
        with progress_bar(title, missing, self.progress) as report:
            jobs = itertools.compress(wanted(), is_missing)
            ended = self.runner.run(jobs, lambda under_way: report(tally.made + tally.failed + under_way))
            with contextlib.closing(ended):
                for (point, repetition), ending in ended:
                    label = point_label(point.columns)
                    if isinstance(ending, RunFiles):
                        self.folder.add(point, repetition, ending)
                        tally.made += 1
                    elif isinstance(ending, Failure):
                        self._record(tally, point, repetition, ending)
                    elif not isinstance(ending, InputError):
                        raise ending
                    elif self.folder.has(point, repetitions[0]):  # The settings do work, but not with these draws.
                        self._record(tally, point, repetition, Failure(str(ending)))
                    else:
                        raise InputError(f"{ending} (at {label})") if label else ending
                    report(tally.made + tally.failed)
        return tally

    def _record(self, tally: Tally, point: Point, repetition: int, failure: Failure) -> None:
        log = self.folder.add_failure(point, repetition, failure.reason, failure.log)
        if not tally.failed:
            which = ", ".join(filter(None, [point_label(point.columns), f"repetition {repetition}"]))
            tally.first_failure, tally.first_log = f"{which}:\n{failure.reason}", log
        tally.failed += 1

    def plot(self, experiment: Experiment) -> None:
        from gradwave.analysis.drawing import save_png
        from gradwave.analysis.overview import MOST_POINTS, draw_overview

        results, first = Results(self.folder.path), experiment.repetitions[:1]
        references = reference_runs(experiment, results, MOST_POINTS)
        try:
            self.make("the same on an instant network", references.values(), first).raise_failures()
        except GradwaveError as error:
            print(f"The plot lacks the curve of the instant network: {error}", file=sys.stderr)
            references = {}
        if references:
            write_instant_table(references, first[0], results)
        with files.atomically(self.folder.path / PLOT) as draft:
            save_png(draw_overview(results, with_instant=bool(references)), draft)
