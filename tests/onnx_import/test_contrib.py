"""Models that have been through ONNX Runtime's optimizer or quantizer."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support.imported import indices, noise
from support.onnx_graphs import assert_like_onnxruntime, parse, run_onnxruntime

import bigdl_ir as bi

CASES = Path(__file__).parents[1] / "cases/onnx"


@pytest.mark.parametrize("mask", ["mask", "lengths"])
def test_a_fused_encoder(mask):
    model = parse(
        f"""(int32[N,T] ids, int32[N,T] kinds, int32[N,T] mask) => (float[] y) {{
            e, lengths = com.microsoft.EmbedLayerNormalization
                (ids, kinds, words, places, types, gamma, beta, mask)
            a = com.microsoft.Attention<num_heads=2>(e, qkv, shift, {mask})
            n, , , total = com.microsoft.SkipLayerNormalization(a, e, gamma, beta, gamma)
            p = com.microsoft.BiasGelu(n, beta)  q = com.microsoft.FastGelu(total, beta)
            r = com.microsoft.QuickGelu(n)  s = com.microsoft.Gelu(n)
            y = Sum(p, q, r, s)
        }}""",
        words=noise(20, 8),
        places=noise(9, 8),
        types=noise(2, 8),
        gamma=noise(8),
        beta=noise(8, seed=1),
        qkv=noise(8, 24) / 3,
        shift=noise(24),
    )
    seen = (np.arange(6) < [[6], [3], [1]]).astype(np.int32)
    assert_like_onnxruntime(model, indices(3, 6, below=20), indices(3, 6, below=2), seen)


class Rows(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x0": x}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("case", ["resnet_opset10", "mobilenet_dynamo_opset21"])
@pytest.mark.parametrize("form", ["operators", "dynamic"])
def test_a_quantized_network(case, form, tmp_path):
    model, path = onnx.load(CASES / case / "model.onnx"), tmp_path / "int8.onnx"
    x = np.load(CASES / case / "io.npz")["input_0"]
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            model,
            path,
            Rows(x),
            quantization.QuantFormat.QOperator,
            per_channel=model.opset_import[0].version >= 13,
            reduce_range=True,  # or ONNX Runtime saturates on a CPU without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
    assert any(n.op_type in ("QLinearConv", "ConvInteger") for n in onnx.load(path).graph.node)
    [expected], graph = run_onnxruntime(path, x), bi.load(path)
    for answer in (graph.run(x), bi.compile(graph, threads=1).predict(x)):
        np.testing.assert_allclose(answer, expected, atol=0.03 * np.abs(expected).max())
