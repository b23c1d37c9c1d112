"""`gradwave run`."""

import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradwave.commands.options import AsJson, ExperimentArgument, Jobs, Overrides

if TYPE_CHECKING:
    from gradwave.experiment import Experiment


def run(
    experiment: ExperimentArgument,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: results/EXPERIMENT]")
    ] = None,
    jobs: Jobs = 1,
    as_json: AsJson = False,
    plot: Annotated[bool, typer.Option(help="Draw training.png, with the same run on an instant network.")] = True,
) -> None:
    """Run an experiment, or finish one that was interrupted."""
    from gradwave.experiment import read_experiment

    checked = read_experiment(experiment, overrides or ())

    from gradwave.store.results import Results
    from gradwave.study import conduct
    from gradwave.summary import print_json, print_summary

    folder = out or _default_folder(checked)
    try:
        tally = conduct(checked, folder, jobs, plot, progress=True)
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are kept, and the same command makes the rest.", file=sys.stderr)
        raise typer.Exit(1) from None
    if as_json:
        print_json(Results(folder))
    elif tally.made or tally.kept:
        print_summary(Results(folder), folder, tally)
    tally.raise_failures()


def _default_folder(experiment: "Experiment") -> Path:
    """`results/NAME`; where that holds something else, `results/NAME-2`, and so on."""
    from gradwave.store.folder import Folder, FolderTakenError

    for number in itertools.count(1):
        path = Path("results", experiment.name + (f"-{number}" if number > 1 else ""))
        try:
            Folder(path, experiment).check()
        except FolderTakenError:
            continue
        break
    return path
