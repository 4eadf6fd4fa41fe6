"""Models that ONNX Runtime quantized, against its own evaluation of them in float."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization as q

import bigdl_ir as bi
from bigdl_ir import ops

rng = np.random.default_rng(0)
IMAGES = rng.standard_normal((24, 4, 8, 8), dtype=np.float32)
TOKENS = rng.standard_normal((6, 5, 32), dtype=np.float32)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32) / 4


def save(path, nodes, x, **constants):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", kind, ["n", *x.shape[1:]])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def cnn(folder):
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["c"], pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("MaxPool", ["r"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["p"], ["f"]),
        helper.make_node("MatMul", ["f", "w2"], ["h"]),
        helper.make_node("Gemm", ["h", "w3", "b3"], ["y"]),
    ]
    weights = {"w1": normal(16, 4, 3, 3), "w2": normal(256, 32), "w3": normal(32, 16)}
    return save(folder / "cnn.onnx", nodes, IMAGES, b1=normal(16), b3=normal(16), **weights)


def run_in_float(path, x):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options).run(None, {"x": x})[0]


def layers(model):
    return [e for e in model.graph.elements if isinstance(e.op, ops.Conv | ops.Linear)]


class Reader(q.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [q.QuantType.QUInt8, q.QuantType.QInt8])
def test_qdq_layers_keep_int8_weights_and_read_uint8(tmp_path, activations, per_channel):
    path = tmp_path / "qdq.onnx"
    q.quantize_static(
        cnn(tmp_path), path, Reader(), activation_type=activations, per_channel=per_channel
    )
    model = bi.compile(path)
    assert [e.weights["weight"].dtype for e in layers(model)] == [np.int8] * 3
    sources = [model.graph.producers[e.inputs[0]] for e in layers(model)]
    assert [e.weights["zero_point"].dtype for e in sources] == [np.uint8] * 3
    expected = run_in_float(path, IMAGES)
    step = np.ptp(expected) / 255
    errors = np.abs(model.predict(IMAGES) - expected)
    assert errors.max() < 2.5 * step and np.mean(errors > step / 2) < 0.05


def test_uint8_weights_that_int8_cannot_hold_become_float(tmp_path):
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale", "zero"], ["real"]),
        helper.make_node("MatMul", ["x", "real"], ["y"]),
    ]
    stored = np.arange(256, dtype=np.uint8).reshape(32, 8)
    for zero, dtype in ((128, np.int8), (100, np.float32)):
        constants = {"w": stored, "scale": np.float32(0.01), "zero": np.uint8(zero)}
        path = save(tmp_path / "m.onnx", nodes, TOKENS, **constants)
        model = bi.compile(path)
        assert [e.weights["weight"].dtype for e in layers(model)] == [dtype]
        np.testing.assert_allclose(model.predict(TOKENS), run_in_float(path, TOKENS), atol=1e-4)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_quantized_table_stays_in_8_bits(tmp_path, axis):
    shape = () if axis is None else ((50, 16)[axis],)
    nodes = [
        helper.make_node("DequantizeLinear", ["t", "scale", "zero"], ["real"], axis=axis or 0),
        helper.make_node("Gather", ["real", "x"], ["y"]),
    ]
    ids = rng.integers(-50, 50, (7, 3))
    constants = {
        "t": rng.integers(0, 256, (50, 16), np.uint8),
        "scale": np.float32(rng.uniform(0.1, 1, shape)),
        "zero": rng.integers(0, 256, shape, np.uint8),
    }
    path = save(tmp_path / "m.onnx", nodes, ids, **constants)
    model = bi.compile(path)
    arrays = [w for e in model.graph.elements for w in e.weights.values()]
    assert [w.dtype for w in arrays if w.size == 800] == [np.uint8]
    np.testing.assert_allclose(model.predict(ids), run_in_float(path, ids), rtol=1e-6)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization_gets_a_scale_for_each_token(tmp_path, per_channel):
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["h"]),
        helper.make_node("Add", ["h", "b"], ["a"]),
        helper.make_node("Relu", ["a"], ["r"]),
        helper.make_node("MatMul", ["r", "w2"], ["y"]),
    ]
    weights = {"w1": normal(32, 64), "b": normal(64), "w2": normal(64, 16)}
    source, path = save(tmp_path / "m.onnx", nodes, TOKENS, **weights), tmp_path / "q.onnx"
    q.quantize_dynamic(source, path, per_channel=per_channel)
    model = bi.compile(path)
    assert [e.weights["weight"].dtype for e in layers(model)] == [np.int8] * 2
    exact, found = run_in_float(source, TOKENS), model.predict(TOKENS)
    assert np.linalg.norm(found - exact) < np.linalg.norm(run_in_float(path, TOKENS) - exact)
    beside_huge = model.predict(np.concatenate([TOKENS[:1], TOKENS[1:] * 1000]))
    np.testing.assert_array_equal(beside_huge[0], found[0])


def test_dynamically_quantized_convolutions_keep_rows_apart(tmp_path):
    source, path = cnn(tmp_path), tmp_path / "q.onnx"
    q.quantize_dynamic(source, path, weight_type=q.QuantType.QUInt8)
    model = bi.compile(path)
    assert model.engine.obstacle is None
    exact = run_in_float(source, IMAGES)
    ours, theirs = model.predict(IMAGES), run_in_float(path, IMAGES)
    assert np.linalg.norm(ours - exact) < np.linalg.norm(theirs - exact)
