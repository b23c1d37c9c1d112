"""Logistic regression on two classes of 8-bit images, in compiled code.

It is the task that studies repeat thousands of times. The results are those of `LinearTask` to rounding,
and that takes over wherever this cannot run.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gradwave.harness.support import native
from gradwave.harness.support.errors import GradwaveError
from gradwave.training.data import Data, Split
from gradwave.training.tasks.linear import LinearTask

LEAST_PIXELS = 1_000_000
"""Below this, torch is as quick."""

_WHITE = 255
_SIDE = 4
_MOST_TILED_PIXELS = 2**16
_SOURCE = Path(__file__).resolve().parent / "cpp" / "logistic.cc"
LIBRARY = native.Library("logistic", _SOURCE, (_SOURCE,), ("-mavx2", "-mfma", "-ffp-contract=fast"))


class _Score(ctypes.Structure):
    _fields_ = (("loss", ctypes.c_double), ("correct", ctypes.c_int64))


@functools.cache
def kernel() -> Any:
    """`LogisticPass`, compiled on first use; or None where that is not possible."""
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    try:
        function = ctypes.CDLL(str(native.build(LIBRARY))).LogisticPass
    except (GradwaveError, OSError):
        return None
    function.restype = _Score
    function.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return function


def _tile_order(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """The pixels' numbers, tile by tile. Places beyond an image's edge hold -1."""
    numbers = np.arange(math.prod(shape)).reshape(-1, *shape[-2:])
    padded = np.pad(numbers, [(0, 0), *((0, -side % _SIDE) for side in shape[-2:])], constant_values=-1)
    return padded.reshape(-1, _SIDE, padded.shape[-1] // _SIDE, _SIDE).transpose(0, 2, 1, 3).reshape(-1)


class _Tiles:
    """A split, as `Images` in logistic.cc. Images are stored by their count of tiles, so that loops are predictable.

    Attributes:
        order: The pixel in each place of a tiled image.
        places: The place of each pixel.
    """

    def __init__(self, pixels: NDArray[np.uint8], labels: NDArray[Any], order: NDArray[np.int64]) -> None:
        tiles = (pixels.take(order, axis=1) * (order >= 0)).reshape(len(pixels), -1, _SIDE**2)
        kept = np.asarray(tiles.view(np.uint64).any(axis=2))
        stored = np.argsort(kept.sum(axis=1), kind="stable")
        tiles, kept = tiles[stored], kept[stored]
        self._arrays = (
            np.concatenate([[0], kept.sum(axis=1).cumsum()]).astype(np.int64),
            (kept.nonzero()[1] * _SIDE**2).astype(np.uint16),
            np.ascontiguousarray(tiles[kept]),
            (2 * labels[stored] - 1).astype(np.float32),
        )
        self._positions = np.argsort(stored).astype(np.int64)
        self.pointers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in self._arrays))
        self.order = order
        self.places = np.argsort(order)[np.count_nonzero(order < 0) :]

    def choose(self, examples: NDArray[Any] | slice) -> "_Chosen":
        return _Chosen(self, np.sort(self._positions[examples]))


class _Chosen:
    """Some images of a split."""

    def __init__(self, tiles: _Tiles, positions: NDArray[np.int64]) -> None:
        self.count = len(positions)
        self._alive = tiles, positions
        self.score = functools.partial(kernel(), tiles.pointers, positions.ctypes.data, self.count)


@functools.lru_cache(maxsize=6)
def _tiles(split: Split) -> _Tiles | None:
    """None unless the split holds images whose every pixel is a whole number of 255ths."""
    images = split.inputs
    if not isinstance(images, Tensor) or images.dtype != torch.float32 or images.dim() < 3 or split.targets.dim() > 1:
        return None
    order = _tile_order(tuple(images.shape[1:]))
    if len(order) > _MOST_TILED_PIXELS or split.targets.min() < 0:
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
    return len(data.train) * weight.numel() >= LEAST_PIXELS and all(map(_tiles, splits)) and kernel() is not None


class ImageLogisticTask(LinearTask):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        train, test = _tiles(self.data.train), None if self.data.test is None else _tiles(self.data.test)
        assert train is not None
        self._train, self._test = train, None if test is None else test.choose(slice(None))
        self._chosen = [train.choose(share) for share in self.shares]
        self._tiled = np.zeros(len(train.order), np.float32)
        self._tiled_at = self._tiled.ctypes.data
        self._weights = b""
        # By worker, at those weights: the summed loss, and the summed gradient in tiled order.
        self._losses: dict[int, float] = {}
        self._sums = np.zeros((len(self.shares), len(train.order)), np.float32)
        self._sums_at = self._sums.ctypes.data

    def gradient(self, worker: int, weights: Tensor, round: int) -> tuple[float, Tensor]:
        self._move_to(weights)
        count = self._chosen[worker - 1].count
        return self._differentiate(worker - 1) / count, self._untiled(self._sums[worker - 1], count)

    def full_gradient(self, weights: Tensor, round: int, known: Mapping[int, Tensor]) -> Tensor:
        self._move_to(weights)
        for index in range(len(self._chosen)):
            self._differentiate(index)
        return self._untiled(self._sums.sum(axis=0), len(self.data.train))

    def evaluate(self, weights: Tensor, worker: int | None = None) -> dict[str, float | None]:
        if worker is not None:
            return super().evaluate(weights, worker)
        self._move_to(weights)
        if self.gradients_follow:
            loss = sum(map(self._differentiate, range(len(self._chosen))))
        else:
            loss = sum(chosen.score(self._tiled_at, None).loss for chosen in self._chosen)
        accuracy = None if self._test is None else self._test.score(self._tiled_at, None).correct / self._test.count
        return {"loss": loss / len(self.data.train), "accuracy": accuracy}

    def _move_to(self, weights: Tensor) -> None:
        values = weights.numpy(force=True)
        if (key := values.tobytes()) != self._weights:
            self._weights = key
            self._losses.clear()
            np.divide(values[self._train.order], _WHITE, out=self._tiled)

    def _differentiate(self, index: int) -> float:
        if index not in self._losses:
            self._sums[index] = 0
            self._losses[index] = (
                self._chosen[index].score(self._tiled_at, self._sums_at + index * self._tiled.nbytes).loss
            )
        return self._losses[index]

    def _untiled(self, sums: NDArray[np.float32], count: int) -> Tensor:
        return torch.from_numpy(sums[self._train.places] / np.float32(_WHITE * count))
