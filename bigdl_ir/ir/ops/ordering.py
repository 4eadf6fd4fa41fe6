"""Operators that follow the order of the elements along one axis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bigdl_ir.errors import ShapeError
from bigdl_ir.ir.dims import Size, at_most
from bigdl_ir.ir.ops.movement import AlongAxis
from bigdl_ir.ir.types import INT64, Array, TensorType, static


@dataclass(frozen=True)
class Cumulative(AlongAxis):
    """Running sums or products, each including its own element."""

    how: Literal["sum", "prod"]
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return self.resized(x, x.shape[self.axis])

    def reference(self, x: Array) -> Array:
        return {"sum": np.add, "prod": np.multiply}[self.how].accumulate(x, self.axis)


@dataclass(frozen=True)
class TopK(AlongAxis):
    """The `count` largest (or `smallest`) elements in order, and their places.

    Of equal elements, the first comes first.
    """

    axis: int
    count: Size
    smallest: bool = False

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        values = self.resized(x, self.count)
        if at_most(x.shape[self.axis] + 1, self.count):
            raise ShapeError(f"axis {self.axis} of {x} has fewer than {self.count} elements")
        return values, TensorType(values.shape, INT64)

    def reference(self, x: Array) -> tuple[Array, Array]:
        keys = x if self.smallest else -x if x.dtype.kind == "f" else ~x
        order = np.argsort(keys, self.axis, kind="stable")
        places = order.take(np.arange(*static([self.count])), self.axis)
        return np.take_along_axis(x, places, self.axis), places
