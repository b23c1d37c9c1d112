"""What can be told of a model that is made of torch's own layers alone."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

_FAMILIES = ("activation", "batchnorm", "container", "conv", "dropout", "flatten", "linear", "pooling")
_MODULES = {"gradwave.training.tasks.models", *(f"torch.nn.modules.{family}" for family in _FAMILIES)}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks", "forward")


def is_stock(module: nn.Module) -> bool:
    """Whether it runs none of the user's code, and so keeps no state outside its parameters and buffers."""
    return not any(parameter._backward_hooks for parameter in module.parameters()) and all(
        type(layer).__module__ in _MODULES and not any(map(vars(layer).get, _HOOKS)) for layer in module.modules()
    )


@contextlib.contextmanager
def channels_last(module: nn.Module) -> Iterator[None]:
    """Within this, a stock CNN's activations have their channels last. On a CPU, pooling is then ten times as fast.

    A user's own layer could call `view`, which fails on such a tensor. So could their loss, were it not flattened.
    """
    layers = list(module.modules())
    first = next((place for place, layer in enumerate(layers) if isinstance(layer, nn.Conv2d)), len(layers))
    with contextlib.ExitStack() as hooks:
        if flatten := next((layer for layer in layers[first:] if isinstance(layer, nn.Flatten)), None):
            hooks.enter_context(layers[first].register_forward_pre_hook(_with_channels_last))
            hooks.enter_context(flatten.register_forward_pre_hook(_keep_the_gradient_so))
        yield


def _keep_the_gradient_so(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """It would come back with its channels first, and pooling would transpose a larger tensor to and fro."""
    if inputs[0].dim() == 4 and inputs[0].requires_grad:
        inputs[0].register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def _with_channels_last(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Always a copy, since only its strides tell the layout of an image with one channel."""
    images = inputs[0]
    is_plain = images.dim() == 4 and images.dtype == torch.float32
    return images.clone(memory_format=torch.channels_last) if is_plain else images
