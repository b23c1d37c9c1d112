// The packets that a MAC holds for one receiver in one access category: their A-MSDUs, A-MPDUs and block-ack window.
#pragma once

#include "phy/decoder.h"
#include "rate_control.h"

#include <deque>
#include <utility>

namespace gradwave::fast
{

constexpr int DELIMITER_BYTES = 4;

// A subframe of an A-MPDU or an A-MSDU is padded to this, unless it is the last.
constexpr int
Padded(int bytes)
{
    return (bytes + 3) & ~3;
}

// MPDUs in a row that have one size and one history, each with the same number of the run's packets.
// An A-MSDU of packets from several runs takes an entry for each. The first counts the MPDU, and the rest have none.
struct MpduRun
{
    int SubframeBytes() const
    {
        return Padded(DELIMITER_BYTES + mpduBytes);
    }

    PacketRun run;
    int64_t ticket = 0; // Its place in the order in which the MAC took packets.
    int64_t mpdus = 0;
    int mpduBytes = 0;
    double bytesPerPacket = 0; // Each packet's share of the A-MPDU.
    int64_t sequence = 0;
    int failures = 0;
    bool inFlight = false; // Sent, and neither acknowledged nor known to be lost.
    bool arrived = false;
    bool handedUp = false; // By the receiver, which keeps packets in order.
    bool acked = false;
};

class TidQueue
{
  public:
    enum class Agreement
    {
        NONE,
        PENDING, // The queue waits for the answer to its ADDBA request.
        ESTABLISHED
    };

    // Whether a block-ack request is owed.
    enum class Request
    {
        NONE,
        WITH_DATA, // Only before the next packets.
        DUE
    };

    // What one PPDU may hold.
    struct Limits
    {
        int64_t mpdus;
        int64_t bytes;
        int amsduBytes;
        int macBytes;     // The header and checksum of each MPDU.
        bool sparesFirst; // The first packet goes even if it is too long.
    };

    // Those without an acknowledgement.
    int64_t Packets() const
    {
        return m_packets;
    }

    // Queues are served in the order of this, and not at all while it is NEVER.
    int64_t Rank() const
    {
        if (request == Request::DUE || (request == Request::WITH_DATA && m_packets > 0))
        {
            return -1;
        }
        return m_packets == 0 || !associated || agreement == Agreement::PENDING ? NEVER : m_oldestTicket;
    }

    // `follows` says that the MAC has taken nothing for another receiver since this queue's last run.
    void Push(const PacketRun& run, int64_t ticket, bool follows)
    {
        m_oldestTicket = m_packets == 0 ? ticket : m_oldestTicket;
        m_packets += run.packets;
        if (!follows || m_fresh.empty() || m_fresh.back().run.MsduBytes() != run.MsduBytes() ||
            !m_fresh.back().run.Append(run))
        {
            m_fresh.push_back({run, ticket});
        }
    }

    // Puts the next PPDU's packets in flight: first those to be sent again, then new ones while the window has room.
    // Returns its size as an A-MPDU.
    int64_t Load(const Limits& limits, std::vector<Ppdu::Subframes>& subframes)
    {
        subframes.clear();
        Ampdu ampdu{limits, subframes};
        int64_t windowEnd = m_nextSequence + limits.mpdus;
        for (size_t at = 0; at < m_window.size(); ++at)
        {
            if (m_window[at].acked)
            {
                continue;
            }
            windowEnd = subframes.empty() ? m_window[at].sequence + limits.mpdus : windowEnd;
            const int64_t count = std::min(m_window[at].mpdus, ampdu.Fitting(m_window[at].mpduBytes));
            const bool whole = count == m_window[at].mpdus;
            if (count > 0 || whole)
            {
                ampdu.Add(SplitAt(at, count));
            }
            if (!whole)
            {
                return ampdu.Bytes();
            }
        }
        while (!m_fresh.empty() && m_nextSequence < windowEnd && LoadFresh(ampdu, windowEnd - m_nextSequence))
        {
        }
        return ampdu.Bytes();
    }

    void ForEachInFlight(auto visit)
    {
        for (MpduRun& mpdus : m_window)
        {
            if (mpdus.inFlight)
            {
                visit(mpdus);
            }
        }
    }

    MpduRun* FirstInFlight()
    {
        const auto first = std::ranges::find_if(m_window, &MpduRun::inFlight);
        return first == m_window.end() ? nullptr : &*first;
    }

    MpduRun& FirstMpduInFlight()
    {
        return SplitAt(FirstInFlight() - m_window.data(), 1);
    }

