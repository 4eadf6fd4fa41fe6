"""Operators that several formats have, and that the IR writes as a few of its own."""

from collections.abc import Sequence
from typing import Literal

from bigdl_ir.ir import Builder, Size, Value, ops, shaping

SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805


def selu(b: Builder, x: Value, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA) -> Value:
    return b.add(ops.Mul(), b.add(ops.Elu(alpha), x), b.constant(gamma, x.type.dtype))


def tile(b: Builder, x: Value, counts: Sequence[Size]) -> Value:
    for axis, (size, count) in enumerate(zip(x.type.shape, counts, strict=True)):
        if count != 1:
            before, after = x.type.shape[:axis], x.type.shape[axis + 1 :]
            x = b.add(ops.Expand((*before, count, size, *after)), shaping.unsqueeze(b, x, [axis]))
            x = shaping.reshape(b, x, (*before, count * size, *after))
    return x


def positions(b: Builder, count: Size, axes_after: int = 0) -> Value:
    """0, 1, ..., count - 1, followed by axes of size 1."""
    places = b.add(ops.Range(count))
    return shaping.unsqueeze(b, places, range(1, axes_after + 1)) if axes_after else places


def one_hot(b: Builder, indices: Value, depth: Size, axis: int, on: Value, off: Value) -> Value:
    """`axis` is a place in the result. An index outside 0 to depth - 1 gives `off` throughout."""
    axis = shaping.axis_of(axis, indices.type.rank + 1)
    wide = b.add(ops.Cast("int64"), shaping.unsqueeze(b, indices, [axis]))
    hits = b.add(ops.Equal(), wide, positions(b, depth, indices.type.rank - axis))
    return b.add(ops.Where(), hits, on, off)


def _stacked(blocks_first: bool) -> tuple[int, ...]:
    """The order of the axes [n, c, h, k, w, k] of a spread-out image when blocks are channels."""
    return (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)


def space_to_depth(b: Builder, x: Value, k: int, blocks_first: bool = True) -> Value:
    """On [n, c, h, w]. Channels become (k, k, c) with `blocks_first`, else (c, k, k)."""
    n, c, h, w = x.type.shape
    blocks = shaping.reshape(b, x, (n, c, h // k, k, w // k, k))
    moved = b.add(ops.Transpose(_stacked(blocks_first)), blocks)
    return shaping.reshape(b, moved, (n, c * k * k, h // k, w // k))


def depth_to_space(b: Builder, x: Value, k: int, blocks_first: bool = True) -> Value:
    """The inverse of `space_to_depth`."""
    (n, c, h, w), order = x.type.shape, _stacked(blocks_first)
    spread = (n, c // (k * k), h, k, w, k)
    blocks = shaping.reshape(b, x, (spread[axis] for axis in order))
    moved = b.add(ops.Transpose(tuple(map(order.index, range(6)))), blocks)
    return shaping.reshape(b, moved, (n, c // (k * k), h * k, w * k))


def group_norm(
    b: Builder, x: Value, groups: Size, epsilon: float, gamma: Value, beta: Value
) -> Value:
    """On [n, c, ...], with a gamma and beta for each channel. Instance norm has c groups."""
    y = b.add(ops.LayerNorm(epsilon), shaping.reshape(b, x, (x.type.shape[0], groups, -1)))
    gamma, beta = (shaping.unsqueeze(b, w, range(1, x.type.rank - 1)) for w in (gamma, beta))
    return b.add(ops.Add(), b.add(ops.Mul(), shaping.reshape(b, y, x.type.shape), gamma), beta)


def cumulative(
    b: Builder,
    x: Value,
    how: Literal["sum", "prod"],
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    axis = shaping.axis_of(axis, x.type.rank)
    step, size = -1 if reverse else 1, x.type.shape[axis]
    y = b.add(ops.Cumulative(how, axis), shaping.slice_axis(b, x, axis, None, None, step))
    if exclusive:
        pads = tuple((int(other == axis), 0) for other in range(x.type.rank))
        y = b.add(ops.Slice(axis, 0, size), b.add(ops.Pad(pads, value=int(how == "prod")), y))
    return shaping.slice_axis(b, y, axis, None, None, step)
