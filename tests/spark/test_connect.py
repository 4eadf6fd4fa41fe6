"""Spark Connect. A process holds either kind of session, so the client runs in its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def address(spark):
    """The shared Spark as a Connect server, on a free port of loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = spark._jsc.sc().conf()
    settings.set("spark.connect.grpc.binding.address", "127.0.0.1")
    settings.set("spark.connect.grpc.binding.port", str(port))
    service = spark._jvm.org.apache.spark.sql.connect.service.SparkConnectService
    service.start(spark._jsc.sc())
    yield f"sc://127.0.0.1:{port}"
    none = spark._jvm.scala.Option.empty()
    service.stop(none, none)


def test_a_client_of_a_server_on_loopback(address, tmp_path):
    command = [sys.executable, Path(__file__).with_name("connect_client.py"), address]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run(command, check=True, env=environment, cwd=tmp_path, timeout=300)
    assert (tmp_path / "done").exists()
