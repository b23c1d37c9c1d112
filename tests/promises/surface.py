"""Lists the names that the user docs show. At each release, add this script's output to names.txt."""

import dataclasses
import importlib
import inspect
import re
import typing
from pathlib import Path

import typer

import gradwave
from gradwave.commands import program
from gradwave.experiment.points import StudySettings, preset_names
from gradwave.harness.settings.algorithms.base import OwnAlgorithmSettings
from gradwave.harness.settings.algorithms.selection import OortOptions
from gradwave.harness.settings.base import Section
from gradwave.harness.settings.kinds import KINDS
from gradwave.harness.settings.messages import CODECS
from gradwave.harness.settings.profiles import Profile
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.task import DATASETS, MODELS
from gradwave.harness.support.seeds import Seeds
from gradwave.ns3_scripts.fading import scenario as fading
from gradwave.ns3_scripts.ip import network as ip
from gradwave.ns3_scripts.wifi import network as wifi
from gradwave.training.tasks.task import Task

FOR_DEVELOPERS = ("architecture", "contributing")
HANDED_TO_USERS = {"wifi cell": wifi.Cell, "fading cell": fading.Cell, "ip cell": ip.Cell}
IN_PART = {
    "Algorithm.task": (
        Task,
        ["buffers", "evaluate", "gradient", "initial", "parameters", "samples", "step", "unflatten"],
    ),
    "Algorithm.seeds": (Seeds, ["generator"]),
}
"""Objects of which only the members that the manual names are public."""


def _members(thing):
    """Its methods, its fields, and the attributes that its docstring lists and its constructor sets."""
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    listed = re.findall(r"^    (\w+):", inspect.getdoc(thing).partition("Attributes:")[2], re.MULTILINE)
    assigned = getattr(getattr(thing.__init__, "__code__", None), "co_names", ())
    return dict.fromkeys([*fields, *(name for name in listed if name in assigned)]) | dict(vars(thing))


def _python(name, thing):
    yield f"python {name}"
    if inspect.isfunction(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            where = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else f"argument {place}"
            if parameter.name != "self":
                yield f"python {name}: {where} {parameter.name}"
    elif inspect.isclass(thing):
        for member, value in _members(thing).items():
            if not member.startswith("_"):
                yield from _python(f"{name}.{member}", value)


def _command(name):
    app = typer.Typer(add_completion=False)
    app.command(name)(getattr(importlib.import_module(f"gradwave.commands.{name}"), name))
    yield f"command {name}"
    for parameter in typer.main.get_command(app).params:
        yield from (f"command {name} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag[0] == "-")


def _within(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _within(argument)


def _keys(prefix, schema):
    for name, field in schema.model_fields.items():
        yield f"key {prefix}{name}"
        if prefix or name not in KINDS:
            for part in _within(field.annotation):
                if typing.get_origin(part) is typing.Literal:
                    yield from (f"key {prefix}{name} = {value}" for value in typing.get_args(part))
                elif inspect.isclass(part) and issubclass(part, Section) and part is not Profile:
                    yield from _keys(f"{prefix}{name}.", part)


def names():
    public = {name: getattr(gradwave, name) for name in gradwave.__all__} | HANDED_TO_USERS
    for name, (thing, members) in IN_PART.items():
        public |= {f"{name}.{member}": _members(thing)[member] for member in members}
    schemas = {f"{section}[{kind}].": schema for section, kinds in KINDS.items() for kind, schema in kinds.items()}
    schemas |= {"": RunSettings, "algorithm[own].": OwnAlgorithmSettings, "profile file: ": Profile}
    return {
        *(line for name, thing in public.items() for line in _python(name, thing)),
        *(line for name in program.COMMANDS for line in _command(name)),
        *(line for prefix, schema in schemas.items() for line in _keys(prefix, schema)),
        *_keys("", StudySettings),
        *(f"preset {name}" for name in preset_names()),
        *(f"key messages.{key} = {name}" for key in ("codec", "model_codec") for name in CODECS),
        *_keys("algorithm.selection_options[oort].", OortOptions),
        *(f"key task.dataset = {name}" for name in DATASETS),
        *(f"key task.model = {name}" for name in MODELS),
    }


def shown(root):
    """Those of the names whose every part stands in the code of the user docs, or in an example."""
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    manual = "".join(page.read_text() for page in pages if page.stem not in FOR_DEVELOPERS)
    code = re.findall(r"```.*?```|`[^`\n]+`", manual, re.DOTALL)
    code += [path.read_text() for pattern in ("docs/**/*.ipynb", "examples/*.*") for path in root.glob(pattern)]
    words = set(re.findall(r"[\w-]+", " ".join(code)))

    def is_shown(name):
        kind, _, rest = name.partition(" ")
        if kind == "python":
            member, _, parameter = rest.partition(": ")
            return {re.split("[ .]", member)[-1], *parameter.split()[-1:]} <= words
        return kind != "command" or all(word in words for word in rest.split())

    return set(filter(is_shown, names()))


if __name__ == "__main__":
    print("\n".join(sorted(shown(Path(__file__).parents[2]))))
