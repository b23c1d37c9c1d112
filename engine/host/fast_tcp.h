// Messages over TCP, in runs of segments and of ACKs. One connection carries all messages from one node to another.
#pragma once

#include "byte_stream.h"
#include "fast_tcp_sender.h"

#include <queue>
#include <set>

namespace gradwave::fast
{

class Tcp
{
  public:
    // Of IPv4 and TCP, with timestamps.
    static constexpr int HEADER_BYTES = 52;

    Tcp(Traffic& traffic, int segmentBytes, int bufferBytes)
        : m_traffic(traffic),
          m_segmentBytes(segmentBytes),
          m_bufferSegments(bufferBytes / segmentBytes)
    {
    }

    void Send(Leg& leg, int64_t nowNs)
    {
        m_nowNs = nowNs;
        Connection*& connection = m_open[{leg.src, leg.dst}];
        if (!connection)
        {
            const int64_t id = std::ssize(m_connections);
            connection = &m_connections.emplace_back(id, leg, ByteStream(m_traffic), TcpSender(m_bufferSegments));
            Knock(*connection);
        }
        connection->category = leg.category;
        connection->stream.Add(leg);
        Pump(*connection);
        Flush(*connection);
    }

    void Cancel(Leg& leg, int64_t nowNs)
    {
        Connection& connection = *m_open.at({leg.src, leg.dst});
        connection.stream.Cancel(leg);
        Wake(connection, nowNs); // Not at once: the next message may be about to be cancelled too.
    }

    // The run has crossed one hop, in order.
    void Receive(const Frame& run, int64_t nowNs)
    {
        m_nowNs = nowNs;
        Connection& connection = ConnectionOf(run);
        if (connection.cut)
        {
            return;
        }
        if (run.dst != run.to)
        {
            Frame onward = run;
            onward.src = run.dst;
            onward.leg = KindOf(run) == DATA ? connection.stream.Emit(run.offset, 0) : nullptr;
            m_traffic.OfferPacket(onward);
            return;
        }
        switch (KindOf(run))
        {
        case SYN:
            Emit(connection, Empty(connection, SYN_ACK, StampOf(run)));
            break;
        case SYN_ACK:
            Establish(connection, run);
            break;
        case DATA:
            ReceiveData(connection, run);
            break;
        case ACK:
            ReceiveAcks(connection, run);
            break;
        case SELECTIVE_ACK:
            ReceiveSelectiveAcks(connection, run);
            break;
        case OPENED:
            break;
        }
        Flush(connection);
    }

    // A MAC is done with the run.
    void Learn(const Frame& run, bool arrived, int64_t nowNs)
    {
        Connection& connection = ConnectionOf(run);
        // A packet that has only reached the relay says nothing about its receiver.
        if (run.to != connection.dst || (arrived && run.dst != run.to))
        {
            return;
        }
        for (int64_t packet = 0; packet < (arrived ? 1 : run.packets); ++packet)
        {
            if (!connection.cut && connection.stream.IsHopeless(arrived))
            {
                connection.hopeless = true;
                Wake(connection, nowNs);
            }
        }
    }

    int64_t NextNs() const
    {
        return m_alarms.empty() ? NEVER : m_alarms.top().first;
    }

    // Call it at NextNs().
    void Ring()
    {
        m_nowNs = m_alarms.top().first;
        Connection& connection = m_connections[m_alarms.top().second];
        m_alarms.pop();
        if (connection.cut || connection.alarmNs != m_nowNs)
        {
            return;
        }
        connection.alarmNs = NEVER;
        if (connection.delayedAckNs <= m_nowNs)
        {
            AcknowledgeNow(connection, ACK);
        }
        if (connection.hopeless || (connection.sender.deadlineNs <= m_nowNs && !TimeOut(connection)))
        {
            connection.cut = true;
            connection.stream.Cut();
            m_open.erase({connection.src, connection.dst});
        }
        Pump(connection);
        Flush(connection);
    }

  private:
    // A run's token holds its connection, its kind, and a timestamp in milliseconds, which an answer echoes.
    enum Kind
    {
        SYN = 1,
        OPENED,        // The last packet of the handshake.
        DATA,          // Its index is its first segment.
        SYN_ACK,       // This and the later kinds go from the receiver to the sender.
        ACK,           // The packet with the index n acknowledges all before the segment offset + 2 n.
        SELECTIVE_ACK, // It acknowledges all before the segment `offset`, and the segment of its index.
    };

    static constexpr int KIND_BITS = 3;
    static constexpr int STAMP_BITS = 32;

    // Where a message starts. It starts a segment too.
    struct Start
    {
        int64_t segment;
        int64_t byte;
    };

