"""The pages on operators say what the code does."""

import re
import runpy
from pathlib import Path

import numpy as np
from support.imported import noise
from support.old_formats import module, save_bigdl

import bigdl_ir as bi
from bigdl_ir.ir.rows import analyze_rows

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tables_are_current():
    generated = runpy.run_path(DOCS / "make_operators.py")["page"]()
    assert (DOCS / "operators.md").read_text() == generated, "run python docs/make_operators.py"


def test_the_examples_of_user_operators_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_bigdl(tmp_path, module("com.example.Swish", beta=1.5))
    page = (DOCS / "adding-operators.md").read_text().partition("## A built-in operator")[0]
    x, names = noise(3, 64), {"__name__": __name__}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
        graph = names.pop("graph")
        assert analyze_rows(graph).obstacle is None
        expected = x / (1 + np.exp(-1.5 * x))
        np.testing.assert_allclose(bi.compile(graph).predict(x), expected, rtol=1e-5)
