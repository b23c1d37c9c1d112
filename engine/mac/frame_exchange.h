// The sequences of frames that a node sends once it has the medium, and their responses: data and (block) acks,
// RTS and CTS, ADDBA, TXOPs and beacons. It takes one step for each PPDU, however many packets that holds.
#pragma once

#include "tx_queues.h"

namespace gradwave::fast
{

class FrameExchanges
{
  public:
    FrameExchanges(const MacSettings& settings,
                   Host& host,
                   Timeline& timeline,
                   const Phy& phy,
                   Medium& medium,
                   ChannelAccess& access,
                   const RateControl& rates,
                   TxQueues& queues)
        : m_settings(settings),
          m_host(host),
          m_timeline(timeline),
          m_phy(phy),
          m_medium(medium),
          m_access(access),
          m_rates(rates),
          m_queues(queues),
          m_exchanges(phy.radios.size()),
          m_draws(settings.seed, TIE_DRAWS)
    {
        for (int node = 0; node < std::ssize(m_exchanges); ++node)
        {
            queues.At(node, settings.category);
            if (settings.accessPoints[node] == node)
            {
                const int64_t firstNs = queues.At(node, BEACONS).edcaf.draws.Integer(BEACON_INTERVAL_NS);
                timeline.Schedule({firstNs, Event::BEACON_DUE, node});
            }
        }
    }

    // Any event but the start of a PPDU.
    void Handle(const Event& event)
    {
        if (event.type == Event::PPDU_ENDS)
        {
            End(*event.ppdu);
        }
        else if (event.type == Event::RESPONSE_OVERDUE)
        {
            Fail(m_exchanges[event.node]);
        }
        else if (event.type == Event::ADDBA_OVERDUE)
        {
            GoWithoutBlockAcks(*event.tid);
        }
        else if (event.type == Event::ASSOCIATION_OVERDUE)
        {
            m_queues.DropUnassociated(*event.tid);
        }
        else
        {
            m_access.Request(m_queues.At(event.node, BEACONS).edcaf, NowNs());
            m_timeline.Schedule({NowNs() + BEACON_INTERVAL_NS, Event::BEACON_DUE, event.node});
        }
    }

    // Starts the PPDUs that are due, and those whose backoff ends before they can sense these.
    void StartPpdus()
    {
        const int64_t sensedNs = NowNs() + SENSING_NS;
        m_starting.clear();
        m_timeline.TakeStarting(sensedNs, m_starting);
        const std::vector<ChannelAccess::Winner>& winners = m_access.Grant(sensedNs);
        for (const auto [edcaf, startNs] : winners)
        {
            m_exchanges[edcaf->node].queue = nullptr;
        }
        for (const auto [edcaf, startNs] : winners)
        {
            AcQueue*& first = m_exchanges[edcaf->node].queue;
            first =
                first && first->edcaf.category > edcaf->category ? first : &m_queues.At(edcaf->node, edcaf->category);
        }
        for (const auto [edcaf, startNs] : winners)
        {
            Exchange& exchange = m_exchanges[edcaf->node];
            if (&exchange.queue->edcaf == edcaf)
            {
                m_starting.push_back(&Open(exchange, std::max(startNs, NowNs())));
            }
            else // An internal collision.
            {
                edcaf->Fail(m_settings.retryLimit);
                m_access.Release(*edcaf, true, NowNs());
            }
        }
        if (m_starting.size() > 1) // Of frames that are equally strong, listeners lock on to the first.
        {
            std::swap(m_starting.front(), m_starting[m_draws.Integer(m_starting.size() - 1)]);
        }
        m_medium.Begin(m_starting, NowNs());
        m_access.Disturb();
        for (Ppdu* ppdu : m_starting)
        {
            m_timeline.Schedule({ppdu->endNs, Event::PPDU_ENDS, 0, ppdu});
        }
    }

  private:
    static constexpr int ACK_BYTES = 14; // A CTS too.
    static constexpr int RTS_BYTES = 20; // A CF-End too.
    static constexpr int BLOCK_ACK_REQUEST_BYTES = 24;
    static constexpr int ADDBA_BYTES = 37;
    static constexpr int64_t LONGEST_PPDU_NS = 5'484'000;
    static constexpr int64_t BEACON_INTERVAL_NS = 102'400'000;
    static constexpr int64_t ADDBA_TIMEOUT_NS = 5'000'000;
    static constexpr int64_t ADDBA_PAUSE_NS = 200'000'000;

