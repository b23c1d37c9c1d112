// Where a message's time went, and the totals of that from which a run's notes find what held it up.
#pragma once

#include "frames.h"

#include <algorithm>
#include <array>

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

// Of the messages from one node to another. The fields are those of `Route` in harness/networks/wifi/diagnosis.py.
struct RouteTally
{
    void Add(const TimeSplit& split)
    {
        ++messages;
        queueNs += split.queueNs;
        contentionNs += split.contentionNs;
        airNs += split.airNs;
        transportNs += split.transportNs;
    }

    double* Write(double* values) const
    {
        const double seconds[] = {queueNs * 1e-9, contentionNs * 1e-9, airNs * 1e-9, transportNs * 1e-9};
        return std::ranges::copy(seconds, std::ranges::copy(std::array{messages, arrived, lost, timeouts}, values).out)
            .out;
    }

    int64_t messages = 0;
    int64_t arrived = 0;
    int64_t lost = 0;
    int64_t timeouts = 0; // TCP's.
    double queueNs = 0;
    double contentionNs = 0;
    double airNs = 0;
    double transportNs = 0;
};

} // namespace gradwave
