// Between the FIFOs and ns-3's MACs: it hands packets down, and learns their fates from ns-3's traces.
#include "stepper.h"
#include "traffic.h"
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

class Bridge final : public Traffic
{
  public:
    Bridge(uintptr_t devices, const TrafficSettings& traffic, const BridgeSettings& bridge)
        : Traffic(traffic),
          m_udp(bridge.udp),
          m_stations(Nodes())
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
        if (bridge.tcp)
        {
            m_tcp = std::make_unique<TcpTransport>(*this, m_stations.size());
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

    std::vector<Outcome> Advance(int64_t untilNs) override
    {
        if (!std::exchange(m_started, true))
        {
            Start(); // Only now is every persistence set.
            AwaitBackground();
        }
        m_clock.Run(untilNs, m_outcomes);
        return TakeOutcomes();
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

    bool IsAssociated(int node) const override
    {
        return NextHop(node, node) == node || CanSend(node, NextHop(node, node));
    }

    double RadioEnergyJ(int node) const override
    {
        return m_meters.at(node).Joules();
    }

    std::vector<Point> ReadPositions() override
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
                station.lanes[category].queue = queue;
            }
        }
        device->GetPhy()->TraceConnectWithoutContext("PhyTxPsduBegin", MakeCallback(&Bridge::OnTransmit, this, node));
        mac->TraceConnectWithoutContext("AckedMpdu", MakeCallback(&Bridge::OnAck, this, node));
        mac->TraceConnectWithoutContext("DroppedMpdu", MakeCallback(&Bridge::OnDrop, this, node));
        mac->TraceConnectWithoutContext("MpduResponseTimeout", MakeCallback(&Bridge::OnTimeout, this, node));
        const auto receive =
            [this, node](Ptr<NetDevice>, Ptr<const Packet> packet, uint16_t type, const Address& from, auto...) {
                OnReceive(node, packet, type, from);
                return true;
            };
        if (DynamicCast<ColocatedLeanPhy>(device->GetPhy()))
        {
            device->SetReceiveCallback(receive); // The node would insist on an event of its own for each reception.
        }
        else
        {
            const auto handler = [receive](auto... arguments) { receive(arguments...); };
            device->GetNode()->RegisterProtocolHandler(handler, m_udp ? IPV4_PROTOCOL : RAW_PROTOCOL, device);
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

    void AwaitBackground()
    {
        if (const int64_t nextNs = m_background.NextNs(); nextNs != NEVER)
        {
            Simulator::Schedule(TimeStep(nextNs - NowNs()), &Bridge::OnBackground, this);
        }
    }

    void OnBackground()
    {
        Arrive();
        AwaitBackground();
    }

    bool Stream(Leg& leg) override
    {
        if (m_tcp)
        {
            leg.streamed = true;
            m_tcp->Send(leg);
        }
        return leg.streamed;
    }

    void CancelStream(Leg& leg) override
    {
        m_tcp->Cancel(leg);
    }

    bool CanSend(int node, int dst) const
    {
        return dst == BROADCAST || AreLinked(m_stations[node].mac, m_stations[dst].mac);
    }

    void Feed(int node, int category) override
    {
        Station& station = m_stations[node];
        Lane& lane = station.lanes[category];
        Frame frame;
        while (station.present && lane.held - lane.broadcasting < (lane.failing ? 1 : station.depth) &&
               Take(node, category, frame))
        {
            const Ptr<Packet> packet = frame.token ? m_tcp->TakePacket(frame.token) : NewPacket(frame, m_udp);
            Prioritise(*packet, category);
            const uint64_t uid = packet->GetUid();
            station.held.emplace_hint(station.held.end(), uid, Held{frame});
            ++lane.held;
            if (station.needsIntroductions)
            {
                IntroduceTo(station, frame.dst);
            }
            const Mac48Address to =
                frame.dst == BROADCAST ? Mac48Address::GetBroadcast() : m_stations[frame.dst].address;
            if (CanSend(node, frame.dst))
            {
                station.device->Send(packet, to, m_udp ? IPV4_PROTOCOL : RAW_PROTOCOL);
            }
            else
            {
                Simulator::Schedule(TimeStep(ASSOCIATION_WAIT_NS), &Bridge::GiveUp, this, node, uid, QUEUE_DROP);
            }
        }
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

    void Withdraw(int node, int category) override
    {
        Station& station = m_stations[node];
        for (auto entry = station.held.begin(); entry != station.held.end();)
        {
            const auto& [uid, held] = *entry++;
            // A packet with a place in the block-ack window must be sent, or the receiver would wait for it.
            if (held.frame.category == category && Unwanted(held.frame) && held.mpdu && held.mpdu->IsQueued() &&
                !held.mpdu->IsInFlight() && !IsAmsdu(*held.mpdu) && !(station.aggregates && held.mpdu->HasSeqNoAssigned()))
            {
                station.lanes[category].queue->DequeueIfQueued({held.mpdu});
                Settle(station.Release(uid)->frame, CANCELLED);
                Departed(node, category);
            }
        }
        FeedSoon(node, category); // Not at once: the next packet may be about to be withdrawn too.
    }

    void FeedSoon(int node, int category)
    {
        if (!std::exchange(m_stations[node].lanes[category].feedDue, true))
        {
            Simulator::ScheduleNow([this, node, category] {
                m_stations[node].lanes[category].feedDue = false;
                Feed(node, category);
            });
        }
    }

    std::vector<Frame> Unsettled() const override
    {
        std::vector<Frame> frames;
        for (const Station& station : m_stations)
        {
            for (const auto& [uid, held] : station.held)
            {
                if (!held.frame.settled)
                {
                    frames.push_back(held.frame);
                }
            }
        }
        return frames;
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
                Attempted(held->frame, rateBps);
                if (held->frame.dst == BROADCAST)
                {
                    const int category = held->frame.category;
                    ++station.lanes[category].broadcasting;
                    Simulator::Schedule(TimeStep(airNs), &Bridge::Departed, this, node, category);
                    Simulator::Schedule(TimeStep(airNs + PROPAGATION_NS), &Bridge::EndBroadcast, this, node, uid);
                    FeedSoon(node, category);
                }
            });
        }
    }

    void EndBroadcast(int node, uint64_t uid)
    {
        Frame frame = m_stations[node].Release(uid)->frame;
        --m_stations[node].lanes[frame.category].broadcasting;
        Settle(frame, UNHEARD);
    }

    void OnReceive(int node, Ptr<const Packet> packet, uint16_t type, const Address& from)
    {
        const auto sender = m_byAddress.find(Mac48Address::ConvertFrom(from));
        if (sender == m_byAddress.end())
        {
            return;
        }
        if (Held* held = m_stations[sender->second].Find(packet->GetUid()))
        {
            if (std::exchange(m_stations[sender->second].dataMeasured, node) != node)
            {
                Measured(held->frame, node, m_snrMeters[node].SnrDb(sender->first) - held->shareDb, held->rateBps);
            }
            Heard(held->frame, node, held->airNs);
        }
        if (m_tcp && type == IPV4_PROTOCOL)
        {
            m_tcp->Receive(node, packet);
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
        // It has arrived, even if the receiver still holds it back behind a gap in the block-ack window.
        Frame& frame = held->frame;
        Heard(frame, frame.dst, held->airNs);
        if (std::exchange(station.ackMeasured, frame.dst) != frame.dst)
        {
            // Later, because the MAC has yet to note the acknowledgement's power.
            Simulator::ScheduleNow([this, frame, rateBps = held->rateBps] {
                MeasuredAck(frame, m_snrMeters[frame.src].SnrDb(m_stations[frame.dst].address), rateBps);
            });
        }
        if (frame.token)
        {
            m_tcp->Learn(frame, true);
        }
        station.lanes[frame.category].failing = false;
        Departed(node, frame.category);
        // Fed before it lets go of this packet, a plain MAC behaves just as if it had held the whole queue.
        station.aggregates ? FeedSoon(node, frame.category) : Feed(node, frame.category);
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
            Frame& frame = held->frame;
            const bool arrived = frame.settled;
            m_stations[node].lanes[frame.category].failing = true;
            Settle(frame, fate);
            if (frame.token)
            {
                m_tcp->Learn(frame, arrived);
            }
            Departed(node, frame.category);
            Feed(node, frame.category);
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
                    mac->GetQosTxop(ACS[held.frame.category])->GetAccessStatus(0) == Txop::GRANTED);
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
            Attempted(first.frame, 0);
            if (station.aggregates)
            {
                m_retries.at(node).OnFailure(first.mpdu);
            }
        }
        if (Unwanted(first.frame))
        {
            Simulator::ScheduleNow(&Bridge::Withdraw, this, node, first.frame.category);
        }
    }

    const bool m_udp;
    std::vector<Station> m_stations;
    std::unordered_map<Mac48Address, int, WifiAddressHash> m_byAddress;
    std::unordered_map<int, BlockAckRetries> m_retries; // Of the nodes that aggregate.
    Association m_association;
    std::vector<EnergyMeter> m_meters;
    std::vector<SnrMeter> m_snrMeters;
    std::unique_ptr<TcpTransport> m_tcp;
    simulator::Clock m_clock;
    bool m_started = false;
    std::pair<uint32_t, uint32_t> m_lastAirKey;
    int64_t m_lastAirNs = 0;
};

} // namespace

uintptr_t
Adopt(uintptr_t devices, uintptr_t traffic, const BridgeSettings& bridge, const char* pcapPath)
{
    if (*pcapPath)
    {
        // ns-3 makes the file at the first frame. A run may have none.
        PcapHelper().CreateFile(pcapPath, std::ios::out, PcapHelper::DLT_IEEE802_11_RADIO);
        YansWifiPhyHelper capture;
        capture.SetPcapDataLinkType(WifiPhyHelper::DLT_IEEE802_11_RADIO);
        capture.EnablePcap(pcapPath, Ptr<NetDevice>(DeviceOf(devices, 0)), false, true);
    }
    Cell* cell = new Bridge(devices, *reinterpret_cast<const TrafficSettings*>(traffic), bridge);
    return reinterpret_cast<uintptr_t>(cell);
}

} // namespace gradwave::wifi
