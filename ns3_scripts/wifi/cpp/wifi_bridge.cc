// Between the host and ns-3's MACs: it hands packets down, and learns their fates from ns-3's traces.
#include "stepper.h"
#include "transport.h"
#include "wifi.h"
#include "wifi_association.h"
#include "wifi_energy.h"
#include "wifi_lean_colocated.h"
#include "wifi_packets.h"
#include "wifi_peers.h"
#include "wifi_access.h"
#include "wifi_retries.h"
#include "wifi_scene.h"
#include "wifi_setup.h"
#include "wifi_snr.h"
#include "wifi_station.h"
#include "wifi_tcp.h"
#include "wifi_txop.h"

#include "ns3/ht-configuration.h"
#include "ns3/multi-user-scheduler.h"
#include "ns3/qos-txop.h"
#include "ns3/wifi-mac-queue.h"
#include "ns3/yans-wifi-helper.h"

namespace gradwave::wifi
{
namespace
{

constexpr int64_t DEVICE_STREAM = 1'000'000'000;
// After a broadcast ends, the time left for it to reach its farthest receiver: 15 km.
constexpr int64_t PROPAGATION_NS = 50'000;
// How long a packet waits for its station to associate before it is dropped.
constexpr int64_t ASSOCIATION_WAIT_NS = 10'000'000;
constexpr double ABSENT_GAIN_DB = -300;

class Bridge final : public Mac, public MacView
{
  public:
    Bridge(uintptr_t devices, IpHost& host, const TrafficSettings& traffic, const BridgeSettings& bridge)
        : m_host(host),
          m_settings(traffic),
          m_protocol(traffic.transport == TransportKind::RAW ? RAW_PROTOCOL : IPV4_PROTOCOL),
          m_stations(traffic.accessPoints.size())
    {
        WifiHelper::AssignStreams(*reinterpret_cast<const NetDeviceContainer*>(devices), DEVICE_STREAM);
        for (int node = 0; node < Nodes(); ++node)
        {
            Attach(node, DeviceOf(devices, node));
            if (m_stations[node].aggregates)
            {
                const auto giveUp = [this, node](uint64_t uid) { GiveUp(node, uid, RETRY_LIMIT); };
                m_retries.try_emplace(node, m_stations[node], bridge.retriesLimited, giveUp);
            }
            if (const int accessPoint = traffic.accessPoints[node]; accessPoint >= 0)
            {
                m_association.Add(m_stations[node].mac, m_stations[accessPoint].mac);
            }
            if (bridge.energy)
            {
                m_meters.emplace_back(m_stations[node].device->GetPhy());
            }
        }
        host.Attach(*this);
        if (bridge.ownTcp)
        {
            host.Use(m_tcp.emplace(host, Nodes(), [this] { Serve(); }));
        }
        m_association.Await(m_clock);
        m_clock.Zero();
        if (const auto scene = m_stations[0].device->GetNode()->GetObject<Scene>())
        {
            scene->Start();
        }
        std::ranges::for_each(m_meters, &EnergyMeter::Zero);
    }

    ~Bridge() override
    {
        for (Station& station : m_stations)
        {
            station.held.clear();
        }
        Simulator::Destroy();
    }

    void Run(int64_t untilNs) override
    {
        if (!std::exchange(m_started, true))
        {
            m_host.Start(); // Only now is every persistence set.
        }
        Serve();
        m_clock.RunUntil(untilNs, [this] { return m_host.HasOutcomes(); });
    }

    void SetAccess(int node, int category, const Access& access) override
    {
        ControlOf(m_stations[node].mac, category)->SetAccess(access);
    }

    // ns-3's MAC does not survive every way of being switched off in mid-exchange, so the antenna is muted instead.
    void SetPresence(int node, bool present) override
    {
        Station& station = m_stations[node];
        if (std::exchange(station.present, present) != present)
        {
            const Ptr<WifiPhy> phy = station.device->GetPhy();
            const double changeDb = present ? -ABSENT_GAIN_DB : ABSENT_GAIN_DB;
            phy->SetTxGain(phy->GetTxGain() + changeDb);
            phy->SetRxGain(phy->GetRxGain() + changeDb);
            for (int category = 0; category < CATEGORIES; ++category)
            {
                Feed(node, category);
            }
        }
    }

