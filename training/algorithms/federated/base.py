"""What FedAvg, FedProx, FedAsync and FedBuff share: local training, and noticing that nobody answers."""

import functools
from typing import Any

from torch import Tensor

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node
from gradwave.harness.settings.algorithms.federated import FederatedSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.base import Algorithm
from gradwave.training.execution.optimizers import MakeOptimizer, choose_optimizer, scaled
from gradwave.training.execution.schedules import build_schedule
from gradwave.training.hardware.workload import untried_optimizer


class LocalTraining(Algorithm):
    """For any algorithm whose workers train as the settings say, with or without a server."""

    def __init__(self, own: FederatedSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(settings, seeds)
        self._local = own
        self._optimizer = self._choose_optimizer() if self.task.trains else None
        self._schedule = build_schedule(own.schedule, settings.stop)
        optimizer = self._optimizer or untried_optimizer(own.optimizer, own.optimizer_options, own.learning_rate)
        self.workloads[None] = self.workload(
            batch_size=own.batch_size, optimizer=optimizer, proximal_weight=own.proximal_weight
        )

    def work_samples(self, worker: int) -> int:
        return self._local.epochs * self.task.samples(worker)

    def local_update(
        self, worker: int, weights: Tensor, round: int, draw: int | None = None, **options: Any
    ) -> tuple[float, Tensor]:
        """The worker's loss, and its change of the weights.

        Args:
            round: Sets the learning rate.
            draw: Seeds the shuffling, where a worker may train more than once in a round.
            options: Further arguments of `train`.
        """
        return self.train(
            worker,
            weights,
            round if draw is None else draw,
            epochs=self._local.epochs,
            batch_size=self._local.batch_size,
            optimizer=self._optimizer and scaled(self._optimizer, self._schedule(round)),
            proximal_weight=self._local.proximal_weight,
            **options,
        )

    def _choose_optimizer(self) -> MakeOptimizer:
        local = self._local
        rate = local.learning_rate or (self.task.default_learning_rate() if local.optimizer == "sgd" else None)
        options = local.optimizer_options | ({} if rate is None else {"lr": rate})
        return choose_optimizer(local.optimizer, options, self.task.layout.parameters)


class Federated(LocalTraining):
    """For those whose workers report to the server."""

    def __init__(self, own: FederatedSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._heard_s = 0.0
        self._failed: set[int] = set()

    def _upload(self, node: Node, model: Message, **options: Any) -> Sent:
        training = functools.partial(self.local_update, node.id, model.payload, model.round, **options)
        return self.send_update(node, training, model.round)

    def _note_arrival(self, node: Node) -> None:
        self._heard_s = node.now_s
        self._failed.clear()

    def _note_loss(self, node: Node, worker: int) -> None:
        """End the run once every worker has lost a message, and none has been heard for `stop.stall_s`."""
        self._failed.add(worker)
        if len(self._failed) == len(node.workers) and node.now_s - self._heard_s >= self.settings.stop.stall_s:
            cause = "messages to or from every worker were lost, and none was heard for stop.stall_s"
            node.finish("stalled", cause=cause)
