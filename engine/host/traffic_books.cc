// What Python reads of the traffic: backlogs, books, routes and links.
#include "traffic.h"

#include <algorithm>
#include <ranges>

namespace gradwave
{

std::vector<Route>
Traffic::ReadRoutes()
{
    auto tallies = m_routes;
    for (const auto& [id, legs] : m_legs)
    {
        for (const Leg& leg : legs)
        {
            if (!leg.ended && leg.dst != BROADCAST)
            {
                Tally(tallies[{leg.src, leg.dst}], SplitOf(leg));
            }
        }
    }
    std::vector<Route> routes;
    for (auto& [ends, route] : tallies)
    {
        std::tie(route.src, route.dst) = ends;
        routes.push_back(route);
    }
    return routes;
}

int64_t
Traffic::QueuePackets(int node) const
{
    int64_t packets = 0;
    for (const Queue& queue : m_queues[node])
    {
        packets += queue.backlog.packets;
    }
    return packets;
}

Sending
Traffic::ReadSending(int node) const
{
    Sending sending;
    for (const Queue& queue : m_queues[node])
    {
        sending.attempts += queue.counters.attempts;
        sending.failures += queue.failures;
        sending.packets += queue.books.offered.packets - queue.backlog.packets - queue.books.fates[CANCELLED].packets;
        sending.waitedS += queue.backlog.WaitedNs(NowNs()) * 1e-9;
    }
    return sending;
}

// What is queued is counted afresh, so that the books balancing is a real check.
void
Traffic::CountQueued()
{
    const auto count = [&](const Frame& run) {
        Add(QueueOf(run.src, run.category).books.fates[QUEUED], run);
        if (run.flow != NO_FLOW)
        {
            Add(m_flows[run.flow].books.fates[QUEUED], run);
        }
    };
    for (Flow& flow : m_flows)
    {
        flow.books.fates[QUEUED] = {};
    }
    for (Queue& queue : m_queues | std::views::join)
    {
        queue.books.fates[QUEUED] = {};
        std::ranges::for_each(queue.fifo, count);
    }
    std::ranges::for_each(Unsettled(), count);
}

CellBooks
Traffic::ReadBooks()
{
    CountQueued();
    CellBooks all;
    for (const auto& queues : m_queues)
    {
        std::ranges::transform(queues, all.nodes.emplace_back().begin(), [](const Queue& queue) {
            return QueueBooks{queue.books, queue.counters};
        });
    }
    for (const Flow& flow : m_flows)
    {
        const int64_t packets = std::max<int64_t>(1, flow.books.offered.packets);
        all.flows.push_back({flow.books, std::llround(flow.backlog.WaitedNs(NowNs()) / packets)});
    }
    return all;
}

std::optional<LinkReading>
Traffic::ReadLink(int node, int other) const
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
Traffic::ReadLinkUse(bool ever)
{
    return m_links.ReadUse(ever);
}

} // namespace gradwave
