"""Operators without inputs."""

from dataclasses import dataclass

import numpy as np

from bigdl_ir.ir.dims import Shape, Size
from bigdl_ir.ir.operator import IROperator
from bigdl_ir.ir.types import INT64, Array, TensorType, static


@dataclass(frozen=True)
class Constant(IROperator):
    folds = False

    def infer(self, *, value: TensorType) -> TensorType:
        return value

    def reference(self, *, value: Array) -> Array:
        return value


@dataclass(frozen=True)
class Sizes(IROperator):
    """Symbolic sizes as a small integer tensor."""

    values: Shape
    shape: tuple[int, ...]
    dtype: str = "int64"

    def infer(self) -> TensorType:
        return TensorType(np.empty(len(self.values)).reshape(self.shape).shape, self.dtype)

    def reference(self) -> Array:
        return np.array(self.values).reshape(self.shape)


@dataclass(frozen=True)
class Range(IROperator):
    """0, 1, ..., count - 1."""

    count: Size

    def infer(self) -> TensorType:
        return TensorType((self.count,), INT64)

    def reference(self) -> Array:
        return np.arange(*static([self.count]))
