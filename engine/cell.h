// What Python sees of a Wi-Fi cell, whichever engine runs it. cppyy parses this file, so it includes next to nothing.
#pragma once

#include <cstdint>
#include <vector>

namespace gradwave
{

// Packets that arrive by themselves at one node, for another.
struct FlowSettings
{
    int src;
    int dst;
    int category;
    int packetBytes;
    int pattern;
    double packetsPerS;
    double slotS; // Of the Bernoulli pattern.
};

// The queues above the MAC, and what fills them. The numbers stand for names in harness/networks/wifi/description.py.
struct TrafficSettings
{
    void AddNode(int accessPoint);
    void AddFlow(const FlowSettings& flow);

    int workers;
    int packetBytes; // Of messages.
    int category;    // Of messages.
    int onLoss;
    int repairLimit;
    double burstS;
    double burstShare;
    uint64_t seed;
    // For each node: its access point, which for an access point is itself; or -1 in an ad hoc cell.
    std::vector<int> accessPoints;
    // The first are the workers' background traffic, one for each worker, even at a rate of zero.
    std::vector<FlowSettings> flows;
};

// As harness/networks/wifi/geometry.py works it out. Co-located nodes all stand at one point.
struct GeometrySettings
{
    // Each node has x, y and z.
    void Place(int nodes, const double* startsM, const double* powersDbm);
    // The loss of walls and shadowing, for each pair of the nodes placed.
    void Obstruct(const double* lossesDb);

    int workers;
    double referenceLossDb; // Over the first metre.
    double exponent;
    double speedMps;
    double nakagamiM; // 0 for no fading.
    double dopplerHz; // 0 for fades that are drawn for each frame.
    uint64_t seed;
    std::vector<double> positionsM;
    std::vector<double> txPowersDbm;
    std::vector<double> extraLossDb;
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
};

// Node 0 is the server. Then come the workers, and then the nodes that do not train.
// Times are nanoseconds from the start of the run.
class Cell
{
  public:
    virtual ~Cell() = default;

    // Queue a message for one receiver, or for several if AddReceiver named the others first.
    // A broadcast is sent once for all of them.
    virtual void Send(int64_t id, int src, int dst, int64_t bytes, int purpose, bool broadcast) = 0;
    virtual void AddReceiver(int dst) = 0;
    virtual void Cancel(int64_t id) = 0;

    // Run to the end of the first instant with outcomes, or of `untilNs`. Returns how many words Read will give.
    virtual int64_t Advance(int64_t untilNs) = 0;
    // Each outcome is id, dst, time, status, attempts, queue, contention, air, transport, n, and n words of lost
    // byte ranges.
    virtual void Read(int64_t* words) = 0;

    virtual int64_t QueuePackets(int node) const = 0;
    // The fields of `Sending` in harness/networks/protocol.py.
    virtual void ReadSending(int node, double* values) const = 0;
    // Fills the columns that harness/networks/wifi/books.py lists: for each node and category, and for each flow.
    virtual void ReadBooks(int64_t* queueWords, int64_t* flowWords) = 0;

    // The SNR in dB, the rate and the age of what `node` last measured of `other`. False if it has measured nothing.
    virtual bool ReadLink(int node, int other, double* values) const = 0;
    // How many directed links have been used: `ever`, or since they were last read without it.
    virtual int64_t LinksInUse(bool ever) const = 0;
    // Fills the columns that harness/networks/wifi/books.py lists, for each of them. A mean of nothing is NaN.
    virtual void ReadLinkUse(bool ever, double* values) = 0;
    // How many pairs of a sender and a receiver have had messages.
    virtual int64_t Routes() = 0;
    // For each pair: the two nodes, and its RouteTally. A message under way counts with its time so far.
    virtual void ReadRoutes(double* values) = 0;
    // With its access point, if it has one.
    virtual bool IsAssociated(int node) const = 0;
    // Where each node is now, as x, y and z.
    virtual void ReadPositions(double* values) = 0;
    virtual double RadioEnergyJ(int node) const = 0;

    virtual void SetPresence(int node, bool present) = 0;
    static Access StandardAccess()
    {
        return {};
    }

    // It holds from the queue's next request for the medium.
    virtual void SetAccess(int node, int category, const Access& access) = 0;
    // The access category of the messages that the node sends from now on.
    virtual void SetCategory(int node, int category) = 0;
};

} // namespace gradwave
