// Linux's Wi-Fi queues, for one access category: fq_codel for each station, and equal airtime among stations.
//
// The next turn goes to the station that has had the least airtime, which is where mac80211's deficit round robin
// arrives by many small steps (ieee80211_next_txq). A turn is one aggregate. As under ath9k, the MAC holds the packets
// of two stations at a time, and as under the airtime queue limit (AQL), at most 12 ms of each.
#pragma once

#include "fq_codel.h"
#include "host.h"

#include <unordered_map>

namespace gradwave
{

class AirtimeQueue final : public Queue
{
  public:
    static constexpr int64_t TURN_NS = 5'000'000;      // AQL's low limit, which fits in the longest frame.
    static constexpr int64_t MOST_HELD_NS = 12'000'000; // Its high limit.

    AirtimeQueue(const MacView::Capacity& capacity, PacketRuns& dropped)
        : m_capacity(capacity),
          m_pool(std::make_shared<FqCodel::Pool>(FqCodel::Pool{dropped}))
    {
        m_capacity.bytes = capacity.bytes ? capacity.bytes : INT32_MAX;
    }

    void Enqueue(const PacketRun& run, bool first, int64_t nowNs) override
    {
        Station& station = StationOf(run.dst);
        m_largestBytes = std::max(m_largestBytes, run.MsduBytes() + OVERHEAD_BYTES);
        station.queue.Enqueue(run, first, nowNs);
        station.activeNs = nowNs;
        if (!std::exchange(station.scheduled, true))
        {
            CatchUp(station);
            Schedule(station);
        }
    }

    bool Dequeue(const Portion& most, PacketRun& run, int64_t nowNs) override
    {
        if (m_turn && m_turn->queue.Empty())
        {
            EndTurn();
        }
        if (!m_turn && !BeginTurn(nowNs))
        {
            return false;
        }
        Station& station = *m_turn;
        station.queue.Dequeue({std::min(most.packets, m_left.packets), m_left.bytes, OVERHEAD_BYTES}, run, nowNs);
        if (station.heldPackets == 0)
        {
            m_inMac.push_back(&station);
        }
        station.heldPackets += run.packets;
        station.heldBytes += AirBytes(run);
        m_left.packets -= run.packets;
        m_left.bytes -= AirBytes(run);
        if (m_left.packets == 0 || m_left.bytes < m_largestBytes || station.queue.Empty())
        {
            EndTurn();
        }
        return true;
    }

    void Remove(const Transfer& transfer, PacketRuns& removed) override
    {
        for (auto& [node, station] : m_stations)
        {
            if (!station.queue.Empty())
            {
                station.queue.Remove(transfer, removed);
            }
        }
    }

    void List(PacketRuns& runs) const override
    {
        for (const auto& [node, station] : m_stations)
        {
            station.queue.List(runs);
        }
    }

    void SetRate(int receiver, double rateBps)
    {
        if (Station& station = StationOf(receiver); rateBps != station.rateBps)
        {
            station.rateBps = rateBps;
            station.nsPerByte = 8e9 / rateBps;
            station.turnBytes = TurnBytes(station);
        }
    }

    void ChargeSending(int receiver, int64_t airNs)
    {
        StationOf(receiver).airtimeNs += airNs;
    }

    // What a station sends counts too, while it has had packets here of late (ieee80211_sta_register_airtime).
    void ChargeReceiving(int sender, int64_t airNs, int64_t nowNs)
    {
        constexpr int64_t ACTIVE_NS = 100'000'000;
        if (m_stations.size() < 2)
        {
            return;
        }
        if (Station& station = StationOf(sender); station.scheduled || station.activeNs > nowNs - ACTIVE_NS)
        {
            CatchUp(station);
            station.airtimeNs += airNs;
        }
    }

    // The MAC lets go of a run.
    void Complete(const PacketRun& run, bool failed, int64_t nowNs)
    {
        Station& station = StationOf(run.dst);
        station.heldBytes -= AirBytes(run);
        // A station that does not answer may have used no airtime for data, yet it has held the MAC up.
        station.airtimeNs += failed ? nowNs - station.servedNs : 0;
        station.servedNs = nowNs;
        if ((station.heldPackets -= run.packets) == 0)
        {
            std::erase(m_inMac, &station);
            if (station.scheduled && m_turn != &station)
            {
                Wait(station);
            }
        }
        if (failed && m_turn == &station)
        {
            EndTurn();
        }
    }

  private:
    // The most that a packet takes in an aggregate beyond its size: LLC, the MAC's header, checksum and delimiter.
    static constexpr int OVERHEAD_BYTES = 8 + 26 + 4 + 4 + 3;

    struct Station
    {
        explicit Station(const std::shared_ptr<FqCodel::Pool>& pool)
            : queue(pool)
        {
        }

        // With what the MAC is about to spend on it.
        int64_t CommittedNs() const
        {
            return airtimeNs + static_cast<int64_t>(heldBytes * nsPerByte);
        }

