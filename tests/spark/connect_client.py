"""A client of the Spark Connect server at the given address."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession
from support import small_models as models
from support.small_models import assert_close

import bigdl_ir as bi
from bigdl_ir.spark import Predictor, shipping

ROW = [1.0, 2.0, 3.0, 4.0]


@dataclass(frozen=True)
class Times(bi.IROperator):
    factor: float
    row_wise = True

    def infer(self, x):
        return x

    def reference(self, x):
        return x * self.factor


spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
assert shipping.is_connect(spark)
df = spark.createDataFrame([(ROW,), ([1.0],)], "`the.x` array<float>")
model = bi.compile(models.mlp())

predictor = Predictor(model, "the.x", "y", outputType="vector", engine="python")
saved = str(Path("saved").resolve())
PipelineModel([predictor]).write().overwrite().save(saved)
[loaded] = PipelineModel.load(saved).stages
good, bad = loaded.transform(df).collect()
assert_close(good.y.toArray(), models.mlp_answer(ROW))
assert (bad.y, bad.y_error) == (None, "input 'x' needs 4 values, got 1")
assert loaded.engine_choice.engine == "python"

# The server has the JVM engine if an earlier test installed it in the Spark that they share.
expected = "jvm" if spark.catalog.functionExists("bigdl_score") else "python"
automatic = Predictor(model, "the.x", "y")
assert_close(automatic.transform(df).first().y, models.mlp_answer(ROW))
assert automatic.engine_choice.engine == expected

with pytest.raises(bi.InputError, match="has the columns"):
    Predictor(model, "nothing").transform(df)

tripled = bi.compile(models.through(Times(3.0))).udf(on_error="null")
spark.udf.register("tripled", tripled)
assert df.select(tripled("`the.x`")).first()[0] == [3, 6, 9, 12]
assert spark.sql("SELECT tripled(1, 2, 3, 4)").first()[0] == [3, 6, 9, 12]

int8 = bi.compile(models.mlp(), precision="int8", calibration=df, max_loss=None)
assert int8.quantization.skipped_rows == 1

spark.stop()
Path("done").touch()
