// What a sender knows of the segments that it has sent: when each left, and which have arrived or are lost.
// A segment is lost once one that was sent after it has arrived, and some time has passed (RACK, RFC 8985).
#pragma once

#include "host/ring.h"
#include "segments.h"

namespace gradwave::tcp
{

class Scoreboard
{
  public:
    // What one ACK has told.
    struct News
    {
        int64_t delivered = 0; // Segments not known before to have arrived.
        bool selected = false; // Some of them lie beyond a gap.
        bool coversResent = false;
        int64_t lowestOriginal = NEVER; // Of those that were sent only once.
        // When the first and last of those were sent. An ACK for a segment that was sent twice times nothing.
        int64_t firstSentNs = NEVER;
        int64_t lastSentNs = NEVER;
    };

    int64_t Acked() const
    {
        return m_acked;
    }

    int64_t Sent() const
    {
        return m_sent;
    }

    int64_t Outstanding() const
    {
        return m_sent - m_acked;
    }

    int64_t InFlight() const
    {
        return Outstanding() - m_selected - m_lost + m_resent;
    }

    int64_t Selected() const
    {
        return m_selected;
    }

    int64_t Lost() const
    {
        return m_lost;
    }

    // Copies that are thought to be on their way.
    int64_t Resent() const
    {
        return m_resent;
    }

    int64_t OldestSentNs() const
    {
        return m_bursts[0].sentNs;
    }

    int64_t LeastTripNs() const
    {
        return m_leastTripNs;
    }

    void ObserveTrip(int64_t tripNs)
    {
        m_leastTripNs = std::min(m_leastTripNs, tripNs);
    }

    // Copies of segments that have not left the sender's own queues.
    int64_t InHost() const
    {
        return m_copies - m_released;
    }

    // They leave in the order in which they were sent, but for a few that a queue drops.
    void Release(int64_t segments)
    {
        m_released += segments;
    }

    bool IsInHost(int64_t segment) const
    {
        const Burst& burst = m_bursts[Find(segment)];
        return burst.copy + segment - burst.first >= m_released;
    }

    Segments SendNew(int64_t count, int64_t nowNs)
    {
        m_bursts.PushBack({{m_sent, m_sent + count}, nowNs, m_copies});
        m_copies += count;
        m_sent += count;
        return {m_sent - count, m_sent};
    }

    // A probe is not counted as in flight.
    void SendAgain(Segments segments, bool probe, int64_t nowNs)
    {
        Burst& burst = m_bursts[Isolate(segments)];
        m_resent += probe || burst.resent ? 0 : segments.Count();
        burst.resent |= !probe;
        burst.everResent = true;
        burst.sentNs = nowNs;
        burst.copy = std::exchange(m_copies, m_copies + segments.Count());
    }

    // The first that are lost and have not been sent again since.
    Segments NextLost() const
    {
        for (size_t at = 0; m_lost > m_resent && at < m_bursts.Size(); ++at)
        {
            if (m_bursts[at].lost && !m_bursts[at].resent)
            {
                return m_bursts[at];
            }
        }
        return {};
    }

    News Acknowledge(const Ack& ack, int64_t nowNs)
    {
        News news;
        while (m_acked < ack.next)
        {
            Burst& burst = m_bursts.Front();
            const int64_t end = std::min(burst.end, ack.next);
            news.coversResent |= burst.everResent;
            if (burst.selected)
            {
                m_selected -= end - m_acked;
            }
            else
            {
                Deliver(burst, end, burst.everResent && ack.echoNs < burst.sentNs, news, nowNs);
            }
            burst.copy += end - m_acked;
            if ((m_acked = burst.first = end) == burst.end)
            {
                m_bursts.PopFront();
            }
        }
        if (news.coversResent)
        {
            news.firstSentNs = news.lastSentNs = NEVER;
        }
        for (int block = 0; block < ack.blockCount; ++block)
        {
            Select(ack.blocks[block], news, nowNs);
        }
        return news;
    }

    // Whether DetectLosses could find more than when it was last called.
    bool HasAdvanced() const
    {
        return m_advanced;
    }

    // Returns how long until the next segment would count as lost, or 0 if none is in doubt (tcp_rack_detect_loss).
    int64_t DetectLosses(int64_t reorderingNs, int64_t nowNs)
    {
        m_advanced = false;
        int64_t waitNs = 0;
        for (size_t at = 0; at < m_bursts.Size(); ++at)
        {
            Burst& burst = m_bursts[at];
            if (!burst.selected && !(burst.lost && !burst.resent) && std::pair(burst.sentNs, burst.end) < m_newest)
            {
                const int64_t leftNs = burst.sentNs + m_newestTripNs + reorderingNs - nowNs;
                waitNs = std::max(waitNs, leftNs);
                if (leftNs <= 0)
                {
                    MarkLost(burst);
                }
            }
        }
        return waitNs;
    }

