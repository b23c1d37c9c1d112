"""What algorithms are built on: sending models and updates, and averaging."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gradwave.harness.messages import Message, Sent
from gradwave.harness.node import Node, Process
from gradwave.harness.seeds import Seeds
from gradwave.harness.settings.run import RunSettings
from gradwave.training.build import build_task


@dataclass(frozen=True)
class Update:
    """A worker's gradient or change of weights, as the server reads it.

    Attributes:
        samples: Its weight in a mean.
        loss: The worker's loss, which travels beside the values.
    """

    values: Tensor
    samples: int
    loss: float


class Algorithm:
    """A server process and a worker process. One instance serves all the nodes of one run.

    Attributes:
        task: The model and the data.
        options: The table `algorithm.options`, for your own algorithm.
    """

    def __init__(self, settings: RunSettings, seeds: Seeds) -> None:
        self.settings = settings
        self.seeds = seeds
        self.options = getattr(settings.algorithm, "options", {})
        self.task = build_task(settings.task, settings.workers.count, seeds)
        self.learners = {None: self.task}
        self._size_bytes = settings.messages.size_bytes or self.task.layout.size_bytes

    def server(self, node: Node) -> Process:
        raise NotImplementedError

    def worker(self, node: Node) -> Process:
        raise NotImplementedError

    def send_model(self, node: Node, weights: Tensor, to: int | Iterable[int], round: int) -> Sent:
        """Send the weights as they are now; a worker finds them in its message's `payload`."""
        return node.send(weights.clone(), to, size_bytes=self._size_bytes, round=round)

    def send_update(self, node: Node, compute: Callable[[], tuple[float, Tensor]], round: int) -> Sent:
        """Send the loss and vector that `compute` returns. It is called only if the server reads them."""
        return node.send(compute, size_bytes=self._size_bytes, round=round)

    def read_update(self, message: Message) -> Update:
        loss, values = message.payload()
        return Update(values, self.task.samples(message.src), loss)

    def mean(self, updates: Iterable[Update]) -> Tensor:
        """The mean of one or more updates, weighted by samples."""
        total, samples = torch.zeros_like(self.task.initial), 0
        for update in updates:
            total.add_(update.values, alpha=update.samples)
            samples += update.samples
        return total / samples


def mean_loss(updates: Sequence[Update]) -> float:
    return sum(update.loss * update.samples for update in updates) / sum(update.samples for update in updates)
