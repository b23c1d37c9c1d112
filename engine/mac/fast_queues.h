// What the MACs hold: it takes packets from the traffic layer, sorts them by receiver, and reports their fates.
// It holds as many as the bridge to ns-3 does, and gives up on them by the same rules.
#pragma once

#include "fast_contention.h"
#include "fast_lane.h"
#include "fast_tcp.h"

#include <optional>
#include <ranges>

namespace gradwave::fast
{

// An ADDBA request or response, which sets up block acks for a lane.
struct Handshake
{
    Lane* lane;
    bool response;
    int failures = 0;
    bool arrived = false;
};

// One access category of one node. Its priority is that category, or for beacons one above them all.
struct MacQueue : Contender
{
    int64_t held = 0;
    int64_t tickets = 0;
    bool failing = false; // The MAC gave up on the last packet, so it gets one at a time.
    bool feedDue = false;
    bool withdrawalDue = false;
    std::vector<Handshake> handshakes; // These go before any data.
    std::vector<Lane*> active;
    Lane* lastFed = nullptr;
    std::unordered_map<int, Lane> lanes;
};

class Queues : public Traffic
{
  public:
    Queues(const TrafficSettings& traffic,
           const GeometrySettings& geometry,
           const PhySettings& phy,
           const MacSettings& mac)
        : Traffic(traffic),
          m_mac(mac),
          m_phy(phy),
          m_medium(geometry, m_phy, mac.seed),
          m_contention(m_medium, phy.slotNs),
          m_peers(Nodes())
    {
        if (mac.tcpBufferBytes)
        {
            m_tcp.emplace(*this, traffic.packetBytes, mac.tcpBufferBytes);
        }
        m_macQueues.resize(Nodes());
    }

    int64_t NowNs() const final
    {
        return m_nowNs;
    }

  protected:
    static constexpr int BEACONS = CATEGORIES;

    // It is made when it is first needed, since most nodes only ever use one.
    MacQueue& QueueAt(int node, int category)
    {
        std::unique_ptr<MacQueue>& queue = m_macQueues[node][category];
        if (!queue)
        {
            const uint64_t stream = (static_cast<uint64_t>(category ^ BEST_EFFORT) << 32) + node;
            const Contender contender{.node = node,
                                      .priority = category,
                                      .edca = m_mac.qos && category != BEACONS,
                                      .draws = Draws(m_mac.seed, stream)};
            queue = std::make_unique<MacQueue>(MacQueue{contender});
            queue->Configure({}, m_mac.categories[category], m_phy);
            // An ad hoc node starts with a backoff. Others have spent theirs while they associated.
            if (m_nowNs == 0 && m_settings.accessPoints[node] < 0)
            {
                m_contention.Release(*queue, false, 0);
            }
        }
        return *queue;
    }

    // The traffic layer calls back from within the engine's own calls, so what it asks for waits until here.
    void CatchUp()
    {
        for (size_t at = 0; at < m_due.size(); ++at)
        {
            MacQueue& queue = *m_due[at];
            queue.feedDue = false;
            if (std::exchange(queue.withdrawalDue, false))
            {
                TakeBack(queue);
            }
            Fill(queue);
            if (HasWork(queue))
            {
                m_contention.Request(queue, m_nowNs);
            }
            else if (queue.wants)
            {
                m_contention.Withdraw(queue);
            }
        }
        m_due.clear();
    }

    void Feed(int node, int category) final
    {
        if (MacQueue& queue = QueueAt(node, category); !std::exchange(queue.feedDue, true))
        {
            m_due.push_back(&queue);
        }
    }

    void Fill(MacQueue& queue)
    {
        const int64_t depth = queue.failing ? 1 : m_mac.depth;
        Frame run;
        while (queue.held < depth && queue.priority != BEACONS && m_medium.powers.IsPresent(queue.node) &&
               Take(queue.node, queue.priority, run, depth - queue.held))
        {
            const int headerBytes = (m_mac.qos ? 26 : 24) + (run.token ? Tcp::HEADER_BYTES : m_mac.udpBytes);
            const int payloadBytes = run.packets > 1 ? run.packetBytes : run.bytes;
            const bool follows = queue.lastFed && queue.lastFed->dst == run.dst;
            Lane& lane = *(queue.lastFed = follows ? queue.lastFed : &LaneOf(queue, run.dst));
            lane.Push(run, payloadBytes + headerBytes + LLC_AND_CHECKSUM_BYTES, queue.tickets++, follows);
            queue.held += run.packets;
            if (!std::exchange(lane.listed, true))
            {
                queue.active.push_back(&lane);
            }
        }
    }

