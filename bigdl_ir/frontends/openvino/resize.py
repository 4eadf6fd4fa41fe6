"""Interpolate."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends import twins
from bigdl_ir.frontends.openvino.registry import OPENVINO
from bigdl_ir.frontends.operands import array_of, axes_of, sizes_of
from bigdl_ir.frontends.registry import SourceNode
from bigdl_ir.ir import Array, Builder, Size, Value, ops
from bigdl_ir.ir.types import FLOAT

_PILLOW = {"coordinates": "half_pixel", "exclude_outside": True, "antialias": True}
_MODES = {
    "nearest": {"mode": "nearest"},
    "linear": {"mode": "linear"},
    "linear_onnx": {"mode": "linear"},
    "cubic": {"mode": "cubic"},
    "bilinear_pillow": {"mode": "linear", **_PILLOW},
    "bicubic_pillow": {"mode": "cubic", **_PILLOW},
}
_COORDINATES = {
    name: name
    for name in (
        "half_pixel",
        "pytorch_half_pixel",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "align_corners",
    )
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@OPENVINO.handler("Interpolate", since=4)
def interpolate_given_both(
    b: Builder, node: SourceNode, x: Value, sizes: Value, scales: Value, axes: Value | None = None
) -> Value:
    target = node.choice("shape_calculation_mode", {"sizes": sizes, "scales": scales})
    return interpolate(b, node, x, target, axes)


@OPENVINO.handler("Interpolate", since=11)
def interpolate(
    b: Builder, node: SourceNode, x: Value, target: Value, axes: Value | None = None
) -> Value:
    if node.get("antialias", False) and node.get("mode") == "linear":  # other modes do not read it
        raise UnsupportedError("antialias is not supported with mode='linear'")
    if node.get("mode") == "bicubic_pillow":  # OpenVINO's own kernels disagree on other values
        node.require("cube_coeff", -0.5)
    op = ops.Resize(
        axis=0,
        size=0,
        coordinates=node.choice("coordinate_transformation_mode", _COORDINATES, "half_pixel"),
        cubic_coefficient=float(node.get("cube_coeff")),
    )
    op = replace(op, **node.choice("mode", _MODES))
    rounding = node.get("nearest_mode", "round_prefer_floor")
    edges = ([*node.get(name, ()), *[0] * x.type.rank] for name in ("pads_begin", "pads_end"))
    x = twins.pad(b, x, list(zip(*edges, strict=False))[: x.type.rank], "constant", 0)
    along = axes_of(b, axes, x.type.rank) if axes else range(x.type.rank)
    by_scales = node.choice("shape_calculation_mode", {"sizes": False, "scales": True})
    given: Any = (
        array_of(b, target, "scales").tolist() if by_scales else sizes_of(b, target, "sizes")
    )
    for axis, wanted in zip(along, given, strict=True):
        before = x.type.shape[axis]
        size = _scaled(before, wanted) if by_scales else wanted
        if size == before:
            continue
        scale = wanted if by_scales and wanted % 1 and not op.antialias else 0
        x = _resize(b, x, replace(op, axis=axis, size=size, scale=scale), rounding)
    return x


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return int(np.float32(size) * (np.float32(scale) + np.float32(1e-6)))
    ratio = Fraction(scale)
    if ratio.denominator > 1024:
        raise UnsupportedError(f"a scale of {scale} needs fixed sizes; give them in shapes=")
    return size * ratio.numerator // ratio.denominator


def _resize(b: Builder, x: Value, op: ops.Resize, rounding: str) -> Value:
    if op.mode != "nearest":
        return b.add(op, x)
    before, steps = x.type.shape[op.axis], twins.steps_to(op.size)
    fixed = steps is not None and isinstance(before, int)
    if rounding == "simple":
        if not fixed:
            raise UnsupportedError("nearest_mode='simple' needs fixed sizes; give them in shapes=")
        rounding = "ceil" if op.size - before < 0 else "floor"  # type: ignore[operator]
    op = replace(op, rounding=rounding)
    if steps is None or not isinstance(before, int):
        return b.add(op, x)
    return twins.resize_nearest(b, x, op, _ROUNDINGS[rounding](_positions(op, steps, before)))


def _positions(op: ops.Resize, steps: Array, before: int) -> Array:
    """Where OpenVINO samples, in its own float32 arithmetic."""
    size = len(steps)
    scale = FLOAT.type(op.scale or size / before)
    centres = (steps + FLOAT.type(0.5)) / scale
    return {
        "half_pixel": centres - 0.5,
        "pytorch_half_pixel": (centres - 0.5) * (size > 1),
        "asymmetric": steps / scale,
        "tf_half_pixel_for_nn": centres,
        "align_corners": steps * FLOAT.type((before - 1) / max(size - 1, 1)),
    }[op.coordinates]
