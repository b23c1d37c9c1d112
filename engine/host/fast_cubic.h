// TCP's congestion window, in segments: CUBIC (RFC 9438) with hybrid slow start, and the constants of Linux and ns-3.
#pragma once

#include "draws.h"

namespace gradwave::fast
{

constexpr int64_t MS = 1'000'000;

class Cubic
{
  public:
    bool InSlowStart() const
    {
        return window < threshold;
    }

    // Slow start ends early once the ACKs of a round take a whole round trip, or the round trip has grown.
    void Observe(double roundTripNs, int64_t nowNs)
    {
        constexpr int LOW_WINDOW = 16;
        constexpr int SAMPLES = 8;
        if (m_epochNs != NEVER && nowNs - m_epochNs < 10 * MS)
        {
            return;
        }
        m_leastTripNs = std::min(m_leastTripNs, roundTripNs);
        if (m_found || window > threshold || window < LOW_WINDOW)
        {
            return;
        }
        if (nowNs - m_lastAckNs <= 2 * MS)
        {
            m_lastAckNs = nowNs;
            m_found = nowNs - m_roundStartNs > m_leastTripNs;
        }
        if (m_samples < SAMPLES)
        {
            m_roundTripNs = m_samples++ ? std::min(m_roundTripNs, roundTripNs) : roundTripNs;
        }
        else
        {
            m_found |= m_roundTripNs > m_leastTripNs + std::clamp<double>(m_leastTripNs, 4 * MS, 1000 * MS);
        }
        threshold = m_found ? window : threshold;
    }

    // So many ACKs acknowledged so many segments, all before `acked`, while the window was full. `sent` is the next
    // segment to be sent.
    void Grow(int64_t segments, int64_t acks, int64_t acked, int64_t sent, int64_t nowNs)
    {
        if (InSlowStart())
        {
            if (acked > m_roundEnd)
            {
                StartRound(sent, nowNs);
            }
            window += segments;
        }
        else if (segments > 0)
        {
            const int64_t price = SegmentsPerStep(segments, nowNs);
            const int64_t steps = std::min(acks, (m_credit += segments) / price);
            window += steps;
            m_credit -= steps * price;
        }
    }

    // After a loss.
    void LowerThreshold()
    {
        m_peak = window < m_peak ? window * (1 + BETA) / 2 : window;
        m_epochNs = NEVER;
        threshold = std::max<int64_t>(2, window * BETA);
    }

    // After a timeout.
    void Restart(int64_t sent, int64_t nowNs)
    {
        window = 1;
        m_leastTripNs = INFINITY;
        m_found = false;
        StartRound(sent, nowNs);
    }

    int64_t window = 10;
    int64_t threshold = NEVER;

  private:
    static constexpr double BETA = 0.7;
    static constexpr double SCALE = 0.4;

    void StartRound(int64_t sent, int64_t nowNs)
    {
        m_roundStartNs = m_lastAckNs = nowNs;
        m_roundEnd = sent;
        m_samples = 0;
    }

    // How many segments have to be acknowledged for the window to grow by one.
    int64_t SegmentsPerStep(int64_t segments, int64_t nowNs)
    {
        constexpr int64_t SLOWEST_BEFORE_ANY_LOSS = 20;
        if (m_epochNs == NEVER)
        {
            m_epochNs = nowNs;
            m_renoCredit = 0;
            m_renoWindow = window;
            m_plateau = std::max(m_peak, window);
            m_plateauS = std::cbrt((m_plateau - window) / SCALE);
        }
        const double pastS = 1e-9 * (nowNs - m_epochNs + std::min(m_leastTripNs, 1e12)) - m_plateauS;
        const int64_t target = m_plateau + static_cast<int64_t>(std::min(1e12, SCALE * pastS * pastS * pastS));
        int64_t price = target > window ? window / (target - window) : 100 * window;
        price = m_peak == 0 ? std::min(price, SLOWEST_BEFORE_ANY_LOSS) : price;
        // It grows no more slowly than Reno would.
        const int64_t renoPrice = window * 15 / 8;
        m_renoWindow += (m_renoCredit += segments) / renoPrice;
        m_renoCredit %= renoPrice;
        price = m_renoWindow > window ? std::min(price, window / (m_renoWindow - window)) : price;
        return std::max<int64_t>(2, price);
    }

    int64_t m_credit = 0;
    int64_t m_peak = 0; // The window at the last loss.
    int64_t m_epochNs = NEVER;
    int64_t m_plateau = 0;
    double m_plateauS = 0;
    int64_t m_renoWindow = 0;
    int64_t m_renoCredit = 0;
    double m_leastTripNs = INFINITY;
    double m_roundTripNs = 0; // The least of this round's first samples.
    int64_t m_roundStartNs = -NEVER / 2;
    int64_t m_lastAckNs = -NEVER / 2;
    int64_t m_roundEnd = 0;
    int m_samples = 0;
    bool m_found = false;
};

} // namespace gradwave::fast
