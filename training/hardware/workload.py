"""The work of a worker's training, known without doing it.

A few tiny batches are counted. From those follows the work of any batch, as a function of how many examples it has
and how long they are. So a lost update still costs no computing, and `task.train = false` gives the same times.
"""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradwave.harness.devices.work import Work
from gradwave.harness.settings.task import TaskSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.replacing import replaced
from gradwave.harness.usercode.generators import generators_in, seeded
from gradwave.harness.usercode.references import Reference
from gradwave.training.data import Data
from gradwave.training.data.split import LazyInputs
from gradwave.training.execution.optimizers import MakeOptimizer, choose_optimizer, needs_closure
from gradwave.training.hardware.counting import Count, count_work
from gradwave.training.tasks import trial
from gradwave.training.tasks.objective import Objective, size_bytes
from gradwave.training.tasks.task import Task

_TRIAL_SIZES = (2, 3, 4)
_LENGTHS_TRIED = 5
_TOLERANCE = 0.02
"""If the tiny batches' arithmetic is further than this from the fitted function, shapes do not explain the work."""
_LARGEST_TRIAL = 64
_REMEDY = "or set workers.sample_time_s, the time for one sample"

Floats = NDArray[np.float64]


class Training:
    """A `Workload`: passes over a worker's examples in minibatches. Nothing is counted until it is first called.

    Args:
        shares: Each worker's example numbers. With None, any worker draws on all the examples.
        batch_size: With None, a pass is one batch.
        optimizer: With None there are no steps, only gradients.
        is_proximal: Whether each step also pulls the weights towards an anchor.
        evaluates: Forward passes alone.
        prepare: Called before counting, to put the module into the state in which it is counted.
        trains: Whether the run really trains, so that a model that fails here could not be used anyway.
    """

    def __init__(
        self,
        objective: Objective,
        data: Data,
        shares: Sequence[NDArray[Any]] | None,
        *,
        batch_size: int | None,
        optimizer: MakeOptimizer | None,
        is_proximal: bool = False,
        evaluates: bool = False,
        prepare: Callable[[], object] = lambda: None,
        trains: bool = False,
    ) -> None:
        self._objective, self._data, self._shares = objective, data, shares
        self._batch_size, self._optimizer = batch_size, optimizer
        self._is_proximal, self._evaluates, self._prepare = is_proximal, evaluates, prepare
        self._trains = trains
        self._parameters = [parameter for parameter in objective.module.parameters() if parameter.requires_grad]
        inputs = data.train.inputs
        self._may_differ = isinstance(inputs, LazyInputs) and inputs.is_collated
        self._steps: dict[tuple[int, int], Work] = {}
        self._lengths: dict[int, int] = {}
        self._is_counted = False
        self._function: Floats | None = None
        self._update, self._gradients = Work(), 1

    def __call__(self, worker: int, samples: float) -> Work:
        if not self._is_counted:
            with self._trying():
                self._function = self._fit()
                self._count_update()
            self._is_counted = True
        held = len(self._shares[worker - 1]) if self._shares else 0
        epochs, rest = divmod(samples, held) if held else (0, samples)
        return self._pass(worker, held if epochs else 0) * epochs + self._pass(worker, round(rest))

    def _pass(self, worker: int, samples: int) -> Work:
        """As in training, a lone last example joins the batch before it."""
        size = self._batch_size or samples
        if not samples:
            return Work()
        before_last = max(0, samples - 1 - (size > 1)) // size
        last = self._step(worker, samples - before_last * size)
        return last + self._step(worker, size) * before_last if before_last else last

    def _step(self, worker: int, size: int) -> Work:
        is_own = self._shares and (self._may_differ or self._function is None)
        key = worker if is_own else 0, size
        if key not in self._steps:
            share = self._shares[worker - 1] if self._shares and is_own else self._spread(1024)
            if self._function is None:
                with self._trying():
                    examples = share[np.linspace(0, len(share) - 1, min(size, _LARGEST_TRIAL)).astype(int)]
                    gradient = self._count(examples).work * (size / len(examples))
            else:
                gradient = Work._make((self._features(share, size) @ self._function).clip(0).tolist())
            self._steps[key] = gradient * self._gradients + self._update
        return self._steps[key]

    def _spread(self, count: int) -> NDArray[Any]:
        """Examples from all over the data."""
        total = len(self._data.train)
        return np.linspace(0, total - 1, min(count, total)).astype(int)

    def _fit(self) -> Floats | None:
        """The matrix that turns a batch's features into its work, if there is one."""
        pool = self._spread(1024)
        ordered = pool[np.argsort(self._lengths_of(pool), kind="stable")]
        if self._may_differ and np.ptp(self._lengths_of(pool)):
            lengths, places = np.unique(self._lengths_of(ordered), return_index=True)
            tried = ordered[places[np.unique(np.linspace(0, len(lengths) - 1, _LENGTHS_TRIED).astype(int))]]
            # The mixed batches tell a model that pads from one that packs.
            batches = [np.repeat(example, size) for example in tried for size in _TRIAL_SIZES[:2]]
            batches += [tried[[0, -1]], tried[[0, 0, -1]]]
        else:
            batches = [np.resize(pool, size) for size in _TRIAL_SIZES]
        counts = list(map(self._count, batches))
        if any(count.reads_values for count in counts):
            batches += np.split(pool[np.linspace(0, len(pool) - 1, 2 * _LENGTHS_TRIED).astype(int)], _LENGTHS_TRIED)
            counts += map(self._count, batches[len(counts) :])
        features = np.array([self._features(batch, len(batch)) for batch in batches])
        works = [count.work for count in counts]
        scale = features.max(axis=0).clip(1e-30)
        function: Floats = np.linalg.lstsq(features / scale, np.array(works, float), rcond=1e-10)[0] / scale[:, None]
        fitted = [Work._make(row).flops for row in features @ function]
        return function if np.allclose(fitted, [work.flops for work in works], rtol=_TOLERANCE, atol=1) else None

    def _features(self, share: NDArray[Any], size: int) -> Floats:
        """Their expected values, for a batch of this size that is drawn from these examples."""
        if not self._may_differ:
            return np.array([1.0, size])
        lengths = np.sort(self._lengths_of(share))
        chances = longest_chances(len(lengths), min(size, len(lengths)))
        longest, square = chances @ lengths, chances @ lengths**2
        return np.array([1, size, longest, square, size * longest, size * square, size * lengths.mean()])

    def _lengths_of(self, examples: NDArray[Any]) -> Floats:
        """In bytes, which are a linear function of the tokens or frames."""
        if not self._may_differ:
            return np.zeros(len(examples))
        with seeded(self._generators, 0):
            for example in sorted(set(examples.tolist()) - self._lengths.keys()):
                self._lengths[example] = size_bytes(self._data.train.batch(slice(example, example + 1))[0])
        return np.array([self._lengths[example] for example in examples.tolist()], float)

    def _count(self, examples: NDArray[Any]) -> Count:
        """The gradient of a batch. Reading it from the data is left out."""
        batch = _Read(self._data.train.batch(torch.from_numpy(examples)))
        count = count_work(functools.partial(self._differentiate, batch, len(examples)))
        if count.uncounted:
            raise InputError(
                f"workers.hardware: the work of {', '.join(count.uncounted)} in task.model cannot be counted; "
                f"use torch's own layers, {_REMEDY}"
            )
        return count

    def _differentiate(self, batch: Any, size: int) -> Tensor:
        for parameter in self._parameters:
            parameter.grad = None
        with torch.set_grad_enabled(not self._evaluates):
            loss = self._objective.loss(*self._objective.forward(batch, torch.empty(size)))
        if not self._evaluates:
            loss.backward()
        return loss

    def _count_update(self) -> None:
        """The optimizer's second step, since its first also makes its state."""
        if self._optimizer is None:
            return
        optimizer = self._optimizer(self._parameters)
        if needs_closure(optimizer):
            # How often it evaluates the loss depends on the data, so a small batch can only give an estimate.
            examples = self._spread(min(self._batch_size or _LARGEST_TRIAL, _LARGEST_TRIAL))
            batch = _Read(self._data.train.batch(torch.from_numpy(examples)))
            once = self._count(examples).work
            count = count_work(lambda: optimizer.step(functools.partial(self._differentiate, batch, len(examples))))
            self._gradients = max(1, round(count.samples / len(examples)))
            self._update = Work._make(max(0, part) for part in count.work + once * -self._gradients)
        else:
            optimizer.step()
            self._update = count_work(optimizer.step).all_work
        if self._is_proximal:
            size = sum(map(size_bytes, self._parameters))
            self._update += Work(operations=len(self._parameters), written_bytes=size) * (3 * self._gradients)

    @functools.cached_property
    def _generators(self) -> list[Any]:
        own = generators_in((self._objective, self._data)) if self._objective.is_own else []
        return list(dict.fromkeys([torch.default_generator, *([np.random, random] * self._objective.is_own), *own]))

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        """Afterwards the module and all random generators are as they were."""
        module = self._objective.module
        modes = [(layer, layer.training) for layer in module.modules()]
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        weights = [parameter.detach().clone() for parameter in self._parameters]
        try:
            with seeded(self._generators, 0), _refusing_numpy(self._parameters):
                self._prepare()
                module.train(not self._evaluates)
                yield
        except Exception as error:
            if self._trains or str(error).startswith("workers.hardware"):
                raise  # Training would fail in the same way, and the user needs the traceback.
            raise _cannot_run(error) from None
        finally:
            for layer, mode in modes:
                layer.training = mode
            for name, old in buffers.items():
                module.get_buffer(name).data = old
            for parameter, old in zip(self._parameters, weights, strict=True):
                parameter.detach().copy_(old)
                parameter.grad = None


