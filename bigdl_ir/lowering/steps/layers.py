"""Convolutions and linear layers, with what fusion put behind them.

A Linear is a 1x1 convolution over a line of pixels: of oneDNN's three ways to multiply by packed
weights, that measured fastest or level in fp32 and int8, with AVX2 and with AVX-512.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bigdl_ir.ir import ops
from bigdl_ir.ir.ops.products import real_weight
from bigdl_ir.ir.ops.windows import Window
from bigdl_ir.ir.types import FLOAT, static
from bigdl_ir.lowering import costs
from bigdl_ir.lowering.emitter import UINT8, Emitter, Lowered, Quantized, RoundedRows, lowers
from bigdl_ir.lowering.fusion import Node, onednn_activation
from bigdl_ir.lowering.steps.elementwise import activate
from bigdl_ir.lowering.steps.int8 import grid, has_bounded_pairs
from bigdl_ir.lowering.steps.movement import pad
from bigdl_ir.lowering.steps.pooling import window_attributes
from bigdl_ir.lowering.steps.reductions import matmul
from bigdl_ir.lowering.views import View, channels_last
from bigdl_ir.program import Function

_INT32 = np.dtype(np.int32)
_POINT = Window((1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1))
#: What our own kernels apply to their results.
_CLAMPS = (ops.Relu, ops.LeakyRelu, ops.Clip)
#: With fewer outputs, a convolution kernel leaves most of its lanes idle.
_FEW_OUTPUTS = 2
#: Up to this many input channels, as in an image, our own kernel is the faster.
_FEW_CHANNELS = 4
#: One row's product with no more work than this is over before a oneDNN call has begun.
_TINY_FLOPS = 1 << 18


@dataclass(frozen=True)
class Layer:
    """A node as a convolution."""

    e: Emitter
    node: Node
    window: Window
    groups: int = 1

    @property
    def is_linear(self) -> bool:
        return isinstance(self.node.element.op, ops.Linear)

    @property
    def dims(self) -> tuple[int, ...]:
        return self.e.dims(self.node.element.name)

    @property
    def order(self) -> tuple[int, ...]:
        """The layout of its input and of its result."""
        return tuple(range(len(self.dims))) if self.is_linear else channels_last(len(self.dims))

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.dims) * math.prod(self.node.element.weights["weight"].shape[1:])

    def image(self, x: View) -> View:
        if not self.is_linear:
            return self.e.dense(x, self.order)
        return self.e.rows(x).flat(1, 1, x.size // x.dims[-1], x.dims[-1]).transposed((0, 3, 1, 2))

    def weights(self, int8: bool) -> View:
        element = self.node.element
        if "scale" in element.weights and not int8:
            weight, scale = element.weights["weight"], element.weights["scale"]
            view: View = self.e.weight(element, "real", lambda: real_weight(weight, scale))
        else:
            view = self.e.weight(element, "weight")
        if not view.is_dense(view.order):
            view = self.e.weight(element, f"dense{int8:d}", lambda: np.array(view.array()))
        groups = (self.groups,) if self.groups > 1 else ()
        n_out, n_in = view.dims[:2]
        return self.e.reshape(view, (*groups, n_out // self.groups, n_in, *self.window.kernel))

    def int8_attributes(self) -> dict[str, bool] | None:
        """The attributes with which its weights run in int8, or None if they cannot."""
        element = self.node.element
        if "scale" not in element.weights:
            return None
        weight = element.weights["weight"]
        per_group = (len(weight) // self.groups, weight.shape[1])
        if self.groups > 1 and per_group != (1, 1) and any(n % 4 for n in per_group):
            return None  # oneDNN has only its slow reference kernel for these
        if 255 * 128 * math.prod(weight.shape[1:]) >= 2**31:
            return None  # the sum could overflow
        bounded = self.e.once(element, "bounded", lambda _: has_bounded_pairs(weight))
        return {"full_range": not bounded} if bounded or self.e.context.full_int8_range() else None

    def convolve(
        self,
        x: View,
        y: View,
        extra: dict[str, View | None],
        functions: list[Function],
        int8: dict[str, bool] | None = None,
    ) -> None:
        operands = {"src": self.image(x), "weights": self.weights(bool(int8)), "dst": self.image(y)}
        axis = 3 if self.is_linear else 0
        self.e.step(
            "convolution",
            operands | extra,
            functions,
            split={"src": axis, "dst": axis},
            flops=self.flops,
            **window_attributes(self.window),
            **(int8 or {}),
        ).shape = self.dims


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
    if isinstance(x, View) and _is_thin(layer, x):
        return _thin(layer, x)
    if isinstance(x, View) and (tile := _winograd_tile(layer, x)):
        return _winograd(layer, x, tile)
    return _direct(layer, x)


@lowers(ops.Linear)
def lower_linear(e: Emitter, node: Node, op: ops.Linear) -> View:
    if len(node.inputs) > 1:
        x, weight, *bias = (e.view(name) for name in node.inputs)
        y = matmul(e, e.rows(x), weight.transposed((1, 0))).flat(*e.dims(node.element.name))
        offset = bias[0] if bias else e.vector(node.element, "bias")
        return e.map("add", y, offset) if offset else y
    layer, value = Layer(e, node, _POINT), e.values[node.inputs[0]]
    if isinstance(value, RoundedRows) and layer.int8_attributes():
        return _with_row_scales(layer, value)
    if isinstance(value, Quantized) and layer.int8_attributes():
        return _direct(layer, value)
    alone = math.prod(layer.dims[:-1]) == 1 and layer.flops <= _TINY_FLOPS
    if alone and not node.residual and not e.context.is_quantized:
        return _thin(layer, layer.image(e.view(*node.inputs)))
    if layer.dims[-1] <= _FEW_OUTPUTS and not node.residual:
        return _inner_product(layer, e.view(*node.inputs))
    return _direct(layer, e.view(*node.inputs))


def _post_ops(node: Node) -> list[Function]:
    function = node.activation and onednn_activation(node.activation)
    return [function] if function else []


def _finish(layer: Layer, y: View, activated: bool = True) -> View:
    """Applies what the layer's own step has not."""
    e, node = layer.e, layer.node
    if node.activation and not activated:
        y = activate(e, node.activation, y)
    if node.quantize and y.dtype == FLOAT:
        y = e.map(Function("quantize", *grid(node.quantize)), y, dtype=UINT8)
    return y


