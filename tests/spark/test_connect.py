"""Spark Connect. A process holds either kind of session, so the client runs in its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path


def test_a_client_of_a_server_on_loopback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = Path(__file__).with_name("connect_client.py")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, client, str(port)], check=True, env=environment, cwd=tmp_path)
    assert (tmp_path / "done").exists()
