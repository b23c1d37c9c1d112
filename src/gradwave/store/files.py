"""The files of a results folder, and how one is written."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradwave.harness.errors import GradwaveError, InputError

FORMAT_VERSION = 1
MANIFEST = "gradwave.json"
UNFINISHED = ".gradwave-unfinished"
"""The ending of a file that is being written."""


def run_name(point_id: str, repetition: int) -> str:
    return f"{point_id}-{repetition}"


def part_path(folder: Path, name: str) -> Path:
    return folder / "parts" / f"{name}.zip"


def weights_path(folder: Path, name: str, row: int) -> Path:
    """`row` counts the run's tasks."""
    return folder / "weights" / f"{name}{f'-task{row}' if row else ''}.safetensors"


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write to. It takes the name of `path` only once it is whole."""
    draft = path.with_name(path.name + UNFINISHED)
    try:
        path.parent.mkdir(exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise GradwaveError(
            f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}. "
            "Finished runs are kept; make room, then give the same command again."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write(path: Path, content: bytes) -> None:
    with atomically(path) as draft:
        draft.write_bytes(content)


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder}: not a results folder (it has no {MANIFEST})") from None
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path}: damaged or unreadable; delete it and give the study's command again") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{folder}: written in format {version}, by a newer gradwave; upgrade to open it")
    return manifest  # type: ignore[no-any-return]
