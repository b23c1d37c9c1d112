"""The server's step along the workers' mean change (FedOpt: Reddi et al., 2021)."""

from typing import Any

import torch
from torch import Tensor, nn

from gradwave.harness.settings.algorithms.federated import ServerOptimizerSettings
from gradwave.harness.support.errors import InputError
from gradwave.training.execution.optimizers import choose_optimizer, needs_closure
from gradwave.training.tasks.task import Task


class FedAdam:
    """Algorithm 2 of the paper. Unlike torch's Adam it has no bias correction, and v starts at tau^2."""

    def __init__(self, parameters: list[nn.Parameter], lr: float, betas: Any = (0.9, 0.99), tau: float = 1e-3) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas) or not tau > 0:
            raise ValueError("betas must be two numbers from 0 to below 1, and tau must be above 0")
        self._lr, self._betas, self._tau = lr, betas, tau
        self.state = {part: {"m": torch.zeros_like(part), "v": torch.full_like(part, tau**2)} for part in parameters}

    @torch.no_grad()
    def step(self) -> None:
        for parameter, state in self.state.items():
            assert parameter.grad is not None
            first, second = state["m"], state["v"]
            first.lerp_(parameter.grad, 1 - self._betas[0])
            second.add_(self._drift(second, parameter.grad.square()), alpha=1 - self._betas[1])
            parameter.addcdiv_(first, second.sqrt() + self._tau, value=-self._lr)

    def _drift(self, second: Tensor, square: Tensor) -> Tensor:
        return square - second


class FedYogi(FedAdam):
    def _drift(self, second: Tensor, square: Tensor) -> Tensor:
        return square * (square - second).sign()


class ServerOptimizer:
    """Minus the mean change is the gradient of the parameters. Buffers take their whole change, as in plain FedAvg."""

    def __init__(self, own: object, task: Task) -> None:
        """`own` is the algorithm's settings. Those with no server optimizer add the change as it is."""
        self._task, self._optimizer, self.is_own = task, None, False
        if not task.trains or not isinstance(own, ServerOptimizerSettings):
            return
        rate, options = own.server_learning_rate, own.server_optimizer_options
        if own.server_optimizer != "sgd" or options or rate != 1:
            self.is_own = not isinstance(own.server_optimizer, str)
            self._parameters = [nn.Parameter(part.clone()) for part in task.unflatten(task.initial)]
            options = options | ({} if rate is None else {"lr": rate})
            built_in = {"adam": FedAdam, "yogi": FedYogi}
            key = "algorithm.server_"
            self._make = choose_optimizer(own.server_optimizer, options, self._parameters, key, built_in)
            self._optimizer = self._make(self._parameters)
            self._keys = ["momentum_buffer"] * bool(options.get("momentum")) if own.server_optimizer == "sgd" else "mv"
            if needs_closure(self._optimizer):
                raise InputError(
                    "algorithm.server_optimizer: it needs a closure, but the server has no loss to compute"
                )

    @torch.no_grad()
    def step(self, weights: Tensor, change: Tensor, momenta: Tensor) -> tuple[Tensor, Tensor]:
        """The new weights and momenta. Those are a built-in optimizer's whole state, and are empty at first."""
        task, stepped = self._task, weights + change
        if self._optimizer is None:
            return stepped, momenta
        optimizer = self._optimizer if self.is_own else self._make(self._parameters)
        for key, vector in zip(self._keys, momenta.clone().view(-1, task.layout.trainable), strict=False):
            for parameter, part in zip(self._parameters, task.unflatten(vector), strict=True):
                optimizer.state[parameter][key] = part
        for parameter, now, own in zip(self._parameters, *map(task.unflatten, (weights, change)), strict=True):
            parameter.copy_(now)
            parameter.grad = -own
        optimizer.step()
        stepped[task.parameters] = nn.utils.parameters_to_vector(self._parameters)
        if self._keys and not self.is_own:
            momenta = task.layout.join([optimizer.state[part][key] for key in self._keys for part in self._parameters])
        return stepped, momenta
