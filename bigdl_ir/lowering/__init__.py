"""Fusion, kernel choice, layouts and the memory plan."""

from bigdl_ir.lowering import steps
from bigdl_ir.lowering.lowerer import Fallback, Lowerer
