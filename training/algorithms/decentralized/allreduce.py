"""Local training, averaged by ring all-reduce (Patarasuk and Yuan, 2009).

The changes are cut into a chunk for each worker. A chunk goes once round the ring to be summed (reduce-scatter),
and once more to be handed out (all-gather): 2 (n - 1) hops.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import simpy
import torch
from torch import Tensor

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.decentralized import AllReduceSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.decentralized.base import Decentralized, carry, together

_SENDS = 3
"""Losses of one message, or in a row on one hop, before its receiver is left out of the round."""


class AllReduce(Decentralized):
    def __init__(self, own: AllReduceSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._retry_s = own.retry_s
        self._models = dict.fromkeys(range(1, settings.workers.count + 1), self.task.initial)
        self._changes: dict[int, Tensor] = {}
        self._trained: dict[int, simpy.Event] = {}
        self._failures: set[tuple[int, int]] = set()  # Senders and receivers.
        self._losses: Counter[int] = Counter()  # By sender, since its last delivery.
        self._under_way: dict[int, list[Sent]] = defaultdict(list)
        self._missed: set[int] = set()

    def rounds(self, node: Node) -> Process:
        weights, holders, heard_s = self.task.initial, list(node.workers), 0.0
        for round in itertools.count(1):
            began_s, self._round = node.now_s, round
            yield from self._catch_up(node, weights, holders)
            ring = sorted(holders)
            self._changes = dict.fromkeys(ring, weights)
            if self.task.trains:
                updates = self.local_updates(self._changes, round)
                self._changes = {id: change for id, (_, change) in zip(ring, updates, strict=True)}
            self._trained = {id: node.spawn(self._train(self.nodes[id])) for id in ring}
            mean = None
            while len(ring) >= min(2, len(node.workers)) and (mean := (yield from self._reduce(node, ring))) is None:
                ring = self._without_culprits(ring)
            yield from self._trained.values()
            if mean is None:
                ring = []
            else:
                weights, holders, heard_s = weights + mean, ring, node.now_s
                self._models |= dict.fromkeys(ring, weights)
            members = set(ring)
            for worker in self.nodes.values():
                while worker.unread:
                    message = yield worker.recv()
                    if message.purpose == "update" and {worker.id, message.src} <= members:
                        worker.use(message)
            if ring and len(ring) < len(node.workers):
                self._missed |= set(node.workers) - members
                missed = named_nodes(self._missed)
                node.note(f"Left out of the ring in some rounds, as absent or unreachable: {missed}.", topic="ring")
            columns = {"received": len(ring), "latency_s": node.now_s - began_s}
            self.record_models(node, self._models.values(), updated=bool(ring), **columns)
            if not ring:
                if node.now_s - heard_s >= self.settings.stop.stall_s:
                    node.finish("stalled", cause="no two workers could form a ring for stop.stall_s")
                yield node.sleep(self._retry_s)

    def _catch_up(self, node: Node, weights: Tensor, holders: list[int]) -> Process:
        """A worker that was left out needs the model. The holders take turns, since any of them may be absent."""

        def send(sender: Node, id: int) -> Process:
            sent = sender.send(weights, id, size_bytes=self.model_bytes, round=self._round, purpose="model")
            if (yield from carry(sender, sent, until=[self.nodes[id].absence()])):
                self._models[id] = weights
                holders.append(id)

        senders = itertools.islice(itertools.cycle(list(holders)), self._round, None)
        lacking = sorted(set(node.workers) - set(holders))
        yield from together(node, [send(self.nodes[next(senders)], id) for id in lacking])

    def _train(self, node: Node) -> Process:
        yield node.compute(self.work_samples(node.id))

    def _reduce(self, node: Node, ring: list[int]) -> Generator[simpy.Event, Any, Tensor | None]:
        """The ring's mean change, weighted by samples; or None, if a message could not be delivered."""
        self._failures, mean = set(), torch.zeros_like(self.task.initial)
        self._losses.clear()
        edges = [self.model_size * chunk // len(ring) for chunk in range(len(ring) + 1)]
        parts = [slice(start, end) for start, end in itertools.pairwise(edges)]
        chunks = (self._circulate(ring[at:] + ring[:at], part, mean) for at, part in enumerate(parts))
        yield from together(node, chunks)
        return None if self._failures else mean

    def _circulate(self, path: list[int], part: slice, mean: Tensor) -> Process:
        """One chunk's way round the ring. Each sum is encoded anew, and the last one is passed on as it is."""
        if part.start == part.stop:
            return
        samples, values, size_bytes = sum(map(self.task.samples, path)), mean[part], 0
        for hop in range(2 * len(path) - 1):
            id = path[hop % len(path)]
            if hop < len(path):
                yield self._trained[id]
                values = values + self._changes[id][part] * (self.task.samples(id) / samples)
                if len(path) > 1:
                    values, size_bytes = self.compress(values, part, feedback=(id, part.start, part.stop))
            if hop == 2 * len(path) - 2 or self._failures:
                break
            following = path[(hop + 1) % len(path)]
            if not (yield from self._deliver(self.nodes[id], following, size_bytes)):
                return
        mean[part] = values

    def _deliver(self, sender: Node, to: int, size_bytes: int) -> Generator[simpy.Event, Any, bool]:
        """The values stay with the process that follows them, so the message carries only their size.

        Once the hop has failed, the chunks that wait on it are withdrawn: each would take as long again to be lost.
        """
        under_way, hop = self._under_way[sender.id], (sender.id, to)
        for _ in range(_SENDS):
            sent = sender.send(None, to, size_bytes=size_bytes, round=self._round)
            under_way.append(sent)
            is_delivered = yield from carry(sender, sent, until=[self.nodes[to].absence()])
            under_way.remove(sent)
            self._losses[sender.id] = 0 if is_delivered else self._losses[sender.id] + 1
            if is_delivered:
                return True
            if hop in self._failures or self._losses[sender.id] >= _SENDS:
                break
        if hop not in self._failures:
            self._failures.add(hop)
            for waiting in under_way:
                waiting.cancel()
        return False

    def _without_culprits(self, ring: list[int]) -> list[int]:
        """Of each failed hop: its sender, if that is absent or could not be reached either; or else its receiver."""
        unreached = {receiver for _, receiver in self._failures}
        culprits = {
            sender if sender in unreached or self.nodes[sender].absence().triggered else receiver
            for sender, receiver in self._failures
        }
        return [id for id in ring if id not in culprits]