def _direct(layer: Layer, x: View | Quantized) -> View:
    e, node = layer.e, layer.node
    residual: Lowered | None = e.values[node.residual] if node.residual else None
    extra, functions, dtype = {"bias": e.vector(node.element, "bias")}, _post_ops(node), FLOAT
    if isinstance(x, Quantized):
        extra |= _grid_operands("in", x.scale, x.zero_point)
        extra["weight_scales"] = e.vector(node.element, "scale")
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
    return _finish(layer, y)


def _grid_operands(side: str, scale: float, zero_point: int) -> dict[str, View | None]:
    operands: dict[str, View | None] = {f"{side}_scale": View.of(np.array([scale], FLOAT))}
    if zero_point:
        operands[f"{side}_zero_point"] = View.of(np.array([zero_point], _INT32))
    return operands


def _with_row_scales(layer: Layer, x: RoundedRows) -> View:
    """oneDNN takes no scale for each row, so it gives the integer sums and we scale them."""
    e, node, element = layer.e, layer.node, layer.node.element
    sums, y = View.fresh(layer.dims, _INT32), View.fresh(layer.dims, FLOAT)
    residual = e.rows(e.view(node.residual)) if node.residual else None
    layer.convolve(x.steps, sums, {}, [], layer.int8_attributes())
    weight = element.weights["weight"]
    rows = {"src": e.rows(sums), "ranges": x.ranges, "residual": residual, "dst": e.rows(y)}
    columns = {
        "weight_scales": e.vector(element, "scale"),
        "weight_sums": e.weight(element, "sums", lambda: weight.sum(1, _INT32).astype(FLOAT)),
        "bias": e.vector(element, "bias") or View.of(np.zeros(len(weight), FLOAT)),
    }
    activated = isinstance(node.activation, _CLAMPS) or node.activation == ops.Gelu()
    functions = _post_ops(node) if activated else []
    e.step("rescale", rows | columns, functions, split=dict.fromkeys(rows, 0)).shape = y.dims
    return _finish(layer, y, activated)


def _inner_product(layer: Layer, x: View) -> View:
    e, y, weights = layer.e, View.fresh(layer.dims, FLOAT), layer.weights(int8=False)
    operands = {
        "src": e.rows(x),
        "weights": e.reshape(weights, weights.dims[:2]),
        "bias": e.vector(layer.node.element, "bias"),
        "dst": e.rows(y),
    }
    split = {"src": 0, "dst": 0}
    e.step("inner_product", operands, _post_ops(layer.node), split=split, flops=layer.flops)
    return _finish(layer, y)


