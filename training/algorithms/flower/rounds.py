"""From an app's messages and metrics to rows of the `rounds` table.

A round is one training exchange and the evaluation after it. So it is over when the next one begins, or the app ends.

In split learning the server asks for activations in queries, and sends gradients in training messages, to which no
update comes back. There a round begins with the queries, and is over when the clients have applied the gradients.
"""

from collections import deque
from dataclasses import dataclass, field

from flwr.app import ArrayRecord, Message

from gradwave.harness.kernel import messages
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.support.naming import named_nodes
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.internals import Findings, Model
from gradwave.training.algorithms.flower.learner import AppLearner, Outcome
from gradwave.training.algorithms.flower.metrics import Metrics, weight_bytes
from gradwave.training.algorithms.flower.superlink import Request, stage_of


@dataclass
class _Round:
    """
    Attributes:
        updates: Those that the app has taken.
        activations: Its queries' replies that held arrays, before it sent a training message.
        unhandled: Its training messages with which their clients have not finished.
    """

    number: int
    began_s: float
    group: str = ""
    has_listened: bool = False
    sampled: set[int] = field(default_factory=set)
    updates: list[messages.Message] = field(default_factory=list)
    activations: list[messages.Message] = field(default_factory=list)
    unhandled: set[str] = field(default_factory=set)
    evaluated: Model | None = None
    outcome: Outcome = field(default_factory=Outcome)
    columns: Row = field(default_factory=dict)


class Rounds:
    def __init__(self, node: Node, findings: Findings, metrics: Metrics, learner: AppLearner) -> None:
        self._node, self._findings, self._metrics, self._learner = node, findings, metrics, learner
        self._round = _Round(0, 0.0)
        self._ending: deque[_Round] = deque()
        self._recorded_s = 0.0
        self._model: Model | None = None
        self._opening_queries: set[str] = set()
        self._may_be_split = True
        self._answered: set[int] = set()
        self._asked: set[int] = set()
        self._used: set[int] = set()

    @property
    def current(self) -> int:
        return max(1, self._round.number)

    @property
    def has_begun(self) -> bool:
        """Whether the next training message could end a round, or what comes before the first."""
        return bool(self._round.sampled) or not self._round.number

    @property
    def are_all_recorded(self) -> bool:
        return not self._ending

    @property
    def _is_split(self) -> bool:
        return self._may_be_split and bool(self._round.activations) and not self._findings.has_strategy

    def is_ended_by(self, message: Message) -> bool:
        """Whether the message begins a round. What comes before the first is treated as round 0."""
        round, metadata = self._round, message.metadata
        if stage_of(message) != "train":
            return bool(round.sampled) and self._is_split and metadata.message_type in self._opening_queries
        if not round.sampled:
            return not round.number
        if self._findings.groups_by_round and metadata.group_id:
            return metadata.group_id != round.group
        return round.has_listened

    def note_sending(self, request: Request) -> None:
        round, message = self._round, request.instruction
        if request.stage == "train":
            round.group, round.has_listened = message.metadata.group_id, round.has_listened and bool(round.sampled)
            round.sampled.add(request.worker)
            round.unhandled.add(request.id)
        elif request.stage == "query" and not round.number:
            self._opening_queries.add(message.metadata.message_type)
        elif request.stage == "evaluate" and not self._findings.has_strategy and message.has_content():
            records = [record for record in message.content.values() if isinstance(record, ArrayRecord)]
            round.evaluated = internals.model_of(records[0]) if len(records) == 1 else None
        if request.stage != "train" and not round.columns and round.updates and self._is_updated(self._latest_model()):
            round.columns["updated"] = True  # So that the updates count as used now, and not after the evaluation.
            self._use(round.updates)

    def note_listening(self) -> None:
        self._round.has_listened = True

    def note_reply(self, request: Request) -> None:
        round, arrival, reply = self._round, request.arrival, request.reply
        if not (arrival and reply and reply.has_content()):
            return
        if request.asks_for_update:
            self._answered.add(request.worker)
        if arrival.purpose == "update":
            round.updates.append(arrival)
            self._may_be_split = False
        elif request.stage == "query" and not round.sampled and weight_bytes(reply):
            round.activations.append(arrival)
        self._metrics.note_reply(request.stage, reply)

    def note_handled(self, request: Request) -> None:
        for round in (*self._ending, self._round):
            round.unhandled.discard(request.id)
        if self._ending:
            self._record_ended()
            self._node.wake()

    def end(self, is_last: bool = False) -> Process:
        """Record the round, at which a `[stop]` limit may end the run, and begin the next.

        It is a process, though it takes no time, so that the end of the run does not pass through the app's code.
        """
        node, round, metrics = self._node, self._round, self._metrics.take_new()
        loss, accuracy = self._metrics.measures(metrics)
        model, is_split = self._latest_model(), self._is_split
        if round.number or is_last:
            chosen = {f"{name}_metric": key for name, key in self._metrics.chosen.items() if key}
            node.summarize(**metrics | chosen)
        if not round.number:
            node.summarize(initial_loss=loss)
        elif round.sampled:
            updates, is_updated = (round.activations, True) if is_split else (round.updates, self._is_updated(model))
            if is_updated:
                self._use(updates)
            if not is_split:
                round.unhandled.clear()
            elif round.number == 1:
                round.began_s = 0.0
            received = len({update.src for update in updates})
            round.outcome = Outcome(model, loss, accuracy)
            round.columns = {"updated": is_updated, "received": received, "sampled": len(round.sampled), **metrics}
            self._asked |= round.sampled
            self._ending.append(round)
        self._learner.notes = [*self._metrics.notes(), *self._notes(model, is_split)]
        self._model, self._round = model, _Round(round.number + 1, node.now_s)
        if not round.number:
            self._round.activations = round.activations
        self._record_ended()
        yield from ()

    def _notes(self, model: Model | None, is_split: bool) -> list[str]:
        notes = []
        if self._answered and not self._learner.is_timed:
            notes.append(
                "No client ran a torch model or reported its examples, so training took no time. "
                "Report them in a MetricRecord, as num-examples or under the key that algorithm.examples_metric names."
            )
        if self._used and not model and self._round.sampled:
            remedy = "Let the app save it to a file, which is kept with the results."
            notes.append(f"No weights are stored, since the app keeps its last model to itself. {remedy}")
        if silent := not is_split and self._asked - self._used - self._answered - self._learner.failed:
            notes.append(
                f"The app stopped waiting before any reply came from {named_nodes(silent)}. "
                "Unless they are absent or out of range, raise its timeout or TTL."
            )
        return notes

    def _use(self, updates: list[messages.Message]) -> None:
        for update in updates:
            self._node.use(update)
            self._used.add(update.src)

    def _record_ended(self) -> None:
        while self._ending and not self._ending[0].unhandled:
            round, now_s = self._ending.popleft(), self._node.now_s
            latency_s, self._recorded_s = now_s - max(round.began_s, self._recorded_s), now_s
            self._node.record(round.outcome, latency_s=latency_s, **round.columns)

    def _latest_model(self) -> Model | None:
        return self._findings.model() if self._findings.has_strategy else self._round.evaluated

    def _is_updated(self, model: Model | None) -> bool:
        """A strategy that has aggregated makes new bytes, whatever their values."""
        if not (model and self._findings.has_strategy):
            return bool(self._round.updates) and not self._findings.shows_every_step
        old = self._model or {}
        return any(name not in old or old[name][1] is not content for name, (_, content) in model.items())
