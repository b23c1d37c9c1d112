"""The simulated clock, behind the names by which an app asks for the time."""

import datetime
import threading
import time
import timeit
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

EPOCH_S = 1_767_225_600.0
"""The Unix time at which every run begins, as its app sees it: the start of 2026."""

_TICK_S, _LONG_TICK_S = 1e-6, 1e-3
_READINGS_OF_A_BUSY_WAIT = 1000


@dataclass
class CallTime:
    """How long a client's call has taken so far. The call runs at one instant, and is charged afterwards.

    Attributes:
        read_s: What its clock last showed.
    """

    worked_s: Callable[[], float] = float
    slept_s: float = 0.0
    read_s: float = -_TICK_S
    _idle_readings: int = 0

    def read(self) -> float:
        """No two readings are equal, since an app may divide by their difference, or wait for the clock to move."""
        least_s = self.read_s + (_TICK_S if self._idle_readings < _READINGS_OF_A_BUSY_WAIT else _LONG_TICK_S)
        elapsed_s = self.slept_s + self.worked_s()
        self._idle_readings = self._idle_readings + 1 if elapsed_s < least_s else 0
        self.read_s = max(elapsed_s, least_s)
        return self.read_s


class Clocks:
    """
    Attributes:
        call: That of the client which is running, or None while the server is.
        uses: How often the app has read the clock or slept.
        modules: What the app gets when it imports `time`, `timeit` or `datetime`.
    """

    def __init__(self, now_s: Callable[[], float], server_sleep: Callable[[float], None]) -> None:
        self.call: CallTime | None = None
        self.uses = 0
        self._now_s, self._server_sleep = now_s, server_sleep
        self._thread = threading.get_ident()
        self.modules = {
            "time": _like(time, **self._time_functions()),
            "timeit": _like(timeit, default_timer=self._monotonic),
            "datetime": _like(datetime, **self._date_classes()),
        }

    def timestamp(self) -> float:
        """The time that a new message is to carry."""
        return EPOCH_S + self._now_s() + (self.call.slept_s + self.call.worked_s() if self.call else 0.0)

    def _monotonic(self) -> float:
        self.uses += 1
        return self._now_s() + (self.call.read() if self.call else 0.0)

    def _unix(self) -> float:
        return EPOCH_S + self._monotonic()

    def _sleep(self, seconds: float) -> None:
        if threading.get_ident() != self._thread:
            return time.sleep(seconds)
        self.uses += 1
        if self.call is None:
            return self._server_sleep(seconds)
        self.call.slept_s += max(0.0, seconds)
        return None

    def _time_functions(self) -> dict[str, Callable[..., Any]]:
        def in_ns(clock: Callable[..., float]) -> Callable[..., int]:
            return lambda *arguments: round(clock(*arguments) * 1e9)

        def of_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
            return lambda seconds=None: convert(self._unix() if seconds is None else seconds)

        clocks: dict[str, Callable[..., float]] = {
            **dict.fromkeys(("monotonic", "perf_counter", "process_time", "thread_time"), self._monotonic),
            "time": self._unix,
            "clock_gettime": lambda kind: self._unix() if kind == time.CLOCK_REALTIME else self._monotonic(),
        }
        calendar = {name: of_now(getattr(time, name)) for name in ("gmtime", "localtime", "ctime")}
        return {
            **clocks,
            **{f"{name}_ns": in_ns(clock) for name, clock in clocks.items()},
            **calendar,
            "strftime": lambda format, moment=None: time.strftime(format, moment or calendar["localtime"]()),
            "asctime": lambda moment=None: time.asctime(moment or calendar["localtime"]()),
            "sleep": self._sleep,
        }

    def _date_classes(self) -> dict[str, type]:
        def now(tz: datetime.tzinfo | None = None) -> datetime.datetime:
            return datetime.datetime.fromtimestamp(self._unix(), tz)

        def utcnow() -> datetime.datetime:
            return now(datetime.UTC).replace(tzinfo=None)

        return {
            "datetime": _class_like(datetime.datetime, now=now, today=now, utcnow=utcnow),
            "date": _class_like(datetime.date, today=lambda: now().date()),
        }


def _like(module: types.ModuleType, **changes: object) -> types.ModuleType:
    copy = types.ModuleType(module.__name__)
    vars(copy).update(vars(module) | changes)
    return copy


def _class_like(real: type, **changes: Callable[..., Any]) -> type:
    """Its instances are those of the real class, so they can be pickled and given to any library."""

    class Kind(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is like else super().__instancecheck__(instance)

        def __call__(cls, *arguments: Any, **options: Any) -> Any:
            return real(*arguments, **options) if cls is like else super().__call__(*arguments, **options)

    like = Kind(real.__name__, (real,), {name: staticmethod(function) for name, function in changes.items()})
    return like
