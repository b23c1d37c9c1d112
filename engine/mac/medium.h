// The channel as each node senses it: carrier sense, the frame that it locks on to, its NAV, and its radio's time.
//
// Most frames are lone: everyone hears them, and nothing else is on the air. Nobody can then start another, and all
// bystanders end up in one state. So that state is kept once, and a lone frame costs the same in a cell of any size.
//
// A crowd is a large cell in which everyone hears everyone. There, other frames too are followed only at the nodes that
// send them, that they are for, or that are watched because they may send next. The rest just find the medium busy.
#pragma once

#include "phy/decoder.h"
#include "phy/propagation.h"

#include <memory>
#include <span>

namespace gradwave::fast
{

class Medium
{
  public:
    Medium(const GeometrySettings& geometry, const Phy& phy, uint64_t seed)
        : propagation(geometry),
          m_phy(phy),
          m_decoder(phy, seed),
          m_listeners(geometry.txPowersDbm.size()),
          m_heardW(std::max(phy.sensitivityW, phy.detectionSnr * NoiseW(phy.common.widthHz) / phy.fewestAntennas)),
          m_crowd(m_listeners.size() > CROWD_NODES && propagation.AllReach(m_heardW))
    {
        for (int node = 0; node < std::ssize(m_listeners); ++node)
        {
            Follow(node);
        }
    }

    bool IsCrowd() const
    {
        return m_crowd;
    }

    // From now until Unwatch, its view of the medium is wanted.
    void Watch(int node)
    {
        ++m_listeners[node].watchers;
        Follow(node);
    }

    void Unwatch(int node)
    {
        --m_listeners[node].watchers;
    }

    // Until this time, the medium is busy for everyone.
    int64_t BusyForAllNs() const
    {
        return m_busyForAllNs;
    }

    // When the node may start to wait out its AIFS, if it senses nothing more.
    int64_t IdleFromNs(int node) const
    {
        return std::max(m_busyForAllNs, m_listeners[node].idleFromNs);
    }

    bool IsBusy(int node, int64_t nowNs) const
    {
        const Listener& listener = m_listeners[node];
        return nowNs >= listener.gapEndNs && nowNs < std::max({m_busyForAllNs, listener.busyEndNs, listener.navEndNs});
    }

    bool IsReserved(int node, int64_t nowNs) const
    {
        return nowNs < m_listeners[node].navEndNs;
    }

    // The node has yet to send its answer, and until then finds the medium idle.
    void LeaveGap(int node, int64_t untilNs)
    {
        m_listeners[node].gapEndNs = untilNs;
    }

    // From its first frame until its exchange is over, a node's other queues do not count down.
    void Hold(int node)
    {
        m_listeners[node].held = true;
        m_listeners[node].Refresh();
    }

    void Release(int node, int64_t nowNs)
    {
        m_listeners[node].held = false;
        m_listeners[node].BusyUntil(nowNs);
    }

    void SetPresence(int node, bool present)
    {
        m_listeners[node].receivingNs += present ? -m_allReceivingNs : m_allReceivingNs;
        propagation.SetPresence(node, present);
    }

    int64_t SendingNs(int node, int64_t nowNs) const
    {
        const Listener& listener = m_listeners[node];
        return listener.sendingNs -
               std::clamp<int64_t>(listener.sendEndNs - nowNs, 0, listener.sendEndNs - listener.sendStartNs);
    }

    // Of payloads, whoever they are for.
    int64_t ReceivingNs(int node) const
    {
        return m_listeners[node].receivingNs + (propagation.IsPresent(node) ? m_allReceivingNs : 0);
    }

    // A frame that the node is about to send. The caller fills it in, and passes it to Begin at its start, or to End
    // as the sequel of another.
    Ppdu& NewPpdu(int sender, int64_t startNs, int64_t endNs)
    {
        if (m_spare.empty())
        {
            m_spare.push_back(m_ppdus.emplace_back(std::make_unique<Ppdu>()).get());
        }
        Ppdu& ppdu = *m_spare.back();
        m_spare.pop_back();
        ppdu.sender = sender;
        ppdu.startNs = startNs;
        ppdu.endNs = endNs;
        ppdu.lone = ppdu.ended = false;
        Listener& listener = m_listeners[sender];
        listener.sendStartNs = startNs;
        listener.sendEndNs = endNs;
        listener.sendingNs += endNs - startNs;
        listener.eifsEndNs = 0;
        listener.BusyUntil(endNs);
        ++m_announced;
        return ppdu;
    }

