// Which MPDUs of a frame a listener decodes, by the SINR over each of them.
#pragma once

#include "draws.h"
#include "phy.h"

#include <bit>
#include <optional>

namespace gradwave::fast
{

// A frame is not sensed until it is this old, so frames that start closer together collide.
constexpr int64_t SENSING_NS = 4000;

// One frame on the air: an aggregate, or a single MPDU.
struct Ppdu
{
    // MPDUs in a row that have one size.
    struct Subframes
    {
        int count;
        int bytes;
    };

    double PowerW(int node) const
    {
        return node == sender ? 0 : powersW[node];
    }

    int64_t Bytes() const
    {
        int64_t bytes = 0;
        for (const Subframes& alike : subframes)
        {
            bytes += int64_t{alike.count} * alike.bytes;
        }
        return bytes;
    }

    int64_t ArrivalNs(int node) const
    {
        return sensedAtNs + delaysNs[node];
    }

    int sender;
    int receiver;
    int kind; // The MAC's.
    const Mode* mode;
    std::vector<Subframes> subframes;
    int64_t startNs;
    int64_t endNs;
    int64_t navEndNs;   // Until when the others who decode it keep quiet.
    int64_t sensedAtNs; // Its start, with the delay after which its sender found the medium idle.
    bool lone;          // Everyone hears it, and nothing else is on the air.
    bool ended;
    const float* powersW; // At each node, unless it is lone.
    const uint16_t* delaysNs;
    std::vector<float> drawnW;
};

struct Reception
{
    // MPDUs in a row that have one fate.
    struct Verdict
    {
        int count;
        bool decoded;
    };

    std::vector<Verdict> verdicts;
    bool any = false;     // At least one MPDU was decoded.
    bool garbled = false; // The preamble was, but no MPDU.
    double snr = 0;       // With the interference at the frame's end.
    double powerW = 0;
};

// The radios' streams of random numbers. The others are the backoffs', by category and node.
constexpr uint64_t DECODING_DRAWS = UINT32_MAX;
constexpr uint64_t TIE_DRAWS = UINT32_MAX - 1;

class Decoder
{
  public:
    Decoder(const Phy& phy, uint64_t seed)
        : m_phy(phy),
          m_draws(seed, DECODING_DRAWS),
          m_life(m_draws.Exponential(1))
    {
    }

    // Call it before Decode. It notes when each of the other frames interferes.
    void Prepare(const Ppdu& ppdu, const std::vector<Ppdu*>& air)
    {
        m_changes.clear();
        for (const Ppdu* other : air)
        {
            if (other != &ppdu && other->startNs < ppdu.endNs && other->endNs > ppdu.startNs)
            {
                m_changes.push_back({std::max(other->startNs, ppdu.startNs), other, 1});
                if (other->endNs < ppdu.endNs)
                {
                    m_changes.push_back({other->endNs, other, -1});
                }
            }
        }
        if (m_changes.size() > 1)
        {
            std::ranges::sort(m_changes, {}, &Change::timeNs);
        }
        if (!m_changes.empty())
        {
            NoteCollision(ppdu);
        }
    }

    // Whether a listener decodes any MPDU of a frame that collided, where that is certain and needs no call to Decode.
    std::optional<bool> Overhears(const Ppdu& ppdu, int listener, double powerW, double overlookedW) const
    {
        const Mode& mode = *ppdu.mode;
        const int antennas = m_phy.radios[listener].streams;
        if (m_changes.empty() || m_collision == Collision::OTHER || antennas < mode.streams)
        {
            return std::nullopt;
        }
        const double combinedW = antennas == mode.streams ? powerW : powerW * mode.Diversity(antennas);
        if (m_collision == Collision::SPARES_LAST)
        {
            return combinedW >= mode.sureW ? std::optional(true) : std::nullopt;
        }
        double interferenceW = -overlookedW;
        for (const Change& change : m_changes)
        {
            interferenceW += change.ppdu->PowerW(listener);
        }
        const double scale = 1 + std::max(0.0, interferenceW) / mode.noiseW;
        const bool sure = combinedW >= mode.sureW * scale;
        return sure || combinedW <= mode.hopelessW * scale ? std::optional(sure) : std::nullopt;
    }

