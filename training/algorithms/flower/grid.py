"""The `Grid` that a ServerApp is given. Where Flower's would block, this one pauses the app while the run goes on."""

import functools
import math
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.pausing import Pause, pausable
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.rounds import Rounds
from gradwave.training.algorithms.flower.superlink import SuperLink

POLL_S = 0.1
"""The longest that a pull waits when it is repeated without a sleep. Flower's simulation polls at this interval."""
MOST_IDLE_LOOKS = 100
"""An app that looks for clients and sleeps so many times, and sends nothing, waits for more than there are."""
LONGEST_WAIT_S = 86_400
"""For absent clients, while the app sends nothing. It is as long as Flower's older style waits."""


def node_id_of(worker: int) -> int:
    return internals.SERVER_NODE_ID + worker


class SimulatedGrid(Grid):
    """
    Attributes:
        pause: Takes a process, and returns when the run has been through it. None while the app is not running.
        refusal: Why the app cannot run here. It is kept, since the app may catch the error.
    """

    def __init__(self, node: Node, link: SuperLink, rounds: Rounds) -> None:
        self.pause: Pause | None = None
        self.refusal: InputError | None = None
        self._node, self._link, self._rounds = node, link, rounds
        self._workers = {node_id_of(worker): worker for worker in node.workers}
        self._run = internals.Run.create_empty(internals.RUN_ID)
        self._thread = threading.get_ident()
        self._let_others_send: Pause | None = None
        self._polled_s = 0.0
        self._polled: set[tuple[str, ...]] = set()
        self._has_looked = False
        self._idle_looks = 0
        self._waited_s = 0.0
        self._listed = list(map(node_id_of, node.present))

    @property
    def run(self) -> internals.Run:
        return self._run

    def set_run(self, run: internals.Run) -> None:
        self._run = run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        if self.pause is None:  # This ends the thread in which the older style looks for new nodes.
            raise internals.RunNotRunningException
        if threading.get_ident() == self._thread:  # That thread runs at any time, so it must see no change first.
            self._has_looked, self._listed = True, list(map(node_id_of, self._node.present))
        return list(self._listed)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        self._check_thread()
        ids = []
        for message in messages:
            metadata = message.metadata
            if metadata.reply_to_message_id or not metadata.ttl > 0:
                raise ValueError(f"Invalid message, which is a reply or has no positive TTL: {metadata}")
            if metadata.dst_node_id not in self._workers:
                self._node.note(f"The app sent to node {metadata.dst_node_id}, which does not exist. It was ignored.")
                continue
            if self._rounds.is_ended_by(message):
                self._go_through(self._rounds.end())
            request = self._link.push(message, self._workers[metadata.dst_node_id], self._rounds.current)
            self._rounds.note_sending(request)
            ids.append(request.id)
            self._idle_looks, self._waited_s = 0, 0.0
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        self._check_thread()
        link, ids, now_s = self._link, tuple(sorted(set(message_ids))), self._node.now_s
        if now_s != self._polled_s:
            self._polled_s, self._polled = now_s, set()
        if ids in self._polled:  # Real time would pass in such a loop.
            self._wait(lambda: any(map(link.has_ended, ids)), POLL_S)
        self._polled.add(ids)
        self._idle_looks = 0
        self._rounds.note_listening()
        link.drop_expired(ids)
        return link.pull(ids)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """The replies come in the order of the messages, so that rounding does not depend on the network."""
        link, ids = self._link, self.push_messages(messages)
        awaited, began_s, poll_s = list(ids), self._node.now_s, link.poll_s
        link.poll_for(ids)

        def all_ended() -> bool:
            while awaited and link.has_ended(awaited[-1]):
                awaited.pop()
            return not awaited

        longest_s = math.inf if timeout is None else timeout
        if poll_s and longest_s < math.inf:  # Flower does not look again after its last sleep.
            longest_s = link.next_poll_s(0, max(0, longest_s)) - poll_s
        self._wait(all_ended, longest_s)
        is_complete = all_ended()
        self._rounds.note_listening()
        replies = link.pull(ids)
        link.forget(ids)
        if poll_s and ids:
            until_s = link.next_poll_s(began_s, self._node.now_s) if is_complete else began_s + longest_s + poll_s
            self._wait(lambda: False, until_s - self._node.now_s)
        return replies

    def sleep(self, seconds: float) -> None:
        has_looked, self._has_looked = self._has_looked, False
        self._idle_looks += has_looked
        if has_looked and self._idle_looks > MOST_IDLE_LOOKS:
            self.wait_for_clients(seconds)
        else:
            self._wait(lambda: False, seconds)

    def call_together(self, calls: list[Callable[[], None]]) -> None:
        """Make calls that each send and then wait, so that all have sent before any waits."""

        def make(call: Callable[[], None], pause: Pause) -> None:
            self._let_others_send = pause
            call()

        stacks = [pausable(functools.partial(make, call)) for call in calls]
        try:
            for stack in (*stacks, *stacks):
                next(stack, None)
                self._let_others_send = None
        finally:
            for stack in stacks:
                stack.close()

    def wait_for_clients(self, seconds: float) -> None:
        """The app has found too few, and will look again after this time."""
        if len(self._node.present) == len(self._workers) == len(self._listed):
            self._refuse(
                f"workers.count: the app waits for more than the {len(self._workers)} clients that there are; "
                "raise workers.count, or lower the least number of clients that its strategy asks for"
            )
        if internals.is_choosing_trainers() and self._rounds.has_begun:
            self._go_through(self._rounds.end())  # The wait belongs to the next round.
        if self._waited_s >= LONGEST_WAIT_S:
            self._go_through(self._give_up())
        self._waited_s += max(seconds, POLL_S)
        self._wait(lambda: False, seconds)

    def _give_up(self) -> Process:
        yield from self._rounds.end(is_last=True)
        cause = "the app waited a day for absent clients; lower the least number of clients that its strategy asks for"
        self._node.finish("stalled", cause=cause)

    def _wait(self, is_over: Callable[[], bool], longest_s: float) -> None:
        until_s = self._node.now_s + max(0.0, longest_s)
        if let_others_send := self._let_others_send:
            let_others_send(None)
        if not is_over():
            self._go_through(self._link.wait(is_over, until_s))

    def _go_through(self, process: Process) -> None:
        if self.pause is None:
            raise internals.RunNotRunningException
        self.pause(process)

    def _check_thread(self) -> None:
        if threading.get_ident() != self._thread:
            self._refuse(
                "algorithm.app: the ServerApp sends from a thread of its own, which simulated time cannot follow; "
                "give all the messages to one send_and_receive, or use flwr.server.server.fit_clients"
            )

    def _refuse(self, message: str) -> NoReturn:
        self.refusal = InputError(message)
        raise self.refusal
