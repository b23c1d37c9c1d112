// Channel access by DCF and EDCA. It jumps from one frame to the next, and touches only those who are counting down.
//
// In a crowd (see medium.h), only the few with the shortest backoffs count their own slots. The rest doze: they count
// at the mean pace of those few, until their turn is near.
#pragma once

#include "host/packet_run.h"
#include "medium.h"

#include <queue>
#include <utility>

namespace gradwave::fast
{

// Beacons have a queue of their own, above the access categories.
constexpr int BEACONS = CATEGORIES;

struct EdcaParameters
{
    // IEEE 802.11-2020, table 9-155. Without `qos`, best effort has DCF's.
    static EdcaParameters Default(int category, Standard standard, bool qos)
    {
        const bool dsss = standard == Standard::B;
        const int least = dsss ? 31 : 15;
        const EdcaParameters byCategory[] = {{least, 1023, 7, 0},
                                             {least, 1023, qos ? 3 : 2, 0},
                                             {least / 2, least, 2, dsss ? 6'016'000 : 4'096'000},
                                             {least / 4, least / 2, 2, dsss ? 3'264'000 : 2'080'000},
                                             {0, 0, 1, 0}};
        return byCategory[category];
    }

    int minWindow;
    int maxWindow;
    int aifsn;
    int64_t txopNs;
};

// An EDCA function, which gets the medium for one queue of one node. DCF is the special case of one queue.
struct Edcaf
{
    void Configure(const Access& access, const EdcaParameters& usual, const Phy& phy)
    {
        const int most = access.maxWindow >= 0 ? access.maxWindow : std::max(usual.maxWindow, access.minWindow);
        const int least = access.minWindow >= 0 ? access.minWindow : std::min(usual.minWindow, most);
        failures = least == minWindow && most == maxWindow ? failures : 0;
        minWindow = least;
        maxWindow = most;
        aifsNs = phy.sifsNs + (access.aifsn >= 0 ? access.aifsn : usual.aifsn) * phy.slotNs;
        txopNs = access.txopLimitNs >= 0 ? access.txopLimitNs : usual.txopNs;
        persistence = access.persistence;
        memoryless = access.persistence > 0 && !access.onBackoff;
    }

    // IEEE 802.11-2020, 10.23.2.2: the window returns to its least one failure after the limit.
    void Fail(int retryLimit)
    {
        failures = failures < retryLimit ? failures + 1 : 0;
    }

    // EDCA also counts the slot in which another began. So does persistence, for which it was a lost trial.
    bool CountsBusySlot() const
    {
        return edca || memoryless;
    }

    int64_t DrawBackoff()
    {
        const int64_t doubled = (int64_t{minWindow + 1} << std::min(failures, 20)) - 1;
        return memoryless ? 0 : draws.Integer(std::min<int64_t>(maxWindow, doubled));
    }

    // One trial in each idle slot is the same as waiting a geometric number of them.
    void DrawMisses()
    {
        if (persistence > 0)
        {
            slots = std::min<int64_t>(1e9, Geometric(draws.Uniform(), persistence)) + (memoryless ? 0 : slots);
        }
    }

    int node;
    int category; // Of two that collide within a node, the higher sends.
    bool edca;    // False for DCF.
    Draws draws;
    int64_t aifsNs = 0;
    int64_t txopNs = 0;
    int minWindow = 0;
    int maxWindow = 0;
    double persistence = 0;
    bool memoryless = false; // Persistence in place of backoff: each idle slot is a fresh trial.
    int failures = 0;        // In a row, over frames. It sets the window.
    int64_t fromNs = 0;      // Its slots count from here at the earliest.
    int64_t slots = 0;
    bool wants = false; // It has something to send.
    bool counting = false;
    bool mayDoze = true; // A node that most frames are for is no typical bystander.
    bool dozes = false;
    bool granted = false;
    bool bystander = false; // It was counting already when the last frame began.
};

class ChannelAccess
{
  public:
    struct Winner
    {
        Edcaf* edcaf;
        int64_t startNs;
    };

    ChannelAccess(Medium& medium, int64_t slotNs)
        : m_medium(medium),
          m_slotNs(slotNs),
          m_slotsPerNs(1.0 / slotNs)
    {
    }

    // The medium has changed.
    void Disturb()
    {
        m_known = false;
    }

