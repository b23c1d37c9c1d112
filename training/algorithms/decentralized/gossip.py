"""Decentralized SGD (Lian et al., 2017): train locally, exchange models with the neighbours, and mix.

With a codec it is CHOCO-SGD (Koloskova, Stich and Jaggi, 2019, Algorithm 2): the neighbours keep a copy of each
worker's model, and the worker sends them its compressed difference from that copy.
"""

import itertools

from torch import Tensor

from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.decentralized import GossipSettings
from gradwave.harness.settings.algorithms.graphs import Graph, components, graph_of
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.decentralized.base import Decentralized, carry, collect, together


class Gossip(Decentralized):
    def __init__(self, own: GossipSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._own = own
        self._compresses = settings.messages.codec != "none"
        self._models = dict.fromkeys(range(1, settings.workers.count + 1), self.task.initial)
        self._copies = dict(self._models)
        self._updates: dict[int, tuple[float, Tensor]] = {}
        self._behind: set[tuple[int, int]] = set()  # Senders, each with a neighbour whose copy is out of date.

    def rounds(self, node: Node) -> Process:
        graph = self._graph = self._find_graph(node)
        unused = {id for id in graph if graph[id]}
        for round in itertools.count(1):
            began_s, self._senders = node.now_s, set[int]()
            deadline_s = self._own.deadline_s and began_s + self._own.deadline_s
            if self.task.trains and deadline_s is None:  # All will finish, so they can train together.
                self._updates = dict(zip(self._models, self.local_updates(self._models, round), strict=True))
            yield from together(node, (self._work(worker, round, deadline_s) for worker in self.nodes.values()))
            received = 0
            for worker in self.nodes.values():
                messages = yield from collect(worker, round)
                self._mix(worker.id, {src: message.payload for src, message in messages.items()})
                self._behind.difference_update((src, worker.id) for src in messages)
                for message in messages.values():
                    worker.use(message)
                received += len(messages)
                unused.difference_update(messages)
            node.leave_out(unused)
            expected = sum(map(len, graph.values()))
            if received < expected:
                node.note("Some models were lost or late (received is below expected). Workers mixed those that came.")
            columns = {"received": received, "expected": expected, "latency_s": node.now_s - began_s}
            self.record_models(node, self._models.values(), updated=bool(self._senders), **columns)
            if expected and not received and deadline_s is None:
                yield node.sleep(self._own.retry_s)

    def _work(self, node: Node, round: int, deadline_s: float | None) -> Process:
        id, wanted = node.id, self.work_samples(node.id)
        if (yield node.compute(wanted, halt_s=deadline_s)) < wanted:
            return
        self._senders.add(id)
        if self.task.trains:
            model = self._models[id]
            _, change = self._updates.pop(id) if self._updates else self.local_update(id, model, round)
            self._models[id] = model + change
        size_bytes, whole = self.model_bytes, []
        if self._compresses:
            change, size_bytes = self.compress(self.task.layout.difference(self._models[id], self._copies[id]))
            self._copies[id] = self._copies[id] + change
            whole = [other for other in self._graph[id] if (id, other) in self._behind]
            self._behind |= {(id, other) for other in self._graph[id]}
        else:
            self._copies[id] = self._models[id]
        # Either message leaves its receivers with the sender's copy, so that is the payload of both.
        sending = [
            node.send(self._copies[id], to, size_bytes=size, round=round, broadcast=self._own.broadcast)
            for to, size in ((sorted({*self._graph[id]} - {*whole}), size_bytes), (whole, self.model_bytes))
            if to
        ]
        for sent in sending:
            yield from carry(node, sent, deadline_s)

    def _mix(self, id: int, copies: dict[int, Tensor]) -> None:
        """Metropolis weights. That of a neighbour whose model did not come stays with the worker's own."""
        own, mixed = self._copies[id] if id in self._senders else self._models[id], self._models[id].clone()
        for other, copy in copies.items():
            weight = 1 / (1 + max(len(self._graph[id]), len(self._graph[other])))
            mixed.add_(self.task.layout.difference(copy, own), alpha=weight * (self._own.consensus_step or 1))
        self._models[id] = mixed
        if not self._compresses:
            self._copies[id] = mixed  # Lets go of the model before mixing.

    def _find_graph(self, node: Node) -> Graph:
        shape: str | list[tuple[int, int]] | list[list[int]] = self._own.graph
        if shape == "range":
            reach = {id: set(worker.neighbours) for id, worker in self.nodes.items()}
            shape = [(id, other) for id in reach for other in reach[id] if id < other and id in reach[other]]
        graph = graph_of(shape, len(self.nodes))
        reach = {id: set(worker.reachable(graph[id])) for id, worker in self.nodes.items()}
        if len(parts := components(graph)) > 1:
            apart = named_nodes(sorted(itertools.chain(*parts[1:])))
            node.note(
                f"The graph is not connected: it has {len(parts)} parts, which cannot agree on one model. Cut off from "
                f"the largest: {apart}. Bring the workers closer together, or raise their transmit power."
            )
        if far := [(id, other) for id in graph for other in graph[id] if other not in reach[id]]:
            node.note(
                f"Worker {far[0][0]} cannot reach its neighbour {far[0][1]}; in all, {len(far)} of the graph's "
                'directed edges are out of reach. Use algorithm.graph = "range".'
            )
        return graph
