"""What the host has counted, as accounts and as the `flows` and `links` tables."""

import dataclasses
from typing import Any

import numpy as np

from gradwave.harness.networks.protocol import Account, Columns
from gradwave.harness.networks.wifi.flows import Source
from gradwave.harness.networks.wifi.geometry import Floats
from gradwave.harness.support.engine import engine
from gradwave.harness.support.nanoseconds import NS_PER_S


def _counts(books: Any) -> dict[str, int]:
    fates = books.fates
    counts = {"offered": books.offered} | {fate.name: fates[fate] for fate in engine().Fate}
    return {f"{unit}_{name}": getattr(count, unit) for unit in ("packets", "bytes") for name, count in counts.items()}


def _queue_columns(queue: Any) -> Account:
    counters = queue.counters
    return _counts(queue.books) | {name: getattr(counters, name) for name in counters.fields}


class Books:
    """The counts of one instant."""

    def __init__(self, cell: Any, sources: list[Source]) -> None:
        books = cell.books()
        self._nodes = books.nodes
        self._flows = list(zip(sources, books.flows, strict=True))

    def accounts(self) -> list[Account]:
        """For every node. Where a category other than best effort is in use, each has columns of its own too."""
        used = [own for own in engine().Category if any(queues[own].books.offered.packets for queues in self._nodes)]
        split = any(own.name != "best_effort" for own in used)
        idle = {"background_bytes_offered": 0, "background_bytes_delivered": 0, "background_delay_s": 0.0}
        accounts: list[Account] = []
        for queues in self._nodes:
            rows = [_queue_columns(queue) for queue in queues]
            accounts.append({name: sum(row[name] for row in rows) for name in rows[0]} | idle)
            for own in used if split else ():
                accounts[-1] |= {f"{name}_{own.name}": value for name, value in rows[own].items()}
        for source, flow in self._flows:
            if source.kind == "background":
                counts = _counts(flow.books)
                accounts[source.src] |= {
                    "background_bytes_offered": counts["bytes_offered"],
                    "background_bytes_delivered": counts["bytes_delivered"],
                    "background_delay_s": flow.delay_ns / NS_PER_S,
                }
        return accounts

    def message_bytes_delivered(self) -> int:
        """All that is delivered and belongs to no flow. A relayed byte counts on each hop."""
        delivered = engine().Fate.delivered
        all_bytes = sum(queue.books.fates[delivered].bytes for queues in self._nodes for queue in queues)
        return int(all_bytes - sum(flow.books.fates[delivered].bytes for _, flow in self._flows))

    def flows(self) -> Columns:
        """The user's own flows come first, so that the `flow` column is a place in `network.flows`."""
        shown = [(source, flow) for source, flow in self._flows if source.kind != "background" or source.rate_bps != 0]
        columns: Columns = {}
        for number, (source, flow) in enumerate(sorted(shown, key=lambda pair: pair[0].kind != "flow")):
            row, counts = {"flow": number, **dataclasses.asdict(source)}, _counts(flow.books)
            for unit in ("packets", "bytes"):
                for fate in ("offered", "delivered", "dropped", "queued"):
                    row[f"{unit}_{fate}"] = sum(n for name, n in counts.items() if name.startswith(f"{unit}_{fate}"))
            row["delay_s"] = flow.delay_ns / NS_PER_S if counts["packets_offered"] else None
            for name, value in row.items():
                columns.setdefault(name, []).append(value)
        return columns


class LinkLog:
    """The `links` table as it grows."""

    def __init__(self) -> None:
        self._rounds = 0
        self.columns: Columns = {}

    def end_round(self, time_ns: int, links: Columns, positions_m: Floats) -> None:
        """`links` has a column for each field of the engine's `LinkUse`."""
        self._rounds += 1
        rows = len(links["src"])
        added: Columns = {
            "round": [self._rounds] * rows,
            **{name: links[name] for name in ("src", "dst", "attempts", "failures")},
            "time_s": [time_ns / NS_PER_S] * rows,
            "distance_m": np.linalg.norm(positions_m[links["src"]] - positions_m[links["dst"]], axis=1).tolist(),
            **{name: [None if mean != mean else mean for mean in links[name]] for name in ("snr_db", "rate_bps")},
        }
        for name, values in added.items():
            self.columns.setdefault(name, []).extend(values)
