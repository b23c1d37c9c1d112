// The fading channel in ns-3's spectrum module, as Python sees it: the `Radio` of harness/networks/fading/channel.py.
// cppyy reads this file, so it includes no ns-3 header.
#pragma once

#include "simulator.h"

namespace gradwave::fading
{

struct Options
{
    int nodes = 0;
    double nakagamiM = 1;
    double dopplerHz = 0;   // 0 gives each attempt a fade of its own.
    long long patience = 0; // Failures in a row after which a link stops.
    bool orderByMean = false;
    bool cancelUndecoded = false;
    bool idleSendersSilent = true;
    // A user's scenario: the addresses of its NodeContainer and its PropagationLossModel.
    std::uintptr_t ownNodes = 0;
    std::uintptr_t ownLoss = 0;
};

// Adds a loss model to the end of another's chain, both by address. Returns false if that would make a loop.
bool Chain(std::uintptr_t first, std::uintptr_t following);

class Radio
{
  public:
    explicit Radio(const Options& options);
    ~Radio();
    Radio(const Radio&) = delete;
    Radio& operator=(const Radio&) = delete;

    // Senders and receivers join the band added last. Links are numbered in the order of their senders.
    // A divided band stands for one worker's share of that width.
    void AddBand(double widthHz, double rateBps, bool divided);
    void AddSender(int node, double snrFactor);
    void AddReceiver(int node, double snrFactor);

    // Chooses which of the receivers on an idle link's band must decode it. At first all must.
    void Address(int link, const int* nodes, int count);
    // From the next attempts on, these workers take part.
    void Admit(const int* workers, int count);
    void Start(int link, long long blocks, long long blockNs);
    void Halt(int link);
    long long Progress(int link) const;

    // Writes the time, then link, attempts and blocks done for each link that stopped. Returns how many did.
    int Advance(long long untilNs, long long* out);

  private:
    class Impl;
    Impl* m_impl;
};

// A scenario's nodes and loss models, by address. A node without a mobility model gets its x, y and z from the list.
class Losses
{
  public:
    Losses(std::uintptr_t ownNodes, std::uintptr_t ownLoss, const double* positionsM);
    ~Losses();
    Losses(const Losses&) = delete;
    Losses& operator=(const Losses&) = delete;

    void Advance(long long nowNs);
    double GainDb(int src, int dst);

  private:
    struct Impl;
    Impl* m_impl;
};

} // namespace gradwave::fading
