"""Real networks give ONNX Runtime's answers, on native kernels alone."""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from support.imported import indices, noise
from support.onnx_graphs import run_onnxruntime, session
from support.torch_exports import traced_to_onnx

import bigdl_ir as bi
from benchmarks import models
from bigdl_ir.ir.rows import analyze_rows


def assert_native_and_close(model, inputs, expected):
    assert analyze_rows(model.graph).obstacle is None
    assert "NumPy fallback" not in model.explain()
    assert "ref kernel" not in model.explain()
    tolerance = 1e-4 * np.ptp(expected)
    np.testing.assert_allclose(
        model.predict(*inputs), expected, rtol=0, atol=tolerance, strict=True
    )


def test_resnet_50_from_its_module_and_from_onnx(tmp_path):
    module = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    x = noise(3, 3, 224, 224)
    example = {"pixel_values": torch.from_numpy(x[:1])}
    path = traced_to_onnx(module, example, tmp_path / "m.onnx")
    [expected] = run_onnxruntime(path, x)
    for graph in (bi.load(path), bi.load(module, example=example)):
        assert_native_and_close(bi.compile(graph, threads=1), [x], expected)


@pytest.mark.parametrize(("name", "shape"), [("mobilenetv2", (3, 224, 224)), ("mlp", (64,))])
def test_from_onnx(name, shape, tmp_path):
    x = noise(3, *shape)
    module = torch.nn.Sequential(models.module(name))
    path = traced_to_onnx(module, {"input": torch.from_numpy(x)}, tmp_path / "m.onnx")
    assert_native_and_close(bi.compile(path, threads=1), [x], *run_onnxruntime(path, x))


def test_minilm_at_any_length_with_padding():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, oracle = bi.compile(path, threads=1), session(path)
    for length in (1, 7, 33, 130):
        ids = indices(3, length, low=1000, below=20000, dtype=np.int64)
        mask = (np.arange(length) <= [[length], [length // 2], [0]]).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        assert_native_and_close(model, inputs.values(), *oracle.run(None, inputs))
