// What Python reads of the traffic: backlogs, books, routes and links.
#include "traffic.h"

#include <algorithm>
#include <ranges>

namespace gradwave
{

int64_t*
Traffic::Books::Write(int64_t* words) const
{
    for (const auto unit : {&Count::packets, &Count::bytes})
    {
        *words++ = offered.*unit;
        for (const Count& count : fates)
        {
            *words++ = count.*unit;
        }
    }
    return words;
}

std::map<std::pair<int, int>, RouteTally>
Traffic::RoutesSoFar()
{
    auto routes = m_routes;
    for (const Leg& leg : m_legs | std::views::values | std::views::join)
    {
        if (!leg.ended && leg.dst != BROADCAST)
        {
            routes[{leg.src, leg.dst}].Add(SplitOf(leg));
        }
    }
    return routes;
}

int64_t
Traffic::Routes()
{
    return std::ssize(RoutesSoFar());
}

void
Traffic::ReadRoutes(double* values)
{
    for (const auto& [ends, tally] : RoutesSoFar())
    {
        *values++ = ends.first;
        *values++ = ends.second;
        values = tally.Write(values);
    }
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

void
Traffic::ReadSending(int node, double* values) const
{
    std::fill_n(values, 4, 0);
    for (const Queue& queue : m_queues[node])
    {
        values[0] += queue.attempts;
        values[1] += queue.failures;
        values[2] += queue.books.offered.packets - queue.backlog.packets - queue.books.fates[CANCELLED].packets;
        values[3] += queue.backlog.WaitedNs(NowNs()) * 1e-9;
    }
}

// What is queued is counted afresh, so that the books balancing is a real check.
void
Traffic::CountQueued()
{
    const auto count = [&](const Frame& run) {
        QueueOf(run.src, run.category).books.fates[QUEUED].Add(run);
        if (run.flow != NO_FLOW)
        {
            m_flows[run.flow].books.fates[QUEUED].Add(run);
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

void
Traffic::ReadBooks(int64_t* queueWords, int64_t* flowWords)
{
    CountQueued();
    for (const Queue& queue : m_queues | std::views::join)
    {
        queueWords = queue.books.Write(queueWords);
        *queueWords++ = queue.attempts;
    }
    for (const Flow& flow : m_flows)
    {
        flowWords = flow.books.Write(flowWords);
        *flowWords++ = std::llround(flow.backlog.WaitedNs(NowNs()) / std::max<int64_t>(1, flow.books.offered.packets));
    }
}

bool
Traffic::ReadLink(int node, int other, double* values) const
{
    const Link* from = m_links.Find(other, node);
    const Link* to = m_links.Find(node, other);
    const Link::Reading last = std::ranges::max(
        from ? from->atReceiver : Link::Reading(), to ? to->atSender : Link::Reading(), {}, &Link::Reading::timeNs);
    values[0] = last.snrDb;
    values[1] = last.rateBps;
    values[2] = NowNs() - last.timeNs;
    return last.timeNs >= 0;
}

int64_t
Traffic::LinksInUse(bool ever) const
{
    return m_links.InUse(ever);
}

void
Traffic::ReadLinkUse(bool ever, double* values)
{
    m_links.ReadUse(ever, values);
}

} // namespace gradwave
