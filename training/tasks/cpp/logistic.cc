// The logistic loss and its gradient in one pass over 8-bit images, stored as their non-empty tiles.
//
// torch reads a dense matrix of floats twice for this, and that reading is nearly all that it costs.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <immintrin.h>

namespace
{

constexpr int TILE_PIXELS = 16;
// Images that are scored before any is added to the gradient, so that their exponentials overlap.
constexpr int GROUP = 16;

__m256
EightPixels(const uint8_t* pixels)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(pixels))));
}

float
Sum(__m256 lanes)
{
    __m128 sum = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

} // namespace

struct Images
{
    const int64_t* starts;   // Image i has the tiles from starts[i] to starts[i + 1].
    const uint16_t* offsets; // Where each tile's weights begin.
    const uint8_t* pixels;
    const float* signs; // The labels, as -1 or +1.
};

struct Score
{
    double loss; // Summed.
    int64_t correct;
};

// Scores the chosen images, and adds their gradients to `gradient` unless that is null.
// A pixel counts as its whole number, 0 to 255.
extern "C" Score
LogisticPass(const Images* images, const int64_t* chosen, int64_t count, const float* weights, float* gradient)
{
    const auto [starts, offsets, pixels, signs] = *images;
    double loss = 0;
    int64_t correct = 0;
    for (int64_t first = 0; first < count; first += GROUP)
    {
        const int size = std::min<int64_t>(GROUP, count - first);
        float margins[GROUP];
        for (int i = 0; i < size; ++i)
        {
            // A worker's images are scattered, so the processor cannot guess which come next.
            const int64_t farAhead = chosen[std::min(first + i + 12, count - 1)];
            const int64_t ahead = starts[chosen[std::min(first + i + 4, count - 1)]];
            __builtin_prefetch(starts + farAhead);
            __builtin_prefetch(signs + farAhead);
            __builtin_prefetch(offsets + ahead);
            for (int line = 0; line < 6; ++line)
            {
                __builtin_prefetch(pixels + TILE_PIXELS * ahead + 64 * line);
            }

            const int64_t image = chosen[first + i];
            __m256 low = {};
            __m256 high = {};
            for (int64_t tile = starts[image]; tile < starts[image + 1]; ++tile)
            {
                const uint8_t* values = pixels + TILE_PIXELS * tile;
                low += EightPixels(values) * _mm256_loadu_ps(weights + offsets[tile]);
                high += EightPixels(values + 8) * _mm256_loadu_ps(weights + offsets[tile] + 8);
            }
            const float output = Sum(low + high);
            margins[i] = signs[image] * output;
            correct += (output > 0) == (signs[image] > 0);
        }

        // log(1 + exp(-m)) = max(-m, 0) + log(1 + exp(-|m|)), and a group's logarithms are taken as one.
        float slopes[GROUP];
        double product = 1;
        for (int i = 0; i < size; ++i)
        {
            const float small = std::exp(-std::min(std::abs(margins[i]), 60.0F)); // Clear of slow denormals.
            product *= 1.0 + small;
            loss += std::max(-margins[i], 0.0F);
            slopes[i] = -signs[chosen[first + i]] * (margins[i] > 0 ? small : 1) / (1 + small);
        }
        loss += std::log(product);

        for (int i = 0; gradient && i < size; ++i)
        {
            const int64_t image = chosen[first + i];
            const int64_t end = starts[image + 1];
            const __m256 slope = _mm256_set1_ps(slopes[i]);
            for (int64_t tile = starts[image]; tile < end; ++tile)
            {
                const uint8_t* values = pixels + TILE_PIXELS * tile;
                float* sums = gradient + offsets[tile];
                _mm256_storeu_ps(sums, _mm256_loadu_ps(sums) + slope * EightPixels(values));
                _mm256_storeu_ps(sums + 8, _mm256_loadu_ps(sums + 8) + slope * EightPixels(values + 8));
            }
        }
    }
    return {loss, correct};
}
