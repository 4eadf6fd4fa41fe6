"""Class names, from a list, a mapping or a file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bigdl_ir.columns.settings import read_file, read_json
from bigdl_ir.errors import InputError, ModelFileError


def class_names(labels: Any) -> tuple[str, ...]:
    """The names in class order."""
    if isinstance(labels, str | os.PathLike):
        path = Path(labels)
        labels = read_json(path) if path.suffix.lower() == ".json" else _lines(path)
    if isinstance(labels, Mapping):
        labels = _in_class_order(labels.get("id2label", labels))
    if isinstance(labels, str | set) or not isinstance(labels, Iterable):
        raise InputError(f"labels must be a list in class order, got {type(labels).__name__}")
    names = list(labels)
    for index, name in enumerate(names):
        if name is None or isinstance(name, list | tuple | dict | bytes):
            raise InputError(f"label {index} is {name!r}, which is not a name")
    return tuple(map(str, names))


def _in_class_order(names: Mapping[Any, Any]) -> list[Any]:
    by_class = {str(index): name for index, name in names.items()}
    for index in range(len(names)):
        if str(index) not in by_class:
            raise InputError(f"labels must map class numbers to names, but has no class {index}")
    return [by_class[str(index)] for index in range(len(names))]


def _lines(path: Path) -> list[str]:
    try:
        lines = [line.decode("utf-8-sig").strip() for line in read_file(path).splitlines()]
        is_text = not any("\0" in line for line in lines)
    except UnicodeDecodeError:
        is_text = False
    if not is_text:
        raise ModelFileError(f"{path.name} is not UTF-8 text; save it as UTF-8")
    return [line for line in lines if line]
