"""Matrix products, attention, embedding bags and recurrent layers."""

import numpy as np

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends import compose, twins
from bigdl_ir.frontends.einsum import einsum
from bigdl_ir.frontends.grids import is_quantized, weight_for
from bigdl_ir.frontends.openvino.registry import OPENVINO
from bigdl_ir.frontends.operands import array_of, cast, like
from bigdl_ir.frontends.registry import SourceNode
from bigdl_ir.ir import Array, Builder, Value, ops, shaping
from bigdl_ir.ir.types import BOOL, FLOAT

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@OPENVINO.handler("MatMul")
def matmul(b: Builder, node: SourceNode, x: Value, y: Value) -> Value:
    x = twins.transposed(b, x) if node.get("transpose_a", False) else x
    is_transposed = node.get("transpose_b", False)
    is_layer = y.type.rank == 2 and y.type.dtype == FLOAT and b.array(y) is not None
    if is_layer and (is_transposed or is_quantized(b, x)):
        weight = y if is_transposed else twins.transposed(b, y)
        return b.add(ops.Linear(), x, weight_for(b, x, weight))
    return shaping.matmul(b, x, twins.transposed(b, y) if is_transposed else y)


@OPENVINO.handler("Einsum")
def einsum_(b: Builder, node: SourceNode, *operands: Value) -> Value:
    return einsum(b, node.get("equation"), operands)


@OPENVINO.handler("ScaledDotProductAttention")
def attention(
    b: Builder,
    node: SourceNode,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    scale: Value | None = None,
    sink: Value | None = None,
) -> Value:
    if sink is not None:
        raise UnsupportedError("attention sinks are not supported")
    if node.get("causal", False):
        queries, keys = (
            compose.positions(b, q.type.shape[-2], 1),
            compose.positions(b, k.type.shape[-2]),
        )
        mask = b.add(ops.LessEqual(), keys, queries)
    elif mask is not None and mask.type.rank == 0:  # stands in for none, when a scale follows
        mask = None
    if mask is not None and mask.type.dtype == BOOL:
        mask = b.add(ops.Where(), mask, like(b, q, 0), like(b, q, np.finfo(FLOAT).min))
    if scale is None:
        width = cast(b, b.constant(q.type.shape[-1]), FLOAT)
        scale = b.add(ops.Reciprocal(), b.add(ops.Sqrt(), width))
    factor, heads = b.array(scale), {x.type.shape[1] for x in (q, k, v)}
    rows_match = len({x.type.shape[0] for x in (q, k, v)}) == 1
    if (
        factor is not None
        and {x.type.rank for x in (q, k, v)} == {4}
        and len(heads) == 1
        and rows_match
    ):
        return b.add(ops.Attention(factor.item()), q, k, v, *([mask] if mask else []))
    scores = b.add(ops.Mul(), b.add(ops.MatMul(), q, twins.transposed(b, k)), scale)
    scores = b.add(ops.Add(), scores, mask) if mask else scores
    return b.add(ops.MatMul(), b.add(ops.Softmax((scores.type.rank - 1,)), scores), v)


@OPENVINO.handler("EmbeddingBagPacked", "EmbeddingBagPackedSum")
def embedding_bag(
    b: Builder, node: SourceNode, table: Value, indices: Value, weights: Value | None = None
) -> Value:
    how = node.choice("reduction", {"sum": "sum", "mean": "mean"}, "sum")
    rows = b.add(ops.Gather(0), table, indices)
    if weights is not None:
        rows = b.add(ops.Mul(), rows, shaping.unsqueeze(b, weights, range(2, rows.type.rank)))
    return b.add(ops.Reduce(how, (1,)), rows)


@OPENVINO.handler("LSTMSequence", "GRUSequence", since=5)
def recurrent(b: Builder, node: SourceNode, x: Value, *operands: Value) -> list[Value]:
    """x is [batch, time, in], each state [batch, directions, hidden]."""
    *states, lengths, input_weight, hidden_weight, bias = operands
    is_lstm = node.operator == "LSTMSequence"
    _check_plain_cell(node, ["sigmoid", "tanh", "tanh"] if is_lstm else ["sigmoid", "tanh"])
    if not _is_throughout(b, lengths, x.type.shape[1]):
        raise UnsupportedError("sequences of different lengths are not supported")
    given = {"input_weight": input_weight, "hidden_weight": hidden_weight, "bias": bias}
    by_time, results = b.add(ops.Transpose((1, 0, 2)), x), []
    for direction, reverse in enumerate(node.choice("direction", _DIRECTIONS)):
        weights = {name: array_of(b, w, "weights")[direction] for name, w in given.items()}
        initial = [shaping.squeeze(b, b.add(ops.Slice(1, direction, 1), s), [1]) for s in states]
        if is_lstm:
            op, weights = ops.LSTM(reverse), {n: _input_gate_first(w) for n, w in weights.items()}
            y, *last = b.add_many(op, by_time, *initial, name="", **weights)
        else:
            cell = ops.GRU(reverse, bool(node.get("linear_before_reset", False)))
            y, *last = b.add_many(cell, by_time, *initial, name="", **weights)
        by_row = b.add(ops.Transpose((1, 0, 2)), y)
        results.append([shaping.unsqueeze(b, result, [1]) for result in (by_row, *last)])
    return [b.add(ops.Concat(1), *parts) for parts in zip(*results, strict=True)]


def _check_plain_cell(node: SourceNode, activations: list[str]) -> None:
    node.ignore("hidden_size", "activations_alpha", "activations_beta")  # ours take no parameters
    if (
        node.get("clip", 0) not in (0, np.inf)
        or node.get("activations", activations) != activations
    ):
        raise UnsupportedError(f"only {activations} without clipping are supported")


def _input_gate_first(weight: Array) -> Array:
    forget, input_, candidate, output = np.split(weight, 4)
    return np.concatenate([input_, forget, candidate, output])


def _is_throughout(b: Builder, x: Value, size: object) -> bool:
    """Whether every element of x is known to be `size`."""
    while (source := b.producer(x)) and isinstance(source.op, ops.Expand | ops.Cast | ops.Reshape):
        x = b.value(source.inputs[0])
    known = b.known(x)
    return known is not None and all(item == size for item in known.flat)
