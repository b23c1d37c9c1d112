"""How long distributed training takes over Rayleigh fading, and how many workers make it shortest.

The model is that of J. Song and M. Kountouris, "Wireless Distributed Edge Learning: How Many Edge Devices
Do We Need?", IEEE JSAC 39(7), 2021. Equation numbers throughout this package are that paper's.

>>> best = best_workers(Scenario(), max_workers=40)
>>> best.count, round(best.time.total.seconds, 3)
(8, 4.5)
"""

from gradwave.analysis.completion.bounds import (
    add_worker_advice,
    extra_worker_slows,
    lemma_bounds,
    lower_bound,
    upper_bound,
)
from gradwave.analysis.completion.duration import Duration
from gradwave.analysis.completion.large_data import (
    large_data_bound,
    large_data_slope_s,
    large_data_threshold,
    large_data_time,
)
from gradwave.analysis.completion.mean_time import CompletionTime, centralized_time_s, completion_time
from gradwave.analysis.completion.outage import (
    distribution_exponents,
    multicast_exponent,
    noma_exponents,
    outage_probability,
    uplink_exponents,
)
from gradwave.analysis.completion.rounds import planned_rounds, rounds_bound, unrounded_rounds_bound
from gradwave.analysis.completion.scan import Optimum, best_workers
from gradwave.analysis.completion.scenario import Noma, Range, Scenario

__all__ = [
    "CompletionTime",
    "Duration",
    "Noma",
    "Optimum",
    "Range",
    "Scenario",
    "add_worker_advice",
    "best_workers",
    "centralized_time_s",
    "completion_time",
    "distribution_exponents",
    "extra_worker_slows",
    "large_data_bound",
    "large_data_slope_s",
    "large_data_threshold",
    "large_data_time",
    "lemma_bounds",
    "lower_bound",
    "multicast_exponent",
    "noma_exponents",
    "outage_probability",
    "planned_rounds",
    "rounds_bound",
    "unrounded_rounds_bound",
    "uplink_exponents",
    "upper_bound",
]
