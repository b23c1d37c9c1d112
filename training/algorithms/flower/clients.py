"""The ClientApp on each worker, with its own context."""

import traceback
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.flower import FlowerSettings
from gradwave.harness.usercode.fingerprint import users_traceback
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.grid import node_id_of
from gradwave.training.algorithms.flower.learner import AppLearner
from gradwave.training.algorithms.flower.metrics import examples_in, metrics_of
from gradwave.training.algorithms.flower.superlink import Request, SuperLink
from gradwave.training.algorithms.flower.surroundings import Surroundings
from gradwave.training.hardware.counting import Counter


class Clients:
    def __init__(
        self,
        app: ClientApp,
        own: FlowerSettings,
        run_config: dict[str, Any],
        link: SuperLink,
        surroundings: Surroundings,
        learner: AppLearner,
    ) -> None:
        self._app, self._own, self._run_config = app, own, run_config
        self._link, self._surroundings, self._learner = link, surroundings, learner
        self._counter = Counter()
        self._succeeded: set[str] = set()
        self._errors: dict[str, Exception] = {}
        """By stage, the first that the ClientApp raised."""
        self._failed: set[int] = set()
        self._shown: set[tuple[type, str]] = set()

    def serve(self, node: Node) -> Process:
        own = {
            key: value[node.id - 1] if isinstance(value, list) else value
            for key, value in self._own.node_config.items()
        }
        node_config = {"partition-id": node.id - 1, "num-partitions": len(node.workers)} | own
        context = Context(internals.RUN_ID, node_id_of(node.id), node_config, RecordDict(), dict(self._run_config))
        while True:
            # In a frame of its own, which lets go of the model.
            yield from self._answer(node, (yield node.recv()).payload, context)

    def fatal_error(self) -> Exception | None:
        """The ClientApp's first error, if it has never trained without one, or never answered anything."""
        if "train" in self._errors:
            return None if "train" in self._succeeded else self._errors["train"]
        return None if self._succeeded else next(iter(self._errors.values()), None)

    def _answer(self, node: Node, request: Request, context: Context) -> Process:
        if request.ended:
            return
        slept_s = self._surroundings.enter_client(node.id, request.round)
        try:
            with self._counter.counting(request.stage) as count:
                reply = self._app(internals.copy_of(request.instruction), context)
            if not isinstance(reply, Message) or not reply.metadata.reply_to_message_id:
                raise TypeError(f"the ClientApp returned {reply!r:.100}, not a Message with reply_to")
            reply = internals.copy_of(reply)
        except Exception as error:
            self._report(node, request, error)
            reply = internals.raised_reply(request.instruction, error)
        examples = examples_in(metrics_of(reply), self._own.examples_metric)
        if reply.has_content():
            self._succeeded.add(request.stage)
        if request.stage == "train" and examples is not None:
            self._learner.examples[node.id] = examples
        if sum(slept_s):
            yield node.sleep(sum(slept_s))
        if examples:
            yield node.compute(examples, work=count.work)
        yield from self._link.answer(node, request, reply)

    def _report(self, node: Node, request: Request, error: Exception) -> None:
        """As in Flower, the strategy gets an error reply and the run goes on, unless no client can train at all."""
        self._errors.setdefault(request.stage, error)
        if request.stage == "train":
            self._failed.add(node.id)
            if len(self._failed) == len(node.workers) and (fatal := self.fatal_error()):
                raise fatal
        kind = type(error), request.stage
        if kind not in self._shown:
            self._shown.add(kind)
            print(f"The ClientApp failed on worker {node.id} in round {request.round}:\n{users_traceback(error)}")
            summary = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
            node.note(f"The ClientApp failed on a {request.stage} message, and the strategy got an error: {summary}")
