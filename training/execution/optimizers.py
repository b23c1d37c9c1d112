"""Optimizers from settings: the one that a worker starts afresh for each local training, and the server's."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.usercode.references import Reference

MakeOptimizer = Callable[[list[nn.Parameter]], Any]
"""Gives anything with a `step()`."""

_BUILT_IN = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}


class PlainSgd:
    """`torch.optim.SGD` with no options. That one takes a second or two to import torch's compiler."""

    def __init__(self, parameters: list[nn.Parameter], lr: float) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": lr}]

    def step(self) -> None:
        [group] = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None:
                # Its storage is looked up each time: a layer such as max-norm gives the parameter a new one.
                parameter.detach().add_(parameter.grad, alpha=-group["lr"])


def needs_closure(optimizer: Any) -> bool:
    """Whether its `step` evaluates the loss itself, as that of L-BFGS does."""
    return _step_needs_closure(type(optimizer).step)


@functools.lru_cache(maxsize=16)
def _step_needs_closure(step: Callable[..., Any]) -> bool:
    closure = inspect.signature(step).parameters.get("closure")
    return closure is not None and closure.default is inspect.Parameter.empty


def scaled(make: MakeOptimizer, factor: float) -> MakeOptimizer:
    """With each of its learning rates multiplied by the factor."""

    def make_scaled(parameters: list[nn.Parameter]) -> Any:
        optimizer = make(parameters)
        groups = getattr(optimizer, "param_groups", [{}])
        if not all(group.get("lr") is not None for group in groups):
            raise InputError("algorithm.schedule: the optimizer has no `lr` in its param_groups; remove the schedule")
        for group in groups:
            group["lr"] = group["lr"] * factor
        return optimizer

    return make if factor == 1 else make_scaled


def choose_optimizer(
    choice: str | Reference,
    options: dict[str, Any],
    parameters: list[nn.Parameter],
    prefix: str = "algorithm.",
    built_in: Mapping[str, Any] | None = None,
) -> MakeOptimizer:
    """From the setting `optimizer` and its options. It is tried once here, so that a wrong option shows at once.

    Args:
        prefix: Of the settings' keys.
        built_in: Classes by name, in place of torch's.
    """
    if choice == "sgd" and options.keys() == {"lr"}:
        return functools.partial(PlainSgd, lr=options["lr"])
    key = f"{prefix}optimizer"
    if isinstance(choice, Reference):
        make = choice.load(key)
    else:
        make = (built_in or {}).get(choice) or getattr(torch.optim, _BUILT_IN[choice])
    if isinstance(make, torch.optim.Optimizer):
        options = _options_of(make, key) | options
        make = type(make)
    if not callable(make):
        raise InputError(f"{key}: give an optimizer, its class, or a function of the parameters")
    known = inspect.signature(make).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for name in sorted(options.keys() - known.keys()):
            if name == "lr":
                raise InputError(
                    f"{prefix}learning_rate: your optimizer takes no `lr`; add that, or remove the setting"
                )
            hint = suggest(name, list(known)[1:]) if len(known) > 1 else "remove it"
            raise InputError(f"{key}_options: the optimizer takes no {name!r}; {hint}")
    if isinstance(choice, Reference):
        trial = choice.call(key, make, list(parameters), **options)
    else:
        try:
            trial = make(parameters, **options)
        except (ValueError, TypeError, RuntimeError, IndexError) as error:
            raise InputError(f"{key}_options: {error}") from None
    if not callable(getattr(type(trial), "step", None)):
        raise InputError(f"{key}: it gives a {type(trial).__name__}, which has no step()")
    return lambda parameters: make(list(parameters), **options)


def _options_of(optimizer: torch.optim.Optimizer, key: str) -> dict[str, Any]:
    if len(optimizer.param_groups) > 1:
        raise InputError(
            f"{key}: its groups hold another model's parameters; "
            "give a function that takes the list of parameters and builds the groups"
        )
    known = inspect.signature(type(optimizer)).parameters
    return {name: value for name, value in optimizer.param_groups[0].items() if name in known and name != "params"}
