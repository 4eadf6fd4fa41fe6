"""Native memory, as the system sees it. In local mode the driver's JVM is the executor."""

import re
import threading
import time
from pathlib import Path

import pytest
from pyspark.sql import functions as F
from support import small_models as models

import bigdl_ir as bi
from bigdl_ir import ops
from bigdl_ir.spark.shipping import model_file

MODELS_KEPT = 4
#: With compressed pointers, Java's heap lies below this address.
HEAP_END = 1 << 35


def wide(seed):
    """4 MiB of weights, so a copy left by each job would show."""
    b = bi.Builder()
    y = b.add(ops.Linear(), b.input("x", (None, 4)), weight=models.rows(1024) + seed)
    return bi.compile(b.build(b.add(ops.Linear(), y, weight=models.rows(1024, 1024))))


@pytest.fixture
def smaps(spark):
    return Path(f"/proc/{spark._jvm.ProcessHandle.current().pid()}/smaps")


def native_mib(smaps):
    parts = re.findall(r"^(\w+)-\w+ .*?^Anonymous: +(\d+)", smaps.read_text(), re.M | re.S)
    return sum(int(kib) for start, kib in parts if int(start, 16) >= HEAP_END) / 1024


def loaded(smaps):
    return re.findall(r"/(\w{32})\w{32}\.bir", smaps.read_text())


def name(model):
    return model_file(model).stem.removeprefix("bigdl_ir-")


def first_score(model):
    return model.udf(engine="jvm")(*["id"] * 4)[0]


def test_memory_stays_flat_over_200_jobs_that_load_and_drop_models(spark, smaps):
    rotation = [wide(seed) for seed in range(MODELS_KEPT + 1)]
    queries = [spark.range(0, 2, 1, 2).select(first_score(model)) for model in rotation]
    for job in range(220):
        if job == 20:
            before = native_mib(smaps)
        assert len(queries[job % len(queries)].collect()) == 2
    assert native_mib(smaps) - before < 100
    assert sorted(loaded(smaps)) == sorted(map(name, rotation[1:]))


def test_threads_and_sessions_share_one_copy(spark, smaps):
    model = wide(-1)
    column = first_score(model)
    for session in (spark._jsparkSession, spark._jsparkSession.newSession()):
        session.range(0, 2000, 1, 4).withColumn("y", column._jc).collectAsList()
    assert loaded(smaps).count(name(model)) == 1


def test_failed_and_cancelled_tasks_let_go_of_their_model(spark, smaps):
    model = wide(-2)
    with pytest.raises(Exception, match="on purpose"):
        spark.range(9).select(
            F.when(first_score(model) != 1, F.raise_error("on purpose"))
        ).collect()
    ended = threading.Event()

    def cancel():
        while not ended.wait(1):
            spark.sparkContext.cancelAllJobs()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    with pytest.raises(Exception, match="cancelled"):
        spark.range(0, 10**12, 1, 2).select(F.sum(first_score(model))).collect()
    ended.set()
    canceller.join()
    while spark.sparkContext.statusTracker().getActiveStageIds():
        time.sleep(0.1)
    assert name(model) in loaded(smaps)
    for seed in range(2 * MODELS_KEPT):
        spark.range(0, 2, 1, 2).select(first_score(wide(seed))).collect()
    assert name(model) not in loaded(smaps)
