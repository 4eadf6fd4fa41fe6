"""A Spark Connect server with our extension. The server and its client each run in a process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from pyspark.sql import SparkSession
from support import small_models as models
from support.spark import SETTINGS

import bigdl_ir as bi
from bigdl_ir.spark import Predictor


def test_a_client_scores_in_the_servers_jvm(tmp_path, whole_jar):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, "server", whole_jar]
    subprocess.run(command, check=True, env=environment, cwd=tmp_path, timeout=400)
    assert "BigDLScore" in (tmp_path / "plan").read_text()


def server(jar):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
        "spark.jars": jar,
        "spark.sql.extensions": "bigdl.ir.Extensions",
    }
    with SparkSession.builder.master("local[1]").config(map=SETTINGS | settings).getOrCreate():
        subprocess.run([sys.executable, __file__, "client", f"sc://127.0.0.1:{port}"], check=True)


def client(address):
    spark = SparkSession.builder.remote(address).getOrCreate()
    df = spark.sql("SELECT * FROM VALUES (7, 1, array(2, 3, 4)), (9, 1, array(2)) AS t(u, a, b)")
    model = bi.compile(models.recommender())
    predictor = Predictor(model, {"user": "u", "features": ["a", "b"]})
    result = predictor.transform(df)
    assert predictor.engine_choice.engine == "jvm", predictor.engine_choice
    good, bad = result.collect()
    models.assert_close(good.prediction.vector, models.recommender_answer(7, [1, 2, 3, 4])[0])
    assert bad.prediction_error == "input 'features' needs 4 values, got 2"
    Path("plan").write_text(result._explain_string())
    spark.stop()


if __name__ == "__main__":
    {"server": server, "client": client}[sys.argv[1]](sys.argv[2])
