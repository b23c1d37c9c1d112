"""Finds the table in a text file: its delimiter, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from gradwave.harness.support.errors import InputError
from gradwave.training.data.cells import is_missing, is_number, is_word
from gradwave.training.data.source import DEFAULT_LABEL
from gradwave.training.data.table import Table

_SAMPLE_ROWS = 60
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    width: int
    """With the empty cells at its end."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def read_delimited(text: str, origin: str, expected: Iterable[str]) -> Table:
    """Rows that cannot be examples are skipped. Any that might be one is kept, to be read or refused.

    Args:
        expected: Names of columns that the settings give, by which a header can be told.
    """
    delimiter = _delimiter(text)
    if delimiter != ";" and _ends_lines_in_semicolons(text):
        raise InputError(f"task.dataset: {origin} has a semicolon at the end of its lines; remove those semicolons")
    try:
        rows = list(_rows(text, delimiter, strict=True))
    except csv.Error as error:
        raise InputError(f"task.dataset: {origin}, {error}") from error
    if not rows:
        raise InputError(f"task.dataset: {origin} is empty")
    if all(row.filled == 1 for row in rows):
        raise InputError(
            f"task.dataset: {origin} has one column, but needs features and a label, "
            "separated by commas, semicolons, tabs or spaces"
        )
    header, body = _separate(rows, _numeric_columns(rows[-_SAMPLE_ROWS:]), expected)
    if not body or (len(rows) == 1 and not any(map(is_number, rows[0].cells))):
        raise InputError(f"task.dataset: {origin} has no rows of numbers")
    names, columns = _columns(header, body, origin)
    skipped = len(rows) - len(body) - bool(header)
    return Table(origin, names, columns, [row.line for row in body], delimiter == ";", skipped)


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[Row]:
    """The rows that hold anything, without their empty cells at the end."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            cells = list(map(str.strip, raw))
            while cells and not cells[-1]:
                cells.pop()
            # A header's cell may wrap, but a cell that swallows whole rows has lost its closing quote.
            if strict and reader.line_num > line and any(_spans_rows(cell, delimiter) for cell in cells):
                raise csv.Error
            if cells:
                yield Row(line, cells, len(raw))
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise csv.Error(f"line {line}: a quotation mark is never closed") from None


def _ends_lines_in_semicolons(text: str) -> bool:
    """They would turn the last column's numbers into text."""
    lines = [line.rstrip() for line in islice(io.StringIO(text), _SAMPLE_ROWS) if line.strip()]
    return 2 * sum(bool(re.search(r"\d[ ,]*;$", line)) for line in lines) > len(lines)


def _spans_rows(cell: str, delimiter: str) -> bool:
    return any(is_number(part) for part in cell.partition("\n")[2].split(delimiter))


def _delimiter(text: str) -> str:
    """The one that yields most numbers. The comma comes last, since it may be the decimal mark."""
    numbers = {}
    for delimiter in "\t;|,":
        sample = list(islice(_rows(text, delimiter), _SAMPLE_ROWS))
        divided = [row.cells for row in sample if len(row.cells) > 1]
        count = sum(is_number(cell) for cells in divided for cell in cells[:20])
        if divided and (count or 2 * len(divided) > len(sample)):
            numbers[delimiter] = count
    return max(numbers, key=numbers.__getitem__, default=" ")


def _numeric_columns(sample: list[Row]) -> set[int]:
    counts = Counter(i for row in sample for i, cell in enumerate(row.cells) if is_number(cell))
    most = max(counts.values(), default=0)
    return {i for i, count in counts.items() if 2 * count > most}


