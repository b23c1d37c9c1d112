// Timers for many things whose deadlines are often put off. An alarm that was put off rings early, and is set again.
#pragma once

#include "draws.h"

#include <functional>
#include <queue>
#include <utility>
#include <vector>

namespace gradwave
{

class Alarms
{
  public:
    // Makes sure that the thing with this number is looked at no later than then.
    void Set(size_t thing, int64_t timeNs)
    {
        if (thing >= m_setNs.size())
        {
            m_setNs.resize(thing + 1, NEVER);
        }
        if (timeNs < m_setNs[thing])
        {
            m_due.emplace(m_setNs[thing] = timeNs, thing);
        }
    }

    int64_t NextNs() const
    {
        return m_due.empty() ? NEVER : m_due.top().first;
    }

    // The thing to look at, at NextNs(). It may have nothing to do.
    size_t Pop()
    {
        const auto [timeNs, thing] = m_due.top();
        m_due.pop();
        m_setNs[thing] = m_setNs[thing] == timeNs ? NEVER : m_setNs[thing];
        return thing;
    }

  private:
    using Alarm = std::pair<int64_t, size_t>;

    std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> m_due;
    std::vector<int64_t> m_setNs;
};

} // namespace gradwave
