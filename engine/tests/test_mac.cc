// The fast MAC under a host that only hands it packets. Expected times are worked out from 802.11's constants.
#include "mac/fast_mac.h"

#include <doctest/doctest.h>

#include <set>

using namespace gradwave;
using namespace gradwave::fast;

namespace
{

constexpr int64_t US = 1000;
constexpr int64_t S = 1'000'000'000;

// Node 1 sends these runs to node 0.
struct Sender final : Host
{
    struct Transmission
    {
        int64_t startNs;
        int64_t airNs;
        int64_t packets;
    };

    void Attach(const MacView& attached) override
    {
        mac = &attached;
    }

    void Start() override
    {
        m_woken.push_back({1, runs.front().category, false});
    }

    bool Dequeue(int node, int, int64_t most, PacketRun& run) override
    {
        if (node != 1 || runs.empty())
        {
            return false;
        }
        const bool whole = most >= runs.front().packets;
        run = whole ? runs.front() : runs.front().Split(most);
        runs.erase(runs.begin(), runs.begin() + whole);
        return true;
    }

    void Attempted(PacketRun& run, double) override
    {
        attempted += run.packets;
    }

    void UsedAirtime(int, int, int, int64_t airNs) override
    {
        sent.push_back({mac->NowNs(), airNs, std::exchange(attempted, 0)});
    }

    void HandUp(const PacketRun& run) override
    {
        inOrder &= run.index == handedUp;
        handedUp += run.packets;
    }

    void Completed(PacketRun& run, Fate fate) override
    {
        fates[fate] += run.packets;
    }

    // clang-format off
    void Heard(PacketRun&, int, int64_t) override {}
    void EndBatch() override {}
    void Departed(int, int) override {}
    void Measured(const PacketRun&, int, double, double) override {}
    void MeasuredAck(const PacketRun&, double, double) override {}
    bool Unwanted(const PacketRun&) const override { return false; }
    std::span<const int> Listeners(const PacketRun&) const override { return {}; }
    void RunTimer() override {}
    // clang-format on

    void Add(int64_t packets, int bytes, int category = BEST_EFFORT)
    {
        PacketRun& run = runs.emplace_back();
        run.src = 1;
        run.category = category;
        run.packetBytes = bytes;
        run.packets = packets;
        run.bytes = packets * bytes;
        run.index = std::exchange(added, added + packets);
    }

    // They stand 1 m apart in an ad hoc cell, where the noise in 20 MHz is -94 dBm.
    void Run(const Radio& radio, MacSettings settings = {}, double powerDbm = -30)
    {
        GeometrySettings geometry{};
        geometry.positionsM = {0, 0, 0, 1, 0, 0};
        geometry.txPowersDbm = {-30, powerDbm};
        settings.radios = {radio, radio};
        settings.accessPoints = {-1, -1};
        FastMac(*this, geometry, settings).Run(1000 * S);
    }

    // The times from the end of one data frame to the start of the next, of every `step`-th pair from `first` on.
    std::set<int64_t> Gaps(size_t first = 1, size_t step = 1) const
    {
        std::set<int64_t> gaps;
        for (size_t at = first; at < sent.size(); at += step)
        {
            gaps.insert(sent[at].startNs - sent[at - 1].startNs - sent[at - 1].airNs);
        }
        return gaps;
    }

