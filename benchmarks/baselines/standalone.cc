// The benchmarks' workloads as a plain ns-3 program, with no gradwave and no Python.
// It prints the CPU seconds of the simulation, set-up left out, and the packets delivered.
#include "ns3/command-line.h"
#include "ns3/config.h"
#include "ns3/double.h"
#include "ns3/mobility-helper.h"
#include "ns3/string.h"
#include "ns3/uinteger.h"
#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"
#include "ns3/yans-wifi-helper.h"

#include <ctime>
#include <iostream>

using namespace ns3;

namespace
{

constexpr uint16_t BACKGROUND = 0x88B5;
constexpr uint16_t UPDATE = 0x88B6;
constexpr int PACKET_BYTES = 1250;

int g_workers = 10;
double g_packetsPerS = 0; // Poisson, of all workers together.
bool g_saturated = false;
double g_windowS = 0;   // In each, a worker queues an update if its last has arrived.
int g_roundPackets = 0; // Or every worker queues this many, and again once all have arrived.

NetDeviceContainer g_devices;
std::map<Address, int> g_nodeAt;
std::vector<int> g_waiting;
int g_allWaiting = 0;
long g_delivered = 0;

void
Send(int worker, uint16_t kind, int packets = 1)
{
    for (int packet = 0; packet < packets; ++packet)
    {
        g_devices.Get(worker)->Send(Create<Packet>(PACKET_BYTES), g_devices.Get(0)->GetAddress(), kind);
    }
}

void
SendUpdates(int packets)
{
    for (int worker = 1; worker <= g_workers; ++worker)
    {
        if (g_waiting[worker] == 0)
        {
            g_allWaiting += g_waiting[worker] = packets;
            Send(worker, UPDATE, packets);
        }
    }
}

void
OpenWindow()
{
    SendUpdates(1);
    Simulator::Schedule(Seconds(g_windowS), &OpenWindow);
}

void
Background(int worker, Ptr<RandomVariableStream> gapS, bool due)
{
    Send(worker, BACKGROUND, due);
    Simulator::Schedule(Seconds(gapS->GetValue()), &Background, worker, gapS, true);
}

bool
Receive(Ptr<NetDevice>, Ptr<const Packet>, uint16_t kind, const Address& from)
{
    ++g_delivered;
    const int worker = g_nodeAt[from];
    if (kind == BACKGROUND)
    {
        Send(worker, BACKGROUND, g_saturated);
    }
    else if (--g_waiting[worker]; --g_allWaiting == 0 && g_roundPackets)
    {
        SendUpdates(g_roundPackets);
    }
    return true;
}

// So that ACKs go at 2 Mb/s, as in gradwave's cell.
void
Introduce(int node, int peer)
{
    const auto device = DynamicCast<WifiNetDevice>(g_devices.Get(node));
    const auto manager = device->GetRemoteStationManager();
    manager->AddBasicMode(WifiMode("DsssRate1Mbps"));
    manager->AddBasicMode(WifiMode("DsssRate2Mbps"));
    manager->RecordDisassociated(Mac48Address::ConvertFrom(g_devices.Get(peer)->GetAddress()));
}

} // namespace

int
main(int argc, char** argv)
{
    double timeS = 60;
    int mbps = 11;
    CommandLine line;
    line.AddValue("workers", "", g_workers);
    line.AddValue("mbps", "", mbps);
    line.AddValue("time_s", "", timeS);
    line.AddValue("packets_per_s", "", g_packetsPerS);
    line.AddValue("saturated", "", g_saturated);
    line.AddValue("window_s", "", g_windowS);
    line.AddValue("round_packets", "", g_roundPackets);
    line.Parse(argc, argv);

    Config::SetDefault("ns3::WifiMacQueue::MaxSize", StringValue("10000000p"));
    Config::SetDefault("ns3::WifiMacQueue::MaxDelay", StringValue("1000000s"));
    Config::SetDefault("ns3::WifiMac::FrameRetryLimit", UintegerValue(65535));
    NodeContainer nodes(g_workers + 1);
    MobilityHelper().Install(nodes);
    YansWifiPhyHelper phy;
    phy.SetChannel(YansWifiChannelHelper::Default().Create());
    WifiMacHelper mac;
    mac.SetType("ns3::AdhocWifiMac");
    WifiHelper wifi;
    wifi.SetStandard(WIFI_STANDARD_80211b);
    const StringValue mode("DsssRate" + std::to_string(mbps) + "Mbps");
    wifi.SetRemoteStationManager("ns3::ConstantRateWifiManager", "DataMode", mode);
    g_devices = wifi.Install(phy, mac, nodes);
    g_devices.Get(0)->SetReceiveCallback(MakeCallback(&Receive));

    g_waiting.resize(g_workers + 1);
    for (int worker = 1; worker <= g_workers; ++worker)
    {
        Introduce(0, worker);
        Introduce(worker, 0);
        g_nodeAt[g_devices.Get(worker)->GetAddress()] = worker;
        Simulator::ScheduleNow(&Send, worker, BACKGROUND, 2 * g_saturated);
        if (g_packetsPerS > 0)
        {
            const DoubleValue meanS(g_workers / g_packetsPerS);
            Background(worker, CreateObjectWithAttributes<ExponentialRandomVariable>("Mean", meanS), false);
        }
    }
    Simulator::ScheduleNow(&SendUpdates, g_roundPackets);
    if (g_windowS > 0)
    {
        Simulator::ScheduleNow(&OpenWindow);
    }

    Simulator::Stop(Seconds(timeS));
    const std::clock_t start = std::clock();
    Simulator::Run();
    std::cout << double(std::clock() - start) / CLOCKS_PER_SEC << " " << g_delivered << std::endl;
    Simulator::Destroy();
}
