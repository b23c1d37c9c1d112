// What the MACs hold. It takes packets from the host, sorts them by receiver, and reports their fates.
// It holds as many as the bridge to ns-3 does, and gives up on them by the same rules.
#pragma once

#include "association.h"
#include "channel_access.h"
#include "mac_settings.h"
#include "host/host.h"
#include "tid_queue.h"
#include "timeline.h"

#include <ranges>

namespace gradwave::fast
{

// An ADDBA request or response, which sets up block acks for a TID queue.
struct Addba
{
    TidQueue* tid;
    bool response;
    int failures = 0;
    bool arrived = false;
};

// One access category of one node.
struct AcQueue
{
    bool HasWork() const
    {
        return !addbas.empty() || std::ranges::any_of(active, [](const TidQueue* tid) { return tid->Rank() != NEVER; });
    }

    // The one whose turn it is, or null.
    TidQueue* NextTid() const
    {
        TidQueue* next = nullptr;
        int64_t least = NEVER;
        for (TidQueue* tid : active)
        {
            const int64_t rank = tid->Rank();
            next = rank < least ? tid : next;
            least = std::min(least, rank);
        }
        return next;
    }

    Edcaf edcaf;
    int64_t packets = 0;
    int64_t tickets = 0;
    bool failing = false; // The MAC gave up on the last packet, so it takes one at a time.
    bool woken = false;
    bool withdraws = false;
    std::vector<Addba> addbas{}; // These go before any data.
    std::vector<TidQueue*> active{};
    TidQueue* lastFed = nullptr;
    std::unordered_map<int, TidQueue> tids{};
};

class TxQueues
{
  public:
    TxQueues(const MacSettings& settings,
             Host& host,
             Timeline& timeline,
             const Phy& phy,
             Propagation& propagation,
             ChannelAccess& access,
             RateControl& rates,
             Association& association)
        : m_settings(settings),
          m_host(host),
          m_timeline(timeline),
          m_phy(phy),
          m_propagation(propagation),
          m_access(access),
          m_rates(rates),
          m_association(association),
          // One aggregate on the air, and one ready.
          m_depth(phy.common.IsHt() ? 2 * phy.common.PacketsPerPpdu(settings.packetBytes) : 1),
          m_queues(phy.radios.size())
    {
    }

    // It is made when it is first needed, since most nodes only ever use one.
    AcQueue& At(int node, int category)
    {
        std::unique_ptr<AcQueue>& queue = m_queues[node][category];
        if (!queue)
        {
            const uint64_t stream = (static_cast<uint64_t>(category ^ BEST_EFFORT) << 32) + node;
            const bool edca = m_settings.qos && category != BEACONS;
            queue = std::make_unique<AcQueue>(AcQueue{{node, category, edca, Draws(m_settings.seed, stream)}});
            queue->edcaf.mayDoze = node != 0 && m_settings.accessPoints[node] != node;
            Configure(node, category, {});
            // An ad hoc node starts with a backoff. Others have spent theirs while they associated.
            if (m_timeline.nowNs == 0 && m_settings.accessPoints[node] < 0)
            {
                m_access.Release(queue->edcaf, false, 0);
            }
        }
        return *queue;
    }

    void Configure(int node, int category, const Access& access)
    {
        const auto usual = EdcaParameters::Default(category, m_phy.common.standard, m_settings.qos);
        At(node, category).edcaf.Configure(access, usual, m_phy);
    }

    void Wake(int node, int category)
    {
        m_host.Woken().push_back({node, category, false});
    }

    // Fills the queues that have been woken, and asks for the medium for those that have work.
    void ServeWoken()
    {
        for (size_t at = 0; NoteWoken(), at < m_woken.size(); ++at)
        {
            AcQueue& queue = *m_woken[at];
            queue.woken = false;
            if (std::exchange(queue.withdraws, false))
            {
                TakeBack(queue);
            }
            Fill(queue);
            if (queue.HasWork())
            {
                m_access.Request(queue.edcaf, m_timeline.nowNs);
            }
            else if (queue.edcaf.wants)
            {
                m_access.Withdraw(queue.edcaf);
            }
        }
        m_woken.clear();
    }

    void Fill(AcQueue& queue)
    {
        const int node = queue.edcaf.node;
        const int category = queue.edcaf.category;
        const int64_t depth = queue.failing ? 1 : m_depth;
        PacketRun run;
        while (queue.packets < depth && category != BEACONS && m_propagation.IsPresent(node) &&
               m_host.Dequeue(node, category, depth - queue.packets, run))
        {
            const bool follows = queue.lastFed && queue.lastFed->dst == run.dst;
            TidQueue& tid = *(queue.lastFed = follows ? queue.lastFed : &TidOf(queue, run.dst));
            tid.Push(run, queue.tickets++, follows);
            queue.packets += run.packets;
            if (!std::exchange(tid.active, true))
            {
                queue.active.push_back(&tid);
                AwaitAssociation(tid);
            }
        }
    }

