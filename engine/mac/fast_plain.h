// A shortcut for the plainest cell: co-located ad hoc nodes that send bare frames at one rate, under DCF. With no
// capture and no noise, it gives the results of the whole engine in a third of the time.
#pragma once

#include "fast_contention.h"
#include "traffic.h"

namespace gradwave::fast
{

class PlainCell final : public Traffic
{
  public:
    PlainCell(const TrafficSettings& traffic,
              const GeometrySettings& geometry,
              const PhySettings& phy,
              const MacSettings& mac)
        : Traffic(traffic),
          m_mac(mac),
          m_phy(phy),
          m_mode(m_phy.modes[mac.dataMode]),
          m_fullFrameNs(m_mode.FrameNs(traffic.packetBytes + OVERHEAD_BYTES)),
          m_ackNs(m_phy.AnswerTo(m_mode).FrameNs(ACK_BYTES)),
          m_snrDb(ToDb(Powers(geometry).MeanW(0, 1, 0) / m_phy.noiseW))
    {
        m_stations.reserve(Nodes());
        for (int node = 0; node < Nodes(); ++node)
        {
            m_stations.push_back(
                {{.node = node, .priority = BEST_EFFORT, .edca = false, .draws = Draws(mac.seed, node)}});
            SetAccess(node, BEST_EFFORT, {});
            BackOff(m_stations.back());
        }
    }

    std::vector<Outcome> Advance(int64_t untilNs) override
    {
        if (!std::exchange(m_started, true))
        {
            Start(); // Only now is every persistence set.
        }
        while (true)
        {
            const int64_t limitNs = m_outcomes.empty() ? untilNs : m_nowNs;
            const int64_t eventNs = m_events.empty() ? NEVER : m_events.back().timeNs;
            const int64_t arrivalNs = m_background.NextNs();
            const int64_t nextNs = std::min({eventNs, arrivalNs, m_nextSendNs});
            m_nowNs = std::min(nextNs, limitNs);
            if (nextNs > limitNs)
            {
                return TakeOutcomes();
            }
            if (eventNs == nextNs)
            {
                const Event event = m_events.back();
                m_events.pop_back();
                (this->*event.handler)(*event.station);
            }
            else if (arrivalNs == nextNs)
            {
                Arrive();
            }
            else
            {
                Transmit();
            }
        }
    }

    void SetAccess(int node, int, const Access& access) override
    {
        m_stations[node].Configure(access, m_mac.categories[BEST_EFFORT], m_phy);
    }

    // A plain cell has no movement, energy or absences.
    std::vector<Point> ReadPositions() override
    {
        return {};
    }

    double RadioEnergyJ(int) const override
    {
        return 0;
    }

    void SetPresence(int, bool) override
    {
    }

  private:
    static constexpr int OVERHEAD_BYTES = 24 + LLC_AND_CHECKSUM_BYTES;

    // It `wants` the medium while it has a frame, and is `granted` it until that frame's ACK or timeout.
    struct Station : Contender
    {
        int frameFailures = 0;
        Frame frame;
    };

    struct Event
    {
        int64_t timeNs;
        void (PlainCell::*handler)(Station&);
        Station* station;
    };

    int64_t NowNs() const override
    {
        return m_nowNs;
    }

    int64_t AirNs(const Frame& frame) const
    {
        return frame.bytes == m_settings.packetBytes ? m_fullFrameNs : m_mode.FrameNs(frame.bytes + OVERHEAD_BYTES);
    }

    int64_t SendNs(const Station& station) const
    {
        return station.fromNs + station.slots * m_phy.slotNs;
    }

    void Schedule(int64_t timeNs, void (PlainCell::*handler)(Station&), Station& station)
    {
        // There are only a few, latest first.
        auto place = m_events.end();
        while (place != m_events.begin() && (place - 1)->timeNs <= timeNs)
        {
            --place;
        }
        m_events.insert(place, {timeNs, handler, &station});
    }

    void Count(Station& station, int64_t slots)
    {
        station.slots = slots;
        station.fromNs = std::max(m_nowNs, m_busyEndNs) + station.aifsNs;
        if (!std::exchange(station.counting, true))
        {
            m_counting.push_back(&station);
        }
    }

    void BackOff(Station& station)
    {
        Count(station, station.DrawBackoff());
    }

    void Contend(Station& station)
    {
        station.DrawMisses();
        m_nextSendNs = std::min(m_nextSendNs, SendNs(station));
    }

    bool Load(Station& station)
    {
        station.frameFailures = 0;
        return station.wants = Take(station.node, BEST_EFFORT, station.frame);
    }

    void Feed(int node, int) override
    {
        Station& station = m_stations[node];
        if (station.wants || station.granted || !Load(station))
        {
            return;
        }
        // Backoff goes on after a transmission even with nothing to send. Once it is over, a new frame needs
        // another only if it finds the medium busy.
        if (!station.counting || station.slots == 0 || SendNs(station) <= m_nowNs)
        {
            const bool awaitsOwnAck =
                node == m_addressee && m_nowNs >= m_dataEndNs && m_nowNs < m_dataEndNs + m_phy.sifsNs;
            m_nowNs < m_busyEndNs && !awaitsOwnAck ? BackOff(station) : Count(station, 0);
        }
        Contend(station);
    }