    bool IsAssociated(int node) override
    {
        const int accessPoint = m_settings.accessPoints[node];
        return accessPoint < 0 || accessPoint == node || CanSend(node, accessPoint);
    }

    double RadioEnergyJ(int node) const override
    {
        return m_meters.at(node).Joules();
    }

    std::vector<Point> Positions() override
    {
        std::vector<Point> points;
        for (const Station& station : m_stations)
        {
            const Vector at = station.device->GetNode()->GetObject<MobilityModel>()->GetPosition();
            points.push_back({at.x, at.y, at.z});
        }
        return points;
    }

  private:
    void Attach(int node, Ptr<WifiNetDevice> device)
    {
        Station& station = m_stations[node];
        const Ptr<WifiMac> mac = station.mac = device->GetMac();
        station.device = device;
        station.address = mac->GetAddress();
        station.aggregates = device->GetHtConfiguration() != nullptr;
        station.needsIntroductions = NeedsIntroductions(device);
        m_snrMeters.emplace_back(device);
        const int perMpdu = std::max(1, mac->GetMaxAmsduSize(AC_BE) / m_settings.packetBytes);
        station.depth = station.aggregates ? 2 * mac->GetMpduBufferSize() * perMpdu : 1; // One on the air, one ready.
        m_byAddress[station.address] = node;
        BroadcastAtDataRate(device->GetRemoteStationManager());
        RetryUnsentAddbaRequests(device);

        for (int category = 0; category < CATEGORIES; ++category)
        {
            if (mac->GetQosSupported() || category == BEST_EFFORT)
            {
                const auto queue = mac->GetTxopQueue(mac->GetQosSupported() ? ACS[category] : AC_BE_NQOS);
                queue->TraceConnectWithoutContext("Enqueue", MakeCallback(&Bridge::OnEnqueue, this, node));
                station.queues[category].queue = queue;
            }
        }
        device->GetPhy()->TraceConnectWithoutContext("PhyTxPsduBegin", MakeCallback(&Bridge::OnTransmit, this, node));
        mac->TraceConnectWithoutContext("AckedMpdu", MakeCallback(&Bridge::OnAck, this, node));
        mac->TraceConnectWithoutContext("DroppedMpdu", MakeCallback(&Bridge::OnDrop, this, node));
        mac->TraceConnectWithoutContext("MpduResponseTimeout", MakeCallback(&Bridge::OnTimeout, this, node));
        const auto receive =
            [this, node](Ptr<NetDevice>, Ptr<const Packet> packet, uint16_t, const Address& from, auto...) {
                OnReceive(node, packet, from);
                return true;
            };
        if (DynamicCast<ColocatedLeanPhy>(device->GetPhy()))
        {
            device->SetReceiveCallback(receive); // The node would insist on an event of its own for each reception.
        }
        else
        {
            const auto handler = [receive](auto... arguments) { receive(arguments...); };
            device->GetNode()->RegisterProtocolHandler(handler, m_protocol, device);
        }
    }

    // ns-3 would broadcast at the lowest rate.
    static void BroadcastAtDataRate(Ptr<WifiRemoteStationManager> manager)
    {
        WifiModeValue data;
        WifiModeValue broadcast;
        manager->GetAttribute("NonUnicastMode", broadcast);
        if (broadcast.Get() == WifiMode() && manager->GetAttributeFailSafe("DataMode", data) &&
            data.Get().GetModulationClass() < WIFI_MOD_CLASS_HT)
        {
            manager->SetAttribute("NonUnicastMode", data);
        }
    }

    int64_t NowNs() const override
    {
        return m_clock.NowNs();
    }

    int Nodes() const
    {
        return m_stations.size();
    }

