"""The server's messages and their replies, kept as Flower's SuperLink keeps them, but on simulated time."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

import flwr.app

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.support.nanoseconds import NS_PER_S, to_ns
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.isolation.clocks import EPOCH_S
from gradwave.training.algorithms.flower.metrics import weight_bytes


def stage_of(message: flwr.app.Message) -> str:
    """`train`, `evaluate`, `query`, or another of the older style's types of message."""
    return message.metadata.message_type.partition(".")[0]


@dataclass(eq=False)
class Request:
    """One message of the ServerApp's, and what becomes of it.

    Attributes:
        asks_for_update: Whether it is a training message, and no exchange of keys.
        objects: Those of the message, and later of its reply, while the SuperLink holds them.
        transfer: The message, and later its reply, on the network.
        polled_from_s: Since when the app has been polling for the reply.
        wanted: Whether the app may still ask for the reply.
        ended: Whether the reply has arrived or no longer can.
        arrival: The reply as the network delivered it.
    """

    id: str
    instruction: flwr.app.Message
    worker: int
    round: int
    stage: str
    expires_s: float
    asks_for_update: bool
    objects: internals.Objects = field(default_factory=dict)
    transfer: Sent | None = None
    polled_from_s: float | None = None
    wanted: bool = True
    ended: bool = False
    reply: flwr.app.Message | None = None
    reply_expires_s: float = 0.0
    arrival: Message | None = None


