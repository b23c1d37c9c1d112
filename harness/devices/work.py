"""What a computation consists of, in the kinds of work that hardware has a price for."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradwave.harness.settings.hardware import Prices

FLOAT_BYTES = 4


class Work(NamedTuple):
    """Counts, which add and scale like a vector. `Prices` describes each.

    >>> (Work(operations=2) + Work(operations=1, written_bytes=8) * 2)[:2], bool(Work())
    ((4, 0), False)
    """

    operations: float = 0
    convolutions: float = 0
    lstm_steps: float = 0
    matmul_flops: float = 0
    convolution_flops: float = 0
    grouped_flops: float = 0
    convolution_bytes: float = 0
    written_bytes: float = 0
    serial_values: float = 0

    def __add__(self, other: "Work") -> "Work":  # type: ignore[override]
        return Work._make(map(operator.add, self, other))

    def __mul__(self, factor: float) -> "Work":  # type: ignore[override]
        return Work._make([count * factor for count in self])

    def __bool__(self) -> bool:
        return any(self)

    @classmethod
    def total(cls, works: Sequence["Work"]) -> "Work":
        """Their sum, in less time than by adding."""
        return cls._make(map(sum, zip(*works, strict=True))) if works else cls()

    @property
    def flops(self) -> float:
        return self.matmul_flops + self.convolution_flops + self.grouped_flops

    def time_s(self, prices: Prices) -> float:
        seconds: float = sum(map(operator.mul, self, _in_order(prices)))
        return seconds


_in_order = operator.attrgetter(*Work._fields)

Workload = Callable[[int, float], Work]
"""The work that a worker, given by its number, does on so many samples, counted over all epochs."""


def dense_work(parameters: int, samples: float, trains: bool = True) -> Work:
    """An estimate for code that cannot be counted: a product with each parameter, and two more for the gradient.

    >>> dense_work(parameters=1000, samples=10).flops
    60000
    """
    return Work(matmul_flops=(6 if trains else 2) * parameters * samples)
