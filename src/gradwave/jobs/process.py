"""One child, as its parent sees it: give it a run, hear from it, and tell why it died."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing.connection import Connection

from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.runs.allowance import Allowance
from gradwave.store.parts import RunFiles

_LOG_BYTES = 1_000_000
_START = "import sys; sys.path[:] = {path!r}; from {module} import main; main()"


@dataclass(frozen=True)
class Failure:
    """A crash: an error in the user's code or ours, an abort, or a kill."""

    reason: str
    log: str = ""


Ending = RunFiles | Failure | GradwaveError
"""How a run ends: made, crashed, or refused with a message."""


class Child:
    """A process that answers requests: by default, it makes runs. It is killed when the thread that started it ends."""

    def __init__(self, module: str = "gradwave.jobs.child") -> None:
        if os.name != "posix":
            raise GradwaveError("runs need Linux or macOS, and ns-3 needs Linux; use WSL 2 or a Linux container")
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - closed by stop()
        ours, theirs = socket.socketpair()
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        start = _START.format(module=module, path=[str(entry) for entry in sys.path])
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

    def start(self, settings: RunSettings, repetition: int | None, allowance: Allowance | None = None) -> None:
        """Without a repetition, it makes no run, and answers with the number of workers that the data has."""
        self._log.truncate(0)
        self.ask((settings, repetition, allowance))

    def ask(self, request: object) -> None:
        with contextlib.suppress(ConnectionError):  # A dead child shows at the next read.
            self.pipe.send(request)

    def receive(self) -> str | float | Ending:
        """Wait for text that the run printed, the share of it that is done, or its ending."""
        try:
            heard: str | float | Ending = self.pipe.recv()
        except (EOFError, OSError):
            return self._cause_of_death()
        return Failure(heard.reason, self._read_log()) if isinstance(heard, Failure) else heard

    def answer(self, failed: str) -> object:
        """Wait for the answer, and pass on what the child prints. A crash raises an error that starts with `failed`."""
        while isinstance(heard := self.receive(), str):
            sys.stderr.write(heard)
        if isinstance(heard, Failure):
            raise GradwaveError(f"{failed}: {heard.reason}")
        if isinstance(heard, GradwaveError):
            raise heard
        return heard

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """With all that it started. Another thread may call this while one waits in `receive`."""
        if self._process.returncode is None:
            self._kill_group()

    def stop(self) -> None:
        self.kill()
        self._process.wait()
        self.pipe.close()
        self._log.close()

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read_log(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        return self._log.read().decode(errors="replace")

    def _cause_of_death(self) -> Failure | InputError:
        try:
            status = self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            return Failure("the run's process closed its pipe", self._read_log())
        self._kill_group()
        log = self._read_log()
        if fatal := re.search(r'^(?:aborted\.|NS_ASSERT failed|assert failed|msg=").*', log, re.MULTILINE):
            said = re.search(r'msg="(.*?)",? (?:\+\S+ \S+ )?file=', fatal[0])
            reason = f"ns-3 aborted: {said[1] if said and said[1] else fatal[0]}"
            if blamed := _blamed_setting(log[: fatal.start()]):
                return InputError(f"{blamed}; {reason}")
        elif status == -signal.SIGKILL:
            reason = "the run's process was killed, perhaps for lack of memory"
        else:
            how = (signal.strsignal(-status) or "").lower() if status < 0 else f"exit status {status}"
            reason = f"the run's process died ({how})"
        return Failure(reason, log)


def _blamed_setting(log: str) -> str | None:
    """What the child said it was trying when ns-3 aborted: see `ns3_scripts.wheel.blame`."""
    marks = re.findall(r"^gradwave-blame:(.*)$", log, re.MULTILINE)
    return marks[-1].strip() or None if marks else None
