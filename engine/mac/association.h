// Which stations have joined their access point. Joining takes no time here: it needs only a link that works.
#pragma once

#include "phy/geometry.h"
#include "phy/phy.h"

namespace gradwave::fast
{

class Association
{
  public:
    Association(const std::vector<int>& accessPoints, const Phy& phy, Geometry& geometry)
        : m_accessPoints(accessPoints),
          m_phy(phy),
          m_geometry(geometry)
    {
        for (int node = 0; node < std::ssize(accessPoints); ++node)
        {
            m_joined.push_back(accessPoints[node] < 0 || accessPoints[node] == node || CanJoin(node, 0));
        }
    }

    // A station that has walked into range joins, and one that has joined stays so.
    bool HasJoined(int node, int64_t nowNs)
    {
        m_joined[node] = m_joined[node] || (m_geometry.Moves() && CanJoin(node, nowNs));
        return m_joined[node];
    }

  private:
    // A Rayleigh fade gains this much for one frame in seven, so a handshake that is tried for seconds gets through.
    static constexpr double FADING_ALLOWANCE_DB = 3;

    bool CanJoin(int node, int64_t nowNs)
    {
        const int accessPoint = m_accessPoints[node];
        const double lossDb = m_geometry.LossDb(node, accessPoint, nowNs) - m_geometry.Fades() * FADING_ALLOWANCE_DB;
        const auto hears = [&](int listener, int sender) {
            const double powerW = FromDb(m_geometry.TxPowerDbm(sender) - 30 - lossDb);
            return m_phy.Detects(listener, powerW, m_phy.lowest.noiseW);
        };
        return hears(node, accessPoint) && hears(accessPoint, node);
    }

    const std::vector<int>& m_accessPoints;
    const Phy& m_phy;
    Geometry& m_geometry;
    std::vector<char> m_joined;
};

} // namespace gradwave::fast
