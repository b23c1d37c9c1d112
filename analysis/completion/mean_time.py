"""The exact mean completion time, phase by phase."""

import math
from dataclasses import dataclass

import numpy as np

from gradwave.analysis.checks import require_between
from gradwave.analysis.completion.duration import Duration
from gradwave.analysis.completion.noma import noma_slots
from gradwave.analysis.completion.outage import (
    distribution_exponents,
    multicast_exponent,
    required_snr,
    uplink_exponents,
)
from gradwave.analysis.completion.rounds import planned_rounds
from gradwave.analysis.completion.scenario import Scenario
from gradwave.analysis.completion.slowest import log_mean_block_slots, log_mean_slots

PHASES = ("distribution", "compute", "uplink", "multicast")


@dataclass(frozen=True)
class CompletionTime:
    """The four phases, the last three summed over all rounds.

    Args:
        rounds_measured: Whether `rounds` was measured, or is the bound M_K.
    """

    rounds: float
    rounds_measured: bool
    distribution: Duration
    compute: Duration
    uplink: Duration
    multicast: Duration

    @property
    def total(self) -> Duration:
        return self.distribution + self.compute + self.uplink + self.multicast


def completion_time(scenario: Scenario, classes: int | None = None) -> CompletionTime:
    """The mean time to train, each phase waiting for its slowest worker (eq. 24, 31).

        T = omega E[max_k n_k L_dist,k]
          + M_K (max_k(c_k n_k)/eps_l + omega E[max_k L_up,k] + omega exp(x_mul))

    Under packet delivery, a sum of n_k draws replaces n_k L_dist,k. A NOMA uplink is estimated, not exact.

    Args:
        classes: Asks for a quicker lower bound, with the links sorted into about this many classes.

    >>> time = completion_time(Scenario(count=8))
    >>> time.rounds, round(time.distribution.seconds, 3), round(time.total.seconds, 3)
    (1254, 1.04, 4.5)
    """
    rounds = planned_rounds(scenario)
    sizes = scenario.worker_sizes
    log_slots = log_mean_block_slots if scenario.delivery == "block" else log_mean_slots
    distribution = log_slots(distribution_exponents(scenario), sizes, classes)
    local_iteration_s = float((scenario.sample_times_s * sizes).max())
    return CompletionTime(
        rounds=rounds,
        rounds_measured=scenario.measured_rounds is not None,
        distribution=Duration(distribution) * scenario.slot_s,
        compute=Duration.of(local_iteration_s / scenario.local_accuracy) * rounds,
        uplink=Duration(_log_uplink_slots(scenario, classes)) * scenario.slot_s * rounds,
        multicast=Duration(multicast_exponent(scenario)) * scenario.multicast_packets * scenario.slot_s * rounds,
    )


def _log_uplink_slots(scenario: Scenario, classes: int | None) -> float:
    if scenario.noma is None or scenario.count == 1:
        packets = np.full(scenario.count, float(scenario.uplink_packets))
        return log_mean_slots(uplink_exponents(scenario), packets, classes)
    if classes is None:
        return math.log(noma_slots(scenario).mean())
    # The weakest worker, as if it met no interference.
    needed = required_snr(scenario.uplink_rate_bps, scenario.bandwidth_hz)
    return needed / float(scenario.uplink_snrs.min()) + math.log(scenario.uplink_packets)


def centralized_time_s(scenario: Scenario, sample_time_s: float = 1e-9) -> float:
    """c N / eps_G, the time for the server to train alone at c seconds per example.

    >>> round(centralized_time_s(Scenario()), 9)
    0.0046
    """
    require_between("sample_time_s", sample_time_s, 0, math.inf)
    return sample_time_s * scenario.samples / scenario.gap
