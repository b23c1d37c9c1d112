"""Algorithm 1 of the CSMA/CA paper: gradient descent on whatever arrives within a window.

An iteration is one model sent out. It lasts one window, or more where `min_gradients` or the
cost-based stop asks for them. Each window is a round.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Generator
from typing import Any

import simpy
import torch
from torch import Tensor

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.windowed_gd import WindowedGdSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.base import Algorithm, Update, mean_loss
from gradwave.training.execution.naming import name_of_tensor
from gradwave.training.execution.schedules import build_schedule


class WindowedGd(Algorithm):
    def __init__(self, own: WindowedGdSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(settings, seeds)
        self._own = own
        self.workloads[None] = self.workload(batch_size=None, kind="gradient")
        self._stores = own.stores_training(settings)
        self._schedule = build_schedule(own.schedule, settings.stop)
        self._computed: dict[tuple[int, int], tuple[float, Tensor]] = {}
        self._uploads: dict[int, tuple[int, Sent]] = {}

    def server(self, node: Node) -> Process:
        own, task, rule = self._own, self.task, self.settings.stop.rule
        learning_rate = own.learning_rate or (task.default_learning_rate() if task.trains else 0.0)
        node.summarize(learning_rate=learning_rate, uplink_s=0.0)
        weights = best_weights = task.initial
        least_cost, misses, uplink_s, round = math.inf, 0, 0.0, 0

        for iteration in itertools.count(1):
            first_round, lacking = round + 1, tuple(node.workers)
            self._computed.clear()
            usable: dict[tuple[int, int], Message] = {}
            updates: dict[tuple[int, int], Update] = {}
            while True:
                round += 1
                model = self._share(node, weights, lacking, first_round)
                yield model.done()
                opened_s, had = node.now_s, len(usable)
                stale = yield from self._window(node, first_round, usable)
                # Should the iteration go on, these workers are asked again.
                lost = [id for id, (of, upload) in self._uploads.items() if of == first_round and upload.lost]
                lacking = tuple(sorted({*model.lost, *lost}))
                for id in lost:
                    del self._uploads[id]
                latency_s = node.now_s - opened_s
                uplink_s += latency_s
                fresh = sorted(key for key in usable if key[0] == first_round)

                cost, improved = None, False
                if task.trains:
                    updates |= {key: self._read(usable[key], first_round) for key in usable if key not in updates}
                if task.trains and fresh:
                    loss = mean_loss([updates[key] for key in fresh])
                    cost = own.cost_weight * uplink_s + (1 - own.cost_weight) * loss
                enough = len(usable) >= own.min_gradients
                if cost is not None and cost < least_cost and enough:
                    least_cost, best_weights, misses, improved = cost, weights, 0, True
                    node.summarize(best_iteration=iteration, best_cost=cost)
                elif enough:
                    misses += 1
                exhausted = rule == "cost" and misses > own.patience
                ends = enough and not exhausted and (rule != "cost" or improved or len(fresh) == len(node.workers))

                norm = noise = None
                if ends and updates:
                    # In a fixed order, so that the rounding does not depend on who arrived first.
                    gradient = self._aggregate(updates[key] for key in sorted(updates))
                    norm = torch.linalg.vector_norm(gradient[: task.layout.trainable]).item()
                    noise = self._noise(weights, gradient, first_round, round)
                    weights = task.step(weights, gradient, learning_rate * self._schedule(round))
                for message in usable.values() if ends else ():
                    node.use(message)
                node.summarize(uplink_s=uplink_s)
                node.record(
                    weights,
                    updated=ends and bool(usable),
                    received=len(usable) - had,
                    stale=stale,
                    iteration=iteration,
                    latency_s=latency_s,
                    cost=cost,
                    gradient_norm=norm,
                    gradient_noise=noise,
                )
                if exhausted:
                    node.finish("cost", best_weights)
                if rule == "gradient_norm" and norm is not None and norm < own.tolerance:
                    node.finish("gradient_norm")
                if ends:
                    break

    def _window(
        self, node: Node, first_round: int, usable: dict[tuple[int, int], Message]
    ) -> Generator[simpy.Event, Any, int]:
        """Add one window's gradients to `usable`, by (round, worker). Returns how many stale ones arrived."""
        deadline_s, stale = node.now_s + self._own.window_s, 0
        missing = len(node.workers) - sum(round == first_round for round, _ in usable)
        if self._air:
            self._air.call(
                node, first_round, [id for id in node.workers if (first_round, id) not in usable], deadline_s
            )
        while missing or not self._own.close_early:
            message = yield node.recv(deadline_s)
            if message is None:
                break
            if message.round == first_round:
                missing -= 1
            else:
                stale += 1
            if message.round == first_round or self._own.stale == "use":
                usable[message.round, message.src] = message
        return stale

    def _read(self, message: Message, first_round: int) -> Update:
        update = self.read_update(message)
        if message.round == first_round:
            return update
        # The change of a running statistic holds only at the value that it started from.
        values = update.values.clone()
        values[self.task.layout.trainable :] = 0
        return dataclasses.replace(update, values=values)

    def _noise(self, weights: Tensor, received: Tensor, first_round: int, round: int) -> float | None:
        """The squared distance of the received mean from the full gradient at the same weights (eq. 6)."""
        measure, execution = self.settings.measure, self._execution
        if not (measure.gradient_noise and measure.every and round % measure.every == 0):
            return None
        known = {worker: gradient for (of, worker), (_, gradient) in self._computed.items() if of == first_round}

        def distance() -> float:
            with execution.state.watching(trains=True) if self._stores else contextlib.nullcontext():
                error = (self.task.full_gradient(weights, first_round, known) - received)[: self.task.layout.trainable]
            return error.dot(error).item()

        if not (self._stores and execution.checkpoints):
            return distance()
        name = execution.name("noise", name_of_tensor(weights), name_of_tensor(received), first_round)
        return execution.remembered(name, distance)

    def _gradient(self, worker: int, weights: Tensor, round: int) -> tuple[float, Tensor]:
        """Kept for the iteration, since the noise needs again the gradients that arrived."""
        if (round, worker) not in self._computed:
            self._computed[round, worker] = (self._execution if self._stores else self.task).gradient(
                worker, weights, round
            )
        return self._computed[round, worker]

    def worker(self, node: Node) -> Process:
        stale, samples = self._own.stale, self.task.samples(node.id)
        last: Sent | None = None
        while True:
            model = yield node.recv()
            if last is not None and last.pending:
                if stale == "purge":
                    last.cancel()
                elif stale == "skip":
                    continue
            if node.unread:
                continue  # A newer model is waiting already.
            yield node.compute(samples)
            if not (stale == "purge" and node.unread):
                gradient = functools.partial(self._gradient, node.id, model.payload, model.round)
                last = self.send_update(node, gradient, model.round)
                self._uploads[node.id] = model.round, last
