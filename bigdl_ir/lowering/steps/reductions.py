"""Operators that work along axes."""

import math
from collections.abc import Sequence

import numpy as np

from bigdl_ir.ir import ops
from bigdl_ir.ir.types import BOOL, FLOAT, INT64, DType, static
from bigdl_ir.lowering.emitter import Emitter, lowers
from bigdl_ir.lowering.fusion import Node
from bigdl_ir.lowering.views import View
from bigdl_ir.program import Function


@lowers(ops.Reduce)
def lower_reduce(e: Emitter, node: Node, op: ops.Reduce) -> View | None:
    dtype = e.result(node).dtype
    if op.how not in ("max", "min") and (dtype == BOOL or (op.how == "mean" and dtype != FLOAT)):
        return None
    y = _reduce(e, op.how, e.view(*node.inputs), op.axes, dtype)
    return e.reshape(y, static(e.result(node).shape))


@lowers(ops.ArgMax)
def lower_argmax(e: Emitter, node: Node, op: ops.ArgMax) -> View | None:
    if op.last:
        return None
    y = _reduce(e, "argmin" if op.smallest else "argmax", e.view(*node.inputs), [op.axis], INT64)
    return e.reshape(y, static(e.result(node).shape))


@lowers(ops.Cumulative)
def lower_cumulative(e: Emitter, node: Node, op: ops.Cumulative) -> View | None:
    dtype = e.result(node).dtype
    if op.how != "sum" or dtype == BOOL:
        return None
    return _reduce(e, "running_sum", e.view(*node.inputs), [op.axis], dtype)


def _reduce(e: Emitter, how: str, x: View, axes: Sequence[int], dtype: DType) -> View:
    """The axes are kept. They are brought together in memory, if they do not lie so already."""
    order = x.order
    first = min((order.index(axis) for axis in axes if x.dims[axis] > 1), default=x.rank)
    before, reduced = [a for a in order[:first] if a not in axes], [a for a in order if a in axes]
    after = [axis for axis in order[first:] if axis not in axes]
    outer, count, inner = (math.prod(x.dims[a] for a in part) for part in (before, reduced, after))
    dims = [1 if a in axes and how != "running_sum" else n for a, n in enumerate(x.dims)]
    y = View.fresh(dims, dtype, before + reduced + after)
    operands = {
        "src": e.dense(x, before + reduced + after).flat(outer, count, inner),
        "dst": y.flat(outer, y.size // outer),
    }
    e.step("reduce", operands, [Function(how)], split={"src": 0, "dst": 0}).shape = y.dims
    return y


@lowers(ops.Softmax)
def lower_softmax(e: Emitter, node: Node, op: ops.Softmax) -> View:
    x = e.view(*node.inputs)
    order = [axis for axis in x.order if axis not in op.axes] + list(op.axes)
    y, n = View.fresh(x.dims, FLOAT, order), math.prod(x.dims[axis] for axis in op.axes)
    operands = {"src": e.dense(x, order).flat(x.size // n, n), "dst": y.flat(x.size // n, n)}
    kind = "log_softmax" if op.log else "softmax"
    e.step(kind, operands, split={"src": 0, "dst": 0}).shape = y.dims
    return y


@lowers(ops.LayerNorm)
def lower_layer_norm(e: Emitter, node: Node, op: ops.LayerNorm) -> View:
    x, *affine = (e.view(name) for name in node.inputs)
    y = View.fresh(x.dims, FLOAT)
    gamma, beta = (e.dense_weight(node.element, name) for name in op.weight_names)
    if affine:  # computed at run time
        gamma = e.dense(affine[0])
        beta = e.dense(affine[1]) if len(affine) > 1 else beta
    operands = {"src": e.rows(x), "dst": e.rows(y), "gamma": gamma, "beta": beta}
    function = Function("layer_norm", op.epsilon)
    e.step("layer_norm", operands, [function], split={"src": 0, "dst": 0}).shape = y.dims
    return y


@lowers(ops.MatMul)
def lower_matmul(e: Emitter, node: Node, op: ops.MatMul) -> View | None:
    if e.result(node).dtype != FLOAT:
        return None
    return matmul(e, *(e.view(name) for name in node.inputs))


def matmul(e: Emitter, a: View, b: View) -> View:
    stack = np.broadcast_shapes(a.dims[:-2], b.dims[:-2])
    y = View.fresh((*stack, a.dims[-2], b.dims[-1]), FLOAT)

    def matrices(x: View, count: int) -> View:
        """[count, rows, columns], each matrix by rows or by columns: oneDNN's fast layouts."""
        x = x.broadcast((*(stack if count > 1 else x.dims[:-2]), *x.dims[-2:]))
        laid = x.reshaped((count, *x.dims[-2:]))
        if laid and (laid.is_dense() or laid.is_dense((0, 2, 1))):
            return laid
        return e.copy(x).flat(count, *x.dims[-2:])

    if math.prod(b.dims[:-2]) == 1:  # one matrix for all: one tall product
        count, src = 1, e.dense(a).flat(1, a.size // a.dims[-1], a.dims[-1])
    else:
        count = math.prod(stack)
        src = matrices(a, count)
    operands = {"src": src, "weights": matrices(b, count), "dst": y.flat(*src.dims[:2], y.dims[-1])}
    split = dict.fromkeys(operands, 0)
    e.step("matmul", operands, split=split, flops=2 * y.size * a.dims[-1]).shape = y.dims
    return y
