"""The tree of modules in a BigDL file, as plain Python data."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigdl_ir.errors import located
from bigdl_ir.frontends.bigdl.storage import Storages
from bigdl_ir.ir import Array

#: The operator of every Keras-style module: a wrapper around one module that does the work.
KERAS = "KerasLayer"

_OWN_PACKAGE = re.compile(r"com\.intel\.analytics\.bigdl\.(dllib\.)?nn(\.|$)")
_KERAS_PACKAGE = re.compile(r"com\.intel\.analytics\..*\.(keras|nn\.internal)(\.|$)")
_FOR_TRAINING = re.compile(
    r"module_tags|module_numerics|global_storage|group_type|init\w*(Weight|Bias)|propagateBack"
    r"|momentum|saveMean|saveStd|trainable|shouldScaleGradByFreq"
)
_FORMATS = {0: "NCHW", 1: "NHWC"}


@dataclass(frozen=True, eq=False)
class Module:
    name: str
    #: False if BigDL made the name up.
    is_named: bool
    operator: str
    #: The package, where it is not BigDL's `nn`.
    domain: str
    version: int
    attributes: Mapping[str, Any]
    parameters: tuple[Array, ...]
    children: tuple[Module, ...]
    #: In a graph, the nodes that it reads.
    sources: tuple[str, ...]
    #: The largest absolute input that `calcScales` saw, or 0.
    largest_input: float

    @property
    def parts(self) -> list[Module]:
        """Its children, and the modules that it keeps in attributes."""
        return [*self.children, *(v for v in self.attributes.values() if isinstance(v, Module))]

    def tree(self) -> Iterator[Module]:
        pending = [self]
        while pending:
            yield (module := pending.pop())
            pending += module.parts


def decode(message: Any, storages: Storages) -> Module:
    """Protobuf has already bounded the depth of this recursion."""
    package, _, operator = message.type.rpartition(".")
    name = message.name or operator + message.name_postfix
    domain = _OWN_PACKAGE.sub("", package, count=1)
    if _KERAS_PACKAGE.match(package):
        domain = ""
        operator = operator if operator.startswith("Internal") else KERAS
    with located(f"node {name!r}"):
        attributes = {
            key: value
            for key in (sorted(message.attributes) if operator != KERAS else ())
            if not _FOR_TRAINING.fullmatch(key)
            and (value := _attribute(message.attributes[key], storages)) is not None
        }
        # A container repeats the parameters of all that it holds.
        contains = message.children or any(isinstance(v, Module) for v in attributes.values())
        tensors = [] if contains else message.parameters or [message.weight, message.bias]
        parameters = tuple(array for t in tensors if (array := storages.tensor(t)) is not None)
    scales = [value for entry in message.input_scales for value in entry.array.floats]
    return Module(
        name=name,
        is_named=bool(message.name),
        operator=operator,
        domain=domain,
        version=2 if ".dllib." in message.type else 1,
        attributes=attributes,
        parameters=parameters,
        children=tuple(decode(child, storages) for child in message.children),
        sources=tuple(message.sources),
        largest_input=float(np.max(scales, initial=0)),
    )


def _attribute(message: Any, storages: Storages) -> Any:
    """The value of whichever field is present. Null, regularizers and initializers give None."""
    for field, value in message.ListFields():
        match field.name:
            case "tensor":
                return storages.tensor(value)
            case "module":
                return decode(value, storages) if value.type else None
            case "format":
                return _FORMATS.get(value, value)
            case "shape":
                return tuple(value.sizes)
            case "named":
                return {k: _attribute(v, storages) for k, v in value.attributes.items()}
            case "array":
                return _items(value, storages)
        return value
    return None


def _items(message: Any, storages: Storages) -> tuple[Any, ...] | None:
    if message.tensors:
        return tuple(storages.tensor(item) for item in message.tensors)
    if message.modules:
        return tuple(decode(item, storages) for item in message.modules)
    return next((tuple(items) for _, items in message.ListFields()), None)
