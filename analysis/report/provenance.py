"""Where the results came from, and the runs that went wrong."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
import tomli_w

from gradwave.analysis.drawing import caption
from gradwave.analysis.notes import group_notes
from gradwave.analysis.report.content import Cell, Section
from gradwave.analysis.series import Series

_TROUBLES = {
    "crashed": "They are in no mean.",
    "diverged": "They have no loss or accuracy, and reach no target.",
    "stalled": "They count with the values that they ended with.",
}
_MOST_LOGS, _LOG_CHARACTERS = 3, 3000
_MOST_DIFFERING_KEYS = 12


def add_troubles(section: Section) -> None:
    scope = section.scope
    runs = [
        point.keys | {"repetition": repetition, "stop_reason": reason}
        for point in scope.listed
        for repetition, reason in _troubles(point).items()
    ]
    total = sum(point.rows["repetition"].nunique() for point in scope.listed)
    for reason, count in Counter(run["stop_reason"] for run in runs).items():
        section.findings.append(f"{count} of {total} runs {reason}. {_TROUBLES[str(reason)]}")
    if runs:
        table = pd.DataFrame(runs)
        section.store("failures", table)
        groups = table.groupby(["point", "stop_reason"], sort=False)["repetition"]
        section.table(
            "Runs that did not end as planned.",
            ["point", "what happened", "runs", "repetitions"],
            (
                [
                    section.label(scope.every[number]),
                    reason,
                    Cell(str(len(own)), order=len(own)),
                    caption(", ".join(map(str, own)), 80),
                ]
                for (number, reason), own in groups
            ),
        )
    if any(run["stop_reason"] == "crashed" for run in runs):
        _add_logs(section)
    for study in scope.studies:
        if not study.finished:
            section.findings.append(f"{study.folder.name} is running or was interrupted. These are its runs so far.")
    notes = group_notes((point.number, text) for point in scope.points for text in point.runs.get("notes", ()))
    rows: list[list[Cell | str]] = [
        [note, Cell(str(len(points)), order=len(points)), _numbered(points) if len(scope.every) > 1 else ""]
        for note, points in notes
    ]
    section.table("Notes that the runs left.", ["note", "runs", "points"], rows)


def _numbered(points: list[int]) -> str:
    return caption(", ".join(f"#{number}" for number in dict.fromkeys(points)), 40)


def _troubles(point: Series) -> dict[int, str]:
    """By repetition, the first thing that went wrong in any of a run's tasks."""
    troubles: dict[int, str] = {}
    for repetition, reason in zip(point.rows["repetition"], point.rows["stop_reason"], strict=True):
        if reason in _TROUBLES:
            troubles.setdefault(repetition, reason)
    return troubles


def _add_logs(section: Section) -> None:
    """The start of a log for each of the first few distinct errors."""
    logs: dict[str, str] = {}
    for study in section.scope.studies:
        for path in sorted((study.folder / "failures").glob("*.log")):
            if len(logs) < _MOST_LOGS and path.is_file() and not path.is_symlink():
                with path.open(errors="replace") as file:
                    reason = file.read(_LOG_CHARACTERS).partition("\n\nTo repeat it:")[0]
                logs.setdefault(reason, f"{study.folder.name}/failures/{path.name}")
    for reason, name in logs.items():
        section.say(f"From {name}, which also holds the command that repeats the run:")
        section.say(reason, "code")


def _in_use(point: Series) -> dict[str, Any]:
    """A Flower app brings its own task and messages, so the defaults of those sections would mislead."""
    unused = ("task", "messages") if point.settings["algorithm"]["kind"] == "flower" else ()
    return {name: value for name, value in point.settings.items() if name not in unused}


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def add_settings(section: Section) -> None:
    scope = section.scope
    first = scope.listed[0]
    settings = pd.DataFrame([dict(_flat(_in_use(point))) for point in scope.listed])
    section.store("settings", pd.DataFrame([point.keys for point in scope.listed]).join(settings.map(_as_value)))
    # Keys that only some kinds of algorithm or network have come last.
    differing = [key for key in settings if settings[key].nunique() > 1]
    differing += [key for key in settings if settings[key].nunique() == 1 and settings[key].isna().any()]
    differing = [key for key in differing if len(first.swept) < 2 or key not in first.swept]
    shown = settings[differing[:_MOST_DIFFERING_KEYS]].fillna("")
    if differing:
        more = len(differing) - shown.shape[1]
        section.table(
            "The settings that differ between points" + (f"; the CSV has {more} more." if more else "."),
            ["point", *shown],
            (
                [section.label(point), *(caption(value, 80) for value in values)]
                for point, values in zip(scope.listed, shown.to_numpy(), strict=True)
            ),
        )
    section.blocks.append(
        {"kind": "listing", "caption": f"All settings of {first.label}", "text": tomli_w.dumps(_in_use(first))}
    )
    versions = pd.DataFrame([study.versions for study in scope.studies]).fillna("")
    names = [next(point.folder for point in scope.every if point.study is study) for study in scope.studies]
    rows = ([name, *row] for name, row in zip(names, versions.to_numpy(), strict=True))
    section.table("Software. The source is a digest of the code that simulates.", ["folder", *versions], rows)
    if unlike := [name for name in versions if versions[name].nunique() > 1]:
        section.findings.append(
            f"The folders were made with different software ({', '.join(unlike)}), which may account for differences."
        )


def _as_value(text: object) -> object:
    """A negative number stays one, where text with a minus sign would be marked as text."""
    try:
        value = json.loads(text) if isinstance(text, str) and text.startswith("-") else text
    except ValueError:
        return text
    return value
