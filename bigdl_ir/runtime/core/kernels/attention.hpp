// Attention for one head, a cache-sized block of queries at a time.
// Queries lie across the lanes, so the softmax needs no sum across lanes and keys need no padding.
#pragma once

#include "product.hpp"

namespace bigdl {
namespace {

// Fetches the next head's tokens, a few at a time, while this head keeps the multipliers busy.
struct Prefetcher {
    const AttentionHead* head;
    int64_t at_once, token = 0;

    void each_step() {}
    BIGDL_INLINE void each_tile() {
        const AttentionHead& h = *head;
        for (int64_t end = smaller(token + at_once, h.keys); token < end; ++token) {
            for (int64_t at = 0; at < h.width; at += 16) {
                __builtin_prefetch(h.q + token * h.q_stride + at, 0, 2);
                __builtin_prefetch(h.k + token * h.k_stride + at, 0, 2);
                __builtin_prefetch(h.v + token * h.v_stride + at, 0, 2);
                __builtin_prefetch(h.dst + token * h.dst_stride + at, 0, 2);
            }
        }
    }
};

// Turns scores[keys][V] into exp(score - largest), and gives what to multiply each sum by.
template <int V, class Mask>
BIGDL_INLINE void exponentiate(const AttentionHead& h, Floats* scores, Floats (&factors)[V],
                               Mask mask) {
    Floats top[V], sums[V] = {};
    BIGDL_UNROLL for (int v = 0; v < V; ++v) top[v] = splat(-kInfinity);
    const int64_t keys = h.keys;
    for (int64_t key = 0; key < keys; ++key) {
        BIGDL_UNROLL for (int v = 0; v < V; ++v)
            top[v] = larger(top[v], mask(scores[key * V + v], key, v));
    }
    if (h.empty_is_zero) {
        BIGDL_UNROLL for (int v = 0; v < V; ++v) top[v] = top[v] == -kInfinity ? 0 : top[v];
    }
    for (int64_t key = 0; key < keys; ++key) {
        BIGDL_UNROLL for (int v = 0; v < V; ++v) {
            Floats& score = scores[key * V + v];
            sums[v] += score = power_of_two((score - top[v]) * kLog2E);
        }
    }
    BIGDL_UNROLL for (int v = 0; v < V; ++v) factors[v] = sums[v] == 0 ? 0 : 1 / sums[v];
}

template <int V>
void attend(const AttentionHead& h, const float* keys, const float* values, int64_t first,
            int64_t count, Prefetcher& next) {
    if constexpr (V > 1) {
        if (count <= (V - 1) * kLanes) return attend<V - 1>(h, keys, values, first, count, next);
    }
    constexpr int64_t block = V * kLanes;
    auto* scores = reinterpret_cast<Floats*>(h.scratch);
    Floats* masks = scores + h.keys * V;
    Floats* columns = masks + h.keys * V;  // the block's queries, and later its results
    auto* cells = reinterpret_cast<float*>(columns);

    if (count < block) __builtin_memset(cells, 0, h.width * block * 4);
    transpose(h.q + first * h.q_stride, h.q_stride, cells, block, count, h.width, h.scale);
    multiply<V>({keys, h.keys, h.width, h.width, 1, columns, h.scratch, block}, next);

    Floats factors[V];
    const float* mask = h.mask;
    const int64_t key_stride = h.mask_key_stride;
    if (!mask) {
        exponentiate<V>(h, scores, factors, [](Floats& s, int64_t, int) { return s; });
    } else if (h.mask_query_stride == 0) {
        exponentiate<V>(h, scores, factors,
                        [=](Floats& s, int64_t key, int) { return s += mask[key * key_stride]; });
    } else {
        if (count < block) __builtin_memset(masks, 0, h.keys * block * 4);
        transpose(mask + first * h.mask_query_stride, h.mask_query_stride,
                  reinterpret_cast<float*>(masks), block, count, h.keys, 1);
        exponentiate<V>(h, scores, factors,
                        [=](Floats& s, int64_t key, int v) { return s += masks[key * V + v]; });
    }

    multiply<V>({values, h.value_width, h.keys, 1, h.value_width, scores, cells, block}, next);
    for (int64_t i = 0; i < h.value_width; ++i) {
        BIGDL_UNROLL for (int v = 0; v < V; ++v) columns[i * V + v] *= factors[v];
    }
    transpose(cells, block, h.dst + first * h.dst_stride, h.dst_stride, h.value_width, count, 1);
}

void copy_rows(const float* src, int64_t stride, float* dst, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; ++row)
        each_vector(width, [&](int64_t at, int64_t lanes) BIGDL_LAMBDA {
            store(dst + row * width + at, load(src + row * stride + at, lanes), lanes);
        });
}

void attention(const AttentionHead& h, const AttentionHead& following) {
    Prefetcher next{&following, kTileRows * kBlockVectors * kLanes / (h.queries + 1) + 1};
    // A head's rows lie far apart, in few cache sets; side by side they stay in the first level.
    float* keys = h.scratch + (2 * h.keys + larger(h.width, h.value_width)) * kWidestBlock;
    float* values = keys + h.keys * h.width;
    copy_rows(h.k, h.k_stride, keys, h.keys, h.width);
    copy_rows(h.v, h.v_stride, values, h.keys, h.value_width);
    for (int64_t first = 0; first < h.queries;) {
        int64_t left = h.queries - first, count = kBlockVectors * kLanes;
        // A last block of one vector would leave the multipliers half idle.
        if (kBlockVectors > 2 && left > count && left <= count + kLanes) count -= kLanes;
        attend<kBlockVectors>(h, keys, values, first, smaller(count, left), next);
        first += count;
    }
}

}  // namespace
}  // namespace bigdl
