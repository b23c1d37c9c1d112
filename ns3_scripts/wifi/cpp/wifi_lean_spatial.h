// The lean PHY where listeners differ: in distance, fading, presence or the rate that they are sent at.
//
// Each listener takes the decisions of ns-3's Yans PHY, at the same instants and with the same random draws, from
// ns-3's own loss, delay, detection and error models. So a run gives the full PHY's results. It is quicker because
// a frame is described once for all listeners, error rates are remembered, and a bystander's MAC is told less.
#pragma once

#include "wifi_lean_frame.h"

#include "ns3/interference-helper.h"
#include "ns3/propagation-delay-model.h"
#include "ns3/threshold-preamble-detection-model.h"
#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"
#include "ns3/wifi-utils.h"
#include "ns3/yans-wifi-phy.h"

#include <bit>
#include <memory>

namespace gradwave::wifi
{
using namespace ns3;

// A frame as every listener sees it. Times count from its start.
struct HeardFrame : SimpleRefCount<HeardFrame>
{
    // A field of the PHY header, or the payload.
    struct Part
    {
        WifiPpduField field;
        WifiMode mode;
        int64_t startNs;
        int64_t endNs;
        double noiseW;
        uint8_t streams;
        uint64_t coding; // All that an error rate depends on, but for the SINR and the duration.

        double Sinr(double signalW, double interferenceW, uint8_t antennas) const
        {
            return signalW / (noiseW + interferenceW) * std::max(1.0, static_cast<double>(antennas) / streams);
        }
    };

    uint64_t uid;
    Ptr<const WifiPsdu> psdu;
    Ptr<const WifiPsdu> firstMpdu; // A bystander's MAC reads only what the MPDUs of an aggregate have in common.
    WifiTxVector vector;
    Mac48Address to;
    std::vector<Part> parts; // The preamble, the legacy header, any further fields, and the payload.
    std::vector<int64_t> mpduEndsNs;
    int64_t durationNs;
    double subchannelThresholdW;
};

// ns-3's noise and error model for the radios of one cell, which differ in their antennas at most.
class Decoder
{
  public:
    explicit Decoder(Ptr<InterferenceHelper> helper)
        : m_helper(helper)
    {
    }

    Ptr<const HeardFrame> Describe(Ptr<const WifiPpdu> ppdu, WifiPhyBand band) const
    {
        const auto frame = Create<HeardFrame>();
        ppdu->ResetTxVector(); // A listener knows only what the PHY header says.
        const WifiTxVector& vector = frame->vector = ppdu->GetTxVector();
        const WifiPsdu& psdu = *(frame->psdu = ppdu->GetPsdu());
        frame->uid = ppdu->GetUid();
        frame->firstMpdu = psdu.GetNMpdus() > 1 ? Create<const WifiPsdu>(*psdu.begin(), false) : frame->psdu;
        frame->to = psdu.GetHeader(0).GetAddr1();
        frame->durationNs = ppdu->GetTxDuration().GetTimeStep();

        const WifiModulationClass modulation = vector.GetModulationClass();
        const MHz_u widthMhz = vector.GetChannelWidth() == 22 ? 20 : vector.GetChannelWidth(); // 22 is DSSS.
        const MHz_u headerMhz = modulation == WIFI_MOD_CLASS_HE ? 20 : widthMhz;
        const auto entity = WifiPhy::GetStaticPhyEntity(modulation);
        int64_t atNs = 0;
        for (auto field = WIFI_PPDU_FIELD_PREAMBLE; field != WIFI_PPDU_FIELD_DATA;
             field = entity->GetNextField(field, vector.GetPreambleType()))
        {
            const int64_t startNs = std::exchange(atNs, atNs + entity->GetDuration(field, vector).GetTimeStep());
            AddPart(*frame, {field, entity->GetSigMode(field, vector), startNs, atNs}, headerMhz, 1);
        }
        AddPart(*frame, {WIFI_PPDU_FIELD_DATA, vector.GetMode(), atNs, frame->durationNs}, widthMhz, vector.GetNss());
        frame->mpduEndsNs = MpduEndsNs(psdu, vector, band, frame->durationNs - atNs);
        frame->subchannelThresholdW = DbmToW(widthMhz <= 40 ? -72 : widthMhz == 80 ? -69 : -62);
        return frame;
    }

