// Messages, and the runs of packets that they are cut into.
#pragma once

#include "cell.h"
#include "draws.h"
#include "packet_run.h"

#include <map>
#include <vector>

namespace gradwave
{

constexpr int NO_FLOW = -1;

struct Link;

// A message on its way to one receiver, or to several in one broadcast.
struct Leg
{
    struct Listener
    {
        int64_t heardBytes = 0;
        int64_t unsettled = 0; // Packets that it has heard, and that have no fate yet.
        Link* link = nullptr;
    };

    int64_t id;
    int src;
    int dst;
    int64_t bytes;
    int purpose;
    int category;
    int64_t sentNs;
    bool streamed = false; // A transport makes its packets, and says when it ends.
    int64_t packets = 0;   // In a queue or a MAC, with no fate yet.
    int64_t arrivedBytes = 0;
    int64_t startNs = NEVER; // When it reached the head of the queue.
    int64_t airNs = 0;
    int64_t attempts = 0;
    // These four split the time of a streamed leg.
    int64_t idleSinceNs = sentNs; // It has had no packets since, and waits for the transport. NEVER behind another leg.
    int64_t busySinceNs = 0;      // It has had packets since.
    int64_t transportNs = 0;      // The idle spells that have ended.
    int64_t servedNs = 0;         // The time that the MAC has spent on its packets.
    bool stopped = false;         // Its remaining packets are not wanted.
    bool ended = false;
    Status stoppedAs = Status::CANCELLED;
    std::vector<ByteRange> lostRanges;
    std::map<int, Listener> listeners; // Of a broadcast.
};

// A run of packets on one hop. All but the last have `packetBytes` of payload, and the last has the rest.
struct Frame
{
    Leg* leg = nullptr; // Null for a flow's packets, and for a transport's own.
    int flow = NO_FLOW;
    int src = 0; // The sender of this hop.
    int dst = 0; // The receiver of this hop, or BROADCAST. The traffic layer sets it.
    int to = 0;  // Where the packets end up, or BROADCAST.
    int category = BEST_EFFORT;
    int packetBytes = 0;
    int64_t packets = 1;
    int64_t offset = 0;
    int64_t bytes = 0; // Of all its packets together.
    int64_t token = 0; // Non-zero for packets that a transport made. It means what the transport likes.
    int64_t index = 0; // Of its first packet, for a transport that numbers packets of no bytes.
    int repairs = 0;
    int hearers = 0;
    bool attempted = false;
    bool settled = false;
    Link* link = nullptr; // The traffic layer's.

    // Cuts off its first `count` packets, fewer than it has, and returns them.
    Frame Split(int64_t count)
    {
        Frame head = *this;
        head.packets = count;
        head.bytes = count * packetBytes;
        packets -= count;
        index += count;
        offset += head.bytes;
        bytes -= head.bytes;
        return head;
    }
};

} // namespace gradwave
