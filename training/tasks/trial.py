"""Tries a model on two examples before the run, to learn how it is called and to show a mismatch at once."""

import contextlib
import functools
import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.harness.usercode.fingerprint import is_library
from gradwave.training.data import Data, Split
from gradwave.training.data.objects import LABEL_KEYS
from gradwave.training.data.split import PADDING
from gradwave.training.tasks import losses, shapes
from gradwave.training.tasks.layout import persistent_buffers
from gradwave.training.tasks.objective import Objective, placed, size_bytes

_EXAMPLES = slice(2)
_CALIBRATION_EXAMPLES = 32
_RANKED_EXAMPLES = 8


@torch.no_grad()
def try_out(objective: Objective, data: Data, models_loss: bool, label: str | int | None) -> list[str]:
    """Fill in the objective. Returns what the user should know of it.

    Args:
        models_loss: Whether `task.loss` asks for the model's own.
    """
    module, train = objective.module, data.train
    before = {name: buffer.clone() for name, buffer in persistent_buffers(module).items()}
    dtypes = list(dict.fromkeys(part.dtype for part in module.parameters() if part.is_floating_point()))
    objective.target_dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    takes_labels = _takes(module, "labels")
    if models_loss:
        names = (name for name in (label, "labels", *LABEL_KEYS) if isinstance(name, str) and _takes(module, name))
        objective.label_argument = next(names, "labels")
    elif takes_labels and objective.own_loss is None:
        objective.label_argument = "labels"
        try:
            objective.loss(*_first_outputs(objective, train, dtypes))
        except Exception:  # It does something else with them, so it goes without.
            objective.label_argument = None
    with _explained("task.model", lambda: f"examples shaped {train.input_shape}"):
        outputs, targets = _first_outputs(objective, train, dtypes)
    # A loss over classes would take a flat batch for one example's scores.
    may_reshape = not isinstance(objective.own_loss, nn.CrossEntropyLoss | nn.NLLLoss)
    if objective.own_loss is not None and may_reshape and (batch := _ranked_batch(objective, train)):
        objective.reshapes = shapes.takes_reshaped(objective.own_loss, *batch)
    if objective.own_loss is not None or objective.label_argument:
        _try_loss(objective, outputs, targets, dtypes)
        objective.output_numbers = _output_numbers(objective, outputs)
    else:
        _check_default_loss(data, outputs, targets)
    objective.shifts = _shifts(objective, train, outputs, targets, takes_labels)
    objective.example_bytes = size_bytes(train.batch(slice(1))) + size_bytes(losses.scores_of(outputs)) // 2
    _put_back(module, before)
    return [_reading_of_labels(objective)] if takes_labels and not models_loss and objective.own_loss is None else []


@torch.no_grad()
def fit_metrics(objective: Objective, data: Data, metrics: dict[str, shapes.Function]) -> dict[str, shapes.Function]:
    """Each of the user's metrics, called with shapes that do not broadcast in it."""
    if not metrics or not (batch := _ranked_batch(objective, data.train)):
        return metrics
    scores, targets = placed((losses.scores_of(batch[0]), batch[1]), torch.device("cpu"), None)
    return {
        name: functools.partial(shapes.call_reshaped, metric)
        if shapes.takes_reshaped(metric, scores, targets)
        else metric
        for name, metric in metrics.items()
    }


def _ranked_batch(objective: Objective, train: Split) -> tuple[Any, Tensor] | None:
    """Outputs and targets, from the least target to the greatest, if the two differ in shape alone."""
    before = {name: buffer.clone() for name, buffer in persistent_buffers(objective.module).items()}
    outputs, targets = objective.forward(train, _EXAMPLES)
    batch = None
    if shapes.differ_in_shape_alone(outputs, objective.as_given(targets)):
        ranks = torch.linspace(0, len(train) - 1, _RANKED_EXAMPLES, dtype=torch.float64).long()
        order = train.targets.reshape(len(train), -1).sum(1).argsort()
        outputs, targets = objective.forward(train, order[ranks])
        batch = outputs, objective.as_given(targets)
    _put_back(objective.module, before)
    return batch


@torch.no_grad()
def calibrate(objective: Objective, train: Split, most: int) -> None:
    """Give buffers that start empty or infinite, as quantization's observers do, their first values from a batch.

    No change can be added to those, so they could not be averaged.
    """
    module = objective.module
    before = {name: buffer.clone() for name, buffer in persistent_buffers(module).items()}
    unset = {name for name, buffer in before.items() if not buffer.numel() or not buffer.isfinite().all()}
    if unset:
        module.train()
        objective.forward(train, slice(min(_CALIBRATION_EXAMPLES, most)))
        module.eval()
        now = persistent_buffers(module)
        _put_back(
            module, {name: old for name, old in before.items() if name not in unset and old.shape == now[name].shape}
        )


def _put_back(module: nn.Module, buffers: Mapping[str, Tensor]) -> None:
    for name, old in buffers.items():
        module.get_buffer(name).data = old


