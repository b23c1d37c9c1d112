// A run's clock, and ns-3's event queue made to pause between instants.
// Everything here is inline, so that the bridges loaded into one process share one copy.
#pragma once

#include "simulator.h"

#include "ns3/event-impl.h"
#include "ns3/object-factory.h"
#include "ns3/scheduler.h"
#include "ns3/simulator.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace gradwave::simulator
{
using namespace ns3;

// Calls Python between two events, a few times a second. It counts events, so the wall clock decides nothing.
class Pulse
{
  public:
    static void Reset(Heartbeat heartbeat)
    {
        s_heartbeat = heartbeat;
        Zero();
    }

    static void Zero()
    {
        s_events = 0;
        s_busyS = 0;
    }

    template <class Work> static void During(int64_t originNs, Work work)
    {
        s_originNs = originNs;
        s_lap = std::chrono::steady_clock::now();
        work();
        Lap();
    }

    static void Count()
    {
        if (++s_events % EVENTS_PER_BEAT == 0 && s_heartbeat)
        {
            Lap();
            s_heartbeat(Simulator::Now().GetTimeStep() - s_originNs, s_busyS);
        }
    }

  private:
    static constexpr uint64_t EVENTS_PER_BEAT = 1 << 18;

    static void Lap()
    {
        const auto now = std::chrono::steady_clock::now();
        s_busyS += std::chrono::duration<double>(now - std::exchange(s_lap, now)).count();
    }

    inline static Heartbeat s_heartbeat = nullptr;
    inline static uint64_t s_events = 0;
    inline static int64_t s_originNs = 0;
    inline static double s_busyS = 0;
    inline static std::chrono::steady_clock::time_point s_lap;
};

// Simulator::Stop(delay) would pause in the middle of an instant, and leave an event behind whenever an outcome
// came first. This binary heap instead stops the simulator when asked for an event that is not yet due.
class Stepper final : public Scheduler
{
  public:
    static TypeId GetTypeId()
    {
        static TypeId id = TypeId("gradwave::Stepper").SetParent<Scheduler>().AddConstructor<Stepper>();
        return id;
    }

    static void Install()
    {
        ObjectFactory factory;
        factory.SetTypeId(GetTypeId());
        Simulator::SetScheduler(factory);
    }

    static void Run(int64_t limitNs, const std::function<bool()>& hasOutcomes)
    {
        s_limitNs = limitNs;
        s_hasOutcomes = &hasOutcomes;
        s_nowNs = Simulator::Now().GetTimeStep();
        RunUntilPaused();
        if (!hasOutcomes() && s_nowNs < s_limitNs)
        {
            Simulator::Schedule(TimeStep(s_limitNs - s_nowNs), [] {}); // Only an event moves ns-3's clock.
            RunUntilPaused();
        }
        s_hasOutcomes = nullptr;
    }

    bool IsEmpty() const override
    {
        if (!s_hasOutcomes)
        {
            return m_heap.empty();
        }
        if (m_heap.empty() || m_heap.front().key.m_ts > ((*s_hasOutcomes)() ? s_nowNs : s_limitNs))
        {
            s_paused = true;
            Simulator::Stop();
        }
        return false;
    }

    void Insert(const Event& event) override
    {
        if (m_heap.size() >= m_sweepAt)
        {
            SweepCancelled();
        }
        m_heap.push_back(event);
        std::push_heap(m_heap.begin(), m_heap.end(), Later());
    }

    Event PeekNext() const override
    {
        return m_heap.front();
    }

    Event RemoveNext() override
    {
        Pulse::Count();
        std::pop_heap(m_heap.begin(), m_heap.end(), Later());
        const Event next = m_heap.back();
        m_heap.pop_back();
        s_nowNs = next.key.m_ts;
        return next;
    }

    void Remove(const Event& event) override
    {
        std::erase_if(m_heap, [&](const Event& other) { return other.key.m_uid == event.key.m_uid; });
        std::make_heap(m_heap.begin(), m_heap.end(), Later());
    }

  private:
    struct Later
    {
        bool operator()(const Event& a, const Event& b) const
        {
            return a.key.m_ts != b.key.m_ts ? a.key.m_ts > b.key.m_ts : a.key.m_uid > b.key.m_uid;
        }
    };

    static void RunUntilPaused()
    {
        for (s_paused = false; !s_paused;) // A user's scenario may have scheduled a Stop of its own.
        {
            Simulator::Run();
        }
    }

    // ns-3 keeps a cancelled event until its time comes. The energy model cancels a distant one for every frame.
    void SweepCancelled()
    {
        std::erase_if(m_heap, [](const Event& event) {
            const bool cancelled = event.impl->IsCancelled();
            if (cancelled)
            {
                event.impl->Unref();
            }
            return cancelled;
        });
        std::make_heap(m_heap.begin(), m_heap.end(), Later());
        m_sweepAt = 2 * m_heap.size() + 256;
    }

    inline static uint64_t s_limitNs = 0;
    inline static uint64_t s_nowNs = 0;
    inline static const std::function<bool()>* s_hasOutcomes = nullptr;
    inline static bool s_paused = false;

    std::vector<Event> m_heap;
    size_t m_sweepAt = 256;
};

// Nanoseconds since the run's time 0, which may follow a warm-up.
class Clock
{
  public:
    // Time 0 is now.
    void Zero()
    {
        m_originNs = Simulator::Now().GetTimeStep();
        Pulse::Zero();
    }

    int64_t NowNs() const
    {
        return Simulator::Now().GetTimeStep() - m_originNs;
    }

    // Run to the end of `untilNs`, or of the first instant that leaves something in `outcomes`.
    template <class Outcome = int64_t>
    void Run(int64_t untilNs, const std::vector<Outcome>& outcomes = {}) const
    {
        RunUntil(untilNs, [&] { return !outcomes.empty(); });
    }

    void RunUntil(int64_t untilNs, const std::function<bool()>& hasOutcomes) const
    {
        Pulse::During(m_originNs, [&] { Stepper::Run(m_originNs + untilNs, hasOutcomes); });
    }

  private:
    int64_t m_originNs = 0;
};

} // namespace gradwave::simulator
