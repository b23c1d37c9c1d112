// What a TCP sender decides: which segments to send, and when to time out. Segments are numbered from 0.
// Losses are found by selective acknowledgements (RFC 6675) and repaired at a proportional rate (RFC 6937).
#pragma once

#include "fast_cubic.h"

#include <array>
#include <deque>
#include <utility>

namespace gradwave::fast
{

class TcpSender
{
  public:
    struct Segments
    {
        int64_t first = 0;
        int64_t count = 0;
    };

    explicit TcpSender(int64_t bufferSegments)
        : m_bufferSegments(bufferSegments)
    {
    }

    int64_t Acked() const
    {
        return m_acked;
    }

    // Whether many ACKs in a row have the effect of one large one.
    bool IsSteady() const
    {
        return m_state == OPEN && m_board.empty() && !(m_filledWindow && m_cubic.InSlowStart());
    }

    // So many samples of the round trip, all alike (RFC 6298).
    void Measure(double sampleNs, int64_t samples)
    {
        if (m_roundTripNs == 0)
        {
            m_roundTripNs = sampleNs;
            m_variationNs = sampleNs / 2;
            --samples;
        }
        static const auto kept = [] {
            std::array<std::pair<double, double>, 64> shares;
            for (size_t count = 0; count < shares.size(); ++count)
            {
                shares[count] = {std::pow(7.0 / 8, count), std::pow(3.0 / 4, count)};
            }
            return shares;
        }();
        const auto [ofMean, ofVariation] = kept[std::min<size_t>(samples, kept.size() - 1)];
        const double errorNs = m_roundTripNs - sampleNs;
        m_variationNs = ofVariation * m_variationNs + 2 * std::abs(errorNs) * (ofMean - ofVariation);
        m_roundTripNs = sampleNs + ofMean * errorNs;
        m_timeoutNs = std::max<double>(LEAST_TIMEOUT_NS, m_roundTripNs + 4 * m_variationNs);
    }

    // So many ACKs, of which the last acknowledges all before `acked`.
    void Acknowledge(int64_t acked, int64_t acks, double sampleNs, int64_t nowNs)
    {
        if (acked <= m_acked)
        {
            return;
        }
        Measure(sampleNs, acks);
        const bool repaired = Flags(m_acked) & RESENT;
        int64_t segments = Discard(acked);
        m_timeouts = m_duplicates = 0;
        m_cubic.Observe(m_roundTripNs, nowNs);
        bool restartsTimer = true;
        if (m_state == RECOVERY && acked < m_recoveryEnd)
        {
            Pace(segments, repaired);
            MarkLost(m_acked + 1);
            m_owesRepair = !(Flags(m_acked) & RESENT);
            restartsTimer = std::exchange(m_firstPartialAck, false);
        }
        else
        {
            if (m_state != OPEN && acked >= m_recoveryEnd)
            {
                m_cubic.window = m_state == RECOVERY ? m_cubic.threshold : m_cubic.window;
                segments = m_state == LOSS ? acked - m_recoveryEnd : segments;
                m_state = OPEN;
            }
            if (m_filledWindow)
            {
                m_cubic.Grow(segments, acks, acked, m_sent, nowNs);
            }
        }
        deadlineNs = m_acked == m_sent ? NEVER : restartsTimer ? nowNs + m_timeoutNs : deadlineNs;
    }

    // The receiver has this segment, beyond a gap. False if that is no news.
    bool Select(int64_t segment)
    {
        if (segment <= m_acked || Flags(segment) & SELECTED)
        {
            return false;
        }
        Mark(segment, SELECTED);
        if (segment > m_highest[0])
        {
            m_highest[0] = segment;
            std::ranges::sort(m_highest);
        }
        MarkLost(m_highest[0]);
        if (m_state == RECOVERY)
        {
            Pace(m_delivered < m_flightAtLoss ? 2 : 1, false);
        }
        else if (m_state == OPEN && (++m_duplicates == DUPLICATES || Flags(m_acked) & LOST))
        {
            MarkLost(m_acked + 1);
            m_state = RECOVERY;
            m_recoveryEnd = m_sent;
            m_cubic.LowerThreshold();
            m_flightAtLoss = std::max<int64_t>(1, InFlight());
            m_delivered = m_sentInRecovery = 0;
            m_owesRepair = m_firstPartialAck = true;
            Pace(2, false);
        }
        return true;
    }

