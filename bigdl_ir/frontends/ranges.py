"""Activation ranges that a model file brought along, which can stand in for calibration rows."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from bigdl_ir.ir import IRGraph

#: The lowest and highest input of a Conv or Linear, by the element's name.
Ranges: TypeAlias = Mapping[str, tuple[float, float]]


class RangedGraph(IRGraph):
    ranges: Ranges

    def __init__(self, graph: IRGraph, ranges: Ranges) -> None:
        kept = {name: span for name, span in ranges.items() if name in graph.producers}
        vars(self).update(vars(graph), ranges=kept)

    def __reduce__(self) -> tuple[Any, ...]:
        return RangedGraph, (IRGraph(self.inputs, self.elements, self.results), self.ranges)

    def cut(self, outputs: Sequence[str]) -> IRGraph:
        return RangedGraph(super().cut(outputs), self.ranges)


def stored_ranges(graph: IRGraph) -> Ranges:
    """The ranges of a graph as `load` gave it. Most have none."""
    return graph.ranges if isinstance(graph, RangedGraph) else {}
