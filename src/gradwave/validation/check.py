"""One row of the validation table."""

from dataclasses import dataclass

LEVEL = 0.99
"""Of the intervals, for all the comparisons of one kind together."""


@dataclass(frozen=True)
class Check:
    """A measured value beside what it should be.

    Attributes:
        group: What is held against what, such as "ns-3 against Bianchi".
        case: The settings and the quantity, with its unit.
        tolerance: The largest relative error that passes. None marks a case that is only shown, because the
            reference does not apply there; it is never a miss.
        noise: The half-width of the measurement's interval, relative to `expected`, where there is one.
        noise_limit: If above zero, a larger error passes too, provided that the interval holds `expected`
            and its half-width is at most this.
        tolerance_below: Where a value that is too low has a tolerance of its own.

    >>> Check("", "", measured=1.02, expected=1, tolerance=0.01, noise=0.03, noise_limit=0.05).verdict
    'within noise'
    """

    group: str
    case: str
    measured: float
    expected: float
    tolerance: float | None
    noise: float | None = None
    noise_limit: float = 0.0
    tolerance_below: float | None = None

    @property
    def error(self) -> float:
        return 0.0 if self.measured == self.expected else (self.measured - self.expected) / (self.expected or 1e-300)

    @property
    def verdict(self) -> str:
        if self.tolerance is None:
            return "shown"
        if -(self.tolerance_below or self.tolerance) <= self.error <= self.tolerance:
            return "pass"
        return "within noise" if abs(self.error) <= (self.noise or 0) <= self.noise_limit else "miss"
