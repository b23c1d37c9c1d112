// The packets that one queue of a MAC holds for one receiver, and their block-ack window.
#pragma once

#include "fast_decoder.h"
#include "frames.h"

#include <deque>
#include <utility>

namespace gradwave::fast
{

// What a node keeps on another, whichever queue sends to it.
struct Peer
{
    const Mode* mode = nullptr; // For data.
    double quality = 0;         // Of the last frame that was answered. See Mode::Quality.
    int silences = 0;           // Unanswered frames since a packet was last acknowledged.
    Decibels dataSnr;
    Decibels answerSnr;
};

// A run of packets in a MAC. They have one size and one history.
struct Held
{
    Frame run;
    int mpduBytes;
    int64_t ticket; // Its place in the order in which the queue took packets.
    int64_t sequence = 0;
    int failures = 0;
    bool inFlight = false; // Sent, and neither acknowledged nor known to be lost.
    bool arrived = false;
    bool passedOn = false; // By the receiver, which keeps packets in order.
    bool acked = false;
};

class Lane
{
  public:
    enum class Agreement
    {
        NONE,
        PENDING, // The lane waits for the answer to its ADDBA request.
        ESTABLISHED
    };

    // Whether a block-ack request is owed.
    enum class Request
    {
        NONE,
        WITH_DATA, // Only before the next packets.
        DUE
    };

    // What one frame may hold.
    struct Limits
    {
        int64_t packets;
        int64_t bytes;
        bool sparesFirst; // The first packet goes even if it is too long.
    };

    static constexpr int DELIMITER_BYTES = 4;

    // With its delimiter and padding.
    static int SubframeBytes(const Held& held)
    {
        return (DELIMITER_BYTES + held.mpduBytes + 3) & ~3;
    }

    // Those without an acknowledgement.
    int64_t Packets() const
    {
        return m_packets;
    }

    // Lanes are served in the order of this, and not at all while it is NEVER.
    int64_t Rank() const
    {
        if (request == Request::DUE || (request == Request::WITH_DATA && m_packets > 0))
        {
            return -1;
        }
        return m_packets == 0 || agreement == Agreement::PENDING ? NEVER : m_oldestTicket;
    }

    // `follows` says that the queue has taken nothing for another lane since this lane's last run.
    void Push(const Frame& run, int mpduBytes, int64_t ticket, bool follows)
    {
        m_oldestTicket = m_packets == 0 ? ticket : m_oldestTicket;
        m_packets += run.packets;
        if (follows && !m_fresh.empty() && m_fresh.back().mpduBytes == mpduBytes && Continues(m_fresh.back().run, run))
        {
            m_fresh.back().run.packets += run.packets;
            m_fresh.back().run.bytes += run.bytes;
        }
        else
        {
            m_fresh.push_back({run, mpduBytes, ticket});
        }
    }

    // Puts the next frame's packets in flight: first those to be sent again, then new ones while the window has room.
    // Returns the frame's size as an aggregate.
    int64_t Load(Limits limits, std::vector<Signal::Part>& parts)
    {
        parts.clear();
        int64_t bytes = 0;
        int padding = 0;
        const auto fitting = [&](const Held& held) {
            const int64_t room = (limits.bytes - bytes + (-held.mpduBytes & 3)) / SubframeBytes(held);
            return std::min(
                {held.run.packets, limits.packets, std::max<int64_t>(room, parts.empty() && limits.sparesFirst)});
        };
        const auto board = [&](Held& held) {
            held.inFlight = true;
            parts.push_back({static_cast<int>(held.run.packets), SubframeBytes(held)});
            bytes += held.run.packets * SubframeBytes(held);
            padding = -held.mpduBytes & 3;
        };
        int64_t windowEnd = m_nextSequence + limits.packets;
        for (size_t at = 0; at < m_window.size(); ++at)
        {
            if (m_window[at].acked)
            {
                continue;
            }
            windowEnd = parts.empty() ? m_window[at].sequence + limits.packets : windowEnd;
            const int64_t count = fitting(m_window[at]);
            const bool whole = count == m_window[at].run.packets;
            if (count > 0)
            {
                board(SplitAt(at, count));
                limits.packets -= count;
            }
            if (!whole)
            {
                return bytes - padding;
            }
        }
        while (!m_fresh.empty())
        {
            Held& next = m_fresh.front();
            const int64_t count = std::min(fitting(next), windowEnd - m_nextSequence);
            if (count <= 0)
            {
                break;
            }
            const bool whole = count == next.run.packets;
            Held& held = m_window.emplace_back(next);
            held.sequence = std::exchange(m_nextSequence, m_nextSequence + count);
            if (whole)
            {
                m_fresh.pop_front();
            }
            else
            {
                held.run = next.run.Split(count);
            }
            board(held);
            if (!whole)
            {
                break;
            }
        }
        return bytes - padding;
    }

