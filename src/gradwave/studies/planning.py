"""From an experiment to its plan. What the settings cannot tell is found by short runs on an instant network."""

import dataclasses
from typing import TYPE_CHECKING, Literal

from gradwave.analysis.completion import Scenario, completion_time
from gradwave.analysis.completion.from_settings import needs_data, planned_sections, scenario_of
from gradwave.analysis.completion.plan import Plan
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.settings.algorithms.cocoa import with_all_data
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError

if TYPE_CHECKING:
    from gradwave.store.results import Results

Rounds = Literal["bound", "measured"] | int

_HOPELESS = 3
"""Rounds are measured for ever more workers, until the time is this many times the best so far."""


def plan_for(settings: RunSettings, rounds: Rounds, max_workers: int) -> Plan:
    cocoa, _ = planned_sections(settings)
    if rounds == "bound" and cocoa.lacks_bound:
        raise InputError(f"--rounds: the bound does not hold with {cocoa.lacks_bound}; add --rounds measured")
    if settings.workers.sample_time_s is None:
        settings = _with_sample_times(settings)
    if needs_data(settings):
        results = _probe(settings, settings.workers.count, {"rounds": 1}, train=False)
        scenario = scenario_of(settings, results.workers["samples"].tolist(), results.runs.to_dict("records")[0])
    else:
        scenario = scenario_of(settings)
    if rounds == "measured":
        scenario = dataclasses.replace(scenario, measured_rounds=_measure_rounds(settings, scenario, max_workers))
    elif rounds != "bound":
        scenario = dataclasses.replace(scenario, measured_rounds=rounds)
    return Plan.of(scenario, max_workers)


def _with_sample_times(settings: RunSettings) -> RunSettings:
    """The hardware's, from one round with a worker on each kind."""
    workers, hardware = settings.workers, settings.workers.hardware
    kinds = len(hardware) if isinstance(hardware, list) else 1
    table = _probe(with_all_data(settings, kinds), kinds, {"rounds": 1}, train=False).workers
    times_s = (table["compute_s"] / table["samples"] * planned_sections(settings)[0].local_accuracy).tolist()
    speed = times_s[0] if kinds == 1 else [times_s[worker % kinds] for worker in range(workers.count)]
    return settings.model_copy(update={"workers": workers.model_copy(update={"sample_time_s": speed})})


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
    run = _probe(settings, count, {"rule": "gap"}, train=True).runs.to_dict("records")[0]
    if run["stop_reason"] != "gap":
        raise InputError(
            f"algorithm.gap: {count} workers were still at {run['gap']:.3g} after {run['rounds']:,} rounds; "
            "raise it or algorithm.regularization"
        )
    return int(run["rounds"])


def _probe(settings: RunSettings, count: int, stop: Row, train: bool) -> "Results":
    from gradwave.studies.study import run

    stored = settings.stored()
    changes = {
        "task": stored["task"] | {"train": train},
        "workers": {"count": count, "hardware": stored["workers"]["hardware"]},
        "network": {"kind": "links"},
        "stop": stop,
        "measure": {"every": 0, "transfers": False},
    }
    return run(stored | changes, progress=False)
