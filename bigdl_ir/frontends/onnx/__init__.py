"""ONNX files and ModelProtos."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from bigdl_ir.errors import InputError, ModelFileError
from bigdl_ir.frontends.onnx import (
    contrib,
    control,
    elementwise,
    indexing,
    layers,
    ml,
    movement,
    quantized,
    recurrent,
    reductions,
    resize,
    windows,
)
from bigdl_ir.frontends.onnx.reader import read_model
from bigdl_ir.frontends.onnx.registry import ONNX
from bigdl_ir.frontends.options import LoadOptions
from bigdl_ir.ir import IRGraph


def read(source: Path | onnx.ModelProto, options: LoadOptions) -> IRGraph:
    if isinstance(source, onnx.ModelProto):
        return read_model(source, None, options)
    if not isinstance(source, Path):
        raise InputError(f"expected an onnx.ModelProto, got {type(source).__name__}")
    try:
        model = onnx.ModelProto.FromString(source.read_bytes())
    except DecodeError as error:
        raise ModelFileError(f"it is cut, damaged or not an ONNX model ({error})") from error
    return read_model(model, source.parent, options)
