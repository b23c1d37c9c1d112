// The channel as each node senses it: carrier sense, the frame that it locks on to, its NAV, and its radio's time.
//
// Most frames are lone: everyone hears them, and nothing else is on the air. Nobody can then start another, and all
// bystanders end up in one state. So that state is kept once, and a lone frame costs the same in a cell of any size.
#pragma once

#include "fast_decoder.h"
#include "fast_powers.h"

#include <memory>
#include <span>

namespace gradwave::fast
{

class Medium
{
  public:
    Medium(const GeometrySettings& geometry, const Phy& phy, uint64_t seed)
        : powers(geometry),
          m_phy(phy),
          m_decoder(phy, seed),
          m_radios(geometry.txPowersDbm.size()),
          m_heardW(std::max(DETECTION_W, DETECTION_SNR * phy.noiseW))
    {
    }

    // Until this time, the medium is busy for everyone.
    int64_t BusyForAllNs() const
    {
        return m_busyForAllNs;
    }

    // When the node may start to wait out its AIFS, if it senses nothing more.
    int64_t IdleFromNs(int node) const
    {
        return std::max(m_busyForAllNs, m_radios[node].idleFromNs);
    }

    bool IsBusy(int node, int64_t nowNs) const
    {
        const Radio& radio = m_radios[node];
        return nowNs >= radio.gapEndNs && nowNs < std::max({m_busyForAllNs, radio.busyEndNs, radio.navEndNs});
    }

    bool IsReserved(int node, int64_t nowNs) const
    {
        return nowNs < m_radios[node].navEndNs;
    }

    // The node has yet to send its answer, and until then finds the medium idle.
    void LeaveGap(int node, int64_t untilNs)
    {
        m_radios[node].gapEndNs = untilNs;
    }

    // From its first frame until its exchange is over, a node's other queues do not count down.
    void Hold(int node)
    {
        m_radios[node].held = true;
        m_radios[node].Refresh();
    }

    void Release(int node, int64_t nowNs)
    {
        m_radios[node].held = false;
        m_radios[node].BusyUntil(nowNs);
    }

    void SetPresence(int node, bool present)
    {
        m_radios[node].receivingNs += present ? -m_allReceivingNs : m_allReceivingNs;
        powers.SetPresence(node, present);
    }

    int64_t SendingNs(int node, int64_t nowNs) const
    {
        const Radio& radio = m_radios[node];
        return radio.sendingNs - std::clamp<int64_t>(radio.sendEndNs - nowNs, 0, radio.sendEndNs - radio.sendStartNs);
    }

    // Of payloads, whoever they are for.
    int64_t ReceivingNs(int node) const
    {
        return m_radios[node].receivingNs + (powers.IsPresent(node) ? m_allReceivingNs : 0);
    }

    // A frame that the node is about to send. The caller fills it in, and passes it to Begin at its start, or to End
    // as the sequel of another.
    Signal& NewSignal(int sender, int64_t startNs, int64_t endNs)
    {
        if (m_spare.empty())
        {
            m_spare.push_back(m_signals.emplace_back(std::make_unique<Signal>()).get());
        }
        Signal& signal = *m_spare.back();
        m_spare.pop_back();
        signal.sender = sender;
        signal.startNs = startNs;
        signal.endNs = endNs;
        signal.lone = signal.ended = false;
        Radio& radio = m_radios[sender];
        radio.sendStartNs = startNs;
        radio.sendEndNs = endNs;
        radio.sendingNs += endNs - startNs;
        radio.eifsEndNs = 0;
        radio.BusyUntil(endNs);
        ++m_announced;
        return signal;
    }

    // These frames start too close together for any of their senders to sense another.
    void Begin(std::span<Signal* const> signals, int64_t nowNs)
    {
        if (signals.size() == 1 && BeginAlone(*signals[0], nowNs))
        {
            return;
        }
        for (Signal* signal : signals)
        {
            --m_announced;
            powers.Draw(signal->sender, nowNs, FLOOR_W_PER_HZ * signal->mode->widthHz, signal->powersW);
            m_air.insert(std::ranges::upper_bound(m_air, signal->endNs, std::greater(), &Signal::endNs), signal);
            signal->sensedAtNs = signal->startNs - nowNs + powers.DelayNs(m_lastSender, signal->sender, nowNs);
            Radio& sender = m_radios[signal->sender];
            sender.subchannelsBusy = false;
            sender.lockedOn = nullptr;
            sender.deafUntilNs = signal->endNs;
        }
        for (int node = 0; node < std::ssize(m_radios); ++node)
        {
            Sense(node, signals, nowNs);
        }
    }

