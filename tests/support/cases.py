"""The saved models in tests/cases, with what their own frameworks computed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import bigdl_ir as bi

CASES = Path(__file__).parents[1] / "cases"
MODEL_NAMES = ["model.onnx", "model.bigdl", "model-symbol.json", "model.pb", "saved_model"]
MODEL_NAMES += ["model.keras", "model.h5", "model.xml"]


@dataclass(frozen=True)
class Case:
    name: str

    @property
    def folder(self):
        return CASES / self.name

    @property
    def path(self):
        return next(self.folder / name for name in MODEL_NAMES if (self.folder / name).exists())

    def arrays(self, side, ports=()):
        """The recorded "input" or "output" arrays, in the order of `ports`."""
        with np.load(self.folder / "io.npz") as io:
            arrays = [io[key] for i in range(len(io.files)) if (key := f"{side}_{i}") in io.files]
            if f"{side}_names" not in io.files:
                return arrays
            by_name = dict(zip(map(str, io[f"{side}_names"]), arrays, strict=True))
        return [by_name[port.name.removesuffix(":0")] for port in ports]

    @property
    def options(self):
        """What `load` needs besides the path."""
        options = {}
        if self.path.name in ("model.bigdl", "model-symbol.json"):
            options["shapes"] = [(None, *x.shape[1:]) for x in self.arrays("input")]
        if self.path.name == "model.bigdl" and (self.folder / "model.bin").exists():
            options["weights"] = self.folder / "model.bin"
        return options

    def load(self, path=None, **options):
        return bi.load(path or self.path, **self.options | options)

    def check(self, graph, run=None, rows=slice(None)):
        """Hold `run`, by default the graph's references, to the recorded outputs."""
        actual = (run or graph.run)(*(x[rows] for x in self.arrays("input", graph.inputs)))
        actual = actual if isinstance(actual, tuple | list) else [actual]
        # In a quantized model, another order of summation can move a value by a whole step.
        tolerance = 5e-2 if "qdq" in self.name or "nncf" in self.name else 2e-4
        expected = self.arrays("output", graph.outputs)
        for port, got, recorded in zip(graph.outputs, actual, expected, strict=True):
            want = recorded[rows]
            assert got.shape == want.shape, port.name
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=1e-6))
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=port.name)


def all_cases(formats="*"):
    found = sorted(CASES.glob(f"{formats}/*/io.npz"))
    return [Case(f"{io.parent.parent.name}/{io.parent.name}") for io in found]
