"""The rows of one run, as they come, and the limits that end it."""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError

Row = dict[str, Any]

ROUNDS_WITHOUT_TIME = 1000
"""A run that has only a time limit is stalled when its clock stands still for this many rounds."""


class Learner(Protocol):
    """What the runtime needs of a task. A model is opaque to it. Its `notes`, if it has any, join the run's."""

    @property
    def initial(self) -> Any: ...

    def samples(self, worker: int) -> int: ...

    def measure(self, model: Any) -> tuple[float | None, float | None]:
        """Training loss and test accuracy, where they exist."""

    def is_finite(self, model: Any) -> bool: ...

    def export(self, model: Any) -> bytes | None:
        """The state dict as a safetensors file, or None where nothing is trained."""


@runtime_checkable
class Evaluating(Protocol):
    """A learner that has more to give than `measure` does."""

    def evaluate(self, model: Any, worker: int | None = None) -> Row:
        """`loss`, `accuracy` and any further metrics, on all the data or on one worker's."""


class Untrained:
    """A learner with no model, for runs that only time messages."""

    initial = None

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes

    def samples(self, worker: int) -> int:
        return self._sizes[worker - 1]

    def measure(self, model: None) -> tuple[None, None]:
        return None, None

    def is_finite(self, model: None) -> bool:
        return True

    def export(self, model: None) -> None:
        return None


@dataclass
class Track:
    """The course of one task."""

    learner: Learner
    model: Any
    rounds: int = 0
    updates: int = 0
    time_s: float = 0.0
    measured: Row | None = None
    stop_reason: str | None = None
    summary: Row = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.evaluate = self.learner.evaluate if isinstance(self.learner, Evaluating) else None

    def measure(self) -> Row:
        """The model's `loss`, `accuracy` and any further metrics. Once it has diverged, it has only the loss."""
        if self.measured is None:
            if self.evaluate:
                self.measured = self.evaluate(self.model)
            else:
                self.measured = dict(zip(("loss", "accuracy"), self.learner.measure(self.model), strict=True))
            if self.has_diverged():
                self.measured = without_scores(self.measured, self.measured)
        return self.measured

    def has_diverged(self) -> bool:
        loss = self.measure()["loss"]
        return (loss is not None and not math.isfinite(loss)) or not self.learner.is_finite(self.model)


def without_scores(row: Row, metrics: Collection[str] = ()) -> Row:
    """With NaN for every accuracy and for these metrics. A model of NaNs predicts the first class, and would score."""
    names = (name for name in row if name != "loss" and ("accuracy" in name or name in metrics))
    return row | {name: math.nan for name in names if isinstance(row[name], numbers.Real)}


def plain(columns: Mapping[str, Any]) -> Row:
    """Values that a table can hold. Numpy and torch scalars are unwrapped."""
    row = dict(columns)
    for name, value in row.items():
        if value is None or type(value) in (float, int, bool, str):
            continue
        row[name] = value.item() if getattr(value, "shape", None) == () else value
        if not isinstance(row[name], numbers.Real | str):
            raise InputError(f"algorithm.kind: column {name!r} got a {type(value).__name__}; give a number or text")
    return row


def _refuse_further_measures(settings: RunSettings) -> None:
    keys = [f"measure.{key}" for key in settings.measure.changed("batch_size", "samples", "workers")]
    for key in keys + [f"task.{key}" for key in settings.task.changed("metrics")]:
        raise InputError(f'{key}: not available with algorithm.kind = "{settings.algorithm.kind}"; remove it')


class Recorder:
    def __init__(self, settings: RunSettings, learners: Mapping[str | None, Learner]) -> None:
        self._stop = settings.stop
        self._every = settings.measure.every
        self._is_reported = settings.algorithm.is_real  # Not every report of a program need have an accuracy.
        self._metrics = {name: task.metrics or {} for name, task in settings.named_tasks.items()}
        self._rounds_at_this_time = 0
        self.rounds: list[Row] = []
        self.tracks = {task: Track(learner, learner.initial) for task, learner in learners.items()}
        for track in self.tracks.values():
            if not track.evaluate:
                _refuse_further_measures(settings)
            track.summary["initial_loss"] = track.measure()["loss"] if self._every else None

    def measure_worker(self, worker: int) -> Row:
        """The returned model on the worker's own examples."""
        [track] = self.tracks.values()
        measured = track.evaluate(track.model, worker) if track.evaluate else {}
        return without_scores(measured, measured) if track.has_diverged() else measured

    def notes(self) -> list[str]:
        return [note for track in self.tracks.values() for note in getattr(track.learner, "notes", ())]

    def add_round(self, task: str | None, model: Any, time_s: float, updated: bool, columns: Row) -> str | None:
        """Add a row. Once every task has met a limit, return the last one met."""
        track = self.tracks[task]
        self._rounds_at_this_time = self._rounds_at_this_time + 1 if time_s == track.time_s else 0
        track.rounds += 1
        track.time_s = time_s
        if updated:
            track.updates += 1
            track.model, track.measured = model, None
        metrics = self._metrics.get(task, {})
        due = self._every and track.rounds % self._every == 0
        measured = track.measure() if due else dict.fromkeys(("loss", "accuracy", *metrics))
        loss, accuracy = measured["loss"], measured["accuracy"]
        for name in columns.keys() & metrics:
            raise InputError(f"task.metrics: the results have a column {name!r} already; give the metric another name")
        row: Row = {"round": track.rounds, "updated": updated, "time_s": time_s, **measured}
        if task is not None:
            row["task"] = task
        self.rounds.append(columns | row)
        if (loss is not None and not math.isfinite(loss)) or (updated and not track.learner.is_finite(model)):
            self.rounds[-1] = without_scores(self.rounds[-1])
            return "diverged"
        if due and self._stop.accuracy is not None and accuracy is None and not self._is_reported:
            raise InputError("stop.accuracy: this task has no test accuracy; hold out data or stop by loss")
        track.stop_reason = track.stop_reason or self._limit_met(track, loss, accuracy)
        return track.stop_reason if all(other.stop_reason for other in self.tracks.values()) else None

    def _limit_met(self, track: Track, loss: float | None, accuracy: float | None) -> str | None:
        stop = self._stop
        if stop.accuracy is not None and accuracy is not None and accuracy >= stop.accuracy:
            return "accuracy"
        if stop.loss is not None and loss is not None and loss <= stop.loss:
            return "loss"
        if track.updates == stop.updates:
            return "updates"
        if track.rounds == stop.rounds:
            return "rounds"
        if self._rounds_at_this_time >= ROUNDS_WITHOUT_TIME and stop.time_s and not stop.changed("rounds", "rule"):
            return "stalled"
        return None