    static bool HasWork(const MacQueue& queue)
    {
        return !queue.handshakes.empty() ||
               std::ranges::any_of(queue.active, [](const Lane* lane) { return lane->Rank() != NEVER; });
    }

    // The lane whose turn it is, or null.
    static Lane* NextLane(const MacQueue& queue)
    {
        Lane* next = nullptr;
        int64_t least = NEVER;
        for (Lane* lane : queue.active)
        {
            const int64_t rank = lane->Rank();
            next = rank < least ? lane : next;
            least = std::min(least, rank);
        }
        return next;
    }

    Peer& PeerOf(int node, int other)
    {
        const auto [place, isNew] = m_peers[node].try_emplace(other);
        Peer& peer = place->second;
        if (isNew && (other == BROADCAST || m_mac.dataMode >= 0))
        {
            peer.mode = &m_phy.modes[other == BROADCAST ? m_mac.broadcastMode : m_mac.dataMode];
        }
        else if (isNew)
        {
            // Association has told the two ends their SNR.
            const Mode& slowest = m_phy.modes.front();
            const bool associated = m_settings.accessPoints[node] >= 0;
            Rate(peer, associated ? slowest.Quality(slowest.Snr(m_medium.powers.MeanW(node, other, m_nowNs), 0)) : 0);
        }
        return peer;
    }

    // Ideal rate control goes by the SNR at which the receiver got the last frame that it answered.
    void Rate(Peer& peer, double quality)
    {
        if (m_mac.dataMode < 0 && (quality != peer.quality || !peer.mode))
        {
            peer.quality = quality;
            peer.mode = &m_phy.Fastest(quality, &Mode::forData);
        }
    }

    // The lane's receiver has decoded some of the packets in flight.
    void Arrived(Lane& lane, const Signal& signal, const Reception& reception)
    {
        int64_t bytes = 0;
        for (const Signal::Part& part : signal.parts)
        {
            bytes += int64_t{part.count} * part.bytes;
        }
        const double nsPerByte = static_cast<double>(signal.endNs - signal.startNs) / bytes;
        Measured(lane.FirstInFlight()->run,
                 lane.dst,
                 lane.peer->dataSnr.Db(reception.powerW / m_phy.noiseW),
                 signal.mode->rateBps);
        lane.Receive(reception.verdicts, [&](Held& held) {
            Heard(held.run, lane.dst, held.run.packets * Lane::SubframeBytes(held) * nsPerByte + 0.5);
        });
        PassOn(lane);
    }

    void PassOn(Lane& lane)
    {
        lane.PassOn([&](const Frame& run) {
            if (run.token)
            {
                m_tcp->Receive(run, m_nowNs);
            }
        });
    }

    // The sender has learned which of the packets in flight have arrived: in answer to them, or else to a request.
    void Acknowledged(MacQueue& queue, Lane& lane, bool atOnce)
    {
        const int64_t before = lane.Packets();
        lane.request = Lane::Request::NONE;
        lane.ForEachInFlight([&](Held& held) {
            held.inFlight = false;
            if (!held.arrived)
            {
                held.failures += atOnce && m_mac.limitsBlockAckRetries;
                return;
            }
            lane.Acknowledge(held);
            lane.peer->silences = 0;
            queue.failing = false;
            if (held.run.token)
            {
                m_tcp->Learn(held.run, true, m_nowNs);
            }
        });
        Sweep(queue, lane, before, [&](Held& held) { return GivesUp(queue, lane, held); });
    }

    // The packets in flight got no answer. If they went as an aggregate, only a block-ack request can tell their fate.
    void Unanswered(MacQueue& queue, Lane& lane, bool aggregate)
    {
        // ns-3 keeps no count under block acks, except, by an oversight, for video and voice.
        const bool counts =
            lane.agreement != Lane::Agreement::ESTABLISHED || m_mac.limitsBlockAckRetries || queue.priority >= VIDEO;
        lane.ForEachInFlight([&](Held& held) {
            held.failures += counts;
            held.inFlight = aggregate;
        });
        lane.request = aggregate ? Lane::Request::DUE : lane.request;
        Sweep(queue, lane, lane.Packets(), [&](Held& held) { return GivesUp(queue, lane, held); });
    }

