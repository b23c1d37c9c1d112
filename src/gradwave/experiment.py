"""An experiment: its file, the overrides, and the points that its sweep and cases expand to."""

import hashlib
import itertools
import json
import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gradwave.harness.errors import InputError, suggest
from gradwave.harness.references import Reference
from gradwave.harness.settings.base import Count, Section, Whole
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import KINDS, STUDY_KEYS, RunSettings, schema_of

Table = dict[str, Any]

PRESETS = Path(__file__).parent / "presets"
MAX_FILE_BYTES = 10_000_000
MAX_NESTING = 20
MAX_POINTS = 100_000
MAX_RUNS = 10_000_000


class StudySettings(Section):
    repetitions: Annotated[Count, Field(le=MAX_RUNS)] = 1
    """Runs of each point, each with its own random draws. All points share them."""
    first_repetition: Annotated[Whole, Field(ge=0, le=10**12)] = 0
    """The number of the first one, to repeat a single run of a study."""
    sweep: dict[str, Any] = Field(default_factory=dict)
    """A list of values for each key. Every combination is run."""
    cases: list[dict[str, Any]] = Field(default_factory=list)
    """Settings that change together, each with a `name`. The sweep is run for every case."""


@dataclass(frozen=True)
class Point:
    """One combination of settings.

    Attributes:
        columns: What tells it from the others in the tables: its case and its swept values.
    """

    settings: RunSettings
    columns: Table = field(default_factory=dict)

    @cached_property
    def record(self) -> Table:
        """Everything that decides its results, apart from the software's versions."""
        fingerprints = {key: reference.fingerprint for key, reference in self.settings.references().items()}
        return {"settings": self.settings.stored(), "fingerprints": fingerprints}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.record, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Experiment:
    """
    Attributes:
        notices: What the user should know about how the settings were read.
    """

    name: str
    points: list[Point]
    repetitions: range
    notices: list[str]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_experiment(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()) -> Experiment:
    """Read a TOML file, a preset or a dict, and check every point.

    Args:
        overrides: Each `KEY=VALUE`, with the value in TOML; bare words are text.
    """
    if isinstance(source, Mapping):
        name, folder, table = "experiment", Path.cwd(), _nest(_plain(source))
    elif isinstance(source, str | os.PathLike):
        path = _find(os.fspath(source))
        name, table = path.stem, _nest(_plain(_read_toml(path)))
        folder = Path.cwd() if path.parent == PRESETS else path.absolute().parent
    else:
        raise InputError(f"experiment: give a TOML file's path, a preset's name or a dict, not {type(source).__name__}")
    notices: dict[str, None] = {}
    changes = dict(map(_parse_override, overrides))
    table = _overlay(table, _nest(_plain(changes)), notices)
    study = parse(StudySettings, {key: table.pop(key) for key in STUDY_KEYS if key in table})
    sweep = _flatten(study.sweep)
    fixed = _flatten(changes)
    for key in fixed.keys() & sweep.keys():
        del sweep[key]
    cases = _cases(study.cases, fixed)
    _check_sweep(sweep, len(cases), study.repetitions)

    points: list[Point] = []
    references: dict[Any, Any] = {}
    for case, case_table in cases.items():
        for values in itertools.product(*sweep.values()):
            swept = dict(zip(sweep, values, strict=True))
            merged = _overlay(_overlay(table, case_table, notices), _nest(swept), notices)
            try:
                settings = parse(RunSettings, merged, folder, references)
            except InputError as error:
                raise InputError(f"{error} (in case {case!r})" if case else str(error)) from None
            columns = {key: _column_value(value, references) for key, value in swept.items()}
            points.append(Point(settings, ({"case": case} if case else {}) | columns))
    first = study.first_repetition
    return Experiment(name, points, range(first, first + study.repetitions), list(notices))


def _find(source: str) -> Path:
    path = Path(source)
    if source in preset_names() and not path.is_file():
        return PRESETS / f"{source}.toml"
    if not os.path.exists(source):  # noqa: PTH110 - unlike Path's, it takes any text without raising
        raise InputError(f"{source}: no such file or preset; for a preset, {suggest(source, preset_names())}")
    return path


