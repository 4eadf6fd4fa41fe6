"""Where to look for NaN and infinity, before a kernel turns them into plausible numbers.

oneDNN's ReLU, clip, max pooling and rounding all lose a NaN. Our own elementwise kernels keep it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigdl_ir.ir import IRElement, IRGraph, ops
from bigdl_ir.ir.types import FLOAT
from bigdl_ir.lowering.fusion import Node, onednn_activation

_LARGEST = float(np.finfo(FLOAT).max)
#: A layer's sums would overflow on larger inputs, and then give NaN.
_LARGEST_FOR_LAYERS = 1e30

_LAYERS = (ops.Conv, ops.ConvTranspose, ops.Linear, ops.LSTM, ops.GRU, ops.RNN)
_NEEDS_FINITE = (*_LAYERS, ops.MaxPool, ops.RoundRows)
_LOSES_NAN = (ops.Exp, ops.Log, ops.Softmax, ops.Quantize, ops.LRN)
_MAKES_NAN = (ops.Reciprocal, ops.Sqrt, ops.Log, ops.Exp, ops.Pow, ops.Softmax)
_DIVIDES = (ops.Div, ops.Mod, ops.FMod)
_PASSES_ON = (
    ops.Elementwise,
    ops.Reshape,
    ops.Transpose,
    ops.Slice,
    ops.Concat,
    ops.Gather,
    ops.Pad,
)


class Guard(NamedTuple):
    """A row is bad if the value holds NaN, or anything larger in size than `limit`."""

    limit: float
    reason: str


def place_guards(graph: IRGraph, nodes: Sequence[Node], fallbacks: set[str]) -> dict[str, Guard]:
    """The guard of each value that needs one. `fallbacks` names the elements that NumPy runs."""
    guards: dict[str, Guard] = {}
    suspects: dict[str, str] = {}  # by value: where a NaN in it would come from
    first_readers = _first_readers(graph)
    for port in graph.inputs:
        if port.dtype != FLOAT:
            continue
        readers, source = first_readers[port.name], f"input {port.name!r} holds"
        if readers & {ops.IsNaN, ops.IsInf}:  # the model deals with them itself
            suspects[port.name] = source
        elif readers and readers <= set(_LAYERS):
            reason = f"{source} NaN, infinity or a value past 1e30"
            guards[port.name] = Guard(_LARGEST_FOR_LAYERS, reason)
        else:
            guards[port.name] = Guard(_LARGEST, f"{source} NaN or infinity")

    for node in nodes:
        op, last = node.element.op, node.members[-1]
        read = [name for name in node.reads if name in suspects]
        to_integer = isinstance(op, ops.Cast) and np.dtype(op.dtype).kind in "iu"
        if isinstance(op, _NEEDS_FINITE) or to_integer:
            for name in read:
                guards[name] = Guard(_LARGEST, f"{suspects[name]} NaN or infinity")
            continue
        if isinstance(op, _LOSES_NAN) or (
            onednn_activation(op) and not isinstance(op, ops.Relu | ops.Clip)
        ):
            for name in read:
                guards.setdefault(name, Guard(math.inf, f"{suspects[name]} NaN"))
        made = node.element.name in fallbacks or _makes_nan(graph, node.element)
        if read or made:
            source = suspects[read[0]] if read else f"{node.element.place} gave"
            floats = (name for name in graph.outputs_of(last) if graph.types[name].dtype == FLOAT)
            suspects.update(dict.fromkeys(floats, source))
    return guards


def _makes_nan(graph: IRGraph, element: IRElement) -> bool:
    op = element.op
    if isinstance(op, ops.Attention):
        return len(element.inputs) > 3 and not op.empty_is_zero
    if isinstance(op, _DIVIDES):
        divisor = graph.producers.get(element.inputs[1])
        return not (divisor and "value" in divisor.weights and divisor.weights["value"].all())
    return isinstance(op, _MAKES_NAN)


def _first_readers(graph: IRGraph) -> dict[str, set[type]]:
    """For each value, the operators that first compute on it across elements, or test it."""
    readers: dict[str, set[type]] = defaultdict(set)
    for element in reversed(graph.elements):
        op = element.op
        passes_on = isinstance(op, _PASSES_ON) and not isinstance(op, ops.IsNaN | ops.IsInf)
        for name in element.inputs:
            if isinstance(op, ops.Equal) and len(set(element.inputs)) == 1:  # x != x
                readers[name].add(ops.IsNaN)
            readers[name] |= readers[element.name] if passes_on else {type(op)}
    return readers
