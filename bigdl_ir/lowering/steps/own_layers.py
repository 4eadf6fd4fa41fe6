"""Layers that kernels of our own run, or finish."""

import numpy as np

from bigdl_ir.ir import ops
from bigdl_ir.ir.types import FLOAT, static
from bigdl_ir.lowering import costs
from bigdl_ir.lowering.emitter import RoundedRows
from bigdl_ir.lowering.steps.layer import INT32, Layer
from bigdl_ir.lowering.steps.movement import pad
from bigdl_ir.lowering.steps.pooling import window_attributes
from bigdl_ir.lowering.views import View

#: What they can apply to their results.
_CLAMPS = (ops.Relu, ops.LeakyRelu, ops.Clip)
#: Up to this many input channels, as in an image, `thin` is faster than oneDNN.
_FEW_CHANNELS = 4


def with_row_scales(layer: Layer, x: RoundedRows) -> View:
    """oneDNN takes no scale for each row, so it gives the integer sums and we scale them."""
    e, node, element = layer.e, layer.node, layer.node.element
    sums, y = View.fresh(layer.dims, INT32), View.fresh(layer.dims, FLOAT)
    residual = e.rows(e.view(node.residual)) if node.residual else None
    layer.convolve(x.steps, sums, {}, [], layer.int8_attributes())
    weight = element.weights["weight"]
    rows = {"src": e.rows(sums), "ranges": x.ranges, "residual": residual, "dst": e.rows(y)}
    columns = {
        "weight_scales": e.dense_weight(element, "scale"),
        "weight_sums": e.weight(element, "sums", lambda: weight.sum(1, INT32).astype(FLOAT)),
        "bias": e.dense_weight(element, "bias") or View.of(np.zeros(len(weight), FLOAT)),
    }
    activated = isinstance(node.activation, _CLAMPS) or node.activation == ops.Gelu()
    functions = layer.activations if activated else []
    e.step("rescale", rows | columns, functions, split=dict.fromkeys(rows, 0)).shape = y.dims
    return layer.finish(y, activated)


def is_thin(layer: Layer, x: View) -> bool:
    window = layer.window
    plain = x.rank == 4 and layer.groups == 1 and window.dilations == (1, 1)
    return plain and x.dims[1] <= _FEW_CHANNELS and not layer.node.residual


def thin(layer: Layer, x: View) -> View:
    e, node, y = layer.e, layer.node, View.fresh(layer.dims, FLOAT, layer.order)
    pads = [static(pair) for pair in layer.window.pads]
    if np.any(pads):
        x = pad(e, x, [(0, 0), (0, 0), *pads], 0)
    images = {"src": x, "dst": layer.image(y)}
    activated = isinstance(node.activation, _CLAMPS)
    e.step(
        "thin",
        {
            **images,
            "weights": layer.weights(int8=False),
            "bias": e.dense_weight(node.element, "bias"),
        },
        layer.activations if activated else [],
        split=dict.fromkeys(images, 0),
        flops=layer.flops,
        strides=layer.window.strides,
    ).shape = y.dims
    return layer.finish(y, activated)


def winograd_tile(layer: Layer, x: View) -> int:
    window = layer.window
    if layer.groups > 1 or window.kernel != (3, 3) or {*window.strides, *window.dilations} != {1}:
        return 0
    rows, n_out, height, width = layer.dims
    if layer.e.context.is_quantized:  # so that a row rounds alike in every batch
        rows = costs.USUAL_ROWS
    return costs.winograd_tile(rows, x.dims[1], n_out, height, width)


def winograd(layer: Layer, x: View, tile: int) -> View:
    e, node = layer.e, layer.node

    def by_pixel(view: View) -> View:
        return view if view.strides[1] == 1 else e.dense(view, layer.order)

    y, weights = View.fresh(layer.dims, FLOAT, layer.order), layer.weights(int8=False)
    residual = by_pixel(e.view(node.residual)) if node.residual else None
    images = {"src": by_pixel(x), "residual": residual, "dst": y}
    activated = isinstance(node.activation, _CLAMPS)
    e.step(
        "winograd",
        {**images, "weights": weights, "bias": e.dense_weight(node.element, "bias")},
        layer.activations if activated else [],
        split=dict.fromkeys(images, 0),
        flops=layer.flops,
        tile=tile,
        block=costs.winograd_block(tile, x.dims[1], y.dims[1]),
        pads_before=window_attributes(layer.window)["pads_before"],
    )
    return layer.finish(y, activated)
