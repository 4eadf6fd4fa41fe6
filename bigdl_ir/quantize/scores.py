"""The score that labels imply when the user names no metric."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bigdl_ir.errors import InputError
from bigdl_ir.ir import Array


def label_score(labels: Array, predicted: Any) -> tuple[str, Callable[[Array, Array], float]]:
    """A name and a metric that suit these labels and fp32's predictions for their rows."""
    if labels.dtype.kind not in "fiub" or not np.isfinite(labels).all():
        raise InputError("labels must be class indices or finite numbers; for others, give metric=")
    if not isinstance(predicted, np.ndarray):
        raise InputError("the output's shape differs from row to row, so labels need a metric=")
    truth, scores = _flat(labels), _flat(predicted)
    width = scores.shape[1]
    if truth.shape[1] == 1 and width > 1:
        if (wrong := np.setdiff1d(truth, np.arange(width))).size:
            raise InputError(f"label {wrong[0]} is not a class index from 0 to {width - 1}")
        return "accuracy lost", lambda y, p: float(np.mean(_flat(p).argmax(1) == y.ravel()))
    if truth.shape != scores.shape:
        raise InputError(
            f"labels of shape {list(labels.shape[1:])} do not suit outputs of shape "
            f"{list(predicted.shape[1:])}; give metric= to compare them"
        )
    if scores.dtype.kind != "f":
        return "accuracy lost", lambda y, p: float(np.mean(_flat(p) == _flat(y)))
    if not np.isin(truth, (0, 1)).all():
        return "R² lost", _r_squared
    if width > 1 and (truth.sum(1) == 1).all():
        return "accuracy lost", lambda y, p: float(
            np.mean(_flat(p).argmax(1) == _flat(y).argmax(1))
        )
    threshold = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0
    return "hit rate lost", lambda y, p: float(np.mean((_flat(p) > threshold) == _flat(y)))


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)


def _r_squared(labels: Array, predicted: Array) -> float:
    truth = _flat(labels).astype(np.float64)
    spread = truth.var(0)
    return float(1 - np.mean(np.square(_flat(predicted) - truth) / np.where(spread, spread, 1)))
