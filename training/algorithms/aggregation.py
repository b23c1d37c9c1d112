"""How a server combines updates: their mean, a robust statistic of each coordinate, or the user's own rule."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gradwave.harness.settings.algorithms.aggregation import AggregationSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

_VALUES_SORTED_AT_ONCE = 2**22


@dataclass(frozen=True)
class Update:
    """A worker's gradient or change of weights, as the server reads it.

    Attributes:
        samples: Its weight in a mean.
        loss: The worker's loss, which travels beside the values.
        arrived: After a partial delivery, which values came through. The others are 0.
    """

    values: Tensor
    samples: int
    loss: float
    arrived: Tensor | None = None


Aggregate = Callable[[Iterable[Update]], Tensor]


def build_aggregate(settings: AggregationSettings, like: Tensor) -> Aggregate:
    """The rule of `algorithm.aggregation`, for updates that are shaped `like` this vector."""
    choice = settings.aggregation
    if choice == "mean" or not len(like):
        return functools.partial(mean, like)
    if isinstance(choice, Reference):
        return functools.partial(_own, choice.load_function("algorithm.aggregation", "aggregate"), like)
    return functools.partial(trimmed_mean, 0.5 if choice == "median" else settings.trim_fraction, like)


def is_built_in(aggregate: Aggregate) -> bool:
    """Whether its result follows from the updates and the settings alone."""
    return isinstance(aggregate, functools.partial) and aggregate.func in (mean, trimmed_mean)


def mean(like: Tensor, updates: Iterable[Update]) -> Tensor:
    """Weighted by samples. Each value is averaged over the updates that delivered it, or else is 0."""
    total, samples, partial_samples = torch.zeros_like(like), 0, None
    for update in updates:
        total.add_(update.values, alpha=update.samples)
        if update.arrived is None:
            samples += update.samples
        else:
            partial_samples = update.samples * update.arrived + (0 if partial_samples is None else partial_samples)
    return total.div_(max(1, samples) if partial_samples is None else (partial_samples + samples).clamp(min=1))


def trimmed_mean(fraction: float, like: Tensor, updates: Iterable[Update]) -> Tensor:
    """Of each coordinate, over the updates that delivered it (Yin et al., 2018, Definitions 1 and 2).

    One or two values always stay, so a fraction of a half gives the median. A NaN counts as the largest value.
    """
    rows = []
    for update in updates:
        values = update.values.nan_to_num(math.inf, math.inf, -math.inf)
        rows.append(values if update.arrived is None else values.where(update.arrived, math.nan))
    result = torch.zeros_like(like)
    if not rows:
        return result
    ranks, width = torch.arange(len(rows), device=like.device), max(1, _VALUES_SORTED_AT_ONCE // len(rows))
    for start in range(0, len(like), width):
        part = slice(start, start + width)
        ordered = torch.stack([row[part] for row in rows], dim=1).sort().values  # The missing ones come last.
        count = (~ordered.isnan()).sum(1, keepdim=True)
        cut = torch.minimum((count.double() * fraction + 1e-9).long(), (count - 1) // 2).clamp(min=0)
        kept = (ranks >= cut) & (ranks < count - cut)
        result[part] = ordered.where(kept, 0).sum(1) / kept.sum(1).clamp(min=1)
    return result


def _own(rule: Callable[[list[Update]], Any], like: Tensor, updates: Iterable[Update]) -> Tensor:
    copies = [replace(update, values=update.values.clone()) for update in updates]  # It may change them in place.
    result = rule(copies) if copies else torch.zeros_like(like)
    if not isinstance(result, Tensor) or result.shape != like.shape:
        got = f"the shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(f"algorithm.aggregation: it returns {got}; return one tensor, shaped like an update's values")
    return result.detach().to(like, copy=True)
