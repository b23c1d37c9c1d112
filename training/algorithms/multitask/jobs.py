"""The tasks of a multitask run: their sizes on the network, and their training."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from gradwave.harness.devices.work import Workload
from gradwave.harness.settings.algorithms.multitask import MultitaskSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.tasks import SharedTaskSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.training.data import Data, Split
from gradwave.training.execution import job
from gradwave.training.execution.optimizers import MakeOptimizer, choose_optimizer
from gradwave.training.execution.trainer import Trainer
from gradwave.training.execution.values import Values
from gradwave.training.hardware.workload import Training, training_of, untried_optimizer
from gradwave.training.tasks.build import build_task
from gradwave.training.tasks.layout import Layout
from gradwave.training.tasks.losses import classification_loss
from gradwave.training.tasks.models import build_model
from gradwave.training.tasks.objective import Objective, size_bytes
from gradwave.training.tasks.task import Task

_BYTE_IMAGES = ("digits", "mnist", "fashion-mnist")
_MNIST_SAMPLES, _MNIST_SHAPE, _MNIST_CLASSES = 60_000, (1, 28, 28), 10
"""Those of Fashion-MNIST too."""


class Job:
    """One task, cut into shards. It is the runtime's `Learner`.

    Attributes:
        assigned: The samples handed to each worker so far, over all cycles.
    """

    def __init__(self, settings: SharedTaskSettings, own: MultitaskSettings, run: RunSettings, seeds: Seeds) -> None:
        assert settings.name is not None
        self.settings, self.name, self._algorithm = settings, settings.name, own
        self.assigned: Counter[int] = Counter()
        self._task: Task | None = None
        optimizer = untried_optimizer(own.optimizer, own.optimizer_options, settings.learning_rate or own.learning_rate)
        self.workload: Workload
        if _needs_no_files(settings):
            samples, sample_bytes = settings.samples or _MNIST_SAMPLES, torch.Size(_MNIST_SHAPE).numel() + 1
            model_bytes = _mnist_model_bytes(str(settings.model))
            training = functools.cache(lambda: _mnist_training(str(settings.model), own.batch_size, optimizer))
            self.workload = lambda worker, samples: training()(worker, samples)
        else:
            try:
                self._task = task = build_task(settings, 1, seeds, run.measure)
            except InputError as error:
                raise InputError(f"{error} (in task {self.name!r})") from None
            samples, model_bytes, example = (
                len(task.data.train),
                task.layout.size_bytes,
                task.data.train.batch(slice(1)),
            )
            sample_bytes = example[0].numel() + 1 if settings.dataset in _BYTE_IMAGES else size_bytes(example)
            self.workload = training_of(task, settings, is_shared=True, batch_size=own.batch_size, optimizer=optimizer)
            self._order = seeds.generator("shards").permutation(samples)
            if task.trains:
                own = self._algorithm
                options = own.optimizer_options | {"lr": settings.learning_rate or own.learning_rate}
                optimizer = choose_optimizer(own.optimizer, options, task.layout.parameters)
                is_own = not isinstance(own.optimizer, str)
                self._recipe = job.Recipe(optimizer, is_own, settings.epochs, own.batch_size)
            self._trainer = Trainer(task)
            self._values = Values(self._trainer)
        if samples < settings.shards:
            raise InputError(f"tasks.shards: {self.name!r} has only {samples} samples; ask for fewer shards")
        self.shard_samples = samples // settings.shards
        self.shard_bytes = self.shard_samples * (settings.sample_bytes or sample_bytes)
        self.model_bytes = run.messages.size_bytes or model_bytes
        self.initial = self._task.initial if self._task else torch.zeros(0)

    def train(self, works: Iterable[tuple[Tensor, range, int, tuple[int, ...]]]) -> Iterator[Tensor]:
        """For each of (weights, shards, samples, draws): the weights after so many samples, over all epochs."""
        if self._task is None or not self._task.trains:
            return (weights for weights, *_ in works)
        size = self.shard_samples
        jobs = [
            job.Job(self._recipe, weights, self._order[shards.start * size : shards.stop * size], draws, samples)
            for weights, shards, samples, draws in works
        ]
        return (trained.weights for trained in self._trainer.recall(jobs))

    def samples(self, worker: int) -> int:
        return self.assigned[worker]

    def measure(self, weights: Tensor) -> tuple[float | None, float | None]:
        return self._values.measure(weights) if self._task else (None, None)

    def evaluate(self, weights: Tensor, worker: int | None = None) -> dict[str, float | None]:
        return self._values.evaluate(weights) if self._task else {"loss": None, "accuracy": None}

    @property
    def notes(self) -> list[str]:
        return self._task.notes if self._task else []

    def is_finite(self, weights: Tensor) -> bool:
        return self._task is None or self._task.is_finite(weights)

    def export(self, weights: Tensor) -> bytes | None:
        return self._task.export(weights) if self._task else None


def _needs_no_files(settings: SharedTaskSettings) -> bool:
    """Whether all that an untrained task needs, its sizes, is known without its data."""
    return (
        not settings.train
        and settings.dataset in ("mnist", "fashion-mnist")
        and isinstance(settings.model, str)
        and (settings.samples or 0) <= _MNIST_SAMPLES
        and not settings.changed("classes", "label", "test_fraction", "regression")
    )


@functools.cache
def _mnist_model_bytes(model: str) -> int:
    return Layout(build_model(model, _MNIST_SHAPE, _MNIST_CLASSES)).size_bytes


def _mnist_training(model: str, batch_size: int, optimizer: MakeOptimizer) -> Workload:
    """Blank images take as much work as any."""
    blank = Split(torch.zeros(4, *_MNIST_SHAPE), torch.zeros(4, dtype=torch.long))
    with torch.random.fork_rng([]):
        objective = Objective(
            build_model(model, _MNIST_SHAPE, _MNIST_CLASSES), torch.device("cpu"), classification_loss
        )
    return Training(objective, Data(blank, None, None), None, batch_size=batch_size, optimizer=optimizer)
