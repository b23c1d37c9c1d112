// The lean PHY: ns-3's MAC on a medium where all hear all, at one power and with no delay.
//
// There every listener's PHY would come to the same conclusions about a frame, so the medium draws them once.
// It hands the frame to its addressee, and tells the others only how long to defer.
#pragma once

#include "ns3/channel-access-manager.h"
#include "ns3/error-rate-model.h"
#include "ns3/frame-exchange-manager.h"
#include "ns3/interference-helper.h"
#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"
#include "ns3/wifi-psdu.h"
#include "ns3/yans-wifi-phy.h"

#include <list>
#include <memory>

namespace gradwave::wifi
{
using namespace ns3;

class LeanMedium
{
  public:
    explicit LeanMedium(Ptr<ErrorRateModel> errors)
        : m_errors(errors),
          m_uniform(CreateObject<UniformRandomVariable>())
    {
    }

    int Join(Ptr<WifiNetDevice> device)
    {
        const Ptr<WifiMac> mac = device->GetMac();
        m_radios.push_back({PeekPointer(device->GetPhy()->GetState()),
                            PeekPointer(mac->GetChannelAccessManager()),
                            PeekPointer(mac->GetFrameExchangeManager())});
        return m_byAddress[mac->GetAddress()] = m_radios.size() - 1;
    }

    void Transmit(int sender, const WifiPpdu& ppdu)
    {
        const int64_t nowNs = NowNs();
        // One that ends just now may still have its End to come.
        m_signals.remove_if([&](const Signal& signal) { return signal.endNs < nowNs; });
        m_signals.push_back({sender, nowNs, nowNs + ppdu.GetTxDuration().GetTimeStep(), ppdu.GetPsdu(), ppdu.GetTxVector()});
        Simulator::Schedule(WifiPhy::GetPreambleDetectionDuration(), &LeanMedium::Detect, this, &m_signals.back());
    }

  private:
    struct Radio
    {
        WifiPhyStateHelper* state;
        ChannelAccessManager* access;
        FrameExchangeManager* exchange;
        int64_t busyUntilNs = 0;
    };

    struct Signal
    {
        int sender;
        int64_t startNs;
        int64_t endNs;
        Ptr<const WifiPsdu> psdu;
        WifiTxVector vector;
    };

    // Opens the call by which a PHY tells its MAC that a frame's header has come.
    struct Exchange : FrameExchangeManager
    {
        using FrameExchangeManager::RxStartIndication;
    };

    static int64_t NowNs()
    {
        return Simulator::Now().GetTimeStep();
    }

    // The end of preamble detection, when the others first sense the frame.
    void Detect(const Signal* signal)
    {
        const int64_t nowNs = NowNs();
        bool garbled = false;
        m_overlapping.clear();
        for (const Signal& other : m_signals)
        {
            if (&other != signal && other.endNs > signal->startNs)
            {
                m_overlapping.push_back(&other);
                // One that starts at this very instant is too late to spoil the preamble. Listeners lock on to
                // the first frame, and then decode it against the second.
                garbled |= other.startNs < nowNs && other.endNs > nowNs;
            }
        }
        const Mac48Address to = signal->psdu->GetAddr1();
        const bool plain = m_overlapping.empty() && !m_unsettled && !to.IsGroup();
        const int addressee = plain ? m_byAddress.at(to) : -1;
        // A bystander would defer for the rest of the exchange, by the frame's Duration field.
        const int64_t reservedNs = plain ? signal->endNs + signal->psdu->GetDuration().GetTimeStep() : signal->endNs;
        for (int node = 0; node < std::ssize(m_radios); ++node)
        {
            if (node != signal->sender)
            {
                Defer(m_radios[node], node == addressee ? signal->endNs : reservedNs, nowNs);
            }
        }
        if (plain)
        {
            AwaitEnd(m_radios[addressee], *signal);
            Simulator::Schedule(TimeStep(signal->endNs - nowNs), &LeanMedium::Deliver, this, addressee, signal);
        }
        else if (!garbled)
        {
            DecodeEverywhere(*signal);
        }
    }

    static void Defer(Radio& radio, int64_t untilNs, int64_t nowNs)
    {
        if (untilNs > radio.busyUntilNs) // ns-3 would take the latest notice even if it were shorter.
        {
            radio.busyUntilNs = untilNs;
            radio.access->NotifyCcaBusyStartNow(TimeStep(untilNs - nowNs), WIFI_CHANLIST_PRIMARY, {});
        }
    }

    // A MAC that waits for an answer goes on waiting to the end of any frame whose header comes in time.
    static void AwaitEnd(const Radio& radio, const Signal& signal, bool always = false)
    {
        const WifiTxTimer& timer = radio.exchange->GetWifiTxTimer();
        const int64_t nowNs = NowNs();
        if (timer.IsRunning() ? nowNs + timer.GetDelayLeft().GetTimeStep() > PayloadStartNs(signal) : always)
        {
            (radio.exchange->*&Exchange::RxStartIndication)(signal.vector, TimeStep(signal.endNs - nowNs));
        }
    }

