"""Loss, accuracy and a user's own metrics over many examples, taken a batch at a time."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwave.harness.support.errors import InputError
from gradwave.training.data import Data, Split
from gradwave.training.tasks.losses import classes_second, scores_of
from gradwave.training.tasks.objective import Objective, placed

Metric = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class ClassTargets:
    """How a data set's targets name classes, as far as one batch cannot show it.

    Attributes:
        signs: They are -1 and +1. Otherwise a negative one is padding.
        one_hot: Each example has one 1 among 0s, so the largest output is the prediction.
    """

    signs: bool
    one_hot: bool

    @classmethod
    def of(cls, data: Data, may_be_floats: bool) -> "ClassTargets | None":
        """None for quantities. With `may_be_floats`, floats that are all 0 or 1 are yes-or-no labels."""
        targets = data.train.targets
        is_binary = bool(((targets == 0) | (targets == 1)).all() and targets.any())
        if data.class_names is None and not (may_be_floats and is_binary):
            return None
        one_hot = is_binary and targets.dim() == 2 and targets.shape[1] > 1 and bool((targets.sum(1) == 1).all())
        return cls(bool((targets.abs() == 1).all()), one_hot)


class Accuracy:
    """The share of the targets that were predicted, padding left out."""

    def __init__(self, classes: ClassTargets, objective: Objective) -> None:
        self._classes, self._objective = classes, objective
        self._counted, self._are_scores = 0, True
        # Single outputs that all lie between 0 and 1 may be probabilities. Only the last batch settles that.
        self._right = {0.0: 0, 0.5: 0}
        self._are_probabilities = objective.own_loss is not None

    def add(self, outputs: Any, targets: Any) -> None:
        scores, targets = self._objective.aligned(outputs, targets)
        if not isinstance(scores, Tensor) or not isinstance(targets, Tensor):
            self._are_scores = False
            return
        if self._classes.one_hot and scores.shape == targets.shape:
            targets = targets.argmax(1)
        counted = (targets != self._objective.ignored) & ((targets >= 0) | self._classes.signs)
        if scores.numel() == targets.numel():
            scores, targets = scores.reshape(targets.shape)[counted], targets[counted]
            self._are_scores &= bool((targets <= 1).all())
            self._are_probabilities &= bool(((scores >= 0) & (scores <= 1)).all())
            for threshold in self._right:
                self._right[threshold] += int(((scores > threshold) == (targets > 0)).sum())
        elif (moved := classes_second(scores, targets)) is not None:
            if targets.dim() > 1:
                counted &= targets < moved.shape[1]  # Such as 255, the void of a segmentation mask.
            self._are_probabilities = False
            self._right[0.0] += int(((moved.argmax(1) == targets) & counted).sum())
        else:
            self._are_scores = False
        self._counted += int(counted.sum())

    def share(self) -> float | None:
        right = self._right[0.5 if self._are_probabilities else 0.0]
        return right / self._counted if self._are_scores and self._counted else None


@dataclass(frozen=True)
class Measurer:
    """Measures the objective's module as it stands."""

    objective: Objective
    batch_size: int
    classes: ClassTargets | None
    metrics: Mapping[str, Metric]

    def losses(self, split: Split, batches: Iterable[slice]) -> list[tuple[float, float]]:
        """Each batch's loss, and what it counts for. One that is all padding is left out."""
        found = []
        for batch in batches:
            outputs, targets = self.objective.forward(split, batch)
            if weight := self.objective.weight(targets, batch.stop - batch.start):
                found.append((self.objective.loss(outputs, targets).item(), weight))
        return found

    def scores(self, split: Split | None) -> dict[str, float | None]:
        """The accuracy and each metric."""
        if split is None or not len(split) or not (self.classes or self.metrics):
            return dict.fromkeys(["accuracy", *self.metrics])
        objective, kept = self.objective, []
        accuracy = Accuracy(self.classes, objective) if self.classes else None
        for chunk in chunks(len(split), self.batch_size):
            outputs, targets = objective.forward(split, chunk)
            if accuracy:
                accuracy.add(outputs, targets)
            if self.metrics:
                kept.append(placed((scores_of(outputs), objective.as_given(targets)), torch.device("cpu"), None))
        found = {"accuracy": accuracy.share() if accuracy else None}
        for name, metric in self.metrics.items():
            # Joined for each, since a metric may change what it is given.
            outputs, targets = zip(*kept, strict=True)
            found[name] = _number(name, metric(_joined(outputs, 0), _joined(targets, objective.ignored)))
        return found


def chunks(count: int, most: int) -> Iterator[slice]:
    """Slices of nearly one size, since batch normalization fails on a lone example."""
    pieces = math.ceil(count / most)
    return (slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces))


def _joined(batches: tuple[Any, ...], padding: int) -> Any:
    """As one batch. Tensors are padded to the largest.

    >>> _joined((torch.tensor([[1, 2]]), torch.tensor([[3]])), -100).tolist()
    [[1, 2], [3, -100]]
    """
    first = batches[0]
    if isinstance(first, Mapping):
        return {name: _joined(tuple(batch[name] for batch in batches), padding) for name in first}
    if isinstance(first, tuple):
        return tuple(_joined(parts, padding) for parts in zip(*batches, strict=True))
    if not isinstance(first, Tensor):
        return list(itertools.chain(*batches)) if isinstance(first, list) else list(batches)
    largest = [max(sizes) for sizes in zip(*(batch.shape[1:] for batch in batches), strict=True)]

    def padded(batch: Tensor) -> Tensor:
        lacking = [most - size for most, size in zip(largest, batch.shape[1:], strict=True)]
        edges = [edge for lack in reversed(lacking) for edge in (0, lack)]
        return functional.pad(batch, edges, value=padding) if any(lacking) else torch.atleast_1d(batch)

    return torch.cat([padded(batch) for batch in batches])


def _number(name: str, value: Any) -> float:
    number = value.item() if hasattr(value, "item") and math.prod(value.shape) == 1 else value
    if not isinstance(number, numbers.Real):
        raise InputError(f"task.metrics.{name}: it returns a {type(value).__name__}; return one number")
    return float(number)