def _is_thin(layer: Layer, x: View) -> bool:
    window = layer.window
    plain = x.rank == 4 and layer.groups == 1 and window.dilations == (1, 1)
    return plain and x.dims[1] <= _FEW_CHANNELS and not layer.node.residual


def _thin(layer: Layer, x: View) -> View:
    e, node, y = layer.e, layer.node, View.fresh(layer.dims, FLOAT, layer.order)
    pads = [static(pair) for pair in layer.window.pads]
    if np.any(pads):
        x = pad(e, x, [(0, 0), (0, 0), *pads], 0)
    images = {"src": x, "dst": layer.image(y)}
    activated = isinstance(node.activation, _CLAMPS)
    e.step(
        "thin",
        {**images, "weights": layer.weights(int8=False), "bias": e.vector(node.element, "bias")},
        _post_ops(node) if activated else [],
        split=dict.fromkeys(images, 0),
        flops=layer.flops,
        strides=layer.window.strides,
    ).shape = y.dims
    return _finish(layer, y, activated)


def _winograd_tile(layer: Layer, x: View) -> int:
    window = layer.window
    if layer.groups > 1 or window.kernel != (3, 3) or {*window.strides, *window.dilations} != {1}:
        return 0
    rows, n_out, height, width = layer.dims
    if layer.e.context.is_quantized:  # so that a row rounds alike in every batch
        rows = costs.USUAL_ROWS
    return costs.winograd_tile(rows, x.dims[1], n_out, height, width)


def _winograd(layer: Layer, x: View, tile: int) -> View:
    e, node = layer.e, layer.node

    def by_pixel(view: View) -> View:
        return view if view.strides[1] == 1 else e.dense(view, layer.order)

    y, weights = View.fresh(layer.dims, FLOAT, layer.order), layer.weights(int8=False)
    residual = by_pixel(e.view(node.residual)) if node.residual else None
    images = {"src": by_pixel(x), "residual": residual, "dst": y}
    activated = isinstance(node.activation, _CLAMPS)
    e.step(
        "winograd",
        {**images, "weights": weights, "bias": e.vector(node.element, "bias")},
        _post_ops(node) if activated else [],
        split=dict.fromkeys(images, 0),
        flops=layer.flops,
        tile=tile,
        block=costs.winograd_block(tile, x.dims[1], y.dims[1]),
        pads_before=window_attributes(layer.window)["pads_before"],
    )
    return _finish(layer, y, activated)


@lowers(ops.ConvTranspose)
def lower_conv_transpose(e: Emitter, node: Node, op: ops.ConvTranspose) -> View | None:
    element = node.element
    if len(node.inputs) > 1 or e.result(node).rank > 5:
        return None
    x, weight = e.view(*node.inputs), element.weights["weight"]
    window, order = op.window(weight.shape[2:]), channels_last(x.rank)
    grouped = weight.reshape(op.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    # Computed whole and then cropped: the fast kernels take only some paddings.
    axes = zip(x.dims[2:], window.strides, window.spans, strict=True)
    full = [(n - 1) * stride + span for n, stride, span in axes]
    dims = static(e.result(node).shape)
    y = View.fresh((*dims[:2], *full), FLOAT, order)
    operands = {
        "src": e.dense(x, order),
        "weights": e.weight(
            element, "swapped", lambda: np.array(grouped[0] if op.groups == 1 else grouped)
        ),
        "dst": y,
    }
    unpadded = window_attributes(replace(window, pads=((0, 0),) * len(full)))
    flops = 2 * x.size * math.prod(weight.shape[1:])
    bias, starts = e.vector(element, "bias"), window_attributes(window)["pads_before"]
    short = [max(0, p + n - size) for p, n, size in zip(starts, dims[2:], full, strict=True)]
    if not any(short):
        operands["bias"] = bias
    e.step("deconvolution", operands, split={"src": 0, "dst": 0}, flops=flops, **unpadded)
    if any(short):
        y = pad(e, y, [(0, 0), (0, 0), *((0, n) for n in short)], 0)
        y = e.map("add", y, bias.flat(bias.size, *(1,) * len(full))) if bias else y
    for axis, start in enumerate(starts, 2):
        y = y.sliced(axis, start, dims[axis])
    return y
