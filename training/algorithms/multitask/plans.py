"""Who trains what in each cycle, under each scheme."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from gradwave.harness.devices.speeds import build_devices
from gradwave.harness.devices.states import ChangingDevice
from gradwave.harness.settings.algorithms.multitask import MultitaskSettings
from gradwave.harness.settings.base import per_worker
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.multitask import allocation
from gradwave.training.algorithms.multitask.benchmark import Scores
from gradwave.training.algorithms.multitask.jobs import Job

_SETTINGS = {
    "learners": "workers.count",
    "min_shards": "algorithm.min_shards and the tasks' shards",
    "deadline": "the tasks' deadline_s, or algorithm.best_effort = true",
    "budget": "algorithm.budget",
}


@dataclass(frozen=True)
class Part:
    """One worker's part in a cycle.

    Attributes:
        start_s: When its download starts, from the start of the cycle.
        state: Its true state, whatever the scheme believed. A steady device has none.
        predicted_s: Eq. 1 in that state.
    """

    worker: int
    task: str
    shards: range
    start_s: float
    price: float
    state: str | None
    predicted_s: float


@dataclass(frozen=True)
class Plan:
    """An allocation, as a scheme gives it.

    Attributes:
        deadline_stretch: The factor by which a best effort lengthened the deadlines; otherwise 1.
        gap: How far from the optimum the allocation may be, as a share; 0 when proven optimal.
    """

    shares: tuple[allocation.Share, ...]
    deadline_stretch: float
    gap: float
    start_s: dict[str, float] = dataclasses.field(default_factory=dict)


def draw_price(seeds: Seeds, worker: int) -> float:
    """The paper's text gives 0.5 as the variance; its experiments use it as the standard deviation."""
    return min(1.5, max(0.1, seeds.generator("price", worker).normal(1, 0.5)))


class Planner:
    """The orchestrator's knowledge, from the benchmark, and the scheme's use of it.

    Attributes:
        workers: Those that the benchmark reached.
    """

    def __init__(
        self,
        own: MultitaskSettings,
        settings: RunSettings,
        seeds: Seeds,
        jobs: Sequence[Job],
        scores: Sequence[Scores],
        capacity_bytes_per_s: float | None,
    ) -> None:
        self._own, self._scores, count = own, scores, settings.workers.count
        self._capacity_bytes_per_s, self._repetition = capacity_bytes_per_s, seeds.repetition
        self.workers = [id for id in range(1, count + 1) if all(id in one.bytes_per_s for one in scores)]
        if not self.workers:
            raise InputError(
                "network: every worker lost messages in the benchmark; bring them in reach, or repair losses"
            )
        devices = enumerate(build_devices(settings, seeds, {}))
        self._changing = {id: device for id, device in devices if isinstance(device, ChangingDevice)}
        self._prices = (
            [draw_price(seeds, id) for id in range(1, count + 1)]
            if self._own.price is None
            else per_worker(self._own.price, count)
        )
        self._tasks = {
            job.name: allocation.Task(
                name=job.name,
                **job.settings.model_dump(include={"shards", "epochs", "deadline_s"}),
                model_bytes=job.model_bytes,
                shard_bytes=job.shard_bytes,
            )
            for job in jobs
        }
        self._instances: dict[tuple[str, ...], allocation.Instance] = {}
        self._first: dict[tuple[str, ...], Plan] = {}
        self._plans: dict[tuple[int, tuple[str, ...]], Plan] = {}

    def plan(self, cycle: int, tasks: tuple[str, ...]) -> Plan:
        """Once a task has ended, every scheme starts again with those that are left."""
        if tasks in self._first and self._own.scheme != "mmtt-ideal":
            return self._first[tasks]
        if (cycle, tasks) not in self._plans:
            try:
                self._plans[cycle, tasks] = self._solve(cycle, tasks)
            except allocation.InfeasibleError as error:
                where = f"cycle {cycle} of repetition {self._repetition}"
                raise InputError(f"{where} is {str(error).rstrip('.')} (see {_SETTINGS[error.constraint]})") from None
            self._first.setdefault(tasks, self._plans[cycle, tasks])
        return self._plans[cycle, tasks]

    def parts(self, cycle: int, tasks: tuple[str, ...]) -> list[Part]:
        plan, dealt, parts = self.plan(cycle, tasks), dict.fromkeys(tasks, 0), []
        truth = {learner.name: learner for learner in self._as_in(cycle, tasks).learners}
        for share in plan.shares:
            worker, learner = int(share.learner.removeprefix("worker ")), truth[share.learner]
            first, dealt[share.task] = dealt[share.task], dealt[share.task] + share.shards
            part = Part(
                worker,
                share.task,
                shards=range(first, dealt[share.task]),
                start_s=plan.start_s.get(share.learner, 0.0),
                price=learner.price * share.shards,
                state=self._changing[worker].state(cycle).name if self._changing else None,
                predicted_s=allocation.expected_delay_s(self._tasks[share.task], learner, share.shards),
            )
            parts.append(part)
        return parts

    def _solve(self, cycle: int, tasks: tuple[str, ...]) -> Plan:
        own = self._own
        if own.scheme.startswith("med"):
            instance = self._instance(tasks)
        else:
            instance = self._as_in(cycle if own.scheme == "mmtt-ideal" else 1, tasks)
        kept = None
        if not own.reassign and tasks in self._first:
            kept = {share.learner: share.task for share in self._first[tasks].shares}
        found = allocation.solve(instance, assignment=kept, best_effort=own.best_effort, time_limit_s=own.time_limit_s)
        if self._capacity_bytes_per_s is None:
            return Plan(found.shares, found.deadline_stretch, found.gap)
        shared = allocation.solve_shared(instance, self._capacity_bytes_per_s, start=found)
        return Plan(shared.shares, found.deadline_stretch, found.gap, shared.start_s)

    def _as_in(self, cycle: int, tasks: tuple[str, ...]) -> allocation.Instance:
        states = [self._changing[id].state_index(cycle) if self._changing else 0 for id in self.workers]
        return self._instance(tasks).in_states(states)

    def _instance(self, tasks: tuple[str, ...]) -> allocation.Instance:
        if tasks not in self._instances:
            least = self._own.min_shards
            if len(tasks) < len(self._tasks):  # What is left may be too little to go round.
                least = least if least * len(self.workers) <= min(self._tasks[name].shards for name in tasks) else 0
            self._instances[tasks] = allocation.parse_instance(
                {
                    "tasks": [self._tasks[name] for name in tasks],
                    "learners": [self._learner(worker, tasks) for worker in self.workers],
                    "budget": self._own.budget,
                    "min_shards": least,
                }
            )
        return self._instances[tasks]

    def _learner(self, worker: int, tasks: tuple[str, ...]) -> dict[str, object]:
        chances = self._changing[worker].probabilities if self._changing else [1.0]
        states = [
            {
                "probability": chance,
                "bytes_per_s": scores.bytes_per_s[worker],
                "shards_per_s": {name: scores.shards_per_s[worker][name] for name in tasks},
            }
            for chance, scores in zip(chances, self._scores, strict=True)
        ]
        return {"name": f"worker {worker}", "price": self._prices[worker - 1], "states": states}
