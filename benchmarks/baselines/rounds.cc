// Rounds of federated learning as a plain ns-3 program on the real IP stack, with no gradwave and no Python.
//
// In a round the server sends each worker a model, and a worker that has its model sends as much back.
// The output is JSON: each round's duration, each upload's, and the CPU seconds of the rounds alone.
#include "ns3/command-line.h"
#include "ns3/config.h"
#include "ns3/he-phy.h"
#include "ns3/internet-stack-helper.h"
#include "ns3/ipv4-address-helper.h"
#include "ns3/ipv4-static-routing-helper.h"
#include "ns3/lte-helper.h"
#include "ns3/mobility-helper.h"
#include "ns3/multi-model-spectrum-channel.h"
#include "ns3/neighbor-cache-helper.h"
#include "ns3/point-to-point-epc-helper.h"
#include "ns3/point-to-point-helper.h"
#include "ns3/propagation-delay-model.h"
#include "ns3/propagation-loss-model.h"
#include "ns3/spectrum-wifi-helper.h"
#include "ns3/string.h"
#include "ns3/table-based-error-rate-model.h"
#include "ns3/tcp-socket-factory.h"
#include "ns3/traffic-control-helper.h"
#include "ns3/udp-socket-factory.h"
#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"
#include "ns3/yans-wifi-helper.h"

#include <ctime>
#include <deque>
#include <iostream>
#include <sstream>

using namespace ns3;

namespace
{

struct Options
{
    std::string standard = "802.11ax";
    int widthMhz = 80;
    uint32_t streams = 1;
    int mcs = -1;
    bool tcp = true;
    bool accessPoint = true;
    bool ofdma = false;
    bool lte = false;
    std::string positionsM = "0,0,5,0";
    int64_t messageBytes = 1'000'000;
    int64_t packetBytes = 1448;
    size_t rounds = 2;
};

// 802.11ax has LDPC, whose tables ns-3.44 has and never selects.
struct Ldpc : ErrorRateModel
{
    static TypeId GetTypeId()
    {
        static TypeId id = TypeId("Ldpc").SetParent<ErrorRateModel>().AddConstructor<Ldpc>();
        return id;
    }

    double DoGetChunkSuccessRate(WifiMode mode,
                                 const WifiTxVector& vector,
                                 double snr,
                                 uint64_t bits,
                                 uint8_t,
                                 WifiPpduField,
                                 uint16_t) const override
    {
        ldpc.SetLdpc(true);
        return tables->GetChunkSuccessRate(
            mode, mode.GetModulationClass() == WIFI_MOD_CLASS_HE ? ldpc : vector, snr, bits);
    }

    Ptr<ErrorRateModel> tables = CreateObject<TableBasedErrorRateModel>();
    mutable WifiTxVector ldpc;
};

// Messages of one size, from one node to another.
class Pipe
{
  public:
    Pipe(const Options& options, Ptr<Node> from, Ptr<Node> to, uint16_t port, std::function<void(Time)> arrived)
        : m_options(options),
          m_peer(to->GetObject<Ipv4>()->GetAddress(1, 0).GetLocal(), port),
          m_arrived(std::move(arrived))
    {
        const TypeId kind = options.tcp ? TcpSocketFactory::GetTypeId() : UdpSocketFactory::GetTypeId();
        m_sender = Socket::CreateSocket(from, kind);
        m_receiver = Socket::CreateSocket(to, kind);
        m_receiver->Bind(m_peer);
        m_receiver->SetRecvCallback(MakeCallback(&Pipe::Read, this));
        if (options.tcp)
        {
            m_receiver->SetAcceptCallback({}, [this](Ptr<Socket> accepted, const Address&) {
                accepted->SetRecvCallback(MakeCallback(&Pipe::Read, this));
            });
            m_receiver->Listen();
            m_sender->SetSendCallback([this](Ptr<Socket>, uint32_t) { Write(); });
        }
    }

    // The first message opens the connection, so the first round includes TCP's handshake.
    void Send()
    {
        if (!std::exchange(m_connected, true))
        {
            m_sender->Connect(m_peer);
        }
        m_sent = Simulator::Now();
        m_unwrittenBytes = m_unreadBytes = m_options.messageBytes;
        Write();
    }

