"""`gradwave profile`."""

import os
import platform
from pathlib import Path
from typing import Annotated, Any

import typer

from gradwave.commands.options import Overrides
from gradwave.harness.support.errors import InputError

_MOST_SAMPLES, _MOST_SECONDS = 1_000_000, 3600
_STEADY = ("workers.hardware=generic", "workers.sample_time_s=0", "workers.state_heat=0.5")
"""The experiment may already name the file that is about to be written."""


def profile(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[EXPERIMENT]", help="A TOML file or a preset, to time its own models too.")
    ] = None,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(metavar="FILE.toml", help="The profile to write.")] = Path("profile.toml"),
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time the built-in models for.")] = 40,
    samples: Annotated[int, typer.Option(metavar="N", help="Samples for each model of the experiment.")] = 10_000,
    busy: Annotated[bool, typer.Option("--busy", help="Add a training and a downloading state for those.")] = False,
) -> None:
    """Measure how fast this machine trains, as a profile for workers.hardware that serves any model."""
    if not 1 <= samples <= _MOST_SAMPLES:
        raise InputError(f"--samples: {samples} is not from 1 to {_MOST_SAMPLES:,}")
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds: {seconds:g} is not above 0 and at most {_MOST_SECONDS:,}")
    if busy and experiment is None:
        raise InputError("--busy: states are measured on an experiment's own models; name an experiment")
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out: {out} must end in .toml")
    if os.path.lexists(out):
        raise InputError(f"--out: {out} exists; remove it, or name another file")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"--out: cannot write in {out.parent}; name a file in a folder that exists")
    from gradwave.experiment.points import read_experiment

    points = read_experiment({} if experiment is None else experiment, [*(overrides or ()), *_STEADY]).points

    import tomli_w
    import torch

    from gradwave.store import files
    from gradwave.training.hardware.calibration import calibrate
    from gradwave.training.hardware.profiling import measure_profile
    from gradwave.training.tasks.build import device_of

    table: dict[str, Any] = {}
    if experiment is not None:
        measured = measure_profile((point.settings for point in points), samples, busy)
        table = measured.model_dump(exclude_defaults=True)
        for state in measured.states:
            for model, sample_time_s in state.by_model.items():
                typer.echo(f"{model}, {state.name}: {1 / sample_time_s:,.0f} samples/s")
    task = points[0].settings.task
    device = device_of(task.device)
    torch.set_num_threads(task.threads)
    where = f"{device} with task.threads = {task.threads}"
    typer.echo(f"Timing small models for {seconds:g} s, on {where}.")
    found = calibrate(seconds, device)
    quality = (
        f"Fitted to steps of {min(found.times_s) * 1e3:.2g} to {max(found.times_s) * 1e3:,.0f} ms. "
        f"The median error on one left out is {found.median_error:.0%}."
    )
    origin = f"# From `gradwave profile` on {platform.machine()}, torch {torch.__version__}, {where}.\n# {quality}\n"
    files.write(out, (origin + tomli_w.dumps({"prices_s": found.prices.model_dump()} | table)).encode())
    own = ", or as workers.sample_time_s for the speeds above" if table else ""
    typer.echo(f"{quality}\n\nWrote {out}. Give that file as workers.hardware{own}.")