def _takes(module: nn.Module, name: str) -> bool:
    """Whether its `forward` has this argument, or is a wrapper's, which hands any on to one that has."""
    try:
        arguments = inspect.signature(module.forward).parameters
    except ValueError:  # Compiled code may have no signature.
        return False
    hands_on = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    return name in arguments or (hands_on and any(_takes(child, name) for child in module.children()))


def _first_that_works(objective: Objective, attribute: str, values: Iterable[Any], attempt: Callable[[], Any]) -> Any:
    """Leaves the attribute at the first value with which the attempt succeeds. The last one's error is raised."""
    *others, last = dict.fromkeys(values)
    for value in others:
        setattr(objective, attribute, value)
        with contextlib.suppress(Exception):
            return attempt()
    setattr(objective, attribute, last)
    return attempt()


def _first_outputs(objective: Objective, train: Split, dtypes: list[torch.dtype]) -> Any:
    """The inputs keep their type if the model takes that, and otherwise get that of one of its parameters."""
    given = train.inputs.dtype if isinstance(train.inputs, Tensor) and train.inputs.is_floating_point() else None
    return _first_that_works(objective, "input_dtype", [given, *dtypes], lambda: objective.forward(train, _EXAMPLES))


def _try_loss(objective: Objective, outputs: Any, targets: Any, dtypes: list[torch.dtype]) -> None:
    """Half precision would round the targets, so they get it only if the loss insists."""
    shape = tuple(getattr(losses.scores_of(outputs), "shape", ()))
    with _explained("task.loss", lambda: f"outputs shaped {shape} and their targets"), warnings.catch_warnings():
        # torch would compare every output with every target, and its warning would be lost in the run's log.
        warnings.filterwarnings("error", "Using a target size")
        choices = [objective.target_dtype, *dtypes]
        value = _first_that_works(objective, "target_dtype", choices, lambda: objective.loss(outputs, targets))
    losses.check_value(value)


def _check_default_loss(data: Data, outputs: Any, targets: Any) -> None:
    losses.check_outputs(outputs, targets, None if data.class_names is None else len(data.class_names))
    every = data.train.targets
    if data.class_names is not None and len(negative := every[(every < 0) & (every != PADDING)]):
        raise InputError(
            f"task.dataset: a target of {negative[0]} is no class; mark padding {PADDING}, or give task.loss"
        )


def _output_numbers(objective: Objective, outputs: Any) -> Tensor | None:
    """A negative label was numbered as a class. If the model has no output for it, it marks unlabelled examples."""
    scores, values = losses.scores_of(outputs), objective.given_targets.values if objective.given_targets else None
    if values is None or len(values) <= 2 or not isinstance(scores, Tensor) or scores[0].numel() >= len(values):
        return None
    return values.long().to(objective.device)


def _shifts(objective: Objective, train: Split, outputs: Any, targets: Any, takes_labels: bool) -> bool:
    """Whether each output is for the next target, as in a causal language model.

    A loss that equals the cross-entropy one way and not the other settles it. Otherwise it is so where a model that
    takes `labels` is given its own inputs as those, which is Hugging Face's convention.
    """
    scores = losses.scores_of(outputs)
    is_sequence = isinstance(scores, Tensor) and isinstance(targets, Tensor) and not targets.is_floating_point()
    if not is_sequence or targets.dim() != 2 or scores.shape[:-1] != targets.shape or targets.shape[1] < 2:
        return False
    if objective.own_loss is not None or objective.label_argument:
        known = targets.where((targets >= 0) & (targets < scores.shape[-1]) & (targets != objective.ignored), PADDING)
        found, pairs = objective.loss(outputs, targets).item(), [(scores, known), (scores[:, :-1], known[:, 1:])]
        plain, shifted = (
            math.isclose(found, losses.classification_loss(own.float(), wanted).item(), rel_tol=1e-5)
            for own, wanted in pairs
        )
        if plain != shifted:
            return shifted
    inputs, targets = train.batch(_EXAMPLES)
    parts = inputs.values() if isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple) else [inputs]
    real = targets >= 0
    alike = (part for part in parts if isinstance(part, Tensor) and part.shape == targets.shape)
    # Tags that are all 1 would equal an attention mask.
    copies = len(targets[real].unique()) > 1 and any((part[real] == targets[real]).all() for part in alike)
    return (takes_labels or bool(objective.label_argument)) and copies


def _reading_of_labels(objective: Objective) -> str:
    if objective.label_argument:
        return 'The model takes `labels` and returns a loss, so that loss is used, as with task.loss = "model".'
    if objective.shifts:
        reading = (
            "They repeat its inputs, so each output is compared with the next label, as in a causal language model"
        )
    else:
        reading = "Each output is compared with the label in the same place"
    return f"The model takes `labels` but returns no loss. {reading}. Give task.loss for anything else."


@contextlib.contextmanager
def _explained(key: str, given: Callable[[], str]) -> Iterator[None]:
    """An error in the user's own code keeps its traceback. One wholly within torch becomes a message."""
    try:
        yield
    except GradwaveError:
        raise
    except Exception as error:
        if all(is_library(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise InputError(f"{key}: it fails on {given()}: {error}") from None
        error.add_note(f"{key} was given {given()}.")
        raise
