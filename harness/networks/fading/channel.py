"""What both engines of the fading channel share: its bands, its queues and its accounts.

Data, updates and models each have spectrum of their own, so they never interfere with each other.
A link is one sender on one band. With K workers, link 0 is the multicast, link k brings worker k its data,
and link K + k is that worker's uplink.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn, Protocol

from gradwave.harness.networks.protocol import SERVER, Account, Link, Network, Outcome, Transfer, book, empty_account
from gradwave.harness.networks.readings import Readings
from gradwave.harness.settings.networks.fading import FadingSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.fades import log_chance_above
from gradwave.harness.support.nanoseconds import HORIZON_NS, to_ns

MULTICAST = 0


@dataclass(frozen=True)
class Band:
    """A piece of spectrum. A path's mean SNR in it is the product of its sender's and its receiver's factors.

    Attributes:
        senders: The factor of each node that sends. With several, they share slots (NOMA).
        is_divided: Whether it stands for one worker's share, which `among` works out from the whole width.
    """

    phase: Literal["multicast", "distribution", "uplink"]
    width_hz: float
    rate_bps: float
    senders: dict[int, float]
    receivers: dict[int, float]
    is_divided: bool = False

    def among(self, workers: int) -> "Band":
        """What it comes to while so many workers take part.

        The server splits its power with its band, which keeps the SNR. A worker puts all of its own into its share.
        """
        if not self.is_divided:
            return self
        senders = {node: factor if node == SERVER else workers * factor for node, factor in self.senders.items()}
        return Band(self.phase, self.width_hz / workers, self.rate_bps, senders, self.receivers)

    @property
    def needed_snr(self) -> float:
        """The least SNR whose Shannon capacity carries the rate."""
        return math.expm1(min(700, math.log(2) * self.rate_bps / self.width_hz))

    def log_success(self, sender: int, receivers: Iterable[int], nakagami_m: float) -> float:
        """ln of the chance that all these receivers decode an attempt that meets no interference."""
        needed = self.needed_snr / self.senders[sender]
        return sum(log_chance_above(needed / self.receivers[receiver], nakagami_m) for receiver in receivers)


def bands_of(settings: FadingSettings, count: int) -> list[Band]:
    """In the order of their links."""
    down = dict(enumerate(settings.linear_snrs(settings.downlink_snr_db, count), 1))
    up = dict(enumerate(settings.linear_snrs(settings.uplink_snr_db, count), 1))
    width_hz, server = settings.bandwidth_hz, {SERVER: 1.0}
    bands = [Band("multicast", width_hz, settings.multicast_rate_bps, server, down)]
    bands += [Band("distribution", width_hz, settings.distribution_rate_bps, server, {k: down[k]}, True) for k in down]
    if settings.access == "noma":
        return [*bands, Band("uplink", width_hz, settings.uplink_rate_bps, up, server)]
    return bands + [Band("uplink", width_hz, settings.uplink_rate_bps, {k: up[k]}, server, True) for k in up]


def patience(settings: FadingSettings) -> int:
    """Failures in a row after which a link is given up, where no formula tells beforehand that it is hopeless."""
    return 20 * settings.max_attempts


Report = tuple[int, int, int]
"""A link that has stopped: its number, its attempts, and how many of them got through."""


class Radio(Protocol):
    """An engine. It repeats each block on a link until it gets through.

    An attempt begins only once time is about to move, so that all who send in one instant share a slot.
    """

    def start(self, link: int, blocks: int, block_ns: int, receivers: tuple[int, ...]) -> None:
        """Give work to an idle link."""

    def admit(self, workers: Sequence[int]) -> None:
        """From the next attempts on, these workers take part. They divide the band, or meet on it under NOMA."""

    def halt(self, link: int) -> None:
        """Make no attempt after the one that is on the air."""

    def progress(self, link: int) -> int:
        """The blocks of a busy link that have got through."""

    def advance(self, until_ns: int) -> tuple[int, Sequence[Report]]:
        """Run until links finish, halt or run out of `patience`, or else to the limit. Returns the time too."""

    def close(self) -> None: ...


@dataclass(slots=True)
class _Message:
    """A transfer on one link.

    Attributes:
        block_packets: How many of its packets meet one fade.
    """

    transfer: Transfer
    dsts: tuple[int, ...]
    packets: int
    block_packets: int
    sent_ns: int
    started_ns: int | None = None
    halted: bool = False

    def book(self, account: Account, blocks: int, rest: str) -> None:
        packets, size_bytes = blocks * self.block_packets, self.transfer.size_bytes
        arrived_bytes = size_bytes * packets // self.packets
        book(account, "delivered", arrived_bytes, packets)
        if packets < self.packets:
            book(account, rest, size_bytes - arrived_bytes, self.packets - packets)


class FadingNetwork(Network):
    """Each link serves its messages in order.

    A worker takes part from the first message to or from it until the round ends, or until the server sends again after
    that worker has answered. The others hold no band.
    """

    def __init__(self, settings: FadingSettings, bands: list[Band], radio: Radio) -> None:
        self.now_ns = 0
        self._settings = settings
        self._radio = radio
        self._bands = [band for band in bands for _ in band.senders]
        self._count = len(bands[MULTICAST].receivers)
        self._slot_ns = to_ns(settings.slot_s)
        self._queues: list[deque[_Message]] = [deque() for _ in self._bands]
        self._accounts = [empty_account() for _ in range(self._count + 1)]
        self._checked: list[tuple[tuple[int, ...], int]] = [((), 0)] * len(self._bands)
        self._started: list[int] = []
        self._taking_part: set[int] = set()
        self._admitted: set[int] = set()
        self._answered: set[int] = set()
        self._has_changed = False
        self._withdrawn: list[Outcome] = []
        self._readings = Readings()
        self._links: dict[int, list[int]] = {}

    def send(self, transfer: Transfer) -> None:
        if transfer.src != SERVER:
            self._take_part({transfer.src})
            return self._queue(transfer, self._count + transfer.src, transfer.dsts)
        self._taking_part -= self._answered
        self._has_changed |= bool(self._answered)
        self._answered.clear()
        self._take_part(set(transfer.dsts))
        if transfer.purpose != "data":
            self._queue(transfer, MULTICAST, transfer.dsts)
        else:
            for dst in transfer.dsts:
                self._queue(transfer, dst, (dst,))

    def cancel(self, transfer_id: int) -> None:
        for link in list(self._links.get(transfer_id, ())):
            queue = self._queues[link]
            index, message = next(pair for pair in enumerate(queue) if pair[1].transfer.id == transfer_id)
            if index:
                del queue[index]
                self._end(link, message, 0, 0, self._withdrawn)
            elif not message.halted:
                message.halted = True
                self._radio.halt(link)

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        self._prepare()
        outcomes, self._withdrawn = self._withdrawn, []
        self.now_ns, reports = self._radio.advance(self.now_ns if outcomes else until_ns)
        for link, attempts, blocks in reports:
            queue = self._queues[link]
            message = queue.popleft()
            if blocks * message.block_packets < message.packets and not message.halted:
                self._give_up(link)
            self._end(link, message, attempts, blocks, outcomes)
            if queue:
                self._start(link, queue[0])
            elif link > self._count and not self._queues[link - self._count]:
                self._answered.add(link - self._count)
        return outcomes

    def queue_packets(self, node: int) -> int:
        if node != SERVER and not self._queues[self._count + node]:
            return 0
        links = range(self._count + 1) if node == SERVER else [self._count + node]
        return sum(message.packets - blocks * message.block_packets for message, blocks in self._waiting(links))

    def accounts(self) -> list[Account]:
        accounts = [dict(account) for account in self._accounts]
        for message, blocks in self._waiting(range(len(self._queues))):
            message.book(accounts[message.transfer.src], blocks, "queued")
        return accounts

    def link(self, node: int, other: int) -> Link | None:
        return self._readings.link(node, other, self.now_ns)

    def end_round(self) -> None:
        messages = (message for link in self._busy_links() for message in self._queues[link] if not message.halted)
        self._taking_part = {node for message in messages for node in (message.transfer.src, *message.dsts)} - {SERVER}
        self._answered.clear()
        self._has_changed = True

    def close(self) -> None:
        self._radio.close()

    def _busy_links(self) -> list[int]:
        return sorted({link for links in self._links.values() for link in links})

    def _take_part(self, workers: set[int]) -> None:
        self._has_changed |= not workers <= self._taking_part
        self._taking_part |= workers
        self._answered -= workers

    def _prepare(self) -> None:
        """Only now is it known who takes part, since they come one by one within an instant."""
        if self._has_changed and self._taking_part and self._taking_part != self._admitted:
            self._admitted = set(self._taking_part)
            self._radio.admit(sorted(self._admitted))
            self._started = self._busy_links()
        for link in self._started:
            if self._queues[link] and not self._queues[link][0].halted:
                self._check(link, self._queues[link][0])
        self._has_changed, self._started = False, []

    def _waiting(self, links: Iterable[int]) -> Iterable[tuple[_Message, int]]:
        for link in links:
            for index, message in enumerate(self._queues[link]):
                yield message, 0 if index else self._radio.progress(link)

    def _queue(self, transfer: Transfer, link: int, dsts: tuple[int, ...]) -> None:
        packets = transfer.units or self._settings.packets(transfer.size_bytes, self._bands[link].rate_bps)
        if packets * self._slot_ns > HORIZON_NS // 2:
            raise InputError(f"network.slot_s: a message of {packets:,} slots would take decades; shorten either")
        as_block = 1 <= link <= self._count and self._settings.delivery == "block"
        message = _Message(transfer, dsts, packets, packets if as_block else 1, self.now_ns)
        book(self._accounts[transfer.src], "offered", transfer.size_bytes, packets)
        self._links.setdefault(transfer.id, []).append(link)
        queue = self._queues[link]
        queue.append(message)
        if len(queue) == 1:
            self._start(link, message)

    def _start(self, link: int, message: _Message) -> None:
        message.started_ns = self.now_ns
        self._started.append(link)
        block_packets = message.block_packets
        self._radio.start(link, message.packets // block_packets, block_packets * self._slot_ns, message.dsts)

    def _end(self, link: int, message: _Message, attempts: int, blocks: int, outcomes: list[Outcome]) -> None:
        transfer, now_ns = message.transfer, self.now_ns
        message.book(self._accounts[transfer.src], blocks, "cancelled")
        links = self._links[transfer.id]
        links.remove(link)
        if not links:
            del self._links[transfer.id]
        packets = blocks * message.block_packets
        started_ns = now_ns if message.started_ns is None else message.started_ns
        air_ns = packets * self._slot_ns
        band = self._bands[link].among(max(1, len(self._admitted)))
        for dst in message.dsts:
            if blocks:
                # The receiver averages over the fades. What a user's scenario loses is not known here.
                snr = None if self._settings.scenario else band.senders[transfer.src] * band.receivers[dst]
                self._readings[dst, transfer.src] = snr and 10 * math.log10(snr), band.rate_bps, now_ns
            outcomes.append(
                Outcome(
                    transfer.id,
                    dst,
                    now_ns,
                    "delivered" if packets == message.packets else "cancelled",
                    attempts * message.block_packets,
                    started_ns - message.sent_ns,
                    now_ns - started_ns - air_ns,
                    air_ns,
                )
            )

    def _check(self, link: int, message: _Message) -> None:
        """Refuse a hopeless link before its first attempt. One that carries nothing may be as bad as it likes."""
        settings, case = self._settings, (message.dsts, len(self._admitted))
        if settings.scenario is None and self._checked[link] != case:
            band = self._bands[link].among(len(self._admitted))
            log_attempts = -band.log_success(message.transfer.src, message.dsts, settings.nakagami_m)
            if log_attempts > math.log(settings.max_attempts):
                at_least = "at least " if len(band.senders) > 1 else ""
                self._refuse(link, f"a packet is expected to take {at_least}{_written(log_attempts)} attempts")
        self._checked[link] = case

    def _give_up(self, link: int) -> NoReturn:
        failures = patience(self._settings)
        # The rule of three: with 95% confidence, the chance of an attempt getting through is below 3/failures.
        self._refuse(
            link,
            f"{failures:,} attempts in a row failed, so a packet is expected to take over {failures // 3:,} attempts",
        )

    def _refuse(self, link: int, finding: str) -> NoReturn:
        settings, band = self._settings, self._bands[link]
        name, snr = {
            "multicast": ("the multicast of the model", "downlink_snr_db"),
            "distribution": (f"the distribution link to worker {link}", "downlink_snr_db"),
            "uplink": (f"the uplink of worker {link - self._count}", "uplink_snr_db"),
        }[band.phase]
        fewer = f" or the number of workers in a round ({len(self._admitted)})" if len(self._admitted) > 1 else ""
        raise InputError(
            f"network.{snr}: {name} is nearly always in outage: {finding}, and network.max_attempts is "
            f"{settings.max_attempts:,}; raise the SNR, bandwidth_hz or that limit, "
            f"or lower {band.phase}_rate_bps{fewer}"
        )


def _written(log_number: float) -> str:
    """A number from its logarithm, at any size.

    >>> _written(7.5), _written(100), _written(1e4), _written(math.inf)
    ('1,808', '2.7e+43', '10^4343', 'more than 10^300')
    """
    if log_number < 700:
        return format(math.exp(log_number), ",.0f" if log_number < 20 else ".2g")
    return f"10^{log_number / math.log(10):.0f}" if log_number < 1e12 else "more than 10^300"
