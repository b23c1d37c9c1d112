"""Trains small clients together: their weights are stacked, and `torch.func.vmap` takes one step of them all."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gradwave.harness.usercode.generators import states_of
from gradwave.training.execution.job import Job, Trained
from gradwave.training.execution.local import mean_loss, order_of
from gradwave.training.tasks.objective import placed
from gradwave.training.tasks.task import Task

_MOST_PARAMETERS = 2**16
"""With more, a step's time goes to arithmetic, which stacking does not shorten."""
_MOST_STACKED = 2**20
"""Values of the stacked weights, and of a step's stacked inputs."""
_STEPS_IN_A_CALL = 4
"""A call through vmap takes about as long as this many steps of one small client."""


def can_batch(task: Task) -> bool:
    """As far as the model's shape tells. Stacked convolutions are slower than plain ones."""
    layout, module = task.layout, task.module
    return (
        isinstance(task.data.train.inputs, Tensor)
        and layout.count == layout.trainable
        and sum(parameter.numel() for parameter in module.parameters()) <= _MOST_PARAMETERS
        and all(parameter.dtype == layout.dtype for parameter in layout.parameters)
        and not task.objective.label_argument
        and not any(isinstance(layer, nn.modules.conv._ConvNd | nn.RNNBase) for layer in module.modules())
    )


