"""The ONNX handlers' registry, and how they read operands that must be known in advance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.frontends.registry import Registry, SourceNode
from bigdl_ir.ir import Array, Builder, Dim, Shape, Value, ops
from bigdl_ir.ir.types import DType, static

ONNX = Registry(
    "ONNX",
    "Cut the model before them with outputs=, or supply them with operators= "
    "(docs/adding-operators.md).",
)


@dataclass(frozen=True)
class Unavailable:
    """A result that we cannot compute, which does no harm unless something reads it."""

    reason: str


def array_of(b: Builder, value: Value, what: str) -> Array:
    array = b.array(value)
    if array is None:
        raise _not_constant(what)
    return array


def scalar_of(b: Builder, value: Value, what: str) -> Any:
    return array_of(b, value, what).item()


def sizes_of(b: Builder, value: Value, what: str) -> Shape:
    """Integers that are constants, or arithmetic on shapes."""
    known = b.known(value)
    if known is None:
        raise _not_constant(what)
    return tuple(size if isinstance(size, Dim) else int(size) for size in known.flat)


def integers(b: Builder, node: SourceNode, name: str, operand: Value | None) -> tuple[int, ...]:
    """A list that older opsets hold in an attribute and newer ones in an optional operand."""
    return static(node.get(name, ()) if operand is None else sizes_of(b, operand, name))


def like(b: Builder, x: Value, values: Any) -> Value:
    """A constant of x's element type."""
    return b.constant(values, x.type.dtype)


def cast(b: Builder, x: Value, dtype: DType) -> Value:
    return x if x.type.dtype == dtype else b.add(ops.Cast(np.dtype(dtype).name), x)


def _not_constant(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"its {what} must be known when the model is compiled; "
        "store a constant in the model, or fix the input sizes with shapes="
    )
