// 3x3 convolution as F(m x m, 3x3): our transforms around one batched oneDNN product,
// a cache-sized block of tiles at a time.
#include <algorithm>

#include "onednn.hpp"
#include "threads.hpp"

namespace bigdl {
namespace {

// G g G^T of weights[out][in][3][3], as [plane][out][in].
void transform_weights(const float* weights, int64_t filters, int64_t m, float* planes) {
    constexpr double a = kWinogradA, b = kWinogradB;
    constexpr double over_a = 1 / (2 * a * a * (a * a - b * b));
    constexpr double over_b = 1 / (2 * b * b * (b * b - a * a));
    constexpr double small[6][3] = {{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}};
    constexpr double large[6][3] = {{1 / (a * a * b * b), 0, 0},
                                    {over_a, over_a * a, over_a * a * a},
                                    {over_a, -over_a * a, over_a * a * a},
                                    {over_b, over_b * b, over_b * b * b},
                                    {over_b, -over_b * b, over_b * b * b},
                                    {0, 0, 1}};
    const auto& g = m == 2 ? small : large;
    constexpr int64_t kChunk = 128;
    for (int64_t first = 0; first < filters; first += kChunk) {
        const int64_t count = std::min(kChunk, filters - first);
        const float* w = weights + first * 9;
        for (int y = 0; y < m + 2; ++y) {
            double row[3][kChunk];
            for (int64_t i = 0; i < count; ++i)
                for (int x = 0; x < 3; ++x)
                    row[x][i] = g[y][0] * w[i * 9 + x] + g[y][1] * w[i * 9 + 3 + x] +
                                g[y][2] * w[i * 9 + 6 + x];
            for (int x = 0; x < m + 2; ++x) {
                float* plane = planes + (y * (m + 2) + x) * filters + first;
                for (int64_t i = 0; i < count; ++i)
                    plane[i] = g[x][0] * row[0][i] + g[x][1] * row[1][i] + g[x][2] * row[2][i];
            }
        }
    }
}

class Winograd {
public:
    Winograd(const StepData& data, const Loader& loader)
        : src_(image(data, "src")),
          dst_(image(data, "dst")),
          weights_(data.operand("weights", Type::f32, 4)),
          residual_(data.has("residual") ? &image(data, "residual") : nullptr),
          bias_(data.floats("bias", dst_.dims[1])),
          activation_(clamp_of(data.functions)),
          m_(data.number("tile")),
          pads_(data.list("pads_before", 2)) {
        require((m_ == 2 || m_ == 4) && src_.dims[0] == dst_.dims[0] && weights_.is_dense() &&
                    weights_.dims == Dims{dst_.dims[1], src_.dims[1], 3, 3} &&
                    (!residual_ || residual_->dims == dst_.dims) && data.number("block") > 0,
                "a Winograd step's operands do not fit");
        planes_ = (m_ + 2) * (m_ + 2);
        down_ = (dst_.dims[2] + m_ - 1) / m_;
        across_ = (dst_.dims[3] + m_ - 1) / m_;
        tiles_ = dst_.dims[0] * down_ * across_;
        const int64_t blocks = (tiles_ + data.number("block") - 1) / data.number("block");
        block_ = (tiles_ + blocks - 1) / blocks;
        sums_offset_ = whole_lines(planes_ * block_ * src_.dims[1] * 4);
        own_bytes_ = sums_offset_ + whole_lines(planes_ * block_ * dst_.dims[1] * 4);
        whole_ = product(block_, loader);
        if (tiles_ % block_) tail_ = product(tiles_ % block_, loader);
    }

    Step step() const {
        size_t scratch = std::max(whole_.scratch_bytes, tail_.scratch_bytes);
        std::string name = "winograd" + std::to_string(m_) + ":" + kernels().isa + "+";
        return {*this, name + whole_.implementation, own_bytes_ + scratch};
    }

