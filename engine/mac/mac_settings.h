// What the fast MAC is opened with. harness/networks/wifi/fast.py fills it.
#pragma once

#include "cell.h"
#include "phy/radio.h"

namespace gradwave
{

struct MacSettings
{
    std::vector<Radio> radios;
    // For each node: its access point, which for an access point is itself; or -1 in an ad hoc cell.
    std::vector<int> accessPoints;
    bool qos = true; // EDCA, and not DCF.
    bool rts = false;
    int retryLimit = 7;
    bool limitsBlockAckRetries = false;
    Category category = BEST_EFFORT; // Of messages.
    int packetBytes = 1448;          // Of messages.
    double transmitW = 0;
    double receiveW = 0;
    double idleW = 0;
    uint64_t seed = 0;

    GRADWAVE_RECORD(MacSettings,
                    radios,
                    accessPoints,
                    qos,
                    rts,
                    retryLimit,
                    limitsBlockAckRetries,
                    category,
                    packetBytes,
                    transmitW,
                    receiveW,
                    idleW,
                    seed)
};

} // namespace gradwave
