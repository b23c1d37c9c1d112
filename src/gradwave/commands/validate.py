"""`gradwave validate`."""

import dataclasses
import itertools
import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from gradwave.commands.options import AsJson, Jobs, Overrides
from gradwave.commands.output import output_to_stderr
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.validation.check import Check

_LEGEND = {
    "interval": "interval: the error's 99% confidence interval, corrected for the number of comparisons it judges.",
    "within noise": "within noise: the error is above what is allowed, but its interval holds zero.",
    "shown": "shown: the reference fails here, the device and room decide, or only the count of cells is judged.",
}


def validate(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[EXPERIMENT]", help="A TOML file or a preset, whose cell is to be checked.")
    ] = None,
    overrides: Overrides = None,
    quick: Annotated[bool, typer.Option("--quick", help="A sample of the checks, or smaller messages.")] = False,
    hardware: Annotated[bool, typer.Option("--hardware", help="Only the checks against real hardware.")] = False,
    engines: Annotated[
        bool, typer.Option("--engines", help="Only the fast engine against ns-3, in cells drawn at random.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw simulated against measured hardware.")
    ] = None,
    jobs: Jobs = 1,
    as_json: AsJson = False,
) -> None:
    """Check the simulation against hardware, Linux, theory and ns-3, or the fast engine on your own cell."""
    if plot and not plot.absolute().parent.is_dir():
        raise InputError(f"--plot: there is no folder {plot.parent}; make it, or name another file")
    if engines and (hardware or plot):
        raise InputError(f"--engines: leaves out what {'--hardware' if hardware else '--plot'} needs; choose one")
    if experiment is not None:
        if hardware or plot or engines:
            option = "--hardware" if hardware else "--plot" if plot else "--engines"
            raise InputError(f"{option}: is not about an experiment; leave one out")
        from gradwave.experiment.points import read_experiment

        checked = read_experiment(experiment, overrides or ())

        from gradwave.validation import own_cell

        return report(own_cell.measure(checked, quick, jobs), as_json)
    if overrides:
        raise InputError("--set: changes an experiment's settings; name the experiment too, or leave it out")

    from gradwave.validation import (
        cellular,
        fading,
        kernel_tcp,
        lte,
        picture,
        wifi_access,
        wifi_aggregates,
        wifi_drawn,
        wifi_engines,
        wifi_hardware,
        wifi_radio,
        wifi_theory,
    )

    checks: list[Check] = []
    stages = {
        "Wi-Fi against real hardware": wifi_hardware,
        "TCP against the Linux kernel's": kernel_tcp,
        "802.11a, b and g against theory": wifi_theory,
        "802.11n, ac and ax against theory and ns-3's examples": wifi_aggregates,
        "802.11ax under p-persistence and OFDMA": wifi_access,
        "Priorities, link SNR and fades": wifi_radio,
        "Wi-Fi engines": wifi_engines,
        "The fast engine against ns-3 in drawn cells": wifi_drawn,
        "Fading against theory": fading,
        "Cellular against theory": cellular,
        "Cellular against ns-3's LTE": lte,
    }
    if hardware or engines:
        only = wifi_hardware if hardware else wifi_drawn
        stages = {title: stage for title, stage in stages.items() if stage is only}
    for number, (title, stage) in enumerate(stages.items(), 1):
        print(f"[{number}/{len(stages)}] {title}", file=sys.stderr)
        with output_to_stderr():  # A stage may say that it is compiling.
            checks += stage.measure(quick, jobs)
        if plot and stage is wifi_hardware:
            picture.draw(checks, plot)
    report(checks, as_json)


def report(checks: list[Check], as_json: bool) -> None:
    """Print the table, and fail if it holds a miss."""
    print(_as_json(checks) if as_json else _as_text(checks))
    if misses := [check for check in checks if check.verdict == "miss"]:
        raise GradwaveError(f"{len(misses)} of {len(checks)} checks missed; the first is {misses[0].case}")


def _as_json(checks: list[Check]) -> str:
    records = [dataclasses.asdict(check) | {"error": check.error, "verdict": check.verdict} for check in checks]
    for record in records:
        record |= {key: None for key, value in record.items() if isinstance(value, float) and not math.isfinite(value)}
    return json.dumps(records, indent=1)


def _as_text(checks: list[Check]) -> str:
    width = max(len(check.case) for check in checks)
    lines = [f"  {'':{width}} {'simulated':>10} {'expected':>10} {'error':>8} {'interval':>8} {'allowed':>11}  verdict"]
    for group, members in itertools.groupby(checks, key=lambda check: check.group):
        lines += ["", group]
        for check in members:
            noise = "" if check.noise is None else f"+-{check.noise:.1%}"
            allowed = "" if check.tolerance is None else f"{check.tolerance:.1%}"
            if check.tolerance_below:
                allowed = f"-{check.tolerance_below:.0%}, +{check.tolerance:.0%}"
            numbers = f"{check.measured:10.4g} {check.expected:10.4g} {check.error:+8.2%} {noise:>8} {allowed:>11}"
            lines.append(f"  {check.case:{width}} {numbers}  {check.verdict}")
    verdicts = {check.verdict for check in checks}
    legend = [text for word, text in _LEGEND.items() if word == "interval" or word in verdicts]
    return "\n".join([*lines, "", *legend])
