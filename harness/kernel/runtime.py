"""The runtime owns time, and moves the network and the algorithm's processes along it together.

It advances the network to the next timer or the next outcome, whichever is first, so nothing rolls
back. Within one instant, deliveries come first, then timers, and deadlines last.
"""

from collections.abc import Mapping
from typing import Protocol

from gradwave.harness.devices.speeds import build_devices
from gradwave.harness.kernel.clock import Clock, explaining_yields
from gradwave.harness.kernel.controllers import Controllers
from gradwave.harness.kernel.course import Course, Process, as_generator
from gradwave.harness.kernel.downloads import Downloads
from gradwave.harness.kernel.exchange import Exchange
from gradwave.harness.kernel.node import Node
from gradwave.harness.kernel.presence import come_and_go
from gradwave.harness.kernel.recorder import Learner, Recorder, Row
from gradwave.harness.networks.protocol import SERVER, Network
from gradwave.harness.settings.absences import RandomAbsences
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import HORIZON_NS, to_ns
from gradwave.harness.support.seeds import Seeds

STEPS_WITHOUT_PROGRESS = 1_000_000
"""A run is stalled when this many events pass with no round, and no tick of the clock towards `stop.time_s`."""

MAX_BACKLOG = 1_000_000
"""Messages under way at once. Each takes memory, so a run whose queues grow for ever has to end."""

_JAMMED = "no waiting sender got a packet out for stop.stall_s"
_SPINNING = f"{STEPS_WITHOUT_PROGRESS:,} events passed without a round"


class Program(Protocol):
    """An algorithm, as the runtime sees it. If its workers compute, it also has `workloads`: a `Workload` by task.

    One that runs in real time has `conduct(runtime)`, which calls `run` and returns the tables.
    """

    @property
    def learners(self) -> Mapping[str | None, Learner]:
        """Its tasks by name; the only one is under None."""

    def server(self, node: Node) -> Process: ...

    def worker(self, node: Node) -> Process: ...


class Runtime:
    def __init__(self, settings: RunSettings, seeds: Seeds, network: Network, program: Program) -> None:
        self.settings = settings
        self.network = network
        self.clock = Clock()
        self.workers = range(1, settings.workers.count + 1)
        self.recorder = Recorder(settings, program.learners)
        self.course = Course(self.clock, self.recorder)
        self.exchange = Exchange(settings, self.clock, network)
        devices = build_devices(settings, seeds, getattr(program, "workloads", {}))
        self.downloads = Downloads(self.exchange, devices)
        self.nodes = [Node(id, self.workers, device, self.exchange, self.course) for id, device in enumerate(devices)]
        self.waited_for: list[int] = []
        self.program, self._seeds = program, seeds
        self.course.gauges.append(self._backlog)
        self.course.before_round += [network.end_round, self.exchange.end_round]
        self.controllers = None
        if settings.controller.kind != "none":
            self.controllers = Controllers(settings, self.exchange, self.course)

    def run(self) -> None:
        """Run to the end, and set the course's `stop_reason`."""
        course = self.course
        if self.settings.workers.absences:
            course.spawn(come_and_go(self.settings.workers, self._seeds, self.exchange, course))
        course.spawn(self._serve(self.program.server(self.nodes[SERVER])))
        for node in self.nodes[1:]:
            course.spawn(self.program.worker(node))
        try:
            with explaining_yields():
                self._loop()
        finally:
            # Let go of all that refers back here, so that a run's tensors are freed with it, and not some runs later.
            course.close()
            self.waited_for = self.exchange.close()
            self.clock.close()
        if course.error is not None:
            raise course.error

    def _loop(self) -> None:
        clock, network, course, exchange = self.clock, self.network, self.course, self.exchange
        timers, ready, deadlines, stop = clock.timers, clock.ready, exchange.deadlines, self.settings.stop
        limit_ns = HORIZON_NS if stop.time_s is None else to_ns(stop.time_s)
        watch = _JamWatch(network, to_ns(stop.stall_s) if self.settings.network.can("contention") else HORIZON_NS)
        controllers, now_ns, advance = self.controllers, 0, exchange.carrier.advance
        churns = isinstance(self.settings.workers.absences, RandomAbsences)
        while True:
            while True:
                timer_ns: int = clock.peek() if timers else HORIZON_NS  # type: ignore[assignment]
                if timer_ns == now_ns:
                    clock.step()
                elif ready:
                    event = ready.popleft()
                    callbacks, event.callbacks = event.callbacks, None  # type: ignore[assignment]
                    for callback in callbacks:
                        callback(event)
                else:
                    break
                course.idle_steps += 1
                if course.stop_reason or course.error:
                    return
                if course.idle_steps > STEPS_WITHOUT_PROGRESS:
                    return course.end("stalled", _SPINNING)
            if exchange.instant:
                instant, exchange.instant = exchange.instant, []
                exchange.settle(instant)
                continue
            next_ns = min(timer_ns, deadlines.next_ns()) if deadlines.heap else timer_ns
            if not exchange.touched:
                if next_ns <= now_ns:
                    deadlines.expire_next()
                    continue
                if now_ns == limit_ns:
                    return course.end("time")
                if next_ns >= HORIZON_NS and not exchange.under_way:
                    return course.end("stalled")
                # Random absences always hold a timer, which must not keep a run alive that waits in vain.
                if churns and len(timers) == 1 and deadlines.next_ns() >= HORIZON_NS and not exchange.heeds_presence():
                    return course.end("stalled")
                if len(exchange.under_way) > MAX_BACKLOG:
                    return course.end(
                        "stalled", f"its backlog passed the limit of {MAX_BACKLOG:,} messages; send fewer"
                    )
                if now_ns >= watch.due_ns:
                    # While a timer runs, an absent worker may yet come back.
                    excused = exchange.absent if next_ns < HORIZON_NS else set()
                    if watch.is_jammed(exchange.waiting_senders() - excused):
                        return course.end("stalled", _JAMMED)
                if controllers and now_ns >= controllers.due_ns:
                    controllers.on_timer()
            until_ns = min(next_ns, limit_ns, watch.due_ns, controllers.due_ns if controllers else HORIZON_NS)
            outcomes = advance(until_ns if until_ns > now_ns else now_ns)
            if network.now_ns != now_ns:
                now_ns = network.now_ns
                if now_ns >= HORIZON_NS:
                    return course.end("stalled")
                clock.move_to(now_ns)
                if limit_ns < HORIZON_NS:
                    course.idle_steps = 0
            exchange.touched = False
            if outcomes:
                exchange.settle(outcomes)

    def _serve(self, server: Process) -> Process:
        yield from as_generator(server)
        self.course.finish("finished")

    def _backlog(self) -> Row:
        return {"queue_packets": self.network.workers_backlog(self.workers) / len(self.workers)}


class _JamWatch:
    """Notices when messages wait on a contended medium and none of their senders gets a packet out."""

    def __init__(self, network: Network, patience_ns: int) -> None:
        self._network = network
        self._patience_ns = self.due_ns = patience_ns
        self._delivered: dict[int, float] = {}

    def is_jammed(self, senders: set[int]) -> bool:
        accounts = self._network.accounts()
        before = self._delivered
        self._delivered = {node: accounts[node]["packets_delivered"] for node in senders}
        self.due_ns = min(HORIZON_NS, self._network.now_ns + self._patience_ns)
        return bool(senders) and self._delivered == before
