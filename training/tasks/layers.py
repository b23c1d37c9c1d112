"""What can be told of a model that is made of torch's own layers alone."""

import contextlib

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


def channels_last(module: nn.Module) -> contextlib.AbstractContextManager[object]:
    """Within this, a stock CNN's activations have their channels last. On a CPU, pooling is then ten times as fast.

    A user's own layer could call `view`, which fails on such a tensor. So could their loss, were it not flattened.
    """
    layers = list(module.modules())
    first = next((place for place, layer in enumerate(layers) if isinstance(layer, nn.Conv2d)), len(layers))
    if not any(isinstance(layer, nn.Flatten) for layer in layers[first:]):
        return contextlib.nullcontext()
    return layers[first].register_forward_pre_hook(_with_channels_last)


def _with_channels_last(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Always a copy, since only its strides tell the layout of an image with one channel."""
    images = inputs[0]
    is_plain = images.dim() == 4 and images.dtype == torch.float32
    return images.clone(memory_format=torch.channels_last) if is_plain else images