class SuperLink:
    """
    Attributes:
        on_pull: Is told of each reply that the app takes.
        on_handled: Is told of each message with which its client has finished.
    """

    on_pull: Callable[[Request], None]
    on_handled: Callable[[Request], None]

    def __init__(self, node: Node, poll_s: float, seeds: Seeds) -> None:
        self.poll_s = to_ns(poll_s) / NS_PER_S
        self._node, self._seeds = node, seeds
        self._requests: dict[str, Request] = {}
        self._queues: dict[int, deque[Request]] = defaultdict(deque)
        self._idle: dict[int, Node] = {}
        self._failures: list[tuple[float, str, bool]] = []
        """A heap of when a request fails, its id, and whether its node is unreachable (or else its TTL has passed)."""
        self._store: Counter[int] = Counter()
        """The objects that the SuperLink holds, each with the number of messages that it is a part of."""
        self._polled: list[tuple[int, str, internals.Objects]] = []
        """A heap of when the app's next poll takes a reply's objects away."""
        self._numbers = itertools.count(1)
        self._silences: dict[int, list[tuple[float, str, bool]]] = defaultdict(list)
        """By absent worker, those of the failures that its return would avert."""
        node.on_presence(self._note_presence)

    def push(self, message: flwr.app.Message, worker: int, round: int) -> Request:
        id, stage = internals.set_message_id(message, next(self._numbers)), stage_of(message)
        expires_s = self._node.now_s + message.metadata.ttl - (EPOCH_S + self._node.now_s - message.metadata.created_at)
        asks_for_update = stage == "train" and not internals.is_key_exchange(message)
        request = Request(id, internals.copy_of(message), worker, round, stage, expires_s, asks_for_update)
        self._requests[id] = request
        self._hold(request, internals.objects_of(message))
        heapq.heappush(self._failures, (expires_s, id, False))
        if not self._node.is_present(worker):
            self._await_heartbeat([request])
        self._queues[worker].append(request)
        if idle := self._idle.pop(worker, None):
            idle.wake()
        return request

    def serve(self, node: Node, call: Callable[[Request], Generator[Any, Any, flwr.app.Message]]) -> Process:
        """A SuperNode's loop: it pulls one message, runs the ClientApp, pushes the reply, and only then pulls again."""
        queue = self._queues[node.id]
        polled_s = -self.poll_s * self._seeds.integer("polling", node.id) / 2**63  # They were not started together.
        while True:
            while not queue:
                self._idle[node.id] = node
                yield node.recv()
            if self.poll_s:
                yield node.sleep(self.next_poll_s(polled_s, node.now_s) - node.now_s)
            while queue:
                yield from self._handle(node, queue.popleft(), call)  # In a frame that lets go of the model.
            polled_s = node.now_s

    def next_poll_s(self, first_s: float, now_s: float) -> float:
        return now_s + (to_ns(first_s) - to_ns(now_s)) % to_ns(self.poll_s) / NS_PER_S if self.poll_s else now_s

    def _handle(self, node: Node, request: Request, call: Callable[[Request], Any]) -> Process:
        if not request.ended:
            request.transfer = self._node.send(
                None,
                node.id,
                size_bytes=sum(request.objects.values()),
                round=request.round,
                purpose="model" if request.asks_for_update else "data",
            )
            yield from self._follow(request, request.transfer)
        self._release(request.objects)
        if node.unread:
            yield node.recv()
            reply = yield from call(request)
            if not request.ended:
                yield from self._answer(node, request, reply)
        self.on_handled(request)

    def _answer(self, node: Node, request: Request, reply: flwr.app.Message) -> Process:
        """Only the objects that the SuperLink lacks are uploaded."""
        internals.set_message_id(reply, next(self._numbers))
        while self._polled and self._polled[0][0] <= to_ns(node.now_s):
            self._release(heapq.heappop(self._polled)[2])
        objects = internals.objects_of(reply)
        request.reply_expires_s = node.now_s + reply.metadata.ttl
        request.transfer = node.send(
            (request, reply, objects),
            size_bytes=sum(size for id, size in objects.items() if id not in self._store),
            round=request.round,
            purpose="update" if _is_update(request, reply) else "data",
        )
        yield from self._follow(request, request.transfer)

    def _follow(self, request: Request, transfer: Sent) -> Process:
        yield transfer.done()
        if transfer.lost:
            heapq.heappush(self._failures, (self._node.now_s + internals.SILENCE_S, request.id, True))
            self._node.wake()

    def _note_presence(self, worker: int, is_present: bool) -> None:
        if is_present:
            for failure in self._silences.pop(worker, ()):
                if failure in self._failures:
                    self._failures.remove(failure)
                    heapq.heapify(self._failures)
        else:
            self._await_heartbeat([request for request in self._requests.values() if request.worker == worker])

    def _await_heartbeat(self, requests: list[Request]) -> None:
        """They fail unless their worker returns in time."""
        for request in requests:
            failure = self._node.now_s + internals.SILENCE_S, request.id, True
            heapq.heappush(self._failures, failure)
            self._silences[request.worker].append(failure)
            self._node.wake()

    def has_ended(self, id: str) -> bool:
        return id not in self._requests or self._requests[id].ended

    def poll_for(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._requests[id].polled_from_s = self._node.now_s

    def pull(self, ids: Iterable[str]) -> list[flwr.app.Message]:
        """The replies that are there, in the order of the ids. Each is given once."""
        replies = []
        for id in filter(self.has_ended, ids):
            request = self._requests.pop(id, None)
            if request and request.arrival:
                self._release(request.objects)
            if request is None or request.reply is None:
                replies.append(internals.expired_reply(id))
            else:
                replies.append(request.reply)
                self.on_pull(request)
        return replies

    def drop_expired(self, ids: Iterable[str]) -> None:
        """A reply that the app left lying until its message's TTL had passed is gone."""
        for id in ids:
            if id in self._requests and self._is_past(self._requests[id].expires_s):
                self._requests[id].reply = None

    def forget(self, ids: Iterable[str]) -> None:
        """Nobody will ask for these replies. Their clients do not know that, and still send them."""
        for id in self._requests.keys() & set(ids):
            self._requests[id].wanted, self._requests[id].polled_from_s = False, None

    def wait(self, is_over: Callable[[], bool], until_s: float) -> Process:
        """Take in replies until the condition holds or the time has come."""
        node, failures = self._node, self._failures
        while not is_over():
            while failures and self.has_ended(failures[0][1]):
                heapq.heappop(failures)
            message = yield node.recv(min(until_s, failures[0][0]) if failures else until_s)
            if message is not None:
                self._receive(message)
                continue
            while failures and to_ns(failures[0][0]) <= to_ns(node.now_s):
                self._fail(*heapq.heappop(failures)[1:])
            if to_ns(until_s) <= to_ns(node.now_s):
                return

    def _receive(self, message: Message) -> None:
        request, reply, objects = message.payload
        message.payload = None
        self._node.describe(message, message_type=request.instruction.metadata.message_type)
        if request.ended:
            return
        if self._is_past(request.reply_expires_s):
            return self._end(request, internals.unavailable_reply(request.instruction, of_node=False))
        request.arrival = message
        if request.polled_from_s is None:
            self._hold(request, objects)
        elif self.poll_s:
            self._hold(request, objects)
            taken_s = self.next_poll_s(request.polled_from_s, self._node.now_s)
            heapq.heappush(self._polled, (to_ns(taken_s), request.id, objects))
        return self._end(request, reply)

    def _hold(self, request: Request, objects: internals.Objects) -> None:
        request.objects = objects
        self._store.update(objects.keys())

    def _release(self, objects: internals.Objects) -> None:
        store = self._store
        for id in objects:
            if count := store.pop(id) - 1:
                store[id] = count
        objects.clear()

    def _fail(self, id: str, is_unreachable: bool) -> None:
        if not self.has_ended(id):
            request = self._requests[id]
            if request.transfer:
                request.transfer.cancel()
            self._end(
                request, internals.unavailable_reply(request.instruction, of_node=True) if is_unreachable else None
            )

    def _end(self, request: Request, reply: flwr.app.Message | None) -> None:
        request.ended, request.reply = True, reply
        if not request.wanted:
            del self._requests[request.id]

    def _is_past(self, time_s: float) -> bool:
        return to_ns(time_s) < to_ns(self._node.now_s)


def _is_update(request: Request, reply: flwr.app.Message) -> bool:
    """Mere numbers are an update only where the server has sent no weights either."""
    if not (request.asks_for_update and reply.has_content()):
        return False
    return bool(weight_bytes(reply) or (any(reply.content.values()) and not weight_bytes(request.instruction)))
