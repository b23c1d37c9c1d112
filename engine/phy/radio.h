// One value describes a radio. Its modes and timing follow from it here, for both engines and for the settings.
#pragma once

#include "error_curve.h"
#include "record.h"

#include <array>
#include <cstdint>
#include <string>

namespace gradwave
{

enum class Standard
{
    B,
    A,
    G,
    N,
    AC,
    AX
};

// Thermal noise at 290 K, with a noise figure of 7 dB.
inline double
NoiseW(double widthHz)
{
    return 1.3803e-23 * 290 * widthHz * FromDb(7);
}

// A way of sending a PPDU: its modulation, coding, width, streams and guard interval.
struct Mode
{
    int64_t PpduNs(int64_t bytes) const
    {
        const auto symbols = static_cast<int64_t>((8 * bytes + serviceBits) / bitsPerSymbol + (1 - 1e-9));
        return preambleNs + symbols * symbolNs + extensionNs;
    }

    // The most bytes that a PPDU can hold and last no longer.
    int64_t BytesWithin(int64_t durationNs) const
    {
        const int64_t symbols = std::max<int64_t>(0, durationNs - preambleNs - extensionNs) / symbolNs;
        return static_cast<int64_t>(symbols * bitsPerSymbol - serviceBits) / 8;
    }

    // The mode of the ACK, block ack or CTS.
    const Mode& Response() const
    {
        return response ? *response : *this;
    }

    // The gain of having more antennas than streams. With fewer, nothing is decoded.
    double Diversity(int antennas) const
    {
        return antennas < streams ? 0 : static_cast<double>(antennas) / streams;
    }

    // The curve for so many bytes of one MPDU.
    const ErrorCurve& Curve(double bytes) const
    {
        constexpr int SHORT_BYTES = 400;
        return *(bytes < SHORT_BYTES * streams ? curves.shortFrames : curves.longFrames);
    }

    // Of those bytes, at a steady SNR.
    double Hazard(double snr, double bytes) const
    {
        return 8 * (bytes / streams) * Curve(bytes).HazardPerBit(snr);
    }

    // An SNR as rate control compares it: what it would be for one stream in one hertz.
    double Quality(double snr) const
    {
        return snr * widthHz * streams;
    }

    std::string name; // ns-3's.
    double rateBps;
    ErrorCurves curves;
    int64_t preambleNs;
    int64_t symbolNs;
    int serviceBits;
    int64_t extensionNs = 0;
    const Mode* response = nullptr; // Null for a basic rate, which answers itself.
    double widthHz = 20e6;
    double detectionWidthHz = widthHz; // Over which the preamble's SNR is measured.
    bool ht = false;                   // Of 802.11n or later.
    int streams = 1;
    int delimiterBytes = 0; // Before an MPDU that goes alone.

    double bitsPerSymbol = rateBps * symbolNs / 1e9;

