// Messages over ns-3's TCP, in place of the host's own. Its segments go through the host as all other packets do.
#pragma once

#include "tcp_buffer.h"
#include "wifi_tcp_host.h"

#include "ns3/simulator.h"

#include <map>

namespace gradwave::wifi
{
using namespace ns3;

class Ns3Tcp final : public Transport
{
  public:
    // `serve` has the bridge do what the host wishes for.
    Ns3Tcp(IpHost& host, int nodes, std::function<void()> serve)
        : m_host(host),
          m_serve(std::move(serve))
    {
        for (int node = 0; node < nodes; ++node)
        {
            m_hosts.emplace_back(node,
                                 [this, node](Ptr<Packet> segment, const Ipv4Header&) { Emit(node, segment); });
        }
    }

    void Send(Transfer& transfer) override
    {
        m_answersHost = true;
        Connection& connection = Connect(transfer.src, transfer.dst, transfer.category);
        connection.forth.category = connection.back.category = transfer.category;
        connection.stream.Add(transfer);
        Write(connection.port);
        m_answersHost = false;
    }

    void Cancel(Transfer& transfer) override
    {
        Connection& connection = m_connections.at(m_ports.at({transfer.src, transfer.dst}));
        connection.stream.Cancel(transfer);
        Simulator::ScheduleNow(&Ns3Tcp::Write, this, connection.port);
    }

    void Receive(const PacketRun& run) override
    {
        if (Connection* connection = Find(run.owner); connection && run.to == connection->dst)
        {
            connection->stream.NoteArrival();
        }
        for (int64_t index = run.index; index < run.index + run.packets; ++index)
        {
            // Later, because the MAC is in the middle of receiving.
            Simulator::ScheduleNow(&Ns3Tcp::Deliver, this, index, run.from, run.to);
        }
    }

    void Lose(const PacketRun& run, bool byMac) override
    {
        for (int64_t index = run.index; index < run.index + run.packets; ++index)
        {
            m_segments.erase(index);
        }
        Connection* connection = Find(run.owner);
        if (byMac && connection && run.to == connection->dst && connection->stream.IsHopeless(run.packets))
        {
            Simulator::ScheduleNow(&Ns3Tcp::Cut, this, connection->port);
        }
    }

    Transfer* TransferOf(const PacketRun& run) override
    {
        const Connection* connection = Find(run.owner);
        return connection ? connection->stream.TransferOf(run) : nullptr;
    }

    void WriteHeader(const PacketRun& run, std::span<uint8_t> header) override
    {
        std::ranges::copy(m_segments.at(run.index).header.Bytes(header.size()), header.begin());
    }

  private:
    static constexpr uint8_t TCP = 6;

    struct Connection
    {
        uint16_t port; // At both ends, so that it names the connection in either direction.
        int src;
        int dst;
        Ptr<Socket> sender;
        simulator::SendBuffer buffer;
        MessageStream stream;
        PacketRun forth; // Addressed to the receiver.
        PacketRun back;
        Ptr<Socket> receiver; // Null until the handshake is over.
        bool open = false;
        bool synSent = false;
    };

    struct Segment
    {
        TcpBytes header;
        uint32_t payloadBytes;
    };

    void Conclude()
    {
        if (!m_answersHost)
        {
            m_host.Conclude();
            m_serve();
        }
    }

    void Deliver(int64_t index, int from, int to)
    {
        const auto [tcp, payloadBytes] = m_segments.extract(index).mapped();
        const Ptr<Packet> segment = Create<Packet>(payloadBytes);
        segment->AddHeader(tcp);
        const Connection* connection = Find(tcp.SourcePort());
        const Ptr<Socket> socket = !connection             ? nullptr
                                   : to == connection->src ? connection->sender
                                                           : connection->receiver;
        const Ipv4Header ip =
            IpHeader(Ipv4Address(SERVER_IP + from), Ipv4Address(SERVER_IP + to), TCP, segment->GetSize());
        m_hosts[to].Receive(segment, ip, tcp, socket);
    }

    Connection* Find(uint16_t port)
    {
        const auto found = m_connections.find(port);
        return found == m_connections.end() ? nullptr : &found->second;
    }

