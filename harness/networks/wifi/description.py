"""The settings of a cell, as the records of engine/cell.h that an engine is opened with."""

import math
from typing import Any

from gradwave.harness.networks.wifi.flows import sources_of
from gradwave.harness.networks.wifi.geometry import Geometry
from gradwave.harness.settings.networks.access import Access
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.engine import engine
from gradwave.harness.support.nanoseconds import to_ns
from gradwave.harness.support.seeds import Seeds

_TXOP_UNIT_NS = 32_000


def traffic_settings(
    wifi: WifiSettings, settings: RunSettings, seeds: Seeds, geometry: Geometry, access_point: bool
) -> Any:
    """`access_point` says whether the cells have them, which for a user's scenario the settings do not."""
    cpp, rate_bps = engine(), wifi.nominal_rate_bps
    flows = [
        cpp.FlowSettings(
            src=source.src,
            dst=source.dst,
            category=cpp.Category[source.access_category],
            packet_bytes=source.packet_bytes,
            pattern=cpp.Pattern[source.pattern],
            packets_per_s=(source.rate_bps or 0) / (8 * source.packet_bytes),
            slot_s=8 * source.packet_bytes / rate_bps,
        )
        for source in sources_of(wifi, settings.workers.count)
    ]
    wire = wifi.backhaul
    return cpp.TrafficSettings(
        workers=settings.workers.count,
        packet_bytes=wifi.packet_bytes,
        category=cpp.Category[wifi.access_category],
        transport=cpp.Transport[wifi.transport],
        slow_start_gain=wifi.tcp.pacing_ss_ratio / 100,
        queue=cpp.Queue[wifi.queue],
        **({"backhaul": cpp.Backhaul(rate_bps=wire.rate_bps, latency_ns=to_ns(wire.latency_s))} if wire else {}),
        station_caps_bps=[cap_bps or 0 for cap_bps in wifi.station_caps_bps(settings.workers)],
        on_loss=cpp.OnLoss[wifi.on_loss],
        repair_limit=wifi.repair_limit,
        burst_s=wifi.burst_s,
        burst_share=wifi.burst_share,
        seed=seeds.integer("background"),
        access_points=[centre if access_point else -1 for centre in geometry.centres],
        flows=flows,
    )


def geometry_settings(wifi: WifiSettings, geometry: Geometry, seeds: Seeds) -> Any:
    return engine().GeometrySettings(
        workers=geometry.roles.count("worker"),
        reference_loss_db=geometry.reference_loss_db,
        exponent=geometry.exponent,
        speed_mps=wifi.speed_mps,
        nakagami_m=wifi.nakagami_m or (1 if wifi.doppler_hz else 0),
        doppler_hz=wifi.doppler_hz or 0,
        seed=seeds.integer("geometry"),
        positions_m=geometry.positions_m,
        tx_powers_dbm=geometry.tx_powers_dbm,
        extra_loss_db=[] if geometry.extra_loss_db is None else geometry.extra_loss_db,
    )


def access_settings(access: Access, on_backoff: bool) -> Any:
    """A window beside a persistence would do nothing unless the persistence came on top of the backoff."""
    given = {"min_window": access.cw_min, "max_window": access.cw_max, "aifsn": access.aifsn}
    if access.txop_limit_s is not None:
        given["txop_limit_ns"] = _TXOP_UNIT_NS * math.ceil(to_ns(access.txop_limit_s) / _TXOP_UNIT_NS)
    return engine().Access(
        persistence=access.persistence or 0,
        on_backoff=on_backoff or access.cw_min is not None or access.cw_max is not None,
        **{name: value for name, value in given.items() if value is not None},
    )
