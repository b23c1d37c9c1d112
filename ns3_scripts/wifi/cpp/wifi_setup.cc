// Before a run: the built-in cell, and the check of a user's.
#include "wifi_setup.h"

#include "wifi.h"
#include "wifi_lean_colocated.h"
#include "wifi_lean_spatial.h"
#include "wifi_packets.h"
#include "wifi_peers.h"
#include "wifi_access.h"
#include "wifi_rates.h"
#include "wifi_scene.h"
#include "wifi_txop.h"

#include "ns3/constant-position-mobility-model.h"
#include "ns3/multi-model-spectrum-channel.h"
#include "ns3/propagation-delay-model.h"
#include "ns3/propagation-loss-model.h"
#include "ns3/spectrum-wifi-helper.h"
#include "ns3/ssid.h"
#include "ns3/yans-wifi-helper.h"

#include <set>

namespace gradwave::wifi
{
namespace
{

constexpr WifiStandard STANDARDS[] = {WIFI_STANDARD_80211b,
                                      WIFI_STANDARD_80211a,
                                      WIFI_STANDARD_80211g,
                                      WIFI_STANDARD_80211n,
                                      WIFI_STANDARD_80211ac,
                                      WIFI_STANDARD_80211ax};
constexpr int64_t FADING_STREAM = 2'000'000'000;

// It opens the helper's protected factories.
struct PhyHelper : YansWifiPhyHelper
{
    using YansWifiPhyHelper::m_phys;
};

void
Place(const NodeContainer& nodes, Ptr<Scene> scene, const GeometrySettings& geometry)
{
    for (int node = 0; node < static_cast<int>(nodes.GetN()); ++node)
    {
        if (geometry.speedMps > 0 && node >= 1 && node <= geometry.workers)
        {
            nodes.Get(node)->AggregateObject(CreateObject<Walker>(scene, node));
        }
        else
        {
            const auto model = CreateObject<ConstantPositionMobilityModel>();
            model->SetPosition(scene->Position(node));
            nodes.Get(node)->AggregateObject(model);
        }
    }
    nodes.Get(0)->AggregateObject(scene);
}

Ptr<PropagationLossModel>
Loss(Ptr<Scene> scene, const GeometrySettings& geometry)
{
    const auto loss = CreateObject<LogDistancePropagationLossModel>();
    Ptr<PropagationLossModel> last = loss;
    if (geometry.nakagamiM > 0 && geometry.dopplerHz == 0)
    {
        loss->SetNext(last = CreateObject<NakagamiPropagationLossModel>());
    }
    if (geometry.dopplerHz > 0 || !geometry.extraLossDb.empty())
    {
        last->SetNext(scene);
    }
    loss->AssignStreams(FADING_STREAM);
    return loss;
}

std::unique_ptr<WifiPhyHelper>
PhyFor(const LayoutSettings& layout, Ptr<PropagationLossModel> loss)
{
    const auto delay = CreateObject<ConstantSpeedPropagationDelayModel>();
    if (layout.ofdma) // Only the spectrum PHY can tell resource units apart.
    {
        const auto channel = CreateObject<MultiModelSpectrumChannel>();
        channel->AddPropagationLossModel(loss);
        channel->SetPropagationDelayModel(delay);
        auto phy = std::make_unique<SpectrumWifiPhyHelper>();
        phy->SetChannel(channel);
        return phy;
    }
    const auto channel = CreateObject<YansWifiChannel>();
    channel->SetPropagationLossModel(loss);
    channel->SetPropagationDelayModel(delay);
    auto phy = std::make_unique<PhyHelper>();
    phy->SetChannel(channel);
    phy->m_phys.front().SetTypeId(!layout.lean            ? YansWifiPhy::GetTypeId()
                                  : layout.listenersAlike ? ColocatedLeanPhy::GetTypeId()
                                                          : SpatialLeanPhy::GetTypeId());
    return phy;
}

// ns-3's own, wherever that can give each link its mode.
std::string
ManagerFor(const std::string& name, const std::vector<Radio>& radios)
{
    const Radio& server = radios[0];
    if (server.rateBps)
    {
        const bool usual = std::ranges::count(radios, server) == std::ssize(radios) && server.guardNs != 1600 &&
                           server.ConstantMode().streams == server.streams;
        return usual ? name : LinkRates::GetTypeId().GetName();
    }
    if (server.guardNs == 1600)
    {
        return name == "ns3::IdealWifiManager"
                   ? SharedGuardInterval<IdealWifiManager>::GetTypeId().GetName()
                   : SharedGuardInterval<ThompsonSamplingWifiManager>::GetTypeId().GetName();
    }
    return name;
}

WifiMacHelper
MacFor(int node, int accessPoint, const LayoutSettings& layout)
{
    WifiMacHelper mac;
    ControlledMacs::Allow(mac);
    const char* type = accessPoint < 0       ? "ns3::AdhocWifiMac"
                       : accessPoint == node ? "ns3::ApWifiMac"
                                             : "ns3::StaWifiMac";
    mac.SetType(type);
    if (layout.ofdma && accessPoint == node)
    {
        mac.SetMultiUserScheduler("ns3::RrMultiUserScheduler");
    }
    if (layout.qos)
    {
        mac.SetType(type, "QosSupported", BooleanValue(true));
    }
    if (accessPoint > 0)
    {
        mac.SetType(type, "Ssid", SsidValue(Ssid("neighbour-" + std::to_string(accessPoint))));
    }
    return mac;
}

} // namespace

void
AllowControl(uintptr_t macHelper)
{
    ControlledMacs::Allow(*reinterpret_cast<WifiMacHelper*>(macHelper));
}

uintptr_t
BuildDevices(const LayoutSettings& layout,
             const char* rateManager,
             uintptr_t radiosAddress,
             uintptr_t geometryAddress,
             uintptr_t trafficAddress)
{
    const std::vector<Radio>& radios = reinterpret_cast<const Radios*>(radiosAddress)->nodes;
    const auto& geometry = *reinterpret_cast<const GeometrySettings*>(geometryAddress);
    const auto& traffic = *reinterpret_cast<const TrafficSettings*>(trafficAddress);
    NodeContainer nodes(traffic.accessPoints.size());
    const auto scene = CreateObject<Scene>(geometry);
    Place(nodes, scene, geometry);
    const auto phy = PhyFor(layout, Loss(scene, geometry));
    if (radios[0].standard == Standard::AX)
    {
        phy->SetErrorRateModel(LdpcErrors::GetTypeId().GetName());
    }
    WifiHelper wifi;
    wifi.SetStandard(STANDARDS[static_cast<int>(radios[0].standard)]);
    wifi.SetRemoteStationManager(ManagerFor(rateManager, radios));
    wifi.DisableFlowControl(); // The bridge never gives the MAC more than it can hold.

    static NetDeviceContainer devices;
    Simulator::ScheduleDestroy([] { devices = {}; });
    const auto byAddress = std::make_shared<LinkRates::Radios>();
    const bool ownStreams = std::ranges::min(radios, {}, &Radio::streams).streams < radios[0].streams;
    std::shared_ptr<ColocatedMedium> colocated;
    std::shared_ptr<SpatialLeanPhy::Medium> spatial;
    for (int node = 0; node < std::ssize(traffic.accessPoints); ++node)
    {
        if (layout.ownPowers)
        {
            phy->Set("TxPowerStart", DoubleValue(geometry.txPowersDbm[node]));
            phy->Set("TxPowerEnd", DoubleValue(geometry.txPowersDbm[node]));
        }
        if (ownStreams)
        {
            for (const char* name : {"Antennas", "MaxSupportedTxSpatialStreams", "MaxSupportedRxSpatialStreams"})
            {
                phy->Set(name, UintegerValue(radios[node].streams));
            }
        }
        devices.Add(wifi.Install(*phy, MacFor(node, traffic.accessPoints[node], layout), nodes.Get(node)));
        const auto device = StaticCast<WifiNetDevice>(devices.Get(node));
        if (const auto rates = DynamicCast<LinkRates>(device->GetRemoteStationManager()))
        {
            rates->Join(device->GetMac()->GetAddress(), radios[node], byAddress);
        }
        KeepFullWidth(device);
        KeepNavWhenSending(device);
        if (traffic.accessPoints[node] < 0)
        {
            AgreeOnBasics(device);
        }
        if (layout.lean)
        {
            layout.listenersAlike ? StaticCast<ColocatedLeanPhy>(device->GetPhy())->Join(colocated)
                                  : StaticCast<SpatialLeanPhy>(device->GetPhy())->Join(spatial);
        }
    }
    return reinterpret_cast<uintptr_t>(&devices);
}

bool
HasAccessPoint(uintptr_t devices)
{
    const Ptr<WifiNetDevice> server = DeviceOf(devices, 0);
    return server && server->GetMac()->GetTypeOfStation() == AP;
}

const char*
Obstacle(uintptr_t devices, uintptr_t trafficAddress, const BridgeSettings& bridge)
{
    const auto& traffic = *reinterpret_cast<const TrafficSettings*>(trafficAddress);
    int largestBytes = traffic.packetBytes;
    std::set<int> categories{traffic.category};
    for (const FlowSettings& flow : traffic.flows)
    {
        largestBytes = std::max(largestBytes, flow.packetBytes);
        categories.insert(flow.category);
    }
    std::set<Ptr<WifiNetDevice>> seen;
    for (int node = 0; node <= traffic.workers; ++node)
    {
        const Ptr<WifiNetDevice> device = DeviceOf(devices, node);
        if (!device || !seen.insert(device).second || device->GetNPhys() != 1)
        {
            return "each node needs a WifiNetDevice of its own, with one link";
        }
        const Ptr<WifiMac> mac = device->GetMac();
        if (!device->GetPhy()->GetChannel() || !device->GetNode()->GetObject<MobilityModel>())
        {
            return "each node needs a channel and a mobility model";
        }
        if (node && mac->GetTypeOfStation() == AP)
        {
            return "only the server, whose device comes first, can be an access point";
        }
        if (device->GetRemoteStationManager()->GetFragmentationThreshold() < largestBytes + 120u)
        {
            return "packets cannot be followed through MAC fragmentation; lower network.packet_bytes instead";
        }
        if (!mac->GetQosSupported() && categories != std::set<int>{BEST_EFFORT})
        {
            return "an access category other than best_effort needs MACs with QosSupported";
        }
        if (bridge.controlled && node && (!ControlOf(mac, traffic.category) || (bridge.qos && !mac->GetQosSupported())))
        {
            return "controller.kind needs MACs of network.standard, made by cell.mac_helper()";
        }
    }
    return "";
}

} // namespace gradwave::wifi