    // For a listener that has detected the frame. Unless `whole`, it stops at the first MPDU that it decodes.
    // It overlooks `overlookedW` of the interference until that first changes.
    void Decode(const Ppdu& ppdu, int listener, double powerW, double overlookedW, bool whole, Reception& reception)
    {
        const Mode& mode = *ppdu.mode;
        reception.powerW = powerW;
        const int antennas = m_phy.radios[listener].streams;
        if (antennas < mode.streams)
        {
            return;
        }
        const double combinedW = powerW * mode.Diversity(antennas);
        if (m_changes.empty() && combinedW >= mode.sureW)
        {
            reception.snr = combinedW / mode.noiseW;
            for (const Ppdu::Subframes& alike : ppdu.subframes)
            {
                Note(reception, alike.count, true);
            }
            return;
        }
        if (combinedW <= mode.hopelessW)
        {
            reception.garbled = true;
            return;
        }
        const bool headerLost = Cut(ppdu, listener, powerW, overlookedW);
        reception.snr = m_finalSnr;
        if (headerLost)
        {
            return;
        }
        double atNs = mode.preambleNs;
        const Stretch* stretch = m_stretches.data();
        // As in ns-3, the MPDUs fill the frame to its end, so that interference in its padding counts too.
        const double nsPerByte = (ppdu.endNs - ppdu.startNs - atNs) / ppdu.Bytes();
        for (const Ppdu::Subframes& alike : ppdu.subframes)
        {
            const double mpduNs = alike.bytes * nsPerByte;
            for (int left = alike.count; left > 0 && (whole || !reception.any);)
            {
                while (stretch->endNs <= atNs)
                {
                    ++stretch;
                }
                const int within = std::min<double>(left, (stretch->endNs - atNs) / mpduNs);
                const int count = std::max(1, within);
                Judge(reception,
                      count,
                      within ? Hazard(mode, stretch->snr, alike.bytes) : Across(mode, stretch, atNs, mpduNs));
                left -= count;
                atNs += count * mpduNs;
            }
        }
        reception.garbled = !reception.any;
    }

  private:
    struct Change
    {
        int64_t timeNs;
        const Ppdu* ppdu;
        int sign;
    };

    // Of steady interference. Its end is counted from the start of the frame.
    struct Stretch
    {
        double endNs;
        double snr;
    };

    struct Known
    {
        double snr;
        const ErrorCurve* curve;
        double perBit;
    };

    // In the first two, all the other frames began with this one.
    enum class Collision
    {
        THROUGHOUT,
        SPARES_LAST, // They have ended before its last MPDU.
        OTHER
    };

    void NoteCollision(const Ppdu& ppdu)
    {
        size_t starts = 0;
        for (const Change& change : m_changes)
        {
            starts += change.sign > 0 && change.timeNs <= ppdu.startNs + SENSING_NS;
        }
        const double bytes = ppdu.Bytes() - ppdu.subframes.back().bytes;
        const double lastNs = ppdu.startNs + ppdu.mode->preambleNs + bytes * ppdu.mode->nsPerByte;
        const bool allEnd = std::ranges::count(m_changes, -1, &Change::sign) * 2 == std::ssize(m_changes);
        m_collision = starts == m_changes.size() ? Collision::THROUGHOUT
                      : allEnd && 2 * starts == m_changes.size() && m_changes.back().timeNs <= lastNs
                          ? Collision::SPARES_LAST
                          : Collision::OTHER;
    }

