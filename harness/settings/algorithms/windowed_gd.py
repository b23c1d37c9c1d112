"""Settings of Algorithm 1 of the CSMA/CA paper."""

from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.algorithms.aggregation import AggregationSettings
from gradwave.harness.settings.algorithms.schedule import ScheduledSettings
from gradwave.harness.settings.base import Duration, Fraction, Whole
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.support.errors import InputError


class WindowedGdSettings(AggregationSettings, ScheduledSettings):
    """Gradient descent on the gradients that arrive within a window."""

    builder = "gradwave.training.algorithms.windowed_gd:WindowedGd"
    rules = ("cost", "gradient_norm")
    sums_need = {"aggregation": "mean", "stale": "purge"}

    kind: Literal["windowed_gd"] = "windowed_gd"
    window_s: Duration = 1.0
    """How long the server waits for gradients after it has sent its model (T)."""
    close_early: bool = True
    """Whether a window ends as soon as every worker's gradient has arrived."""
    stale: Literal["purge", "discard", "use", "skip"] = "purge"
    """What becomes of a gradient that misses its window. `purge` withdraws it from the queue. `discard` sends it, and
    the server drops it. `use` adds it to the next step. `skip` is like `discard`, but its worker computes no new
    gradient until this one has left."""
    learning_rate: Annotated[float, Field(gt=0, le=1e30)] | None = None
    """The step size. By default it is 1/L for `logistic` and `linear`, where L is the smoothness of the loss, and 0.1
    for other models."""
    min_gradients: Annotated[Whole, Field(ge=0)] = 0
    """The server waits for further windows, before it steps, until this many gradients have arrived."""
    cost_weight: Fraction = 0.5
    """The weight of latency against loss in the cost that the run minimises (beta)."""
    patience: Annotated[Whole, Field(ge=0, le=10**9)] = 15
    """Under `stop.rule = "cost"`, the run stops once the cost has reached no new minimum for more than this many
    windows (n_t)."""
    tolerance: Annotated[float, Field(gt=0)] = 1e-3
    """`stop.rule = "gradient_norm"` stops the run once the norm of the mean received gradient is below this
    (epsilon)."""

    def stores_training(self, run: CommonSettings) -> bool:
        """A linear model's gradient takes about as long to compute as to store."""
        return run.task.model not in ("logistic", "linear")

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        if self.min_gradients > run.workers.count:
            raise InputError(
                f"algorithm.min_gradients: {self.min_gradients} is more than the {run.workers.count} workers"
            )
        if run.stop.rule != "none" and not run.task.train:
            raise InputError(f"stop.rule: {run.stop.rule!r} needs training; set task.train = true")
