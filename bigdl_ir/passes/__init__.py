"""Graph to graph, one pass a file."""

from bigdl_ir.ir import IRGraph
from bigdl_ir.ir.rewrite import rewrite
from bigdl_ir.ir.rows import free_batch


def optimize(graph: IRGraph) -> IRGraph:
    """The same function in fewer, larger operators."""
    return free_batch(rewrite(graph))
