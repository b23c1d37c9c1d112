"""Messages, as their sender and their receivers see them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import simpy

from gradwave.harness.network import Outcome, Purpose, Transfer

if TYPE_CHECKING:
    from gradwave.harness.runtime import Runtime


@dataclass(slots=True)
class Delivery:
    """A row of the `transfers` table. It holds no payload, so tensors are freed once they are read.

    Attributes:
        competing: It is a download that the worker's state causes, which no algorithm sees.
        columns: What the algorithm has added to the row.
    """

    transfer: Transfer
    dst: int
    round: int
    task: str | None
    sent_ns: int
    outcome: Outcome | None = None
    used_ns: int | None = None
    competing: bool = False
    columns: dict[str, Any] | None = None


@dataclass(slots=True)
class Message:
    """What `Node.recv` gives.

    Attributes:
        round: The number that the sender gave it.
        lost_ranges: The [start, end) byte ranges that a partial delivery lacks.
    """

    payload: Any
    src: int
    purpose: Purpose
    round: int
    task: str | None
    size_bytes: int
    lost_ranges: tuple[tuple[int, int], ...]
    _delivery: Delivery


class Sent:
    """What `Node.send` gives: a message on its way.

    Attributes:
        lost: The receivers for which it has been lost so far.
    """

    __slots__ = ("_done", "_id", "_payload", "_runtime", "_waiting", "lost")

    def __init__(self, runtime: "Runtime", transfer_id: int, payload: Any, waiting: dict[int, Delivery]) -> None:
        self._runtime = runtime
        self._id = transfer_id
        self._payload = payload
        self._waiting = waiting
        self._done: simpy.Event | None = None
        self.lost: tuple[int, ...] = ()

    @property
    def pending(self) -> bool:
        """Whether it is still under way to any receiver."""
        return bool(self._waiting)

    def done(self) -> simpy.Event:
        """Yield this to wait until it is delivered, lost or withdrawn for every receiver."""
        if self._done is None:
            self._done = simpy.Event(self._runtime.clock)
            if not self._waiting:
                self._done.succeed()
        return self._done

    def cancel(self) -> None:
        """Withdraw what is not yet on the air."""
        if self._waiting:
            self._runtime.cancel(self._id)
