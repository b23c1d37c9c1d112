"""`gradwave report`."""

import importlib.util
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from gradwave.harness.support.errors import InputError

_MOST_POINTS = 1_000_000


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR", help="Results folders; several are compared.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where it goes.  [default: DIR/report; for several, the first's comparison]"),
    ] = None,
    points: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these points, by their numbers, as in 0,3,8-11.")
    ] = None,
    baseline: Annotated[int | None, typer.Option(metavar="N", help="The point to compare the others with.")] = None,
    target_loss: Annotated[float | None, typer.Option(metavar="X", help="Time the runs to this loss.")] = None,
    target_accuracy: Annotated[float | None, typer.Option(metavar="X", help="Or to this accuracy, 0 to 1.")] = None,
    repetition: Annotated[
        int | None, typer.Option(metavar="N", help="The run whose timeline is shown.  [default: the first]")
    ] = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write TensorBoard logs.")] = False,
) -> None:
    """Write one HTML page on stored results, with its figures as PNG and PDF and its tables as CSV."""
    if target_loss is not None and target_accuracy is not None:
        raise InputError("--target-loss, --target-accuracy: give one of the two")
    if tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("--tensorboard: TensorBoard is not installed; run: pip install tensorboard")
    numbers = [] if points is None else _numbers(points)
    folders = list({folder.resolve(): folder for folder in folders}.values())

    from gradwave.store.results import load

    for folder in folders:
        _refuse_parent(folder)
    studies = [load(folder) for folder in folders]

    from gradwave.analysis.report.destination import replacing
    from gradwave.analysis.report.page import PAGE, SECTIONS, write_report
    from gradwave.analysis.report.scope import Choices, Scope
    from gradwave.studies.progress import progress_bar

    scope = Scope(studies, Choices(numbers, baseline, repetition, target_loss, target_accuracy))
    out = out or folders[0] / ("report" if len(folders) == 1 else "comparison")
    with replacing(out) as draft, progress_bar("report", len(SECTIONS), show=True, unit="sections") as on_progress:
        write_report(scope, draft, on_progress)
        if tensorboard:
            from gradwave.analysis.report.events import write_events

            write_events(scope, draft / "tensorboard")
    print(f"Report: {out / PAGE}")
    if tensorboard:
        print(f"Logs:   {shlex.join(['tensorboard', '--logdir', str(out / 'tensorboard')])}")


def _numbers(text: str) -> list[int]:
    """
    >>> _numbers("0, 3,8-10")
    [0, 3, 8, 9, 10]
    """
    numbers: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(numbers) > _MOST_POINTS:
            raise InputError(f"--points: {item!r} is not a point's number or a range; write as in 0,3,8-11")
        numbers += span
    return numbers


def _refuse_parent(folder: Path) -> None:
    """`results`, and the folder of a reproduction, hold their studies one level down."""
    from gradwave.store.manifest import NAME as MANIFEST

    if not (folder / MANIFEST).exists() and (inner := sorted(folder.glob(f"*/{MANIFEST}"))):
        raise InputError(f"{folder}: not a results folder; name those in it, such as {inner[0].parent}")