    // The chance that this much of a frame's part is decoded.
    double Survival(const HeardFrame& frame, const HeardFrame::Part& part, double sinr, int64_t lengthNs)
    {
        constexpr uint64_t MIXER = 0x9E3779B97F4A7C15;
        const uint64_t hash = ((std::bit_cast<uint64_t>(sinr) + part.coding) * MIXER + lengthNs) * MIXER;
        Known& known = m_known[hash >> (64 - KNOWN_BITS)];
        if (known.sinr != sinr || known.coding != part.coding || known.lengthNs != lengthNs)
        {
            const Time length = TimeStep(lengthNs);
            const double chance =
                part.field == WIFI_PPDU_FIELD_DATA
                    ? (*m_helper.*&Helper::CalculatePayloadChunkSuccessRate)(sinr, length, frame.vector, SU_STA_ID)
                    : (*m_helper.*
                       &Helper::CalculateChunkSuccessRate)(sinr, length, part.mode, frame.vector, part.field);
            known = {sinr, part.coding, lengthNs, chance};
        }
        return known.chance;
    }

  private:
    struct Helper : InterferenceHelper
    {
        using InterferenceHelper::CalculateChunkSuccessRate;
        using InterferenceHelper::CalculatePayloadChunkSuccessRate;
        using InterferenceHelper::CalculateSnr;
    };

    struct Known
    {
        double sinr;
        uint64_t coding;
        int64_t lengthNs;
        double chance;
    };

    static constexpr int KNOWN_BITS = 14;

    void AddPart(HeardFrame& frame, HeardFrame::Part part, MHz_u widthMhz, uint8_t streams) const
    {
        double (InterferenceHelper::*snr)(Watt_u, Watt_u, MHz_u, uint8_t) const = &Helper::CalculateSnr;
        part.noiseW = 1 / (*m_helper.*snr)(1, 0, widthMhz, UINT8_MAX); // No antenna is spare for so many streams.
        part.streams = streams;
        for (const uint64_t trait :
             std::initializer_list<uint64_t>{part.mode.GetUid(),
                                             static_cast<uint64_t>(part.field) << 1 | frame.vector.IsLdpc(),
                                             static_cast<uint64_t>(frame.vector.GetChannelWidth()),
                                             static_cast<uint64_t>(frame.vector.GetGuardInterval().GetTimeStep()),
                                             frame.vector.GetNss()})
        {
            part.coding = part.coding << 12 | trait;
        }
        frame.parts.push_back(part);
    }

    Ptr<InterferenceHelper> m_helper;
    std::vector<Known> m_known = std::vector<Known>(1 << KNOWN_BITS);
};

class SpatialLeanPhy final : public YansWifiPhy
{
  public:
    struct Medium
    {
        Decoder decoder;
        Ptr<PropagationLossModel> loss;
        Ptr<PropagationDelayModel> delay;
        Ptr<PreambleDetectionModel> detection = CreateObject<ThresholdPreambleDetectionModel>();
        std::vector<SpatialLeanPhy*> radios;
    };

    static TypeId GetTypeId()
    {
        static TypeId id = TypeId("gradwave::SpatialLeanPhy").SetParent<YansWifiPhy>().AddConstructor<SpatialLeanPhy>();
        return id;
    }

    // The first to join makes the medium.
    void Join(std::shared_ptr<Medium>& medium)
    {
        if (!medium)
        {

            medium = std::make_shared<Medium>(
                Decoder(m_interference), ModelOf<PropagationLossModel>(*this), ModelOf<PropagationDelayModel>(*this));
        }
        m_medium = medium;
        medium->radios.push_back(this);
        m_place = GetDevice()->GetNode()->GetObject<MobilityModel>();
        m_node = GetDevice()->GetNode()->GetId();
        m_antennas = GetNumberOfAntennas();
        m_address = GetDevice()->GetMac()->GetAddress();
        m_exchange = PeekPointer(GetDevice()->GetMac()->GetFrameExchangeManager());
        m_frameThresholdW = DbmToW(GetCcaSensitivityThreshold());
        m_energyThresholdW = DbmToW(GetCcaEdThreshold());
        if (GetStandard() >= WIFI_STANDARD_80211ax && GetChannelWidth() > 20)
        {
            m_subchannels.resize(Count20MHzSubchannels(GetChannelWidth()));
        }
        m_subchannelsBusy = !m_subchannels.empty();
    }

