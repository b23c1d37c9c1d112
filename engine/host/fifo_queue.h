// One unbounded queue for all receivers, in the order of arrival.
#pragma once

#include "queue.h"
#include "ring.h"

#include <unordered_map>

namespace gradwave
{

class FifoQueue final : public Queue
{
  public:
    void Enqueue(const PacketRun& run, bool first, int64_t) override
    {
        if (first)
        {
            m_runs.PushFront(run);
            --m_front;
        }
        else if (run.origin != Origin::FLOW || !Join(run))
        {
            m_runs.PushBack(run);
        }
    }

    bool Dequeue(const Portion& most, PacketRun& run, int64_t) override
    {
        if (m_runs.Empty())
        {
            return false;
        }
        if (const int64_t count = most.Of(m_runs.Front()); count < m_runs.Front().packets)
        {
            run = m_runs.Front().Split(count);
            return true;
        }
        run = m_runs.Front();
        m_runs.PopFront();
        ++m_front;
        return true;
    }

    void Remove(const Transfer& transfer, PacketRuns& removed) override
    {
        m_runs.EraseIf([&](const PacketRun& run) {
            return run.transfer == &transfer && (removed.push_back(run), true);
        });
        m_newest.clear();
    }

    void List(PacketRuns& runs) const override
    {
        m_runs.ForEach([&](const PacketRun& run) { runs.push_back(run); });
    }

  private:
    // In a queue of more runs than this, a flow's packet joins that flow's last run even from behind other packets.
    // The runs then grow with the queue, and its memory only as the root of the backlog.
    static constexpr int64_t CROWDED_RUNS = 4096;

    // Adds a flow's packets to its last run if it may, so that one flow's backlog, of any length, takes no memory.
    bool Join(const PacketRun& run)
    {
        const int64_t runs = m_runs.Size();
        if (runs > 0 && m_runs.Back().Append(run))
        {
            return true;
        }
        if (runs < CROWDED_RUNS / 64)
        {
            return false;
        }
        int64_t& newest = m_newest[run.owner];
        if (const int64_t at = newest - m_front; runs > CROWDED_RUNS && at >= 0 && at < runs &&
                                                 m_runs[at].packets < runs / 256 && m_runs[at].Append(run))
        {
            return true;
        }
        newest = m_front + runs;
        return false;
    }

    Ring<PacketRun> m_runs;
    int64_t m_front = 0;                           // How many runs have left.
    std::unordered_map<int64_t, int64_t> m_newest; // For each flow, how many runs came before its last.
};

} // namespace gradwave
