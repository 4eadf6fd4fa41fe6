"""A model's Programs as a .bir holds them for the JVM, which reads them in ModelFile.java."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import bigdl_ir
from bigdl_ir import program
from bigdl_ir.columns import reasons
from bigdl_ir.errors import BigDLError, UnsupportedError
from bigdl_ir.ir import IRGraph
from bigdl_ir.ir.dims import symbols_of
from bigdl_ir.lowering import Lowerer
from bigdl_ir.program import NATIVE_TYPES, Buffer, Program

if TYPE_CHECKING:
    from bigdl_ir.model import Model


def stamp() -> str:
    """Programs with another stamp than the jar's are stale."""
    return f"{bigdl_ir.__version__}/{program.VERSION}"


def lowered(model: Model) -> list[Program]:
    """Programs for the micro-batch, for tails and for one row, if the JVM can run the model."""
    if step := model.preprocess or model.postprocess:
        raise UnsupportedError(f"the model's {type(step).__name__} step needs Python")
    if model.engine.obstacle:
        raise UnsupportedError(f"the model cannot score a table: {model.engine.obstacle}")
    for port in (*model.inputs, *model.outputs):
        if symbols_of(port.shape[1:]) or 0 in port.shape or port.dtype not in NATIVE_TYPES:
            raise UnsupportedError(f"{port} needs Python for its dynamic size or element type")
    lowerer, most = Lowerer(_as_stored(model.graph)), model.engine.rows_per_pass({})
    programs = []
    for rows in sorted({most, 1 << most.bit_length() // 2, 1}, reverse=True):
        made, fallbacks = lowerer.lower({"batch": rows})
        if fallbacks:
            raise UnsupportedError(f"node {fallbacks[0].element.name!r} is a NumPy fallback")
        programs.append(made)
    return programs


def saved(model: Model, attachments: dict[str, Any]) -> dict[str, Any]:
    """The file's "jvm" metadata. Texts and constants are added to `attachments`."""
    try:
        programs = lowered(model)
    except BigDLError as error:
        return {"stamp": stamp(), "obstacle": str(error)}
    names: dict[int, str] = {}

    def attach(data: Any) -> str:
        name = names.setdefault(id(data), f"jvm/{len(names)}")
        attachments[name] = data
        return name

    inputs = zip(model.inputs, programs[0].inputs, strict=True)
    outputs = zip(model.outputs, programs[0].outputs, strict=True)
    return {
        "stamp": stamp(),
        "inputs": [_port(port.name, buffer) for port, buffer in inputs],
        "outputs": [_port(port.name, buffer) for port, buffer in outputs],
        "reasons": [_reasons(port.name, port.dtype.name) for port in model.inputs],
        "programs": [
            {
                "rows": made.rows,
                "blocks": [
                    attach(made.encode().encode()),
                    *(attach(constant.array) for constant in made.constants),
                ],
                "faults": list(made.faults),
            }
            for made in programs
        ],
    }


def _as_stored(graph: IRGraph) -> IRGraph:
    """With weights in C order, as in the file, which then holds them once for both uses."""
    elements = [
        replace(e, weights={name: np.require(w, requirements="C") for name, w in e.weights.items()})
        for e in graph.elements
    ]
    return IRGraph(graph.inputs, elements, graph.results)


def _port(name: str, buffer: Buffer) -> dict[str, Any]:
    return {"name": name, "type": buffer.dtype.name.upper(), "shape": list(buffer.shape[1:])}


def _reasons(name: str, dtype: str) -> dict[str, Any]:
    return {
        "nullElement": reasons.NULL_ELEMENT.format(name=name),
        # In pieces around the two numbers. repr() leaves no NUL in the name.
        "wrongLength": reasons.WRONG_LENGTH.format(name=name, wanted="\0", found="\0").split("\0"),
        "notRepresentable": reasons.NOT_REPRESENTABLE.format(name=name, dtype=dtype),
        "damagedVector": reasons.DAMAGED_VECTOR.format(name=name),
    }