  private:
    void Write()
    {
        const auto roomBytes = [&] { return m_options.tcp ? m_sender->GetTxAvailable() : m_options.packetBytes; };
        while (const int64_t bytes = std::min(m_unwrittenBytes, roomBytes()))
        {
            m_unwrittenBytes -= bytes;
            NS_ABORT_IF(m_sender->Send(Create<Packet>(bytes)) != bytes);
        }
    }

    void Read(Ptr<Socket> socket)
    {
        while (const Ptr<Packet> packet = socket->Recv())
        {
            if ((m_unreadBytes -= packet->GetSize()) == 0)
            {
                Simulator::ScheduleNow([this] { m_arrived(Simulator::Now() - m_sent); });
            }
        }
    }

    const Options& m_options;
    InetSocketAddress m_peer;
    std::function<void(Time)> m_arrived;
    Ptr<Socket> m_sender;
    Ptr<Socket> m_receiver;
    bool m_connected = false;
    Time m_sent;
    int64_t m_unwrittenBytes = 0;
    int64_t m_unreadBytes = 0;
};

Options
Parse(int argc, char** argv)
{
    // A Linux host's buffers and patience, and a MAC queue that drops nothing. --ns3::Class::Name=value overrides them.
    for (const auto& [name, value] : {std::pair{"TcpSocket::SndBufSize", "1048576"},
                                      {"TcpSocket::RcvBufSize", "1048576"},
                                      {"TcpSocket::ConnTimeout", "1s"},
                                      {"WifiMacQueue::MaxSize", "10000000p"},
                                      {"WifiMacQueue::MaxDelay", "100000s"},
                                      {"StaWifiMac::MaxMissedBeacons", "1000000"},
                                      {"RrMultiUserScheduler::NStations", "8"},
                                      {"MultiUserScheduler::AccessReqInterval", "2ms"},
                                      {"WifiDefaultAckManager::DlMuAckSequenceType", "DL_MU_AGGREGATE_TF"},
                                      {"HeConfiguration::GuardInterval", "800ns"},
                                      {"WifiPhy::TxPowerStart", "16"},
                                      {"WifiPhy::TxPowerEnd", "16"}})
    {
        Config::SetDefault(std::string("ns3::") + name, StringValue(value));
    }
    Options options;
    CommandLine line;
    line.AddValue("standard", "802.11n, 802.11ac or 802.11ax", options.standard);
    line.AddValue("width_mhz", "The channel's width", options.widthMhz);
    line.AddValue("streams", "Spatial streams", options.streams);
    line.AddValue("mcs", "A constant MCS, counted for one stream; -1 for ideal rate control", options.mcs);
    line.AddValue("tcp", "Otherwise UDP", options.tcp);
    line.AddValue("access_point", "Otherwise ad hoc", options.accessPoint);
    line.AddValue("ofdma", "Down and up, with ns-3's round-robin scheduler", options.ofdma);
    line.AddValue("lte", "The cell of examples/lte.py in place of Wi-Fi", options.lte);
    line.AddValue("positions_m", "x,y,x,y,..., the server first", options.positionsM);
    line.AddValue("message_bytes", "Of a model, and of an update", options.messageBytes);
    line.AddValue("packet_bytes", "The payload of a segment or datagram", options.packetBytes);
    line.AddValue("rounds", "How many to run", options.rounds);
    line.Parse(argc, argv);
    Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(options.packetBytes));
    if (!options.tcp) // Nothing above the MAC would repair a loss.
    {
        Config::SetDefault("ns3::WifiMac::FrameRetryLimit", UintegerValue(65535));
    }
    return options;
}

NodeContainer
PlaceNodes(const Options& options)
{
    const auto positions = CreateObject<ListPositionAllocator>();
    std::istringstream numbers(options.positionsM);
    for (double x, y; (numbers >> x).ignore() >> y; numbers.ignore())
    {
        positions->Add(Vector(x, y, 0));
    }
    const NodeContainer nodes(positions->GetSize());
    MobilityHelper mobility;
    mobility.SetPositionAllocator(positions);
    mobility.Install(nodes);
    return nodes;
}

