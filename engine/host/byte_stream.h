// The messages of one TCP connection, as a stream of bytes. Each engine's TCP does the rest.
#pragma once

#include "traffic.h"

#include <algorithm>
#include <deque>

namespace gradwave
{

class ByteStream
{
  public:
    explicit ByteStream(Traffic& traffic)
        : m_traffic(traffic)
    {
    }

    void Add(Leg& leg)
    {
        if (!m_waiting.empty() || m_emitted < End())
        {
            leg.idleSinceNs = NEVER; // It waits for another message, which is queueing.
        }
        m_waiting.push_back(&leg);
    }

    // What the socket has taken still crosses the network, as it would from a real one.
    void Cancel(Leg& leg)
    {
        int64_t unsentBytes = std::erase(m_waiting, &leg) ? leg.bytes : 0;
        for (Span& span : m_spans)
        {
            if (span.leg == &leg)
            {
                unsentBytes = std::max<int64_t>(0, span.end - m_written);
                span = {nullptr, span.end - unsentBytes};
            }
        }
        m_traffic.EndStream(leg, Status::CANCELLED, unsentBytes);
    }

    // A message enters the socket only once TCP has sent all before it, and until then can be withdrawn whole.
    bool HasNext() const
    {
        return !m_waiting.empty() && m_emitted == End();
    }

    // How many bytes the socket takes now, given the room in its buffer. Call it again when HasNext.
    int64_t Write(int64_t roomBytes)
    {
        if (HasNext())
        {
            Leg* leg = m_waiting.front();
            m_waiting.pop_front();
            m_spans.push_back({leg, m_written + std::max<int64_t>(1, leg->bytes)});
            leg->idleSinceNs = std::min(leg->idleSinceNs, m_traffic.NowNs());
        }
        const int64_t bytes = std::min(End() - m_written, roomBytes);
        m_written += bytes;
        return bytes;
    }

    // TCP sends these bytes, for the first time or again. Returns their message, or null if that has ended.
    Leg* Emit(int64_t offset, int64_t bytes)
    {
        m_emitted = std::max(m_emitted, offset + bytes);
        const auto span = std::ranges::upper_bound(m_spans, offset, {}, &Span::end);
        return offset >= m_received && span != m_spans.end() ? span->leg : nullptr;
    }

    int64_t Emitted() const
    {
        return m_emitted;
    }

    // The receiver has this many more bytes, in order.
    void Receive(int64_t bytes)
    {
        for (m_received += bytes; !m_spans.empty() && m_spans.front().end <= m_received; m_spans.pop_front())
        {
            if (Leg* leg = m_spans.front().leg)
            {
                m_traffic.EndStream(*leg, Status::DELIVERED, 0);
            }
        }
    }

    // The sender's MAC is done with one of the connection's packets. Returns whether to Cut it: TCP would keep
    // trying for many minutes, so a connection whose packets the MAC keeps giving up on is cut sooner.
    bool IsHopeless(bool arrived)
    {
        constexpr int PATIENCE_PACKETS = 3;
        constexpr int64_t PATIENCE_NS = 10'000'000'000;
        m_failures = arrived ? 0 : m_failures + 1;
        if (m_failures == 1)
        {
            m_failingSinceNs = m_traffic.NowNs();
        }
        return m_failures >= PATIENCE_PACKETS && m_traffic.NowNs() - m_failingSinceNs >= PATIENCE_NS;
    }

    // Its messages are lost. The stream is not to be used again.
    void Cut()
    {
        for (const Span& span : m_spans)
        {
            if (span.leg)
            {
                m_traffic.EndStream(
                    *span.leg, Status::LOST, std::clamp<int64_t>(span.end - m_emitted, 0, span.leg->bytes));
            }
        }
        for (Leg* leg : m_waiting)
        {
            m_traffic.EndStream(*leg, Status::LOST, leg->bytes);
        }
    }

  private:
    // A message's place in the stream. It starts where the one before it ends.
    struct Span
    {
        Leg* leg; // Null once cancelled.
        int64_t end;
    };

    // Of the messages that have entered the socket, or are entering it.
    int64_t End() const
    {
        return m_spans.empty() ? m_written : m_spans.back().end;
    }

    Traffic& m_traffic;
    std::deque<Leg*> m_waiting;
    std::deque<Span> m_spans;
    int64_t m_written = 0;
    int64_t m_emitted = 0;
    int64_t m_received = 0;
    int m_failures = 0;
    int64_t m_failingSinceNs = 0;
};

} // namespace gradwave
