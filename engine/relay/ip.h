// What a network card does to IPv4 packets: it cuts those that are too long, and joins TCP segments on receipt.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <vector>

namespace gradwave::ip
{

using Bytes = std::vector<uint8_t>;
using View = std::span<const uint8_t>;

constexpr int TCP = 6;
constexpr int UDP = 17;
constexpr size_t LONGEST_BYTES = 65'535;

// Where fields start, in IP's header and then in TCP's.
constexpr size_t LENGTH_AT = 2, IDENTIFIER_AT = 4, FRAGMENT_AT = 6, PROTOCOL_AT = 9, CHECKSUM_AT = 10;
constexpr size_t DESTINATION_AT = 16;
constexpr size_t SEQUENCE_AT = 4, ACK_AT = 8, OFFSET_AT = 12, FLAGS_AT = 13, TCP_CHECKSUM_AT = 16, OPTIONS_AT = 20;
constexpr uint8_t PSH = 0x08, ACK = 0x10;
constexpr uint32_t MORE_FRAGMENTS = 0x2000, FRAGMENT_OFFSET = 0x1fff;

inline uint32_t
Read(View packet, size_t at, int bytes)
{
    uint32_t value = 0;
    for (const uint8_t byte : packet.subspan(at, bytes))
    {
        value = value << 8 | byte;
    }
    return value;
}

inline void
Write16(Bytes& packet, size_t at, size_t value)
{
    packet[at] = static_cast<uint8_t>(value >> 8);
    packet[at + 1] = static_cast<uint8_t>(value);
}

inline size_t
IpHeaderBytes(View packet)
{
    return 4 * (packet[0] & 15);
}

// A raw socket can send anything.
inline bool
IsValid(View packet)
{
    return packet.size() >= 20 && packet[0] >> 4 == 4 && IpHeaderBytes(packet) >= 20 &&
           IpHeaderBytes(packet) <= packet.size();
}

// Of TCP or UDP; 0 for a packet that has neither header.
inline size_t
TransportHeaderBytes(View packet)
{
    const View rest = packet.subspan(IpHeaderBytes(packet));
    const int protocol = Read(packet, FRAGMENT_AT, 2) & FRAGMENT_OFFSET ? 0 : packet[PROTOCOL_AT];
    const size_t bytes = protocol == UDP ? 8
                         : protocol == TCP && rest.size() >= OPTIONS_AT
                             ? std::max<size_t>(OPTIONS_AT, 4 * (rest[OFFSET_AT] >> 4))
                             : 0;
    return bytes <= rest.size() ? bytes : 0;
}

inline size_t
HeaderBytes(View packet)
{
    return IpHeaderBytes(packet) + TransportHeaderBytes(packet);
}

// The source's port and the destination's, as one number; 0 for a packet that has none.
inline uint32_t
Ports(View packet)
{
    return TransportHeaderBytes(packet) ? Read(packet, IpHeaderBytes(packet), 4) : 0;
}

// The places of one node's packets, with each TCP connection's in the order in which they were sent. Linux counts up
// the identifier with each segment of a connection, also when it sends one again. Other packets keep their order.
inline std::vector<size_t>
SendingOrder(const std::vector<Bytes>& packets)
{
    std::map<std::pair<uint32_t, uint32_t>, size_t> firstOfConnection;
    std::vector<std::pair<size_t, int16_t>> keys;
    for (const Bytes& packet : packets)
    {
        if (!IsValid(packet) || packet[PROTOCOL_AT] != TCP)
        {
            keys.emplace_back(keys.size(), 0);
            continue;
        }
        const std::pair connection(Read(packet, DESTINATION_AT, 4), Ports(packet));
        const size_t first = firstOfConnection.try_emplace(connection, keys.size()).first->second;
        keys.emplace_back(first, Read(packet, IDENTIFIER_AT, 2) - Read(packets[first], IDENTIFIER_AT, 2));
    }
    std::vector<size_t> places(packets.size());
    std::iota(places.begin(), places.end(), 0);
    std::stable_sort(places.begin(), places.end(), [&](size_t one, size_t other) { return keys[one] < keys[other]; });
    return places;
}

// Sets the length, and the header's checksum (RFC 1071).
inline void
Seal(Bytes& packet)
{
    Write16(packet, LENGTH_AT, packet.size());
    Write16(packet, CHECKSUM_AT, 0);
    uint32_t sum = 0;
    for (size_t at = 0; at < IpHeaderBytes(packet); at += 2)
    {
        sum += Read(packet, at, 2);
    }
    sum = (sum & 0xffff) + (sum >> 16);
    Write16(packet, CHECKSUM_AT, ~(sum + (sum >> 16)));
}

// The packet itself if it fits, and otherwise its fragments (RFC 791).
inline std::vector<Bytes>
Fragments(View packet, size_t mtuBytes)
{
    if (packet.size() <= mtuBytes)
    {
        std::vector<Bytes> whole;
        whole.emplace_back(packet.begin(), packet.end());
        return whole;
    }
    const View header = packet.first(IpHeaderBytes(packet)), payload = packet.subspan(header.size());
    const size_t step = (mtuBytes - header.size()) / 8 * 8;
    std::vector<Bytes> fragments;
    for (size_t at = 0; at < payload.size(); at += step)
    {
        const View part = payload.subspan(at, std::min(step, payload.size() - at));
        Bytes& fragment = fragments.emplace_back(header.begin(), header.end());
        fragment.insert(fragment.end(), part.begin(), part.end());
        Write16(fragment, FRAGMENT_AT, at / 8 | (at + step < payload.size() ? MORE_FRAGMENTS : 0));
        Seal(fragment);
    }
    return fragments;
}

// Receive offload, by the rules of Linux's tcp_gro_receive: appends the payload of `next` to `batch` if it continues
// it. The two are of one flow, and the first segment of `batch` had `segmentBytes` of payload. Seal the batch later.
inline bool
Join(Bytes& batch, size_t segmentBytes, View next)
{
    const size_t tcp = IpHeaderBytes(batch), headerBytes = HeaderBytes(batch);
    if (batch[PROTOCOL_AT] != TCP || headerBytes == tcp || IpHeaderBytes(next) != tcp ||
        HeaderBytes(next) != headerBytes)
    {
        return false;
    }
    const size_t heldBytes = batch.size() - headerBytes, addedBytes = next.size() - headerBytes;
    const bool fits = addedBytes > 0 && addedBytes <= segmentBytes && heldBytes % segmentBytes == 0 &&
                      batch.size() + addedBytes <= LONGEST_BYTES;
    const uint32_t end = static_cast<uint32_t>(Read(batch, tcp + SEQUENCE_AT, 4) + heldBytes);
    if (!fits || batch[tcp + FLAGS_AT] != ACK || (next[tcp + FLAGS_AT] & ~PSH) != ACK ||
        Read(next, tcp + SEQUENCE_AT, 4) != end || Read(next, tcp + ACK_AT, 4) != Read(batch, tcp + ACK_AT, 4) ||
        !std::equal(next.begin() + tcp + OPTIONS_AT, next.begin() + headerBytes, batch.begin() + tcp + OPTIONS_AT))
    {
        return false;
    }
    batch[tcp + FLAGS_AT] = next[tcp + FLAGS_AT];
    batch.insert(batch.end(), next.begin() + headerBytes, next.end());
    return true;
}

} // namespace gradwave::ip
