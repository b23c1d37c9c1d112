"""How often each link fails.

A link is described by its outage exponent x: an attempt fails with probability p = 1 - exp(-x), and a
packet takes exp(x) attempts on average (eq. 29). x stays exact long after p has rounded to 1.
"""

import math

import numpy as np

from gradwave.analysis.completion.scenario import Floats, Scenario


def outage_probability(exponent: float | Floats) -> Floats:
    """p = 1 - exp(-x).

    >>> float(outage_probability(multicast_exponent(Scenario(count=8))).round(4))
    0.0607
    """
    return np.asarray(-np.expm1(-exponent), dtype=float)


def required_snr(rate_bps: float, bandwidth_hz: float) -> float:
    """2^(R/B) - 1, the least linear SNR whose capacity carries the rate.

    >>> round(required_snr(rate_bps=2e6, bandwidth_hz=1e6), 9)
    3.0
    """
    try:
        return math.expm1(math.log(2) * rate_bps / bandwidth_hz)
    except OverflowError:
        return math.inf


@np.errstate(over="ignore")
def distribution_exponents(scenario: Scenario) -> Floats:
    """x_k = (2^(K R_dist/B) - 1) / rho_k: each worker has 1/K of the band and of the power (eq. 27).

    >>> distribution_exponents(Scenario(count=4, downlink_snr_db=10)).round(9).tolist()
    [0.1, 0.1, 0.1, 0.1]
    """
    needed = required_snr(scenario.distribution_rate_bps, scenario.bandwidth_hz / scenario.count)
    return needed / scenario.downlink_snrs


@np.errstate(over="ignore")
def uplink_exponents(scenario: Scenario) -> Floats:
    """x_k = (2^(K R_up/B) - 1) / (K eta_k): each worker has 1/K of the band and its full power (eq. 28).

    >>> uplink_exponents(Scenario(count=4, uplink_snr_db=10)).round(9).tolist()
    [0.025, 0.025, 0.025, 0.025]
    """
    needed = required_snr(scenario.uplink_rate_bps, scenario.bandwidth_hz / scenario.count)
    return needed / (scenario.count * scenario.uplink_snrs)


def multicast_exponent(scenario: Scenario) -> float:
    """x = (2^(R_mul/B) - 1) sum_k 1/rho_k: all workers must decode the same attempt (eq. 16).

    >>> round(multicast_exponent(Scenario(count=4, downlink_snr_db=10, multicast_rate_bps=20e6)), 9)
    0.4
    """
    needed = required_snr(scenario.multicast_rate_bps, scenario.bandwidth_hz)
    return needed * float((1 / scenario.downlink_snrs).sum())


@np.errstate(over="ignore")
def noma_exponents(scenario: Scenario) -> Floats:
    """Each worker's uplink exponent under NOMA with a fixed decoding order (from eq. 51).

    All workers send in every slot. They are decoded by falling mean SNR, the earlier worker first at a
    tie, and each is cancelled whether or not it was decoded. With theta = 2^(R_up/B) - 1,

        x_k = theta/eta_k + sum_{j decoded after k} ln(1 + theta eta_j/eta_k).

    The workers' outages depend on each other, so these do not give the time until all have delivered.

    >>> noma_exponents(Scenario(count=2, uplink_snr_db=10, uplink_rate_bps=20e6)).round(4).tolist()
    [0.7931, 0.1]
    """
    needed = required_snr(scenario.uplink_rate_bps, scenario.bandwidth_hz)
    snrs = scenario.uplink_snrs
    order = np.argsort(-snrs, kind="stable")
    exponents = needed / snrs
    for rank, worker in enumerate(order):
        exponents[worker] += np.log1p(needed * snrs[order[rank + 1 :]] / snrs[worker]).sum()
    return exponents