    Capacity CapacityOf(int node) const override
    {
        constexpr int OFDMA_STATIONS = 8;
        const Station& station = m_stations[node];
        if (!station.aggregates)
        {
            return {};
        }
        return {static_cast<int64_t>(station.depth / 2),
                station.mac->GetMaxAmpduSize(AC_BE),
                station.mac->GetObject<MultiUserScheduler>() ? OFDMA_STATIONS : 1};
    }

    // Does what the host wishes for. Call it, or ServeSoon, after any call to the host that may leave a wish.
    void Serve()
    {
        std::vector<Host::Wakeup>& woken = m_host.Woken();
        for (size_t at = 0; at < woken.size(); ++at)
        {
            const auto [node, category, withdraws] = woken[at];
            withdraws ? Withdraw(node, category) : Feed(node, category);
        }
        woken.clear();
        if (const int64_t timerNs = m_host.TimerNs(); timerNs < m_alarmNs)
        {
            Simulator::Schedule(TimeStep((m_alarmNs = timerNs) - NowNs()), &Bridge::OnAlarm, this);
        }
    }

    // For when the MAC is in the middle of changing its queue.
    void ServeSoon()
    {
        if ((!m_host.Woken().empty() || m_host.TimerNs() < m_alarmNs) && !std::exchange(m_serviceDue, true))
        {
            Simulator::ScheduleNow([this] {
                m_serviceDue = false;
                Serve();
            });
        }
    }

    void OnAlarm()
    {
        m_alarmNs = m_alarmNs == NowNs() ? NEVER : m_alarmNs;
        if (m_host.TimerNs() <= NowNs())
        {
            m_host.RunTimer();
        }
        Serve();
    }

    bool CanSend(int node, int dst) const
    {
        return dst == BROADCAST || AreLinked(m_stations[node].mac, m_stations[dst].mac);
    }

    void Feed(int node, int category)
    {
        Station& station = m_stations[node];
        MacQueue& queue = station.queues[category];
        PacketRun run;
        while (station.present && queue.held - queue.broadcasting < (queue.failing ? 1 : station.depth) &&
               m_host.Dequeue(node, category, 1, run))
        {
            const Ptr<Packet> packet = NewPacket(run, m_host.Tcp());
            const uint64_t uid = packet->GetUid();
            station.held.emplace_hint(station.held.end(), uid, Held{run});
            ++queue.held;
            if (station.needsIntroductions)
            {
                IntroduceTo(station, run.dst);
            }
            const Mac48Address to = run.dst == BROADCAST ? Mac48Address::GetBroadcast() : m_stations[run.dst].address;
            if (CanSend(node, run.dst))
            {
                station.device->Send(packet, to, m_protocol);
            }
            else
            {
                Simulator::Schedule(TimeStep(ASSOCIATION_WAIT_NS), &Bridge::GiveUp, this, node, uid, QUEUE_DROP);
            }
        }
        ServeSoon();
    }

    // Only when they first talk, since all pairs would take quadratic memory.
    void IntroduceTo(const Station& sender, int dst)
    {
        for (int node = dst == BROADCAST ? 0 : dst; node < (dst == BROADCAST ? Nodes() : dst + 1); ++node)
        {
            if (const Station& receiver = m_stations[node]; &receiver != &sender)
            {
                Introduce(sender.device, receiver.address);
                Introduce(receiver.device, sender.address);
            }
        }
    }

    void Withdraw(int node, int category)
    {
        Station& station = m_stations[node];
        for (auto entry = station.held.begin(); entry != station.held.end();)
        {
            const auto& [uid, held] = *entry++;
            // A packet with a place in the block-ack window must be sent, or the receiver would wait for it.
            if (held.run.category == category && m_host.Unwanted(held.run) && held.mpdu && held.mpdu->IsQueued() &&
                !held.mpdu->IsInFlight() && !IsAmsdu(*held.mpdu) && !(station.aggregates && held.mpdu->HasSeqNoAssigned()))
            {
                station.queues[category].queue->DequeueIfQueued({held.mpdu});
                m_host.Completed(station.Release(uid)->run, CANCELLED);
                m_host.Departed(node, category);
            }
        }
        FeedSoon(node, category); // Not at once: the next packet may be about to be withdrawn too.
    }

