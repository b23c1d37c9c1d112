// The receiving end of a connection: what it has, and when it says so. Its program reads everything at once.
#pragma once

#include "round_trip.h"

#include <optional>
#include <utility>
#include <vector>

namespace gradwave::tcp
{

class Receiver
{
  public:
    // It has all before this segment.
    int64_t Next() const
    {
        return m_next;
    }

    int64_t DeadlineNs() const
    {
        return m_deadlineNs;
    }

    // Segments that the driver handed up together, of which the first was sent at `stampNs`. They are `pushed` if they
    // end a message. Returns the ACK, unless that is delayed (tcp_data_queue, __tcp_ack_snd_check).
    std::optional<Ack> Receive(Segments segments, int64_t stampNs, bool pushed, int64_t nowNs)
    {
        if (segments.first <= m_answered && segments.end >= m_answered)
        {
            m_echoNs = std::max(m_echoNs, stampNs);
        }
        if (segments.first != m_next || !m_blocks.empty())
        {
            return ReceiveOutOfOrder(segments);
        }
        m_next = segments.end;
        Pace(nowNs);
        if (m_next - m_answered > 1 || m_quickAcks > 0 || pushed)
        {
            return Answer({});
        }
        m_deadlineNs = nowNs + m_delayNs;
        return std::nullopt;
    }

    // Call it at DeadlineNs().
    Ack Expire()
    {
        m_delayNs = std::min(2 * m_delayNs, LONGEST_DELAY_NS);
        return Answer({});
    }

  private:
    static constexpr int QUICK_ACKS = 16;
    static constexpr int64_t LEAST_DELAY_NS = 40 * MS;
    static constexpr int64_t LONGEST_DELAY_NS = 200 * MS;

    // The delay follows the gaps between segments, and a pause brings quick ACKs back (tcp_event_data_recv).
    void Pace(int64_t nowNs)
    {
        const int64_t gapNs = nowNs - std::exchange(m_lastNs, nowNs);
        if (gapNs < m_delayNs)
        {
            m_delayNs = std::min(m_delayNs / 2 + std::max(gapNs, LEAST_DELAY_NS / 2), LONGEST_DELAY_NS);
        }
        else if (gapNs > RoundTrip::LEAST_MARGIN_NS)
        {
            m_quickAcks = QUICK_ACKS;
        }
    }

    Ack ReceiveOutOfOrder(Segments segments)
    {
        Segments duplicate{segments.first, std::clamp(m_next, segments.first, segments.end)};
        m_quickAcks = duplicate.Count() ? QUICK_ACKS : m_quickAcks;
        Segments joined = segments;
        std::erase_if(m_blocks, [&](const Segments& block) {
            if (block.first > segments.end || block.end < segments.first)
            {
                return false;
            }
            if (duplicate.Count() == 0)
            {
                duplicate = {std::max(block.first, segments.first), std::min(block.end, segments.end)};
            }
            joined = {std::min(block.first, joined.first), std::max(block.end, joined.end)};
            return true;
        });
        if (joined.first <= m_next)
        {
            m_next = std::max(m_next, joined.end);
        }
        else
        {
            m_blocks.push_back(joined);
        }
        return Answer(duplicate.Count() ? duplicate : Segments());
    }

    Ack Answer(Segments duplicate)
    {
        m_answered = m_next;
        m_deadlineNs = NEVER;
        m_quickAcks = std::max(0, m_quickAcks - 1);
        Ack ack{m_next, m_echoNs, duplicate, 0, {}};
        ack.blockCount = std::min<int>(m_blocks.size(), Ack::MOST_BLOCKS - (duplicate.Count() > 0));
        std::copy_n(m_blocks.rbegin(), ack.blockCount, ack.blocks.begin());
        return ack;
    }

    int64_t m_next = 0;
    int64_t m_answered = 0;         // What its last ACK said.
    std::vector<Segments> m_blocks; // What it has beyond a gap, the latest last.
    int64_t m_echoNs = 0;
    int m_quickAcks = QUICK_ACKS;
    int64_t m_delayNs = LEAST_DELAY_NS;
    int64_t m_lastNs = 0;
    int64_t m_deadlineNs = NEVER;
};

} // namespace gradwave::tcp
