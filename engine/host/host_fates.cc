// What becomes of a packet, and of its message.
#include "host_stack.h"

namespace gradwave
{

void
HostStack::ForEachLink(const PacketRun& run, auto visit)
{
    if (run.link)
    {
        return visit(m_links.Use(*run.link), nullptr);
    }
    for (size_t at = 0; at < run.transfer->receivers.size(); ++at)
    {
        if (const int receiver = run.transfer->receivers[at]; receiver != run.src)
        {
            Transfer::Listener& listener = run.transfer->listeners[at];
            listener.link = listener.link ? listener.link : &m_links.Between(run.src, receiver);
            visit(m_links.Use(*listener.link), &listener);
        }
    }
}

// The link's failures follow from these calls: an attempt has failed if another follows it, or a drop.
void
HostStack::Attempted(PacketRun& run, double rateBps)
{
    Port& port = PortOf(run);
    port.counters.attempts += run.packets;
    port.failures += run.attempted ? run.packets : 0;
    ForEachLink(run, [&](Link::Sums& sums, const Transfer::Listener*) {
        sums[Link::ATTEMPTS] += run.packets;
        sums[Link::FAILURES] += run.attempted ? run.packets : 0;
        sums[Link::RATES] += rateBps > 0 ? run.packets : 0;
        sums[Link::RATE_BPS] += rateBps * run.packets;
    });
    run.attempted = true;
    if (Transfer* transfer = run.settled ? nullptr : run.transfer)
    {
        transfer->attempts += run.packets;
        transfer->Begin(port.times);
    }
    if (port.airtime && rateBps > 0)
    {
        port.airtime->SetRate(run.dst, rateBps);
    }
}

void
HostStack::UsedAirtime(int src, int dst, int category, int64_t airNs)
{
    if (AirtimeQueue* sending = m_nodes[src].ports[category].airtime)
    {
        sending->ChargeSending(dst, airNs);
        if (AirtimeQueue* receiving = dst == BROADCAST ? nullptr : m_nodes[dst].ports[category].airtime)
        {
            receiving->ChargeReceiving(src, airNs, NowNs());
        }
    }
}

void
HostStack::Departed(int node, int category)
{
    m_nodes[node].ports[category].times.departedNs = NowNs();
}

void
HostStack::Measured(const PacketRun& run, int receiver, double snrDb, double rateBps)
{
    if (run.link || (!run.settled && run.transfer->ListenerAt(receiver)))
    {
        Link& link = run.link ? *run.link : m_links.Between(run.src, receiver);
        link.atReceiver = {NowNs(), snrDb, rateBps};
        Link::Sums& sums = m_links.Use(link);
        sums[Link::SNRS] += 1;
        sums[Link::SNR_DB] += snrDb;
    }
}

void
HostStack::MeasuredAck(const PacketRun& run, double snrDb, double rateBps)
{
    run.link->atSender = {NowNs(), snrDb, rateBps};
}

bool
HostStack::Unwanted(const PacketRun& run) const
{
    return !run.settled && run.origin == Origin::MESSAGE && run.transfer->stopped;
}

std::span<const int>
HostStack::Listeners(const PacketRun& run) const
{
    return run.transfer->receivers;
}

void
HostStack::Heard(PacketRun& run, int receiver, int64_t airNs)
{
    if (run.settled)
    {
        return;
    }
    Transfer* transfer = run.transfer;
    Transfer::Listener* listener = run.to == BROADCAST ? transfer->ListenerAt(receiver) : nullptr;
    if (run.dst == BROADCAST && !listener)
    {
        return;
    }
    m_nowNs = NowNs();
    Link::Sums& sums = m_links.Use(run.link ? *run.link : *listener->link);
    sums[Link::DELIVERED_BYTES] += run.bytes;
    sums[Link::AIR_NS] += airNs;
    if (!std::exchange(run.heard, true) && transfer)
    {
        transfer->airNs += airNs;
    }
    if (listener)
    {
        listener->unsettled += run.packets;
        if ((listener->heardBytes += run.bytes) == transfer->bytes)
        {
            m_transfers.Report(*transfer, receiver, Status::DELIVERED, m_nowNs);
        }
    }
    if (run.dst != BROADCAST)
    {
        Settle(run, DELIVERED);
    }
    Conclude();
}

void
HostStack::Completed(PacketRun& run, Fate fate)
{
    m_nowNs = NowNs();
    if (AirtimeQueue* airtime = PortOf(run).airtime)
    {
        airtime->Complete(run, fate == RETRY_LIMIT || fate == QUEUE_DROP, m_nowNs);
    }
    if (!run.settled) // Otherwise it has arrived, even if its sender never learned so.
    {
        Settle(run, fate);
    }
    if (run.src == run.from && !(run.from == SERVER && m_settings.backhaul))
    {
        Release(run);
    }
    Conclude();
}

// Returns whether any receiver missed the run.
bool
HostStack::CountFailures(const PacketRun& run, Fate fate)
{
    bool missed = false;
    if (run.attempted && fate != DELIVERED)
    {
        ForEachLink(run, [&](Link::Sums& sums, Transfer::Listener* listener) {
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

// The run's hop ends.
void
HostStack::Book(const PacketRun& run, Fate fate, bool byMac)
{
    Port& port = PortOf(run);
    port.account.Settle(run, fate, m_nowNs);
    if (run.origin == Origin::TCP)
    {
        m_transfers.CountTcp(-run.packets, m_nowNs);
    }
    port.failures += run.attempted && fate != DELIVERED && fate != UNHEARD ? run.packets : 0;
    const int64_t sinceNs = byMac ? std::exchange(port.times.servedNs, m_nowNs) : m_nowNs;
    if (Transfer* transfer = run.transfer)
    {
        transfer->servedNs += m_nowNs - std::max(sinceNs, transfer->busySinceNs);
        transfer->Move(run.wired ? 0 : -run.packets, run.wired ? -run.packets : 0, m_nowNs);
    }
    if (run.origin == Origin::FLOW && run.src == run.from)
    {
        m_flows[run.owner].atSource -= run.packets;
    }
}

// A MAC has decided the run's fate.
void
HostStack::Settle(PacketRun& run, Fate fate)
{
    run.settled = true;
    if (!CountFailures(run, fate) && fate == UNHEARD)
    {
        fate = DELIVERED;
    }
    Book(run, fate, fate != CANCELLED);
    if (fate != DELIVERED)
    {
        Lose(run, fate, true);
    }
    else if (!run.IsOrdered())
    {
        Forward(run);
    }
    else if (run.transfer)
    {
        m_transfers.FinishIfDone(*run.transfer, m_nowNs);
    }
    // With no Wake: its MAC is about to ask anyway. In a FIFO, it takes its turn before later messages.
    if (const Flow* flow = run.origin == Origin::FLOW ? &m_flows[run.owner] : nullptr;
        flow && flow->atSource < flow->window)
    {
        OfferFlow(run.owner, flow->window - flow->atSource);
    }
}

// A queue has dropped the run. Beyond the last hop, that counts for its receiver.
void
HostStack::Drop(const PacketRun& run)
{
    if (run.settled)
    {
        Account& account = m_nodes[run.to].ports[run.category].account;
        account.Offer(run, m_nowNs);
        account.Settle(run, QUEUE_DROP, m_nowNs);
        if (run.transfer)
        {
            run.transfer->Move(0, -run.packets, m_nowNs);
        }
    }
    else
    {
        Book(run, QUEUE_DROP, false);
    }
    Lose(run, QUEUE_DROP, false);
    if (!run.settled && run.src == run.from && (run.wired || run.from != SERVER || !m_settings.backhaul))
    {
        Release(run);
    }
}

void
HostStack::Lose(const PacketRun& run, Fate fate, bool byMac)
{
    switch (run.origin)
    {
    case Origin::MESSAGE:
        if (!run.transfer->stopped && run.dst != BROADCAST)
        {
            Repair(run);
        }
        break;
    case Origin::FLOW:
        m_flows[run.owner].account.Settle(run, fate, m_nowNs);
        break;
    case Origin::TCP:
        m_tcp->Lose(run, byMac);
        break;
    case Origin::PROGRAM:
        Notify(run, PacketEvent::DROPPED);
        break;
    }
    if (run.transfer)
    {
        m_transfers.FinishIfDone(*run.transfer, m_nowNs);
    }
}

// A MAC has given up on a message's datagrams, which are queued again.
void
HostStack::Repair(const PacketRun& run)
{
    Transfer& transfer = *run.transfer;
    if (m_settings.onLoss == DELIVER_PARTIAL && transfer.purpose == UPDATE && transfer.dst != BROADCAST)
    {
        transfer.lostRanges.emplace_back(run.offset, run.offset + run.bytes);
        return;
    }
    if (m_settings.onLoss == DROP || run.repairs >= m_settings.repairLimit)
    {
        return Stop(transfer, Status::LOST);
    }
    PacketRun again = Routed(run, run.src);
    again.repairs = run.repairs + 1;
    m_nodes[run.src].repairedNs = m_nowNs;
    Port& port = PortOf(again);
    port.account.Offer(again, m_nowNs);
    port.counters.resentBytes += again.bytes;
    transfer.Move(again.packets, 0, m_nowNs);
    Enqueue(again, true);

    auto pause = std::ranges::find_if(m_pauses, [&](const auto& timed) {
        return timed.second.transfer == &transfer && timed.second.node == run.src;
    });
    if (const double longestNs = pause == m_pauses.end() ? LongestPauseNs(again) : 0)
    {
        pause = m_pauses.emplace(m_nowNs + std::llround(longestNs * m_pauseDraws.Uniform()),
                                 Pause{&transfer, run.src, {}});
    }
    if (pause != m_pauses.end())
    {
        port.queue->Remove(transfer, pause->second.runs);
    }
}

// A message backs off before a repair, or a crowd would use up its repairs on collisions. The first few follow at once.
// But the contention windows of video and voice hardly grow, so there it starts at the first, and goes by the crowd.
double
HostStack::LongestPauseNs(const PacketRun& run) const
{
    constexpr double LONGEST_NS = 100e6;
    constexpr int64_t LATELY_NS = 1'000'000'000;
    const bool narrow = run.category >= VIDEO;
    const int doublings = run.repairs - (narrow ? 0 : 3);
    const auto hasRepaired = [&](const Node& node) { return node.repairedNs > m_nowNs - LATELY_NS; };
    const int64_t crowd = narrow ? std::ranges::count_if(m_nodes, hasRepaired) : 1;
    return doublings > 0 ? crowd * std::min(std::ldexp(1e6, doublings), LONGEST_NS) : 0;
}

void
HostStack::Resume()
{
    const Pause pause = std::move(m_pauses.extract(m_pauses.begin()).mapped());
    std::for_each(pause.runs.rbegin(), pause.runs.rend(), [&](const PacketRun& run) { Enqueue(run, true); });
    Wake(pause.node, pause.transfer->category, false);
}

void
HostStack::Cancel(int64_t id)
{
    m_nowNs = NowNs();
    if (std::list<Transfer>* transfers = m_transfers.Find(id))
    {
        std::for_each(transfers->rbegin(), transfers->rend(), [&](Transfer& transfer) {
            if (!transfer.ended && !transfer.stopped)
            {
                transfer.streamed ? m_tcp->Cancel(transfer) : Stop(transfer, Status::CANCELLED);
            }
        });
    }
    Conclude();
}

// The message's datagrams are withdrawn from wherever they wait.
void
HostStack::Stop(Transfer& transfer, Status status)
{
    transfer.stopped = true;
    transfer.stoppedAs = status;
    const int relay = NextHop(transfer.src, transfer.dst);
    const std::vector<int> holders = relay == transfer.dst ? std::vector{transfer.src} : std::vector{transfer.src, relay};
    PacketRuns waiting;
    if (const auto& wire = m_nodes[transfer.src].out)
    {
        wire->queue->Remove(transfer, waiting);
    }
    for (const int node : holders)
    {
        if (const auto& queue = m_nodes[node].ports[transfer.category].queue)
        {
            queue->Remove(transfer, waiting);
        }
    }
    std::erase_if(m_pauses, [&](const auto& timed) {
        if (timed.second.transfer == &transfer)
        {
            waiting.insert(waiting.end(), timed.second.runs.begin(), timed.second.runs.end());
        }
        return timed.second.transfer == &transfer;
    });
    for (const PacketRun& run : waiting)
    {
        Book(run, CANCELLED, false);
    }
    if (transfer.packets > 0)
    {
        transfer.Begin(*transfer.source); // It is in the MAC, and so has been contending even if it never got to send.
        for (const int node : holders)
        {
            Wake(node, transfer.category, true);
        }
    }
    m_transfers.FinishIfDone(transfer, m_nowNs);
}

void
HostStack::EndStream(Transfer& transfer, Status status, int64_t unsentBytes)
{
    m_nowNs = NowNs();
    // What never became packets is booked as the packets that it would have been.
    PacketRun unsent;
    unsent.packets = PacketsFor(unsentBytes, m_settings.packetBytes);
    unsent.bytes = unsentBytes;
    Node& node = m_nodes[transfer.src];
    Books& books = node.ports[transfer.category].account.books;
    Add(books.offered, unsent);
    Add(books.fates[CANCELLED], unsent);
    node.unsentBytes -= std::exchange(transfer.unsentBytes, 0);
    transfer.ended = true;
    m_transfers.Report(transfer, transfer.dst, status, m_nowNs);
    m_transfers.FinishIfDone(transfer, m_nowNs);
}

void
HostStack::TimedOut(int src, int dst)
{
    m_transfers.TimedOut(src, dst);
}

} // namespace gradwave
