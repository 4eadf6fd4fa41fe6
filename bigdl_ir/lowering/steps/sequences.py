"""Attention and recurrent layers."""

import numpy as np

from bigdl_ir.ir import ops
from bigdl_ir.ir.types import FLOAT, static
from bigdl_ir.lowering.emitter import Emitter, lowers
from bigdl_ir.lowering.fusion import Node
from bigdl_ir.lowering.views import View
from bigdl_ir.program import Function

_TOKENS_OUTSIDE_HEADS = (0, 2, 1, 3)


@lowers(ops.Attention)
def lower_attention(e: Emitter, node: Node, op: ops.Attention) -> View:
    """It reads the heads where the projection left them, and writes them as the next one reads."""
    given = [e.view(name) for name in node.inputs]
    q, k, v = (x if x.strides[3] == 1 else e.dense(x) for x in given[:3])
    y = View.fresh(static(e.result(node).shape), FLOAT, _TOKENS_OUTSIDE_HEADS)
    operands = {"q": q, "k": k, "v": v, "dst": y}
    scores = (*q.dims[:3], k.dims[2])
    if len(given) > 3:
        mask = given[3].broadcast(scores)
        if mask.strides[2] and mask.strides[3] != 1:
            mask = e.copy(mask)
        if not mask.is_constant or mask.array().any():
            operands["mask"] = mask
    e.step(
        "attention",
        operands,
        [Function("attention", op.scale)],
        split=dict.fromkeys(operands, 0),
        flops=2 * int(np.prod(scores)) * (q.dims[3] + v.dims[3]),
        empty_is_zero=op.empty_is_zero,
    )
    return y


@lowers(ops.LSTM, ops.GRU, ops.RNN)
def lower_recurrent(e: Emitter, node: Node, op: ops.LSTM | ops.GRU | ops.RNN) -> list[View]:
    element = node.element
    x, *initial = (e.dense(e.view(name)) for name in node.inputs)
    y, *final = (View.fresh(e.dims(name), FLOAT) for name in e.graph.outputs_of(element))
    cell = op.activation if isinstance(op, ops.RNN) else type(op).__name__.lower()
    if isinstance(op, ops.GRU) and op.linear_before_reset:
        cell = "gru_linear_before_reset"
    operands = {
        "src": x,
        "dst": y,
        **{
            name: e.dense_weight(element, name)
            for name in ("input_weight", "hidden_weight", "bias")
        },
        **dict(zip(("h", "c"), initial, strict=False)),
        **dict(zip(("dst_h", "dst_c"), final, strict=False)),
    }
    flops = 2 * op.gates * y.size * (x.dims[2] + y.dims[2])
    e.step("recurrent", operands, [Function(cell)], flops=flops, reverse=op.reverse)
    return [y, *final]
