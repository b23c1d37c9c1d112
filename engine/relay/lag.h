// How far the simulation has been behind the clock.
#pragma once

#include "record.h"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gradwave
{

// The relay is busy while packets are under way, or a program's output waits to be read.
struct Lag
{
    int64_t furthestNs = 0;
    int64_t furthestBusyNs = 0;
    int64_t busyNs = 0;
    int64_t lateNs = 0; // Of the busy time, that in which it was more than GRACE_NS behind.
    int64_t percentile99Ns = 0; // Over the busy time.

    GRADWAVE_RECORD(Lag, furthestNs, furthestBusyNs, busyNs, lateNs, percentile99Ns)
};

class LagMeter
{
  public:
    // Less than one long aggregate takes on the air.
    static constexpr int64_t GRACE_NS = 2'000'000;

    // A step of the relay took `tookNs`, and ended `lagNs` after the simulated time at which it began.
    void Add(int64_t tookNs, int64_t lagNs, bool busy)
    {
        m_lag.furthestNs = std::max(m_lag.furthestNs, lagNs);
        if (busy)
        {
            m_lag.furthestBusyNs = std::max(m_lag.furthestBusyNs, lagNs);
            m_lag.busyNs += tookNs;
            m_lag.lateNs += std::clamp<int64_t>(lagNs - GRACE_NS, 0, tookNs);
            m_timeAtLagNs[std::min(lagNs / BIN_NS, BINS - 1)] += tookNs;
        }
    }

    int64_t FurthestBusyNs() const
    {
        return m_lag.furthestBusyNs;
    }

    Lag Read() const
    {
        Lag lag = m_lag;
        int64_t bin = 0;
        for (int64_t aboveNs = lag.busyNs; aboveNs > lag.busyNs / 100; ++bin)
        {
            aboveNs -= m_timeAtLagNs[bin];
        }
        lag.percentile99Ns = bin == BINS ? lag.furthestBusyNs : std::min(bin * BIN_NS, lag.furthestBusyNs);
        return lag;
    }

  private:
    static constexpr int64_t BIN_NS = 50'000, BINS = 2000;

    Lag m_lag;
    std::vector<int64_t> m_timeAtLagNs = std::vector<int64_t>(BINS);
};

} // namespace gradwave