def _separate(rows: list[Row], numeric: set[int], expected: Iterable[str]) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows below it less comments, repeats of it and closing notes."""
    known_names = {DEFAULT_LABEL, "class", "target", *map(str.casefold, expected)}
    width = max(numeric, default=0) + 1
    candidates = []
    for index, row in enumerate(rows[:_SAMPLE_ROWS]):
        numbers = sum(map(is_number, row.cells))
        words = sum(is_word(cell) for i, cell in enumerate(row.cells) if i in numeric)
        named = any(cell.casefold() in known_names and is_word(cell) for cell in row.cells)
        below = rows[index + 1 : index + _SAMPLE_ROWS]
        if row.filled < 2 or len(row.cells) < width - 1:
            continue
        if (named or words > numbers or _counts_columns(row, below)) and not _shares_a_class(row, below, numeric):
            candidates.append((named, row.filled, -index))
        elif 2 * numbers > len(numeric):
            break
    if candidates:
        start = -max(candidates)[2]
        header, body = rows[start], rows[start + 1 :]
    else:
        top = rows[:_SAMPLE_ROWS]
        untitled = dropwhile(lambda row: _is_note(row, numeric) and not _shares_a_class(row, top, numeric), rows)
        header, body = None, list(untitled)
    body = [
        row
        for row in body
        if not (header and row.cells == header.cells) and not (row.cells[0][:1] == "#" and _is_note(row, numeric))
    ]
    while body and 0 in numeric and body[-1].filled == 1 and _is_note(body[-1], numeric):
        body.pop()
    return header, body


def _is_note(row: Row, numeric: set[int]) -> bool:
    if not numeric:
        return row.filled == 1
    return is_word(row.cells[0]) and not any(is_number(cell) for i, cell in enumerate(row.cells) if i in numeric)


def _shares_a_class(row: Row, rows: list[Row], numeric: set[int]) -> bool:
    """Whether a word recurs further down its column, as a class does and a column's name does not."""
    return any(
        other.cells[i : i + 1] == [cell] and other.cells != row.cells
        for i, cell in enumerate(row.cells)
        if i not in numeric and is_word(cell)
        for other in rows
    )


def _counts_columns(row: Row, below: list[Row]) -> bool:
    """Whether this is pandas's default header, 0, 1, 2 and so on, and too unlike the data to be chance."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    if numbers != [str(i) for i in range(len(numbers))] or len(numbers) < 2:
        return False
    decimals = any(
        all(re.search("[.,]", "".join(other.cells[i : i + 1])) for other in below) for i in range(len(numbers))
    )
    return len(numbers) >= 5 or decimals or not row.cells[0]


def _columns(header: Row | None, body: list[Row], origin: str) -> tuple[list[str] | None, list[tuple[str, ...]]]:
    usual = Counter(row.width for row in body).most_common(1)[0][0]
    width = max(len(row.cells) for row in body if row.width == usual)
    names = None
    if header:
        # NumPy writes its header as a comment, and R leaves out the name of its column of row names.
        names = [re.sub(r"^#\s*(?=\S)", "", header.cells[0]), *header.cells[1:]]
        row_names = {row.cells[0] for row in body if "." not in row.cells[0]}
        if len(names) == width - 1 and len(row_names) == len(body):
            names.insert(0, "")
        width = len(names)
    for row in body:
        if len(row.cells) > width or row.width < width:
            raise InputError(
                f"task.dataset: {origin}, line {row.line}: {max(len(row.cells), min(row.width, width))} values, where "
                f"{f'the header on line {header.line} has' if header else 'most rows have'} {width}; "
                "correct or remove the row, and quote any value that contains the delimiter"
            )
    last = body[-1]
    for i, cell in enumerate(last.cells):
        if _TOTAL.fullmatch(cell) and all(row.cells[i : i + 1] != [cell] for row in body[:-1]):
            raise InputError(f"task.dataset: {origin}, line {last.line}: {cell!r} is no example; remove the row")
    columns = list(zip(*(row.cells + [""] * (width - len(row.cells)) for row in body), strict=True))
    used = [i for i in range(width) if any(columns[i]) or (names and not is_missing(names[i]))]
    return [names[i] for i in used] if names else None, [columns[i] for i in used]
