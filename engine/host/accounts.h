// What has become of the packets of each queue and each flow.
#pragma once

#include "packet_run.h"

#include <cmath>

namespace gradwave
{

inline void
Add(Count& count, const PacketRun& run)
{
    count.packets += run.packets;
    count.bytes += run.bytes;
}

class Account
{
  public:
    void Offer(const PacketRun& run, int64_t nowNs)
    {
        Add(books.offered, run);
        Change(run.packets, nowNs);
    }

    void Settle(const PacketRun& run, Fate fate, int64_t nowNs)
    {
        Add(books.fates[fate], run);
        Change(-run.packets, nowNs);
    }

    // Packets with no fate yet.
    int64_t Backlog() const
    {
        return m_backlog;
    }

    // The backlog's integral, which by Little's law gives the mean delay.
    double WaitedNs(int64_t nowNs) const
    {
        return m_waitedNs + static_cast<double>(m_backlog) * (nowNs - m_changedNs);
    }

    Books books{};

  private:
    void Change(int64_t packets, int64_t nowNs)
    {
        m_waitedNs = WaitedNs(nowNs);
        m_changedNs = nowNs;
        m_backlog += packets;
    }

    int64_t m_backlog = 0;
    int64_t m_changedNs = 0;
    double m_waitedNs = 0;
};

} // namespace gradwave
