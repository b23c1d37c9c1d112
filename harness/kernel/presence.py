"""Workers that come and go (`workers.absences`)."""

import heapq
import math
from collections.abc import Iterator

import numpy as np

from gradwave.harness.kernel.course import Course, Process
from gradwave.harness.kernel.exchange import Exchange
from gradwave.harness.settings.absences import Period, RandomAbsences, periods_by_worker
from gradwave.harness.settings.workers import WorkersSettings
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S, to_ns
from gradwave.harness.support.seeds import Seeds


def come_and_go(workers: WorkersSettings, seeds: Seeds, exchange: Exchange, course: Course) -> Process:
    """One process for all workers, so that it holds only one timer."""
    absences, clock = workers.absences, exchange.clock
    if isinstance(absences, RandomAbsences):
        ids = range(1, workers.count + 1)
        changes = {id: _changes_ns(_drawn(absences, seeds.generator("absences", id))) for id in ids}
    else:
        changes = {id: _changes_ns(iter(periods)) for id, periods in periods_by_worker(absences).items()}
    due = sorted((next(times_ns), id) for id, times_ns in changes.items())
    exchange.leaves_s.update((id, time_ns / NS_PER_S) for time_ns, id in due)
    while due and due[0][0] < HORIZON_NS:
        time_ns, worker = due[0]
        if time_ns > clock.now_ns:
            yield clock.after(time_ns - clock.now_ns)
        next_ns, returns = next(changes[worker], HORIZON_NS), worker in exchange.absent
        heapq.heapreplace(due, (next_ns, worker))
        if returns:
            exchange.leaves_s[worker] = next_ns / NS_PER_S if next_ns < HORIZON_NS else math.inf
        exchange.set_presence(worker, returns)
    if len(exchange.absent) == workers.count:
        course.cause = f"all have left for good ({named_nodes(exchange.absent)}); see workers.absences"


def _changes_ns(periods: Iterator[Period]) -> Iterator[int]:
    return (min(to_ns(time_s), HORIZON_NS) for period in periods for time_s in period)


def _drawn(means: RandomAbsences, generator: np.random.Generator) -> Iterator[Period]:
    """A worker is as likely to be away at the start as at any later time."""
    is_away = generator.random() < means.mean_absent_s / (means.mean_present_s + means.mean_absent_s)
    from_s = 0.0 if is_away else generator.exponential(means.mean_present_s)
    while True:
        to_s = from_s + generator.exponential(means.mean_absent_s)
        yield from_s, to_s
        from_s = to_s + generator.exponential(means.mean_present_s)
