// What Python reads of the host: backlogs, books, routes and links.
#include "host_stack.h"

namespace gradwave
{

int64_t
HostStack::QueuePackets(int node) const
{
    int64_t packets = PacketsFor(m_nodes[node].unsentBytes, m_settings.packetBytes);
    for (const Port& port : m_nodes[node].ports)
    {
        packets += port.account.Backlog();
    }
    return packets;
}

Sending
HostStack::ReadSending(int node) const
{
    Sending sending;
    for (const Port& port : m_nodes[node].ports)
    {
        const Account& account = port.account;
        sending.attempts += port.counters.attempts;
        sending.failures += port.failures;
        sending.packets += account.books.offered.packets - account.Backlog() - account.books.fates[CANCELLED].packets;
        sending.waitedS += account.WaitedNs(NowNs()) * 1e-9;
    }
    return sending;
}

// What is queued is counted afresh, so that the books balancing is a real check.
CellBooks
HostStack::ReadBooks() const
{
    CellBooks all;
    PacketRuns waiting = m_mac->Unsettled();
    for (const Node& node : m_nodes)
    {
        std::ranges::transform(node.ports, all.nodes.emplace_back().begin(), [&](const Port& port) {
            if (port.queue)
            {
                port.queue->List(waiting);
            }
            return QueueBooks{port.account.books, port.counters};
        });
        if (node.out)
        {
            node.out->List(waiting);
            node.in->List(waiting);
        }
    }
    for (const auto& [endNs, pause] : m_pauses)
    {
        waiting.insert(waiting.end(), pause.runs.begin(), pause.runs.end());
    }
    for (const Flow& flow : m_flows)
    {
        const int64_t packets = std::max<int64_t>(1, flow.account.books.offered.packets);
        all.flows.push_back({flow.account.books, std::llround(flow.account.WaitedNs(NowNs()) / packets)});
    }
    for (const PacketRun& run : waiting)
    {
        if (!run.settled)
        {
            Add(all.nodes[run.src][run.category].books.fates[QUEUED], run);
        }
        if (run.origin == Origin::FLOW)
        {
            Add(all.flows[run.owner].books.fates[QUEUED], run);
        }
    }
    return all;
}

std::optional<LinkReading>
HostStack::ReadLink(int node, int other) const
{
    const Link* from = m_links.Find(other, node);
    const Link* to = m_links.Find(node, other);
    const Link::Reading last = std::ranges::max(
        from ? from->atReceiver : Link::Reading(), to ? to->atSender : Link::Reading(), {}, &Link::Reading::timeNs);
    if (last.timeNs < 0)
    {
        return std::nullopt;
    }
    return LinkReading{last.snrDb, last.rateBps, NowNs() - last.timeNs};
}

std::vector<LinkUse>
HostStack::ReadLinkUse(bool ever)
{
    return m_links.ReadUse(ever);
}

std::vector<Route>
HostStack::ReadRoutes() const
{
    return m_transfers.Routes(NowNs());
}

} // namespace gradwave