    // False if it gives the connection up.
    bool TimeOut(int64_t nowNs)
    {
        constexpr int MOST_TIMEOUTS = 15;
        if (m_state != LOSS || !(Flags(m_acked) & RESENT))
        {
            m_cubic.LowerThreshold();
        }
        m_cubic.Restart(m_sent, nowNs);
        m_state = LOSS;
        m_recoveryEnd = m_sent;
        m_duplicates = 0;
        m_lostEnd = m_nextRepair = m_acked;
        MarkLost(m_sent);
        m_timeoutNs = std::min(2 * m_timeoutNs, 60'000 * MS);
        deadlineNs = NEVER;
        return ++m_timeouts <= MOST_TIMEOUTS;
    }

    // What it sends next, of the segments before `written`. Call it until there are none.
    Segments Next(int64_t written, int64_t nowNs)
    {
        const int64_t room = std::min(m_cubic.window, m_bufferSegments) - InFlight();
        const int64_t fresh = std::min(room, written - m_sent);
        Segments next{m_sent, std::max<int64_t>(0, fresh)};
        if ((std::exchange(m_owesRepair, false) || room > 0) && !m_board.empty())
        {
            // With nothing new to send, it also repeats segments that are only likely to be lost.
            const int64_t end = m_state == RECOVERY && fresh <= 0 ? std::max(m_lostEnd, m_highest.back()) : m_lostEnd;
            for (m_nextRepair = std::max(m_nextRepair, m_acked); m_nextRepair < end; ++m_nextRepair)
            {
                if (const int flags = Flags(m_nextRepair); !(flags & (SELECTED | RESENT)))
                {
                    Mark(m_nextRepair, flags | RESENT);
                    next = {m_nextRepair, 1};
                    break;
                }
            }
        }
        if (next.count > 0)
        {
            m_sent = std::max(m_sent, next.first + next.count);
            m_sentInRecovery += next.count;
            m_filledWindow = InFlight() >= m_cubic.window;
            deadlineNs = deadlineNs == NEVER ? nowNs + m_timeoutNs : deadlineNs;
        }
        return next;
    }

    int64_t deadlineNs = NEVER;

  private:
    enum State
    {
        OPEN,
        RECOVERY,
        LOSS // After a timeout.
    };

    enum Flag
    {
        SELECTED = 1,
        LOST = 2,
        RESENT = 4
    };

    static constexpr int DUPLICATES = 3;
    static constexpr int64_t LEAST_TIMEOUT_NS = 1000 * MS;

    // What a segment with these flags adds to those in flight, beyond its own first sending.
    static int Surplus(int flags)
    {
        return flags & SELECTED ? -1 : !!(flags & RESENT) - !!(flags & LOST);
    }

    int64_t InFlight() const
    {
        return m_sent - m_acked + m_surplus;
    }

    int Flags(int64_t segment) const
    {
        return segment - m_acked < std::ssize(m_board) ? m_board[segment - m_acked] : 0;
    }

    void Mark(int64_t segment, int flags)
    {
        m_surplus += Surplus(flags) - Surplus(Flags(segment));
        m_board.resize(std::max<size_t>(m_board.size(), segment - m_acked + 1));
        m_board[segment - m_acked] = flags;
    }

    // All before `end` that the receiver does not have.
    void MarkLost(int64_t end)
    {
        for (m_lostEnd = std::max(m_lostEnd, m_acked); m_lostEnd < std::min(end, m_sent); ++m_lostEnd)
        {
            if (const int flags = Flags(m_lostEnd); !(flags & SELECTED))
            {
                Mark(m_lostEnd, LOST | (m_state == LOSS ? 0 : flags));
            }
        }
    }

    // Returns how many of the segments were not yet known to have arrived.
    int64_t Discard(int64_t acked)
    {
        int64_t segments = acked - m_acked;
        for (; !m_board.empty() && m_acked < acked; ++m_acked, m_board.pop_front())
        {
            segments -= m_board.front() & SELECTED;
            m_surplus -= Surplus(m_board.front());
        }
        m_acked = acked;
        return segments;
    }

    // In recovery, the window lets segments out in proportion to those that have arrived. As in ns-3, the callers count
    // a duplicate ACK's segment twice.
    void Pace(int64_t segments, bool repaired)
    {
        m_delivered += segments;
        const int64_t excess = InFlight() - m_cubic.threshold;
        const int64_t allowed = excess > 0
                                    ? m_delivered * m_cubic.threshold / m_flightAtLoss - m_sentInRecovery
                                    : std::min(-excess, std::max(m_delivered - m_sentInRecovery, segments) + repaired);
        m_cubic.window = std::max<int64_t>(1, InFlight() + std::max<int64_t>(allowed, m_sentInRecovery == 0));
    }

    const int64_t m_bufferSegments;
    Cubic m_cubic;
    State m_state = OPEN;
    int64_t m_acked = 0;
    int64_t m_sent = 0;
    bool m_filledWindow = false;
    double m_roundTripNs = 0;
    double m_variationNs = 0;
    int64_t m_timeoutNs = LEAST_TIMEOUT_NS;
    int m_timeouts = 0;

    std::deque<uint8_t> m_board; // The flags of the segments from m_acked on. It is empty until something is lost.
    int64_t m_surplus = 0;
    std::array<int64_t, DUPLICATES> m_highest{}; // The highest selected segments, rising.
    int64_t m_lostEnd = 0;
    int64_t m_nextRepair = 0;
    int m_duplicates = 0;
    bool m_owesRepair = false; // One segment is sent again whatever the window.
    bool m_firstPartialAck = false;
    int64_t m_recoveryEnd = 0;
    int64_t m_flightAtLoss = 0;
    int64_t m_delivered = 0;
    int64_t m_sentInRecovery = 0;
};

} // namespace gradwave::fast
