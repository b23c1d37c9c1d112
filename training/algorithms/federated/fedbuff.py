"""FedBuff (Nguyen et al., 2022, Algorithm 1), with stale updates scaled down."""

from collections.abc import Iterable

from torch import Tensor

from gradwave.harness.settings.algorithms.federated import FedBuffSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.base import Update
from gradwave.training.algorithms.federated.asynchronous import Asynchronous
from gradwave.training.algorithms.federated.base import Arrival


class FedBuff(Asynchronous):
    def __init__(self, own: FedBuffSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self.arrivals_per_step = own.buffer_size or 1

    def change(self, weights: Tensor, arrivals: Iterable[Arrival]) -> Tensor:
        """x <- x + eta_g / K * sum(discount * change). Every update has the same weight, whatever its samples."""
        return self._aggregate(self._scaled(weights, arrival) for arrival in arrivals)

    def _scaled(self, weights: Tensor, arrival: Arrival) -> Update:
        update, layout = arrival.update, self.task.layout
        values = arrival.discount * update.values
        if layout.trainable < len(weights):
            # Buffers become the mean of the workers' own. Stale changes, added up, would take a variance below 0.
            towards = layout.difference(arrival.base + update.values, weights)
            values[layout.trainable :] = towards[layout.trainable :]
        return Update(
            values if update.arrived is None else values.where(update.arrived, 0), 1, update.loss, update.arrived
        )
