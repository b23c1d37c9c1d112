"""Switches the process between the server and the clients' calls: the app's modules, its files, and Python's state."""

import contextlib
import functools
import os
import pickle
import random
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gradwave.harness.networks.protocol import SERVER
from gradwave.harness.support.replacing import replaced
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.flower.isolation.clocks import CallTime, Clocks
from gradwave.training.algorithms.flower.isolation.image import Image
from gradwave.training.algorithms.flower.isolation.modules import Importer, release
from gradwave.training.algorithms.flower.isolation.workspace import Workspace
from gradwave.training.hardware.counting import Count

_NOBODY = -1
"""The owner of what is written while the ClientApp is imported on trial."""


def _set_environment(variables: tuple[tuple[bytes, bytes], ...]) -> None:
    os.environb.clear()
    os.environb.update(variables)


_Part = tuple[Callable[[], Any], Callable[[Any], object]]
"""A part of the state of the process: how it is read, and how it is set."""

_GENERATORS: tuple[_Part, ...] = (
    (random.getstate, random.setstate),
    (lambda: pickle.dumps(np.random.get_state()), lambda state: np.random.set_state(pickle.loads(state))),
    (
        lambda: torch.get_rng_state().numpy().tobytes(),
        lambda state: torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    ),
)
_OPTIONS: tuple[_Part, ...] = (
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (lambda: tuple(os.environ._data.items()), _set_environment),  # type: ignore[attr-defined]  # Decoding is slow.
    (lambda: tuple(sys.path), lambda path: setattr(sys, "path", list(path))),
    (os.getcwd, os.chdir),
)
_State = dict[_Part, Any]


def _read(parts: tuple[_Part, ...] = (*_GENERATORS, *_OPTIONS)) -> _State:
    return {part: part[0]() for part in parts}


def _restore(state: _State) -> None:
    for (read, write), value in state.items():
        if (read, write) in _GENERATORS or read() != value:
            write(value)


class Surroundings:
    """
    Attributes:
        count: What the running client has computed, once that is being counted.
    """

    def __init__(self, seeds: Seeds, clocks: Clocks, workspace: Workspace) -> None:
        self.count: Count | None = None
        self._seeds, self._clocks, self._workspace = seeds, clocks, workspace
        self._importer = Importer(clocks.modules, self._share, workspace.view_of)
        self._servers_modules = self._importer.modules
        self._servers_state: _State | None = None
        self._calls: Counter[tuple[int, int]] = Counter()
        self._fresh: _State = {}
        self._load_client: Callable[[], Any] = object
        self._image: Image | None = None
        """None where each call imports the ClientApp."""
        self._left_by_import: _State = {}

    @contextlib.contextmanager
    def installed(self, folder: Path) -> Iterator[None]:
        outer = _read(_OPTIONS)
        # With this, a NumPy generator that is given no seed takes one from the run's.
        with self._importer.installed(folder), replaced(np.random.bit_generator, "randbits", random.getrandbits):
            self._fresh = _read(_OPTIONS)
            try:
                yield
            finally:
                self.enter_server()
                release(self._servers_modules)
                release(self._image.modules if self._image else {})
                _restore(outer)

    def prepare_clients(self, load: Callable[[], Any]) -> None:
        """Import the ClientApp on trial, to learn whether the import can be used again."""
        self._load_client = load
        outcomes: list[_State] = []
        while True:
            self._enter(_NOBODY - len(outcomes), f"import/{len(outcomes)}", CallTime())
            before, uses = _read(), self._uses()
            self._importer.use({})
            app = load()
            outcomes.append({part: value for part, value in _read().items() if value != before[part]})
            # An import that seeds a generator leaves the same state each time, and one that only draws does not.
            is_steady = outcomes[-1].keys().isdisjoint(_GENERATORS) or outcomes[-2:-1] == outcomes[-1:]
            if is_steady and uses == self._uses():
                self._left_by_import, self._image = outcomes[-1], Image(app, self._importer.modules, self)
                break
            release(self._importer.modules)
            if len(outcomes) == 3:  # The first may have imported a library that draws or writes.
                break
        self.enter_server()

    @contextlib.contextmanager
    def client(self, worker: int, round: int, time: CallTime) -> Iterator[Any]:
        """The ClientApp, as a new process on that worker would have it. Nothing in it depends on who came before."""
        self._calls[worker, round] += 1
        self._enter(worker, f"client/{worker}/{round}/{self._calls[worker, round]}", time)
        self._importer.use(dict(self._image.modules) if self._image else {})
        try:
            if self._image:
                _restore(self._left_by_import)
                yield self._image.app
            else:
                yield self._load_client()
        finally:
            self.count = None
            if self._image and not self._image.rewind():
                self._image = None  # What this call has changed, the next would too.
            kept = self._image.modules if self._image else {}
            release({name: module for name, module in self._importer.modules.items() if name not in kept})

    def enter_server(self) -> None:
        if self._servers_state is not None:
            self._workspace.switch_to(SERVER)
            self._importer.use(self._servers_modules)
            _restore(self._servers_state)
        self._servers_state = self._clocks.call = None

    def check_wholly(self) -> None:
        if self._image:
            self._image.check_wholly()

    def circumstances(self) -> Hashable:
        return self._workspace.owner, *_read(_OPTIONS).values()

    def traces(self) -> object:
        with self.uncharged():
            state = _read()
        return state, self._uses(), len(self._importer.modules), self.count and (self.count.samples, self.count.work)

    def uncharged(self) -> contextlib.AbstractContextManager[None]:
        return self.count.overlooking() if self.count else contextlib.nullcontext()

    def _uses(self) -> tuple[int, int]:
        return self._clocks.uses, self._workspace.writes

    def _enter(self, node: int, purpose: str, time: CallTime) -> None:
        if self._servers_state is None:
            self._servers_state = _read()
        self._workspace.switch_to(node)
        _restore(self._fresh)
        self._seeds.seed_globals(purpose)
        self._clocks.call = time

    def _share(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.update_wrapper(functools.partial(self._fill, function), function)

    def _fill(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if self._image and self._clocks.call:
            return self._image.fill(function, arguments, options)
        with self.uncharged():
            return function(*arguments, **options)
