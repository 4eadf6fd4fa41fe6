// F(M x M, 3x3): the input and output transforms, across channels, and the product between them.
#pragma once

#include "product.hpp"

namespace bigdl {
namespace {

constexpr float kA = kWinogradA, kB = kWinogradB;

// x becomes B^T x. The planes are in the order 0, a, -a, b, -b, infinity.
template <int M>
BIGDL_INLINE void transform_input(Floats (&x)[M + 2]) {
    if constexpr (M == 2) {
        Floats first = x[0] - x[2], plus = x[1] + x[2], minus = x[2] - x[1], last = x[3] - x[1];
        x[0] = first, x[1] = plus, x[2] = minus, x[3] = last;
    } else {
        constexpr float aa = kA * kA, bb = kB * kB;
        Floats even_a = x[4] - bb * x[2], odd_a = x[3] - bb * x[1];
        Floats even_b = x[4] - aa * x[2], odd_b = x[3] - aa * x[1];
        x[0] = aa * bb * x[0] + (even_a - aa * x[2]);
        x[5] = aa * bb * x[1] + (x[5] - (aa + bb) * x[3]);
        x[1] = even_a + kA * odd_a, x[2] = even_a - kA * odd_a;
        x[3] = even_b + kB * odd_b, x[4] = even_b - kB * odd_b;
    }
}

// The first M of x become A^T x.
template <int M>
BIGDL_INLINE void transform_output(Floats (&x)[M + 2]) {
    if constexpr (M == 2) {
        x[0] += x[1] + x[2];
        x[1] += x[3] - x[2];
    } else {
        Floats even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4], odd_b = x[3] - x[4];
        x[0] += even_a + even_b;
        x[1] = kA * odd_a + kB * odd_b;
        x[2] = kA * kA * even_a + kB * kB * even_b;
        x[3] = kA * kA * kA * odd_a + (kB * kB * kB * odd_b + x[5]);
    }
}

template <int M>
void winograd_input(const WinogradTile& tile) {
    constexpr int N = M + 2;
    float* const planes = tile.planes;
    const int64_t stride = tile.plane_stride;
    each_vector(tile.channels, [&](int64_t c, int64_t lanes) BIGDL_LAMBDA {
        Floats rows[N][N], column[N];
        BIGDL_UNROLL for (int y = 0; y < N; ++y) {
            BIGDL_UNROLL for (int x = 0; x < N; ++x) {
                const float* pixel = tile.pixels[y * N + x];
                rows[y][x] = pixel ? load(pixel + c, lanes) : Floats{};
                __builtin_prefetch(planes + (y * N + x) * stride + c + kLanes);
            }
            transform_input<M>(rows[y]);
        }
        BIGDL_UNROLL for (int x = 0; x < N; ++x) {
            BIGDL_UNROLL for (int y = 0; y < N; ++y) column[y] = rows[y][x];
            transform_input<M>(column);
            BIGDL_UNROLL for (int y = 0; y < N; ++y)
                store(planes + (y * N + x) * stride + c, column[y], lanes);
        }
    });
}

template <int M>
void winograd_output(const WinogradTile& tile) {
    constexpr int N = M + 2;
    const float* const planes = tile.planes;
    const int64_t stride = tile.plane_stride;
    const Clamp activation = tile.activation;
    each_vector(tile.channels, [&](int64_t c, int64_t lanes) BIGDL_LAMBDA {
        Floats rows[N][N], column[N];
        const Floats bias = tile.bias ? load(tile.bias + c, lanes) : Floats{};
        BIGDL_UNROLL for (int y = 0; y < N; ++y) {
            BIGDL_UNROLL for (int x = 0; x < N; ++x)
                rows[y][x] = load(planes + (y * N + x) * stride + c, lanes);
            transform_output<M>(rows[y]);
        }
        BIGDL_UNROLL for (int x = 0; x < M; ++x) {
            BIGDL_UNROLL for (int y = 0; y < N; ++y) column[y] = rows[y][x];
            transform_output<M>(column);
            BIGDL_UNROLL for (int y = 0; y < M; ++y) {
                float* pixel = tile.pixels[y * M + x];
                if (!pixel) continue;
                __builtin_prefetch(pixel + c + kLanes);
                Floats sum = column[y] + bias;
                if (const float* residual = tile.residuals[y * M + x])
                    sum += load(residual + c, lanes);
                store(pixel + c, clamped(sum, activation), lanes);
            }
        }
    });
}

// Each weight is used only a few dozen times, so a product that does not fetch the next block of
// weights and the next plane of tiles while it works spends a quarter of its time waiting.
struct Streams {
    const char *weights, *tiles;
    int64_t weight_step, tile_step;

    void each_tile() {}
    BIGDL_INLINE void each_step() {
        __builtin_prefetch(weights += weight_step, 0, 2);
        __builtin_prefetch(tiles += tile_step, 0, 2);
    }
};

void winograd_product(const WinogradPlane& plane) {
    with_vectors(plane.block, [plane](auto v) {
        const auto [src, weights, dst, rows, depth, outputs, block] = plane;
        Product p{src, rows, depth, depth, 1, nullptr, nullptr, outputs};
        const int64_t tiles = p.tiles(), steps = tiles * outputs / block;
        Streams ahead{nullptr, reinterpret_cast<const char*>(src + rows * depth),
                      smaller<int64_t>(64, (block * 4 + tiles - 1) / tiles),
                      (rows * 4 + steps - 1) / steps};
        for (int64_t out = 0; out < outputs; out += block) {
            p.b = reinterpret_cast<const Floats*>(weights + out * depth);
            p.c = dst + out;
            ahead.weights = reinterpret_cast<const char*>(weights + (out + block) * depth);
            multiply<v>(p, ahead);
        }
    });
}

}  // namespace
}  // namespace bigdl
