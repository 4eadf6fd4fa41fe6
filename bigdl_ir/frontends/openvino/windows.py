"""Convolution and pooling."""

from dataclasses import replace

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends import twins
from bigdl_ir.frontends.grids import weight_for
from bigdl_ir.frontends.openvino.registry import OPENVINO
from bigdl_ir.frontends.operands import sizes_of
from bigdl_ir.frontends.registry import SourceNode
from bigdl_ir.ir import Builder, Shape, Value, ops, shaping
from bigdl_ir.ir.dims import at_most
from bigdl_ir.ir.ops.windows import Pads, Window
from bigdl_ir.ir.types import static

_AUTO_PADS = {
    "explicit": "explicit",
    "notset": "explicit",
    "valid": "valid",
    "same_upper": "same_upper",
    "same_lower": "same_lower",
}
_MAX_UNEVEN_CELLS = 256
_ROUNDINGS = {name: name for name in ("floor", "ceil", "ceil_torch")}


def _written_window(node: SourceNode, kernel: Shape) -> tuple[Window, str]:
    """The window with its explicit padding, if it uses that, and its auto_pad."""
    auto_pad = node.choice("auto_pad", _AUTO_PADS, "explicit")
    pads = tuple(zip(node.get("pads_begin", ()), node.get("pads_end", ()), strict=True))
    op = ops.Conv(
        strides=tuple(node.get("strides")),
        pads=pads if auto_pad == "explicit" else (),
        dilations=tuple(node.get("dilations", ())),
    )
    return op.window(kernel), auto_pad


def _window(node: SourceNode, x: Value, kernel: Shape) -> Window:
    window, auto_pad = _written_window(node, kernel)
    if not auto_pad.startswith("same"):
        return window
    pads = shaping.same_pads(x.type.shape[2:], window, odd_first=auto_pad == "same_lower")
    return replace(window, pads=pads)


def _ungrouped(b: Builder, node: SourceNode, weight: Value) -> tuple[Value, int]:
    if not node.operator.startswith("Group"):
        return weight, 1
    groups, each, *rest = static(weight.type.shape)
    return shaping.reshape(b, weight, (groups * each, *rest)), groups


@OPENVINO.handler("Convolution", "GroupConvolution")
def convolution(b: Builder, node: SourceNode, x: Value, weight: Value) -> Value:
    weight, groups = _ungrouped(b, node, weight)
    w = _window(node, x, weight.type.shape[2:])
    op = ops.Conv(strides=w.strides, pads=w.pads, dilations=w.dilations, groups=groups)
    return b.add(op, x, weight_for(b, x, weight))


@OPENVINO.handler("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def transposed_convolution(
    b: Builder, node: SourceNode, x: Value, weight: Value, output_shape: Value | None = None
) -> Value:
    weight, groups = _ungrouped(b, node, weight)
    w, auto_pad = _written_window(node, weight.type.shape[2:])
    extra = tuple(node.get("output_padding", ())) or (0,) * len(w.kernel)
    pads = w.pads
    if output_shape is not None:
        space, wanted = x.type.shape[2:], sizes_of(b, output_shape, "output shape")
        if auto_pad.startswith("same"):
            axes = zip(space, w.strides, w.spans, extra, wanted, strict=True)
            both = static((n - 1) * step + span + more - size for n, step, span, more, size in axes)
            odd_first = auto_pad == "same_upper"  # the other way round from a convolution
            w = replace(w, pads=tuple((max(n + odd_first, 0) // 2, 0) for n in both))
        pads, extra = twins.cropped_to(space, w, wanted)
    op = ops.ConvTranspose(
        strides=w.strides, pads=pads, dilations=w.dilations, groups=groups, output_pads=extra
    )
    return b.add(op, x, weight)


def _pool_window(node: SourceNode, x: Value) -> tuple[Window, Shape]:
    """The window, and the further padding that its rounding amounts to."""
    window = _window(node, x, tuple(node.get("kernel")))
    rounding = node.choice("rounding_type", _ROUNDINGS, "floor")
    if rounding == "floor" or node.get("auto_pad", "").startswith("same"):
        return window, (0,) * len(window.kernel)
    space = x.type.shape[2:]
    overhang = shaping.ceil_overhang(space, window)
    axes = zip(window.pads, window.strides, window.spans, strict=True)
    may_leave = rounding == "ceil" and not all(
        at_most(q + step, span) for (_, q), step, span in axes
    )
    if may_leave and overhang != shaping.ceil_overhang(space, window, start_inside=False):
        if not all(isinstance(size, int) for size in space):
            raise UnsupportedError("rounding_type='ceil' needs fixed sizes; give them in shapes=")
        raise UnsupportedError("with rounding_type='ceil', its last window lies outside the input")
    return window, overhang


def _with_overhang(window: Window, overhang: Shape) -> Pads:
    return tuple((p, q + more) for (p, q), more in zip(window.pads, overhang, strict=True))


@OPENVINO.handler("MaxPool")
def max_pool(b: Builder, node: SourceNode, x: Value) -> Value:
    node.ignore("index_element_type", "axis")  # of the second output, which is refused if read
    w, overhang = _pool_window(node, x)
    pads = _with_overhang(w, overhang)
    return b.add(ops.MaxPool(w.kernel, strides=w.strides, pads=pads, dilations=w.dilations), x)


@OPENVINO.handler("AvgPool")
def avg_pool(b: Builder, node: SourceNode, x: Value) -> Value:
    w, overhang = _pool_window(node, x)
    # Where padding counts and there is some, OpenVINO counts ceil mode's overhang as padding too.
    counts = not node.get("exclude-pad") and any(size != 0 for pair in w.pads for size in pair)
    pads = _with_overhang(w, overhang)
    return b.add(
        ops.AvgPool(w.kernel, counts, strides=w.strides, pads=pads, dilations=w.dilations), x
    )


@OPENVINO.handler("AdaptiveAvgPool", "AdaptiveMaxPool")
def adaptive_pool(b: Builder, node: SourceNode, x: Value, sizes: Value) -> Value:
    node.ignore("index_element_type")
    wanted, averages = static(sizes_of(b, sizes, "sizes")), node.operator == "AdaptiveAvgPool"
    if set(wanted) == {1}:
        space = tuple(range(2, x.type.rank))
        return b.add(ops.Reduce("mean" if averages else "max", space, keepdims=True), x)
    given = static(x.type.shape[2:])
    if all(size % count == 0 for size, count in zip(given, wanted, strict=True)):
        kernel = tuple(size // count for size, count in zip(given, wanted, strict=True))
        return b.add((ops.AvgPool if averages else ops.MaxPool)(kernel, strides=kernel), x)
    if max(wanted) > _MAX_UNEVEN_CELLS:
        raise UnsupportedError(f"uneven pooling to over {_MAX_UNEVEN_CELLS} cells is not supported")
    for axis, (size, count) in enumerate(zip(given, wanted, strict=True), 2):
        op = ops.Reduce("mean" if averages else "max", (axis,), keepdims=True)
        spans = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        parts = [b.add(op, shaping.slice_axis(b, x, axis, *span)) for span in spans]
        x = b.add(ops.Concat(axis), *parts)
    return x
