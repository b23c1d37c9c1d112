// Records whose fields Python reaches by name.
#pragma once

#include <tuple>

// It ends a struct, and lists its fields. The bindings follow from it, in snake case: `rateBps` is `rate_bps`.
// A field that the list leaves out does not compile.
#define GRADWAVE_RECORD(Type, ...)                                                                                     \
    static constexpr const char* RECORD_NAME = #Type;                                                                  \
    static constexpr const char* FIELD_NAMES = #__VA_ARGS__;                                                           \
    auto Fields()                                                                                                      \
    {                                                                                                                  \
        {                                                                                                              \
            [[maybe_unused]] auto& [__VA_ARGS__] = *this;                                                              \
        }                                                                                                              \
        return std::tie(__VA_ARGS__);                                                                                  \
    }
