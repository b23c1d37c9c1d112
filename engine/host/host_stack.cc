// The way of a packet through the host.
#include "host_stack.h"

#include "fifo_queue.h"

namespace gradwave
{
namespace
{

bool
HasWires(const TrafficSettings& settings)
{
    return settings.backhaul || std::ranges::any_of(settings.stationCapsBps, [](double bps) { return bps > 0; });
}

} // namespace

HostStack::HostStack(const TrafficSettings& settings)
    : m_settings(settings),
      m_nodes(settings.accessPoints.size()),
      m_background(settings),
      m_transfers(settings.queue == QueueKind::AIRTIME || HasWires(settings)),
      m_pauseDraws(settings.seed, REPAIR_DRAWS)
{
    for (Node& node : m_nodes)
    {
        node.category = settings.category;
    }
    for (const auto wire : {&Node::out, &Node::in})
    {
        if (const auto& backhaul = settings.backhaul)
        {
            m_nodes[SERVER].*wire = NewWire(backhaul->rateBps, backhaul->latencyNs, true);
        }
        for (size_t worker = 1; worker <= settings.stationCapsBps.size(); ++worker)
        {
            const double capBps = settings.stationCapsBps[worker - 1];
            m_nodes[worker].*wire = capBps > 0 ? NewWire(capBps, 0, false) : nullptr;
        }
    }
    for (const FlowSettings& flow : settings.flows)
    {
        PacketRun packet = Address(Origin::FLOW, flow.src, flow.dst);
        packet.owner = std::ssize(m_flows);
        packet.category = flow.category;
        packet.packetBytes = flow.packetBytes;
        packet.blocks = flow.pattern == SATURATED;
        m_flows.push_back({packet});
    }
    if (settings.transport == TransportKind::TCP)
    {
        m_tcp = &m_linuxTcp.emplace(*this, settings);
    }
}

std::unique_ptr<Wire>
HostStack::NewWire(double rateBps, int64_t latencyNs, bool countsHeaders)
{
    if (m_settings.queue == QueueKind::FIFO)
    {
        return std::make_unique<Wire>(std::make_unique<FifoQueue>(), rateBps, latencyNs, countsHeaders);
    }
    auto queue = std::make_unique<FqCodel>(std::make_shared<FqCodel::Pool>(FqCodel::Pool{m_dropped}));
    queue->SetRound(2 * Wire::BatchBytes(rateBps));
    return std::make_unique<Wire>(std::move(queue), rateBps, latencyNs, countsHeaders);
}

void
HostStack::Attach(const MacView& mac)
{
    m_mac = &mac;
}

void
HostStack::Use(Transport& transport)
{
    m_tcp = &transport;
}

Transport*
HostStack::Tcp()
{
    return m_tcp;
}

int64_t
HostStack::NowNs() const
{
    return m_mac->NowNs();
}

// A saturated flow keeps enough packets under way to fill its wire and its MAC. Alone with a FIFO it needs only one.
void
HostStack::Start()
{
    m_nowNs = NowNs();
    for (Flow& flow : m_flows)
    {
        if (const PacketRun& packet = flow.packet; packet.blocks)
        {
            const Wire* wire = m_nodes[packet.from].out.get();
            const bool refilled = m_settings.queue == QueueKind::FIFO && !wire;
            if (refilled)
            {
                PortOf(packet).refilled.push_back(packet.owner);
            }
            const int64_t onWire = wire ? 1 + wire->FillingBytes() / packet.packetBytes : 0;
            flow.window = refilled ? 1 : 2 * m_mac->CapacityOf(packet.from).packets + onWire;
            OfferFlow(packet.owner, flow.window);
            Wake(packet.src, packet.category, false);
        }
    }
    Conclude();
}

// Every call that can change what is queued ends with this.
void
HostStack::Conclude()
{
    for (size_t at = 0; at < m_dropped.size(); ++at)
    {
        Drop(PacketRun(m_dropped[at]));
    }
    m_dropped.clear();
    m_hasOutcomes = m_transfers.HasOutcomes();
    m_timerNs = std::min({m_background.NextNs(),
                          m_wireAlarms.NextNs(),
                          m_tcp ? m_tcp->timerNs : NEVER,
                          m_pauses.empty() ? NEVER : m_pauses.begin()->first});
}

void
HostStack::RunTimer()
{
    m_nowNs = NowNs();
    if (m_background.NextNs() <= m_nowNs)
    {
        const auto [flow, packets] = m_background.Pop();
        OfferFlow(flow, packets);
        Wake(m_flows[flow].packet.src, m_flows[flow].packet.category, false);
    }
    else if (m_wireAlarms.NextNs() <= m_nowNs)
    {
        RunWire(m_wireAlarms.Pop());
    }
    else if (m_tcp && m_tcp->timerNs <= m_nowNs)
    {
        m_tcp->RunTimer();
    }
    else
    {
        Resume();
    }
    Conclude();
}

void
HostStack::SetCategory(int node, int category)
{
    m_nodes[node].category = category;
}

void
HostStack::Send(int64_t id, int src, const std::vector<int>& dsts, int64_t bytes, Purpose purpose, bool broadcast)
{
    m_nowNs = NowNs();
    Node& node = m_nodes[src];
    const QueueTimes* times = &node.ports[node.category].times;
    for (const int dst : broadcast ? std::vector{BROADCAST} : dsts)
    {
        Transfer& transfer =
            m_transfers.Add({id, src, dst, bytes, purpose, node.category, m_nowNs, times, m_tcp && !broadcast});
        if (transfer.streamed)
        {
            node.unsentBytes += transfer.unsentBytes = bytes;
            m_tcp->Send(transfer);
            continue;
        }
        if (broadcast)
        {
            transfer.receivers = dsts;
            std::ranges::sort(transfer.receivers);
            transfer.listeners.resize(dsts.size());
        }
        PacketRun run = Address(Origin::MESSAGE, src, dst);
        run.transfer = &transfer;
        run.category = node.category;
        run.packetBytes = m_settings.packetBytes;
        run.packets = std::max<int64_t>(1, PacketsFor(bytes, run.packetBytes));
        run.bytes = bytes;
        run.blocks = true;
        Offer(run);
    }
    Wake(src, node.category, false);
    Conclude();
}

void
HostStack::Inject(const IpPacket& packet)
{
    m_nowNs = NowNs();
    PacketRun run = Address(Origin::PROGRAM, packet.src, packet.dst);
    run.category = m_nodes[packet.src].category;
    run.bytes = run.packetBytes = packet.bytes - packet.headerBytes;
    run.headerBytes = packet.headerBytes;
    run.blocks = packet.blocks;
    run.owner = packet.flow;
    run.index = packet.id;
    run.offset = packet.id * run.bytes; // So that packets of one size and flow, numbered in a row, make one run.
    Offer(run);
    Wake(run.src, run.category, false);
    Conclude();
}

void
HostStack::Transmit(const PacketRun& run)
{
    m_nowNs = NowNs();
    if (run.transfer && !run.repairs)
    {
        const int64_t freshBytes = std::min(run.bytes, run.transfer->unsentBytes);
        run.transfer->unsentBytes -= freshBytes;
        m_nodes[run.from].unsentBytes -= freshBytes;
    }
    PortOf(run).counters.resentBytes += run.repairs ? run.bytes : 0;
    Offer(run);
    Wake(run.src, run.category, false);
}

void
HostStack::OfferFlow(int64_t index, int64_t packets)
{
    Flow& flow = m_flows[index];
    flow.packet.packets = packets;
    flow.packet.bytes = packets * flow.packet.packetBytes;
    flow.account.Offer(flow.packet, m_nowNs);
    flow.atSource += packets;
    Offer(flow.packet);
}

// The node that `src` hands a packet for `to`: its access point if it has one, and otherwise `to` itself.
int
HostStack::NextHop(int src, int to) const
{
    const int accessPoint = m_settings.accessPoints[src];
    return accessPoint < 0 || accessPoint == src ? to : accessPoint;
}

PacketRun
HostStack::Address(Origin origin, int from, int to)
{
    constexpr int UDP_HEADER_BYTES = 8;
    PacketRun run;
    run.origin = origin;
    run.from = from;
    run.to = to;
    run.headerBytes = m_settings.transport == TransportKind::RAW ? 0 : IP_HEADER_BYTES + UDP_HEADER_BYTES;
    return Routed(run, from);
}

// The run as it starts a hop from `src`.
PacketRun
HostStack::Routed(PacketRun run, int src)
{
    run.src = src;
    run.dst = NextHop(src, run.to);
    run.link = run.dst == BROADCAST ? nullptr : &m_links.Between(src, run.dst);
    run.repairs = 0;
    run.attempted = run.heard = run.settled = false;
    return run;
}

HostStack::Port&
HostStack::PortOf(const PacketRun& run)
{
    return m_nodes[run.src].ports[run.category];
}

// The run starts a hop. The first begins with its sender's wire.
void
HostStack::Offer(const PacketRun& run)
{
    PortOf(run).account.Offer(run, m_nowNs);
    if (run.origin == Origin::TCP)
    {
        m_transfers.CountTcp(run.packets, m_nowNs);
    }
    if (run.src == run.from && m_nodes[run.src].out)
    {
        return PutOnWire(run.src, true, run);
    }
    if (run.transfer)
    {
        run.transfer->Move(run.packets, 0, m_nowNs);
    }
    Enqueue(run, false);
}

void
HostStack::Enqueue(const PacketRun& run, bool first)
{
    Port& port = PortOf(run);
    if (!port.queue && m_settings.queue == QueueKind::FIFO)
    {
        port.queue = std::make_unique<FifoQueue>();
    }
    else if (!port.queue)
    {
        port.queue.reset(port.airtime = new AirtimeQueue(m_mac->CapacityOf(run.src), m_dropped));
    }
    port.airtime ? port.airtime->Enqueue(run, first, m_nowNs) : port.queue->Enqueue(run, first, m_nowNs);
}

void
HostStack::Wake(int node, int category, bool withdraws)
{
    m_woken.push_back({node, category, withdraws});
}

bool
HostStack::Dequeue(int node, int category, int64_t most, PacketRun& run)
{
    Port& port = m_nodes[node].ports[category];
    if (!port.queue)
    {
        return false;
    }
    m_nowNs = NowNs();
    bool taken = port.airtime ? port.airtime->Dequeue({most}, run, m_nowNs) : port.queue->Dequeue({most}, run, m_nowNs);
    if (!taken && !port.refilled.empty())
    {
        for (const int flow : port.refilled)
        {
            OfferFlow(flow, most); // A MAC that aggregates takes many at once.
        }
        taken = port.queue->Dequeue({most}, run, m_nowNs);
    }
    if (!m_dropped.empty())
    {
        Conclude();
    }
    return taken;
}

void
HostStack::PutOnWire(int node, bool out, const PacketRun& run)
{
    Wire& wire = out ? *m_nodes[node].out : *m_nodes[node].in;
    if (run.transfer)
    {
        run.transfer->Move(0, run.packets, m_nowNs);
    }
    PacketRun wired = run;
    wired.wired = true;
    wire.Enqueue(wired, m_nowNs);
    m_wireAlarms.Set(2 * node + out, wire.NextNs());
}

void
HostStack::RunWire(size_t number)
{
    const int node = number / 2;
    const bool out = number % 2;
    Wire& wire = out ? *m_nodes[node].out : *m_nodes[node].in;
    PacketRun run;
    while (wire.Send(run, m_nowNs))
    {
        if (out && node == SERVER)
        {
            Release(run);
        }
    }
    while (wire.Receive(run, m_nowNs))
    {
        if (out)
        {
            LeaveOutWire(run);
            continue;
        }
        if (run.transfer)
        {
            run.transfer->Move(0, -run.packets, m_nowNs);
        }
        Arrive(run);
    }
    if (m_tcp && !out)
    {
        m_tcp->EndBatch();
    }
    m_wireAlarms.Set(number, wire.NextNs());
}

void
HostStack::LeaveOutWire(PacketRun& run)
{
    if (Unwanted(run))
    {
        Book(run, CANCELLED, false);
        return m_transfers.FinishIfDone(*run.transfer, m_nowNs);
    }
    run.wired = false;
    run.blocks &= run.from != SERVER || !run.IsOrdered(); // The access point cannot hold the server's sockets back.
    if (run.transfer)
    {
        run.transfer->Move(run.packets, -run.packets, m_nowNs);
    }
    Enqueue(run, false);
    Wake(run.src, run.category, false);
}

void
HostStack::HandUp(const PacketRun& run)
{
    if (run.IsOrdered())
    {
        m_nowNs = NowNs();
        PacketRun onward = run;
        const bool ends = run.dst == run.to && !m_nodes[run.to].in;
        onward.transfer = run.origin == Origin::TCP && !ends ? m_tcp->TransferOf(run) : nullptr;
        Forward(onward);
        Conclude();
    }
}

void
HostStack::EndBatch()
{
    if (m_tcp)
    {
        m_tcp->EndBatch();
        Conclude();
    }
}

// Whether the access point that has got the run passes it on.
bool
HostStack::GoesFurther(const PacketRun& run) const
{
    if (run.dst == run.to || (run.transfer && run.transfer->stopped))
    {
        return false;
    }
    return run.to != BROADCAST || run.transfer->receivers.size() > (run.transfer->ListenerAt(run.dst) ? 1 : 0);
}

// The run has crossed a hop.
void
HostStack::Forward(PacketRun run)
{
    run.blocks = run.origin == Origin::MESSAGE;
    if (GoesFurther(run))
    {
        Offer(Routed(run, run.dst));
        Wake(run.dst, run.category, false);
    }
    else if (run.dst == run.to && run.to != BROADCAST && m_nodes[run.to].in)
    {
        run.settled = true;
        PutOnWire(run.to, false, run);
    }
    else
    {
        Arrive(run);
    }
}

void
HostStack::Arrive(const PacketRun& run)
{
    switch (run.origin)
    {
    case Origin::MESSAGE:
        run.transfer->arrivedBytes += run.dst == run.to ? run.bytes : 0;
        break;
    case Origin::FLOW:
        m_flows[run.owner].account.Settle(run, DELIVERED, m_nowNs);
        break;
    case Origin::TCP:
        m_tcp->Receive(run);
        break;
    case Origin::PROGRAM:
        Notify(run, PacketEvent::DELIVERED);
        break;
    }
    if (run.transfer)
    {
        m_transfers.FinishIfDone(*run.transfer, m_nowNs);
    }
}

// The run no longer counts against the socket that sent it.
void
HostStack::Release(const PacketRun& run)
{
    if (run.origin == Origin::TCP)
    {
        m_tcp->Release(run);
    }
    else if (run.origin == Origin::PROGRAM)
    {
        Notify(run, PacketEvent::RELEASED);
    }
}

void
HostStack::Notify(const PacketRun& run, PacketEvent::Kind kind)
{
    m_packetEvents.push_back({kind, run.index, run.packets, m_nowNs});
}

std::vector<PacketEvent>
HostStack::TakePacketEvents()
{
    return std::exchange(m_packetEvents, {});
}

std::vector<Outcome>
HostStack::TakeOutcomes()
{
    m_hasOutcomes = false;
    return m_transfers.TakeOutcomes();
}

} // namespace gradwave
