// Steps of our own that work on each vector of the last axis, and attention.
#include <algorithm>

#include "step.hpp"
#include "threads.hpp"

namespace bigdl {
namespace {

const Operand& matrix(const StepData& data, const char* role, Type type, const Dims& dims = {}) {
    const Operand& x = data.operand(role, type, 2);
    require(x.is_dense() && (dims.empty() || x.dims == dims), "a matrix has the wrong shape");
    return x;
}

// A step that calls body(frame, row) for each row of `x`.
template <class Body>
Step for_each_row(const Operand& x, Body body) {
    return own_step([=, rows = x.dims[0], large = x.size() > kParallelWork](const Frame& frame) {
        parallel_for(rows, large, [&](int64_t row, int) { body(frame, row); });
    });
}

const Operand& heads(const StepData& data, const char* role) {
    const Operand& x = data.operand(role, Type::f32, 4);
    require(x.strides[3] == 1 || x.dims[3] == 1, "a head's vectors have gaps");
    return x;
}

}  // namespace

Step make_layer_norm(const StepData& data, const Loader&) {
    const Operand &src = matrix(data, "src", Type::f32),
                  &dst = matrix(data, "dst", Type::f32, src.dims);
    const int64_t n = src.dims[1];
    const Operand *gamma = data.floats("gamma", n), *beta = data.floats("beta", n);
    const float epsilon = data.function().alpha;
    return for_each_row(src, [=, &src, &dst](const Frame& f, int64_t row) {
        kernels().layer_norm(f.at<float>(src) + row * n, f.at<float>(dst) + row * n,
                             f.at<float>(gamma), f.at<float>(beta), n, epsilon);
    });
}

Step make_log_softmax(const StepData& data, const Loader&) {
    const Operand &src = matrix(data, "src", Type::f32),
                  &dst = matrix(data, "dst", Type::f32, src.dims);
    return for_each_row(src, [&src, &dst, n = src.dims[1]](const Frame& f, int64_t row) {
        kernels().log_softmax(f.at<float>(src) + row * n, f.at<float>(dst) + row * n, n);
    });
}

Step make_round_rows(const StepData& data, const Loader&) {
    const Operand &src = matrix(data, "src", Type::f32),
                  &dst = matrix(data, "dst", Type::u8, src.dims),
                  &ranges = matrix(data, "dst_ranges", Type::f32, {src.dims[0], 2});
    const int64_t n = src.dims[1];
    const Operand* gain = data.floats("gain", n);
    return for_each_row(src, [=, &src, &dst, &ranges](const Frame& f, int64_t row) {
        kernels().round_row(f.at<float>(src) + row * n, f.at<float>(gain),
                            f.at<uint8_t>(dst) + row * n, f.at<float>(ranges) + row * 2, n);
    });
}

Step make_rescale(const StepData& data, const Loader&) {
    const Operand &src = matrix(data, "src", Type::s32),
                  &dst = matrix(data, "dst", Type::f32, src.dims),
                  &ranges = matrix(data, "ranges", Type::f32, {src.dims[0], 2});
    const Operand* residual =
        data.has("residual") ? &matrix(data, "residual", Type::f32, src.dims) : nullptr;
    const int64_t n = src.dims[1];
    const Operand *scales = data.floats("weight_scales", n), *sums = data.floats("weight_sums", n),
                  *bias = data.floats("bias", n);
    require(scales && sums && bias, "a step lacks an operand");
    const bool gelu = data.functions.size() == 1 && data.functions[0].name == "gelu";
    const Clamp activation = gelu ? Clamp{} : clamp_of(data.functions);
    return for_each_row(src, [=, &src, &dst, &ranges](const Frame& f, int64_t row) {
        kernels().rescale_row({f.at<int32_t>(src) + row * n, f.at<float>(ranges) + row * 2,
                               f.at<float>(scales), f.at<float>(sums), f.at<float>(bias),
                               residual ? f.at<float>(residual) + row * n : nullptr,
                               f.at<float>(dst) + row * n, n, gelu, activation});
    });
}

Step make_attention(const StepData& data, const Loader& loader) {
    const Operand &q = heads(data, "q"), &k = heads(data, "k"), &v = heads(data, "v"),
                  &dst = heads(data, "dst");
    const Operand* mask = data.has("mask") ? &data.operand("mask", Type::f32, 4) : nullptr;
    const int64_t rows = q.dims[0], count = q.dims[1];
    AttentionHead shape{};
    shape.queries = q.dims[2], shape.width = q.dims[3];
    shape.keys = v.dims[2], shape.value_width = v.dims[3];
    require(k.dims == Dims{rows, count, shape.keys, shape.width} &&
                v.dims == Dims{rows, count, shape.keys, shape.value_width} &&
                dst.dims == Dims{rows, count, shape.queries, shape.value_width},
            "attention's operands do not fit");
    shape.q_stride = q.strides[2], shape.k_stride = k.strides[2];
    shape.v_stride = v.strides[2], shape.dst_stride = dst.strides[2];
    if (mask) {
        shape.mask_query_stride = mask->strides[2], shape.mask_key_stride = mask->strides[3];
        require(mask->dims == Dims{rows, count, shape.queries, shape.keys} &&
                    (mask->strides[2] == 0 || mask->strides[3] == 1 || shape.keys == 1),
                "attention's mask does not fit");
    }
    shape.scale = data.function().alpha;
    shape.empty_is_zero = data.number("empty_is_zero");
    const size_t bytes = whole_lines(
        4 * ((2 * shape.keys + std::max(shape.width, shape.value_width)) * kWidestBlock +
             shape.keys * (shape.width + shape.value_width)));
    auto run = [=, &q, &k, &v, &dst](const Frame& frame) {
        auto head_number = [&](int64_t n, int thread) {
            auto start = [&](const Operand& x) {
                return frame.at<float>(x) + n / count * x.strides[0] + n % count * x.strides[1];
            };
            AttentionHead head = shape;
            head.q = start(q), head.k = start(k), head.v = start(v), head.dst = start(dst);
            head.mask = mask ? start(*mask) : nullptr;
            head.scratch = reinterpret_cast<float*>(frame.scratch + thread * bytes);
            return head;
        };
        parallel_for(rows * count, true, [&](int64_t n, int thread) {
            int64_t next = std::min(n + 1, rows * count - 1);
            kernels().attention(head_number(n, thread), head_number(next, thread));
        });
    };
    return own_step(run, bytes * loader.threads);
}

}  // namespace bigdl
