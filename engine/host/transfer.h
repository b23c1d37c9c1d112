// A message on its way to one receiver, or to several in one broadcast, and where its time goes.
#pragma once

#include "draws.h"
#include "packet_run.h"

#include <algorithm>
#include <vector>

namespace gradwave
{

// Of one node and access category.
struct QueueTimes
{
    int64_t departedNs = 0; // When the MAC was last done with what it was sending.
    int64_t servedNs = 0;   // When it last delivered or dropped a packet.
};

// The four parts sum to the time since the message was sent.
struct TimeSplit
{
    int64_t queueNs = 0;
    int64_t contentionNs = 0;
    int64_t airNs = 0;
    int64_t transportNs = 0;
};

struct Transfer
{
    struct Listener
    {
        int64_t heardBytes = 0;
        int64_t unsettled = 0; // Packets that it has heard, and that have no fate yet.
        Link* link = nullptr;
    };

    // Null for a node that the broadcast is not for.
    Listener* ListenerAt(int node)
    {
        const auto found = std::ranges::lower_bound(receivers, node);
        return found == receivers.end() || *found != node ? nullptr : &listeners[found - receivers.begin()];
    }

    bool IsEmpty() const
    {
        return packets == 0 && wired == 0;
    }

    // Packets come to, or leave, the radios' queues and the wires.
    void Move(int64_t toQueues, int64_t toWires, int64_t nowNs)
    {
        transportNs += streamed && IsEmpty() ? nowNs - std::min(idleSinceNs, nowNs) : 0;
        busySinceNs = packets == 0 ? nowNs : busySinceNs;
        idleSinceNs = nowNs;
        packets += toQueues;
        wired += toWires;
    }

    // The MAC has begun on it.
    void Begin(const QueueTimes& queue)
    {
        startNs = std::min(startNs, std::max(sentNs, queue.departedNs));
    }

    // Unless its packets are `interleaved` with others', it has the MAC to itself from the first to the last.
    TimeSplit Split(bool interleaved, int64_t nowNs) const
    {
        int64_t leftNs = nowNs - sentNs;
        const auto take = [&](int64_t wantedNs) {
            const int64_t takenNs = std::clamp<int64_t>(wantedNs, 0, leftNs);
            leftNs -= takenNs;
            return takenNs;
        };
        TimeSplit split;
        if (!interleaved && !streamed)
        {
            split.queueNs = take(std::min(startNs, nowNs) - sentNs);
            split.airNs = take(airNs);
            split.contentionNs = leftNs;
            return split;
        }
        const int64_t idleNs = streamed && IsEmpty() ? nowNs - std::min(idleSinceNs, nowNs) : 0;
        const int64_t servingNs = packets > 0 ? nowNs - std::max(busySinceNs, source->servedNs) : 0;
        split.airNs = take(airNs);
        split.transportNs = take(transportNs + idleNs);
        split.contentionNs = take(servedNs + servingNs - split.airNs);
        split.queueNs = leftNs;
        return split;
    }

    int64_t id;
    int src;
    int dst; // Or BROADCAST.
    int64_t bytes;
    Purpose purpose;
    int category;
    int64_t sentNs;
    const QueueTimes* source;
    bool streamed; // TCP makes its packets, and says when it ends.

    int64_t packets = 0;     // In a radio's queue or its MAC, with no fate yet.
    int64_t wired = 0;       // On the backhaul or a station's bus.
    int64_t unsentBytes = 0; // TCP has yet to make packets of these.
    int64_t arrivedBytes = 0;
    int64_t attempts = 0;
    bool stopped = false; // Its remaining packets are not wanted.
    bool ended = false;
    Status stoppedAs = Status::CANCELLED;
    std::vector<ByteRange> lostRanges;
    std::vector<int> receivers; // Of a broadcast, in rising order.
    std::vector<Listener> listeners;

    int64_t startNs = NEVER; // When it reached the head of the queue.
    int64_t airNs = 0;
    int64_t idleSinceNs = sentNs; // If it is empty, it has waited for TCP since. NEVER behind another message.
    int64_t busySinceNs = 0;      // If it has packets, it has had them since.
    int64_t transportNs = 0;      // The idle spells that have ended.
    int64_t servedNs = 0;         // The time that the MAC has spent on its packets.
    int64_t quietBeforeNs = 0;    // How long all of TCP had been quiet when it was sent.
};

} // namespace gradwave
