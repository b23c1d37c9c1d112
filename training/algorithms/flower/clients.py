"""The ClientApp on each worker: its context, its calls, and the time that they take."""

import collections
import functools
import traceback
from collections.abc import Generator
from typing import Any

from flwr.app import Context, Message, RecordDict

from gradwave.harness.devices.work import Work, dense_work
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.settings.algorithms.flower import FlowerSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.fingerprint import users_traceback
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.grid import node_id_of
from gradwave.training.algorithms.flower.isolation.clocks import CallTime
from gradwave.training.algorithms.flower.isolation.surroundings import Surroundings
from gradwave.training.algorithms.flower.learner import AppLearner
from gradwave.training.algorithms.flower.metrics import examples_in, metrics_of, parameters_in
from gradwave.training.algorithms.flower.superlink import Request, SuperLink
from gradwave.training.hardware.counting import Count, Counter

_TRIES = 3
"""An app that fails so often on every worker, and has never trained, is taken for broken."""


class Clients:
    def __init__(
        self,
        own: FlowerSettings,
        run_config: dict[str, Any],
        link: SuperLink,
        surroundings: Surroundings,
        learner: AppLearner,
        counter: Counter,
        most_rounds: int | None,
    ) -> None:
        self._own, self._run_config = own, run_config
        self._link, self._surroundings, self._learner = link, surroundings, learner
        self._counter = counter
        self._states: dict[int, RecordDict] = {}
        self._succeeded: set[str] = set()
        self._errors: dict[str, Exception] = {}
        """By stage, the first that the ClientApp raised."""
        self._raised_in_training: collections.Counter[int] = collections.Counter()
        self._tries = min(_TRIES, most_rounds or _TRIES)
        self._shown: set[tuple[type, str]] = set()

    def serve(self, node: Node) -> Process:
        yield from self._link.serve(node, functools.partial(self._answer, node))

    def fatal_error(self) -> Exception | None:
        """The ClientApp's first error, if it has never trained without one, or never answered anything."""
        if "train" in self._errors:
            return None if "train" in self._succeeded else self._errors["train"]
        return None if self._succeeded else next(iter(self._errors.values()), None)

    def _answer(self, node: Node, request: Request) -> Generator[Any, Any, Message]:
        time = CallTime()
        reply, count = self._call(node, request, time)
        samples, work = self._work_of(node, request, reply, count)
        idle_s = time.slept_s
        if time.read_s > idle_s:
            idle_s = max(idle_s, time.read_s - node.time_to_compute_s(samples, work=work))
        if idle_s:
            yield node.sleep(idle_s)
        if samples or work:
            yield node.compute(samples, work=work)
        return reply

    def _call(self, node: Node, request: Request, time: CallTime) -> tuple[Message, Count | None]:
        """As in Flower's simulation, a call that fails leaves the client's state as it was."""
        context, count = self._context(node), None
        try:
            with (
                self._surroundings.client(node.id, request.round, time) as app,
                self._counter.counting(request.instruction.metadata.message_type, request.round) as counted,
            ):
                self._surroundings.count = count = counted
                time.worked_s = lambda: node.time_to_compute_s(counted.samples, work=counted.work)
                reply = app(internals.copy_of(request.instruction), context)
            if not isinstance(reply, Message) or not reply.metadata.reply_to_message_id:
                raise TypeError(f"the ClientApp returned {reply!r:.100}, not a Message with reply_to")
        except InputError:
            raise
        except Exception as error:
            self._report(node, request, error)
            return internals.raised_reply(request.instruction, error), count
        if reply.has_content():
            self._succeeded.add(request.stage)
        if context.run_config != self._run_config:
            self._learner.failed.add(node.id)
            node.note(
                "The ClientApp changed context.run_config, so the strategy got an error, as in Flower. "
                "Keep such values in context.state."
            )
            return internals.changed_config_reply(request.instruction), count
        if context.state or node.id in self._states:
            self._states[node.id] = context.state
        if not reply.has_content():
            self._learner.failed.add(node.id)
        return internals.copy_of(reply), count

    def _context(self, node: Node) -> Context:
        own = {
            key: value[node.id - 1] if isinstance(value, list) else value
            for key, value in self._own.node_config.items()
        }
        node_config = {"partition-id": node.id - 1, "num-partitions": len(node.workers)} | own
        state = internals.copy_of_state(self._states[node.id]) if node.id in self._states else RecordDict()
        return Context(internals.RUN_ID, node_id_of(node.id), node_config, state, dict(self._run_config))

    def _work_of(self, node: Node, request: Request, reply: Message, count: Count | None) -> tuple[float, Work]:
        """What the call has done, or else what the client says that it has."""
        metrics, prices_work = metrics_of(reply), self._counter.counts_work
        reported, is_training = examples_in(metrics, self._own.examples_metric), request.asks_for_update
        if is_training and reported is not None:
            self._learner.examples[node.id] = reported
        samples, work = (count.samples, count.work) if count else (0, Work())
        if count and prices_work and count.uncounted:
            raise InputError(
                f"workers.hardware: the work of {', '.join(count.uncounted)} in the ClientApp cannot be counted; "
                "set workers.sample_time_s"
            )
        self._learner.is_timed |= request.stage == "train" and bool(samples or work or reported is not None)
        key = self._own.examples_metric
        if key and not prices_work and reported is not None:
            return reported, Work()
        if samples or work:
            return samples, work
        if reported:
            parameters = parameters_in(request.instruction) or parameters_in(reply)
            basis = ", as for a dense model" if prices_work else ""
            remedies = [] if key else ["report those of all epochs under a key that algorithm.examples_metric names"]
            remedies += ["set workers.sample_time_s to what you have measured"] * prices_work
            remedy = f" To be exact, {', and '.join(remedies)}." if remedies else ""
            node.note(
                f"A client ran no torch model, so it was charged for the {key or 'num-examples'} that it reported"
                f"{basis}.{remedy}"
            )
            return reported, dense_work(parameters, reported, trains=request.stage == "train")
        return 0, Work()

    def _report(self, node: Node, request: Request, error: Exception) -> None:
        """As in Flower, the strategy gets an error reply and the run goes on, unless no client can train at all."""
        self._errors.setdefault(request.stage, error)
        self._learner.failed.add(node.id)
        if request.stage == "train":
            raised = self._raised_in_training
            raised[node.id] += 1
            is_broken = len(raised) == len(node.workers) and min(raised.values()) >= self._tries
            if is_broken and (fatal := self.fatal_error()):
                raise fatal
        kind = type(error), request.stage
        if kind not in self._shown:
            self._shown.add(kind)
            print(f"The ClientApp failed on worker {node.id} in round {request.round}:\n{users_traceback(error)}")
            summary = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
            node.note(f"The ClientApp failed on a {request.stage} message, and the strategy got an error: {summary}")
