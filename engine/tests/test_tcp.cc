// Linux's TCP alone, on a path of a given rate and round trip. Expected values are from the RFCs and Linux's constants.
#include "host/tcp/receiver.h"
#include "host/tcp/sender.h"

#include <doctest/doctest.h>

#include <functional>
#include <map>

using namespace gradwave;
using namespace gradwave::tcp;
using doctest::Approx;

namespace
{

constexpr int SEGMENT_BYTES = 1448;
constexpr int64_t S = 1000 * MS;

// The sender's own queue feeds a link. Segments arrive one by one, and ACKs come back at once.
struct Path
{
    explicit Path(int64_t tripNs = 10 * MS, int64_t segmentNs = 1000)
        : tripNs(tripNs),
          segmentNs(segmentNs)
    {
        sender.Open(tripNs, 0);
    }

    void Push()
    {
        if (const int64_t count = std::min(unwritten, sender.Room()))
        {
            sender.Write(count, nowNs);
            unwritten -= count;
        }
        std::vector<Segments> out;
        sender.Transmit(out, nowNs);
        for (const Segments& run : out)
        {
            for (int64_t segment = run.first; segment < run.end; ++segment)
            {
                Carry(segment);
            }
        }
    }

    void Carry(int64_t segment)
    {
        sent.emplace_back(nowNs, segment);
        mostInHost = std::max(mostInHost, ++inHost);
        freeNs = std::max(freeNs, nowNs) + segmentNs + std::exchange(hostStallsNs[segment], 0);
        events.emplace(freeNs, [this] {
            --inHost;
            if (sender.Release(1))
            {
                Push();
            }
        });
        arrivalNs = std::max(arrivalNs, freeNs + tripNs / 2) + std::exchange(pathStallsNs[segment], 0);
        if (drops[segment]-- <= 0 && draws.Uniform() > lossChance)
        {
            events.emplace(arrivalNs, [this, segment, stampNs = nowNs] {
                Answer(receiver.Receive({segment, segment + 1}, stampNs, segment + 1 == end, nowNs));
            });
        }
    }

    void Answer(const std::optional<Ack>& ack)
    {
        if (ack && draws.Uniform() > lossChance)
        {
            events.emplace(nowNs + tripNs / 2, [this, ack] {
                sender.Acknowledge(*ack, nowNs);
                Push();
                windows.emplace_back(nowNs, sender.CongestionWindow());
            });
        }
    }

    // Returns how long it took until all were acknowledged, or the sender gave up.
    int64_t Send(int64_t segments)
    {
        const int64_t startNs = nowNs;
        end += unwritten = segments;
        for (Push(); sender.Acked() < end || !events.empty();)
        {
            const int64_t eventNs = events.empty() ? NEVER : events.begin()->first;
            nowNs = std::min({eventNs, sender.DeadlineNs(), receiver.DeadlineNs()});
            REQUIRE(nowNs != NEVER);
            if (nowNs == eventNs)
            {
                events.extract(events.begin()).mapped()();
            }
            else if (nowNs == receiver.DeadlineNs())
            {
                Answer(receiver.Expire());
            }
            else
            {
                const Sender::Alarm alarm = sender.Expire(nowNs);
                if (alarms[alarm].push_back(nowNs); alarm == Sender::Alarm::GIVE_UP)
                {
                    break;
                }
                Push();
            }
        }
        return nowNs - startNs;
    }

    // When the segment was sent for the first time, the second, and so on.
    std::vector<int64_t> TimesOf(int64_t wanted) const
    {
        std::vector<int64_t> times;
        for (const auto& [timeNs, segment] : sent)
        {
            times.insert(times.end(), segment == wanted, timeNs);
        }
        return times;
    }

    int64_t SentWithin(int64_t fromNs, int64_t toNs) const
    {
        return std::ranges::count_if(sent, [&](const auto& own) { return fromNs <= own.first && own.first < toNs; });
    }

    int64_t Timeouts()
    {
        return std::ssize(alarms[Sender::Alarm::TIMEOUT]);
    }

