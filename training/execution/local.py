"""A worker's minibatch training on its own examples."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from gradwave.training.execution.job import Job, Trained
from gradwave.training.execution.optimizers import needs_closure
from gradwave.training.tasks.task import Task


def train_locally(task: Task, job: Job) -> Trained:
    """On the task's own module, with a fresh optimizer. Nothing here waits for a GPU before the last step."""
    recipe, layout, objective = job.recipe, task.layout, task.objective
    if not task.trains or not job.samples:
        return Trained(job.weights, math.nan, [])
    split, proximal_weight = task.training_data, recipe.proximal_weight
    layout.write(job.weights)
    task.module.train()
    anchors = [parameter.detach().clone() for parameter in layout.parameters] if proximal_weight else []
    sample_losses: list[float] = []

    def differentiate(batch: Tensor) -> Tensor:
        for parameter in layout.parameters:
            parameter.grad = None
        outputs, targets = objective.forward(split, batch)
        loss = objective.loss(outputs, targets)
        if recipe.wants_losses:
            sample_losses.extend(objective.each_loss(outputs, targets, len(batch)))
        loss.backward()
        for parameter, anchor in zip(layout.parameters, anchors, strict=False):
            pull = (parameter.detach() - anchor).mul_(proximal_weight)
            parameter.grad = pull if parameter.grad is None else pull.add_(parameter.grad)
        return loss

    def minimized(batch: Tensor) -> Tensor:
        """For optimizers that search along a line, and so need the value that the gradient belongs to."""
        pairs = zip(layout.parameters, anchors, strict=False)
        return differentiate(batch) + proximal_weight / 2 * sum((p.detach() - a).square().sum() for p, a in pairs)

    order, sizes = order_of(task, job)
    losses = []
    with task.drawing("local", *job.draws, by_user=recipe.is_own), task.quick_layout():
        stepper = recipe.optimizer(layout.parameters)
        searches = needs_closure(stepper)
        for batch in torch.from_numpy(order).to(split.targets.device, torch.long).split(list(sizes)):
            if searches:
                loss = stepper.step(functools.partial(minimized, batch))
            else:
                loss = differentiate(batch)
                stepper.step()
            losses.append(loss.detach().reshape(()))
    return Trained(layout.read(), mean_loss(torch.stack(losses).tolist(), sizes), sample_losses)


def mean_loss(losses: Iterable[float], sizes: Iterable[int]) -> float:
    """Over batches of these sizes. One that is all padding has no mean, and does not count."""
    total, seen = 0.0, 0
    for loss, size in zip(losses, sizes, strict=False):
        if not math.isnan(loss):
            total, seen = total + loss * size, seen + size
    return total / seen if seen else math.nan


def order_of(task: Task, job: Job) -> tuple[NDArray[Any], tuple[int, ...]]:
    """The places of the examples in the order of training, shuffled anew for each epoch, and the batches' sizes."""
    shuffler = torch.Generator().manual_seed(task.seeds.integer("shuffle", *job.draws))
    count = len(job.examples)
    orders = [torch.randperm(count, generator=shuffler) for _ in range(0, job.samples, count)]
    order = job.examples[(torch.cat(orders) if len(orders) > 1 else orders[0]).numpy()[: job.samples]]
    return order, _sizes(count, job.samples, job.recipe.batch_size)


@functools.lru_cache(maxsize=256)
def _sizes(count: int, samples: int, batch_size: int) -> tuple[int, ...]:
    return tuple(batch_sizes(count, samples, batch_size))


def batch_sizes(count: int, samples: int, batch_size: int) -> Iterator[int]:
    """Of epochs over `count` examples, until so many samples are seen.

    A lone last example joins the batch before it, since batch normalization fails on one.

    >>> list(batch_sizes(9, 15, 4))
    [4, 5, 4, 2]
    """
    for seen in range(0, samples, count):
        length = min(count, samples - seen)
        starts = range(0, max(1, length - (batch_size > 1)), batch_size)
        yield from (end - start for start, end in itertools.pairwise([*starts, length]))