def _read_toml(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"{path}: an experiment file may have at most {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); give a TOML file or a preset's name") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set {text}: write KEY=VALUE, such as workers.count=5")
    if key.startswith("network.attributes."):
        key = key.replace('"', "")
    if key.startswith("sweep."):
        key = "sweep." + key.removeprefix("sweep.").strip("\"'")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        if value.startswith(("[", "{")):
            raise InputError(
                f'--set {key}: {value} is not valid TOML; write as in [1, 2] or {{name = "text"}}'
            ) from None
        # A path given on the command line starts from the working folder, not from the experiment's.
        filename = value.rpartition(":")[0] if ".py:" in value else value
        is_file = "." in filename and os.path.isfile(filename)  # noqa: PTH113
        return key, str(Path.cwd() / value) if is_file else value


def _plain(value: Any, depth: int = 0, key: str = "") -> Any:
    """A copy in which numpy's numbers, tuples, ranges and paths are what TOML would give."""
    if depth > MAX_NESTING:
        raise InputError(f"{key}: nested more than {MAX_NESTING} levels deep")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key.rpartition(".")[2] == "dataset" and not (key.startswith("sweep") and isinstance(value, list)):
        return value
    if isinstance(value, Mapping) and not callable(value):
        entries = ((str(name), item) for name, item in value.items() if item is not None)
        return {name: _plain(item, depth + 1, f"{key}.{name}".lstrip(".")) for name, item in entries}
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item, depth + 1, key.removeprefix("sweep.")) for item in value]
    return value


def _nest(table: Table) -> Table:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    nested: Table = {}
    for key, value in table.items():
        head, dot, rest = key.partition(".")
        if dot:
            value = {rest: value} if head == "sweep" else _nest({rest: value})
        if isinstance(value, dict) and isinstance(nested.get(head), dict):
            value = _merge(nested[head], value)
        nested[head] = value
    return nested


def _flatten(table: Table) -> Table:
    flat: Table = {}
    for key, value in table.items():
        inner = _flatten(value) if isinstance(value, dict) and value else {"": value}
        flat |= {f"{key}.{name}".rstrip("."): item for name, item in inner.items()}
    return flat


def _merge(lower: Table, upper: Table) -> Table:
    merged = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict) and key not in ("partition", "dataset")
        merged[key] = _merge(lower[key], value) if both else value
    return merged


def _overlay(lower: Table, upper: Table, notices: dict[str, None]) -> Table:
    """Merge. Where the upper table changes a `kind`, the old kind's own keys stay behind, with a notice."""
    lower = dict(lower)
    for section in KINDS:
        old, new = lower.get(section), upper.get(section)
        if isinstance(old, dict) and isinstance(new, dict) and "kind" in new:
            old_schema, new_schema = schema_of(section, old), schema_of(section, new)
            if old_schema and new_schema:
                left = [key for key in old if key in old_schema.model_fields and key not in new_schema.model_fields]
                lower[section] = {key: value for key, value in old.items() if key not in left}
                if left:
                    kind = getattr(new["kind"], "__name__", new["kind"])
                    notices[f'{section}.kind = "{kind}" has no {", ".join(left)}: left out of those runs.'] = None
    return _merge(lower, upper)


def _cases(cases: list[Table], fixed: Table) -> dict[str | None, Table]:
    """Each case's settings by name. What the command line sets holds in every case."""
    named: dict[str | None, Table] = {}
    for number, case in enumerate(cases, 1):
        table = _nest(case)
        name = table.pop("name", None)
        if not isinstance(name, str) or not name or name in named:
            raise InputError(f'cases: case {number} needs a name of its own, as in name = "controlled"')
        for key in table.keys() & set(STUDY_KEYS):
            raise InputError(f"cases: {key} holds for the whole study; move it out of case {name!r}")
        named[name] = _merge(table, _nest({key: fixed[key] for key in _flatten(table) if key in fixed}))
    return named or {None: {}}


def _check_sweep(sweep: Table, cases: int, repetitions: int) -> None:
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"sweep: {key} needs a list of one or more values")
        if key.partition(".")[0] in STUDY_KEYS:
            raise InputError(f"sweep: {key} holds for the whole study and cannot be swept")
        if len({repr(value) if isinstance(value, str | float | int) else id(value) for value in values}) < len(values):
            raise InputError(f"sweep: {key} lists a value twice; use repetitions to run it again")
    points = cases * math.prod(map(len, sweep.values()))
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
