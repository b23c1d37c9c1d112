"""A stored study, as the analysis sees it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pandas as pd


class Stored(Protocol):
    """`gradwave.Results` is one, and documents these members."""

    @property
    def name(self) -> str: ...

    @property
    def folder(self) -> Path: ...

    @property
    def finished(self) -> bool: ...

    @property
    def versions(self) -> dict[str, str]: ...

    @property
    def points(self) -> list[dict[str, Any]]: ...

    @property
    def settings(self) -> list[dict[str, Any]]: ...

    def table(self, name: str, columns: list[str] | None = None, **where: Any) -> "pd.DataFrame": ...


def short_keys(keys: list[str]) -> list[str]:
    """Each without its section, unless that leaves it ambiguous."""
    short = [key.rpartition(".")[2] for key in keys]
    ambiguous = {name for name in short if short.count(name) > 1} | {"kind", "count"}
    return [key if name in ambiguous else name for key, name in zip(keys, short, strict=True)]


def value_label(value: object) -> str:
    """A swept value, as one would type it in an experiment file.

    >>> [value_label(value) for value in (40e6, 144.4e6, 2.4e9, 0.25, 1000000, "int8")]
    ['40e6', '144.4e6', '2.4e9', '0.25', '1000000', 'int8']
    """
    if not isinstance(value, float):
        return str(value)
    exponent = 9 if abs(value) >= 1e9 else 6
    return f"{value / 10**exponent:g}e{exponent}" if 1e6 <= abs(value) < 1e12 else f"{value:g}"


def point_label(columns: dict[str, Any]) -> str:
    """A point's case and swept values, for a legend.

    >>> point_label({"case": "controlled", "network.background_load": 0.2})
    'controlled, background_load = 0.2'
    """
    parts = []
    for name, (key, value) in zip(short_keys(list(columns)), columns.items(), strict=True):
        shown = value_label(value)
        parts.append(shown if key == "case" else f"{name} = {shown}")
    return ", ".join(parts)
