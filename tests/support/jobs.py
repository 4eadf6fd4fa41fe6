"""Runs the examples as users do: with spark-submit, from a folder outside the checkout."""

import os
import subprocess
from pathlib import Path

from support.spark import SETTINGS

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
QUICK_JVM = SETTINGS["spark.driver.extraJavaOptions"]
SPARK_OPTIONS = [
    *(f"--conf={name}={value}" for name, value in SETTINGS.items() if "parallelism" not in name),
    f"--conf=spark.executor.extraJavaOptions={QUICK_JVM}",
    "--conf=spark.log.level=WARN",
]


def environment(python):
    """The variables of a user who has activated the environment of this interpreter."""
    ours = ("PYTHONPATH", "PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON", "SPARK_HOME")
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    return variables | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}


def run(python, folder, *command):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(python),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-8000:]
    return done.stdout


def spark_submit(python, folder, *arguments):
    return run(python, folder, Path(python).with_name("spark-submit"), *SPARK_OPTIONS, *arguments)
