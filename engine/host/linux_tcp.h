// Messages over Linux's TCP. This makes packets of what the senders and receivers of tcp/ decide, and keeps their time.
#pragma once

#include "alarms.h"
#include "tcp/receiver.h"
#include "tcp/sender.h"
#include "transport.h"

#include <map>
#include <memory>

namespace gradwave
{

class LinuxTcp final : public Transport
{
  public:
    LinuxTcp(IpHost& host, const TrafficSettings& settings);

    void Send(Transfer& transfer) override;
    void Cancel(Transfer& transfer) override;
    void Receive(const PacketRun& run) override;
    void Lose(const PacketRun& run, bool byMac) override;
    Transfer* TransferOf(const PacketRun& run) override;
    void WriteHeader(const PacketRun& run, std::span<uint8_t> header) override;
    void Release(const PacketRun& run) override;
    void EndBatch() override;
    void RunTimer() override;

  private:
    // A run of data has its first segment as its index. A run of ACKs has its place among the connection's ACKs.
    enum Kind : uint8_t
    {
        SYN,
        SYN_ACK,
        OPENED, // The last packet of the handshake.
        DATA,
        ACK
    };

    // Where a message starts. It starts a segment too.
    struct Start
    {
        int64_t segment = 0;
        int64_t byte = 0;
    };

    struct Connection
    {
        size_t id;
        PacketRun forth; // Addressed to the receiver.
        PacketRun back;
        MessageStream stream;
        tcp::Sender sender;
        double lateness; // Of its timers, as a share of their length.
        tcp::Receiver receiver{};

        bool open = false;
        bool cut = false;
        int syns = 0;
        bool synInHost = false;
        int64_t synDeadlineNs = NEVER;
        std::vector<Start> starts{}; // Of the messages that are not wholly acknowledged.
        Start written{};             // The end of what the socket has taken.

        tcp::Segments batch{}; // Handed up, and not yet given to the receiver.
        int64_t batchStampNs = 0;
        Ring<tcp::Ack> acks{}; // On their way, or lost.
        int64_t firstAck = 0;  // The place of the oldest of those.
    };

    Connection& Connect(const Transfer& transfer);
    void SendControl(Connection& connection, Kind kind, int64_t stampNs);
    void SendSyn(Connection& connection, int64_t nowNs);
    void Establish(Connection& connection, const PacketRun& answer, int64_t nowNs);
    int64_t ByteOf(const Connection& connection, int64_t segment) const;
    void Write(Connection& connection, int64_t nowNs);
    void Push(Connection& connection, int64_t nowNs);
    void Gather(Connection& connection, const PacketRun& run);
    void Flush(Connection& connection);
    void SendAcks(Connection& connection, size_t from);
    void ReceiveAcks(Connection& connection, const PacketRun& run, int64_t nowNs);
    bool Expire(Connection& connection, int64_t nowNs);
    void Cut(Connection& connection);
    void Arm(const Connection& connection, int64_t deadlineNs, int64_t nowNs);

    IpHost& m_host;
    const int m_segmentBytes;
    const double m_slowStartGain;
    const bool m_serverIsWired;
    Draws m_draws;
    std::vector<std::unique_ptr<Connection>> m_connections;
    std::map<std::pair<int, int>, Connection*> m_current;
    std::vector<Connection*> m_batched;
    std::vector<tcp::Segments> m_out;
    Alarms m_alarms;
};

} // namespace gradwave