    // These frames start too close together for any of their senders to sense another.
    void Begin(std::span<Ppdu* const> ppdus, int64_t nowNs)
    {
        if (ppdus.size() == 1 && BeginAlone(*ppdus[0], nowNs))
        {
            return;
        }
        if (m_crowd)
        {
            ChooseFollowed(ppdus);
        }
        for (Ppdu* ppdu : ppdus)
        {
            --m_announced;
            ppdu->powersW = propagation.Draw(ppdu->sender, nowNs, FLOOR_W_PER_HZ * ppdu->mode->widthHz, ppdu->drawnW);
            m_air.insert(std::ranges::upper_bound(m_air, ppdu->endNs, std::greater(), &Ppdu::endNs), ppdu);
            ppdu->sensedAtNs = ppdu->startNs - nowNs + propagation.DelaysNs(m_lastSender, nowNs)[ppdu->sender];
            ppdu->delaysNs = propagation.DelaysNs(ppdu->sender, nowNs);
            Listener& sender = m_listeners[ppdu->sender];
            sender.subchannelsBusy = false;
            sender.lockedOn = nullptr;
            sender.deafUntilNs = ppdu->endNs;
        }
        for (const int node : m_followed)
        {
            Sense(node, ppdus, nowNs);
        }
    }

    // Call it when a frame ends, before Receive and End.
    void Finish(const Ppdu& ppdu)
    {
        m_decoder.Prepare(ppdu, m_air);
        m_eifsNs = 0;
    }

    // What the node makes of a frame that is meant for it. The result holds until the next call.
    const Reception& Receive(const Ppdu& ppdu, int node)
    {
        return Listen(ppdu, node, true);
    }

    // Settles what the bystanders make of a frame. `sequel` is the frame, if any, that follows it after SIFS.
    // Returns true if the sequel has begun already, and needs no call to Begin.
    bool End(Ppdu& ppdu, Ppdu* sequel)
    {
        const int64_t nowNs = ppdu.endNs;
        bool goesOn = false;
        if (ppdu.lone)
        {
            m_allReceivingNs += PayloadNs(ppdu);
            m_listeners[ppdu.sender].receivingNs -= propagation.IsPresent(ppdu.sender) ? PayloadNs(ppdu) : 0;
            // Whatever the bystanders made of it is forgotten once they have heard the sequel.
            goesOn = sequel && BeginAlone(*sequel, nowNs);
        }
        else
        {
            Resume(ppdu.sender, nowNs);
        }
        m_lastSender = ppdu.sender;
        const bool leavesNoTrace = goesOn || (ppdu.lone && ppdu.navEndNs <= nowNs && AllDecode(ppdu));
        if (const int receivers = leavesNoTrace ? 0 : SettleBystanders(ppdu); receivers && m_crowd && !ppdu.lone)
        {
            ChargeCrowd(ppdu, receivers);
        }
        Retire(ppdu);
        return goesOn;
    }

    // The `navEndNs` of a CF-End frame.
    static constexpr int64_t CLEARS_NAV = -1;

    Propagation propagation;

  private:
    // A frame whose preamble was missed keeps the medium busy from this power on, and mere energy from the next.
    static constexpr double CARRIER_W = 6.309573e-12;             // -82 dBm.
    static constexpr double ENERGY_W = 6.309573e-10;              // -62 dBm.
    static constexpr double FLOOR_W_PER_HZ = 7.943282e-14 / 20e6; // -101 dBm in 20 MHz.

    static constexpr size_t CROWD_NODES = 64;

    struct Listener
    {
        void BusyUntil(int64_t endNs)
        {
            busyEndNs = std::max(busyEndNs, endNs);
            Refresh();
        }

        void Refresh()
        {
            idleFromNs = held ? NEVER / 2 : std::max({busyEndNs, navEndNs, eifsEndNs});
        }

        int64_t idleFromNs = 0;
        int64_t busyEndNs = 0;
        int64_t navEndNs = 0;
        int64_t eifsEndNs = 0;
        int64_t gapEndNs = 0;
        int64_t deafUntilNs = 0; // To new frames, while it sends or receives another.
        const Ppdu* lockedOn = nullptr;
        double overlookedW = 0;
        bool subchannelsBusy = false;
        bool held = false;
        bool followed = false;
        int watchers = 0;
        int64_t sendStartNs = 0;
        int64_t sendEndNs = 0;
        int64_t sendingNs = 0;
        int64_t receivingNs = 0; // Besides m_allReceivingNs.
    };

    static int64_t PayloadNs(const Ppdu& ppdu)
    {
        return ppdu.endNs - ppdu.startNs - ppdu.mode->preambleNs;
    }

    void Follow(int node)
    {
        if (Listener& listener = m_listeners[node]; !std::exchange(listener.followed, true))
        {
            m_followed.push_back(node);
            listener.deafUntilNs = m_crowdBusyNs;
            listener.BusyUntil(m_crowdBusyNs);
        }
    }