    const MacView* mac = nullptr;
    std::vector<PacketRun> runs;
    std::vector<Transmission> sent;
    std::array<int64_t, FATES> fates{};
    int64_t added = 0;
    int64_t attempted = 0;
    int64_t handedUp = 0;
    bool inOrder = true;
};

// A fixed time, and then each backoff from none to `window` slots.
std::set<int64_t>
Backoffs(int64_t fixedUs, int window, int64_t slotUs = 9)
{
    std::set<int64_t> gaps;
    for (int slots = 0; slots <= window; ++slots)
    {
        gaps.insert((fixedUs + slots * slotUs) * US);
    }
    return gaps;
}

const Radio A54{.standard = Standard::A, .rateBps = 54e6};
const Radio N65{.standard = Standard::N, .rateBps = 65e6, .ampduBytes = 65'535};
const Radio AC390{.standard = Standard::AC, .widthHz = 80e6, .rateBps = 390e6, .ampduBytes = 1'048'575};

} // namespace

TEST_CASE("between DCF's frames lie SIFS, the ACK, DIFS and a backoff")
{
    Sender host;
    host.Add(600, 1500);
    SUBCASE("802.11a")
    {
        host.Run(A54, {.qos = false});
        CHECK(host.sent.front().airNs == 248 * US);
        CHECK(host.Gaps() == Backoffs(16 + 28 + 34, 15));
    }
    SUBCASE("802.11b")
    {
        host.Run({.standard = Standard::B, .bandHz = 2.4e9, .rateBps = 1e6}, {.qos = false});
        CHECK(host.sent.front().airNs == (192 + 8 * 1536) * US);
        CHECK(host.Gaps() == Backoffs(10 + 304 + 50, 31, 20));
    }
    SUBCASE("with RTS and CTS")
    {
        // A data frame is reported at the end of its CTS, which moves all of them alike.
        host.Run({.standard = Standard::B, .bandHz = 2.4e9, .rateBps = 1e6}, {.qos = false, .rts = true});
        CHECK(host.Gaps() == Backoffs(10 + 304 + 50 + 352 + 10 + 304 + 10, 31, 20));
    }
}

TEST_CASE("an access category has its own AIFS, window and TXOP")
{
    Sender host;
    SUBCASE("background")
    {
        host.Add(300, 1500, BACKGROUND);
        host.Run(A54);
        CHECK(host.Gaps() == Backoffs(16 + 28 + 16 + 7 * 9, 15));
    }
    // An exchange and the SIFS after it take 252 + 16 + 28 + 16 us. A CF-End of 24 us gives back the rest of a TXOP.
    // Only a TXOP's first frame is reported at its start, and the others a SIFS early.
    SUBCASE("video")
    {
        host.Add(2000, 1500, VIDEO);
        host.Run(A54);
        CHECK(host.Gaps(4096 / 312, 4096 / 312) == Backoffs(16 + 16 + 28 + 16 + 24 + 34, 7));
    }
    SUBCASE("voice")
    {
        host.Add(600, 1500, VOICE);
        host.Run(A54);
        CHECK(host.Gaps(2080 / 312, 2080 / 312) == Backoffs(16 + 16 + 28 + 16 + 24 + 34, 3));
    }
}

TEST_CASE("the window doubles with each failure, and a packet is dropped after seven")
{
    Sender host;
    host.Add(700, 100);
    host.Run(A54, {.qos = false}, -120);
    CHECK(host.fates[RETRY_LIMIT] == 700);
    REQUIRE(host.sent.size() == 7 * 700);
    // The ACK is overdue after SIFS, a slot and its preamble. The window is back at its least after eight failures.
    constexpr int64_t FIXED_US = 16 + 9 + 20 + 34;
    CHECK(host.Gaps(8, 8) == Backoffs(FIXED_US, 15));
    CHECK(host.Gaps(1, 8) == Backoffs(FIXED_US, 31));
    CHECK(host.Gaps(2, 8) == Backoffs(FIXED_US, 63));
    CHECK(*host.Gaps(7, 8).rbegin() <= (FIXED_US + 1023 * 9) * US);
    CHECK(*host.Gaps(6, 8).rbegin() > (FIXED_US + 1000 * 9) * US);
}

TEST_CASE("an A-MPDU ends at its longest size, the block-ack window or 5.484 ms")
{
    Sender host;
    host.Add(20'000, 1500); // Subframes of 4 + 26 + 8 + 1,500 + 4 bytes, padded to 1,544.
    SUBCASE("the duration")
    {
        host.Run(N65);
        CHECK(host.sent[1].packets == 28);
        CHECK(host.sent[1].airNs == (36 + 4 * 1331) * US);
        CHECK(host.Gaps() == Backoffs(16 + 32 + 43, 15));
    }
    SUBCASE("the size")
    {
        Radio radio = N65;
        radio.ampduBytes = 4 * 1544 + 1542;
        host.Run(radio);
        CHECK(host.sent[1].packets == 5);
    }
    SUBCASE("the window")
    {
        host.Run(AC390);
        CHECK(host.sent[1].packets == 64);
    }
}

TEST_CASE("an A-MSDU holds as many packets as fit, with 14 bytes before each")
{
    Sender host;
    Radio radio = AC390;
    radio.amsduBytes = 1524 + 1522;
    SUBCASE("of one size")
    {
        host.Add(1000, 1500);
        host.Run(radio);
        CHECK(host.sent[1].packets == 128);
        CHECK(host.sent[1].airNs == (36 + 4 * 1011) * US); // 64 subframes of 3,080 bytes, in symbols of 1,560 bits.
    }
    SUBCASE("one byte too short")
    {
        --radio.amsduBytes;
        host.Add(1000, 1500);
        host.Run(radio);
        CHECK(host.sent[1].packets == 64);
    }
    SUBCASE("a short packet fills what long ones leave")
    {
        radio.amsduBytes = 3839;
        host.Add(2, 1500);
        host.Add(1, 400);
        host.Run(radio);
        REQUIRE(host.sent.size() == 1);
        CHECK(host.sent[0].airNs == (36 + 4 * 18) * US); // 4 + 30 + 1,524 + 1,524 + 422 bytes. Two MPDUs would take 19.
    }
    SUBCASE("of several sizes")
    {
        for (const int bytes : {1000, 1001, 970})
        {
            host.Add(1, bytes);
        }
        host.Run(radio);
        REQUIRE(host.sent.size() == 1);
        CHECK(host.sent[0].airNs == (36 + 4 * 16) * US); // 4 + 30 + 1,024 + 1,024 + 992 bytes.
    }
}

TEST_CASE("over a lossy link every packet is handed up once, in order")
{
    for (const int amsduBytes : {0, 3839, 7935})
    {
        Sender host;
        Draws draws(1, amsduBytes);
        for (int run = 0; run < 400; ++run)
        {
            host.Add(1 + draws.Integer(8), 50 + 700 * draws.Integer(2));
        }
        Radio radio = N65;
        radio.amsduBytes = amsduBytes;
        host.Run(radio, {}, -94 + 19.3);
        int64_t attempts = 0;
        for (const Sender::Transmission& one : host.sent)
        {
            attempts += one.packets;
        }
        CHECK(attempts > host.added * 1.02);
        CHECK(host.inOrder);
        CHECK(host.handedUp == host.added);
        CHECK(host.fates[DELIVERED] == host.added);
    }
}
