"""A compiled Wi-Fi cell behind the seam. Per-packet work stays in C++; Python hears only of whole transfers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from gradwave.harness.networks.protocol import SERVER, Account, Columns, Link, Network, Outcome, Sending, Transfer
from gradwave.harness.networks.wifi.books import Books, LinkLog
from gradwave.harness.networks.wifi.budget import in_range
from gradwave.harness.networks.wifi.description import access_settings
from gradwave.harness.networks.wifi.diagnosis import Diagnosis, read_routes
from gradwave.harness.networks.wifi.flows import sources_of
from gradwave.harness.networks.wifi.geometry import Floats, Geometry
from gradwave.harness.settings.networks.access import Access
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.engine import engine
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.nanoseconds import NS_PER_S


class CellNetwork(Network):
    """
    Attributes:
        geometry: Of the built-in cell. Of a user's scenario, it tells only how many nodes there are.
    """

    def __init__(self, cell: Any, wifi: WifiSettings, settings: RunSettings, geometry: Geometry) -> None:
        self.now_ns = 0
        self.geometry = geometry
        self._cell = cell
        self._wifi = wifi
        self._workers = settings.workers.count
        self._sources = sources_of(wifi, self._workers)
        self._broadcasts_models = wifi.downlink == "broadcast"
        self._has_positions = wifi.has_geometry or wifi.scenario is not None
        self._starts_m = self._positions_m()
        keeps_links = self._has_positions if settings.measure.links is None else settings.measure.links
        self._link_log = LinkLog() if keeps_links else None
        self._on_backoff = settings.controller.backoff
        self._categories = [engine().Category[wifi.access_category]] * (self._workers + 1)
        self._absent: set[int] = set()
        self._persistences: dict[int, float | None] = {}
        self._pacer: Callable[[Any, int], int] | None = None
        self._purposes = {purpose.name: purpose for purpose in engine().Purpose}

    def queue_packets(self, node: int) -> int:
        return self._cell.queue_packets(node)  # type: ignore[no-any-return]

    def send(self, transfer: Transfer) -> None:
        src, purpose = transfer.src, transfer.purpose
        broadcast = transfer.broadcast or (self._broadcasts_models and src == SERVER and purpose == "model")
        self._cell.send(transfer.id, src, transfer.dsts, transfer.size_bytes, self._purposes[purpose], broadcast)

    def cancel(self, transfer_id: int) -> None:
        self._cell.cancel(transfer_id)

    def set_access(self, node: int, access: Access) -> None:
        for key in () if self._wifi.qos else access.changed("txop_limit_s", "access_category"):
            raise InputError(f"controller.kind: it returned {key}, which needs EDCA; use 802.11n, ac or ax")
        category = engine().Category[access.access_category or self._wifi.access_category]
        if (before := self._categories[node]) != category:
            self._cell.set_access(node, before, engine().Access())
            self._cell.set_category(node, category)
            self._categories[node] = category
        self._persistences[node] = None if self._on_backoff else access.persistence
        self._cell.set_access(node, category, access_settings(access, self._on_backoff))

    def sending(self, node: int) -> Sending:
        own = self._cell.sending(node)
        return Sending(own.attempts, own.failures, own.packets, own.waited_s)

    def set_presence(self, node: int, present: bool) -> None:
        self._absent.add(node)
        self._cell.set_presence(node, present)

    def pace(self, pacer: Callable[[Any, int], int] | None) -> None:
        self._pacer = pacer

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        if self._pacer:
            self.now_ns = self._pacer(self._cell, until_ns)
            return ()
        outcomes = [_outcome(ended) for ended in self._cell.advance(until_ns)]
        self.now_ns = outcomes[0].time_ns if outcomes else until_ns
        return outcomes

    def accounts(self) -> list[Account]:
        accounts = self._books().accounts()[: self._workers + 1]
        for node, account in enumerate(accounts):
            if self._has_positions:
                account["x_m"], account["y_m"], _ = self._starts_m[node].tolist()
            if self._wifi.radio_power_w is not None:
                account["radio_energy_j"] = self._cell.radio_energy_j(node)
        return accounts

    def message_bytes_delivered(self) -> float:
        return self._books().message_bytes_delivered()

    def reach(self, node: int) -> Collection[int] | None:
        wifi = self._wifi
        if not wifi.has_geometry or wifi.scenario is not None:
            return None
        near = in_range(wifi, self.geometry, SERVER if wifi.access_point else node, self._workers + 1)
        return near if node in near else {node}

    def link(self, node: int, other: int) -> Link | None:
        last = self._cell.link(node, other)
        return None if last is None else Link(last.snr_db, last.rate_bps, last.age_ns / NS_PER_S)

    def link_totals(self) -> dict[tuple[int, int], dict[str, float]]:
        """By sender and receiver, the other fields of the engine's `LinkUse` over the run so far."""
        links = self._cell.link_use(True)
        pairs = zip(links.pop("src"), links.pop("dst"), strict=True)
        return {pair: {name: values[row] for name, values in links.items()} for row, pair in enumerate(pairs)}

    def notes(self) -> Iterable[str]:
        diagnosis = Diagnosis(
            self._wifi,
            self.geometry,
            links=self.link_totals(),
            routes=read_routes(self._cell),
            flows=self._books().flows(),
            absent=self._absent,
            persistences={node: chance for node, chance in self._persistences.items() if chance},
            is_associated=self._cell.is_associated,
            time_s=self.now_ns / NS_PER_S,
        )
        return list(diagnosis.notes())

    def end_round(self) -> None:
        if self._link_log:
            self._link_log.end_round(self.now_ns, self._cell.link_use(False), self._positions_m())

    def tables(self) -> dict[str, Columns]:
        self.end_round()  # The one that the end of the run cut short.
        return {"flows": self._books().flows(), "links": self._link_log.columns if self._link_log else {}}

    def _books(self) -> Books:
        return Books(self._cell, self._sources)

    def _positions_m(self) -> Floats:
        if not self._wifi.speed_mps and self._wifi.scenario is None:
            return self.geometry.positions_m
        return np.array(self._cell.positions())

    def close(self) -> None:
        self._cell.close()


def _outcome(ended: Any) -> Outcome:
    return Outcome(
        ended.id,
        ended.dst,
        ended.time_ns,
        ended.status._name_,
        ended.attempts,
        ended.queue_ns,
        ended.contention_ns,
        ended.air_ns,
        ended.transport_ns,
        tuple(sorted(lost)) if (lost := ended.lost_ranges) else (),
    )