    enum Kind
    {
        DATA,
        BLOCK_ACK_REQUEST,
        ADDBA,
        RTS,
        CTS,
        ACK,       // Or a block ack.
        UNANSWERED // A beacon or a CF-End.
    };

    // A node's frame and its response, with the RTS and CTS before them.
    struct Exchange
    {
        int Sender() const
        {
            return queue->edcaf.node;
        }

        AcQueue* queue;
        TidQueue* tid; // The sender's own for that receiver.
        Kind kind;
        const Mode* mode;
        std::vector<Ppdu::Subframes> subframes;
        bool aggregate;
        int responseBytes;
        int64_t ppduNs;
        int64_t responseNs; // With the SIFS before it.
        int64_t txopEndNs;  // 0 if it has only this one exchange.
        int cleared;        // The receiver that has answered in this TXOP, and so needs no RTS.
        bool awaitsCts;
        double snr; // Of the last frame, as its receiver reports it.
        const Mode* snrMode;
    };

    int64_t NowNs() const
    {
        return m_timeline.nowNs;
    }

    // The first PPDU of a queue's turn.
    Ppdu& Open(Exchange& exchange, int64_t startNs)
    {
        const Edcaf& edcaf = exchange.queue->edcaf;
        m_medium.Hold(edcaf.node);
        exchange.txopEndNs = edcaf.txopNs ? startNs + edcaf.txopNs : 0;
        exchange.cleared = BROADCAST;
        if (edcaf.category == BEACONS)
        {
            constexpr int BYTES[] = {58, 59, 71, 144, 165, 198}; // By standard, as ns-3 builds them.
            const int bytes = BYTES[static_cast<int>(m_phy.common.standard)];
            return Control(UNANSWERED, edcaf.node, BROADCAST, m_phy.lowest, bytes, startNs, 0);
        }
        return *Prepare(exchange, startNs, true);
    }

    // The first PPDU of the queue's next exchange; null if it has nothing that fits in its TXOP.
    Ppdu* Prepare(Exchange& exchange, int64_t startNs, bool opens)
    {
        AcQueue& queue = *exchange.queue;
        TidQueue* tid = queue.NextTid();
        const bool asks = tid && tid->request != TidQueue::Request::NONE;
        if (tid && !asks && queue.addbas.empty() && WantsAgreement(*tid))
        {
            tid->agreement = TidQueue::Agreement::PENDING;
            queue.addbas.push_back({tid, false});
        }
        if (!asks && !queue.addbas.empty())
        {
            const Addba& addba = queue.addbas.front();
            TidQueue& own = addba.response ? m_queues.TidOf(queue, addba.tid->src) : *addba.tid;
            Address(exchange, ADDBA, own, m_phy.lowest, ACK_BYTES);
            Carry(exchange, ADDBA_BYTES);
        }
        else if (asks)
        {
            Address(exchange, BLOCK_ACK_REQUEST, *tid, tid->station->mode->Response(), BlockAckBytes());
            Carry(exchange, BLOCK_ACK_REQUEST_BYTES);
        }
        else if (!tid || !Load(exchange, *tid, startNs, opens))
        {
            return nullptr;
        }
        if (!opens && exchange.kind != DATA && exchange.ppduNs > RoomNs(exchange, startNs))
        {
            return nullptr;
        }
        exchange.awaitsCts = NeedsRts(exchange);
        return exchange.awaitsCts ? &Rts(exchange, startNs) : &MainPpdu(exchange, startNs);
    }

    // 802.11n waits until it has two packets to aggregate.
    bool WantsAgreement(const TidQueue& tid) const
    {
        const Radio& radio = m_phy.common;
        return tid.agreement == TidQueue::Agreement::NONE && radio.IsHt() && tid.dst != BROADCAST &&
               NowNs() >= tid.askAgainNs && (radio.standard != Standard::N || (tid.Packets() > 1 && radio.ampduBytes));
    }

    int BlockAckBytes() const
    {
        return 24 + m_phy.common.BlockAckWindow() / 8;
    }

    void Address(Exchange& exchange, Kind kind, TidQueue& tid, const Mode& mode, int responseBytes)
    {
        exchange.kind = kind;
        exchange.tid = &tid;
        exchange.mode = &mode;
        exchange.aggregate = false;
        exchange.responseBytes = responseBytes;
        exchange.responseNs = tid.dst == BROADCAST ? 0 : m_phy.sifsNs + mode.Response().PpduNs(responseBytes);
    }

