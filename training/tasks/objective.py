"""How a batch goes through a model to its loss."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gradwave.harness.support.errors import InputError
from gradwave.training.data.split import PADDING, GivenTargets, Split
from gradwave.training.tasks import losses, shapes


@dataclass
class Objective:
    """A module and its loss. For a user's own, `trial.py` finds out the rest.

    Attributes:
        own_loss: The user's, if they gave one.
        is_own: Whether any of it, the data set included, is the user's code.
        input_dtype: What floats among the inputs become. With None they stay as they are.
        target_dtype: The same, for the targets that the user's code is given.
        label_argument: If set, the module is given the targets under this name, and returns the loss itself.
        shifts: Whether the output at each place of a sequence predicts the target at the next.
        reshapes: Whether the user's loss is given the predictions in the shape of the targets.
        output_numbers: The output that stands for each class, where that is not the class's own number.
        example_bytes: Of one example and its outputs.
    """

    module: nn.Module
    device: torch.device
    default_loss: Callable[..., Tensor]
    own_loss: losses.Loss | None = None
    given_targets: GivenTargets | None = None
    is_own: bool = False
    input_dtype: torch.dtype | None = None
    target_dtype: torch.dtype | None = None
    label_argument: str | None = None
    shifts: bool = False
    reshapes: bool = False
    output_numbers: Tensor | None = None
    example_bytes: int = 1

    @property
    def ignored(self) -> int:
        """The target that marks padding."""
        return getattr(self.own_loss, "ignore_index", PADDING)

    def forward(self, split: Split, indices: Tensor | slice) -> tuple[Any, Any]:
        """The module's outputs for some examples, and their targets."""
        if self.is_own and isinstance(indices, slice):
            # A copy, as a DataLoader would make: the user's code may change its inputs in place.
            indices = torch.arange(*indices.indices(len(split)))
        inputs, targets = split.batch(indices)
        inputs, targets = placed(inputs, self.device, self.input_dtype), placed(targets, self.device, None)
        named = {self.label_argument: self.as_given(targets)} if self.label_argument else {}
        if isinstance(indices, Tensor) and len(indices) == 1 and self.module.training:
            with _sparing_batch_norms(self.module):
                return call_module(self.module, inputs, named), targets
        return call_module(self.module, inputs, named), targets

    def loss(self, outputs: Any, targets: Any) -> Tensor:
        """The mean over the batch."""
        if self.own_loss is not None:
            own = functools.partial(shapes.call_reshaped, self.own_loss) if self.reshapes else self.own_loss
            return own(outputs, self.as_given(targets))
        if not self.label_argument:
            return self.default_loss(*self.aligned(outputs, targets))
        if (loss := losses.reported_loss(outputs)) is None:
            raise InputError(
                f"task.loss: the model was given `{self.label_argument}`, but returned no loss; "
                "return it under the key `loss`, or give a function as task.loss"
            )
        return loss

    @torch.no_grad()
    def each_loss(self, outputs: Any, targets: Any, count: int) -> list[float]:
        """Of each example. Where the outputs cannot be taken apart, each has the batch's mean."""
        rows = outputs if self.own_loss is not None else losses.scores_of(outputs)
        if self.label_argument or not all(isinstance(part, Tensor) and len(part) == count for part in (rows, targets)):
            found = [self.loss(outputs, targets).item()] * count
        elif self.own_loss is None and targets.dim() == 1 and self.weight(targets, count) == count:
            found = self.default_loss(rows, targets, "none").tolist()
        else:
            found = [self.loss(*pair).item() for pair in zip(rows.split(1), targets.split(1), strict=True)]
        return [loss for loss in found if not math.isnan(loss)]

    def weight(self, targets: Any, count: int) -> float:
        """What a batch of so many examples counts for in a mean over several: as in torch, padding does not."""
        if not isinstance(targets, Tensor):
            return count
        if targets.is_floating_point():
            return targets.numel()
        targets = self._predicted(targets)
        counted = targets != self.ignored
        if isinstance(self.own_loss, nn.CrossEntropyLoss | nn.NLLLoss) and self.own_loss.weight is not None:
            return self.own_loss.weight[targets[counted]].sum().item()
        return int(counted.sum())

    def aligned(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """The predictions, and the target that each is for."""
        scores = losses.scores_of(outputs)
        return scores[:, :-1] if self.shifts else scores, self._predicted(targets)

    def _predicted(self, targets: Any) -> Any:
        if self.output_numbers is not None:
            return self.output_numbers[targets]
        return targets[:, 1:] if self.shifts else targets

    def as_given(self, targets: Any) -> Any:
        """The targets as the user made them, and not as class numbers."""
        given = self.given_targets.restore(targets) if self.given_targets and isinstance(targets, Tensor) else targets
        return placed(given, self.device, self.target_dtype)


def call_module(module: nn.Module, inputs: Any, named: Mapping[str, Any]) -> Any:
    """A dict of inputs becomes keyword arguments, and a tuple positional ones."""
    if isinstance(inputs, Tensor):
        return module(inputs, **named)
    if isinstance(inputs, Mapping):
        return module(**inputs, **named)
    is_several = isinstance(inputs, tuple) and not isinstance(inputs, nn.utils.rnn.PackedSequence)
    return module(*(inputs if is_several else (inputs,)), **named)


def placed(value: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """With all its tensors on the device, and their floats in the given type."""
    if isinstance(value, Tensor):
        return value.to(device, dtype if value.is_floating_point() else None)
    if isinstance(value, Mapping):
        return {name: placed(part, device, dtype) for name, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(placed(part, device, dtype) for part in value)
    return value.to(device) if hasattr(value, "to") else value  # Such as a packed sequence or a graph.


def size_bytes(value: Any) -> int:
    if isinstance(value, Mapping | tuple | list):
        return sum(map(size_bytes, value.values() if isinstance(value, Mapping) else value))
    return value.numel() * value.element_size() if isinstance(value, Tensor) else len(str(value).encode())


@contextlib.contextmanager
def _sparing_batch_norms(module: nn.Module) -> Iterator[None]:
    """A skewed partition can leave a worker with one example, and torch refuses one value for each channel.

    Just there, a layer uses its running statistics.
    """

    def spare(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and inputs[0].numel() == inputs[0].shape[1]:
            layer.eval()

    with contextlib.ExitStack() as undo:
        for layer in module.modules():
            if isinstance(layer, _BatchNorm) and layer.training:
                undo.callback(layer.train)
                undo.enter_context(layer.register_forward_pre_hook(spare))
        yield
