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

_MOST_DROPOUTS = 100
"""For each worker, on average, with no update in between. Then the run is stalled."""


class Asynchronous(Federated):
    """A round is one step of the server. A message's `round` is the step that a fresh update would enter."""

    arrivals_per_step = 1

    def __init__(self, own: AsynchronousSettings, settings: RunSettings, seeds: Seeds) -> None:
        super().__init__(own, settings, seeds)
        self._pace = own
        self._round = 1
        self._idle = list(range(1, settings.workers.count + 1))
        self._bases: dict[int, Value] = {}  # Of the workers at work.
        self._jobs: dict[int, Sent] = {}  # The last message to or from each of those.
        self._unbegun: dict[int, int] = {}  # The round of a model that its worker has not begun on.
        self._away: set[int] = set()  # Idle, but absent.
        self._dropouts = 0  # Since an update last arrived.
        self._draws = seeds.generator("sampling")

    def server(self, node: Node) -> Process:
        self._server, pace = node, self._pace
        arrivals: list[Received] = []
        dropped = 0
        for worker in set(node.workers).difference(node.present):
            self._on_presence(worker, False)
        node.on_presence(self._on_presence)
        while True:
            self._hand_out()
            message = yield node.recv()
            if not self._has_reported(message.src):
                continue  # It was already on the air when its worker dropped out.
            self._note_arrival(node)
            self._dropouts = 0
            del self._jobs[message.src]
            base, staleness = self._bases.pop(message.src), self._round - message.round
            self._rest([message.src])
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
        if self._unbegun.get(node.id) != model.round:
            return  # It was sent before the worker dropped out.
        download, wanted = self._jobs[node.id], self.work_samples(node.id)
        del self._unbegun[node.id]
        done = yield node.compute(wanted, node.present_until_s)
        if done == wanted and self._jobs.get(node.id) is download:
            upload = self._jobs[node.id] = self._upload(node, model, draw=job)
            node.spawn(self._follow(upload, node.id))

    def _has_reported(self, worker: int) -> bool:
        last = self._jobs.get(worker)
        return last is not None and last.src == worker and not last.pending and not last.lost

    def _on_presence(self, worker: int, is_present: bool) -> None:
        """A worker that leaves gives up its place and its work."""
        if is_present:
            if worker in self._away:
                self._away.remove(worker)
                self._idle.append(worker)
                self._hand_out()
        elif worker in self._idle:
            self._idle.remove(worker)
            self._away.add(worker)
        elif worker in self._jobs and not self._has_reported(worker):
            if (last := self._relieve(worker)).src == worker:
                last.cancel()
            self._away.add(worker)
            self._dropouts += 1
            if self._dropouts > _MOST_DROPOUTS * len(self._server.workers):
                cause = "workers always leave before their update has arrived; see workers.absences"
                self._server.finish("stalled", cause=cause)
            self._hand_out()

    def _relieve(self, worker: int) -> Sent:
        del self._bases[worker]
        self._unbegun.pop(worker, None)
        return self._jobs.pop(worker)

    def _rest(self, workers: list[int]) -> None:
        for worker in workers:
            (self._idle.append if self._server.is_present(worker) else self._away.add)(worker)

    def _hand_out(self) -> None:
        """All that start at one time share a message, which a broadcast downlink sends once."""
        free = (self._pace.concurrency or len(self._server.workers)) - len(self._bases)
        chosen = [self._idle.pop(self._draws.integers(len(self._idle))) for _ in range(min(free, len(self._idle)))]
        if chosen:
            self._bases |= dict.fromkeys(chosen, self._weights)
            sent = self._send_weights(self._server, sorted(chosen), self._round)
            self._jobs |= dict.fromkeys(chosen, sent)
            self._unbegun |= dict.fromkeys(chosen, self._round)
            self._server.spawn(self._follow(sent))

    def _follow(self, sent: Sent, sender: int | None = None) -> Process:
        """A worker whose message is lost gives up its place, and can be chosen again after a pause."""
        yield sent.done()
        if workers := [
            worker for worker in ([sender] if sender and sent.lost else sent.lost) if self._jobs.get(worker) is sent
        ]:
            for worker in workers:
                self._relieve(worker)
                self._note_loss(self._server, worker)
            self._hand_out()
            yield self._server.sleep(self._pace.retry_s)
            self._rest(workers)
            self._hand_out()
