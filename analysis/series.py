"""What gets one line in a figure: the repetitions of one point, or of one of its tasks."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradwave.analysis.curves import Table, held_curve
from gradwave.analysis.stored import Stored, point_label

_ROWS_AT_ONCE = 200_000
_APP_STAGES = ("train.", "evaluate.", "server.")
_NOT_REPORTED = ("point", "time_s", "loss", "accuracy")

Arrays = dict[str, NDArray[Any]]
"""A table's columns. A report on many points cannot afford a DataFrame for each step of each point."""


@dataclass(frozen=True, eq=False)
class Series:
    """
    Attributes:
        number: It counts the points of all the studies. In the first, it equals `point`.
        folder: What tells its study from the others; empty if there is only one.
        rows: Its rows of the `runs` table, with those of crashed runs.
        tables: Those of its study.
    """

    study: Stored
    point: int
    number: int
    folder: str
    rows: pd.DataFrame
    tables: "_Tables"
    task: str | None = None

    @property
    def swept(self) -> dict[str, Any]:
        return self.study.points[self.point]

    @property
    def settings(self) -> dict[str, Any]:
        return self.study.settings[self.point]

    @property
    def trains(self) -> bool:
        """False for traffic alone, and for real programs, whose updates cannot be seen."""
        return self.settings["algorithm"]["kind"] not in ("none", "programs")

    @property
    def runs_programs(self) -> bool:
        return bool(self.settings["algorithm"]["kind"] == "programs")

    @cached_property
    def label(self) -> str:
        return ", ".join(filter(None, [self.folder, point_label(self.swept), self.task])) or self.study.name

    @property
    def keys(self) -> dict[str, Any]:
        """The columns that identify it in a table."""
        return {"point": self.number, "label": self.label}

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each finished run, by repetition."""
        repetitions = self.rows["repetition"].to_numpy()
        finished = np.flatnonzero(self.rows["stop_reason"].to_numpy() != "crashed")
        return self.rows.take(finished[np.unique(repetitions[finished], return_index=True)[1]]).set_index("repetition")

    @cached_property
    def numbers(self) -> dict[str, NDArray[np.float64]]:
        """The numeric columns of `runs`. A value is NaN where a run lacks it, and so are a diverged run's scores."""
        places = [place for place, kind in enumerate(self.runs.dtypes) if kind.kind in "biuf"]
        values = self.runs.to_numpy()[:, places].astype(float).T
        return {
            name: np.where((np.abs(own) < 1e100) & ~(self.diverged & self._is_score(name)), own, np.nan)
            for name, own in zip(self.runs.columns[places], values, strict=True)
        }

    @cached_property
    def diverged(self) -> NDArray[np.bool_]:
        """For each of `runs`."""
        return np.asarray(self.runs["stop_reason"] == "diverged")

    def _is_score(self, column: str) -> bool:
        return column == "loss" or "accuracy" in column or self._is_metric(column)

    def _is_metric(self, column: str) -> bool:
        if self.runs_programs:
            return column not in (*_NOT_REPORTED, *self.swept) and column in self.tables.columns("rounds")
        tasks = [self.settings["task"], *self.settings.get("tasks", ())]
        return column.startswith(_APP_STAGES) or any(column in task.get("metrics", ()) for task in tasks)

    def curve(self, rounds: Table, column: str, against: str) -> pd.DataFrame:
        """`held_curve` of the runs that did not diverge. If all did, the loss is still shown, up to where it ends."""
        kept = ~self.diverged | (column == "loss" and self.diverged.all())
        starts = self.measure(f"initial_{column}")[kept]
        rows = np.isin(rounds["repetition"], starts.index)
        own = {key: np.asarray(rounds[key])[rows] for key in ("repetition", against, column)}
        end = self.values("time_s")[~self.diverged].max(initial=0) if against == "time_s" else 0
        return held_curve(own, column, against, starts, end)

    @property
    def curve_label(self) -> str:
        lost = int(self.diverged.sum())
        return f"{self.label} ({lost} of {len(self.runs)} runs diverged)" if lost else self.label

    @cached_property
    def tasks(self) -> list["Series"]:
        """A series for each of its tasks, or itself where it has only the one."""
        names = self.rows["task"].dropna().unique() if "task" in self.rows else []
        parts = [(name, self.rows[self.rows["task"].isna() | (self.rows["task"] == name)]) for name in names]
        return [dataclasses.replace(self, task=name, rows=rows) for name, rows in parts] or [self]

    def values(self, column: str) -> NDArray[np.float64]:
        """One of the `numbers`, which is all NaN where the study lacks it."""
        return self.numbers.get(column, np.full(len(self.runs), np.nan))

    def measure(self, column: str) -> pd.Series:
        """`values` by repetition."""
        return pd.Series(self.values(column), self.runs.index)

    @cached_property
    def metrics(self) -> list[str]:
        """The numeric columns of `runs` and `rounds` that are the user's: of `task.metrics`, an app or a program."""
        return [name for name in self.numbers if self._is_metric(name) and self._has(name)]

    def _has(self, column: str) -> bool:
        return not np.isnan(self.values(column)).all()

    def has_curve(self, column: str) -> bool:
        """Whether the loss, or the accuracy, is measured in the course of its runs."""
        return bool(self.settings["measure"]["every"] and self._has(column))

    def arrays(self, name: str, columns: Sequence[str], **where: int) -> Arrays:
        """Its rows of a table, with `repetition`. A column that the study lacks is NaN."""
        if self.task is None or "task" not in self.tables.columns(name):
            return self.tables.read(name, ["repetition", *columns], self.point, where)
        table = self.tables.read(name, ["repetition", *columns, "task"], self.point, where)
        return {key: table[key][table["task"] == self.task] for key in ("repetition", *columns)}

    def table(self, name: str, columns: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame(self.arrays(name, columns))

    def totals(self, table: Arrays) -> Arrays:
        """For each finished run, the sums over its rows of `arrays`. A sum is NaN where no row has a value."""
        runs, count = np.searchsorted(self.runs.index.array, table["repetition"]), len(self.runs)
        sums = {}
        for key in [key for key in table if key != "repetition"]:
            values, known = table[key], ~np.isnan(table[key])
            has_any = np.bincount(runs[known], minlength=count) > 0
            sums[key] = np.where(has_any, np.bincount(runs[known], values[known], count), np.nan)
        return sums

    def by_run(self, name: str, columns: Sequence[str]) -> Iterator[tuple[int, Arrays]]:
        """`arrays` for each finished run, with its repetition. Where they are large, they are read run by run."""
        repetitions = self.runs.index.tolist()
        if self.tables.fits(name) or len(self.study.table(name, [], point=self.point)) <= _ROWS_AT_ONCE:
            table = self.arrays(name, columns)
            for repetition, rows in zip(repetitions, _rows_of(table["repetition"], repetitions), strict=True):
                yield repetition, {key: values[rows] for key, values in table.items()}
        else:
            yield from ((repetition, self.arrays(name, columns, repetition=repetition)) for repetition in repetitions)


class _Tables:
    """A study's tables. One that fits is read once for all its points, since a read has a cost however small it is."""

    def __init__(self, study: Stored) -> None:
        self._study = study
        self.columns = cache(lambda name: list(study.table(name, point=-1)))
        self.fits = cache(lambda name: len(study.table(name, [])) <= _ROWS_AT_ONCE)
        self._whole = cache(lambda name: _arrays(study.table(name)))
        self._rows = cache(lambda name: _rows_of(self._whole(name)["point"], range(len(study.points))))

    def read(self, name: str, columns: Sequence[str], point: int, where: dict[str, int]) -> Arrays:
        known = [key for key in dict.fromkeys(columns) if key in self.columns(name)]
        if self.fits(name) and not where:
            table = {key: self._whole(name)[key][self._rows(name)[point]] for key in known}
        else:
            table = _arrays(self._study.table(name, known, point=point, **where))
        return {key: table[key] if key in table else np.full(len(table["repetition"]), np.nan) for key in columns}


def _arrays(table: pd.DataFrame) -> Arrays:
    return {key: values.to_numpy() for key, values in table.items()}


def _rows_of(keys: NDArray[Any], wanted: Sequence[int]) -> list[slice]:
    """Stored tables are in the order of their points, and within a point in that of its repetitions."""
    return list(map(slice, np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, side="right")))


