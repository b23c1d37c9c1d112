"""How a vector becomes bytes, and which of its coordinates each byte carries.

A message holds the encoded parameters and then the buffers. Buffers keep their own types under every codec:
a rounded variance could turn negative.
"""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gradwave.harness.support.errors import InputError
from gradwave.training.tasks.layout import Runs

Encoded = tuple[Tensor, ...]
Ranges = Iterable[tuple[int, int]]

WHOLE = slice(None)

INT8_BLOCK = 256
"""Values that share a scale. Few, so that one large value or one lost packet spoils little."""
_SCALE_BYTES = _INDEX_BYTES = _VALUE_BYTES = 4


class Codec:
    """`none`: every tensor in its own type.

    Attributes:
        size_bytes: Of one encoded vector.
    """

    def __init__(self, parameters: Runs, buffers: Runs) -> None:
        self._count = sum(count for count, _ in parameters)
        self._parameter_runs = self._runs(parameters)
        self._all_runs = self._parameter_runs + buffers
        self.size_bytes = sum(count * width for count, width in self._all_runs)

    def encode(self, values: Tensor) -> Encoded:
        return (values,)

    def size_of(self, encoded: Encoded) -> int:
        return self.size_bytes

    def decode(self, encoded: Encoded, lost_ranges: Ranges = ()) -> tuple[Tensor, Tensor | None]:
        """The values, with 0 for those lost; and which ones arrived, unless all did."""
        if not lost_ranges:
            return self._decode(encoded), None
        intact = torch.from_numpy(_intact(self._all_runs, lost_ranges)).to(encoded[0].device)
        fields = sum(count for count, _ in self._parameter_runs)
        arrived = torch.cat([self._arrived(encoded, intact[:fields]), intact[fields:]])
        return self._decode(encoded).where(arrived, 0), arrived

    def _runs(self, own: Runs) -> Runs:
        """The parameters' fields in the order sent, as (how many, bytes each)."""
        return own

    def _decode(self, encoded: Encoded) -> Tensor:
        return encoded[0]

    def _arrived(self, encoded: Encoded, intact: Tensor) -> Tensor:
        """Which parameters can be read, given which fields are whole."""
        return intact


class Float16(Codec):
    """Half precision. A value beyond its range becomes the largest that it holds."""

    def encode(self, values: Tensor) -> Encoded:
        largest = torch.finfo(torch.float16).max
        return values[: self._count].clamp(-largest, largest).half(), values[self._count :].clone()

    def _runs(self, own: Runs) -> Runs:
        return [(self._count, 2)]

    def _decode(self, encoded: Encoded) -> Tensor:
        halves, buffers = encoded
        return torch.cat([halves.to(buffers.dtype), buffers])


class Int8(Codec):
    """Blocks of a float32 scale and then one byte for each value, rounded to the nearest of 255 levels."""

    def encode(self, values: Tensor) -> Encoded:
        blocks = functional.pad(values[: self._count], (0, -self._count % INT8_BLOCK)).view(-1, INT8_BLOCK)
        scales = (blocks.abs().amax(dim=1, keepdim=True) / 127).float()
        levels = (blocks / scales).nan_to_num_(0).round_().clamp_(-127, 127).to(torch.int8)
        return levels, scales, values[self._count :].clone()

    def _runs(self, own: Runs) -> Runs:
        sizes = (min(INT8_BLOCK, self._count - start) for start in range(0, self._count, INT8_BLOCK))
        return [run for size in sizes for run in ((1, _SCALE_BYTES), (size, 1))]

    def _decode(self, encoded: Encoded) -> Tensor:
        levels, scales, buffers = encoded
        return torch.cat([(levels * scales).view(-1)[: self._count].to(buffers.dtype), buffers])

    def _arrived(self, encoded: Encoded, intact: Tensor) -> Tensor:
        blocks = functional.pad(intact, (0, -self._count % INT8_BLOCK)).view(-1, 1 + INT8_BLOCK)
        return (blocks[:, :1] & blocks[:, 1:]).reshape(-1)[: self._count]


