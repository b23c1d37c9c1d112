"""The built-in 802.11b cell, written on ns-3's own Python bindings. Copy it and change what you like."""

from typing import Any

from ns import ns


def build(cell: Any) -> Any:
    """Return the server's device, then one for each worker."""
    nodes = ns.NodeContainer()
    nodes.Create(cell.workers + 1)
    ns.MobilityHelper().Install(nodes)  # All stand at the origin.

    channel = ns.YansWifiChannelHelper()
    channel.SetPropagationDelay("ns3::ConstantSpeedPropagationDelayModel")
    channel.AddPropagationLoss("ns3::LogDistancePropagationLossModel", "ReferenceLoss", ns.DoubleValue(40.05))
    phy = ns.YansWifiPhyHelper()
    phy.SetChannel(channel.Create())

    mac = cell.mac_helper()  # A plain ns.WifiMacHelper() serves too, unless the experiment has a controller.
    mac.SetType("ns3::AdhocWifiMac")

    rate = ns.StringValue("DsssRate1Mbps")
    wifi = ns.WifiHelper()
    wifi.SetStandard(ns.WIFI_STANDARD_80211b)
    wifi.SetRemoteStationManager("ns3::ConstantRateWifiManager", "DataMode", rate, "ControlMode", rate)
    return wifi.Install(phy, mac, nodes)
