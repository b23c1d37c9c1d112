"""An experiment: its file, the overrides, and the points that its sweep and cases expand to."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gradwave.experiment.counting import with_worker_count
from gradwave.experiment.merging import flatten, nest, overlay, refuse_repeats, yield_to
from gradwave.experiment.reading import Table, parse_override, plain, read_toml
from gradwave.harness.settings.base import Count, Section, Whole
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import STUDY_KEYS, RunSettings
from gradwave.harness.settings.study import Experiment, Point
from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.usercode.references import Reference

PRESETS = Path(__file__).parents[1] / "presets"
MAX_POINTS = 100_000
MAX_RUNS = 1_000_000


class StudySettings(Section):
    repetitions: Annotated[Count, Field(le=MAX_RUNS)] = 1
    """How many times each point is run. Each repetition has its own random draws, which all points share."""
    first_repetition: Annotated[Whole, Field(ge=0, le=10**12)] = 0
    """The number of the first repetition. Use it to repeat a single run of a study."""
    sweep: dict[str, Any] = Field(default_factory=dict)
    """A list of values for each key that you want to vary. Every combination is run."""
    cases: list[dict[str, Any]] = Field(default_factory=list)
    """Named groups of settings that change together. Each has a `name`, and the sweep is run for every case."""


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_experiment(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()) -> Experiment:
    """Read a TOML file, a preset or a dict, and check every point.

    Args:
        overrides: Each `KEY=VALUE`, with the value in TOML; bare words are text.
    """
    name, folder, table = _read(source)
    changes = plain(dict(map(parse_override, overrides)))
    notices: dict[str, None] = {} if table or changes else {"The experiment is empty, so defaults are used.": None}
    fixed = nest(changes)
    table = overlay(table, fixed, notices)
    study = parse(StudySettings, {key: table.pop(key) for key in STUDY_KEYS if key in table})
    set_keys = changes.keys() | flatten(changes).keys()
    sweep = {key: values for key, values in flatten(study.sweep).items() if key not in set_keys}
    cases = _cases(study.cases, fixed)
    _check_sweep(sweep, cases, study.repetitions)

    points: list[Point] = []
    references: dict[Any, Any] = {}
    counts: dict[str, int] = {}
    for case, case_table in cases.items():
        for values in itertools.product(*sweep.values()):
            swept = dict(zip(sweep, values, strict=True))
            merged = overlay(overlay(table, case_table, notices), yield_to(nest(swept), fixed), notices)
            try:
                settings = parse(RunSettings, with_worker_count(merged, folder, references, counts), folder, references)
            except InputError as error:
                raise InputError(f"{error} (in case {case!r})" if case else str(error)) from None
            columns = {key: _column_value(value, references) for key, value in swept.items()}
            points.append(Point(settings, ({"case": case} if case else {}) | columns))
    first = study.first_repetition
    return Experiment(name, points, range(first, first + study.repetitions), list(notices))


def _read(source: object) -> tuple[str, Path, Table]:
    """The experiment's name, the folder where its relative paths start, and its table."""
    if isinstance(source, Mapping):
        return "experiment", Path.cwd(), nest(plain(dict(source)))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"experiment: give a TOML file's path, a preset's name or a dict, not {type(source).__name__}")
    path = _find(os.fsdecode(source))
    folder = Path.cwd() if path.parent == PRESETS else path.absolute().parent
    return os.fsencode(path.stem).decode(errors="replace"), folder, nest(refuse_repeats(plain(read_toml(path))))


def _find(source: str) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - unlike Path's, these take any text without raising
    if source in preset_names() and not path.is_file():
        return PRESETS / f"{source}.toml"
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{source}: no such file or preset; for a preset, {suggest(source, preset_names())}")
    return path


def _cases(cases: list[Table], fixed: Table) -> dict[str | None, Table]:
    """Each case's settings by name. What the command line sets holds in every case."""
    named: dict[str | None, Table] = {}
    for number, case in enumerate(cases, 1):
        table = nest(case)
        name = table.pop("name", None)
        if not isinstance(name, str) or not name or name in named:
            raise InputError(f'cases: case {number} needs a name of its own, as in name = "controlled"')
        for key in table.keys() & set(STUDY_KEYS):
            raise InputError(f"cases: {key} holds for the whole study; move it out of case {name!r}")
        named[name] = yield_to(table, fixed)
    return named or {None: {}}


def _check_sweep(sweep: Table, cases: dict[str | None, Table], repetitions: int) -> None:
    set_by = {key: name for name, table in cases.items() for key in flatten(table)}
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"sweep: {key} needs a list of one or more values")
        if key.partition(".")[0] in STUDY_KEYS:
            raise InputError(f"sweep: {key} holds for the whole study and cannot be swept")
        if key == "task":  # The tables have a column of that name already.
            raise InputError('sweep: give one key of task, as in "task.dataset", or use [[cases]] for several')
        if key in set_by:
            raise InputError(f"sweep: {key} is also set by case {set_by[key]!r}; remove one of the two")
        if len({value if isinstance(value, str | float | int) else id(value) for value in values}) < len(values):
            raise InputError(f"sweep: {key} lists a value twice; use repetitions to run it again")
    points = len(cases) * math.prod(map(len, sweep.values()))
    if points > MAX_POINTS or points * repetitions > MAX_RUNS:
        raise InputError(
            f"sweep: {points:,} points and {points * repetitions:,} runs are above the limits of "
            f"{MAX_POINTS:,} and {MAX_RUNS:,}; split the study"
        )


def _column_value(value: Any, references: dict[Any, Reference]) -> str | float | bool:
    if isinstance(value, str | int | float):
        return value
    if id(value) in references:
        return references[id(value)].label
    return json.dumps(value, default=lambda live: references[id(live)].label, ensure_ascii=False)
