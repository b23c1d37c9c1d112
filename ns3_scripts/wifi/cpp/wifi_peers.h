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

// Whether the device has agreed on its basic rates, and would lose them to a stranger.
inline bool
NeedsIntroductions(Ptr<WifiNetDevice> device)
{
    return device->GetStandard() == WIFI_STANDARD_80211b && device->GetMac()->GetTypeOfStation() == ADHOC_STA &&
           device->GetRemoteStationManager()->GetNBasicModes() == 2;
}

inline void
Introduce(Ptr<WifiNetDevice> device, Mac48Address stranger)
{
    if (const auto manager = device->GetRemoteStationManager(); manager->IsBrandNew(stranger))
    {
        for (const WifiMode& mode : device->GetPhy()->GetModeList())
        {
            manager->AddSupportedMode(stranger, mode);
        }
        manager->RecordDisassociated(stranger);
    }
}

} // namespace gradwave::wifi
