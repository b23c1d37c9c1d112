"""The course of a run: its processes, its rounds, its notes, and why it ends."""

import inspect
import itertools
from collections.abc import Callable, Collection, Generator
from typing import Any, NoReturn, cast

import simpy

from gradwave.harness.kernel.clock import Clock
from gradwave.harness.kernel.recorder import Recorder, Row
from gradwave.harness.support.errors import InputError

Process = Generator[simpy.Event, Any, None]

_TIMELESS = "its rounds take no time, so it would never reach stop.time_s"


class _RunOver(BaseException):
    """Unwinds the process that ended the run. It is no `Exception`, so that users' handlers let it pass."""


class Course:
    """
    Attributes:
        notes: By their topics.
        left_out: Workers that the algorithm knows never entered the model, whatever became of their messages.
        cause: Why the run stalled, if it did.
        error: The first that a process raised.
        idle_steps: Events since the last sign of progress.
        output: The files that the user's programs wrote, by relative path.
        gauges: Each gives further columns for a row of the `rounds` table.
        before_round: Hooks, called just before each round is recorded.
        after_round: Hooks, called after each round that does not end the run.
    """

    def __init__(self, clock: Clock, recorder: Recorder) -> None:
        self.recorder = recorder
        self.notes: dict[str, str] = {}
        self.left_out: Collection[int] = ()
        self.stop_reason: str | None = None
        self.cause = "it waits for a message that was lost or never sent, or that cannot get through"
        self.error: Exception | None = None
        self.idle_steps = 0
        self.output: dict[str, bytes] = {}
        self.gauges: list[Callable[[], Row]] = []
        self.before_round: list[Callable[[], None]] = []
        self.after_round: list[Callable[[], None]] = []
        self._clock = clock
        self._processes: dict[int, Process] = {}
        self._keys = itertools.count()

    def spawn(self, process: Process) -> simpy.Event:
        key = next(self._keys)
        guarded = self._processes[key] = self._guard(as_generator(process), key)
        return self._clock.process(guarded)

    def _guard(self, process: Process, key: int) -> Process:
        """Keep an error as it was raised: SimPy would raise a copy, without the user's frames."""
        try:
            yield from process
        except _RunOver:
            pass
        except Exception as error:
            self.error = self.error or error
        del self._processes[key]

    def record(self, task: str | None, model: Any, updated: bool, columns: Row) -> None:
        for hook in self.before_round:
            hook()
        for gauge in self.gauges:
            columns |= gauge()
        self.idle_steps = 0
        if reason := self.recorder.add_round(task, model, self._clock.now_s, updated, columns):
            self.finish(reason, _TIMELESS if reason == "stalled" else None)
        for hook in self.after_round:
            hook()

    def end(self, reason: str, cause: str | None = None) -> None:
        self.stop_reason, self.cause = reason, cause or self.cause

    def finish(self, reason: str, cause: str | None = None) -> NoReturn:
        """`end`, from within a process."""
        self.end(reason, cause)
        raise _RunOver

    def close(self) -> None:
        for process in list(self._processes.values()):
            process.close()
        for held in (self._processes, self.gauges, self.before_round, self.after_round):
            held.clear()


def as_generator(process: Any) -> Process:
    if not inspect.isgenerator(process):
        raise InputError("algorithm.kind: server() and worker() must be generators; use `yield node.recv()`")
    return cast(Process, process)
