"""The options that several commands share."""

from typing import Annotated

import typer

ExperimentArgument = Annotated[str, typer.Argument(metavar="EXPERIMENT", help="A TOML file, or a preset's name.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in workers.count=5.")
]
Jobs = Annotated[int, typer.Option("--jobs", "-j", metavar="N", help="How many cores to use.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
