"""FedAsync (Xie, Koyejo and Gupta, 2019, Algorithm 1), with the polynomial staleness function."""

from collections.abc import Iterable

from torch import Tensor

from gradwave.harness.settings.algorithms.federated import FedAsyncSettings
from gradwave.training.algorithms.federated.asynchronous import Asynchronous
from gradwave.training.algorithms.federated.base import Arrival


class FedAsync(Asynchronous):
    _pace: FedAsyncSettings

    def change(self, weights: Tensor, arrivals: Iterable[Arrival]) -> Tensor:
        """x <- (1 - alpha_t) x + alpha_t x_new, in the coordinates that arrived."""
        [(update, base, discount)] = arrivals
        towards = self.task.layout.difference(base + update.values, weights)
        if update.arrived is not None:
            towards = towards.where(update.arrived, 0)
        return self._pace.mixing * discount * towards