    // The receiver has decoded these of the MPDUs in flight. `arrive` is called for each run that is new to it.
    void Receive(const std::vector<Reception::Verdict>& verdicts, auto arrive)
    {
        size_t at = 0;
        for (const auto [count, decoded] : verdicts)
        {
            for (int64_t left = count; left > 0 || (at < m_window.size() && m_window[at].mpdus == 0); ++at)
            {
                if (m_window[at].inFlight)
                {
                    MpduRun& mpdus = SplitAt(at, left);
                    left -= mpdus.mpdus;
                    if (decoded && !std::exchange(mpdus.arrived, true))
                    {
                        arrive(mpdus);
                    }
                }
            }
        }
    }

    // The receiver hands up what it has, as far as the first gap.
    void HandUp(auto pass)
    {
        for (size_t at = 0; at < m_window.size() && m_window[at].arrived; ++at)
        {
            if (!std::exchange(m_window[at].handedUp, true))
            {
                pass(m_window[at].run);
            }
        }
    }

    // Call it after marking MPDUs as acknowledged. `leaves` is asked about each of the others, and says whether the
    // MAC gives it up.
    void Sweep(auto leaves)
    {
        size_t kept = 0;
        m_oldestTicket = NEVER;
        for (MpduRun& mpdus : m_window)
        {
            if (!mpdus.acked && leaves(mpdus))
            {
                Acknowledge(mpdus);
                mpdus.handedUp |= !mpdus.arrived;
            }
            if (!mpdus.acked || !mpdus.handedUp)
            {
                m_oldestTicket = std::min(m_oldestTicket, mpdus.acked ? NEVER : mpdus.ticket);
                m_window[kept++] = mpdus;
            }
        }
        m_window.resize(kept);
        m_oldestTicket = std::min(m_oldestTicket, m_fresh.empty() ? NEVER : m_fresh.front().ticket);
    }

    // The same for the packets that have never been sent.
    void SweepFresh(auto leaves)
    {
        std::erase_if(m_fresh, [&](Fresh& fresh) {
            const bool gone = leaves(fresh.run);
            m_packets -= gone ? fresh.run.packets : 0;
            return gone;
        });
    }

    // The sender is done with them.
    void Acknowledge(MpduRun& mpdus)
    {
        mpdus.acked = true;
        mpdus.inFlight = false;
        m_packets -= mpdus.run.packets;
    }

    void ListUnsettled(std::vector<PacketRun>& runs) const
    {
        const auto list = [&](const PacketRun& run) {
            if (!run.settled)
            {
                runs.push_back(run);
            }
        };
        std::ranges::for_each(m_window, list, &MpduRun::run);
        std::ranges::for_each(m_fresh, list, &Fresh::run);
    }

    int src = 0;
    int dst = 0;
    int category = 0;
    RemoteStation* station = nullptr;
    Agreement agreement = Agreement::NONE;
    int64_t askAgainNs = 0; // After an ADDBA request that got no answer.
    Request request = Request::NONE;
    bool associated = false;
    bool active = false; // It is among those that its access category looks at.

  private:
    static constexpr int LLC_BYTES = 8;
    static constexpr int AMSDU_HEADER_BYTES = 14; // Of each subframe.

    // Packets of one size that have never been sent.
    struct Fresh
    {
        PacketRun run;
        int64_t ticket;
    };

    // One that is being filled.
    struct Ampdu
    {
        // The longest MPDU that it has room for.
        int64_t Room() const
        {
            return limits.bytes - paddedBytes - DELIMITER_BYTES;
        }

        // How many more MPDUs of this size.
        int64_t Fitting(int mpduBytes) const
        {
            const int64_t room =
                Room() < mpduBytes ? 0 : 1 + (Room() - mpduBytes) / Padded(DELIMITER_BYTES + mpduBytes);
            return std::min(limits.mpdus - mpdus, std::max<int64_t>(room, mpdus == 0 && limits.sparesFirst));
        }

        void Add(MpduRun& added)
        {
            added.inFlight = true;
            if (added.mpdus == 0)
            {
                return;
            }
            subframes.push_back({static_cast<int>(added.mpdus), added.SubframeBytes()});
            mpdus += added.mpdus;
            paddedBytes += added.mpdus * added.SubframeBytes();
            lastPadding = -added.mpduBytes & 3;
        }

        int64_t Bytes() const
        {
            return paddedBytes - lastPadding;
        }

        const Limits& limits;
        std::vector<Ppdu::Subframes>& subframes;
        int64_t mpdus = 0;
        int64_t paddedBytes = 0;
        int lastPadding = 0;
    };

