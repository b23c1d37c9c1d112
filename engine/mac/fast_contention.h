// Channel access by DCF and EDCA. It jumps from one frame to the next, and touches only those who are counting down.
#pragma once

#include "fast_medium.h"

#include <utility>

namespace gradwave::fast
{

// One queue's turn at the medium.
struct Contender
{
    void Configure(const Access& access, const CategorySettings& usual, const Phy& phy)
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
    int priority; // Among the contenders of its node.
    bool edca;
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
    bool granted = false;
};

class Contention
{
  public:
    struct Winner
    {
        Contender* contender;
        int64_t startNs;
    };

    Contention(const Medium& medium, int64_t slotNs)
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

    // When the next contender will send, if the medium stays as it is.
    int64_t NextNs()
    {
        if (!std::exchange(m_known, true))
        {
            m_nextNs = NEVER;
            for (const Contender* contender : m_counting)
            {
                m_nextNs = std::min(m_nextNs, contender->wants ? SendNs(*contender) : NEVER);
            }
        }
        return m_nextNs;
    }

    // It has come to have something to send. Backoff goes on after a transmission even with nothing to send. Once it
    // is over, a new frame needs another only if it finds the medium busy.
    void Request(Contender& contender, int64_t nowNs)
    {
        if (contender.wants || contender.granted)
        {
            return;
        }
        CountDown(contender, nowNs);
        if (contender.slots == 0 && m_medium.IsBusy(contender.node, nowNs))
        {
            BackOff(contender, nowNs);
        }
        else if (contender.slots == 0 && !contender.edca)
        {
            contender.fromNs = nowNs + contender.aifsNs;
        }
        else if (const int64_t openNs = OpenNs(contender); contender.slots == 0)
        {
            // While another queue of its node awaits an answer, the time of the opening is not yet known.
            contender.fromNs = nowNs < openNs ? nowNs : openNs + ((nowNs - openNs) / m_slotNs + 1) * m_slotNs;
        }
        Contend(contender);
    }

    // It no longer has anything to send.
    void Withdraw(Contender& contender)
    {
        contender.wants = m_known = false;
    }

    // A frame begins that the others will sense at `sensedNs`. Those who start by then are its rivals, and are
    // returned. The rest keep the slots that they have left.
    const std::vector<Winner>& Grant(int64_t sensedNs)
    {
        m_winners.clear();
        size_t kept = 0;
        for (Contender* contender : m_counting)
        {
            if (contender->wants && SendNs(*contender) <= sensedNs)
            {
                m_winners.push_back({contender, SendNs(*contender)});
                contender->granted = true;
                contender->wants = false;
                contender->slots = 0;
            }
            else
            {
                CountDown(*contender, sensedNs);
            }
            contender->counting = contender->wants || contender->slots > 0;
            m_counting[kept] = contender;
            kept += contender->counting;
        }
        m_counting.resize(kept);
        m_known = false;
        return m_winners;
    }

    // Its turn is over.
    void Release(Contender& contender, bool wants, int64_t nowNs)
    {
        contender.granted = false;
        BackOff(contender, nowNs);
        if (wants)
        {
            Contend(contender);
        }
    }

  private:
    int64_t OpenNs(const Contender& contender) const
    {
        return m_medium.IdleFromNs(contender.node) + contender.aifsNs;
    }

    int64_t SendNs(const Contender& contender) const
    {
        return std::max(contender.fromNs, OpenNs(contender)) + contender.slots * m_slotNs;
    }

    // This does not change when it would send on an idle medium.
    void CountDown(Contender& contender, int64_t nowNs) const
    {
        const int64_t fromNs = std::max(contender.fromNs, OpenNs(contender));
        if (fromNs <= nowNs)
        {
            // EDCA also counts the slot in which another began. So does persistence, for which it was a lost trial.
            const auto idle = static_cast<int64_t>((nowNs - fromNs + 0.5) * m_slotsPerNs);
            const int64_t spent = std::min(contender.slots, idle + (contender.edca || contender.memoryless));
            contender.slots -= spent;
            contender.fromNs = fromNs + spent * m_slotNs;
        }
    }

    void BackOff(Contender& contender, int64_t nowNs)
    {
        contender.slots = contender.DrawBackoff();
        contender.fromNs = nowNs;
        Enlist(contender);
    }

    void Contend(Contender& contender)
    {
        contender.DrawMisses();
        contender.wants = true;
        Enlist(contender);
        m_nextNs = std::min(m_nextNs, SendNs(contender));
    }

    void Enlist(Contender& contender)
    {
        if (!std::exchange(contender.counting, true))
        {
            m_counting.push_back(&contender);
        }
    }

    const Medium& m_medium;
    const int64_t m_slotNs;
    const double m_slotsPerNs;
    std::vector<Contender*> m_counting;
    std::vector<Winner> m_winners;
    int64_t m_nextNs = NEVER;
    bool m_known = true;
};

} // namespace gradwave::fast
