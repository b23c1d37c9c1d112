"""The cellular network's default cell in ns-3's LTE, as a scenario of `network.kind = "ip"`."""

from typing import Any

from ns import ns

_kept: list[Any] = []
"""An `LteHelper` takes the core network with it, and only the locals of users' files are kept alive."""


def build(cell: Any, distance_m: float) -> Any:
    """The server is the core network's gateway. The phones send at full power, as on `cellular`."""
    defaults = {
        "LteHelper::PathlossModel": "ns3::LogDistancePropagationLossModel",
        "LogDistancePropagationLossModel::Exponent": 3.76,
        "LogDistancePropagationLossModel::ReferenceLoss": 128.1 - 3 * 37.6,
        "LteUePhy::EnableUplinkPowerControl": "false",
        "LteUePhy::TxPower": 23,
        "LteEnbPhy::TxPower": 46,
        "LteEnbNetDevice::UlBandwidth": 100,  # Resource blocks, which fill 18 of the 20 MHz.
        "LteEnbNetDevice::DlBandwidth": 100,
        # By default the rate follows a sounding of the whole band, and misses the power that a phone puts in its share.
        "FfMacScheduler::UlCqiFilter": "PUSCH_UL_CQI",
        "LteRlcUm::MaxTxBufferSize": 1 << 26,
    }
    for name, value in defaults.items():
        ns.Config.SetDefault(f"ns3::{name}", ns.StringValue(str(value)))
    lte, core = ns.CreateObject[ns.LteHelper](), ns.CreateObject[ns.PointToPointEpcHelper]()
    lte.SetEpcHelper(core)
    _kept.extend((lte, core))
    tower, phones, mobility = ns.NodeContainer(1), ns.NodeContainer(cell.workers), ns.MobilityHelper()
    mobility.Install(ns.NodeContainer(tower, phones))
    tower.Get(0).GetObject[ns.MobilityModel]().SetPosition(ns.Vector(distance_m, 0, 0))
    ns.InternetStackHelper().Install(phones)
    base_station, radios = lte.InstallEnbDevice(tower), lte.InstallUeDevice(phones)
    core.AssignUeIpv4Address(radios)
    for index in range(cell.workers):
        routing = ns.Ipv4StaticRoutingHelper().GetStaticRouting(phones.Get(index).GetObject[ns.Ipv4]())
        routing.SetDefaultRoute(core.GetUeDefaultGatewayAddress(), 1)
    lte.Attach(radios, base_station.Get(0))
    return ns.NodeContainer(ns.NodeContainer(core.GetPgwNode()), phones)
