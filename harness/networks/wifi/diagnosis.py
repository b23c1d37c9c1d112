"""The notes of a Wi-Fi run: what held its traffic up, with the figure and the setting to change.

They rest on what the traffic layer counts, so they are the same for every engine. A remedy is given as `key = value`
where it can be, and only where the run's other settings allow it. The tests apply each one.
"""

import collections
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradwave.harness.networks.protocol import SERVER, Columns
from gradwave.harness.networks.wifi.budget import Budget, link_radio
from gradwave.harness.networks.wifi.geometry import Geometry
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.support.naming import listed, named_nodes

Pair = tuple[int, int]

_FAILING = 0.3
"""A link on which this share of attempts fails is looked into."""
_FEW_ATTEMPTS = 7
_STRONGEST_DBM = 36
"""No more transmit power than this is advised: 4 W is the most that Wi-Fi may radiate."""
_RADIO_ATTRIBUTE = re.compile("Phy::|Propagation|Preamble|ErrorRate|Manager::DataMode")
_LEARNERS = ("minstrel", "thompson", "aarf")


class Route(NamedTuple):
    """The messages from one node to another, those still under way included. Times are their sums.

    Attributes:
        stalled_s: The part of `transport_s` that no other connection made use of.
    """

    messages: float
    arrived: float
    lost: float
    timeouts: float
    queue_s: float
    contention_s: float
    air_s: float
    transport_s: float
    stalled_s: float

    @property
    def time_s(self) -> float:
        return self.queue_s + self.contention_s + self.air_s + self.transport_s


def read_routes(cell: Any) -> dict[Pair, Route]:
    def in_seconds(route: Any) -> Route:
        times_ns = route.queue_ns, route.contention_ns, route.air_ns, route.transport_ns, route.stalled_ns
        return Route(route.messages, route.arrived, route.lost, route.timeouts, *(ns * 1e-9 for ns in times_ns))

    return {(route.src, route.dst): in_seconds(route) for route in cell.routes()}


class _Finding(NamedTuple):
    """One cause, on one link or route. Of those with the same title, the gravest explains them all."""

    title: str
    pair: Pair
    gravity: float
    explanation: str


