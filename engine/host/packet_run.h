// What the host and a MAC hand each other: packets of one size and one history, counted and never stored one by one.
#pragma once

#include "cell.h"

namespace gradwave
{

constexpr int BROADCAST = -1;

inline int64_t
PacketsFor(int64_t bytes, int packetBytes)
{
    return (bytes + packetBytes - 1) / packetBytes;
}

// Who made a packet.
enum class Origin : uint8_t
{
    MESSAGE, // A message that is cut into datagrams.
    FLOW,    // Background traffic.
    TCP,
    PROGRAM // A real program.
};

struct Link;
struct Transfer;

// A run of packets on one hop. All but the last have `packetBytes` of payload, and the last has the rest.
struct PacketRun
{
    // Cuts off its first `count` packets, fewer than it has, and returns them.
    PacketRun Split(int64_t count)
    {
        PacketRun head = *this;
        head.packets = count;
        head.bytes = count * packetBytes;
        packets -= count;
        index += count;
        offset += head.bytes;
        bytes -= head.bytes;
        return head;
    }

    // Adds the packets of `next` if they continue this run, and returns whether they did.
    bool Append(const PacketRun& next)
    {
        const bool alike = origin == next.origin && owner == next.owner && transfer == next.transfer &&
                           stamp == next.stamp && repairs == next.repairs && headerBytes == next.headerBytes &&
                           packetBytes == next.packetBytes && kind == next.kind && from == next.from &&
                           to == next.to && bytes == packets * packetBytes;
        if (!alike || (origin != Origin::FLOW && (index + packets != next.index || offset + bytes != next.offset)))
        {
            return false;
        }
        packets += next.packets;
        bytes += next.bytes;
        return true;
    }

    // The size of its first packet as the MAC gets it, without the LLC header.
    int MsduBytes() const
    {
        return headerBytes + static_cast<int>(packets > 1 ? packetBytes : bytes);
    }

    // Whether the host waits for its packets to be handed up in order. Datagrams go on as soon as they are heard.
    bool IsOrdered() const
    {
        return origin == Origin::TCP || origin == Origin::PROGRAM;
    }

    // Of all its packets, with their headers.
    int64_t SizeBytes() const
    {
        return bytes + packets * headerBytes;
    }

    int src = 0; // The sender of this hop.
    int dst = 0; // The receiver of this hop, or BROADCAST.
    int category = BEST_EFFORT;
    int headerBytes = 0; // Of IP and the transport, in each packet.
    int packetBytes = 0;
    int64_t packets = 1;
    int64_t bytes = 0;    // The payload of all its packets together.
    bool settled = false; // It has a fate in the counters, even if its sender has yet to learn so.

    // The rest is the host's own. A MAC only copies it.
    bool attempted = false;
    bool heard = false;
    bool blocks = false; // Its sender waits for room, so no queue drops it.
    bool wired = false;  // It is on the backhaul or a station's bus.
    Origin origin = Origin::MESSAGE;
    uint8_t kind = 0; // TCP's.
    int to = 0;   // Where the packets end up, or BROADCAST.
    int from = 0; // Where they started.
    int repairs = 0;
    int64_t owner = 0;  // The flow, or the TCP connection.
    int64_t index = 0;  // The number of its first packet.
    int64_t offset = 0; // Of its first byte, in the message or the stream.
    int64_t stamp = 0;  // When TCP sent it.
    Transfer* transfer = nullptr;
    Link* link = nullptr;
};

} // namespace gradwave
