// When to drop from a queue that has stood for too long: CoDel (RFC 8289), with the constants of Linux's Wi-Fi.
#pragma once

#include "draws.h"

namespace gradwave
{

class Codel
{
  public:
    static constexpr int64_t TARGET_NS = 20'000'000;
    static constexpr int64_t INTERVAL_NS = 100'000'000;
    static constexpr int64_t MTU_BYTES = 1514; // A queue of no more than this is never too long.

    // Whether to drop the packet at the head, which has waited so long and has so much behind it. After a drop, ask
    // about the next one.
    bool Drops(int64_t waitedNs, int64_t behindBytes, int64_t nowNs)
    {
        if (waitedNs < TARGET_NS || behindBytes <= MTU_BYTES)
        {
            Relax();
            return false;
        }
        m_standingNs = std::min(m_standingNs, nowNs + INTERVAL_NS);
        if (nowNs <= m_standingNs || (m_dropping && nowNs < m_dropNs))
        {
            return false;
        }
        if (m_dropping)
        {
            ++m_count;
        }
        else
        {
            // Soon after the last spell, it starts from the rate that ended that one.
            const int64_t drops = m_count - m_startCount;
            m_startCount = m_count = drops > 1 && nowNs - m_dropNs < 16 * INTERVAL_NS ? drops : 1;
            m_dropNs = nowNs;
            m_dropping = true;
        }
        m_dropNs += static_cast<int64_t>(INTERVAL_NS / std::sqrt(m_count));
        return true;
    }

    // The queue is short again.
    void Relax()
    {
        m_standingNs = NEVER;
        m_dropping = false;
    }

  private:
    int64_t m_standingNs = NEVER; // When the wait will have been above the target for a whole interval.
    bool m_dropping = false;
    int64_t m_dropNs = 0;
    int64_t m_count = 0;
    int64_t m_startCount = 0;
};

} // namespace gradwave
