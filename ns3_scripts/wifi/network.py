"""`network.kind = "wifi"` on ns-3: the built-in cell or a user's own, adopted by the compiled bridge."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Any

from gradwave.harness.networks.wifi.cell import CellNetwork
from gradwave.harness.networks.wifi.description import geometry_settings, traffic_settings
from gradwave.harness.networks.wifi.geometry import geometry_of
from gradwave.harness.settings.networks.wifi import RETRY_LIMIT, WifiSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.engine import engine
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.native import Library, filled, load
from gradwave.harness.support.seeds import Seeds
from gradwave.ns3_scripts.simulator.state import RUNS, bridge_library, reset, set_defaults
from gradwave.ns3_scripts.simulator.wheel import blame
from gradwave.ns3_scripts.wifi.defaults import bridge_defaults, cell_defaults
from gradwave.ns3_scripts.wifi.scenario import Cell, as_built, run_scenario

CPP = Path(__file__).resolve().parent / "cpp"
_RATE_MANAGERS = {
    "constant": "ConstantRate",
    "ideal": "Ideal",
    "minstrel": "Minstrel",
    "thompson": "ThompsonSampling",
    "aarf": "Aarf",
}


@functools.cache
def library() -> Library:
    modules = ("mobility", "propagation", "energy", "spectrum", "wifi", "internet", "virtual-net-device")
    return bridge_library("wifi", CPP / "wifi.h", sorted(CPP.glob("*")), modules)


class Ns3Wifi(CellNetwork):
    def __init__(self, wifi: WifiSettings, settings: RunSettings, seeds: Seeds) -> None:
        workers = settings.workers.count
        cpp = load(library())
        native, geometry = cpp.wifi, geometry_of(wifi, workers, seeds)
        ns = reset(cpp, seeds.integer("wifi") % RUNS, bindings=wifi.scenario is not None)
        set_defaults(cpp, bridge_defaults(wifi), wifi.attributes)

        @functools.cache
        def traffic_for(access_point: bool) -> Any:
            return traffic_settings(wifi, settings, seeds, geometry, access_point)

        @functools.cache
        def built_in() -> int:
            set_defaults(cpp, cell_defaults(wifi), wifi.attributes)
            places, traffic = geometry_settings(wifi, geometry, seeds), traffic_for(wifi.access_point)
            return _build_devices(native, wifi, places, traffic, bool(settings.workers.absences))

        culprit = "network.scenario" if wifi.scenario else "network.attributes"
        with blame(culprit) if wifi.scenario or wifi.attributes else contextlib.nullcontext():
            if ns is None:
                devices = built_in()
            else:
                container = run_scenario(ns, Cell(workers, wifi, built_in, native.AllowControl), len(geometry.roles))
                if not built_in.cache_info().currsize:
                    wifi = as_built(ns, container, wifi, settings)
                devices = ns.cppyy.addressof(container)
            traffic = traffic_for(bool(native.HasAccessPoint(devices)))
            bridge = filled(
                native.BridgeSettings(),
                ownTcp=wifi.transport == "tcp" and wifi.tcp.stack == "ns3",
                retriesLimited=RETRY_LIMIT in wifi.attributes,
                energy=wifi.radio_power_w is not None,
                controlled=settings.controller.kind != "none",
                qos=wifi.qos,
            )
            if (wifi.scenario or wifi.attributes) and (obstacle := native.Obstacle(devices, traffic.address, bridge)):
                raise InputError(f"{culprit}: {obstacle}")
            self._scratch = tempfile.TemporaryDirectory(prefix="gradwave-") if wifi.pcap else None
            self._pcap_path = Path(self._scratch.name, "server.pcap") if self._scratch else None
            cell = engine().Cell(traffic)
            pcap = str(self._pcap_path or "")
            cell.adopt_mac(native.Adopt(devices, cell.host_address, traffic.address, bridge, pcap))
            super().__init__(cell, wifi, settings, geometry)

    def close(self) -> None:
        super().close()
        if self._scratch and self._pcap_path:
            with self._scratch:
                self.pcap = self._pcap_path.read_bytes()
            self._scratch = None


def _build_devices(native: Any, wifi: WifiSettings, geometry: Any, traffic: Any, has_absences: bool) -> int:
    layout = filled(
        native.LayoutSettings(),
        ofdma=wifi.ofdma,
        lean=wifi.phy == "lean",
        listenersAlike=wifi.listeners_alike and not has_absences,
        qos=wifi.qos,
        ownPowers=not isinstance(wifi.tx_power_dbm, float),
    )
    manager = _RATE_MANAGERS[wifi.rate_control] + ("Ht" if wifi.rate_control == "minstrel" and wifi.aggregates else "")
    radios = engine().Radios(nodes=wifi.radios(len(traffic.access_points)))
    addresses = (radios.address, geometry.address, traffic.address)
    return int(native.BuildDevices(layout, f"ns3::{manager}WifiManager", *addresses))
