"""End to end on Spark, beside ONNX Runtime in predict_batch_udf and in a hand-written arrow_udf.

python -m benchmarks.spark photos --photos FOLDER    # FOLDER holds labels.csv (file,label)
python -m benchmarks.spark text | table
python -m benchmarks.spark executors | memory --photos FOLDER
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import BarrierTaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, FloatType, IntegerType
from tabulate import tabulate

import bigdl_ir as bi
from benchmarks import harness, models
from benchmarks import spark_peers as peers
from bigdl_ir.spark import Predictor
from bigdl_ir.spark.shipping import model_file

#: Gives a DataFrame whose column "y" is the answer.
Query: TypeAlias = Callable[[DataFrame], DataFrame]
CALIBRATION_PHOTOS = 250


def start(master: str, one_core: bool) -> SparkSession:
    if one_core:  # the JVM and the workers inherit it
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    root = str(Path(__file__).parents[1])
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, PYTHONPATH=root)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.files.openCostInBytes": str(2**27),  # a file is a task
    }
    session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session


def stored(spark: SparkSession, column: Any, folder: Path, files: int = 1) -> DataFrame:
    """The column as "x", read from Parquet."""
    table, path = pa.table({"x": column}), Path(tempfile.mkdtemp(dir=folder))
    rows = -(-len(table) // files)
    for number in range(files):
        part = table.slice(number * rows, rows)
        pq.write_table(part, path / f"{number}.parquet", row_group_size=100_000)
    return spark.read.parquet(str(path))


def ours(model: bi.Model, answer: str = "scores", **options: Any) -> Query:
    predictor = Predictor(model, "x", "scores", engine="python", **options)
    return lambda df: predictor.transform(df).selectExpr(f"{answer} AS y", "scores_error")


def theirs(udf: Any) -> Query:
    return lambda df: df.select(udf("x").alias("y"))


def run(query: Query, df: DataFrame) -> None:
    query(df).write.format("noop").mode("overwrite").save()


def race(queries: Mapping[str, Query], df: DataFrame, rounds: int) -> None:
    """The first query's answers are the standard. Getting each one's answers warms it up."""
    answers = {
        name: np.stack(query(df).select("y").toArrow()["y"].to_numpy())
        for name, query in queries.items()
    }
    jobs = {name: partial(run, query, df) for name, query in queries.items()}
    seconds = harness.interleaved(jobs, rounds, warm_up=False)
    first = next(iter(queries))
    rows = []
    for name, answer in answers.items():
        if answer.dtype.kind == "i":
            agreement = f"{np.mean(answer == answers[first]):.1%} equal"
        else:
            agreement = f"within {harness.error(answer, answers[first]):.0e} of the range"
        speed = len(answer) / seconds[name]
        rows.append([name, seconds[name], speed, seconds[first] / seconds[name], agreement])
    print(tabulate(rows, ["", "s", "rows/s", "speed", "answers"], "github", floatfmt=".2f"))


def resnet(**options: Any) -> bi.Model:
    image = bi.Image(resize=256, crop=224, mean=models.MEAN, std=models.STD)
    source = models.onnx_file("resnet50")
    return bi.compile(source, preprocess=image, postprocess=bi.TopK(1), **options)


def photos(options: argparse.Namespace, folder: Path) -> None:
    encoded, _ = models.photos(options.photos)
    encoded = [encoded[i] for i in np.random.default_rng(0).permutation(len(encoded))]
    int8 = models.FOLDER / "spark-resnet50-int8.bir"
    if not int8.exists():
        resnet(precision="int8", calibration=encoded[:CALIBRATION_PHOTOS]).save(int8)
    classify = partial(peers.classify, models.onnx_file("resnet50"))
    spark = start("local[1]", one_core=True)
    queries = {
        "predict_batch_udf": theirs(peers.batch_udf(classify, IntegerType(), options.batch or 8)),
        "arrow_udf": theirs(peers.arrow_udf(classify, IntegerType(), options.batch or 8)),
        "bigdl_ir fp32": ours(resnet(), "scores[0].index"),
        "bigdl_ir int8": ours(bi.Model.load(int8), "scores[0].index"),
    }
    unseen = encoded[CALIBRATION_PHOTOS:][: options.rows]
    race(queries, stored(spark, unseen, folder), options.rounds)


def text(options: argparse.Namespace, folder: Path) -> None:
    source, tokenizer = models.onnx_file("minilm"), models.tokenizer_file()
    embed, vector = partial(peers.embed, source, tokenizer), ArrayType(FloatType())
    step = bi.Text(tokenizer, peers.MAX_LENGTH)
    spark = start("local[1]", one_core=True)
    queries = {
        "predict_batch_udf, 32 a batch": theirs(peers.batch_udf(embed, vector, 32)),
        "arrow_udf, sorted": theirs(peers.arrow_udf(embed, vector, options.batch or 8)),
        "bigdl_ir": ours(bi.compile(source, preprocess=step, postprocess=bi.MeanPool(True))),
    }
    race(queries, stored(spark, models.paragraphs(options.rows or 500), folder), options.rounds)


def numbers(rows: int) -> pa.Array:
    [x] = models.random_inputs("mlp", rows)
    return pa.ListArray.from_arrays(np.arange(rows + 1) * x.shape[1], x.ravel())


def table(options: argparse.Namespace, folder: Path) -> None:
    source = models.onnx_file("mlp")
    score, shapes = partial(peers.score, source), {"input_tensor_shapes": [[64]]}
    spark = start("local[1]", one_core=True)
    queries = {
        "predict_batch_udf": theirs(peers.batch_udf(score, FloatType(), 10_000, **shapes)),
        "arrow_udf": theirs(peers.arrow_udf(score, FloatType(), options.batch or 1000)),
        "bigdl_ir, Python engine": ours(bi.compile(source), outputType="scalar"),
    }
    race(queries, stored(spark, numbers(options.rows or 2_000_000), folder), options.rounds)


def executors(options: argparse.Namespace, folder: Path) -> None:
    """One task keeps one executor busy, and two tasks both."""
    encoded = models.photos(options.photos)[0][: options.rows]
    spark = start("local-cluster[2,1,1024]", one_core=False)
    query = ours(resnet(), "scores[0].index")
    frames = {count: stored(spark, encoded, folder, count) for count in (2, 1)}
    on_both_workers(spark, dict)
    run(query, frames[2])
    jobs = {count: partial(run, query, df) for count, df in frames.items()}
    seconds = harness.interleaved(jobs, options.rounds, warm_up=False)
    print(f"1 executor {seconds[1]:.2f} s, 2 {seconds[2]:.2f} s: {seconds[1] / seconds[2]:.2f}x")


def memory_of(pid: int) -> dict[str, float]:
    """MiB: the peak, and the pages that no other process shares."""
    text = Path(f"/proc/{pid}/status").read_text() + Path(f"/proc/{pid}/smaps_rollup").read_text()
    sizes = {name: int(kib) / 1024 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", text)}
    return {"peak": sizes["VmHWM"], "own": sizes["Private_Clean"] + sizes["Private_Dirty"]}


def descendants(pid: int) -> Iterator[int]:
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


def on_both_workers(spark: SparkSession, function: Callable[[], Any]) -> list[Any]:
    def task(_: Iterator[int]) -> list[Any]:
        BarrierTaskContext.get().barrier()
        return [function()]

    while spark.sparkContext.defaultParallelism < 2:
        time.sleep(0.1)
    return spark.sparkContext.parallelize(range(2), 2).barrier().mapPartitions(task).collect()


def memory(options: argparse.Namespace, folder: Path) -> None:
    encoded = models.photos(options.photos)[0]
    spark = start("local-cluster[2,1,1024]", one_core=False)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 16)
    on_both_workers(spark, dict)

    def after(model: bi.Model, column: Any) -> list[float]:
        run(ours(model), stored(spark, column, folder, 2))
        name = model_file(model).name
        pids = [p for p in descendants(os.getpid()) if name in Path(f"/proc/{p}/maps").read_text()]
        assert len(pids) == 2, f"two workers should hold the model, not {len(pids)}"
        return [max(memory_of(pid)[kind] for pid in pids) for kind in ("peak", "own")]

    b = bi.Builder()
    colour = b.add(bi.ops.Reduce("mean", (2, 3)), b.input("x", (None, 3, 224, 224)))
    tiny = b.build(b.add(bi.ops.Linear(), colour, weight=np.eye(3)))
    model = resnet()
    rows = [
        ["no weights, 32 photos", *after(bi.compile(tiny, preprocess=bi.Image()), encoded[:32])]
    ]
    rows += [[f"ResNet-50, {n} photos", *after(model, encoded[:n])] for n in (32, 320)]
    print(tabulate(rows, ["each worker", "peak MiB", "unshared MiB"], "github", floatfmt=".0f"))
    weights = sum(w.nbytes for element in model.graph.elements for w in element.weights.values())
    print(f"weights: {weights / 2**20:.0f} MiB;", *re.findall(".*activations.*", model.explain()))


def main() -> None:
    parts = {part.__name__: part for part in (photos, text, table, executors, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files with a labels.csv")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--batch", type=int, help="ONNX Runtime's batch size")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.photos is None and options.part not in ("text", "table"):
        parser.error(f"{options.part} needs --photos")
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))
        SparkSession.active().stop()


if __name__ == "__main__":
    main()
