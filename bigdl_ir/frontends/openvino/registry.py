"""The registry of OpenVINO's handlers. A version is the opset that last changed the operator."""

from bigdl_ir.frontends.registry import Registry

OPENVINO = Registry(
    "OpenVINO", "Cut the graph before them with outputs=, or supply them with operators=."
)