    struct Connection
    {
        Connection(int64_t id, const Leg& leg, ByteStream stream, TcpSender sender)
            : id(id),
              src(leg.src),
              dst(leg.dst),
              category(leg.category),
              stream(std::move(stream)),
              sender(std::move(sender))
        {
        }

        int64_t id;
        int src;
        int dst;
        int category;
        ByteStream stream;
        TcpSender sender;
        int knocks = 0;
        bool open = false;
        bool hopeless = false;
        bool cut = false;
        int64_t alarmNs = NEVER;
        std::vector<Start> starts; // Of the messages that are not wholly acknowledged.
        Start written{};           // The end of what the socket has taken.

        int64_t expected = 0;     // The receiver has all before this segment.
        std::set<int64_t> beyond; // And these.
        bool owesAck = true;      // It acknowledges every second segment, and the very first.
        uint32_t owedStamp = 0;   // Of the oldest segment that it has not acknowledged.
        int64_t delayedAckNs = NEVER;
    };

    static Kind KindOf(const Frame& run)
    {
        return static_cast<Kind>(run.token & ((1 << KIND_BITS) - 1));
    }

    static uint32_t StampOf(const Frame& run)
    {
        return run.token >> KIND_BITS;
    }

    Connection& ConnectionOf(const Frame& run)
    {
        return m_connections[run.token >> (KIND_BITS + STAMP_BITS)];
    }

    uint32_t Stamp() const
    {
        return m_nowNs / MS;
    }

    double RoundTripNs(const Frame& answer) const
    {
        return std::max<int64_t>(1000, (Stamp() - StampOf(answer)) * MS);
    }

    static Frame Empty(const Connection& connection, Kind kind, uint32_t stamp)
    {
        const bool back = kind >= SYN_ACK;
        return {.src = back ? connection.dst : connection.src,
                .to = back ? connection.src : connection.dst,
                .category = connection.category,
                .token = ((connection.id << STAMP_BITS | stamp) << KIND_BITS) | kind};
    }

    // Runs that continue each other are offered as one.
    void Emit(Connection& connection, const Frame& run)
    {
        if (m_pending.token == run.token && m_pending.leg == run.leg &&
            m_pending.index + m_pending.packets == run.index &&
            m_pending.offset + m_pending.packets * m_pending.packetBytes == run.offset)
        {
            m_pending.packets += run.packets;
            m_pending.bytes += run.bytes;
            return;
        }
        Flush(connection);
        m_pending = run;
    }

    void Flush(Connection& connection)
    {
        if (m_pending.token)
        {
            m_traffic.OfferPacket(m_pending);
            m_pending.token = 0;
        }
        Wake(connection, std::min(connection.sender.deadlineNs, connection.delayedAckNs));
    }

    // A deadline that is put off keeps its old alarm, which then finds nothing to do.
    void Wake(Connection& connection, int64_t timeNs)
    {
        if (timeNs < connection.alarmNs)
        {
            m_alarms.emplace(connection.alarmNs = timeNs, connection.id);
        }
    }

    void Knock(Connection& connection)
    {
        Emit(connection, Empty(connection, SYN, Stamp()));
        connection.sender.deadlineNs = m_nowNs + (1000 * MS << connection.knocks++);
    }

    // False if the sender gives up.
    bool TimeOut(Connection& connection)
    {
        constexpr int MOST_KNOCKS = 12;
        m_traffic.TimedOut(connection.src, connection.dst);
        if (connection.open)
        {
            return connection.sender.TimeOut(m_nowNs);
        }
        if (connection.knocks == MOST_KNOCKS)
        {
            return false;
        }
        Knock(connection);
        return true;
    }

    void Establish(Connection& connection, const Frame& answer)
    {
        if (!std::exchange(connection.open, true))
        {
            connection.sender.deadlineNs = NEVER;
            connection.sender.Measure(RoundTripNs(answer), 1);
            Emit(connection, Empty(connection, OPENED, Stamp()));
            Pump(connection);
        }
    }

    // Where the segment starts in the stream.
    int64_t ByteOf(const Connection& connection, int64_t segment) const
    {
        if (segment == connection.written.segment)
        {
            return connection.written.byte;
        }
        auto start = connection.starts.rbegin();
        while (start->segment > segment)
        {
            ++start;
        }
        return start->byte + (segment - start->segment) * m_segmentBytes;
    }

    void Pump(Connection& connection)
    {
        while (connection.open && !connection.cut)
        {
            Write(connection);
            const auto [first, count] = connection.sender.Next(connection.written.segment, m_nowNs);
            if (count == 0)
            {
                return;
            }
            Frame run = Empty(connection, DATA, Stamp());
            run.packetBytes = m_segmentBytes;
            run.packets = count;
            run.index = first;
            run.offset = ByteOf(connection, first);
            run.bytes = ByteOf(connection, first + count) - run.offset;
            run.leg = connection.stream.Emit(run.offset, run.bytes);
            Emit(connection, run);
        }
    }