@dataclass(frozen=True)
class Diagnosis:
    """
    Attributes:
        links: What `CellNetwork.link_totals` gives.
        flows: The `flows` table.
        absent: The workers that were away at some time.
        persistences: The last that a controller gave each worker.
    """

    wifi: WifiSettings
    geometry: Geometry
    links: dict[Pair, dict[str, float]]
    routes: dict[Pair, Route]
    flows: Columns
    absent: Collection[int]
    persistences: dict[int, float]
    is_associated: Callable[[int], bool]
    time_s: float

    def notes(self) -> Iterator[str]:
        findings = list(self._of_links())
        # A link that does not work makes its messages wait too, which then needs no other explanation.
        breaks = (_OUT_OF_REACH, _TOO_FAST, _UNASSOCIATED, _COLLISIONS)
        broken = {frozenset(f.pair) for f in findings if f.title in breaks}
        findings += self._of_waits({pair: r for pair, r in self.routes.items() if frozenset(pair) not in broken})
        by_title = collections.defaultdict(list)
        for finding in findings:
            by_title[finding.title].append(finding)
        for title, alike in by_title.items():
            worst = max(alike, key=lambda finding: finding.gravity)
            who, name = self._names({finding.pair for finding in alike}), self._names([worst.pair])
            text = f"at worst, for {name}, " * (who != name) + worst.explanation
            yield f"{title}: {who}. {text[0].upper()}{text[1:]}"
        if self.wifi.rate_control == "minstrel" and self.wifi.aggregates:
            yield _MINSTREL

    def _names(self, pairs: Collection[Pair]) -> str:
        """The nodes at their ends. A link with the server goes by its other end."""
        roles, nodes = self.geometry.roles, sorted({node for pair in pairs for node in pair} - {SERVER})
        workers = named_nodes(node for node in nodes if roles[node] == "worker")
        return listed([workers] * bool(workers) + [f"{roles[n]} {n}" for n in nodes if roles[n] != "worker"])

    def _more_power(self, by_db: float) -> str:
        needed_dbm = math.ceil(max(self.geometry.tx_powers_dbm) + by_db)
        return f"Move it closer{f', or set network.tx_power_dbm = {needed_dbm}' * (needed_dbm <= _STRONGEST_DBM)}."

    def _of_links(self) -> Iterator[_Finding]:
        wifi, radios = self.wifi, self.wifi.radios(len(self.geometry.roles))
        losses = collections.Counter[Pair]()
        for (src, dst), route in self.routes.items():
            relayed = wifi.access_point and SERVER not in (src, dst)
            for hop in ((src, SERVER), (SERVER, dst)) if relayed else ((src, dst),):
                losses[hop] += int(route.lost)
        ours = [node for node, centre in enumerate(self.geometry.centres) if centre == SERVER]
        strangers = {(node, SERVER) for node in ours if not self.is_associated(node)}
        senders = np.unique([src for src, _ in self.links]).astype(int)
        knows_radio = not (wifi.scenario or wifi.speed_mps or any(map(_RADIO_ATTRIBUTE.search, wifi.attributes)))
        for pair in sorted({*self.links, *losses, *strangers}):
            if max(pair) > ours[-1]:
                continue
            link = _Link(pair, losses[pair], self.links.get(pair, {}))
            stranger = (max(pair), SERVER) in strangers and SERVER in pair
            if not (stranger or link.is_failing or wifi.rate_control in _LEARNERS):
                continue
            radio = link_radio(*(radios[node] for node in pair))
            budget = Budget.of(self.geometry, radio, *pair) if knows_radio else None
            if budget and not budget.best_rate_bps and not (self._nakagami_m and link.delivers):
                yield self._out_of_reach(link, budget)
            elif stranger:
                yield self._unassociated(link, budget)
            elif any(node in self.absent for node in pair):
                if link.lost:
                    yield _Finding("Absent", pair, link.lost, f"{link.losses}; see workers.absences.")
            elif causes := list(self._causes(link, budget, senders)) if budget else []:
                yield from causes
            elif link.lost or (link.is_failing and not link.delivers):
                yield self._unexplained(link)

    @property
    def _nakagami_m(self) -> float | None:
        return self.wifi.nakagami_m or (1 if self.wifi.doppler_hz else None)

    def _out_of_reach(self, link: "_Link", budget: Budget) -> _Finding:
        slowest_bps = min(budget.needs_db)
        short_db = -budget.margin_db(slowest_bps)
        text = (
            f"the signal is {budget.power_dbm:.1f} dBm at {self.geometry.distance_m(*link.pair):.4g} m, "
            f"{short_db:.1f} dB too weak for any rate. {self._more_power(short_db + 3)}"
        )
        return _Finding(_OUT_OF_REACH, link.pair, short_db, text)

    def _unassociated(self, link: "_Link", budget: Budget | None) -> _Finding:
        signal = f", though its signal is {budget.power_dbm:.1f} dBm" if budget else ""
        own = "network.scenario" if self.wifi.scenario else "network.attributes" if self.wifi.attributes else None
        remedy = f"Check its range, and any SSID or timeout in {own}." if own else self._more_power(6)
        text = f"the handshake with the access point never completed{signal}, so its packets were dropped. {remedy}"
        return _Finding(_UNASSOCIATED, link.pair, 0, text)

    def _causes(self, link: "_Link", budget: Budget, senders: np.ndarray[Any, Any]) -> Iterator[_Finding]:
        wifi, best_bps = self.wifi, budget.best_rate_bps
        rate_bps = budget.constant_bps or link.rate_bps or min(budget.needs_db)
        snr = f"the SNR is {budget.snr_db:.1f} dB"
        if wifi.rate_control in _LEARNERS and link.attempts >= 3 * _FEW_ATTEMPTS and not self._nakagami_m:
            too_high = link.is_failing and rate_bps > best_bps
            if too_high or rate_bps < best_bps / 2:
                text = (
                    f"{snr}, enough for {_mbps(best_bps)}, but {wifi.rate_control} averaged {_mbps(rate_bps)} and "
                    f'{link.failures}. Set network.rate_control = "ideal".'
                )
                yield _Finding("Rate control has not converged", link.pair, abs(math.log(rate_bps / best_bps)), text)
        if not link.is_failing:
            return
        if budget.constant_bps and best_bps and rate_bps > best_bps:
            text = (
                f"{snr}, {_mbps(rate_bps)} needs {budget.need_db(rate_bps):.1f} dB, and {link.failures}. "
                f"Set network.rate_bps = {best_bps / 1e6:.4g}e6, "
                'or leave it out and set network.rate_control = "ideal".'
            )
            yield _Finding(_TOO_FAST, link.pair, -budget.snr_db, text)
            return
        if (m := self._nakagami_m) and budget.outage(rate_bps, m) > link.failed / 4:
            text = (
                f"fades take its margin of {budget.margin_db(rate_bps):.1f} dB {budget.outage(rate_bps, m):.0%} of "
                f"the time, and {link.failures}. {self._more_power(10)}"
            )
            yield _Finding("Deep fades", link.pair, link.failed, text)
        if (chance := self.persistences.get(link.pair[0], 0)) and self._colliding(chance) > link.failed / 2:
            text = (
                f"its persistence ended at {chance:.3g}, which is high for {len(self.persistences)} workers, and "
                f"{link.failures}. Have the controller keep it under {0.2 / len(self.persistences):.2g}."
            )
            yield _Finding(_COLLISIONS, link.pair, link.failed, text)
        if wifi.has_geometry and (hidden := self._count_hidden(link.pair, budget.need_db(rate_bps), senders)):
            remedy = "Move them closer together" if wifi.rts_cts else "Set network.rts_cts = true"
            text = f"{hidden} of the other senders cannot be heard, and {link.failures}. {remedy}."
            yield _Finding("Hidden terminals", link.pair, link.failed, text)

    def _colliding(self, persistence: float) -> float:
        """The chance that another worker sends in the same slot, if all have this persistence and a packet."""
        return 1 - (1 - persistence) ** (len(self.persistences) - 1)

    def _count_hidden(self, pair: Pair, need_db: float, senders: np.ndarray[Any, Any]) -> int:
        src, dst = pair
        received_dbm = self.geometry.received_dbm
        others = senders[(senders != src) & (senders != dst)]
        # A receiver that has locked on to another frame misses this one, however strong it is.
        disturbs = received_dbm(others, dst) > min(
            self.geometry.sensitivity_dbm, float(received_dbm(src, dst)) - need_db
        )
        deaf = np.minimum(received_dbm(others, src), received_dbm(src, others)) < self.geometry.sensitivity_dbm
        return int(np.sum(disturbs & deaf))

    def _unexplained(self, link: "_Link") -> _Finding:
        wifi = self.wifi
        if wifi.speed_mps:
            remedy = f"It moves, and may have left the range. {self._more_power(10)}"
        elif wifi.downlink == "broadcast" and link.pair[0] == SERVER:
            remedy = 'A broadcast is never sent again; set network.downlink = "unicast".'
        elif wifi.on_loss == "drop":
            remedy = 'One dropped packet loses a message; set network.on_loss = "repair".'
        else:
            remedy = "Its SNR and rate are in the links table."
        return _Finding("Packets lost", link.pair, link.failed, f"{link.losses}, and {link.failures}. {remedy}")

    def _of_waits(self, routes: dict[Pair, Route]) -> Iterator[_Finding]:
        load = self._overload()
        # Voice would help no more than video, and collapses in a crowd.
        categories = {self.wifi.access_category, *self.flows.get("access_category", ())}
        priority = ', or set network.access_category = "video"' * categories.isdisjoint({"video", "voice"})
        could_be_linux = self.wifi.tcp.stack == "ns3" and not self.wifi.tcp_attributes()
        linux = ' For shorter timers, set network.tcp.stack = "linux".' * could_be_linux
        tcp_dominates = sum(4 * route.stalled_s - route.time_s for route in routes.values()) > 0
        for pair, route in routes.items():
            if not route.time_s or any(node in self.absent for node in pair):
                continue
            if load and route.air_s < route.time_s / 10:
                text = (
                    f"messages waited {1 - route.air_s / route.time_s:.1%} of the time. {load}. "
                    f"Lower that traffic{priority}."
                )
                yield _Finding("Starved by background traffic", pair, route.time_s, text)
            waited = f"the link stood idle for {route.stalled_s / route.time_s:.0%} of its messages' time"
            if route.timeouts and route.stalled_s > route.time_s / 4:
                text = f"{waited}, and TCP's timer expired {_times(route.timeouts)}. {_WITHOUT_TCP}{linux}"
                yield _Finding("TCP timeouts", pair, route.stalled_s, text)
            elif tcp_dominates and route.stalled_s > route.time_s / 4:
                text = f"{waited}, while TCP waited for ACKs. {_WITHOUT_TCP}"
                yield _Finding("Waiting for TCP", pair, route.stalled_s, text)

    def _overload(self) -> str | None:
        """How much other traffic there was, if it took most of the air and wanted more."""
        if not self.flows or not self.time_s:
            return None
        offered, delivered, queued = (sum(self.flows[f"bytes_{fate}"]) for fate in ("offered", "delivered", "queued"))
        messages_s = sum(route.air_s for route in self.routes.values())
        if 2e9 * messages_s > sum(link["air_ns"] for link in self.links.values()):
            return None
        carried = f"Other traffic got {_mbps(8 * delivered / self.time_s)}"
        if "saturated" in self.flows["pattern"]:
            return f"{carried} and always had more"
        return f"{carried} of the {_mbps(8 * offered / self.time_s)} that it offered" if queued > offered / 20 else None


