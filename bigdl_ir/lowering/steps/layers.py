"""Convolutions and linear layers, with what fusion put behind them.

A Linear is a 1x1 convolution over a line of pixels: of oneDNN's three ways to multiply by packed
weights, that measured fastest or level in fp32 and int8, with AVX2 and with AVX-512.
"""

import math
from dataclasses import replace

import numpy as np

from bigdl_ir.ir import ops
from bigdl_ir.ir.ops.windows import Window
from bigdl_ir.ir.types import FLOAT, static
from bigdl_ir.lowering.emitter import UINT8, Emitter, Lowered, Quantized, RoundedRows, lowers
from bigdl_ir.lowering.fusion import Node
from bigdl_ir.lowering.steps.int8 import grid
from bigdl_ir.lowering.steps.layer import INT32, Layer
from bigdl_ir.lowering.steps.movement import pad
from bigdl_ir.lowering.steps.own_layers import (
    is_thin,
    thin,
    winograd,
    winograd_tile,
    with_row_scales,
)
from bigdl_ir.lowering.steps.reductions import matmul
from bigdl_ir.lowering.views import View
from bigdl_ir.program import Function

_POINT = Window((1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1))
#: With fewer outputs, a convolution kernel leaves most of its lanes idle.
_FEW_OUTPUTS = 2
#: One row's product with no more work than this is over before a oneDNN call has begun.
_TINY_FLOPS = 1 << 18


@lowers(ops.Conv)
def lower_conv(e: Emitter, node: Node, op: ops.Conv) -> View | None:
    if len(node.inputs) > 1 or e.result(node).rank > 5:
        return None
    layer = Layer(e, node, op.window(node.element.weights["weight"].shape[2:]), op.groups)
    x = e.values[node.inputs[0]]
    if not (isinstance(x, Quantized) and layer.int8_attributes()):
        x = e.view(*node.inputs)
    pads = [static(pair) for pair in layer.window.pads]
    if any(max(pair) >= span for pair, span in zip(pads, layer.window.spans, strict=True)):
        # The fast kernels do not take a window that lies wholly in the padding.
        layer = replace(layer, window=replace(layer.window, pads=((0, 0),) * len(pads)))
        pads = [(0, 0), (0, 0), *pads]
        if isinstance(x, Quantized):
            x = replace(x, steps=pad(e, x.steps, pads, x.zero_point, layer.order))
        else:
            x = pad(e, x, pads, 0, layer.order)
    if isinstance(x, View) and is_thin(layer, x):
        return thin(layer, x)
    if isinstance(x, View) and (tile := winograd_tile(layer, x)):
        return winograd(layer, x, tile)
    return _direct(layer, x)


@lowers(ops.Linear)
def lower_linear(e: Emitter, node: Node, op: ops.Linear) -> View:
    if len(node.inputs) > 1:
        x, weight, *bias = (e.view(name) for name in node.inputs)
        y = matmul(e, e.rows(x), weight.transposed((1, 0))).flat(*e.dims(node.element.name))
        offset = bias[0] if bias else e.dense_weight(node.element, "bias")
        return e.map("add", y, offset) if offset else y
    layer, value = Layer(e, node, _POINT), e.values[node.inputs[0]]
    if isinstance(value, RoundedRows) and layer.int8_attributes():
        return with_row_scales(layer, value)
    if isinstance(value, Quantized) and layer.int8_attributes():
        return _direct(layer, value)
    alone = math.prod(layer.dims[:-1]) == 1 and layer.flops <= _TINY_FLOPS
    if alone and not node.residual and not e.context.is_quantized:
        return thin(layer, layer.image(e.view(*node.inputs)))
    if layer.dims[-1] <= _FEW_OUTPUTS and not node.residual:
        return _inner_product(layer, e.view(*node.inputs))
    return _direct(layer, e.view(*node.inputs))


def _direct(layer: Layer, x: View | Quantized) -> View:
    e, node = layer.e, layer.node
    residual: Lowered | None = e.values[node.residual] if node.residual else None
    extra, functions, dtype = (
        {"bias": e.dense_weight(node.element, "bias")},
        layer.activations,
        FLOAT,
    )
    if isinstance(x, Quantized):
        extra |= _grid_operands("in", x.scale, x.zero_point)
        extra["weight_scales"] = e.dense_weight(node.element, "scale")
        if node.quantize and (residual is None or isinstance(residual, Quantized)):
            extra |= _grid_operands("out", *grid(node.quantize))
            dtype = UINT8
            if functions == [Function("relu")] and "out_zero_point" not in extra:
                functions = []  # saturating at 0 does the same
    src = x.steps if isinstance(x, Quantized) else x
    src, y = e.dense(src, layer.order), View.fresh(layer.dims, dtype, layer.order)
    if node.residual:
        # oneDNN adds to what its destination holds. The copy goes if nothing else reads it.
        if isinstance(residual, Quantized) and dtype == UINT8:
            functions.insert(0, Function("sum", residual.scale, residual.zero_point))
            e.map("cast", residual.steps, dst=y)
        else:
            functions.insert(0, Function("sum", 1))
            e.map("cast", e.view(node.residual), dst=y)
        e.drafts[-1].is_overwritten = True
    int8 = layer.int8_attributes() if isinstance(x, Quantized) else None
    layer.convolve(src, y, extra, functions, int8)
    return layer.finish(y)


def _grid_operands(side: str, scale: float, zero_point: int) -> dict[str, View | None]:
    operands: dict[str, View | None] = {f"{side}_scale": View.of(np.array([scale], FLOAT))}
    if zero_point:
        operands[f"{side}_zero_point"] = View.of(np.array([zero_point], INT32))
    return operands


def _inner_product(layer: Layer, x: View) -> View:
    e, y, weights = layer.e, View.fresh(layer.dims, FLOAT), layer.weights(int8=False)
    operands = {
        "src": e.rows(x),
        "weights": e.reshape(weights, weights.dims[:2]),
        "bias": e.dense_weight(layer.node.element, "bias"),
        "dst": e.rows(y),
    }
    split = {"src": 0, "dst": 0}
    e.step("inner_product", operands, layer.activations, split=split, flops=layer.flops)
    return layer.finish(y)