    void ChooseFollowed(std::span<Ppdu* const> starting)
    {
        if (m_air.empty())
        {
            std::erase_if(m_followed, [&](int node) {
                Listener& listener = m_listeners[node];
                listener.followed = listener.watchers > 0 || listener.held;
                return !listener.followed;
            });
        }
        for (const Ppdu* ppdu : starting)
        {
            Follow(ppdu->sender);
            const bool toAll = ppdu->receiver < 0;
            for (int node = toAll ? 0 : ppdu->receiver; node < (toAll ? std::ssize(m_listeners) : ppdu->receiver + 1);
                 ++node)
            {
                Follow(node);
            }
        }
        for (const Ppdu* ppdu : starting)
        {
            m_crowdBusyNs = std::max(m_crowdBusyNs, propagation.IsPresent(ppdu->sender) ? ppdu->endNs : 0);
        }
    }

    // Returns how many of them received its payload.
    int SettleBystanders(const Ppdu& ppdu)
    {
        int receivers = 0;
        for (const int node : m_followed)
        {
            Listener& listener = m_listeners[node];
            if (ppdu.lone ? node != ppdu.sender && node != ppdu.receiver : listener.lockedOn == &ppdu)
            {
                const Reception& reception = Listen(ppdu, node, false);
                receivers += reception.any || reception.garbled;
                if (reception.any)
                {
                    listener.navEndNs = ppdu.navEndNs == CLEARS_NAV ? 0 : std::max(listener.navEndNs, ppdu.navEndNs);
                    listener.Refresh();
                }
            }
        }
        return receivers;
    }

    // Those who are not followed are charged the mean of those who are.
    void ChargeCrowd(const Ppdu& ppdu, int receivers)
    {
        const auto isBystander = [&](int node) { return !m_listeners[node].held && node != ppdu.receiver; };
        const int64_t bystanders = std::max<int64_t>(receivers, std::ranges::count_if(m_followed, isBystander));
        const int64_t eachNs = PayloadNs(ppdu) * receivers / bystanders;
        m_allReceivingNs += eachNs;
        for (const int node : m_followed)
        {
            m_listeners[node].receivingNs -= propagation.IsPresent(node) ? eachNs : 0;
        }
    }

    bool AllDecode(const Ppdu& lone)
    {
        const Mode& mode = *lone.mode;
        return propagation.WeakestW(lone.sender, lone.endNs) * mode.Diversity(m_phy.fewestAntennas) >= mode.sureW;
    }

    // The power at which 802.11ax finds a 20 MHz subchannel busy: -72, -69 or -62 dBm, by the frame's width.
    double SubchannelW(const Mode& mode) const
    {
        if (m_phy.common.standard != Standard::AX || m_phy.common.widthHz == 20e6)
        {
            return INFINITY;
        }
        return mode.widthHz < 80e6 ? ENERGY_W / 10 : mode.widthHz == 80e6 ? 1.258925e-10 : ENERGY_W;
    }

    bool BeginAlone(Ppdu& ppdu, int64_t nowNs)
    {
        if (!m_air.empty() || m_announced > 1 || propagation.WeakestW(ppdu.sender, nowNs) < m_heardW)
        {
            return false;
        }
        --m_announced;
        m_busyForAllNs = ppdu.endNs;
        return ppdu.lone = true;
    }

    // The power on the air at the node, and until when it is at least `thresholdW`; 0 if it is not.
    std::pair<double, int64_t> Energy(int node, double thresholdW) const
    {
        double totalW = 0;
        int64_t endNs = 0;
        for (auto ppdu = m_air.begin(); ppdu != m_air.end() && !(*ppdu)->ended; ++ppdu)
        {
            totalW += (*ppdu)->PowerW(node);
            endNs = endNs == 0 && totalW >= thresholdW ? (*ppdu)->endNs : endNs;
        }
        return {totalW, endNs};
    }

    void Sense(int node, std::span<Ppdu* const> starting, int64_t nowNs)
    {
        Listener& listener = m_listeners[node];
        const auto [totalW, busyEndNs] = Energy(node, CARRIER_W);
        if (totalW < m_phy.sensitivityW)
        {
            return;
        }
        const Ppdu* strongest = starting.front();
        double powerW = 0;
        for (const Ppdu* one : starting)
        {
            strongest = one->PowerW(node) > powerW ? one : strongest;
            powerW = std::max(powerW, one->PowerW(node));
        }
        const bool sends = listener.sendEndNs > nowNs && listener.sendStartNs <= nowNs + SENSING_NS;
        // A sender forgets a preamble that it was still detecting when it began.
        if (powerW == 0 || (sends && strongest->startNs < listener.sendStartNs))
        {
            return;
        }
        listener.subchannelsBusy = totalW >= SubchannelW(*strongest->mode);
        listener.BusyUntil(busyEndNs);
        const double noiseW = strongest->mode->detectionNoiseW + (totalW - powerW);
        if (listener.deafUntilNs <= nowNs && m_phy.Detects(node, powerW, noiseW))
        {
            listener.BusyUntil(strongest->endNs);
            listener.lockedOn = strongest;
            listener.deafUntilNs = strongest->endNs;
            listener.overlookedW = starting.size() > 1 ? OverlookedW(node, *strongest, starting) : 0;
        }
    }

