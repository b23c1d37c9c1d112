// The messages that are under way, and how each ends.
#pragma once

#include "transfer.h"

#include <list>
#include <map>
#include <unordered_map>

namespace gradwave
{

class Transfers
{
  public:
    // Whether the queues mix a message's packets with those of others.
    explicit Transfers(bool interleaved)
        : m_interleaved(interleaved)
    {
    }

    Transfer& Add(const Transfer& transfer)
    {
        Message& message = m_messages[transfer.id];
        ++message.unfinished;
        Transfer& added = message.transfers.emplace_back(transfer);
        added.quietBeforeNs = QuietNs(transfer.sentNs);
        return added;
    }

    // TCP's packets, of any connection, start a hop or end one.
    void CountTcp(int64_t packets, int64_t nowNs)
    {
        m_quietNs = QuietNs(nowNs);
        m_countedNs = nowNs;
        m_tcpPackets += packets;
    }

    // Those of one message; null once all have finished.
    std::list<Transfer>* Find(int64_t id)
    {
        const auto found = m_messages.find(id);
        return found == m_messages.end() ? nullptr : &found->second.transfers;
    }

    void Report(const Transfer& transfer, int dst, Status status, int64_t nowNs)
    {
        Route& route = m_routes[{transfer.src, dst}];
        const TimeSplit split = Tally(route, transfer, nowNs);
        route.arrived += status == Status::DELIVERED || status == Status::PARTIAL;
        route.lost += status == Status::LOST;
        m_outcomes.push_back(
            {.id = transfer.id,
             .dst = dst,
             .timeNs = nowNs,
             .status = status,
             .attempts = transfer.attempts,
             .queueNs = split.queueNs,
             .contentionNs = split.contentionNs,
             .airNs = split.airNs,
             .transportNs = split.transportNs,
             .lostRanges = status == Status::PARTIAL ? transfer.lostRanges : std::vector<ByteRange>()});
    }

    // Call it whenever a transfer has lost packets, or TCP has ended it.
    void FinishIfDone(Transfer& transfer, int64_t nowNs)
    {
        if (!transfer.IsEmpty() || (transfer.streamed && !transfer.ended))
        {
            return;
        }
        if (!std::exchange(transfer.ended, true))
        {
            ReportDatagrams(transfer, nowNs);
        }
        if (std::exchange(transfer.source, nullptr) && --m_messages.at(transfer.id).unfinished == 0)
        {
            m_finished.push_back(transfer.id);
        }
    }

    void TimedOut(int src, int dst)
    {
        ++m_routes[{src, dst}].timeouts;
    }

    bool HasOutcomes() const
    {
        return !m_outcomes.empty();
    }

    std::vector<Outcome> TakeOutcomes()
    {
        for (const int64_t id : std::exchange(m_finished, {}))
        {
            m_messages.erase(id);
        }
        return std::exchange(m_outcomes, {});
    }

    std::vector<Route> Routes(int64_t nowNs) const
    {
        auto tallies = m_routes;
        for (const auto& [id, message] : m_messages)
        {
            for (const Transfer& transfer : message.transfers)
            {
                if (!transfer.ended && transfer.dst != BROADCAST)
                {
                    Tally(tallies[{transfer.src, transfer.dst}], transfer, nowNs);
                }
            }
        }
        std::vector<Route> routes;
        for (auto& [ends, route] : tallies)
        {
            std::tie(route.src, route.dst) = ends;
            routes.push_back(route);
        }
        return routes;
    }

  private:
    struct Message
    {
        std::list<Transfer> transfers;
        int64_t unfinished = 0;
    };

    // For how long, in all, no packet of TCP's has been under way.
    int64_t QuietNs(int64_t nowNs) const
    {
        return m_quietNs + (m_tcpPackets == 0 ? nowNs - m_countedNs : 0);
    }

    TimeSplit Tally(Route& route, const Transfer& transfer, int64_t nowNs) const
    {
        const TimeSplit split = transfer.Split(m_interleaved, nowNs);
        ++route.messages;
        route.queueNs += split.queueNs;
        route.contentionNs += split.contentionNs;
        route.airNs += split.airNs;
        route.transportNs += split.transportNs;
        route.stalledNs += std::min(split.transportNs, QuietNs(nowNs) - transfer.quietBeforeNs);
        return split;
    }

    void ReportDatagrams(const Transfer& transfer, int64_t nowNs)
    {
        const Status failure = transfer.stopped ? transfer.stoppedAs : Status::LOST;
        if (transfer.dst != BROADCAST)
        {
            const Status incomplete = !transfer.stopped && transfer.arrivedBytes > 0 ? Status::PARTIAL : failure;
            const bool whole = transfer.arrivedBytes == transfer.bytes;
            Report(transfer, transfer.dst, whole ? Status::DELIVERED : incomplete, nowNs);
        }
        for (size_t at = 0; at < transfer.receivers.size(); ++at)
        {
            if (transfer.listeners[at].heardBytes < transfer.bytes)
            {
                Report(transfer, transfer.receivers[at], failure, nowNs);
            }
        }
    }

    const bool m_interleaved;
    int64_t m_tcpPackets = 0;
    int64_t m_countedNs = 0;
    int64_t m_quietNs = 0;
    std::unordered_map<int64_t, Message> m_messages;
    std::vector<int64_t> m_finished; // To forget, once no caller can be holding one of their transfers.
    std::vector<Outcome> m_outcomes;
    std::map<std::pair<int, int>, Route> m_routes; // Of the messages that have ended, by sender and receiver.
};

} // namespace gradwave