    // Call it when a frame ends, before Receive and End.
    void Finish(const Signal& signal)
    {
        m_decoder.Prepare(signal, m_air);
    }

    // What the node makes of a frame that is meant for it. The result holds until the next call.
    const Reception& Receive(const Signal& signal, int node)
    {
        return Listen(signal, node, true);
    }

    // Settles what the bystanders make of a frame. `sequel` is the frame, if any, that follows it after SIFS.
    // Returns true if the sequel has begun already, and needs no call to Begin.
    bool End(Signal& signal, Signal* sequel)
    {
        const int64_t nowNs = signal.endNs;
        bool goesOn = false;
        if (signal.lone)
        {
            m_allReceivingNs += PayloadNs(signal);
            m_radios[signal.sender].receivingNs -= powers.IsPresent(signal.sender) ? PayloadNs(signal) : 0;
            // Whatever the bystanders made of it is forgotten once they have heard the sequel.
            goesOn = sequel && BeginAlone(*sequel, nowNs);
        }
        else
        {
            Resume(signal.sender, nowNs);
        }
        m_lastSender = signal.sender;
        const bool leavesNoTrace = goesOn || (signal.lone && signal.reservedNs <= nowNs &&
                                              powers.WeakestW(signal.sender, nowNs) >= signal.mode->sureW);
        for (int node = 0; !leavesNoTrace && node < std::ssize(m_radios); ++node)
        {
            if (signal.lone ? node != signal.sender && node != signal.receiver : m_radios[node].lockedOn == &signal)
            {
                const bool decoded = Listen(signal, node, false).any;
                if (decoded && signal.reservedNs != CLEARS_NAV)
                {
                    m_radios[node].navEndNs = std::max(m_radios[node].navEndNs, signal.reservedNs);
                }
                else if (decoded)
                {
                    m_radios[node].navEndNs = 0;
                }
                m_radios[node].Refresh();
            }
        }
        Retire(signal);
        return goesOn;
    }

    // The `reservedNs` of a CF-End frame.
    static constexpr int64_t CLEARS_NAV = -1;

    Powers powers;

  private:
    // A preamble is detected at -82 dBm and 4 dB over noise and interference. Carrier sense needs only the former.
    static constexpr double DETECTION_W = 6.309573e-12;
    static constexpr double DETECTION_SNR = 2.511886;
    static constexpr double ENERGY_W = 6.309573e-10;              // -62 dBm.
    static constexpr double FLOOR_W_PER_HZ = 7.943282e-14 / 20e6; // -101 dBm in 20 MHz.

    struct Radio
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
        const Signal* lockedOn = nullptr;
        double overlookedW = 0;
        bool subchannelsBusy = false;
        bool held = false;
        int64_t sendStartNs = 0;
        int64_t sendEndNs = 0;
        int64_t sendingNs = 0;
        int64_t receivingNs = 0; // Besides m_allReceivingNs.
    };

    static int64_t PayloadNs(const Signal& signal)
    {
        return signal.endNs - signal.startNs - signal.mode->preambleNs;
    }

    bool BeginAlone(Signal& signal, int64_t nowNs)
    {
        if (!m_air.empty() || m_announced > 1 || powers.WeakestW(signal.sender, nowNs) < m_heardW)
        {
            return false;
        }
        --m_announced;
        m_busyForAllNs = signal.endNs;
        return signal.lone = true;
    }

    // The power on the air at the node, and until when it is at least `thresholdW`; 0 if it is not.
    std::pair<double, int64_t> Energy(int node, double thresholdW) const
    {
        double totalW = 0;
        int64_t endNs = 0;
        for (auto signal = m_air.begin(); signal != m_air.end() && !(*signal)->ended; ++signal)
        {
            totalW += (*signal)->powersW[node];
            endNs = endNs == 0 && totalW >= thresholdW ? (*signal)->endNs : endNs;
        }
        return {totalW, endNs};
    }

