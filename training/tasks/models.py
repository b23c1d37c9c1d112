"""The built-in models. Each takes its input and output sizes from the data."""

import itertools
import math

import torch
from torch import Tensor, nn

from gradwave.harness.support.errors import InputError


class Linear(nn.Linear):
    """A linear layer that starts from zero. Without a bias it is the model of eq. 5 of the CSMA/CA paper."""

    def __init__(self, features: int, outputs: int, bias: bool) -> None:
        super().__init__(features, outputs, bias)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.reshape(len(input), -1))


def _dense(*widths: int) -> list[nn.Module]:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return [nn.Flatten(), *layers[:-1]]


def _convolutional(
    shape: tuple[int, ...], channels: tuple[int, int], padding: int, widths: tuple[int, ...]
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for pair in itertools.pairwise((shape[0], *channels)):
        layers += [nn.Conv2d(*pair, kernel_size=3, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]
    features = nn.Sequential(*layers)(torch.zeros(1, *shape)).numel()
    return nn.Sequential(*layers, *_dense(features, *widths))


def build_model(name: str, input_shape: tuple[int, ...], outputs: int, bias: bool = True) -> nn.Module:
    """`mlp` is McMahan et al.'s "2NN"; the last three are the networks of Mays et al.

    >>> [sum(p.numel() for p in build_model(name, (1, 28, 28), 10).parameters()) for name in ("mlp", "mnist_ffn")]
    [199210, 573910]
    """
    features = math.prod(input_shape)
    if name == "logistic":
        return Linear(features, 1 if outputs == 2 else outputs, bias)
    if name == "linear":
        return Linear(features, outputs, bias)
    if name == "mlp":
        return nn.Sequential(*_dense(features, 200, 200, outputs))
    if name == "mnist_ffn":
        return nn.Sequential(*_dense(features, 500, 300, 100, outputs))
    smallest = 10 if name == "mnist_cnn" else 4
    if len(input_shape) != 3 or min(input_shape[1:]) < smallest:
        raise InputError(
            f"task.model: {name} needs images of at least {smallest} x {smallest}, shaped (channels, height, width), "
            f"but an example is {input_shape}; use mlp or logistic"
        )
    if name == "mnist_cnn":
        return _convolutional(input_shape, (6, 16), padding=0, widths=(200, outputs))
    return _convolutional(input_shape, (16, 32), padding=1, widths=(1000, 50, outputs))
