"""ONNX files as users make them with PyTorch's older exporter."""

import warnings

import torch


class ByName(torch.nn.Module):
    def __init__(self, module, names):
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *tensors):
        result = self.module(**dict(zip(self.names, tensors, strict=True)))
        return result if isinstance(result, torch.Tensor) else result.to_tuple()


def traced_to_onnx(module, example, path, dynamic=(0,), opset=17):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            ByName(module, list(example)).eval(),
            tuple(example.values()),
            path,
            dynamo=False,
            opset_version=opset,
            input_names=list(example),
            dynamic_axes={name: list(dynamic) for name in example} if dynamic else None,
        )
    return path
