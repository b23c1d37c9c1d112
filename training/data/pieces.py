"""Pools data that comes in pieces, such as a file for each worker, and remembers who holds what."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gradwave.harness.support.errors import InputError
from gradwave.training.data.source import NOBODY, Examples, Source


class Piece(NamedTuple):
    """A table, a Dataset or some examples, with the name of the worker that holds them, if one does."""

    content: Any
    owner: str | None = None
    is_test: bool = False


def pool(examples: Examples, pieces: Sequence[Piece], sizes: Sequence[int], **defaults: Any) -> Source:
    """The source whose examples are those of the pieces, one after another. Owners that they have already stay."""
    names = dict.fromkeys(piece.owner for piece in pieces if piece.owner is not None and not piece.is_test)
    if names and examples.owners is None:
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
        owners = np.repeat([numbers.get(piece.owner, NOBODY) for piece in pieces], sizes)
        examples, defaults = replace(examples, owners=owners), defaults | {"owner_names": tuple(names)}
    is_test = np.repeat([piece.is_test for piece in pieces], sizes)
    test = examples.take(np.flatnonzero(is_test)) if is_test.any() else None
    return Source(examples.take(np.flatnonzero(~is_test)), test, **defaults)


def pool_tensors(pieces: Sequence[Piece], **defaults: Any) -> Source:
    """For pieces that each hold `Examples` as tensors."""
    parts = [piece.content for piece in pieces]
    return pool(joined(parts), pieces, list(map(len, parts)), **defaults)


def joined(parts: Sequence[Any]) -> Examples:
    """Of examples that are held as tensors."""
    parts = [part for part in parts if len(part)] or parts[:1]
    forms = [(part.inputs.shape[1:], part.labels.shape[1:], part.labels.dtype.kind == "U") for part in parts]
    if other := next((form for form in forms if form != forms[0]), None):
        first, second = (
            f"inputs shaped {tuple(inputs)} and {'text' if text else 'numeric'} targets shaped {labels}"
            for inputs, labels, text in (forms[0], other)
        )
        raise InputError(f"task.dataset: one part has {first}, and another {second}; give them all alike")
    inputs = torch.cat([part.inputs for part in parts]) if len(parts) > 1 else parts[0].inputs
    return Examples(inputs, np.concatenate([part.labels for part in parts]))