    void FeedSoon(int node, int category)
    {
        if (!std::exchange(m_stations[node].queues[category].feedDue, true))
        {
            Simulator::ScheduleNow([this, node, category] {
                m_stations[node].queues[category].feedDue = false;
                Feed(node, category);
            });
        }
    }

    std::vector<PacketRun> Unsettled() const override
    {
        std::vector<PacketRun> runs;
        for (const Station& station : m_stations)
        {
            for (const auto& [uid, held] : station.held)
            {
                if (!held.run.settled)
                {
                    runs.push_back(held.run);
                }
            }
        }
        return runs;
    }

    void OnEnqueue(int node, Ptr<const WifiMpdu> mpdu)
    {
        ForEachPacket(*mpdu, [&](const Packet& packet) {
            if (Held* held = m_stations[node].Find(packet.GetUid()))
            {
                held->mpdu = mpdu;
            }
        });
    }

    int64_t AirNs(const Station& station, const WifiPsdu& psdu, const WifiTxVector& vector, uint16_t user)
    {
        const std::pair key{psdu.GetSize(), vector.GetMode(user).GetUid()};
        if (station.aggregates || key != m_lastAirKey)
        {
            const WifiPhyBand band = station.device->GetPhy()->GetPhyBand();
            m_lastAirKey = key;
            m_lastAirNs = WifiPhy::CalculateTxDuration(psdu.GetSize(), vector, band, user).GetTimeStep();
        }
        return m_lastAirNs;
    }

    // Under OFDMA, a transmission has a part for each of several users.
    void OnTransmit(int node, WifiConstPsduMap psdus, WifiTxVector vector, double)
    {
        for (const auto& [user, psdu] : psdus)
        {
            if (psdu->GetHeader(0).HasData())
            {
                OnData(node, *psdu, vector, user);
            }
        }
    }

    void OnData(int node, const WifiPsdu& psdu, const WifiTxVector& vector, uint16_t user)
    {
        Station& station = m_stations[node];
        const int64_t airNs = AirNs(station, psdu, vector, user);
        const double rateBps = vector.GetMode(user).GetDataRate(vector, user);
        const auto wholeBps = [&] {
            return vector.GetMode(user).GetDataRate(
                vector.GetChannelWidth(), vector.GetGuardInterval(), vector.GetNss(user));
        };
        const double shareDb = vector.IsDlMu() ? RatioToDb(rateBps / wholeBps()) : 0;
        int64_t bytes = 0;
        std::ranges::for_each(psdu, [&](const auto& mpdu) { bytes += mpdu->GetSize(); });
        station.dataMeasured = station.ackMeasured = std::nullopt;
        // A driver gets an aggregate's packets only while its block ack is going out.
        const int64_t sifsNs = station.device->GetPhy()->GetSifs().GetTimeStep();
        station.batchEndNs = psdu.GetNMpdus() > 1 ? NowNs() + airNs + sifsNs + 2000 : 0;
        if (const Held* first = station.Find(FirstUid(**psdu.begin())))
        {
            const double share = vector.IsMu() ? rateBps / wholeBps() : 1;
            m_host.UsedAirtime(node, first->run.dst, first->run.category, std::llround(share * airNs));
        }
        for (const Ptr<WifiMpdu>& mpdu : psdu)
        {
            int64_t packetsBytes = 0;
            ForEachPacket(*mpdu, [&](const Packet& packet) { packetsBytes += packet.GetSize(); });
            ForEachPacket(*mpdu, [&](const Packet& packet) {
                const uint64_t uid = packet.GetUid();
                Held* held = station.Find(uid);
                if (!held)
                {
                    return;
                }
                // By size, since TCP's ACKs ride along with data.
                held->airNs = airNs * mpdu->GetSize() / bytes * packet.GetSize() / packetsBytes;
                held->rateBps = rateBps;
                held->shareDb = shareDb;
                ++held->attempts;
                m_host.Attempted(held->run, rateBps);
                if (held->run.dst == BROADCAST)
                {
                    const int category = held->run.category;
                    ++station.queues[category].broadcasting;
                    Simulator::Schedule(TimeStep(airNs), &Host::Departed, &m_host, node, category);
                    Simulator::Schedule(TimeStep(airNs + PROPAGATION_NS), &Bridge::EndBroadcast, this, node, uid);
                    FeedSoon(node, category);
                }
            });
        }
    }

