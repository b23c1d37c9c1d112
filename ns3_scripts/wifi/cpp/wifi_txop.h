// Mends three faults in how ns-3 goes on with a TXOP.
#pragma once

#include "ns3/frame-exchange-manager.h"
#include "ns3/ht-configuration.h"
#include "ns3/qos-txop.h"
#include "ns3/simulator.h"
#include "ns3/wifi-mac-queue.h"
#include "ns3/wifi-mac.h"
#include "ns3/wifi-net-device.h"

namespace gradwave::wifi
{
using namespace ns3;

// ns-3 sends broadcasts and management frames 20 MHz wide, and then holds the rest of their TXOP to that width. Data
// would go at a fraction of its rate, or abort the run where 20 MHz lacks its MCS. A real radio duplicates such frames
// over the whole channel.
inline void
KeepFullWidth(Ptr<WifiNetDevice> device)
{
    struct Exchange : FrameExchangeManager
    {
        using FrameExchangeManager::m_allowedWidth;
    };

    const MHz_u width = device->GetPhy()->GetChannelWidth();
    if (device->GetHtConfiguration() && width > 20)
    {
        FrameExchangeManager* exchange = PeekPointer(device->GetMac()->GetFrameExchangeManager());
        const Callback<void, WifiConstPsduMap, WifiTxVector, double> widen(
            [=](auto&&...) { exchange->*& Exchange::m_allowedWidth = width; });
        device->GetPhy()->TraceConnectWithoutContext("PhyTxPsduBegin", widen);
    }
}

// A TXOP's holder that overhears another's RTS in place of its own answer sends again a PIFS later. ns-3 then aborts
// on the answer, if the RTS's NAV may still be reset. 802.11 makes that reset optional, so such a node forgoes it.
inline void
KeepNavWhenSending(Ptr<WifiNetDevice> device)
{
    struct Exchange : FrameExchangeManager
    {
        using FrameExchangeManager::m_navResetEvent;
    };

    FrameExchangeManager* exchange = PeekPointer(device->GetMac()->GetFrameExchangeManager());
    const Callback<void, WifiConstPsduMap, WifiTxVector, double> forgo(
        [=](auto&&...) { (exchange->*&Exchange::m_navResetEvent).Cancel(); });
    if (device->GetMac()->GetQosSupported())
    {
        device->GetPhy()->TraceConnectWithoutContext("PhyTxPsduBegin", forgo);
    }
}

// ns-3 blocks a receiver's queue to await an ADDBA response, and only then finds whether the request fits in what is
// left of the TXOP. One that does not is never sent and never times out, so the receiver is never served again. Here
// the agreement is reset, to be asked for in the next TXOP. If no whole TXOP holds the request, data goes without it.
inline void
RetryUnsentAddbaRequests(Ptr<WifiNetDevice> device)
{
    const Ptr<WifiMac> mac = device->GetMac();
    if (!device->GetHtConfiguration())
    {
        return;
    }
    for (const AcIndex ac : {AC_BK, AC_BE, AC_VI, AC_VO})
    {
        QosTxop* edca = PeekPointer(mac->GetQosTxop(ac));
        const auto onState = [edca](Time now, Mac48Address to, uint8_t tid, auto state) {
            if (state != OriginatorBlockAckAgreement::PENDING || edca->GetTxopLimit(0).IsZero())
            {
                return;
            }
            const Time wait = edca->GetTxopStartTime(0) == now ? edca->GetFailedAddBaTimeout() : Time();
            Simulator::ScheduleNow([=] {
                if (!edca->GetWifiMacQueue()->GetNPackets({WIFI_MGT_QUEUE, WIFI_UNICAST, to, std::nullopt}))
                {
                    edca->NotifyOriginatorAgreementNoReply(to, tid, std::nullopt);
                    Simulator::Schedule(wait, &QosTxop::ResetBa, edca, to, tid, std::nullopt);
                }
            });
        };
        edca->GetBaManager()->TraceConnectWithoutContext(
            "AgreementState", Callback<void, Time, Mac48Address, uint8_t, OriginatorBlockAckAgreement::State>(onState));
    }
}

} // namespace gradwave::wifi
