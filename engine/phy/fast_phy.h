// The PHY's modes: how long a frame lasts, how likely it is to be lost, and which mode ideal rate control picks.
#pragma once

#include "fast_cell.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace gradwave::fast
{

constexpr int ACK_BYTES = 14; // A CTS too.
constexpr int LLC_AND_CHECKSUM_BYTES = 12;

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

// ToDb, for a ratio that seldom changes.
class Decibels
{
  public:
    double Db(double ratio)
    {
        if (ratio != m_ratio)
        {
            m_ratio = ratio;
            m_db = ToDb(ratio);
        }
        return m_db;
    }

  private:
    double m_ratio = 1;
    double m_db = 0;
};

// Thermal noise at 290 K, with a noise figure of 7 dB.
inline double
NoiseW(double widthHz)
{
    return 1.3803e-23 * 290 * widthHz * FromDb(7);
}

class Curve
{
  public:
    explicit Curve(const CurveSettings& settings)
        : hopelessSnr(FromDb(settings.firstDb)),
          sureSnr(FromDb(settings.firstDb + settings.stepDb * (settings.losses.size() - 1))),
          m_settings(settings)
    {
    }

    double HazardPerBit(double snr) const
    {
        if (snr >= sureSnr || snr <= hopelessSnr)
        {
            return snr >= sureSnr ? 0 : CERTAIN_LOSS;
        }
        const std::vector<double>& losses = m_settings.losses;
        const double place = (ToDb(snr) - m_settings.firstDb) / m_settings.stepDb;
        const size_t below = std::min<size_t>(std::max(0.0, place), losses.size() - 2);
        const double loss = losses[below] + (place - below) * (losses[below + 1] - losses[below]);
        return loss >= 1 ? CERTAIN_LOSS : -std::log1p(-std::max(0.0, loss)) / m_settings.bits;
    }

    double hopelessSnr;
    double sureSnr;

  private:
    CurveSettings m_settings;
};

class Mode : public ModeSettings
{
  public:
    Mode(const ModeSettings& settings, const std::vector<Curve>& curves, int antennas)
        : ModeSettings(settings),
          noiseW(NoiseW(widthHz)),
          detectionNoiseW(NoiseW(detectionWidthHz)),
          diversity(static_cast<double>(antennas) / streams),
          nsPerByte(8e9 / rateBps),
          m_short(&curves[shortCurve]),
          m_long(&curves[longCurve])
    {
        hopelessW = std::min(m_short->hopelessSnr, m_long->hopelessSnr) / curveGain / diversity * noiseW;
        sureW = std::max(m_short->sureSnr, m_long->sureSnr) / curveGain / diversity * noiseW;
    }

    int64_t FrameNs(int64_t bytes) const
    {
        const auto symbols = static_cast<int64_t>((8 * bytes + serviceBits) / bitsPerSymbol + (1 - 1e-9));
        return preambleNs + symbols * symbolNs + extensionNs;
    }

    // The most bytes that a frame can hold and last no longer.
    int64_t BytesWithin(int64_t durationNs) const
    {
        const int64_t symbols = std::max<int64_t>(0, durationNs - preambleNs - extensionNs) / symbolNs;
        return static_cast<int64_t>(symbols * bitsPerSymbol - serviceBits) / 8;
    }

    double Snr(double signalW, double interferenceW) const
    {
        return signalW * diversity / (noiseW + interferenceW);
    }

    // Of so many bytes of one MPDU, at a steady SNR.
    double Hazard(double snr, double bytes) const
    {
        constexpr int SHORT_BYTES = 400;
        const double streamBytes = bytes / streams;
        return 8 * streamBytes * (streamBytes < SHORT_BYTES ? m_short : m_long)->HazardPerBit(snr * curveGain);
    }

    // An SNR as rate control compares it: what it would be for one stream in one hertz.
    double Quality(double snr) const
    {
        return snr * widthHz * streams;
    }

    double noiseW;
    double detectionNoiseW;
    double diversity; // The gain of having more antennas than streams.
    double nsPerByte;
    double sureW;     // With no interference, a frame this strong is never lost.
    double hopelessW; // And one this weak always is.

  private:
    const Curve* m_short;
    const Curve* m_long;
};

class Phy
{
  public:
    explicit Phy(const PhySettings& settings)
        : slotNs(settings.slotNs),
          sifsNs(settings.sifsNs),
          eifsNs(settings.eifsNs),
          noiseW(NoiseW(settings.widthHz)),
          antennas(settings.antennas),
          m_curves(settings.curves.begin(), settings.curves.end())
    {
        for (const ModeSettings& mode : settings.modes)
        {
            modes.emplace_back(mode, m_curves, antennas);
        }
        header = &modes[settings.headerMode];
    }

    Phy(const Phy&) = delete;

    const Mode& AnswerTo(const Mode& mode) const
    {
        return modes[mode.answer];
    }

    // From the end of a frame, until its sender knows that no answer is coming.
    int64_t AnswerTimeoutNs(const Mode& mode) const
    {
        return sifsNs + slotNs + AnswerTo(mode).preambleNs;
    }

    // Ideal rate control: of the modes for data, or the basic ones, the fastest that a link of this Quality allows.
    const Mode& Fastest(double quality, bool Mode::*eligible) const
    {
        const Mode* best = nullptr;
        for (const Mode& mode : modes)
        {
            if (mode.*eligible && (!best || (mode.rateBps > best->rateBps && quality > mode.Quality(mode.idealSnr))))
            {
                best = &mode;
            }
        }
        return *best;
    }

    const int64_t slotNs;
    const int64_t sifsNs;
    const int64_t eifsNs;
    const double noiseW; // Over the whole channel.
    const int antennas;
    const Mode* header;
    std::vector<Mode> modes;

  private:
    const std::vector<Curve> m_curves;
};

} // namespace gradwave::fast
