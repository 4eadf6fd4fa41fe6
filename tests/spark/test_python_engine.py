"""What only Python workers do: images, text, dynamic shapes, SQL and users' operators."""

import os
import signal
from dataclasses import dataclass

import numpy as np
import pytest
from pyspark.sql import functions as F
from support import pictures, tokenizer
from support import small_models as models
from support.small_models import assert_close

import bigdl_ir as bi
from bigdl_ir.spark import Predictor, functions

COLOURS = {"red": (200, 30, 10), "green": (0, 90, 20), "blue": (5, 6, 250)}


@pytest.fixture
def photos(tmp_path):
    for name, colour in COLOURS.items():
        (tmp_path / f"{name}.png").write_bytes(pictures.plain(colour))
    (tmp_path / "cut.png").write_bytes(pictures.encoded(pictures.noise(20, 20))[:200])
    return str(tmp_path)


@pytest.mark.parametrize(
    ("source", "path", "column"),
    [("binaryFile", "path", "content"), ("image", "image.origin", "image")],
)
@pytest.mark.spark35
def test_images_to_labels(spark, photos, source, path, column):
    steps = {"preprocess": bi.Image(scale=1), "postprocess": bi.TopK(2, labels=list(COLOURS))}
    model = bi.compile(models.mean_colour(), **steps)
    result = Predictor(model, [column], "top").transform(spark.read.format(source).load(photos))
    wanted = "array<struct<label:string,index:int,score:float>>"
    assert result.schema["top"].dataType.simpleString() == wanted
    found = {os.path.basename(p): rest for p, *rest in result[[path, "top", "top_error"]].collect()}
    for index, (name, colour) in enumerate(COLOURS.items()):
        (best, _), reason = found[f"{name}.png"]
        assert (*best, reason) == (name, index, pytest.approx(max(colour)), None)
    assert found["cut.png"][0] is None
    assert "decode" in found["cut.png"][1]


@pytest.mark.spark35
def test_text_to_embeddings(spark):
    text = bi.Text(tokenizer.tokenizer(), max_length=8)
    model = bi.compile(models.embedding(), preprocess=text, postprocess=bi.MeanPool())
    texts = ["a b c", "", "東京 мир 🙂", "z " * 50]
    df = spark.createDataFrame([(t, "q") for t in [*texts, None]], "text string, query string")
    df = Predictor(model, ["query", "text"], "pair").transform(df)
    *found, null = Predictor(model, "text", "one").transform(df).collect()
    for row in found:
        for vector, parts in ((row.one, [row.text]), (row.pair, ["q", row.text])):
            assert_close(vector, models.TABLE[tokenizer.encode(*parts, max_length=8).ids].mean(0))
    assert null[2:] == (None,) * 4


def test_token_vectors_have_each_rows_own_length(spark):
    model = bi.compile(models.embedding(), preprocess=bi.Text(tokenizer.tokenizer()))
    texts = ["a b c d e", "", "f"]
    df = spark.createDataFrame([(text,) for text in texts], "text string")
    for text, (vectors,) in zip(texts, df.select(model.udf()("text")).collect(), strict=True):
        assert_close(vectors, models.TABLE[tokenizer.encode(text).ids])


@pytest.mark.spark35
def test_arrays_of_many_lengths(spark):
    model = bi.compile(models.doubling(("length",), np.int64))
    rows = [[1, 2], [2**61 + 1], [], None, [3, 4]]
    df = spark.createDataFrame([(x,) for x in rows], "x array<long>")
    found = Predictor(model).transform(df).collect()
    assert [row.prediction for row in found] == [[2, 4], [2**62 + 2], None, None, [6, 8]]
    assert [row.prediction_error for row in found] == [None, None, "input 'x' is empty", None, None]


def test_large_rows_are_scored_in_slices(spark):
    model = bi.compile(models.doubling((3, 1024, 1024)))  # two rows fill a slice
    x = F.when(F.col("id") == 3, F.array_repeat(F.lit(1).cast("tinyint"), 3 * 2**20))
    result = Predictor(model, engine="python").transform(spark.range(5).withColumn("x", x))
    found = result.select(F.col("prediction")[2][1023][1023]).collect()
    assert [value for (value,) in found] == [None, None, None, 2, None]


@pytest.mark.spark35
def test_a_registered_function_in_sql(spark):
    spark.udf.register("recommend", bi.compile(models.recommender()).udf(on_error="null"))
    spark.udf.register("mlp", bi.compile(models.mlp()).udf())
    rows = "VALUES (7, array(1, 2, 3, 4)), (99, array(1, 2, 3, 4)) AS t(u, f)"
    good, bad = spark.sql(f"SELECT recommend(u, f).score, mlp(u, 2, 3, 4) FROM {rows}").collect()
    assert_close(good[0], models.recommender_answer(7, [1, 2, 3, 4])[1])
    assert bad[0] is None
    assert_close(bad[1], models.mlp_answer([99, 2, 3, 4]))
    with pytest.raises(Exception, match="input 'x' needs 4 values, got 1"):
        spark.sql("SELECT mlp(array(1))").collect()


def watching(function):
    """A model whose one operator, defined as in a notebook, passes its rows through `function`."""

    @dataclass(frozen=True)
    class Watch(bi.IROperator):
        row_wise = True

        def infer(self, x):
            return x

        def reference(self, x):
            return function(x)

    return bi.compile(models.through(Watch()))


def numbered(spark, count, partitions=1):
    return spark.range(0, count, 1, partitions).withColumn("x", F.array_repeat("id", 4))


def test_an_operator_that_is_defined_again_runs_its_new_code(spark):
    for factor in (2, 3):
        model = watching(lambda x, factor=factor: x * factor)
        assert numbered(spark, 2).select(model.udf()("x")[0]).collect()[1][0] == factor


@pytest.mark.parametrize("way", ["predictor", "udf", "generator"])
@pytest.mark.spark35
def test_a_filter_on_the_score_runs_the_model_once(spark, tmp_path, monkeypatch, way):
    log = tmp_path / "seen"

    def note(x):
        with log.open("a") as file:
            file.writelines(f"{int(value)}\n" for value in x[:, 0])
        return x

    model, df = watching(note), numbered(spark, 20)
    if way == "generator":
        monkeypatch.setattr(functions, "spares_expensive_columns", lambda session: False)
    if way != "udf":
        df = Predictor(model, "x", "y").transform(df).where("id < 10")
    elif functions.spares_expensive_columns(spark):
        df = df.withColumn("y", model.udf()("x")).where("id < 10")
    else:
        df = df.where("id < 10").withColumn("y", model.udf().asNondeterministic()("x"))
    log.write_text("")
    assert [row.y[0] for row in df.where("y[0] > 4").collect()] == [5, 6, 7, 8, 9]
    assert sorted(map(int, log.read_text().split())) == list(range(10))


def test_a_killed_worker_loses_and_repeats_no_row(spark, tmp_path):
    killed, driver = tmp_path / "killed", os.getpid()

    def die_once(x):
        if os.getpid() != driver and (x == 10_500).any() and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    result = Predictor(watching(die_once), "x", "y").transform(numbered(spark, 22_000, 2))
    found = result.select("id", F.col("y")[0]).collect()
    assert killed.exists()
    assert list(map(tuple, found)) == [(n, n) for n in range(22_000)]
