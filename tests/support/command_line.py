"""Runs bigdl-ir, and the small models and files that its tests share."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
from PIL import Image

import bigdl_ir as bi
from bigdl_ir import cli

WEIGHT = np.array([[1, 10, 100], [0.5, 0, -1]], np.float32)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n") if line]

    def column(self, name="prediction"):
        return [row[name] for row in self.rows]

    @property
    def error(self):
        """The message of a failure, which must be one line."""
        assert self.status != 0 and "Traceback" not in self.err
        last = self.err.splitlines()[-1]
        assert last.startswith("bigdl-ir")
        return last


def bigdl_ir(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def bigdl_ir_process(*arguments, python=sys.executable, **options):
    """In a process of its own, as a command that starts Spark needs."""
    command = [python, "-m", "bigdl_ir.cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def linear_graph():
    b = bi.Builder()
    return b.build(y=b.add(bi.ops.Linear(), b.input("x", (None, 3)), weight=WEIGHT))


def colour_graph():
    """Scores red, green and blue by their share of an 8x8 image."""
    b = bi.Builder()
    weight = np.eye(3).reshape(3, 3, 1, 1)
    mixed = b.add(bi.ops.Conv(), b.input("image", (None, 3, 8, 8)), weight=weight)
    return b.build(colours=b.add(bi.ops.Reduce("mean", (2, 3)), mixed))


def write_colours(folder):
    (folder / "more").mkdir(parents=True)
    for name, colour in {"a.png": "red", "more/_b.JPG": "lime", "more/c d.bmp": "blue"}.items():
        Image.new("RGB", (12, 9), colour).save(folder / name)
    (folder / "empty.jpg").touch()
    (folder / "gone.jpg").symlink_to("nowhere")
    (folder / "loop").symlink_to(".")
    (folder / ".DS_Store").write_text("hidden")
    return folder