    // The PPDU is one MPDU.
    static void Carry(Exchange& exchange, int bytes)
    {
        exchange.subframes.assign(1, {1, bytes});
        exchange.ppduNs = exchange.mode->PpduNs(bytes);
    }

    // How long the exchange's main PPDU may last.
    int64_t RoomNs(const Exchange& exchange, int64_t startNs) const
    {
        int64_t roomNs = exchange.txopEndNs - startNs - exchange.responseNs;
        if (NeedsRts(exchange))
        {
            const Mode& mode = m_rates.RtsMode(*exchange.tid->station);
            roomNs -= mode.PpduNs(RTS_BYTES) + mode.Response().PpduNs(ACK_BYTES) + 2 * m_phy.sifsNs;
        }
        return roomNs;
    }

    // False if no packet fits.
    bool Load(Exchange& exchange, TidQueue& tid, int64_t startNs, bool opens)
    {
        const Radio& radio = m_phy.common;
        const Mode& mode = *tid.station->mode;
        const bool aggregates = tid.agreement == TidQueue::Agreement::ESTABLISHED && radio.ampduBytes;
        Address(exchange, DATA, tid, mode, aggregates ? BlockAckBytes() : ACK_BYTES);
        TidQueue::Limits limits{.mpdus = aggregates ? radio.BlockAckWindow() : 1,
                                .bytes = radio.IsHt() ? mode.BytesWithin(LONGEST_PPDU_NS) : NEVER / 2,
                                .amsduBytes = tid.dst == BROADCAST ? 0 : radio.amsduBytes,
                                .macBytes = m_settings.qos ? 30 : 28,
                                .sparesFirst = opens};
        if (aggregates)
        {
            limits.bytes = std::min<int64_t>(limits.bytes, radio.ampduBytes);
        }
        if (exchange.txopEndNs)
        {
            limits.bytes = std::min(limits.bytes, mode.BytesWithin(RoomNs(exchange, startNs)));
        }
        const int64_t bytes = tid.Load(limits, exchange.subframes);
        if (exchange.subframes.empty())
        {
            return false;
        }
        exchange.aggregate = exchange.subframes.size() > 1 || exchange.subframes.front().count > 1;
        if (aggregates && !exchange.aggregate)
        {
            Address(exchange, DATA, tid, mode, ACK_BYTES);
        }
        exchange.ppduNs = mode.PpduNs(exchange.aggregate ? bytes : bytes - DELIMITER_BYTES + mode.delimiterBytes);
        return true;
    }

    bool NeedsRts(const Exchange& exchange) const
    {
        return m_settings.rts && exchange.tid->dst != BROADCAST && exchange.tid->dst != exchange.cleared;
    }

    Ppdu& Control(Kind kind, int sender, int receiver, const Mode& mode, int bytes, int64_t startNs, int64_t navEndNs)
    {
        Ppdu& ppdu = m_medium.NewPpdu(sender, startNs, startNs + mode.PpduNs(bytes));
        ppdu.kind = kind;
        ppdu.receiver = receiver;
        ppdu.mode = &mode;
        ppdu.subframes.assign(1, {1, bytes});
        ppdu.navEndNs = navEndNs;
        return ppdu;
    }

    // Those who hear an RTS and no frame after it forget it, so it reserves the medium only until they would.
    Ppdu& Rts(Exchange& exchange, int64_t startNs)
    {
        const Mode& mode = m_rates.RtsMode(*exchange.tid->station);
        const Mode& cts = mode.Response();
        Ppdu& rts = Control(RTS, exchange.Sender(), exchange.tid->dst, mode, RTS_BYTES, startNs, 0);
        rts.navEndNs = rts.endNs + 2 * (m_phy.sifsNs + m_phy.slotNs) + cts.PpduNs(ACK_BYTES) + cts.preambleNs;
        return rts;
    }

    Ppdu& MainPpdu(Exchange& exchange, int64_t startNs)
    {
        TidQueue& tid = *exchange.tid;
        Ppdu& ppdu = m_medium.NewPpdu(tid.src, startNs, startNs + exchange.ppduNs);
        ppdu.kind = exchange.kind;
        ppdu.receiver = tid.dst;
        ppdu.mode = exchange.mode;
        ppdu.subframes.swap(exchange.subframes);
        ppdu.navEndNs = std::max(exchange.txopEndNs, ppdu.endNs + exchange.responseNs);
        if (exchange.kind == DATA)
        {
            tid.ForEachInFlight([&](MpduRun& mpdus) { m_host.Attempted(mpdus.run, ppdu.mode->rateBps); });
            m_host.UsedAirtime(tid.src, tid.dst, tid.category, exchange.ppduNs);
        }
        return ppdu;
    }

