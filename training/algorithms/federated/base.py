"""What FedAvg, FedProx, FedAsync and FedBuff share: the server's step, and noticing that nobody answers.

A worker's message only says what it trained. The training, the codec and the server's update are then one step (see
`Values`), which is skipped if it is stored. The server optimizer's state and the residuals of error feedback are
among its inputs and outputs.
"""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node
from gradwave.harness.settings.algorithms.federated import FederatedSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.aggregation import Update, is_built_in
from gradwave.training.algorithms.federated.local_training import LocalTraining
from gradwave.training.algorithms.federated.server_optimizer import ServerOptimizer
from gradwave.training.compression.codecs import Encoded
from gradwave.training.execution.job import Job, Recipe, Trained
from gradwave.training.execution.naming import name_of
from gradwave.training.execution.values import Give, Value, Values

_WHO_AND_WHEN = {
    *("selection", "selection_options", "workers_per_round", "concurrency", "buffer_size", "max_staleness"),
    *("deadline_s", "work_s", "retry_s", "schedule"),
}
"""Settings that act on a step only through its uploads. Any other is part of its name."""


@dataclass(eq=False, slots=True)
class Upload:
    """
    Attributes:
        model: The weights that the worker was sent.
        encoded: The update and its training, if the user's codec had to see it to tell its size.
    """

    worker: int
    draw: int
    model: Value
    recipe: Recipe
    max_samples: int | None
    encoded: tuple[Encoded, Trained] | None = None


class Arrival(NamedTuple):
    """
    Attributes:
        base: The weights that its worker started from, before their codec.
        discount: What it counts for, given its staleness.
    """

    update: Update
    base: Tensor
    discount: float


class Received(NamedTuple):
    """An `Arrival` that is yet to be computed."""

    message: Message
    base: Value
    discount: float = 1.0


