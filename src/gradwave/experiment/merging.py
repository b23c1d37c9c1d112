"""How tables of settings override one another: first the file, then a case, the swept values and `--set`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from gradwave.experiment.reading import Table
from gradwave.harness.settings.base import Section
from gradwave.harness.settings.kinds import KINDS, schema_of
from gradwave.harness.support.errors import InputError, suggest

_WHOLE_VALUES = ("partition", "dataset", "sample_time_s", "hardware", "absences")
"""Keys whose table is one value in one of several forms, so that another replaces it."""


def nest(table: Table) -> Table:
    """
    >>> nest({"a.b": 1, "a": {"c": 2}})
    {'a': {'b': 1, 'c': 2}}
    """
    nested: Table = {}
    for key, value in table.items():
        head, dot, rest = key.partition(".")
        if dot:
            value = {rest: value} if head == "sweep" else nest({rest: value})
        if isinstance(value, dict) and isinstance(nested.get(head), dict):
            value = merge(nested[head], value)
        nested[head] = value
    return nested


def refuse_repeats(table: Table) -> Table:
    """TOML itself does not see that `"a.b"` and `b` under `[a]` are one key."""
    for key, count in Counter(key for key, _ in _leaves(table)).most_common(1):
        if count > 1:
            raise InputError(f"{key}: is given twice; remove one")
    return table


def flatten(table: Table) -> Table:
    return dict(_leaves(table))


def _leaves(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def merge(lower: Table, upper: Table) -> Table:
    merged = dict(lower)
    for key, value in upper.items():
        below = lower.get(key)
        both = isinstance(value, dict) and isinstance(below, dict)
        if both and (key not in _WHOLE_VALUES or value.keys() < lower[key].keys()):
            value = merge(lower[key], value)
        elif key == "tasks" and isinstance(value, dict) and isinstance(below, list):
            value = _merge_by_name(below, value)
        elif isinstance(value, dict) and isinstance(below, list) and value and all(map(str.isdecimal, value)):
            value = _merge_by_place(key, below, value)
        merged[key] = value
    return merged


def _merge_by_place(key: str, entries: list[Any], changes: Table) -> list[Any]:
    """`network.flows.0.rate_bps` reaches the first of `[[network.flows]]`."""
    places = {str(place): entry for place, entry in enumerate(entries)}
    for place in changes.keys() - places.keys():
        raise InputError(f"{key}.{place}: there is no such entry; {key} has {len(entries)}, counted from 0")
    return list(merge(places, changes).values())


def _merge_by_name(tasks: list[Table], changes: Table) -> list[Table]:
    """`tasks.NAME.deadline_s` reaches one of `[[tasks]]`."""
    names = [str(task.get("name", task.get("model"))) if isinstance(task, dict) else "" for task in tasks]
    for name, change in changes.items():
        if name not in names or not isinstance(change, dict):
            raise InputError(f"tasks.{name}: write tasks.NAME.KEY with a task's name; {suggest(name, names)}")
    return [merge(task, changes[name]) if name in changes else task for name, task in zip(names, tasks, strict=True)]


def overlay(lower: Table, upper: Table, notices: dict[str, None]) -> Table:
    """Merge. Where the upper table changes a `kind`, the old kind's own keys stay behind, with a notice."""
    lower = dict(lower)
    for section in KINDS:
        old, new = lower.get(section), upper.get(section)
        if isinstance(old, dict) and isinstance(new, dict) and "kind" in new:
            old_schema, new_schema = schema_of(section, old), schema_of(section, new)
            if old_schema and new_schema and old_schema is not new_schema:
                left = [key for key in old if key in old_schema.model_fields and not _takes(new_schema, key, old[key])]
                lower[section] = {key: value for key, value in old.items() if key not in left}
                if left:
                    kind = getattr(new["kind"], "__name__", new["kind"])
                    notices[f'{section}.kind = "{kind}" has no {", ".join(left)}: left out of those runs.'] = None
    return merge(lower, upper)


def _takes(schema: type[Section], key: str, value: object) -> bool:
    """Two kinds can share a key and not all its choices, as with Wi-Fi's `transport = "raw"`."""
    field = schema.model_fields.get(key)
    if field is None or key == "kind":
        return field is not None
    return get_origin(field.annotation) is not Literal or value in get_args(field.annotation)


def yield_to(table: Table, fixed: Table) -> Table:
    """The table, with the value from `fixed` wherever both have one."""
    held = dict(table)
    for key in table.keys() & fixed.keys():
        both = isinstance(table[key], dict) and isinstance(fixed[key], dict) and key not in _WHOLE_VALUES
        held[key] = yield_to(table[key], fixed[key]) if both else merge({key: table[key]}, fixed)[key]
    return held
