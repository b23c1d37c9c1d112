"""The default losses, and how a model's outputs are read."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwave.harness.support.errors import InputError
from gradwave.training.data.split import PADDING

Loss = Callable[[Any, Any], Tensor]


def scores_of(outputs: Any) -> Any:
    """The predictions among what a model returns: its `logits`, or the first of several things but a loss."""
    if isinstance(outputs, Tensor):
        return outputs
    if isinstance(outputs, Mapping):
        return outputs.get("logits", outputs)
    parts = outputs if isinstance(outputs, tuple | list) else ()
    return getattr(outputs, "logits", next(itertools.filterfalse(_is_number, parts), outputs))


def classes_second(scores: Tensor, targets: Tensor) -> Tensor | None:
    """The scores with their classes in dimension 1, if they have one dimension more than the targets.

    Where both readings fit, a sequence's classes are last and an image's second.
    """
    if scores.dim() == targets.dim() + 1:
        last, second = scores.movedim(-1, 1), scores
        for moved in (last, second) if targets.dim() == 2 else (second, last):
            if moved.shape[2:] == targets.shape[1:]:
                return moved
    return None


def classification_loss(outputs: Any, targets: Tensor, reduction: str = "mean", padded: bool = True) -> Tensor:
    """Cross-entropy; for a single output, the logistic loss `log(1 + exp(-y z))` with y = -1 or +1.

    Looking for padding waits for a GPU and cannot be batched, so it is done only if the targets may be `padded`.
    """
    scores = scores_of(outputs)
    if scores.numel() == targets.numel():
        scores = scores.reshape(targets.shape)
        if padded and targets.min() < 0:
            scores, targets = scores[targets != PADDING], targets[targets != PADDING]
        return functional.binary_cross_entropy_with_logits(scores, targets.to(scores.dtype), reduction=reduction)
    moved = None if targets.dim() == 1 else classes_second(scores, targets)
    return functional.cross_entropy(scores if moved is None else moved, targets, reduction=reduction)


def regression_loss(outputs: Any, targets: Tensor, reduction: str = "mean") -> Tensor:
    scores = scores_of(outputs)
    dtype = torch.promote_types(scores.dtype, torch.float32)  # Half precision would round the targets.
    return functional.mse_loss(scores.reshape(targets.shape).to(dtype), targets.to(dtype), reduction=reduction)


def reported_loss(outputs: Any) -> Tensor | None:
    """The loss among what a model returns: its `loss`, or the first single number."""
    loss = outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", None)
    parts = outputs if isinstance(outputs, tuple | list) else (outputs,)
    return loss if isinstance(loss, Tensor) else next(filter(_is_number, parts), None)


def _is_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0


def check_outputs(outputs: Any, targets: Any, classes: int | None) -> None:
    """Refuse outputs that the default loss would fail on, or misread."""
    scores = scores_of(outputs)
    if not isinstance(scores, Tensor):
        raise InputError(f"task.model: it returns a {type(outputs).__name__}; return a tensor, or give task.loss")
    if not isinstance(targets, Tensor):
        raise InputError(f"task.loss: the targets come as a {type(targets).__name__}; give a loss that reads them")
    one_each = scores.numel() == targets.numel()
    if classes is None:
        fits, wanted = one_each, "one output for each target"
    else:
        moved = classes_second(scores, targets)
        fits = classes <= 2 if one_each else moved is not None and moved.shape[1] >= classes
        wanted = f"one output for each of the {classes} classes"
    if not fits:
        raise InputError(
            f"task.model: its output for {len(targets)} examples is shaped {tuple(scores.shape)}; "
            f"give it {wanted}, or give task.loss"
        )


def check_value(loss: Any) -> None:
    """Refuse what a user's loss returned, unless it can be differentiated as one number."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        what = f"a tensor shaped {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise InputError(f"task.loss: it returns {what}; return the batch's mean loss, as a tensor of one number")
