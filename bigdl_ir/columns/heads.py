"""Steps that turn a model's output into what users want of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Self

import numpy as np

from bigdl_ir.columns.labels import class_names
from bigdl_ir.columns.settings import positive
from bigdl_ir.errors import InputError
from bigdl_ir.ir import Array, IRGraph, Port, ops
from bigdl_ir.ir.types import FLOAT


class TopK:
    """The `k` best classes of each row, best first, as records (label, index, score).

    `labels`: names in class order, an id2label mapping, a file with one name a line, or a
    config.json. A score is the model's own value, or with `softmax` a probability.
    """

    meaning: Final = "classes"
    RECORD = np.dtype([("label", object), ("index", np.int32), ("score", np.float32)])

    def __init__(self, k: int = 5, labels: Any = None, *, softmax: bool = False) -> None:
        self.k = positive("k", k)
        self.labels = None if labels is None else class_names(labels)
        self.softmax = bool(softmax)
        self._names = np.array(self.labels or (), dtype=object)

    def __repr__(self) -> str:
        return f"TopK({self.k}, softmax={self.softmax})"

    def settings(self) -> dict[str, Any]:
        return {"k": self.k, "labels": self.labels, "softmax": self.softmax}

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        labels = settings["labels"]
        return cls(**{**settings, "labels": labels and list(labels)})  # never a path

    def attach(self, graph: IRGraph) -> IRGraph:
        """The graph with the one output that this step reads."""
        suited = [p for p in graph.outputs if p.type.rank > 1 and set(p.shape[2:]) <= {1}]
        port = _only(suited, graph, "TopK needs class scores of shape [batch, classes]")
        if self.labels is not None and len(self.labels) != port.shape[1]:
            raise InputError(f"there are {len(self.labels)} labels, but the output is {port}")
        last = graph.producers.get(graph.results[port.name])
        if self.softmax and last and isinstance(last.op, ops.Softmax) and not last.op.log:
            raise InputError(f"the model already ends in {last.place}; leave out softmax=True")
        return graph.cut([port.name])

    def apply(self, output: Array, mask: Array | None) -> Array:
        scores = output.reshape(output.shape[:2])
        best = np.argsort(-scores, axis=1, kind="stable")[:, : self.k]
        if self.softmax:
            scores = ops.Softmax((1,)).reference(scores)
        records = np.empty(best.shape, self.RECORD)
        records["index"] = best
        records["label"] = best.astype(str) if self.labels is None else self._names[best]
        records["score"] = np.take_along_axis(scores, best, axis=1)
        return records


class MeanPool:
    """The mean of a row's token vectors, without padding; of length 1 with `normalize`."""

    meaning: Final = "embeddings"

    def __init__(self, normalize: bool = False) -> None:
        self.normalize = bool(normalize)

    def __repr__(self) -> str:
        return f"MeanPool(normalize={self.normalize})"

    def settings(self) -> dict[str, Any]:
        return {"normalize": self.normalize}

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings)

    def attach(self, graph: IRGraph) -> IRGraph:
        """The graph with the one output that this step reads."""
        suited = [port for port in graph.outputs if port.type.rank == 3]
        port = _only(suited, graph, "MeanPool needs vectors of shape [batch, tokens, features]")
        return IRGraph(graph.inputs, graph.elements, {port.name: graph.results[port.name]})

    def apply(self, output: Array, mask: Array | None) -> Array:
        weights = np.ones(output.shape[:2], FLOAT) if mask is None else (mask != 0).astype(FLOAT)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        pooled: Array = np.einsum("nt,ntf->nf", weights, output)
        if self.normalize:
            pooled /= np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
        return pooled


def _only(suited: Sequence[Port], graph: IRGraph, need: str) -> Port:
    floats = [port for port in suited if port.dtype == FLOAT]
    if len(floats) != 1:
        raise InputError(f"{need}, but the outputs are {list(graph.outputs)}; pick one by outputs=")
    return floats[0]
