"""The intermediate representation. It needs only NumPy."""

from bigdl_ir.ir import ops
from bigdl_ir.ir.builder import Builder, Value
from bigdl_ir.ir.dims import BATCH, Dim, Shape, Size, symbol
from bigdl_ir.ir.element import IRElement
from bigdl_ir.ir.graph import IRGraph
from bigdl_ir.ir.operator import IROperator
from bigdl_ir.ir.ports import Port
from bigdl_ir.ir.types import Array, TensorType
