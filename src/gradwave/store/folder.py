"""A results folder that a study is writing to: who may use it, what it has, and what is added."""

import contextlib
import json
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from gradwave.experiment import Experiment, Point
from gradwave.harness.errors import GradwaveError, InputError
from gradwave.store import files
from gradwave.store.parts import RunFiles, read_part
from gradwave.store.versions import versions

_LOCK = ".gradwave-lock"


class FolderTakenError(InputError):
    """The folder holds something else."""


class Folder:
    def __init__(self, path: Path, experiment: Experiment) -> None:
        self.path = path
        self._experiment = experiment

    def check(self) -> None:
        """Refuse a folder of the user's, and one with results that this experiment would not give."""
        try:
            if self.path.exists() and not self.path.is_dir():
                raise FolderTakenError(f"--out: {self.path} is a file; name a new folder")
            names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        except OSError as error:
            raise InputError(f"--out: cannot use {self.path} ({error.strerror}); name another folder") from None
        if files.MANIFEST in names:
            if difference := self._difference(files.read_manifest(self.path)):
                raise FolderTakenError(f"--out: {self.path} holds results of {difference}; name a new folder")
        elif names and _LOCK not in names:
            raise FolderTakenError(f"--out: {self.path} holds files that are not results; name a new or empty folder")

    def _difference(self, manifest: dict[str, Any]) -> str | None:
        """A study may gain points or be asked for fewer. Any other change makes it another study."""
        started = {path.name.partition("-")[0] for path in self.path.glob("parts/*.zip")}
        if not started:
            return None
        for name, version in versions().items():
            if (stored := manifest["versions"].get(name)) != version:
                return f"other software ({name} was {stored}, is {version})"
        old = {point["id"]: point for point in manifest["points"]}
        new = {point.id: point.record for point in self._experiment.points}
        gone = [point for id, point in old.items() if id in started and id not in new]
        added = [record for id, record in new.items() if id not in old]
        if not gone or not added:
            return None
        key, was, now = min((_changes(gone[0], record) for record in added), key=len)[0]
        if key.startswith("fingerprints."):
            return f"other code or data ({key.removeprefix('fingerprints.')} has changed)"
        return f"other settings ({key.removeprefix('settings.')} was {was!r}, is {now!r})"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for this study. If the study ends before any run does, it leaves no folder behind."""
        self.check()
        existed = self.path.exists()
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise GradwaveError(f"--out: another study is writing to {self.path}; wait, or name a new folder") from None
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.path} ({error.strerror}); name another folder") from None
        try:
            self.check()
            for draft in self.path.rglob(f"*{files.UNFINISHED}"):
                draft.unlink()
            self.write_manifest(finished=False)
            yield
        finally:
            if not existed and {entry.name for entry in self.path.iterdir()} <= {_LOCK, files.MANIFEST}:
                shutil.rmtree(self.path, ignore_errors=True)
            lock.release()

    def write_manifest(self, finished: bool) -> None:
        """`finished` says that the Parquet tables are those of the points and repetitions listed."""
        experiment = self._experiment
        manifest = {
            "format_version": files.FORMAT_VERSION,
            "name": experiment.name,
            "finished": finished,
            "versions": versions(),
            "first_repetition": experiment.repetitions.start,
            "repetitions": len(experiment.repetitions),
            "points": [{"id": point.id, "columns": point.columns, **point.record} for point in experiment.points],
        }
        files.write(self.path / files.MANIFEST, json.dumps(manifest, indent=1).encode())

    def has(self, point: Point, repetition: int) -> bool:
        """Whether the run is stored whole. A damaged one is run again."""
        name = files.run_name(point.id, repetition)
        tables = read_part(files.part_path(self.path, name))
        if tables is None:
            return False
        rows = range(len(tables["runs"]) if point.settings.trains else 0)
        return all(_is_whole(files.weights_path(self.path, name, row)) for row in rows)

    def add(self, point: Point, repetition: int, run: RunFiles) -> None:
        name = files.run_name(point.id, repetition)
        for row, weights in enumerate(run.weights):
            if weights is not None:
                files.write(files.weights_path(self.path, name, row), weights)
        if run.pcap is not None:
            files.write(self.path / "pcap" / f"{name}.pcap", run.pcap)
        files.write(files.part_path(self.path, name), run.part)
        for ending in ("log", "toml"):
            (self.path / "failures" / f"{name}.{ending}").unlink(missing_ok=True)

    def add_failure(self, point: Point, repetition: int, reason: str, log: str) -> Path:
        """Keep the log, and an experiment file that holds this run alone. Returns the log's path."""
        stem = self.path / "failures" / files.run_name(point.id, repetition)
        alone = {"first_repetition": repetition, **point.settings.stored()}
        files.write(stem.with_suffix(".toml"), tomli_w.dumps(alone).encode(errors="replace"))
        repeat = shlex.join(["gradwave", "run", str(stem.with_suffix(".toml").absolute())])
        if any(reference.pickled for reference in point.settings.references().values()):
            repeat = f"run your script again with first_repetition = {repetition} and repetitions = 1"
        text = f"{reason}\n\nTo repeat it: {repeat}\n\n{log}"
        files.write(stem.with_suffix(".log"), text.encode(errors="replace"))
        return stem.with_suffix(".log")


def _is_whole(weights: Path) -> bool:
    import safetensors

    try:
        with safetensors.safe_open(weights, "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def _changes(old: Any, new: Any, key: str = "") -> list[tuple[str, Any, Any]]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if json.dumps(old) == json.dumps(new) else [(key, old, new)]
    names = old | new if key else ("settings", "fingerprints")
    return [change for name in names for change in _changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))]