    // Adds up to `most` MPDUs of one size from the fresh packets. False if none fits.
    bool LoadFresh(Ampdu& ampdu, int64_t most)
    {
        const Limits& limits = ampdu.limits;
        const PacketRun& run = m_fresh.front().run;
        const int msduBytes = LLC_BYTES + run.MsduBytes();
        if (ampdu.Fitting(limits.macBytes + msduBytes) == 0)
        {
            return false;
        }
        const int64_t amsduRoom = std::min<int64_t>(limits.amsduBytes, ampdu.Room() - limits.macBytes);
        const int each = std::max<int64_t>(1, Subframes(msduBytes, amsduRoom));
        const int subframeBytes = AMSDU_HEADER_BYTES + msduBytes;
        // The run's last A-MSDU may have room for a shorter packet, such as a message's last.
        const bool topsUp = m_fresh.size() > 1 && Subframes(LLC_BYTES + m_fresh[1].run.MsduBytes(),
                                                            amsduRoom - each * Padded(subframeBytes)) > 0;
        if (run.packets < each + topsUp && m_fresh.size() > 1)
        {
            LoadMixed(ampdu, amsduRoom);
            return true;
        }
        const int packets = std::min<int64_t>(each, run.packets);
        const int mpduBytes =
            limits.macBytes + (packets == 1 ? msduBytes : (packets - 1) * Padded(subframeBytes) + subframeBytes);
        const int64_t count = std::min({most, (run.packets - topsUp) / packets, ampdu.Fitting(mpduBytes)});
        MpduRun& mpdus = Number(count * packets, count);
        mpdus.mpduBytes = mpduBytes;
        mpdus.bytesPerPacket = static_cast<double>(mpdus.SubframeBytes()) / packets;
        ampdu.Add(mpdus);
        return true;
    }

    // How many MSDUs of this size go into so many bytes of an A-MSDU.
    static int64_t Subframes(int msduBytes, int64_t roomBytes)
    {
        const int bytes = AMSDU_HEADER_BYTES + msduBytes;
        return roomBytes < bytes ? 0 : 1 + (roomBytes - bytes) / Padded(bytes);
    }

    // Adds one MPDU with all of the first fresh run, and what fits of those behind it.
    void LoadMixed(Ampdu& ampdu, int64_t amsduRoom)
    {
        const size_t first = m_window.size();
        int bytes = 0;
        int64_t packets = 0;
        while (!m_fresh.empty())
        {
            const int msduBytes = LLC_BYTES + m_fresh.front().run.MsduBytes();
            const int64_t count =
                std::min(m_fresh.front().run.packets, Subframes(msduBytes, amsduRoom - Padded(bytes)));
            if (count == 0)
            {
                break;
            }
            const int subframeBytes = AMSDU_HEADER_BYTES + msduBytes;
            Number(count, packets == 0).bytesPerPacket = subframeBytes;
            bytes = Padded(bytes) + (count - 1) * Padded(subframeBytes) + subframeBytes;
            packets += count;
        }
        MpduRun& head = m_window[first];
        head.mpduBytes = ampdu.limits.macBytes + bytes - (packets == 1 ? AMSDU_HEADER_BYTES : 0);
        for (size_t at = first; at < m_window.size(); ++at)
        {
            m_window[at].bytesPerPacket *= static_cast<double>(head.SubframeBytes()) / bytes;
            ampdu.Add(m_window[at]);
        }
    }

    // Moves the first fresh packets into the window, as so many MPDUs.
    MpduRun& Number(int64_t packets, int64_t mpdus)
    {
        Fresh& next = m_fresh.front();
        const bool whole = packets == next.run.packets;
        MpduRun& numbered =
            m_window.emplace_back(MpduRun{whole ? next.run : next.run.Split(packets), next.ticket, mpdus});
        numbered.sequence = std::exchange(m_nextSequence, m_nextSequence + mpdus);
        if (whole)
        {
            m_fresh.pop_front();
        }
        return numbered;
    }

    // The entry at this place of the window, cut so that it has at most `count` MPDUs.
    MpduRun& SplitAt(size_t at, int64_t count)
    {
        if (MpduRun& rest = m_window[at]; count < rest.mpdus)
        {
            MpduRun head = rest;
            head.run = rest.run.Split(count * (rest.run.packets / rest.mpdus));
            head.mpdus = count;
            rest.mpdus -= count;
            rest.sequence += count;
            m_window.insert(m_window.begin() + at, head);
        }
        return m_window[at];
    }

    std::vector<MpduRun> m_window; // Those with a sequence number, in its order.
    std::deque<Fresh> m_fresh;
    int64_t m_packets = 0;
    int64_t m_nextSequence = 0;
    int64_t m_oldestTicket = 0;
};

} // namespace gradwave::fast
