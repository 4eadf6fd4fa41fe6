"""A seeded sample from across a whole DataFrame, for calibration."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigdl_ir.errors import InputError
from bigdl_ir.spark.schema import arrow_field, resolve

#: A random sample's size varies, so it is drawn a little larger.
_SURPLUS = 1.15


def arrow_schema(df: DataFrame) -> pa.Schema:
    return pa.schema(arrow_field(field.name, field.dataType) for field in df.schema)


def arrow_fields(df: DataFrame, names: Sequence[str]) -> list[pa.Field]:
    return list(map(arrow_field, names, resolve(df, names)[1]))


def sample(
    df: DataFrame, names: Sequence[str], wanted: int, at_once: int, seed: int
) -> Iterator[list[pa.ChunkedArray]]:
    """About `wanted` rows of these columns, reaching the driver about `at_once` at a time."""
    if df.isStreaming:
        raise InputError("a stream cannot be sampled; read some of its data as a batch")

    def serialized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            yield pa.record_batch([[sink.getvalue().to_pybytes()]], names=["batch"])

    count = df.count()
    columns = [column.alias(f"c{n}") for n, column in enumerate(resolve(df, names)[0])]
    drawn = df.select(*columns, F.rand(seed).alias("key"))
    drawn = drawn.where(F.col("key") < _SURPLUS * wanted / max(count, 1))
    parts = max(1, math.ceil(min(wanted, count) / at_once))
    ordered = drawn.repartition(parts, "key").sortWithinPartitions("key").drop("key")
    for [batch] in ordered.mapInArrow(serialized, "batch binary").toLocalIterator():
        yield list(pa.ipc.open_stream(bytes(batch)).read_all().columns)
