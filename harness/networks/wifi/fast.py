"""`engine = "fast"` for Wi-Fi: one step for each frame on the air. It shares no MAC or PHY code with ns-3."""

from collections.abc import Iterable, Iterator
from typing import Any

from gradwave.harness.networks.wifi.cell import CellNetwork
from gradwave.harness.networks.wifi.description import geometry_settings, traffic_settings
from gradwave.harness.networks.wifi.geometry import geometry_of
from gradwave.harness.settings.networks.wifi import RETRY_LIMIT, RadioPower, WifiSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.engine import engine
from gradwave.harness.support.seeds import Seeds

_LONGEST_LINK_M = 600
"""Beyond this, a signal's round trip outlasts the 4 us in which a frame is sensed."""
_CHECK = "`gradwave validate EXPERIMENT` measures its error in this cell."


class FastWifi(CellNetwork):
    def notes(self) -> Iterable[str]:
        return [*super().notes(), *(f"{doubt} {_CHECK}" for doubt in self._doubts())]

    def _doubts(self) -> Iterator[str]:
        """Where the engine is known to miss its tolerance."""
        linked = [pair for pair, totals in self.link_totals().items() if totals["delivered_bytes"]]
        if linked and (farthest_m := self.geometry.distance_m(*zip(*linked, strict=True)).max()) > _LONGEST_LINK_M:
            yield f"The fast engine leaves out the time that a signal travels, which matters over {farthest_m:,.0f} m."


def build(wifi: WifiSettings, settings: RunSettings, seeds: Seeds) -> CellNetwork:
    geometry = geometry_of(wifi, settings.workers.count, seeds)
    traffic = traffic_settings(wifi, settings, seeds, geometry, wifi.access_point)
    cell = engine().Cell(traffic)
    cell.use_fast_mac(geometry_settings(wifi, geometry, seeds), _mac_settings(wifi, traffic.access_points, seeds))
    return FastWifi(cell, wifi, settings, geometry)


def _mac_settings(wifi: WifiSettings, access_points: list[int], seeds: Seeds) -> Any:
    power_w = wifi.radio_power_w or RadioPower()
    return engine().MacSettings(
        radios=wifi.radios(len(access_points)),
        access_points=access_points,
        qos=wifi.qos,
        rts=wifi.rts_cts,
        retry_limit=int(wifi.attributes.get(RETRY_LIMIT, 7)),
        limits_block_ack_retries=RETRY_LIMIT in wifi.attributes,
        category=engine().Category[wifi.access_category],
        packet_bytes=wifi.packet_bytes,
        transmit_w=power_w.transmit,
        receive_w=power_w.receive,
        idle_w=power_w.idle,
        seed=seeds.integer("backoff"),
    )
