"""The child's side: take a run, make it, answer, and wait for the next."""

import contextlib
import faulthandler
import io
import os
import sys
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from gradwave.harness.lifeline import die_with

_PROGRESS_INTERVAL_S = 0.2


class _Printed(io.TextIOBase):
    """Sends what the user's code prints to the parent. All else, ns-3's noise included, goes to the log."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._pid = os.getpid()

    def write(self, text: str) -> int:
        if os.getpid() == self._pid:  # A data loader's processes would garble the pipe.
            self._parent.send(("printed", text))
        return len(text)

    def fileno(self) -> int:
        return 1


def _users_traceback(error: BaseException) -> str:
    """The traceback from the first frame of the user's own code on; all of it, if there is none."""
    from gradwave.harness.fingerprint import is_library

    frames = error.__traceback__
    while frames and is_library(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError):
        frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _answer(parent: Connection, settings: Any, repetition: int) -> tuple[str, Any]:
    from gradwave.harness.errors import GradwaveError, InputError
    from gradwave.simulation import simulate

    last_s = time.monotonic()

    def on_progress(share: float) -> None:
        nonlocal last_s
        if time.monotonic() - last_s > _PROGRESS_INTERVAL_S:
            last_s = time.monotonic()
            parent.send(("progress", share))

    try:
        return "done", simulate(settings, repetition, on_progress)
    except InputError as error:
        return "refused", InputError(str(error))
    except GradwaveError as error:
        return "refused", GradwaveError(str(error))
    except BaseException as error:
        traceback.print_exc()
        return "failed", _users_traceback(error)


def main() -> None:
    descriptor, parent_pid = map(int, sys.argv[1:])
    die_with(parent_pid)
    faulthandler.enable()
    parent = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    sys.stdout = _Printed(parent)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            parent.send(_answer(parent, *parent.recv()))
    os._exit(0)
