#include "linux_tcp.h"

#include "background.h"

namespace gradwave
{
namespace
{

// With timestamps; a SYN has three more options.
constexpr int HEADER_BYTES = IP_HEADER_BYTES + 32;
constexpr int SYN_HEADER_BYTES = IP_HEADER_BYTES + 40;
constexpr int LINEAR_SYN_TIMEOUTS = 4;
// Linux gives up after 11, in 131 s. A program would then connect again, so this goes on for as long as data would.
constexpr int MOST_SYNS = 18;

} // namespace

LinuxTcp::LinuxTcp(IpHost& host, const TrafficSettings& settings)
    : m_host(host),
      m_segmentBytes(settings.packetBytes),
      m_slowStartGain(settings.slowStartGain),
      m_serverIsWired(settings.backhaul.has_value()),
      m_draws(settings.seed, TCP_TIMER_DRAWS)
{
}

void
LinuxTcp::Send(Transfer& transfer)
{
    Connection*& current = m_current[{transfer.src, transfer.dst}];
    Connection& connection = *(current = current ? current : &Connect(transfer));
    connection.forth.category = connection.back.category = transfer.category;
    connection.stream.Add(transfer);
    connection.syns == 0 ? SendSyn(connection, m_host.NowNs()) : Push(connection, m_host.NowNs());
}

void
LinuxTcp::Cancel(Transfer& transfer)
{
    Connection& connection = *m_current.at({transfer.src, transfer.dst});
    connection.stream.Cancel(transfer);
    Arm(connection, m_host.NowNs(), m_host.NowNs()); // Not at once: the next message may be about to be cancelled too.
}

LinuxTcp::Connection&
LinuxTcp::Connect(const Transfer& transfer)
{
    // Linux's timers are coarse, and no two hosts' ticks are in step. Otherwise a crowd would collide for ever.
    constexpr double MOST_LATENESS = 1.0 / 16;
    const bool wired = m_serverIsWired && transfer.src == SERVER;
    const auto sender = wired ? tcp::Sender(m_segmentBytes, tcp::Sender::WIRED_PACING_SHIFT)
                              : tcp::Sender(m_segmentBytes, tcp::Sender::WIFI_PACING_SHIFT, m_slowStartGain);
    Connection connection{.id = m_connections.size(),
                          .forth = m_host.Address(Origin::TCP, transfer.src, transfer.dst),
                          .back = m_host.Address(Origin::TCP, transfer.dst, transfer.src),
                          .stream = MessageStream(m_host),
                          .sender = sender,
                          .lateness = MOST_LATENESS * m_draws.Uniform()};
    connection.forth.owner = connection.back.owner = connection.id;
    return *m_connections.emplace_back(std::make_unique<Connection>(std::move(connection)));
}

void
LinuxTcp::SendControl(Connection& connection, Kind kind, int64_t stampNs)
{
    PacketRun run = kind == SYN_ACK ? connection.back : connection.forth;
    run.kind = kind;
    run.headerBytes = kind == OPENED ? HEADER_BYTES : SYN_HEADER_BYTES;
    run.stamp = stampNs;
    m_host.Transmit(run);
}

void
LinuxTcp::SendSyn(Connection& connection, int64_t nowNs)
{
    if (!std::exchange(connection.synInHost, true))
    {
        SendControl(connection, SYN, nowNs);
    }
    const int64_t timeoutNs = tcp::RoundTrip::FIRST_TIMEOUT_NS << std::max(0, connection.syns++ - LINEAR_SYN_TIMEOUTS);
    connection.synDeadlineNs = nowNs + std::min(timeoutNs, tcp::RoundTrip::LONGEST_TIMEOUT_NS);
    Arm(connection, connection.synDeadlineNs, nowNs);
}

void
LinuxTcp::Establish(Connection& connection, const PacketRun& answer, int64_t nowNs)
{
    if (!std::exchange(connection.open, true))
    {
        connection.sender.Open(nowNs - answer.stamp, nowNs);
        SendControl(connection, OPENED, nowNs);
        Push(connection, nowNs);
    }
}

// Where the segment starts in the stream.
int64_t
LinuxTcp::ByteOf(const Connection& connection, int64_t segment) const
{
    if (segment == connection.written.segment)
    {
        return connection.written.byte;
    }
    auto start = connection.starts.end() - 1;
    while (start->segment > segment && start != connection.starts.begin())
    {
        --start;
    }
    return start->byte + (segment - start->segment) * m_segmentBytes;
}

// The socket takes whole segments, but for a message's last.
void
LinuxTcp::Write(Connection& connection, int64_t nowNs)
{
    if (std::vector<Start>& starts = connection.starts; connection.stream.Bytes().Next())
    {
        const auto current = std::ranges::upper_bound(starts, connection.sender.Acked(), {}, &Start::segment);
        starts.erase(starts.begin(), current - (current != starts.begin()));
        starts.push_back(connection.written);
    }
    if (const int64_t bytes = connection.stream.Write(connection.sender.Room() * m_segmentBytes))
    {
        const int64_t segments = (bytes - 1) / m_segmentBytes + 1;
        connection.written.byte += bytes;
        connection.written.segment += segments;
        connection.sender.Write(segments, nowNs);
    }
}

// Sends all that the sender may.
void
LinuxTcp::Push(Connection& connection, int64_t nowNs)
{
    for (bool more = connection.open; more; more = connection.stream.Bytes().Next().has_value())
    {
        Write(connection, nowNs);
        m_out.clear();
        connection.sender.Transmit(m_out, nowNs);
        for (const tcp::Segments& segments : m_out)
        {
            PacketRun run = connection.forth;
            run.kind = DATA;
            run.headerBytes = HEADER_BYTES;
            run.packetBytes = m_segmentBytes;
            run.packets = segments.Count();
            run.index = segments.first;
            run.offset = ByteOf(connection, segments.first);
            run.bytes = ByteOf(connection, segments.end) - run.offset;
            run.stamp = nowNs;
            connection.stream.Transmit(run);
        }
    }
    Arm(connection, connection.sender.DeadlineNs(), nowNs);
}

void
LinuxTcp::Release(const PacketRun& run)
{
    Connection& connection = *m_connections[run.owner];
    connection.synInHost &= run.kind != SYN;
    if (run.kind == DATA && connection.sender.Release(run.packets) && !connection.cut)
    {
        Push(connection, m_host.NowNs());
    }
}

void
LinuxTcp::Receive(const PacketRun& run)
{
    Connection& connection = *m_connections[run.owner];
    if (connection.cut)
    {
        return;
    }
    switch (run.kind)
    {
    case DATA:
        connection.stream.NoteArrival();
        return Gather(connection, run);
    case ACK:
        return ReceiveAcks(connection, run, m_host.NowNs());
    case SYN:
        connection.stream.NoteArrival();
        return SendControl(connection, SYN_ACK, run.stamp);
    case SYN_ACK:
        return Establish(connection, run, m_host.NowNs());
    }
}

// Receive offload: segments that follow each other within a batch go up the stack as one.
void
LinuxTcp::Gather(Connection& connection, const PacketRun& run)
{
    if (connection.batch.Count() == 0)
    {
        m_batched.push_back(&connection);
    }
    else if (connection.batch.end == run.index)
    {
        connection.batch.end += run.packets;
        return;
    }
    else
    {
        Flush(connection);
    }
    connection.batch = {run.index, run.index + run.packets};
    connection.batchStampNs = run.stamp;
}

void
LinuxTcp::EndBatch()
{
    for (Connection* connection : m_batched)
    {
        if (!connection->cut)
        {
            Flush(*connection);
        }
    }
    m_batched.clear();
}

void
LinuxTcp::Flush(Connection& connection)
{
    const int64_t nowNs = m_host.NowNs();
    const size_t earlier = connection.acks.Size();
    // Each of the sender's batches ends with the flag PSH, and receive offload joins nothing beyond that.
    const int64_t mostSegments = connection.sender.BatchSegments();
    for (tcp::Segments& batch = connection.batch; batch.Count() > 0;)
    {
        const tcp::Segments part{batch.first, std::min(batch.end, batch.first + mostSegments)};
        const bool pushed = part.Count() == 1 && connection.stream.Bytes().Completes(ByteOf(connection, part.end));
        if (const auto ack = connection.receiver.Receive(part, connection.batchStampNs, pushed, nowNs))
        {
            connection.acks.PushBack(*ack);
        }
        batch.first = part.end;
    }
    connection.stream.ReceiveUpTo(ByteOf(connection, connection.receiver.Next()));
    SendAcks(connection, earlier);
    Arm(connection, connection.receiver.DeadlineNs(), nowNs);
}

// Those from this place among the connection's on.
void
LinuxTcp::SendAcks(Connection& connection, size_t from)
{
    for (size_t end = from; from < connection.acks.Size(); from = end)
    {
        const int optionBytes = connection.acks[from].OptionBytes();
        while (++end < connection.acks.Size() && connection.acks[end].OptionBytes() == optionBytes)
        {
        }
        PacketRun run = connection.back;
        run.kind = ACK;
        run.headerBytes = HEADER_BYTES + optionBytes;
        run.index = connection.firstAck + from;
        run.packets = end - from;
        m_host.Transmit(run);
    }
}

void
LinuxTcp::ReceiveAcks(Connection& connection, const PacketRun& run, int64_t nowNs)
{
    for (; connection.firstAck < run.index + run.packets; ++connection.firstAck, connection.acks.PopFront())
    {
        if (connection.firstAck >= run.index)
        {
            connection.sender.Acknowledge(connection.acks.Front(), nowNs);
            Push(connection, nowNs); // What it sends in between decides whether the window counts as used.
        }
    }
}

void
LinuxTcp::Lose(const PacketRun& run, bool byMac)
{
    Connection& connection = *m_connections[run.owner];
    if (byMac && !connection.cut && run.to == connection.forth.to && connection.stream.IsHopeless(run.packets))
    {
        Cut(connection);
    }
}

void
LinuxTcp::RunTimer()
{
    const int64_t nowNs = m_host.NowNs();
    Connection& connection = *m_connections[m_alarms.Pop()];
    timerNs = m_alarms.NextNs();
    if (connection.cut)
    {
        return;
    }
    if (connection.receiver.DeadlineNs() <= nowNs)
    {
        connection.acks.PushBack(connection.receiver.Expire());
        SendAcks(connection, connection.acks.Size() - 1);
    }
    if (!Expire(connection, nowNs))
    {
        return Cut(connection);
    }
    Push(connection, nowNs);
    Arm(connection, connection.open ? connection.receiver.DeadlineNs() : connection.synDeadlineNs, nowNs);
}

// The sender's timer, if it is due. False if the sender gives up.
bool
LinuxTcp::Expire(Connection& connection, int64_t nowNs)
{
    using Alarm = tcp::Sender::Alarm;
    if ((connection.open ? connection.sender.DeadlineNs() : connection.synDeadlineNs) > nowNs)
    {
        return true;
    }
    const Alarm alarm = connection.open               ? connection.sender.Expire(nowNs)
                        : connection.syns < MOST_SYNS ? Alarm::TIMEOUT
                                                      : Alarm::GIVE_UP;
    // A timeout for a packet that has not even left is soon undone, and not worth a word to the user.
    if (alarm == Alarm::TIMEOUT && !(connection.open ? connection.sender.HoldsOldest() : connection.synInHost))
    {
        m_host.TimedOut(connection.forth.from, connection.forth.to);
    }
    if (alarm == Alarm::TIMEOUT && !connection.open)
    {
        SendSyn(connection, nowNs);
    }
    return alarm != Alarm::GIVE_UP;
}

// Its messages are lost. The next one opens a new connection.
void
LinuxTcp::Cut(Connection& connection)
{
    connection.cut = true;
    connection.stream.Cut();
    m_current.erase({connection.forth.from, connection.forth.to});
}

void
LinuxTcp::Arm(const Connection& connection, int64_t deadlineNs, int64_t nowNs)
{
    if (deadlineNs != NEVER)
    {
        const int64_t waitNs = std::max<int64_t>(0, deadlineNs - nowNs);
        m_alarms.Set(connection.id, nowNs + waitNs + static_cast<int64_t>(connection.lateness * waitNs));
        timerNs = m_alarms.NextNs();
    }
}

Transfer*
LinuxTcp::TransferOf(const PacketRun& run)
{
    return m_connections[run.owner]->stream.TransferOf(run);
}

// Its ports, numbers and flags are true. Its options have their true length, and are blank.
void
LinuxTcp::WriteHeader(const PacketRun& run, std::span<uint8_t> header)
{
    constexpr int FIRST_PORT = 10'000;
    constexpr uint8_t NO_OPTION = 1;
    const Connection& connection = *m_connections[run.owner];
    const int64_t place = run.index - connection.firstAck;
    const int64_t acked = run.kind == ACK && place >= 0 ? ByteOf(connection, connection.acks[place].next) : 0;
    const int64_t port = FIRST_PORT + run.owner % (UINT16_MAX - FIRST_PORT);
    const int flags = run.kind == SYN ? 0x02 : run.kind == SYN_ACK ? 0x12 : 0x10;
    auto at = header.begin();
    for (const auto& [value, bytes] : {std::pair<int64_t, int>{port, 2},
                                       {port, 2},
                                       {run.kind <= SYN_ACK ? 0 : run.offset + 1, 4},
                                       {run.kind == SYN ? 0 : acked + 1, 4},
                                       {header.size() / 4 << 12 | flags, 2},
                                       {UINT16_MAX, 2},
                                       {0, 4}})
    {
        for (int byte = bytes - 1; byte >= 0; --byte)
        {
            *at++ = value >> 8 * byte;
        }
    }
    std::fill(at, header.end(), NO_OPTION);
}

} // namespace gradwave
