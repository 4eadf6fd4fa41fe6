"""The onnx package's own tests: each one passes or is refused, and none gets a wrong answer."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import bigdl_ir as bi

LIGHT_MODELS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def passes(case, model, inputs):
    try:
        answer = bi.compile(bi.load(model), threads=1).predict(*map(as_array, inputs))
    except bi.BigDLError:
        return False
    expected = [np.asarray(as_array(value)) for value in case.data_sets[0][1]]
    for got, want in zip(answer if isinstance(answer, tuple) else [answer], expected, strict=True):
        # The float16 answers carry float16's rounding at every step; ours do not.
        rtol = max(case.rtol, 2e-3) if want.dtype == np.float16 else case.rtol
        if want.dtype.kind not in "iub":
            want = want.astype(np.float32)
        np.testing.assert_allclose(got, want, rtol, case.atol, err_msg=case.name, strict=True)
    return True


def with_stored_operands(case):
    """Real models hold as constants what the node tests feed: axes, sizes, bounds, weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        if isinstance(value, np.ndarray | np.generic):
            model.graph.initializer.append(numpy_helper.from_array(np.array(value), port.name))
    return model


def test_node_tests_pass_or_are_refused(cases):
    refused = [case for case in cases if not passes(case, case.model, case.data_sets[0][0])]
    assert len(cases) - len(refused) >= 1400
    again = [passes(c, with_stored_operands(c), c.data_sets[0][0][:1]) for c in refused]
    assert sum(again) >= 200
    print(f"{len(cases) - len(refused)} of {len(cases)} pass; {sum(again)} more with constants")


def test_there_are_nine_light_models():
    assert len(LIGHT_MODELS) == 9


@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_light_model(path):
    model = bi.compile(path, threads=1)
    shape = (1, *model.inputs[0].shape[1:])
    x = (np.arange(np.prod(shape)) / np.prod(shape)).reshape(shape)  # as ONNX's runner feeds them
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    np.testing.assert_allclose(model.predict(x), expected, rtol=2e-3, atol=1e-7)
