"""The default loss, and accuracy."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from gradwave.harness.errors import InputError


def classification_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy; for a single output, the logistic loss `log(1 + exp(-y z))` with y = -1 or +1."""
    if outputs.numel() == targets.numel():
        return functional.binary_cross_entropy_with_logits(outputs.reshape(targets.shape), targets.to(outputs.dtype))
    return functional.cross_entropy(outputs, targets)


def regression_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(outputs.reshape(targets.shape), targets.to(outputs.dtype))


def check_outputs(outputs: Any, targets: Tensor, classes: int | None) -> None:
    """Refuse outputs that the default loss would fail on, or misread."""
    if not isinstance(outputs, Tensor):
        raise InputError(f"task.model: it returns a {type(outputs).__name__}; return a tensor, or give task.loss")
    one_each = outputs.numel() == targets.numel()
    if classes is None:
        fits, wanted = one_each, "one output for each target"
    else:
        fits = classes <= 2 if one_each else outputs.dim() > 1 and outputs.shape[1] >= classes
        wanted = f"one output for each of the {classes} classes"
    if not fits:
        raise InputError(
            f"task.model: its output for {len(targets)} examples is shaped {tuple(outputs.shape)}; "
            f"give it {wanted}, or give task.loss"
        )


def check_value(loss: Any) -> None:
    """Refuse what a user's loss returned, unless it can be differentiated as one number."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        what = f"a tensor shaped {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise InputError(f"task.loss: it returns {what}; return the batch's mean loss, as a tensor of one number")


def count_correct(outputs: Any, targets: Tensor) -> int | None:
    """How many targets the outputs predict, or None if they are not class scores."""
    if not isinstance(outputs, Tensor):
        return None
    if outputs.numel() == targets.numel():
        return int(((outputs.reshape(targets.shape) > 0) == targets).sum())
    for dimension in (1, -1):
        if outputs.dim() > 1 and (predicted := outputs.argmax(dimension)).shape == targets.shape:
            return int((predicted == targets).sum())
    return None
