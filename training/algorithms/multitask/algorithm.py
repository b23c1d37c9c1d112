"""Several tasks on one set of workers (Mays, Elsayed and Hassanein).

In a cycle the server sends each worker one task's model and some of its shards. The worker trains until it is
done or the deadline has passed, and uploads. A cycle is a round of every task, and the next starts when all end.
"""

import itertools
import math
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.multitask import MultitaskSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.multitask.benchmark import Benchmark
from gradwave.training.algorithms.multitask.jobs import Job
from gradwave.training.algorithms.multitask.plans import Part, Planner

NOTICE_BYTES = 64
"""What a worker sends in place of a model that it had no time to train."""
_CYCLES_FORESEEN = 100


@dataclass
class _Cycle:
    """One task's cycle, as the server follows it.

    Attributes:
        updates: By worker, each with the time that it took.
    """

    number: int
    job: Job
    parts: dict[int, Part]
    began_s: float
    timeout_s: float
    deadline_stretch: float
    sent: list[Sent] = field(default_factory=list)
    updates: dict[int, tuple[Message, float]] = field(default_factory=dict)


class Multitask:
    def __init__(self, own: MultitaskSettings, settings: RunSettings, seeds: Seeds) -> None:
        self._settings, self._own = settings, own
        self._jobs = [Job(task, own, settings, seeds) for task in settings.tasks or ()]
        self.learners: dict[str | None, Job] = {job.name: job for job in self._jobs}
        self.workloads = {job.name: job.workload for job in self._jobs}
        self._weights = {job.name: job.initial for job in self._jobs}
        self._metrics: dict[str, list[dict[str, float]]] = {job.name: [] for job in self._jobs}
        bench = Benchmark(own, settings, seeds, self._jobs)
        scores, capacity = bench.scores(), bench.capacity_bytes_per_s() if self._own.scheme == "med-shared" else None
        self._planner = Planner(own, settings, seeds, self._jobs, scores, capacity)
        if not self._own.best_effort:  # So that an infeasible cycle shows now, and not after hours of training.
            for number in range(1, 1 + self._certain_cycles()):
                if tasks := tuple(job.name for job in self._jobs if (job.settings.cycles or number) >= number):
                    self._planner.plan(number, tasks)

    def _certain_cycles(self) -> int:
        stop = self._settings.stop
        return 1 if stop.changed("updates", "time_s", "loss", "accuracy") else min(stop.rounds or 1, _CYCLES_FORESEEN)

    def server(self, node: Node) -> Process:
        if unreached := sorted(set(node.workers) - set(self._planner.workers)):
            node.note(f"Left out, since the benchmark lost their messages: {named_nodes(unreached)}.")
        for number in itertools.count(1):
            cycles = self._begin(node, number)
            while cycles:
                first_due = min(cycles.values(), key=lambda cycle: cycle.timeout_s)
                update = yield node.recv(first_due.timeout_s)
                if update is None:
                    self._end(node, cycles.pop(first_due.job.name))
                elif update.round == number and (cycle := cycles.get(update.task)):
                    cycle.updates[update.src] = update, node.now_s - cycle.began_s
                    if len(cycle.updates) == len(cycle.parts):
                        self._end(node, cycles.pop(update.task))

    def worker(self, node: Node) -> Process:
        held: dict[str, Message] = {}
        upload: Sent | None = None
        while True:
            message = yield node.recv()
            if upload is not None:
                upload.cancel()  # If it is still under way, the server has given up on it.
            held[message.purpose] = message
            if len(held) < 2 or held["data"].round != held["model"].round or node.unread:
                continue
            job, weights, (shards, halt_s) = self.learners[message.task], held["model"].payload, held["data"].payload
            held.clear()
            samples = len(shards) * job.shard_samples
            total = samples * job.settings.epochs
            trained = yield node.compute(total, halt_s if self._own.halt_batches else None, job.name)
            if 0 < trained < total:
                check = next_check(trained, samples, self._own.batch_size, self._own.halt_batches)
                trained += yield node.compute(min(check, total) - trained, task=job.name)
            size_bytes = job.model_bytes if trained else NOTICE_BYTES
            upload = node.send((weights, trained), size_bytes=size_bytes, round=message.round, task=job.name)

    def _begin(self, node: Node, number: int) -> dict[str, _Cycle]:
        tasks = tuple(map(str, node.open_tasks))
        plan, parts = self._planner.plan(number, tasks), self._planner.parts(number, tasks)
        if plan.deadline_stretch > 1:
            node.note("No allocation met the deadlines in some cycles; deadline_stretch says by how much.")
        if plan.gap:
            node.note(
                "An allocation is not proven optimal. If algorithm.time_limit_s cut it short, a rerun may differ."
            )
        cycles = {}
        for task in tasks:
            job, own = self.learners[task], {part.worker: part for part in parts if part.task == task}
            timeout_s = node.now_s + self._own.timeout_factor * job.settings.deadline_s
            cycles[task] = _Cycle(number, job, own, node.now_s, timeout_s, plan.deadline_stretch)
        for part in parts:
            node.spawn(self._hand_out(node, cycles[part.task], part))
        return cycles

    def _hand_out(self, node: Node, cycle: _Cycle, part: Part) -> Process:
        job, count = cycle.job, len(part.shards)
        job.assigned[part.worker] += count * job.shard_samples
        if cycle.began_s + part.start_s >= cycle.timeout_s:
            return
        yield node.sleep(part.start_s)
        work = part.shards, cycle.began_s + job.settings.deadline_s
        to, round, task = part.worker, cycle.number, job.name
        cycle.sent += [
            node.send(self._weights[task], to, size_bytes=job.model_bytes, round=round, task=task),
            node.send(work, to, size_bytes=count * job.shard_bytes, round=round, task=task, purpose="data"),
        ]

    def _end(self, node: Node, cycle: _Cycle) -> None:
        job, weights = cycle.job, self._weights[cycle.job.name]
        for sent in cycle.sent:
            sent.cancel()
        trained = sum(update.payload[1] for update, _ in cycle.updates.values())
        if trained:
            weights = self._weights[job.name] = self._average(node, cycle, trained)
        else:
            node.note(f"Nobody trained {job.name!r} in some cycles (updated is false), which left its model unchanged.")
        if len(cycle.updates) < len(cycle.parts):
            node.note(
                "The server gave up on some updates (received is below assigned); raise algorithm.timeout_factor."
            )
        for worker, (update, time_s) in cycle.updates.items():
            part = cycle.parts[worker]
            node.describe(update, state=part.state, shards=len(part.shards), samples_trained=update.payload[1])
            node.describe(update, training_time_s=time_s, predicted_s=part.predicted_s)

        # A worker that the server gave up on took all the time that it was given.
        times_s = [time_s for _, time_s in cycle.updates.values()]
        times_s += [node.now_s - cycle.began_s] * (len(cycle.parts) - len(times_s))
        metrics = {
            "training_time_s": max(times_s),
            "satisfaction": float(len(cycle.updates) == len(cycle.parts) and max(times_s) <= job.settings.deadline_s),
            "drop_rate": 1 - trained / (job.settings.shards * job.shard_samples * job.settings.epochs),
            "occupancy": fmean(times_s) / max(times_s) if max(times_s) else 1.0,
            "predicted_s": max(part.predicted_s for part in cycle.parts.values()),
            "price": math.fsum(part.price for part in cycle.parts.values()),
            "deadline_stretch": cycle.deadline_stretch,
        }
        history = self._metrics[job.name]
        history.append(metrics)
        node.summarize(job.name, **{key: fmean(past[key] for past in history) for key in metrics})
        columns = {"assigned": len(cycle.parts), "samples_trained": trained, **metrics}
        node.record(weights, received=len(cycle.updates), updated=bool(trained), task=job.name, **columns)
        if cycle.number == job.settings.cycles:
            node.close_task(job.name, "rounds")

    def _average(self, node: Node, cycle: _Cycle, trained: int) -> Tensor:
        """The workers' models, weighted by samples trained. Only now is each really trained."""
        mean = torch.zeros_like(cycle.job.initial)
        updates = [update for _, (update, _) in sorted(cycle.updates.items()) if update.payload[1]]
        works = [(u.payload[0], cycle.parts[u.src].shards, u.payload[1], (u.src, cycle.number)) for u in updates]
        for own, update in zip(cycle.job.train(works), updates, strict=True):
            mean.add_(own, alpha=update.payload[1] / trained)
            node.use(update)
        return mean


def next_check(trained: int, epoch_samples: int, batch_size: int, every: int) -> int:
    """The samples done at the first check from `trained` on. Each epoch counts its batches anew.

    >>> [next_check(done, epoch_samples=500, batch_size=32, every=10) for done in (1, 320, 321, 501)]
    [320, 320, 500, 820]
    """
    epochs, within = divmod(trained, epoch_samples)
    stride = batch_size * every
    return epochs * epoch_samples + min(epoch_samples, -(-within // stride) * stride)
