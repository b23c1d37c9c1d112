// Joining an access point. ns-3's handshake can fail for good, in two ways that are mended here.
#pragma once

#include "stepper.h"

#include "ns3/sta-wifi-mac.h"
#include "ns3/wifi-mpdu.h"

namespace gradwave::wifi
{
using namespace ns3;

// Whether each takes the other's frames. Ad hoc nodes always do.
inline bool
AreLinked(const Ptr<WifiMac>& one, const Ptr<WifiMac>& other)
{
    return one->CanForwardPacketsTo(other->GetAddress()) && other->CanForwardPacketsTo(one->GetAddress());
}

class Association
{
  public:
    void Add(Ptr<WifiMac> mac, Ptr<WifiMac> accessPoint)
    {
        const auto station = DynamicCast<StaWifiMac>(mac);
        if (!station)
        {
            return;
        }
        // Real stations join one at a time. Joining all at once, they would collide and leave rate control with a poor
        // first SNR; and those hidden from each other would all ask again after the same time, for ever.
        for (const char* name : {"WaitBeaconTimeout", "AssocRequestTimeout"})
        {
            TimeValue timeout;
            station->GetAttribute(name, timeout);
            station->SetAttribute(name, TimeValue(timeout.Get() + MilliSeconds(5 * (m_members.size() % 100))));
        }
        if (std::ranges::none_of(m_members, [&](const auto& entry) { return entry.second.accessPoint == accessPoint; }))
        {
            accessPoint->TraceConnectWithoutContext("DroppedMpdu", MakeCallback(&Association::OnDrop, this));
        }
        m_members[station->GetAddress()] = {station, accessPoint};
    }

    // Before the run's time 0, let the stations join, for as long as more of them keep joining.
    void Await(const simulator::Clock& clock) const
    {
        constexpr int64_t STEP_NS = 20'000'000;
        constexpr int64_t PATIENCE_NS = 10'000'000'000;
        const auto isLinked = [](const auto& entry) {
            return AreLinked(entry.second.station, entry.second.accessPoint);
        };
        clock.Run(clock.NowNs());
        for (int64_t most = 0, joinedNs = 0; clock.NowNs() < joinedNs + PATIENCE_NS; clock.Run(clock.NowNs() + STEP_NS))
        {
            const int64_t linked = std::ranges::count_if(m_members, isLinked);
            if (linked == std::ssize(m_members))
            {
                return;
            }
            if (linked > most)
            {
                most = linked;
                joinedNs = clock.NowNs();
            }
        }
    }

  private:
    struct Member
    {
        Ptr<StaWifiMac> station;
        Ptr<WifiMac> accessPoint;
    };

    // If only the acknowledgements of its response were lost, the access point has given up on a station that
    // believes it has joined. A real one would send it a deauthentication; here it starts to scan again.
    void OnDrop(WifiMacDropReason, Ptr<const WifiMpdu> mpdu)
    {
        const auto found = m_members.find(mpdu->GetHeader().GetAddr1());
        if (mpdu->GetHeader().IsAssocResp() && found != m_members.end())
        {
            Simulator::ScheduleNow([member = found->second] {
                if (member.station->IsAssociated() && !AreLinked(member.station, member.accessPoint))
                {
                    member.station->ScanningTimeout(std::nullopt);
                }
            });
        }
    }

    std::map<Mac48Address, Member> m_members;
};

} // namespace gradwave::wifi
