"""A graph compiler for CPU inference on Spark."""

from bigdl_ir.errors import BigDLError
from bigdl_ir.frontends import load
from bigdl_ir.ir import Builder, IRElement, IRGraph, IROperator, TensorType, ops