    // These follow from the above.
    double nsPerByte = 8e9 / rateBps;
    double noiseW = NoiseW(widthHz);
    double detectionNoiseW = NoiseW(detectionWidthHz);
    double idealSnr = FromDb(curves.shortFrames->idealDb); // Ideal rate control uses the mode above this.
    // With no interference, a PPDU this strong is never lost, and one this weak always is.
    double sureW = std::max(curves.shortFrames->sureSnr, curves.longFrames->sureSnr) * noiseW;
    double hopelessW = std::min(curves.shortFrames->hopelessSnr, curves.longFrames->hopelessSnr) * noiseW;
};

// 802.11b's, with the long preamble. ns-3 measures their SNR in 20 MHz.
inline const std::vector<Mode>&
DsssModes()
{
    static const std::vector<Mode> modes = [] {
        std::vector<Mode> made;
        made.reserve(4);
        for (const auto& [mbps, text] : {std::pair{1.0, "1"}, {2.0, "2"}, {5.5, "5_5"}, {11.0, "11"}})
        {
            const std::string name = std::string("DsssRate") + text + "Mbps";
            const Mode* response = mbps > 2 ? &made[1] : nullptr;
            made.push_back({.name = name,
                            .rateBps = mbps * 1e6,
                            .curves = ErrorCurves::Of(name),
                            .preambleNs = 192'000,
                            .symbolNs = 1000,
                            .serviceBits = 0,
                            .response = response,
                            .widthHz = 22e6,
                            .detectionWidthHz = 20e6,
                            .noiseW = NoiseW(20e6)});
        }
        return made;
    }();
    return modes;
}

// 802.11a's; or 802.11g's, which end in a signal extension.
template <bool ERP>
const std::vector<Mode>&
OfdmModes()
{
    static const std::vector<Mode> modes = [] {
        std::vector<Mode> made;
        made.reserve(8);
        const Mode* basic = nullptr;
        int mcs = 0; // The one with the same modulation and coding. 9 Mb/s has none.
        for (const int mbps : {6, 9, 12, 18, 24, 36, 48, 54})
        {
            const bool isBasic = mbps == 6 || mbps == 12 || mbps == 24;
            const std::string name = "OfdmRate" + std::to_string(mbps) + "Mbps";
            made.push_back({.name = (ERP ? "Erp" : "") + name,
                            .rateBps = mbps * 1e6,
                            .curves = ErrorCurves::Of(mbps == 9 ? name : "VhtMcs" + std::to_string(mcs++)),
                            .preambleNs = 20'000,
                            .symbolNs = 4000,
                            .serviceBits = 22,
                            .extensionNs = ERP ? 6000 : 0,
                            .response = isBasic ? nullptr : basic});
            basic = &made.back().Response();
        }
        return made;
    }();
    return modes;
}

struct Radio
{
    bool operator==(const Radio&) const = default;

    // Whether it has block acks and aggregates, as from 802.11n on.
    bool IsHt() const
    {
        return standard >= Standard::N;
    }

    bool IsLowBand() const
    {
        return bandHz < 3e9;
    }

    int64_t SlotNs() const
    {
        return standard == Standard::B ? 20'000 : 9000;
    }

    int64_t SifsNs() const
    {
        return IsLowBand() ? 10'000 : 16'000;
    }

    // In MPDUs.
    int BlockAckWindow() const
    {
        return !IsHt() ? 0 : standard == Standard::AX ? 256 : 64;
    }

    // The most packets of this size that one PPDU holds.
    int64_t PacketsPerPpdu(int packetBytes) const
    {
        return std::max(1, BlockAckWindow() * std::max(1, amsduBytes / packetBytes));
    }

    double ChannelNoiseW() const
    {
        return NoiseW(standard == Standard::B ? 22e6 : widthHz);
    }

    // The modes of 802.11b, a and g that its band has. The first is that of beacons.
    std::vector<Mode> NonHtModes() const
    {
        std::vector<Mode> modes = IsLowBand() ? DsssModes() : std::vector<Mode>();
        if (standard != Standard::B)
        {
            modes.insert(modes.end(), Ofdm().begin(), Ofdm().end());
        }
        return modes;
    }

    const std::vector<Mode>& Ofdm() const
    {
        return IsLowBand() ? OfdmModes<true>() : OfdmModes<false>();
    }

    // Those for data, by streams and then by MCS.
    std::vector<Mode> Modes() const
    {
        if (!IsHt())
        {
            return NonHtModes();
        }
        // These have no whole number of bits for each symbol and encoder in 802.11ac, as MHz, streams and MCS.
        constexpr std::array<int, 3> FORBIDDEN[] = {{20, 1, 9}, {20, 2, 9}, {20, 4, 9}, {80, 3, 6}, {160, 3, 9}};
        std::vector<Mode> modes;
        for (int count = 1; count <= streams; ++count)
        {
            for (int mcs = 0; mcs < (standard == Standard::N ? 8 : standard == Standard::AC ? 10 : 12); ++mcs)
            {
                const std::array key{static_cast<int>(widthHz / 1e6), count, mcs};
                if (standard != Standard::AC || !std::ranges::count(FORBIDDEN, key))
                {
                    modes.push_back(Mcs(mcs, count));
                }
            }
        }
        return modes;
    }