    // If the frame that a listener locks on to is the last of its rivals to arrive, ns-3 leaves them out of its SINR.
    double OverlookedW(int node, const Ppdu& locked, std::span<Ppdu* const> starting) const
    {
        const int64_t lockedNs = locked.ArrivalNs(node);
        double rivalsW = 0;
        bool last = true;
        for (const Ppdu* rival : starting)
        {
            const double powerW = (rival != &locked) * rival->PowerW(node);
            last &= (powerW == 0) | (rival->ArrivalNs(node) < lockedNs);
            rivalsW += powerW;
        }
        return last * rivalsW;
    }

    // A node that has just sent senses mere energy, from -62 dBm. Below that it still defers to the frames that reached
    // it meanwhile, unless they made one of 802.11ax's subchannels busy: ns-3 then takes the medium for idle.
    void Resume(int node, int64_t nowNs)
    {
        Listener& listener = m_listeners[node];
        if (const int64_t endNs = Energy(node, ENERGY_W).second; endNs > nowNs || listener.subchannelsBusy)
        {
            listener.busyEndNs = listener.sendEndNs;
            listener.BusyUntil(endNs);
        }
    }

    int64_t EifsNs(const Ppdu& ended)
    {
        return m_eifsNs = m_eifsNs ? m_eifsNs : m_phy.EifsNs(*ended.mode);
    }

    const Reception& Listen(const Ppdu& ppdu, int node, bool whole)
    {
        Listener& listener = m_listeners[node];
        m_reception.verdicts.clear();
        m_reception.any = m_reception.garbled = false;
        const double powerW = ppdu.lone                    ? propagation.MeanW(ppdu.sender, node, ppdu.endNs)
                              : listener.lockedOn == &ppdu ? ppdu.PowerW(node)
                                                           : 0;
        if (powerW > 0)
        {
            const double overlookedW = ppdu.lone ? 0 : listener.overlookedW;
            if (const auto any = whole ? std::nullopt : m_decoder.Overhears(ppdu, node, powerW, overlookedW))
            {
                m_reception.any = *any;
                m_reception.garbled = !*any;
            }
            else
            {
                m_decoder.Decode(ppdu, node, powerW, overlookedW, whole, m_reception);
            }
            listener.lockedOn = nullptr;
            listener.receivingNs += !ppdu.lone && (m_reception.any || m_reception.garbled) ? PayloadNs(ppdu) : 0;
            listener.eifsEndNs = m_reception.garbled ? ppdu.endNs + EifsNs(ppdu) : 0;
            listener.Refresh();
        }
        return m_reception;
    }

    // A frame that has ended is kept for as long as one that it overlapped is on the air.
    void Retire(Ppdu& ppdu)
    {
        ppdu.ended = true;
        if (ppdu.lone)
        {
            m_spare.push_back(&ppdu);
            return;
        }
        int64_t oldestNs = NEVER;
        for (const Ppdu* other : m_air)
        {
            oldestNs = other->ended ? oldestNs : std::min(oldestNs, other->startNs);
        }
        for (; !m_air.empty() && m_air.back()->ended && m_air.back()->endNs <= oldestNs; m_air.pop_back())
        {
            m_spare.push_back(m_air.back());
        }
    }

    const Phy& m_phy;
    Decoder m_decoder;
    std::vector<Listener> m_listeners;
    const double m_heardW; // A frame this strong is detected, if it is alone.
    const bool m_crowd;
    std::vector<int> m_followed;
    int64_t m_crowdBusyNs = 0; // For those who are not followed.
    std::vector<std::unique_ptr<Ppdu>> m_ppdus;
    std::vector<Ppdu*> m_spare;
    std::vector<Ppdu*> m_air; // But for a lone frame.
    int m_announced = 0;      // Frames that have yet to begin.
    int m_lastSender = 0;
    int64_t m_busyForAllNs = 0;
    int64_t m_allReceivingNs = 0;
    int64_t m_eifsNs = 0; // After the frame that has just ended, once it is known.
    Reception m_reception;
};

} // namespace gradwave::fast
