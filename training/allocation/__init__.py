"""Sharing several tasks' data among learners whose speeds are uncertain. Nothing here imports torch."""

from gradwave.training.allocation.feasibility import InfeasibleError
from gradwave.training.allocation.instance import Instance, Learner, State, Task, parse_instance
from gradwave.training.allocation.med import DEFAULT_TIME_LIMIT_S, Allocation, Share, solve
from gradwave.training.allocation.problem import expected_delay_s
from gradwave.training.allocation.reading import read_instance
from gradwave.training.allocation.shared_channel import ChannelPlan, shared_times_s, solve_shared

__all__ = [
    "DEFAULT_TIME_LIMIT_S",
    "Allocation",
    "ChannelPlan",
    "InfeasibleError",
    "Instance",
    "Learner",
    "Share",
    "State",
    "Task",
    "expected_delay_s",
    "parse_instance",
    "read_instance",
    "shared_times_s",
    "solve",
    "solve_shared",
]
