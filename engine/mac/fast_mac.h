// The MACs and the channel of a whole cell: the parts, put together, and the loop that runs them and the host.
#pragma once

#include "frame_exchange.h"

namespace gradwave::fast
{

class FastMac final : public Mac, public MacView
{
  public:
    FastMac(Host& host, const GeometrySettings& geometry, const MacSettings& settings)
        : m_settings(settings),
          m_host(host),
          m_phy(settings.radios),
          m_medium(geometry, m_phy, settings.seed),
          m_access(m_medium, m_phy.slotNs),
          m_rates(m_phy, m_medium.propagation, settings.accessPoints.front() >= 0),
          m_association(m_settings.accessPoints, m_phy, m_medium.propagation.geometry),
          m_queues(m_settings, host, m_timeline, m_phy, m_medium.propagation, m_access, m_rates, m_association),
          m_exchanges(m_settings, host, m_timeline, m_phy, m_medium, m_access, m_rates, m_queues)
    {
        host.Attach(*this);
    }

    int64_t NowNs() const override
    {
        return m_timeline.nowNs;
    }

    Capacity CapacityOf(int) const override
    {
        return {m_phy.common.PacketsPerPpdu(m_settings.packetBytes), m_phy.common.ampduBytes};
    }

    std::vector<PacketRun> Unsettled() const override
    {
        return m_queues.Unsettled();
    }

    void Run(int64_t untilNs) override
    {
        if (!std::exchange(m_started, true))
        {
            m_host.Start(); // Only now is every persistence set.
        }
        while (true)
        {
            if (!m_host.Woken().empty())
            {
                m_queues.ServeWoken();
            }
            const int64_t limitNs = m_host.HasOutcomes() ? NowNs() : untilNs;
            const Event& event = m_timeline.Next();
            int64_t nextNs = std::min(event.timeNs, m_host.TimerNs());
            if (nextNs > m_medium.BusyForAllNs() && limitNs > m_medium.BusyForAllNs())
            {
                nextNs = std::min(nextNs, std::max(NowNs(), m_access.NextNs()));
            }
            m_timeline.nowNs = std::min(nextNs, limitNs);
            if (nextNs > limitNs)
            {
                return;
            }
            if (event.timeNs == nextNs && event.type != Event::PPDU_STARTS)
            {
                m_exchanges.Handle(m_timeline.Pop());
            }
            else if (m_host.TimerNs() == nextNs)
            {
                m_host.RunTimer();
            }
            else
            {
                m_exchanges.StartPpdus();
            }
        }
    }

    void SetAccess(int node, int category, const Access& access) override
    {
        m_queues.Configure(node, category, access);
        m_access.Disturb();
    }

    void SetPresence(int node, bool present) override
    {
        if (m_medium.propagation.IsPresent(node) != present)
        {
            m_medium.SetPresence(node, present);
            for (int category = 0; category < CATEGORIES; ++category)
            {
                m_queues.Wake(node, category);
            }
        }
    }

    bool IsAssociated(int node) override
    {
        return m_association.HasJoined(node, NowNs());
    }

    std::vector<Point> Positions() override
    {
        std::vector<Point> positions;
        for (int node = 0; node < std::ssize(m_phy.radios); ++node)
        {
            positions.push_back(m_medium.propagation.geometry.Position(node, NowNs()));
        }
        return positions;
    }

    double RadioEnergyJ(int node) const override
    {
        const double idleW = m_settings.idleW;
        return 1e-9 * (idleW * NowNs() + (m_settings.transmitW - idleW) * m_medium.SendingNs(node, NowNs()) +
                       (m_settings.receiveW - idleW) * m_medium.ReceivingNs(node));
    }

  private:
    const MacSettings m_settings;
    Host& m_host;
    Timeline m_timeline;
    Phy m_phy;
    Medium m_medium;
    ChannelAccess m_access;
    RateControl m_rates;
    Association m_association;
    TxQueues m_queues;
    FrameExchanges m_exchanges;
    bool m_started = false;
};

} // namespace gradwave::fast
