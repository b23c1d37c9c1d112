#include "relay/ip.h"
#include "relay/lag.h"

#include <doctest/doctest.h>

using namespace gradwave;

namespace
{

// From 10.0.0.1 to 10.0.1.1. Its payload's bytes count up from its sequence number.
ip::Bytes
Segment(uint16_t sequence, size_t payloadBytes, uint16_t identifier = 0, uint8_t port = 1)
{
    ip::Bytes packet{0x45, 0, 0, 0, 0, 0, 0, 0, 64, ip::TCP, 0, 0, 10, 0, 0, 1, 10, 0, 1, 1};
    packet.insert(packet.end(), {0, port, 0, 80, 0, 0, 0, 0, 0, 0, 0, 9, 0x50, ip::ACK, 1, 0, 0, 0, 0, 0});
    ip::Write16(packet, ip::IDENTIFIER_AT, identifier);
    ip::Write16(packet, 20 + ip::SEQUENCE_AT + 2, sequence);
    for (size_t at = 0; at < payloadBytes; ++at)
    {
        packet.push_back(static_cast<uint8_t>(sequence + at));
    }
    ip::Seal(packet);
    return packet;
}

} // namespace

TEST_CASE("a sealed header's words sum to all ones")
{
    const ip::Bytes packet = Segment(0, 1000, 0xfffe);
    uint32_t sum = 0;
    for (size_t at = 0; at < 20; at += 2)
    {
        sum += ip::Read(packet, at, 2);
    }
    CHECK(sum % 0xffff == 0);
    CHECK(ip::Read(packet, ip::LENGTH_AT, 2) == 1040);
}

TEST_CASE("fragments fit, and their offsets put the packet together again")
{
    const ip::Bytes packet = Segment(0, 3980);
    const std::vector<ip::Bytes> fragments = ip::Fragments(packet, 1500);
    REQUIRE(fragments.size() == 3);
    ip::Bytes whole(packet.begin(), packet.begin() + 20);
    for (const ip::Bytes& fragment : fragments)
    {
        const uint32_t field = ip::Read(fragment, ip::FRAGMENT_AT, 2);
        CHECK(fragment.size() <= 1500);
        CHECK(8 * (field & ip::FRAGMENT_OFFSET) == whole.size() - 20);
        CHECK(bool(field & ip::MORE_FRAGMENTS) == (&fragment != &fragments.back()));
        whole.insert(whole.end(), fragment.begin() + 20, fragment.end());
    }
    CHECK(whole == packet);
}

TEST_CASE("segments are joined only while they follow each other and are full")
{
    ip::Bytes batch = Segment(0, 100);
    CHECK_FALSE(ip::Join(batch, 100, Segment(200, 100)));
    CHECK_FALSE(ip::Join(batch, 100, Segment(100, 0)));
    CHECK(ip::Join(batch, 100, Segment(100, 100)));
    CHECK(ip::Join(batch, 100, Segment(200, 50)));
    CHECK_FALSE(ip::Join(batch, 100, Segment(250, 50)));
    ip::Seal(batch);
    CHECK(batch == Segment(0, 250));
}

TEST_CASE("each connection's segments go back into their order, also where the identifier wraps")
{
    const std::vector<ip::Bytes> packets{
        Segment(0, 1, 0), Segment(0, 1, 8, 2), {1, 2, 3}, Segment(0, 1, 0xffff), Segment(0, 1, 7, 2), Segment(0, 1, 1)};
    CHECK(ip::SendingOrder(packets) == std::vector<size_t>{3, 0, 5, 4, 1, 2});
}

TEST_CASE("the lag's percentile is over the time in which packets waited")
{
    constexpr int64_t MS = 1'000'000;
    LagMeter meter;
    meter.Add(500 * MS, 500 * MS, false);
    for (int step = 0; step < 980; ++step)
    {
        meter.Add(MS, MS, true);
    }
    meter.Add(15 * MS, 15 * MS, true);
    meter.Add(5 * MS, 30 * MS, true);
    const Lag lag = meter.Read();
    CHECK(lag.furthestNs == 500 * MS);
    CHECK(lag.furthestBusyNs == 30 * MS);
    CHECK(lag.busyNs == 1000 * MS);
    CHECK(lag.lateNs == (13 + 5) * MS);
    CHECK(lag.percentile99Ns == doctest::Approx(15 * MS).epsilon(0.01));
}
