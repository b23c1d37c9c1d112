// When a MAC gives up under block acks. 802.11 has only a packet's lifetime for that, and here nothing expires.
#pragma once

#include "wifi_packets.h"
#include "wifi_station.h"

#include "ns3/ideal-wifi-manager.h"
#include "ns3/node-list.h"
#include "ns3/qos-txop.h"
#include "ns3/simulator.h"
#include "ns3/wifi-psdu.h"
#include "ns3/wifi-tx-timer.h"
#include "ns3/wifi-utils.h"

#include <functional>
#include <set>

namespace gradwave::wifi
{

class BlockAckRetries
{
  public:
    // With `limited`, the MAC's retry limit holds for each packet. `giveUp` is told the uid of each that is dropped.
    BlockAckRetries(Station& station, bool limited, std::function<void(uint64_t)> giveUp)
        : m_station(station),
          m_limit(station.mac->GetFrameRetryLimit()),
          m_limited(limited),
          m_giveUp(std::move(giveUp))
    {
        const Ptr<WifiMac> mac = station.mac;
        mac->TraceConnectWithoutContext("AckedMpdu", MakeCallback(&BlockAckRetries::OnAck, this));
        mac->TraceConnectWithoutContext("NAckedMpdu", MakeCallback(&BlockAckRetries::OnFailure, this));
        mac->TraceConnectWithoutContext("MpduResponseTimeout", MakeCallback(&BlockAckRetries::OnTimeout, this));
        mac->TraceConnectWithoutContext("PsduResponseTimeout", MakeCallback(&BlockAckRetries::OnBlockTimeout, this));
        mac->TraceConnectWithoutContext("PsduMapResponseTimeout", MakeCallback(&BlockAckRetries::OnMapTimeout, this));
        mac->TraceConnectWithoutContext("DroppedMpdu", MakeCallback(&BlockAckRetries::OnDrop, this));
    }

    // An attempt to send this packet has failed.
    void OnFailure(Ptr<const WifiMpdu> mpdu)
    {
        const uint64_t uid = FirstUid(*mpdu);
        if (const Held* held = m_limited ? m_station.Find(uid) : nullptr; held && held->attempts >= m_limit)
        {
            Simulator::ScheduleNow(&BlockAckRetries::Discard, this, uid); // The MAC is still at work on its queue.
        }
    }

  private:
    void OnAck(Ptr<const WifiMpdu> mpdu)
    {
        if (!m_silences.empty() && mpdu->GetHeader().IsData())
        {
            m_silences.erase(mpdu->GetHeader().GetAddr1());
        }
    }

    void OnTimeout(uint8_t, Ptr<const WifiMpdu> mpdu, const WifiTxVector&)
    {
        OnFailure(mpdu);
        CountSilence(mpdu);
    }

    void OnBlockTimeout(uint8_t, Ptr<const WifiPsdu> psdu, const WifiTxVector&)
    {
        std::for_each(psdu->begin(), psdu->end(), [&](const auto& mpdu) { OnFailure(mpdu); });
        CountSilence(*psdu->begin());
    }

    // Under OFDMA, some receivers of a shared downlink may answer and others not.
    void OnMapTimeout(uint8_t reason, WifiPsduMap* psdus, const std::set<Mac48Address>* silent, std::size_t)
    {
        for (const auto& [user, psdu] : *psdus)
        {
            if (psdu->GetHeader(0).HasData() && silent->contains(psdu->GetAddr1()))
            {
                OnBlockTimeout(reason, psdu, {});
            }
        }
    }