    int64_t Copies() const
    {
        return std::ssize(sent) - end;
    }

    int64_t tripNs;
    int64_t segmentNs;
    std::map<int64_t, int> drops;
    std::map<int64_t, int64_t> hostStallsNs;
    std::map<int64_t, int64_t> pathStallsNs;
    double lossChance = 0;
    Draws draws{1, 0};

    Sender sender{SEGMENT_BYTES, Sender::WIFI_PACING_SHIFT};
    Receiver receiver;
    int64_t nowNs = 0;
    int64_t end = 0;
    int64_t unwritten = 0;
    int64_t freeNs = 0;
    int64_t arrivalNs = 0;
    int64_t inHost = 0;
    int64_t mostInHost = 0;
    std::multimap<int64_t, std::function<void()>> events;
    std::vector<std::pair<int64_t, int64_t>> sent;
    std::vector<std::pair<int64_t, Window>> windows;
    std::map<Sender::Alarm, std::vector<int64_t>> alarms;
};

// The window after so many round trips in which all of it was acknowledged, two segments at a time.
int64_t
Grown(Cubic& cubic, Window& window, int64_t tripNs, int trips, int64_t& nowNs)
{
    for (int trip = 0; trip < trips; ++trip)
    {
        for (int64_t acks = window.size / 2, ack = 0; ack < acks; ++ack)
        {
            cubic.Grow(window, 2, nowNs += tripNs / acks);
        }
    }
    return window.size;
}

// Whether slow start ends in a round whose ACKs are so far apart and show this round trip.
bool
LeavesSlowStart(int64_t leastNs, int64_t tripNs, int64_t gapNs, int acks, int64_t size = 16)
{
    Cubic cubic;
    Window window{.size = size};
    cubic.Observe(window, {leastNs, 1, 1, 1e3}, S);
    for (int ack = 0; ack < acks; ++ack)
    {
        cubic.Observe(window, {tripNs, 2 + ack, 1000, 1e3}, 2 * S + ack * gapNs);
    }
    return !window.InSlowStart();
}

} // namespace

TEST_CASE("tcp: slow start begins with ten segments, and doubles in each round trip")
{
    Path path(100 * MS);
    path.Send(300);
    for (int trip = 0; trip < 4; ++trip)
    {
        CHECK(path.SentWithin(trip * 100 * MS, (trip + 1) * 100 * MS) == 10 << trip);
    }
    CHECK(path.Copies() == 0);
}

TEST_CASE("tcp: cubic falls to 0.7 of the window, and then follows RFC 9438's curve")
{
    Cubic cubic;
    Window window{.size = 1000};
    window.size = window.threshold = cubic.Reduce(1000);
    CHECK(window.size == 700);
    const double plateauS = std::cbrt(1000 * (1 - 0.7) / 0.4);
    int64_t nowNs = S;
    for (const int timeS : {3, 6, 9, 12, 15, 18})
    {
        // The window takes a round trip to reach its target.
        const double expected = 1000 + 0.4 * std::pow(timeS - 0.1 - plateauS, 3);
        CHECK(Grown(cubic, window, 100 * MS, 30, nowNs) == Approx(expected).epsilon(0.01));
    }
}

TEST_CASE("tcp: cubic makes room when losses come at ever smaller windows")
{
    Cubic cubic;
    cubic.Reduce(1000);
    Window window{.size = 0, .threshold = cubic.Reduce(800)};
    window.size = window.threshold;
    int64_t nowNs = S;
    CHECK(Grown(cubic, window, 100 * MS, 67, nowNs) == Approx(800 * (1 + 0.7) / 2).epsilon(0.01));
}

TEST_CASE("tcp: on a short path cubic grows as Reno would, by 3 (1 - beta) / (1 + beta) in a round trip")
{
    Cubic cubic;
    Window window{.size = 70, .threshold = cubic.Reduce(100)};
    int64_t nowNs = S;
    CHECK(Grown(cubic, window, MS, 400, nowNs) == Approx(70 + 400 * 0.9 / 1.7).epsilon(0.02));
}

