// Rates and durations, against the tables and formulas of IEEE 802.11-2020 and 802.11ax-2021.
#include "phy/radio.h"

#include <doctest/doctest.h>

using namespace gradwave;

TEST_CASE("a non-HT frame lasts its preamble and whole symbols")
{
    CHECK(DsssModes()[0].PpduNs(14) == 304'000);
    CHECK(DsssModes()[1].PpduNs(14) == 248'000);
    CHECK(DsssModes()[3].PpduNs(1536) == 192'000 + 1'118'000);
    CHECK(OfdmModes<false>()[0].PpduNs(14) == 44'000);
    CHECK(OfdmModes<false>()[4].PpduNs(14) == 28'000);
    CHECK(OfdmModes<true>()[4].PpduNs(14) == 34'000);
    // 57 symbols of 216 bits hold 1,536 bytes beside the 22 service and tail bits, and no more.
    CHECK(OfdmModes<false>()[7].PpduNs(1536) == 248'000);
    CHECK(OfdmModes<false>()[7].PpduNs(1537) == 252'000);
}

TEST_CASE("rates are those of the standard's tables")
{
    const auto mbps = [](Standard standard, double mhz, int64_t guardNs, int mcs, int streams) {
        return Radio{.standard = standard, .widthHz = mhz * 1e6, .guardNs = guardNs}.Mcs(mcs, streams).rateBps / 1e6;
    };
    const double tabled[] = {7.2, 14.4, 21.7, 28.9, 43.3, 57.8, 65.0, 72.2};
    for (int mcs = 0; mcs < 8; ++mcs)
    {
        CHECK(std::abs(mbps(Standard::N, 20, 400, mcs, 1) - tabled[mcs]) < 0.051);
    }
    CHECK(mbps(Standard::N, 40, 800, 7, 2) == 270);
    CHECK(mbps(Standard::AC, 80, 800, 8, 1) == 351);
    CHECK(mbps(Standard::AC, 160, 800, 9, 2) == 1560);
    CHECK(std::abs(mbps(Standard::AX, 20, 800, 11, 1) - 143.4) < 0.051);
    CHECK(std::abs(mbps(Standard::AX, 40, 1600, 10, 1) - 243.8) < 0.051);
    CHECK(std::abs(mbps(Standard::AX, 80, 800, 11, 2) - 1201.0) < 0.051);
    CHECK(std::abs(mbps(Standard::AX, 160, 3200, 0, 1) - 61.3) < 0.051);
}

TEST_CASE("an HT, VHT or HE PPDU has a training field for each stream")
{
    // 12,000 bits and 22 more take 47 symbols of 260 bits.
    CHECK(Radio{.standard = Standard::N}.Mcs(7, 1).PpduNs(1500) == 36'000 + 47 * 4000);
    CHECK(Radio{.standard = Standard::N, .guardNs = 400}.Mcs(7, 1).PpduNs(1500) == 36'000 + 47 * 3600);
    CHECK(Radio{.standard = Standard::N, .bandHz = 2.4e9}.Mcs(7, 3).PpduNs(1500) == 48'000 + 16 * 4000 + 6000);
    // Two encoders have 12 tail bits, so a symbol of 3,120 bits holds 386 bytes.
    const Mode vht = Radio{.standard = Standard::AC, .widthHz = 80e6}.Mcs(9, 2);
    CHECK(vht.PpduNs(386) == 44'000);
    CHECK(vht.PpduNs(387) == 48'000);
    CHECK(Radio{.standard = Standard::AX}.Mcs(11, 2).PpduNs(1500) == 52'000 + 4 * 13'600);
}

TEST_CASE("BytesWithin is the inverse of a PPDU's duration")
{
    for (const Standard standard : {Standard::G, Standard::N, Standard::AC, Standard::AX})
    {
        for (const Mode& mode : Radio{.standard = standard, .bandHz = 2.4e9, .streams = 2}.Modes())
        {
            const int64_t bytes = mode.BytesWithin(5'484'000);
            CHECK(mode.PpduNs(bytes - 1) <= 5'484'000);
            CHECK(mode.PpduNs(bytes + 2) > 5'484'000);
        }
    }
}

TEST_CASE("a response goes at the highest basic rate that is not above the reference rate")
{
    CHECK(DsssModes()[0].Response().rateBps == 1e6);
    CHECK(DsssModes()[3].Response().rateBps == 2e6);
    CHECK(OfdmModes<false>()[3].Response().rateBps == 12e6);
    const Radio radio{.widthHz = 160e6};
    CHECK(radio.Mcs(0, 1).Response().rateBps == 6e6);
    CHECK(radio.Mcs(2, 1).Response().rateBps == 12e6);
    CHECK(radio.Mcs(3, 1).Response().rateBps == 24e6);
}
