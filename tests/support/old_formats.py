"""Writes BigDL and MXNet files that their frameworks would not: damaged, hostile or huge ones."""

import json
import struct

import numpy as np

from bigdl_ir.frontends.bigdl.schema import MESSAGES

_FIELDS = {bool: "flag", int: "int", float: "double", str: "text"}


def module(kind, *children, name="", sources=(), **attributes):
    package = "" if kind.startswith("com.") else "com.intel.analytics.bigdl.dllib.nn."
    message = MESSAGES.Module(type=package + kind, name=name, children=children, sources=sources)
    for key, value in attributes.items():
        target = message.attributes[key]
        if isinstance(value, list):
            getattr(target.array, _FIELDS[type(value[0])] + "s").extend(value)
        elif isinstance(value, dict):
            for source, index in value.items():
                target.named.attributes[source].int = index
        else:
            setattr(target, _FIELDS[type(value)], value)
    return message


def save_bigdl(folder, message):
    (folder / "model.bigdl").write_bytes(message.SerializeToString())
    return folder / "model.bigdl"


def open_bigdl(case):
    return MESSAGES.Module.FromString(case.path.read_bytes())


def symbol(op, name, *inputs, **attributes):
    texts = {key: str(value) for key, value in attributes.items()}
    return {"op": op, "name": name, "attrs": texts, "inputs": [[i, 0, 0] for i in inputs]}


def save_mxnet(folder, *nodes):
    """The last node is the output."""
    document = {"nodes": nodes, "heads": [[len(nodes) - 1, 0, 0]]}
    (folder / "model-symbol.json").write_text(json.dumps(document))
    return folder / "model-symbol.json"


def params_file(header, type_code, name, array):
    """A .params file of one array, whose `header` runs from its magic to its shape."""
    body = header + struct.pack("<3i", 1, 0, type_code) + np.asarray(array).tobytes()
    return struct.pack("<3Q", 0x112, 0, 1) + body + struct.pack("<2Q", 1, len(name)) + name.encode()
