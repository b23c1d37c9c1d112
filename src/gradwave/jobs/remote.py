"""A Dask worker's side. It makes each run in a child, so that an ns-3 abort costs a run and not the worker."""

import contextlib
import dataclasses
import os
import pickle
import socket
import tempfile
import threading
from pathlib import Path

from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.harness.support.files import cache_folder
from gradwave.harness.usercode.references import Reference
from gradwave.jobs.process import Child, Ending, Failure
from gradwave.runs.allowance import Allowance
from gradwave.store import sources
from gradwave.store.parts import RunFiles
from gradwave.store.versions import difference, versions
from gradwave.training.execution.checkpoints import FOLDER, Checkpoints, Worth

Payload = sources.Copies | bytes
"""What a reference stands for: the user's files, or a live object's pickle."""

Entries = list[tuple[str, bytes, Worth]]
Made = tuple[Ending, str, Entries]
"""A run's ending, what it printed, and the checkpoints that it hands on."""

_PRINTED_CHARACTERS = 1_000_000
_HANDED_ON_BYTES = 2**28


class _ThreadState:
    """What one thread of the worker keeps from run to run of a study."""

    def __init__(self, study: str) -> None:
        self.study = study
        self.child = Child()
        self.in_use = threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="gradwave-")
        self._unpacked: dict[Reference, Reference] = {}
        with contextlib.suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
        # One for each machine, since their locks need not work across a network's file system.
        parent = cache_folder() if os.access(cache_folder(), os.W_OK) else Path(self._scratch.name)
        self.checkpoints = parent / f"{FOLDER}-{socket.gethostname()}"

    def unpack(self, reference: Reference, payload: Payload) -> Reference:
        if isinstance(payload, bytes):
            return dataclasses.replace(reference, pickled=payload)
        if reference not in self._unpacked:
            folder = Path(self._scratch.name, reference.fingerprint)
            sources.write_copies(payload, folder)
            if not (copy := sources.find_copy(reference, folder)):
                raise GradwaveError(f"{reference.label} changed as the study began; give the command again")
            self._unpacked[reference] = copy
        return self._unpacked[reference]

    def close(self) -> None:
        self.child.kill()
        with self.in_use:
            self.child.stop()
            with contextlib.closing(Checkpoints(self.checkpoints)) as checkpoints:
                checkpoints.tidy(Worth.SUPERSEDED)
            self._scratch.cleanup()


_states: dict[int, _ThreadState] = {}
"""By thread."""
_ended: set[str] = set()
"""Studies whose cancelled runs may yet reach a thread."""


def refuse_other_software(clients: dict[str, str]) -> None:
    if other := difference(clients, versions(), "here is", f"on {socket.gethostname()} is"):
        raise InputError(f"--cluster: a worker has other software ({other}); install the same on both")


def make(
    study: str,
    clients: dict[str, str],
    pickled_settings: bytes,
    repetition: int,
    payloads: dict[str, Payload],
    family: str,
    leads: bool,
    leader: Made | None,
) -> Made:
    """
    Args:
        clients: The client's versions. Each run checks them, since workers may join at any time.
        payloads: By fingerprint.
        family: Names the runs that may share their training, if this one stores any.
        leads: Whether the others of its family wait for what it stores.
        leader: What the first of its family made.
    """
    refuse_other_software(clients)
    state = _states.get(threading.get_ident())
    if state is None or state.study != study or not state.child.is_alive():
        if state:
            state.close()
        state = _states[threading.get_ident()] = _ThreadState(study)
    if study in _ended:
        state.close()
        return Failure("the study has ended"), "", []
    printed = ""
    with state.in_use, contextlib.closing(Checkpoints(state.checkpoints, family)) as checkpoints:
        for name, content, worth in leader[2] if leader else ():
            if not checkpoints.has(name):
                checkpoints.put(name, content, worth)
        settings = sources.with_references(
            pickle.loads(pickled_settings), lambda reference: state.unpack(reference, payloads[reference.fingerprint])
        )
        state.child.start(settings, repetition, Allowance(1, state.checkpoints, family) if family else None)
        while isinstance(heard := state.child.receive(), str | float | int):
            if isinstance(heard, str) and len(printed) < _PRINTED_CHARACTERS:
                printed += heard
        if not isinstance(heard, RunFiles):
            state.child.stop()  # ns-3 may have been left in any state.
        entries = checkpoints.read_some(_HANDED_ON_BYTES) if leads else []
    if isinstance(heard, Failure):
        heard = Failure(heard.reason, f"On {socket.gethostname()}:\n{heard.log}")
    return heard, printed, entries


def end_study(study: str) -> None:
    """Stop its children, those in the middle of a run too, and remove the user's files."""
    _ended.add(study)
    for state in list(_states.values()):
        if state.study == study:
            state.close()
