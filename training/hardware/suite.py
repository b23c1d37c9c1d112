"""The small models that `gradwave profile` times. Each stresses other kinds of work, so that their prices separate."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gradwave.training.execution.optimizers import PlainSgd

_CLASSES = 10


class Case(NamedTuple):
    """A model, and the shape of a batch of its inputs."""

    build: Callable[[], nn.Module]
    shape: tuple[int, ...]


class _Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase], features: int, width: int) -> None:
        super().__init__()
        self.layers = kind(features, width, batch_first=True)  # type: ignore[arg-type, call-arg]
        self.head = nn.Linear(width, _CLASSES)

    def forward(self, inputs: Tensor) -> Tensor:
        scores: Tensor = self.head(self.layers(inputs)[0].mean(1))
        return scores


def _dense(*widths: int) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], _CLASSES))


def _images(channels: tuple[int, ...], block: Callable[[int, int], list[nn.Module]]) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(channels) for layer in block(*pair)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels[-1], _CLASSES))


def _pooled(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]


def _normalized(inputs: int, outputs: int, side: int = 3, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, side, padding=side // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


def _pointwise(inputs: int, outputs: int) -> list[nn.Module]:
    return _normalized(inputs, outputs, 1)


def _depthwise(inputs: int, outputs: int) -> list[nn.Module]:
    return _normalized(inputs, outputs, groups=inputs)


def _separable(inputs: int, outputs: int) -> list[nn.Module]:
    return [*_depthwise(inputs, inputs), *_pointwise(inputs, outputs)]


def _attending(length: int, width: int, dropout: float) -> nn.Module:
    block = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout, batch_first=True)
    return nn.Sequential(block, nn.Flatten(), nn.Linear(length * width, _CLASSES))


CASES = (
    Case(lambda: _dense(16, 16), (8, 16)),
    Case(lambda: _dense(*[48] * 8), (16, 48)),
    Case(lambda: _dense(400, 300, 150), (24, 400)),
    Case(lambda: _dense(1024, 1024, 1024), (8, 1024)),
    Case(lambda: _dense(512, 512, 512), (256, 512)),
    Case(lambda: _images((1, 8, 8), _pooled), (8, 1, 12, 12)),
    Case(lambda: _images((3, 12, 24), _pooled), (24, 3, 24, 24)),
    Case(lambda: _images((3, 32, 64, 128), _pooled), (16, 3, 32, 32)),
    Case(lambda: _images((8,) * 7, _normalized), (4, 8, 6, 6)),
    Case(lambda: _images((48, 48, 48), _normalized), (8, 48, 28, 28)),
    Case(lambda: _images((192, 192, 384), _normalized), (8, 192, 6, 6)),
    Case(lambda: _images((16, 96, 16, 96), _pointwise), (8, 16, 40, 40)),
    Case(lambda: _images((64, 64, 64), _depthwise), (8, 64, 28, 28)),
    Case(lambda: _images((16, 32, 64, 64), _separable), (8, 16, 24, 24)),
    Case(lambda: _images((128, 256, 256), _separable), (16, 128, 5, 5)),
    Case(lambda: _attending(12, 32, 0.1), (8, 12, 32)),
    Case(lambda: _attending(96, 96, 0.1), (8, 96, 96)),
    Case(lambda: _attending(48, 256, 0.0), (8, 48, 256)),
    Case(lambda: _Recurrent(nn.LSTM, 16, 32), (8, 60, 16)),
    Case(lambda: _Recurrent(nn.LSTM, 96, 192), (24, 24, 96)),
    Case(lambda: _Recurrent(nn.LSTM, 32, 96), (12, 40, 32)),
    Case(lambda: _Recurrent(nn.GRU, 32, 64), (16, 20, 32)),
)


def training_step(model: nn.Module, inputs: Tensor, targets: Tensor, adam: bool = False) -> Callable[[], None]:
    """One step on this batch. The rate is tiny, so that many steps leave the weights and their speed as they are."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = (torch.optim.Adam if adam else PlainSgd)(parameters, lr=1e-7)

    def step() -> None:
        for parameter in parameters:
            parameter.grad = None
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()

    return step


def steps(device: torch.device) -> list[Callable[[], None]]:
    """A training step of each case: with SGD, or for every third with Adam."""
    made = []
    for number, case in enumerate(CASES):
        inputs, targets = torch.randn(case.shape), torch.arange(case.shape[0]) % _CLASSES
        made.append(training_step(case.build().to(device), inputs.to(device), targets.to(device), number % 3 == 1))
    return made
