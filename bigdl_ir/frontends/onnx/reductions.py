"""Reductions and softmax."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from bigdl_ir.frontends import compose
from bigdl_ir.frontends.onnx.registry import ONNX, integers
from bigdl_ir.frontends.operands import cast
from bigdl_ir.frontends.registry import SourceNode
from bigdl_ir.ir import Builder, Value, ops, shaping
from bigdl_ir.ir.types import FLOAT

#: reduction(b, x, axes), which keeps the axes.
Reduction: TypeAlias = Callable[[Builder, Value, tuple[int, ...]], Value]


def _reduce(how: Any, b: Builder, x: Value, axes: tuple[int, ...], keepdims: bool = True) -> Value:
    return b.add(ops.Reduce(how, axes, keepdims), x) if axes else x


def l1_norm(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    return _reduce("sum", b, b.add(ops.Abs(), x), axes)


def _sum_of_squares(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    return _reduce("sum", b, b.add(ops.Mul(), x, x), axes)


def l2_norm(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    return b.add(ops.Sqrt(), _sum_of_squares(b, x, axes))


def _log_sum(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    return b.add(ops.Log(), _reduce("sum", b, x, axes))


def _log_sum_exp(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    largest = 3.4e38  # the shift stays finite, or an infinite x would give NaN
    shift = b.add(ops.Clip(-largest, largest), _reduce("max", b, x, axes))
    powers = b.add(ops.Exp(), b.add(ops.Sub(), x, shift))
    return b.add(ops.Add(), _log_sum(b, powers, axes), shift)


SIMPLE = {f"Reduce{how.title()}": how for how in ("sum", "mean", "max", "min", "prod")}
COMPOSED: dict[str, Reduction] = {
    "ReduceL1": l1_norm,
    "ReduceL2": l2_norm,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": _sum_of_squares,
}


@ONNX.handler(*SIMPLE, *COMPOSED)
def reduction(b: Builder, node: SourceNode, x: Value, given: Value | None = None) -> Value:
    listed = () if given and given.type.size == 0 else integers(b, node, "axes", given)
    axes = tuple(sorted({shaping.axis_of(axis, x.type.rank) for axis in listed}))
    if not node.get("noop_with_empty_axes", 0) and not axes:
        axes = tuple(range(x.type.rank))
    keepdims = bool(node.get("keepdims", 1))
    if node.operator in SIMPLE:
        return _reduce(SIMPLE[node.operator], b, x, axes, keepdims)
    y = COMPOSED[node.operator](b, x, axes)
    return y if keepdims else shaping.squeeze(b, y, axes)


def global_pool(how: str, b: Builder, node: SourceNode, x: Value) -> Value:
    return _reduce(how, b, x, tuple(range(2, x.type.rank)))


ONNX.handler("GlobalAveragePool")(partial(global_pool, "mean"))
ONNX.handler("GlobalMaxPool")(partial(global_pool, "max"))


@ONNX.handler("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: SourceNode, x: Value) -> Value:
    op = ops.ArgMax(
        node.axis("axis", x.type.rank, 0),
        keepdims=bool(node.get("keepdims", 1)),
        smallest=node.operator == "ArgMin",
        last=bool(node.get("select_last_index", 0)),
    )
    return b.add(op, x)


@ONNX.handler("Softmax", "LogSoftmax")
def softmax_over_trailing_axes(b: Builder, node: SourceNode, x: Value) -> Value:
    axes = tuple(range(node.axis("axis", x.type.rank, 1), x.type.rank))
    return b.add(ops.Softmax(axes, log=node.operator == "LogSoftmax"), x)


@ONNX.handler("Softmax", "LogSoftmax", since=13)
def softmax_over_one_axis(b: Builder, node: SourceNode, x: Value) -> Value:
    axis = node.axis("axis", x.type.rank, -1)
    return b.add(ops.Softmax((axis,), log=node.operator == "LogSoftmax"), x)


def _one_at_largest(b: Builder, x: Value, axis: int) -> Value:
    places = compose.positions(b, x.type.shape[axis], x.type.rank - axis - 1)
    return cast(b, b.add(ops.Equal(), b.add(ops.ArgMax(axis, keepdims=True), x), places), FLOAT)


@ONNX.handler("Hardmax")
def hardmax_over_trailing_axes(b: Builder, node: SourceNode, x: Value) -> Value:
    axis = node.axis("axis", x.type.rank, 1)
    flat = shaping.reshape(b, x, (*x.type.shape[:axis], -1))
    return shaping.reshape(b, _one_at_largest(b, flat, axis), x.type.shape)


@ONNX.handler("Hardmax", since=13)
def hardmax(b: Builder, node: SourceNode, x: Value) -> Value:
    return _one_at_largest(b, x, node.axis("axis", x.type.rank, -1))