    void Sense(int node, std::span<Signal* const> starting, int64_t nowNs)
    {
        Radio& radio = m_radios[node];
        const auto [totalW, busyEndNs] = Energy(node, DETECTION_W);
        if (busyEndNs == 0)
        {
            return;
        }
        const Signal* strongest = std::ranges::max(starting, {}, [&](const Signal* one) { return one->powersW[node]; });
        const double powerW = strongest->powersW[node];
        const bool sends = radio.sendEndNs > nowNs && radio.sendStartNs <= nowNs + SENSING_NS;
        // A sender forgets a preamble that it was still detecting when it began.
        if (powerW == 0 || (sends && strongest->startNs < radio.sendStartNs))
        {
            return;
        }
        radio.subchannelsBusy = totalW >= strongest->mode->subchannelW;
        radio.BusyUntil(busyEndNs);
        const double noiseW = strongest->mode->detectionNoiseW + (totalW - powerW);
        if (radio.deafUntilNs <= nowNs && powerW >= DETECTION_W && powerW * m_phy.antennas >= DETECTION_SNR * noiseW)
        {
            radio.lockedOn = strongest;
            radio.deafUntilNs = strongest->endNs;
            radio.overlookedW = starting.size() > 1 ? OverlookedW(node, *strongest, starting, nowNs) : 0;
        }
    }

    // If the frame that a listener locks on to is the last of its rivals to arrive, ns-3 leaves them out of its SINR.
    double OverlookedW(int node, const Signal& locked, std::span<Signal* const> starting, int64_t nowNs)
    {
        const auto arrivalNs = [&](const Signal& one) {
            return one.sensedAtNs + powers.DelayNs(one.sender, node, nowNs);
        };
        const double lockedNs = arrivalNs(locked);
        double rivalsW = 0;
        for (const Signal* rival : starting)
        {
            if (rival != &locked && rival->powersW[node] > 0)
            {
                if (arrivalNs(*rival) >= lockedNs)
                {
                    return 0;
                }
                rivalsW += rival->powersW[node];
            }
        }
        return rivalsW;
    }

    // A node that has just sent senses mere energy, from -62 dBm. Below that it still defers to the frames that reached
    // it meanwhile, unless they made one of 802.11ax's subchannels busy: ns-3 then takes the medium for idle.
    void Resume(int node, int64_t nowNs)
    {
        Radio& radio = m_radios[node];
        if (const int64_t endNs = Energy(node, ENERGY_W).second; endNs > nowNs || radio.subchannelsBusy)
        {
            radio.busyEndNs = radio.sendEndNs;
            radio.BusyUntil(endNs);
        }
    }

    const Reception& Listen(const Signal& signal, int node, bool whole)
    {
        Radio& radio = m_radios[node];
        m_reception.verdicts.clear();
        m_reception.any = m_reception.garbled = false;
        const double powerW = signal.lone                 ? powers.MeanW(signal.sender, node, signal.endNs)
                              : radio.lockedOn == &signal ? signal.powersW[node]
                                                          : 0;
        if (powerW > 0)
        {
            m_decoder.Decode(signal, node, powerW, signal.lone ? 0 : radio.overlookedW, whole, m_reception);
            radio.lockedOn = nullptr;
            radio.receivingNs += !signal.lone && (m_reception.any || m_reception.garbled) ? PayloadNs(signal) : 0;
            radio.eifsEndNs = m_reception.garbled ? signal.endNs + m_phy.eifsNs : 0;
            radio.Refresh();
        }
        return m_reception;
    }

    // A frame that has ended is kept for as long as one that it overlapped is on the air.
    void Retire(Signal& signal)
    {
        signal.ended = true;
        if (signal.lone)
        {
            m_spare.push_back(&signal);
            return;
        }
        int64_t oldestNs = NEVER;
        for (const Signal* other : m_air)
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
    std::vector<Radio> m_radios;
    const double m_heardW; // A frame this strong is detected, if it is alone.
    std::vector<std::unique_ptr<Signal>> m_signals;
    std::vector<Signal*> m_spare;
    std::vector<Signal*> m_air; // But for a lone frame.
    int m_announced = 0;        // Frames that have yet to begin.
    int m_lastSender = 0;
    int64_t m_busyForAllNs = 0;
    int64_t m_allReceivingNs = 0;
    Reception m_reception;
};

} // namespace gradwave::fast
