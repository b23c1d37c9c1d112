"""For any algorithm whose workers train as the settings say, with or without a server."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from gradwave.harness.settings.algorithms.federated import FederatedSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.base import Algorithm
from gradwave.training.execution.job import Job, Recipe
from gradwave.training.execution.optimizers import MakeOptimizer, choose_optimizer, scaled
from gradwave.training.execution.schedules import build_schedule
from gradwave.training.hardware.workload import untried_optimizer


class LocalTraining(Algorithm):
    _wants_losses = False

    def __init__(self, own: FederatedSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(settings, seeds)
        self._local = own
        self._optimizer = self._choose_optimizer() if self.task.trains else None
        self._schedule = build_schedule(own.schedule, settings.stop)
        self._recipes: dict[float, Recipe] = {}
        optimizer = self._optimizer or untried_optimizer(own.optimizer, own.optimizer_options, own.learning_rate)
        self.workloads[None] = self.workload(
            batch_size=own.batch_size, optimizer=optimizer, proximal_weight=own.proximal_weight
        )

    def work_samples(self, worker: int) -> int:
        return self._local.epochs * self.task.samples(worker)

    def local_update(self, worker: int, weights: Tensor, round: int, draw: int | None = None) -> tuple[float, Tensor]:
        """The worker's loss, and its change of the weights.

        Args:
            round: Sets the learning rate.
            draw: Seeds the shuffling, where a worker may train more than once in a round.
        """
        [update] = self.local_updates({worker: weights}, round, draw)
        return update

    def local_updates(
        self, weights: Mapping[int, Tensor], round: int, draw: int | None = None
    ) -> Iterator[tuple[float, Tensor]]:
        """`local_update` of several workers, which can then be batched or spread."""
        recipe, draw = self._recipe(round), round if draw is None else draw
        jobs = [Job(recipe, start, self.task.shares[worker - 1], (worker, draw)) for worker, start in weights.items()]
        for trained, job in zip(self._execution.recall(jobs), jobs, strict=True):
            yield trained.loss, self.task.layout.difference(trained.weights, job.weights)

    def _recipe(self, round: int) -> Recipe:
        local, factor = self._local, self._schedule(round)
        if factor not in self._recipes:
            assert self._optimizer is not None
            self._recipes[factor] = Recipe(
                scaled(self._optimizer, factor),
                not isinstance(local.optimizer, str),
                local.epochs,
                local.batch_size,
                local.proximal_weight,
                self._wants_losses,
            )
        return self._recipes[factor]

    def _choose_optimizer(self) -> MakeOptimizer:
        local = self._local
        rate = local.learning_rate or (self.task.default_learning_rate() if local.optimizer == "sgd" else None)
        options = local.optimizer_options | ({} if rate is None else {"lr": rate})
        return choose_optimizer(local.optimizer, options, self.task.layout.parameters)
