#include "ip.h"
#include "ip_tcp.h"
#include "ip_udp.h"
#include "stepper.h"

namespace gradwave::ip
{
namespace
{

class Bridge final : public Hosts
{
  public:
    Bridge(const NodeContainer& nodes, const Options& options)
        : m_directory(nodes),
          m_deadEnds(nodes.GetN(), -1),
          m_joinedNs(nodes.GetN())
    {
        for (int node = 0; node < m_directory.Size(); ++node)
        {
            WatchJoining(node);
        }
        if (options.tcp)
        {
            m_transport = std::make_unique<Tcp>(options, m_directory, m_ended);
        }
        else
        {
            m_transport = std::make_unique<Udp>(options, m_directory, m_ended);
        }
    }

    ~Bridge() override
    {
        Simulator::Destroy();
    }

    bool HasAddress(int node) const override
    {
        return !InterfacesOf(m_directory.NodeOf(node)).empty();
    }

    bool HasRoute(int src, int dst) const override
    {
        return m_directory.AddressFor(src, dst).has_value();
    }

    void WarmUp(int64_t durationNs) override
    {
        m_clock.Run(m_clock.NowNs() + durationNs);
    }

    int Start() override
    {
        m_directory.Index();
        KeepArpCachesFull();
        WatchRouting();
        m_clock.Zero();
        for (int node = 0; node < m_directory.Size(); ++node)
        {
            if (!m_transport->Listen(node))
            {
                return node;
            }
        }
        return -1;
    }

    void Send(int64_t message, int src, int dst, int64_t bytes) override
    {
        m_transport->Send(message, src, dst, bytes);
    }

    void Cancel(int64_t message, int src, int dst) override
    {
        m_transport->Cancel(message, src, dst);
    }

    int64_t Advance(int64_t untilNs) override
    {
        m_clock.Run(untilNs, m_ended);
        return std::ssize(m_ended) / 2;
    }

    void Read(int64_t* words) override
    {
        std::ranges::copy(m_ended, words);
        m_ended.clear();
    }

    int64_t NowNs() const override
    {
        return m_clock.NowNs();
    }

    int64_t ReceivedBytes() const override
    {
        return m_transport->receivedBytes;
    }

    int64_t LateDatagrams() const override
    {
        return m_transport->lateDatagrams;
    }

    int64_t DeadEnd(int dst) const override
    {
        return m_deadEnds[dst];
    }

    int64_t JoinedNs(int node) const override
    {
        return m_joinedNs[node];
    }

  private:
    // A station's first change of link is its association. ns-3 has `IsLinkUp` true even before that.
    void WatchJoining(int node)
    {
        for (uint32_t index = 0; index < m_directory.NodeOf(node)->GetNDevices(); ++index)
        {
            const auto onChange = [this, node, joined = std::make_shared<bool>()] {
                if (!std::exchange(*joined, true) && !m_interfaces.empty())
                {
                    m_joinedNs[node] = m_clock.NowNs();
                }
            };
            m_directory.NodeOf(node)->GetDevice(index)->AddLinkChangeCallback(Callback<void>(onChange));
        }
    }

    // ns-3 empties a device's ARP cache whenever its link changes.
    void KeepArpCachesFull()
    {
        m_interfaces = AllInterfaces();
        for (const Ptr<Ipv4Interface>& interface : m_interfaces)
        {
            const Callback<void> fill([this, &interface] { FillArpCache(interface, m_interfaces); });
            interface->GetDevice()->AddLinkChangeCallback(fill);
            fill();
        }
    }

    void WatchRouting()
    {
        using Reason = Ipv4L3Protocol::DropReason;
        const Callback<void, const Ipv4Header&, Ptr<const Packet>, Reason, Ptr<Ipv4>, uint32_t> onDrop(
            [this](const Ipv4Header& header, Ptr<const Packet>, Reason reason, Ptr<Ipv4>, uint32_t) {
                const int dst = m_directory.OwnerOf(header.GetDestination());
                const bool unrouted = reason == Reason::DROP_NO_ROUTE || reason == Reason::DROP_ROUTE_ERROR;
                if (unrouted && dst >= 0 && m_deadEnds[dst] < 0)
                {
                    m_deadEnds[dst] = Simulator::GetContext();
                }
            });
        const NodeContainer nodes = NodeContainer::GetGlobal();
        for (auto node = nodes.Begin(); node != nodes.End(); ++node)
        {
            if (const auto ip = (*node)->GetObject<Ipv4L3Protocol>())
            {
                ip->TraceConnectWithoutContext("Drop", onDrop);
            }
        }
    }

    simulator::Clock m_clock;
    Directory m_directory;
    std::vector<int64_t> m_ended;
    std::vector<int64_t> m_deadEnds;
    std::vector<int64_t> m_joinedNs;
    std::vector<Ptr<Ipv4Interface>> m_interfaces; // Empty during the warm-up.
    std::unique_ptr<Transport> m_transport;
};

} // namespace

Hosts*
Adopt(uintptr_t nodes, const Options& options)
{
    return new Bridge(*reinterpret_cast<const NodeContainer*>(nodes), options);
}

} // namespace gradwave::ip
