"""`gradwave repeat`."""

from pathlib import Path
from typing import Annotated

import typer

from gradwave.analysis.stored import point_label
from gradwave.harness.support.errors import GradwaveError


def repeat(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    point: Annotated[int | None, typer.Option(metavar="N", help="The run's point.  [default: the first]")] = None,
    repetition: Annotated[int | None, typer.Option(metavar="N", help="Its repetition.  [default: the first]")] = None,
) -> None:
    """Make a stored run again, and confirm that it matches.

    This runs any Python code that the stored settings name.
    """
    from gradwave.store.results import load
    from gradwave.studies.repeat import choose_run, differences_on_repeating

    results = load(folder)
    point, repetition = choose_run(results, point, repetition)
    label = point_label(results.points[point])
    which = f"point {point}{f' ({label})' if label else ''}, repetition {repetition}"
    if found := differences_on_repeating(results, point, repetition):
        raise GradwaveError("\n  ".join([f"{which}, does not match the stored run:", *found]))
    print(f"The run of {which}, matches the stored one exactly.")
