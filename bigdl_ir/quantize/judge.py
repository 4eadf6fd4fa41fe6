"""Judges a candidate graph on some rows: by the user's metric, by labels, or against fp32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from bigdl_ir.engine import Engine
from bigdl_ir.errors import InputError
from bigdl_ir.ir import Array, IRGraph
from bigdl_ir.quantize.measures import Measure, measures_for, numbers
from bigdl_ir.quantize.sample import Batch, count_rows
from bigdl_ir.quantize.scores import label_score

#: metric(expected, predicted), as in scikit-learn. It may be a score or an error.
Metric: TypeAlias = Callable[[Any, Any], float]
#: The arrays of each batch, for each output.
Outputs: TypeAlias = list[list[Array]]

#: Labels judge alone once the budget comes to this many rows.
ROWS_IN_BUDGET = 10


@dataclass(frozen=True)
class Head:
    """What follows the graph. `apply(outputs, inputs)` gives what the user sees."""

    kind: Literal["classes", "embeddings"] | None
    apply: Callable[[list[Array], list[Array]], Any]


@dataclass(frozen=True)
class Verdict:
    measure: str
    loss: float
    #: What the budget must cover: the loss with a margin for the luck of the sample.
    bound: float
    notes: tuple[str, ...] = ()


class Judge:
    def __init__(
        self,
        graph: IRGraph,
        batches: Sequence[Batch],
        labels: Array | None,
        metric: Metric | None,
        head: Head | None,
        max_loss: float | None,
        threads: int | None,
    ) -> None:
        self._batches, self._head, self._threads = batches, head, threads
        self._metric, self._labels = metric, None
        self.fp32 = [batch.outputs for batch in batches]
        kind = head.kind if head else None
        if labels is not None:
            self._labels = labels[np.concatenate([batch.places for batch in batches])]
        if metric:
            self._name = f"{getattr(metric, '__name__', 'metric')} lost"
            self._predict = self._as_user_sees
        elif self._labels is not None:
            self._predict = lambda outputs: _joined(self._measured(outputs)[0])
            self._name, self._metric = label_score(self._labels, self._predict(self.fp32))
            kind = kind or ("classes" if "accuracy" in self._name else None)
        self._expected = self._measured(self.fp32)
        self._measures: list[tuple[int, Measure]] = []
        few = count_rows(batches) * (max_loss or 0) < ROWS_IN_BUDGET
        if not metric and (labels is None or few):
            judged = zip(graph.results.values(), self._expected, strict=False)
            for index, (value, expected) in enumerate(judged):
                found = measures_for(graph, value, expected, None if index else kind)
                self._measures += [(index, measure) for measure in found]
        if self._metric:
            self._take_baseline(self._metric)

    def __call__(self, candidate: IRGraph) -> Verdict:
        engine = Engine(candidate, self._threads)
        return self.verdict([engine.run(batch.inputs).outputs for batch in self._batches])

    def verdict(self, outputs: Outputs) -> Verdict:
        actual = self._measured(outputs)
        verdicts, notes = [], []
        for index, measure in self._measures:
            verdicts.append(
                Verdict(measure.name, *measure.loss(self._expected[index], actual[index]))
            )
            if measure.class_axis:
                share = _agreement(self._expected[index], actual[index], measure.class_axis)
                notes.append(f"The top class is fp32's in {share:.1%} of the judged cases.")
        if not self._metric:
            worst = max(verdicts, key=lambda verdict: verdict.bound)
            return Verdict(worst.measure, worst.loss, worst.bound, tuple(notes))
        score = _score(self._metric, self._truth, self._predict(outputs))
        fall = (self._baseline - score) / (abs(self._baseline) or 1)
        loss = fall * self._direction if self._direction else abs(fall)
        loss = float(np.nan_to_num(loss, nan=np.inf))
        subject = self._name.removesuffix(" lost")
        notes.insert(0, f"The {subject} is {score:.4g}, where fp32's is {self._baseline:.4g}.")
        notes += [
            f"With so few labels the budget also bounds the {v.measure}: {v.loss:.2g}."
            for v in verdicts
        ]
        bound = max([loss, *(verdict.bound for verdict in verdicts)])
        return Verdict(f"share of fp32's {self._name}", loss, bound, tuple(notes))

    def _take_baseline(self, metric: Metric) -> None:
        predicted = self._predict(self.fp32)
        self._truth = predicted if self._labels is None else self._labels
        self._baseline = _score(metric, self._truth, predicted)
        if not np.isfinite(self._baseline):
            raise InputError(f"the metric gives {self._baseline} for the fp32 model")
        # Predictions for the wrong rows are worse, which tells a score from an error.
        # Where they do not, any change counts as a loss.
        wrong = [_score(metric, self._truth, _shuffled(predicted, seed)) for seed in range(8)]
        self._direction = (max(wrong) < self._baseline) - (min(wrong) > self._baseline)

    def _measured(self, outputs: Outputs) -> Outputs:
        """Batches of outputs, turned into each output's batches."""
        if self._head and self._head.kind == "embeddings":
            pairs = zip(outputs, self._batches, strict=True)
            return [[self._head.apply(y, batch.inputs) for y, batch in pairs]]
        return [[np.atleast_1d(y) for y in batches] for batches in zip(*outputs, strict=True)]

    def _as_user_sees(self, outputs: Outputs) -> Any:
        seen = []
        for y, batch in zip(outputs, self._batches, strict=True):
            result = self._head.apply(y, batch.inputs) if self._head else tuple(y)
            seen.append(result if isinstance(result, tuple) else (result,))
        joined = tuple(map(_joined, zip(*seen, strict=True)))
        return joined if len(joined) > 1 else joined[0]


def harm(candidate: IRGraph, batches: Sequence[Batch], threads: int | None) -> float:
    """How far a graph's outputs lie from fp32's, in a way that a few rows can rank layers by."""
    engine = Engine(candidate, threads)
    actual = zip(*(engine.run(batch.inputs).outputs for batch in batches), strict=True)
    expected = zip(*(batch.outputs for batch in batches), strict=True)
    total = 0.0
    for wanted, found in zip(expected, actual, strict=True):
        arrays = [[np.atleast_1d(y).astype(np.float32) for y in ys] for ys in (wanted, found)]
        total += numbers(arrays[0]).loss(*arrays)[0] ** 2
    return total


def _score(metric: Metric, expected: Any, predicted: Any) -> float:
    score = np.asarray(metric(expected, predicted))
    if score.size != 1 or score.dtype.kind not in "fiub":
        raise InputError(f"the metric must give one number, got {score.dtype}{list(score.shape)}")
    return float(score.item())


def _shuffled(rows: Any, seed: int) -> Any:
    """Predictions in another order, in which each row keeps its shape."""
    if isinstance(rows, tuple):
        return tuple(_shuffled(part, seed) for part in rows)
    order = np.random.default_rng(seed).permutation(len(rows))
    if isinstance(rows, np.ndarray):
        return rows[order]
    return [np.resize(rows[other], row.shape) for row, other in zip(rows, order, strict=True)]


def _joined(batches: Sequence[Array]) -> Any:
    """One array, or a list of rows if their shapes differ."""
    if len({y.shape[1:] for y in batches}) > 1:
        return [row for y in batches for row in y]
    return np.concatenate([np.atleast_1d(y) for y in batches])


def _agreement(expected: Sequence[Array], actual: Sequence[Array], axis: int) -> float:
    pairs = zip(expected, actual, strict=True)
    return float(
        np.concatenate([(a.argmax(axis) == b.argmax(axis)).ravel() for a, b in pairs]).mean()
    )