def training_of(task: Task, settings: TaskSettings, *, is_shared: bool = False, **options: Any) -> Training:
    """With the options of `Training`. If the task `is_shared`, any worker may be given any of its examples."""

    @functools.cache
    def try_out() -> None:
        trial.try_out(task.objective, task.data, settings.loss == "model", settings.label)

    prepare = functools.partial(task.layout.write, task.initial) if task.trains else try_out
    shares = None if is_shared else task.shares
    return Training(task.objective, task.data, shares, prepare=prepare, trains=task.trains, **options)


def untried_optimizer(choice: str | Reference, options: dict[str, Any], rate: float | None) -> MakeOptimizer:
    """For a run that trains nothing, and so builds an optimizer only if its work is asked for."""
    options = options | ({"lr": rate or 0.1} if rate or choice == "sgd" else {})
    return lambda parameters: choose_optimizer(choice, options, parameters)(parameters)


class _Read:
    """Stands in for a split, and gives a batch that has been read already."""

    def __init__(self, batch: tuple[Any, Any]) -> None:
        self._batch = batch

    def batch(self, indices: object) -> tuple[Any, Any]:
        return self._batch


def longest_chances(count: int, size: int) -> Floats:
    """For each of so many examples, from the shortest up, the chance that it is the longest of a random batch.

    >>> (longest_chances(count=4, size=2) * 6).round(9).tolist()
    [0.0, 1.0, 2.0, 3.0]
    """
    ranks = np.arange(count, 0, -1)
    none_above = np.concatenate([[1], np.cumprod((ranks - size).clip(0) / ranks)])[::-1]
    return np.diff(none_above)


def _cannot_run(error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(
        f"workers.hardware: task.model must run on task.dataset for its work to be counted, but: {cause}. "
        f"Give examples that it takes (random ones will do), {_REMEDY}"
    )


def _refusing_numpy(parameters: Sequence[Tensor]) -> contextlib.AbstractContextManager[None]:
    """What numpy computes with the weights would be free."""
    places, to_numpy = {parameter.data_ptr() for parameter in parameters}, Tensor.numpy

    def refusing(tensor: Tensor, **options: Any) -> Any:
        if tensor.data_ptr() in places:
            raise InputError(
                f"workers.hardware: task.model computes in numpy, which cannot be counted; use torch, {_REMEDY}"
            )
        return to_numpy(tensor, **options)

    return replaced(Tensor, "numpy", refusing)
