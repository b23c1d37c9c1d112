"""The ClientApp as it is just after its import. A SuperNode starts a new process for each message.

Importing it for each call would do, but would load its data each time. So one import is used for as long as it can be
put back as it was, and what a client puts in a cache is given to those who would have put the same there.
"""

import contextlib
import operator
import pathlib
import types
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.fingerprint import CachedFunction
from gradwave.training.algorithms.flower.isolation.modules import Modules
from gradwave.training.algorithms.flower.isolation.snapshot import Snapshot

_SCALARS = (int, float, str, bool, bytes, types.NoneType, pathlib.PurePath)
_MOST_BYTES, _FEWEST_FILLS = 2**26, 8
"""The fills that were used longest ago are dropped while there are more than both of these."""
_GONE = object()

Changes = dict[tuple[int, Hashable], Any]
"""By the number of a namespace and a name in it, the new value."""


class Outside(Protocol):
    def circumstances(self) -> Hashable:
        """What the running code can find outside the app's variables, apart from the clock and random numbers."""

    def traces(self) -> object:
        """It changes when code draws a random number, reads the clock, writes a file or runs a model."""

    def uncharged(self) -> contextlib.AbstractContextManager[None]:
        """Loading data costs no simulated time, so that it does not matter who loads it."""


class _Guard:
    """A quick look after each call, and a whole one at the end for what that may have missed."""

    def __init__(self, roots: list[Any], modules: Modules, beyond: set[int]) -> None:
        self.quick = Snapshot(roots, modules, beyond, is_whole=False)
        self._whole = Snapshot(roots, modules, beyond, is_whole=True)

    def check_wholly(self) -> None:
        if self.quick.holds() and not self._whole.holds():
            raise InputError(
                "algorithm.app: a client changed a small part of a large global array or list in place, "
                "which other clients may have seen; let it change a copy, or keep the value in context.state"
            )


@dataclass
class _Fill:
    result: Any
    changes: Changes
    guard: _Guard


class _Same:
    """An object as a key, by its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class _UnknownError(Exception):
    """A value may be this client's own."""


class Image:
    def __init__(self, app: Any, modules: Modules, outside: Outside) -> None:
        self.app, self.modules, self._outside = app, dict(modules), outside
        spaces = [vars(module) for module in modules.values()]
        named = [value for space in spaces for name, value in space.items() if name[:2] != "__"]
        tables = list({id(value): value for value in named if type(value) is dict}.values())
        self._spaces = [(space, dict(space)) for space in (*spaces, *tables)]
        """The modules' variables and the dicts among them, which can be put back, each with a copy."""
        cached = (value for value in named if isinstance(value, CachedFunction) and value.__module__ in modules)
        self._caches = [function for function in cached if not function.cache_info().currsize]
        self._beyond = {*map(id, (outside, *spaces, *tables, *self._caches))}
        roots = [app, *named, *(value for table in tables for value in table.values())]
        self._guard = _Guard([*roots, *(function.__wrapped__ for function in self._caches)], modules, self._beyond)
        self._fills: dict[Hashable, _Fill] = {}
        self._fill_bytes = 0
        self._used: list[_Fill] = []

    def rewind(self) -> bool:
        """Undo a call. False if that cannot be done."""
        for space, copy in self._altered():
            space.clear()
            space.update(copy)
        for function in self._caches:
            function.cache_clear()
        if not all(fill.guard.quick.holds() for fill in self._used):
            self._fills, self._fill_bytes = {}, 0
        self._used.clear()
        while self._fill_bytes > _MOST_BYTES and len(self._fills) > _FEWEST_FILLS:
            guard = self._fills.pop(next(iter(self._fills))).guard
            guard.check_wholly()
            self._fill_bytes -= guard.quick.array_bytes
        return self._guard.quick.holds()

    def check_wholly(self) -> None:
        for guard in (self._guard, *(fill.guard for fill in self._fills.values())):
            guard.check_wholly()

    def fill(self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Call a function that fills a cache, or do what it did when it was last called in the same circumstances."""
        before = self._changes()
        key = self._key(function, (arguments, tuple(options.items())), before)
        if key is not None and (fill := self._fills.pop(key, None)):
            for (number, name), value in fill.changes.items():
                self._spaces[number][0][name] = value
        else:
            traces = self._outside.traces()
            with self._outside.uncharged():
                result = function(*arguments, **options)
            changes = {at: value for at, value in self._changes().items() if before.get(at, _GONE) is not value}
            values = [result, *changes.values()]
            is_worthless = all(isinstance(value, _SCALARS) for value in values)
            if key is None or is_worthless or any(v is _GONE for v in values) or self._outside.traces() != traces:
                return result
            with self._outside.uncharged():
                fill = _Fill(result, changes, _Guard(values, self.modules, self._beyond))
            self._fill_bytes += fill.guard.quick.array_bytes
        self._fills[key] = fill
        self._used.append(fill)
        return fill.result

    def _key(self, function: Any, given: Any, changes: Changes) -> Hashable:
        """All on which the function's outcome can depend. None unless another client could have the same."""
        snapshots = [guard.quick for guard in (self._guard, *(fill.guard for fill in self._used))]

        def part(value: Any) -> Any:
            if isinstance(value, _SCALARS):
                return type(value), value
            if type(value) is tuple:
                return tuple(map(part, value))
            if isinstance(value, types.ModuleType) or any(id(value) in snapshot.objects for snapshot in snapshots):
                return _Same(value)
            raise _UnknownError

        try:
            enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
            parts = part((given, enclosed, function.__defaults__, tuple(changes.values())))
        except (_UnknownError, ValueError):  # The latter for a variable that has no value yet.
            return None
        with self._outside.uncharged():
            if function.__globals__.get("__name__") not in self.modules or not all(map(Snapshot.holds, snapshots)):
                return None
        return _Same(function.__code__), parts, tuple(changes), self._outside.circumstances()

    def _altered(self) -> Iterable[tuple[dict[Any, Any], dict[Any, Any]]]:
        return [
            (space, copy)
            for space, copy in self._spaces
            if len(space) != len(copy) or not all(map(operator.is_, space.values(), copy.values()))
        ]

    def _changes(self) -> Changes:
        altered = {id(space) for space, _ in self._altered()}
        return {
            (number, name): space.get(name, _GONE)
            for number, (space, copy) in enumerate(self._spaces)
            if id(space) in altered
            for name in space | copy
            if space.get(name, _GONE) is not copy.get(name, _GONE)
        }
