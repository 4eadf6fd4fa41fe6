"""Elementwise operators, and the normalisations that are composed of them."""

import numpy as np

from bigdl_ir.ir import IROperator, ops
from bigdl_ir.ir.types import BOOL, FLOAT
from bigdl_ir.lowering.emitter import Emitter, lowers, scalar
from bigdl_ir.lowering.fusion import Node, onednn_activation
from bigdl_ir.lowering.steps.movement import pad
from bigdl_ir.lowering.views import View
from bigdl_ir.program import Function

#: The functions of core/kernels/map.hpp.
_MAPS: dict[type[IROperator], str] = {
    ops.Neg: "neg",
    ops.Abs: "abs",
    ops.Sign: "sign",
    ops.Relu: "relu",
    ops.Floor: "floor",
    ops.Ceil: "ceil",
    ops.Round: "round",
    ops.Reciprocal: "reciprocal",
    ops.Sqrt: "sqrt",
    ops.Erf: "erf",
    ops.Sin: "sin",
    ops.Cos: "cos",
    ops.Not: "not",
    ops.IsNaN: "isnan",
    ops.IsInf: "isinf",
    ops.Add: "add",
    ops.Sub: "sub",
    ops.Mul: "mul",
    ops.Div: "div",
    ops.Mod: "mod",
    ops.FMod: "fmod",
    ops.Pow: "pow",
    ops.Maximum: "maximum",
    ops.Minimum: "minimum",
    ops.PRelu: "prelu",
    ops.Equal: "equal",
    ops.Less: "less",
    ops.LessEqual: "less_equal",
    ops.Greater: "greater",
    ops.GreaterEqual: "greater_equal",
    ops.And: "and",
    ops.Or: "or",
    ops.Xor: "xor",
    ops.Where: "where",
}
_ON_BOOLEANS = ("not", "and", "or", "xor", "equal", "where", "maximum", "minimum", "mul")


@lowers(*_MAPS)
def lower_map(e: Emitter, node: Node, op: IROperator) -> View | None:
    function, dtype = _MAPS[type(op)], e.graph.types[node.inputs[-1]].dtype
    operands = [e.view(name) for name in node.inputs]
    if dtype == BOOL and function not in _ON_BOOLEANS:
        return None
    if function in ("and", "or", "xor") and dtype == FLOAT:
        return None
    if dtype != FLOAT and function in ("pow", "div", "mod", "fmod"):
        divisor = operands[1]  # only the reference can report a division by 0
        if function == "pow" or not (divisor.is_constant and divisor.array().all()):
            return None
    return e.map(function, *operands, dtype=e.result(node).dtype)


@lowers(ops.Cast)
def lower_cast(e: Emitter, node: Node, op: ops.Cast) -> View:
    dtype = e.result(node).dtype
    return e.map("nonzero" if dtype == BOOL else "cast", e.view(*node.inputs), dtype=dtype)


@lowers(ops.Clip, ops.LeakyRelu, ops.Elu, ops.Gelu, ops.HardSigmoid, ops.HardSwish)
@lowers(ops.Tanh, ops.Sigmoid, ops.Silu, ops.Softplus, ops.Mish, ops.Exp, ops.Log)
def lower_activation(e: Emitter, node: Node, op: IROperator) -> View:
    return activate(e, op, e.view(*node.inputs))


def activate(e: Emitter, op: IROperator, x: View) -> View:
    if op in (ops.Relu(), ops.Gelu(), ops.Softplus()):  # oneDNN's are coarse far below 0
        return e.map(type(op).__name__.lower(), x)
    if isinstance(op, ops.Clip):
        return e.map(Function("clip", op.low, op.high), x)
    return e.eltwise(onednn_activation(op) or Function(type(op).__name__.lower()), x)


@lowers(ops.BatchNorm)
def lower_batch_norm(e: Emitter, node: Node, op: ops.BatchNorm) -> View | None:
    if len(node.inputs) > 1:
        return None
    x, weights = e.view(*node.inputs), node.element.weights
    along_channels = (-1, *(1,) * (x.rank - 2))
    # The mean is taken off first: a table's column may lie far from 0 for its spread.
    scale, mean, beta = (
        View.of(np.asarray(values, FLOAT).reshape(along_channels))
        for values in (op.affine(**weights)[0], weights["mean"], weights["beta"])
    )
    return e.map("add", e.map("mul", e.map("sub", x, mean), scale), beta)


@lowers(ops.LRN)
def lower_lrn(e: Emitter, node: Node, op: ops.LRN) -> View:
    """oneDNN's own LRN is fast for one setting only, and wrong for an even size."""
    x = e.view(*node.inputs)
    squares, channels = e.map("mul", x, x), x.dims[1]
    offsets = op.offsets(channels)
    padded = pad(e, squares, [(0, 0), (-offsets[0], offsets[-1])] + [(0, 0)] * (x.rank - 2), 0)
    sums = padded.sliced(1, 0, channels)
    for start in range(1, len(offsets)):
        sums = e.map("add", sums, padded.sliced(1, start, channels))
    base = e.map(Function("linear", op.alpha / op.size, op.bias), sums)
    if op.bias <= 0 or op.alpha < 0:
        return e.map("div", x, e.map("pow", base, scalar(op.beta)))
    exponent = e.map("mul", e.eltwise(Function("log"), base), scalar(-op.beta))
    return e.map("mul", x, e.eltwise(Function("exp"), exponent))
