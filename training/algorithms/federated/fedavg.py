"""Federated averaging (McMahan et al., 2017, Algorithm 1), with an optional deadline for each round.

FedProx (Li et al., 2020, Algorithm 2) is the same with a proximal term and a limit on the workers' time.
"""

import functools
import itertools
import math
from dataclasses import dataclass, field

from gradwave.harness.devices.speeds import build_devices
from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.settings.algorithms.federated import FedAvgSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.references import Reference
from gradwave.training.algorithms.federated.base import Federated, Received
from gradwave.training.algorithms.federated.selection.seen import Candidate
from gradwave.training.algorithms.federated.selection.selector import Report, Selector


@dataclass
class _Round:
    """One round, as the server and its workers know it.

    Attributes:
        awaited: The sampled workers whose update has neither arrived nor been lost.
        dropouts: Those that left before their update had arrived.
    """

    number: int
    server: Node
    began_s: float
    deadline_s: float | None
    work_until_s: float | None
    awaited: set[int]
    sent: list[Sent] = field(default_factory=list)
    reports: dict[int, Report] = field(default_factory=dict)
    uploads: dict[int, Sent] = field(default_factory=dict)
    dropouts: set[int] = field(default_factory=set)


class FedAvg(Federated):
    _round: _Round
    _is_deserted = True

    def __init__(self, own: FedAvgSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._own = own
        # A profile's speed changes from round to round, so such a worker has none to declare.
        devices, is_steady = build_devices(settings, seeds, self.workloads)[1:], settings.workers.profile is None
        workers = [
            Candidate(worker, self.task.samples(worker), device.time_s(self.work_samples(worker)) if is_steady else 0.0)
            for worker, device in enumerate(devices, 1)
        ]
        is_instant = settings.network.can("instant downlink")
        sizes = 0 if is_instant else self._model_compressor.size_bytes(), self._update_compressor.size_bytes()
        self._selector = Selector(own, workers, sizes, seeds)
        self._wants_losses = self._selector.wants_losses

    def server(self, node: Node) -> Process:
        own, work_s = self._own, getattr(self._own, "work_s", None)
        node.on_presence(functools.partial(self._on_presence, node))
        for number in itertools.count(1):
            while not node.present:
                self._is_deserted = True
                yield node.recv()
            self._is_deserted = False
            began_s, sampled = node.now_s, self._selector.select(node, number)
            deadline_s = own.deadline_s and began_s + own.deadline_s
            round = self._round = _Round(number, node, began_s, deadline_s, work_s and began_s + work_s, set(sampled))
            self._follow(round, self._send_weights(node, sampled, number))
            if self._air:
                self._air.call(node, number, sampled, deadline_s)

            arrived: dict[int, Message] = {}
            while round.awaited and (message := (yield node.recv(deadline_s))) is not None:
                if message.round == number and message.src not in round.dropouts:
                    self._note_arrival(node)
                    round.awaited.remove(message.src)
                    arrived[message.src] = message
                    round.reports[message.src].arrived_s = node.now_s - began_s
            for sent in round.sent:
                sent.cancel()

            if arrived:
                losses = self._step(Received(message, self._weights) for message in arrived.values())
                for worker, own_losses in losses.items():
                    round.reports[worker].loss, round.reports[worker].rms_loss = own_losses
            self._selector.learn(number, sampled, {worker: round.reports[worker] for worker in arrived})
            for worker in arrived:
                node.use(arrived[worker])
            columns: Row = {"sampled": len(sampled), "latency_s": node.now_s - began_s}
            if self.settings.workers.absences:
                columns["dropouts"] = len(round.dropouts)
            node.record(self._weights, updated=bool(arrived), received=len(arrived), **columns)
            if not sampled or (not arrived and deadline_s is None):
                yield node.sleep(own.retry_s)

    def ask_again(self, round: int) -> None:
        """Show the selection the state in which the run has ended."""
        if isinstance(self._own.selection, Reference) and hasattr(self, "_round"):
            self._selector.select(self._round.server, round)

    def worker(self, node: Node) -> Process:
        while True:
            yield from self._work(node, (yield node.recv()))  # In a frame of its own, which lets go of the model.

    def _work(self, node: Node, model: Message) -> Process:
        round, wanted = self._round, self.work_samples(node.id)
        if model.round != round.number or node.id in round.dropouts:
            return
        received_s = node.now_s - round.began_s
        halt_s = min(round.work_until_s or round.deadline_s or math.inf, node.present_until_s)
        done = yield node.compute(wanted, halt_s)
        if node.id in round.dropouts:
            return
        if done == wanted or (done and round.work_until_s):
            trained_s = node.now_s - round.began_s
            round.reports[node.id] = Report(received_s, trained_s, (trained_s - received_s) * wanted / done)
            upload = round.uploads[node.id] = self._upload(node, model, model.round, max_samples=done)
            self._follow(round, upload, node.id)
        elif round.deadline_s is None and halt_s < node.present_until_s:
            self._give_up(round, node.id)

    def _on_presence(self, server: Node, worker: int, is_present: bool) -> None:
        if self._is_deserted:
            server.wake()
            return
        round = self._round
        upload = round.uploads.get(worker)
        if not is_present and worker in round.awaited and (upload is None or upload.pending):
            round.dropouts.add(worker)
            if upload:
                upload.cancel()
            if round.deadline_s is None:
                self._give_up(round, worker)
            elif self._air:
                self._air.call(server, round.number, round.awaited - round.dropouts, round.deadline_s)

    def _follow(self, round: _Round, sent: Sent, sender: int | None = None) -> None:
        def follow() -> Process:
            yield sent.done()
            for receiver in sent.lost:
                if (sender or receiver) in round.dropouts:
                    continue
                self._note_loss(round.server, sender or receiver)
                if round.deadline_s is None:
                    self._give_up(round, sender or receiver)

        round.sent.append(sent)
        round.server.spawn(follow())

    def _give_up(self, round: _Round, worker: int) -> None:
        """With no deadline, a round would wait for ever for an update that cannot come."""
        round.awaited.discard(worker)
        if round is self._round and self._air:
            self._air.call(round.server, round.number, round.awaited, round.deadline_s)
        if round is self._round and not round.awaited:
            round.server.wake()
