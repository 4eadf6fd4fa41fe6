"""A graph as JSON values, and back. Decoding only looks operators up: it imports nothing."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from bigdl_ir.errors import GraphError, ModelFileError, ShapeError, UnsupportedError, located
from bigdl_ir.ir import Array, Dim, IRElement, IRGraph, IROperator, Port, Size, TensorType, dims
from bigdl_ir.ir.operator import OPERATORS

#: Where some bytes lie in the file: "offset" and "size".
Block: TypeAlias = dict[str, int]

DTYPES = {
    name: np.dtype(name)
    for name in ["float32", "bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
}
#: Tags the infinities and NaN, for which JSON has no numbers.
FLOAT_TAG = "$float"


def encode_graph(graph: IRGraph, store: Callable[[Array], Block]) -> dict[str, Any]:
    classes: dict[str, type[IROperator]] = {}

    def encode_element(element: IRElement) -> dict[str, Any]:
        kind = element.op.kind()
        with located(element.place):
            if classes.setdefault(kind, type(element.op)) is not type(element.op):
                raise UnsupportedError("another operator class of the graph has the same name")
            attributes = _encode_attributes(element.op)
        return {
            "name": element.name,
            "op": kind,
            "attributes": attributes,
            "inputs": element.inputs,
            "weights": {
                name: {"dtype": array.dtype.name, "shape": array.shape, **store(array)}
                for name, array in element.weights.items()
            },
        }

    return {
        "inputs": [
            {"name": port.name, "dtype": port.dtype.name, "shape": _encode_attribute(port.shape)}
            for port in graph.inputs
        ],
        "elements": [encode_element(element) for element in graph.elements],
        "outputs": [{"name": name, "value": value} for name, value in graph.results.items()],
    }


def decode_graph(described: Mapping[str, Any], fetch: Callable[[Block], memoryview]) -> IRGraph:
    @cache  # A weight that several elements share is one array again.
    def weight(offset: int, size: int, dtype: str, shape: tuple[int, ...]) -> Array:
        return np.frombuffer(fetch({"offset": offset, "size": size}), DTYPES[dtype]).reshape(shape)

    def decode_element(element: Mapping[str, Any]) -> IRElement:
        attributes = {name: _decode_attribute(a) for name, a in element["attributes"].items()}
        return IRElement(
            _name(element["name"]),
            _operator_class(element["op"])(**attributes),
            tuple(map(_name, element["inputs"])),
            {
                name: weight(w["offset"], w["size"], w["dtype"], tuple(w["shape"]))
                for name, w in element["weights"].items()
            },
        )

    return IRGraph(
        [
            Port(_name(p["name"]), TensorType(map(_decode_size, p["shape"]), DTYPES[p["dtype"]]))
            for p in described["inputs"]
        ],
        map(decode_element, described["elements"]),
        {_name(output["name"]): _name(output["value"]) for output in described["outputs"]},
    )


@contextmanager
def decoding() -> Iterator[None]:
    """Report whatever a false manifest provokes as a fault of the file."""
    try:
        yield
    except (
        *(GraphError, ShapeError, UnsupportedError),
        *(TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError),
    ) as error:
        raise ModelFileError(f"the manifest is wrong: {type(error).__name__}: {error}") from error


def encode_json(value: Any) -> Any:
    """Metadata as strict JSON. Tuples come back as lists, and NumPy's scalars as Python's."""
    if isinstance(value, Mapping) and all(isinstance(k, str) and k != FLOAT_TAG for k in value):
        return {key: encode_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode_json(item) for item in value]
    return _encode_scalar(value)


def decode_float(value: dict[str, Any]) -> Any:
    return float(value[FLOAT_TAG]) if FLOAT_TAG in value else value


def _encode_scalar(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if type(value) is float and not math.isfinite(value):
        return {FLOAT_TAG: repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UnsupportedError(
        f"a value of type {type(value).__name__} cannot be saved; "
        "use numbers, strings and tuples, and keep arrays among the weights"
    )


def _encode_attributes(op: IROperator) -> dict[str, Any]:
    fields = dataclasses.fields(op)
    for name in getattr(op, "__dict__", {}).keys() - {field.name for field in fields}:
        if not isinstance(getattr(type(op), name, None), cached_property):
            raise UnsupportedError(f"{name!r} cannot be saved: make it a field of the dataclass")
    encoded = {}
    for field in fields:
        if field.init:
            with located(f"attribute {field.name!r}"):
                encoded[field.name] = _encode_attribute(getattr(op, field.name))
    return encoded


def _encode_attribute(value: Any) -> Any:
    if type(value) is tuple:
        return [_encode_attribute(item) for item in value]
    if isinstance(value, Dim):
        return {"sum": [[factor, *map(_encode_atom, atoms)] for atoms, factor in value.terms]}
    return _encode_scalar(value)


def _encode_atom(atom: dims.Atom) -> Any:
    return [atom.function, *_encode_attribute(atom.arguments)] if atom.function else atom.text


def _decode_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode_attribute, value))
    return _decode_size(value) if isinstance(value, dict) else value


def _decode_size(value: Any) -> Size:
    if type(value) is int:
        return value
    return dims.total(
        dims.product(map(_decode_atom, atoms)) * _decode_size(factor)
        for factor, *atoms in value["sum"]
    )


def _decode_atom(value: Any) -> Size:
    if isinstance(value, str):
        return dims.symbol(value)
    function, left, right = value
    return dims.FUNCTIONS[function](_decode_size(left), _decode_size(right))


def _name(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a name is a string, not {type(value).__name__}")
    return value


def _operator_class(kind: str) -> type[IROperator]:
    if kind in OPERATORS:
        return OPERATORS[kind]
    if kind.startswith("user."):
        name = kind.removeprefix("user.")
        raise ModelFileError(f"needs your operator {name!r}: define or import its class first")
    raise ModelFileError(f"has the operator {kind!r}, which needs a newer bigdl_ir")
