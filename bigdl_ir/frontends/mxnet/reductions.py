"""Operators that combine the elements along some axes. MXNet has no scalars: they are [1]."""

from functools import partial
from typing import Any

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends.mxnet.elementwise import element_type_of
from bigdl_ir.frontends.mxnet.registry import MXNET, Symbol
from bigdl_ir.ir import Builder, Value, ops, shaping

_REDUCTIONS = {
    "sum": ("sum", "sum_axis"),
    "mean": ("mean",),
    "max": ("max", "max_axis"),
    "min": ("min", "min_axis"),
    "prod": ("prod",),
}


def _at_least_a_vector(b: Builder, y: Value) -> Value:
    return y if y.type.rank else shaping.reshape(b, y, [1])


def reduction(how: Any, b: Builder, node: Symbol, x: Value) -> Value:
    every = set(range(x.type.rank))
    axes = {shaping.axis_of(axis, x.type.rank) for axis in node.ints("axis")}
    axes = every - axes if node.flag("exclude") or not axes else axes
    op = ops.Reduce(how, tuple(sorted(axes)), node.flag("keepdims"))
    return _at_least_a_vector(b, b.add(op, x))


for how, names in _REDUCTIONS.items():
    MXNET.handler(*names)(partial(reduction, how))


@MXNET.handler("norm")
def norm(b: Builder, node: Symbol, x: Value) -> Value:
    if node.choice("ord", {1: True, 2: False}, 2):
        return reduction("sum", b, node, b.add(ops.Abs(), x))
    return b.add(ops.Sqrt(), reduction("sum", b, node, b.add(ops.Mul(), x, x)))


@MXNET.handler("argmax", "argmin", "argmax_channel")
def place_of_extreme(b: Builder, node: Symbol, x: Value) -> Value:
    axis = 1 if node.operator == "argmax_channel" else node.axis("axis", x.type.rank)
    op = ops.ArgMax(axis, node.flag("keepdims"), smallest=node.operator == "argmin")
    return _at_least_a_vector(b, b.add(ops.Cast(x.type.dtype.name), b.add(op, x)))


@MXNET.handler("topk")
def top_k(b: Builder, node: Symbol, x: Value) -> list[Value]:
    if node.get("axis", -1) is None:
        raise UnsupportedError("axis=None is not supported; reshape to a vector first")
    axis, count = node.axis("axis", x.type.rank, -1), node.integer("k", 1)
    op = ops.TopK(axis, count if count > 0 else x.type.shape[axis], node.flag("is_ascend"))
    values, places = b.add_many(op, x)
    places = b.add(ops.Cast(element_type_of(node)), places)
    kinds = {"value": [values], "indices": [places], "both": [values, places]}
    return list(node.choice("ret_typ", kinds, "indices"))
