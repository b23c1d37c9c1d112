// What ns-3.44 lacks to use a `Radio`'s modes: a rate for each link, the guard interval of 1,600 ns, and LDPC.
#pragma once

#include "phy/radio.h"

#include "ns3/constant-rate-wifi-manager.h"
#include "ns3/ideal-wifi-manager.h"
#include "ns3/table-based-error-rate-model.h"
#include "ns3/thompson-sampling-wifi-manager.h"
#include "ns3/wifi-phy.h"

#include <map>
#include <memory>

namespace gradwave::wifi
{
using namespace ns3;

// ns-3's constant rate is one for all of a node's links. This one is that of the lesser radio of each.
class LinkRates final : public ConstantRateWifiManager
{
  public:
    using Radios = std::map<Mac48Address, Radio>;

    static TypeId GetTypeId()
    {
        static TypeId id =
            TypeId("gradwave::LinkRates").SetParent<ConstantRateWifiManager>().AddConstructor<LinkRates>();
        return id;
    }

    void Join(Mac48Address address, const Radio& radio, const std::shared_ptr<Radios>& all)
    {
        m_all = all;
        m_own = &((*all)[address] = radio);
    }

  private:
    struct Vectors
    {
        WifiTxVector data;
        WifiTxVector rts;
    };

    const Vectors& To(const WifiRemoteStation& station)
    {
        const auto [place, isNew] = m_vectors.try_emplace(station.m_state->m_address);
        if (isNew)
        {
            const Radio& radio = Lesser(*m_own, m_all->at(place->first));
            const Mode mode = radio.ConstantMode();
            place->second = {Vector(mode, radio.guardNs), Vector(mode.Response(), 800)};
        }
        return place->second;
    }

    WifiTxVector Vector(const Mode& mode, int64_t guardNs) const
    {
        const WifiMode theirs(mode.name);
        return WifiTxVector(theirs,
                            GetDefaultTxPowerLevel(),
                            GetPreambleForTransmission(theirs.GetModulationClass(), GetShortPreambleEnabled()),
                            NanoSeconds(guardNs),
                            GetNumberOfAntennas(),
                            mode.streams,
                            0,
                            GetPhy()->GetTxBandwidth(theirs),
                            false);
    }

    WifiTxVector DoGetDataTxVector(WifiRemoteStation* station, MHz_u allowedWidth) override
    {
        WifiTxVector vector = To(*station).data;
        vector.SetChannelWidth(GetPhy()->GetTxBandwidth(vector.GetMode(), allowedWidth));
        return vector;
    }

    WifiTxVector DoGetRtsTxVector(WifiRemoteStation* station) override
    {
        return To(*station).rts;
    }

    std::shared_ptr<Radios> m_all;
    const Radio* m_own = nullptr;
    std::map<Mac48Address, Vectors> m_vectors;
};

// ns-3 takes any 802.11ax peer whose guard interval is not 800 ns to need 3,200 ns. Here it has the node's own.
template <class Manager> class SharedGuardInterval final : public Manager
{
  public:
    static TypeId GetTypeId()
    {
        static TypeId id = TypeId(Manager::GetTypeId().GetName() + "WithSharedGuardInterval")
                               .SetParent<Manager>()
                               .template AddConstructor<SharedGuardInterval>();
        return id;
    }

  private:
    // Neither manager does anything here. The acknowledgement of an ADDBA request comes before any data.
    void DoReportRxOk(WifiRemoteStation* station, double, WifiMode) override
    {
        station->m_state->m_guardInterval = this->GetGuardInterval();
    }
};

// 802.11ax requires LDPC from 40 MHz on and for MCS 10 and 11, so its radios have it and use it throughout.
// ns-3 has the tables, but its PPDUs lose the flag that selects them, and ideal rate control never sets it.
class LdpcErrors final : public ErrorRateModel
{
  public:
    static TypeId GetTypeId()
    {
        static TypeId id = TypeId("gradwave::LdpcErrors").SetParent<ErrorRateModel>().AddConstructor<LdpcErrors>();
        return id;
    }

    LdpcErrors()
    {
        m_ldpc.SetLdpc(true);
    }

  private:
    double DoGetChunkSuccessRate(WifiMode mode,
                                 const WifiTxVector& vector,
                                 double snr,
                                 uint64_t bits,
                                 uint8_t antennas,
                                 WifiPpduField field,
                                 uint16_t user) const override
    {
        const bool ldpc = mode.GetModulationClass() == WIFI_MOD_CLASS_HE;
        return m_tables->GetChunkSuccessRate(mode, ldpc ? m_ldpc : vector, snr, bits, antennas, field, user);
    }

    Ptr<ErrorRateModel> m_tables = CreateObject<TableBasedErrorRateModel>();
    WifiTxVector m_ldpc; // The tables read nothing else of it.
};

} // namespace gradwave::wifi