def titles_of(every: Sequence[Series]) -> dict[str, str]:
    """What to call the loss and the accuracy. A Flower app's are whichever of its metrics its runs name."""
    titles = {}
    for measure, usual in (("loss", "training loss"), ("accuracy", "test accuracy")):
        column = f"{measure}_metric"
        named = (series.runs[column].fillna(usual) if column in series.runs else [usual] for series in every)
        names = {str(name) for own in named for name in own}
        titles[measure] = names.pop() if len(names) == 1 else measure
    return titles


def series_of(studies: Sequence[Stored]) -> list[Series]:
    """A series for each point of each study, also for those with no run."""
    points: list[Series] = []
    for study, folder in zip(studies, _folder_names(studies), strict=True):
        runs = study.table("runs")
        runs = runs.reindex(columns=list(dict.fromkeys(["point", "repetition", *runs])))
        rows, tables = runs.groupby("point").indices, _Tables(study)
        for point in range(len(study.points)):
            points.append(Series(study, point, len(points), folder, runs.iloc[rows.get(point, slice(0))], tables))
    return points


def _folder_names(studies: Sequence[Stored]) -> list[str]:
    """The shortest ends of their paths that differ."""
    if len(studies) == 1:
        return [""]
    paths = [study.folder.resolve().parts for study in studies]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]).encode(errors="replace").decode() for parts in paths]
        if len(set(names)) == len(names):
            break
    return names