    void EndBroadcast(int node, uint64_t uid)
    {
        PacketRun run = m_stations[node].Release(uid)->run;
        --m_stations[node].queues[run.category].broadcasting;
        m_host.Completed(run, UNHEARD);
        Feed(node, run.category);
    }

    void OnReceive(int node, Ptr<const Packet> packet, const Address& from)
    {
        const auto found = m_byAddress.find(Mac48Address::ConvertFrom(from));
        if (found == m_byAddress.end())
        {
            return;
        }
        Station& sender = m_stations[found->second];
        if (Held* held = sender.Find(packet->GetUid()))
        {
            if (std::exchange(sender.dataMeasured, node) != node)
            {
                const double snrDb = m_snrMeters[node].SnrDb(sender.address) - held->shareDb;
                m_host.Measured(held->run, node, snrDb, held->rateBps);
            }
            m_host.Heard(held->run, node, held->airNs);
            if (held->run.IsOrdered() && !std::exchange(held->handedUp, true))
            {
                HandUp(held->run, sender);
            }
        }
        else if (const auto late = m_reordered.extract(packet->GetUid()))
        {
            HandUp(late.mapped(), sender);
        }
        Serve();
    }

    void HandUp(const PacketRun& run, const Station& sender)
    {
        m_host.HandUp(run);
        if (const int64_t endNs = std::max(NowNs(), sender.batchEndNs); std::exchange(m_batchEndNs, endNs) != endNs)
        {
            Simulator::Schedule(TimeStep(endNs - NowNs()), [this] {
                m_batchEndNs = -1;
                m_host.EndBatch();
                Serve();
            });
        }
    }

    void OnAck(int node, Ptr<const WifiMpdu> mpdu)
    {
        ForEachPacket(*mpdu, [&](const Packet& packet) { Acknowledged(node, packet.GetUid()); });
    }

    void Acknowledged(int node, uint64_t uid)
    {
        Station& station = m_stations[node];
        std::optional<Held> held = station.Release(uid);
        if (!held)
        {
            return;
        }
        PacketRun& run = held->run;
        m_host.Heard(run, run.dst, held->airNs);
        if (run.IsOrdered() && !held->handedUp)
        {
            m_reordered.emplace(uid, run);
        }
        if (std::exchange(station.ackMeasured, run.dst) != run.dst)
        {
            // Later, because the MAC has yet to note the acknowledgement's power.
            Simulator::ScheduleNow([this, run, rateBps = held->rateBps] {
                m_host.MeasuredAck(run, m_snrMeters[run.src].SnrDb(m_stations[run.dst].address), rateBps);
            });
        }
        m_host.Completed(run, DELIVERED);
        m_host.Departed(node, run.category);
        station.queues[run.category].failing = false;
        // Fed before it lets go of this packet, a plain MAC behaves just as if it had held the whole queue.
        station.aggregates ? FeedSoon(node, run.category) : Feed(node, run.category);
    }

