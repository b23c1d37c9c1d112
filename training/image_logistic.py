"""Logistic regression on two classes of 8-bit images, in compiled code.

It is the task that studies repeat thousands of times. The results are those of `LinearTask` to rounding,
and that takes over wherever this cannot run.
"""

import ctypes
import functools
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gradwave.harness import native
from gradwave.harness.errors import GradwaveError
from gradwave.training.data import Data, Split
from gradwave.training.linear import LinearTask

LEAST_PIXELS = 1_000_000
"""Below this, torch is as quick."""

_WHITE = 255
_SIDE = 4
_MOST_TILED_PIXELS = 2**16
_SOURCE = Path(__file__).resolve().parent / "cpp" / "logistic.cc"
_LIBRARY = native.Library("logistic", _SOURCE, (_SOURCE,), ("-mavx2", "-mfma", "-ffp-contract=fast"))


class _Score(ctypes.Structure):
    _fields_ = (("loss", ctypes.c_double), ("correct", ctypes.c_int64))


@functools.cache
def _kernel() -> Any:
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    try:
        kernel = ctypes.CDLL(str(native.build(_LIBRARY))).LogisticPass
    except (GradwaveError, OSError):
        return None
    kernel.restype = _Score
    kernel.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return kernel


def _tile_order(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """The pixels' numbers, tile by tile. Places beyond an image's edge hold -1."""
    numbers = np.arange(math.prod(shape)).reshape(-1, *shape[-2:])
    padded = np.pad(numbers, [(0, 0), *((0, -side % _SIDE) for side in shape[-2:])], constant_values=-1)
    return padded.reshape(-1, _SIDE, padded.shape[-1] // _SIDE, _SIDE).transpose(0, 2, 1, 3).reshape(-1)


class _Tiles:
    """A split, as `Images` in logistic.cc."""

    def __init__(self, pixels: NDArray[np.uint8], labels: NDArray[Any], order: NDArray[np.int64]) -> None:
        tiles = (pixels.take(order, axis=1) * (order >= 0)).reshape(len(pixels), -1, _SIDE**2)
        kept = tiles.view(np.uint64).any(axis=2)
        self._arrays = (
            np.concatenate([[0], kept.sum(axis=1).cumsum()]).astype(np.int64),
            (kept.nonzero()[1] * _SIDE**2).astype(np.uint16),
            np.ascontiguousarray(tiles[kept]),
            (2 * labels - 1).astype(np.float32),
        )
        self.pointers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in self._arrays))
        self.order = order
        self.places = np.argsort(order)[np.count_nonzero(order < 0) :]
        self.everything = np.arange(len(pixels))


@functools.lru_cache(maxsize=6)
def _tiles(split: Split) -> _Tiles | None:
    """None unless the split holds images whose every pixel is a whole number of 255ths."""
    images = split.inputs
    if not isinstance(images, Tensor) or images.dtype != torch.float32 or images.dim() < 3 or split.targets.dim() > 1:
        return None
    order = _tile_order(tuple(images.shape[1:]))
    if len(order) > _MOST_TILED_PIXELS:
        return None
    pixels = []
    for chunk in images.detach().flatten(1).split(256):
        pixels.append((chunk * _WHITE).round_().to(torch.uint8))
        if not torch.equal(pixels[-1] / _WHITE, chunk):
            return None
    return _Tiles(torch.cat(pixels).numpy(), split.targets.numpy(), order)


def suits(module: nn.Module, data: Data) -> bool:
    """Whether `ImageLogisticTask` can stand in for the `LinearTask` of this built-in model."""
    weight = next(module.parameters())
    if len(data.class_names or ()) != 2 or len(weight) != 1 or weight.device.type != "cpu":
        return False
    splits = [data.train] if data.test is None else [data.train, data.test]
    return len(data.train) * weight.numel() >= LEAST_PIXELS and all(map(_tiles, splits)) and _kernel() is not None


class ImageLogisticTask(LinearTask):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        train = _tiles(self.data.train)
        assert train is not None
        self._train, self._test = train, None if self.data.test is None else _tiles(self.data.test)
        self._chosen = [np.ascontiguousarray(share, dtype=np.int64) for share in self.shares]
        self._measured_at = b""
        self._measured: list[tuple[float, Tensor]] = []

    def gradient(self, worker: int, weights: Tensor, round: int) -> tuple[float, Tensor]:
        if self._measured and weights.detach().numpy().tobytes() == self._measured_at:
            loss, gradient = self._measured[worker - 1]
            return loss, gradient.clone()
        return self._gradients(self._tiled(weights), [self._chosen[worker - 1]])[0]

    def measure(self, weights: Tensor) -> tuple[float | None, float | None]:
        tiled = self._tiled(weights)
        if self.gradients_follow:
            self._measured_at = weights.detach().numpy().tobytes()
            self._measured = self._gradients(tiled, self._chosen)
            losses = [loss for loss, _ in self._measured]
        else:
            losses = [self._score(self._train, chosen, tiled).loss / len(chosen) for chosen in self._chosen]
        loss = sum(loss * len(chosen) for loss, chosen in zip(losses, self._chosen, strict=True)) / len(self.data.train)
        if self._test is None:
            return loss, None
        return loss, self._score(self._test, self._test.everything, tiled).correct / len(self._test.everything)

    def _tiled(self, weights: Tensor) -> NDArray[np.float32]:
        return np.divide(weights.detach().numpy()[self._train.order], _WHITE, dtype=np.float32)

    def _gradients(self, tiled: NDArray[np.float32], shares: list[NDArray[np.int64]]) -> list[tuple[float, Tensor]]:
        sums = np.zeros((len(shares), len(tiled)), np.float32)
        first, stride = sums.ctypes.data, sums.strides[0]
        losses = [
            self._score(self._train, chosen, tiled, first + index * stride).loss / len(chosen)
            for index, chosen in enumerate(shares)
        ]
        means = sums.take(self._train.places, axis=1) / np.float32([[_WHITE * len(chosen)] for chosen in shares])
        return list(zip(losses, torch.from_numpy(means).unbind(), strict=True))

    @staticmethod
    def _score(tiles: _Tiles, chosen: NDArray[np.int64], tiled: NDArray[np.float32], sums: int | None = None) -> Any:
        return _kernel()(tiles.pointers, chosen.ctypes.data, len(chosen), tiled.ctypes.data, sums)
