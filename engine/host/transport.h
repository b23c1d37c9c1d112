// Where the host meets a TCP, whether Linux's or ns-3's.
#pragma once

#include "byte_stream.h"
#include "host.h"
#include "transfer.h"

namespace gradwave
{

constexpr int IP_HEADER_BYTES = 20;

// One connection carries all messages from one node to another, in order.
class Transport
{
  public:
    virtual ~Transport() = default;

    virtual void Send(Transfer& transfer) = 0;
    virtual void Cancel(Transfer& transfer) = 0;

    // The run has reached the node that it is for.
    virtual void Receive(const PacketRun& run) = 0;
    // It will never. `byMac` says that a MAC gave up on it, and not a queue.
    virtual void Lose(const PacketRun& run, bool byMac) = 0;
    // The message that the run is part of, unless that has ended.
    virtual Transfer* TransferOf(const PacketRun& run) = 0;
    // The TCP header of its first packet, for a MAC that carries real bytes.
    virtual void WriteHeader(const PacketRun& run, std::span<uint8_t> header) = 0;

    // The run has left its sender's queues and MAC, whatever became of it.
    virtual void Release(const PacketRun&)
    {
    }

    virtual void EndBatch()
    {
    }

    // Call it at timerNs.
    virtual void RunTimer()
    {
    }

    int64_t timerNs = NEVER;
};

// The host, with what a transport asks of it. None of that calls the transport back.
class IpHost : public Host
{
  public:
    // In place of the host's own TCP. It must outlive the run.
    virtual void Use(Transport& transport) = 0;
    // Null if messages are datagrams.
    virtual Transport* Tcp() = 0;

    virtual int64_t NowNs() const = 0;
    // The packet that each run from one node to another starts as a copy of.
    virtual PacketRun Address(Origin origin, int from, int to) = 0;
    virtual void Transmit(const PacketRun& run) = 0;
    virtual void EndStream(Transfer& transfer, Status status, int64_t unsentBytes) = 0;
    // A retransmission timer has expired.
    virtual void TimedOut(int src, int dst) = 0;
    // Call it after those three, if they were not in answer to a call from the host.
    virtual void Conclude() = 0;
};

// The byte stream of a connection, which tells the host how its messages end.
class MessageStream
{
  public:
    explicit MessageStream(IpHost& host)
        : m_host(host)
    {
    }

    const ByteStream<Transfer*>& Bytes() const
    {
        return m_bytes;
    }

    void Add(Transfer& transfer)
    {
        transfer.idleSinceNs = m_bytes.IsSent() ? transfer.idleSinceNs : NEVER; // To wait for another is to queue.
        m_bytes.Add(&transfer, transfer.bytes);
    }

    void Cancel(Transfer& transfer)
    {
        m_host.EndStream(transfer, Status::CANCELLED, m_bytes.Cancel(&transfer));
    }

    int64_t Write(int64_t roomBytes)
    {
        if (const auto next = m_bytes.Next())
        {
            (*next)->idleSinceNs = std::min((*next)->idleSinceNs, m_host.NowNs());
        }
        return m_bytes.Write(roomBytes);
    }

    Transfer* TransferOf(const PacketRun& run) const
    {
        return run.bytes > 0 ? m_bytes.At(run.offset).value_or(nullptr) : nullptr;
    }

    // A run of data, for the first time or again.
    void Transmit(PacketRun& run)
    {
        run.transfer = TransferOf(run);
        run.repairs = run.offset < m_bytes.Sent();
        m_bytes.SendUpTo(run.offset + run.bytes);
        m_host.Transmit(run);
    }

    void ReceiveUpTo(int64_t end)
    {
        m_bytes.ReceiveUpTo(end, [&](Transfer* transfer) { m_host.EndStream(*transfer, Status::DELIVERED, 0); });
    }

    // A packet has reached the receiver.
    void NoteArrival()
    {
        m_failures = 0;
    }

    // A MAC has given up on packets for the receiver. Returns whether to Cut the connection: TCP would keep trying for
    // a quarter of an hour, which no program waits for.
    bool IsHopeless(int64_t packets)
    {
        constexpr int PATIENCE_PACKETS = 5;
        constexpr int64_t PATIENCE_NS = 10'000'000'000;
        m_failingSinceNs = m_failures == 0 ? m_host.NowNs() : m_failingSinceNs;
        m_failures += packets;
        return m_failures >= PATIENCE_PACKETS && m_host.NowNs() - m_failingSinceNs >= PATIENCE_NS;
    }

    // Its messages are lost.
    void Cut()
    {
        m_bytes.Cut([&](Transfer* transfer, int64_t unsentBytes) {
            m_host.EndStream(*transfer, Status::LOST, std::min(unsentBytes, transfer->bytes));
        });
    }

  private:
    IpHost& m_host;
    ByteStream<Transfer*> m_bytes;
    int64_t m_failures = 0;
    int64_t m_failingSinceNs = 0;
};

} // namespace gradwave
