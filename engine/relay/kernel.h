// All that the relay asks of Linux. Elsewhere, and where Linux's headers are missing, OpenKernel throws.
#pragma once

#include "ip.h"
#include "record.h"

#include <functional>
#include <memory>

namespace gradwave
{

// The sockets of one node. They belong to the caller.
struct NodeSockets
{
    // Netlink sockets in the node's namespace, whose firewall sends all that leaves to the queues from 0 on. Where one
    // socket's buffer is too small for a burst, there are several, and TCP's segments are dealt out among them.
    std::vector<int> queues;
    int link; // A packet socket that is bound to the far end of its interface.

    GRADWAVE_RECORD(NodeSockets, queues, link)
};

class Kernel
{
  public:
    // It takes a number by which to free a packet, and its bytes.
    using Taker = std::function<void(uint64_t, ip::View)>;

    virtual ~Kernel() = default;

    // Sleeps until a node has sent something, `watched` can be read, or the time is up. Returns the nodes that have
    // sent, and -1 for `watched`.
    virtual std::vector<int> Wait(int64_t timeoutNs) = 0;
    // Copies all that the node has sent. Each packet still counts against its socket. False if some did not fit in
    // the sockets' buffers.
    virtual bool Take(int node, const Taker& take) = 0;
    // Frees packets that were taken.
    virtual void Release(int node, std::span<const uint64_t> numbers) = 0;
    // The node receives the packet. If `segmentBytes` is above zero, that is a batch of TCP segments of this size.
    virtual void Deliver(int node, ip::View packet, size_t segmentBytes) = 0;
};

// The calling thread is woken promptly for as long as the result lives.
std::unique_ptr<Kernel> OpenKernel(const std::vector<NodeSockets>& nodes, int watched);

} // namespace gradwave