    void Withdraw(int node, int) override
    {
        Station& station = m_stations[node];
        if (!station.wants || station.granted || !Unwanted(station.frame))
        {
            return;
        }
        Settle(station.frame, CANCELLED);
        Departed(node, BEST_EFFORT);
        if (!Load(station)) // Otherwise the next frame inherits the countdown.
        {
            FindNextSender();
        }
    }

    void FindNextSender()
    {
        m_nextSendNs = NEVER;
        for (const Station* station : m_counting)
        {
            m_nextSendNs = std::min(m_nextSendNs, station->wants ? SendNs(*station) : NEVER);
        }
    }

    void Transmit()
    {
        const int64_t sensedNs = m_nowNs + SENSING_NS;
        m_senders.clear();
        m_dataEndNs = 0;
        for (Station* station : m_counting)
        {
            if (station->wants && SendNs(*station) <= sensedNs)
            {
                m_senders.push_back(station);
                m_dataEndNs = std::max(m_dataEndNs, SendNs(*station) + AirNs(station->frame));
            }
        }
        const bool alone = m_senders.size() == 1;
        m_addressee = alone ? m_senders[0]->frame.dst : BROADCAST;
        m_busyEndNs = m_dataEndNs + (m_addressee == BROADCAST ? 0 : m_phy.sifsNs + m_ackNs);
        for (Station* sender : m_senders)
        {
            sender->granted = true;
            Attempted(sender->frame, m_mode.rateBps);
            const int64_t endNs = SendNs(*sender) + AirNs(sender->frame);
            if (alone)
            {
                Schedule(endNs, &PlainCell::Deliver, *sender);
            }
            if (sender->frame.dst == BROADCAST || alone)
            {
                Schedule(alone ? m_busyEndNs : endNs, &PlainCell::Finish, *sender);
            }
            else
            {
                Schedule(endNs + m_phy.AnswerTimeoutNs(m_mode), &PlainCell::TimeOut, *sender);
            }
        }
        Freeze(sensedNs);
    }

    // The others keep the slots that they have left, for after the busy spell.
    void Freeze(int64_t sensedNs)
    {
        int64_t fromNs = NEVER;
        int64_t elapsed = 0;
        size_t kept = 0;
        m_nextSendNs = NEVER;
        for (Station* station : m_counting)
        {
            if (station->fromNs != fromNs) // Most count from the same instant, which saves the division.
            {
                fromNs = station->fromNs;
                elapsed = fromNs > sensedNs ? -1 : (sensedNs - fromNs) / m_phy.slotNs;
            }
            // A memoryless station has also lost the trial in which the others began.
            const int64_t spent = station->memoryless ? elapsed + 1 : std::max<int64_t>(0, elapsed);
            station->slots = std::max<int64_t>(0, station->slots - spent);
            station->fromNs = std::max(station->fromNs, m_busyEndNs + station->aifsNs);
            station->counting = !station->granted && (station->wants || station->slots > 0);
            if (station->counting)
            {
                m_counting[kept++] = station;
                m_nextSendNs = std::min(m_nextSendNs, station->wants ? SendNs(*station) : NEVER);
            }
        }
        m_counting.resize(kept);
    }

    void Deliver(Station& sender)
    {
        Frame& frame = sender.frame;
        const bool toAll = frame.dst == BROADCAST;
        for (int node = toAll ? 0 : frame.dst; node <= (toAll ? m_settings.workers : frame.dst); ++node)
        {
            Measured(frame, node, m_snrDb, m_mode.rateBps);
            Heard(frame, node, AirNs(frame));
        }
    }

    // After an ACK, or a broadcast, which has none and so never widens the window.
    void Finish(Station& sender)
    {
        if (sender.frame.dst == BROADCAST)
        {
            Settle(sender.frame, UNHEARD);
        }
        else
        {
            MeasuredAck(sender.frame, m_snrDb, m_mode.rateBps);
            sender.failures = 0;
        }
        Release(sender, true);
    }

    void TimeOut(Station& sender)
    {
        sender.Fail(m_mac.retryLimit);
        if (++sender.frameFailures == m_mac.retryLimit)
        {
            Settle(sender.frame, RETRY_LIMIT);
        }
        else if (Unwanted(sender.frame))
        {
            Settle(sender.frame, CANCELLED);
        }
        Release(sender, sender.frame.settled);
    }

    void Release(Station& sender, bool frameLeaves)
    {
        sender.granted = false;
        BackOff(sender);
        if (frameLeaves)
        {
            Departed(sender.node, BEST_EFFORT);
            Load(sender);
        }
        if (sender.wants)
        {
            Contend(sender);
        }
    }

    std::vector<Frame> Unsettled() const override
    {
        std::vector<Frame> frames;
        for (const Station& station : m_stations)
        {
            if (station.wants && !station.frame.settled)
            {
                frames.push_back(station.frame);
            }
        }
        return frames;
    }

    const MacSettings m_mac;
    const Phy m_phy;
    const Mode& m_mode;
    const int64_t m_fullFrameNs;
    const int64_t m_ackNs;
    const double m_snrDb;
    std::vector<Station> m_stations;
    std::vector<Station*> m_counting;
    std::vector<Station*> m_senders;
    std::vector<Event> m_events;
    bool m_started = false;
    int m_addressee = BROADCAST;
    int64_t m_nowNs = 0;
    int64_t m_dataEndNs = 0;
    int64_t m_busyEndNs = 0;
    int64_t m_nextSendNs = NEVER;
};

} // namespace gradwave::fast