    // The receiver has decoded some of the MPDUs in flight. Returns whether the last, and no other, ended a message.
    bool Arrived(TidQueue& tid, const Ppdu& ppdu, const Reception& reception)
    {
        const double nsPerByte = static_cast<double>(ppdu.endNs - ppdu.startNs) / ppdu.Bytes();
        const double snrDb = tid.station->dataSnr.Db(reception.powerW / m_phy.noiseW);
        m_host.Measured(tid.FirstInFlight()->run, tid.dst, snrDb, ppdu.mode->rateBps);
        bool endedEarlier = false;
        tid.Receive(reception.verdicts, [&](MpduRun& mpdus) {
            endedEarlier |= mpdus.mpdus > 0 && m_host.HasOutcomes();
            m_host.Heard(mpdus.run, tid.dst, mpdus.run.packets * mpdus.bytesPerPacket * nsPerByte + 0.5);
        });
        const bool endedLast = m_host.HasOutcomes() && !endedEarlier;
        HandUp(tid);
        return endedLast;
    }

    void HandUp(TidQueue& tid)
    {
        tid.HandUp([&](const PacketRun& run) { m_host.HandUp(run); });
        m_host.EndBatch();
    }

    // The sender has learned which of the MPDUs in flight have arrived: in answer to them, or else to a request.
    void Acknowledged(AcQueue& queue, TidQueue& tid, bool atOnce)
    {
        const int64_t before = tid.Packets();
        tid.request = TidQueue::Request::NONE;
        tid.ForEachInFlight([&](MpduRun& mpdus) {
            mpdus.inFlight = false;
            if (!mpdus.arrived)
            {
                mpdus.failures += atOnce && m_settings.limitsBlockAckRetries;
                return;
            }
            tid.Acknowledge(mpdus);
            tid.station->silences = 0;
            queue.failing = false;
            m_host.Completed(mpdus.run, DELIVERED);
        });
        Sweep(queue, tid, before, [&](MpduRun& mpdus) { return GivesUp(queue, tid, mpdus); });
    }

    // The MPDUs in flight got no response. If they went as an A-MPDU, only a block-ack request can tell their fate.
    void Unanswered(AcQueue& queue, TidQueue& tid, bool aggregate)
    {
        // Under block acks, 802.11 has no retry limit.
        const bool counts = tid.agreement != TidQueue::Agreement::ESTABLISHED || m_settings.limitsBlockAckRetries;
        tid.ForEachInFlight([&](MpduRun& mpdus) {
            mpdus.failures += counts;
            mpdus.inFlight = aggregate;
        });
        tid.request = aggregate ? TidQueue::Request::DUE : tid.request;
        Sweep(queue, tid, tid.Packets(), [&](MpduRun& mpdus) { return GivesUp(queue, tid, mpdus); });
    }

    void BroadcastLeft(AcQueue& queue, TidQueue& tid)
    {
        Sweep(queue, tid, tid.Packets(), [&](MpduRun& mpdus) {
            m_host.Completed(mpdus.run, UNHEARD);
            return true;
        });
    }

    // Block acks would be asked for without end from a receiver that has gone. Before it is given up on, rate control
    // starts afresh: it learns only from answers, so it would keep a rate that one lucky fade gave it.
    void CountSilence(AcQueue& queue, TidQueue& tid)
    {
        constexpr int USUAL_LIMIT = 7;
        tid.station->silences += m_phy.common.IsHt();
        if (tid.station->silences == 2 * USUAL_LIMIT)
        {
            tid.station->StartAfresh();
        }
        if (tid.station->silences >= 3 * std::max(USUAL_LIMIT, m_settings.retryLimit))
        {
            tid.station->silences = 0;
            DropAll(queue, tid, RETRY_LIMIT);
        }
    }

    void DropUnassociated(TidQueue& tid)
    {
        if (!tid.associated)
        {
            DropAll(At(tid.src, tid.category), tid, QUEUE_DROP);
            Wake(tid.src, tid.category);
        }
    }

    TidQueue& TidOf(AcQueue& queue, int dst)
    {
        TidQueue& tid = queue.tids[dst];
        if (!tid.station)
        {
            tid.src = queue.edcaf.node;
            tid.dst = dst;
            tid.category = queue.edcaf.category;
            tid.station = &m_rates.Station(tid.src, dst, m_timeline.nowNs);
        }
        return tid;
    }

