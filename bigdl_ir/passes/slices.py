"""Moves a slice ahead of the work that it throws away.

A transformer classifier keeps one token of its last layer, so that layer need compute no other.
"""

from dataclasses import replace

from bigdl_ir.ir import IRElement, Value, ops
from bigdl_ir.ir.dims import product
from bigdl_ir.ir.rewrite import Replacement, Rewriter, rule

_PER_TOKEN = (ops.Elementwise, ops.Linear, ops.LayerNorm, ops.RoundRows, ops.Quantize)


@rule(ops.Slice)
def slice_before_computing(element: IRElement, g: Rewriter) -> Replacement:
    cut, [x] = element.op, g.operands(element)
    assert isinstance(cut, ops.Slice)
    source = g.only_for(x, *_PER_TOKEN, ops.Dequantize, ops.Transpose, ops.Reshape, ops.Attention)
    if source is None or cut.count != 1 or cut.axis == 0:
        return None
    op, operands = source.op, g.operands(source)
    axes = [_axis_behind(source, index, operands, x, cut.axis) for index in range(len(operands))]
    sizes = [value.type.shape[a] for value, a in zip(operands, axes, strict=True) if a is not None]
    if set(sizes) != {x.type.shape[cut.axis]}:
        return None
    if isinstance(op, ops.Reshape):
        op = ops.Reshape(g.value(element.name).type.shape)
    sliced = (
        value if axis is None else g.add(replace(cut, axis=axis), value)
        for value, axis in zip(operands, axes, strict=True)
    )
    return replace(source, op=op, inputs=tuple(value.name for value in sliced))


def _axis_behind(
    source: IRElement, index: int, operands: list[Value], result: Value, axis: int
) -> int | None:
    """The axis of an operand whose slices are those of the result's `axis`, if it has one."""
    types, shape = [value.type for value in operands], operands[index].type.shape
    for candidate, size in enumerate(shape):
        if isinstance(source.op, ops.Reshape):
            matches = product(shape[:candidate]) == product(result.type.shape[:axis])
        elif isinstance(source.op, ops.Attention):  # the queries, and their lines of the mask
            matches = index in (0, 3) and axis == 2 and candidate == len(shape) - 2
        else:
            matches = source.op.axis_through(index, candidate, types, 0) == axis
        if matches and size != 1:
            return candidate
    return None


RULES = (slice_before_computing,)
