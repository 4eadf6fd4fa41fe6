"""Measures of how far an output lies from fp32's, one for each kind of output.

Each is smooth: it learns from every row, not only from the one in a hundred whose answer flips.
That is what lets about a hundred rows judge a budget of 0.01.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigdl_ir.ir import Array, IRElement, IRGraph, ops
from bigdl_ir.ir.types import FLOAT

#: An output with fewer columns is judged by its worst column, and is no embedding.
WIDE = 64
#: Timid class scores are sharpened to this mean confidence, so that a changed class still counts.
CONFIDENCE = 0.9


@dataclass(frozen=True)
class Measure:
    name: str
    #: From fp32's output and another, [rows, parts]. The part with the worst mean counts.
    row_losses: Callable[[Array, Array], Array]
    #: Whether the loss is the square root of that mean.
    squared: bool = False
    #: The axis of the classes, if it judges classes.
    class_axis: int | None = None

    def loss(self, expected: Sequence[Array], actual: Sequence[Array]) -> tuple[float, float]:
        """The loss over these batches, and the same with one standard error added."""
        with np.errstate(all="ignore"):
            rows = np.concatenate(list(map(self.row_losses, expected, actual)))
            means = rows.mean(0), rows.mean(0) + rows.std(0) / np.sqrt(len(rows))
        loss, bound = (np.nan_to_num(mean.max(), nan=np.inf) for mean in means)
        power = 0.5 if self.squared else 1
        return max(float(loss), 0) ** power, max(float(bound), 0) ** power


def measures_for(
    graph: IRGraph, value: str, expected: Sequence[Array], kind: str | None
) -> list[Measure]:
    """What an output is held to. Without a `kind`, the graph and fp32's batches tell which."""
    shape, producer = expected[0].shape, _producer(graph, value)
    op = producer and producer.op
    if expected[0].dtype != FLOAT:
        return [Measure("share of answers that differ from fp32's", _changed)]
    if isinstance(op, ops.Softmax) and producer and len(op.axes) == 1:
        same_shape = graph.types[producer.name].shape == graph.types[value].shape
        axis = op.axes[0] if same_shape else 1
        if 0 < axis < len(shape) and len({y.shape[axis] for y in expected}) == 1:
            return [_classes(expected, axis, probabilities=not op.log)]
    if kind == "embeddings":
        return [EMBEDDINGS]
    width = _width(expected)
    if kind == "classes" and width > 1:
        sums = np.concatenate([y.reshape(len(y), -1).sum(1) for y in expected])
        probabilities = min(y.min() for y in expected) >= 0 and np.allclose(sums, 1, atol=1e-3)
        return [_classes(expected, None, probabilities)]
    scores = isinstance(op, ops.Linear | ops.Conv | ops.Add | ops.Sigmoid)
    if not scores and len(shape) in (2, 3) and shape[-1] >= WIDE:
        return [EMBEDDINGS]
    if width < 2 or not _look_like_logits(expected):
        return [numbers(expected)]
    classes = _classes(expected, None, probabilities=False)
    return [classes] if width >= WIDE else [classes, numbers(expected)]


def numbers(expected: Sequence[Array]) -> Measure:
    width = _width(expected)
    columns = width if 0 < width < WIDE else 1
    cells = np.concatenate([y.reshape(-1, columns) for y in expected]).astype(np.float64)
    cells = np.where(np.isfinite(cells), cells, 0)[:: max(1, len(cells) // 2**20)]
    low, high = np.quantile(cells, [0.01, 0.99], axis=0) if len(cells) else (0, 0)
    span = np.where(high > low, high - low, np.abs(cells).max(0, initial=1e-30))

    def row_losses(wanted: Array, found: Array) -> Array:
        errors = np.where(found == wanted, 0, np.subtract(found, wanted, dtype=np.float64))
        squares = np.square(errors.reshape(len(errors), -1, columns) / span)
        return np.asarray(squares.sum(1) / max(squares.shape[1], 1))

    return Measure("root mean square error as a share of fp32's range", row_losses, squared=True)


def _row_means(losses: Array) -> Array:
    return np.asarray(losses.reshape(len(losses), -1).mean(1, keepdims=True))


def _changed(wanted: Array, found: Array) -> Array:
    return _row_means(wanted != found)


def _cosine_lost(wanted: Array, found: Array) -> Array:
    def unit(x: Array) -> Array:
        return np.asarray(x / (np.linalg.norm(x.astype(np.float64), axis=-1)[..., None] + 1e-30))

    return _row_means(np.square(unit(wanted) - unit(found)).sum(-1) / 2)


EMBEDDINGS = Measure("1 - mean cosine to fp32", _cosine_lost)


def _producer(graph: IRGraph, value: str) -> IRElement | None:
    element = graph.producers.get(value)
    while element and isinstance(element.op, ops.Reshape):
        element = graph.producers.get(element.inputs[0])
    return element


def _width(expected: Sequence[Array]) -> int:
    """The length of the one vector that each row has; 0 if a row has any other shape."""
    shapes = {tuple(size for size in y.shape[1:] if size != 1) or (1,) for y in expected}
    return shapes.pop()[0] if len(shapes) == 1 and len(next(iter(shapes))) == 1 else 0


def _logits(y: Array, axis: int | None, probabilities: bool) -> Array:
    """[rows, places, classes]."""
    y = y.reshape(len(y), -1) if axis is None else np.moveaxis(y, axis, -1)
    y = y.reshape(len(y), -1, y.shape[-1])
    return np.log(np.maximum(y, 1e-38)) if probabilities else y


def _softmax(logits: Array, sharpness: float) -> Array:
    with np.errstate(all="ignore"):
        powers = np.exp((logits - logits.max(-1, keepdims=True)) * sharpness)
        return np.asarray(powers / powers.sum(-1, keepdims=True))


def _look_like_logits(expected: Sequence[Array]) -> bool:
    """A softmax of them is confident, and not always of one class."""
    scores = np.concatenate([_logits(y, None, False) for y in expected])
    confident = _softmax(scores, 1).max(-1).mean() >= 0.25 + 1 / scores.shape[-1]
    return bool(confident) and len(np.unique(scores.argmax(-1))) > 1


def _classes(expected: Sequence[Array], axis: int | None, probabilities: bool) -> Measure:
    logits = partial(_logits, axis=axis, probabilities=probabilities)
    scores = np.concatenate([logits(y)[:, ::61].reshape(-1, logits(y).shape[2]) for y in expected])
    steps = 2 ** np.arange(0, 16, 0.25)
    sharpness = float(
        next((s for s in steps if _softmax(scores, s).max(-1).mean() >= CONFIDENCE), steps[-1])
    )

    def row_losses(wanted: Array, found: Array) -> Array:
        moved = _softmax(logits(wanted), sharpness) - _softmax(logits(found), sharpness)
        return _row_means(np.square(moved).sum(-1))

    name = "squared distance from fp32's class probabilities"
    return Measure(name, row_losses, class_axis=1 if axis is None else axis)
