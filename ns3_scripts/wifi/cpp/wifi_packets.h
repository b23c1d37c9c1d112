// What a packet looks like on the air. Its payload is zeros that ns-3 never stores.
#pragma once

#include "traffic.h"

#include "ns3/ipv4-header.h"
#include "ns3/packet.h"
#include "ns3/qos-utils.h"
#include "ns3/socket.h"
#include "ns3/udp-header.h"
#include "ns3/wifi-mpdu.h"

namespace gradwave::wifi
{
using namespace ns3;

constexpr uint16_t RAW_PROTOCOL = 0x88B5; // The EtherType that IEEE keeps for experiments.
constexpr uint16_t IPV4_PROTOCOL = 0x0800;
constexpr uint32_t SERVER_IP = 0x0A800001; // 10.128.0.1; the workers follow.
constexpr AcIndex ACS[CATEGORIES] = {AC_BK, AC_BE, AC_VI, AC_VO};

// The MAC reads a packet's category from its priority.
inline void
Prioritise(Packet& packet, int category)
{
    if (category != BEST_EFFORT)
    {
        SocketPriorityTag tag;
        tag.SetPriority(wifiAcList.at(ACS[category]).GetLowTid());
        packet.AddPacketTag(tag);
    }
}

inline bool
IsAmsdu(const WifiMpdu& mpdu)
{
    return mpdu.GetHeader().IsQosData() && mpdu.GetHeader().IsQosAmsdu();
}

// An A-MSDU keeps the packets that it was made of, and so their uids.
void
ForEachPacket(const WifiMpdu& mpdu, auto visit)
{
    if (!IsAmsdu(mpdu))
    {
        return visit(*mpdu.GetPacket());
    }
    for (const auto& [packet, header] : mpdu)
    {
        visit(*packet);
    }
}

inline uint64_t
FirstUid(const WifiMpdu& mpdu)
{
    return (IsAmsdu(mpdu) ? mpdu.begin()->first : mpdu.GetPacket())->GetUid();
}

inline Ipv4Header
IpHeader(Ipv4Address from, Ipv4Address to, uint8_t protocol, uint16_t payloadBytes)
{
    Ipv4Header ip;
    ip.SetSource(from);
    ip.SetDestination(to);
    ip.SetProtocol(protocol);
    ip.SetTtl(64);
    ip.SetPayloadSize(payloadBytes);
    return ip;
}

// UDP keeps no state, so its headers are all that the network sees of it.
inline Ptr<Packet>
NewPacket(const Frame& frame, bool overUdp)
{
    constexpr uint8_t UDP = 17;
    constexpr uint16_t DISCARD_PORT = 9;
    const auto packet = Create<Packet>(frame.bytes);
    if (overUdp)
    {
        UdpHeader udp;
        udp.SetSourcePort(DISCARD_PORT);
        udp.SetDestinationPort(DISCARD_PORT);
        packet->AddHeader(udp);
        const Ipv4Address to = frame.to == BROADCAST ? Ipv4Address::GetBroadcast() : Ipv4Address(SERVER_IP + frame.to);
        packet->AddHeader(IpHeader(Ipv4Address(SERVER_IP + frame.src), to, UDP, packet->GetSize()));
    }
    return packet;
}

} // namespace gradwave::wifi
