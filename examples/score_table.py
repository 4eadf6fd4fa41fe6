"""Score the numeric columns of a Parquet table, and count the bad rows by their reason.

spark-submit examples/score_table.py churn.onnx customers/ scored/ age income visits
"""

import argparse

from pyspark.sql import SparkSession

import bigdl_ir as bi
from bigdl_ir.spark import Predictor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a .bir file, or a model to compile")
parser.add_argument("table", help="the Parquet to read")
parser.add_argument("output", help="the Parquet folder to write")
parser.add_argument("columns", nargs="+", help="the model's features, in order")
parser.add_argument("--engine", choices=("auto", "python", "jvm"), default="auto")
args = parser.parse_args()

model = bi.Model.load(args.model) if args.model.endswith(".bir") else bi.compile(args.model)

with SparkSession.builder.appName("score table").getOrCreate() as spark:
    predictor = Predictor(model, inputCols=args.columns, outputCol="score", engine=args.engine)
    predictor.transform(spark.read.parquet(args.table)).write.parquet(args.output)
    print(predictor.engine_choice)
    spark.read.parquet(args.output).groupBy("score_error").count().show(truncate=False)
