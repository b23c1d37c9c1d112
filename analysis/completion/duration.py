"""A time kept as its logarithm: at the paper's defaults the mean overflows a double from 52 workers on."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, order=True)
class Duration:
    """A time that can be added, scaled and compared at any size. `log_s` is ln(seconds).

    >>> round((Duration.of(2) + Duration.of(1) * 3).seconds, 9)
    5.0
    >>> Duration(log_s=1000).seconds, round(Duration(log_s=1000).log10_s, 2)
    (inf, 434.29)
    """

    log_s: float

    @classmethod
    def of(cls, seconds: float) -> "Duration":
        return cls(math.log(seconds) if seconds else -math.inf)

    @property
    def seconds(self) -> float:
        """Infinite past a double's range."""
        try:
            return math.exp(self.log_s)
        except OverflowError:
            return math.inf

    @property
    def log10_s(self) -> float:
        return self.log_s / math.log(10)

    def __add__(self, other: "Duration") -> "Duration":
        return Duration(float(np.logaddexp(self.log_s, other.log_s)))

    def __mul__(self, factor: float) -> "Duration":
        return Duration(self.log_s + math.log(factor))