TEST_CASE("tcp: time spent idle does not move cubic along its curve")
{
    Cubic cubic;
    Window window{.size = 700, .threshold = cubic.Reduce(1000)};
    int64_t nowNs = S;
    Grown(cubic, window, 100 * MS, 45, nowNs);
    cubic.Resume(60 * S, nowNs += 60 * S);
    CHECK(Grown(cubic, window, 100 * MS, 45, nowNs) == Approx(1000).epsilon(0.01));
}

TEST_CASE("tcp: slow start ends when eight round trips have grown by an eighth, but by 4 to 16 ms")
{
    for (const auto& [leastNs, riseNs] : {std::pair{8 * MS, 4 * MS}, {80 * MS, 10 * MS}, {400 * MS, 16 * MS}})
    {
        CHECK(LeavesSlowStart(leastNs, leastNs + riseNs + 1000, 3 * MS, 9));
        CHECK_FALSE(LeavesSlowStart(leastNs, leastNs + riseNs, 3 * MS, 9));
        CHECK_FALSE(LeavesSlowStart(leastNs, leastNs + riseNs + 1000, 3 * MS, 8));
        CHECK_FALSE(LeavesSlowStart(leastNs, leastNs + riseNs + 1000, 3 * MS, 9, 15));
    }
}

TEST_CASE("tcp: slow start ends when ACKs at most 2 ms apart last for half a round trip")
{
    CHECK(LeavesSlowStart(100 * MS, 100 * MS, 2 * MS, 27));
    CHECK_FALSE(LeavesSlowStart(100 * MS, 100 * MS, 2 * MS, 26));
    CHECK_FALSE(LeavesSlowStart(100 * MS, 100 * MS, 2 * MS + 1, 100));
}

TEST_CASE("tcp: the timeout is the round trip, and four deviations or 200 ms")
{
    RoundTrip trip;
    CHECK(trip.TimeoutNs() == S);
    trip.Sample(400 * MS, 0, 0);
    CHECK(trip.TimeoutNs() == 3 * 400 * MS);
    trip.Sample(800 * MS, 0, 0);
    CHECK(trip.TimeoutNs() == 450 * MS + 4 * (200 * MS * 3 / 4 + 400 * MS / 4));
    for (int64_t round = 1; round < 200; ++round)
    {
        trip.Sample(50 * MS, round, round);
    }
    CHECK(trip.TimeoutNs() == Approx(250 * MS).epsilon(1e-4));
}

TEST_CASE("tcp: timeouts double up to two minutes, and it gives up after fifteen")
{
    Path path;
    path.lossChance = 1;
    path.Send(1);
    const std::vector<int64_t>& times = path.alarms[Sender::Alarm::TIMEOUT];
    REQUIRE(times.size() >= 15);
    CHECK(times.size() <= 16);
    CHECK(times[1] - times[0] == 2 * 210 * MS);
    CHECK(times[2] - times[1] == 4 * 210 * MS);
    CHECK(times[14] - times[13] == 120 * S);
    CHECK(path.alarms[Sender::Alarm::GIVE_UP].size() == 1);
}

TEST_CASE("tcp: a lost segment is sent again after a round trip, and even a lost copy needs no timeout")
{
    for (const int drops : {1, 2, 3})
    {
        Path path;
        path.drops[100] = drops;
        path.Send(1000);
        const std::vector<int64_t> times = path.TimesOf(100);
        CHECK(times[1] - times[0] == Approx(10 * MS).epsilon(0.1));
        CHECK(path.Copies() == drops);
        CHECK(path.Timeouts() == 0);
    }
}

TEST_CASE("tcp: with fewer than three segments beyond a gap, it allows an eighth of a round trip for reordering")
{
    Path path(80 * MS);
    path.drops[7] = 1;
    path.Send(10);
    CHECK(path.TimesOf(7)[1] == Approx(80 * MS + 10 * MS + 2 * MS).epsilon(0.002));
}

