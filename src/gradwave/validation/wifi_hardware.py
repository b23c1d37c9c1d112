"""Wi-Fi against published measurements of real hardware, to which nothing is fitted. The manual credits them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gradwave.harness.kernel.node import Node, Process
from gradwave.harness.networks.protocol import SERVER
from gradwave.harness.support.platforms import has_ns3
from gradwave.store.results import Results
from gradwave.studies.study import run
from gradwave.training.algorithms.base import Algorithm
from gradwave.validation.check import Check

Table = dict[str, Any]

MEASUREMENTS = Path(__file__).with_name("wifi_hardware.csv")
GOODPUT_TOLERANCE = 0.10
SHARE_TOLERANCE = 0.15
RESENT_TOLERANCE = 0.01
BEST_WIFI_5_MBPS = (590, 650, 750)
"""The least that passes, the best adapter's, and the most."""
SETS = {
    "morrownr": "USB adapters on a clear channel",
    "mt76": "Routers with a fast client",
    "armbian": "Cheap adapters on a shared channel",
    "boards": "Boards that their bus holds back",
}
"""The measurements that are shown and not checked, since the device or the room decides them."""
ATH9K, UNEQUAL = "An ath9k access point", "Two fast stations and a slow one"

_ENGINES = {"fast": "fast engine", "ns3": "ns-3"}
_PIECES = 500
_WIRE = {"rate_bps": 1e9, "latency_s": 1e-4}
_PING = {"rate_bps": 20 * 8 * 56, "packet_bytes": 56}
_UNEQUAL_LINKS = ((144.4e6, 2), (144.4e6, 2), (7.2e6, 1))
"""The highest and lowest rates of a two-stream 802.11n radio at 20 MHz, with their streams."""
_UNEQUAL_MBPS = {"fifo": (19.17, 19.83, 2.58), "airtime": (25.09, 25.21, 1.77)}