void
ChooseRates(WifiHelper& wifi, const Options& options)
{
    if (options.mcs < 0)
    {
        return wifi.SetRemoteStationManager("ns3::IdealWifiManager");
    }
    const WifiMode data = options.standard == "802.11n"    ? HtPhy::GetHtMcs(options.mcs + 8 * (options.streams - 1))
                          : options.standard == "802.11ac" ? VhtPhy::GetVhtMcs(options.mcs)
                                                           : HePhy::GetHeMcs(options.mcs);
    // The highest mandatory rate that is no faster than the data's non-HT reference rate.
    const uint64_t referenceBps = data.GetNonHtReferenceRate();
    const WifiMode control = OfdmPhy::GetOfdmRate(referenceBps >= 24e6 ? 24e6 : referenceBps >= 12e6 ? 12e6 : 6e6);
    wifi.SetRemoteStationManager(
        "ns3::ConstantRateWifiManager", "DataMode", WifiModeValue(data), "ControlMode", WifiModeValue(control));
}

NetDeviceContainer
InstallWifi(const NodeContainer& nodes, const Options& options)
{
    WifiHelper wifi;
    wifi.SetStandard(options.standard);
    ChooseRates(wifi, options);

    YansWifiPhyHelper yans;
    yans.SetChannel(YansWifiChannelHelper::Default().Create());
    SpectrumWifiPhyHelper spectrum;
    const auto channel = CreateObject<MultiModelSpectrumChannel>();
    channel->AddPropagationLossModel(CreateObject<LogDistancePropagationLossModel>());
    channel->SetPropagationDelayModel(CreateObject<ConstantSpeedPropagationDelayModel>());
    spectrum.SetChannel(channel);
    WifiPhyHelper& phy = options.ofdma ? static_cast<WifiPhyHelper&>(spectrum) : yans;
    phy.SetErrorRateModel(Ldpc::GetTypeId().GetName());
    phy.Set("ChannelSettings", StringValue("{0, " + std::to_string(options.widthMhz) + ", BAND_5GHZ, 0}"));
    for (const char* name : {"Antennas", "MaxSupportedTxSpatialStreams", "MaxSupportedRxSpatialStreams"})
    {
        phy.Set(name, UintegerValue(options.streams));
    }

    WifiMacHelper server;
    WifiMacHelper worker;
    server.SetType(options.accessPoint ? "ns3::ApWifiMac" : "ns3::AdhocWifiMac");
    worker.SetType(options.accessPoint ? "ns3::StaWifiMac" : "ns3::AdhocWifiMac");
    if (options.ofdma)
    {
        server.SetMultiUserScheduler("ns3::RrMultiUserScheduler", "EnableBsrp", BooleanValue(false));
        Config::SetDefault("ns3::QosFrameExchangeManager::SetQueueSize", BooleanValue(true));
    }
    NetDeviceContainer devices = wifi.Install(phy, server, nodes.Get(0));
    devices.Add(wifi.Install(phy, worker, nodes.Begin() + 1, nodes.End()));
    return devices;
}

void
AwaitAssociation(const NetDeviceContainer& devices)
{
    const auto macOf = [](Ptr<NetDevice> device) { return StaticCast<WifiNetDevice>(device)->GetMac(); };
    const Ptr<WifiMac> server = macOf(devices.Get(0));
    const auto linked = [&](Ptr<NetDevice> device) {
        return macOf(device)->CanForwardPacketsTo(server->GetAddress()) &&
               server->CanForwardPacketsTo(macOf(device)->GetAddress());
    };
    do
    {
        NS_ABORT_MSG_IF(Simulator::Now() > Seconds(20), "a worker did not associate");
        Simulator::Stop(MilliSeconds(20));
        Simulator::Run();
    } while (!std::all_of(devices.Begin() + 1, devices.End(), linked));
}

void
BuildWifi(const NodeContainer& nodes, const Options& options)
{
    const NetDeviceContainer devices = InstallWifi(nodes, options);
    InternetStackHelper stack;
    stack.SetIpv6StackInstall(false);
    stack.Install(nodes);
    Ipv4AddressHelper("10.0.0.0", "255.0.0.0").Assign(devices);
    TrafficControlHelper().Uninstall(devices); // Its FQ-CoDel would drop packets above the air.
    AwaitAssociation(devices);
    NeighborCacheHelper().PopulateNeighborCache(); // Not before: association empties the ARP cache.
}

