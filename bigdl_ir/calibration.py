"""The caller's calibration rows, in whatever form, as the batches that `quantize` takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bigdl_ir.columns import Image, TopK, steps
from bigdl_ir.columns.batches import Batch, Faults
from bigdl_ir.columns.binding import column_groups, likely_columns
from bigdl_ir.errors import InputError, located
from bigdl_ir.ir import Array
from bigdl_ir.ir.ports import match_inputs
from bigdl_ir.model import Model
from bigdl_ir.quantize import Head, quantize, rows_wanted
from bigdl_ir.tables import TableScorer

SEED = 0
#: Images of any size may lie in a DataFrame, so the driver fetches few at a time.
_IMAGES_AT_ONCE = 16


@dataclass
class Sample:
    inputs: list[list[Array]] = field(default_factory=list)
    labels: Any = None
    skipped: int = 0
    first_fault: str = "it is null"

    def add(self, batches: Iterable[Batch], faults: Faults, count: int, labels: Any) -> None:
        """Keep the good ones of `count` rows."""
        self.skipped += count
        for batch in batches:
            self.inputs.append(batch.inputs)
            self.skipped -= len(batch.rows)
            if labels is not None:
                self.labels = [*(self.labels or ()), *(labels[row] for row in batch.rows)]
        if faults:
            self.first_fault = faults[min(faults)]


def quantized(
    model: Model, rows: Any, input_columns: Any, labels: Any, budget: Mapping[str, Any]
) -> Model:
    """An fp32 model in int8. `budget` holds the options that `quantize` takes as they are."""
    if rows is None and budget["ranges"] is None:
        raise InputError("precision='int8' needs calibration=: some hundreds of typical rows")
    with located("calibration"):
        sample = Sample() if rows is None else draw(model, rows, input_columns, labels)
    labels = None if sample.labels is None else np.asarray(sample.labels)
    head = None
    if (step := model.postprocess) is not None:
        mask = steps.mask_input(model.graph, model.preprocess)
        head = Head(step.meaning, partial(steps.apply_head, step, mask))
        if isinstance(step, TopK) and labels is not None and budget["metric"] is None:
            labels = _class_numbers(labels, step)
    options = {"labels": labels, "head": head, "skipped": sample.skipped, **budget}
    graph, report = quantize(model.graph, sample.inputs, threads=model.threads, **options)
    return Model(graph, model.preprocess, model.postprocess, report, model.threads)


def draw(model: Model, rows: Any, input_columns: Any = None, labels: Any = None) -> Sample:
    """As many rows as `quantize` can use, from across all, through the model's preprocessing."""
    if hasattr(rows, "sparkSession"):
        sample = _from_spark(model, rows, input_columns, labels)
    elif hasattr(rows, "columns"):
        sample = _from_table(model, rows, input_columns, labels)
    elif model.preprocess is not None:
        sample = _from_lists(model, model.preprocess, rows, labels)
    else:
        arrays = match_inputs(model.inputs, rows if isinstance(rows, tuple) else [rows], {})
        sample = Sample([arrays], labels)
    if sample.skipped and not sample.inputs:
        raise InputError(f"none of {sample.skipped} rows is good; for one, {sample.first_fault}")
    return sample


def _from_lists(model: Model, step: steps.Preprocess, rows: Any, labels: Any) -> Sample:
    several = isinstance(rows, tuple) and len(rows) < 3 and not isinstance(rows[0], str | bytes)
    columns = steps.listed_columns(step, rows if several else [rows])
    chosen = _chosen(model, len(columns[0]))
    sample, faults = Sample(), Faults()
    batches = model.preprocessed([[column[row] for row in chosen] for column in columns], faults)
    sample.add(batches, faults, len(chosen), _of_rows(labels, len(columns[0]), chosen))
    return sample


def _from_table(model: Model, given: Any, input_columns: Any, labels: Any) -> Sample:
    try:
        # Arrow would make a column of pandas' index.
        table = pa.table(given.reset_index(drop=True) if hasattr(given, "reset_index") else given)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"the table cannot be read: {error}") from error
    scorer, names = _bind(model, table.schema, input_columns, labels)
    if unknown := [name for name in names if table.column_names.count(name) != 1]:
        raise InputError(f"{unknown[0]!r} must name one of the columns {table.column_names}")
    scorer.check(table.schema.field(name) for name in names)
    chosen = _chosen(model, len(table))
    columns = [table[name].take(chosen) for name in names]
    if isinstance(labels, str):
        return _from_columns(scorer, [columns])
    sample, faults = Sample(), Faults()
    batches = scorer.batches(columns, faults)
    sample.add(batches, faults, len(chosen), _of_rows(labels, len(table), chosen))
    return sample


def _from_spark(model: Model, df: Any, input_columns: Any, labels: Any) -> Sample:
    from bigdl_ir.spark import sampling

    if labels is not None and not isinstance(labels, str):
        raise InputError("a Spark DataFrame has no row order; give labels= a column's name")
    scorer, names = _bind(model, sampling.arrow_schema(df), input_columns, labels)
    scorer.check(sampling.arrow_fields(df, names))
    at_once = _IMAGES_AT_ONCE if isinstance(model.preprocess, Image) else scorer.slice_rows
    parts = sampling.sample(df, names, rows_wanted(model.graph), at_once, SEED)
    return _from_columns(scorer, parts)


def _bind(
    model: Model, schema: pa.Schema, input_columns: Any, labels: Any
) -> tuple[TableScorer, list[str]]:
    """The names of the input columns, and last that of the labels, if they are a column."""
    last = [labels] if isinstance(labels, str) else []
    if input_columns is None:
        others = pa.schema([column for column in schema if column.name not in last])
        input_columns = likely_columns(model.inputs, model.preprocess, others)
    groups = column_groups(model.inputs, model.preprocess, input_columns)
    names = [name for group in groups for name in group]
    return TableScorer(model, [len(group) for group in groups]), names + last


def _from_columns(scorer: TableScorer, parts: Iterable[Sequence[pa.ChunkedArray]]) -> Sample:
    sample = Sample()
    for columns in parts:
        count, labels, faults = len(columns[0]), None, Faults()
        if len(columns) > sum(scorer.counts):
            *columns, known = (column.filter(columns[-1].is_valid()) for column in columns)
            labels = known.to_pylist()
        sample.add(scorer.batches(columns, faults), faults, count, labels)
    return sample


def _chosen(model: Model, count: int) -> Array:
    size = min(count, rows_wanted(model.graph))
    return np.sort(np.random.default_rng(SEED).choice(count, size, replace=False))


def _of_rows(labels: Any, count: int, chosen: Array) -> Any:
    if labels is not None and (isinstance(labels, str) or len(labels) != count):
        raise InputError(f"labels= needs one label for each of the {count} rows")
    return None if labels is None else np.asarray(labels)[chosen]


def _class_numbers(labels: Array, head: TopK) -> Array:
    if head.labels is None or labels.dtype.kind not in "UO":
        return labels
    numbers = {name: number for number, name in enumerate(head.labels)}
    if unknown := [name for name in labels.tolist() if name not in numbers]:
        raise InputError(f"labels= holds {unknown[0]!r}, which is not one of TopK's labels")
    return np.array([numbers[name] for name in labels])
