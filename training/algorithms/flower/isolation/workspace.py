"""A working folder in which every node reads the user's files, and writes only files of its own.

It lies in a view of the whole file system that is made of symbolic links. Just before the app changes a path there,
the link gives way to a copy that belongs to the running node. A node's paths are moved out while another node runs.
"""

import contextlib
import functools
import itertools
import os
import shutil
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

from gradwave.harness.support.replacing import replaced

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "open": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.link": ((0, 2), (1, 3)),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "os.utime": ((0, 3),),
    "shutil.rmtree": ((0, 1),),
    "sqlite3.connect": ((0, None),),
}
"""By audit event: which of its arguments are paths that it changes, each with that of its `dir_fd`."""
_EVENTS = {*_CHANGES, "os.chdir", "os.listdir", "os.scandir"}
_COMPILED_WRITERS = (
    (torch.serialization, "_open_zipfile_writer", 0),
    (safetensors.numpy, "serialize_file", 1),
    (safetensors.torch, "serialize_file", 1),
)
"""Functions that open a file without an audit event, and which argument names it."""
_STUDY_LOCK = ".gradwave-lock"

_listening: list["Workspace"] = []
_at_work: set[int] = set()
_lock = threading.Lock()


class Workspace:
    """
    Attributes:
        home: The working folder.
        writes: How often the app has been about to change a file, anywhere.
    """

    def __init__(self, scratch: str) -> None:
        self.writes = 0
        self._scratch, self._root = scratch, os.path.join(scratch, "view")
        self._node = 0
        self._owned: dict[int, dict[str, str]] = defaultdict(dict)
        """By node: each path that it has changed, and where that is kept while another node runs."""
        self._numbers = itertools.count()
        self._opened: set[str] = set()
        os.symlink("/", self._root)
        self.home = self._root
        self._open(self.home)
        for name in filter(None, os.getcwd().split("/")):
            self.home = f"{self.home}/{name}"
            if not os.path.lexists(self.home):  # Its parent may be entered, but not listed.
                os.symlink(self._real(self.home), self.home)
            self._open(self.home)
        self._watched = {self.home}
        """The folders that are searched for what compiled code or another process has written."""

    @classmethod
    @contextlib.contextmanager
    def entered(cls) -> Iterator["Workspace"]:
        _listen()
        with tempfile.TemporaryDirectory(prefix="gradwave-") as scratch, contextlib.ExitStack() as undo:
            workspace = cls(os.path.realpath(scratch))
            undo.enter_context(contextlib.chdir(workspace.home))
            undo.enter_context(replaced(os.path, "realpath", functools.partial(workspace._resolve, os.path.realpath)))
            for module, name, place in _COMPILED_WRITERS:
                announced = functools.partial(workspace._write, getattr(module, name), place)
                undo.enter_context(replaced(module, name, announced))
            _listening.append(workspace)
            undo.callback(_listening.clear)
            yield workspace

    def view_of(self, path: str) -> str:
        return path if _is_within(path, self._root) else self._root + path

    @property
    def owner(self) -> int | None:
        """The running node, if it sees other files than the rest do."""
        return self._node if self._owned.get(self._node) else None

    def switch_to(self, node: int) -> None:
        if node == self._node:
            return
        touched = [folder for folder in self._watched if _is_touched(folder)]
        if not (touched or self._owned.get(self._node) or self._owned.get(node)):
            self._node = node
            return
        with _unheard():
            self._adopt(touched)
            leaving, entering = self._owned.get(self._node, {}), self._owned.get(node, {})
            for path, place in leaving.items():
                if os.path.lexists(path):
                    os.rename(path, place)
                if os.path.lexists(self._real(path)):
                    os.symlink(self._real(path), path)
            for path, place in entering.items():
                self._reach(path)
                if os.path.islink(path):
                    os.unlink(path)
                elif os.path.isdir(path):
                    shutil.rmtree(path)
                if os.path.lexists(place):
                    os.rename(place, path)
            self._node = node
            for folder in self._watched if leaving or entering else touched:
                if os.path.isdir(folder) and not os.path.islink(folder):
                    os.utime(folder, (0, 0))

    def files(self, nodes: range) -> Iterator[tuple[int, str, bytes]]:
        """Each node's files, by their paths from the working folder. The folder above that is named `parent`."""
        self.switch_to(nodes[0])
        with _unheard():
            self._adopt(sorted(self._opened))
        self.switch_to(-sys.maxsize)
        for node in nodes:
            for path, place in self._owned.get(node, {}).items():
                below = (f"{folder}/{name}" for folder, _, names in os.walk(place) for name in names)
                for file in () if os.path.islink(place) else (place, *below):
                    if os.path.isfile(file) and not os.path.islink(file):
                        parts = os.path.relpath(path + file.removeprefix(place), self.home).split("/")
                        with open(file, "rb") as opened:
                            yield node, "/".join("parent" if part == ".." else part for part in parts), opened.read()

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES:
            self._look(arguments[0] or ".", lists=event != "os.chdir")
        elif event == "os.mkdir" and os.path.isdir(arguments[0]):
            if folder := self._look(arguments[0], lists=False):
                self._watched.add(folder)
        elif event != "open" or arguments[2] & _WRITING:
            for place, folder_place in _CHANGES[event]:
                if folder_place is None or arguments[folder_place] in (-1, None):
                    self._claim(arguments[place], copies=event != "os.remove")

    def _write(self, write: Callable[..., Any], place: int, /, *arguments: Any, **options: Any) -> Any:
        with _unheard():
            self._claim(arguments[place], copies=False)
        return write(*arguments, **options)

    def _resolve(self, resolve: Callable[..., Any], path: Any, **options: Any) -> Any:
        """Following the links would lead out of the view."""
        resolved, absolute = resolve(path, **options), os.path.abspath(path)
        return absolute if _is_within(os.fsdecode(absolute), self._root) else resolved

    def _look(self, name: Any, lists: bool) -> str | None:
        """A walk does not follow links, so the folders in one that is listed become real. Results are passed by."""
        if (path := self._reach(name)) is None or not os.path.isdir(path):
            return None
        self._open(path)
        if lists:
            for folder in [entry.path for entry in os.scandir(path) if entry.is_symlink() and entry.is_dir()]:
                if not os.path.islink(os.readlink(folder)) and not os.path.exists(f"{folder}/{_STUDY_LOCK}"):
                    self._open(folder)
        return path

    def _claim(self, name: Any, copies: bool) -> None:
        self.writes += 1
        if (path := self._reach(name)) is None or _is_within(self.home, path):
            return
        if os.path.isdir(path):
            self._open(path)
        elif source := self._source(path):
            if os.path.exists(source) and not os.path.isfile(source):  # Such as /dev/null.
                return
            os.unlink(path)
            if os.path.exists(source):
                shutil.copyfile(source if copies else os.devnull, path)
        if os.path.isdir(os.path.dirname(path)):
            self._own(path)

    def _own(self, path: str) -> None:
        owned, above = self._owned[self._node], path
        while above != self._root:
            if above in owned:
                return
            above = os.path.dirname(above)
        if os.path.isdir(path):
            for inner in [other for other in owned if _is_within(other, path)]:
                del owned[inner]
        owned[path] = f"{self._scratch}/{next(self._numbers)}"

    def _adopt(self, folders: list[str]) -> None:
        for folder in folders:
            if os.path.isdir(folder) and not os.path.islink(folder):
                for entry in list(os.scandir(folder)):
                    if not entry.is_symlink() and entry.path not in self._opened:
                        self._own(entry.path)

    def _reach(self, name: Any) -> str | None:
        """The absolute path, with real folders all the way to it. None for what lies outside the view."""
        if not isinstance(name, str | bytes | os.PathLike):
            return None
        whole = os.fsdecode(name)
        whole = whole if os.path.isabs(whole) else f"{os.getcwd()}/{whole}"
        if not _is_within(whole, self._root):
            return None
        path = self.home if _is_within(whole, self.home) else self._root
        for part in whole.removeprefix(path).split("/"):
            if part not in ("", "."):
                self._open(path)
                path = os.path.dirname(path) if part == ".." else f"{path}/{part}"
        return path if _is_within(path, self._root) else None

    def _open(self, folder: str) -> None:
        """Turn a link to a folder into a folder of links."""
        if (source := self._source(folder)) and os.path.isdir(source):
            os.unlink(folder)
            os.mkdir(folder)
            self._opened.add(folder)
            with contextlib.suppress(PermissionError):
                for name in os.listdir(source):
                    os.symlink(os.path.join(source, name), f"{folder}/{name}")

    def _source(self, path: str) -> str | None:
        """Where the path leads, if it is a link out of the view."""
        target = os.readlink(path) if os.path.islink(path) else ""
        return target if os.path.isabs(target) and not _is_within(target, self._root) else None

    def _real(self, path: str) -> str:
        return path.removeprefix(self._root)


def _is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/")


def _is_touched(folder: str) -> bool:
    try:
        return os.lstat(folder).st_mtime_ns != 0
    except OSError:
        return False


@contextlib.contextmanager
def _unheard() -> Iterator[None]:
    """The workspace's own steps raise audit events too."""
    with _lock:
        _at_work.add(threading.get_ident())
        try:
            yield
        finally:
            _at_work.remove(threading.get_ident())


@functools.cache
def _listen() -> None:
    """Once for the process, since an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _listening and threading.get_ident() not in _at_work:
            with _unheard():
                _listening[0].hear(event, arguments)

    sys.addaudithook(hook)
