"""A compiled Wi-Fi cell behind the seam. Per-packet work stays in C++; Python hears only of whole transfers."""

from array import array
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gradwave.harness.networks.protocol import (
    SERVER,
    Account,
    Columns,
    Link,
    Network,
    Outcome,
    Purpose,
    Sending,
    Status,
    Transfer,
)
from gradwave.harness.networks.wifi.books import LINK_COLUMNS, Books, LinkLog, read_links
from gradwave.harness.networks.wifi.budget import in_range
from gradwave.harness.networks.wifi.description import CATEGORIES, access_settings
from gradwave.harness.networks.wifi.diagnosis import Diagnosis, read_routes
from gradwave.harness.networks.wifi.flows import sources_of
from gradwave.harness.networks.wifi.geometry import Floats, Geometry
from gradwave.harness.settings.networks.access import Access
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.nanoseconds import NS_PER_S

CPP = Path(__file__).resolve().parents[3] / "engine"
_HOST = ("background.h", "frames.h", "links.h", "time_split.h", "traffic.h", "byte_stream.h", "traffic.cc")
_SHARED = ("cell.h", "draws.h", "phy/geometry.h", *(f"host/{name}" for name in (*_HOST, "traffic_books.cc")))
TRAFFIC_FILES = tuple(CPP / name for name in _SHARED)

# In the order of the enums in frames.h.
_PURPOSES = {name: index for index, name in enumerate(get_args(Purpose))}
_STATUSES = get_args(Status)


class CellNetwork(Network):
    """
    Attributes:
        geometry: Of the built-in cell. Of a user's scenario, it tells only how many nodes there are.
    """

    def __init__(self, cell: Any, wifi: WifiSettings, settings: RunSettings, geometry: Geometry) -> None:
        self.now_ns = 0
        self.geometry = geometry
        cell.__python_owns__ = True  # Or `__destruct__` would only drop the pointer.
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
        self._categories = [CATEGORIES.index(wifi.access_category)] * (self._workers + 1)
        self._absent: set[int] = set()
        self._persistences: dict[int, float | None] = {}
        self._words = array("l", bytes(8 * 1024))
        self._reading = array("d", [0, 0, 0])
        # Looked up once: these four are called for every message.
        self._send, self._advance, self._read, self._backlog = cell.Send, cell.Advance, cell.Read, cell.QueuePackets

    def queue_packets(self, node: int) -> int:
        return self._backlog(node)  # type: ignore[no-any-return]

    def send(self, transfer: Transfer) -> None:
        *others, last = transfer.dsts
        for dst in others:
            self._cell.AddReceiver(dst)
        src, purpose = transfer.src, transfer.purpose
        broadcast = transfer.broadcast or (self._broadcasts_models and src == SERVER and purpose == "model")
        self._send(transfer.id, src, last, transfer.size_bytes, _PURPOSES[purpose], broadcast)

    def cancel(self, transfer_id: int) -> None:
        self._cell.Cancel(transfer_id)

    def set_access(self, node: int, access: Access) -> None:
        for key in () if self._wifi.qos else access.changed("txop_limit_s", "access_category"):
            raise InputError(f"controller.kind: it returned {key}, which needs EDCA; use 802.11n, ac or ax")
        category = CATEGORIES.index(access.access_category or self._wifi.access_category)
        if (before := self._categories[node]) != category:
            self._cell.SetAccess(node, before, self._cell.StandardAccess())
            self._cell.SetCategory(node, category)
            self._categories[node] = category
        self._persistences[node] = None if self._on_backoff else access.persistence
        self._cell.SetAccess(node, category, access_settings(self._cell.StandardAccess(), access, self._on_backoff))

    def sending(self, node: int) -> Sending:
        values = array("d", Sending())
        self._cell.ReadSending(node, values)
        return Sending(*values)

    def set_presence(self, node: int, present: bool) -> None:
        self._absent.add(node)
        self._cell.SetPresence(node, present)

    def advance(self, until_ns: int) -> Sequence[Outcome]:
        count = self._advance(until_ns)
        if not count:
            self.now_ns = until_ns
            return ()
        if count > len(self._words):
            self._words = array("l", bytes(16 * count))
        words, outcomes, at = self._words, [], 0
        self._read(words)
        while at < count:
            id, dst, time_ns, status, attempts, queue, contention, air, transport, range_words = words[at : at + 10]
            outcome = Outcome(id, dst, time_ns, _STATUSES[status], attempts, queue, contention, air, transport)
            at += 10 + range_words
            if range_words:
                ends = words[at - range_words : at]
                outcome.lost_ranges = tuple(sorted(zip(ends[::2], ends[1::2], strict=True)))
            outcomes.append(outcome)
        self.now_ns = time_ns
        return outcomes

    def accounts(self) -> list[Account]:
        accounts = self._books().accounts()[: self._workers + 1]
        for node, account in enumerate(accounts):
            if self._has_positions:
                account["x_m"], account["y_m"], _ = self._starts_m[node].tolist()
            if self._wifi.radio_power_w is not None:
                account["radio_energy_j"] = self._cell.RadioEnergyJ(node)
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
        if not self._cell.ReadLink(node, other, self._reading):
            return None
        snr_db, rate_bps, age_ns = self._reading
        return Link(snr_db, rate_bps, age_ns / NS_PER_S)

    def link_totals(self) -> dict[tuple[int, int], dict[str, float]]:
        """By sender and receiver, the other `LINK_COLUMNS` over the run so far. A mean of nothing is NaN."""
        return {
            (int(src), int(dst)): dict(zip(LINK_COLUMNS[2:], values, strict=True))
            for src, dst, *values in read_links(self._cell, ever=True).tolist()
        }

    def notes(self) -> Iterable[str]:
        diagnosis = Diagnosis(
            self._wifi,
            self.geometry,
            links=self.link_totals(),
            routes=read_routes(self._cell),
            flows=self._books().flows(),
            absent=self._absent,
            persistences={node: chance for node, chance in self._persistences.items() if chance},
            is_associated=self._cell.IsAssociated,
            time_s=self.now_ns / NS_PER_S,
        )
        return list(diagnosis.notes())

    def end_round(self) -> None:
        if self._link_log:
            self._link_log.end_round(self.now_ns, read_links(self._cell, ever=False), self._positions_m())

    def tables(self) -> dict[str, Columns]:
        self.end_round()  # The one that the end of the run cut short.
        return {"flows": self._books().flows(), "links": self._link_log.columns() if self._link_log else {}}

    def _books(self) -> Books:
        return Books(self._cell, len(self.geometry.roles), self._sources)

    def _positions_m(self) -> Floats:
        if not self._wifi.speed_mps and self._wifi.scenario is None:
            return self.geometry.positions_m
        positions_m = np.zeros_like(self.geometry.positions_m)
        self._cell.ReadPositions(positions_m.ravel())
        return positions_m

    def close(self) -> None:
        self._cell.__destruct__()
