"""What a run may use to train sooner. None of it changes a result."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass

from gradwave.training.execution.checkpoints import Checkpoints


class StartAfresh(BaseException):
    """The run has passed over stored rounds whose weights it now needs, and its task is no longer what it was then."""


@dataclass(frozen=True)
class Means:
    """
    Attributes:
        cores: How many processes may train at once.
        origin: The software, the seeds, and the settings and files of the task. It enters every entry's name.
    """

    cores: int = 1
    checkpoints: Checkpoints | None = None
    origin: str = ""


_provided: contextvars.ContextVar[Means] = contextvars.ContextVar("means")


def provided() -> Means:
    return _provided.get(Means())


@contextlib.contextmanager
def providing(means: Means) -> Iterator[None]:
    """To the algorithms built within. A user's own is built from the settings and the seeds alone."""
    token = _provided.set(means)
    try:
        yield
    finally:
        _provided.reset(token)