    void StartTx(Ptr<const WifiPpdu> ppdu) override
    {
        m_detecting.clear();
        m_locked = nullptr;

        m_endTxEvent.Cancel();
        m_endTxEvent = Simulator::Schedule(GetDelayUntilIdle(), [this] { Sense(nullptr, NowNs()); });

        const dBm_u sentDbm = GetTxPowerForTransmission(ppdu) + GetTxGain();
        const dBm_u weakestDbm = GetRxSensitivity() + RatioToDb(ppdu->GetTxChannelWidth() / 20);
        const Ptr<const HeardFrame> frame = m_medium->decoder.Describe(ppdu, GetPhyBand());
        for (SpatialLeanPhy* listener : m_medium->radios)
        {
            if (listener != this)
            {
                const Time delay = m_medium->delay->GetDelay(m_place, listener->m_place);
                const dBm_u powerDbm = m_medium->loss->CalcRxPower(sentDbm, m_place, listener->m_place);
                Simulator::ScheduleWithContext(
                    listener->m_node, delay, new Reception(*listener, frame, powerDbm, weakestDbm));
            }
        }
    }

  private:
    // One frame at one listener. It is its own event, scheduled again for each step.
    struct Reception final : EventImpl
    {
        Reception(SpatialLeanPhy& listener, const Ptr<const HeardFrame>& frame, dBm_u powerDbm, dBm_u weakestDbm)
            : listener(listener),
              frame(frame),
              powerDbm(powerDbm),
              weakestDbm(weakestDbm)
        {
        }

        void Notify() override
        {
            (listener.*step)(*this, NowNs());
        }

        void Then(void (SpatialLeanPhy::*next)(Reception&, int64_t), int64_t delayNs)
        {
            step = next;
            Simulator::Schedule(TimeStep(delayNs), Ptr<EventImpl>(this));
        }

        SpatialLeanPhy& listener;
        Ptr<const HeardFrame> frame;
        dBm_u powerDbm;
        dBm_u weakestDbm;
        double powerW = 0;
        int64_t startNs = 0;
        int64_t firstChangeNs = 0; // Of the interference.
        size_t part = 0;
        void (SpatialLeanPhy::*step)(Reception&, int64_t) = &SpatialLeanPhy::Arrive;
    };

    struct Signal
    {
        uint64_t uid;
        int64_t startNs;
        int64_t endNs;
        double powerW;
    };

    static int64_t NowNs()
    {
        return Simulator::Now().GetTimeStep();
    }

    void DoDispose() override
    {
        m_medium.reset();
        m_place = nullptr;
        YansWifiPhy::DoDispose();
    }

    void Arrive(Reception& reception, int64_t nowNs)
    {
        reception.powerDbm += GetRxGain();
        if (reception.powerDbm < reception.weakestDbm)
        {
            return;
        }
        reception.powerW = DbmToW(reception.powerDbm);
        reception.startNs = nowNs;
        if (!m_locked && m_detecting.empty())
        {
            std::erase_if(m_signals, [&](const Signal& signal) { return signal.endNs <= nowNs; });
            m_earlierW = InterferenceW(reception, nowNs);
        }
        for (Reception* other : m_detecting)
        {
            other->firstChangeNs = std::min(other->firstChangeNs, nowNs);
        }
        if (m_locked)
        {
            m_locked->firstChangeNs = std::min(m_locked->firstChangeNs, nowNs);
        }
        const Signal signal{reception.frame->uid, nowNs, nowNs + reception.frame->durationNs, reception.powerW};
        m_signals.insert(std::ranges::upper_bound(m_signals, signal.endNs, {}, &Signal::endNs), signal);
        if (m_locked || m_state->IsStateTx())
        {
            return Miss(reception, nowNs);
        }
        reception.firstChangeNs = std::ranges::upper_bound(m_signals, nowNs, {}, &Signal::endNs)->endNs;
        m_detecting.push_back(&reception);
        reception.Then(&SpatialLeanPhy::Detect, DETECTION_NS);
    }

    // Of preambles that overlap, only the strongest can be detected, and of equals the one that was sent first.
    void Detect(Reception& reception, int64_t nowNs)
    {
        const bool outshone = std::ranges::any_of(m_detecting, [&](const Reception* other) {
            return other->powerW != reception.powerW ? other->powerW > reception.powerW
                                                     : other->frame->uid < reception.frame->uid;
        });
        if (!std::erase(m_detecting, &reception) || outshone)
        {
            return;
        }
        const double sinr =
            reception.frame->parts.front().Sinr(reception.powerW, InterferenceW(reception, nowNs - 1), m_antennas);
        if (!m_medium->detection->IsPreambleDetected(reception.powerDbm, sinr, 20))
        {
            return Miss(reception, nowNs);
        }
        m_detecting.clear();
        m_locked = &reception;
        StartField(reception, nowNs);
    }

