"""The steps before and after the graph, and how they are saved as plain data."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from bigdl_ir.columns.heads import MeanPool, TopK
from bigdl_ir.columns.image import Image
from bigdl_ir.columns.text import Text
from bigdl_ir.errors import InputError
from bigdl_ir.ir import Array, IRGraph

Preprocess: TypeAlias = Image | Text
Postprocess: TypeAlias = TopK | MeanPool

_KINDS: dict[str, dict[str, Any]] = {
    "preprocess": {"Image": Image, "Text": Text},
    "postprocess": {"TopK": TopK, "MeanPool": MeanPool},
}


def check_step(place: str, step: Any) -> None:
    """Refuse other objects, subclasses too: a saved model holds no code."""
    if step is not None and type(step) not in _KINDS[place].values():
        raise InputError(f"{place} must be a bi.{' or a bi.'.join(_KINDS[place])}, got {step!r}")


def saved_step(place: str, step: Any, attachments: dict[str, Any]) -> dict[str, Any] | None:
    """A step as JSON. Settings that are bytes go to `attachments`."""
    if step is None:
        return None
    settings = step.settings()
    for name in [name for name, value in settings.items() if isinstance(value, bytes)]:
        attachments[f"{place}/{name}"] = settings.pop(name)
    return {"kind": type(step).__name__, "settings": settings}


def restored_step(place: str, metadata: Mapping[str, Any], attachments: Mapping[str, Any]) -> Any:
    if (saved := metadata.get(place)) is None:
        return None
    prefix = f"{place}/"
    attached = {n.removeprefix(prefix): a for n, a in attachments.items() if n.startswith(prefix)}
    return _KINDS[place][saved["kind"]].restore({**saved["settings"], **attached})


def mask_input(graph: IRGraph, preprocess: Preprocess | None) -> int | None:
    """Which input tells tokens from padding."""
    if isinstance(preprocess, Text):
        return next((i for i, role in enumerate(preprocess.roles(graph)) if role == "mask"), None)
    masks = [i for i, p in enumerate(graph.inputs) if "mask" in p.name.lower() and p.type.rank == 2]
    return masks[0] if masks else None


def apply_head(
    head: Postprocess, mask: int | None, outputs: Sequence[Array], inputs: Sequence[Array]
) -> Array:
    return head.apply(outputs[0], None if mask is None else inputs[mask])


def listed_columns(step: Preprocess, given: Sequence[Any]) -> Sequence[Sequence[Any]]:
    """The arguments of `predict` as the step's columns."""
    for rows in given:
        if isinstance(rows, str | bytes | Mapping) or not hasattr(rows, "__iter__"):
            raise InputError(f"expected a list of rows, got one {type(rows).__name__}")
        if hasattr(rows, "columns"):
            raise InputError("expected a list of rows, got a table; pass its column")
    return step.columns([rows if isinstance(rows, list) else list(rows) for rows in given])
