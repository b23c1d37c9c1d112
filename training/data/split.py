"""Data as training sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

PADDING = -100
"""The target that torch's losses ignore."""

Encode = Callable[[NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class LazyInputs:
    """Examples that stay behind a user's Dataset until a batch is asked for.

    Attributes:
        read: Gives the inputs and labels at some positions. Both come from one reading of each item, since an
            augmentation may change them together. Labels are an array, unless they have a structure of their own.
        encode: Turns an array of labels into targets.
        is_collated: Whether the user's function makes the batches, so that examples may differ in length.
    """

    read: Callable[[list[int]], tuple[Any, Any]]
    positions: torch.Tensor
    encode: Encode = np.asarray
    is_collated: bool = False

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, indices: torch.Tensor | slice) -> "LazyInputs":
        return replace(self, positions=self.positions[indices])

    def batch(self) -> tuple[Any, Any]:
        inputs, labels = self.read(self.positions.tolist())
        return inputs, torch.from_numpy(self.encode(labels)) if isinstance(labels, np.ndarray) else labels


@dataclass(frozen=True, eq=False)
class Split:
    """Examples held as tensors, or behind a user's Dataset.

    A Dataset's `targets` are those of a first reading, by which the examples are dealt out. Batches bring their own.

    >>> split = Split(torch.zeros(5, 1, 8, 8), torch.arange(5))
    >>> split.input_shape, split.take(torch.tensor([4, 1])).targets
    ((1, 8, 8), tensor([4, 1]))
    """

    inputs: torch.Tensor | LazyInputs
    targets: torch.Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def batch(self, indices: torch.Tensor | slice) -> tuple[Any, torch.Tensor]:
        """Inputs (a tensor, or a tuple or dict of them) and targets. A slice of tensors is not copied."""
        inputs = self.inputs[indices]
        return inputs.batch() if isinstance(inputs, LazyInputs) else (inputs, self.targets[indices])

    def take(self, indices: Any) -> "Split":
        """The examples at a slice or at any array of indices: a contiguous copy, or a view of a Dataset."""
        chosen = torch.arange(len(self))[indices]
        inputs = self.inputs[chosen]
        return Split(inputs.contiguous() if isinstance(inputs, torch.Tensor) else inputs, self.targets[chosen])

    @property
    def writes(self) -> tuple[int, ...]:
        """Grows whenever one of its tensors is changed in place."""
        tensors = (part for part in (self.inputs, self.targets) if isinstance(part, torch.Tensor))
        return tuple(part._version for part in tensors if not part.is_inference())

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one example; of its first tensor, where it has several."""
        inputs = self.batch(slice(1))[0]
        while isinstance(inputs, Mapping | tuple | list):
            inputs = next(iter(inputs.values() if isinstance(inputs, Mapping) else inputs))
        return tuple(getattr(inputs, "shape", ())[1:])


@dataclass(frozen=True, eq=False)
class GivenTargets:
    """How a user's own targets were before they were read as classes: floats, a mask, a column, or -1 and +1.

    Attributes:
        values: What each class number stood for, unless it stood for itself.
        column: The shape of one example's target, where it is a single label.
    """

    dtype: torch.dtype
    values: torch.Tensor | None
    column: tuple[int, ...] | None

    def restore(self, targets: torch.Tensor) -> torch.Tensor:
        given = (targets if self.values is None else self.values.to(targets.device)[targets]).to(self.dtype)
        return given if self.column is None else given.reshape(len(targets), *self.column)


@dataclass(frozen=True)
class Data:
    """A task's examples. Target `i` stands for `class_names[i]`; regression has no names.

    Attributes:
        shares: Each worker's places in `train`, where the partition is a natural one.
        test_shares: Its places in `test`, where any worker has test examples of its own.
        division: What those workers are, in the plural, for messages.
        notes: How the data was read, for the run's notes.
    """

    train: Split
    test: Split | None
    class_names: tuple[str, ...] | None
    given_targets: GivenTargets | None = None
    shares: list[NDArray[Any]] | None = None
    test_shares: list[NDArray[Any]] | None = None
    division: str = ""
    notes: tuple[str, ...] = ()
