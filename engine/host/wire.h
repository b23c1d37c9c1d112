// One direction of the backhaul, or of a station's bus: a queue, a rate and a latency.
#pragma once

#include "draws.h"
#include "queue.h"
#include "ring.h"

#include <memory>

namespace gradwave
{

class Wire
{
  public:
    // Packets cross in batches of at most this long, and 64 KiB, each of which arrives with its last packet.
    static constexpr int64_t BATCH_NS = 1'000'000;

    // The rate is of IP packets, or else of their payload alone.
    Wire(std::unique_ptr<Queue> waiting, double rateBps, int64_t latencyNs, bool countsHeaders)
        : queue(std::move(waiting)),
          m_nsPerByte(8e9 / rateBps),
          m_latencyNs(latencyNs),
          m_countsHeaders(countsHeaders)
    {
    }

    static int64_t BatchBytes(double rateBps)
    {
        return static_cast<int64_t>(std::min(65'536.0, rateBps * BATCH_NS / 8e9));
    }

    // What keeps it busy.
    int64_t FillingBytes() const
    {
        return static_cast<int64_t>(std::min(1e12, (m_latencyNs + 2 * BATCH_NS) / m_nsPerByte));
    }

    void Enqueue(const PacketRun& run, int64_t nowNs)
    {
        queue->Enqueue(run, false, nowNs);
        m_freeNs = std::max(m_freeNs, nowNs);
        m_mayHaveMore = true;
    }

    // When Send or Receive may next give something.
    int64_t NextNs() const
    {
        return std::min(m_mayHaveMore ? m_freeNs : NEVER, m_crossing.Empty() ? NEVER : m_crossing[0].arrivalNs);
    }

    // The run that starts to cross now, if any does.
    bool Send(PacketRun& run, int64_t nowNs)
    {
        if (nowNs < m_freeNs ||
            !(m_mayHaveMore = queue->Dequeue({INT32_MAX, BatchBytes(8e9 / m_nsPerByte)}, run, nowNs)))
        {
            return false;
        }
        m_freeNs = nowNs + std::llround((m_countsHeaders ? run.SizeBytes() : run.bytes) * m_nsPerByte);
        m_crossing.PushBack({run, m_freeNs + m_latencyNs});
        return true;
    }

    // The run that has crossed by now, if any has.
    bool Receive(PacketRun& run, int64_t nowNs)
    {
        if (m_crossing.Empty() || m_crossing.Front().arrivalNs > nowNs)
        {
            return false;
        }
        run = m_crossing.Front().run;
        m_crossing.PopFront();
        return true;
    }

    void List(PacketRuns& runs) const
    {
        queue->List(runs);
        m_crossing.ForEach([&](const Crossing& crossing) { runs.push_back(crossing.run); });
    }

    const std::unique_ptr<Queue> queue;

  private:
    struct Crossing
    {
        PacketRun run;
        int64_t arrivalNs;
    };

    const double m_nsPerByte;
    const int64_t m_latencyNs;
    const bool m_countsHeaders;
    int64_t m_freeNs = 0;
    bool m_mayHaveMore = false;
    Ring<Crossing> m_crossing;
};

} // namespace gradwave
