// What an access point would announce, for nodes in an ad hoc cell.
#pragma once

#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"
#include "ns3/wifi-phy.h"

namespace gradwave::wifi
{
using namespace ns3;

// Left alone, ad hoc nodes keep 802.11b's long slot at 2.4 GHz; and on first meeting a stranger they make every
// 802.11b rate a basic one, and so acknowledge at 11 Mb/s.
inline void
AgreeOnBasics(Ptr<WifiNetDevice> device)
{
    if (device->GetStandard() != WIFI_STANDARD_80211b && device->GetPhy()->GetPhyBand() == WIFI_PHY_BAND_2_4GHZ)
    {
        device->GetPhy()->SetSlot(MicroSeconds(9));
    }
    if (device->GetStandard() == WIFI_STANDARD_80211b)
    {
        device->GetRemoteStationManager()->AddBasicMode(WifiMode("DsssRate1Mbps"));
        device->GetRemoteStationManager()->AddBasicMode(WifiMode("DsssRate2Mbps"));
    }
}

// Whether the device would get a stranger wrong. On 802.11b it would lose the basic rates that it has agreed on. At
// 6 GHz it would take one that it hears before it sends to it for an 802.11a radio, with no aggregates.
inline bool
NeedsIntroductions(Ptr<WifiNetDevice> device)
{
    const bool agreed =
        device->GetStandard() == WIFI_STANDARD_80211b && device->GetRemoteStationManager()->GetNBasicModes() == 2;
    return device->GetMac()->GetTypeOfStation() == ADHOC_STA && (agreed || device->GetMac()->Is6GhzBand(0));
}

inline void
Introduce(Ptr<WifiNetDevice> device, Mac48Address stranger)
{
    const Ptr<WifiRemoteStationManager> manager = device->GetRemoteStationManager();
    if (!manager->IsBrandNew(stranger))
    {
        return;
    }
    if (const Ptr<WifiMac> mac = device->GetMac(); mac->Is6GhzBand(0))
    {
        manager->AddStationHe6GhzCapabilities(stranger, mac->GetHe6GhzBandCapabilities(0));
    }
    else
    {
        for (const WifiMode& mode : device->GetPhy()->GetModeList())
        {
            manager->AddSupportedMode(stranger, mode);
        }
        manager->RecordDisassociated(stranger);
    }
}

} // namespace gradwave::wifi
