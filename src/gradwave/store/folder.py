"""A results folder that a study is writing to: who may use it, what it has, and what is added."""

import collections
import contextlib
import json
import math
import shlex
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from gradwave.harness.settings.study import Experiment, Point
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.store import files, manifest, sources
from gradwave.store.manifest import DamagedManifestError, Manifest, StoredPoint
from gradwave.store.parts import RunFiles, read_stamp, stamped
from gradwave.store.versions import difference, versions
from gradwave.training.execution import checkpoints

_LOCK = ".gradwave-lock"
_LIMITS = ("rounds", "updates", "time_s")
_NOBODYS = {"lost+found", ".DS_Store", ".gitkeep", ".gitignore"}
"""What an empty folder or volume may hold."""


class FolderTakenError(InputError):
    """The folder holds something else."""


class Folder:
    def __init__(self, path: Path, experiment: Experiment) -> None:
        self.path = path
        self._experiment = experiment
        self._copied: set[str] = set()
        self.continues: set[str] = set()
        """The ids of the points that an earlier command began, or ran to lower limits."""

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for this study. If the study ends before any run does, it leaves no folder behind."""
        self._check()
        existed = self.path.exists()
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            error_class = GradwaveError if self._holds_these_points() else FolderTakenError
            raise error_class(f"--out: another study is writing to {self.path}; wait, or name a new folder") from None
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.path} ({error.strerror}); name another folder") from None
        worthless = {_LOCK, manifest.NAME}
        try:
            self._check()
            if stored := self._manifest():
                self.continues = self._continued(stored)
            for draft in self.path.rglob(f"*{files.UNFINISHED}"):
                draft.unlink()
            self.write_manifest(finished=False)
            yield
        except InputError:
            worthless.add(checkpoints.FOLDER)
            raise
        finally:
            with contextlib.suppress(OSError):
                if not existed and {entry.name for entry in self.path.iterdir()} <= worthless:
                    shutil.rmtree(self.path)
            lock.release()

    def _check(self) -> None:
        """Refuse a folder of the user's, and one with results that this experiment would not give."""
        try:
            if self.path.exists() and not self.path.is_dir():
                raise FolderTakenError(f"--out: {self.path} is a file; name a new folder")
            names = {entry.name for entry in self.path.iterdir()} - _NOBODYS if self.path.exists() else set()
        except OSError as error:
            raise InputError(f"--out: cannot use {self.path} ({error.strerror}); name another folder") from None
        stored = self._manifest()
        stamp = next(filter(None, map(read_stamp, self.path.glob("parts/*.zip"))), None)
        if names and not (stored or stamp or _LOCK in names):
            raise FolderTakenError(f"--out: {self.path} holds files that are not results; name a new or empty folder")
        software = stamp and difference(stamp["versions"], versions(), "was", "is now")
        if other := f"other software ({software})" if software else stored and self._other_settings(stored):
            raise FolderTakenError(f"--out: {self.path} holds results of {other}; name a new folder")

    def _manifest(self) -> Manifest | None:
        try:
            return Manifest.read(self.path) if (self.path / manifest.NAME).exists() else None
        except DamagedManifestError:
            return None

    def _holds_these_points(self) -> bool:
        """Or may do so: a study that has only just begun has no manifest yet."""
        stored = self._manifest()
        return not stored or {point.id for point in stored.points} == {point.id for point in self._experiment.points}

    def _continued(self, stored: Manifest) -> set[str]:
        unfinished = set() if stored.finished else {point.id for point in stored.points}
        new, old = self._experiment.points, {point.id for point in stored.points}
        added = [point for point in new if point.id not in old]
        return unfinished | {point.id for _, point in _extensions(stored.points, added)}

    def _other_settings(self, stored: Manifest) -> str | None:
        """A study may gain points, be asked for fewer, or go on for longer. Any other change makes it another study."""
        started = {path.name.partition("-")[0] for path in self.path.glob("parts/*.zip")}
        old = {point.id: point for point in stored.points}
        new = {point.id: point for point in self._experiment.points}
        gone = [point for id, point in old.items() if id in started and id not in new]
        added = [point for id, point in new.items() if id not in old and id not in started]
        extended = {id for shorter, longer in _extensions(gone, added) for id in (shorter.id, longer.id)}
        gone, added = [p for p in gone if p.id not in extended], [p for p in added if p.id not in extended]
        if not gone or not added:
            return None
        record = {"settings": gone[0].settings, "fingerprints": gone[0].fingerprints}
        key, was, now = min((_changes(record, point.record) for point in added), key=len)[0]
        section, _, key = key.partition(".")
        if section == "fingerprints":
            return f"other code or data ({key} has changed)"
        return f"other settings ({key} was {was!r}, is now {now!r})"

    def write_manifest(self, finished: bool) -> None:
        experiment = self._experiment
        Manifest(
            name=experiment.name,
            finished=finished,
            versions=versions(),
            first_repetition=experiment.repetitions.start,
            repetitions=len(experiment.repetitions),
            points=[StoredPoint(id=point.id, columns=point.columns, **point.record) for point in experiment.points],
        ).write(self.path)

    def has(self, point: Point, repetition: int) -> bool:
        """Whether the run is stored whole. A damaged one is run again."""
        stamp = read_stamp(files.part_path(self.path, files.run_name(point.id, repetition)))
        try:
            return stamp is not None and all(
                zlib.crc32((self.path / name).read_bytes()) == checksum for name, checksum in stamp["files"].items()
            )
        except OSError:
            return False

    def add(self, point: Point, repetition: int, run: RunFiles) -> None:
        """The part is written last, so a run that has one has its other files too."""
        name = files.run_name(point.id, repetition)
        others = {files.weights_path(self.path, name, row): weights for row, weights in enumerate(run.weights)}
        others |= {files.output_path(self.path, name) / file: content for file, content in run.output.items()}
        checksums = {}
        for path, content in (others | {files.pcap_path(self.path, name): run.pcap}).items():
            if content is not None:
                files.write(path, content)
                checksums[str(path.relative_to(self.path))] = zlib.crc32(content)
        self._copy_code(point)
        files.write(files.part_path(self.path, name), stamped(run.part, {"versions": versions(), "files": checksums}))
        log = files.failure_path(self.path, name)
        for path in (log, log.with_suffix(".toml")):
            path.unlink(missing_ok=True)

    def _copy_code(self, point: Point) -> None:
        """Data files are left out: they may be large, or not for those whom the results are shared with."""
        for reference in point.settings.references().values():
            if (
                reference.is_source_code
                and reference.fingerprint not in self._copied
                and sources.is_unchanged(reference)
            ):
                sources.write_copies(sources.read_copies(reference), files.code_path(self.path, reference.fingerprint))
                self._copied.add(reference.fingerprint)

    def add_failure(self, point: Point, repetition: int, reason: str, log: str) -> Path:
        """Keep the log, and an experiment file that holds this run alone. Returns the log's path."""
        path = files.failure_path(self.path, files.run_name(point.id, repetition))
        if any(reference.pickled for reference in point.settings.references().values()):
            repeat = f"run your script again with first_repetition = {repetition} and repetitions = 1"
        else:
            alone = {"first_repetition": repetition, **point.settings.stored()}
            files.write(path.with_suffix(".toml"), tomli_w.dumps(alone).encode(errors="replace"))
            repeat = shlex.join(["gradwave", "run", str(path.with_suffix(".toml").absolute())])
        files.write(path, f"{reason}\n\nTo repeat it: {repeat}\n\n{log}".encode(errors="replace"))
        return path


def _extensions(old: list[StoredPoint], new: list[Point]) -> Iterator[tuple[StoredPoint, Point]]:
    """The pairs that differ only in that the new point's limits are higher."""

    def rest(settings: dict[str, Any], fingerprints: dict[str, str]) -> str:
        stop = {key: value for key, value in settings.get("stop", {}).items() if key not in _LIMITS}
        return json.dumps([settings | {"stop": stop}, fingerprints], sort_keys=True)

    alike = collections.defaultdict(list)
    for shorter in old if new else ():
        alike[rest(shorter.settings, shorter.fingerprints)].append(shorter)
    for longer in new if old else ():
        for shorter in alike[rest(**longer.record)]:
            was, now = shorter.settings.get("stop", {}), longer.record["settings"].get("stop", {})
            if all((was.get(key) or math.inf) <= (now.get(key) or math.inf) for key in _LIMITS):
                yield shorter, longer


def _changes(old: Any, new: Any, key: str = "") -> list[tuple[str, Any, Any]]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if json.dumps(old) == json.dumps(new) else [(key, old, new)]
    return [
        change for name in old | new for change in _changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    ]
