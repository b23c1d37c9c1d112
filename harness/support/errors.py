"""The failures that users see as a message, never as a traceback of ours."""

import difflib
from collections.abc import Iterable


class GradwaveError(Exception):
    """Something failed that better input would not mend. The command exits with 1."""

    exit_status = 1


class InputError(GradwaveError, ValueError):
    """Bad or infeasible input. The message names the setting and the fix; the command exits with 2."""

    exit_status = 2


class RunError(GradwaveError):
    """One run failed for a cause that the others need not share. The study notes it, and goes on."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known word, or else all of them.

    >>> suggest("windw_s", ["window_s", "stale"])
    "did you mean 'window_s'?"
    >>> suggest("x", ["window_s", "stale"])
    'choose from stale, window_s'
    """
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1) or difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
