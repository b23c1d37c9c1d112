// ns-3's TCP for one node, with the layers below it left out. In one cell they decide nothing, and they are slow.
#pragma once

#include "wifi_packets.h"

#include "ns3/inet-socket-address.h"
#include "ns3/internet-stack-helper.h"
#include "ns3/ipv4-interface.h"
#include "ns3/ipv4-l3-protocol.h"
#include "ns3/ipv4-route.h"
#include "ns3/ipv4-static-routing-helper.h"
#include "ns3/tcp-l4-protocol.h"
#include "ns3/tcp-socket-base.h"
#include "ns3/virtual-net-device.h"

namespace gradwave::wifi
{
using namespace ns3;

class TcpHost
{
  public:
    // Given a segment, and the IP header that it would get.
    using Emit = std::function<void(Ptr<Packet>, const Ipv4Header&)>;

    // It is an ns-3 node of its own, so as to leave alone any stack that a user's scenario installed.
    TcpHost(int node, Emit emit)
    {
        const auto host = CreateObject<Node>();
        const auto device = CreateObject<VirtualNetDevice>();
        host->AddDevice(device);
        InternetStackHelper stack;
        stack.SetIpv6StackInstall(false);
        stack.SetRoutingHelper(Ipv4StaticRoutingHelper());
        stack.Install(host);
        const auto ip = host->GetObject<Ipv4L3Protocol>();
        const uint32_t interface = ip->AddInterface(device);
        ip->AddAddress(interface, {Ipv4Address(SERVER_IP + node), Ipv4Mask("/9")});
        ip->SetUp(interface);
        m_interface = ip->GetInterface(interface);
        m_tcp = host->GetObject<TcpL4Protocol>();
        m_tcp->SetDownTarget(
            [emit](Ptr<Packet> segment, Ipv4Address from, Ipv4Address to, uint8_t protocol, Ptr<Ipv4Route>) {
                emit(segment, IpHeader(from, to, protocol, segment->GetSize()));
            });
    }

    Ptr<Socket> NewSocket() const
    {
        return m_tcp->CreateSocket();
    }

    // `socket` is the one that the segment is for, or null to have it looked up.
    void Receive(Ptr<Packet> segment, const Ipv4Header& ip, const TcpBytes& tcp, Ptr<Socket> socket) const
    {
        const auto known = static_cast<TcpSocketBase*>(PeekPointer(socket));
        if (!known || !(known->*&Opened::m_endPoint))
        {
            m_tcp->Receive(segment, ip, m_interface);
        }
        else if (const uint32_t headerBytes = tcp.GetSerializedSize(); (known->*&Opened::IsValidTcpSegment)(
                     SequenceNumber32(tcp.Sequence()), headerBytes, segment->GetSize() - headerBytes))
        {
            (known->*&Opened::DoForwardUp)(segment,
                                           InetSocketAddress(ip.GetSource(), tcp.SourcePort()),
                                           InetSocketAddress(ip.GetDestination(), tcp.SourcePort()));
        }
    }

  private:
    struct Opened : TcpSocketBase
    {
        using TcpSocketBase::DoForwardUp;
        using TcpSocketBase::IsValidTcpSegment;
        using TcpSocketBase::m_endPoint;
    };

    Ptr<TcpL4Protocol> m_tcp;
    Ptr<Ipv4Interface> m_interface;
};

} // namespace gradwave::wifi
