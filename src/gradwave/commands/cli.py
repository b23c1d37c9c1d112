"""The entry point of the `gradwave` program. It imports next to nothing before it is ready for Ctrl-C."""

import atexit
import gc
import signal
import sys
from types import FrameType

_RETRY_S, _MOST_RETRIES = 0.05, 100
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
"""At Python's default of 700, a seventh of the start-up goes to searching the libraries' objects for garbage."""


class _Interruption:
    """Raises KeyboardInterrupt on Ctrl-C or SIGTERM, but first lets an import finish, for up to five seconds.

    An extension module that is interrupted as it loads raises some other error, prints a traceback, or aborts.
    """

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.count += 1
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if not frame or self.count > _MOST_RETRIES:
            raise KeyboardInterrupt
        self._retry()

    def on_unraisable(self, ignored: "sys.UnraisableHookArgs") -> None:
        """An interruption that lands in a finalizer would be printed and lost, so it is raised again later."""
        if ignored.exc_type is KeyboardInterrupt:
            self._retry()
        else:
            sys.__unraisablehook__(ignored)

    def _retry(self) -> None:
        signal.signal(signal.SIGALRM, self)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_S)


def main() -> None:
    interruption = _Interruption()
    try:
        signal.signal(signal.SIGTERM, interruption)  # A scheduler's polite stop cleans up as Ctrl-C does.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, interruption)
        sys.unraisablehook = interruption.on_unraisable
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # The interpreter would search them all once more as it ends.
        from gradwave.commands.program import run_program

        run_program()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    except SystemExit as ended:
        if interruption.count and ended.code == 128 + signal.SIGINT:  # How typer passes it on.
            sys.exit("Interrupted.")
        raise
    except Exception:
        if interruption.count:  # A library's compiled code has wrapped it in an error of its own.
            sys.exit("Interrupted.")
        raise
    finally:
        if interruption.count:
            signal.setitimer(signal.ITIMER_REAL, 0)
