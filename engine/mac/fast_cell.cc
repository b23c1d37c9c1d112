// The fast engine's frame exchanges, and its clock. It takes one step for each frame, however many packets that holds.
#include "fast_cell.h"

#include "fast_plain.h"
#include "fast_queues.h"

namespace gradwave
{
namespace fast
{
namespace
{

constexpr int RTS_BYTES = 20; // A CF-End too.
constexpr int REQUEST_BYTES = 24;
constexpr int HANDSHAKE_BYTES = 37;
constexpr int64_t LONGEST_FRAME_NS = 5'484'000;
constexpr int64_t BEACON_INTERVAL_NS = 102'400'000;
constexpr int64_t HANDSHAKE_TIMEOUT_NS = 5 * MS;
constexpr int64_t HANDSHAKE_PAUSE_NS = 200 * MS;

class FastCell final : public Queues
{
  public:
    FastCell(const TrafficSettings& traffic,
             const GeometrySettings& geometry,
             const PhySettings& phy,
             const MacSettings& mac)
        : Queues(traffic, geometry, phy, mac),
          m_exchanges(Nodes())
    {
        for (int node = 0; node < Nodes(); ++node)
        {
            QueueAt(node, traffic.category);
            if (traffic.accessPoints[node] == node)
            {
                MacQueue& beacons = QueueAt(node, BEACONS);
                Schedule(beacons.draws.Integer(BEACON_INTERVAL_NS), BEACON_DUE, &beacons);
            }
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
            if (!m_due.empty())
            {
                CatchUp();
            }
            const int64_t limitNs = m_outcomes.empty() ? untilNs : m_nowNs;
            const int64_t eventNs = m_events.empty() ? NEVER : m_events.back().timeNs;
            const int64_t arrivalNs = m_background.NextNs();
            const int64_t alarmNs = m_tcp ? m_tcp->NextNs() : NEVER;
            int64_t nextNs = std::min({eventNs, arrivalNs, alarmNs});
            if (nextNs > m_medium.BusyForAllNs() && limitNs > m_medium.BusyForAllNs())
            {
                nextNs = std::min(nextNs, std::max(m_nowNs, m_contention.NextNs()));
            }
            m_nowNs = std::min(nextNs, limitNs);
            if (nextNs > limitNs)
            {
                return TakeOutcomes();
            }
            if (eventNs == nextNs && m_events.back().type != FRAME_STARTS)
            {
                Dispatch();
            }
            else if (arrivalNs == nextNs)
            {
                Arrive();
            }
            else if (alarmNs == nextNs)
            {
                m_tcp->Ring();
            }
            else
            {
                StartFrames();
            }
        }
    }

    void SetAccess(int node, int category, const Access& access) override
    {
        QueueAt(node, category).Configure(access, m_mac.categories[category], m_phy);
        m_contention.Disturb();
    }

    void SetPresence(int node, bool present) override
    {
        if (m_medium.powers.IsPresent(node) != present)
        {
            m_medium.SetPresence(node, present);
            for (int category = 0; category < CATEGORIES; ++category)
            {
                Feed(node, category);
            }
        }
    }

    std::vector<Point> ReadPositions() override
    {
        std::vector<Point> points;
        for (int node = 0; node < Nodes(); ++node)
        {
            points.push_back(m_medium.powers.geometry.Position(node, m_nowNs));
        }
        return points;
    }

    double RadioEnergyJ(int node) const override
    {
        return 1e-9 * (m_mac.idleW * m_nowNs + (m_mac.transmitW - m_mac.idleW) * m_medium.SendingNs(node, m_nowNs) +
                       (m_mac.receiveW - m_mac.idleW) * m_medium.ReceivingNs(node));
    }

  private:
    enum Kind
    {
        PACKETS,
        BLOCK_ACK_REQUEST,
        HANDSHAKE,
        RTS,
        CTS,
        ACK,   // Or a block ack.
        NOTICE // A beacon or a CF-End, which nobody answers.
    };

