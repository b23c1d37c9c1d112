// The fast engine, as Python opens it.
#pragma once

#include "cell.h"
#include "mac_settings.h"

namespace gradwave
{

struct TransportSettings
{
    int udpBytes;       // The headers of a packet that is not TCP's.
    int tcpBufferBytes; // 0 for no TCP.

    GRADWAVE_RECORD(TransportSettings, udpBytes, tcpBufferBytes)
};

Cell* OpenFastCell(const TrafficSettings& traffic,
                   const TransportSettings& transport,
                   const GeometrySettings& geometry,
                   const MacSettings& mac);

} // namespace gradwave