    // A frame that is not decoded may still keep the medium busy.
    void Miss(const Reception& reception, int64_t nowNs)
    {

        if (reception.startNs + reception.frame->durationNs > nowNs + m_state->GetDelayUntilIdle().GetTimeStep())
        {
            Sense(PeekPointer(reception.frame), nowNs);
        }
    }

    // The MAC is told of each field in turn, because the instants at which it looks at its backoff depend on that.
    void StartField(Reception& reception, int64_t nowNs)
    {
        const HeardFrame& frame = *reception.frame;
        const int64_t endNs = reception.startNs + frame.parts[reception.part].endNs;

        reception.Then(&SpatialLeanPhy::EndField, endNs - nowNs);
        ReportBusy(&frame, nowNs, endNs);
    }

    void EndField(Reception& reception, int64_t nowNs)
    {
        if (m_locked != &reception)
        {
            return;
        }
        const HeardFrame& frame = *reception.frame;
        const HeardFrame::Part& part = frame.parts[reception.part++];
        const bool carriesBits = part.field != WIFI_PPDU_FIELD_PREAMBLE && part.field != WIFI_PPDU_FIELD_TRAINING;
        const bool namesStreams = part.field == WIFI_PPDU_FIELD_HT_SIG || part.field == WIFI_PPDU_FIELD_SIG_A;
        if ((!carriesBits || Decodes(reception, part, reception.startNs + part.startNs, nowNs)) &&
            !(namesStreams && frame.parts.back().streams > m_antennas))
        {
            reception.part + 1 < frame.parts.size() ? StartField(reception, nowNs) : StartPayload(reception, nowNs);
        }
        else if (part.field == WIFI_PPDU_FIELD_NON_HT_HEADER)
        {
            m_locked = nullptr;
            Miss(reception, nowNs);
        }
        else // The legacy header gave the frame's length, so the listener sits it out.
        {
            const int64_t endNs = reception.startNs + frame.durationNs;
            ReportBusy(&frame, nowNs, endNs);
            reception.Then(&SpatialLeanPhy::Release, endNs - nowNs);
        }
    }

    void Release(Reception& reception, int64_t nowNs)
    {
        if (m_locked == &reception)
        {
            m_locked = nullptr;
            Sense(PeekPointer(reception.frame), nowNs);
        }
    }

    bool IsAddressee(const HeardFrame& frame) const
    {
        return frame.to == m_address || frame.to.IsGroup();
    }

    void StartPayload(Reception& reception, int64_t nowNs)
    {
        const HeardFrame& frame = *reception.frame;
        m_decoded.clear();
        if (frame.mpduEndsNs.size() > 1 && IsAddressee(frame))
        {
            for (int64_t endNs : frame.mpduEndsNs)
            {
                Simulator::Schedule(TimeStep(endNs), [this, &reception] { EndMpdu(reception); });
            }
        }
        const int64_t payloadNs = reception.startNs + frame.durationNs - nowNs;
        IndicateRxStart(*m_exchange, frame.vector, payloadNs);
        reception.Then(&SpatialLeanPhy::EndPayload, payloadNs);
        m_state->SwitchToRx(TimeStep(payloadNs));
    }

    void EndMpdu(const Reception& reception)
    {
        if (m_locked == &reception && DecodeNextMpdu(reception))
        {
            const HeardFrame& frame = *reception.frame;
            const auto mpdu = Create<const WifiPsdu>(*(frame.psdu->begin() + m_decoded.size() - 1), false);
            m_state->NotifyRxMpdu(mpdu, SignalInfo(reception, NowNs()), frame.vector);
        }
    }

    void EndPayload(Reception& reception, int64_t nowNs)
    {
        if (m_locked != &reception)
        {
            return;
        }
        const HeardFrame& frame = *reception.frame;
        while (m_decoded.size() < frame.mpduEndsNs.size())
        {
            DecodeNextMpdu(reception);
        }
        const bool heard = std::find(m_decoded.begin(), m_decoded.end(), true) != m_decoded.end();
        const RxSignalInfo signal = SignalInfo(reception, nowNs);
        heard ? m_state->SwitchFromRxEndOk() : m_state->SwitchFromRxEndError();

        Release(reception, nowNs);
        if (heard)
        {
            const Ptr<const WifiPsdu>& psdu = IsAddressee(frame) ? frame.psdu : frame.firstMpdu;
            m_state->NotifyRxPsduSucceeded(psdu, signal, frame.vector, SU_STA_ID, m_decoded);
        }
    }

