// The round trip's estimate, and the retransmission timeout that follows from it (tcp_rtt_estimator).
#pragma once

#include "segments.h"

namespace gradwave::tcp
{

class RoundTrip
{
  public:
    // Unlike in RFC 6298, this is the least that the variation adds, and not the least timeout.
    static constexpr int64_t LEAST_MARGIN_NS = 200 * MS;
    static constexpr int64_t FIRST_TIMEOUT_NS = 1000 * MS;
    static constexpr int64_t LONGEST_TIMEOUT_NS = 120'000 * MS;

    // `acked` and `sent` tell when a round trip has passed: the margin falls only once in each.
    void Sample(int64_t sampleNs, int64_t acked, int64_t sent)
    {
        if (m_smoothedNs == 0)
        {
            m_smoothedNs = std::max<int64_t>(1, sampleNs);
            m_deviationNs = 2 * sampleNs;
            m_marginNs = m_peakNs = std::max(m_deviationNs, LEAST_MARGIN_NS);
            m_roundEnd = sent;
        }
        else
        {
            const int64_t errorNs = sampleNs - m_smoothedNs;
            const int64_t changeNs = std::abs(errorNs) - m_deviationNs / 4;
            m_smoothedNs += errorNs / 8;
            m_deviationNs += errorNs < 0 && changeNs > 0 ? changeNs / 8 : changeNs; // A fall is no cause for alarm.
            m_peakNs = std::max(m_peakNs, m_deviationNs);
            m_marginNs = std::max(m_marginNs, m_peakNs);
            if (acked > m_roundEnd)
            {
                m_marginNs -= (m_marginNs - m_peakNs) / 4;
                m_peakNs = LEAST_MARGIN_NS;
                m_roundEnd = sent;
            }
        }
        m_timeoutNs = std::min(m_smoothedNs + m_marginNs, LONGEST_TIMEOUT_NS);
    }

    void BackOff()
    {
        m_timeoutNs = std::min(2 * m_timeoutNs, LONGEST_TIMEOUT_NS);
    }

    int64_t SmoothedNs() const
    {
        return m_smoothedNs;
    }

    int64_t TimeoutNs() const
    {
        return m_timeoutNs;
    }

  private:
    int64_t m_smoothedNs = 0;
    int64_t m_deviationNs = 0; // Four times the mean deviation.
    int64_t m_peakNs = 0;      // Its highest in this round trip.
    int64_t m_marginNs = 0;
    int64_t m_roundEnd = 0;
    int64_t m_timeoutNs = FIRST_TIMEOUT_NS;
};

} // namespace gradwave::tcp
