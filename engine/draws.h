// Random numbers that are the same with every compiler, which those of <random>'s distributions are not.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace gradwave
{

constexpr int64_t NEVER = INT64_MAX;

// The failures before the first success, by inversion of a uniform draw from (0, 1].
inline int64_t
Geometric(double uniform, double chance)
{
    return chance >= 1 ? 0 : static_cast<int64_t>(std::min(1e15, std::log(uniform) / std::log1p(-chance)));
}

// SplitMix64 (Steele, Lea and Flood, 2014): eight bytes of state, so that every node can have a stream.
class Draws
{
  public:
    Draws(uint64_t seed, uint64_t stream)
        : m_state(Mix(seed + Mix(stream + 1)))
    {
    }

    // From (0, 1].
    double Uniform()
    {
        return static_cast<double>((Next() >> 11) + 1) * 0x1p-53;
    }

    // From 0 to `highest`, inclusive.
    uint32_t Integer(uint32_t highest)
    {
        return ((Next() >> 32) * (uint64_t{highest} + 1)) >> 32;
    }

    double Exponential(double mean)
    {
        return -mean * std::log(Uniform());
    }

    // Box and Muller's method.
    double Normal()
    {
        const double radius = std::sqrt(2 * Exponential(1));
        return radius * std::cos(2 * std::numbers::pi * Uniform());
    }

    // With a scale of 1 (Marsaglia and Tsang, 2000).
    double Gamma(double shape)
    {
        if (shape == 1)
        {
            return Exponential(1);
        }
        if (shape < 1)
        {
            const double larger = Gamma(shape + 1);
            return larger * std::pow(Uniform(), 1 / shape);
        }
        const double mode = shape - 1.0 / 3;
        while (true)
        {
            const double normal = Normal();
            const double cube = std::pow(1 + normal / std::sqrt(9 * mode), 3);
            if (cube > 0 && std::log(Uniform()) < normal * normal / 2 + mode * (1 - cube + std::log(cube)))
            {
                return mode * cube;
            }
        }
    }

  private:
    static uint64_t Mix(uint64_t bits)
    {
        bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
        return bits ^ (bits >> 31);
    }

    uint64_t Next()
    {
        return Mix(m_state += 0x9e3779b97f4a7c15);
    }

    uint64_t m_state;
};

} // namespace gradwave
