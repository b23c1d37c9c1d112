// How the congestion window grows and falls: CUBIC (RFC 9438) with hybrid slow start, as in tcp_cubic.c.
#pragma once

#include "segments.h"

namespace gradwave::tcp
{

// In segments.
struct Window
{
    static constexpr int64_t INITIAL = 10;

    bool InSlowStart() const
    {
        return size < threshold;
    }

    int64_t size = INITIAL;
    int64_t threshold = NEVER;
    int64_t credit = 0; // Segments acknowledged since it last grew.
};

class Cubic
{
  public:
    // What an ACK has shown.
    struct Sample
    {
        int64_t roundTripNs;
        int64_t acked; // All before this segment.
        int64_t sent;
        double pacingBytesPerNs;
    };

    void Observe(Window& window, const Sample& sample, int64_t nowNs)
    {
        if (m_epochNs != NEVER && nowNs - m_epochNs < 1000 * MS)
        {
            return; // Samples just after a recovery are not trusted.
        }
        m_leastTripNs = std::min(m_leastTripNs, sample.roundTripNs);
        if (!m_foundExit && window.InSlowStart() && (m_foundExit = FindsExit(window, sample, nowNs)))
        {
            window.threshold = window.size;
        }
    }

    // So many segments were acknowledged while the window was what held the sender back.
    void Grow(Window& window, int64_t segments, int64_t nowNs)
    {
        if (window.InSlowStart())
        {
            const int64_t steps = std::min(segments, window.threshold - window.size);
            window.size += steps;
            if ((segments -= steps) == 0)
            {
                return;
            }
        }
        Update(window.size, segments, nowNs);
        if (window.credit >= m_segmentsPerStep)
        {
            window.credit = 0;
            ++window.size;
        }
        if ((window.credit += segments) >= m_segmentsPerStep)
        {
            window.size += window.credit / m_segmentsPerStep;
            window.credit %= m_segmentsPerStep;
        }
    }

    // After a loss at this window. Returns the new threshold.
    int64_t Reduce(int64_t window)
    {
        m_epochNs = NEVER;
        m_peak = window < m_peak ? static_cast<int64_t>(window * (1 + BETA) / 2) : window;
        return std::max<int64_t>(2, static_cast<int64_t>(window * BETA));
    }

    // Time spent idle does not move the window along its curve.
    void Resume(int64_t idleNs, int64_t nowNs)
    {
        m_epochNs = m_epochNs == NEVER ? NEVER : std::min(m_epochNs + idleNs, nowNs);
    }

    // After a timeout.
    void Reset(int64_t sent, int64_t nowNs)
    {
        *this = {};
        StartRound(sent, nowNs);
    }

  private:
    static constexpr double BETA = 717.0 / 1024;
    static constexpr double C = 410.0 / 1024; // In segments per second cubed.

    void StartRound(int64_t sent, int64_t nowNs)
    {
        m_roundStartNs = m_lastAckNs = nowNs;
        m_roundEnd = sent;
        m_roundTripNs = NEVER;
        m_samples = 0;
    }

    // Slow start ends once a train of ACKs lasts half a round trip, or the round trip has grown (hystart_update).
    bool FindsExit(const Window& window, const Sample& sample, int64_t nowNs)
    {
        constexpr int LOW_WINDOW = 16;
        constexpr int SAMPLES = 8;
        constexpr int64_t TRAIN_GAP_NS = 2 * MS;
        if (sample.acked > m_roundEnd)
        {
            StartRound(sample.sent, nowNs);
        }
        if (window.size < LOW_WINDOW)
        {
            return false;
        }
        if (nowNs - m_lastAckNs <= TRAIN_GAP_NS)
        {
            m_lastAckNs = nowNs;
            const double batchingNs = std::min<double>(MS, 4 * LONGEST_BATCH_BYTES / sample.pacingBytesPerNs);
            if (nowNs - m_roundStartNs > (m_leastTripNs + batchingNs) / 2)
            {
                return true;
            }
        }
        m_roundTripNs = std::min(m_roundTripNs, sample.roundTripNs);
        return m_samples++ >= SAMPLES && m_roundTripNs > m_leastTripNs + std::clamp(m_leastTripNs / 8, 4 * MS, 16 * MS);
    }

    // Works out how many segments have to be acknowledged for the window to grow by one (bictcp_update).
    void Update(int64_t window, int64_t segments, int64_t nowNs)
    {
        constexpr int64_t SLOWEST_BEFORE_ANY_LOSS = 20;
        m_renoCredit += segments;
        if (window == m_updatedAt && nowNs - m_updatedNs <= 1000 * MS / 32)
        {
            return;
        }
        m_updatedAt = window;
        m_updatedNs = nowNs;
        if (m_epochNs == NEVER)
        {
            m_epochNs = nowNs;
            m_renoCredit = segments;
            m_renoWindow = window;
            m_plateau = std::max(m_peak, window);
            m_plateauS = std::cbrt((m_plateau - window) / C);
        }
        const double pastS = 1e-9 * (nowNs - m_epochNs + (m_leastTripNs == NEVER ? 0 : m_leastTripNs)) - m_plateauS;
        const int64_t target = m_plateau + static_cast<int64_t>(std::min(1e12, C * pastS * pastS * pastS));
        int64_t perStep = target > window ? window / (target - window) : 100 * window;
        perStep = m_peak == 0 ? std::min(perStep, SLOWEST_BEFORE_ANY_LOSS) : perStep;
        // It grows no more slowly than a Reno with the same reduction would: by 3 (1 - beta) / (1 + beta) a round trip.
        const int64_t renoPerStep = window * static_cast<int64_t>(8 * (1 + BETA) / 3 / (1 - BETA)) / 8;
        for (; m_renoCredit > renoPerStep; m_renoCredit -= renoPerStep)
        {
            ++m_renoWindow;
        }
        perStep = m_renoWindow > window ? std::min(perStep, window / (m_renoWindow - window)) : perStep;
        m_segmentsPerStep = std::max<int64_t>(2, perStep);
    }

    int64_t m_segmentsPerStep = 2;
    int64_t m_updatedAt = 0;
    int64_t m_updatedNs = 0;
    int64_t m_peak = 0; // The window at the last loss.
    int64_t m_epochNs = NEVER;
    int64_t m_plateau = 0;
    double m_plateauS = 0;
    int64_t m_renoWindow = 0;
    int64_t m_renoCredit = 0;
    int64_t m_leastTripNs = NEVER;

    bool m_foundExit = false;
    int64_t m_roundTripNs = NEVER; // The least of this round.
    int64_t m_roundStartNs = 0;
    int64_t m_lastAckNs = 0;
    int64_t m_roundEnd = 0;
    int64_t m_samples = 0;
};

} // namespace gradwave::tcp