    enum EventType
    {
        FRAME_STARTS,
        FRAME_ENDS,
        ANSWER_OVERDUE,
        HANDSHAKE_OVERDUE,
        BEACON_DUE
    };

    struct Event
    {
        int64_t timeNs;
        EventType type;
        void* subject;
    };

    // A node's frame and its answer, with the RTS and CTS before them.
    struct Exchange
    {
        MacQueue* queue;
        Lane* lane; // Null for a handshake.
        Kind kind;
        int receiver;
        const Mode* mode;
        std::vector<Signal::Part> parts;
        bool aggregate;
        int answerBytes;
        int64_t frameNs;
        int64_t answerNs;
        int64_t txopEndNs; // 0 if it has only this one exchange.
        int cleared;       // The receiver that has answered in this TXOP, and so needs no RTS.
        bool awaitsCts;
        double quality; // Of the last frame, as its receiver reports it.
    };

    void Schedule(int64_t timeNs, EventType type, void* subject)
    {
        // There are only a few, latest first.
        size_t at = m_events.size();
        m_events.emplace_back();
        for (; at > 0 && m_events[at - 1].timeNs <= timeNs; --at)
        {
            m_events[at] = m_events[at - 1];
        }
        m_events[at] = {timeNs, type, subject};
    }

    void Dispatch()
    {
        const auto [timeNs, type, subject] = m_events.back();
        m_events.pop_back();
        if (type == FRAME_ENDS)
        {
            EndFrame(*static_cast<Signal*>(subject));
        }
        else if (type == ANSWER_OVERDUE)
        {
            Fail(*static_cast<Exchange*>(subject));
        }
        else if (type == HANDSHAKE_OVERDUE)
        {
            GoWithoutBlockAcks(*static_cast<Lane*>(subject));
        }
        else
        {
            m_contention.Request(*static_cast<MacQueue*>(subject), m_nowNs);
            Schedule(m_nowNs + BEACON_INTERVAL_NS, BEACON_DUE, subject);
        }
    }

    // The frames that are due, and those whose backoff ends before they can sense these.
    void StartFrames()
    {
        const int64_t sensedNs = m_nowNs + SENSING_NS;
        m_starting.clear();
        for (size_t at = m_events.size(); at-- > 0 && m_events[at].timeNs <= sensedNs;)
        {
            if (m_events[at].type == FRAME_STARTS)
            {
                m_starting.push_back(static_cast<Signal*>(m_events[at].subject));
                m_events.erase(m_events.begin() + at);
            }
        }
        const std::vector<Contention::Winner>& winners = m_contention.Grant(sensedNs);
        for (const auto [contender, startNs] : winners)
        {
            m_exchanges[contender->node].queue = nullptr;
        }
        for (const auto [contender, startNs] : winners)
        {
            MacQueue*& first = m_exchanges[contender->node].queue;
            first = first && first->priority > contender->priority ? first : static_cast<MacQueue*>(contender);
        }
        for (const auto [contender, startNs] : winners)
        {
            Exchange& exchange = m_exchanges[contender->node];
            if (exchange.queue == contender)
            {
                m_starting.push_back(&Open(exchange, std::max(startNs, m_nowNs)));
            }
            else // It collided with a queue of its own node.
            {
                contender->Fail(m_mac.retryLimit);
                m_contention.Release(*contender, true, m_nowNs);
            }
        }
        m_medium.Begin(m_starting, m_nowNs);
        m_contention.Disturb();
        for (Signal* signal : m_starting)
        {
            Schedule(signal->endNs, FRAME_ENDS, signal);
        }
    }