    // ns-3 asks a receiver that has gone for its block ack without end, and meanwhile serves no other. So after a
    // silence that collisions alone would hardly cause, all the packets for it are given up on. Before that, ideal rate
    // control starts afresh: it learns only from answers, so it would keep a rate that one lucky fade gave it.
    void CountSilence(Ptr<const WifiMpdu> mpdu)
    {
        constexpr uint32_t USUAL_LIMIT = 7;
        const Mac48Address receiver = mpdu->GetHeader().GetAddr1();
        const uint32_t silences = ++m_silences[receiver];
        const auto ideal = DynamicCast<IdealWifiManager>(m_station.mac->GetWifiRemoteStationManager());
        if (ideal && silences == 2 * USUAL_LIMIT)
        {
            ideal->ReportFinalDataFailed(mpdu);
        }
        if (silences >= 3 * std::max(USUAL_LIMIT, m_limit))
        {
            m_silences.erase(receiver);
            Simulator::ScheduleNow(&BlockAckRetries::Abandon, this, receiver);
        }
    }

    void Abandon(Mac48Address receiver)
    {
        for (const auto& [uid, held] : m_station.held)
        {
            if (held.mpdu && held.mpdu->GetHeader().GetAddr1() == receiver)
            {
                Discard(uid);
            }
        }
    }

    void Discard(uint64_t uid)
    {
        if (const Held* held = m_station.Find(uid); held && held->mpdu->IsQueued())
        {
            m_station.mac->GetQosTxop(ACS[held->run.category])->GetBaManager()->NotifyDiscardedMpdu(held->mpdu);
            m_station.queues[held->run.category].queue->DequeueIfQueued({held->mpdu});
            ForEachPacket(*held->mpdu, [&](const Packet& packet) {
                Simulator::ScheduleNow([this, each = packet.GetUid()] { m_giveUp(each); });
            });
            OnDrop({}, held->mpdu);
        }
    }

    // The receiver holds back all that follows a dropped packet until a block-ack request moves its window. ns-3 tries
    // that request only once, and the receiver then waits for ever. Linux's waits 100 ms (HT_RX_REORDER_BUF_TIMEOUT).
    void OnDrop(WifiMacDropReason, Ptr<const WifiMpdu> mpdu)
    {
        const WifiMacHeader& header = mpdu->GetHeader();
        if (header.IsQosData() && mpdu->HasSeqNoAssigned() &&
            m_gaps.insert_or_assign({header.GetAddr1(), header.GetQosTid()}, header.GetSequenceNumber()).second)
        {
            Simulator::Schedule(
                MilliSeconds(100), &BlockAckRetries::PassGap, this, header.GetAddr1(), header.GetQosTid());
        }
    }

    // The receiver may hold to an agreement that the sender lacks, if its ADDBA response was lost.
    void PassGap(Mac48Address receiver, uint8_t tid)
    {
        const uint16_t afterDrop = (m_gaps.extract({receiver, tid}).mapped() + 1) % SEQNO_SPACE_SIZE;
        const auto agreement = m_station.mac->GetBaAgreementEstablishedAsOriginator(receiver, tid);
        const uint16_t start = agreement ? agreement->get().GetStartingSequence() : afterDrop;
        for (auto node = NodeList::Begin(); node != NodeList::End(); ++node)
        {
            for (uint32_t index = 0; index < (*node)->GetNDevices(); ++index)
            {
                const auto device = DynamicCast<WifiNetDevice>((*node)->GetDevice(index));
                if (device && device->GetMac()->GetAddress() == receiver)
                {
                    const auto manager = device->GetMac()->GetQosTxop(tid)->GetBaManager();
                    Simulator::ScheduleWithContext((*node)->GetId(), Time(), [=, from = m_station.address] {
                        manager->NotifyGotBlockAckRequest(from, tid, start);
                    });
                }
            }
        }
    }

    Station& m_station;
    const uint32_t m_limit;
    const bool m_limited;
    const std::function<void(uint64_t)> m_giveUp;
    std::map<Mac48Address, uint32_t> m_silences; // Unanswered exchanges in a row, by receiver.
    // The sequence number last dropped, by the receivers and TIDs for which PassGap is due.
    std::map<std::pair<Mac48Address, uint8_t>, uint16_t> m_gaps;
};

} // namespace gradwave::wifi
