"""What algorithms are built on: sending models and updates, local training, and averaging."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal

from torch import Tensor

from gradwave.harness.devices.work import Workload
from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Learner
from gradwave.harness.networks.protocol import SERVER
from gradwave.harness.settings.algorithms.aggregation import AggregationSettings
from gradwave.harness.settings.algorithms.base import OwnAlgorithmSettings
from gradwave.harness.settings.messages import DROPPING
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.aggregation import Aggregate, Update, build_aggregate, mean
from gradwave.training.algorithms.over_the_air import OverTheAir
from gradwave.training.compression.codecs import WHOLE, Encoded
from gradwave.training.compression.compressor import Compressor, ModelCompressor, ModelDifferences
from gradwave.training.execution.job import Job, Recipe
from gradwave.training.execution.optimizers import PlainSgd
from gradwave.training.execution.trainer import Trainer
from gradwave.training.execution.values import Values
from gradwave.training.hardware.workload import training_of
from gradwave.training.tasks.build import build_task

__all__ = ["Algorithm", "Update", "build_own", "mean_loss"]

Compute = Callable[[], tuple[float, Tensor]]


class Algorithm:
    """A server process and a worker process. One instance serves all the nodes of one run.

    Attributes:
        task: The model and the data.
        model_bytes: The size of the weights on the network, with no codec.
        model_size: How many values the weights have, even where nothing is trained.
        seeds: The run's random streams.
        options: The table `algorithm.options`, for your own algorithm.
    """

    def __init__(self, settings: RunSettings, seeds: Seeds) -> None:
        self.settings = settings
        self.seeds = seeds
        self.options = getattr(settings.algorithm, "options", {})
        self.task = build_task(settings.task, settings.workers.count, seeds, settings.measure)
        self._execution = Trainer(self.task, is_lent=isinstance(settings.algorithm, OwnAlgorithmSettings))
        stores = self.task.trains and settings.algorithm.stores_training(settings)
        self.learners: dict[str | None, Learner] = {None: Values(self._execution) if stores else self.task}
        messages = settings.messages
        self._update_compressor = Compressor(messages, "codec", self.task, messages.feeds_back)
        self._model_compressor = (ModelDifferences if messages.model_codec in DROPPING else ModelCompressor)(
            messages, self.task
        )
        self.model_bytes, self.model_size = self._update_compressor.model_bytes, self.task.layout.count
        self._workloads: dict[Hashable, Workload] = {}
        self.workloads: dict[str | None, Workload] = {None: self.workload()}
        self._air: OverTheAir | None = None
        if settings.network.can("sums"):
            self._air = OverTheAir(settings, self.task, self.model_bytes, seeds)
            self._aggregate = self._air.mean

    @functools.cached_property
    def _aggregate(self) -> Aggregate:
        """A property, so that it does not hide a method of this name in a user's subclass."""
        own = self.settings.algorithm
        return build_aggregate(
            own if isinstance(own, AggregationSettings) else AggregationSettings(), self.task.initial
        )

    def server(self, node: Node) -> Process:
        raise InputError(f"algorithm.kind: {type(self).__name__} needs a method server(self, node)")

    def worker(self, node: Node) -> Process:
        raise InputError(f"algorithm.kind: {type(self).__name__} needs a method worker(self, node)")

    def send_model(self, node: Node, weights: Tensor, to: int | Iterable[int], round: int) -> Sent:
        """Send the weights as they are now, through `messages.model_codec`. They are the message's `payload`."""
        return self._share(node, weights.clone(), to, round)

    def send_update(self, node: Node, compute: Compute, round: int, to: int | Iterable[int] = SERVER) -> Sent:
        """Send, through the codec, the loss and vector that `compute` returns.

        It is called only when a receiver reads them; or at once, where error feedback or your own codec needs them.
        """
        if not self._update_compressor.is_eager:
            payload = functools.partial(self._encode, compute)
            units = self._air.symbols if self._air else None
            return node.send(payload, to, size_bytes=self._update_compressor.size_bytes(), round=round, units=units)
        loss, values = self._computed_by(compute)
        encoded = self._update_compressor.encode(values, feedback=("update", node.id))
        return node.send(
            lambda: (loss, encoded), to, size_bytes=self._update_compressor.size_bytes(encoded=encoded), round=round
        )

    def read_update(self, message: Message) -> Update:
        """Decode what `send_update` sent, without the values that lost packets carried."""
        samples = self.task.samples(message.src)
        if not self.task.trains:
            return Update(self.task.initial, samples, float("nan"))
        loss, encoded = message.payload()
        values, arrived = self._update_compressor.decode(encoded, message)
        return Update(values, samples, loss, arrived)

    def compress(self, values: Tensor, part: slice = WHOLE, feedback: Hashable = None) -> tuple[Tensor, int]:
        """Pass any vector through `messages.codec`. Returns it as a receiver decodes it, and its bytes on the network.

        Args:
            values: Shaped like `weights[part]`.
            feedback: A key, such as the sender's id, under which error feedback is kept. With None there is none.
        """
        if self.task.trains and values.shape != (expected := self.task.initial[part].shape):
            raise InputError(f"algorithm.kind: compress() got the shape {tuple(values.shape)}; give {tuple(expected)}")
        return self._update_compressor.compress(values, part, feedback)

    def mean(self, updates: Iterable[Update]) -> Tensor:
        """The mean, weighted by samples. Each value is averaged over the updates that delivered it, or else is 0."""
        return mean(self.task.initial, updates)

    def record_models(self, node: Node, models: Iterable[Tensor], **columns: Any) -> None:
        """`node.record` for nodes that each hold a model. It records their mean, and their `consensus`.

        That is their mean squared distance from the mean, over the trainable parameters.
        """
        (mean, *others), layout, squares = models, self.task.layout, 0.0
        for count, model in enumerate(others, 2):  # Welford's method, under which equal models give exactly 0.
            change = layout.difference(model, mean)
            squares += change[: layout.trainable].double().square().sum().item() * (count - 1) / count
            mean = mean.add(change, alpha=1 / count)
        node.record(mean, consensus=squares / (1 + len(others)) if self.task.trains else None, **columns)

    def train(
        self,
        worker: int,
        weights: Tensor,
        round: int,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        optimizer: Callable[..., Any] | None = None,
        proximal_weight: float = 0.0,
        max_samples: int | None = None,
        learning_rate: float | None = None,
        sample_losses: list[float] | None = None,
    ) -> tuple[float, Tensor]:
        """Minibatch training on the worker's samples. Returns their mean loss, and the change of the weights.

        Args:
            round: With the worker, it seeds the shuffling and dropout.
            optimizer: A function of the list of parameters. By default SGD.
            learning_rate: Passed to the optimizer as `lr`. By default its own, and for SGD the task's default rate.
            sample_losses: A list that gains the loss of each sample seen.
        """
        task = self.task
        if optimizer is None and learning_rate is None:
            learning_rate = task.default_learning_rate() if task.trains else 0
        make: Callable[..., Any] = optimizer or PlainSgd
        make = make if learning_rate is None else functools.partial(make, lr=learning_rate)
        recipe = Recipe(make, optimizer is not None, epochs, batch_size, proximal_weight, sample_losses is not None)
        [trained] = self._execution.recall(
            [Job(recipe, weights, task.shares[worker - 1], (worker, round), max_samples)]
        )
        self._execution.hold(trained.weights, training=True)
        if sample_losses is not None:
            sample_losses += trained.sample_losses
        return trained.loss, task.layout.difference(trained.weights, weights)

    def workload(
        self,
        *,
        batch_size: int | None = 32,
        optimizer: Callable[..., Any] | None = None,
        proximal_weight: float = 0.0,
        kind: Literal["training", "gradient", "evaluation"] = "training",
    ) -> Workload:
        """What a worker does with its samples, for `node.compute(samples, work=...)`. The defaults are `train`'s.

        Args:
            batch_size: With None, all of the worker's samples at once.
            kind: `gradient` takes no steps, and `evaluation` has forward passes alone.
        """
        if kind not in ("training", "gradient", "evaluation") or not (batch_size is None or batch_size >= 1):
            raise InputError(
                "algorithm.kind: workload() takes a batch_size of 1 or more, and the kind training, gradient or "
                f"evaluation; it got {batch_size} and {kind!r}"
            )
        if (key := (batch_size, optimizer, bool(proximal_weight), kind)) not in self._workloads:
            self._workloads[key] = training_of(
                self.task,
                self.settings.task,
                batch_size=batch_size,
                optimizer=(optimizer or functools.partial(PlainSgd, lr=0.0)) if kind == "training" else None,
                is_proximal=bool(proximal_weight),
                evaluates=kind == "evaluation",
            )
        return self._workloads[key]

    def _share(self, node: Node, weights: Tensor, to: int | Iterable[int], round: int) -> Sent:
        """`send_model` without its copy, for algorithms that never change weights in place."""
        dsts = tuple(to) if isinstance(to, Iterable) else (to,)
        model, size_bytes = self._model_compressor.prepare(node, weights, dsts, round)
        return node.send(model, dsts, size_bytes=size_bytes, round=round, purpose="model")

    def _encode(self, compute: Compute) -> tuple[float, Encoded]:
        loss, values = self._computed_by(compute)
        return loss, self._update_compressor.encode(values)

    def _computed_by(self, compute: Compute) -> tuple[float, Tensor]:
        match compute() if callable(compute) else None:
            case (loss, Tensor() as values) if values.shape == self.task.initial.shape:
                return loss, values
        raise InputError(
            "algorithm.kind: send_update takes a function that returns a loss and a vector shaped like the weights, "
            "as self.train and self.task.gradient do"
        )


def build_own(own: OwnAlgorithmSettings, settings: RunSettings, seeds: Seeds) -> Algorithm:
    subclass = own.kind.load("algorithm.kind")
    if not (isinstance(subclass, type) and issubclass(subclass, Algorithm)):
        raise InputError(f"algorithm.kind: {own.kind.label} must be a subclass of gradwave.Algorithm")
    return subclass(settings, seeds)


def mean_loss(updates: Sequence[Update]) -> float:
    return sum(update.loss * update.samples for update in updates) / sum(update.samples for update in updates)