    // The first frame of a queue's turn.
    Signal& Open(Exchange& exchange, int64_t startNs)
    {
        MacQueue& queue = *exchange.queue;
        m_medium.Hold(queue.node);
        exchange.txopEndNs = queue.txopNs ? startNs + queue.txopNs : 0;
        exchange.cleared = BROADCAST;
        if (queue.priority == BEACONS)
        {
            return Control(NOTICE, queue.node, BROADCAST, m_phy.modes.front(), m_mac.beaconBytes, startNs, 0);
        }
        return *Prepare(exchange, startNs, true);
    }

    // The first frame of the queue's next exchange; null if it has nothing that fits in its TXOP.
    Signal* Prepare(Exchange& exchange, int64_t startNs, bool opens)
    {
        MacQueue& queue = *exchange.queue;
        Lane* lane = NextLane(queue);
        const bool asks = lane && lane->request != Lane::Request::NONE;
        if (lane && !asks && queue.handshakes.empty() && WantsAgreement(*lane))
        {
            lane->agreement = Lane::Agreement::PENDING;
            queue.handshakes.push_back({lane, false});
        }
        if (!asks && !queue.handshakes.empty())
        {
            const auto [subject, response, failures, arrived] = queue.handshakes.front();
            Address(
                exchange, HANDSHAKE, nullptr, response ? subject->src : subject->dst, m_phy.modes.front(), ACK_BYTES);
            Carry(exchange, HANDSHAKE_BYTES);
        }
        else if (asks)
        {
            Address(exchange, BLOCK_ACK_REQUEST, lane, lane->dst, m_phy.AnswerTo(*lane->peer->mode), BlockAckBytes());
            Carry(exchange, REQUEST_BYTES);
        }
        else if (!lane || !Load(exchange, *lane, startNs, opens))
        {
            return nullptr;
        }
        if (!opens && exchange.kind != PACKETS && exchange.frameNs > RoomNs(exchange, startNs))
        {
            return nullptr;
        }
        exchange.awaitsCts = NeedsRts(exchange);
        return exchange.awaitsCts ? &Rts(exchange, startNs) : &MainFrame(exchange, startNs);
    }

    bool WantsAgreement(const Lane& lane) const
    {
        return lane.agreement == Lane::Agreement::NONE && m_mac.blockAckWindow && lane.dst != BROADCAST &&
               m_nowNs >= lane.askAgainNs && (m_mac.agreesAtOnce || (lane.Packets() > 1 && m_mac.aggregateBytes));
    }

    int BlockAckBytes() const
    {
        return 24 + m_mac.blockAckWindow / 8;
    }

    void Address(Exchange& exchange, Kind kind, Lane* lane, int receiver, const Mode& mode, int answerBytes)
    {
        exchange.kind = kind;
        exchange.lane = lane;
        exchange.receiver = receiver;
        exchange.mode = &mode;
        exchange.aggregate = false;
        exchange.answerBytes = answerBytes;
        exchange.answerNs = receiver == BROADCAST ? 0 : m_phy.sifsNs + m_phy.AnswerTo(mode).FrameNs(answerBytes);
    }

    // The frame is one MPDU.
    static void Carry(Exchange& exchange, int bytes)
    {
        exchange.parts.assign(1, {1, bytes});
        exchange.frameNs = exchange.mode->FrameNs(bytes);
    }

    // How long the exchange's frame may last.
    int64_t RoomNs(const Exchange& exchange, int64_t startNs)
    {
        int64_t roomNs = exchange.txopEndNs - startNs - exchange.answerNs;
        if (NeedsRts(exchange))
        {
            const Mode& mode = RtsMode(exchange);
            roomNs -= mode.FrameNs(RTS_BYTES) + m_phy.AnswerTo(mode).FrameNs(ACK_BYTES) + 2 * m_phy.sifsNs;
        }
        return roomNs;
    }