    static int64_t PayloadStartNs(const Signal& signal)
    {
        return signal.startNs + WifiPhy::CalculatePhyPreambleAndHeaderDuration(signal.vector).GetTimeStep();
    }

    void Deliver(int node, const Signal* signal)
    {
        static const std::vector<bool> intact{true};
        m_radios[node].state->NotifyRxPsduSucceeded(signal->psdu, {1e6, -30}, signal->vector, SU_STA_ID, intact);
    }

    // For a broadcast; for a frame under interference, which some may decode and others not; and for the frame
    // after that, which ends the EIFS of some and keeps the reservation of others.
    void DecodeEverywhere(const Signal& signal)
    {
        const int64_t payloadNs = PayloadStartNs(signal);
        const auto entity = WifiPhy::GetStaticPhyEntity(signal.vector.GetModulationClass());
        const auto field = WIFI_PPDU_FIELD_NON_HT_HEADER;
        const int64_t headerNs = payloadNs - entity->GetDuration(field, signal.vector).GetTimeStep();
        const double header = Survival(signal, entity->GetSigMode(field, signal.vector), field, headerNs, payloadNs);
        const double payload = Survival(signal, signal.vector.GetMode(), WIFI_PPDU_FIELD_DATA, payloadNs, signal.endNs);
        std::vector<std::pair<int, bool>> listeners;
        for (int node = 0; node < std::ssize(m_radios); ++node)
        {
            const auto isOwn = [&](const Signal* other) { return other->sender == node; };
            if (node != signal.sender && std::ranges::none_of(m_overlapping, isOwn) && Happens(header))
            {
                AwaitEnd(m_radios[node], signal, m_unsettled);
                listeners.emplace_back(node, Happens(payload));
            }
        }
        m_unsettled = !m_overlapping.empty() || signal.psdu->GetHeader(0).IsRts();
        Simulator::Schedule(TimeStep(signal.endNs - NowNs()), [this, &signal, listeners = std::move(listeners)] {
            for (const auto& [node, decoded] : listeners)
            {
                if (decoded)
                {
                    m_radios[node].access->NotifyRxEndOkNow();
                    Deliver(node, &signal);
                }
                else
                {
                    m_radios[node].access->NotifyRxEndErrorNow();
                }
            }
        });
    }

    // The chance that this part of a frame is decoded, by ns-3's error model. Noise is 60 dB down and left out.
    double Survival(const Signal& signal, WifiMode mode, WifiPpduField field, int64_t fromNs, int64_t toNs)
    {
        std::ranges::sort(m_overlapping, {}, &Signal::endNs);
        double chance = 1;
        for (size_t ended = 0; ended < m_overlapping.size(); ++ended)
        {
            if (const int64_t untilNs = std::min(toNs, m_overlapping[ended]->endNs); untilNs > fromNs)
            {
                const uint64_t bits = mode.GetDataRate(signal.vector.GetChannelWidth()) * 1e-9 * (untilNs - fromNs);
                const double sinr = 1.0 / (m_overlapping.size() - ended);
                chance *= m_errors->GetChunkSuccessRate(mode, signal.vector, sinr, bits, 1, field);
                fromNs = untilNs;
            }
        }
        return chance;
    }

    bool Happens(double chance)
    {
        return chance >= 1 || m_uniform->GetValue() < chance;
    }

    Ptr<ErrorRateModel> m_errors;
    Ptr<UniformRandomVariable> m_uniform;
    std::vector<Radio> m_radios;
    std::unordered_map<Mac48Address, int, WifiAddressHash> m_byAddress;
    std::list<Signal> m_signals;
    std::vector<const Signal*> m_overlapping;
    bool m_unsettled = false; // Listeners may differ in what they made of the last frame.
};

// Transmits as ns-3's PHY does, and leaves reception to the medium.
class LeanPhy final : public YansWifiPhy
{
  public:
    static TypeId GetTypeId()
    {
        static TypeId id = TypeId("gradwave::LeanPhy").SetParent<YansWifiPhy>().AddConstructor<LeanPhy>();
        return id;
    }

    // The first to join makes the medium.
    void Join(std::shared_ptr<LeanMedium>& medium)
    {
        m_medium = medium = medium ? medium : std::make_shared<LeanMedium>(m_interference->GetErrorRateModel());
        m_node = medium->Join(GetDevice());
    }

    void StartTx(Ptr<const WifiPpdu> ppdu) override
    {
        m_medium->Transmit(m_node, *ppdu);
    }

  private:
    void DoDispose() override
    {
        m_medium.reset();
        YansWifiPhy::DoDispose();
    }

    std::shared_ptr<LeanMedium> m_medium;
    int m_node = 0;
};

} // namespace gradwave::wifi
