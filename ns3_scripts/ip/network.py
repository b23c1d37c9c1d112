"""`network.kind = "ip"`: messages through the sockets of a user's nodes, and the books that those allow."""

import functools
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradwave.harness.networks.protocol import SERVER, Account, Network, Outcome, Status, Transfer, empty_account
from gradwave.harness.settings.networks.ip import IpSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.nanoseconds import NS_PER_S, to_ns
from gradwave.harness.support.native import Library, filled, load
from gradwave.harness.support.seeds import Seeds
from gradwave.ns3_scripts.simulator.state import RUNS, bridge_library, reset, set_defaults
from gradwave.ns3_scripts.simulator.tcp import tcp_defaults
from gradwave.ns3_scripts.simulator.wheel import blame, call_scenario, keeping_locals

CPP = Path(__file__).resolve().parent / "cpp"

_KEY = "network.scenario"
_ROUTING_PATIENCE_S = 30
"""The warm-up goes on for up to this much longer while a route is missing. OLSR takes several seconds."""
_BUFFER_BYTES = 32 * 2**20
"""The most to which Linux grows a receive buffer. The sender gets as much, so that no long path is held back."""
_MOST_DATAGRAMS = 2**24
_FATES = {"delivered": "bytes_delivered", "lost": "bytes_dropped_queue", "cancelled": "bytes_cancelled"}


@functools.cache
def library() -> Library:
    return bridge_library("ip", CPP / "ip.h", sorted(CPP.glob("*")), ("internet",))


@dataclass(frozen=True)
class Cell:
    """What a user's scenario is given. It returns an `ns.NodeContainer`: the server, then the workers.

    Attributes:
        workers: How many there are.
        settings: The `[network]` section.
    """

    workers: int
    settings: IpSettings


