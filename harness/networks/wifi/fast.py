"""`engine = "fast"` for Wi-Fi: one step for each frame on the air. It shares no MAC, PHY or TCP code with ns-3."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from gradwave.harness.networks.wifi.cell import CellNetwork
from gradwave.harness.networks.wifi.description import geometry_settings, traffic_settings
from gradwave.harness.networks.wifi.diagnosis import read_routes
from gradwave.harness.networks.wifi.fast_modes import curves, modes_of
from gradwave.harness.networks.wifi.geometry import geometry_of
from gradwave.harness.settings.networks.wifi import HEADER_BYTES, RETRY_LIMIT, RadioPower, WifiSettings
from gradwave.harness.settings.networks.wifi_rates import LEGACY_PHYS
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.engine import engine
from gradwave.harness.support.seeds import Seeds

_BEACON_BYTES = {"802.11b": 58, "802.11a": 59, "802.11g": 71, "802.11n": 144, "802.11ac": 165, "802.11ax": 198}
"""As ns-3 builds them."""
_BLOCK_ACK_WINDOW = {"802.11n": 64, "802.11ac": 64, "802.11ax": 256}
_LONGEST_LINK_M = 600
"""Beyond this, a signal's round trip outlasts the 4 us in which a frame is sensed."""
_CHECK = "`gradwave validate EXPERIMENT` measures its error in this cell."
_SUBCHANNEL_DBM = {80e6: -69, 160e6: -62}
"""At which 802.11ax finds a 20 MHz subchannel busy, by the frame's width."""


class FastWifi(CellNetwork):
    def notes(self) -> Iterable[str]:
        return [*super().notes(), *(f"{doubt} {_CHECK}" for doubt in self._doubts())]

    def _doubts(self) -> Iterator[str]:
        """Where the engine is known to miss its tolerance."""
        if timeouts := sum(route.timeouts for route in read_routes(self._cell).values()):
            yield f"The fast engine is less exact after TCP timeouts, and this run had {timeouts:,.0f}."
        linked = [pair for pair, totals in self.link_totals().items() if totals["delivered_bytes"]]
        if linked and (farthest_m := self.geometry.distance_m(*zip(*linked, strict=True)).max()) > _LONGEST_LINK_M:
            yield f"The fast engine leaves out the time that a signal travels, which matters over {farthest_m:,.0f} m."


def build(wifi: WifiSettings, settings: RunSettings, seeds: Seeds) -> CellNetwork:
    geometry = geometry_of(wifi, settings.workers.count, seeds)
    cell = engine().open_fast_cell(
        traffic_settings(wifi, settings, seeds, geometry, wifi.access_point),
        geometry_settings(wifi, geometry, seeds),
        phy_settings(wifi.standard, wifi.width_mhz, wifi.spatial_streams),
        _mac_settings(wifi, settings, seeds),
    )
    return FastWifi(cell, wifi, settings, geometry)


