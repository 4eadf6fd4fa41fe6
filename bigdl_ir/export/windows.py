"""Convolution, pooling and resampling."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.export.handlers import handler
from bigdl_ir.export.layers import real_weight
from bigdl_ir.export.movement import padded
from bigdl_ir.export.writer import Tensor, Writer
from bigdl_ir.ir import Array, Dim, Shape, Value, ops
from bigdl_ir.ir.dims import product, symbols_of
from bigdl_ir.ir.ops.windows import Pads, Window
from bigdl_ir.ir.types import FLOAT, static


def _shape(weight: Value | Array) -> Shape:
    return weight.type.shape if isinstance(weight, Value) else weight.shape


def _is_fixed(pads: Pads) -> bool:
    return not symbols_of(size for pair in pads for size in pair)


def _pool_can_pad(window: Window) -> bool:
    sides = zip(window.pads, window.kernel, strict=True)
    return _is_fixed(window.pads) and all(max(static(pair)) < size for pair, size in sides)


def _attributes(window: Window) -> dict[str, Any]:
    befores, afters = zip(*window.pads, strict=True)
    dilations = window.dilations if max(window.dilations) > 1 else None
    return {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "pads": befores + afters,
        "dilations": dilations,
    }


def _unpadded(window: Window) -> Window:
    return replace(window, pads=((0, 0),) * len(window.kernel))


def _pad_space(w: Writer, x: Tensor, pads: Pads, value: Tensor) -> Tensor:
    return padded(w, x, [(0, 0), (0, 0), *pads], value) if set(pads) - {(0, 0)} else x


@handler(ops.Conv)
def conv(
    w: Writer,
    op: ops.Conv,
    x: Tensor,
    weight: Value | Array,
    bias: Tensor = None,
    *,
    scale: Array | None = None,
) -> Tensor:
    window = op.window(_shape(weight)[2:])
    if not _is_fixed(window.pads):
        x, window = _pad_space(w, x, window.pads, 0.0), _unpadded(window)
    kernel = real_weight(w, weight, scale)
    return w.node("Conv", x, kernel, bias, group=op.groups, **_attributes(window))


@handler(ops.ConvInteger)
def integer_conv(
    w: Writer, op: ops.ConvInteger, x: Tensor, weight: Value, x_zero: Value, weight_zero: Value
) -> Tensor:
    window = op.window(weight.type.shape[2:])
    if not _is_fixed(window.pads):
        x, window = _pad_space(w, x, window.pads, x_zero), _unpadded(window)
    attributes = {"group": op.groups, **_attributes(window)}
    if weight_zero.type.rank == 0:
        return w.node("ConvInteger", x, weight, x_zero, weight_zero, **attributes)
    # ONNX Runtime takes no zero point for each channel, but the convolution is linear in it.
    zeros = w.node("Expand", weight_zero, w.sizes(weight.type.shape))
    parts = (w.node("ConvInteger", x, kernel, x_zero, **attributes) for kernel in (weight, zeros))
    return w.node("Sub", *parts)


@handler(ops.ConvTranspose)
def conv_transpose(
    w: Writer, op: ops.ConvTranspose, x: Value, weight: Value | Array, bias: Tensor = None
) -> Tensor:
    window = op.window(_shape(weight)[2:])
    extra = op.output_pads or (0,) * len(window.kernel)
    transposed = partial(w.node, "ConvTranspose", x, weight, group=op.groups)
    if _is_fixed(window.pads) and all(n < s for n, s in zip(extra, window.strides, strict=True)):
        return transposed(bias, output_padding=extra, **_attributes(window))
    crops = tuple((-p, more - q) for (p, q), more in zip(window.pads, extra, strict=True))
    y = _pad_space(w, transposed(**_attributes(_unpadded(window))), crops, 0.0)
    return y if bias is None else w.node("Add", y, w.reshape(bias, (-1, *[1] * len(extra))))


@handler(ops.MaxPool)
def max_pool(w: Writer, op: ops.MaxPool, x: Value) -> Tensor:
    window, source = op.window(op.kernel), w.cast(x, FLOAT)
    if x.type.dtype != FLOAT and x.type.dtype.itemsize > 2:
        raise UnsupportedError(f"ONNX does not pool {x.type.dtype}")
    if not _pool_can_pad(window):
        source, window = _pad_space(w, source, window.pads, -math.inf), _unpadded(window)
    y = w.node("MaxPool", source, **_attributes(window))
    return y if x.type.dtype == FLOAT else w.cast(y, x.type.dtype)


@handler(ops.AvgPool)
def average_pool(w: Writer, op: ops.AvgPool, x: Value) -> Tensor:
    window, whole = op.window(op.kernel), op.padded_window()
    all_alike = not op.count_pads or window == whole
    if all_alike and _pool_can_pad(whole) and (w.opset >= 19 or max(whole.dilations) == 1):
        return w.node("AveragePool", x, count_include_pad=int(op.count_pads), **_attributes(whole))

    def sums(image: Tensor, channels: int) -> str:
        ones = np.ones((channels, 1, *op.kernel), FLOAT)
        return w.node("Conv", image, ones, group=channels, **_attributes(_unpadded(window)))

    counted: Tensor = w.node("Expand", 1.0, w.sizes((1, 1, *x.type.shape[2:])))
    counted = _pad_space(w, counted, window.pads, float(op.count_pads))
    counted = _pad_space(w, counted, tuple((0, more) for more in op.overhang), 0.0)
    totals = sums(_pad_space(w, x, whole.pads, 0.0), *static(x.type.shape[1:2]))
    return w.node("Div", totals, sums(counted, 1))


@handler(ops.Resize)
def resize(w: Writer, op: ops.Resize, x: Value) -> Tensor:
    size = x.type.shape[op.axis]
    if (op.mode, op.coordinates, op.rounding) == ("nearest", "tf_half_pixel_for_nn", "floor"):
        op = replace(op, coordinates="half_pixel", rounding="round_prefer_ceil")  # the same places
    newer = op.antialias or op.coordinates == "half_pixel_symmetric"
    standard = op.coordinates != "tf_half_pixel_for_nn" and (w.opset >= 19 or not newer)
    if isinstance(size, Dim) or isinstance(op.size, Dim):
        if not standard:
            raise UnsupportedError("at this opset, it needs an input of a fixed size")
    elif not standard or op.scale or (op.mode == "nearest" and op.size % size):
        return _weighted_taps(w, op, x, size)  # runtimes would round these each in their own way
    # ONNX Runtime resamples only the last two of four axes.
    is_image = x.type.rank == 4 and op.axis >= 2
    shape, axis = x.type.shape, op.axis
    if not is_image:
        shape, axis = (product(shape[:axis]), 1, size, product(shape[axis + 1 :])), 2
    scales = np.where(np.arange(4) == axis, op.scale, 1).astype(FLOAT)
    y = w.node(
        "Resize",
        x if is_image else w.reshape(x, shape),
        None,
        scales if op.scale else None,
        None if op.scale else w.sizes((*shape[:axis], op.size, *shape[axis + 1 :])),
        mode=op.mode,
        coordinate_transformation_mode=op.coordinates,
        nearest_mode=op.rounding,
        cubic_coeff_a=float(op.cubic_coefficient),
        exclude_outside=int(op.exclude_outside and op.mode == "cubic"),
        antialias=int(op.antialias) or None,
    )
    return y if is_image else w.reshape(y, w.result.shape)


def _weighted_taps(w: Writer, op: ops.Resize, x: Value, size: int) -> Tensor:
    indices, weights = op.taps(size)
    taps = [w.node("Gather", x, places, axis=op.axis) for places in indices]
    if op.mode == "nearest":
        return taps[0]
    weights = weights.reshape(*weights.shape, *[1] * (x.type.rank - 1 - op.axis))
    return reduce(partial(w.node, "Add"), map(partial(w.node, "Mul"), taps, weights))
