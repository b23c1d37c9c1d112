"""Compiles a bridge to ns-3 on first use, caches it by content, and loads it through cppyy."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from gradwave.harness.support.errors import GradwaveError
from gradwave.harness.support.files import cache_folder, file_digest
from gradwave.harness.support.signals import die_with, keeping_crash_handlers

_FLAGS = ("-std=c++20", "-O2", "-shared", "-fPIC", "-fno-semantic-interposition")
_GET_A_COMPILER = "install g++ 11 or newer (Debian, Ubuntu: apt install g++; Fedora: dnf install gcc-c++), or set CXX"


@dataclass(frozen=True)
class Library:
    """A shared library of ours.

    Attributes:
        interface: The header that cppyy reads. It includes no ns-3 header, which keeps loading quick.
        files: Every source (.cc) and header that the library depends on.
        flags: For the compiler and the linker.
    """

    name: str
    interface: Path
    files: tuple[Path, ...]
    flags: tuple[str, ...] = ()

    @functools.cached_property
    def stem(self) -> str:
        digest = hashlib.sha256(repr((_FLAGS, self.flags, platform.machine())).encode())
        for path in self.files:
            digest.update(file_digest(path).encode())
        return f"{self.name}-{digest.hexdigest()[:16]}"


def compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["g++"], ["c++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {chosen[0]!r}, which was not found" if chosen else "no C++ compiler was found"
    raise GradwaveError(f"{missing}, and the network is compiled on first use; {_GET_A_COMPILER}")


def cached(library: Library, folder: Path) -> Path | None:
    """The built file, if it is there and undamaged: its name ends in the digest of its own bytes."""
    for path in folder.glob(f"{library.stem}-*.so"):
        try:
            if path.stem.endswith(file_digest(path)[:16]):
                return path
        except OSError:
            continue
    return None


def build(library: Library) -> Path:
    """The path of the built library. Of several processes, one compiles while the others wait."""
    folder = cache_folder() / "lib"
    if path := cached(library, folder):
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{library.name}.lock"):
            return cached(library, folder) or _compile(library, folder)
    except OSError as error:
        raise GradwaveError(
            f"cannot write the compiled network to {folder} ({error.strerror}); "
            "set GRADWAVE_CACHE_DIR to a folder that you can write to"
        ) from None


def compile_command(sources: Sequence[Path], flags: Sequence[str], output: Path) -> list[str]:
    """As one translation unit, since reading ns-3's headers takes most of the time."""
    included = [argument for source in sources[:-1] for argument in ("-include", str(source))]
    return [*compiler(), *included, str(sources[-1]), "-o", str(output), *flags]


def _compile(library: Library, folder: Path) -> Path:
    sources = [path for path in library.files if path.suffix == ".cc"]
    includes = sorted({f"-I{path.parent}" for path in library.files})
    with tempfile.TemporaryDirectory(dir=folder, prefix="building-") as scratch:
        draft = Path(scratch, "library.so")
        command = compile_command(sources, [*_FLAGS, *includes, *library.flags], draft)
        print(f"Compiling the {library.name} library. This happens once, and takes up to a minute.")
        ended = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            preexec_fn=functools.partial(die_with, os.getpid()),
        )
        if ended.returncode or not draft.exists():
            said = [line for line in ended.stderr.splitlines() if "error" in line] or ended.stderr.splitlines()
            raise GradwaveError(
                f"{command[0]} could not compile the {library.name} library; {_GET_A_COMPILER}\n" + "\n".join(said[:8])
            )
        return draft.replace(folder / f"{library.stem}-{file_digest(draft)[:16]}.so")


def show_cppyy_its_headers() -> None:
    """Call it before cppyy is imported. Without them it cannot hand a Python function to C++.

    Some versions of pip name their folder in lower case, where cppyy does not look.
    """
    with contextlib.suppress(OSError, importlib.metadata.PackageNotFoundError):
        for header in importlib.metadata.files("CPyCppyy") or ():
            if header.name == "API.h" and header.parent.name != "CPyCppyy":
                folder = Path(header.locate()).parent
                copy = cache_folder() / f"cppyy-{importlib.metadata.version('CPyCppyy')}" / "CPyCppyy"
                if not copy.exists():
                    draft = shutil.copytree(folder, copy.with_suffix(f".{os.getpid()}"))
                    with contextlib.suppress(OSError):  # Another process has been quicker.
                        draft.rename(copy)
                os.environ.setdefault("CPPYY_API_PATH", str(copy))


@functools.cache
def load(library: Library) -> Any:
    """The C++ namespace `gradwave`, with the library's interface in it."""
    path = build(library)
    show_cppyy_its_headers()
    try:
        with keeping_crash_handlers():
            import cppyy
    except Exception as error:
        raise GradwaveError(
            f"cppyy does not load ({error}); {_GET_A_COMPILER}, then pip install --force-reinstall cppyy"
        ) from None
    try:
        cppyy.load_library(str(path))
    except RuntimeError as error:
        raise GradwaveError(f"cannot load {path} ({error}); delete it, or set GRADWAVE_CACHE_DIR") from None
    for folder in {file.parent for file in library.files}:
        cppyy.add_include_path(str(folder))
    cppyy.include(str(library.interface))
    return cppyy.gbl.gradwave


def filled(struct: Any, **values: Any) -> Any:
    """A C++ struct with these fields. cppyy would take a misspelt one without a word."""
    for name, value in values.items():
        assert hasattr(struct, name), name
        setattr(struct, name, value)
    return struct
