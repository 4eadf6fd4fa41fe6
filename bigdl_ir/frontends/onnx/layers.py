"""Matrix products and normalisation layers."""

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends import compose
from bigdl_ir.frontends.einsum import einsum
from bigdl_ir.frontends.onnx.reductions import l1_norm, l2_norm
from bigdl_ir.frontends.onnx.registry import ONNX
from bigdl_ir.frontends.operands import like
from bigdl_ir.frontends.registry import SourceNode
from bigdl_ir.ir import Builder, Value, ops, shaping
from bigdl_ir.ir.dims import product
from bigdl_ir.ir.types import FLOAT


def _times(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.add(ops.Mul(), x, like(b, x, factor))


def transposed(b: Builder, x: Value, wanted: bool) -> Value:
    """With its last two axes swapped. A vector stays as it is."""
    n = x.type.rank
    return b.add(ops.Transpose((*range(n - 2), n - 1, n - 2)), x) if wanted and n > 1 else x


@ONNX.handler("MatMul")
def matmul(b: Builder, node: SourceNode, x: Value, y: Value) -> Value:
    return shaping.matmul(b, x, y)


@ONNX.handler("Einsum")
def einstein_sum(b: Builder, node: SourceNode, *operands: Value) -> Value:
    return einsum(b, node.get("equation"), operands)


@ONNX.handler("Gemm")
def gemm(b: Builder, node: SourceNode, x: Value, w: Value, c: Value | None = None) -> Value:
    x, by_rows = transposed(b, x, node.get("transA", 0)), bool(node.get("transB", 0))
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if x.type.dtype != FLOAT and (alpha % 1 or beta % 1):
        raise UnsupportedError("integer matrices need a whole alpha and beta")
    c = None if c is None or beta == 0 else _times(b, c, beta)
    source = b.producer(w)
    stored = ops.Constant | ops.Dequantize if by_rows else ops.Constant
    if w.type.dtype == FLOAT and source and isinstance(source.op, stored):
        w = _times(b, transposed(b, w, not by_rows), alpha)
        if c is not None and c.type.shape in (w.type.shape[:1], (1, w.type.shape[0])):
            return b.add(ops.Linear(), x, w, c if c.type.rank == 1 else shaping.squeeze(b, c, [0]))
        y = b.add(ops.Linear(), x, w)
    else:
        y = _times(b, shaping.matmul(b, x, transposed(b, w, by_rows)), alpha)
    return y if c is None else b.add(ops.Add(), y, c)


@ONNX.handler("BatchNormalization")
def batch_norm(b: Builder, node: SourceNode, x: Value, *statistics: Value) -> Value:
    node.ignore("momentum", "is_test")
    node.require("spatial", 1)
    if node.get("training_mode", 0) or node.output_count > 1:
        raise UnsupportedError("it is in training mode; export the model in inference mode")
    return b.add(ops.BatchNorm(float(node.get("epsilon", 1e-5))), x, *statistics)


def _affine(b: Builder, x: Value, gamma: Value, beta: Value | None) -> Value:
    y = b.add(ops.Mul(), x, gamma)
    return y if beta is None else b.add(ops.Add(), y, beta)


@ONNX.handler("LayerNormalization")
def layer_norm(
    b: Builder, node: SourceNode, x: Value, gamma: Value, beta: Value | None = None
) -> list[Value]:
    node.ignore("stash_type")
    axis, shape = node.axis("axis", x.type.rank, -1), x.type.shape
    op = ops.LayerNorm(float(node.get("epsilon", 1e-5)))
    weights = [gamma] if beta is None else [gamma, beta]
    if axis == len(shape) - 1 and all(w.type.shape == shape[-1:] for w in weights):
        y = b.add(op, x, *weights)
    else:
        flat = b.add(op, shaping.reshape(b, x, (*shape[:axis], product(shape[axis:]))))
        y = _affine(b, shaping.reshape(b, flat, shape), gamma, beta)
    if node.output_count == 1:
        return [y]
    average = ops.Reduce("mean", tuple(range(axis, len(shape))), keepdims=True)
    mean = b.add(average, x)
    centred = b.add(ops.Sub(), x, mean)
    variance = b.add(average, b.add(ops.Mul(), centred, centred))
    deviation = b.add(ops.Sqrt(), b.add(ops.Add(), variance, like(b, x, op.epsilon)))
    return [y, mean, b.add(ops.Reciprocal(), deviation)]


@ONNX.handler("InstanceNormalization")
def instance_norm(b: Builder, node: SourceNode, x: Value, gamma: Value, beta: Value) -> Value:
    return compose.group_norm(b, x, x.type.shape[1], float(node.get("epsilon", 1e-5)), gamma, beta)


@ONNX.handler("GroupNormalization", since=21)
def group_norm(b: Builder, node: SourceNode, x: Value, gamma: Value, beta: Value) -> Value:
    node.ignore("stash_type")
    epsilon = float(node.get("epsilon", 1e-5))
    return compose.group_norm(b, x, node.get("num_groups"), epsilon, gamma, beta)


def divided_unless_zero(b: Builder, x: Value, norm: Value) -> Value:
    is_zero = b.add(ops.Equal(), norm, like(b, x, 0))
    return b.add(ops.Div(), x, b.add(ops.Where(), is_zero, like(b, x, 1), norm))


@ONNX.handler("LpNormalization")
def lp_normalize(b: Builder, node: SourceNode, x: Value) -> Value:
    norm = node.choice("p", {1: l1_norm, 2: l2_norm}, 2)
    return divided_unless_zero(b, x, norm(b, x, (node.axis("axis", x.type.rank, -1),)))


@ONNX.handler("LRN")
def lrn(b: Builder, node: SourceNode, x: Value) -> Value:
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    given = {name: float(node.get(name, default)) for name, default in defaults.items()}
    return b.add(ops.LRN(int(node.get("size")), **given), x)
