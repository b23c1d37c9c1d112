"""The seam. A network sees sizes and times, never tensors; an algorithm sees messages, never packets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gradwave.harness.settings.networks.access import Access

SERVER = 0

Purpose = Literal["data", "model", "update"]
Status = Literal["delivered", "partial", "lost", "cancelled"]

FATES = (
    "delivered",
    "dropped_retry_limit",  # The MAC gave up.
    "dropped_unheard",  # A broadcast that at least one of its receivers missed.
    "dropped_queue",  # Discarded before the air, or acknowledged but never passed up.
    "cancelled",
    "queued",  # Still waiting, or on the air.
)
"""What can have become of a packet. For each node they sum to the packets that it offered."""

Columns = dict[str, list[Any]]
"""A table, by column."""

Account = dict[str, float]
"""One node's totals. They become columns of the `workers` table."""


def empty_account() -> Account:
    """The keys that every network fills; it may add its own."""
    account: Account = {f"{unit}_{fate}": 0 for unit in ("packets", "bytes") for fate in ("offered", *FATES)}
    return account | {"background_bytes_offered": 0, "background_bytes_delivered": 0}


def book(account: Account, fate: str, size_bytes: int, packets: int = 1) -> None:
    account[f"packets_{fate}"] += packets
    account[f"bytes_{fate}"] += size_bytes


@dataclass(slots=True)
class Transfer:
    """One message, to one receiver or several.

    Attributes:
        id: Unique within a run.
        units: Where given, a count of packets that overrides the size on networks that count in slots.
        broadcast: With the capability `broadcast`: it is sent once for all its receivers, and not repaired.
        round: The number that the sender gave it.
    """

    id: int
    src: int
    dsts: tuple[int, ...]
    size_bytes: int
    purpose: Purpose = "update"
    units: int | None = None
    broadcast: bool = False
    round: int = 0


@dataclass(slots=True)
class Outcome:
    """How a transfer ended for one receiver. Each pair gets exactly one.

    Attributes:
        attempts: Transmissions, retries included.
        queue_ns: Waiting behind the sender's earlier packets.
        contention_ns: Backoff, deferring, failed attempts and acknowledgements.
        air_ns: The frames that got through.
        transport_ns: Waiting for TCP's window and timers. The four parts sum to the time since the send; a
            network that cannot tell them apart leaves them and `attempts` at None.
        lost_ranges: The [start, end) byte ranges that a partial delivery lacks.
    """

    transfer_id: int
    dst: int
    time_ns: int
    status: Status = "delivered"
    attempts: int | None = 1
    queue_ns: int | None = 0
    contention_ns: int | None = 0
    air_ns: int | None = 0
    transport_ns: int | None = 0
    lost_ranges: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Link:
    """What `Node.link` gives: a link, as that node last measured it.

    Attributes:
        snr_db: None on a network that has no radio.
        rate_bps: The PHY rate.
        age_s: The time since the measurement.
    """

    snr_db: float | None
    rate_bps: float
    age_s: float


class Sending(NamedTuple):
    """What a node can count of its own sending, background packets included.

    Attributes:
        packets: Those that it has delivered or dropped.
        waited_s: The time that all its packets have spent in it.
    """

    attempts: float = 0
    failures: float = 0
    packets: float = 0
    waited_s: float = 0


class Sum(NamedTuple):
    """Updates that were sent at once as analog values, so that the server received only their sum.

    Attributes:
        weakest: The sender whose channel decided the receive SNR.
        receive_snr: Linear, for one sender's values of power 1.
        truncated_share: The chance that a sender left a value out.
    """

    round: int
    weakest: int
    receive_snr: float
    truncated_share: float


class Network(ABC):
    """One network lives for a whole run. Node 0 is the server; workers count from 1.

    Its settings say which capabilities it has, and no others are asked of it.

    Attributes:
        pcap: After `close`, the packet capture, if one was asked for.
    """

    now_ns: int
    pcap: bytes | None = None

    @abstractmethod
    def send(self, transfer: Transfer) -> None:
        """Hand over a transfer at `now_ns`."""

    @abstractmethod
    def cancel(self, transfer_id: int) -> None:
        """Withdraw what is not yet on the air. A transfer that has ended is left alone."""

    @abstractmethod
    def advance(self, until_ns: int) -> Sequence[Outcome]:
        """Run to the first instant with outcomes and return them, or to `until_ns` inclusive and return none."""

    @abstractmethod
    def queue_packets(self, node: int) -> int:
        """The node's backlog, with the packet being sent."""

    @abstractmethod
    def accounts(self) -> list[Account]:
        """Totals so far, by node."""

    def workers_backlog(self, workers: range) -> int:
        """The sum of `queue_packets` over all the workers."""
        return sum(map(self.queue_packets, workers))

    def message_bytes_delivered(self) -> float:
        """Of all the training's messages so far, with the parts of those still under way."""
        return sum(account["bytes_delivered"] - account["background_bytes_delivered"] for account in self.accounts())

    def reach(self, node: int) -> Collection[int] | None:
        """With the capability `peers`: those of the server and the workers that the node can reach. None is all."""
        return None

    def link(self, node: int, other: int) -> Link | None:
        """The link between the two, as `node` last measured it."""
        return None

    def expected_rate_bps(self, node: int, other: int) -> float | None:
        """What `node` takes the link's rate to be, if it has any idea."""
        link = self.link(node, other)
        return link.rate_bps if link else None

    def end_round(self) -> None:
        """A round of any task has ended."""
        return

    def tables(self) -> dict[str, Columns]:
        """At the end of the run: the `links` and `flows` tables, where it keeps them."""
        return {}

    def notes(self) -> Iterable[str]:
        """At the end of the run: what went wrong on the network, with the figure and the setting to change."""
        return ()

    def set_access(self, node: int, access: Access) -> None:
        """With the capability `persistence`: how the node's messages get the medium, from its next attempt on."""
        raise NotImplementedError

    def sending(self, node: int) -> Sending:
        """With the capability `persistence`: the node's totals so far."""
        raise NotImplementedError

    def set_presence(self, node: int, present: bool) -> None:
        """With the capability `presence`: an absent node keeps its queue, and neither sends nor receives."""
        raise NotImplementedError

    def gather(self, round: int, workers: Collection[int], deadline_ns: int) -> None:
        """With the capability `sums`: updates wait for this call, which takes the place of any earlier one.

        Those of this round go together once all these workers have one waiting, or else just in time for the deadline.
        """
        raise NotImplementedError

    def take_sums(self) -> list[Sum]:
        """With the capability `sums`: those that have arrived since the last call."""
        raise NotImplementedError

    def pace(self, pacer: Callable[[Any, int], int] | None) -> None:
        """With the capability `packets`: `advance` leaves it to `pacer(cell, until_ns)`, which returns the new time."""
        raise NotImplementedError

    def close(self) -> None:
        """Release what it holds."""
        return
