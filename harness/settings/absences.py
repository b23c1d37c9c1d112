"""When workers are away: as listed, as a file says, or at random."""

import csv
import functools
import itertools
import json
import math
import re
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationInfo

from gradwave.harness.settings.base import MAX_TIME_S, Count, Duration, Section, own
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

Period = tuple[float, float]
"""When a worker leaves, and when it returns: never, if that is infinite."""

_COLUMNS = ("worker", "from_s", "to_s")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}\b)")
"""Before three digits, a comma may as well mark thousands."""
_MeanTime = Annotated[float, Field(ge=1e-3, le=MAX_TIME_S)]


class Absence(Section):
    worker: Count
    """The number of the worker that leaves, counted from 1."""
    from_s: Annotated[float, Field(ge=0, le=MAX_TIME_S)] = 0.0
    """When it leaves."""
    to_s: Duration | None = None
    """When it returns. By default it never does."""


class RandomAbsences(Section):
    mean_present_s: _MeanTime
    """The mean time for which a worker stays. The times are exponentially distributed."""
    mean_absent_s: _MeanTime
    """The mean time for which it is then away."""


Absences = list[Absence] | RandomAbsences | Reference


def read_absences(value: Any, info: ValidationInfo) -> Absences:
    if isinstance(value, list):
        return _list_adapter().validate_python(value)
    if isinstance(value, dict) and value.keys() & set(_COLUMNS):
        raise ValueError("one absence is a list of one; put brackets around it, or write [[workers.absences]]")
    if isinstance(value, dict | RandomAbsences):
        return RandomAbsences.model_validate(value)
    if isinstance(value, Reference) or (isinstance(value, str) and value.lower().endswith((".csv", ".tsv", ".txt"))):
        file: Reference = own(files=True).func(value, info)  # type: ignore[call-arg]
        return file
    raise ValueError(
        f"{reprlib.repr(value)} is not known; give a list of {{worker, from_s, to_s}}, a .csv file with those "
        "columns, or {mean_present_s, mean_absent_s}"
    )


@functools.cache
def _list_adapter() -> TypeAdapter[list[Absence]]:
    return TypeAdapter(list[Absence])


def periods_by_worker(absences: list[Absence] | Reference) -> dict[int, list[Period]]:
    """In order of time. Those that touch or overlap are joined."""
    if isinstance(absences, Reference):
        return _periods_in(absences)
    for absence in absences:
        if absence.to_s is not None and absence.to_s <= absence.from_s:
            raise InputError(f"workers.absences: worker {absence.worker}'s to_s must come after its from_s")
    return _joined((absence.worker, absence.from_s, absence.to_s or math.inf) for absence in absences)


def _joined(rows: Iterable[tuple[int, float, float]]) -> dict[int, list[Period]]:
    """
    >>> _joined([(2, 5, 9), (2, 1, 5), (2, 10, 11), (2, 6, 7)])
    {2: [(1, 9), (10, 11)]}
    """
    found: dict[int, list[Period]] = {}
    for worker, from_s, to_s in sorted(rows):
        periods = found.setdefault(worker, [])
        if periods and from_s <= periods[-1][1]:
            periods[-1] = periods[-1][0], max(to_s, periods[-1][1])
        else:
            periods.append((from_s, to_s))
    return found


@functools.lru_cache(maxsize=4)
def _periods_in(file: Reference) -> dict[int, list[Period]]:
    path: Path = file.load("workers.absences")
    try:
        raw = path.read_bytes()
        return _joined(_rows(raw.decode(json.detect_encoding(raw)).splitlines()))
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"workers.absences: in {path.name}, {error}") from None


def _rows(lines: list[str]) -> Iterator[tuple[int, float, float]]:
    """A line may name the columns, in any order and among others. What stands above it is a title."""
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;") and line[0] != "#"]
    if not numbered:
        raise ValueError(f"there is nothing; give the columns {', '.join(_COLUMNS)}")
    headers = (place for place, (_, line) in enumerate(numbered) if all(name in line.lower() for name in _COLUMNS))
    if not numbered[0][1].strip()[:1].isdigit():
        numbered = numbered[next(headers, 0) :]
    delimiter = next((mark for mark in "\t;" if mark in numbered[0][1]), ",")
    table = csv.reader((line for _, line in numbered), delimiter=delimiter, skipinitialspace=True)
    first = next(table)
    names = [cell.strip().lower() for cell in first]
    if names[0][:1].isdigit():
        names, rows = list(_COLUMNS), zip(numbered, itertools.chain([first], table), strict=False)
    elif missing := [column for column in _COLUMNS if column not in names]:
        raise ValueError(f"no column is named {missing[0]}; the first line must name {', '.join(_COLUMNS)}")
    else:
        rows = zip(numbered[1:], table, strict=False)
    for (number, line), cells in rows:
        named = {name: _DECIMAL_COMMA.sub(".", cell) for name, cell in zip(names, cells, strict=False)}
        try:
            if any(map(str.strip, cells[len(names) :])):
                raise ValueError
            worker, from_s = float(named["worker"]), float(named["from_s"])
            to_s = float(named.get("to_s", "").strip() or math.inf)
        except (KeyError, ValueError):
            raise ValueError(
                f"line {number} is {reprlib.repr(line)}; give a worker's number and two times in seconds, with "
                "decimal points, or leave to_s empty for a worker that never returns"
            ) from None
        if not (worker >= 1 and worker.is_integer()):
            raise ValueError(f"line {number} has the worker {worker:g}; workers are counted from 1")
        if not (0 <= from_s < to_s and from_s <= MAX_TIME_S):
            raise ValueError(f"line {number} is {reprlib.repr(line)}; count seconds from 0, with to_s after from_s")
        yield int(worker), from_s, to_s