    // When the next EDCAF will send, if the medium stays as it is.
    int64_t NextNs()
    {
        if (!std::exchange(m_known, true))
        {
            Wake();
            int64_t nextNs = NEVER;
            for (const Edcaf* edcaf : m_counting)
            {
                nextNs = std::min(nextNs, std::max(SendNs(*edcaf), NEVER * !edcaf->wants)); // With no branch.
            }
            m_nextNs = nextNs;
        }
        return m_nextNs;
    }

    // It has come to have something to send. Backoff goes on after a transmission even with nothing to send. Once it
    // is over, a new frame needs another only if it finds the medium busy.
    void Request(Edcaf& edcaf, int64_t nowNs)
    {
        if (edcaf.wants || edcaf.granted)
        {
            return;
        }
        if (edcaf.dozes)
        {
            edcaf.wants = true;
            return;
        }
        Enlist(edcaf);
        CountDown(edcaf, std::max(edcaf.fromNs, OpenNs(edcaf)), nowNs);
        if (edcaf.slots == 0 && m_medium.IsBusy(edcaf.node, nowNs))
        {
            BackOff(edcaf, nowNs);
        }
        else if (edcaf.slots == 0 && !edcaf.edca)
        {
            edcaf.fromNs = nowNs + edcaf.aifsNs;
        }
        else if (const int64_t openNs = OpenNs(edcaf); edcaf.slots == 0)
        {
            // While another queue of its node awaits an answer, the time of the opening is not yet known.
            edcaf.fromNs = nowNs < openNs ? nowNs : openNs + (nowNs - openNs + m_slotNs - 1) / m_slotNs * m_slotNs;
        }
        Contend(edcaf);
    }

    // It no longer has anything to send.
    void Withdraw(Edcaf& edcaf)
    {
        edcaf.wants = m_known = false;
    }

    // A frame begins that the others will sense at `sensedNs`. Those who start by then are its rivals, and are
    // returned. The rest keep the slots that they have left.
    const std::vector<Winner>& Grant(int64_t sensedNs)
    {
        m_winners.clear();
        if (!m_dozing.empty())
        {
            Pace(sensedNs);
        }
        size_t kept = 0;
        for (Edcaf* edcaf : m_counting)
        {
            const int64_t fromNs = std::max(edcaf->fromNs, OpenNs(*edcaf));
            if (const int64_t sendNs = fromNs + edcaf->slots * m_slotNs; sendNs <= sensedNs && edcaf->wants)
            {
                m_winners.push_back({edcaf, sendNs});
                edcaf->granted = true;
                edcaf->wants = false;
                edcaf->slots = 0;
            }
            else
            {
                CountDown(*edcaf, fromNs, sensedNs);
            }
            edcaf->counting = (edcaf->wants | (edcaf->slots > 0)) && !(m_medium.IsCrowd() && Doze(*edcaf));
            edcaf->bystander = edcaf->counting;
            if (!edcaf->counting)
            {
                m_medium.Unwatch(edcaf->node);
            }
            m_counting[kept] = edcaf;
            kept += edcaf->counting;
        }
        m_counting.resize(kept);
        m_grantedNs = sensedNs;
        Wake();
        m_known = false;
        return m_winners;
    }

    // Its turn is over.
    void Release(Edcaf& edcaf, bool wants, int64_t nowNs)
    {
        edcaf.granted = false;
        BackOff(edcaf, nowNs);
        if (wants)
        {
            Contend(edcaf);
        }
    }

  private:
    int64_t OpenNs(const Edcaf& edcaf) const
    {
        return m_medium.IdleFromNs(edcaf.node) + edcaf.aifsNs;
    }

    int64_t SendNs(const Edcaf& edcaf) const
    {
        return std::max(edcaf.fromNs, OpenNs(edcaf)) + edcaf.slots * m_slotNs;
    }

    int64_t SlotsSince(int64_t fromNs, const Edcaf& edcaf, int64_t nowNs) const
    {
        return fromNs > nowNs ? 0
                              : static_cast<int64_t>((nowNs - fromNs + 0.5) * m_slotsPerNs) + edcaf.CountsBusySlot();
    }