    std::vector<PacketRun> Unsettled() const
    {
        std::vector<PacketRun> runs;
        for (const auto& ofNode : m_queues)
        {
            for (const std::unique_ptr<AcQueue>& queue : ofNode)
            {
                for (size_t at = 0; queue && at < queue->active.size(); ++at)
                {
                    queue->active[at]->ListUnsettled(runs);
                }
            }
        }
        return runs;
    }

  private:
    // Packets to or from a station that has not joined are dropped after a while, and never sent.
    void AwaitAssociation(TidQueue& tid)
    {
        constexpr int64_t WAIT_NS = 10'000'000;
        const int64_t nowNs = m_timeline.nowNs;
        tid.associated = tid.associated || tid.dst == BROADCAST ||
                         (m_association.HasJoined(tid.src, nowNs) && m_association.HasJoined(tid.dst, nowNs));
        if (!tid.associated)
        {
            m_timeline.Schedule({nowNs + WAIT_NS, Event::ASSOCIATION_OVERDUE, 0, nullptr, &tid});
        }
    }

    // Each queue once, so that one which is to withdraw packets does that before it takes more.
    void NoteWoken()
    {
        for (const auto [node, category, withdraws] : m_host.Woken())
        {
            AcQueue& queue = At(node, category);
            queue.withdraws |= withdraws;
            if (!std::exchange(queue.woken, true))
            {
                m_woken.push_back(&queue);
            }
        }
        m_host.Woken().clear();
    }

    bool Cancels(PacketRun& run)
    {
        const bool unwanted = m_host.Unwanted(run);
        if (unwanted)
        {
            m_host.Completed(run, CANCELLED);
        }
        return unwanted;
    }

    // An MPDU with a place in a block-ack window must be sent, or the receiver would wait for it.
    bool Cancels(MpduRun& mpdus)
    {
        return !m_phy.common.IsHt() && !mpdus.inFlight && Cancels(mpdus.run);
    }

    void TakeBack(AcQueue& queue)
    {
        for (TidQueue* tid : std::vector(queue.active))
        {
            const int64_t before = tid->Packets();
            tid->SweepFresh([&](PacketRun& run) { return Cancels(run); });
            Sweep(queue, *tid, before, [&](MpduRun& mpdus) { return Cancels(mpdus); });
        }
    }

    bool GivesUp(AcQueue& queue, TidQueue& tid, MpduRun& mpdus)
    {
        if (mpdus.failures < m_settings.retryLimit)
        {
            return Cancels(mpdus);
        }
        // The receiver is told to stop waiting for it, and rate control starts afresh.
        tid.request = tid.agreement == TidQueue::Agreement::ESTABLISHED ? TidQueue::Request::DUE : tid.request;
        tid.station->StartAfresh();
        return Drop(queue, mpdus.run, RETRY_LIMIT);
    }

    bool Drop(AcQueue& queue, PacketRun& run, Fate fate)
    {
        m_host.Completed(run, fate);
        return queue.failing = true;
    }

    void DropAll(AcQueue& queue, TidQueue& tid, Fate fate)
    {
        const int64_t before = tid.Packets();
        tid.SweepFresh([&](PacketRun& run) { return Drop(queue, run, fate); });
        Sweep(queue, tid, before, [&](MpduRun& mpdus) { return Drop(queue, mpdus.run, fate); });
    }

    // `before` is how many packets the TID queue held before the caller began to change it.
    void Sweep(AcQueue& queue, TidQueue& tid, int64_t before, auto leaves)
    {
        tid.Sweep(leaves);
        if (tid.Packets() < before)
        {
            queue.packets -= before - tid.Packets();
            m_host.Departed(tid.src, tid.category);
        }
        if (tid.active && tid.Packets() == 0 && tid.request != TidQueue::Request::DUE)
        {
            tid.active = false;
            queue.active.erase(std::ranges::find(queue.active, &tid));
        }
    }

    const MacSettings& m_settings;
    Host& m_host;
    Timeline& m_timeline;
    const Phy& m_phy;
    Propagation& m_propagation;
    ChannelAccess& m_access;
    RateControl& m_rates;
    Association& m_association;
    const int64_t m_depth; // The most packets that one access category holds.
    std::vector<std::array<std::unique_ptr<AcQueue>, CATEGORIES + 1>> m_queues;
    std::vector<AcQueue*> m_woken;
};

} // namespace gradwave::fast
