// The host's queues alone. Expected values are from RFC 8289, RFC 8290 and the constants of Linux's mac80211.
#include "host/airtime_queue.h"
#include "host/fifo_queue.h"
#include "host/wire.h"

#include <doctest/doctest.h>

#include <deque>

using namespace gradwave;
using doctest::Approx;

namespace
{

constexpr int64_t MS = 1'000'000;

PacketRun
Packets(int64_t flow, int64_t count, int packetBytes = 1500, int dst = 1)
{
    return {.dst = dst,
            .packetBytes = packetBytes,
            .packets = count,
            .bytes = count * packetBytes,
            .origin = Origin::FLOW,
            .to = dst,
            .owner = flow};
}

PacketRun
Blocking(PacketRun run)
{
    run.blocks = true;
    return run;
}

struct OneQueue
{
    int64_t Dropped(int64_t flow) const
    {
        int64_t packets = 0;
        for (const PacketRun& run : dropped)
        {
            packets += run.owner == flow ? run.packets : 0;
        }
        return packets;
    }

    PacketRun Next(int64_t nowNs = 0)
    {
        PacketRun run;
        REQUIRE(queue.Dequeue({1}, run, nowNs));
        return run;
    }

    PacketRuns dropped;
    FqCodel queue{std::make_shared<FqCodel::Pool>(FqCodel::Pool{dropped})};
};

// All that the queue lets a MAC hold.
std::deque<PacketRun>
Drain(AirtimeQueue& queue)
{
    std::deque<PacketRun> runs;
    for (PacketRun run; queue.Dequeue({10'000}, run, 0);)
    {
        runs.push_back(run);
    }
    return runs;
}

} // namespace

TEST_CASE_FIXTURE(OneQueue, "queues: codel drops 100 ms after the wait passes 20 ms, and then as one over a root")
{
    queue.Enqueue(Packets(0, 8000), false, 0);
    std::vector<double> dropsMs;
    for (int64_t nowNs = 0; dropsMs.size() < 6; nowNs += MS / 10)
    {
        Next(nowNs);
        dropsMs.resize(dropped.size(), 1e-6 * nowNs);
    }
    double expectedMs = 20 + 100;
    for (size_t drop = 0; drop < dropsMs.size(); ++drop)
    {
        CHECK(dropsMs[drop] == Approx(expectedMs).epsilon(0.002));
        expectedMs += 100 / std::sqrt(drop + 1);
    }
}

TEST_CASE_FIXTURE(OneQueue, "queues: codel spares a queue of one packet, and packets whose sender waits")
{
    queue.Enqueue(Blocking(Packets(1, 1'000'000)), false, 0);
    for (int64_t nowNs = 0; nowNs < 5000 * MS; nowNs += 50 * MS)
    {
        queue.Enqueue(Packets(0, 1), false, nowNs);
        while (Next(nowNs + 50 * MS).owner != 0)
        {
        }
    }
    CHECK(dropped.empty());
}

TEST_CASE_FIXTURE(OneQueue, "queues: beyond 8,192 packets, the longest flow loses its oldest")
{
    queue.Enqueue(Packets(0, 8000), false, 0);
    queue.Enqueue(Packets(1, 192), false, 0);
    CHECK(dropped.empty());
    queue.Enqueue(Packets(1, 1), false, 0);
    CHECK(Dropped(0) == 32);
    CHECK(Dropped(1) == 0);
}

TEST_CASE_FIXTURE(OneQueue, "queues: flows get equal bytes, and one that has just come goes first")
{
    queue.Enqueue(Packets(0, 4000, 1500), false, 0);
    queue.Enqueue(Packets(1, 4000, 500), false, 0);
    std::array<int64_t, 2> bytes{};
    for (int packet = 0; packet < 2000; ++packet)
    {
        const PacketRun run = Next();
        bytes.at(run.owner) += run.bytes;
    }
    CHECK(std::abs(bytes[0] - bytes[1]) <= 1500);
    queue.Enqueue(Packets(2, 1, 64), false, 0);
    CHECK(Next().owner == 2);
}

TEST_CASE("queues: stations get equal airtime, whatever their rates")
{
    PacketRuns dropped;
    AirtimeQueue queue({64, 65'535}, dropped);
    const std::array<double, 3> ratesBps{7.2e6, 144e6, 600e6};
    for (int station = 0; station < 3; ++station)
    {
        queue.SetRate(station, ratesBps[station]);
        queue.Enqueue(Blocking(Packets(station, 100'000'000, 1500, station)), false, 0);
    }
    std::array<double, 3> airS{};
    for (std::deque<PacketRun> held = Drain(queue); airS[0] < 2; held.pop_front())
    {
        const PacketRun run = held.front();
        const double frameS = 40e-6 + 8 * 1544 * run.packets / ratesBps[run.dst];
        airS[run.dst] += frameS;
        queue.ChargeSending(run.dst, 1e9 * frameS);
        queue.Complete(run, false, 0);
        std::ranges::copy(Drain(queue), std::back_inserter(held));
    }
    CHECK(airS[1] == Approx(airS[0]).epsilon(0.01));
    CHECK(airS[2] == Approx(airS[0]).epsilon(0.01));
}

TEST_CASE("queues: packets that come while a station's aggregate is on the air do not cost it its place")
{
    PacketRuns dropped;
    AirtimeQueue queue({64, 1'000'000}, dropped);
    for (int station = 0; station < 4; ++station)
    {
        queue.SetRate(station, 1544 * 8e4); // 0.1 ms a packet.
        queue.ChargeSending(station, station ? 3 * MS : 0);
        queue.Enqueue(Blocking(Packets(station, 20, 1500, station)), false, 0);
    }
    const std::deque<PacketRun> held = Drain(queue);
    REQUIRE(held.front().dst == 0);
    queue.ChargeSending(0, 2 * MS);
    queue.Enqueue(Blocking(Packets(0, 20, 1500, 0)), false, 0);
    queue.Complete(held.front(), false, 0);
    CHECK(Drain(queue).front().dst == 0); // It has had 2 ms, and the others 3.
}

TEST_CASE("queues: the MAC gets 12 ms of a lone station, and 5 ms each of two among many")
{
    for (const int stations : {1, 10})
    {
        PacketRuns dropped;
        AirtimeQueue queue({256, 1'000'000}, dropped);
        for (int station = 0; station < stations; ++station)
        {
            queue.SetRate(station, 100e6);
            queue.Enqueue(Blocking(Packets(station, 10'000, 1500, station)), false, 0);
        }
        std::map<int, double> heldMs;
        for (const PacketRun& run : Drain(queue))
        {
            heldMs[run.dst] += 8e3 * 1544 * run.packets / 100e6;
        }
        CHECK(heldMs.size() == std::min(stations, 2));
        CHECK(heldMs[0] == Approx(stations == 1 ? 12 : 5).epsilon(0.02));
    }
}

TEST_CASE("queues: a FIFO keeps the order of arrival, and a short last packet comes alone")
{
    FifoQueue queue;
    PacketRun message = Packets(0, 3);
    message.origin = Origin::MESSAGE;
    message.bytes = 3100;
    queue.Enqueue(message, false, 0);
    queue.Enqueue(Packets(1, 1), false, 0);
    queue.Enqueue(Packets(1, 1), false, 0);
    queue.Enqueue(Packets(2, 1, 10), true, 0);
    std::vector<int64_t> sizes;
    for (PacketRun run; queue.Dequeue({100}, run, 0);)
    {
        sizes.push_back(run.bytes);
    }
    CHECK(sizes == std::vector<int64_t>{10, 3000, 100, 3000});
}

TEST_CASE("queues: a wire takes its latency, and the size over its rate")
{
    Wire wire(std::make_unique<FifoQueue>(), 100e6, 20 * MS, true);
    PacketRun run = Packets(0, 1000, 1448);
    run.headerBytes = 52;
    wire.Enqueue(run, 5 * MS);
    int64_t nowNs = 0;
    for (int64_t arrived = 0; arrived < 1000;)
    {
        nowNs = wire.NextNs();
        wire.Send(run, nowNs);
        arrived += wire.Receive(run, nowNs) ? run.packets : 0;
    }
    CHECK(nowNs == (5 + 20 + 120) * MS);
}
