"""Reductions, normalisations and orderings."""

from functools import partial

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends import compose, twins
from bigdl_ir.frontends.openvino.layers import dtype_of
from bigdl_ir.frontends.openvino.registry import OPENVINO
from bigdl_ir.frontends.operands import axes_of, cast, like, sizes_of
from bigdl_ir.frontends.registry import SourceNode
from bigdl_ir.ir import Builder, Value, ops, shaping

_REDUCTIONS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceLogicalOr": "max",
    "ReduceLogicalAnd": "min",
}
for _name, _how in _REDUCTIONS.items():
    OPENVINO.handler(_name)(partial(twins.reduce, _how))
OPENVINO.handler("CumSum")(partial(twins.cumulative, "sum"))


@OPENVINO.handler("ReduceL1")
def reduce_l1(b: Builder, node: SourceNode, x: Value, axes: Value) -> Value:
    return twins.reduce("sum", b, node, b.add(ops.Abs(), x), axes)


@OPENVINO.handler("ReduceL2")
def reduce_l2(b: Builder, node: SourceNode, x: Value, axes: Value) -> Value:
    return b.add(ops.Sqrt(), twins.reduce("sum", b, node, twins.square(b, x), axes))


@OPENVINO.handler("Softmax", "LogSoftmax")
def softmax(b: Builder, node: SourceNode, x: Value) -> Value:
    axes = (node.axis("axis", x.type.rank, 1),)
    return b.add(ops.Softmax(axes, log=node.operator == "LogSoftmax"), x)


@OPENVINO.handler("TopK")
def top_k(b: Builder, node: SourceNode, x: Value, k: Value) -> list[Value]:
    node.ignore("stable")  # ours is
    [count], axis = sizes_of(b, k, "k"), node.axis("axis", x.type.rank)
    smallest = node.choice("mode", {"max": False, "min": True})
    if count == 1:  # how ArgMax is written
        node.ignore("sort")
        values = b.add(ops.Reduce("min" if smallest else "max", (axis,), True), x)
        places = b.add(ops.ArgMax(axis, True, smallest), x)
    else:
        node.choice("sort", {"value": None, "none": None})
        values, places = b.add_many(ops.TopK(axis, count, smallest), x)
    return [values, cast(b, places, dtype_of(node.get("index_element_type", "i32")))]


@OPENVINO.handler("BatchNormInference", since=5)
def batch_norm(b: Builder, node: SourceNode, x: Value, *statistics: Value) -> Value:
    return b.add(ops.BatchNorm(float(node.get("epsilon"))), x, *statistics)


@OPENVINO.handler("BatchNormInference", since=1)
def batch_norm_with_data_third(
    b: Builder, node: SourceNode, gamma: Value, beta: Value, x: Value, *statistics: Value
) -> Value:
    return batch_norm(b, node, x, gamma, beta, *statistics)


@OPENVINO.handler("GroupNormalization")
def group_norm(b: Builder, node: SourceNode, x: Value, gamma: Value, beta: Value) -> Value:
    groups, epsilon = int(node.get("num_groups")), float(node.get("epsilon"))
    return compose.group_norm(b, x, groups, epsilon, gamma, beta)


@OPENVINO.handler("MVN", since=2)
def mvn_over_space(b: Builder, node: SourceNode, x: Value) -> Value:
    node.ignore("reduction_axes")  # derived from across_channels
    axes = tuple(range(1 if node.get("across_channels", False) else 2, x.type.rank))
    return _standardized(b, node, x, axes, inside_root=True)


@OPENVINO.handler("MVN", since=6)
def mvn(b: Builder, node: SourceNode, x: Value, axes: Value) -> Value:
    inside = node.choice("eps_mode", {"INSIDE_SQRT": True, "OUTSIDE_SQRT": False})
    return _standardized(b, node, x, tuple(sorted(axes_of(b, axes, x.type.rank))), inside)


def _standardized(
    b: Builder, node: SourceNode, x: Value, axes: tuple[int, ...], inside_root: bool
) -> Value:
    epsilon, scales = float(node.get("eps")), node.get("normalize_variance")
    if scales and inside_root and axes and axes == tuple(range(axes[0], x.type.rank)):
        if len(axes) == 1:
            return b.add(ops.LayerNorm(epsilon), x)
        flat = shaping.reshape(b, x, (*x.type.shape[: axes[0]], -1))
        return shaping.reshape(b, b.add(ops.LayerNorm(epsilon), flat), x.type.shape)
    mean = ops.Reduce("mean", axes, keepdims=True)
    centred = b.add(ops.Sub(), x, b.add(mean, x))
    if not scales:
        return centred
    variance, small = b.add(mean, twins.square(b, centred)), like(b, x, epsilon)
    if inside_root:
        return b.add(ops.Div(), centred, b.add(ops.Sqrt(), b.add(ops.Add(), variance, small)))
    return b.add(ops.Div(), centred, b.add(ops.Add(), b.add(ops.Sqrt(), variance), small))


@OPENVINO.handler("NormalizeL2")
def normalize_l2(b: Builder, node: SourceNode, x: Value, axes: Value) -> Value:
    along = axes_of(b, axes, x.type.rank)
    if not along:
        raise UnsupportedError("it needs at least one axis")
    guard = node.choice("eps_mode", {"add": ops.Add(), "max": ops.Maximum()})
    squares = b.add(ops.Reduce("sum", along, keepdims=True), twins.square(b, x))
    return b.add(
        ops.Div(), x, b.add(ops.Sqrt(), b.add(guard, squares, like(b, x, node.get("eps"))))
    )


@OPENVINO.handler("LRN")
def lrn(b: Builder, node: SourceNode, x: Value, axes: Value) -> Value:
    size = int(node.get("size"))
    if axes_of(b, axes, x.type.rank) != (1,) or size % 2 == 0:
        raise UnsupportedError("it is supported only across an odd number of channels")
    return b.add(ops.LRN(size, *(float(node.get(name)) for name in ("alpha", "beta", "bias"))), x)
