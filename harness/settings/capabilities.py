"""The one way in which a network says what it can do, and in which another section says what it needs."""

from typing import Literal, NamedTuple

Capability = Literal[
    "contention",  # Nodes contend for one medium, so that it can jam.
    "persistence",  # A controller can set how a node gets the medium.
    "peers",  # Workers can send to each other.
    "broadcast",  # Any node can send one copy of a message to several others.
    "presence",  # It models absent workers itself. Otherwise the kernel withholds their messages.
    "whole messages",  # No message is delivered in part.
    "unicast downlink",  # The server's models are not broadcast.
    "instant downlink",  # What the server sends takes no time.
    "competing downloads",  # A worker's other downloads share its link with the training.
    "packets",  # It can carry real programs' IP packets.
    "sums",  # Updates are sent at once, and the server receives only their sum.
]


class Need(NamedTuple):
    """A capability, and the setting that asks for it."""

    capability: Capability
    key: str