    void End(Ppdu& ppdu)
    {
        m_medium.Finish(ppdu);
        Ppdu* sequel = nullptr;
        if (ppdu.kind == UNANSWERED)
        {
            Close(m_exchanges[ppdu.sender]);
        }
        else if (ppdu.receiver == BROADCAST)
        {
            sequel = EndBroadcast(ppdu);
        }
        else
        {
            const Reception& reception = m_medium.Receive(ppdu, ppdu.receiver);
            sequel = ppdu.kind == CTS || ppdu.kind == ACK ? Conclude(ppdu, reception) : Respond(ppdu, reception);
        }
        const bool begun = m_medium.End(ppdu, sequel);
        if (sequel)
        {
            m_timeline.Schedule(begun ? Event{sequel->endNs, Event::PPDU_ENDS, 0, sequel}
                                      : Event{sequel->startNs, Event::PPDU_STARTS, 0, sequel});
        }
        m_access.Disturb();
    }

    Ppdu* EndBroadcast(const Ppdu& ppdu)
    {
        Exchange& exchange = m_exchanges[ppdu.sender];
        PacketRun& run = exchange.tid->FirstInFlight()->run;
        for (const int node : m_host.Listeners(run))
        {
            if (node == ppdu.sender)
            {
                continue;
            }
            if (const Reception& reception = m_medium.Receive(ppdu, node); reception.any)
            {
                m_host.Measured(run, node, ToDb(reception.powerW / m_phy.noiseW), ppdu.mode->rateBps);
                m_host.Heard(run, node, exchange.ppduNs);
            }
        }
        m_queues.BroadcastLeft(*exchange.queue, *exchange.tid);
        return GoOn(exchange);
    }

    // The receiver's part. Returns its response, if it gives one.
    Ppdu* Respond(const Ppdu& ppdu, const Reception& reception)
    {
        Exchange& exchange = m_exchanges[ppdu.sender];
        const int64_t startNs = NowNs() + m_phy.sifsNs;
        const bool rts = ppdu.kind == RTS;
        if (!reception.any || (rts && m_medium.IsReserved(ppdu.receiver, NowNs())))
        {
            m_timeline.Schedule({NowNs() + m_phy.ResponseTimeoutNs(*ppdu.mode), Event::RESPONSE_OVERDUE, ppdu.sender});
            return nullptr;
        }
        exchange.snr = reception.snr;
        exchange.snrMode = ppdu.mode;
        const int bytes = rts ? ACK_BYTES : exchange.responseBytes;
        Ppdu& response =
            Control(rts ? CTS : ACK, ppdu.receiver, ppdu.sender, ppdu.mode->Response(), bytes, startNs, ppdu.navEndNs);
        bool leavesGap = true;
        if (rts)
        {
            const int64_t endNs = response.endNs + m_phy.sifsNs + exchange.ppduNs + exchange.responseNs;
            response.navEndNs = std::max(exchange.txopEndNs, endNs);
        }
        else if (ppdu.kind == DATA)
        {
            const bool endedLast = m_queues.Arrived(*exchange.tid, ppdu, reception);
            leavesGap = endedLast || !exchange.aggregate;
        }
        else if (ppdu.kind == BLOCK_ACK_REQUEST)
        {
            m_queues.HandUp(*exchange.tid);
        }
        else
        {
            Receive(exchange.queue->addbas.front());
        }
        // What an A-MPDU's packets set off finds the medium busy, with the rest of it or with its block ack. Only a
        // reply to a datagram in its last MPDU comes in the SIFS between the two.
        if (exchange.aggregate)
        {
            m_queues.ServeWoken();
        }
        m_medium.LeaveGap(ppdu.receiver, leavesGap ? startNs : 0);
        return &response;
    }

    void Receive(Addba& addba)
    {
        TidQueue& tid = *addba.tid;
        if (std::exchange(addba.arrived, true))
        {
            return;
        }
        if (addba.response)
        {
            tid.agreement = TidQueue::Agreement::ESTABLISHED;
        }
        else
        {
            m_queues.At(tid.dst, tid.category).addbas.push_back({&tid, true});
        }
        m_queues.Wake(addba.response ? tid.src : tid.dst, tid.category);
    }

