"""The files of a results folder, and how one is written."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from gradwave.harness.support.errors import GradwaveError

FORMAT_VERSION = 1
UNFINISHED = ".gradwave-unfinished"
"""The ending of a file that is being written."""


def run_name(point_id: str, repetition: int) -> str:
    return f"{point_id}-{repetition}"


def part_path(folder: Path, name: str) -> Path:
    return folder / "parts" / f"{name}.zip"


def weights_path(folder: Path, name: str, row: int) -> Path:
    """`row` counts the run's tasks."""
    return folder / "weights" / f"{name}{f'-task{row}' if row else ''}.safetensors"


def pcap_path(folder: Path, name: str) -> Path:
    return folder / "pcap" / f"{name}.pcap"


def output_path(folder: Path, name: str) -> Path:
    """The folder of the files that the user's programs wrote in the run."""
    return folder / "files" / name


def failure_path(folder: Path, name: str) -> Path:
    return folder / "failures" / f"{name}.log"


def code_path(folder: Path, fingerprint: str) -> Path:
    return folder / "code" / fingerprint[:16]


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write to. It takes the name of `path` only once it is whole."""
    draft = path.with_name(path.name + UNFINISHED)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        fix = "make the folder writable" if error.errno in (errno.EACCES, errno.EROFS) else "make room"
        raise GradwaveError(
            f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}. "
            f"Finished runs are kept; {fix}, then give the same command again."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write(path: Path, content: bytes) -> None:
    with atomically(path) as draft:
        draft.write_bytes(content)
