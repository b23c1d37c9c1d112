// ns-3's 802.11, as Python opens it. cppyy parses this file, so it includes no ns-3 header.
#pragma once

#include "simulator.h"

namespace gradwave::wifi
{

// The built-in cell. All else about it is set through ns-3's attribute defaults.
struct LayoutSettings
{
    bool ofdma;
    bool lean;
    bool listenersAlike; // All hear all at one power, so that the lean PHY can take its simpler form.
    bool qos;
    bool ownPowers; // One power for all is an attribute's default, which the user may override.
};

struct BridgeSettings
{
    bool ownTcp; // ns-3's TCP takes the place of the host's.
    bool energy;
    bool retriesLimited; // The retry limit holds under block acks too.
    bool controlled;     // A controller will set the workers' access.
    bool qos;            // The settings let it choose among access categories.
};

// These take and give objects by address: a WifiMacHelper, a NetDeviceContainer with the server first, and the
// engine's Radios, GeometrySettings, TrafficSettings, IpHost and Mac, which Python reaches through its bindings.
void AllowControl(uintptr_t macHelper);
uintptr_t BuildDevices(const LayoutSettings& layout, const char* rateManager, uintptr_t radios, uintptr_t geometry, uintptr_t traffic);
bool HasAccessPoint(uintptr_t devices);

// Why the bridge cannot carry messages over these devices; empty if it can.
const char* Obstacle(uintptr_t devices, uintptr_t traffic, const BridgeSettings& bridge);
// Deleting the Mac destroys the simulator, and completes the capture at `pcapPath` unless that is empty.
uintptr_t Adopt(uintptr_t devices, uintptr_t host, uintptr_t traffic, const BridgeSettings& bridge, const char* pcapPath);

} // namespace gradwave::wifi
