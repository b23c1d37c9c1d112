"""From an experiment to its plan. What the settings cannot tell is found by short runs on an instant network."""

import dataclasses
from typing import Literal

from gradwave.analysis.completion import Scenario, completion_time
from gradwave.analysis.completion.from_settings import needs_data, planned_sections, scenario_of
from gradwave.analysis.completion.plan import Plan
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError

Rounds = Literal["bound", "measured"] | int

_HOPELESS = 3
"""Rounds are measured for ever more workers, until the time is this many times the best so far."""


def plan_for(settings: RunSettings, rounds: Rounds, max_workers: int) -> Plan:
    cocoa, _ = planned_sections(settings)
    if rounds == "bound" and cocoa.lacks_bound:
        raise InputError(f"--rounds: the bound does not hold with {cocoa.lacks_bound}; add --rounds measured")
    if needs_data(settings):
        run, sizes = _probe(settings, settings.workers.count, {"rounds": 1}, train=False)
        scenario = scenario_of(settings, sizes, run)
    else:
        scenario = scenario_of(settings)
    if rounds == "measured":
        scenario = dataclasses.replace(scenario, measured_rounds=_measure_rounds(settings, scenario, max_workers))
    elif rounds != "bound":
        scenario = dataclasses.replace(scenario, measured_rounds=rounds)
    return Plan.of(scenario, max_workers)


def _measure_rounds(settings: RunSettings, scenario: Scenario, max_workers: int) -> dict[int, float]:
    """At the given count, and at 1, 2, 4 and so on."""
    measured: dict[int, float] = {scenario.count: _rounds_to_gap(settings, scenario.count)}
    if scenario.listed_settings:
        return measured
    last, times = min(max_workers, scenario.samples), []
    for count in (min(2**power, last) for power in range((last - 1).bit_length() + 1)):
        measured[count] = measured.get(count) or _rounds_to_gap(settings, count)
        # With NOMA's uplink at its least, so that its estimate is not needed.
        classes = 1 if scenario.noma else None
        times.append(completion_time(dataclasses.replace(scenario, count=count, measured_rounds=measured), classes))
        if times[-1].total >= min(time.total for time in times) * _HOPELESS:
            break
    return dict(sorted(measured.items()))


def _rounds_to_gap(settings: RunSettings, count: int) -> int:
    run, _ = _probe(settings, count, {"rule": "gap"}, train=True)
    if run["stop_reason"] != "gap":
        raise InputError(
            f"algorithm.gap: {count} workers were still at {run['gap']:.3g} after {run['rounds']:,} rounds; "
            "raise it or algorithm.regularization"
        )
    return int(run["rounds"])


def _probe(settings: RunSettings, count: int, stop: Row, train: bool) -> tuple[Row, list[int]]:
    """One run's row, and its workers' numbers of examples."""
    from gradwave.studies.study import run

    stored = settings.stored()
    changes = {
        "task": stored["task"] | {"train": train},
        "workers": {"count": count},
        "network": {"kind": "links"},
        "stop": stop,
        "measure": {"every": 0, "transfers": False},
    }
    results = run(stored | changes, progress=False)
    return results.runs.to_dict("records")[0], results.workers["samples"].tolist()