class TopK(Codec):
    """The values of largest magnitude, each as a 32-bit index and a float32, by rising index."""

    def __init__(self, parameters: Runs, buffers: Runs, fraction: float) -> None:
        self._kept = max(1, math.floor(fraction * sum(count for count, _ in parameters) + 0.5))
        super().__init__(parameters, buffers)

    def encode(self, values: Tensor) -> Encoded:
        indices = values[: self._count].abs().topk(self._kept, sorted=False).indices.sort().values
        return indices, values[indices].float(), values[self._count :].clone()

    def decode(self, encoded: Encoded, lost_ranges: Ranges = ()) -> tuple[Tensor, Tensor | None]:
        values, arrived = super().decode(encoded, lost_ranges)
        if arrived is not None:
            arrived[: self._count] = True  # The server cannot tell a lost entry from one that was not chosen.
        return values, arrived

    def _runs(self, own: Runs) -> Runs:
        return [(self._kept, _INDEX_BYTES + _VALUE_BYTES)]

    def _decode(self, encoded: Encoded) -> Tensor:
        indices, chosen, buffers = encoded
        return torch.cat([buffers.new_zeros(self._count).index_copy_(0, indices, chosen.to(buffers.dtype)), buffers])

    def _arrived(self, encoded: Encoded, intact: Tensor) -> Tensor:
        return intact.new_zeros(self._count).index_copy_(0, encoded[0], intact)


class Sign(Codec):
    """A float32 scale, the mean magnitude, and then one bit for each value (Karimireddy et al., 2019)."""

    def encode(self, values: Tensor) -> Encoded:
        parameters = values[: self._count]
        return parameters >= 0, parameters.abs().mean().float(), values[self._count :].clone()

    def _runs(self, own: Runs) -> Runs:
        return [(1, _SCALE_BYTES), (math.ceil(self._count / 8), 1)]

    def _decode(self, encoded: Encoded) -> Tensor:
        positive, scale, buffers = encoded
        return torch.cat([torch.where(positive, scale, -scale).to(buffers.dtype), buffers])

    def _arrived(self, encoded: Encoded, intact: Tensor) -> Tensor:
        return intact[1:].repeat_interleave(8)[: self._count] & intact[0]


class OwnCodec(Codec):
    """A user's function from the parameters' values to the values that a receiver decodes, and their size.

    The size may differ from vector to vector. `size_bytes` is that of random values.
    """

    def __init__(self, parameters: Runs, buffers: Runs, compress: Callable[[Tensor], Any], key: str) -> None:
        super().__init__(parameters, buffers)
        self._compress, self._key = compress, key
        self._buffer_bytes = sum(count * width for count, width in buffers)
        self.size_bytes = self.size_of(
            self.encode(torch.randn(self._count, generator=torch.Generator().manual_seed(0)))
        )

    def encode(self, values: Tensor) -> Encoded:
        if not self._count:
            return values, torch.tensor(0)
        match self._compress(values[: self._count].clone()):
            case (Tensor() as decoded, size) if decoded.shape == (self._count,):
                size = size.item() if getattr(size, "shape", None) == () else size
                if isinstance(size, numbers.Real) and 0 <= float(size) < math.inf:
                    return torch.cat([decoded.detach().to(values), values[self._count :]]), torch.tensor(
                        math.ceil(size)
                    )
        raise InputError(f"{self._key}: return the vector that the receiver decodes, as long as yours, and its bytes")

    def size_of(self, encoded: Encoded) -> int:
        return int(encoded[1]) + self._buffer_bytes


def build_codec(name: str, parameters: Runs, buffers: Runs, topk_fraction: float) -> Codec:
    if not parameters:
        return Codec(parameters, buffers)
    if name == "topk":
        return TopK(parameters, buffers, topk_fraction)
    return {"none": Codec, "float16": Float16, "int8": Int8, "sign": Sign}[name](parameters, buffers)


def _intact(runs: Runs, lost_ranges: Ranges) -> NDArray[Any]:
    """For each field, whether it has all its bytes.

    >>> _intact([(3, 4), (2, 1)], [(3, 5), (13, 14)]).tolist()
    [False, False, True, True, False]
    """
    counts, widths = np.array([run for run in runs if run[0]]).T
    first_fields, first_bytes = np.cumsum(counts) - counts, np.cumsum(counts * widths) - counts * widths
    edges = np.array([(start, end - 1) for start, end in lost_ranges])
    run = np.searchsorted(first_bytes, edges, side="right") - 1
    intact = np.ones(counts.sum(), dtype=bool)
    for first, last in first_fields[run] + (edges - first_bytes[run]) // widths[run]:
        intact[first : last + 1] = False
    return intact
