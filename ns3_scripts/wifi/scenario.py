"""Running a user's `network.scenario`, and reading from its devices what cell it has built."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.networks.wifi_radio import RadioSettings
from gradwave.harness.settings.networks.wifi_rates import LEGACY, STANDARDS
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference
from gradwave.ns3_scripts.simulator.wheel import call_scenario, stock_bindings


@dataclass(frozen=True)
class Cell:
    """What a user's scenario is given. It returns an `ns.NetDeviceContainer`: the server's device, then the workers'.

    Attributes:
        workers: How many there are.
        settings: The `[network]` section.
    """

    workers: int
    settings: WifiSettings
    _build: Callable[[], int] = field(repr=False)
    _allow_control: Callable[[int], None] = field(repr=False)

    def built_in(self) -> Any:
        """The devices of the cell that `[network]` describes, by node number, to change and then return."""
        ns = stock_bindings()
        return ns.cppyy.bind_object(self._build(), ns.NetDeviceContainer)

    def mac_helper(self) -> Any:
        """An `ns.WifiMacHelper` whose MACs a controller can drive."""
        ns = stock_bindings()
        helper = ns.WifiMacHelper()
        self._allow_control(ns.cppyy.addressof(helper))
        return helper


def run_scenario(ns: Any, cell: Cell, nodes: int) -> Any:
    """Its `ns.NetDeviceContainer`."""
    key, scenario = "network.scenario", cell.settings.scenario
    assert isinstance(scenario, Reference)
    devices = call_scenario(scenario, cell, cell.settings.scenario_options)
    if not isinstance(devices, ns.NetDeviceContainer):
        raise InputError(f"{key}: {scenario.label} must return an ns.NetDeviceContainer, as WifiHelper.Install does")
    if devices.GetN() != nodes:
        raise InputError(
            f"{key}: {scenario.label} returned {devices.GetN()} devices; return {nodes}, the server's first"
        )
    return devices


def as_built(ns: Any, devices: Any, wifi: WifiSettings, run: CommonSettings) -> WifiSettings:
    """For devices that are the scenario's own. Theirs is the rate of which a load is a share, and the kind of MAC."""
    wifi.check_own_cell()
    device = ns.DynamicCast[ns.WifiNetDevice](devices.Get(0))
    names = {getattr(ns, f"WIFI_STANDARD_{name.replace('.', '')}"): name for name in STANDARDS}
    standard = names.get(device.GetStandard()) if device else None
    if wifi.rate_bps or standard in (None, wifi.standard):
        return wifi

    def settled(**radio: Any) -> WifiSettings:
        rest = {key: value for key, value in wifi if key == "attributes" or key not in RadioSettings.model_fields}
        own = WifiSettings.model_construct(**rest, standard=standard, **radio)
        own.settle(run)
        return own

    mode = ns.WifiModeValue()
    if standard in LEGACY and device.GetRemoteStationManager().GetAttributeFailSafe("DataMode", mode):
        with contextlib.suppress(InputError):  # A mode of another standard.
            return settled(rate_bps=float(mode.Get().GetDataRate(22 if standard == "802.11b" else 20)))
    return settled()
