"""A model, its loss, and each worker's share of the data."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.generators import generators_in, seeded
from gradwave.training.data import Data, Split
from gradwave.training.tasks.layers import channels_last, is_stock
from gradwave.training.tasks.layout import Layout
from gradwave.training.tasks.measuring import Measurer, chunks

CHUNK_SAMPLES = 4096
"""The most that goes through the model at once, which bounds the memory that activations take."""
_MEASURED_PARTS = 6
"""The training data is measured in up to so many parts, which other cores may take."""


class Task:
    """Weights are flat vectors (see `Layout`). One module serves every node in turn.

    Attributes:
        initial: The weights that training starts from.
        parameters: The slice of the weights that holds the trainable parameters.
        buffers: The slice that holds the buffers.
        trains: If not, weights are empty and nothing is computed.
    """

    def __init__(
        self,
        measurer: Measurer,
        data: Data,
        shares: list[NDArray[Any]],
        seeds: Seeds,
        trains: bool,
        measured_samples: int | None,
        notes: list[str],
    ) -> None:
        self.objective = objective = measurer.objective
        self.module, self.device = objective.module, objective.device
        self.data = data
        self.shares = shares
        self.seeds = seeds
        self.trains = trains
        self.layout = Layout(self.module)
        self.initial = self.layout.read() if trains else torch.zeros(0)
        self.parameters, self.buffers = slice(self.layout.trainable), slice(self.layout.trainable, None)
        self.measurer, self._measured_samples, self._notes = measurer, measured_samples, notes
        self.is_stock = is_stock(self.module)
        self._shards: dict[int, Split] = {}
        self._frozen = self._frozen_norms()
        self.generators: list[Any] = []
        if objective.is_own and trains:
            own = generators_in((objective, data))
            self.generators = list(dict.fromkeys([*self._global_generators(), *own]))

    @functools.cached_property
    def training_data(self) -> Split:
        return self._placed(self.data.train)

    @functools.cached_property
    def _measured(self) -> tuple[Split, Split | None]:
        train, test = self._subset(self.data.train), self.data.test and self._placed(self._subset(self.data.test))
        return self.training_data if train is self.data.train else self._placed(train), test

    @property
    def measured_samples(self) -> int:
        return sum(len(split) for split in self._measured if split)

    @property
    def notes(self) -> list[str]:
        """What the user should know about the run so far."""
        changed = [name for name, norm in self._frozen_norms().items() if norm != self._frozen[name]]
        if not changed:
            return self._notes
        return [
            *self._notes,
            f"The model changed its frozen parameter {changed[0]!r}, which all workers share and no message carries. "
            "Register it as a buffer, so that it is sent and averaged.",
        ]

    def samples(self, worker: int) -> int:
        return len(self.shares[worker - 1])

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        """Views of a vector's parameter entries, in the order and shapes of the trainable parameters."""
        parameters = self.layout.parameters
        parts = vector[self.parameters].split([parameter.numel() for parameter in parameters])
        return [part.view(parameter.shape) for part, parameter in zip(parts, parameters, strict=True)]

    def shard(self, worker: int) -> Split:
        """The worker's own examples."""
        if worker not in self._shards:
            self._shards[worker] = self.training_data.take(self.shares[worker - 1])
        return self._shards[worker]

    def default_learning_rate(self) -> float:
        return 0.1

    def gradient(self, worker: int, weights: Tensor, round: int) -> tuple[float, Tensor]:
        """The mean loss over the worker's samples, and its gradient.

        A buffer has no gradient; its entries hold minus the change that the forward pass made to it.
        """
        if not self.trains:
            return math.nan, weights
        layout, objective, shard = self.layout, self.objective, self.shard(worker)
        layout.write(weights)
        self.module.train()
        self.module.zero_grad()
        total = shares = 0.0
        with self.drawing("gradient", worker, round):
            for chunk in chunks(len(shard), CHUNK_SAMPLES):
                outputs, targets = objective.forward(shard, chunk)
                whole = len(shard) <= CHUNK_SAMPLES
                if share := 1 if whole else objective.weight(targets, chunk.stop - chunk.start) / len(shard):
                    loss = objective.loss(outputs, targets) * share
                    loss.backward()
                    total, shares = total + loss.item(), shares + share
        gradient = layout.join(
            [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in layout.parameters]
        )
        if shares not in (0, 1):
            total, gradient = total / shares, gradient / shares
        if layout.trainable < len(weights):
            gradient = torch.cat([gradient, layout.difference(weights, layout.read())[self.buffers]])
        return total, gradient

    def full_gradient(self, weights: Tensor, round: int, known: Mapping[int, Tensor]) -> Tensor:
        """The gradient over all samples. `known` has those of some workers, which are not computed again."""
        total = torch.zeros_like(weights)
        for worker in range(1, len(self.shares) + 1):
            own = known[worker] if worker in known else self.gradient(worker, weights, round)[1]
            total.add_(own, alpha=self.samples(worker))
        return total / len(self.data.train)

    def step(self, weights: Tensor, gradient: Tensor, learning_rate: float) -> Tensor:
        """One step of gradient descent. Buffers move by their whole change, whatever the rate."""
        if self.layout.trainable == len(weights):
            return weights - learning_rate * gradient
        return weights - torch.cat([learning_rate * gradient[self.parameters], gradient[self.buffers]])

    def drawing(self, purpose: str, *indices: int, by_user: bool = False) -> contextlib.AbstractContextManager[None]:
        """Within this, dropout and augmentation depend on who computes and when, and not on the order of computing.

        Args:
            by_user: Whether the user's code will run, even if the task has none.
        """
        generators = self.generators or (self._global_generators() if by_user else [])
        return seeded(generators, self.seeds.integer(purpose, *indices)) if generators else contextlib.nullcontext()

    def quick_layout(self) -> contextlib.AbstractContextManager[Any]:
        return channels_last(self.module) if self.is_stock and self.device.type == "cpu" else contextlib.nullcontext()

    @torch.no_grad()
    def evaluate(
        self,
        weights: Tensor,
        worker: int | None = None,
        each: Callable[[Sequence[Callable[[], Any]]], list[Any]] | None = None,
    ) -> dict[str, float | None]:
        """The `loss` on the training data, and the `accuracy` and each of `task.metrics` on the test data.

        For a worker, they are taken on its own examples: on its training ones, if it has no test set of its own.
        `each` may make the calls that do the work, and return their results.
        """
        if not self.trains:
            return {"loss": None, "accuracy": None}
        train, test = self._measured
        if worker is not None:
            test = train = self._subset(self.data.train.take(self.shares[worker - 1]))
            if self.data.test and self.data.test_shares:
                test = self._subset(self.data.test.take(self.data.test_shares[worker - 1]))
        self.layout.write(weights)
        self.module.eval()
        batches = list(chunks(len(train), self.measurer.batch_size))
        parts = [batches[some] for some in chunks(len(batches), math.ceil(len(batches) / _MEASURED_PARTS) or 1)]
        calls: list[Callable[[], Any]] = [functools.partial(self.measurer.losses, train, some) for some in parts]
        calls.append(functools.partial(self.measurer.scores, test))
        with self.drawing("measure"), self.quick_layout():
            *found, scores = each(calls) if each else [call() for call in calls]
        losses = [pair for pairs in found for pair in pairs]
        total = sum(weight for _, weight in losses)
        return {"loss": sum(loss * weight for loss, weight in losses) / total if total else None, **scores}

    def measure(self, weights: Tensor) -> tuple[float | None, float | None]:
        found = self.evaluate(weights)
        return found["loss"], found["accuracy"]

    def is_finite(self, weights: Tensor) -> bool:
        """Buffers are left out, since masks hold infinities on purpose."""
        return not self.trains or math.isfinite(weights[self.parameters].sum().item())

    def export(self, weights: Tensor) -> bytes | None:
        return safetensors.torch.save(self.layout.state_dict(weights)) if self.trains else None

    def _global_generators(self) -> list[Any]:
        gpus = torch.cuda.default_generators if self.device.type == "cuda" else ()
        return [torch.default_generator, np.random, random, *gpus]

    def _placed(self, split: Split) -> Split:
        """On the device for good, unless it is behind a Dataset or would take over a quarter of what is free there."""
        if not isinstance(split.inputs, Tensor):
            return split
        is_large = self.device.type == "cuda" and 4 * split.inputs.nbytes > torch.cuda.mem_get_info(self.device)[0]
        device = split.inputs.device if is_large else self.device
        return Split(split.inputs.to(device).contiguous(), split.targets.to(device))

    def _subset(self, split: Split) -> Split:
        """The same examples in every run, so that runs can be compared."""
        if self._measured_samples is None or len(split) <= self._measured_samples:
            return split
        return split.take(np.sort(np.random.RandomState(0).permutation(len(split))[: self._measured_samples]))

    def _frozen_norms(self) -> dict[str, float]:
        frozen = ((name, part) for name, part in self.module.named_parameters() if not part.requires_grad)
        return {name: torch.linalg.vector_norm(part.float()).nan_to_num().item() for name, part in frozen}
