"""How the learning rate changes from round to round."""

import math
import numbers
from collections.abc import Callable

from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

Schedule = Callable[[int], float]
"""The factor on the learning rate in a round. Rounds count from 1."""


def cosine(round: int, rounds: int) -> float:
    """Half a period, which starts at 1 and would reach 0 in the round after the last.

    >>> cosine(1, 4), cosine(3, 4)
    (1.0, 0.5)
    """
    return (1 + math.cos(math.pi * min(1, (round - 1) / rounds))) / 2


def build_schedule(choice: str | Reference, stop: StopSettings) -> Schedule:
    if isinstance(choice, str):
        return lambda round: cosine(round, stop.rounds) if choice == "cosine" and stop.rounds else 1.0
    function = choice.load_function("algorithm.schedule")

    def checked(round: int) -> float:
        factor = function(round)
        if not isinstance(factor, numbers.Real) or not 0 <= float(factor) < math.inf:
            raise InputError(
                f"algorithm.schedule: it returns {factor!r} for round {round}; return a factor of 0 or more"
            )
        return float(factor)

    return checked
