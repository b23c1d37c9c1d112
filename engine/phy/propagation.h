// The power at which each node hears each other, worked out when it is first needed.
#pragma once

#include "error_curve.h"
#include "geometry.h"

namespace gradwave::fast
{

class Propagation
{
  public:
    explicit Propagation(const GeometrySettings& settings)
        : geometry(settings),
          m_rows(settings.txPowersDbm.size()),
          m_present(m_rows.size(), true),
          m_freshNs(geometry.Moves() ? std::min(1e18, 1e9 * STEP_M / settings.speedMps) : NEVER)
    {
        const auto repeats = [](const std::vector<double>& values, int period) {
            return std::equal(values.begin() + period, values.end(), values.begin());
        };
        m_uniform = !geometry.Moves() && settings.extraLossDb.empty() && repeats(settings.positionsM, 3) &&
                    repeats(settings.txPowersDbm, 1);
    }

    bool IsPresent(int node) const
    {
        return m_present[node];
    }

    void SetPresence(int node, bool present)
    {
        m_absent += m_present[node] - present;
        m_present[node] = present;
    }

    // At the node that hears it worst, absent or not. It is 0 under fading, which leaves nothing certain.
    double WeakestW(int sender, int64_t nowNs)
    {
        return m_present[sender] && !geometry.Fades() ? RowOf(sender, nowNs).weakestW : 0;
    }

    // Without fading.
    double MeanW(int sender, int listener, int64_t nowNs)
    {
        return m_present[sender] && m_present[listener] ? RowOf(sender, nowNs).powersW[listener] : 0;
    }

    // Whether every node is sure to hear every other at this power or more, at all times.
    bool AllReach(double powerW)
    {
        if (geometry.Fades() || geometry.Moves() || geometry.IsObstructed())
        {
            return false;
        }
        // No two are further apart than twice the farthest is from the first.
        double lossDb = 0;
        double lowestDbm = INFINITY;
        for (int node = 0; node < std::ssize(m_rows); ++node)
        {
            lossDb = std::max(lossDb, geometry.LossDb(0, node, 0) + geometry.DoublingDb());
            lowestDbm = std::min(lowestDbm, geometry.TxPowerDbm(node));
        }
        return FromDb(lowestDbm - 30 - lossDb) >= powerW;
    }

    // To each node.
    const uint16_t* DelaysNs(int sender, int64_t nowNs)
    {
        return RowOf(sender, nowNs).delaysNs.data();
    }

    // Of one frame, at every node. A power below `floorW` is no more than noise, and counts as none.
    // They are put in `drawnW` if they differ from the mean ones, or if those may change.
    const float* Draw(int sender, int64_t nowNs, float floorW, std::vector<float>& drawnW)
    {
        const Row& row = RowOf(sender, nowNs);
        if (!geometry.Fades() && !geometry.Moves() && m_absent == 0 && row.weakestW >= floorW)
        {
            return row.powersW.data();
        }
        drawnW = row.powersW;
        for (int node = 0; node < std::ssize(drawnW); ++node)
        {
            float& powerW = drawnW[node];
            if (geometry.Fades() && node != sender)
            {
                powerW *= geometry.FadeGain(sender, node, nowNs);
            }
            powerW = powerW >= floorW && m_present[node] && m_present[sender] ? powerW : 0;
        }
        return drawnW.data();
    }

    Geometry geometry;

  private:
    // How far a node walks before its powers are worked out again.
    static constexpr double STEP_M = 0.05;
    static constexpr double LIGHT_M_PER_NS = 0.299792458;

    struct Row
    {
        std::vector<float> powersW;
        std::vector<uint16_t> delaysNs;
        float weakestW = 0;
        int64_t timeNs = 0;
    };

    const Row& RowOf(int sender, int64_t nowNs)
    {
        Row& row = m_rows[m_uniform ? 0 : sender];
        if (row.powersW.empty() || nowNs - row.timeNs > m_freshNs)
        {
            Fill(row, sender, nowNs);
        }
        return row;
    }

    void Fill(Row& row, int sender, int64_t nowNs)
    {
        row.powersW.resize(m_rows.size());
        row.delaysNs.resize(m_rows.size());
        for (int node = 0; node < std::ssize(m_rows); ++node)
        {
            row.powersW[node] = FromDb(geometry.TxPowerDbm(sender) - 30 - geometry.LossDb(sender, node, nowNs));
            const double delayNs = geometry.DistanceM(sender, node, nowNs) / LIGHT_M_PER_NS;
            row.delaysNs[node] = std::min<double>(delayNs + 0.5, UINT16_MAX);
        }
        row.weakestW = std::ranges::min(row.powersW);
        row.timeNs = nowNs;
    }

    std::vector<Row> m_rows;
    std::vector<char> m_present;
    int m_absent = 0;
    int64_t m_freshNs;
    bool m_uniform; // Co-located nodes share one row.
};

} // namespace gradwave::fast
