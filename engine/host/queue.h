// A queueing discipline: where packets wait for a MAC or a wire, and in which order they leave.
#pragma once

#include "packet_run.h"

#include <algorithm>
#include <vector>

namespace gradwave
{

using PacketRuns = std::vector<PacketRun>;

// The most to take at once. One packet always fits.
struct Portion
{
    // How many from the front of the run fit. They have one size, so a short last packet comes alone.
    int64_t Of(const PacketRun& run) const
    {
        const bool shortTail = run.packets > 1 && run.bytes < run.packets * run.packetBytes;
        const int64_t count = std::min(packets, run.packets - shortTail);
        const int64_t eachBytes = run.MsduBytes() + overheadBytes;
        return count * eachBytes <= bytes ? count : std::max<int64_t>(1, bytes / eachBytes);
    }

    int64_t packets;
    int64_t bytes = INT64_MAX;
    int overheadBytes = 0; // What each packet takes beyond its size.
};

// Each is made with a list, to which it adds the packets that it drops.
class Queue
{
  public:
    virtual ~Queue() = default;

    // `first` puts the run ahead of the others of its flow.
    virtual void Enqueue(const PacketRun& run, bool first, int64_t nowNs) = 0;
    virtual bool Dequeue(const Portion& most, PacketRun& run, int64_t nowNs) = 0;
    // Moves a message's packets to `removed`, in order.
    virtual void Remove(const Transfer& transfer, PacketRuns& removed) = 0;
    virtual void List(PacketRuns& runs) const = 0;
};

} // namespace gradwave