def groups_of(task: Task, jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Consecutive jobs of one recipe, few enough to stack."""
    for recipe, alike in itertools.groupby(jobs, lambda job: job.recipe):
        group = list(alike)
        batch = min(recipe.batch_size, max(len(job.examples) for job in group))
        most = max(1, _MOST_STACKED // max(task.layout.count, batch * task.data.train.inputs[:1].numel()))  # type: ignore[union-attr]
        count = -(-len(group) // most)
        yield from (group[len(group) * k // count : len(group) * (k + 1) // count] for k in range(count))


def train_together(task: Task, jobs: Sequence[Job]) -> list[Trained] | None:
    """None if it would not pay, or if the model does what vmap cannot: draw at random, or branch on a value."""
    if len(jobs) <= _STEPS_IN_A_CALL or jobs[0].recipe.is_own or not all(job.samples for job in jobs):
        return None
    orders, sizes = zip(*(order_of(task, job) for job in jobs), strict=True)
    calls = sum(len({*step} - {None}) for step in itertools.zip_longest(*sizes))
    if calls * _STEPS_IN_A_CALL >= sum(map(len, sizes)):
        return None
    try:
        with warnings.catch_warnings(), task.drawing("local"):
            warnings.filterwarnings("error", "There is a performance drop")  # An operation that vmap would loop over.
            return _Stack(task, jobs, orders, sizes).train()
    except Exception:  # If it is the model's own error, training in turn meets it again.
        return None


class _Stack:
    """Each step is one call for each size of batch, so nothing is padded and no client sees another's examples."""

    def __init__(
        self, task: Task, jobs: Sequence[Job], orders: Sequence[NDArray[Any]], sizes: Sequence[tuple[int, ...]]
    ) -> None:
        self._task, self._recipe, self._sizes = task, jobs[0].recipe, sizes
        self._orders = torch.from_numpy(np.concatenate(orders)).to(task.training_data.targets.device, torch.long)
        self._next = np.cumsum([0, *map(len, orders[:-1])])  # Each client's place in those.
        is_common = all(job.weights is jobs[0].weights for job in jobs)
        self._start = jobs[0].weights.expand(len(jobs), -1) if is_common else torch.stack([job.weights for job in jobs])
        parameters = task.layout.parameters
        parts = self._start.split([parameter.numel() for parameter in parameters], dim=1)
        self._stacks = [
            part.reshape(len(jobs), *parameter.shape).clone(memory_format=torch.contiguous_format)
            for part, parameter in zip(parts, parameters, strict=True)
        ]
        self._names = [name for name, parameter in task.module.named_parameters() if parameter.requires_grad]
        objective, targets = task.objective, task.training_data.targets
        self._has_plain_loss = (
            objective.own_loss is None
            and objective.output_numbers is None
            and targets.dim() == 1
            and (targets.is_floating_point() or bool(targets.min() >= 0))
        )
        self._sample_losses: list[list[float]] = [[] for _ in jobs]

    def train(self) -> list[Trained]:
        task, proximal_weight = self._task, self._recipe.proximal_weight
        stacks: list[Any] = self._stacks
        task.module.train()
        stepper = self._recipe.optimizer(stacks)
        if stepper.param_groups[0].get("fused"):
            raise NotImplementedError("a fused step takes each gradient to be laid out as its parameter is")
        anchors = [stack.clone() for stack in stacks] if proximal_weight else []
        steps, drawn = list(itertools.zip_longest(*self._sizes)), states_of(task.generators)
        losses = self._start.new_zeros(len(self._start), len(steps))
        trained, ends = self._start.new_empty(self._start.shape), _places(map(len, self._sizes))
        parts = trained.split([stack[0].numel() for stack in stacks], dim=1)
        for number, step in enumerate(steps):
            for size, clients in _places(step).items():
                self._differentiate(clients, size, losses[:, number])
            for stack, anchor in zip(stacks, anchors, strict=False):
                stack.grad = (stack - anchor).mul_(proximal_weight).add_(stack.grad)
            stepper.step()
            if done := ends.get(number + 1):
                # Their rows go on being stepped, with old gradients, and are not read again.
                rows = self._rows(done)
                for part, stack in zip(parts, stacks, strict=True):
                    part[rows] = stack[rows].view(len(done), -1)
                if states_of(task.generators) != drawn:
                    raise RuntimeError("the model draws at random, and all the clients would share its draws")
        each = zip(trained, losses.tolist(), self._sizes, self._sample_losses, strict=True)
        return [Trained(weights, mean_loss(own, sizes), samples) for weights, own, sizes, samples in each]

    def _rows(self, clients: list[int]) -> slice | Tensor:
        """A slice where that will do, since it copies nothing."""
        if clients[-1] - clients[0] + 1 == len(clients):
            return slice(clients[0], clients[-1] + 1)
        return torch.tensor(clients).to(self._task.device, non_blocking=True)

    def _differentiate(self, clients: list[int], size: int, losses: Tensor) -> None:
        objective, rows, orders = self._task.objective, self._rows(clients), self._orders
        batches = torch.from_numpy(self._next[clients, None] + np.arange(size))
        self._next[clients] += size
        places = orders.take(batches.to(orders.device, non_blocking=True))
        data: Any = self._task.training_data
        inputs, targets = (
            part.index_select(0, places.view(-1)).unflatten(0, places.shape) for part in (data.inputs, data.targets)
        )
        inputs, targets = placed(inputs, objective.device, objective.input_dtype), targets.to(objective.device)
        parameters = [stack[rows].detach().requires_grad_() for stack in self._stacks]
        outputs = torch.func.vmap(self._forward)(parameters, inputs)
        found = self._losses(outputs, targets)
        gradients = torch.autograd.grad(found.sum(), parameters)
        losses[rows] = found.detach().reshape(-1).to(losses.dtype)
        for stack, gradient in zip(self._stacks, gradients, strict=True):
            if len(clients) == len(stack):
                stack.grad = gradient
            else:
                stack.grad = torch.zeros_like(stack) if stack.grad is None else stack.grad
                stack.grad[rows] = gradient
        for place, client in enumerate(clients if self._recipe.wants_losses else ()):
            self._sample_losses[client] += objective.each_loss(outputs[place], targets[place], size)

    def _forward(self, parameters: list[Tensor], inputs: Tensor) -> Any:
        named = dict(zip(self._names, parameters, strict=True))
        with _WeightsFirst():
            return torch.func.functional_call(self._task.module, named, inputs)

    def _losses(self, outputs: Any, targets: Tensor) -> Tensor:
        """Each client's mean. A default loss with no padding takes all examples at once, which is quicker than vmap."""
        objective = self._task.objective
        if self._has_plain_loss and isinstance(outputs, Tensor):
            each = objective.default_loss(outputs.reshape(targets.numel(), -1), targets.flatten(), "none")
            return each.view(targets.shape).mean(1)
        return torch.func.vmap(objective.loss)(outputs, targets)


class _WeightsFirst(TorchFunctionMode):
    """Computes a linear layer as (W x')', so that its gradient comes laid out as W is, and up to ten times as fast."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.linear or kwargs or not args[0].dim() == args[1].dim() == 2:
            return func(*args, **kwargs or {})
        inputs, weight, *rest = args
        bias = rest[0] if rest else None
        outputs = (weight @ inputs.mT).mT.contiguous()
        return outputs if bias is None else outputs + bias.to(outputs.dtype)


def _places(values: Any) -> dict[int, list[int]]:
    """Where each value but None stands.

    >>> _places([4, None, 3, 4])
    {4: [0, 3], 3: [2]}
    """
    places: dict[int, list[int]] = {}
    for place, value in enumerate(values):
        if value is not None:
            places.setdefault(value, []).append(place)
    return places
