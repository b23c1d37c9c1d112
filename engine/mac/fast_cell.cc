// Puts the fast MAC under the traffic layer.
#include "fast_cell.h"

#include "fast_mac.h"
#include "fast_tcp.h"

namespace gradwave
{
namespace
{

Frame
FrameOf(const PacketRun& run)
{
    return {reinterpret_cast<Leg*>(run.transfer),
            static_cast<int>(run.owner),
            run.src,
            run.dst,
            run.to,
            run.category,
            run.packetBytes,
            run.packets,
            run.offset,
            run.bytes,
            run.stamp,
            run.index,
            run.repairs,
            run.from,
            run.attempted,
            run.settled,
            run.link};
}

class FastCell final : public Traffic, Host
{
  public:
    FastCell(const TrafficSettings& traffic,
             const TransportSettings& transport,
             const GeometrySettings& geometry,
             const MacSettings& mac)
        : Traffic(traffic),
          m_udpBytes(transport.udpBytes),
          m_mac(*this, geometry, mac)
    {
        if (transport.tcpBufferBytes)
        {
            m_tcp.emplace(*this, traffic.packetBytes, transport.tcpBufferBytes);
        }
    }

    std::vector<Outcome> Advance(int64_t untilNs) override
    {
        Note();
        m_mac.Run(untilNs);
        return TakeOutcomes();
    }

    // clang-format off
    bool IsAssociated(int node) const override { return const_cast<fast::FastMac&>(m_mac).IsAssociated(node); }
    int64_t NowNs() const override { return m_mac.NowNs(); }
    void SetAccess(int node, int category, const Access& access) override { m_mac.SetAccess(node, category, access); }
    void SetPresence(int node, bool present) override { m_mac.SetPresence(node, present); }
    std::vector<Point> ReadPositions() override { return m_mac.Positions(); }
    double RadioEnergyJ(int node) const override { return m_mac.RadioEnergyJ(node); }

  private:
    void Feed(int node, int category) override { m_woken.push_back({node, category, false}); }
    void Withdraw(int node, int category) override { m_woken.push_back({node, category, true}); }
    void CancelStream(Leg& leg) override { m_tcp->Cancel(leg, NowNs()); }
    void Attach(const MacView&) override {}
    void Start() override { Traffic::Start(); }
    void UsedAirtime(int, int, int, int64_t) override {}
    void EndBatch() override { Note(); }
    void Departed(int node, int category) override { Traffic::Departed(node, category); }
    void Measured(const PacketRun& run, int receiver, double snrDb, double rateBps) override { Traffic::Measured(FrameOf(run), receiver, snrDb, rateBps); }
    void MeasuredAck(const PacketRun& run, double snrDb, double rateBps) override { Traffic::MeasuredAck(FrameOf(run), snrDb, rateBps); }
    bool Unwanted(const PacketRun& run) const override { return Traffic::Unwanted(FrameOf(run)); }
    void Attempted(PacketRun& run, double rateBps) override { With(run, [&](Frame& frame) { Traffic::Attempted(frame, rateBps); }); }
    void Heard(PacketRun& run, int receiver, int64_t airNs) override { With(run, [&](Frame& frame) { Traffic::Heard(frame, receiver, airNs); }); }
    // clang-format on

    PacketRun RunOf(const Frame& frame) const
    {
        return {frame.src,
                frame.dst,
                frame.category,
                frame.token ? fast::Tcp::HEADER_BYTES : m_udpBytes,
                frame.packetBytes,
                frame.packets,
                frame.bytes,
                frame.settled,
                frame.attempted,
                false,
                frame.flow == NO_FLOW ? Origin::MESSAGE : Origin::FLOW,
                frame.to,
                frame.hearers,
                frame.repairs,
                frame.flow,
                frame.index,
                frame.offset,
                frame.token,
                reinterpret_cast<Transfer*>(frame.leg),
                frame.link};
    }

    void With(PacketRun& run, auto act)
    {
        Frame frame = FrameOf(run);
        act(frame);
        run = RunOf(frame);
        Note();
    }

    void Note()
    {
        m_timerNs = std::min(m_background.NextNs(), m_tcp ? m_tcp->NextNs() : NEVER);
        m_hasOutcomes = !m_outcomes.empty();
    }

    std::vector<Frame> Unsettled() const override
    {
        std::vector<Frame> frames;
        std::ranges::transform(m_mac.Unsettled(), std::back_inserter(frames), FrameOf);
        return frames;
    }

    bool Stream(Leg& leg) override
    {
        if (m_tcp)
        {
            leg.streamed = true;
            m_tcp->Send(leg, NowNs());
        }
        return leg.streamed;
    }

    bool Dequeue(int node, int category, int64_t most, PacketRun& run) override
    {
        Frame frame;
        const bool taken = Take(node, category, frame, most);
        run = RunOf(frame);
        return taken;
    }

    void HandUp(const PacketRun& run) override
    {
        if (run.stamp)
        {
            m_tcp->Receive(FrameOf(run), NowNs());
        }
    }

    void Completed(PacketRun& run, Fate fate) override
    {
        With(run, [&](Frame& frame) {
            const bool arrived = frame.settled;
            Settle(frame, fate);
            if (frame.token)
            {
                m_tcp->Learn(frame, arrived, NowNs());
            }
        });
    }

    std::span<const int> Listeners(const PacketRun& run) const override
    {
        m_listeners.clear();
        for (const auto& [node, listener] : FrameOf(run).leg->listeners)
        {
            m_listeners.push_back(node);
        }
        return m_listeners;
    }

    void RunTimer() override
    {
        m_background.NextNs() == NowNs() ? Arrive() : m_tcp->Ring();
        Note();
    }

    const int m_udpBytes;
    fast::FastMac m_mac;
    std::optional<fast::Tcp> m_tcp;
    mutable std::vector<int> m_listeners;
};

} // namespace

Cell*
OpenFastCell(const TrafficSettings& traffic,
             const TransportSettings& transport,
             const GeometrySettings& geometry,
             const MacSettings& mac)
{
    return new FastCell(traffic, transport, geometry, mac);
}

} // namespace gradwave