class Federated(LocalTraining):
    """For those whose workers report to the server."""

    def __init__(self, own: FederatedSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        messages = settings.messages
        self._heard_s = 0.0
        self._failed: set[int] = set()
        self._server_optimizer = ServerOptimizer(own, self.task)
        self._values = Values(self._execution, needs_every_round=messages.model_codec != "none")
        self.learners = {None: self._values}
        self._weights = self._values.of(self.task.initial)
        self._momenta = self._values.of(self.task.initial[:0])
        self._residuals: dict[int, Value] = {}
        self._unread: list[Upload] = []  # Under error feedback, a lost upload changes its worker's residual too.
        self._has_own_codec = not isinstance(messages.codec, str)
        self._feeds_back = messages.feeds_back and not self._has_own_codec
        self._upload_bytes = self._update_compressor.size_bytes()
        self._name = name_of(own.model_dump(exclude=_WHO_AND_WHEN), messages.model_dump(exclude={"size_bytes"}))

    def change(self, weights: Tensor, arrivals: Iterable[Arrival]) -> Tensor:
        """What the server's optimizer is to follow. It may depend on nothing but these and the settings."""
        return self._aggregate(arrival.update for arrival in arrivals)

    def _send_weights(self, node: Node, to: Sequence[int], round: int) -> Sent:
        if self.settings.messages.model_codec != "none":
            return self._share(node, self._values.vector(self._weights), to, round)
        return node.send(self._weights, to, size_bytes=self._model_compressor.size_bytes(), round=round)

    def _upload(self, node: Node, model: Message, draw: int, max_samples: int | None = None) -> Sent:
        units = self._air.symbols if self._air else None
        if not self.task.trains:
            return node.send(None, size_bytes=self._upload_bytes, round=model.round, units=units)
        upload = Upload(node.id, draw, self._values.of(model.payload), self._recipe(model.round), max_samples)
        size_bytes = self._upload_bytes
        if self._has_own_codec:
            [trained] = self._execution.recall([job := self._job(upload)])
            change = self.task.layout.difference(trained.weights, job.weights)
            encoded = self._update_compressor.encode(change, feedback=node.id)
            upload.encoded = encoded, trained._replace(weights=change[:0].clone())
            size_bytes = self._update_compressor.size_bytes(encoded=encoded)
        elif self._feeds_back:
            self._unread.append(upload)
        return node.send(upload, size_bytes=size_bytes, round=model.round, units=units)

    def _step(self, arrivals: Iterable[Received], at_work: Collection[int] = ()) -> dict[int, tuple[float, float]]:
        """Update the weights. Returns each worker's mean and root mean square loss, where those are wanted.

        Args:
            at_work: The workers whose latest upload may yet arrive.
        """
        if not self.task.trains:
            return {}
        received: dict[Upload, Received] = {arrival.message.payload: arrival for arrival in arrivals}
        latest = {upload.worker: upload for upload in self._unread if upload.worker in at_work}
        waiting = set(latest.values()) - received.keys()
        # In a fixed order, so that the rounding does not depend on who arrived first.
        uploads = sorted({*received, *self._unread} - waiting, key=lambda upload: (upload.worker, upload.draw))
        self._unread = [upload for upload in self._unread if upload in waiting]
        senders = sorted({upload.worker for upload in uploads}) if self._feeds_back else []
        residuals = {worker: self._residuals[worker] for worker in senders if worker in self._residuals}
        models = [*(upload.model for upload in uploads), *(received[u].base for u in uploads if u in received)]
        inputs = [self._weights, self._momenta, *residuals.values(), *models]

        # The user's parts may keep state, and a sum over the air depends on the channel. Such a step is always made,
        # and its jobs are stored in its place.
        is_own = self._has_own_codec or self._server_optimizer.is_own or not is_built_in(self._aggregate)
        what = None if is_own or not self._execution.checkpoints else self._described(uploads, received, residuals)
        make = functools.partial(self._compute, inputs[:2], uploads, received, senders, residuals, is_own)
        outputs, (is_finite, losses) = self._values.step(what, inputs, [False, False, *[True] * len(senders)], make)
        self._weights, self._momenta, *new_residuals = outputs
        self._weights.is_finite = is_finite
        self._residuals.update(zip(senders, new_residuals, strict=True))
        return {worker: (mean, root) for worker, mean, root in losses}

    def _described(self, uploads: list[Upload], received: Mapping[Upload, Received], residuals: Iterable[int]) -> Any:
        def fate(upload: Upload) -> Any:
            if (arrival := received.get(upload)) is None:
                return None
            lost = arrival.message.lost_ranges
            return arrival.discount, lost and (arrival.message.size_bytes, lost)

        recipes = {recipe: self._execution.state.of_recipe(recipe) for recipe in {upload.recipe for upload in uploads}}
        each = [(u.worker, u.draw, recipes[u.recipe], u.max_samples, fate(u)) for u in uploads]
        return self._name, each, list(residuals)

    def _compute(
        self,
        server: Sequence[Value],
        uploads: list[Upload],
        received: Mapping[Upload, Received],
        senders: list[int],
        residuals: Mapping[int, Value],
        stores_jobs: bool,
        give: Give,
    ) -> tuple[bool, list[tuple[int, float, float]]]:
        vector, compressor, task = self._values.vector, self._update_compressor, self.task
        places, losses = {worker: place for place, worker in enumerate(senders, 2)}, []

        def arrivals() -> Iterator[Arrival]:
            """One at a time, so that memory does not grow with their number."""
            jobs = [self._job(upload) for upload in uploads if not upload.encoded]
            results, residual = (self._execution.recall if stores_jobs else self._execution.train)(jobs), None
            for upload, following in zip(uploads, [*uploads[1:], None], strict=True):
                worker = upload.worker
                if upload.encoded:
                    encoded, trained = upload.encoded
                else:
                    trained = next(results)
                    change = task.layout.difference(trained.weights, vector(upload.model))
                    if self._feeds_back:
                        residual = vector(residuals[worker]) if residual is None and worker in residuals else residual
                        encoded, residual = compressor.encode_with(change, residual)
                        if following is None or following.worker != worker:
                            give(places[worker], residual)
                            residual = None
                    else:
                        encoded = compressor.encode(change)
                if arrival := received.get(upload):
                    if own := trained.sample_losses:
                        losses.append((worker, sum(own) / len(own), math.hypot(*own) / math.sqrt(len(own))))
                    values, arrived = compressor.decode(encoded, arrival.message)
                    update = Update(values, task.samples(worker), trained.loss, arrived)
                    yield Arrival(update, vector(arrival.base), arrival.discount)
            next(results, None)  # Only at its end is the last of it stored.

        weights, momenta = map(vector, server)
        weights, momenta = self._server_optimizer.step(weights, self.change(weights, arrivals()), momenta)
        give(0, weights)
        give(1, momenta)
        return task.is_finite(weights), losses

    def _job(self, upload: Upload) -> Job:
        weights, examples = self._values.vector(upload.model), self.task.shares[upload.worker - 1]
        return Job(upload.recipe, weights, examples, (upload.worker, upload.draw), upload.max_samples)

    def _note_arrival(self, node: Node) -> None:
        self._heard_s = node.now_s
        self._failed.clear()

    def _note_loss(self, node: Node, worker: int) -> None:
        """End the run once every worker has lost a message, and none has been heard for `stop.stall_s`."""
        self._failed.add(worker)
        if len(self._failed) == len(node.workers) and node.now_s - self._heard_s >= self.settings.stop.stall_s:
            cause = "messages to or from every worker were lost, and none was heard for stop.stall_s"
            node.finish("stalled", cause=cause)
