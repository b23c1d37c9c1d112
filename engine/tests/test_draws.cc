#include "draws.h"

#include <doctest/doctest.h>

#include <array>

using namespace gradwave;

TEST_CASE("an integer is drawn evenly from 0 to the highest, inclusive")
{
    Draws draws(1, 0);
    std::array<int, 16> counts{};
    for (int draw = 0; draw < 160'000; ++draw)
    {
        ++counts.at(draws.Integer(15));
    }
    for (const int count : counts)
    {
        CHECK(count == doctest::Approx(10'000).epsilon(0.04)); // Four standard deviations.
    }
}

TEST_CASE("a gamma variate's mean and variance are its shape")
{
    constexpr int DRAWS = 100'000;
    for (const double shape : {0.5, 1.0, 3.0})
    {
        Draws draws(1, 0);
        double sum = 0;
        double squares = 0;
        for (int draw = 0; draw < DRAWS; ++draw)
        {
            const double value = draws.Gamma(shape);
            sum += value;
            squares += (value - shape) * (value - shape);
        }
        CHECK(sum / DRAWS / shape == doctest::Approx(1).epsilon(0.01));
        CHECK(squares / DRAWS / shape == doctest::Approx(1).epsilon(0.03));
    }
}
