"""Make a stored run again, from its folder alone, and compare the two."""

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.study import Experiment, Point
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import LIVE_PREFIX, Reference
from gradwave.store import files, sources
from gradwave.store.manifest import Manifest, StoredPoint
from gradwave.store.reading import stored_columns
from gradwave.store.results import TABLES, Results
from gradwave.store.versions import difference, versions
from gradwave.studies.study import conduct


def choose_run(results: Results, point: int | None, repetition: int | None) -> tuple[int, int]:
    """The first stored run of that point and repetition, where they are given."""
    runs = results.table("runs", ["point", "repetition", "stop_reason"])
    runs = runs[runs["stop_reason"] != "crashed"]
    if runs.empty:
        raise InputError(f"{results.folder}: holds no finished run")
    for column, value in {"point": point, "repetition": repetition}.items():
        if value is not None and value not in runs[column].to_numpy():
            known = f"{runs[column].min()} to {runs[column].max()}"
            raise InputError(f"--{column}: no run with {value} was finished; they go from {known}")
        runs = runs if value is None else runs[runs[column] == value]
    return int(runs["point"].iloc[0]), int(runs["repetition"].iloc[0])


def differences_on_repeating(results: Results, point: int, repetition: int) -> list[str]:
    """Nothing, if every value in the stored tables, the weights and the capture come out the same."""
    stored = Manifest.read(results.folder).points[point]
    again = Point(_settings(stored, results.folder))
    if again.settings.algorithm.is_real:
        raise InputError('algorithm.kind: "programs" runs in real time and never repeats exactly; use repetitions')
    if other := difference(results.versions, versions(), "was", "is now"):
        print(f"Note: the software is not the same ({other}).", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="gradwave-") as scratch:
        experiment = Experiment(results.name, [again], range(repetition, repetition + 1), [])
        conduct(experiment, Path(scratch), jobs=1, plot=False, progress=True, is_scratch=True).raise_failures(
            log_is_kept=False
        )
        fresh, found = Results(Path(scratch)), []
        for name in TABLES:
            if columns := stored_columns(results._tables, name):
                old = results.table(name, columns, point=point, repetition=repetition)
                old = old.drop(columns=["point", *stored.columns])
                found += [f"{name}: {text}" for text in _compare(old, fresh.table(name))]
        for path in sorted([*fresh.folder.glob("weights/*"), *fresh.folder.glob("pcap/*")]):
            name = f"{path.parent.name}/{path.name.replace(again.id, stored.id)}"
            if not (results.folder / name).is_file():
                found.append(f"{name}: is missing")
            elif (results.folder / name).read_bytes() != path.read_bytes():
                found.append(f"{name}: differs")
    return found


def _settings(stored: StoredPoint, folder: Path) -> RunSettings:
    references: dict[str, Reference] = {}
    for key, fingerprint in stored.fingerprints.items():
        label = functools.reduce(_entry, key.split("."), stored.settings)
        if not isinstance(label, str):
            raise InputError(f"{folder}: the stored settings lack {key}; the study's command writes them again")
        references[label] = _locate(key, label, fingerprint, folder)
    return parse(RunSettings, stored.settings, references=references)


def _entry(table: Any, name: str) -> Any:
    entries = {str(index): item for index, item in enumerate(table)} if isinstance(table, list) else table
    return entries.get(name) if isinstance(entries, dict) else None


def _locate(key: str, label: str, fingerprint: str, folder: Path) -> Reference:
    """The file as it was: in its old place, among the folder's copies, or below the working folder."""
    if label.startswith(LIVE_PREFIX):
        raise InputError(f"{key}: was a live object ({label}), which is not stored; run the script that made it again")
    filename, _, name = label.rpartition(":") if ".py:" in label else (label, "", "")
    reference = Reference(label, fingerprint, Path(filename), name or None)
    if sources.is_unchanged(reference):
        return reference
    for place in (files.code_path(folder, fingerprint), Path.cwd()):
        if copy := sources.find_copy(reference, place):
            return copy
    raise InputError(f"{key}: {filename} is missing or has changed; put the original there, or in the working folder")


def _compare(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """A stored table also has the columns of the study's other points, which are empty for this one."""
    if len(old) != len(new):
        return [f"{len(old)} rows were stored, and there are now {len(new)}"]
    found = []
    for column, values in new.reindex(columns=old.columns).items():
        was, now = old[column].astype(object), values.astype(object)
        differs = (was != now) & (was.notna() | now.notna())
        if differs.any():
            row = differs.idxmax()
            found.append(f"{column} differs in {differs.sum()} of {len(old)} rows, first {was[row]} against {now[row]}")
    return found
