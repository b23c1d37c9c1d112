"""FedBuff (Nguyen et al., 2022, Algorithm 1), with stale updates scaled down."""

from torch import Tensor

from gradwave.harness.settings.algorithms.federated import FedBuffSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.base import Update
from gradwave.training.algorithms.federated.asynchronous import Arrival, Asynchronous
from gradwave.training.algorithms.federated.server_optimizer import ServerOptimizer


class FedBuff(Asynchronous):
    def __init__(self, own: FedBuffSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self.arrivals_per_step = own.buffer_size or 1
        self._server_optimizer = ServerOptimizer(own, self.task)

    def step(self, weights: Tensor, arrivals: list[Arrival]) -> Tensor:
        """x <- x + eta_g / K * sum(discount * change). Every update has the same weight, whatever its samples."""
        change = self._aggregate(self._scaled(weights, arrival) for arrival in arrivals)
        return self._server_optimizer.step(weights, change)

    def _scaled(self, weights: Tensor, arrival: Arrival) -> Update:
        update, layout = self.read_update(arrival.message), self.task.layout
        values = arrival.discount * update.values
        if layout.trainable < len(weights):
            # Buffers become the mean of the workers' own. Stale changes, added up, would take a variance below 0.
            towards = layout.difference(arrival.base + update.values, weights)
            values[layout.trainable :] = towards[layout.trainable :]
        return Update(
            values if update.arrived is None else values.where(update.arrived, 0), 1, update.loss, update.arrived
        )