class _Link:
    """A directed link's totals, and the phrases for them."""

    def __init__(self, pair: Pair, lost: int, totals: dict[str, float]) -> None:
        self.pair, self.lost = pair, lost
        self.attempts = totals.get("attempts", 0)
        self.failed = totals["failures"] / self.attempts if self.attempts else 0.0
        self.rate_bps = float(np.nan_to_num(totals.get("rate_bps", 0)))
        self.delivers = totals.get("air_ns", 0) > 0
        self.is_failing = lost > 0 or (self.attempts >= _FEW_ATTEMPTS and self.failed >= _FAILING)
        self.failures = f"{self.failed:.0%} of {self.attempts:,.0f} attempts failed"
        self.losses = f"{lost:,} of its messages {'was' if lost == 1 else 'were'} lost" if lost else "nothing arrived"


def _times(count: float) -> str:
    return "once" if count == 1 else f"{count:,.0f} times"


def _mbps(rate_bps: float) -> str:
    return f"{rate_bps / 1e6:.4g} Mb/s"


_OUT_OF_REACH = "Out of reach"
_TOO_FAST = "Too weak for this rate"
_COLLISIONS = "Collisions"
_UNASSOCIATED = "Never associated"
_WITHOUT_TCP = 'Set network.transport = "udp" to see the time without TCP.'
_MINSTREL = (
    "Minstrel starts each link at the lowest rate, so the first rounds are slow. "
    'Leave them out, or set network.rate_control = "ideal".'
)
