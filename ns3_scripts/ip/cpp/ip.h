// Messages through the sockets of a user's ns-3 nodes. cppyy parses this file, so it includes no ns-3 header.
#pragma once

#include "simulator.h"

#include <cstdint>

namespace gradwave::ip
{

struct Options
{
    bool tcp;
    int64_t packetBytes;
    double sendRateBps; // Of each node's datagrams; 0 for no limit.
    int64_t timeoutNs;
};

// Node 0 is the server. Times are nanoseconds from Start.
class Hosts
{
  public:
    // Deleting it destroys the simulator.
    virtual ~Hosts() = default;

    virtual bool HasAddress(int node) const = 0;
    // Whether the sender's own routing knows a first hop.
    virtual bool HasRoute(int src, int dst) const = 0;
    virtual void WarmUp(int64_t durationNs) = 0;
    // Fill the ARP caches, listen, and make now time 0. Returns a node whose port is taken, or -1.
    virtual int Start() = 0;

    virtual void Send(int64_t message, int src, int dst, int64_t bytes) = 0;
    // Withdraw what the socket has not taken yet.
    virtual void Cancel(int64_t message, int src, int dst) = 0;
    // Run to the end of the first instant in which messages end, or of `untilNs`. Returns how many ended.
    virtual int64_t Advance(int64_t untilNs) = 0;
    // For each of those, its number and whether it arrived.
    virtual void Read(int64_t* words) = 0;
    virtual int64_t NowNs() const = 0;

    // Of all messages, with the parts of those still under way.
    virtual int64_t ReceivedBytes() const = 0;
    // Datagrams that came after their message was given up.
    virtual int64_t LateDatagrams() const = 0;
    // The ns-3 id of the first node that could not route a packet to this one, or -1.
    virtual int64_t DeadEnd(int dst) const = 0;
    // When a link of the node first came up, if that was after time 0, or else 0.
    virtual int64_t JoinedNs(int node) const = 0;
};

constexpr int PORT = 47000;

// Takes an ns3::NodeContainer by address.
Hosts* Adopt(uintptr_t nodes, const Options& options);

} // namespace gradwave::ip
