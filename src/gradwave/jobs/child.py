"""The child's side: take a run, make it, answer, and wait for the next."""

import contextlib
import faulthandler
import io
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import GradwaveError, InputError, RunError
from gradwave.harness.support.signals import die_with
from gradwave.harness.usercode.fingerprint import users_traceback
from gradwave.jobs.process import Failure
from gradwave.runs.allowance import Allowance
from gradwave.runs.simulation import count_workers, simulate
from gradwave.store.parts import RunFiles

_PROGRESS_INTERVAL_S = 0.2

Tell = Callable[[object], None]


class _Parent:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.pipe = Connection(descriptor)
        self._lock = threading.RLock()
        # A fork, such as a data loader's, would garble the pipe, and hold it open after a crash.
        os.register_at_fork(after_in_child=self.pipe.close)

    def tell(self, news: object) -> None:
        if not self.pipe.closed:
            with self._lock:
                self.pipe.send(news)


class _Printed(io.FileIO):
    """What the user's code prints goes to the parent as well as the log. ns-3's noise goes to the log alone."""

    def __init__(self, parent: _Parent) -> None:
        super().__init__(sys.stdout.fileno(), "w", closefd=False)
        self._parent = parent

    def write(self, content: Any) -> int:
        with contextlib.suppress(OSError):  # A full disk must not fail the run for the sake of its log.
            super().write(content)
        self._parent.tell(bytes(content).decode(errors="replace"))
        return len(content)


def _make(request: tuple[RunSettings, int | None, Allowance | None], tell: Tell) -> RunFiles | int:
    settings, repetition, allowance = request
    last_s = time.monotonic()

    def on_progress(share: float) -> None:
        nonlocal last_s
        if time.monotonic() - last_s > _PROGRESS_INTERVAL_S:
            last_s = time.monotonic()
            tell(min(1.0, float(share)))

    return count_workers(settings) if repetition is None else simulate(settings, repetition, on_progress, allowance)


def _attempt(answer: Callable[[Any, Tell], object], request: object, tell: Tell) -> object:
    try:
        return answer(request, tell)
    except RunError as error:
        return Failure(str(error))
    except GradwaveError as error:
        # As the base class, since the parent could not unpickle a subclass without importing torch.
        return (InputError if isinstance(error, InputError) else GradwaveError)(str(error))
    except BaseException as error:
        traceback.print_exc()
        return Failure(users_traceback(error))
    finally:
        sys.stdout.flush()


def main() -> None:
    serve(_make)


def serve(answer: Callable[[Any, Tell], object]) -> None:
    """Answer the parent's requests until it hangs up. An error becomes the answer."""
    descriptor, parent_pid = map(int, sys.argv[1:])
    die_with(parent_pid)
    faulthandler.enable()
    parent = _Parent(descriptor)
    sys.stdout = io.TextIOWrapper(_Printed(parent), "utf-8", "backslashreplace", line_buffering=True)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            parent.tell(_attempt(answer, parent.pipe.recv(), parent.tell))
    os._exit(0)