    // False if no packet fits.
    bool Load(Exchange& exchange, Lane& lane, int64_t startNs, bool opens)
    {
        const Mode& mode = *lane.peer->mode;
        const bool aggregates = lane.agreement == Lane::Agreement::ESTABLISHED && m_mac.aggregateBytes;
        Address(exchange, PACKETS, &lane, lane.dst, mode, aggregates ? BlockAckBytes() : ACK_BYTES);
        Lane::Limits limits{1, NEVER / 2, opens};
        if (aggregates)
        {
            limits = {m_mac.blockAckWindow,
                      std::min<int64_t>(m_mac.aggregateBytes, mode.BytesWithin(LONGEST_FRAME_NS)),
                      opens};
        }
        if (exchange.txopEndNs)
        {
            limits.bytes = std::min(limits.bytes, mode.BytesWithin(RoomNs(exchange, startNs)));
        }
        const int64_t bytes = lane.Load(limits, exchange.parts);
        if (exchange.parts.empty())
        {
            return false;
        }
        exchange.aggregate = exchange.parts.size() > 1 || exchange.parts.front().count > 1;
        if (aggregates && !exchange.aggregate)
        {
            Address(exchange, PACKETS, &lane, lane.dst, mode, ACK_BYTES);
        }
        exchange.frameNs =
            mode.FrameNs(exchange.aggregate ? bytes : bytes - Lane::DELIMITER_BYTES + mode.delimiterBytes);
        return true;
    }

    bool NeedsRts(const Exchange& exchange) const
    {
        return m_mac.rts && exchange.receiver != BROADCAST && exchange.receiver != exchange.cleared;
    }

    const Mode& RtsMode(const Exchange& exchange)
    {
        return m_mac.dataMode >= 0
                   ? m_phy.AnswerTo(m_phy.modes[m_mac.dataMode])
                   : m_phy.Fastest(PeerOf(exchange.queue->node, exchange.receiver).quality, &Mode::basic);
    }

    Signal& Control(
        Kind kind, int sender, int receiver, const Mode& mode, int bytes, int64_t startNs, int64_t reservedNs)
    {
        Signal& signal = m_medium.NewSignal(sender, startNs, startNs + mode.FrameNs(bytes));
        signal.kind = kind;
        signal.receiver = receiver;
        signal.mode = &mode;
        signal.parts.assign(1, {1, bytes});
        signal.reservedNs = reservedNs;
        return signal;
    }

    // Those who hear an RTS and no frame after it forget it, so it reserves the medium only until they would.
    Signal& Rts(Exchange& exchange, int64_t startNs)
    {
        const Mode& mode = RtsMode(exchange);
        const Mode& cts = m_phy.AnswerTo(mode);
        Signal& rts = Control(RTS, exchange.queue->node, exchange.receiver, mode, RTS_BYTES, startNs, 0);
        rts.reservedNs = rts.endNs + 2 * (m_phy.sifsNs + m_phy.slotNs) + cts.FrameNs(ACK_BYTES) + cts.preambleNs;
        return rts;
    }

    Signal& MainFrame(Exchange& exchange, int64_t startNs)
    {
        Signal& signal = m_medium.NewSignal(exchange.queue->node, startNs, startNs + exchange.frameNs);
        signal.kind = exchange.kind;
        signal.receiver = exchange.receiver;
        signal.mode = exchange.mode;
        signal.parts.swap(exchange.parts);
        signal.reservedNs = std::max(exchange.txopEndNs, signal.endNs + exchange.answerNs);
        if (exchange.kind == PACKETS)
        {
            exchange.lane->ForEachInFlight([&](Held& held) { Attempted(held.run, signal.mode->rateBps); });
        }
        return signal;
    }

    void EndFrame(Signal& signal)
    {
        m_medium.Finish(signal);
        Signal* sequel = nullptr;
        if (signal.kind == NOTICE)
        {
            Close(m_exchanges[signal.sender]);
        }
        else if (signal.receiver == BROADCAST)
        {
            sequel = Spread(signal);
        }
        else
        {
            const Reception& reception = m_medium.Receive(signal, signal.receiver);
            sequel = signal.kind == CTS || signal.kind == ACK ? Conclude(signal, reception) : Answer(signal, reception);
        }
        const bool begun = m_medium.End(signal, sequel);
        if (sequel)
        {
            begun ? Schedule(sequel->endNs, FRAME_ENDS, sequel) : Schedule(sequel->startNs, FRAME_STARTS, sequel);
        }
        m_contention.Disturb();
    }

