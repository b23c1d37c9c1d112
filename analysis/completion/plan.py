"""What `gradwave plan` finds for one scenario."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

from gradwave.analysis.completion.bounds import lower_bound, upper_bound
from gradwave.analysis.completion.duration import Duration
from gradwave.analysis.completion.mean_time import PHASES, CompletionTime, completion_time
from gradwave.analysis.completion.noma import NomaTooSlowError
from gradwave.analysis.completion.scan import Optimum, best_workers
from gradwave.analysis.completion.scenario import Scenario

_CURVE_POINTS = 40


@dataclass(frozen=True)
class Forecast:
    """The mean time at one worker count, and Proposition 1's bounds on it. NOMA has none."""

    count: int
    time: CompletionTime
    lower: Duration | None
    upper: Duration | None

    @classmethod
    def of(cls, scenario: Scenario) -> "Forecast":
        bounds = (None, None) if scenario.noma else (lower_bound(scenario).total, upper_bound(scenario).total)
        return cls(scenario.count, completion_time(scenario), *bounds)

    def record(self) -> dict[str, Any]:
        """As JSON holds it: what is past a double's range is None."""
        times = {phase: getattr(self.time, phase) for phase in (*PHASES, "total")}
        times |= {"lower": self.lower, "upper": self.upper}
        return {
            "workers": self.count,
            "rounds": self.time.rounds,
            **{f"{name}_s": _finite(time.seconds) if time else None for name, time in times.items()},
            "log10_total_s": _finite(self.time.total.log10_s),
        }


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        optimum: None where a setting that lists the workers fixes their number.
    """

    scenario: Scenario
    given: Forecast
    optimum: Optimum | None
    best: Forecast | None

    @classmethod
    def of(cls, scenario: Scenario, max_workers: int) -> "Plan":
        given = Forecast.of(scenario)
        if scenario.listed_settings:
            return cls(scenario, given, None, None)
        optimum = best_workers(scenario, max_workers)
        return cls(scenario, given, optimum, Forecast.of(scenario.with_count(optimum.count)))

    def curve(self) -> list[Forecast]:
        """Counts on both sides of the best, for a plot."""
        if self.optimum is None:
            return [self.given]
        best, searched = self.optimum.count, self.optimum.searched
        last = min(searched[-1], max(round(2.5 * best), best + 8, min(self.given.count + 2, 5 * best)))
        stride = math.ceil((last - searched[0] + 1) / _CURVE_POINTS)
        forecasts = []
        with contextlib.suppress(NomaTooSlowError):
            for count in range(searched[0] + (best - searched[0]) % stride, last + 1, stride):
                forecasts.append(Forecast.of(self.scenario.with_count(count)))
        return forecasts


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
