// When the packets of flows arrive. Both engines use these times, so comparisons between them are paired.
#pragma once

#include "cell.h"
#include "draws.h"

#include <functional>
#include <queue>
#include <vector>

namespace gradwave
{

// The host's streams of random numbers. Those in between are the flows'.
constexpr uint64_t REPAIR_DRAWS = 0;
constexpr uint64_t TCP_TIMER_DRAWS = UINT32_MAX;

class Background
{
  public:
    struct Arrival
    {
        int flow;
        int64_t packets;
    };

    explicit Background(const TrafficSettings& settings)
        : m_settings(settings)
    {
        for (int flow = 0; flow < std::ssize(settings.flows); ++flow)
        {
            const FlowSettings& own = settings.flows[flow];
            Source& source = m_sources.emplace_back(Source{Draws(settings.seed, flow + 1)});
            if (own.pattern == SATURATED || own.packetsPerS <= 0)
            {
                continue;
            }
            // Each starts in its steady state, so that the load is right from time 0.
            if (own.pattern == ON_OFF && source.draws.Uniform() <= settings.burstShare)
            {
                source.burstEndS = source.draws.Exponential(settings.burstS);
            }
            Schedule(flow);
        }
    }

    int64_t NextNs() const
    {
        return m_due.empty() ? NEVER : m_due.top().first;
    }

    Arrival Pop()
    {
        Arrival arrival{m_due.top().second, 1};
        m_due.pop();
        const FlowSettings& own = m_settings.flows[arrival.flow];
        if (const double perSlot = own.packetsPerS * own.slotS; own.pattern == BERNOULLI && perSlot > 1)
        {
            // Above one packet a slot, the whole part comes every slot and the rest by chance.
            arrival.packets = static_cast<int64_t>(perSlot + 1 - m_sources[arrival.flow].draws.Uniform());
        }
        Schedule(arrival.flow);
        return arrival;
    }

  private:
    struct Source
    {
        Draws draws;
        double timeS = 0;
        double slot = 0;
        double burstEndS = 0;
    };

    void Schedule(int flow)
    {
        Source& source = m_sources[flow];
        const FlowSettings& own = m_settings.flows[flow];
        if (own.pattern == BERNOULLI)
        {
            source.slot += 1 + Geometric(source.draws.Uniform(), own.packetsPerS * own.slotS);
            source.timeS = source.slot * own.slotS;
        }
        else if (own.pattern == POISSON)
        {
            source.timeS += source.draws.Exponential(1 / own.packetsPerS);
        }
        else
        {
            SkipSilences(source, source.draws.Exponential(m_settings.burstShare / own.packetsPerS));
        }
        if (source.timeS < LAST_S)
        {
            m_due.emplace(std::llround(source.timeS * 1e9), flow);
        }
    }

    // Move on by `gapS` of burst time. Bursts and silences are exponential, and arrivals within a burst Poisson.
    void SkipSilences(Source& source, double gapS)
    {
        const double silenceS = m_settings.burstS * (1 / m_settings.burstShare - 1);
        if (gapS > 1e6 * m_settings.burstS) // So many bursts that their sum is its mean.
        {
            source.timeS = source.burstEndS = source.timeS + gapS / m_settings.burstShare;
            return;
        }
        while (source.timeS + gapS > source.burstEndS)
        {
            gapS -= source.burstEndS - source.timeS;
            source.timeS = source.burstEndS + source.draws.Exponential(silenceS);
            source.burstEndS = source.timeS + source.draws.Exponential(m_settings.burstS);
        }
        source.timeS += gapS;
    }

    static constexpr double LAST_S = 4e9;
    using Due = std::pair<int64_t, int>;

    TrafficSettings m_settings;
    std::vector<Source> m_sources;
    std::priority_queue<Due, std::vector<Due>, std::greater<>> m_due;
};

} // namespace gradwave
