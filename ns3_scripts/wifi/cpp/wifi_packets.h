// What a packet looks like on the air. Its payload is zeros that ns-3 never stores.
#pragma once

#include "transport.h"

#include "ns3/ipv4-header.h"
#include "ns3/packet.h"
#include "ns3/qos-utils.h"
#include "ns3/socket.h"
#include "ns3/tcp-header.h"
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

// A TCP header that is kept as its bytes. Reading ns-3's own builds an object for each option.
class TcpBytes final : public Header
{
  public:
    std::span<uint8_t> Bytes(size_t count)
    {
        return {m_bytes.data(), count};
    }

    uint16_t SourcePort() const
    {
        return Number(0, 2);
    }

    uint32_t Sequence() const
    {
        return Number(4, 4);
    }

    uint8_t Flags() const
    {
        return Number(13, 1);
    }

    uint32_t GetSerializedSize() const override
    {
        return 4 * (Number(12, 1) >> 4);
    }

    void Serialize(Buffer::Iterator at) const override
    {
        at.Write(m_bytes.data(), GetSerializedSize());
    }

    uint32_t Deserialize(Buffer::Iterator at) override
    {
        at.Read(m_bytes.data(), FIXED_BYTES);
        at.Read(m_bytes.data() + FIXED_BYTES, GetSerializedSize() - FIXED_BYTES);
        return GetSerializedSize();
    }

    // To a packet's metadata, which a user's scenario may turn on, it is ns-3's header.
    TypeId GetInstanceTypeId() const override
    {
        return TcpHeader::GetTypeId();
    }

    void Print(std::ostream&) const override
    {
    }

  private:
    static constexpr uint32_t FIXED_BYTES = 20;

    uint32_t Number(int first, int count) const
    {
        uint32_t number = 0;
        for (int at = first; at < first + count; ++at)
        {
            number = number << 8 | m_bytes[at];
        }
        return number;
    }

    std::array<uint8_t, 60> m_bytes;
};

// The first packet of the run. A real program's headers are not known, so its packets are blank beyond IP's.
inline Ptr<Packet>
NewPacket(const PacketRun& run, Transport* tcp)
{
    constexpr uint8_t TCP = 6;
    constexpr uint8_t UDP = 17;
    constexpr uint8_t EXPERIMENTAL = 253;
    constexpr uint16_t DISCARD_PORT = 9;
    const bool opaque = run.origin == Origin::PROGRAM;
    const auto packet = Create<Packet>(opaque ? std::max(0, run.MsduBytes() - IP_HEADER_BYTES) : run.bytes);
    Prioritise(*packet, run.category);
    if (run.origin == Origin::TCP)
    {
        TcpBytes header;
        tcp->WriteHeader(run, header.Bytes(run.headerBytes - IP_HEADER_BYTES));
        packet->AddHeader(header);
    }
    else if (!opaque && run.headerBytes > 0)
    {
        UdpHeader udp;
        udp.SetSourcePort(DISCARD_PORT);
        udp.SetDestinationPort(DISCARD_PORT);
        packet->AddHeader(udp);
    }
    if (opaque || run.headerBytes > 0)
    {
        const uint8_t protocol = opaque ? EXPERIMENTAL : run.origin == Origin::TCP ? TCP : UDP;
        const Ipv4Address to = run.to == BROADCAST ? Ipv4Address::GetBroadcast() : Ipv4Address(SERVER_IP + run.to);
        packet->AddHeader(IpHeader(Ipv4Address(SERVER_IP + run.from), to, protocol, packet->GetSize()));
    }
    return packet;
}

} // namespace gradwave::wifi
