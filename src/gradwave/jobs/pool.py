"""Runs on this machine, several at once."""

import atexit
import collections
import itertools
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.study import Point
from gradwave.harness.support.errors import InputError
from gradwave.jobs.process import Child, Ending
from gradwave.runs.allowance import Allowance
from gradwave.store.parts import RunFiles
from gradwave.store.sources import Watch

Job = tuple[Point, int]
"""A point and a repetition."""

MAX_JOBS = 1024


class Pool:
    def __init__(self, processes: int, checkpoints: Path | None = None) -> None:
        if isinstance(processes, bool) or not isinstance(processes, int) or not 1 <= processes <= MAX_JOBS:
            raise InputError(f"--jobs: {processes!r} is not a whole number from 1 to {MAX_JOBS}")
        self._processes, self._checkpoints = processes, checkpoints

    def run(
        self, jobs: Iterable[Job], on_progress: Callable[[float], None]
    ) -> Generator[tuple[Job, Ending], None, None]:
        """Yield each job as it ends.

        Args:
            on_progress: Gets the summed shares done of the runs under way.
        """
        waiting, watch = iter(jobs), Watch()
        coming = collections.deque(itertools.islice(waiting, self._processes))
        busy: dict[object, tuple[_Slot, Job]] = {}

        def start_next(slot: _Slot | None) -> None:
            if coming:
                # The cores that no run will take go to those that start now.
                cores = max(1, (self._processes - sum(other.cores for other, _ in busy.values())) // len(coming))
                job = coming.popleft()
                coming.extend(itertools.islice(waiting, 1))
                slot = slot or _take_slot()
                busy[slot.child.pipe] = slot, job
                slot.start(job[0].settings, job[1], Allowance(cores, self._checkpoints))
            elif slot:
                _release(slot)

        try:
            for _ in range(self._processes):
                start_next(None)
            while busy:
                for pipe in wait([slot.child.pipe for slot, _ in busy.values()]):
                    slot, job = busy[pipe]
                    heard = slot.child.receive()
                    if isinstance(heard, str):
                        sys.stderr.write(heard)
                    elif isinstance(heard, float | int):
                        slot.share = heard
                        on_progress(sum(slot.share for slot, _ in busy.values()))
                    else:
                        watch.check(job[0].settings)
                        if not isinstance(heard, RunFiles):
                            slot.child.stop()  # ns-3 may have been left in any state.
                        del busy[pipe]
                        start_next(slot if isinstance(heard, RunFiles) else None)
                        yield job, heard
        finally:
            for slot, _ in busy.values():
                slot.child.stop()


def count_workers(settings: RunSettings) -> int:
    """The number of workers that the data has. A child reads it, since that takes torch and the user's code."""
    slot = _take_slot()
    try:
        slot.start(settings, None, Allowance())
        workers = slot.child.answer("the data could not be read, to count its workers")
    except BaseException:
        slot.child.stop()
        raise
    _release(slot)
    assert isinstance(workers, int)
    return workers


@dataclass
class _Slot:
    """A child, and what decides whether another study may use it."""

    child: Child
    surroundings: object
    ran_users_code: bool = False
    share: float = 0.0
    cores: int = 1

    def start(self, settings: RunSettings, repetition: int | None, allowance: Allowance) -> None:
        references = settings.references().values()
        self.ran_users_code |= any(reference.is_source_code or reference.pickled for reference in references)
        self.share, self.cores = 0.0, allowance.cores
        self.child.start(settings, repetition, allowance)


_spare: list[_Slot] = []
"""A child kept for the next study, since loading torch and ns-3 takes seconds."""


def _surroundings() -> object:
    """What a child inherits."""
    return Path.cwd(), dict(os.environ), list(sys.path)


def _take_slot() -> _Slot:
    while _spare and threading.current_thread() is threading.main_thread():
        slot = _spare.pop()
        if slot.surroundings == _surroundings() and slot.child.is_alive():
            return slot
        slot.child.stop()
    return _Slot(Child(), _surroundings())


def _release(slot: _Slot) -> None:
    # A child ends with the thread that started it, and users' modules may be edited between studies.
    if _spare or slot.ran_users_code or threading.current_thread() is not threading.main_thread():
        slot.child.stop()
    else:
        _spare.append(slot)


@atexit.register
def _stop_spare() -> None:
    while _spare:
        _spare.pop().child.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare.clear)
