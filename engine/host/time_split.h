// Where a message's time went, and the totals of that from which a run's notes find what held it up.
#pragma once

#include "frames.h"

#include <algorithm>

namespace gradwave
{

// The four parts sum to the time since the message was sent.
struct TimeSplit
{
    // `servedNs` is when the sender's queue last finished with a packet.
    TimeSplit(const Leg& leg, int64_t nowNs, int64_t servedNs)
    {
        int64_t leftNs = nowNs - leg.sentNs;
        const auto take = [&](int64_t wantedNs) {
            const int64_t takenNs = std::clamp<int64_t>(wantedNs, 0, leftNs);
            leftNs -= takenNs;
            return takenNs;
        };
        if (!leg.streamed)
        {
            // Its packets are together in the queue, so it has the MAC to itself from the first to the last.
            queueNs = take(std::min(leg.startNs, nowNs) - leg.sentNs);
            airNs = take(leg.airNs);
            contentionNs = leftNs;
            return;
        }
        // Its packets come a window at a time, with others' between them.
        const int64_t idleNs = leg.packets == 0 ? nowNs - std::min(leg.idleSinceNs, nowNs) : 0;
        const int64_t servingNs = leg.packets > 0 ? nowNs - std::max(leg.busySinceNs, servedNs) : 0;
        airNs = take(leg.airNs);
        transportNs = take(leg.transportNs + idleNs);
        contentionNs = take(leg.servedNs + servingNs - airNs);
        queueNs = leftNs;
    }

    int64_t queueNs = 0;
    int64_t contentionNs = 0;
    int64_t airNs = 0;
    int64_t transportNs = 0;
};

inline void
Tally(Route& route, const TimeSplit& split)
{
    ++route.messages;
    route.queueNs += split.queueNs;
    route.contentionNs += split.contentionNs;
    route.airNs += split.airNs;
    route.transportNs += split.transportNs;
}

} // namespace gradwave