    Signal* Spread(const Signal& signal)
    {
        Exchange& exchange = m_exchanges[signal.sender];
        Frame& run = exchange.lane->FirstInFlight()->run;
        for (const auto& [node, listener] : run.leg->listeners)
        {
            if (node == signal.sender)
            {
                continue;
            }
            if (const Reception& reception = m_medium.Receive(signal, node); reception.any)
            {
                Measured(run, node, ToDb(reception.powerW / m_phy.noiseW), signal.mode->rateBps);
                Heard(run, node, exchange.frameNs);
            }
        }
        Dispersed(*exchange.queue, *exchange.lane);
        return GoOn(exchange);
    }

    // The receiver's part. Returns its answer, if it gives one.
    Signal* Answer(const Signal& signal, const Reception& reception)
    {
        Exchange& exchange = m_exchanges[signal.sender];
        const Mode& mode = m_phy.AnswerTo(*signal.mode);
        const int64_t startNs = m_nowNs + m_phy.sifsNs;
        const bool rts = signal.kind == RTS;
        if (!reception.any || (rts && m_medium.IsReserved(signal.receiver, m_nowNs)))
        {
            Schedule(m_nowNs + m_phy.AnswerTimeoutNs(*signal.mode), ANSWER_OVERDUE, &exchange);
            return nullptr;
        }
        exchange.quality = signal.mode->Quality(reception.snr);
        const int bytes = rts ? ACK_BYTES : exchange.answerBytes;
        Signal& answer =
            Control(rts ? CTS : ACK, signal.receiver, signal.sender, mode, bytes, startNs, signal.reservedNs);
        if (rts)
        {
            const int64_t endNs = answer.endNs + m_phy.sifsNs + exchange.frameNs + exchange.answerNs;
            answer.reservedNs = std::max(exchange.txopEndNs, endNs);
        }
        if (signal.kind == PACKETS)
        {
            Arrived(*exchange.lane, signal, reception);
        }
        else if (signal.kind == BLOCK_ACK_REQUEST)
        {
            PassOn(*exchange.lane);
        }
        else if (signal.kind == HANDSHAKE)
        {
            Shake(exchange.queue->handshakes.front());
        }
        // An aggregate's packets are passed on while it is still on the air, so what they set off finds the medium
        // busy.
        if (exchange.aggregate)
        {
            CatchUp();
        }
        m_medium.LeaveGap(signal.receiver, startNs);
        return &answer;
    }

    void Shake(Handshake& handshake)
    {
        Lane& lane = *handshake.lane;
        if (std::exchange(handshake.arrived, true))
        {
            return;
        }
        if (handshake.response)
        {
            lane.agreement = Lane::Agreement::ESTABLISHED;
        }
        else
        {
            QueueAt(lane.dst, lane.category).handshakes.push_back({&lane, true});
        }
        Feed(handshake.response ? lane.src : lane.dst, lane.category);
    }

    void GoWithoutBlockAcks(Lane& lane)
    {
        if (lane.agreement == Lane::Agreement::PENDING)
        {
            lane.agreement = Lane::Agreement::NONE;
            lane.askAgainNs = m_nowNs + HANDSHAKE_PAUSE_NS;
            Feed(lane.src, lane.category);
        }
    }

