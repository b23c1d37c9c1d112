// Carries real programs' packets through a cell, in step with the clock.
#pragma once

#include "host_stack.h"
#include "kernel.h"
#include "lag.h"

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

namespace gradwave
{

struct RelaySettings
{
    std::vector<NodeSockets> sockets; // For the server and each worker.
    std::vector<uint32_t> addresses;
    int watched; // The relay returns when this can be read.
    int mtuBytes;
    int64_t mostLagNs;

    GRADWAVE_RECORD(RelaySettings, sockets, addresses, watched, mtuBytes, mostLagNs)
};

// The packets of one protocol from one port to another. Ports are 0 where the protocol has none.
struct ProgramFlow
{
    int src;
    int dst;
    int protocol;
    int srcPort;
    int dstPort;

    GRADWAVE_RECORD(ProgramFlow, src, dst, protocol, srcPort, dstPort)
};

// Of one flow, since the sample before. Bytes are the transport's payload.
struct FlowSample
{
    int64_t flow = 0;
    int64_t timeNs = 0;
    int64_t packetsOffered = 0;
    int64_t packetsDelivered = 0;
    int64_t packetsDropped = 0;
    int64_t bytesOffered = 0;
    int64_t bytesDelivered = 0;
    int64_t bytesDropped = 0;
    int64_t delayNs = 0; // Summed over the packets delivered.

    GRADWAVE_RECORD(FlowSample, flow, timeNs, packetsOffered, packetsDelivered, packetsDropped, bytesOffered,
                    bytesDelivered, bytesDropped, delayNs)
};

enum class Halt
{
    TIME,
    WATCHED,
    LAG,
    OVERFLOWED, // The kernel dropped packets before the relay could read them.
    BACKLOG
};

class Relay
{
  public:
    explicit Relay(const RelaySettings& settings);

    // The clock starts at the first call, with the cell at time 0.
    Halt Run(HostStack& host, Mac& mac, int64_t untilNs);
    // Ends the present sample of each flow that has one, and returns whether any has.
    bool Sample();

    int64_t nowNs = 0;
    LagMeter lag;
    std::vector<ProgramFlow> flows;
    std::vector<FlowSample> samples;
    std::map<uint32_t, int64_t> strays; // The packets for each address that is no node's.

  private:
    struct Packet
    {
        ip::Bytes bytes; // Empty once it is delivered or dropped.
        int64_t flow;
        int64_t sentNs;
        std::optional<uint64_t> number; // By which the kernel frees it. Of fragments, only the last has it.
        bool released = false;
    };

    int64_t ClockNs() const;
    void Take(HostStack& host, int node);
    void Inject(HostStack& host, int node, uint64_t number, ip::View packet);
    void Settle(HostStack& host);
    void Apply(const PacketEvent& event, Packet& packet);
    void Deliver();
    FlowSample& SampleOf(int64_t flow);

    const RelaySettings m_settings;
    const std::unique_ptr<Kernel> m_kernel;
    std::optional<std::chrono::steady_clock::time_point> m_start;
    int64_t m_steppedNs = 0; // The clock at the end of the last step.
    bool m_overflowed = false;
    std::unordered_map<uint32_t, int> m_nodeAt;
    std::map<std::array<int, 5>, int64_t> m_flowNumbers;
    std::map<int64_t, FlowSample> m_sampling;
    std::unordered_map<int64_t, Packet> m_packets;
    int64_t m_nextId = 0;
    std::map<int, std::vector<uint64_t>> m_touched; // The nodes that may have answered, and what each is to free.

    // Segments that are yet to be delivered, as one.
    struct
    {
        ip::Bytes bytes;
        size_t segmentBytes;
        int64_t flow;
        int64_t timeNs;
    } m_batch{};
};

} // namespace gradwave