TEST_CASE("tcp: recovery sends seven segments for ten that arrive, and ends at the threshold")
{
    Path path(100 * MS, 10'000);
    path.drops[630] = 1;
    path.Send(4000);
    const auto start = std::ranges::find_if(path.windows, [](auto& own) { return own.second.threshold != NEVER; });
    const int64_t before = (start - 1)->second.size;
    CHECK(start->second.threshold == Approx(0.7 * before).epsilon(0.005));
    const int64_t halfNs = (start + before / 2)->first;
    CHECK(path.SentWithin(start->first, halfNs) == Approx(0.7 * before / 2).epsilon(0.02));
    CHECK(path.sender.CongestionWindow().size == Approx(0.7 * before).epsilon(0.12));
}

TEST_CASE("tcp: a lost tail is probed for after two round trips and 2 ms, or 200 ms if it is one segment")
{
    for (const auto& [lost, slackNs] : {std::pair{2, 2 * MS}, {1, 200 * MS}})
    {
        Path path(5 * MS);
        path.drops = {{9, 1}, {8, lost - 1}};
        path.Send(10);
        const int64_t expectedNs = 5 * MS + std::min(2 * 5 * MS + slackNs, 205 * MS);
        CHECK(path.TimesOf(9)[1] == Approx(expectedNs).epsilon(0.005));
        CHECK(path.Timeouts() == 0);
        CHECK(path.Copies() == lost);
    }
}

TEST_CASE("tcp: a timeout that only a delay caused is undone, at the cost of a few copies")
{
    Path path;
    path.pathStallsNs[200] = 1200 * MS;
    path.Send(2000);
    CHECK(path.Timeouts() == 2);
    CHECK(path.Copies() <= 3);
    CHECK(path.sender.CongestionWindow().size > 200);
}

TEST_CASE("tcp: a segment that is still in the host's queue is not sent again")
{
    Path path;
    path.hostStallsNs[0] = 2 * S;
    path.Send(10);
    CHECK(path.Timeouts() == 3);
    CHECK(path.TimesOf(0).back() >= 2 * S);
    CHECK(path.Copies() <= 1);
}

TEST_CASE("tcp: after a timeout for a real loss it starts slowly, from one segment")
{
    Path path(100 * MS);
    for (int segment = 0; segment < 10; ++segment)
    {
        path.drops[segment] = 1 + (segment == 9);
    }
    path.Send(10);
    REQUIRE(path.Timeouts() == 1);
    const int64_t timeoutNs = path.alarms[Sender::Alarm::TIMEOUT][0];
    for (int trip = 0; trip < 3; ++trip)
    {
        CHECK(path.SentWithin(timeoutNs + trip * 100 * MS, timeoutNs + (trip + 1) * 100 * MS) == 1 << trip);
    }
}

TEST_CASE("tcp: after idling, the window halves for each timeout's length, down to ten")
{
    for (const auto& [idleNs, halvings] : {std::pair{150 * MS, 0}, {250 * MS, 1}, {450 * MS, 2}, {60 * S, 20}})
    {
        Path path;
        path.Send(600);
        const int64_t before = path.sender.CongestionWindow().size;
        path.sender.Write(1, path.nowNs + idleNs);
        CHECK(path.sender.CongestionWindow().size == std::max<int64_t>(10, before >> halvings));
    }
}

TEST_CASE("tcp: small queues keep a few segments in the host of a slow link, and still fill it")
{
    Path path(2 * MS, 10 * MS);
    CHECK(path.Send(1000) == Approx(10 * S).epsilon(0.01));
    CHECK(path.mostInHost <= 30);
    CHECK(path.sender.CongestionWindow().size <= 60);
    CHECK(path.Copies() == 0);
}

TEST_CASE("tcp: the host holds 1/128 s at twice the window's rate, counted in the memory of buffers")
{
    Sender sender(SEGMENT_BYTES, Sender::WIFI_PACING_SHIFT);
    sender.Open(20 * MS, 0);
    std::vector<Segments> out;
    for (int64_t trip = 1; sender.CongestionWindow().size < 640; ++trip)
    {
        sender.Write(sender.CongestionWindow().size, (trip - 1) * 20 * MS);
        do
        {
            sender.Transmit(out, (trip - 1) * 20 * MS);
        } while (sender.Release(out.back().Count()));
        sender.Acknowledge({.next = out.back().end}, trip * 20 * MS);
    }
    sender.Write(640, 120 * MS);
    sender.Transmit(out, 120 * MS);
    const double limit = 2 * 640 / 0.020 / 128 * 1448 / (1448 + 896);
    CHECK(out.back().Count() > limit);
    CHECK(out.back().Count() <= limit + 65'536 / 1448);
}

TEST_CASE("tcp: the send buffer grows with the window to 4 MiB, which then limits a long path")
{
    Path path(100 * MS, 100);
    CHECK(path.sender.Room() == 87'040 / SEGMENT_BYTES);
    path.Send(12'000);
    CHECK(path.sender.Room() == (4 << 20) / SEGMENT_BYTES);
    // The writer sleeps until a third of the buffer is free, so a round trip carries between two thirds and all of it.
    CHECK(path.SentWithin(1000 * MS, 1100 * MS) >= (4 << 20) / SEGMENT_BYTES * 2 / 3);
    CHECK(path.SentWithin(1000 * MS, 1100 * MS) <= (4 << 20) / SEGMENT_BYTES);
}

TEST_CASE("tcp: a receiver answers sixteen times at once, and then every second segment or after 40 ms")
{
    Receiver receiver;
    int64_t next = 0;
    const auto answers = [&](int64_t count, int64_t nowNs, bool pushed = false) {
        next += count;
        return receiver.Receive({next - count, next}, 0, pushed, nowNs).has_value();
    };
    for (const int64_t nowNs : {S, 2 * S})
    {
        for (int quick = 0; quick < 16; ++quick)
        {
            CHECK(answers(1, nowNs));
        }
        CHECK_FALSE(answers(1, nowNs));
        CHECK(receiver.DeadlineNs() == nowNs + 40 * MS);
        CHECK(answers(1, nowNs));
        CHECK(answers(40, nowNs));
        CHECK(answers(1, nowNs, true));
        CHECK(receiver.DeadlineNs() == NEVER);
    }
}

TEST_CASE("tcp: a receiver names its three latest blocks, and what it got twice")
{
    Receiver receiver;
    for (const int64_t first : {2, 10, 6})
    {
        receiver.Receive({first, first + 1}, 0, false, 0);
    }
    Ack ack = *receiver.Receive({14, 16}, 0, false, 0);
    CHECK(ack.blocks == std::array<Segments, 3>{{{14, 16}, {6, 7}, {10, 11}}});
    CHECK(ack.OptionBytes() == 28);
    ack = *receiver.Receive({0, 3}, 7, false, 0);
    CHECK(ack.next == 3);
    CHECK(ack.echoNs == 7);
    CHECK(ack.duplicate == Segments{2, 3});
    CHECK(ack.OptionBytes() == 28);
}

TEST_CASE("tcp: under random losses both ways, all arrives and little is sent in vain")
{
    double spare = 0;
    for (uint64_t seed = 0; seed < 60; ++seed)
    {
        Path path((1 + seed % 7 * 15) * MS, 20'000 << seed % 5);
        path.draws = Draws(seed, 0);
        path.lossChance = 0.002 * (1 << seed % 6);
        path.hostStallsNs[seed * 7] = path.pathStallsNs[seed * 5] = seed % 3 * 300 * MS;
        for (const int64_t segments : {400, 1, 30})
        {
            path.Send(segments);
            CHECK(path.receiver.Next() == path.end);
        }
        // A stall that meets a real loss ends in a timeout that cannot be undone, and what was only late goes again.
        const double allowed = 10 + 2 * path.lossChance * path.end;
        CHECK((path.Timeouts() > 0 || path.Copies() <= allowed));
        spare += allowed - path.Copies();
    }
    CHECK(spare >= 0);
}
