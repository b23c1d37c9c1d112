"""The pieces of the page. Figures and tables are written to the report's folder as they are added."""

import base64
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pypdfium2
from matplotlib.figure import Figure

from gradwave.analysis.drawing import save_pdf
from gradwave.analysis.report.scope import Scope
from gradwave.analysis.series import Series
from gradwave.analysis.spreadsheet import csv_bytes
from gradwave.analysis.stored import short_keys, value_label

_MOST_ROWS = 500
_OPEN_ROWS = 25
_POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Cell:
    """
    Attributes:
        aside: Smaller text after it, such as the interval. `lead` is the same before it.
        order: What its column sorts by, if it is a number.
        series: The one that it names.
    """

    text: str
    aside: str = ""
    order: float | None = None
    strong: bool = False
    colour: str = ""
    lead: str = ""
    series: Series | None = None


def number(value: float, digits: int = 4) -> str:
    """
    >>> [number(value) for value in (0.012346, 123456.7, 3e12, float("nan"))]
    ['0.01235', '123,457', '3e+12', '']
    """
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if 10 ** min(4, digits) <= abs(value) + 0.5 < 1e9 else f"{value + 0.0:.{digits}g}"


def mean_cell(value: float, high: float, scale: float = 1, signed: bool = False, strong: bool = False) -> Cell:
    """A mean, plus and minus half its interval."""
    if math.isnan(value):
        return Cell("", order=math.nan)
    half = high - value
    shown, aside = value * scale, ""
    if 1e-7 * abs(value) < half < math.inf:
        aside = f"± {number(half * scale, 2)}"
        shown = round(shown, 1 - math.floor(math.log10(half * scale)))  # To the digits that the interval has.
    return Cell(("+" if signed and shown > 0 else "") + number(shown, 6 if aside else 4), aside, value, strong)


@dataclass
class Section:
    """
    Attributes:
        findings: Sentences for the top of the page.
        blocks: What the template shows, each by its `kind`.
        on_progress: Hears what share of the section is done.
    """

    scope: Scope
    folder: Path
    name: str
    title: str
    findings: list[str] = field(default_factory=list)
    blocks: list[dict[str, Any]] = field(default_factory=list)
    on_progress: Callable[[float], None] = lambda share: None

    def each(self, every: Sequence[Series]) -> Iterator[Series]:
        """For the loop that takes most of a section's time in a large study."""
        for done, series in enumerate(every):
            self.on_progress(done / len(every))
            yield series

    def say(self, text: str, kind: str = "text") -> None:
        """`kind` may also be `warning`, or `code`."""
        self.blocks.append({"kind": kind, "text": text})

    def figure(self, name: str, figure: Figure, caption: str, on_page: bool = True) -> None:
        png, pdf = (self.folder / "figures" / f"{name}.{ending}" for ending in ("png", "pdf"))
        png.parent.mkdir(exist_ok=True)
        save_pdf(figure, pdf)
        # Making the PDF into pixels takes a sixth of the time that matplotlib needs to draw the figure again.
        with contextlib.closing(pypdfium2.PdfDocument(pdf.read_bytes())) as document:
            pixels = document[0].render(figure.dpi / _POINTS_PER_INCH).to_pil()
            pixels.save(png, compress_level=3, dpi=(figure.dpi, figure.dpi))
        image = base64.b64encode(png.read_bytes()).decode() if on_page else None
        self.blocks.append({"kind": "figure", "name": name, "caption": caption, "image": image})

    def store(self, name: str, table: pd.DataFrame | Mapping[str, Any]) -> None:
        """Add rows to a CSV file, which is then linked at the section's end. Later rows need the same columns."""
        path = self.folder / "tables" / f"{name}.csv"
        path.parent.mkdir(exist_ok=True)
        is_new = not path.exists()
        with path.open("ab") as file:
            file.write(csv_bytes(table, header=is_new))
        if is_new:
            self.blocks.append({"kind": "csv", "name": name})

    def table(
        self, caption: str, header: Sequence[str], rows: Iterable[Sequence[Cell | str]], folded: bool = False
    ) -> None:
        """Show a table, without its empty columns."""
        cells = [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in rows]
        header, cells = _with_swept_columns(list(header), cells)
        kept = [index for index in range(len(header)) if any(row[index].text or row[index].lead for row in cells)]
        if kept:
            self.blocks.append(
                {
                    "kind": "table",
                    "caption": caption,
                    "header": [(header[i], any(row[i].order is not None for row in cells)) for i in kept],
                    "rows": [[row[index] for index in kept] for row in cells[:_MOST_ROWS]],
                    "more": max(0, len(cells) - _MOST_ROWS),
                    "long": len(cells) > _OPEN_ROWS,
                    "folded": folded,
                }
            )

    def label(self, series: Series) -> Cell:
        """A series' name, with its colour and the number that `--points` knows it by."""
        lead = f"#{series.number}" if len(self.scope.every) > 1 else ""
        return Cell(series.label, lead=lead, series=series, colour=self.scope.coloured.get(series, ""))


def _with_swept_columns(header: list[str], rows: list[list[Cell]]) -> tuple[list[str], list[list[Cell]]]:
    """In a sweep over several keys, each gets a column in place of the one long name, so that it can be sorted by."""
    every = [row[0].series for row in rows if row[0].series]
    keys = list(dict.fromkeys(key for series in every for key in series.swept))
    if len(keys) < 2:
        return header, rows

    def cells(name: Cell, series: Series) -> list[Cell]:
        rest = ", ".join(filter(None, [series.folder, series.task]))
        values = (series.swept.get(key, "") for key in keys)
        return [
            Cell(rest, order=None if rest else series.number, colour=name.colour, lead=name.lead),
            *(Cell(value_label(v), order=v if type(v) in (int, float) else None) for v in values),
        ]

    expanded = [[*cells(row[0], series), *row[1:]] for row, series in zip(rows, every, strict=True)]
    return [header[0], *short_keys(keys), *header[1:]], expanded


def keyed(series: Series, table: pd.DataFrame | Mapping[str, Any], **more: object) -> dict[str, Any]:
    """The table behind the columns that name its series, and any more."""
    return series.keys | more | dict(table.items())