    void operator()(const Frame& frame) const {
        char* parts[] = {frame.scratch, frame.scratch + sums_offset_};
        Frame inner = frame;
        inner.spaces[int(Space::arena)] = parts;
        inner.scratch += own_bytes_;
        for (int64_t first = 0; first < tiles_; first += block_) {
            const int64_t count = std::min(block_, tiles_ - first);
            parallel_for(count, true, [&](int64_t i, int) {
                WinogradTile tile = planes_of(parts[0], i, count, src_.dims[1]);
                locate(frame, src_, first + i, m_ + 2, pads_[0], pads_[1], tile.pixels);
                kernels().winograd_input[m_ / 4](tile);
            });
            (count == block_ ? whole_ : tail_).run(inner);
            parallel_for(count, true, [&](int64_t i, int) {
                WinogradTile tile = planes_of(parts[1], i, count, dst_.dims[1]);
                locate(frame, dst_, first + i, m_, 0, 0, tile.pixels);
                if (residual_) locate(frame, *residual_, first + i, m_, 0, 0, tile.residuals);
                tile.bias = frame.at<float>(bias_);
                tile.activation = activation_;
                kernels().winograd_output[m_ / 4](tile);
            });
        }
    }

private:
    static const Operand& image(const StepData& data, const char* role) {
        const Operand& x = data.operand(role, Type::f32, 4);
        require(x.strides[1] == 1 || x.dims[1] == 1, "an image is not channels-last");
        return x;
    }

    static WinogradTile planes_of(char* start, int64_t tile, int64_t tiles, int64_t channels) {
        return {{}, {}, reinterpret_cast<float*>(start) + tile * channels, tiles * channels,
                channels, nullptr, {}};
    }

    // Points `pixels` at a tile's side x side square of `x`, leaving null those outside it.
    template <class Pointer>
    void locate(const Frame& frame, const Operand& x, int64_t tile, int64_t side, int64_t pad_top,
                int64_t pad_left, Pointer* pixels) const {
        float* start = frame.at<float>(x) + tile / (down_ * across_) * x.strides[0];
        const int64_t top = tile / across_ % down_ * m_ - pad_top;
        const int64_t left = tile % across_ * m_ - pad_left;
        const int64_t bottom = std::min(top + side, x.dims[2]);
        const int64_t right = std::min(left + side, x.dims[3]);
        for (int64_t y = std::max<int64_t>(top, 0); y < bottom; ++y)
            for (int64_t w = std::max<int64_t>(left, 0); w < right; ++w)
                pixels[(y - top) * side + w - left] = start + y * x.strides[2] + w * x.strides[3];
    }

    Step product(int64_t tiles, const Loader& loader) const {
        // The product sees the two halves of our scratch memory as arenas 0 and 1.
        static const Operand inputs{Space::arena, 0, 0, 0, Type::f32, 4, {}, {}};
        static const Operand sums{Space::arena, 1, 0, 0, Type::f32, 4, {}, {}};
        const int64_t in = src_.dims[1], out = dst_.dims[1];
        dnnl::matmul::primitive_desc pd(cpu(), {{planes_, tiles, in}, DataType::f32, Tag::abc},
                                        {{planes_, in, out}, DataType::f32, Tag::any},
                                        {{planes_, tiles, out}, DataType::f32, Tag::abc},
                                        base_attributes());
        const char* packed = loader.store.packed(
            loader.key(weights_) + "/winograd", pd.weights_desc(), [&](char* dst) {
                Pages plain(planes_ * in * out * 4);
                transform_weights(reinterpret_cast<float*>(loader.constant(weights_)), in * out, m_,
                                  reinterpret_cast<float*>(plain.data()));
                reorder({{planes_, in, out}, DataType::f32, Tag::acb}, plain.data(),
                        pd.weights_desc(), dst);
            });
        return Call(pd).bind(DNNL_ARG_SRC, inputs).bind(DNNL_ARG_WEIGHTS, packed)
            .bind(DNNL_ARG_DST, sums).step();
    }

    const Operand &src_, &dst_, &weights_, *residual_, *bias_;
    Clamp activation_;
    int64_t m_;
    Dims pads_;
    int64_t planes_, down_, across_, tiles_, block_;
    size_t sums_offset_, own_bytes_;
    Step whole_, tail_;
};

}  // namespace

Step make_winograd(const StepData& data, const Loader& loader) {
    return Winograd(data, loader).step();
}

}  // namespace bigdl