    Connection& Connect(int src, int dst, int category)
    {
        if (const auto known = m_ports.find({src, dst}); known != m_ports.end())
        {
            return m_connections.at(known->second);
        }
        Ptr<Socket> listener;
        Ptr<Socket> sender;
        for (int tries = 0; !sender; ++tries)
        {
            NS_ABORT_MSG_IF(tries > UINT16_MAX, "more TCP connections than there are ports");
            m_lastPort = m_lastPort == UINT16_MAX ? FIRST_PORT : m_lastPort + 1;
            const InetSocketAddress local(Ipv4Address::GetAny(), m_lastPort);
            if (Find(m_lastPort) || (listener = m_hosts[dst].NewSocket())->Bind(local) ||
                (sender = m_hosts[src].NewSocket())->Bind(local))
            {
                sender = nullptr;
            }
        }
        const uint16_t port = m_ports[{src, dst}] = m_lastPort;
        Connection opening{port,
                           src,
                           dst,
                           sender,
                           simulator::SendBuffer(sender),
                           MessageStream(m_host),
                           m_host.Address(Origin::TCP, src, dst),
                           m_host.Address(Origin::TCP, dst, src)};
        Connection& connection = m_connections.emplace(port, std::move(opening)).first->second;
        connection.forth.owner = connection.back.owner = port;
        connection.forth.category = category;
        Stagger(sender, port);
        const Callback<void, Ptr<Socket>> cut(
            [this, port](Ptr<Socket>) { Simulator::ScheduleNow(&Ns3Tcp::Cut, this, port); });
        listener->SetAcceptCallback(
            MakeNullCallback<bool, Ptr<Socket>, const Address&>(), [this, port](Ptr<Socket> receiver, const Address&) {
                if (Connection* accepted = Find(port))
                {
                    accepted->receiver = receiver;
                }
                receiver->SetRecvCallback([this, port](Ptr<Socket> socket) { Read(port, socket); });
            });
        listener->Listen();
        sender->SetConnectCallback(
            [this, port](Ptr<Socket>) {
                if (Connection* opened = Find(port))
                {
                    opened->open = true;
                    Write(port);
                }
            },
            cut);
        sender->TraceConnectWithoutContext("RTO", MakeCallback(&Ns3Tcp::OnTimerChange, this, port));
        sender->SetCloseCallbacks(cut, cut);
        sender->SetSendCallback([this, port](Ptr<Socket>, uint32_t) { Write(port); });
        sender->Connect(InetSocketAddress(Ipv4Address(SERVER_IP + dst), port));
        return connection;
    }

    // ns-3 has no trace of timeouts, but each one doubles the timer, up to a minute.
    void OnTimerChange(uint16_t port, Time before, Time now)
    {
        const Connection* connection = Find(port);
        if (connection && connection->open && now == Min(before * 2, Seconds(60)))
        {
            m_host.TimedOut(connection->src, connection->dst);
        }
    }

    void Write(uint16_t port)
    {
        Connection* connection = Find(port);
        if (!connection || !connection->open)
        {
            return;
        }
        if (const int64_t bytes = connection->stream.Write(connection->buffer.RoomBytes()))
        {
            connection->sender->Send(Create<Packet>(bytes));
        }
    }

    void Read(uint16_t port, Ptr<Socket> receiver)
    {
        Connection* connection = Find(port);
        while (const Ptr<Packet> packet = connection ? receiver->Recv() : nullptr)
        {
            connection->stream.ReceiveUpTo(connection->stream.Bytes().Received() + packet->GetSize());
        }
        Conclude();
    }

    void Emit(int node, Ptr<const Packet> segment)
    {
        TcpBytes tcp;
        segment->PeekHeader(tcp);
        Connection* connection = Find(tcp.SourcePort());
        if (!connection)
        {
            return; // The sockets of a connection that was cut go unheard.
        }
        PacketRun run = node == connection->src ? connection->forth : connection->back;
        run.headerBytes = IP_HEADER_BYTES + tcp.GetSerializedSize();
        run.bytes = run.packetBytes = segment->GetSize() - tcp.GetSerializedSize();
        run.index = m_emitted++;
        m_segments.emplace(run.index, Segment{tcp, static_cast<uint32_t>(run.bytes)});
        if (MessageStream& stream = connection->stream; run.bytes > 0)
        {
            // Sequence numbers start at 1, and wrap.
            const int64_t sent = stream.Bytes().Sent();
            run.offset = sent + static_cast<int32_t>(tcp.Sequence() - 1 - static_cast<uint32_t>(sent));
            stream.Transmit(run);
            if (stream.Bytes().Next())
            {
                Simulator::ScheduleNow(&Ns3Tcp::Write, this, connection->port);
            }
        }
        else
        {
            if (tcp.Flags() == TcpHeader::SYN && node == connection->src && std::exchange(connection->synSent, true))
            {
                m_host.TimedOut(connection->src, connection->dst);
            }
            m_host.Transmit(run);
        }
        Conclude();
    }

    // No two hosts' timers are in step. If they were, the SYNs of a crowd would collide again and again.
    static void Stagger(Ptr<Socket> sender, uint16_t port)
    {
        TimeValue timeout;
        sender->GetAttribute("ConnTimeout", timeout);
        sender->SetAttribute("ConnTimeout", TimeValue(timeout.Get() * (1 + Draws(0, port).Uniform() / 16)));
    }

    // Its messages are lost. The next one opens a new connection.
    void Cut(uint16_t port)
    {
        if (const auto entry = m_connections.extract(port))
        {
            m_ports.erase({entry.mapped().src, entry.mapped().dst});
            entry.mapped().stream.Cut();
            Conclude();
        }
    }

    static constexpr uint16_t FIRST_PORT = 10000;

    IpHost& m_host;
    std::function<void()> m_serve;
    bool m_answersHost = false;
    std::vector<TcpHost> m_hosts;
    std::map<std::pair<int, int>, uint16_t> m_ports;
    std::unordered_map<uint16_t, Connection> m_connections;
    std::unordered_map<int64_t, Segment> m_segments; // Those on their way, by the index of their run.
    uint16_t m_lastPort = FIRST_PORT - 1;
    int64_t m_emitted = 0;
};

} // namespace gradwave::wifi