    void ForEachInFlight(auto visit)
    {
        for (Held& held : m_window)
        {
            if (held.inFlight)
            {
                visit(held);
            }
        }
    }

    Held* FirstInFlight()
    {
        const auto first = std::ranges::find_if(m_window, &Held::inFlight);
        return first == m_window.end() ? nullptr : &*first;
    }

    Held& FirstPacketInFlight()
    {
        return SplitAt(FirstInFlight() - m_window.data(), 1);
    }

    // The receiver has decoded these of the packets in flight. `arrive` is called for each run that is new to it.
    void Receive(const std::vector<Reception::Verdict>& verdicts, auto arrive)
    {
        size_t at = 0;
        for (const auto [count, decoded] : verdicts)
        {
            for (int64_t left = count; left > 0; ++at)
            {
                if (m_window[at].inFlight)
                {
                    Held& held = SplitAt(at, left);
                    left -= held.run.packets;
                    if (decoded && !std::exchange(held.arrived, true))
                    {
                        arrive(held);
                    }
                }
            }
        }
    }

    // The receiver passes on what it has, up to the first gap.
    void PassOn(auto pass)
    {
        for (size_t at = 0; at < m_window.size() && m_window[at].arrived; ++at)
        {
            if (!std::exchange(m_window[at].passedOn, true))
            {
                pass(m_window[at].run);
            }
        }
    }

    // Call it after marking packets as acknowledged. `leaves` is asked about each of the others, and says whether the
    // MAC gives it up.
    void Sweep(auto leaves)
    {
        size_t kept = 0;
        m_oldestTicket = NEVER;
        for (Held& held : m_window)
        {
            if (!held.acked && leaves(held))
            {
                Acknowledge(held);
                held.passedOn |= !held.arrived;
            }
            if (!held.acked || !held.passedOn)
            {
                m_oldestTicket = std::min(m_oldestTicket, held.acked ? NEVER : held.ticket);
                m_window[kept++] = held;
            }
        }
        m_window.resize(kept);
        m_oldestTicket = std::min(m_oldestTicket, m_fresh.empty() ? NEVER : m_fresh.front().ticket);
    }

    // The same for the packets that have never been sent.
    void SweepFresh(auto leaves)
    {
        std::erase_if(m_fresh, [&](Held& held) {
            const bool gone = leaves(held);
            m_packets -= gone ? held.run.packets : 0;
            return gone;
        });
    }

    // The sender is done with the run.
    void Acknowledge(Held& held)
    {
        held.acked = true;
        held.inFlight = false;
        m_packets -= held.run.packets;
    }

    void ListUnsettled(std::vector<Frame>& runs) const
    {
        const auto list = [&](const Held& held) {
            if (!held.run.settled)
            {
                runs.push_back(held.run);
            }
        };
        std::ranges::for_each(m_window, list);
        std::ranges::for_each(m_fresh, list);
    }

    int src = 0;
    int dst = 0;
    int category = 0;
    Peer* peer = nullptr;
    Agreement agreement = Agreement::NONE;
    int64_t askAgainNs = 0; // After an ADDBA request that got no answer.
    Request request = Request::NONE;
    bool listed = false; // Among its queue's active lanes.

  private:
    static bool Continues(const Frame& run, const Frame& next)
    {
        if (run.flow != NO_FLOW || next.flow != NO_FLOW)
        {
            return run.flow == next.flow;
        }
        return run.leg == next.leg && run.token == next.token && run.repairs == next.repairs &&
               run.index + run.packets == next.index && run.offset + run.bytes == next.offset &&
               run.bytes == run.packets * run.packetBytes;
    }

    // The run at this place of the window, cut so that it has at most `count` packets.
    Held& SplitAt(size_t at, int64_t count)
    {
        if (count < m_window[at].run.packets)
        {
            Held head = m_window[at];
            head.run = m_window[at].run.Split(count);
            m_window[at].sequence += count;
            m_window.insert(m_window.begin() + at, head);
        }
        return m_window[at];
    }

    std::vector<Held> m_window; // Those with a sequence number, in its order.
    std::deque<Held> m_fresh;
    int64_t m_packets = 0;
    int64_t m_nextSequence = 0;
    int64_t m_oldestTicket = 0;
};

} // namespace gradwave::fast
