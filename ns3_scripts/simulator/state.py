"""ns-3 keeps one simulator in each process. Every bridge is built, and every run begins, through this file."""

import contextlib
import ctypes
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gradwave.harness.support.engine import SOURCE
from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.support.native import Library
from gradwave.ns3_scripts.simulator.wheel import blame, ns3_flags, stock_bindings

CPP = Path(__file__).resolve().parent / "cpp"

RUNS = 2**48
"""A bound for a run's number, well within the 2^51 runs that each of ns-3's random streams has."""

Defaults = dict[str, str | bool | float]

_listeners: list[Callable[[int, float], None]] = []


def _beat(now_ns: int, busy_s: float) -> None:
    for listener in _listeners:
        listener(now_ns, busy_s)


_BEAT = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_double)(_beat)
"""For C++ to call. cppyy would have to compile a wrapper at every start."""


@contextlib.contextmanager
def heartbeat(listener: Callable[[int, float], None]) -> Iterator[None]:
    """In this block ns-3 calls the listener every so many events, since one step can take minutes.

    It is given the run's time, and the seconds that ns-3 has taken since time 0. It must change nothing.
    """
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def bridge_library(name: str, interface: Path, files: Iterable[Path], modules: Iterable[str]) -> Library:
    """A bridge's files with the simulator's. Its interface must include simulator.h."""
    sources = _with_engine_headers([*sorted(CPP.glob("*")), *files])
    return Library(name, interface, tuple(sources), ns3_flags("core", "network", *modules))


def _with_engine_headers(files: list[Path]) -> list[Path]:
    """Only those that they include, so that a change to the engine's insides does not compile the bridge again."""
    headers = {path.name: path for path in SOURCE.rglob("*.h")}
    for file in files:
        for name in re.findall(r'^#include "(?:host/|mac/|phy/)?(\w+\.h)"', file.read_text("utf-8"), re.MULTILINE):
            if name in headers:
                files.append(headers.pop(name))
    return files


def reset(cpp: Any, run: int, *, bindings: bool) -> Any:
    """Begin a run with this number for its random streams. Returns the stock bindings, if they were asked for."""
    ns = stock_bindings() if bindings else None  # First, since loading them uses up random streams.
    cpp.simulator.Reset(run, ctypes.cast(_BEAT, ctypes.c_void_p).value)
    return ns


def set_defaults(cpp: Any, ours: Defaults, users: Mapping[str, str | bool | float]) -> None:
    """Set attribute defaults: ours, named without `ns3::`, and over them the user's `network.attributes`."""
    for name, value in ours.items():
        accepted = cpp.simulator.SetDefault(f"ns3::{name}", _as_text(value))
        assert accepted, name
    for name, value in users.items():
        with blame(f"network.attributes: {name} = {value!r}"):
            if not cpp.simulator.SetDefault(name, _as_text(value)):
                raise InputError(f"network.attributes: {_why_refused(cpp, name, value)}")


def _as_text(value: str | bool | float) -> str:
    """
    >>> [_as_text(value) for value in (True, 7.0, 0.5, "10ms")]
    ['true', '7', '0.5', '10ms']
    """
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _why_refused(cpp: Any, name: str, value: str | bool | float) -> str:
    takes = dict(line.split("\t", 1) for line in str(cpp.simulator.ListAttributes()).splitlines())
    if name in takes:
        return f"{name} = {value!r} is refused by ns-3, which takes {takes[name]}"
    # A default belongs to the class that declares the attribute, and not to those that inherit it.
    namesakes = [known for known in takes if known.rsplit("::", 1)[1] == name.rsplit("::", 1)[1]]
    return f"ns-3 has no attribute {name}; {suggest(name, namesakes or list(takes))}"