class Bulk(Algorithm):
    """As iperf, it gives each connection more than it can carry. The pieces that arrive tell how far it got."""

    def server(self, node: Node) -> Process:
        if self.options["direction"] == "down":
            for worker in node.workers:
                self._fill(node, worker, worker)
        yield node.sleep(1e6)

    def worker(self, node: Node) -> Process:
        if self.options["direction"] == "up":
            self._fill(node, SERVER, node.id)
        yield from ()

    def _fill(self, node: Node, to: int, worker: int) -> None:
        for _ in range(_PIECES):
            node.send(None, to, size_bytes=self.options["most_bytes"][worker - 1] // _PIECES, round=1, purpose="data")


def _bulk(name: str, network: Table, most_bps: list[float], time_s: float, direction: str = "down") -> Table:
    options = {"direction": direction, "most_bytes": [round(bps * time_s / 8) for bps in most_bps]}
    return {
        "name": name,
        "workers": {"count": len(most_bps)},
        "algorithm": {"options": options},
        "network": network,
        "stop": {"time_s": time_s},
    }


def _run(cases: list[Table], engine: str, jobs: int) -> tuple[Results, pd.Series]:
    """With the goodput in Mb/s, by case and worker."""
    common = {"task": {"train": False}, "algorithm": {"kind": Bulk}, "network": {"engine": engine}}
    results = run(common | {"cases": cases}, jobs=jobs)
    pieces = results.transfers
    arrived = pieces["size_bytes"].where(pieces["outcome"] == "delivered", 0)
    bits = 8 * arrived.groupby([pieces["case"], pieces[["src", "dst"]].max(axis=1)]).sum()
    return results, bits.div(1e6 * results.runs.set_index("case")["time_s"], level="case")


def measure(quick: bool, jobs: int) -> list[Check]:
    engines = ("fast", "ns3") if has_ns3() and not quick else ("fast",)
    parts = (ath9k, unequal_stations, wifi_5, sent_twice)
    return [*(check for part in parts for engine in engines for check in part(engine, jobs)), *others(jobs)]


def _radio(row: Any) -> Table:
    radio = {
        "standard": row.standard,
        "band_hz": row.band_ghz * 1e9,
        "channel_width_hz": row.width_mhz * 1e6,
        "spatial_streams": row.streams,
        "transport": row.transport,
    }
    if pd.notna(row.rate_mbps):
        radio |= {"rate_bps": row.rate_mbps * 1e6, "guard_interval_s": row.guard_ns / 1e9}
    return radio


def ath9k(engine: str, jobs: int) -> Iterator[Check]:
    """A wired host downloads to two stations for 30 s, and pings them meanwhile."""
    table = pd.read_csv(MEASUREMENTS)
    rows = {f"{row.device}, {row.set.split()[1]}": row for row in table.itertuples() if row.set.startswith("ath9k")}
    pings = [{"src": src, "dst": dst, **_PING} for worker in (1, 2) for src, dst in ((0, worker), (worker, 0))]
    cases = []
    for name, row in rows.items():
        # The driver ends an A-MPDU after 4 ms or 32 packets (ath_lookup_rate and ath_tx_form_aggr in its xmit.c).
        driver = {"aggregate_bytes": min(round(4e-3 * row.rate_mbps * 1e6 / 8), 32 * 1544), "queue": row.set.split()[1]}
        network = _radio(row) | driver | {"backhaul": _WIRE, "flows": pings}
        cases.append(_bulk(name, network, [row.rate_mbps * 1e6] * 2, time_s=30))
    results, mbps = _run(cases, engine, jobs)
    round_trip_ms = 2e3 * results.flows.groupby("case")["delay_s"].mean()
    group = f"{ATH9K} ({_ENGINES[engine]})"
    for name, row in rows.items():
        yield Check(group, f"{name}: goodput (Mb/s)", mbps[name].sum(), row.goodput_mbps, GOODPUT_TOLERANCE)
    for name, row in rows.items():
        if pd.notna(real_ms := row.round_trip_ms):
            yield Check(group, f"{name}: round trip (ms)", round_trip_ms[name], real_ms, 1.0, tolerance_below=0.5)


def unequal_stations(engine: str, jobs: int) -> Iterator[Check]:
    def case(name: str, queue: str, links: tuple[tuple[float, int], ...]) -> Table:
        rates_bps, streams = map(list, zip(*links, strict=True))
        network = {"standard": "802.11n", "rate_bps": rates_bps, "spatial_streams": streams, "queue": queue}
        return _bulk(name, network | {"backhaul": _WIRE}, rates_bps, time_s=10)

    alone = [case(f"{link} alone", "airtime", (link,)) for link in set(_UNEQUAL_LINKS)]
    _, mbps = _run([*alone, *(case(queue, queue, _UNEQUAL_LINKS) for queue in _UNEQUAL_MBPS)], engine, jobs)
    group = f"{UNEQUAL} ({_ENGINES[engine]})"
    for worker, link in enumerate(_UNEQUAL_LINKS, 1):
        title = f"station {worker}, against a third of its Mb/s alone"
        yield Check(group, title, mbps["airtime", worker], mbps[f"{link} alone", 1] / 3, SHARE_TOLERANCE)
    for queue, real_mbps in _UNEQUAL_MBPS.items():
        for worker, real in enumerate(real_mbps, 1):
            yield Check(group, f"station {worker}, {queue}: goodput (Mb/s)", mbps[queue, worker], real, None)


def wifi_5(engine: str, jobs: int) -> Iterator[Check]:
    network = {"standard": "802.11ac", "channel_width_hz": 80e6, "spatial_streams": 2}
    _, mbps = _run([_bulk("one", network, [867e6], time_s=2)], engine, jobs)
    least, best, most = BEST_WIFI_5_MBPS
    yield Check(
        f"The best 802.11ac adapters ({_ENGINES[engine]})",
        f"80 MHz, two streams: goodput (Mb/s), {least} to {most}",
        mbps["one", 1],
        best,
        most / best - 1,
        tolerance_below=1 - least / best,
    )


def sent_twice(engine: str, jobs: int) -> Iterator[Check]:
    """Linux sends nothing again where nothing is lost. The workers' books count what TCP sends again."""
    size_bytes = 6_500_000 if engine == "fast" else 2_000_000
    experiment = {
        "task": {"train": False},
        "algorithm": {"kind": "fedavg"},
        "workers": {"count": 20},
        "messages": {"size_bytes": size_bytes},
        "network": {"engine": engine, "layout": "disc", "radius_m": 15},
        "stop": {"rounds": 3},
    }
    sent_bytes = run(experiment, jobs=jobs).workers["bytes_offered"].sum()
    title = "20 workers, 3 rounds: uploads (MB)"
    group = f"Bytes sent, against those needed ({_ENGINES[engine]})"
    yield Check(group, title, sent_bytes / 1e6, 60 * size_bytes / 1e6, RESENT_TOLERANCE)


def others(jobs: int) -> Iterator[Check]:
    """One station, at the link rate or the signal that was reported, or else beside the access point."""
    table = pd.read_csv(MEASUREMENTS)
    rows = {str(row.Index): row for row in table.itertuples() if row.set in SETS}
    cases = []
    for name, row in rows.items():
        network = _radio(row)
        if pd.notna(row.signal_dbm):
            # By default, 16 dBm loses 46.68 dB over the first metre, and 30 dB for each tenfold distance.
            network["positions_m"] = [[0, 0], [10 ** ((16 - 46.68 - row.signal_dbm) / 30), 0]]
        most_bps = network.get("rate_bps", 7.6e6 * row.width_mhz * row.streams)
        cases.append(_bulk(name, network, [most_bps], 10, row.direction))
    _, mbps = _run(cases, "fast", jobs)
    for name, row in sorted(rows.items(), key=lambda item: list(SETS).index(item[1].set)):
        title = f"{row.device}, {row.standard} at {row.width_mhz} MHz, {row.direction}: goodput (Mb/s)"
        yield Check(f"{SETS[row.set]} (fast engine)", title, mbps[name, 1], row.goodput_mbps, None)
