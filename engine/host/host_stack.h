// Everything above the MAC, for all the nodes of a cell. It holds no 802.11 logic. A packet goes this way:
//
//   message, TCP, flow or program -> its node's wire, if any -> the radio's queue -> the MAC
//     -> an access point's queue and MAC, if it is relayed -> the receiver's wire, if any -> its end
//
// The server's wires are the backhaul, and a worker's are its bus.
#pragma once

#include "accounts.h"
#include "airtime_queue.h"
#include "alarms.h"
#include "background.h"
#include "links.h"
#include "linux_tcp.h"
#include "transfers.h"
#include "wire.h"

namespace gradwave
{

class HostStack final : public IpHost
{
  public:
    explicit HostStack(const TrafficSettings& settings);

    // Queue a message. A broadcast is sent once for all its receivers.
    void Send(int64_t id, int src, const std::vector<int>& dsts, int64_t bytes, Purpose purpose, bool broadcast);
    void Cancel(int64_t id);
    // The access category of the messages that the node sends from now on.
    void SetCategory(int node, int category);
    std::vector<Outcome> TakeOutcomes();

    // A real program's packet leaves its socket now. Its events do not stop the MAC's clock.
    void Inject(const IpPacket& packet);
    std::vector<PacketEvent> TakePacketEvents();

    // With the packets that TCP has yet to make of its messages.
    int64_t QueuePackets(int node) const;
    Sending ReadSending(int node) const;
    CellBooks ReadBooks() const;
    // Nothing, if `node` has measured nothing of `other`.
    std::optional<LinkReading> ReadLink(int node, int other) const;
    // The links that have been used: `ever`, or since they were last read without it.
    std::vector<LinkUse> ReadLinkUse(bool ever);
    std::vector<Route> ReadRoutes() const;

    void Attach(const MacView& mac) override;
    void Start() override;
    bool Dequeue(int node, int category, int64_t most, PacketRun& run) override;
    void Attempted(PacketRun& run, double rateBps) override;
    void UsedAirtime(int src, int dst, int category, int64_t airNs) override;
    void Heard(PacketRun& run, int receiver, int64_t airNs) override;
    void HandUp(const PacketRun& run) override;
    void EndBatch() override;
    void Completed(PacketRun& run, Fate fate) override;
    void Departed(int node, int category) override;
    void Measured(const PacketRun& run, int receiver, double snrDb, double rateBps) override;
    void MeasuredAck(const PacketRun& run, double snrDb, double rateBps) override;
    bool Unwanted(const PacketRun& run) const override;
    std::span<const int> Listeners(const PacketRun& run) const override;
    void RunTimer() override;

    void Use(Transport& transport) override;
    Transport* Tcp() override;
    int64_t NowNs() const override;
    PacketRun Address(Origin origin, int from, int to) override;
    void Transmit(const PacketRun& run) override;
    void EndStream(Transfer& transfer, Status status, int64_t unsentBytes) override;
    void TimedOut(int src, int dst) override;
    void Conclude() override;

  private:
    // One access category of one node. Its account counts a packet once for each hop.
    struct Port
    {
        std::unique_ptr<Queue> queue; // Made when it is first needed, since most nodes only ever use one.
        AirtimeQueue* airtime = nullptr; // The same, if it is of that kind.
        QueueTimes times;
        Account account;
        Counters counters;
        int64_t failures = 0;
        std::vector<int> refilled; // The saturated flows that fill a FIFO whenever it runs empty.
    };

    struct Node
    {
        std::array<Port, CATEGORIES> ports;
        std::unique_ptr<Wire> out; // To its radio.
        std::unique_ptr<Wire> in;
        int category = BEST_EFFORT; // Of its messages.
        int64_t unsentBytes = 0;
        int64_t repairedNs = INT64_MIN; // When it last queued a datagram again.
    };

    // Its account counts a packet once, from end to end.
    struct Flow
    {
        PacketRun packet;
        Account account{};
        int64_t atSource = 0; // Packets with no fate yet on their first hop.
        int64_t window = 0;   // How many of those a saturated flow keeps up.
    };

    // A message's packets at one node, while it backs off before another repair.
    struct Pause
    {
        Transfer* transfer;
        int node;
        PacketRuns runs;
    };

    // host_stack.cc: the way of a packet.
    int NextHop(int src, int to) const;
    PacketRun Routed(PacketRun run, int src);
    Port& PortOf(const PacketRun& run);
    std::unique_ptr<Wire> NewWire(double rateBps, int64_t latencyNs, bool countsHeaders);
    void OfferFlow(int64_t flow, int64_t packets);
    void Offer(const PacketRun& run);
    void Enqueue(const PacketRun& run, bool first);
    void Wake(int node, int category, bool withdraws);
    void PutOnWire(int node, bool out, const PacketRun& run);
    void RunWire(size_t number);
    void LeaveOutWire(PacketRun& run);
    bool GoesFurther(const PacketRun& run) const;
    void Forward(PacketRun run);
    void Arrive(const PacketRun& run);
    void Release(const PacketRun& run);
    void Notify(const PacketRun& run, PacketEvent::Kind kind);

    // host_fates.cc: how it ends.
    void ForEachLink(const PacketRun& run, auto visit);
    bool CountFailures(const PacketRun& run, Fate fate);
    void Book(const PacketRun& run, Fate fate, bool byMac);
    void Settle(PacketRun& run, Fate fate);
    void Drop(const PacketRun& run);
    void Lose(const PacketRun& run, Fate fate, bool byMac);
    void Repair(const PacketRun& run);
    double LongestPauseNs(const PacketRun& run) const;
    void Resume();
    void Stop(Transfer& transfer, Status status);

    const TrafficSettings m_settings;
    const MacView* m_mac = nullptr;
    int64_t m_nowNs = 0; // As of the call that it is answering.
    std::vector<Node> m_nodes;
    std::vector<Flow> m_flows;
    Background m_background;
    Transfers m_transfers;
    Links m_links;
    std::optional<LinuxTcp> m_linuxTcp;
    Transport* m_tcp = nullptr;
    Alarms m_wireAlarms; // Twice a node's number for its wire in, and one more for its wire out.
    std::multimap<int64_t, Pause> m_pauses; // By when they end.
    Draws m_pauseDraws;
    PacketRuns m_dropped; // By the queues, and yet to be accounted for.
    std::vector<PacketEvent> m_packetEvents;
};

} // namespace gradwave
