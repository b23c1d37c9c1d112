"""Keeps predictions shaped (n, 1) from broadcasting against targets shaped (n,) in a user's loss or metric.

The function is given its predictions in the shape of the targets. One that was written for the model's own shape, with
`outputs[:, 0]` or `targets[:, None]`, would then fail or broadcast in its turn, so it keeps that shape. Broadcasting
compares every prediction with every target, and shows as a value that does not depend on which goes with which.
"""

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gradwave.training.tasks.losses import scores_of

Function = Callable[[Any, Any], Any]


def differ_in_shape_alone(outputs: Any, targets: Any) -> bool:
    scores = scores_of(outputs)
    are_tensors = isinstance(scores, Tensor) and isinstance(targets, Tensor)
    return are_tensors and scores.numel() == targets.numel() and scores.shape != targets.shape


def call_reshaped(function: Function, outputs: Any, targets: Tensor) -> Any:
    return function(_with_scores(outputs, scores_of(outputs).reshape(targets.shape)), targets)


def takes_reshaped(function: Function, outputs: Any, targets: Tensor) -> bool:
    """Whether to call it through `call_reshaped`. The targets should be in order, and not all alike.

    >>> import torch
    >>> outputs, targets = torch.zeros(3, 1), torch.arange(3.0)
    >>> takes_reshaped(lambda o, t: (o - t).abs().mean(), outputs, targets)
    True
    >>> takes_reshaped(lambda o, t: (o - t[:, None]).abs().mean(), outputs, targets)
    False
    """
    reshaped = _pairs(lambda *both: call_reshaped(function, *both), outputs, targets)
    return reshaped or (reshaped is not None and not _pairs(function, outputs, targets))


def _pairs(function: Function, outputs: Any, targets: Tensor) -> bool | None:
    """Whether good predictions score differently once the targets are reversed. None if the function fails."""
    scores, found = scores_of(outputs), None
    exact = targets.to(scores.dtype).reshape(scores.shape)
    for guess in (0.05 + 0.9 * exact, 2 * exact - 1):  # For two classes, these pass as probabilities and as logits.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            right, reversed_ = (
                float(function(_with_scores(outputs, guess.clone()), order))
                for order in (targets.clone(), targets.flip(0))
            )
            found = found or not (math.isclose(right, reversed_, rel_tol=1e-4, abs_tol=1e-9) or math.isnan(right))
    return found


def _with_scores(outputs: Any, scores: Tensor) -> Any:
    old = scores_of(outputs)
    if type(outputs) in (tuple, list):
        return type(outputs)(scores if part is old else part for part in outputs)
    if type(outputs) is dict:
        return outputs | {"logits": scores}
    return scores if outputs is old else outputs
