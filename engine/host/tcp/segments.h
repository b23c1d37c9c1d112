// What the two ends of a TCP connection tell each other. Both count segments, from 0, and never bytes.
//
// The files here follow Linux 6.12, and name its functions. They do no input or output, and read no clock.
#pragma once

#include "draws.h"

#include <array>

namespace gradwave::tcp
{

constexpr int64_t MS = 1'000'000;
constexpr int64_t LONGEST_BATCH_BYTES = 65'536; // Of segmentation and receive offload.

struct Segments
{
    int64_t Count() const
    {
        return end - first;
    }

    bool operator==(const Segments&) const = default;

    int64_t first = 0;
    int64_t end = 0;
};

struct Ack
{
    static constexpr int MOST_BLOCKS = 3; // Beside timestamps.

    // Of the SACK option, with its padding.
    int OptionBytes() const
    {
        const int all = blockCount + (duplicate.Count() > 0);
        return all ? 4 + 8 * all : 0;
    }

    int64_t next = 0;   // The receiver has all before this segment.
    int64_t echoNs = 0; // The timestamp of the segment that it answers.
    Segments duplicate; // It got these twice (D-SACK, RFC 2883).
    int blockCount = 0;
    std::array<Segments, MOST_BLOCKS> blocks; // It has these too (SACK, RFC 2018), the latest first.
};

} // namespace gradwave::tcp
