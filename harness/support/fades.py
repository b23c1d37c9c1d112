"""The power of a Nakagami fade, which is gamma distributed with a mean of 1. A shape of 1 is Rayleigh."""

import math


def log_chance_above(gain: float, nakagami_m: float) -> float:
    """ln P(h >= gain)."""
    if nakagami_m == 1:
        return -gain
    from scipy.special import gammaincc

    chance = float(gammaincc(nakagami_m, nakagami_m * gain))
    return math.log(chance) if chance else -math.inf


def mean_inverse_above(gain: float, nakagami_m: float) -> float:
    """E[1/h; h >= gain]: the mean power that it takes to invert every fade but those below `gain`.

    >>> round(mean_inverse_above(0.1, 1), 4), round(mean_inverse_above(0, 3), 4)
    (1.8229, 1.5)
    """
    from scipy.special import exp1, gammaincc, xlogy

    m, x = nakagami_m, nakagami_m * gain
    if abs(m - 1) < 1e-7:
        return float(exp1(x))
    # The integral is m Gamma(m - 1, x) / Gamma(m). A recurrence keeps the first argument positive.
    return m / (m - 1) * (float(gammaincc(m, x)) - math.exp(xlogy(m - 1, x) - x - math.lgamma(m)))
