// Where the host meets a MAC, whether ns-3's or the fast one. The MAC asks for packets, and says what became of them.
//
// The host never acts on the MAC. It leaves its wishes in Woken() and TimerNs(), which the MAC reads when it is safe.
// No call costs more for a run of many packets than for one.
#pragma once

#include "packet_run.h"

#include <span>
#include <vector>

namespace gradwave
{

// All that the host asks of the MACs. None of it changes anything.
class MacView
{
  public:
    // The most that one transmission of a node can carry.
    struct Capacity
    {
        int64_t packets = 1; // The block-ack window, times the packets in an A-MSDU.
        int64_t bytes = 0;   // The longest A-MPDU; 0 for none.
        int receivers = 1;   // More under OFDMA.
    };

    virtual ~MacView() = default;
    virtual int64_t NowNs() const = 0;
    virtual Capacity CapacityOf(int node) const = 0;
    // The runs in the MACs that are not `settled`.
    virtual std::vector<PacketRun> Unsettled() const = 0;
};

class Host
{
  public:
    // A queue that the MAC is to look at.
    struct Wakeup
    {
        int node;
        int category;
        bool withdraws; // The MAC is to complete as CANCELLED those Unwanted runs that it can still take back.
    };

    virtual ~Host() = default;

    // Call it once, before anything else.
    virtual void Attach(const MacView& mac) = 0;
    // Queues the saturated flows' first packets. Call it at the first Advance.
    virtual void Start() = 0;

    // Gives at most `most` packets, all of one size and for one receiver. The host chooses that receiver, and gives it
    // a whole aggregate before it turns to the next. False if the MAC is to have no more for now: it asks again after
    // Completed, or when the queue is woken. A MAC may Split and Append what it holds.
    virtual bool Dequeue(int node, int category, int64_t most, PacketRun& run) = 0;

    // Each packet of the run went on the air. A rate of 0 stands for an attempt that ended with its RTS.
    virtual void Attempted(PacketRun& run, double rateBps) = 0;
    // Once for each data frame, whatever became of it: how long it lasts, with its preamble.
    virtual void UsedAirtime(int src, int dst, int category, int64_t airNs) = 0;
    // One receiver decoded all of the run, in `airNs` in all. A unicast run is then settled.
    virtual void Heard(PacketRun& run, int receiver, int64_t airNs) = 0;
    // The receiver's MAC passes a unicast run up, in order.
    virtual void HandUp(const PacketRun& run) = 0;
    // It has passed up all that one frame released. TCP acknowledges such a batch as a whole.
    virtual void EndBatch() = 0;
    // The sender's MAC lets go of the run, once for each packet: DELIVERED if it was acknowledged, and UNHEARD for any
    // broadcast that has left.
    virtual void Completed(PacketRun& run, Fate fate) = 0;
    // The MAC is done with what it was sending from that queue, so what comes next stops queueing and contends.
    virtual void Departed(int node, int category) = 0;

    // A receiver decoded some of the run, which went at `rateBps`. Once for an aggregate is enough.
    // The SNR is with fading, against noise alone, over the width of the channel.
    virtual void Measured(const PacketRun& run, int receiver, double snrDb, double rateBps) = 0;
    // The same for the sender, which decoded the acknowledgement at this SNR.
    virtual void MeasuredAck(const PacketRun& run, double snrDb, double rateBps) = 0;

    // Whether its message has been cancelled or lost.
    virtual bool Unwanted(const PacketRun& run) const = 0;
    // The nodes that a broadcast is for, in rising order. Its sender may be among them.
    virtual std::span<const int> Listeners(const PacketRun& run) const = 0;

    // Call it at TimerNs(). It does one thing that is due, such as a background packet's arrival or a TCP timeout.
    virtual void RunTimer() = 0;

    // INT64_MAX for never. Any call may change it.
    int64_t TimerNs() const
    {
        return m_timerNs;
    }

    // The MAC empties this. It may grow while the MAC works through it, and may name a queue twice.
    std::vector<Wakeup>& Woken()
    {
        return m_woken;
    }

    // Whether Python has something to read, so that time is to stop at the end of this instant.
    const bool& HasOutcomes() const
    {
        return m_hasOutcomes;
    }

  protected:
    int64_t m_timerNs = INT64_MAX;
    std::vector<Wakeup> m_woken;
    bool m_hasOutcomes = false;
};

} // namespace gradwave
