#include "relay.h"

namespace gradwave
{
namespace
{

// The kernel answers a packet within the call that delivers it. So the cell is run in slices, and the answer enters
// it one slice after the delivery at most, even while the relay is catching up with the clock.
constexpr int64_t SLICE_NS = 25'000;
constexpr int64_t BUSY_SLEEP_NS = 150'000;
constexpr int64_t IDLE_SLEEP_NS = 1'000'000;
constexpr int64_t LONGEST_STEP_NS = 2'000'000;
constexpr size_t MOST_PACKETS = 500'000;
// Each freed packet lets its socket send another, and those must fit in the queue's buffer.
constexpr size_t FREED_AT_ONCE = 64;

} // namespace

Relay::Relay(const RelaySettings& settings)
    : m_settings(settings),
      m_kernel(OpenKernel(settings.sockets, settings.watched))
{
    for (int node = 0; node < std::ssize(settings.addresses); ++node)
    {
        m_nodeAt[settings.addresses[node]] = node;
    }
}

int64_t
Relay::ClockNs() const
{
    return std::chrono::nanoseconds(std::chrono::steady_clock::now() - *m_start).count();
}

Halt
Relay::Run(HostStack& host, Mac& mac, int64_t untilNs)
{
    m_start = m_start.value_or(std::chrono::steady_clock::now());
    while (true)
    {
        const int64_t fromNs = nowNs;
        const bool wasBusy = !m_packets.empty();
        const int64_t wakeNs = std::min(untilNs, nowNs + (wasBusy ? BUSY_SLEEP_NS : IDLE_SLEEP_NS));
        const std::vector<int> ready = m_kernel->Wait(std::max<int64_t>(0, wakeNs - ClockNs()));
        const int64_t clockNs = ClockNs();
        for (const int64_t toNs = std::min({clockNs, untilNs, nowNs + LONGEST_STEP_NS}); nowNs < toNs;)
        {
            nowNs = m_packets.empty() ? toNs : std::min(toNs, nowNs + SLICE_NS);
            mac.Run(nowNs);
            Settle(host);
        }
        // What the programs did by themselves waits until the cell has reached its time.
        const bool caughtUp = nowNs == clockNs;
        for (const int node : ready)
        {
            if (node >= 0 && caughtUp)
            {
                Take(host, node);
            }
        }
        const int64_t beganNs = std::exchange(m_steppedNs, ClockNs());
        lag.Add(m_steppedNs - beganNs, m_steppedNs - fromNs, wasBusy || !ready.empty());
        if (lag.FurthestBusyNs() > m_settings.mostLagNs)
        {
            return Halt::LAG;
        }
        if (m_overflowed || m_packets.size() > MOST_PACKETS)
        {
            return m_overflowed ? Halt::OVERFLOWED : Halt::BACKLOG;
        }
        if (caughtUp && !ready.empty() && ready.front() < 0)
        {
            return Halt::WATCHED;
        }
        if (nowNs >= untilNs)
        {
            return Halt::TIME;
        }
    }
}

void
Relay::Take(HostStack& host, int node)
{
    const auto inject = [&](uint64_t number, ip::View packet) { Inject(host, node, number, packet); };
    m_overflowed |= !m_kernel->Take(node, inject);
}

void
Relay::Inject(HostStack& host, int node, uint64_t number, ip::View packet)
{
    const uint32_t address = ip::IsValid(packet) ? ip::Read(packet, ip::DESTINATION_AT, 4) : 0;
    const auto receiver = m_nodeAt.find(address);
    if (receiver == m_nodeAt.end() || receiver->second == node)
    {
        ++strays[address];
        return m_kernel->Release(node, {&number, 1});
    }
    const uint32_t ports = ip::Ports(packet);
    const ProgramFlow flow{node, receiver->second, packet[ip::PROTOCOL_AT], int(ports >> 16), int(ports & 0xffff)};
    const auto [numbered, isNew] =
        m_flowNumbers.try_emplace({flow.src, flow.dst, flow.protocol, flow.srcPort, flow.dstPort}, flows.size());
    if (isNew)
    {
        flows.push_back(flow);
    }
    FlowSample& sample = SampleOf(numbered->second);
    for (ip::Bytes& bytes : ip::Fragments(packet, m_settings.mtuBytes))
    {
        const int sizeBytes = bytes.size(), headerBytes = ip::HeaderBytes(bytes);
        ++sample.packetsOffered;
        sample.bytesOffered += sizeBytes - headerBytes;
        host.Inject({m_nextId, flow.src, flow.dst, sizeBytes, headerBytes, sample.flow, false});
        m_packets[m_nextId++] = {std::move(bytes), sample.flow, nowNs};
    }
    m_packets[m_nextId - 1].number = number;
}

// Does what the cell has decided, and reads what the kernel makes of it.
void
Relay::Settle(HostStack& host)
{
    for (const PacketEvent& event : host.TakePacketEvents())
    {
        for (int64_t id = event.firstId; id < event.firstId + event.packets; ++id)
        {
            Packet& packet = m_packets.at(id);
            Apply(event, packet);
            if (packet.released && packet.bytes.empty())
            {
                m_packets.erase(id);
            }
        }
    }
    Deliver();
    for (const auto& [node, numbers] : std::exchange(m_touched, {}))
    {
        Take(host, node);
        for (size_t at = 0; at < numbers.size(); at += FREED_AT_ONCE)
        {
            m_kernel->Release(node, std::span(numbers).subspan(at, std::min(FREED_AT_ONCE, numbers.size() - at)));
            Take(host, node);
        }
    }
}

void
Relay::Apply(const PacketEvent& event, Packet& packet)
{
    if (event.kind == PacketEvent::RELEASED)
    {
        packet.released = true;
        if (packet.number)
        {
            m_touched[flows[packet.flow].src].push_back(*packet.number);
        }
        return;
    }
    const ip::Bytes bytes = std::exchange(packet.bytes, {});
    const size_t payloadBytes = bytes.size() - ip::HeaderBytes(bytes);
    FlowSample& sample = SampleOf(packet.flow);
    if (event.kind == PacketEvent::DROPPED)
    {
        ++sample.packetsDropped;
        sample.bytesDropped += payloadBytes;
        return;
    }
    ++sample.packetsDelivered;
    sample.bytesDelivered += payloadBytes;
    sample.delayNs += event.timeNs - packet.sentNs;
    const bool together = !m_batch.bytes.empty() && m_batch.flow == packet.flow && m_batch.timeNs == event.timeNs;
    if (!together || !ip::Join(m_batch.bytes, m_batch.segmentBytes, bytes))
    {
        Deliver();
        m_batch.bytes.assign(bytes.begin(), bytes.end());
        m_batch.segmentBytes = payloadBytes;
        m_batch.flow = packet.flow;
        m_batch.timeNs = event.timeNs;
    }
}

void
Relay::Deliver()
{
    if (ip::Bytes& bytes = m_batch.bytes; !bytes.empty())
    {
        const bool joined = bytes.size() > ip::HeaderBytes(bytes) + m_batch.segmentBytes;
        const int node = flows[m_batch.flow].dst;
        ip::Seal(bytes);
        m_kernel->Deliver(node, bytes, joined ? m_batch.segmentBytes : 0);
        m_touched[node];
        bytes.clear();
    }
}

FlowSample&
Relay::SampleOf(int64_t flow)
{
    return m_sampling.try_emplace(flow, FlowSample{.flow = flow}).first->second;
}

bool
Relay::Sample()
{
    const bool any = !m_sampling.empty();
    for (auto& [flow, sample] : std::exchange(m_sampling, {}))
    {
        sample.timeNs = nowNs;
        samples.push_back(sample);
    }
    return any;
}

} // namespace gradwave
