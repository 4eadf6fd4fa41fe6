"""One weight past 2 GiB saves, loads and ships. Not in CI: it needs 6 GB of memory, 10 of disk."""

import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

import bigdl_ir as bi
from bigdl_ir.spark import Predictor

ROWS, WIDTH = 2**20 + 2**16, 512
#: From both sides of the table's 2 GiB mark.
IDS = [0, 2**20 - 1, 2**20, ROWS - 1]


def save(path):
    """A model that gives 512 n for the id n."""
    table = np.repeat(np.arange(ROWS, dtype=np.float32), WIDTH)
    table.flags.writeable = False
    b = bi.Builder()
    ids = b.input("id", (None,), "int64")
    vectors = b.add(bi.ops.Gather(), b.constant(table.reshape(ROWS, WIDTH)), ids)
    sums = b.add(bi.ops.Linear(), vectors, weight=np.ones((1, WIDTH)))
    bi.compile(b.build(sums)).save(path)


def done(what):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.monotonic() - start:4.0f} s, driver's peak {peak:.1f} GB: {what}", flush=True)


start, expected = time.monotonic(), np.array(IDS)[:, None] * WIDTH
with tempfile.TemporaryDirectory() as folder:
    save(path := Path(folder, "large.bir"))
    done(f"saved {path.stat().st_size / 1e9:.2f} GB")
    model = bi.Model.load(path)
    np.testing.assert_allclose(model.predict(IDS), expected, rtol=1e-5)
    done("loaded and scored")
    loopback = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
    builder = SparkSession.builder.master("local-cluster[1,1,1024]").config(map=loopback)
    with builder.getOrCreate() as spark:
        copies = Path(_find_spark_home(), "work", spark.sparkContext.applicationId)
        rows = spark.createDataFrame([[n] for n in IDS], "id long")
        for engine in ("python", "jvm"):
            scored = Predictor(model, engine=engine).transform(rows).collect()
            np.testing.assert_allclose([row.prediction for row in scored], expected, rtol=1e-5)
            done(f"scored on an executor by the {engine} engine")
    shutil.rmtree(copies)
