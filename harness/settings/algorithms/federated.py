"""Settings of the algorithms whose workers train locally: FedAvg, FedProx, FedAsync and FedBuff."""

from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.algorithms.aggregation import AggregationSettings
from gradwave.harness.settings.algorithms.schedule import ScheduledSettings
from gradwave.harness.settings.algorithms.selection import SelectionSettings
from gradwave.harness.settings.base import AS_LABEL, Count, Duration, Options, Section, own
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

DEFAULT_BUFFER = 10

Rate = Annotated[float, Field(gt=0, le=1e30)]
Weight = Annotated[float, Field(ge=0, le=1e30)]


class FederatedSettings(ScheduledSettings):
    """Local training."""

    epochs: Annotated[Count, Field(le=10**6)] = 1
    """A worker's passes over its samples, for each update."""
    batch_size: Count = 32
    """Samples in one step of a worker."""
    optimizer: Annotated[str | Reference, own("sgd", "adam", "adamw"), AS_LABEL] = "sgd"
    """`sgd`, `adam`, `adamw`, or your own. A worker starts it afresh for each update."""
    learning_rate: Rate | None = None
    """By default the optimizer's own; for `sgd`, 1/L for `logistic` and `linear`, and 0.1 for other models."""
    optimizer_options: Options = {}
    """Keyword arguments for the optimizer, such as `{momentum = 0.9}`."""
    proximal_weight: Weight = 0.0
    """A worker's loss gains half this times its squared distance from the model that it was sent (mu)."""
    retry_s: Duration = 1.0
    """The pause after a lost message: for that worker if asynchronous, and for the server if a round was empty."""

    def stores_training(self, run: CommonSettings) -> bool:
        return True

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        if "lr" in self.optimizer_options:
            raise InputError("algorithm.optimizer_options: give `lr` as algorithm.learning_rate")
        for key in ("workers_per_round", "concurrency"):
            if (count := getattr(self, key, None) or 0) > run.workers.count:
                raise InputError(f"algorithm.{key}: {count} is more than the {run.workers.count} workers")


class ServerOptimizerSettings(Section):
    """For an algorithm whose server steps along the mean of the workers' changes."""

    server_optimizer: Annotated[str | Reference, own("sgd", "adam", "yogi"), AS_LABEL] = "sgd"
    """`sgd`, `adam` (FedAdam), `yogi` (FedYogi), or your own. It steps the parameters; buffers are averaged."""
    server_learning_rate: Rate | None = None
    """By default 1 for `sgd`, 0.01 for `adam` and `yogi`, and your own optimizer's own."""
    server_optimizer_options: Options = {}
    """Keyword arguments for the server's optimizer. `sgd` with `{momentum = 0.9}` is FedAvgM."""

    def settle_server_optimizer(self) -> None:
        if "lr" in self.server_optimizer_options:
            raise InputError("algorithm.server_optimizer_options: give `lr` as algorithm.server_learning_rate")
        if self.server_learning_rate is None and isinstance(self.server_optimizer, str):
            self.server_learning_rate = 1.0 if self.server_optimizer == "sgd" else 0.01


class FedAvgSettings(ServerOptimizerSettings, AggregationSettings, SelectionSettings, FederatedSettings):
    """Rounds in which selected workers train, and the server averages their models (McMahan et al., 2017)."""

    builder = "gradwave.training.algorithms.federated.fedavg:FedAvg"
    sums_need = {"aggregation": "mean"}

    kind: Literal["fedavg"] = "fedavg"

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        self.check_selection()
        self.settle_server_optimizer()


class FedProxSettings(FedAvgSettings):
    """FedAvg with a proximal term, in which slow workers may send partial work (Li et al., 2020)."""

    kind: Literal["fedprox"] = "fedprox"  # type: ignore[assignment]
    proximal_weight: Weight = 0.01
    """A worker's loss gains half this times its squared distance from the model that it was sent (mu)."""
    work_s: Duration | None = None
    """A worker stops training this long after the round began, and sends what it has. By default it finishes."""

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        if self.work_s and self.deadline_s and self.work_s > self.deadline_s:
            raise InputError(f"algorithm.work_s: {self.work_s:g} is past algorithm.deadline_s; leave time to upload")


class AsynchronousSettings(FederatedSettings):
    has_instant_reference = False  # Another network gives another order of updates, not the same training.

    concurrency: Count | None = None
    """How many workers are at work at once. By default all."""
    staleness_exponent: Annotated[float, Field(ge=0, le=100)] = 0.5
    """An update that is s steps old counts (1 + s) to the power of minus this (a)."""
    max_staleness: Annotated[int, Field(ge=0)] | None = None
    """An update more steps old than this is dropped. By default none is."""


class FedAsyncSettings(AsynchronousSettings):
    """The server mixes in each worker's model as it arrives (Xie et al., 2019)."""

    builder = "gradwave.training.algorithms.federated.fedasync:FedAsync"

    kind: Literal["fedasync"] = "fedasync"
    mixing: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The share of a fresh worker's model in the new one (alpha)."""


class FedBuffSettings(ServerOptimizerSettings, AggregationSettings, AsynchronousSettings):
    """The server steps whenever it has buffered enough updates (Nguyen et al., 2022)."""

    builder = "gradwave.training.algorithms.federated.fedbuff:FedBuff"

    kind: Literal["fedbuff"] = "fedbuff"
    buffer_size: Annotated[Count, Field(le=10**6)] | None = None
    """Updates in one step (K). By default 10, or as many as work at once if that is fewer."""

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        self.settle_server_optimizer()
        self.buffer_size = self.buffer_size or min(DEFAULT_BUFFER, self.concurrency or run.workers.count)
