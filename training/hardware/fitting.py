"""Finds a device's prices from the times that it took for known work."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gradwave.harness.devices.work import Work
from gradwave.harness.settings.hardware import Prices


def fit_prices(
    works: Sequence[Work],
    times_s: Sequence[float],
    kinds: Sequence[str] = Work._fields,
    known: Mapping[str, float] | None = None,
) -> Prices:
    """Least squares of the relative error, with no price below 0.

    Args:
        kinds: Those to fit.
        known: The prices of other kinds. Any that is in neither is 0.

    >>> works = [Work(operations=10, matmul_flops=1e6), Work(operations=10, matmul_flops=1e9)]
    >>> prices = fit_prices(works, [0.002, 1.001])
    >>> prices.operations, prices.matmul_flops
    (0.0001, 1e-09)
    """
    from scipy.optimize import nnls

    prices = dict.fromkeys(Work._fields, 0.0) | dict(known or {})
    shares = np.array(works, float) / np.array(times_s)[:, None]
    unexplained = 1 - shares @ np.array([prices[kind] for kind in Work._fields])
    columns = shares[:, [Work._fields.index(kind) for kind in kinds]]
    scale = columns.max(axis=0).clip(1e-30)
    prices |= zip(kinds, nnls(columns / scale, unexplained)[0] / scale, strict=True)
    return Prices(**{kind: float(f"{price:.3g}") for kind, price in prices.items()})


def fits_without_each(
    works: Sequence[Work],
    times_s: Sequence[float],
    kinds: Sequence[str] = Work._fields,
    known: Mapping[str, float] | None = None,
) -> list[Prices]:
    """For each measurement, the prices that all the others give."""
    return [
        fit_prices([*works[:out], *works[out + 1 :]], [*times_s[:out], *times_s[out + 1 :]], kinds, known)
        for out in range(len(works))
    ]


def relative_errors(works: Sequence[Work], times_s: Sequence[float], fits: Sequence[Prices]) -> NDArray[np.float64]:
    predicted_s = [work.time_s(prices) for work, prices in zip(works, fits, strict=True)]
    return np.array([abs(predicted / time_s - 1) for predicted, time_s in zip(predicted_s, times_s, strict=True)])
