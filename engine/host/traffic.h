// Everything above the MAC: an unbounded FIFO for each node and access category, segmentation, relaying, repair, and
// the fate of every packet. An engine takes runs of packets from here, carries them over one hop, and reports what
// became of them. No call costs more for a run of many packets than for one. It holds no 802.11 logic.
#pragma once

#include "background.h"
#include "cell.h"
#include "frames.h"
#include "links.h"
#include "time_split.h"

#include <array>
#include <deque>
#include <list>

namespace gradwave
{

class Traffic : public Cell
{
  public:
    explicit Traffic(const TrafficSettings& settings);

    void Send(int64_t id, int src, const std::vector<int>& dsts, int64_t bytes, Purpose, bool broadcast) override;
    void Cancel(int64_t id) override;
    int64_t QueuePackets(int node) const override;
    Sending ReadSending(int node) const override;
    CellBooks ReadBooks() override;
    std::optional<LinkReading> ReadLink(int node, int other) const override;
    std::vector<LinkUse> ReadLinkUse(bool ever) override;
    std::vector<Route> ReadRoutes() override;
    void SetCategory(int node, int category) override;

    bool IsAssociated(int) const override
    {
        return true;
    }

    virtual int64_t NowNs() const = 0;
    int Nodes() const;
    // The node that `src` hands a packet for `to`: its access point if it has one, and otherwise `to` itself.
    int NextHop(int src, int to) const;

    // For a transport that carries legs itself. It fills all of the run up to `index`, but for `flow` and `dst`.
    // It also does its own relaying, so as to keep its packets in order: it offers them again from the access point.
    void OfferPacket(const Frame& run);
    void EndStream(Leg& leg, Status status, int64_t unsentBytes);

    // Its retransmission timer has expired.
    void TimedOut(int src, int dst);

  protected:
    // That queue has gained packets. Heard calls this too, for an access point that has packets to relay.
    virtual void Feed(int node, int category) = 0;
    // Settle as CANCELLED those runs from that queue that are in the MAC, Unwanted, and can still be taken back.
    virtual void Withdraw(int node, int category) = 0;
    // The runs in the MACs that have no fate yet.
    virtual std::vector<Frame> Unsettled() const = 0;

    // Return true to take the leg over, and to have CancelStream called for it.
    virtual bool Stream(Leg&)
    {
        return false;
    }

    virtual void CancelStream(Leg&)
    {
    }

    // Queue the saturated flows' first packets. Call it once the engine can Feed.
    void Start();
    // Call it at m_background.NextNs().
    void Arrive();

    // Hands the MAC at most `most` packets from the front of the queue, all of one size: a short last packet comes
    // alone. A MAC may Split what it holds as it likes.
    bool Take(int node, int category, Frame& run, int64_t most = 1);
    // Each packet of the run went on the air. A rate of 0 stands for an attempt that ended with its RTS.
    // The link's failures follow from these calls: an attempt has failed if another follows it, or a drop.
    void Attempted(Frame& run, double rateBps);
    // One receiver got all of the run, in `airNs` in all. A unicast run is then settled; a broadcast waits for Settle.
    void Heard(Frame& run, int receiver, int64_t airNs);
    // Packets to repair, and a saturated flow's next, are queued with no call to Feed.
    void Settle(Frame& run, Fate fate);
    // The MAC is done with what it was sending from that queue, so what comes next stops queueing and contends.
    void Departed(int node, int category);
    // A receiver decoded some of the run, which went at `rateBps`. Once for an aggregate is enough.
    // The SNR is with fading, against noise alone, over the width of the channel.
    void Measured(const Frame& run, int receiver, double snrDb, double rateBps);
    // The same for the sender, which decoded the acknowledgement at this SNR.
    void MeasuredAck(const Frame& run, double snrDb, double rateBps);

    static bool Unwanted(const Frame& run)
    {
        return !run.settled && run.leg && run.leg->stopped && !run.token;
    }

    // What Advance returns.
    std::vector<Outcome> TakeOutcomes();

    const TrafficSettings m_settings;
    Background m_background;
    std::vector<Outcome> m_outcomes;

  private:
    static void Add(Count& count, const Frame& run)
    {
        count.packets += run.packets;
        count.bytes += run.bytes;
    }

    // Packets with no fate yet.
    struct Backlog
    {
        void Change(int64_t change, int64_t nowNs);
        // The backlog's integral, which by Little's law gives the mean delay.
        double WaitedNs(int64_t nowNs) const;

        int64_t packets = 0;
        int64_t changedNs = 0;
        double waitedNs = 0;
    };

    // Its books count a packet once for each hop.
    struct Queue
    {
        std::deque<Frame> fifo;
        Books books;
        Backlog backlog;
        int64_t departedNs = 0;
        int64_t servedNs = 0; // When the MAC last delivered or dropped a packet.
        Counters counters;
        int64_t failures = 0;
        std::vector<int> saturated; // The flows that never let it run empty.
    };

    // Its books count a packet once, from end to end.
    struct Flow
    {
        Frame packet;
        Books books;
        int64_t atSource = 0; // Packets with no fate yet on their first hop.
        Backlog backlog;
        std::array<Frame*, 2> newest{}; // Its last run in the FIFO of its source, and in that of the access point.
    };

    Queue& QueueOf(int node, int category);
    Frame Routed(Frame run);
    Frame*& NewestOfFlow(const Frame& run);
    void Offer(const Frame& run, bool first);
    void OfferFlow(int flow, int64_t packets);
    void ForEachLink(const Frame& run, auto visit);
    bool GoesFurther(const Frame& run) const;
    void Book(const Frame& run, Fate fate);
    bool CountFailures(const Frame& run, Fate fate);
    void SettleFlow(const Frame& run, Fate fate, bool relayed);
    void Lose(const Frame& run);
    void Stop(Leg& leg, Status status);
    void Purge(Leg& leg, int node);
    void EndIfDone(Leg& leg);
    void Report(const Leg& leg, int dst, Status status);
    TimeSplit SplitOf(const Leg& leg);
    void Sweep();
    void CountQueued();

    std::vector<std::array<Queue, CATEGORIES>> m_queues;
    std::vector<int> m_categories; // Of each node's messages.
    std::vector<Flow> m_flows;
    Links m_links;
    std::map<std::pair<int, int>, Route> m_routes; // Of the messages that have ended, by sender and receiver.
    std::unordered_map<int64_t, std::list<Leg>> m_legs;
    std::vector<int64_t> m_finished; // Messages to forget, once no caller can be holding one of their legs.
};

} // namespace gradwave