    // After a timeout: the oldest segments, and all others that are older than a round trip (tcp_timeout_mark_lost).
    void LoseOverdue(int64_t nowNs)
    {
        for (size_t at = 0; at < m_bursts.Size(); ++at)
        {
            if (Burst& burst = m_bursts[at]; !burst.selected && (at == 0 || burst.sentNs + m_newestTripNs <= nowNs))
            {
                MarkLost(burst);
            }
        }
    }

    // The timeout was spurious.
    void ForgetLosses()
    {
        for (size_t at = 0; at < m_bursts.Size(); ++at)
        {
            m_bursts[at].lost = false;
        }
        m_lost = 0;
        m_advanced = true;
    }

  private:
    // Segments with one history.
    struct Burst : Segments
    {
        int64_t sentNs = 0;
        int64_t copy = 0; // How many copies of any segment were sent before its first.
        bool selected = false;
        bool lost = false;
        bool resent = false;
        bool everResent = false;
    };

    size_t Find(int64_t segment) const
    {
        size_t low = 0;
        for (size_t high = m_bursts.Size() - 1; low < high;)
        {
            const size_t middle = (low + high) / 2;
            m_bursts[middle].end <= segment ? low = middle + 1 : high = middle;
        }
        return low;
    }

    // Cuts the burst at this place in two, so that the second part starts with `segment`.
    void Cut(size_t at, int64_t segment)
    {
        Burst head = m_bursts[at];
        head.end = m_bursts[at].first = segment;
        m_bursts[at].copy += head.Count();
        m_bursts.Insert(at, head);
    }

    // The place of a burst that starts where the segments do, and ends no later.
    size_t Isolate(Segments segments)
    {
        size_t at = Find(segments.first);
        if (m_bursts[at].first < segments.first)
        {
            Cut(at++, segments.first);
        }
        if (segments.end < m_bursts[at].end)
        {
            Cut(at, segments.end);
        }
        return at;
    }

    void Select(Segments block, News& news, int64_t nowNs)
    {
        for (block.first = std::max(block.first, m_acked); block.first < block.end;)
        {
            size_t at = Find(block.first);
            for (; m_bursts[at].selected; ++at)
            {
                if ((block.first = m_bursts[at].end) >= block.end)
                {
                    return;
                }
            }
            Burst& burst = m_bursts[Isolate(block)];
            Deliver(burst, burst.end, false, news, nowNs);
            burst.lost = burst.resent = false;
            burst.selected = news.selected = true;
            m_selected += burst.Count();
            block.first = burst.end;
        }
    }

    // The burst's segments before `end` have arrived; if `earlier`, then as an earlier copy than the last.
    void Deliver(const Burst& burst, int64_t end, bool earlier, News& news, int64_t nowNs)
    {
        const int64_t count = end - burst.first;
        news.delivered += count;
        m_lost -= burst.lost ? count : 0;
        m_resent -= burst.resent ? count : 0;
        if (!burst.everResent)
        {
            news.lowestOriginal = std::min(news.lowestOriginal, burst.first);
            news.firstSentNs = std::min(news.firstSentNs, burst.sentNs);
            news.lastSentNs = burst.sentNs;
        }
        else if (earlier || nowNs - burst.sentNs < m_leastTripNs)
        {
            return;
        }
        m_advanced = true;
        m_newestTripNs = nowNs - burst.sentNs;
        m_newest = std::max(m_newest, std::pair(burst.sentNs, end));
    }

    void MarkLost(Burst& burst)
    {
        m_lost += std::exchange(burst.lost, true) ? 0 : burst.Count();
        m_resent -= std::exchange(burst.resent, false) ? burst.Count() : 0;
    }

    Ring<Burst> m_bursts; // They cover all from m_acked to m_sent, in order.
    int64_t m_acked = 0;
    int64_t m_sent = 0;
    int64_t m_selected = 0;
    int64_t m_lost = 0;
    int64_t m_resent = 0;
    int64_t m_copies = 0;
    int64_t m_released = 0;
    int64_t m_leastTripNs = NEVER;
    std::pair<int64_t, int64_t> m_newest; // Of the segments that have arrived, the last to be sent: when, and its end.
    int64_t m_newestTripNs = 0;
    bool m_advanced = false;
};

} // namespace gradwave::tcp
