"""Accepts the data sets that users build in Python."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    default_collate,
)

from gradwave.harness.support.errors import InputError, suggest
from gradwave.training.data.columns import read_tables
from gradwave.training.data.pieces import Piece, joined, pool, pool_tensors
from gradwave.training.data.source import DEFAULT_LABEL, Columns, Examples, Source, refuse_label, require_finite
from gradwave.training.data.split import LazyInputs
from gradwave.training.data.table import Table

LABEL_KEYS = (DEFAULT_LABEL, "labels", "target", "targets", "y")

_OWNER_KIND = "data sets"
_PAD = "or give task.collate, a function that pads them into a batch"

Collate = Callable[[list[Any]], Any]


def read_object(source: Any, columns: Columns, collate: Collate | None = None, natural: bool = False) -> Source:
    """
    Args:
        natural: Whether a list holds a data set for each worker, as a dict of them always does.
    """
    pieces, label = _pieces(source, natural), columns.label
    if any(_frame_of(piece.content) is not None for piece in pieces):
        refuse_collate(collate)
        return _tables(pieces, columns)
    columns.refuse("this data set")
    if any(piece.owner is not None for piece in pieces):
        return _pooled(pieces, label, collate)
    parts = [_examples(piece.content, label, collate) for piece in pieces]
    if collate and len({part.labels.shape[1:] for part in parts}) > 1:
        parts = [replace(part, labels=_extremes(part.labels)) for part in parts]
    return Source(parts[0], parts[1] if len(parts) > 1 else None, own_tensors=True)


def refuse_collate(collate: Collate | None) -> None:
    if collate:
        raise InputError("task.collate: only your own Dataset or tensors have items to collate; remove the setting")


def _pieces(source: Any, natural: bool) -> list[Piece]:
    """The training data first. It, and the test data, may each be one data set or one for each worker."""

    def by_worker(value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping) and not {"train", "test"} & set(value):
            return {str(name): own for name, own in value.items()}
        is_list = natural and isinstance(value, list) and not _is_inputs_and_targets(value)
        return {f"item {index}": own for index, own in enumerate(value)} if is_list else {}

    pieces = []
    for is_test, part in enumerate((source, None) if by_worker(source) else _train_and_test(source)):
        workers = by_worker(part)
        for name, own in workers.items():
            if not _is_frame(own) and hasattr(own, "__array__"):
                raise InputError(
                    "task.dataset: a dict needs the key 'train' and may have 'test', or else holds a data set for "
                    f"each worker; but {name!r} is a lone {type(own).__name__}"
                )
            train, test = _train_and_test(own)
            pieces += [Piece(train, name, bool(is_test)), *([] if test is None else [Piece(test, name, True)])]
        if not workers and not (is_test and part is None):
            pieces.append(Piece(part, None, bool(is_test)))
    return pieces


def _tables(pieces: list[Piece], columns: Columns) -> Source:
    paired = {_is_pair(piece.content) for piece in pieces}
    if len(paired) > 1 or any(_frame_of(piece.content) is None for piece in pieces):
        raise InputError("task.dataset: give all its parts alike, as DataFrames or as pairs of a DataFrame and targets")
    tables = []
    for piece in pieces:
        origin = "the " + ("test " if piece.is_test else "") + "DataFrame"
        origin += f" of {piece.owner!r}" if piece.owner else ""
        tables.append(piece._replace(content=Table.from_frame(_frame_of(piece.content), origin)))
    labels = None
    if True in paired:
        refuse_label(columns.label, "a pair of inputs and targets")
        given = [Examples(torch.empty(len(frame)), _labels(targets)) for frame, targets in (p.content for p in pieces)]
        labels = joined(given).labels
    return read_tables(tables, columns, labels, owner_kind=_OWNER_KIND)


def _pooled(pieces: list[Piece], label: str | int | None, collate: Collate | None) -> Source:
    """As one tensor where all are tensors; otherwise as one Dataset, so that a batch may span several."""
    defaults = {"own_tensors": True, "owner_kind": _OWNER_KIND}
    if all(_tensor_pair(piece.content, collate) for piece in pieces):
        parts = [piece._replace(content=_examples(piece.content, label, collate)) for piece in pieces]
        return pool_tensors(parts, **defaults)
    datasets = [_as_dataset(piece.content) for piece in pieces]
    examples = _examples(ConcatDataset(datasets), label, collate)
    return pool(examples, pieces, list(map(len, datasets)), **defaults)


def _train_and_test(source: Any) -> tuple[Any, Any]:
    if isinstance(source, Mapping):
        if "train" not in source or not set(source) <= {"train", "test"}:
            raise InputError(f"task.dataset: a dict needs the key 'train' and may have 'test', not {list(source)}")
        return source["train"], source.get("test")
    if _is_pair(source) and not _is_inputs_and_targets(source):
        return source[0], source[1]
    return source, None


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_frame(value: Any) -> bool:
    # Whoever made a DataFrame has imported pandas; nobody else should wait for it.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _frame_of(part: Any) -> Any:
    inputs = part[0] if _is_pair(part) else part
    return inputs if _is_frame(inputs) else None


def _is_inputs_and_targets(value: Any) -> bool:
    if not _is_pair(value):
        return False
    inputs, targets = value
    if _is_frame(targets):
        return not _is_frame(inputs) or not set(inputs) & set(targets)
    if isinstance(targets, list | tuple):
        return all(np.isscalar(target) for target in targets)
    return hasattr(targets, "__array__")


def _examples(part: Any, label: str | int | None, collate: Collate | None) -> Examples:
    if pair := _tensor_pair(part, collate):
        refuse_label(label, "a pair of inputs and targets")
        return Examples(_inputs(pair[0]), _labels(pair[1]))
    dataset = _as_dataset(part)
    items = _Items(dataset, label, collate)
    return Examples(
        LazyInputs(items.batch, torch.arange(len(dataset)), is_collated=bool(collate)), items.first_labels()
    )


def _tensor_pair(part: Any, collate: Collate | None) -> Any:
    """The inputs and targets, where each is one array and nothing has to be called for a batch."""
    pair = part if _is_inputs_and_targets(part) else _plain_tensors(part)
    return None if collate or pair is None or isinstance(pair[0], Mapping | tuple) else pair


def _as_dataset(part: Any) -> Any:
    if _is_inputs_and_targets(part):
        inputs, targets = part
        try:
            if isinstance(inputs, Mapping | tuple):
                inputs = StackDataset(**inputs) if isinstance(inputs, Mapping) else StackDataset(*inputs)
            labels: Any = targets if isinstance(targets, torch.Tensor) else _labels(targets)
            return StackDataset(inputs, labels)
        except (TypeError, ValueError) as error:
            raise InputError(f"task.dataset: the inputs and targets must all be of one length ({error})") from error
    if isinstance(part, DataLoader):
        raise InputError("task.dataset: give the DataLoader's .dataset, and its collate_fn as task.collate")
    indexable = hasattr(part, "__len__") and hasattr(part, "__getitem__")
    if not indexable or isinstance(part, IterableDataset | type | str):
        raise InputError(
            f"task.dataset: cannot use a {type(part).__name__}; give a Dataset with __len__ and "
            "__getitem__, a pair (inputs, targets), a DataFrame, or a pair (train, test) of those"
        )
    return part


def _plain_tensors(dataset: Any) -> tuple[torch.Tensor, ...] | None:
    # Exact types, since a subclass may transform what it returns.
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        return dataset.tensors
    if type(dataset) is Subset and (tensors := _plain_tensors(dataset.dataset)):
        indices = torch.as_tensor(dataset.indices, dtype=torch.int64)
        return tuple(tensor[indices] for tensor in tensors)
    return None


def _inputs(value: Any) -> torch.Tensor:
    try:
        if hasattr(value, "toarray"):
            value = value.toarray()
        if hasattr(value, "__array__") and not isinstance(value, torch.Tensor):
            value = np.require(value, requirements=["C", "W"])
        inputs: torch.Tensor = torch.atleast_1d(torch.as_tensor(value).detach().cpu().to_dense())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"task.dataset: the inputs must be numbers of one shape ({error}); {_PAD}") from error
    require_finite(inputs, "it")
    return inputs


def _labels(value: Any) -> NDArray[Any]:
    try:
        labels = np.array(_without_torch(value), ndmin=1)
        if labels.dtype.kind == "O":
            items = labels.tolist()
            if len({isinstance(item, str) for item in items}) > 1:
                raise ValueError("some are text, and some missing or not text")
            labels = np.array(items)
        if labels.dtype.kind not in "biufU":
            raise ValueError(f"they are of type {labels.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(f"task.dataset: the targets must be numbers or text, of one shape ({error})") from error
    # Python's floats state no precision, so they get torch's, as inputs do.
    plain_floats = isinstance(value, list | tuple) and all(type(item) is float for item in value)
    return labels.astype(np.float32) if plain_floats else labels


def _without_torch(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


@dataclass(frozen=True)
class _Items:
    """Parts the items of a map-style data set, or the batches that `collate` makes of them, into inputs and labels."""

    dataset: Any
    label: str | int | None
    collate: Collate | None

    def batch(self, positions: list[int]) -> tuple[Any, Any]:
        items = [self.dataset[position] for position in positions]
        if self.collate:
            inputs, targets = self._parted(self.collate(items))
            return inputs, targets if _is_structured(targets) else _labels(targets)
        inputs, targets = map(list, zip(*map(self._parted, items), strict=True))
        if _is_structured(targets[0]):
            return _stacked(inputs), _stacked(targets)
        return _stacked(inputs), _labels([_without_torch(target) for target in targets])

    def first_labels(self) -> NDArray[Any]:
        """One row for each item. A `targets` attribute would be quicker, but need not be what the items hold."""
        labels = []
        for position in range(len(self.dataset)):
            target = self.batch([position])[1] if self.collate else self._parted(self.dataset[position])[1]
            if _is_structured(target):
                return np.zeros((len(self.dataset), 2), np.float32)  # Read as quantities, which have no classes.
            labels.append(_without_torch(target[0] if self.collate and len(target) == 1 else target))
        if len({np.shape(label) for label in labels}) <= 1:
            return _labels(labels)
        if not self.collate:
            raise InputError(f"task.dataset: its targets differ in shape; give them all one shape, {_PAD}")
        return _extremes(labels)

    def _parted(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, Mapping):
            key = next((key for key in LABEL_KEYS if key in item), None) if self.label is None else self.label
            if key not in item:
                wanted = DEFAULT_LABEL if key is None else str(key)
                fix = suggest(wanted, map(str, item))
                raise InputError(f"task.label: the examples have no key {wanted!r}; {fix}")
            inputs = {name: value for name, value in item.items() if name != key}
            return next(iter(inputs.values())) if len(inputs) == 1 else inputs, item[key]
        if not isinstance(item, tuple | list) or len(item) < 2:
            what = "task.collate: each batch" if self.collate else "task.dataset: each example"
            raise InputError(f"{what} must be (inputs, target) or a dict, but one is a lone {type(item).__name__}")
        refuse_label(self.label, "a Dataset of tuples")
        return item[0] if len(item) == 2 else tuple(item[:-1]), item[-1]


def _is_structured(target: Any) -> bool:
    """Whether it is a dict, or holds several tensors or dicts. Only a user's own loss can read such a target."""
    parts = target if isinstance(target, list | tuple) else ()
    return isinstance(target, Mapping) or any(isinstance(part, Mapping) or getattr(part, "ndim", 0) for part in parts)


def _extremes(labels: Any) -> NDArray[Any]:
    """Each example's least and greatest label, which stand in for labels that differ in shape."""
    return np.array([(np.min(own), np.max(own)) if np.size(own) else np.zeros(2, own.dtype) for own in labels])


def _stacked(examples: list[Any]) -> Any:
    try:
        batch = default_collate(examples)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"task.dataset: its examples cannot be stacked into a batch ({error}); give tensors of one shape, {_PAD}"
        ) from error
    return tuple(batch) if isinstance(batch, list) else batch
