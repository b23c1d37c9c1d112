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


def point_label(columns: dict[str, Any]) -> str:
    """A point's case and swept values, for a legend.

    >>> point_label({"case": "controlled", "network.background_load": 0.2})
    'controlled, background_load = 0.2'
    """
    short = [key.rpartition(".")[2] for key in columns]
    parts = []
    for name, (key, value) in zip(short, columns.items(), strict=True):
        shown = f"{value:g}" if isinstance(value, float) else str(value)
        ambiguous = short.count(name) > 1 or name in ("kind", "count")
        parts.append(shown if key == "case" else f"{key if ambiguous else name} = {shown}")
    return ", ".join(parts)