    void GoWithoutBlockAcks(TidQueue& tid)
    {
        if (tid.agreement == TidQueue::Agreement::PENDING)
        {
            tid.agreement = TidQueue::Agreement::NONE;
            tid.askAgainNs = NowNs() + ADDBA_PAUSE_NS;
            m_queues.Wake(tid.src, tid.category);
        }
    }

    // The sender's part, at the end of a response. Returns its next PPDU, if that follows at once.
    Ppdu* Conclude(const Ppdu& response, const Reception& reception)
    {
        Exchange& exchange = m_exchanges[response.receiver];
        AcQueue& queue = *exchange.queue;
        TidQueue& tid = *exchange.tid;
        if (!reception.any)
        {
            Fail(exchange);
            return nullptr;
        }
        tid.station->Report(exchange.snr, *exchange.snrMode);
        exchange.cleared = tid.dst;
        if (std::exchange(exchange.awaitsCts, false))
        {
            return &MainPpdu(exchange, NowNs() + m_phy.sifsNs);
        }
        queue.edcaf.failures = 0;
        if (exchange.kind == ADDBA)
        {
            if (!queue.addbas.front().response)
            {
                m_timeline.Schedule({NowNs() + ADDBA_TIMEOUT_NS, Event::ADDBA_OVERDUE, 0, nullptr, &tid});
            }
            queue.addbas.erase(queue.addbas.begin());
            return GoOn(exchange);
        }
        if (exchange.kind == DATA)
        {
            const double snrDb = tid.station->responseSnr.Db(reception.powerW / m_phy.noiseW);
            m_host.MeasuredAck(tid.FirstInFlight()->run, snrDb, exchange.mode->rateBps);
        }
        m_queues.Acknowledged(queue, tid, exchange.kind == DATA);
        return GoOn(exchange);
    }

    // After an exchange that went well: the next one in the TXOP, or the CF-End that gives the rest of it back.
    Ppdu* GoOn(Exchange& exchange)
    {
        const int64_t startNs = NowNs() + m_phy.sifsNs;
        if (exchange.txopEndNs > startNs)
        {
            m_queues.Fill(*exchange.queue);
            if (Ppdu* next = Prepare(exchange, startNs, false))
            {
                return next;
            }
            if (const Mode& mode = m_phy.broadcast; exchange.txopEndNs > startNs + mode.PpduNs(RTS_BYTES))
            {
                return &Control(UNANSWERED, exchange.Sender(), BROADCAST, mode, RTS_BYTES, startNs, Medium::CLEARS_NAV);
            }
        }
        Close(exchange);
        return nullptr;
    }

    void Fail(Exchange& exchange)
    {
        AcQueue& queue = *exchange.queue;
        TidQueue& tid = *exchange.tid;
        queue.edcaf.Fail(m_settings.retryLimit);
        if (exchange.kind == DATA)
        {
            if (exchange.awaitsCts)
            {
                m_host.Attempted(tid.FirstMpduInFlight().run, 0);
            }
            m_queues.Unanswered(queue, tid, exchange.aggregate && !exchange.awaitsCts);
        }
        else if (exchange.kind == BLOCK_ACK_REQUEST)
        {
            tid.request = tid.FirstInFlight() ? TidQueue::Request::DUE : TidQueue::Request::WITH_DATA;
        }
        else if (Addba& addba = queue.addbas.front(); ++addba.failures == m_settings.retryLimit)
        {
            if (!addba.response)
            {
                GoWithoutBlockAcks(tid);
            }
            tid.station->StartAfresh();
            queue.addbas.erase(queue.addbas.begin());
        }
        m_queues.CountSilence(queue, tid);
        Close(exchange);
    }

    // The queue's turn is over.
    void Close(Exchange& exchange)
    {
        AcQueue& queue = *exchange.queue;
        m_medium.Release(exchange.Sender(), NowNs());
        m_queues.Fill(queue);
        m_access.Release(queue.edcaf, queue.HasWork(), NowNs());
        m_access.Disturb();
    }

    const MacSettings& m_settings;
    Host& m_host;
    Timeline& m_timeline;
    const Phy& m_phy;
    Medium& m_medium;
    ChannelAccess& m_access;
    const RateControl& m_rates;
    TxQueues& m_queues;
    std::vector<Exchange> m_exchanges; // One for each node.
    Draws m_draws;
    std::vector<Ppdu*> m_starting;
};

} // namespace gradwave::fast
