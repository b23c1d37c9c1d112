"""From a task's settings to its data."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from gradwave.harness.support.errors import InputError
from gradwave.training.data.built_in import read_built_in
from gradwave.training.data.download import BUILT_IN
from gradwave.training.data.files import read_files
from gradwave.training.data.holdout import divide
from gradwave.training.data.labels import encode_labels, given_targets
from gradwave.training.data.objects import Collate, read_object, refuse_collate
from gradwave.training.data.owners import natural_shares, with_indices
from gradwave.training.data.scaling import fill_gaps, scale_features
from gradwave.training.data.source import Columns, Examples, Source, refuse_label
from gradwave.training.data.split import Data, Split


def load_data(
    source: str | object,
    *,
    classes: Sequence[int | str] | None = None,
    label: str | int | None = None,
    samples: int | None = None,
    test_fraction: float | None = None,
    scale: str | None = None,
    regression: bool | None = None,
    collate: Collate | None = None,
    drop: Sequence[str | int] = (),
    categorical: Sequence[str | int] = (),
    missing: str = "refuse",
    natural: Mapping[str, Any] | bool | None = False,
) -> Data:
    """Loads a built-in data set, a file or a user's object. docs/training/data.md gives the defaults of each.

    Args:
        classes: The classes to keep, which become targets 0, 1, ... in this order.
        label: The label's column, by name or by position from 0.
        samples: The size of a fixed random subset of the training examples.
        test_fraction: The share held out, where the source has no test set.
        scale: "none", "standard" or "max".
        regression: Overrides the guess from the labels.
        collate: Makes a batch of a list of a Dataset's items.
        drop: A table's columns to leave out.
        categorical: Those to encode, with a feature for each value.
        missing: "refuse", "drop" or "mean".
        natural: Who holds the examples: `{"column": ...}`, `{"indices": ...}`, or True for the data's own division.
            False pools that division, and None refuses data that has one.

    >>> data = load_data("digits", classes=[3, 8], samples=100)
    >>> len(data.train), data.train.input_shape, data.class_names
    (100, (1, 8, 8), ('3', '8'))
    """
    by = natural if isinstance(natural, Mapping) else {}
    columns = Columns(label, drop, categorical, missing, by.get("column"))
    given = _read(source, columns, collate, natural is True)
    if "indices" in by:
        given = with_indices(given, by["indices"])
    division = f"{len(given.owner_names):,} {given.owner_kind}"
    if natural is None and given.owner_names:
        raise InputError(
            f'task.partition: the data comes as {division}; set "natural" for a worker each, or "iid" to pool them'
        )
    found, class_names = encode_labels(given, classes, regression)
    train, test = divide(found, test_fraction, samples)
    splits = [_split(part, found.white) for part in (train, test) if part is not None]
    splits = scale_features(fill_gaps(splits) if missing == "mean" else splits, found.scale if scale is None else scale)
    shares, test_shares, workers = natural_shares(found, train, test) if natural else (None, None, "")
    if given.owner_names and not natural:
        workers = f"The examples of the {division} are pooled, and task.partition deals them out anew."
    notes = []
    if said := f"{given.account} {workers}".strip():
        targets = "quantities" if class_names is None else f"{len(class_names)} classes"
        notes = [f"Data: {len(train):,} training and {len(test or ()):,} test examples, of {targets}. {said}"]
    return Data(
        splits[0],
        None if test is None else splits[1],
        class_names,
        given_targets(given, class_names, classes is not None),
        shares,
        test_shares,
        given.owner_kind if natural else "",
        tuple(notes),
    )


def _read(source: object, columns: Columns, collate: Collate | None, natural: bool) -> Source:
    if not isinstance(source, str | os.PathLike):
        return read_object(source, columns, collate, natural)
    refuse_collate(collate)
    if not isinstance(source, str) or source not in BUILT_IN:
        return read_files(Path(source), columns)
    refuse_label(columns.label, source)
    columns.refuse(source)
    return read_built_in(source)


def _split(examples: Examples, white: int | None) -> Split:
    inputs = examples.inputs
    if white and isinstance(inputs, torch.Tensor):
        inputs = inputs.float().div_(white)
    return Split(inputs, torch.from_numpy(examples.labels))