class IpNetwork(Network):
    def __init__(self, ip: IpSettings, settings: RunSettings, seeds: Seeds) -> None:
        self.now_ns = 0
        self._ip = ip
        self._nodes = range(settings.workers.count + 1)
        self._under_way: dict[int, tuple[Transfer, int]] = {}
        self._sent_ns: dict[int, int] = {}
        self._withdrawn: list[Outcome] = []
        self._backlogs = [0] * len(self._nodes)
        self._accounts: list[Account] = [dict.fromkeys(("bytes_offered", *_FATES.values()), 0) for _ in self._nodes]
        self._lost: Counter[tuple[int, int]] = Counter()

        cpp = load(library())
        ns = reset(cpp, seeds.integer("ip") % RUNS, bindings=True)
        set_defaults(cpp, tcp_defaults(ip.packet_bytes, _BUFFER_BYTES), ip.attributes)
        options = filled(
            cpp.ip.Options(),
            tcp=ip.transport == "tcp",
            packetBytes=ip.packet_bytes,
            sendRateBps=ip.send_rate_bps or 0.0,
            timeoutNs=to_ns(ip.timeout_s or 0),
        )
        with blame(f"{_KEY}: {ip.scenario.label}"):
            with keeping_locals() as self._kept:
                nodes = call_scenario(ip.scenario, Cell(settings.workers.count, ip), ip.scenario_options)
            self._check(ns, nodes)
            self._hosts = cpp.ip.Adopt(ns.cppyy.addressof(nodes), options)
            self._hosts.__python_owns__ = True
            try:
                self._start(cpp.ip.PORT)
            except InputError:
                self.close()
                raise

    def _check(self, ns: Any, nodes: Any) -> None:
        label, count = self._ip.scenario.label, len(self._nodes)
        if not isinstance(nodes, ns.NodeContainer):
            raise InputError(f"{_KEY}: {label} must return an ns.NodeContainer, with the server first")
        if nodes.GetN() != count or len({nodes.Get(node).GetId() for node in self._nodes}) != count:
            raise InputError(
                f"{_KEY}: {label} returned {nodes.GetN()} nodes; return {count} different ones, the server first"
            )

    def _start(self, port: int) -> None:
        hosts = self._hosts
        hosts.WarmUp(to_ns(self._ip.warm_up_s))
        if unaddressed := [node for node in self._nodes if not hosts.HasAddress(node)]:
            raise InputError(
                f"{_KEY}: there is no IPv4 address for {named_nodes(unaddressed)}; "
                "install an InternetStackHelper, and assign addresses with an Ipv4AddressHelper"
            )
        for _ in range(_ROUTING_PATIENCE_S):
            if all(hosts.HasRoute(SERVER, node) and hosts.HasRoute(node, SERVER) for node in self._nodes[1:]):
                break
            hosts.WarmUp(NS_PER_S)
        if (taken := hosts.Start()) >= 0:
            raise InputError(f"{_KEY}: port {port} is taken on {named_nodes([taken])}; give your application another")

    def send(self, transfer: Transfer) -> None:
        if self._ip.transport == "udp" and self._packets(transfer) > _MOST_DATAGRAMS:
            raise InputError(f'network.transport: a message has at most {_MOST_DATAGRAMS:,} datagrams; use "tcp"')
        for dst in transfer.dsts:
            message = self._number(transfer.id, dst)
            self._under_way[message] = transfer, dst
            self._sent_ns[message] = self.now_ns
            self._backlogs[transfer.src] += self._packets(transfer)
            self._accounts[transfer.src]["bytes_offered"] += transfer.size_bytes
            self._hosts.Send(message, transfer.src, dst, transfer.size_bytes)

    def cancel(self, transfer_id: int) -> None:
        for dst in self._nodes:
            if (message := self._number(transfer_id, dst)) in self._under_way:
                self._hosts.Cancel(message, self._under_way[message][0].src, dst)
                self._withdrawn.append(self._end(message, "cancelled"))

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        outcomes, self._withdrawn = self._withdrawn, []
        words = array("l", bytes(16 * self._hosts.Advance(self.now_ns if outcomes else until_ns)))
        self.now_ns = self._hosts.NowNs()
        if words:
            self._hosts.Read(words)
        for message, arrived in zip(words[::2], words[1::2], strict=True):
            if message in self._under_way:  # It may have been withdrawn in the instant in which it was lost.
                outcomes.append(self._end(message, "delivered" if arrived else "lost"))
        return outcomes

    def _number(self, transfer_id: int, dst: int) -> int:
        return transfer_id * len(self._nodes) + dst

    def _packets(self, transfer: Transfer) -> int:
        return -(-transfer.size_bytes // self._ip.packet_bytes)

    def _end(self, message: int, status: Status) -> Outcome:
        transfer, dst = self._under_way.pop(message)
        self._backlogs[transfer.src] -= self._packets(transfer)
        self._accounts[transfer.src][_FATES[status]] += transfer.size_bytes
        sent_ns = self._sent_ns.pop(message)
        if status == "lost" and sent_ns >= max(self._hosts.JoinedNs(transfer.src), self._hosts.JoinedNs(dst)):
            self._lost[transfer.src, dst] += 1
        return Outcome(transfer.id, dst, self.now_ns, status, None, None, None, None, None)

    def queue_packets(self, node: int) -> int:
        return self._backlogs[node]

    def message_bytes_delivered(self) -> float:
        return float(self._hosts.ReceivedBytes())

    def reach(self, node: int) -> set[int]:
        return {other for other in self._nodes if other != node and self._hosts.HasRoute(node, other)}

    def accounts(self) -> list[Account]:
        unknown = dict.fromkeys(empty_account(), math.nan)
        accounts = [unknown | account | {"bytes_queued": 0} for account in self._accounts]
        for transfer, _ in self._under_way.values():
            accounts[transfer.src]["bytes_queued"] += transfer.size_bytes
        return accounts

    def notes(self) -> Iterable[str]:
        yield "Sockets show only whole messages, so the columns of packets, attempts and the time split are empty."
        if late := {node: ns for node in self._nodes if (ns := self._hosts.JoinedNs(node))}:
            last_s = max(late.values()) / NS_PER_S
            yield (
                f"The warm-up was too short for {named_nodes(late)} to join the network, so messages of the first "
                f"{last_s:.2g} s were lost or late. Set network.warm_up_s = {math.ceil(self._ip.warm_up_s + last_s)}."
            )
        troubled = sorted({*self._lost, *((transfer.src, dst) for transfer, dst in self._under_way.values())})
        unrouted = [(src, dst) for src, dst in troubled if not self._hosts.HasRoute(src, dst)]
        if unrouted:
            src, dst = unrouted[0]
            more = f", nor for {len(unrouted) - 1} more pairs of nodes" if unrouted[1:] else ""
            yield (
                f"There is no route from {named_nodes([src])} to {named_nodes([dst])}{more}. Add routes in {_KEY}, "
                "as Ipv4GlobalRoutingHelper.PopulateRoutingTables() does, or raise network.warm_up_s."
            )
        dead_ends = {dst: router for _, dst in troubled if (router := self._hosts.DeadEnd(dst)) >= 0}
        for router in sorted(set(dead_ends.values())):
            beyond = named_nodes([dst for dst in dead_ends if dead_ends[dst] == router])
            yield f"The ns-3 node with id {router} had no route to {beyond}. Add one in {_KEY}."
        if others := [pair for pair in self._lost if pair not in unrouted and pair[1] not in dead_ends]:
            yield self._loss_note(others)

    def _loss_note(self, pairs: list[tuple[int, int]]) -> str:
        count, nodes = sum(self._lost[pair] for pair in pairs), sorted({node for pair in pairs for node in pair})
        if self._ip.transport == "tcp":
            cause = "TCP could not connect, or delivered nothing for network.timeout_s. Check the routes both ways."
        elif self._hosts.LateDatagrams():
            cause = "Some datagrams came only after network.timeout_s; raise it."
        else:
            cause = 'UDP datagrams were dropped. Pace them with network.send_rate_bps, or use transport = "tcp".'
        return f"Lost messages: {count}, between {named_nodes(nodes)}. {cause}"

    def close(self) -> None:
        self._hosts.__destruct__()
        self._kept.clear()
