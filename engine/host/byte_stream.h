// The messages of one TCP connection, as a stream of bytes. It serves every TCP here, on Wi-Fi and on `ip`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace gradwave
{

// `Message` is whatever names one.
template <class Message> class ByteStream
{
  public:
    void Add(Message message, int64_t bytes)
    {
        m_waiting.emplace_back(message, bytes);
    }

    // Returns how many of its bytes will never be sent. What the socket has taken still is, as from a real one.
    int64_t Cancel(Message message)
    {
        if (const auto found = std::ranges::find(m_waiting, message, &Waiting::first); found != m_waiting.end())
        {
            const int64_t bytes = found->second;
            m_waiting.erase(found);
            return bytes;
        }
        const auto span = std::ranges::find(m_spans, message, &Span::message);
        if (span == m_spans.end())
        {
            return 0;
        }
        const int64_t unsentBytes = std::max<int64_t>(0, span->end - m_written);
        *span = {std::nullopt, span->end - unsentBytes};
        return unsentBytes;
    }

    // Whether TCP has sent all that was added.
    bool IsSent() const
    {
        return m_waiting.empty() && m_sent == End();
    }

    // Whether the receiver has all that is still wanted.
    bool IsDelivered() const
    {
        return m_waiting.empty() && m_received >= End();
    }

    // A message enters the socket only once TCP has sent all before it, and until then can be withdrawn whole.
    std::optional<Message> Next() const
    {
        return !m_waiting.empty() && m_sent == End() ? std::optional(m_waiting.front().first) : std::nullopt;
    }

    // How many bytes the socket takes now, given the room in its buffer. Call it again when there is a Next.
    int64_t Write(int64_t roomBytes)
    {
        if (Next())
        {
            m_spans.push_back({m_waiting.front().first, m_written + std::max<int64_t>(1, m_waiting.front().second)});
            m_waiting.erase(m_waiting.begin());
        }
        const int64_t bytes = std::min(End() - m_written, roomBytes);
        m_written += bytes;
        return bytes;
    }

    // TCP has sent all before this byte.
    void SendUpTo(int64_t end)
    {
        m_sent = std::max(m_sent, end);
    }

    int64_t Sent() const
    {
        return m_sent;
    }

    int64_t Received() const
    {
        return m_received;
    }

    // The message of this byte, unless that has ended.
    std::optional<Message> At(int64_t offset) const
    {
        const auto span = std::ranges::upper_bound(m_spans, offset, {}, &Span::end);
        return offset >= m_received && span != m_spans.end() ? span->message : std::nullopt;
    }

    // Whether a message would be complete with all before this byte.
    bool Completes(int64_t end) const
    {
        return !m_spans.empty() && m_spans.front().end <= end;
    }

    // The receiver has all before this byte. `deliver` is given each message that is then complete.
    void ReceiveUpTo(int64_t end, auto deliver)
    {
        for (m_received = end; Completes(end); m_spans.erase(m_spans.begin()))
        {
            if (m_spans.front().message)
            {
                deliver(*m_spans.front().message);
            }
        }
    }

    // `lose` is given each message, with how many of its bytes were never sent. The stream is not to be used again.
    void Cut(auto lose)
    {
        for (const Span& span : std::exchange(m_spans, {}))
        {
            if (span.message)
            {
                lose(*span.message, std::max<int64_t>(0, span.end - m_sent));
            }
        }
        for (const auto& [message, bytes] : std::exchange(m_waiting, {}))
        {
            lose(message, bytes);
        }
    }

  private:
    using Waiting = std::pair<Message, int64_t>; // With its size.

    // A message's place in the stream. It starts where the one before it ends.
    struct Span
    {
        std::optional<Message> message; // None once cancelled.
        int64_t end;
    };

    // Of the messages that have entered the socket, or are entering it.
    int64_t End() const
    {
        return m_spans.empty() ? m_written : m_spans.back().end;
    }

    std::vector<Waiting> m_waiting;
    std::vector<Span> m_spans;
    int64_t m_written = 0;
    int64_t m_sent = 0;
    int64_t m_received = 0;
};

} // namespace gradwave
