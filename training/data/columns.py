"""Gives each column of a table its role: the label, a feature, the worker that holds the row, or none."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ftfy
import numpy as np
import torch
from numpy.typing import NDArray

from gradwave.harness.support.errors import InputError
from gradwave.harness.support.naming import listed, natural_order
from gradwave.training.data.cells import is_missing, is_number, is_word
from gradwave.training.data.pieces import Piece, pool
from gradwave.training.data.source import DEFAULT_LABEL, MOST_VALUES, Columns, Examples, Source, counted
from gradwave.training.data.table import IDENTIFIER, ROWS_TO_TELL, NotANumberError, Stack

_FEW_CATEGORIES = 50


def read_tables(
    pieces: Sequence[Piece], columns: Columns, labels: NDArray[Any] | None = None, **defaults: Any
) -> Source:
    """One source from pieces that each hold a `Table`. With `missing = "mean"`, gaps in the features stay NaN.

    Args:
        labels: Those of all rows, where no column holds them.
    """
    table = Stack([piece.content for piece in pieces])
    reading = _Reading(table, columns, has_label=labels is None)
    inputs = torch.from_numpy(reading.features())
    labels = reading.labels() if labels is None else labels
    owners = None
    if reading.owner is not None:
        defaults["owner_names"], owners = reading.categories(reading.owner)
        defaults["owner_kind"] = f"values of column {table.title(reading.owner)}"
        reading.note_gaps(reading.owner, owners < 0, can_fill=False)
    kept = ~reading.dropped_rows
    if not kept.any():
        raise InputError(f"task.missing: each row of {table.origin} has a gap; leave out its column with task.drop")
    by_piece = np.split(kept, np.cumsum([len(piece.content) for piece in pieces])[:-1])
    return pool(
        Examples(inputs, labels, owners).take(np.flatnonzero(kept)),
        pieces,
        [int(own.sum()) for own in by_piece],
        kept_rows=np.concatenate([own for own, piece in zip(by_piece, pieces, strict=True) if not piece.is_test]),
        account=reading.account(),
        **defaults,
    )


class _Reading:
    """The columns' roles, and what reading them has left out so far."""

    def __init__(self, table: Stack, settings: Columns, has_label: bool) -> None:
        self.table, self.settings = table, settings
        self.owner = None if settings.owner is None else table.find(settings.owner, "task.partition.column")
        self.dropped_rows = np.zeros(len(table), dtype=bool)
        self._encoded = {table.find(key, "task.categorical") for key in settings.categorical}
        self._left_out = {table.find(key, "task.drop"): "task.drop" for key in settings.drop}
        if self.owner is not None:
            self._left_out[self.owner] = "task.partition.column"
        others = [i for i in range(table.width) if i not in self._left_out]
        if len(others) <= has_label or not len(table):
            raise InputError(f"task.dataset: {table.origin} needs at least one row and one column of features")
        self._label, self._label_is_guessed = None, False
        if has_label:
            self._label_is_guessed = settings.label is None and not table.named(DEFAULT_LABEL)
            key = DEFAULT_LABEL if settings.label is None else settings.label
            self._label = others[-1] if self._label_is_guessed else table.find(key, "task.label")
        self._refuse_two_roles()
        plain = [i for i in others if i != self._label and i not in self._encoded]
        self._left_out |= {i: "it numbers the rows" for i in plain if table.numbers_rows(i)}
        self._chosen = [i for i in others if i != self._label and i not in self._left_out]
        self._widths: dict[int, int] = {}
        self._filled = 0
        self._remarks: list[str] = []

    def _refuse_two_roles(self) -> None:
        title = self.table.title
        for column in sorted(self._encoded & self._left_out.keys()):
            raise InputError(f"task.categorical: {self._left_out[column]} leaves out {title(column)}; remove it here")
        if self._label in self._encoded or self._label in self._left_out:
            setting = self._left_out.get(self._label, "task.categorical")
            raise InputError(f"{setting}: column {title(self._label)} is the label; remove it here, or set task.label")

    def features(self) -> NDArray[np.float32]:
        if not self._chosen:
            raise InputError(f"task.dataset: {self.table.origin} needs at least one row and one column of features")
        blocks = [self._one_hot(i) if i in self._encoded else self._feature(i)[None] for i in self._chosen]
        return np.concatenate(blocks).T.copy()

    def labels(self) -> NDArray[Any]:
        """Numbers, where a stray word among them is a fault; or else text."""
        table, column = self.table, self._label
        assert column is not None
        counts = Counter(table.texts(column))
        words = sum(count for cell, count in counts.items() if is_word(cell))
        present = sum(count for cell, count in counts.items() if not is_missing(cell))
        fractional = any(is_number(cell) and re.search("[.,]", cell) for cell in counts)
        if words <= present * (0.5 if fractional else 0.05):
            try:
                return self._numbers(column, can_fill=False)
            except NotANumberError as error:
                raise InputError(f"{error}; correct it, or name another column in task.label") from None
        names, numbers = self.categories(column)
        self.note_gaps(column, numbers < 0, can_fill=False)
        unsure = table.names is None and self.settings.label is None and len(table) >= ROWS_TO_TELL
        if unsure and numbers[0] >= 0 and numbers[0] not in numbers[1:]:
            problem = "occurs only here; set task.label to it if this is a header, or else to the position"
            raise table.fault(0, column, f"{names[numbers[0]]!r} {problem}")
        return np.array(names)[numbers]

    def categories(self, column: int) -> tuple[tuple[str, ...], NDArray[np.int64]]:
        """The column's values as text, in order, and each row's number among them, or -1 for a gap."""
        cells = self.table.texts(column)
        names = {cell: _plain(cell) for cell in dict.fromkeys(cells)}
        # Among words, NA may be North America or sodium.
        has_words = any(map(is_word, names.values()))
        names = {cell: name for cell, name in names.items() if not is_missing(name) or (has_words and _is_na(name))}
        spellings: dict[str, str] = {}
        for cell, name in names.items():
            # Single letters may well differ by case alone, as in handwriting.
            first = spellings.setdefault(name.casefold().rstrip(".") if len(name) > 1 else name, name)
            if first != name:
                problem = f"{name!r} is spelled {first!r} above; use one spelling"
                raise self.table.fault(cells.index(cell), column, problem)
            if _is_na(name):
                self._remarks.append(f"{name!r} in {self.table.title(column)} is a value; leave a missing one empty.")
        order = {name: number for number, name in enumerate(sorted(spellings.values(), key=natural_order))}
        numbers = {cell: order[name] for cell, name in names.items()}
        return tuple(order), np.array([numbers.get(cell, -1) for cell in cells])

    def note_gaps(self, column: int, gaps: NDArray[np.bool_], can_fill: bool) -> None:
        if not gaps.any():
            return
        if gaps.all():
            fix = "name another in task.label" if column == self._label else "leave it out with task.drop"
            raise self.table.fault(0, column, f"the value is missing, as in the whole column; {fix}")
        if self.settings.missing == "refuse":
            what = "label" if column == self._label else "value"
            fix = 'correct it, or set task.missing = "drop" to leave out such rows'
            fix += ' or "mean" to fill them in' if can_fill else ""
            raise self.table.fault(int(gaps.argmax()), column, f"the {what} is missing or infinite; {fix}")
        if can_fill and self.settings.missing == "mean":
            self._filled += int(gaps.sum())
        else:
            self.dropped_rows |= gaps

    def account(self) -> str:
        """Which columns became what, in a few sentences."""
        table, title = self.table, self.table.title
        features = [title(i) + (f" as {self._widths[i]} categories" if i in self._widths else "") for i in self._chosen]
        count = sum(self._widths.get(i, 1) for i in self._chosen)
        left_out = [f"{title(i)} ({reason})" for i, reason in sorted(self._left_out.items())]
        left_out = [listed(left_out)] if left_out else []
        if dropped := int(self.dropped_rows.sum()):
            left_out.append(f"{counted(dropped, 'row')} with a gap")
        if skipped := sum(own.skipped for own in table.tables):
            left_out.append(f"{counted(skipped, 'line')} of titles, comments or repeated headers")
        said = [f"{counted(count, 'feature')}: {listed(features)}.", f"Left out: {', '.join(left_out) or 'nothing'}."]
        if self._label is not None:
            why = ", the last one, since task.label is not set" if self._label_is_guessed else ""
            said.insert(0, f"The label is column {title(self._label)}{why}.")
        if self._filled:
            said.append(f"Gaps filled with the training mean: {self._filled:,}.")
        names = table.names or ()
        plain = [i for i in self._chosen if names and i not in self._encoded and IDENTIFIER.fullmatch(names[i])]
        if identifiers := [title(i) for i in plain if all(map(str.isdecimal, table.texts(i)))]:
            said.append(f"If {listed(identifiers)} only identifies something, leave it out with task.drop.")
        return " ".join([*said, *self._remarks])

    def _feature(self, column: int) -> NDArray[np.float32]:
        try:
            return self._numbers(column, can_fill=True).astype(np.float32)
        except NotANumberError as error:
            raise InputError(f"{error}; {self._fix_for_text(column)}") from None

    def _numbers(self, column: int, can_fill: bool) -> NDArray[np.float64]:
        values = self.table.numbers(column)
        unusable = ~(np.abs(values) <= np.finfo(np.float32).max)
        if unusable.any():
            for row in np.flatnonzero(unusable & np.isfinite(values)).tolist():
                raise self.table.fault(row, column, "the value is too large for float32; correct it or remove the row")
            self.note_gaps(column, unusable, can_fill)
            values[unusable] = np.nan
        return values

    def _one_hot(self, column: int) -> NDArray[np.float32]:
        names, numbers = self.categories(column)
        self.note_gaps(column, numbers < 0, can_fill=True)
        if len(names) > max(_FEW_CATEGORIES, len(numbers) / 2) or len(names) * len(numbers) > MOST_VALUES:
            raise InputError(
                f"task.categorical: column {self.table.title(column)} has {len(names):,} different values in "
                f"{len(numbers):,} rows, too many to make a feature of each; leave it out with task.drop"
            )
        self._widths[column] = len(names)
        block: NDArray[np.float32] = (numbers == np.arange(len(names))[:, None]).astype(np.float32)
        block[:, numbers < 0] = np.nan
        return block

    def _fix_for_text(self, column: int) -> str:
        """The settings that mend every column of text at once."""
        table = self.table
        values = {i: Counter(table.texts(i)) for i in self._chosen if i >= column and i not in self._encoded}
        texts = [i for i, counts in values.items() if _is_text(counts)]
        if column not in texts:
            return "correct it, or leave the column out with task.drop"
        fixes: dict[str, list[str | int]] = {"drop": [], "categorical": []}
        for i in texts:
            name = table.names[i] if table.names else ""
            few = len(values[i]) <= min(4 * _FEW_CATEGORIES, len(table) / 2)
            fixes["categorical" if few else "drop"].append(name if name and len(table.named(name)) == 1 else i)
        settings = " and ".join(
            f"task.{key} = {json.dumps([*getattr(self.settings, key), *more], ensure_ascii=False)}"
            for key, more in fixes.items()
            if more
        )
        return f"set {settings} (task.drop leaves text out, task.categorical encodes it, task.label names the label)"


def _plain(cell: str) -> str:
    """One spelling of a value, also in a file that was joined from parts in different encodings."""
    return " ".join(unicodedata.normalize("NFKC", ftfy.fix_encoding(cell)).split())


def _is_na(name: str) -> bool:
    return name.lower() == "na"


def _is_text(counts: Counter[str]) -> bool:
    """By the commonest values, so that one mistyped number does not make a column of text."""
    common = [(is_word(cell), count) for cell, count in counts.most_common(100) if not is_missing(cell)]
    return 2 * sum(count for word, count in common if word) > sum(count for _, count in common)