@functools.cache
def phy_settings(standard: str, width_mhz: int, streams: int) -> Any:
    cpp, timing = engine(), LEGACY_PHYS.get(standard, LEGACY_PHYS["802.11a"])
    modes = modes_of(standard, width_mhz, streams)
    names = [mode.name for mode in modes]
    has_subchannels = standard == "802.11ax" and width_mhz > 20
    slowest = LEGACY_PHYS["802.11b"] if standard == "802.11g" else timing
    described = []
    for mode in modes:
        own = [index for index, curve in enumerate(curves()) if curve.mode == mode.curve]
        record = cpp.ModeSettings(
            rate_bps=mode.rate_bps,
            preamble_ns=mode.preamble_ns,
            symbol_ns=mode.symbol_ns,
            extension_ns=mode.extension_ns,
            bits_per_symbol=mode.rate_bps * mode.symbol_ns / 1e9,
            service_bits=mode.service_bits,
            delimiter_bytes=mode.delimiter_bytes,
            width_hz=mode.width_hz,
            detection_width_hz=mode.detection_width_hz,
            subchannel_w=10 ** (_SUBCHANNEL_DBM.get(mode.width_hz, -72) / 10 - 3) if has_subchannels else math.inf,
            streams=mode.streams,
            short_curve=own[0],
            long_curve=own[-1],
            curve_gain=mode.curve_gain,
            ideal_snr=10 ** (curves()[own[0]].ideal_db / 10) / mode.curve_gain,
            answer=names.index(mode.answer),
            for_data=mode.for_data,
            basic=mode.basic,
        )
        described.append(record)
    return cpp.PhySettings(
        slot_ns=1000 * timing.slot_us,
        sifs_ns=1000 * timing.sifs_us,
        eifs_ns=1000 * (timing.sifs_us + slowest.ack_us(modes[0].rate_bps)),
        width_hz=modes[-1].width_hz,
        antennas=streams,
        header_mode=names.index("ErpOfdmRate6Mbps") if standard == "802.11g" else 0,
        curves=[
            cpp.CurveSettings(bits=c.bits, first_db=c.first_db, step_db=c.step_db, losses=c.losses) for c in curves()
        ],
        modes=described,
    )


def _mac_settings(wifi: WifiSettings, settings: RunSettings, seeds: Seeds) -> Any:
    data_mode = _data_mode(wifi.standard, wifi.width_mhz, wifi.spatial_streams, wifi.rate_bps)
    power_w = wifi.radio_power_w or RadioPower()
    return engine().MacSettings(
        plain=wifi.is_plain and not settings.workers.absences,
        qos=wifi.qos,
        block_ack_window=_BLOCK_ACK_WINDOW.get(wifi.standard, 0),
        aggregate_bytes=wifi.aggregate_bytes,
        agrees_at_once=wifi.standard != "802.11n",
        data_mode=data_mode,
        broadcast_mode=0 if wifi.aggregates else max(0, data_mode),
        rts=wifi.rts_cts,
        retry_limit=int(wifi.attributes.get(RETRY_LIMIT, 7)),
        limits_block_ack_retries=RETRY_LIMIT in wifi.attributes,
        depth=2 * _BLOCK_ACK_WINDOW[wifi.standard] if wifi.aggregates else 1,  # As the bridge to ns-3 has it.
        beacon_bytes=_BEACON_BYTES[wifi.standard],
        udp_bytes=0 if wifi.transport == "raw" else HEADER_BYTES["udp"],
        tcp_buffer_bytes=0 if wifi.transport != "tcp" else 2**20 if wifi.aggregates else 2**17,
        transmit_w=power_w.transmit,
        receive_w=power_w.receive,
        idle_w=power_w.idle,
        seed=seeds.integer("backoff"),
        categories=[
            engine().CategorySettings(min_window=least, max_window=most, aifsn=aifsn, txop_ns=1000 * txop_us)
            for least, most, aifsn, txop_us in _categories(wifi)
        ],
    )


@functools.cache
def _data_mode(standard: str, width_mhz: int, streams: int, rate_bps: float | None) -> int:
    """Its place among the modes; -1 under rate control."""
    modes = modes_of(standard, width_mhz, streams)
    chosen = (
        at for at, mode in enumerate(modes) if (mode.for_data, mode.streams, mode.rate_bps) == (True, streams, rate_bps)
    )
    return next(chosen, -1)


def _categories(wifi: WifiSettings) -> list[tuple[int, int, int, int]]:
    """CWmin, CWmax, AIFSN and the TXOP limit in us: EDCA's defaults in rising priority, and then those of beacons."""
    least = LEGACY_PHYS.get(wifi.standard, LEGACY_PHYS["802.11a"]).min_window
    video_us, voice_us = (6016, 3264) if wifi.standard == "802.11b" else (4096, 2080)
    return [
        (least, 1023, 7, 0),
        (least, 1023, 3 if wifi.qos else 2, 0),
        (least // 2, least, 2, video_us),
        (least // 4, least // 2, 2, voice_us),
        (0, 0, 1, 0),
    ]