    bool DecodeNextMpdu(const Reception& reception)
    {
        const HeardFrame& frame = *reception.frame;
        const size_t index = m_decoded.size();
        const int64_t payloadNs = reception.startNs + frame.parts.back().startNs;
        const int64_t fromNs = payloadNs + (index ? frame.mpduEndsNs[index - 1] : 0);
        m_decoded.push_back(Decodes(reception, frame.parts.back(), fromNs, payloadNs + frame.mpduEndsNs[index]));
        return m_decoded.back();
    }

    // Each stretch between two changes of the interference has to survive.
    bool Decodes(const Reception& reception, const HeardFrame::Part& part, int64_t fromNs, int64_t toNs)
    {
        double chance = 1;
        while (fromNs < toNs)
        {
            int64_t changeNs = toNs;
            for (const Signal& signal : m_signals)
            {
                const int64_t nextNs = signal.startNs > fromNs ? signal.startNs : signal.endNs;
                changeNs = nextNs > fromNs ? std::min(changeNs, nextNs) : changeNs;
            }
            // Until the interference first changes, ns-3 counts only what was on the air before detection began. So
            // it overlooks a weaker frame that came a moment earlier.
            const double interferenceW =
                fromNs < reception.firstChangeNs ? m_earlierW : InterferenceW(reception, fromNs);
            const double sinr = part.Sinr(reception.powerW, interferenceW, m_antennas);
            chance *= m_medium->decoder.Survival(*reception.frame, part, sinr, changeNs - fromNs);
            fromNs = changeNs;
        }
        return m_random->GetValue() > 1 - chance;
    }

    double InterferenceW(const Reception& reception, int64_t atNs) const
    {
        double sumW = 0;
        for (const Signal& signal : m_signals)
        {
            const bool interferes = signal.uid != reception.frame->uid && signal.startNs <= atNs && atNs < signal.endNs;
            sumW += interferes ? signal.powerW : 0;
        }
        return sumW;
    }

    RxSignalInfo SignalInfo(const Reception& reception, int64_t nowNs) const
    {
        return {reception.frame->parts.back().Sinr(reception.powerW, InterferenceW(reception, nowNs - 1), m_antennas),
                reception.powerDbm};
    }

    // Until when the signals on the air add up to this much; `nowNs` if they do not.
    int64_t AboveUntilNs(double thresholdW, int64_t nowNs) const
    {
        double sumW = 0;
        for (auto signal = m_signals.rbegin(); signal != m_signals.rend() && signal->endNs > nowNs; ++signal)
        {
            if ((sumW += signal->powerW) >= thresholdW)
            {
                return signal->endNs;
            }
        }
        return nowNs;
    }

    // Clear channel assessment, which is keener on account of a frame than for mere energy.
    void Sense(const HeardFrame* frame, int64_t nowNs)
    {
        if (const int64_t untilNs = AboveUntilNs(frame ? m_frameThresholdW : m_energyThresholdW, nowNs);
            untilNs > nowNs)
        {
            ReportBusy(frame, nowNs, untilNs);
        }
        else if (m_subchannelsBusy)
        {
            // ns-3's 802.11ax announces that its 20 MHz subchannels are free, which ends a busy medium for the MAC.
            ReportBusy(nullptr, nowNs, nowNs);
        }
    }

    void ReportBusy(const HeardFrame* frame, int64_t nowNs, int64_t untilNs)
    {
        const double subchannelW = frame ? frame->subchannelThresholdW : m_energyThresholdW;
        m_subchannelsBusy = !m_subchannels.empty() && AboveUntilNs(subchannelW, nowNs) > nowNs;
        m_state->SwitchMaybeToCcaBusy(TimeStep(untilNs - nowNs), WIFI_CHANLIST_PRIMARY, m_subchannels);
    }

    inline static const int64_t DETECTION_NS = 4000;

    std::shared_ptr<Medium> m_medium;
    Ptr<MobilityModel> m_place;
    uint32_t m_node = 0;
    uint8_t m_antennas = 1;
    Mac48Address m_address;
    FrameExchangeManager* m_exchange = nullptr;
    double m_frameThresholdW = 0;
    double m_energyThresholdW = 0;
    std::vector<Time> m_subchannels; // Zeros, since only OFDMA reads how long each is busy.
    bool m_subchannelsBusy = false;

    std::vector<Signal> m_signals; // In the order of their ends.
    std::vector<Reception*> m_detecting;
    Reception* m_locked = nullptr;
    double m_earlierW = 0; // On the air when detection began.
    std::vector<bool> m_decoded;
};

} // namespace gradwave::wifi
