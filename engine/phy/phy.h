// What the radios of one cell have in common, and the modes of the link between any two.
#pragma once

#include "radio.h"

#include <list>

namespace gradwave::fast
{

class Phy
{
  public:
    // One for each node. They differ only in their streams, rate and guard interval.
    explicit Phy(const std::vector<Radio>& nodes)
        : radios(nodes),
          common(nodes.front()),
          slotNs(common.SlotNs()),
          sifsNs(common.SifsNs()),
          noiseW(common.ChannelNoiseW()),
          sensitivityW(FromDb(common.sensitivityDbm - 30)),
          detectionSnr(FromDb(common.detectionDb)),
          fewestAntennas(std::ranges::min(nodes, {}, &Radio::streams).streams),
          basicModes(BasicModes(common)),
          lowest(basicModes.front()),
          broadcast(common.IsHt() || !common.rateBps ? lowest
                                                     : std::ranges::min(nodes, {}, &Radio::rateBps).ConstantMode())
    {
    }

    // At a constant rate there is only one.
    const std::vector<Mode>& ModesBetween(int node, int other)
    {
        const Radio& radio = Lesser(radios[node], radios[other]);
        const auto found = std::ranges::find(m_modes, radio, &Modes::first);
        return found != m_modes.end()
                   ? found->second
                   : m_modes.emplace_back(radio, radio.rateBps ? std::vector{radio.ConstantMode()} : radio.Modes())
                         .second;
    }

    // A frame's preamble is as robust as this mode. At 2.4 GHz, a cell has frames of both kinds.
    const Mode& Header(const Mode& mode) const
    {
        const Mode& dsss = DsssModes().front();
        return mode.preambleNs == dsss.preambleNs ? dsss : common.Ofdm().front();
    }

    // From the end of a frame, until its sender knows that no response is coming.
    int64_t ResponseTimeoutNs(const Mode& mode) const
    {
        return sifsNs + slotNs + mode.Response().preambleNs;
    }

    // What a PPDU that could not be decoded adds to the wait after it: the ACK, or after an HT PPDU the block ack, that
    // may follow it (IEEE 802.11-2020, table 10-8).
    int64_t EifsNs(const Mode& mode) const
    {
        return sifsNs + mode.Response().PpduNs(mode.ht ? 32 : 14) - mode.extensionNs;
    }

    // `otherW` is the noise and interference.
    bool Detects(int listener, double powerW, double otherW) const
    {
        return powerW >= sensitivityW && powerW * radios[listener].streams >= detectionSnr * otherW;
    }

    const std::vector<Radio> radios;
    const Radio common;
    const int64_t slotNs;
    const int64_t sifsNs;
    const double noiseW; // Over the whole channel.
    const double sensitivityW;
    const double detectionSnr;
    const int fewestAntennas;
    const std::vector<Mode> basicModes;
    const Mode lowest; // Of beacons and other management frames.
    const Mode broadcast;

  private:
    using Modes = std::pair<Radio, std::vector<Mode>>;

    static std::vector<Mode> BasicModes(const Radio& radio)
    {
        std::vector<Mode> modes = radio.NonHtModes();
        std::erase_if(modes, [](const Mode& mode) { return mode.response; });
        return modes;
    }

    std::list<Modes> m_modes;
};

} // namespace gradwave::fast
