"""The JVM engine beside ONNX Runtime in predict_batch_udf: Parquet to scores, on one core.

python -m benchmarks.jvm mlp | recommender
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.types import FloatType
from tabulate import tabulate

import bigdl_ir as bi
from benchmarks import harness, models
from benchmarks import spark_peers as peers
from benchmarks.spark import Query, run, start
from bigdl_ir import ops
from bigdl_ir.ir import Array
from bigdl_ir.spark import Predictor

USERS, ITEMS, EMBEDDING, FEATURES = 1_000_000, 100_000, 32, 16
COMPARED_ROWS = 100_000
PEER = "predict_batch_udf + ONNX Runtime"


def mlp(rows: int, folder: Path) -> tuple[Path, dict[str, Array]]:
    return models.onnx_file("mlp"), {"x": models.random_inputs("mlp", rows)[0]}


def recommender(rows: int, folder: Path) -> tuple[Path, dict[str, Array]]:
    """Two embeddings and some features, concatenated, then 256-128-1."""
    b, rng = bi.Builder(), np.random.default_rng(0)
    normal = partial(rng.standard_normal, dtype=np.float32)
    sizes = {"user": USERS, "item": ITEMS}
    parts = [
        b.add(ops.Gather(), b.constant(normal((size, EMBEDDING))), b.input(name, (None,), np.int64))
        for name, size in sizes.items()
    ]
    y = b.add(ops.Concat(1), *parts, b.input("x", (None, FEATURES)))
    for n_in, n_out in ((2 * EMBEDDING + FEATURES, 256), (256, 128), (128, 1)):
        y = b.add(ops.Linear(), y, weight=normal((n_out, n_in)) / n_in**0.5, bias=normal(n_out))
        y = b.add(ops.Relu(), y) if n_out > 1 else y
    bi.export_onnx(b.build(y=y), folder / "recommender.onnx")
    ids = {name: rng.integers(0, size, rows) for name, size in sizes.items()}
    return folder / "recommender.onnx", {**ids, "x": normal((rows, FEATURES))}


def write(inputs: dict[str, Array], path: Path) -> None:
    columns = {
        name: x
        if x.ndim == 1
        else pa.ListArray.from_arrays(np.arange(len(x) + 1) * x.shape[1], x.ravel())
        for name, x in inputs.items()
    }
    pq.write_table(pa.table(columns), path, row_group_size=100_000)


def ours(model: bi.Model) -> Query:
    predictor = Predictor(model, outputCol="y", outputType="scalar", engine="jvm")
    return lambda df: predictor.transform(df).select("y", "y_error")


def theirs(source: Path, inputs: dict[str, Array], batch: int) -> Query:
    shapes = [list(x.shape[1:]) or None for x in inputs.values()]
    score = partial(peers.score, source)
    # Spark counts the function's parameters.
    predict = score if len(inputs) == 1 else lambda user, item, x: score(user, item, x)
    udf = peers.batch_udf(predict, FloatType(), batch, input_tensor_shapes=shapes)
    return lambda df: df.select(udf(*inputs).alias("y"))


def scan(df: DataFrame) -> DataFrame:
    """Decodes every value, and does as little else as it can."""
    return df.selectExpr(" + ".join("x[0]" if name == "x" else name for name in df.columns))


def measure(options: argparse.Namespace, folder: Path) -> None:
    source, inputs = options.model(options.rows, folder)
    arrays = tuple(inputs.values())
    write(inputs, folder / "0.parquet")
    int8 = {"precision": "int8", "calibration": tuple(x[:4096] for x in arrays), "max_loss": None}
    compiled = {
        "fp32": bi.compile(source, threads=1),
        "int8": bi.compile(source, threads=1, **int8),
    }
    spark = start("local[1]", one_core=True)
    df = spark.read.parquet(str(folder / "0.parquet"))

    queries = {PEER: theirs(source, inputs, options.batch)}
    queries |= {f"JVM {precision}": ours(model) for precision, model in compiled.items()}
    write({name: x[:COMPARED_ROWS] for name, x in inputs.items()}, folder / "some")
    some = spark.read.parquet(str(folder / "some"))
    answers = {n: query(some).select("y").toArrow()["y"].to_numpy() for n, query in queries.items()}
    jobs: dict[str, Callable[[], Any]] = {n: partial(run, q, df) for n, q in queries.items()}
    jobs["scan alone"] = partial(run, scan, df)
    jobs |= {f"{p} alone": partial(model.predict, *arrays) for p, model in compiled.items()}
    for name in jobs.keys() - {PEER}:
        jobs[name]()
    seconds = harness.interleaved(jobs, options.rounds, warm_up=False)

    rows = []
    for name, took in seconds.items():
        alone = seconds.get(f"{name.removeprefix('JVM ')} alone")
        error = harness.error(answers[name], answers[PEER]) if name in answers else None
        floor = alone and took / (seconds["scan alone"] + alone)
        rows.append([name, took, seconds[PEER] / took if name in answers else None, floor, error])
    headings = ["", "s", "speed", "of scan + model", "error"]
    print(tabulate(rows, headings, "github", floatfmt=["", ".2f", ".1f", ".2f", ".0e"]))

    if not options.tenfold:
        return
    for number in range(1, 10):
        (folder / f"{number}.parquet").hardlink_to(folder / "0.parquet")
    many = spark.read.parquet(str(folder / "*.parquet"))
    began = time.perf_counter()
    run(queries["JVM fp32"], many)
    took = time.perf_counter() - began
    print(f"JVM fp32, {many.count():,} rows: {took:.1f} s")


def main() -> None:
    choices = {model.__name__: model for model in (mlp, recommender)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=choices)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--batch", type=int, default=10_000, help="the peer's batch size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also time ten times the rows")
    options = parser.parse_args()
    options.model = choices[options.model]
    with tempfile.TemporaryDirectory() as folder:
        measure(options, Path(folder))


if __name__ == "__main__":
    main()
