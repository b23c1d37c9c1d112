// What each node keeps on the others that it sends to, and the rate that it chooses for them.
#pragma once

#include "host/packet_run.h"
#include "phy/phy.h"
#include "phy/propagation.h"

#include <unordered_map>
#include <utility>

namespace gradwave::fast
{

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

// Of these modes, the fastest that a link of this Mode::Quality allows, or else the first.
inline const Mode&
Fastest(const std::vector<Mode>& modes, double quality)
{
    const Mode* best = &modes.front();
    for (const Mode& mode : modes)
    {
        best = mode.rateBps > best->rateBps && quality > mode.Quality(mode.idealSnr) ? &mode : best;
    }
    return *best;
}

// A receiver as one sender sees it, whichever queue sends to it.
struct RemoteStation
{
    // Ideal rate control goes by the SNR at which the receiver got the last frame that it answered. As in ns-3, it
    // chooses again only when that changes, even if the frame was 802.11b's, whose SNR counts for 22 MHz.
    void Report(double measured, const Mode& sentAt)
    {
        quality = sentAt.Quality(measured);
        if (modes->size() > 1 && std::exchange(snr, measured) != measured)
        {
            mode = &Fastest(*modes, quality);
        }
    }

    void StartAfresh()
    {
        Report(0, *mode);
    }

    const std::vector<Mode>* modes = nullptr;
    const Mode* mode = nullptr; // For data.
    double snr = 0;
    double quality = 0;
    int silences = 0; // Unanswered frames since a packet was last acknowledged.
    Decibels dataSnr;
    Decibels responseSnr;
};

class RateControl
{
  public:
    RateControl(Phy& phy, Propagation& propagation, bool associated)
        : m_phy(phy),
          m_propagation(propagation),
          m_associated(associated),
          m_stations(phy.radios.size())
    {
    }

    RemoteStation& Station(int node, int other, int64_t nowNs)
    {
        const auto [place, isNew] = m_stations[node].try_emplace(other);
        RemoteStation& station = place->second;
        if (isNew && other == BROADCAST)
        {
            station.mode = &m_phy.broadcast;
        }
        else if (isNew)
        {
            station.modes = &m_phy.ModesBetween(node, other);
            station.mode = &station.modes->front();
            if (const Mode& mode = m_phy.lowest; m_associated) // Association has told the two ends their SNR.
            {
                const double powerW = m_propagation.MeanW(node, other, nowNs);
                station.Report(powerW * mode.Diversity(m_phy.radios[other].streams) / mode.noiseW, mode);
            }
        }
        return station;
    }

    const Mode& RtsMode(const RemoteStation& station) const
    {
        return m_phy.common.rateBps ? station.mode->Response() : Fastest(m_phy.basicModes, station.quality);
    }

  private:
    Phy& m_phy;
    Propagation& m_propagation;
    const bool m_associated;
    std::vector<std::unordered_map<int, RemoteStation>> m_stations;
};

} // namespace gradwave::fast
