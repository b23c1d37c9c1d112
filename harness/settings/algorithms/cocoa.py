"""Settings of CoCoA, as Song and Kountouris run it."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, PlainValidator

from gradwave.harness.settings.algorithms.base import AlgorithmSettings
from gradwave.harness.settings.base import is_number
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.support.errors import InputError

Positive = Annotated[float, Field(ge=1e-12, le=1e12)]


def _sigma(value: Any) -> Any:
    if value == "measured":
        return value
    if not is_number(value) or value <= 0:
        raise ValueError(f'{value!r} is neither a number above 0 nor "measured"')
    return float(value)


Sigma = Annotated[float | Literal["measured"], PlainValidator(_sigma)]


class CocoaSettings(AlgorithmSettings):
    """A linear model, trained in its dual. The data is sent out first, and each phase waits for its slowest worker."""

    builder = "gradwave.training.algorithms.cocoa.algorithm:Cocoa"
    rules = ("bound", "gap")
    has_instant_reference = False  # Every round waits for everyone, so the network cannot change the loss by round.

    kind: Literal["cocoa"] = "cocoa"
    loss: Literal["logistic", "ridge", "hinge"] | None = None
    """The loss of each example. By default it is `logistic`, or `ridge` with `task.model = "linear"`."""
    regularization: Positive = 0.01
    """The weight of the L2 penalty, which is half the squared norm of the model (lambda)."""
    aggregation: Literal["average", "add"] = "average"
    """With `average`, the server averages the workers' updates (gamma = 1/K). With `add`, the workers make more
    cautious updates, and the server sums them (gamma = 1)."""
    local_accuracy: Annotated[float, Field(ge=1e-9, lt=1)] = 1e-3
    """How exactly a worker solves its subproblem: the share of the possible improvement that it may leave (eps_l). A
    round costs it 1/eps_l passes over its data."""
    gap: Annotated[float, Field(gt=0, lt=1)] = 1e-3
    """The duality gap at which `stop.rule = "gap"` stops, and which `"bound"` guarantees (eps_G)."""
    unit_norm: bool = True
    """Whether each example of a classification task is scaled to length 1. That does not change the class that a linear
    model predicts."""
    mu: Positive = 1.0
    """The bound on the rounds takes the loss to be 1/mu-smooth. The logistic loss allows up to 4."""
    zeta: Positive = 1.0
    """The bound on the rounds takes the regularizer to be zeta-strongly convex."""
    sigma_prime: Sigma = 1.0
    """How much the workers' data overlap, for the bound on the rounds. Give a number up to 1, or `"measured"`."""
    sigma_ratio: Positive = 1.0
    """sigma_max divided by the most examples that a worker has, for the bound on the rounds. 1 is the worst case for
    examples of length 1."""
    sigma_max: Sigma | None = None
    """The largest squared singular value of any worker's data, for the bound on the rounds. Give a number or
    `"measured"`, in place of `sigma_ratio`."""

    def needs(self) -> Iterable[Need]:
        return [Need("whole messages", 'algorithm.kind: "cocoa"')]

    def settle(self, run: CommonSettings) -> None:
        if run.task.model not in ("logistic", "linear"):
            raise InputError('task.model: cocoa trains linear models only; use "logistic" or "linear", or fedavg')
        if run.task.loss is not None:
            raise InputError("task.loss: cocoa needs the loss's dual; remove it, and choose algorithm.loss")
        self.loss = self.loss or ("ridge" if run.task.model == "linear" else "logistic")
        for key in run.messages.changed("codec", "model_codec"):
            raise InputError(f"messages.{key}: cocoa's model must stay the exact sum of its updates; remove the codec")
        if self.sigma_max is not None and self.changed("sigma_ratio"):
            raise InputError("algorithm.sigma_ratio: algorithm.sigma_max takes its place; remove one of the two")
        if run.stop.rule == "gap" and not run.task.train:
            raise InputError('stop.rule: "gap" needs training; set task.train = true, or use "bound"')
        if run.stop.rule == "bound" and self.lacks_bound:
            raise InputError(f'stop.rule: the bound on the rounds does not hold with {self.lacks_bound}; use "gap"')

    def default_rounds(self, stop: StopSettings) -> int | None:
        return None if stop.rule == "bound" else super().default_rounds(stop)

    @property
    def lacks_bound(self) -> str | None:
        """The setting that rules out M_K, if one does: eq. 9 is for averaging and a smooth loss."""
        if self.loss == "hinge":
            return 'algorithm.loss = "hinge"'
        return 'algorithm.aggregation = "add"' if self.aggregation == "add" else None

    @property
    def measures_sigma(self) -> bool:
        return "measured" in (self.sigma_prime, self.sigma_max)


def given_sizes(run: CommonSettings) -> list[int] | None:
    """Each worker's number of examples, where the settings tell it without the data."""
    partition, samples, count = run.task.partition, run.task.samples, run.workers.count
    if isinstance(partition, dict) and "sizes" in partition:
        sizes: list[int] = partition["sizes"]
        if samples not in (None, sum(sizes)):
            raise InputError(f"task.partition.sizes: they sum to {sum(sizes)}; make that equal task.samples, {samples}")
        return sizes
    if partition == "iid" and samples is not None:
        return [samples // count + (worker < samples % count) for worker in range(count)]
    return None


Run = TypeVar("Run", bound=CommonSettings)


def with_all_data(run: Run, workers: int) -> Run:
    """To learn the size of an example, where a run that trains nothing may ask for more of them than there are."""
    task = run.task.model_copy(update={"samples": None, "partition": "iid"})
    return run.model_copy(update={"task": task, "workers": run.workers.model_copy(update={"count": workers})})
