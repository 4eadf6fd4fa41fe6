"""Graph to graph, one pass a file."""

import numpy as np

from bigdl_ir.ir import IRGraph, ops
from bigdl_ir.ir.rewrite import rewrite
from bigdl_ir.ir.rows import free_batch
from bigdl_ir.passes import (
    activations,
    affine,
    attention,
    layer_norm,
    padding,
    quantized,
    simplify,
    slices,
    softmax,
    transposes,
)

_RULES = (
    *transposes.RULES,
    *simplify.RULES,
    *activations.RULES,
    *layer_norm.RULES,
    *softmax.RULES,
    *attention.RULES,
    *padding.RULES,
    *affine.RULES,
)


def optimize(graph: IRGraph) -> IRGraph:
    """The same function in fewer, larger operators."""
    graph = free_batch(graph)
    if any(type_.dtype in (np.int8, np.uint8) for type_ in graph.types.values()):
        # Layers take their int8 weights first; whatever quantized constant is left then folds.
        graph = rewrite(graph, quantized.RULES)
    graph = rewrite(graph, _RULES)
    if any(isinstance(element.op, ops.Slice) for element in graph.elements):
        graph = rewrite(graph, slices.RULES)  # last, as it would break up the patterns above
    return free_batch(graph)
