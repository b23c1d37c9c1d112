"""The parent's side: hand runs to children, and tell which run a dead child was making."""

import atexit
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

from gradwave.experiment import Point
from gradwave.harness.errors import InputError
from gradwave.store.parts import RunFiles

Job = tuple[Point, int]
"""A point and a repetition."""

_LOG_BYTES = 1_000_000
_START = "import sys; sys.path[:] = {path!r}; from gradwave.jobs.child import main; main()"


@dataclass(frozen=True)
class Failure:
    reason: str
    log: str


def _surroundings() -> object:
    """What a child inherits, and so what must be unchanged for it to be used again."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return os.getpid(), Path.cwd(), environment, list(sys.path)


class _Child:
    def __init__(self) -> None:
        self.surroundings = _surroundings()
        self.ran_users_code = False
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by stop()
        ours, theirs = socket.socketpair()
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        start = _START.format(path=[str(entry) for entry in sys.path])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", start, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | one_thread | {"PYTHONHASHSEED": "0"},
                start_new_session=True,  # Ctrl-C is for the parent, which then stops the child and its compiler.
            )
        self.pipe = Connection(ours.detach())

    def start(self, job: Job) -> None:
        self.job = point, repetition = job
        self.ran_users_code |= any(
            reference.name or reference.pickled for reference in point.settings.references().values()
        )
        self._log.truncate(0)
        with contextlib.suppress(ConnectionError):  # A dead child shows at the next read.
            self.pipe.send((point.settings, repetition))

    def log(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        return self._log.read().decode(errors="replace")

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def cause_of_death(self) -> Failure:
        try:
            status = self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            return Failure("the run's process closed its pipe", self.log())
        log = self.log()
        if fatal := re.search(r'^(?:aborted\.|NS_ASSERT failed|assert failed|msg=").*', log, re.MULTILINE):
            said = re.search(r'msg="(.*?)",? (?:\+\S+ \S+ )?file=', fatal[0])
            reason = f"ns-3 aborted: {said[1] if said and said[1] else fatal[0]}"
            if blamed := _blamed_setting(log[: fatal.start()]):
                raise InputError(f"{blamed}; {reason}")
        elif status == -signal.SIGKILL:
            reason = "the run's process was killed, perhaps for lack of memory"
        else:
            how = (signal.strsignal(-status) or "").lower() if status < 0 else f"exit status {status}"
            reason = f"the run's process died ({how})"
        return Failure(reason, log)

    def stop(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self.pipe.close()
        self._log.close()


def _blamed_setting(log: str) -> str | None:
    """What the child said it was trying when ns-3 aborted: see `ns3_scripts.wheel.blame`."""
    marks = re.findall(r"^gradwave-blame:(.*)$", log, re.MULTILINE)
    return marks[-1].strip() or None if marks else None


_spare: list[_Child] = []
"""A child kept for the next study, since loading torch and ns-3 takes seconds."""


def _take_child() -> _Child:
    while _spare and threading.current_thread() is threading.main_thread():
        child = _spare.pop()
        if child.surroundings == _surroundings() and child.is_alive():
            return child
        child.stop()
    return _Child()


def _release(child: _Child) -> None:
    # The kernel ties a child to the thread that started it, and users' modules may be edited between studies.
    if _spare or child.ran_users_code or threading.current_thread() is not threading.main_thread():
        child.stop()
    else:
        _spare.append(child)


@atexit.register
def _stop_spare() -> None:
    while _spare:
        _spare.pop().stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare.clear)


def run_jobs(
    jobs: Iterable[Job], processes: int, on_progress: Callable[[float], None]
) -> Generator[tuple[Job, RunFiles | Failure], None, None]:
    """Yield each job's result as it ends. Bad input, found by any child, is raised at once.

    Args:
        on_progress: Gets the summed shares done of the runs under way.
    """
    waiting = iter(jobs)
    busy: dict[Connection, _Child] = {}
    shares: dict[Connection, float] = {}

    def start_next(child: _Child | None) -> None:
        if (job := next(waiting, None)) is not None:
            child = child or _take_child()
            busy[child.pipe] = child
            child.start(job)
        elif child:
            _release(child)

    try:
        for _ in range(processes):
            start_next(None)
        while busy:
            for pipe in wait(list(busy)):
                assert isinstance(pipe, Connection)
                child = busy[pipe]
                try:
                    kind, content = pipe.recv()
                except (EOFError, OSError):
                    kind, content = "died", child.cause_of_death()
                if kind == "printed":
                    sys.stderr.write(content)
                elif kind == "progress":
                    shares[pipe] = min(1.0, content)
                    on_progress(sum(shares.values()))
                elif kind == "refused":
                    raise content
                else:
                    job, result = child.job, Failure(content, child.log()) if kind == "failed" else content
                    del busy[pipe]
                    shares.pop(pipe, None)
                    if kind != "done":
                        child.stop()
                    start_next(child if kind == "done" else None)
                    yield job, result
    finally:
        for child in busy.values():
            child.stop()
