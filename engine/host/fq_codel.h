// A queue for each flow, served in turn and kept short by CoDel (RFC 8290), as in Linux's fq_impl.h.
// Packets that `block` are never dropped: they stand for what their sender holds back until there is room.
#pragma once

#include "codel.h"
#include "queue.h"
#include "ring.h"

#include <map>
#include <memory>
#include <tuple>

namespace gradwave
{

class FqCodel final : public Queue
{
    struct Flow;

  public:
    static constexpr int64_t LIMIT_PACKETS = 8192;

    // The flows that share the limit.
    struct Pool
    {
        PacketRuns& dropped;
        int64_t packets = 0;
        std::vector<Flow*> flows{};
    };

    explicit FqCodel(std::shared_ptr<Pool> pool)
        : m_pool(std::move(pool))
    {
    }

    FqCodel(const FqCodel&) = delete;

    bool Empty() const
    {
        return m_packets == 0;
    }

    // Flows take turns within this many bytes. Linux's take turns packet by packet, which within one aggregate comes
    // to the same.
    void SetRound(int64_t bytes)
    {
        m_roundBytes = bytes;
    }

    void Enqueue(const PacketRun& run, bool first, int64_t nowNs) override
    {
        Flow& flow = FlowOf(run);
        Ring<Entry>& entries = flow.entries;
        if (first)
        {
            entries.PushFront({run, nowNs});
        }
        // Packets that come close together, for the length of the queue, share one entry and one time.
        else if (entries.Empty() || (!run.blocks && 64 * (nowNs - entries.Back().timeNs) > nowNs - entries.Front().timeNs) ||
                 !entries.Back().run.Append(run))
        {
            entries.PushBack({run, nowNs});
        }
        Count(flow, run, 1);
        if (!std::exchange(flow.listed, true))
        {
            m_new.PushBack(&flow);
            flow.deficit = Quantum();
        }
        while (m_pool->packets > LIMIT_PACKETS)
        {
            DropFromLongest();
        }
    }

    bool Dequeue(const Portion& most, PacketRun& run, int64_t nowNs) override
    {
        if (m_packets == 0)
        {
            return false;
        }
        Flow& flow = NextFlow();
        for (Entry* head = &flow.entries.Front();
             !head->run.blocks && flow.codel.Drops(nowNs - head->timeNs, flow.bytes - head->run.MsduBytes(), nowNs);
             head = &flow.entries.Front())
        {
            m_pool->dropped.push_back(Take(flow, 1));
        }
        const PacketRun& head = flow.entries.Front().run;
        const bool alone = Listed() == 1;
        const int64_t allowed = alone ? head.packets : (flow.deficit - 1) / std::max(1, head.MsduBytes()) + 1;
        run = Take(flow, std::min(most.Of(head), allowed));
        flow.deficit = alone ? Quantum() : flow.deficit - std::max<int64_t>(1, run.SizeBytes());
        if (flow.bytes <= Codel::MTU_BYTES)
        {
            flow.codel.Relax();
        }
        for (Ring<Flow*>* list : {&m_new, &m_old})
        {
            for (; m_packets == 0 && !list->Empty(); list->PopFront())
            {
                list->Front()->listed = false;
            }
        }
        return true;
    }

    void Remove(const Transfer& transfer, PacketRuns& removed) override
    {
        for (auto& keyed : m_flows)
        {
            keyed.second.entries.EraseIf([&](const Entry& entry) {
                if (entry.run.transfer == &transfer)
                {
                    Count(keyed.second, removed.emplace_back(entry.run), -1);
                }
                return entry.run.transfer == &transfer;
            });
        }
    }

    void List(PacketRuns& runs) const override
    {
        for (const auto& [key, flow] : m_flows)
        {
            flow.entries.ForEach([&](const Entry& entry) { runs.push_back(entry.run); });
        }
    }

  private:
    static constexpr int64_t LEAST_QUANTUM_BYTES = 300;

    using Key = std::tuple<int64_t, int, int, Origin>;

    struct Entry
    {
        PacketRun run;
        int64_t timeNs;
    };

    struct Flow
    {
        FqCodel* queue = nullptr;
        Ring<Entry> entries;
        int64_t bytes = 0;
        int64_t droppable = 0;
        int64_t deficit = 0;
        bool listed = false;
        Codel codel;
    };

    Flow& FlowOf(const PacketRun& run)
    {
        if (const Key key{run.owner, run.from, run.to, run.origin}; !m_last || key != m_lastKey)
        {
            m_last = &m_flows[m_lastKey = key];
            if (!std::exchange(m_last->queue, this))
            {
                m_pool->flows.push_back(m_last);
            }
        }
        return *m_last;
    }

    int64_t Listed() const
    {
        return m_new.Size() + m_old.Size();
    }

    int64_t Quantum() const
    {
        return std::max(LEAST_QUANTUM_BYTES, Listed() == 1 ? m_roundBytes : m_roundBytes / Listed());
    }

    // Deficit round robin, in which a flow that has just come goes first. There must be a packet.
    Flow& NextFlow()
    {
        while (true)
        {
            Ring<Flow*>& list = m_new.Empty() ? m_old : m_new;
            Flow& flow = *list.Front();
            if (flow.deficit > 0 && !flow.entries.Empty())
            {
                return flow;
            }
            // An empty new flow goes through the old ones, so that it cannot stay new by pausing.
            flow.listed = flow.deficit <= 0 || (&list == &m_new && !m_old.Empty());
            flow.deficit += flow.deficit <= 0 ? Quantum() : 0;
            list.PopFront();
            if (flow.listed)
            {
                m_old.PushBack(&flow);
            }
        }
    }

    void Count(Flow& flow, const PacketRun& run, int sign)
    {
        const int64_t droppable = run.blocks ? 0 : sign * run.packets;
        m_packets += sign * run.packets;
        m_pool->packets += droppable;
        flow.droppable += droppable;
        flow.bytes += sign * run.SizeBytes();
    }

    // At most so many, from the flow's first run.
    PacketRun Take(Flow& flow, int64_t count)
    {
        PacketRun& head = flow.entries.Front().run;
        const bool whole = count >= head.packets;
        const PacketRun run = whole ? head : head.Split(count);
        if (whole)
        {
            flow.entries.PopFront();
        }
        Count(flow, run, -1);
        return run;
    }

    // Half of the longest flow, and at most 32 packets, from its head (fq_flow_drop).
    void DropFromLongest()
    {
        Flow& flow = *std::ranges::max(m_pool->flows, {}, [](const Flow* own) { return own->droppable ? own->bytes : -1; });
        const int64_t excess = m_pool->packets - LIMIT_PACKETS;
        for (int64_t left = std::clamp<int64_t>(flow.droppable / 2, 1, std::max<int64_t>(32, excess)); left > 0;)
        {
            left -= m_pool->dropped.emplace_back(flow.queue->Take(flow, left)).packets;
        }
    }

    std::shared_ptr<Pool> m_pool;
    std::map<Key, Flow> m_flows;
    Flow* m_last = nullptr;
    Key m_lastKey;
    Ring<Flow*> m_new;
    Ring<Flow*> m_old;
    int64_t m_packets = 0;
    int64_t m_roundBytes = 0;
};

} // namespace gradwave
