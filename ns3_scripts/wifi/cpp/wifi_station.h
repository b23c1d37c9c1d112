// One of ns-3's devices, and the packets that the bridge has handed to its MAC.
#pragma once

#include "packet_run.h"

#include "ns3/wifi-mac-queue.h"
#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"

#include <array>
#include <map>
#include <optional>

namespace gradwave::wifi
{
using namespace ns3;

struct Held
{
    PacketRun run; // Of one packet.
    Ptr<const WifiMpdu> mpdu;
    uint32_t attempts = 0;
    bool handedUp = false;
    int64_t airNs = 0; // Of its latest attempt.
    double rateBps = 0;
    double shareDb = 0; // Of the sender's power. A downlink under OFDMA divides it among the receivers.
};

// A MAC's queue for one access category.
struct MacQueue
{
    Ptr<WifiMacQueue> queue;
    size_t held = 0;
    size_t broadcasting = 0; // Held, but gone from the queue.
    bool failing = false;    // The MAC gave up on the last packet, so it gets one at a time.
    bool feedDue = false;
};

struct Station
{
    // Null for a packet that is not ours, such as a beacon.
    Held* Find(uint64_t uid)
    {
        const auto found = held.find(uid);
        return found == held.end() ? nullptr : &found->second;
    }

    // Takes a packet out of those held, if it is among them.
    std::optional<Held> Release(uint64_t uid)
    {
        auto entry = held.extract(uid);
        if (!entry)
        {
            return std::nullopt;
        }
        --queues[entry.mapped().run.category].held;
        return std::move(entry.mapped());
    }

    Ptr<WifiNetDevice> device;
    Ptr<WifiMac> mac;
    std::array<MacQueue, CATEGORIES> queues;
    Mac48Address address;
    bool aggregates = false;
    size_t depth = 1;              // The most packets to have in a queue. The host holds the rest.
    std::map<uint64_t, Held> held; // By the packet's uid.
    bool present = true;
    int64_t batchEndNs = 0; // When the receiver of its last transmission has passed all of that up.
    bool needsIntroductions = false;
    // The receivers for which the SNR of its last transmission, and of the acknowledgement, was last taken.
    std::optional<int> dataMeasured;
    std::optional<int> ackMeasured;
};

} // namespace gradwave::wifi
