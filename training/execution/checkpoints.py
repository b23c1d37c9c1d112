"""The training that a results folder keeps, so that its runs can share it and go on from it.

An entry is named by a digest of all that decided it, and carries a checksum of its name and content. Whatever goes
wrong here, such as damage, a full disk or a kill, makes an entry missing, and it is then computed again.
"""

import contextlib
import enum
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from gradwave.harness.support.errors import InputError

FOLDER = "checkpoints"
LIMIT_VARIABLE = "GRADWAVE_CHECKPOINT_BYTES"
DEFAULT_LIMIT_BYTES = 10**9

_INDEX = "index.sqlite"
_INLINE_BYTES = 2**15
"""A larger entry is a file of its own, so that writing it does not hold up the other runs."""
_ROW_BYTES = 200
_CHECKSUM_BYTES = 16
_TENSORS_SHARE = 0.9
"""Of the limit. The rest is left for measurements, without which no round can be skipped."""
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (name TEXT UNIQUE, worth INT, run TEXT, size INT, content BLOB);
CREATE INDEX IF NOT EXISTS by_worth ON entries (worth);
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN UPDATE total SET size = size + NEW.size; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN UPDATE total SET size = size - OLD.size; END;
COMMIT;
"""


class Worth(enum.IntEnum):
    """To make room, entries are removed in this order, and the oldest first."""

    SUPERSEDED = 0
    """Tensors that a run has left behind. Only a run that parts from it there would read them."""
    TENSORS = 1
    NUMBERS = 2


def limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_BYTES)
    with contextlib.suppress(ValueError, OverflowError):
        if (limit := int(float(text))) >= 0:
            return limit
    raise InputError(f"{LIMIT_VARIABLE}: {text!r} is not a number of bytes; give one such as 5e9, or 0 to keep nothing")


class Checkpoints:
    """One run's access to the entries, which several processes of a machine may use at once."""

    def __init__(self, folder: Path, run: str = "") -> None:
        """Runs that give the same `run` count as one."""
        self.folder = folder
        self.has_overflowed = False
        self._limit_bytes = limit_bytes()
        self._run = run or uuid.uuid4().hex[:8]
        self._connection: sqlite3.Connection | None = None
        self._locks: int | None = None
        self._refused_bytes = float("inf")  # The least that found no room, since room was last freed.

    def has(self, name: str) -> bool:
        """As far as the index knows. It may yet prove damaged."""
        with self._index() as index:
            return bool(index.execute("SELECT 1 FROM entries WHERE name = ?", [name]).fetchall())
        return False

    def get(self, name: str, claims: bool = True) -> bytearray | None:
        with self._index() as index:
            for worth, inline in index.execute("SELECT worth, content FROM entries WHERE name = ?", [name]).fetchall():
                stored = bytearray(inline if isinstance(inline, bytes) else (self.folder / name).read_bytes())
                checksum = stored[-_CHECKSUM_BYTES:]
                del stored[-_CHECKSUM_BYTES:]
                if checksum == _checksum(name, stored):
                    if claims and worth != Worth.NUMBERS:
                        claim = "UPDATE entries SET worth = ?, run = ? WHERE name = ?"
                        index.execute(claim, [Worth.TENSORS, self._run, name])
                    return stored
        return None

    def put(self, name: str, content: bytes | memoryview, worth: Worth) -> None:
        """Store it if there is room. Room is never made by removing what this run still needs."""
        size = len(content) + _ROW_BYTES
        if worth != Worth.NUMBERS and size >= self._refused_bytes:
            return
        checksum, is_inline = _checksum(name, content), size <= _INLINE_BYTES
        with self._index() as index:
            room = self._limit_bytes * (1 if worth == Worth.NUMBERS else _TENSORS_SHARE)
            with index:
                index.execute("BEGIN IMMEDIATE")
                index.execute("DELETE FROM entries WHERE name = ?", [name])
                if size > room or not self._make_room(index, self._total(index) + size - room):
                    self._refused_bytes, self.has_overflowed = size, room > 0
                    return
                row = [name, worth, self._run, size, bytes(content) + checksum if is_inline else None]
                index.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", row)
            if not is_inline:
                # After its row, so that no file goes uncounted. Half a file fails its checksum.
                with (self.folder / name).open("wb") as file:
                    file.writelines([content, checksum])

    def supersede(self, names: Iterable[str]) -> None:
        """This run is done with these tensors. They regain their worth if another reads them."""
        self._refused_bytes = float("inf")
        with self._index() as index, index:
            index.execute("BEGIN IMMEDIATE")
            rows = [(Worth.SUPERSEDED, name) for name in names]
            index.executemany("UPDATE entries SET worth = ? WHERE name = ?", rows)

    @contextlib.contextmanager
    def alone(self, name: str) -> Iterator[None]:
        """Wait while another process is making this entry. The kernel frees the lock of one that dies."""
        import fcntl

        place = 1, int(name[:15], 16)
        with contextlib.ExitStack() as undo:
            with contextlib.suppress(OSError):  # Without locks, an entry may be made twice.
                if self._limit_bytes:
                    self._locks = self._locks or os.open(self.folder / "locks", os.O_RDWR | os.O_CREAT, 0o666)
                    fcntl.lockf(self._locks, fcntl.LOCK_EX, *place)
                    undo.callback(fcntl.lockf, self._locks, fcntl.LOCK_UN, *place)
            yield

    def tidy(self, up_to: Worth) -> int:
        """Remove the entries of at most this worth, once no run is under way. Returns the bytes that are left."""
        if not self._limit_bytes:
            shutil.rmtree(self.folder, ignore_errors=True)
        if self.folder.is_dir():
            with self._index() as index, index:
                index.execute("BEGIN IMMEDIATE")
                index.execute("DELETE FROM entries WHERE worth <= ?", [up_to])
                self._make_room(index, self._total(index) - self._limit_bytes)
                named = {name for (name,) in index.execute("SELECT name FROM entries WHERE content IS NULL")}
                for path in self.folder.glob("[0-9a-f]" * 32):
                    if path.name not in named:
                        path.unlink()
                return self._total(index)
        return 0

    def read_some(self, most_bytes: int) -> list[tuple[str, bytes, Worth]]:
        """What this run stored or read, for a run on another machine: the most valuable and newest first."""
        found = []
        with self._index() as index:
            rows = "SELECT name, worth, size FROM entries WHERE run = ? ORDER BY worth DESC, rowid DESC"
            for name, worth, size in index.execute(rows, [self._run]).fetchall():
                if size <= most_bytes and (content := self.get(name, claims=False)) is not None:
                    found.append((name, bytes(content), Worth(worth)))
                    most_bytes -= size
        return found

    def close(self) -> None:
        connection, locks, self._connection, self._locks = self._connection, self._locks, None, None
        if connection:
            connection.close()
        if locks:
            os.close(locks)

    def _total(self, index: sqlite3.Connection) -> int:
        return int(index.execute("SELECT size FROM total").fetchone()[0])

    def _make_room(self, index: sqlite3.Connection, lacking_bytes: float) -> bool:
        chosen = []
        if lacking_bytes > 0:
            rows = "SELECT name, size FROM entries WHERE worth = ? OR run != ? ORDER BY worth, rowid"
            with contextlib.closing(index.execute(rows, [Worth.SUPERSEDED, self._run])) as candidates:
                for name, size in candidates:
                    chosen.append(name)
                    if (lacking_bytes := lacking_bytes - size) <= 0:
                        break
        for name in chosen if lacking_bytes <= 0 else ():
            index.execute("DELETE FROM entries WHERE name = ?", [name])
            if str(name).isalnum():  # A folder may come from anyone, and its index could name any path.
                (self.folder / str(name)).unlink(missing_ok=True)
        return lacking_bytes <= 0

    @contextlib.contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        """A failure ends the block quietly. Where the index cannot be opened, an empty one stands in."""
        if self._connection is None:
            self._connection = self._open() or self._open()
        if self._connection is None:
            self._connection, self._limit_bytes = _connect(":memory:"), 0
        try:
            yield self._connection
        except OSError:
            pass
        except (sqlite3.Error, TypeError, ValueError) as error:
            self._discard_if_damaged(error)

    def _open(self) -> sqlite3.Connection | None:
        try:
            if self._limit_bytes:
                self.folder.mkdir(exist_ok=True)
                index = _connect(self.folder / _INDEX)
                # The results matter more, so they are left half of the room on the disk.
                room = (shutil.disk_usage(self.folder).free + self._total(index)) // 2
                self._limit_bytes = max(1, min(self._limit_bytes, room))
                return index
        except OSError:
            pass
        except (sqlite3.Error, TypeError, ValueError) as error:
            self._discard_if_damaged(error)
        return None

    def _discard_if_damaged(self, error: Exception) -> None:
        if not getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
            if self._connection:
                self._connection.close()
            self._connection = None
            shutil.rmtree(self.folder, ignore_errors=True)


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=60, isolation_level=None)
    try:
        connection.execute("PRAGMA synchronous = OFF")  # A power cut can then damage the index, which is noticed.
        connection.executescript(_SCHEMA)
    except BaseException:
        connection.close()
        raise
    return connection


def _checksum(name: str, content: bytes | bytearray | memoryview) -> bytes:
    digest = xxhash.xxh3_128(name.encode())
    digest.update(content)
    return digest.digest()