    void OnDrop(int node, WifiMacDropReason reason, Ptr<const WifiMpdu> mpdu)
    {
        // An old packet is one that the block-ack window has passed, because the MAC gave up on it or a later one.
        const bool gaveUp = reason == WIFI_MAC_DROP_REACHED_RETRY_LIMIT || reason == WIFI_MAC_DROP_QOS_OLD_PACKET;
        const Fate fate = gaveUp ? RETRY_LIMIT : QUEUE_DROP;
        // Later, because the MAC is in the middle of changing its queue.
        const int64_t delayNs = reason == WIFI_MAC_DROP_FAILED_ENQUEUE ? ASSOCIATION_WAIT_NS : 0;
        ForEachPacket(*mpdu, [&](const Packet& packet) {
            Simulator::Schedule(TimeStep(delayNs), &Bridge::GiveUp, this, node, packet.GetUid(), fate);
        });
    }

    void GiveUp(int node, uint64_t uid, Fate fate)
    {
        if (std::optional<Held> held = m_stations[node].Release(uid))
        {
            const int category = held->run.category;
            m_stations[node].queues[category].failing = true;
            m_host.Completed(held->run, fate);
            m_host.Departed(node, category);
            Serve();
            Feed(node, category);
        }
    }

    void OnTimeout(int node, uint8_t reason, Ptr<const WifiMpdu> mpdu, const WifiTxVector&)
    {
        Station& station = m_stations[node];
        const auto isTried = [&](const auto& entry) {
            const Held& held = entry.second;
            const Ptr<WifiMac> mac = station.mac;
            return held.mpdu && held.mpdu->GetHeader().GetAddr1() == mpdu->GetHeader().GetAddr1() &&
                   (!mac->GetQosSupported() ||
                    mac->GetQosTxop(ACS[held.run.category])->GetAccessStatus(0) == Txop::GRANTED);
        };
        const auto tried = std::ranges::find_if(station.held, isTried);
        if (tried == station.held.end())
        {
            return;
        }
        Held& first = tried->second;
        if (reason == WifiTxTimer::WAIT_CTS) // An unanswered RTS is a failed attempt.
        {
            ++first.attempts;
            m_host.Attempted(first.run, 0);
            if (station.aggregates)
            {
                m_retries.at(node).OnFailure(first.mpdu);
            }
        }
        if (m_host.Unwanted(first.run))
        {
            Simulator::ScheduleNow(&Bridge::Withdraw, this, node, first.run.category);
        }
    }

    IpHost& m_host;
    const TrafficSettings m_settings;
    const uint16_t m_protocol;
    std::vector<Station> m_stations;
    std::unordered_map<Mac48Address, int, WifiAddressHash> m_byAddress;
    std::unordered_map<int, BlockAckRetries> m_retries; // Of the nodes that aggregate.
    Association m_association;
    std::vector<EnergyMeter> m_meters;
    std::vector<SnrMeter> m_snrMeters;
    std::optional<Ns3Tcp> m_tcp;
    // Packets that have been acknowledged, and that their receiver holds back behind a gap in its window. By uid.
    std::unordered_map<uint64_t, PacketRun> m_reordered;
    int64_t m_alarmNs = NEVER;
    bool m_serviceDue = false;
    int64_t m_batchEndNs = -1;
    simulator::Clock m_clock;
    bool m_started = false;
    std::pair<uint32_t, uint32_t> m_lastAirKey;
    int64_t m_lastAirNs = 0;
};

} // namespace

uintptr_t
Adopt(uintptr_t devices, uintptr_t host, uintptr_t traffic, const BridgeSettings& bridge, const char* pcapPath)
{
    if (*pcapPath)
    {
        // ns-3 makes the file at the first frame. A run may have none.
        PcapHelper().CreateFile(pcapPath, std::ios::out, PcapHelper::DLT_IEEE802_11_RADIO);
        YansWifiPhyHelper capture;
        capture.SetPcapDataLinkType(WifiPhyHelper::DLT_IEEE802_11_RADIO);
        capture.EnablePcap(pcapPath, Ptr<NetDevice>(DeviceOf(devices, 0)), false, true);
    }
    const auto& settings = *reinterpret_cast<const TrafficSettings*>(traffic);
    Mac* mac = new Bridge(devices, *reinterpret_cast<IpHost*>(host), settings, bridge);
    return reinterpret_cast<uintptr_t>(mac);
}

} // namespace gradwave::wifi
