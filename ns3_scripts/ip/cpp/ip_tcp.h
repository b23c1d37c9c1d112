// Messages over TCP. One connection carries all messages from one node to another, in order.
#pragma once

#include "byte_stream.h"
#include "ip_transport.h"
#include "tcp_buffer.h"

#include "ns3/tcp-socket-base.h"
#include "ns3/tcp-socket-factory.h"

#include <deque>

namespace gradwave::ip
{

// In slow start, Linux lets the window grow to twice what has been in flight (tcp_is_cwnd_limited). ns-3 stops when the
// data runs out, unless the last segment happens to fill the window, so that the next message takes another round trip.
inline void
FinishSlowStart(Ptr<Socket> socket)
{
    struct Opened : TcpSocketBase
    {
        using TcpSocketBase::m_tcb;
    };

    if (const auto tcp = DynamicCast<TcpSocketBase>(socket))
    {
        const auto onSegment = [state = PeekPointer(PeekPointer(tcp)->*&Opened::m_tcb),
                                mostBytes = std::make_shared<int64_t>()](auto&&...) {
            *mostBytes = std::max<int64_t>(*mostBytes, state->m_bytesInFlight.Get());
            if (state->m_cWnd < state->m_ssThresh)
            {
                state->m_isCwndLimited = state->m_cWnd.Get() < 2 * *mostBytes;
            }
        };
        tcp->TraceConnectWithoutContext(
            "Rx", Callback<void, Ptr<const Packet>, const TcpHeader&, Ptr<const TcpSocketBase>>(onSegment));
    }
}

class Tcp final : public Transport
{
  public:
    using Transport::Transport;

    bool Listen(int node) override
    {
        const Ptr<Socket> listener = Bound(node, TcpSocketFactory::GetTypeId(), PORT);
        if (!listener)
        {
            return false;
        }
        listener->SetAcceptCallback({}, MakeCallback(&Tcp::Accept, this));
        return listener->Listen() == 0;
    }

    void Send(int64_t message, int src, int dst, int64_t bytes) override
    {
        Connection*& current = m_current[{src, dst}];
        if (!current || current->cut)
        {
            current = &m_connections.emplace_back(Connection{src, dst});
            On(src, Time(), [this, opening = current] { Open(*opening); });
        }
        Connection& connection = *current;
        if (connection.stream.IsDelivered())
        {
            connection.progressed = Simulator::Now();
        }
        connection.stream.Add(message, bytes);
        On(src, Time(), [this, &connection] {
            Write(connection);
            Watch(connection);
        });
    }

    void Cancel(int64_t message, int src, int dst) override
    {
        Connection& connection = *m_current.at({src, dst});
        connection.stream.Cancel(message);
        On(src, Time(), [this, &connection] { Write(connection); });
    }

  private:
    struct Connection
    {
        int src;
        int dst;
        Ptr<Socket> sender;
        bool open = false;
        bool cut = false;
        bool watched = false;
        simulator::SendBuffer buffer;
        ByteStream<int64_t> stream;
        Time progressed;
    };

    void Open(Connection& connection)
    {
        const auto address = m_directory.AddressFor(connection.src, connection.dst);
        if (!address || !(connection.sender = Bound(connection.src, TcpSocketFactory::GetTypeId(), 0)))
        {
            return Cut(connection);
        }
        connection.buffer = simulator::SendBuffer(connection.sender);
        FinishSlowStart(connection.sender);
        Address local;
        connection.sender->GetSockName(local);
        m_opening[{connection.src, InetSocketAddress::ConvertFrom(local).GetPort()}] = &connection;
        const Callback<void, Ptr<Socket>> cut([this, &connection](Ptr<Socket>) { Cut(connection); });
        const auto opened = [this, &connection](Ptr<Socket>) {
            connection.open = true;
            Write(connection);
        };
        connection.sender->SetConnectCallback(opened, cut);
        connection.sender->SetCloseCallbacks(cut, cut);
        connection.sender->SetSendCallback([this, &connection](Ptr<Socket>, uint32_t) { Write(connection); });
        if (connection.sender->Connect(InetSocketAddress(*address, PORT)))
        {
            Cut(connection);
        }
    }

    void Accept(Ptr<Socket> receiver, const Address& from)
    {
        const auto peer = InetSocketAddress::ConvertFrom(from);
        if (const auto entry = m_opening.extract({m_directory.OwnerOf(peer.GetIpv4()), peer.GetPort()}))
        {
            receiver->SetRecvCallback([this, &connection = *entry.mapped()](Ptr<Socket> socket) {
                while (const Ptr<Packet> packet = socket->Recv())
                {
                    connection.stream.ReceiveUpTo(connection.stream.Received() + packet->GetSize(),
                                                  [this](int64_t message) { End(message, true); });
                    receivedBytes += packet->GetSize();
                    connection.progressed = Simulator::Now();
                }
            });
        }
    }

    void Write(Connection& connection)
    {
        // What becomes of the bytes in ns-3's socket is not seen, so they count as sent.
        ByteStream<int64_t>& stream = connection.stream;
        while (const int64_t bytes = connection.open && !connection.cut ? stream.Write(connection.buffer.RoomBytes()) : 0)
        {
            stream.SendUpTo(stream.Sent() + bytes);
            connection.sender->Send(Create<Packet>(bytes));
        }
    }

    // TCP itself would keep trying for many minutes.
    void Watch(Connection& connection)
    {
        if (connection.watched || connection.cut || connection.stream.IsDelivered())
        {
            return;
        }
        const Time left = connection.progressed + TimeStep(m_options.timeoutNs) - Simulator::Now();
        if (!left.IsStrictlyPositive())
        {
            return Cut(connection);
        }
        connection.watched = true;
        Simulator::Schedule(left, [this, &connection] {
            connection.watched = false;
            Watch(connection);
        });
    }

    // Its messages are lost. The next one opens a new connection.
    void Cut(Connection& connection)
    {
        connection.cut = true;
        connection.stream.Cut([this](int64_t message, int64_t) { End(message, false); });
    }

    std::deque<Connection> m_connections; // Never erased: ns-3's callbacks refer to them.
    std::map<std::pair<int, int>, Connection*> m_current;
    std::map<std::pair<int, uint16_t>, Connection*> m_opening; // By sender and port.
};

} // namespace gradwave::ip
