"""What gossip, all-reduce and hierarchies share. Their rounds are kept in step by a signal that takes no time."""

from collections.abc import Generator, Iterable
from typing import Any

import simpy

from gradwave.harness.kernel.exchange import Sent
from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node, Process
from gradwave.training.algorithms.federated.local_training import LocalTraining


class Decentralized(LocalTraining):
    """The server's process starts each round's processes on the workers' nodes, and waits for them.

    Attributes:
        nodes: The workers' nodes, by id.
    """

    nodes: dict[int, Node]

    def server(self, node: Node) -> Process:
        self.nodes = {}
        yield node.sleep(0)  # The workers' processes start meanwhile.
        yield from self.rounds(node)

    def worker(self, node: Node) -> Process:
        self.nodes[node.id] = node
        yield from ()

    def rounds(self, node: Node) -> Process:
        raise NotImplementedError


def together(node: Node, processes: Iterable[Process]) -> Process:
    """Run them side by side, until all have ended."""
    yield from [node.spawn(process) for process in processes]


def carry(
    sender: Node, sent: Sent, deadline_s: float | None = None, until: Iterable[simpy.Event] = ()
) -> Generator[simpy.Event, Any, bool]:
    """Wait until a message has ended. It is withdrawn at the deadline, at any of `until`, or if its sender leaves.

    Returns whether all its receivers have it.
    """
    ends = [sent.done(), sender.absence(), *until]
    if deadline_s is not None:
        ends.append(sender.sleep(max(0.0, deadline_s - sender.now_s)))
    yield simpy.AnyOf(ends[0].env, ends)
    withdrawn = sent.pending
    sent.cancel()
    return not (withdrawn or sent.lost)


def collect(node: Node, round: int) -> Generator[simpy.Event, Any, dict[int, Message]]:
    """Empty the node's inbox. Returns each sender's last message of this round, in the order of the senders."""
    messages = {}
    while node.unread:
        if (message := (yield node.recv())).round == round:
            messages[message.src] = message
    return dict(sorted(messages.items()))
