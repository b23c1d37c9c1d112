"""The loop of FedAsync and FedBuff: whenever a worker reports, an idle one is sent the newest model."""

import itertools

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.federated import AsynchronousSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.federated.base import Federated, Received
from gradwave.training.execution.values import Value


class Asynchronous(Federated):
    """A round is one step of the server. A message's `round` is the step that a fresh update would enter."""

    arrivals_per_step = 1

    def __init__(self, own: AsynchronousSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._pace = own
        self._round = 1
        self._idle = list(range(1, settings.workers.count + 1))
        self._bases: dict[int, Value] = {}  # Of the workers at work.
        self._draws = seeds.generator("sampling")

    def server(self, node: Node) -> Process:
        self._server, pace = node, self._pace
        arrivals: list[Received] = []
        dropped = 0
        while True:
            self._hand_out()
            message = yield node.recv()
            self._note_arrival(node)
            base, staleness = self._bases.pop(message.src), self._round - message.round
            self._idle.append(message.src)
            node.describe(message, staleness=staleness)
            if pace.max_staleness is not None and staleness > pace.max_staleness:
                dropped += 1
                continue
            arrivals.append(Received(message, base, (1 + staleness) ** -pace.staleness_exponent))
            if len(arrivals) == self.arrivals_per_step:
                self._step(arrivals, at_work=self._bases)
                for arrival in arrivals:
                    node.use(arrival.message)
                mean_staleness = sum(self._round - arrival.message.round for arrival in arrivals) / len(arrivals)
                self._round += 1
                node.record(self._weights, received=len(arrivals), staleness=mean_staleness, dropped=dropped)
                arrivals, dropped = [], 0

    def worker(self, node: Node) -> Process:
        for job in itertools.count(1):
            yield from self._work(node, (yield node.recv()), job)  # In a frame of its own, which lets go of the model.

    def _work(self, node: Node, model: Message, job: int) -> Process:
        yield node.compute(self.work_samples(node.id))
        node.spawn(self._follow(self._upload(node, model, draw=job), node.id))

    def _hand_out(self) -> None:
        """All that start at one time share a message, which a broadcast downlink sends once."""
        free = (self._pace.concurrency or len(self._server.workers)) - len(self._bases)
        chosen = [self._idle.pop(self._draws.integers(len(self._idle))) for _ in range(min(free, len(self._idle)))]
        if chosen:
            self._bases |= dict.fromkeys(chosen, self._weights)
            self._server.spawn(self._follow(self._send_weights(self._server, sorted(chosen), self._round)))

    def _follow(self, sent: Sent, sender: int | None = None) -> Process:
        """A worker whose message is lost gives up its place, and can be chosen again after a pause."""
        yield sent.done()
        if sent.lost:
            workers = [sender] if sender else list(sent.lost)
            for worker in workers:
                del self._bases[worker]
                self._note_loss(self._server, worker)
            self._hand_out()
            yield self._server.sleep(self._pace.retry_s)
            self._idle += workers
            self._hand_out()
