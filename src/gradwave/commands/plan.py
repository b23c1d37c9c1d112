"""`gradwave plan`."""

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gradwave.commands.options import AsJson, ExperimentArgument, Overrides
from gradwave.harness.support.errors import InputError

if TYPE_CHECKING:
    from gradwave.analysis.completion import Duration
    from gradwave.analysis.completion.plan import Plan
    from gradwave.studies.planning import Rounds

_PLOT = "plan.png"


def plan(
    experiment: ExperimentArgument,
    overrides: Overrides = None,
    max_workers: Annotated[int, typer.Option(metavar="N", help="The most workers to consider.")] = 1000,
    rounds: Annotated[
        str,
        typer.Option(metavar="bound|measured|N", help="The paper's bound, rounds measured by training, or a number."),
    ] = "bound",
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"Where {_PLOT} goes.  [default: results/EXPERIMENT-plan; with --json, none]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find by formula how long CoCoA takes over a fading channel, and the best number of workers."""
    from gradwave.analysis.stored import point_label
    from gradwave.experiment.points import read_experiment
    from gradwave.harness.settings.workers import MAX_WORKERS

    source = _parse_rounds(rounds)
    if not 1 <= max_workers <= MAX_WORKERS:
        raise InputError(f"--max-workers: {max_workers} is not a whole number from 1 to {MAX_WORKERS:,}")
    checked = read_experiment(experiment, overrides or ())
    for notice in checked.notices:
        print(notice, file=sys.stderr)

    from gradwave.studies.planning import plan_for

    plans = [(point.columns, plan_for(point.settings, source, max_workers)) for point in checked.points]
    named = {point_label(columns) or checked.name: found for columns, found in plans}
    if as_json:
        records = [columns | _record(found, source) for columns, found in plans]
        print(json.dumps(records if len(records) > 1 else records[0], indent=1))
    else:
        for name, found in named.items():
            _print(name, found, source)
    if out or not as_json:
        path = _draw(named, out or Path("results", f"{checked.name}-plan"))
        if not as_json:
            print(f"Plot: {path}")


def _parse_rounds(text: str) -> "Rounds":
    if text in ("bound", "measured"):
        return "bound" if text == "bound" else "measured"
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (1 <= number <= 1e15 and number.is_integer()):
        raise InputError(f"--rounds: {text!r} is not known; give bound, measured, or a whole number from 1 up")
    return int(number)


def _record(found: "Plan", source: "Rounds") -> dict[str, Any]:
    measured = found.scenario.measured_rounds
    return found.given.record() | {
        "rounds_source": source if isinstance(source, str) else "given",
        "measured_rounds": measured if source == "measured" else None,
        "best_workers": found.best.count if found.best else None,
        "best_at_limit": found.optimum.at_limit if found.optimum else None,
        "best": found.best.record() if found.best else None,
    }


def _print(name: str, found: "Plan", source: "Rounds") -> None:
    from gradwave.analysis.completion.mean_time import PHASES

    columns = [["", "workers", "rounds", *PHASES, "mean total", "lower bound", "upper bound"]]
    for title, forecast in (("as given", found.given), ("best", found.best)):
        if forecast:
            time = forecast.time
            times = [*(getattr(time, phase) for phase in PHASES), time.total, forecast.lower, forecast.upper]
            columns.append([title, str(forecast.count), f"{time.rounds:.7g}", *map(_written, times)])
    print(name)
    for label, *cells in zip(*columns, strict=True):
        if any(cells):
            print(f"  {label:<12}" + "".join(f"{cell:>16}" for cell in cells))
    print("", *_remarks(found, source), "", sep="\n")


def _remarks(found: "Plan", source: "Rounds") -> list[str]:
    scenario, optimum = found.scenario, found.optimum
    if optimum is None:
        key = scenario.listed_settings[0].removesuffix(".sizes")
        remarks = [f"No best count is sought, since {key} fixes the number of workers."]
    else:
        remarks = [f"Best number of workers: {optimum.count}, of {optimum.searched[0]} to {optimum.searched[-1]:,}."]
        if optimum.at_limit:
            remarks[0] += " That is the most considered, so more may be better still."
    if source == "bound":
        remarks.append("Rounds: the paper's bound, M_K. Training needs far fewer; see --rounds measured.")
    elif isinstance(scenario.measured_rounds, dict):
        listed = ", ".join(f"{count}: {rounds}" for count, rounds in scenario.measured_rounds.items())
        remarks.append(f"Rounds: measured by training, and interpolated between these worker counts ({listed}).")
    else:
        remarks.append("Rounds: as given, for any number of workers.")
    if scenario.noma:
        remarks.append("NOMA has no formula and no bounds: its uplink time is estimated from random rounds.")
    return remarks


def _written(time: "Duration | None") -> str:
    if time is None:
        return ""
    if math.isfinite(time.seconds):
        return f"{time.seconds:#.4g}".rstrip(".") + " s"
    return f"10^{time.log10_s:.4g} s" if math.isfinite(time.log10_s) else "for ever"


def _draw(plans: "dict[str, Plan]", folder: Path) -> Path:
    from gradwave.analysis.completion.picture import draw_plans
    from gradwave.analysis.drawing import save_png
    from gradwave.store import files

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot use {folder} ({error.strerror}); name another folder") from None
    with files.atomically(folder / _PLOT) as draft:
        save_png(draw_plans(plans), draft)
    return folder / _PLOT
