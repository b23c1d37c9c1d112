// A send buffer that grows with the congestion window, as Linux's does. ns-3's has its largest size from the start, so
// it would take a whole message at once, and a cancelled message would all be sent.
#pragma once

#include "ns3/socket.h"
#include "ns3/uinteger.h"

#include <algorithm>
#include <memory>

namespace gradwave::simulator
{
using namespace ns3;

class SendBuffer
{
  public:
    SendBuffer() = default;

    explicit SendBuffer(Ptr<Socket> socket)
        : m_socket(socket),
          m_largestBytes(socket->GetTxAvailable()),
          m_segmentBytes(Attribute("SegmentSize")),
          m_windowBytes(std::make_shared<int64_t>(Attribute("InitialCwnd") * m_segmentBytes))
    {
        const Callback<void, uint32_t, uint32_t> grow(
            [largest = m_windowBytes](uint32_t, uint32_t bytes) { *largest = std::max<int64_t>(*largest, bytes); });
        socket->TraceConnectWithoutContext("CongestionWindow", grow);
    }

    int64_t RoomBytes() const
    {
        constexpr int WINDOWS = 6; // Linux allows for two, and charges a segment three times its size.
        const int64_t freeBytes = m_socket->GetTxAvailable();
        const int64_t unusedBytes = m_largestBytes - WINDOWS * (*m_windowBytes / m_segmentBytes) * m_segmentBytes;
        return std::max<int64_t>(0, freeBytes - std::max<int64_t>(0, unusedBytes));
    }

  private:
    int64_t Attribute(const char* name) const
    {
        UintegerValue value;
        m_socket->GetAttribute(name, value);
        return value.Get();
    }

    Ptr<Socket> m_socket;
    int64_t m_largestBytes = 0;
    int64_t m_segmentBytes = 0;
    std::shared_ptr<int64_t> m_windowBytes; // The largest so far.
};

} // namespace gradwave::simulator