    // Cuts the frame into stretches. True if interference that came after its detection destroyed its preamble.
    bool Cut(const Ppdu& ppdu, int listener, double powerW, double overlookedW)
    {
        const Mode& mode = *ppdu.mode;
        const int antennas = m_phy.radios[listener].streams;
        const auto snr = [&](const Mode& as, double otherW) {
            return powerW * as.Diversity(antennas) / (as.noiseW + std::max(0.0, otherW));
        };
        m_stretches.clear();
        double interferenceW = 0;
        double headerHazard = 0;
        for (const Change& change : m_changes)
        {
            const int64_t atNs = change.timeNs - ppdu.startNs;
            if (atNs > mode.preambleNs)
            {
                m_stretches.push_back({static_cast<double>(atNs), snr(mode, interferenceW - overlookedW)});
            }
            overlookedW = atNs > SENSING_NS ? 0 : overlookedW;
            interferenceW = std::max(0.0, interferenceW + change.sign * change.ppdu->PowerW(listener));
            if (change.sign > 0 && atNs > SENSING_NS && atNs < mode.preambleNs)
            {
                const Mode& header = m_phy.Header(mode);
                headerHazard = header.Hazard(snr(header, interferenceW), (mode.preambleNs - atNs) / header.nsPerByte);
            }
        }
        m_stretches.push_back({INFINITY, snr(mode, interferenceW - overlookedW)});
        m_finalSnr = snr(mode, interferenceW - JustEndedW(ppdu, listener));
        return Survivors(1, headerHazard) == 0;
    }

    // Of the frames that end together with this one, the power of those whose end reaches the listener first.
    double JustEndedW(const Ppdu& ppdu, int listener) const
    {
        double endedW = 0;
        for (const Change& change : m_changes)
        {
            const Ppdu& other = *change.ppdu;
            const bool first = other.endNs == ppdu.endNs && other.startNs == ppdu.startNs &&
                               other.ArrivalNs(listener) < ppdu.ArrivalNs(listener);
            endedW += first ? other.PowerW(listener) : 0;
        }
        return endedW;
    }

    // Mode::Hazard, remembered: among nodes that stand still, the same few SNRs come again and again.
    double Hazard(const Mode& mode, double snr, int bytes)
    {
        const ErrorCurve& curve = mode.Curve(bytes);
        Known& known = m_known[(std::bit_cast<uint64_t>(snr) >> 32) % m_known.size()];
        if (known.snr != snr || known.curve != &curve)
        {
            known = {snr, &curve, curve.HazardPerBit(snr)};
        }
        return 8.0 * bytes / mode.streams * known.perBit;
    }

    // The hazard of an MPDU that lies in several stretches.
    static double Across(const Mode& mode, const Stretch* stretch, double fromNs, double mpduNs)
    {
        double hazard = 0;
        for (const double endNs = fromNs + mpduNs; fromNs < endNs; fromNs = stretch++->endNs)
        {
            hazard += mode.Hazard(stretch->snr, (std::min(endNs, stretch->endNs) - fromNs) / mode.nsPerByte);
        }
        return hazard;
    }

    // How many of `count` trials pass before one fails. One exponential draw is used up by hazard until it runs out,
    // which is the same as a draw for each trial, and costs nothing while none fails.
    int Survivors(int count, double hazard)
    {
        if (count * hazard <= m_life)
        {
            m_life -= count * hazard;
            return count;
        }
        const int survivors = std::min<int>(count - 1, m_life / hazard);
        m_life = m_draws.Exponential(1);
        return survivors;
    }

    void Judge(Reception& reception, int count, double hazard)
    {
        constexpr double HOPELESS = 20;
        while (count > 0)
        {
            const int survivors = hazard > HOPELESS ? 0 : Survivors(count, hazard);
            const int lost = hazard > HOPELESS ? count : survivors < count;
            Note(reception, survivors, true);
            Note(reception, lost, false);
            count -= survivors + lost;
        }
    }

    static void Note(Reception& reception, int count, bool decoded)
    {
        if (count == 0)
        {
            return;
        }
        reception.any |= decoded;
        if (reception.verdicts.empty() || reception.verdicts.back().decoded != decoded)
        {
            reception.verdicts.push_back({0, decoded});
        }
        reception.verdicts.back().count += count;
    }

    const Phy& m_phy;
    Draws m_draws;
    double m_life;
    double m_finalSnr = 0;
    Collision m_collision = Collision::OTHER;
    std::array<Known, 512> m_known{};
    std::vector<Change> m_changes;
    std::vector<Stretch> m_stretches;
};

} // namespace gradwave::fast
