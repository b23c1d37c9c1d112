// Where the nodes are at any time, and what reaches one from another. Both engines use these walks and fades, so
// comparisons between them are paired.
#pragma once

#include "cell.h"
#include "draws.h"

#include <array>
#include <complex>
#include <numbers>

namespace gradwave
{

class Geometry
{
  public:
    explicit Geometry(const GeometrySettings& settings)
        : m_settings(settings),
          m_fading(settings.seed, FRAME_FADES)
    {
        for (int node = 0; node < std::ssize(settings.txPowersDbm); ++node)
        {
            const double* at = &settings.positionsM[3 * node];
            const Point start{at[0], at[1], at[2]};
            m_walks.push_back({Draws(settings.seed, WALKS + node), start, start});
            if (IsWorker(node))
            {
                m_reachM = std::max(m_reachM, std::hypot(at[0] - Centre(0), at[1] - Centre(1)));
            }
        }
    }

    double TxPowerDbm(int node) const
    {
        return m_settings.txPowersDbm[node];
    }

    bool Moves() const
    {
        return m_settings.speedMps > 0;
    }

    bool Fades() const
    {
        return m_settings.nakagamiM > 0;
    }

    // Workers walk between random waypoints from time 0. The time must not go back from one call to the next.
    Point Position(int node, int64_t nowNs)
    {
        Walk& walk = m_walks[node];
        if (!Moves() || !IsWorker(node) || nowNs <= 0)
        {
            return walk.from;
        }
        const double nowS = nowNs * 1e-9;
        while (walk.arrivesS <= nowS)
        {
            walk.from = walk.to;
            for (int axis : {0, 1})
            {
                walk.to[axis] = Centre(axis) + m_reachM * (2 * walk.draws.Uniform() - 1);
            }
            walk.leftS = walk.arrivesS;
            walk.arrivesS += Distance(walk.from, walk.to) / m_settings.speedMps;
        }
        const double share = (nowS - walk.leftS) / (walk.arrivesS - walk.leftS);
        return {std::lerp(walk.from[0], walk.to[0], share), std::lerp(walk.from[1], walk.to[1], share), walk.from[2]};
    }

    double DistanceM(int a, int b, int64_t nowNs)
    {
        return Moves() ? Distance(Position(a, nowNs), Position(b, nowNs)) : Distance(m_walks[a].from, m_walks[b].from);
    }

    // What twice the distance adds to the loss.
    double DoublingDb() const
    {
        return 10 * m_settings.exponent * std::log10(2);
    }

    bool IsObstructed() const
    {
        return !m_settings.extraLossDb.empty();
    }

    // Of walls and shadowing.
    double ExtraLossDb(int a, int b) const
    {
        return m_settings.extraLossDb.empty() ? 0 : m_settings.extraLossDb[a * m_walks.size() + b];
    }

    // All but fading. It is the same both ways.
    double LossDb(int a, int b, int64_t nowNs)
    {
        const double distanceM = std::max(1.0, DistanceM(a, b, nowNs));
        return m_settings.referenceLossDb + 10 * m_settings.exponent * std::log10(distanceM) + ExtraLossDb(a, b);
    }

    // A power gain with a mean of 1. With no Doppler shift, each call is a fresh draw.
    double FadeGain(int a, int b, int64_t nowNs)
    {
        return m_settings.dopplerHz > 0 ? CorrelatedGain(a, b, nowNs * 1e-9)
                                        : m_fading.Gamma(m_settings.nakagamiM) / m_settings.nakagamiM;
    }

  private:
    struct Walk
    {
        Draws draws;
        Point from;
        Point to;
        double leftS = 0;
        double arrivesS = 0;
    };

    // Streams. Those below these belong to pairs of nodes.
    static constexpr uint64_t FRAME_FADES = uint64_t{1} << 62;
    static constexpr uint64_t WALKS = FRAME_FADES + 1;

    static double Distance(const Point& a, const Point& b)
    {
        return std::sqrt(std::pow(a[0] - b[0], 2) + std::pow(a[1] - b[1], 2) + std::pow(a[2] - b[2], 2));
    }

    bool IsWorker(int node) const
    {
        return node >= 1 && node <= m_settings.workers;
    }

    double Centre(int axis) const
    {
        return m_settings.positionsM[axis];
    }

    // Clarke's model, as sums of sinusoids (Zheng and Xiao, 2002). Each Gaussian part of the field has Jakes's
    // autocorrelation, J0(2 pi f t), and the mean square of 2m parts has Nakagami's distribution. The phases are drawn
    // again at each call, so that a pair takes no memory.
    double CorrelatedGain(int a, int b, double timeS) const
    {
        constexpr int WAVES = 32;
        constexpr double TURN = 2 * std::numbers::pi;
        const std::complex<double> step = std::polar(1.0, TURN / 4 / WAVES);
        const int parts = std::lround(2 * m_settings.nakagamiM);
        Draws draws(m_settings.seed, (static_cast<uint64_t>(std::min(a, b)) << 31) + std::max(a, b));
        double power = 0;
        for (int part = 0; part < parts; ++part)
        {
            // The waves arrive from evenly spaced angles over a quarter turn.
            std::complex<double> arrival = std::polar(1.0, TURN / 4 * draws.Uniform() / WAVES);
            double field = 0;
            for (int wave = 0; wave < WAVES; ++wave)
            {
                field += std::cos(TURN * (m_settings.dopplerHz * arrival.real() * timeS + draws.Uniform()));
                arrival *= step;
            }
            power += field * field * 2 / WAVES;
        }
        return power / parts;
    }

    const GeometrySettings m_settings;
    std::vector<Walk> m_walks;
    double m_reachM = 1;
    Draws m_fading;
};

} // namespace gradwave
