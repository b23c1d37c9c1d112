// The fast engine, as Python opens it. harness/networks/wifi/fast_modes.py and fast.py fill these settings.
#pragma once

#include "cell.h"

namespace gradwave
{

// The chance of losing `bits` bits, at evenly spaced SNRs. Below the first the loss is certain, and the last is 0.
struct CurveSettings
{
    int bits;
    double firstDb;
    double stepDb;
    std::vector<double> losses;

    GRADWAVE_RECORD(CurveSettings, bits, firstDb, stepDb, losses)
};

// A frame of n bytes lasts preambleNs + symbolNs * ceil((8 n + serviceBits) / bitsPerSymbol) + extensionNs.
struct ModeSettings
{
    double rateBps;
    int64_t preambleNs;
    int64_t symbolNs;
    int64_t extensionNs;
    double bitsPerSymbol;
    int serviceBits;
    int delimiterBytes; // Before a frame that goes alone.
    double widthHz;
    double detectionWidthHz; // Over which the preamble's SNR is measured.
    double subchannelW;      // See Medium::Resume.
    int streams;
    int shortCurve;
    int longCurve;
    double curveGain; // Takes an SNR to the one that the curves are read at.
    double idealSnr;  // Ideal rate control uses the mode above this.
    int answer;       // The mode of the ACK, block ack or CTS.
    bool forData;
    bool basic;

    GRADWAVE_RECORD(ModeSettings, rateBps, preambleNs, symbolNs, extensionNs, bitsPerSymbol, serviceBits,
                    delimiterBytes, widthHz, detectionWidthHz, subchannelW, streams, shortCurve, longCurve, curveGain,
                    idealSnr, answer, forData, basic)
};

struct PhySettings
{
    int64_t slotNs;
    int64_t sifsNs;
    int64_t eifsNs; // What a frame that could not be decoded adds to the wait after it.
    double widthHz;
    int antennas;
    int headerMode; // A preamble is as robust as this mode.
    std::vector<CurveSettings> curves;
    std::vector<ModeSettings> modes; // The first is the slowest.

    GRADWAVE_RECORD(PhySettings, slotNs, sifsNs, eifsNs, widthHz, antennas, headerMode, curves, modes)
};

struct CategorySettings
{
    int minWindow;
    int maxWindow;
    int aifsn;
    int64_t txopNs;

    GRADWAVE_RECORD(CategorySettings, minWindow, maxWindow, aifsn, txopNs)
};

struct MacSettings
{
    bool plain; // The cell is one that fast_plain.h covers.
    bool qos;
    int blockAckWindow; // 0 for a standard without block acks.
    int aggregateBytes;
    bool agreesAtOnce; // On block acks. Otherwise it waits until it has two packets to aggregate.
    int dataMode;      // -1 for ideal rate control.
    int broadcastMode;
    bool rts;
    int retryLimit;
    bool limitsBlockAckRetries;
    int depth; // The most packets that one queue of a MAC holds.
    int beaconBytes;
    int udpBytes;       // The headers of a packet that is not TCP's.
    int tcpBufferBytes; // 0 for no TCP.
    double transmitW;
    double receiveW;
    double idleW;
    uint64_t seed;
    std::vector<CategorySettings> categories; // The access categories, and then that of beacons.

    GRADWAVE_RECORD(MacSettings, plain, qos, blockAckWindow, aggregateBytes, agreesAtOnce, dataMode, broadcastMode, rts,
                    retryLimit, limitsBlockAckRetries, depth, beaconBytes, udpBytes, tcpBufferBytes, transmitW,
                    receiveW, idleW, seed, categories)
};

Cell* OpenFastCell(const TrafficSettings& traffic,
                   const GeometrySettings& geometry,
                   const PhySettings& phy,
                   const MacSettings& mac);

} // namespace gradwave
