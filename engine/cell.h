// What Python sees of a Wi-Fi cell, whichever engine runs it.
// Node 0 is the server. Then come the workers, and then the nodes that do not train.
// Times are nanoseconds from the start of the run.
#pragma once

#include "record.h"

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace gradwave
{

constexpr int SERVER = 0;

enum Purpose
{
    DATA,
    MODEL,
    UPDATE
};

// EDCA's access categories, in rising priority.
enum Category
{
    BACKGROUND,
    BEST_EFFORT,
    VIDEO,
    VOICE,
    CATEGORIES
};

enum Pattern
{
    BERNOULLI,
    POISSON,
    ON_OFF,
    SATURATED
};

enum OnLoss
{
    REPAIR,
    DELIVER_PARTIAL,
    DROP
};

enum class TransportKind
{
    RAW,
    UDP,
    TCP
};

enum class QueueKind
{
    AIRTIME,
    FIFO
};

// Of a packet.
enum Fate
{
    DELIVERED,
    RETRY_LIMIT,
    UNHEARD,
    QUEUE_DROP,
    CANCELLED,
    QUEUED,
    FATES
};

// Of a message.
enum class Status
{
    DELIVERED,
    PARTIAL,
    LOST,
    CANCELLED
};

// Packets that arrive by themselves at one node, for another.
struct FlowSettings
{
    int src;
    int dst;
    Category category;
    int packetBytes;
    Pattern pattern;
    double packetsPerS;
    double slotS; // Of the Bernoulli pattern.

    GRADWAVE_RECORD(FlowSettings, src, dst, category, packetBytes, pattern, packetsPerS, slotS)
};

// The wire between the server and its access point, in each direction.
struct Backhaul
{
    double rateBps;
    int64_t latencyNs;

    GRADWAVE_RECORD(Backhaul, rateBps, latencyNs)
};

// The queues above the MAC, and what fills them.
struct TrafficSettings
{
    int workers;
    int packetBytes;   // Of messages.
    Category category; // Of messages.
    TransportKind transport;
    double slowStartGain; // Of TCP's pacing rate, at the nodes that send by radio.
    QueueKind queue;
    std::optional<Backhaul> backhaul;
    std::vector<double> stationCapsBps; // For each worker; 0 for none.
    OnLoss onLoss;
    int repairLimit;
    double burstS;
    double burstShare;
    uint64_t seed;
    // For each node: its access point, which for an access point is itself; or -1 in an ad hoc cell.
    std::vector<int> accessPoints;
    // The first are the workers' background traffic, one for each worker, even at a rate of zero.
    std::vector<FlowSettings> flows;

    GRADWAVE_RECORD(TrafficSettings, workers, packetBytes, category, transport, slowStartGain, queue, backhaul,
                    stationCapsBps, onLoss, repairLimit, burstS, burstShare, seed, accessPoints, flows)
};

// As harness/networks/wifi/geometry.py works it out. Co-located nodes all stand at one point.
struct GeometrySettings
{
    int workers;
    double referenceLossDb; // Over the first metre.
    double exponent;
    double speedMps;
    double nakagamiM; // 0 for no fading.
    double dopplerHz; // 0 for fades that are drawn for each frame.
    uint64_t seed;
    std::vector<double> positionsM; // Each node has x, y and z.
    std::vector<double> txPowersDbm;
    std::vector<double> extraLossDb; // Of walls and shadowing, for each pair of nodes; or empty.

    GRADWAVE_RECORD(GeometrySettings, workers, referenceLossDb, exponent, speedMps, nakagamiM, dopplerHz, seed,
                    positionsM, txPowersDbm, extraLossDb)
};

// How one queue of a node gets the medium. A negative number leaves the default of its access category.
struct Access
{
    double persistence = 0; // The chance of sending in an idle slot; 0 for none.
    bool onBackoff = false; // The persistence comes after the backoff, and not in place of it.
    int minWindow = -1;
    int maxWindow = -1;
    int aifsn = -1;
    int64_t txopLimitNs = -1;

    GRADWAVE_RECORD(Access, persistence, onBackoff, minWindow, maxWindow, aifsn, txopLimitNs)
};

using ByteRange = std::pair<int64_t, int64_t>; // From the first byte to one past the last.

// How a message ended for one receiver. harness/networks/protocol.py explains the fields.
struct Outcome
{
    int64_t id;
    int dst;
    int64_t timeNs;
    Status status;
    int64_t attempts;
    int64_t queueNs;
    int64_t contentionNs;
    int64_t airNs;
    int64_t transportNs;
    std::vector<ByteRange> lostRanges;

    GRADWAVE_RECORD(Outcome, id, dst, timeNs, status, attempts, queueNs, contentionNs, airNs, transportNs, lostRanges)
};

// A real program's packet, of which the cell sees only this. Its two nodes differ.
struct IpPacket
{
    int64_t id; // Those of one flow are cheapest if numbered in a row.
    int src;
    int dst;
    int bytes;       // With its headers.
    int headerBytes; // Of IP and the transport. The books, and a station's cap, count only the rest.
    int64_t flow;    // A hash of its protocol and ports.
    bool blocks; // Its socket waits until it is released, so its own node's queues never drop it.

    GRADWAVE_RECORD(IpPacket, id, src, dst, bytes, headerBytes, flow, blocks)
};

// Each such packet is released once, and is either delivered or dropped once.
struct PacketEvent
{
    enum Kind
    {
        RELEASED, // Its sender's queues and MAC are done with it, so it no longer counts against its socket.
        DELIVERED,
        DROPPED
    };

    Kind kind;
    int64_t firstId;
    int64_t packets; // Numbered in a row.
    int64_t timeNs;

    GRADWAVE_RECORD(PacketEvent, kind, firstId, packets, timeNs)
};

// What a node can count of its own sending.
struct Sending
{
    int64_t attempts = 0;
    int64_t failures = 0;
    int64_t packets = 0; // Those that it has delivered or dropped.
    double waitedS = 0;  // The time that all its packets have spent in it.

    GRADWAVE_RECORD(Sending, attempts, failures, packets, waitedS)
};

struct Count
{
    int64_t packets = 0;
    int64_t bytes = 0;

    GRADWAVE_RECORD(Count, packets, bytes)
};

// The fates sum to what was offered.
struct Books
{
    Count offered;
    std::array<Count, FATES> fates;

    GRADWAVE_RECORD(Books, offered, fates)
};

// Of one node and access category. Each field is a column of the `workers` table, summed over the categories.
struct Counters
{
    int64_t attempts = 0;
    int64_t resentBytes = 0; // By TCP or by repair, and not by the MAC.

    GRADWAVE_RECORD(Counters, attempts, resentBytes)
};

// Of one node and access category. It counts a packet once for each hop.
struct QueueBooks
{
    Books books;
    Counters counters;

    GRADWAVE_RECORD(QueueBooks, books, counters)
};

// It counts a packet once, from end to end.
struct FlowBooks
{
    Books books;
    int64_t delayNs; // The mean.

    GRADWAVE_RECORD(FlowBooks, books, delayNs)
};

struct CellBooks
{
    std::vector<std::array<QueueBooks, CATEGORIES>> nodes;
    std::vector<FlowBooks> flows;

    GRADWAVE_RECORD(CellBooks, nodes, flows)
};

// What a node last measured of another.
struct LinkReading
{
    double snrDb;
    double rateBps;
    int64_t ageNs;

    GRADWAVE_RECORD(LinkReading, snrDb, rateBps, ageNs)
};

// Of one directed link, over some time. A mean of nothing is NaN.
struct LinkUse
{
    int src;
    int dst;
    int64_t attempts;
    int64_t failures;
    double snrDb;
    double rateBps;
    int64_t deliveredBytes;
    int64_t airNs; // Of the packets that got through.

    GRADWAVE_RECORD(LinkUse, src, dst, attempts, failures, snrDb, rateBps, deliveredBytes, airNs)
};

// Of the messages from one node to another. Times are their sums; a message under way counts with its time so far.
struct Route
{
    int src = 0;
    int dst = 0;
    int64_t messages = 0;
    int64_t arrived = 0;
    int64_t lost = 0;
    int64_t timeouts = 0; // TCP's.
    double queueNs = 0;
    double contentionNs = 0;
    double airNs = 0;
    double transportNs = 0;
    double stalledNs = 0; // As much of that as no other connection made use of.

    GRADWAVE_RECORD(
        Route, src, dst, messages, arrived, lost, timeouts, queueNs, contentionNs, airNs, transportNs, stalledNs)
};

using Point = std::array<double, 3>;

// What Python asks of the MACs and PHYs of a cell. Messages, and all that is counted of them, are the host's.
class Mac
{
  public:
    virtual ~Mac() = default;

    // Runs to the end of the first instant at which the host has outcomes, or of `untilNs`.
    virtual void Run(int64_t untilNs) = 0;
    // It holds from the queue's next request for the medium.
    virtual void SetAccess(int node, int category, const Access& access) = 0;
    virtual void SetPresence(int node, bool present) = 0;
    // Where each node is now.
    virtual std::vector<Point> Positions() = 0;
    virtual double RadioEnergyJ(int node) const = 0;
    // With its access point, if it has one.
    virtual bool IsAssociated(int node) = 0;
};

} // namespace gradwave
