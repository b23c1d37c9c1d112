"""Settings of several tasks that share their workers (Mays, Elsayed and Hassanein)."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.algorithms.base import AlgorithmSettings
from gradwave.harness.settings.base import (
    AS_LABEL,
    Count,
    Duration,
    Options,
    PerWorker,
    Whole,
    check_length,
    own,
    spread,
)
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.tasks import LearningRate, SharedTaskSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

DEFAULT_CYCLES = 5
MOST_SHARED_WORKERS = 50
"""The search of `med-shared` would take minutes beyond this."""


class MultitaskSettings(AlgorithmSettings):
    """An orchestrator hands out the shards of several tasks, and averages what comes back."""

    builder = "gradwave.training.algorithms.multitask.algorithm:Multitask"
    takes_several_tasks = True
    has_instant_reference = False  # Another network gives another allocation, not the same training.

    kind: Literal["multitask"] = "multitask"
    scheme: Literal["med", "mmtt-ideal", "mmtt-uncertain", "med-shared"] = "med"
    """`med` allocates once, for the expected delay. `mmtt-ideal` allocates in each cycle, for the true states.
    `mmtt-uncertain` allocates once, for the first cycle's states. `med-shared` is `med` for a shared channel."""
    reassign: bool = True
    """Under `mmtt-ideal`, `false` keeps each worker on its first task and splits only the shards again."""
    price: Annotated[PerWorker, spread(0, 1e12)] | None = None
    """Each worker's price for one shard: a number, a list, or `{from, to}`. By default it is drawn from a normal
    distribution with mean 1 and standard deviation 0.5, and clipped to between 0.1 and 1.5."""
    budget: Annotated[float, Field(ge=0, le=1e30)] | None = None
    """The most that the shards of one cycle may cost (B). By default there is no limit."""
    min_shards: Annotated[Whole, Field(ge=0, le=10_000)] = 1
    """The fewest shards that a worker may get (D_l). With 0, workers may stay idle."""
    best_effort: bool = False
    """If no allocation meets the deadlines, `true` takes the one that misses them least, and `false` refuses the
    run."""
    time_limit_s: Duration = 10.0
    """The limit on the wall-clock time of one allocation. For up to 12 workers, the solver finds the exact answer well
    within it."""
    benchmark_shards: Annotated[Count, Field(le=10_000)] = 20
    """How many shards are used to measure each worker's speed and link before the run."""
    halt_batches: Annotated[Whole, Field(ge=0, le=10**9)] = 10
    """A worker checks the deadline every so many batches, and stops once it has passed. With 0 it never stops."""
    timeout_factor: Annotated[float, Field(ge=1, le=1e6)] = 3.0
    """The server gives up on an update after this many times its task's deadline."""
    optimizer: Annotated[str | Reference, own("sgd", "adam", "adamw"), AS_LABEL] = "adam"
    """`sgd`, `adam`, `adamw`, or your own. A worker starts it afresh in each cycle."""
    optimizer_options: Options = {}
    """Keyword arguments for the optimizer, such as `{momentum = 0.9}`."""
    learning_rate: LearningRate = 1e-3
    """The learning rate of the tasks that have none of their own."""
    batch_size: Count = 32
    """The number of samples in a minibatch."""

    def needs(self) -> Iterable[Need]:
        key = 'algorithm.kind: "multitask"'
        return [Need("whole messages", key), Need("unicast downlink", key)]

    def stores_training(self, run: CommonSettings) -> bool:
        return True

    def settle(self, run: CommonSettings) -> None:
        check_length("algorithm.price", self.price, run.workers.count)
        if "lr" in self.optimizer_options:
            raise InputError("algorithm.optimizer_options: give `lr` as algorithm.learning_rate")
        if not self.reassign and self.scheme != "mmtt-ideal":
            raise InputError(f'algorithm.reassign: "{self.scheme}" allocates once; remove it, or use "mmtt-ideal"')
        if self.scheme == "med-shared" and run.workers.count > MOST_SHARED_WORKERS:
            raise InputError(f'algorithm.scheme: "med-shared" takes at most {MOST_SHARED_WORKERS} workers; use "med"')
        for key in run.messages.changed(*(key for key in type(run.messages).model_fields if key != "size_bytes")):
            raise InputError(f'messages.{key}: not available with algorithm.kind = "multitask"; remove it')
        if run.measure.workers:
            raise InputError('measure.workers: under "multitask" a worker has no examples of its own; remove it')
        if run.tasks is None:
            run.tasks = [SharedTaskSettings(**dict(run.task))]
        if not run.tasks:
            raise InputError("tasks: the list is empty; add a [[tasks]] table")
        limited = run.stop.changed("rounds", "updates", "time_s", "loss", "accuracy")
        for index, task in enumerate(run.tasks):
            task.name = task.name or (f"task-{index + 1}" if isinstance(task.model, Reference) else task.model)
            task.cycles = task.cycles or (None if limited else DEFAULT_CYCLES)
            _check_task(f"tasks[{index}]", task, run.tasks[:index])
        if all(task.cycles for task in run.tasks):
            run.stop.rounds = run.stop.rounds or max(task.cycles or 0 for task in run.tasks)


def _check_task(key: str, task: SharedTaskSettings, earlier: list[SharedTaskSettings]) -> None:
    if any(other.name == task.name for other in earlier):
        raise InputError(f"{key}.name: two tasks are called {task.name!r}; give each a name of its own")
    if task.partition != "iid":
        raise InputError(
            f'{key}.partition: not available with "multitask", whose server distributes the data; use "iid"'
        )
    if task.samples is not None and task.samples < task.shards:
        raise InputError(f"{key}.shards: {task.samples} samples cannot fill {task.shards} shards; ask for fewer")
    for name in ("train", "threads"):
        if earlier and getattr(task, name) != getattr(earlier[0], name):
            raise InputError(f"{key}.{name}: it must be the same for all tasks; set it once, as task.{name}")
