"""A worker's minibatch training on its own examples."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from gradwave.training.data import Split
from gradwave.training.execution.optimizers import MakeOptimizer, needs_closure
from gradwave.training.tasks.task import Task

__all__ = ["MakeOptimizer", "batches", "train_locally"]


def train_locally(
    task: Task,
    split: Split,
    weights: Tensor,
    *,
    optimizer: MakeOptimizer,
    epochs: int,
    batch_size: int,
    draws: tuple[int, ...],
    proximal_weight: float = 0.0,
    max_samples: int | None = None,
    sample_losses: list[float] | None = None,
) -> tuple[float, Tensor]:
    """Train from `weights` with a fresh optimizer. Returns the mean loss of the samples seen, and the new weights.

    Args:
        draws: Seeds the shuffling and dropout, so that they do not depend on the order of computing.
        proximal_weight: FedProx's mu: adds mu / 2 times the squared distance from `weights` to what is minimized.
        max_samples: Stop after exactly this many samples, over all epochs.
        sample_losses: A list that gains the loss of each sample seen.
    """
    if not task.trains or not len(split) or max_samples == 0:
        return float("nan"), weights
    layout = task.layout
    layout.write(weights)
    task.module.train()
    stepper = optimizer(layout.parameters)
    anchors = [parameter.detach().clone() for parameter in layout.parameters] if proximal_weight else []
    shuffler = torch.Generator().manual_seed(task.seeds.integer("shuffle", *draws))

    def differentiate(batch: Tensor) -> Tensor:
        for parameter in layout.parameters:
            parameter.grad = None
        outputs, targets = task.objective.forward(split, batch)
        loss = task.objective.loss(outputs, targets)
        if sample_losses is not None:
            sample_losses.extend(task.objective.each_loss(outputs, targets, len(batch)))
        loss.backward()
        for parameter, anchor in zip(layout.parameters, anchors, strict=False):
            pull = (parameter.detach() - anchor).mul_(proximal_weight)
            parameter.grad = pull if parameter.grad is None else pull.add_(parameter.grad)
        return loss

    def objective(batch: Tensor) -> Tensor:
        """For optimizers that search along a line, and so need the value that the gradient belongs to."""
        pairs = zip(layout.parameters, anchors, strict=False)
        return differentiate(batch) + proximal_weight / 2 * sum((p.detach() - a).square().sum() for p, a in pairs)

    total, seen, searches = 0.0, 0, needs_closure(stepper)
    with task.drawing("local", *draws):
        for batch in batches(len(split), epochs, batch_size, shuffler, max_samples):
            if searches:
                loss = stepper.step(functools.partial(objective, batch))
            else:
                loss = differentiate(batch)
                stepper.step()
            if not math.isnan(value := loss.item()):  # A batch that is all padding has no mean.
                total, seen = total + value * len(batch), seen + len(batch)
    return total / seen if seen else math.nan, layout.read()


def batches(
    count: int, epochs: int, batch_size: int, shuffler: torch.Generator, max_samples: int | None = None
) -> Iterator[Tensor]:
    """Example numbers, shuffled anew for each epoch.

    A lone last example joins the batch before it, since batch normalization fails on one.

    >>> [len(batch) for batch in batches(9, 2, 4, torch.Generator(), max_samples=15)]
    [4, 5, 4, 2]
    """
    left = count * epochs if max_samples is None else min(max_samples, count * epochs)
    while left:
        order = torch.randperm(count, generator=shuffler)[:left]
        left -= len(order)
        starts = range(0, max(1, len(order) - (batch_size > 1)), batch_size)
        yield from (order[start:end] for start, end in itertools.pairwise([*starts, len(order)]))
