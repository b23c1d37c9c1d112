"""All that an algorithm sees of the world: messages and time."""

import bisect
import heapq
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn, get_args

import simpy

from gradwave.harness.devices.speeds import Device
from gradwave.harness.devices.work import Work, Workload
from gradwave.harness.kernel.course import Course, Process
from gradwave.harness.kernel.exchange import Exchange, Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.recorder import plain
from gradwave.harness.networks.protocol import SERVER, Link, Purpose, Transfer
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S, to_ns

__all__ = ["Node", "Process"]

_PURPOSES = get_args(Purpose)
_MOST_BYTES = 10**15


class Node:
    """The server or a worker. A process yields what `recv`, `compute` and `sleep` return.

    Attributes:
        id: 0 for the server; workers count from 1.
        workers: The ids of all workers.
    """

    def __init__(self, id: int, workers: range, device: Device, exchange: Exchange, course: Course) -> None:
        self.id = id
        self.workers = workers
        self._device = device
        self._exchange = exchange
        self._course = course
        self._clock = exchange.clock
        self._inbox = exchange.inboxes[id]
        self._compute_ends_ns: list[int] = []
        self._computed_ns = self._busy_since_ns = self._busy_until_ns = 0

    @property
    def now_s(self) -> float:
        """The simulated time."""
        return self._clock.now_ns / NS_PER_S

    @property
    def queue_packets(self) -> int:
        """This node's backlog, background packets included."""
        return self._exchange.network.queue_packets(self.id)

    @property
    def neighbours(self) -> list[int]:
        """The other workers that this node can reach: on ad hoc Wi-Fi, those in radio range."""
        return self.reachable(self.workers)

    def reachable(self, workers: Iterable[int]) -> list[int]:
        """Those of these workers that are among its `neighbours`."""
        if self.id != SERVER:
            self._exchange.require(Need("peers", "algorithm.kind: asking for neighbours"))
        reach = self._exchange.network.reach(self.id)
        return [other for other in workers if other != self.id and (reach is None or other in reach)]

    @property
    def unread(self) -> int:
        """How many messages have arrived that `recv` has not yet given."""
        return len(self._inbox.messages)

    def absence(self) -> simpy.Event:
        """Yield this to wait until this worker is off the network (`workers.absences`), which it may be already."""
        return self._exchange.absence(self.id)

    @property
    def present(self) -> Sequence[int]:
        """The workers that are on the network now."""
        absent = self._exchange.absent
        return [worker for worker in self.workers if worker not in absent] if absent else self.workers

    def is_present(self, worker: int) -> bool:
        """Whether that worker is on the network now."""
        return worker not in self._exchange.absent

    @property
    def present_until_s(self) -> float:
        """When this worker next leaves, or has left. As `compute`'s `halt_s`, it ends work that would be in vain."""
        return self._exchange.leaves_s.get(self.id, math.inf)

    def on_presence(self, hook: Callable[[int, bool], None]) -> None:
        """Have `hook(worker, is_present)` called whenever a worker leaves or returns."""
        self._exchange.on_presence.append(hook)

    def send(
        self,
        payload: Any,
        to: int | Iterable[int] = SERVER,
        *,
        size_bytes: int,
        round: int,
        purpose: Purpose | None = None,
        units: int | None = None,
        task: str | None = None,
        broadcast: bool = False,
    ) -> Sent:
        """Queue a message. Only its size crosses the network; the payload is handed over when that arrives.

        Args:
            to: One node or several.
            purpose: By default `model` from the server and `update` from a worker.
            units: A count of packets, for networks that count in slots.
            broadcast: Send one copy for all the receivers. On Wi-Fi it is not acknowledged, so some may miss it.
        """
        if isinstance(to, int):  # Asked first, since the test for an iterable is slow.
            dsts: tuple[int, ...] = (to,)
        else:
            dsts = tuple(map(int, to)) if isinstance(to, Iterable) else (int(to),)
        if broadcast or dsts != (SERVER,) or self.id == SERVER:
            self._check_receivers(dsts, broadcast)
        if not 1 <= size_bytes <= _MOST_BYTES:
            raise InputError(
                f"algorithm.kind: a message of {size_bytes} bytes cannot be sent; give 1 to {_MOST_BYTES:g}"
            )
        if purpose is not None and purpose not in _PURPOSES:
            raise InputError(f"algorithm.kind: {purpose!r} is not a message's purpose; {suggest(purpose, _PURPOSES)}")
        purpose = purpose or ("model" if self.id == SERVER else "update")
        for hook in self._exchange.before_sending:
            hook(self.id, dsts, round)
        transfer = Transfer(next(self._exchange.ids), self.id, dsts, int(size_bytes), purpose, units, broadcast, round)
        compute_ns = self._busy_until_ns - self._busy_since_ns if self._busy_until_ns == self._clock.now_ns else 0
        return self._exchange.send(transfer, payload, purpose, round, task, compute_ns)

    def _check_receivers(self, dsts: tuple[int, ...], broadcast: bool) -> None:
        distinct = set(dsts)
        if (
            len(distinct) < len(dsts)
            or self.id in distinct
            or (dsts and not 0 <= min(dsts) <= max(dsts) <= self.workers[-1])
        ):
            raise InputError(
                f"algorithm.kind: node {self.id} cannot send to {list(dsts)}; "
                f"name other nodes, each once, from the server (0) and workers 1 to {len(self.workers)}"
            )
        if broadcast:
            self._exchange.require(Need("broadcast", "algorithm.kind: a broadcast"))
        if self.id != SERVER and distinct - {SERVER}:
            self._exchange.require(Need("peers", "algorithm.kind: a message between workers"))

    def link(self, other: int) -> Link | None:
        """The link to another node, as this one last measured it. None before that."""
        return self._exchange.network.link(self.id, other)

    def time_to_send_s(self, size_bytes: int, other: int) -> float:
        """At the link's rate, with no other traffic. It is 0 while this node does not know the rate."""
        rate_bps = self._exchange.network.expected_rate_bps(self.id, other)
        return 8 * size_bytes / rate_bps if rate_bps else 0.0

    def recv(self, deadline_s: float | None = None) -> simpy.Event:
        """Yields the next `Message`, or None at the deadline. One that arrives just then is in time."""
        reader = simpy.Event(self._clock)
        if self._inbox.messages:
            return self._clock.give(reader, self._inbox.messages.popleft())
        self._inbox.readers.append(reader)
        if deadline_s is not None:
            self._exchange.deadlines.add(to_ns(deadline_s), self._inbox, reader)
        return reader

    def wake(self) -> None:
        """From another process: make a `recv` that is waiting yield None now."""
        if self._inbox.readers:
            self._inbox.expire(self._inbox.readers[0])

    def compute(
        self, samples: float, halt_s: float | None = None, task: str | None = None, work: Work | Workload | None = None
    ) -> simpy.Event:
        """Spend the device's time on so many samples. Yields how many were done, fewer if halted at `halt_s`.

        Args:
            work: What is done with them, from `Algorithm.workload`. By default the algorithm's usual training.
        """
        if not 0 <= samples < math.inf:
            raise InputError(f"algorithm.kind: compute() got {samples} samples; give 0 or more")
        now_ns = self._clock.now_ns
        duration_ns = to_ns(self._device.time_s(samples, task, work))
        if halt_s is not None and duration_ns and now_ns + duration_ns > to_ns(halt_s):
            duration_ns = max(0, to_ns(halt_s) - now_ns)
            samples = bisect.bisect(
                range(1, math.ceil(samples)), duration_ns, key=lambda done: to_ns(self._device.time_s(done, task, work))
            )
        self._computed_ns += duration_ns
        if now_ns > self._busy_until_ns:
            self._busy_since_ns = now_ns
        self._busy_until_ns = max(self._busy_until_ns, now_ns + duration_ns)
        ends_ns = self._compute_ends_ns
        while ends_ns and ends_ns[0] <= now_ns:
            heapq.heappop(ends_ns)
        heapq.heappush(ends_ns, now_ns + duration_ns)
        return self._clock.after(min(duration_ns, HORIZON_NS - now_ns), samples)

    def time_to_compute_s(self, samples: float, task: str | None = None, work: Work | Workload | None = None) -> float:
        """How long `compute` would take now."""
        return self._device.time_s(samples, task, work)

    def sleep(self, seconds: float) -> simpy.Event:
        """Wait for so much simulated time."""
        if not seconds >= 0:
            raise InputError(f"algorithm.kind: sleep() got {seconds} seconds; give 0 or more")
        return self._clock.after(min(to_ns(seconds), HORIZON_NS - self._clock.now_ns))

    def spawn(self, process: Process) -> simpy.Event:
        """Start another process beside this one. Yield the result to wait for its end."""
        return self._course.spawn(process)

    def use(self, message: Message) -> None:
        """Note that an update has entered the model, for the `transfers` and `workers` tables."""
        self._exchange.use(message)

    def describe(self, message: Message, **columns: Any) -> None:
        """Set further columns of the message's row in the `transfers` table."""
        self._exchange.describe(message, plain(columns))

    def record(
        self, model: Any, *, received: int = 0, updated: bool = True, task: str | None = None, **columns: Any
    ) -> None:
        """End a round: measure the model and add a row to `rounds`. At a `[stop]` limit the run ends here."""
        self._course.record(task, model, bool(updated), plain({"received": received, **columns}))

    def keep_file(self, name: str, content: bytes, node: int | None = None) -> None:
        """Store a file with the run's results, in the folder of this node or another. `name` is a relative path."""
        node = self.id if node is None else node
        self._course.output[f"{'server' if node == SERVER else f'worker-{node}'}/{name}"] = content

    def summarize(self, task: str | None = None, **columns: Any) -> None:
        """Set further columns of the `runs` table."""
        self._course.recorder.tracks[task].summary.update(plain(columns))

    def note(self, text: str, topic: str | None = None) -> None:
        """Tell the user something about this run, in its summary and its `notes` column.

        Args:
            topic: A later note on the same topic takes this one's place.
        """
        self._course.notes[topic or text] = text

    def leave_out(self, workers: Collection[int]) -> None:
        """Name the workers that have not entered the model so far, where `use` does not show it, as behind a relay."""
        self._course.left_out = workers

    def finish(self, reason: str, model: Any = None, task: str | None = None, *, cause: str | None = None) -> NoReturn:
        """End the run. It returns the given model, or else the last one recorded.

        Args:
            cause: Where the reason is `stalled`, the explanation for the run's notes.
        """
        if model is not None:
            track = self._course.recorder.tracks[task]
            track.model, track.measured = model, None
        self._course.finish(reason, cause)

    @property
    def open_tasks(self) -> list[str | None]:
        """Those that have neither met a `[stop]` limit nor been closed."""
        return [task for task, track in self._course.recorder.tracks.items() if not track.stop_reason]

    def close_task(self, task: str | None, reason: str) -> None:
        """End one task of several. The run ends with the last."""
        track = self._course.recorder.tracks[task]
        if not track.stop_reason:
            track.stop_reason, track.time_s = reason, self.now_s
        if not self.open_tasks:
            self._course.finish(reason)

    def _compute_time_s(self) -> float:
        """Up to now, even if the run has ended in the middle of a job."""
        undone_ns = sum(max(0, end_ns - self._clock.now_ns) for end_ns in self._compute_ends_ns)
        return (self._computed_ns - undone_ns) / NS_PER_S
