"""`gradwave run`."""

import itertools
import sys
from pathlib import Path
from typing import Annotated

import typer

from gradwave.commands.options import AsJson, ExperimentArgument, Jobs, Overrides


def run(
    experiment: ExperimentArgument,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: results/EXPERIMENT]")
    ] = None,
    jobs: Jobs = 1,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers then make the runs.")
    ] = None,
    as_json: AsJson = False,
    plot: Annotated[bool, typer.Option(help="Draw training.png, with the same run on an instant network.")] = True,
) -> None:
    """Run an experiment, or finish one that was interrupted."""
    from gradwave.experiment.points import read_experiment
    from gradwave.harness.settings.networks.base import network_line

    checked = read_experiment(experiment, overrides or ())

    print(
        network_line([point.settings.network for point in checked.points]),
        file=sys.stderr if as_json else None,
        flush=True,
    )

    from gradwave.commands.summary import print_json, print_summary
    from gradwave.store.folder import FolderTakenError
    from gradwave.store.results import Results
    from gradwave.studies.study import conduct

    # Where results/NAME holds something else, the default is results/NAME-2, and so on.
    for number in itertools.count(1):
        folder = out or Path("results", checked.name + (f"-{number}" if number > 1 else ""))
        try:
            tally = conduct(checked, folder, jobs, plot, progress=True, cluster=cluster)
            break
        except FolderTakenError:
            if out:
                raise
        except KeyboardInterrupt:
            print("Interrupted. Finished runs are kept, and the same command makes the rest.", file=sys.stderr)
            raise typer.Exit(1) from None
    if as_json:
        print_json(Results(folder))
    elif tally.made or tally.kept:
        print_summary(Results(folder), folder, tally)
    tally.raise_failures()
