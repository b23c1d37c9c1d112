// The MAC's clock, and the few things that it has scheduled.
#pragma once

#include "draws.h"

#include <vector>

namespace gradwave::fast
{

struct Ppdu;
class TidQueue;

struct Event
{
    enum Type
    {
        PPDU_STARTS,
        PPDU_ENDS,
        RESPONSE_OVERDUE,
        ADDBA_OVERDUE,
        ASSOCIATION_OVERDUE,
        BEACON_DUE
    };

    int64_t timeNs;
    Type type;
    int node = 0;
    Ppdu* ppdu = nullptr;
    TidQueue* tid = nullptr;
};

class Timeline
{
  public:
    // Events of one instant keep their order.
    void Schedule(const Event& event)
    {
        size_t at = m_events.size();
        m_events.push_back(event);
        for (; at > 0 && m_events[at - 1].timeNs <= event.timeNs; --at)
        {
            m_events[at] = m_events[at - 1];
        }
        m_events[at] = event;
    }

    const Event& Next() const
    {
        return m_events.back();
    }

    Event Pop()
    {
        const Event next = Next();
        m_events.pop_back();
        return next;
    }

    // Takes out the PPDUs that start by then.
    void TakeStarting(int64_t untilNs, std::vector<Ppdu*>& ppdus)
    {
        for (size_t at = m_events.size(); m_events[--at].timeNs <= untilNs;)
        {
            if (m_events[at].type == Event::PPDU_STARTS)
            {
                ppdus.push_back(m_events[at].ppdu);
                m_events.erase(m_events.begin() + at);
            }
        }
    }

    int64_t nowNs = 0;

  private:
    std::vector<Event> m_events{{NEVER, Event::BEACON_DUE}}; // The latest first. That one never comes.
};

} // namespace gradwave::fast
