// Convolution over few channels, where oneDNN's channels-last kernel reaches half the peak,
// or of one pixel, where calling oneDNN takes longer than the work.
#pragma once

#include "product.hpp"

namespace bigdl {
namespace {

template <int Pixels, int V>
void thin_tile(const ThinTile& t) {
    static_assert(kThinPixels % Pixels == 0);
    const Clamp activation = t.activation;
    const int64_t outputs = t.outputs, stride = t.dst_stride;
    for (int64_t first = 0; first < t.pixels; first += Pixels) {
        const auto* weights = reinterpret_cast<const Floats*>(t.weights);
        const float* windows[Pixels];
        Floats sums[Pixels][V];
        BIGDL_UNROLL for (int p = 0; p < Pixels; ++p) {
            windows[p] = t.windows[first + p];
            BIGDL_UNROLL for (int v = 0; v < V; ++v) sums[p][v] = weights[v];
        }
        for (const int64_t *offset = t.offsets, *end = offset + t.depth; offset < end; ++offset) {
            weights += V;
            BIGDL_UNROLL for (int p = 0; p < Pixels; ++p) {
                BIGDL_UNROLL for (int v = 0; v < V; ++v)
                    sums[p][v] += windows[p][*offset] * weights[v];
            }
        }
        float* const dst = t.dst + first * stride;
        const int64_t pixels = t.pixels - first;
        auto write = [&](int64_t count, int64_t width) BIGDL_LAMBDA {
            BIGDL_UNROLL for (int i = 0; i < Pixels * V; ++i) {
                const int64_t p = i / V, at = i % V * kLanes;
                if (p < count && at < width)
                    store(dst + p * stride + at, clamped(sums[p][i % V], activation),
                          smaller<int64_t>(kLanes, width - at));
            }
        };
        // With constant bounds, a whole tile is written without a test.
        if (pixels >= Pixels && outputs >= V * kLanes) write(Pixels, V * kLanes);
        else write(pixels, outputs);
    }
}

void thin(const ThinTile& t) {
    with_vectors(t.block, [&](auto v) {
        t.pixels == 1 ? thin_tile<1, v>(t) : thin_tile<v == kBlockVectors ? 6 : 8, v>(t);
    });
}

}  // namespace
}  // namespace bigdl