// The base station stands at the origin, and the server behind the core network.
void
BuildLte(const NodeContainer& nodes)
{
    Config::SetDefault("ns3::LteRlcUm::MaxTxBufferSize", UintegerValue(2 << 20));
    static const auto lte = CreateObject<LteHelper>(); // The core network lasts only as long as its helper.
    const auto core = CreateObject<PointToPointEpcHelper>();
    lte->SetEpcHelper(core);
    lte->SetEnbDeviceAttribute("DlBandwidth", UintegerValue(100));
    lte->SetEnbDeviceAttribute("UlBandwidth", UintegerValue(100));
    InternetStackHelper().Install(nodes);
    const auto routeVia = [](Ptr<Node> node, Ipv4Address gateway) {
        Ipv4StaticRoutingHelper().GetStaticRouting(node->GetObject<Ipv4>())->SetDefaultRoute(gateway, 1);
    };

    PointToPointHelper wire;
    wire.SetDeviceAttribute("DataRate", StringValue("10Gbps"));
    wire.SetChannelAttribute("Delay", StringValue("5ms"));
    const NetDeviceContainer ends = wire.Install(core->GetPgwNode(), nodes.Get(0));
    routeVia(nodes.Get(0), Ipv4AddressHelper("1.0.0.0", "255.0.0.0").Assign(ends).GetAddress(0));

    const NodeContainer tower(1);
    MobilityHelper().Install(tower);
    const Ptr<NetDevice> baseStation = lte->InstallEnbDevice(tower).Get(0);
    for (auto phone = nodes.Begin() + 1; phone != nodes.End(); ++phone)
    {
        const NetDeviceContainer radio = lte->InstallUeDevice(*phone);
        core->AssignUeIpv4Address(radio);
        routeVia(*phone, core->GetUeDefaultGatewayAddress());
        lte->Attach(radio, baseStation);
    }
    Simulator::Stop(Seconds(1)); // For the phones to attach.
    Simulator::Run();
}

void
PrintSeconds(const char* name, const std::vector<Time>& times)
{
    std::cout << ", \"" << name << "\": [";
    for (const char* separator = ""; const Time& time : times)
    {
        std::cout << std::exchange(separator, ", ") << time.GetSeconds();
    }
    std::cout << "]";
}

} // namespace

int
main(int argc, char** argv)
{
    const Options options = Parse(argc, argv);
    const NodeContainer nodes = PlaceNodes(options);
    options.lte ? BuildLte(nodes) : BuildWifi(nodes, options);

    std::deque<Pipe> downlinks;
    std::deque<Pipe> uplinks;
    std::vector<Time> rounds;
    std::vector<Time> uploads;
    Time began;
    const auto beginRound = [&] {
        began = Simulator::Now();
        std::ranges::for_each(downlinks, &Pipe::Send);
    };
    const auto collect = [&](Time upload) {
        uploads.push_back(upload);
        if (uploads.size() % uplinks.size() == 0)
        {
            rounds.push_back(Simulator::Now() - began);
            rounds.size() < options.rounds ? beginRound() : Simulator::Stop();
        }
    };
    for (uint32_t worker = 1; worker < nodes.GetN(); ++worker)
    {
        Pipe& uplink = uplinks.emplace_back(options, nodes.Get(worker), nodes.Get(0), 5000 + worker, collect);
        downlinks.emplace_back(options, nodes.Get(0), nodes.Get(worker), 5000, [&](Time) { uplink.Send(); });
    }

    const std::clock_t started = std::clock();
    Simulator::ScheduleNow(beginRound);
    Simulator::Stop(Hours(1));
    Simulator::Run();
    NS_ABORT_MSG_IF(rounds.size() < options.rounds, "the rounds did not end within a simulated hour");
    std::cout << "{\"cpu_s\": " << static_cast<double>(std::clock() - started) / CLOCKS_PER_SEC;
    PrintSeconds("round_s", rounds);
    PrintSeconds("upload_s", uploads);
    std::cout << "}" << std::endl;
    Simulator::Destroy();
}