    // The socket takes whole segments, but for a message's last.
    void Write(Connection& connection)
    {
        std::vector<Start>& starts = connection.starts;
        const int64_t acked = connection.sender.Acked();
        if (connection.stream.HasNext())
        {
            const auto current = std::ranges::upper_bound(starts, acked, {}, &Start::segment);
            starts.erase(starts.begin(), current - (current != starts.begin()));
            starts.push_back(connection.written);
        }
        const int64_t room = m_bufferSegments - (connection.written.segment - acked);
        if (const int64_t bytes = connection.stream.Write(room * m_segmentBytes))
        {
            connection.written.byte += bytes;
            connection.written.segment += bytes == room * m_segmentBytes ? room : (bytes - 1) / m_segmentBytes + 1;
        }
    }

    void ReceiveData(Connection& connection, const Frame& run)
    {
        const int64_t end = run.index + run.packets;
        int64_t segment = run.index;
        for (; segment < end && (segment != connection.expected || !connection.beyond.empty()); ++segment)
        {
            ReceiveOutOfOrder(connection, segment, StampOf(run));
        }
        if (segment == end)
        {
            return;
        }
        Deliver(connection, end);
        const int64_t unacked = end - segment + connection.owesAck;
        Frame acks = Empty(connection, ACK, StampOf(run));
        acks.offset = segment + 2 - connection.owesAck;
        acks.packets = unacked / 2;
        // The first may echo an older segment's stamp, which among many ACKs makes no difference to the estimate.
        constexpr int FEW_ACKS = 4;
        if (connection.delayedAckNs != NEVER && connection.owedStamp != StampOf(run) && acks.packets <= FEW_ACKS)
        {
            Frame first = Empty(connection, ACK, connection.owedStamp);
            first.offset = acks.offset;
            Emit(connection, first);
            ++acks.index;
            --acks.packets;
        }
        if (acks.packets > 0)
        {
            Emit(connection, acks);
        }
        connection.owedStamp = StampOf(run);
        connection.owesAck = unacked % 2;
        connection.delayedAckNs = connection.owesAck ? m_nowNs + 200 * MS : NEVER;
    }

    // Each such segment is acknowledged at once.
    void ReceiveOutOfOrder(Connection& connection, int64_t segment, uint32_t stamp)
    {
        if (segment == connection.expected)
        {
            int64_t end = segment + 1;
            while (connection.beyond.erase(end))
            {
                ++end;
            }
            Deliver(connection, end);
            connection.owedStamp = stamp;
            AcknowledgeNow(connection, ACK);
            return;
        }
        if (segment > connection.expected)
        {
            connection.beyond.insert(segment);
        }
        AcknowledgeNow(connection, SELECTIVE_ACK, segment);
    }

    void Deliver(Connection& connection, int64_t end)
    {
        const int64_t first = std::exchange(connection.expected, end);
        connection.stream.Receive(ByteOf(connection, end) - ByteOf(connection, first));
    }

    void AcknowledgeNow(Connection& connection, Kind kind, int64_t index = 0)
    {
        Frame ack = Empty(connection, kind, connection.owedStamp);
        ack.offset = connection.expected;
        ack.index = index;
        Emit(connection, ack);
        connection.owesAck = false;
        connection.delayedAckNs = NEVER;
    }

    void ReceiveAcks(Connection& connection, const Frame& run)
    {
        for (int64_t done = 0; done < run.packets;)
        {
            const int64_t acks = connection.sender.IsSteady() ? run.packets - done : 1;
            done += acks;
            connection.sender.Acknowledge(run.offset + 2 * (run.index + done - 1), acks, RoundTripNs(run), m_nowNs);
            Pump(connection);
        }
    }

    void ReceiveSelectiveAcks(Connection& connection, const Frame& run)
    {
        connection.sender.Acknowledge(run.offset, 1, RoundTripNs(run), m_nowNs);
        for (int64_t segment = run.index; segment < run.index + run.packets; ++segment)
        {
            // An ACK names the whole block around its segment, which makes up for earlier ACKs that were lost.
            for (int64_t named = segment; connection.sender.Select(named) && connection.beyond.contains(named - 1);)
            {
                --named;
            }
            Pump(connection);
        }
    }

    using Alarm = std::pair<int64_t, int64_t>; // Its time and connection.

    Traffic& m_traffic;
    const int m_segmentBytes;
    const int64_t m_bufferSegments;
    std::deque<Connection> m_connections;
    std::map<std::pair<int, int>, Connection*> m_open;
    std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> m_alarms;
    Frame m_pending;
    int64_t m_nowNs = 0;
};

} // namespace gradwave::fast
