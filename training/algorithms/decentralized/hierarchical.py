"""HierFAVG (Liu, Zhang, Song and Letaief, 2020, Algorithm 1).

Each group runs some rounds of FedAvg around its first worker, and the server then averages the groups' models.
"""

import dataclasses
import functools
import itertools
import math

from torch import Tensor

from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.decentralized import HierarchicalSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.base import Update
from gradwave.training.algorithms.decentralized.base import Decentralized, carry, collect, together


class Hierarchical(Decentralized):
    def __init__(self, own: HierarchicalSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._own = own
        self._groups = own.members(settings.workers.count)
        self._heard: dict[int, set[int]] = {}  # By head: the workers whose updates are in its group's model.

    def rounds(self, node: Node) -> Process:
        weights, heard_s, missed, unused = self.task.initial, 0.0, set[int](), set(node.workers)
        for round in itertools.count(1):
            began_s, self._round, self._heard = node.now_s, round, {}
            yield from together(node, (self._serve(node, group, weights) for group in self._groups))
            messages = yield from collect(node, round)
            updates = []
            for head, message in messages.items():
                samples = sum(map(self.task.samples, self._heard[head]))
                updates.append(dataclasses.replace(self.read_update(message), samples=samples))
                node.use(message)
            if updates:
                weights, heard_s = weights + self._aggregate(updates), node.now_s
            heard = {id for head in messages for id in self._heard[head]}
            received, missed, unused = len(heard), missed | (set(node.workers) - heard), unused - heard
            node.leave_out(unused)
            if missed:
                cause = "they or their group's first worker were absent, or messages were lost or late"
                node.note(f"Some rounds lack {named_nodes(missed)}: {cause}.", topic="groups")
            latency_s = node.now_s - began_s
            node.record(weights, updated=bool(updates), received=received, groups=len(updates), latency_s=latency_s)
            if not updates:
                if node.now_s - heard_s >= self.settings.stop.stall_s:
                    node.finish("stalled", cause="no group was heard for stop.stall_s")
                yield node.sleep(self._own.retry_s)

    def _serve(self, server: Node, group: list[int], weights: Tensor) -> Process:
        """The model goes down to the group's head, and comes back after the local rounds."""
        head, round, own = self.nodes[group[0]], self._round, self._own
        if not (yield from carry(server, self.send_model(server, weights, head.id, round))):
            return
        start = model = (yield from collect(head, round))[server.id].payload
        heard = self._heard[head.id] = set()
        for draw in range((round - 1) * own.local_rounds + 1, round * own.local_rounds + 1):
            deadline_s, updates = own.deadline_s and head.now_s + own.deadline_s, dict[int, Update]()
            arrived: set[int] = set()
            order = sorted(group[1:], key=functools.partial(self._time_to_answer_s, head), reverse=True)
            members = (self._member(head, self.nodes[id], model, draw, deadline_s, arrived) for id in order)
            yield from together(head, [*members, self._head(head, model, draw, deadline_s, updates)])
            for id, message in (yield from collect(head, round)).items():
                if id in arrived:  # Any other was withdrawn in an earlier local round, too late to stop it.
                    updates[id] = self.read_update(message)
                    head.use(message)
            model = model + self._aggregate(updates.values())
            heard.update(updates)
        if heard:
            change = functools.partial(self._change, model, start)
            yield from carry(head, self.send_update(head, change, round))

    def _time_to_answer_s(self, head: Node, id: int) -> tuple[float, float]:
        """From a member's receiving the model, and the upload's part of that.

        The head serves the slowest first (Jackson's rule), so that a round's time does not depend on their numbers.
        """
        upload_s = head.time_to_send_s(self.model_bytes, id)
        return self.nodes[id].time_to_compute_s(self.work_samples(id)) + upload_s, upload_s

    def _head(
        self, head: Node, model: Tensor, draw: int, deadline_s: float | None, updates: dict[int, Update]
    ) -> Process:
        wanted = self.work_samples(head.id)
        if (yield head.compute(wanted, halt_s=deadline_s)) == wanted:
            loss, change = self.local_update(head.id, model, self._round, draw) if self.task.trains else (0.0, model)
            updates[head.id] = Update(change, self.task.samples(head.id), loss)

    def _member(
        self, head: Node, node: Node, model: Tensor, draw: int, deadline_s: float | None, arrived: set[int]
    ) -> Process:
        round, wanted = self._round, self.work_samples(node.id)
        if not (yield from carry(head, self.send_model(head, model, node.id, round), deadline_s)):
            return
        model = (yield from collect(node, round))[head.id].payload
        if (yield node.compute(wanted, halt_s=deadline_s)) == wanted:
            training = functools.partial(self.local_update, node.id, model, round, draw)
            if (yield from carry(node, self.send_update(node, training, round, to=head.id), deadline_s)):
                arrived.add(node.id)

    def _change(self, model: Tensor, start: Tensor) -> tuple[float, Tensor]:
        return math.nan, self.task.layout.difference(model, start)
