#include "traffic.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace gradwave
{
namespace
{

// A FIFO of more runs than this lets a flow's packet join that flow's last run, even from behind other packets.
// The runs then grow with the FIFO, and its memory only as the root of the backlog.
constexpr int64_t CROWDED_RUNS = 4096;

int64_t
PacketsFor(int64_t bytes, int packetBytes)
{
    return (bytes + packetBytes - 1) / packetBytes;
}

} // namespace

void
Traffic::Backlog::Change(int64_t change, int64_t nowNs)
{
    waitedNs = WaitedNs(nowNs);
    changedNs = nowNs;
    packets += change;
}

double
Traffic::Backlog::WaitedNs(int64_t nowNs) const
{
    return waitedNs + static_cast<double>(packets) * (nowNs - changedNs);
}

Traffic::Traffic(const TrafficSettings& settings)
    : m_settings(settings),
      m_background(settings),
      m_queues(settings.accessPoints.size()),
      m_categories(settings.accessPoints.size(), settings.category)
{
    for (const FlowSettings& flow : settings.flows)
    {
        const int index = m_flows.size();
        m_flows.push_back({Routed({.flow = index,
                                   .src = flow.src,
                                   .to = flow.dst,
                                   .category = flow.category,
                                   .packetBytes = flow.packetBytes})});
        if (flow.pattern == SATURATED)
        {
            QueueOf(flow.src, flow.category).saturated.push_back(index);
        }
    }
}

int
Traffic::Nodes() const
{
    return m_queues.size();
}

int
Traffic::NextHop(int src, int to) const
{
    const int accessPoint = m_settings.accessPoints[src];
    return accessPoint < 0 || accessPoint == src ? to : accessPoint;
}

Traffic::Queue&
Traffic::QueueOf(int node, int category)
{
    return m_queues[node][category];
}

Frame
Traffic::Routed(Frame run)
{
    run.dst = NextHop(run.src, run.to);
    run.link = run.dst == BROADCAST ? nullptr : &m_links.Between(run.src, run.dst);
    run.repairs = run.hearers = 0;
    run.attempted = run.settled = false;
    return run;
}

void
Traffic::Start()
{
    for (int flow = 0; flow < std::ssize(m_flows); ++flow)
    {
        if (const FlowSettings& own = m_settings.flows[flow]; own.pattern == SATURATED)
        {
            OfferFlow(flow, 1);
            Feed(own.src, own.category);
        }
    }
}

void
Traffic::SetCategory(int node, int category)
{
    m_categories[node] = category;
}

void
Traffic::Send(int64_t id, int src, const std::vector<int>& dsts, int64_t bytes, Purpose purpose, bool broadcast)
{
    const int category = m_categories[src];
    std::list<Leg>& legs = m_legs[id];
    for (int receiver : dsts)
    {
        if (!broadcast || legs.empty())
        {
            Leg& leg =
                legs.emplace_back(Leg{id, src, broadcast ? BROADCAST : receiver, bytes, purpose, category, NowNs()});
            leg.streamed = !broadcast && Stream(leg);
            if (!leg.streamed)
            {
                Offer(Routed({.leg = &leg,
                              .src = src,
                              .to = leg.dst,
                              .category = category,
                              .packetBytes = m_settings.packetBytes,
                              .packets = std::max<int64_t>(1, PacketsFor(bytes, m_settings.packetBytes)),
                              .bytes = bytes}),
                      false);
            }
        }
        if (broadcast)
        {
            legs.back().listeners[receiver] = {};
        }
    }
    Feed(src, category);
}

void
Traffic::Cancel(int64_t id)
{
    const auto found = m_legs.find(id);
    if (found == m_legs.end())
    {
        return;
    }
    // Backwards, so that withdrawing one leg does not hand the next to the MAC.
    for (auto leg = found->second.rbegin(); leg != found->second.rend(); ++leg)
    {
        if (!leg->ended && !leg->stopped)
        {
            leg->streamed ? CancelStream(*leg) : Stop(*leg, Status::CANCELLED);
        }
    }
}

void
Traffic::Arrive()
{
    const auto [flow, packets] = m_background.Pop();
    OfferFlow(flow, packets);
    Feed(m_flows[flow].packet.src, m_flows[flow].packet.category);
}

void
Traffic::OfferPacket(const Frame& run)
{
    Offer(Routed(run), false);
    Feed(run.src, run.category);
}

void
Traffic::EndStream(Leg& leg, Status status, int64_t unsentBytes)
{
    // What never became packets is booked as the packets that it would have been.
    const Frame unsent{.packets = PacketsFor(unsentBytes, m_settings.packetBytes), .bytes = unsentBytes};
    Books& books = QueueOf(leg.src, leg.category).books;
    Add(books.offered, unsent);
    Add(books.fates[CANCELLED], unsent);
    leg.ended = true;
    Report(leg, leg.dst, status);
    EndIfDone(leg);
}

Frame*&
Traffic::NewestOfFlow(const Frame& run)
{
    Flow& flow = m_flows[run.flow];
    return flow.newest[run.src != flow.packet.src];
}

void
Traffic::Offer(const Frame& run, bool first)
{
    Queue& queue = QueueOf(run.src, run.category);
    Add(queue.books.offered, run);
    queue.backlog.Change(run.packets, NowNs());
    if (Leg* leg = run.leg)
    {
        if (leg->streamed && leg->packets == 0)
        {
            leg->busySinceNs = NowNs();
            leg->transportNs += leg->busySinceNs - std::min(leg->idleSinceNs, leg->busySinceNs);
        }
        leg->packets += run.packets;
    }
    if (run.flow == NO_FLOW)
    {
        first ? queue.fifo.push_front(run) : queue.fifo.push_back(run);
        return;
    }
    Frame*& newest = NewestOfFlow(run);
    if (const int64_t runs = std::ssize(queue.fifo);
        newest && (newest == &queue.fifo.back() || (runs > CROWDED_RUNS && newest->packets < runs / 256)))
    {
        newest->packets += run.packets; // So one flow's backlog, of any length, takes no memory.
        newest->bytes += run.bytes;
    }
    else
    {
        newest = &queue.fifo.emplace_back(run);
    }
}

void
Traffic::OfferFlow(int index, int64_t packets)
{
    Flow& flow = m_flows[index];
    flow.packet.packets = packets;
    flow.packet.bytes = packets * flow.packet.packetBytes;
    Add(flow.books.offered, flow.packet);
    flow.atSource += packets;
    flow.backlog.Change(packets, NowNs());
    Offer(flow.packet, false);
}

bool
Traffic::Take(int node, int category, Frame& run, int64_t most)
{
    Queue& queue = QueueOf(node, category);
    if (queue.fifo.empty())
    {
        if (queue.saturated.empty())
        {
            return false;
        }
        for (int flow : queue.saturated)
        {
            OfferFlow(flow, most); // A MAC that aggregates takes many at once.
        }
    }
    Frame& front = queue.fifo.front();
    const bool shortTail = front.packets > 1 && front.bytes < front.packets * front.packetBytes;
    if (const int64_t count = std::min(most, front.packets - shortTail); count < front.packets)
    {
        run = front.Split(count);
        return true;
    }
    run = front;
    if (run.flow != NO_FLOW && NewestOfFlow(run) == &front)
    {
        NewestOfFlow(run) = nullptr;
    }
    queue.fifo.pop_front();
    return true;
}

void
Traffic::ForEachLink(const Frame& run, auto visit)
{
    if (run.link)
    {
        visit(m_links.Use(*run.link), nullptr);
        return;
    }
    for (auto& [receiver, listener] : run.leg->listeners)
    {
        if (receiver != run.src)
        {
            listener.link = listener.link ? listener.link : &m_links.Between(run.src, receiver);
            visit(m_links.Use(*listener.link), &listener);
        }
    }
}

void
Traffic::Attempted(Frame& run, double rateBps)
{
    Queue& queue = QueueOf(run.src, run.category);
    queue.counters.attempts += run.packets;
    queue.failures += run.attempted ? run.packets : 0;
    ForEachLink(run, [&](Link::Sums& sums, const Leg::Listener*) {
        sums[Link::ATTEMPTS] += run.packets;
        sums[Link::FAILURES] += run.attempted ? run.packets : 0;
        sums[Link::RATES] += rateBps > 0 ? run.packets : 0;
        sums[Link::RATE_BPS] += rateBps * run.packets;
    });
    run.attempted = true;
    if (Leg* leg = run.settled ? nullptr : run.leg)
    {
        leg->attempts += run.packets;
        leg->startNs = std::min(leg->startNs, std::max(leg->sentNs, queue.departedNs));
    }
}

void
Traffic::Departed(int node, int category)
{
    QueueOf(node, category).departedNs = NowNs();
}

void
Traffic::Measured(const Frame& run, int receiver, double snrDb, double rateBps)
{
    if (run.link || (!run.settled && run.leg->listeners.contains(receiver)))
    {
        Link& link = run.link ? *run.link : m_links.Between(run.src, receiver);
        link.atReceiver = {NowNs(), snrDb, rateBps};
        Link::Sums& sums = m_links.Use(link);
        sums[Link::SNRS] += 1;
        sums[Link::SNR_DB] += snrDb;
    }
}

void
Traffic::MeasuredAck(const Frame& run, double snrDb, double rateBps)
{
    run.link->atSender = {NowNs(), snrDb, rateBps};
}

void
Traffic::Heard(Frame& run, int receiver, int64_t airNs)
{
    if (run.settled)
    {
        return;
    }
    Leg* leg = run.leg;
    Leg::Listener* listener = nullptr;
    if (run.to == BROADCAST)
    {
        const auto found = leg->listeners.find(receiver);
        listener = found == leg->listeners.end() ? nullptr : &found->second;
    }
    if (run.dst == BROADCAST && !listener)
    {
        return;
    }
    Link::Sums& sums = m_links.Use(run.link ? *run.link : *listener->link);
    sums[Link::DELIVERED_BYTES] += run.bytes;
    sums[Link::AIR_NS] += airNs;
    if (run.hearers++ == 0 && leg)
    {
        leg->airNs += airNs;
    }
    if (listener)
    {
        listener->unsettled += run.packets;
        if ((listener->heardBytes += run.bytes) == leg->bytes)
        {
            Report(*leg, receiver, Status::DELIVERED);
        }
    }
    if (run.dst != BROADCAST)
    {
        Settle(run, DELIVERED);
    }
}

void
Traffic::Book(const Frame& run, Fate fate)
{
    Queue& queue = QueueOf(run.src, run.category);
    Add(queue.books.fates[fate], run);
    const int64_t nowNs = NowNs();
    queue.backlog.Change(-run.packets, nowNs);
    queue.failures += run.attempted && fate != DELIVERED && fate != UNHEARD ? run.packets : 0;
    const int64_t sinceNs = fate == CANCELLED ? nowNs : std::exchange(queue.servedNs, nowNs);
    if (Leg* leg = run.leg)
    {
        leg->packets -= run.packets;
        leg->servedNs += nowNs - std::max(sinceNs, leg->busySinceNs);
        leg->idleSinceNs = nowNs;
    }
}

// Returns whether any receiver missed the run.
bool
Traffic::CountFailures(const Frame& run, Fate fate)
{
    bool missed = false;
    if (run.attempted && fate != DELIVERED)
    {
        ForEachLink(run, [&](Link::Sums& sums, Leg::Listener* listener) {
            const int64_t heard = listener ? std::min(listener->unsettled, run.packets) : 0;
            if (heard)
            {
                listener->unsettled -= heard;
            }
            sums[Link::FAILURES] += run.packets - heard;
            missed |= heard < run.packets;
        });
    }
    return missed;
}

// Whether the access point that has got the run passes it on.
bool
Traffic::GoesFurther(const Frame& run) const
{
    if (run.dst == run.to || run.token || (run.leg && run.leg->stopped))
    {
        return false;
    }
    return run.to != BROADCAST || run.leg->listeners.size() > run.leg->listeners.count(run.dst);
}

void
Traffic::Settle(Frame& run, Fate fate)
{
    if (std::exchange(run.settled, true))
    {
        return; // It arrived, though its sender never learned so.
    }
    if (!CountFailures(run, fate) && fate == UNHEARD)
    {
        fate = DELIVERED;
    }
    Book(run, fate);
    const bool relayed = fate == DELIVERED && GoesFurther(run);
    if (run.flow != NO_FLOW)
    {
        SettleFlow(run, fate, relayed);
    }
    if (relayed)
    {
        Frame onward = run;
        onward.src = run.dst;
        Offer(Routed(onward), false);
        Feed(onward.src, onward.category);
    }
    else if (Leg* leg = run.leg)
    {
        if (fate == DELIVERED)
        {
            leg->arrivedBytes += run.dst == run.to ? run.bytes : 0;
        }
        else if (!leg->streamed && !leg->stopped && run.dst != BROADCAST)
        {
            Lose(run);
        }
        EndIfDone(*leg);
    }
}

void
Traffic::SettleFlow(const Frame& run, Fate fate, bool relayed)
{
    Flow& flow = m_flows[run.flow];
    if (!relayed)
    {
        Add(flow.books.fates[fate], run);
        flow.backlog.Change(-run.packets, NowNs());
    }
    if (run.src == flow.packet.src && (flow.atSource -= run.packets) == 0 &&
        m_settings.flows[run.flow].pattern == SATURATED)
    {
        OfferFlow(run.flow, 1); // So that it takes its turn in the FIFO before later messages.
    }
}

void
Traffic::Lose(const Frame& run)
{
    Leg& leg = *run.leg;
    if (m_settings.onLoss == DELIVER_PARTIAL && leg.purpose == UPDATE && leg.dst != BROADCAST)
    {
        leg.lostRanges.emplace_back(run.offset, run.offset + run.bytes);
    }
    else if (m_settings.onLoss != DROP && run.repairs < m_settings.repairLimit)
    {
        Frame again = Routed(run);
        again.repairs = run.repairs + 1;
        Offer(again, true);
    }
    else
    {
        Stop(leg, Status::LOST);
    }
}

void
Traffic::Stop(Leg& leg, Status status)
{
    leg.stopped = true;
    leg.stoppedAs = status;
    const int relay = NextHop(leg.src, leg.dst);
    Purge(leg, leg.src);
    if (relay != leg.dst)
    {
        Purge(leg, relay);
    }
    if (leg.packets > 0)
    {
        // It was in the MAC, and so has been contending even if it never got to send.
        leg.startNs = std::min(leg.startNs, std::max(leg.sentNs, QueueOf(leg.src, leg.category).departedNs));
        Withdraw(leg.src, leg.category);
    }
    if (leg.packets > 0 && relay != leg.dst)
    {
        Withdraw(relay, leg.category);
    }
    EndIfDone(leg);
}

// Cancels the leg's packets in one node's FIFO.
void
Traffic::Purge(Leg& leg, int node)
{
    std::deque<Frame>& fifo = QueueOf(node, leg.category).fifo;
    std::erase_if(fifo, [&](const Frame& run) {
        if (run.leg == &leg)
        {
            Book(run, CANCELLED);
        }
        return run.leg == &leg;
    });
    for (Frame& run : fifo) // The others have moved.
    {
        if (run.flow != NO_FLOW)
        {
            NewestOfFlow(run) = &run;
        }
    }
}

void
Traffic::EndIfDone(Leg& leg)
{
    if (leg.packets > 0 || (leg.streamed && !leg.ended))
    {
        return;
    }
    if (!std::exchange(leg.ended, true))
    {
        const Status failure = leg.stopped ? leg.stoppedAs : Status::LOST;
        if (leg.dst != BROADCAST)
        {
            const bool partial = !leg.stopped && leg.arrivedBytes > 0;
            Report(leg,
                   leg.dst,
                   leg.arrivedBytes == leg.bytes ? Status::DELIVERED
                   : partial                     ? Status::PARTIAL
                                                 : failure);
        }
        for (const auto& [receiver, listener] : leg.listeners)
        {
            if (listener.heardBytes < leg.bytes)
            {
                Report(leg, receiver, failure);
            }
        }
    }
    m_finished.push_back(leg.id);
}

void
Traffic::Report(const Leg& leg, int dst, Status status)
{
    const TimeSplit split = SplitOf(leg);
    Route& route = m_routes[{leg.src, dst}];
    Tally(route, split);
    route.arrived += status == Status::DELIVERED || status == Status::PARTIAL;
    route.lost += status == Status::LOST;
    m_outcomes.push_back({.id = leg.id,
                          .dst = dst,
                          .timeNs = NowNs(),
                          .status = status,
                          .attempts = leg.attempts,
                          .queueNs = split.queueNs,
                          .contentionNs = split.contentionNs,
                          .airNs = split.airNs,
                          .transportNs = split.transportNs,
                          .lostRanges = status == Status::PARTIAL ? leg.lostRanges : std::vector<ByteRange>()});
}

TimeSplit
Traffic::SplitOf(const Leg& leg)
{
    return {leg, NowNs(), QueueOf(leg.src, leg.category).servedNs};
}

void
Traffic::TimedOut(int src, int dst)
{
    ++m_routes[{src, dst}].timeouts;
}

void
Traffic::Sweep()
{
    const auto isDone = [](const Leg& leg) { return leg.ended && leg.packets == 0; };
    for (int64_t id : m_finished)
    {
        // From the back, where a message to many receivers is still unfinished.
        if (auto found = m_legs.find(id);
            found != m_legs.end() && std::all_of(found->second.rbegin(), found->second.rend(), isDone))
        {
            m_legs.erase(found);
        }
    }
    m_finished.clear();
}

std::vector<Outcome>
Traffic::TakeOutcomes()
{
    if (!m_outcomes.empty())
    {
        Sweep();
    }
    return std::exchange(m_outcomes, {});
}

} // namespace gradwave
