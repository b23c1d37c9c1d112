"""`gradwave profile`."""

import os
import platform
from pathlib import Path
from typing import Annotated

import typer

from gradwave.commands.options import ExperimentArgument, Overrides
from gradwave.harness.support.errors import InputError

_MOST_SAMPLES = 1_000_000
_STEADY = ("workers.sample_time_s=0", "workers.state_heat=0.5")
"""The experiment may already name the file that is about to be written."""


def profile(
    experiment: ExperimentArgument,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(metavar="FILE.toml", help="The profile to write.")] = Path("profile.toml"),
    samples: Annotated[int, typer.Option(metavar="N", help="How many samples to time each model on.")] = 10_000,
    busy: Annotated[bool, typer.Option("--busy", help="Add a training and a downloading state.")] = False,
) -> None:
    """Time an experiment's models on this machine, as a device profile for its workers."""
    if not 1 <= samples <= _MOST_SAMPLES:
        raise InputError(f"--samples: {samples} is not from 1 to {_MOST_SAMPLES:,}")
    if out.suffix != ".toml":
        raise InputError(f"--out: {out} must end in .toml")
    if os.path.lexists(out):
        raise InputError(f"--out: {out} exists; remove it, or name another file")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"--out: cannot write in {out.parent}; name a file in a folder that exists")
    from gradwave.experiment.points import read_experiment

    points = read_experiment(experiment, [*(overrides or ()), *_STEADY]).points

    import tomli_w
    import torch

    from gradwave.store import files
    from gradwave.training.hardware.profiling import measure_profile

    measured = measure_profile((point.settings for point in points), samples, busy)
    origin = f"# Seconds for one sample, from `gradwave profile` on {platform.machine()}, torch {torch.__version__}.\n"
    files.write(out, (origin + tomli_w.dumps(measured.model_dump(exclude_defaults=True))).encode())
    for state in measured.states:
        for model, seconds in state.by_model.items():
            typer.echo(f"{model}, {state.name}: {1 / seconds:,.0f} samples/s")
    typer.echo(f"\nWrote {out}. Give that file as workers.sample_time_s.")
