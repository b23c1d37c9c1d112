"""The mean number of slots until the slowest of several independent links has delivered.

The paper bounds these means. Its closed form for equal links (eq. 60) alternates in sign, and in doubles
gives -22 in place of 7.25 at p = 0.5 and K = 60; the sums here have positive terms only.
Links are given by their outage exponents, and results are natural logarithms.
"""

import math

import numpy as np
from scipy.special import betainc, gammainc

from gradwave.analysis.completion.scenario import Floats
from gradwave.analysis.completion.summation import sum_falling

_TAIL = 36.0  # probabilities below exp(-_TAIL) are dropped
_TOLERANCE = 1e-11  # relative, for each panel of a sum
_POISSON_EXPONENT = 25.0  # from here on, successes are a Poisson process to within exp(-25)
_LARGEST_EXPONENT = 60.0
_SMALLEST_EXPONENT = 1e-30  # a link that never fails would have no logarithm
_MOST_STEPS = 2_000_000


def log_mean_slots(exponents: Floats, packets: Floats, classes: int | None = None) -> float:
    """ln E[max_k S_k], where link k takes S_k slots to deliver its packets, each with its own attempts.

        E[max_k S_k] = sum_{t >= 0} (1 - prod_k F_k(t))

    F_k is the negative binomial distribution function, which for one packet is 1 - p_k^t.

    Args:
        classes: Asks for a quicker lower bound: similar links are merged, into about this many classes.
            1 keeps the slowest link alone.

    >>> round(math.exp(log_mean_slots(np.full(60, math.log(2)), packets=np.ones(60))), 4)
    7.2516
    """
    if classes == 1 or math.isinf(exponents.max()):
        return float((exponents + np.log(packets)).max())
    exponents, log_scale = _rescale(exponents)
    exponents, packets, copies = _merge(exponents, packets, classes)

    # S_k is sub-Gaussian below its mean, and sub-gamma with the scale `attempts` above it.
    attempts = np.exp(exponents)
    means = packets * attempts
    reach = attempts * np.sqrt(2 * _TAIL * packets * -np.expm1(-exponents))
    start = np.floor(np.maximum(packets, means - reach).max())
    ends = means + reach + _TAIL * attempts
    decays = _decays(exponents)
    ends = np.minimum(ends, packets * np.ceil((_TAIL + np.log(packets)) / decays))
    single = packets.max() == 1

    def unfinished(offsets: Floats) -> Floats:
        slots = start + offsets
        at, link = np.nonzero(slots[:, None] < ends)
        if single:
            finished = -np.expm1(-decays[link] * slots[at])
        else:
            finished = _negative_binomial_cdf(slots[at], packets[link], exponents[link])
        with np.errstate(divide="ignore"):
            return -np.expm1(np.bincount(at, copies[link] * np.log(finished), minlength=slots.size))

    return log_scale + math.log(start + sum_falling(unfinished, ends.max() - start, _TOLERANCE * means.max()))


def log_mean_block_slots(exponents: Floats, sizes: Floats, classes: int | None = None) -> float:
    """ln E[max_k n_k L_k], where one draw L_k of the attempts stands for all n_k packets (eq. 17).

        E[max_k n_k L_k] = integral_{t >= 0} (1 - prod_k (1 - p_k^floor(t/n_k))) dt

    With unequal sizes the integrand's steps are summed one by one. A link that would need more than its
    share of two million steps takes longer ones with the same mean. That happens only past a mean of
    55,000/K attempts, and the relative error then stays below (K/55,000)^2.

    >>> round(math.exp(log_mean_block_slots(np.log([2.0, 1.0]), sizes=np.array([1.0, 2.0]))), 9)
    2.5
    """
    if sizes.min() == sizes.max():
        return math.log(sizes[0]) + log_mean_slots(exponents, np.ones_like(sizes), classes)
    if math.isinf(exponents.max()):
        return math.inf
    exponents, log_scale = _rescale(exponents)
    decays = _decays(exponents)
    coarse = np.maximum(decays, _TAIL * sizes.size / _MOST_STEPS)
    strides = sizes * coarse / decays
    shifts = sizes / -np.expm1(-decays) - strides / -np.expm1(-coarse)

    # Step l + 1 of a link multiplies the product by (1 - p^(l+1)) / (1 - p^l).
    times, jumps = [], []
    for decay, stride, shift in zip(coarse, strides, shifts, strict=True):
        steps = np.arange(1, math.ceil(_TAIL / decay) + 2)
        times.append(shift + stride * steps[1:])
        jumps.append(np.diff(np.log1p(-np.exp(-decay * steps))))
    start = (shifts + strides).max()
    time = np.maximum(np.concatenate(times), start)
    order = np.argsort(time, kind="stable")
    unfinished = -np.expm1(-np.cumsum(np.concatenate(jumps)[order][::-1])[::-1])
    return log_scale + math.log(start + (np.diff(time[order], prepend=start) * unfinished).sum())


def _rescale(exponents: Floats) -> tuple[Floats, float]:
    """Smaller exponents, and the logarithm of the factor by which they shorten the time.

    A link that takes exp(60) attempts no longer shows that slots are discrete, so its time is
    proportional to exp(x). Links that are clipped from below are too quick to matter.
    """
    largest = float(exponents.max())
    if largest > _LARGEST_EXPONENT:
        exponents = exponents - largest + _LARGEST_EXPONENT
    return np.maximum(exponents, _SMALLEST_EXPONENT), max(0.0, largest - _LARGEST_EXPONENT)


def _decays(exponents: Floats) -> Floats:
    """-ln p, accurate for p near 0 and near 1."""
    near_one = -np.log1p(-np.exp(-np.maximum(exponents, 1)))
    return np.where(exponents > 1, near_one, -np.log(-np.expm1(-exponents)))


def _merge(exponents: Floats, packets: Floats, classes: int | None) -> tuple[Floats, Floats, Floats]:
    """The exponent, packets and number of members of each class. Without `classes`, members are equal.

    A class takes its members' mean log-odds of outage. ln F_k is concave in those, F_k being the
    distribution function of a beta variable's logit. By Jensen's inequality merging can thus only
    shorten the time, and it does so only to second order.
    """
    merged = []
    for size in {*packets.tolist()}:
        ranked = np.sort(exponents[packets == size])[::-1]
        if classes is None:
            firsts = np.flatnonzero(np.diff(ranked, prepend=math.inf))
        else:
            # The slowest links decide the maximum, so their classes are the smallest.
            firsts = np.array(sorted({ranked.size * rank**2 // classes**2 for rank in range(classes)}))
        copies = np.append(firsts[1:], ranked.size) - firsts
        log_odds = np.add.reduceat(np.log(np.expm1(ranked)), firsts) / copies
        merged.append([np.logaddexp(0, log_odds), np.full(firsts.size, size), copies])
    exponents, packets, copies = np.concatenate(merged, axis=1)
    return exponents, packets, copies


def _negative_binomial_cdf(slots: Floats, packets: Floats, exponents: Floats) -> Floats:
    success = np.exp(-exponents)
    rare = exponents > _POISSON_EXPONENT
    cdf = np.empty_like(slots)
    cdf[rare] = gammainc(packets[rare], (slots * success)[rare])
    cdf[~rare] = betainc(packets[~rare], (slots - packets + 1)[~rare], success[~rare])
    return cdf
