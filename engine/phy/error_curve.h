// How likely bits are to be lost at an SNR, for each modulation and coding.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <vector>

namespace gradwave
{

// A hazard is minus the logarithm of the chance of survival, so those of the stretches of a frame add up.
constexpr double CERTAIN_LOSS = 1e9;

inline double
FromDb(double db)
{
    return std::exp(db * (std::numbers::ln10 / 10));
}

inline double
ToDb(double ratio)
{
    return std::log(ratio) * (10 / std::numbers::ln10);
}

// The chance of losing `bits` bits, at evenly spaced SNRs. Below the first the loss is certain, and the last is 0.
struct ErrorCurve
{
    double HazardPerBit(double snr) const
    {
        if (snr >= sureSnr || snr <= hopelessSnr)
        {
            return snr >= sureSnr ? 0 : CERTAIN_LOSS;
        }
        const double place = (ToDb(snr) - firstDb) / stepDb;
        const size_t below = std::min<size_t>(std::max(0.0, place), losses.size() - 2);
        const double loss = losses[below] + (place - below) * (losses[below + 1] - losses[below]);
        return loss >= 1 ? CERTAIN_LOSS : -std::log1p(-std::max(0.0, loss)) / bits;
    }

    std::string_view mode; // ns-3's name of the mode that was sampled.
    int bits;
    double idealDb; // Ideal rate control uses the mode above this SNR.
    double firstDb;
    double stepDb;
    std::vector<double> losses;
    double hopelessSnr = FromDb(firstDb);
    double sureSnr = FromDb(firstDb + stepDb * (losses.size() - 1));
};

// The curves of one mode. They are the same unless ns-3 has a table for each length.
struct ErrorCurves
{
    static ErrorCurves Of(std::string_view mode)
    {
        static const std::vector<ErrorCurve> all{
#include "error_tables.h"
        };
        const auto first = std::ranges::find(all, mode, &ErrorCurve::mode);
        return {&*first, &*first + std::ranges::count(all, mode, &ErrorCurve::mode) - 1};
    }

    const ErrorCurve* shortFrames = nullptr;
    const ErrorCurve* longFrames = nullptr;
};

} // namespace gradwave
