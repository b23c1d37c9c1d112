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
    """How many times a worker passes over its samples for each update."""
    batch_size: Count = 32
    """The number of samples in a minibatch."""
    optimizer: Annotated[str | Reference, own("sgd", "adam", "adamw"), AS_LABEL] = "sgd"
    """`sgd`, `adam`, `adamw`, or your own. A worker starts it afresh for each update."""
    learning_rate: Rate | None = None
    """The workers' learning rate. By default it is the optimizer's own. For `sgd` it is 1/L with `logistic` and
    `linear`, where L is the smoothness of the loss, and 0.1 with other models."""
    optimizer_options: Options = {}
    """Keyword arguments for the optimizer, such as `{momentum = 0.9}`."""
    proximal_weight: Weight = 0.0
    """The weight mu of the proximal term, which adds mu/2 times the squared distance from the server's model to a
    worker's loss."""
    retry_s: Duration = 1.0
    """How long to wait before trying again: an asynchronous worker after a lost message, and the server after a round
    with no updates."""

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
    """The server optimizer's learning rate. By default it is 1 for `sgd`, 0.01 for `adam` and `yogi`, and its own
    default for yours."""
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
    """The weight mu of the proximal term, which adds mu/2 times the squared distance from the server's model to a
    worker's loss."""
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
    """An update that is s steps old has the weight (1 + s)^-a. This is a."""
    max_staleness: Annotated[int, Field(ge=0)] | None = None
    """An update more steps old than this is dropped. By default none is."""


class FedAsyncSettings(AsynchronousSettings):
    """The server mixes in each worker's model as it arrives (Xie et al., 2019)."""

    builder = "gradwave.training.algorithms.federated.fedasync:FedAsync"

    kind: Literal["fedasync"] = "fedasync"
    mixing: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The weight with which the server mixes in a model that is not stale (alpha)."""


class FedBuffSettings(ServerOptimizerSettings, AggregationSettings, AsynchronousSettings):
    """The server steps whenever it has buffered enough updates (Nguyen et al., 2022)."""

    builder = "gradwave.training.algorithms.federated.fedbuff:FedBuff"

    kind: Literal["fedbuff"] = "fedbuff"
    buffer_size: Annotated[Count, Field(le=10**6)] | None = None
    """How many updates the server collects for one step (K). By default 10, or `concurrency` if that is less."""

    def settle(self, run: CommonSettings) -> None:
        super().settle(run)
        self.settle_server_optimizer()
        self.buffer_size = self.buffer_size or min(DEFAULT_BUFFER, self.concurrency or run.workers.count)
