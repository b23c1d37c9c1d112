// A PHY for block fading: an attempt gets through if the Shannon capacity at its SINR carries the rate.
//
// ns-3's HalfDuplexIdealPhy applies the same rule, but rounds the capacity down to whole bytes, which biases short
// packets, and it can neither cancel interference nor receive two blocks back to back.
#pragma once

#include "ns3/antenna-model.h"
#include "ns3/mobility-model.h"
#include "ns3/net-device.h"
#include "ns3/spectrum-channel.h"
#include "ns3/spectrum-phy.h"
#include "ns3/spectrum-signal-parameters.h"
#include "ns3/spectrum-value.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace gradwave::fading
{

class Phy : public ns3::SpectrumPhy
{
  public:
    Phy(ns3::Ptr<const ns3::SpectrumModel> model, ns3::Ptr<ns3::MobilityModel> mobility)
        : m_model(model),
          m_mobility(mobility)
    {
    }

    void SetDevice(ns3::Ptr<ns3::NetDevice>) override
    {
    }

    ns3::Ptr<ns3::NetDevice> GetDevice() const override
    {
        return nullptr;
    }

    void SetMobility(ns3::Ptr<ns3::MobilityModel> mobility) override
    {
        m_mobility = mobility;
    }

    ns3::Ptr<ns3::MobilityModel> GetMobility() const override
    {
        return m_mobility;
    }

    void SetChannel(ns3::Ptr<ns3::SpectrumChannel>) override
    {
    }

    ns3::Ptr<const ns3::SpectrumModel> GetRxSpectrumModel() const override
    {
        return m_model;
    }

    ns3::Ptr<ns3::Object> GetAntenna() const override
    {
        return nullptr;
    }

    void StartRx(ns3::Ptr<ns3::SpectrumSignalParameters>) override
    {
    }

  protected:
    ns3::Ptr<const ns3::SpectrumModel> m_model;

  private:
    ns3::Ptr<ns3::MobilityModel> m_mobility;
};

class Transmitter : public Phy
{
  public:
    Transmitter(ns3::Ptr<const ns3::SpectrumModel> model, ns3::Ptr<ns3::MobilityModel> mobility, int link, double psd)
        : Phy(model, mobility),
          link(link),
          psd(psd),
          m_spectrum(ns3::Create<ns3::SpectrumValue>(model))
    {
    }

    void Send(ns3::SpectrumChannel& channel, ns3::Time duration, double psdFactor)
    {
        *m_spectrum = psd * psdFactor;
        auto signal = ns3::Create<ns3::SpectrumSignalParameters>();
        signal->psd = m_spectrum;
        signal->duration = duration;
        signal->txPhy = this;
        channel.StartTx(signal);
    }

    const int link;
    const double psd;

  private:
    ns3::Ptr<ns3::SpectrumValue> m_spectrum;
};

class Receiver : public Phy
{
  public:
    Receiver(ns3::Ptr<const ns3::SpectrumModel> model, ns3::Ptr<ns3::MobilityModel> mobility, double noisePsd)
        : Phy(model, mobility),
          m_noisePsd(noisePsd)
    {
    }

    void StartRx(ns3::Ptr<ns3::SpectrumSignalParameters> signal) override
    {
        m_signals.push_back({static_cast<const Transmitter*>(ns3::PeekPointer(signal->txPhy)), (*signal->psd)[0], 0});
    }

    // Ends the slot, by successive interference cancellation (eq. 50, 51). Calls `decoded` with each link heard.
    template <typename Callback> void Decode(double rateBps, bool orderByMean, bool cancelUndecoded, Callback decoded)
    {
        auto rank = [orderByMean](const Signal& signal) {
            return std::pair(orderByMean ? signal.sender->psd : signal.psd, -signal.sender->link);
        };
        std::sort(m_signals.begin(), m_signals.end(), [&](auto& a, auto& b) { return rank(a) > rank(b); });
        // Summed from the weak end, since subtracting the strong ones would leave their rounding behind.
        double floorPsd = m_noisePsd;
        for (auto signal = m_signals.rbegin(); signal != m_signals.rend(); ++signal)
        {
            signal->sinr = signal->psd / floorPsd;
            floorPsd += signal->psd;
        }
        const double widthHz = m_model->Begin()->fh - m_model->Begin()->fl;
        for (const Signal& signal : m_signals)
        {
            if (widthHz * std::log1p(signal.sinr) / M_LN2 >= rateBps)
            {
                decoded(signal.sender->link);
            }
            else if (!cancelUndecoded)
            {
                break;
            }
        }
        m_signals.clear();
    }

  private:
    struct Signal
    {
        const Transmitter* sender;
        double psd;
        double sinr;
    };

    double m_noisePsd;
    std::vector<Signal> m_signals;
};

} // namespace gradwave::fading