        FqCodel queue;
        double rateBps = 0;
        double nsPerByte = 8e9 / 6e6; // Until its first frame shows the rate.
        int64_t turnBytes = 0;
        int64_t airtimeNs = 0;
        int64_t heldPackets = 0; // By the MAC.
        int64_t heldBytes = 0;
        int64_t servedNs = 0; // Since when the MAC has been at work on those.
        int64_t activeNs = INT64_MIN;
        int64_t order = 0; // In which it came to wait for a turn.
        bool scheduled = false;
    };

    struct Place
    {
        explicit Place(Station& of)
            : committedNs(of.CommittedNs()),
              order(of.order),
              station(&of)
        {
        }

        // Whether it comes after the other. The heap has the greatest on top.
        bool operator<(const Place& other) const
        {
            return std::tie(committedNs, order) > std::tie(other.committedNs, other.order);
        }

        int64_t committedNs; // When it took this place.
        int64_t order;
        Station* station;
    };

    static int64_t AirBytes(const PacketRun& run)
    {
        return run.SizeBytes() + run.packets * OVERHEAD_BYTES;
    }

    int64_t TurnBytes(const Station& station) const
    {
        return std::min(m_capacity.bytes, static_cast<int64_t>(TURN_NS / station.nsPerByte));
    }

    Station& StationOf(int node)
    {
        if (!m_last || node != m_lastNode)
        {
            const auto [place, isNew] = m_stations.try_emplace(m_lastNode = node, m_pool);
            m_last = &place->second;
            m_last->turnBytes = isNew ? TurnBytes(*m_last) : m_last->turnBytes;
        }
        return *m_last;
    }

    // A station saves up no more than a turn while it has nothing waiting.
    void CatchUp(Station& station) const
    {
        station.airtimeNs = std::max(station.airtimeNs, m_levelNs - TURN_NS);
    }

    void Schedule(Station& station)
    {
        station.order = m_order++;
        if (station.heldPackets == 0)
        {
            Wait(station);
        }
    }

    void Wait(Station& station)
    {
        m_waiting.emplace_back(station);
        std::push_heap(m_waiting.begin(), m_waiting.end());
    }

    void PopWaiting()
    {
        std::pop_heap(m_waiting.begin(), m_waiting.end());
        m_waiting.pop_back();
    }

    // The station that has had the least, or null.
    Station* Neediest()
    {
        Station* neediest = NeediestWaiting();
        for (Station* station : m_inMac)
        {
            station->scheduled &= !station->queue.Empty();
            neediest = station->scheduled && (!neediest || Place(*neediest) < Place(*station)) ? station : neediest;
        }
        return neediest;
    }

    // Their airtime only grows, so a place that is out of date is too near the top, and is mended there.
    Station* NeediestWaiting()
    {
        while (!m_waiting.empty())
        {
            Station& station = *m_waiting.front().station;
            if (station.queue.Empty())
            {
                PopWaiting();
                station.scheduled = false;
            }
            else if (m_waiting.size() > 1 && station.airtimeNs > m_waiting.front().committedNs)
            {
                PopWaiting();
                Wait(station);
            }
            else
            {
                return &station;
            }
        }
        return nullptr;
    }

    bool BeginTurn(int64_t nowNs)
    {
        Station* station = Neediest();
        if (!station || (station->heldPackets == 0 && std::ssize(m_inMac) >= 2 * m_capacity.receivers))
        {
            return false;
        }
        const int64_t mostBytes = std::min(2 * m_capacity.bytes, station->turnBytes * MOST_HELD_NS / TURN_NS);
        m_left = {std::min(m_capacity.packets, 2 * m_capacity.packets - station->heldPackets),
                  std::min(station->turnBytes, mostBytes - station->heldBytes)};
        if (station->heldPackets > 0 && (m_left.packets <= 0 || m_left.bytes < m_largestBytes))
        {
            return false;
        }
        // Under OFDMA, several stations share the frame.
        if (const int64_t sharing = std::min<int64_t>(m_capacity.receivers, m_waiting.size() + m_inMac.size());
            sharing > 1)
        {
            m_left = {std::max<int64_t>(1, m_left.packets / sharing), m_left.bytes / sharing};
        }
        if (station->heldPackets == 0)
        {
            PopWaiting();
        }
        m_turn = station;
        m_levelNs = std::max(m_levelNs, station->airtimeNs);
        station->activeNs = nowNs;
        station->servedNs = station->heldPackets == 0 ? nowNs : station->servedNs;
        station->queue.SetRound(std::min(station->turnBytes, m_capacity.packets * m_largestBytes));
        return true;
    }

    void EndTurn()
    {
        Station& station = *std::exchange(m_turn, nullptr);
        if ((station.scheduled = !station.queue.Empty()))
        {
            Schedule(station);
        }
    }

    MacView::Capacity m_capacity;
    std::shared_ptr<FqCodel::Pool> m_pool;
    std::unordered_map<int, Station> m_stations;
    Station* m_last = nullptr;
    int m_lastNode = 0;
    std::vector<Place> m_waiting;  // A heap of those with packets here, and none in the MAC.
    std::vector<Station*> m_inMac; // These few are compared afresh, since what they are committed can also fall.
    int64_t m_order = 0;
    int64_t m_levelNs = 0; // The airtime that the stations with packets waiting have all had.
    Station* m_turn = nullptr;
    Portion m_left{0}; // Of that turn.
    int m_largestBytes = 0;
};

} // namespace gradwave