    // A broadcast has left.
    void Dispersed(MacQueue& queue, Lane& lane)
    {
        Sweep(queue, lane, lane.Packets(), [&](Held& held) {
            Settle(held.run, UNHEARD);
            return true;
        });
    }

    // Block acks would be asked for without end from a receiver that has gone.
    void CountSilence(MacQueue& queue, int receiver)
    {
        Peer& peer = PeerOf(queue.node, receiver);
        if (!m_mac.blockAckWindow || ++peer.silences < 3 * std::max(7, m_mac.retryLimit))
        {
            return;
        }
        peer.silences = 0;
        Lane& lane = LaneOf(queue, receiver);
        const int64_t before = lane.Packets();
        const auto drop = [&](Held& held) { return Drop(queue, held); };
        lane.SweepFresh(drop);
        Sweep(queue, lane, before, drop);
    }

    const MacSettings m_mac;
    const Phy m_phy;
    Medium m_medium;
    Contention m_contention;
    std::optional<Tcp> m_tcp;
    std::vector<MacQueue*> m_due;
    int64_t m_nowNs = 0;

  private:
    bool Stream(Leg& leg) final
    {
        if (m_tcp)
        {
            leg.streamed = true;
            m_tcp->Send(leg, m_nowNs);
        }
        return leg.streamed;
    }

    void CancelStream(Leg& leg) final
    {
        m_tcp->Cancel(leg, m_nowNs);
    }

    void Withdraw(int node, int category) final
    {
        QueueAt(node, category).withdrawalDue = true;
        Feed(node, category);
    }

    std::vector<Frame> Unsettled() const final
    {
        std::vector<Frame> runs;
        for (const std::unique_ptr<MacQueue>& queue : m_macQueues | std::views::join)
        {
            for (size_t at = 0; queue && at < queue->active.size(); ++at)
            {
                queue->active[at]->ListUnsettled(runs);
            }
        }
        return runs;
    }

    Lane& LaneOf(MacQueue& queue, int dst)
    {
        Lane& lane = queue.lanes[dst];
        if (!lane.peer)
        {
            lane.src = queue.node;
            lane.dst = dst;
            lane.category = queue.priority;
            lane.peer = &PeerOf(queue.node, dst);
        }
        return lane;
    }

    // A packet with a place in a block-ack window must be sent, or the receiver would wait for it.
    bool Cancels(Held& held, bool numbered)
    {
        const bool cancels = Unwanted(held.run) && !held.inFlight && !(numbered && m_mac.blockAckWindow);
        if (cancels)
        {
            Settle(held.run, CANCELLED);
        }
        return cancels;
    }

    void TakeBack(MacQueue& queue)
    {
        for (Lane* lane : std::vector(queue.active))
        {
            const int64_t before = lane->Packets();
            lane->SweepFresh([&](Held& held) { return Cancels(held, false); });
            Sweep(queue, *lane, before, [&](Held& held) { return Cancels(held, true); });
        }
    }

    bool GivesUp(MacQueue& queue, Lane& lane, Held& held)
    {
        if (held.failures < m_mac.retryLimit)
        {
            return Cancels(held, true);
        }
        // The receiver is told to stop waiting for it, and rate control starts afresh.
        lane.request = lane.agreement == Lane::Agreement::ESTABLISHED ? Lane::Request::DUE : lane.request;
        Rate(*lane.peer, 0);
        return Drop(queue, held);
    }

    bool Drop(MacQueue& queue, Held& held)
    {
        queue.failing = true;
        Settle(held.run, RETRY_LIMIT);
        if (held.run.token)
        {
            m_tcp->Learn(held.run, held.arrived, m_nowNs);
        }
        return true;
    }

    // `before` is how many packets the lane held before the caller began to change it.
    void Sweep(MacQueue& queue, Lane& lane, int64_t before, auto leaves)
    {
        lane.Sweep(leaves);
        if (lane.Packets() < before)
        {
            queue.held -= before - lane.Packets();
            Departed(queue.node, queue.priority);
        }
        if (lane.listed && lane.Packets() == 0 && lane.request != Lane::Request::DUE)
        {
            lane.listed = false;
            queue.active.erase(std::ranges::find(queue.active, &lane));
        }
    }

    std::vector<std::array<std::unique_ptr<MacQueue>, CATEGORIES + 1>> m_macQueues;
    std::vector<std::unordered_map<int, Peer>> m_peers;
};

} // namespace gradwave::fast
