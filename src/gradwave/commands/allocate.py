"""`gradwave allocate`: the MED program on its own."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from gradwave.commands.output import output_to_stderr


def allocate(
    instance: Annotated[Path, typer.Argument(metavar="INSTANCE.json", help="Tasks, learners and budget.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
    time_limit_s: Annotated[
        float | None,
        typer.Option("--time-limit", metavar="S", help="Seconds to search.", show_default="10"),
    ] = None,
) -> None:
    """Share each task's shards among learners, for the least expected delay."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from gradwave.training.algorithms.multitask.allocation import DEFAULT_TIME_LIMIT_S, read_instance, solve

    given = read_instance(instance)
    with output_to_stderr():  # HiGHS prints some diagnostics even when told to be silent.
        result = solve(given, time_limit_s=DEFAULT_TIME_LIMIT_S if time_limit_s is None else time_limit_s)
    if as_json:
        keys = ("objective_s", "cost", "gap", "lower_bound_s", "task_delay_s")
        shares = [dataclasses.asdict(share) for share in result.shares]
        typer.echo(json.dumps({key: getattr(result, key) for key in keys} | {"allocation": shares}, indent=2))
        return

    names = [Column(header, overflow="fold") for header in ("task", "learner")]
    numbers = [Column(header, justify="right") for header in ("shards", "task delay (s)", "deadline (s)")]
    table = Table(*names, *numbers, box=None, pad_edge=False)
    for task in given.tasks:
        times = [f"{result.task_delay_s[task.name]:.3f}", f"{task.deadline_s:g}"]
        for row, share in enumerate(share for share in result.shares if share.task == task.name):
            table.add_row(Text(task.name), Text(share.learner), str(share.shards), *([] if row else times))
    Console().print(table)
    if idle := [learner.name for learner in given.learners if learner.name not in result.assignment]:
        typer.echo(f"Idle: {', '.join(idle)}")
    proof = f"within {100 * result.gap:.2g}% of the optimum" if result.gap else "optimal"
    typer.echo(f"\nSum of expected delays: {result.objective_s:.3f} s ({proof})")
    typer.echo(f"Cost: {result.cost:g}" + ("" if given.budget is None else f" of {given.budget:g}"))
