"""The rows that quantization learns from, and those that it is judged on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from bigdl_ir.engine import Engine
from bigdl_ir.errors import InputError
from bigdl_ir.ir import BATCH, Array, IRGraph
from bigdl_ir.ir.dims import symbols_of
from bigdl_ir.ir.ports import bind_sizes
from bigdl_ir.ir.types import static
from bigdl_ir.quantize.layers import work
from bigdl_ir.quantize.progress import progress

MOST_ROWS = 8192
#: The sample stays within this many multiply-adds, down to 256 rows.
SAMPLE_WORK = 2**40
#: Its inputs and outputs stay within this many bytes, down to FEWEST_TO_SPLIT rows.
SAMPLE_BYTES = 2**28
#: A batch stays within this many bytes of all its inner values, down to one row.
BATCH_BYTES = 2**29
#: With fewer rows than this, calibration needs them all.
FEWEST_TO_SPLIT = 40


@dataclass(frozen=True)
class Batch:
    inputs: list[Array]
    #: What fp32 gives.
    outputs: list[Array]
    #: Where each row stood among those that the caller gave.
    places: Array

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Array) -> Batch:
        inputs, outputs = ([x[rows] for x in arrays] for arrays in (self.inputs, self.outputs))
        return Batch(inputs, outputs, self.places[rows])


@dataclass(frozen=True)
class Sample:
    calibration: list[Batch]
    #: Empty if there are too few rows to spare any.
    held_out: list[Batch]
    bad_rows: int


def count_rows(batches: Iterable[Batch]) -> int:
    return sum(map(len, batches))


def first_rows(batches: Sequence[Batch], rows: int) -> list[Batch]:
    """As many of the first batches as it takes to hold this many rows."""
    ends = np.cumsum([len(batch) for batch in batches])
    return list(batches[: int(np.searchsorted(ends, rows)) + 1])


def rows_wanted(graph: IRGraph) -> int:
    """How many rows are worth sampling for this graph."""
    if symbols_of(size for port in graph.inputs for size in port.shape) - {"batch"}:
        return 512
    return _affordable_rows(graph.specialized({"batch": 1}))


def sizes_of(graph: IRGraph, inputs: Sequence[Array]) -> dict[str, int]:
    return bind_sizes(graph.inputs, [x.shape for x in inputs])


def draw(graph: IRGraph, given: Sequence[Sequence[Array]], threads: int | None) -> Sample:
    """Choose rows with a fixed seed, run them in fp32, drop the bad ones, and hold half out."""
    engine = Engine(graph, threads)
    starts = np.cumsum([0, *map(rows_in, given)])
    whole = [Batch(list(x), [], np.arange(*starts[i : i + 2])) for i, x in enumerate(given)]
    divisible = engine.obstacle is None
    rng = np.random.default_rng(0)
    halves = _halves(graph, whole, rng) if divisible else [whole, []]
    good: list[list[Batch]] = [[], []]
    first_fault = ""
    for half, batch in progress([(i, b) for i in (0, 1) for b in halves[i]], "running fp32"):
        result = engine.run(batch.inputs)
        faults = {**_rows_with_nan(result.outputs if divisible else []), **result.faults}
        first_fault = first_fault or next(iter(faults.values()), "")
        batch = Batch(batch.inputs, result.outputs, batch.places)
        if not faults:
            good[half].append(batch)
        elif divisible and len(faults) < len(batch):
            good[half].append(batch.take(np.delete(np.arange(len(batch)), list(faults))))
    calibration, held_out = good
    usable = count_rows(calibration + held_out)
    if not usable:
        raise InputError(f"every calibration row is bad; the first: {first_fault}")
    if usable < FEWEST_TO_SPLIT or not calibration:
        calibration, held_out = calibration + held_out, []
    return Sample(calibration, held_out, count_rows(halves[0] + halves[1]) - usable)


def rows_in(inputs: Sequence[Array]) -> int:
    return len(np.atleast_1d(inputs[0]))


def _rows_with_nan(outputs: Sequence[Array]) -> dict[int, str]:
    rows = (np.flatnonzero(np.isnan(y).reshape(len(y), -1).any(1)) for y in outputs)
    return {int(row): "the model gives NaN for it" for found in rows for row in found}


def _bytes(sized: IRGraph, values: Iterable[str]) -> int:
    types = (sized.types[name] for name in values)
    return max(1, sum(prod(static(t.shape)) * t.dtype.itemsize for t in types))


def _one_row(graph: IRGraph, batch: Batch) -> IRGraph:
    return graph.specialized(sizes_of(graph, [x[:1] for x in batch.inputs]))


def _affordable_rows(one_row: IRGraph) -> int:
    ports = [*(port.name for port in one_row.inputs), *one_row.results.values()]
    by_work = max(256, SAMPLE_WORK // max(work(one_row), 1) // 256 * 256)
    return min(MOST_ROWS, by_work, max(FEWEST_TO_SPLIT, SAMPLE_BYTES // _bytes(one_row, ports)))


def _halves(graph: IRGraph, batches: list[Batch], rng: np.random.Generator) -> list[list[Batch]]:
    largest = max(batches, key=lambda batch: sum(x[0].size for x in batch.inputs))
    total = count_rows(batches)
    wanted = min(total, rows_wanted(graph), _affordable_rows(_one_row(graph, largest)))
    chosen = rng.choice(total, wanted, replace=False)
    return [_regrouped(graph, batches, places, rng) for places in np.array_split(chosen, 2)]


def _regrouped(
    graph: IRGraph, batches: list[Batch], places: Array, rng: np.random.Generator
) -> list[Batch]:
    """The rows at these places, in random order, in batches of one shape and a bounded size."""
    by_shape = defaultdict(list)
    for batch in batches:
        if (rows := np.isin(batch.places, places)).any():
            by_shape[tuple(x.shape[1:] for x in batch.inputs)].append(batch.take(rows))
    varying = [name for name, type_ in graph.types.items() if not type_.is_static]
    regrouped = []
    for parts in by_shape.values():
        inputs = [np.concatenate(x) for x in zip(*(part.inputs for part in parts), strict=True)]
        joined = Batch(inputs, [], np.concatenate([part.places for part in parts]))
        step = max(1, BATCH_BYTES // _bytes(_one_row(graph, joined), varying))
        step = step if graph.inputs[0].shape[0] == BATCH else 1  # an export for one row
        order = rng.permutation(len(joined))
        regrouped += [joined.take(order[i : i + step]) for i in range(0, len(order), step)]
    return [regrouped[i] for i in rng.permutation(len(regrouped))]
