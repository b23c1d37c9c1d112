"""Writes settings.md from the schema. Run it after changing a setting; a test fails until then."""

import re
import types
import typing
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic.fields import FieldInfo

from gradwave.experiment.points import StudySettings
from gradwave.harness.settings.algorithms.aggregation import AggregationSettings
from gradwave.harness.settings.algorithms.base import OwnAlgorithmSettings
from gradwave.harness.settings.algorithms.federated import (
    AsynchronousSettings,
    FederatedSettings,
    ServerOptimizerSettings,
)
from gradwave.harness.settings.algorithms.selection import SelectionSettings
from gradwave.harness.settings.base import Section
from gradwave.harness.settings.hardware import Hardware
from gradwave.harness.settings.kinds import KINDS
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.task import TaskSettings
from gradwave.harness.settings.tasks import SharedTaskSettings

PAGE = Path(__file__).parent / "reference/settings.md"
_INTRODUCTION = """# Settings

<!-- Written by docs/write_settings.py from the schema. -->

An experiment is a TOML file, or a dict with the same keys. Every key has a default, and names end in their unit.
`--set KEY=VALUE` changes one for a single command. Your own code is named as `"file.py:name"`, relative to the
experiment file, and **running the experiment runs that code**. In a dict, the object itself can take its place.
"""

_SECTIONS = ("task", "tasks", "workers", "algorithm", "messages", "network", "controller", "stop", "measure")

_SHARED: dict[type[Section], str] = {
    FederatedSettings: "local training",
    AggregationSettings: "aggregation",
    SelectionSettings: "client selection",
    ServerOptimizerSettings: "server optimizers",
    AsynchronousSettings: "asynchronous training",
}
"""Keys that several kinds have are listed once, under these titles."""

Fields = dict[str, FieldInfo]


def _own(schema: type[Section], *listed_above: type[Section]) -> Fields:
    """Its keys, less those that a table above it has described in the same way."""

    def is_listed(name: str, field: FieldInfo) -> bool:
        fields = [other.model_fields[name] for other in listed_above if name in other.model_fields]
        return any(other.default == field.default for other in fields)

    return {name: field for name, field in schema.model_fields.items() if not is_listed(name, field)}


def _tables() -> list[tuple[str, str, Fields]]:
    """Each table's heading, introduction and keys."""
    top = RunSettings.model_fields
    tables = [("The top level", "", {"seed": top["seed"], **StudySettings.model_fields})]
    for name in _SECTIONS:
        if name == "tasks":
            tables.append(("`[[tasks]]`", SharedTaskSettings.__doc__ or "", _own(SharedTaskSettings, TaskSettings)))
        elif name in KINDS:
            tables += _kinds(name)
        else:
            fields = typing.cast(type[Section], top[name].annotation).model_fields
            tables += [(f"`[{name}]`", "", fields), *_nested(name, fields)]
    return tables


def _nested(section: str, fields: Fields) -> list[tuple[str, str, Fields]]:
    """Those of the keys that hold a table, or a list of tables."""
    tables = []
    for name, field in fields.items():
        for schema, is_listed in _sections(field.annotation).items():
            heading = f"`[[{section}.{name}]]`" if is_listed else f"`[{section}.{name}]`"
            tables.append((heading, schema.__doc__ or "", schema.model_fields))
            if schema is Hardware:
                tables += _nested(f"{section}.{name}", schema.model_fields)
    return tables


def _sections(annotation: Any, is_listed: bool = False) -> dict[type[Section], bool]:
    """The tables that a key can hold, each with whether it comes only in a list."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return {annotation: is_listed}
    found: dict[type[Section], bool] = {}
    for member in typing.get_args(annotation):
        found = _sections(member, is_listed or typing.get_origin(annotation) is list) | found
    return found


def _kinds(section: str) -> list[tuple[str, str, Fields]]:
    own = {"file.py:Class": OwnAlgorithmSettings} if section == "algorithm" else {}
    kinds: dict[str, type[Section]] = {**KINDS[section], **own}
    tables: list[tuple[str, str, Fields]] = []
    listed: list[type[Section]] = []
    for number, (kind, schema) in enumerate(kinds.items()):
        bases = [base for base in _SHARED if issubclass(schema, base)]
        for base in (base for base in bases if base not in listed):
            users = ", ".join(f"`{name}`" for name, other in kinds.items() if issubclass(other, base))
            inherited = [other for other in listed if issubclass(base, other)]
            tables.append((f"`[{section}]`, {_SHARED[base]}", f"These keys apply to {users}.", _own(base, *inherited)))
            listed.append(base)
        heading = f'`[{section}]`, `kind = "{kind}"`' + ("" if number else " (the default)")
        links = ", ".join(f"[{_SHARED[base]}](#{section}-{_SHARED[base].replace(' ', '-')})" for base in bases)
        text = (schema.__doc__ or "") + (f" It also takes the keys for {links}." if bases else "")
        tables.append((heading, text, _own(schema, *bases)))
        tables += _nested(section, tables[-1][2])
    return [(heading, text, {k: f for k, f in fields.items() if k != "kind"}) for heading, text, fields in tables]


def _as_toml(value: Any) -> str:
    """
    >>> _as_toml(5e6), _as_toml(1e-6), _as_toml({"from": 10.0, "to": 20.0})
    ('5e6', '1e-6', '{from = 10, to = 20}')
    """
    if isinstance(value, float):
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:g}")
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_as_toml(item)}" for key, item in value.items()) + "}"
    return tomli_w.dumps({"": value}).partition("= ")[2].strip()


def _choices(annotation: Any) -> tuple[Any, ...]:
    if typing.get_origin(annotation) is Literal:
        return typing.get_args(annotation)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        return _choices(members[0]) if len(members) == 1 else ()
    return ()


def _row(name: str, field: FieldInfo) -> str:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    shown = "" if default in (None, {}, []) or isinstance(default, Section) else f"`{_as_toml(default)}`"
    assert field.description, f"{name} has no docstring"
    listed = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
    meaning = " ".join(field.description.split())  # A row of a table has to be one line.
    return f"| `{name}` | {shown} | {listed and f'One of {listed}. '}{meaning} |"


def page() -> str:
    parts = [_INTRODUCTION]
    for heading, text, fields in _tables():
        rows = [_row(name, field) for name, field in fields.items()]
        parts += [f"## {heading}\n", *([f"{text}\n"] if text else [])]
        if rows:
            parts.append("\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows, ""]))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
