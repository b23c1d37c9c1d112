"""Where a layout puts the workers, and the noise that their receivers meet. Wi-Fi and cellular share both."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_THERMAL_MW_PER_HZ = 1.3803e-20 * 290


def noise_dbm(width_hz: float, noise_figure_db: float) -> float:
    """
    >>> round(noise_dbm(20e6, noise_figure_db=7), 1)
    -94.0
    """
    return 10 * math.log10(_THERMAL_MW_PER_HZ * width_hz) + noise_figure_db


def ring_m(radius_m: float, count: int) -> Floats:
    """Rows of x and y, evenly spaced around the origin."""
    return _polar(np.full(count, radius_m), np.arange(count) / count)


def disc_m(radius_m: float, draws: Floats) -> Floats:
    """Rows of x and y, uniform over the disc's area. `draws` has two uniform numbers for each."""
    return _polar(radius_m * np.sqrt(draws[:, 0]), draws[:, 1])


def _polar(radii_m: Floats, turns: Floats) -> Floats:
    return np.stack([radii_m * np.cos(math.tau * turns), radii_m * np.sin(math.tau * turns)], axis=1)
