"""Carries out jobs and measurements: in turn, batched or on several cores, unless they are stored already."""

import contextlib
import ctypes
import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
import xxhash
from torch import Tensor

from gradwave.harness.usercode.generators import states_of
from gradwave.training.execution.batched import can_batch, groups_of, train_together
from gradwave.training.execution.checkpoints import LIMIT_VARIABLE, Checkpoints, Worth
from gradwave.training.execution.hidden_state import HiddenState
from gradwave.training.execution.job import Job, Trained
from gradwave.training.execution.local import train_locally
from gradwave.training.execution.means import StartAfresh, provided
from gradwave.training.execution.naming import bytes_of, name_of, name_of_task, name_of_tensor
from gradwave.training.execution.spread import can_spread, spread
from gradwave.training.tasks.task import Task

Numbers = TypeVar("Numbers")
"""What JSON gives back as it was: numbers, None, and lists and dicts of those."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_WORK_WORTH_A_FORK = 10**9
"""Samples times the work of one (see `_cores_for`). It is about a tenth of a second."""


class Trainer:
    """Which jobs are batched depends on the model and the list of jobs alone, and nothing else changes a result."""

    def __init__(self, task: Task, is_lent: bool = False) -> None:
        """`is_lent` if a user's algorithm has the task."""
        self.task, self._means = task, provided()
        self._checkpoints = self._means.checkpoints if task.trains else None
        self._has_measured, self._is_lent = False, is_lent
        if task.trains:
            _keep_freed_memory()
        self.state = HiddenState(task, is_lent, self)

    @property
    def checkpoints(self) -> Checkpoints | None:
        """None once the user's code has shown hidden state."""
        if self._checkpoints and self.state.changed:
            self._checkpoints = None
            _say_once(
                f"{self.state.changed} keeps state that cannot be stored, so this training is not shared, and an "
                "interrupted run starts afresh. A model can keep its state in buffers."
            )
        return self._checkpoints

    def name(self, *parts: Any) -> str:
        name = name_of(self._name_of_task, self.state.of_model(), *parts)
        self.state.look()
        return name

    def require_the_named_task(self) -> None:
        """Before a step that was passed over is made after all."""
        self.state.look()
        if self.state.changed:
            raise StartAfresh

    def hold(self, weights: Tensor, training: bool) -> None:
        """Leave a lent module as a training or a measurement would, whether that was made or stored."""
        if self._is_lent and self.task.trains:
            self.task.layout.write(weights)
            self.task.module.train(training).zero_grad()

    @functools.cached_property
    def _name_of_task(self) -> str:
        try:
            return name_of(self._means.origin, name_of_task(self.task))
        except Exception:  # If it is the user's own error, the training meets it again.
            self.state.changed = "The task"
            return ""

    def remembered(self, name: str, make: Callable[[], Numbers]) -> Numbers:
        """The numbers stored under a name. Of the processes that lack them, one makes them and the others wait."""
        if not (checkpoints := self.checkpoints):
            return make()
        if (stored := checkpoints.get(name)) is None:
            with checkpoints.alone(name):
                if (stored := checkpoints.get(name)) is None:
                    numbers = make()
                    self._keep_numbers(name, numbers)
                    return numbers
        return json.loads(stored)  # type: ignore[no-any-return]

    def load(self, name: str) -> Tensor | None:
        stored = self.checkpoints.get(name) if self.checkpoints else None
        if not stored:
            return None if stored is None else self.task.initial[:0]
        return torch.frombuffer(stored, dtype=self.task.initial.dtype).to(self.task.device, copy=True)

    def keep(self, name: str, vector: Tensor) -> None:
        if self.checkpoints and vector.dtype == self.task.initial.dtype:
            self.checkpoints.put(name, bytes_of(vector), Worth.TENSORS)
            if self.checkpoints.has_overflowed:
                _say_once(
                    "The checkpoints are full, so a resumed run will compute some of its rounds again. "
                    f"Raise {LIMIT_VARIABLE}, or make room on the disk."
                )

    def evaluate(self, weights: Tensor, worker: int | None) -> dict[str, float | None]:
        cores = self._cores_for(self.task.measured_samples // 3) if worker is None and self._has_measured else 1
        self._has_measured = True
        with self.state.watching():
            return self.task.evaluate(weights, worker, functools.partial(self._each_number, cores))

    def gradient(self, worker: int, weights: Tensor, round: int) -> tuple[float, Tensor]:
        """`Task.gradient`, stored."""

        def make() -> Iterator[Trained]:
            with self.state.watching(trains=True):
                loss, gradient = self.task.gradient(worker, weights, round)
            yield Trained(gradient, loss, [])

        if not self.checkpoints:
            return self.task.gradient(worker, weights, round)
        [(gradient, loss, _)] = self._stored(self.name("gradient", worker, name_of_tensor(weights), round), 1, make)
        return loss, gradient

    def recall(self, jobs: Sequence[Job]) -> Iterator[Trained]:
        """`train`, with each result stored. It serves where nothing that is made of them can be."""
        if not self.checkpoints:
            return self.train(jobs)
        starts = {id(job.weights): job.weights for job in jobs}
        names = {key: name_of_tensor(weights) for key, weights in starts.items()}
        described = [
            (
                self.state.of_recipe(job.recipe),
                names[id(job.weights)],
                xxhash.xxh3_128_hexdigest(job.examples.tobytes()),
                job.draws,
                job.samples,
            )
            for job in jobs
        ]
        return self._stored(self.name("jobs", described), len(jobs), lambda: self.train(jobs))

    def train(self, jobs: Sequence[Job]) -> Iterator[Trained]:
        """The results in order. Few are in memory at once."""
        if not self.task.trains:
            yield from (train_locally(self.task, job) for job in jobs)
            return
        known = []
        if len(jobs) > 1 and not self.state.has_seen_training:
            # To see whether the model keeps state, and so that forks inherit the kernels that torch has prepared.
            known = [self._in_turn(jobs[0])]
        is_small = len(jobs) > 1 and not self.state.changed and self._can_batch
        for group in groups_of(self.task, jobs) if is_small else [jobs]:
            together = None
            if is_small and not self.state.changed:
                with self.state.watching(trains=True):
                    together = train_together(self.task, group)
            if together is None:
                yield from known
            yield from together or self._apart(group[len(known) :])
            known = []

    @functools.cached_property
    def _can_batch(self) -> bool:
        return can_batch(self.task)

    def _in_turn(self, job: Job) -> Trained:
        with self.state.watching(trains=True, recipe=job.recipe):
            return train_locally(self.task, job)

    def _apart(self, jobs: Sequence[Job]) -> Iterator[Trained]:
        def in_a_fork(job: Job) -> tuple[Tensor, Any]:
            weights, *numbers = self._in_turn(job)
            self._require_no_state()
            return weights, numbers

        done = 0
        if len(jobs) > 1 and (cores := self._cores_for(sum(job.samples for job in jobs))) > 1:
            for weights, numbers in spread([functools.partial(in_a_fork, j) for j in jobs], self.task.initial, cores):
                done += 1
                yield Trained(weights, *numbers)
        yield from map(self._in_turn, jobs[done:])

    def _each_number(self, cores: int, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        """Calls that draw at random share one stream, so they are made in turn."""

        def in_a_fork(call: Callable[[], Any]) -> tuple[Tensor, Any]:
            with self.state.watching():
                numbers = call()
            self._require_no_state()
            return nothing, (numbers, states_of(self.task.generators) == drawn)

        if cores > 1:
            nothing, drawn = torch.zeros(0), states_of(self.task.generators)
            forked = [functools.partial(in_a_fork, call) for call in reversed(calls)]  # The last is the longest.
            found = [numbers for _, (numbers, drew_nothing) in spread(forked, nothing, cores) if drew_nothing]
            if len(found) == len(calls):
                return found[::-1]
        return [call() for call in calls]

    def _require_no_state(self) -> None:
        if self.state.changed:
            raise RuntimeError("the change would be lost with this process")

    def _cores_for(self, samples: int) -> int:
        """A sample's work goes by the model's size, and by its own for the sake of convolutions."""
        state, task = self.state, self.task
        if self._means.cores == 1 or state.changed or state.is_tied_to_process or not can_spread(task.device):
            return 1
        work = sum(parameter.numel() for parameter in task.module.parameters()) + 100 * task.objective.example_bytes
        return self._means.cores if samples * work >= _WORK_WORTH_A_FORK else 1

    def _keep_numbers(self, name: str, numbers: Any) -> None:
        if self.checkpoints:
            self.checkpoints.put(name, json.dumps(numbers).encode(), Worth.NUMBERS)

    def _stored(self, name: str, count: int, make: Callable[[], Iterable[Trained]]) -> Iterator[Trained]:
        """The numbers are stored last, so they vouch that no hidden state was seen while the vectors were made."""
        done = 0
        with self.checkpoints.alone(name) if self.checkpoints else contextlib.nullcontext():
            stored = self.checkpoints.get(name) if self.checkpoints else None
            for loss, sample_losses in json.loads(stored) if stored else ():
                if (vector := self.load(name_of(name, done))) is None:
                    break
                done += 1
                yield Trained(vector, loss, sample_losses)
            if done < count:
                numbers = []
                for place, trained in enumerate(make()):
                    numbers.append(trained[1:])
                    if place >= done:
                        self.keep(name_of(name, place), trained.weights)
                        yield trained
                self._keep_numbers(name, numbers)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc would give each step's activations back to the kernel, and faulting them in again is slow."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 2**27)
        mallopt(_M_MMAP_THRESHOLD, 2**25)


@functools.cache
def _say_once(text: str) -> None:
    print(text)