    // This does not change when it would send on an idle medium.
    void CountDown(Edcaf& edcaf, int64_t fromNs, int64_t nowNs) const
    {
        if (fromNs <= nowNs)
        {
            const int64_t spent = std::min(edcaf.slots, SlotsSince(fromNs, edcaf, nowNs));
            edcaf.slots -= spent;
            edcaf.fromNs = fromNs + spent * m_slotNs;
        }
    }

    void BackOff(Edcaf& edcaf, int64_t nowNs)
    {
        edcaf.slots = edcaf.DrawBackoff();
        edcaf.fromNs = nowNs;
        Enlist(edcaf);
    }

    void Contend(Edcaf& edcaf)
    {
        edcaf.DrawMisses();
        edcaf.wants = true;
        Enlist(edcaf);
        m_nextNs = std::min(m_nextNs, SendNs(edcaf));
    }

    void Enlist(Edcaf& edcaf)
    {
        if (!std::exchange(edcaf.counting, true))
        {
            m_counting.push_back(&edcaf);
            m_medium.Watch(edcaf.node);
        }
    }

    // Whether it counts as those who doze do.
    bool IsUsual(const Edcaf& edcaf) const
    {
        return edcaf.aifsNs == m_dozingAifsNs && edcaf.CountsBusySlot() == m_dozingCountBusySlot;
    }

    // Returns whether it has gone to doze.
    bool Doze(Edcaf& edcaf)
    {
        if (!edcaf.mayDoze || !edcaf.wants || edcaf.slots <= NEAR_SLOTS || m_counting.size() <= AWAKE ||
            (!m_dozing.empty() && m_countedSlots + edcaf.slots <= std::get<0>(m_dozing.top()) + 1))
        {
            return false;
        }
        if (m_dozing.empty())
        {
            m_dozingAifsNs = edcaf.aifsNs;
            m_dozingCountBusySlot = edcaf.CountsBusySlot();
        }
        if (IsUsual(edcaf))
        {
            m_dozing.push({m_countedSlots + edcaf.slots, m_dozed++, &edcaf});
            edcaf.dozes = true;
        }
        return edcaf.dozes;
    }

    // Those who doze have counted as many slots as the other bystanders have, on average.
    void Pace(int64_t nowNs)
    {
        int64_t slots = 0;
        int bystanders = 0;
        for (const Edcaf* edcaf : m_counting)
        {
            if (edcaf->bystander && IsUsual(*edcaf))
            {
                slots += SlotsSince(std::max(edcaf->fromNs, OpenNs(*edcaf)), *edcaf, nowNs);
                ++bystanders;
            }
        }
        m_countedSlots += static_cast<double>(slots) / std::max(1, bystanders);
    }

    void Wake()
    {
        if (m_dozing.empty())
        {
            return;
        }
        const auto sets = [&](const Edcaf* edcaf) { return edcaf->wants && edcaf->bystander && IsUsual(*edcaf); };
        for (size_t awake = std::ranges::count_if(m_counting, sets); !m_dozing.empty(); m_dozing.pop())
        {
            const auto [endSlot, order, edcaf] = m_dozing.top();
            const int64_t slots = std::llround(std::max(0.0, endSlot - m_countedSlots));
            if (slots > NEAR_SLOTS && awake >= AWAKE)
            {
                break;
            }
            edcaf->slots = slots;
            edcaf->fromNs = m_grantedNs;
            edcaf->dozes = false;
            edcaf->bystander = true;
            Enlist(*edcaf);
            awake += edcaf->wants;
        }
    }

    static constexpr size_t AWAKE = 16;
    static constexpr int64_t NEAR_SLOTS = 4;

    using Dozer = std::tuple<double, int64_t, Edcaf*>; // Where in the count its backoff ends, and its order.

    Medium& m_medium;
    const int64_t m_slotNs;
    const double m_slotsPerNs;
    std::vector<Edcaf*> m_counting;
    std::vector<Winner> m_winners;
    int64_t m_nextNs = NEVER;
    bool m_known = true;
    int64_t m_grantedNs = 0;
    std::priority_queue<Dozer, std::vector<Dozer>, std::greater<>> m_dozing;
    int64_t m_dozed = 0;
    double m_countedSlots = 0;
    int64_t m_dozingAifsNs = 0;
    bool m_dozingCountBusySlot = false;
};

} // namespace gradwave::fast