    // The sender's part, at the end of an answer. Returns its next frame, if that follows at once.
    Signal* Conclude(const Signal& answer, const Reception& reception)
    {
        Exchange& exchange = m_exchanges[answer.receiver];
        MacQueue& queue = *exchange.queue;
        if (!reception.any)
        {
            Fail(exchange);
            return nullptr;
        }
        Rate(exchange.lane ? *exchange.lane->peer : PeerOf(queue.node, exchange.receiver), exchange.quality);
        exchange.cleared = exchange.receiver;
        if (std::exchange(exchange.awaitsCts, false))
        {
            return &MainFrame(exchange, m_nowNs + m_phy.sifsNs);
        }
        queue.failures = 0;
        if (exchange.kind == HANDSHAKE)
        {
            if (const Handshake& handshake = queue.handshakes.front(); !handshake.response)
            {
                Schedule(m_nowNs + HANDSHAKE_TIMEOUT_NS, HANDSHAKE_OVERDUE, handshake.lane);
            }
            queue.handshakes.erase(queue.handshakes.begin());
            return GoOn(exchange);
        }
        if (exchange.kind == PACKETS)
        {
            const double snrDb = exchange.lane->peer->answerSnr.Db(reception.powerW / m_phy.noiseW);
            MeasuredAck(exchange.lane->FirstInFlight()->run, snrDb, exchange.mode->rateBps);
        }
        Acknowledged(queue, *exchange.lane, exchange.kind == PACKETS);
        return GoOn(exchange);
    }

    // After an exchange that went well: the next one in the TXOP, or the CF-End that gives the rest of it back.
    Signal* GoOn(Exchange& exchange)
    {
        const int64_t startNs = m_nowNs + m_phy.sifsNs;
        if (exchange.txopEndNs > startNs)
        {
            Fill(*exchange.queue);
            if (Signal* next = Prepare(exchange, startNs, false))
            {
                return next;
            }
            const Mode& mode = m_phy.modes[m_mac.broadcastMode];
            if (exchange.txopEndNs > startNs + mode.FrameNs(RTS_BYTES))
            {
                return &Control(NOTICE, exchange.queue->node, BROADCAST, mode, RTS_BYTES, startNs, Medium::CLEARS_NAV);
            }
        }
        Close(exchange);
        return nullptr;
    }

    void Fail(Exchange& exchange)
    {
        MacQueue& queue = *exchange.queue;
        queue.Fail(m_mac.retryLimit);
        if (exchange.kind == PACKETS)
        {
            if (exchange.awaitsCts)
            {
                Attempted(exchange.lane->FirstPacketInFlight().run, 0);
            }
            Unanswered(queue, *exchange.lane, exchange.aggregate && !exchange.awaitsCts);
        }
        else if (exchange.kind == BLOCK_ACK_REQUEST)
        {
            exchange.lane->request = exchange.lane->FirstInFlight() ? Lane::Request::DUE : Lane::Request::WITH_DATA;
        }
        else if (Handshake& handshake = queue.handshakes.front(); ++handshake.failures == m_mac.retryLimit)
        {
            if (!handshake.response)
            {
                GoWithoutBlockAcks(*handshake.lane);
            }
            Rate(PeerOf(queue.node, exchange.receiver), 0);
            queue.handshakes.erase(queue.handshakes.begin());
        }
        CountSilence(queue, exchange.receiver);
        Close(exchange);
    }

    // The queue's turn is over.
    void Close(Exchange& exchange)
    {
        MacQueue& queue = *exchange.queue;
        m_medium.Release(queue.node, m_nowNs);
        Fill(queue);
        m_contention.Release(queue, HasWork(queue), m_nowNs);
        m_contention.Disturb();
    }

    std::vector<Exchange> m_exchanges;
    std::vector<Event> m_events;
    std::vector<Signal*> m_starting;
    bool m_started = false;
};

} // namespace
} // namespace fast

Cell*
OpenFastCell(const TrafficSettings& traffic,
             const GeometrySettings& geometry,
             const PhySettings& phy,
             const MacSettings& mac)
{
    if (mac.plain)
    {
        return new fast::PlainCell(traffic, geometry, phy, mac);
    }
    return new fast::FastCell(traffic, geometry, phy, mac);
}

} // namespace gradwave
