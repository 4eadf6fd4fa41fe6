"""Classify scikit-image's photos in int8 on a local Spark. `make demo` runs this."""

import os
import sys
import time
import warnings

import resnet
import sample_photos
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from bigdl_ir.spark import Predictor

TIMED_ROWS = 600


def local_spark():
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def main():
    print("Compiling ResNet-18 to int8 (the first run downloads 47 MB of weights)", flush=True)
    model = resnet.classifier("resnet18", sample_photos.crops(128))
    layers = [layer.precision for layer in model.quantization.layers]
    print(f"{layers.count('int8')} of {len(layers)} layers are in int8", flush=True)

    with local_spark() as spark:
        photos = spark.createDataFrame(sample_photos.jpegs().items(), "name string, jpeg binary")
        classify = Predictor(model, inputCols=["jpeg"], outputCol="classes").transform

        print()
        for row in classify(photos).select("name", "classes").collect():
            guesses = ", ".join(f"{guess.label} {guess.score:.0%}" for guess in row.classes)
            print(f"{row.name:20}{guesses}")

        cores = spark.sparkContext.defaultParallelism
        many = spark.range(TIMED_ROWS // photos.count()).crossJoin(F.broadcast(photos)).cache()
        many.count()
        start = time.perf_counter()
        [rows] = classify(many).agg(F.count("classes")).first()
        rate = rows / (time.perf_counter() - start)
        print(f"\n{rows} JPEGs to labels on {cores} cores: {rate:.0f} rows a second")


if __name__ == "__main__":
    main()