    // IEEE 802.11-2020, 19.5 and 21.5, and 802.11ax-2021, 27.5. The error curves of 802.11ax are those of LDPC.
    Mode Mcs(int mcs, int count) const
    {
        constexpr double BITS[] = {0.5, 1, 1.5, 2, 3, 4, 4.5, 5, 6, 20.0 / 3, 7.5, 25.0 / 3}; // On a subcarrier.
        constexpr int SUBCARRIERS[2][4] = {{52, 108, 234, 468}, {234, 468, 980, 1960}};       // By width.
        const bool n = standard == Standard::N;
        const bool he = standard == Standard::AX;
        const int64_t symbolNs = (he ? 12'800 : 3200) + guardNs;
        const double bits = BITS[mcs] * (SUBCARRIERS[he][std::lround(std::log2(widthHz / 20e6))] * count);
        const int encoders = he ? 1 : std::ceil(bits / (n ? 1280 : 2160) - 1e-9);
        const int trainingFields = count == 3 ? 4 : count;
        const std::string family = he ? "HeMcs" : "VhtMcs";
        return {.name = n ? "HtMcs" + std::to_string(8 * (count - 1) + mcs) : family + std::to_string(mcs),
                .rateBps = std::round(bits * 1e9 / symbolNs),
                .curves = ErrorCurves::Of(family + std::to_string(mcs)),
                .preambleNs = he ? 36'000 + 8000 * trainingFields : 32'000 + 4000 * trainingFields,
                .symbolNs = symbolNs,
                .serviceBits = 16 + 6 * encoders,
                .extensionNs = Ofdm().front().extensionNs,
                .response = &Ofdm()[mcs == 0  ? 0
                                    : mcs < 3 ? 2
                                              : 4], // By its non-HT reference rate.
                .widthHz = widthHz,
                .detectionWidthHz = he ? 20e6 : widthHz,
                .ht = true,
                .streams = count,
                .delimiterBytes = n ? 0 : 4,
                .bitsPerSymbol = bits};
    }

    // Its mode at `rateBps`, with as many streams as give that rate.
    Mode ConstantMode() const
    {
        const std::vector<Mode> modes = Modes();
        return *std::find_if(
            modes.rbegin(), modes.rend() - 1, [&](const Mode& mode) { return mode.rateBps == rateBps; });
    }

    Standard standard = Standard::AX;
    double bandHz = 5e9;
    double widthHz = 20e6;
    int streams = 1; // It has as many antennas.
    int64_t guardNs = 800;
    double rateBps = 0;          // 0 under rate control.
    int ampduBytes = 0;          // The longest A-MPDU; 0 for none.
    int amsduBytes = 0;          // The longest A-MSDU; 0 for none.
    double sensitivityDbm = -82; // It detects no weaker preamble,
    double detectionDb = 4;      // and none that is less far above noise and interference.

    GRADWAVE_RECORD(Radio,
                    standard,
                    bandHz,
                    widthHz,
                    streams,
                    guardNs,
                    rateBps,
                    ampduBytes,
                    amsduBytes,
                    sensitivityDbm,
                    detectionDb)
};

// One for each node.
struct Radios
{
    std::vector<Radio> nodes;

    GRADWAVE_RECORD(Radios, nodes)
};

// A mode as the settings and the notes see it. harness/settings/networks/wifi_rates.py explains the fields.
struct Rate
{
    std::string mode;
    std::string response;
    double rateBps;
    int streams;
    double needsDb;

    GRADWAVE_RECORD(Rate, mode, response, rateBps, streams, needsDb)
};

inline std::vector<Rate>
RatesOf(const Radio& radio)
{
    std::vector<Rate> rates;
    for (const Mode& mode : radio.Modes())
    {
        const double needsDb = ToDb(mode.idealSnr / mode.Diversity(radio.streams));
        rates.push_back({mode.name, mode.Response().name, mode.rateBps, mode.streams, needsDb});
    }
    return rates;
}

// A link has the modes of the lesser of its two radios.
inline const Radio&
Lesser(const Radio& one, const Radio& other)
{
    return std::pair{one.streams, one.rateBps} <= std::pair{other.streams, other.rateBps} ? one : other;
}

} // namespace gradwave
