"""Which function writes an operator, at a given opset."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from bigdl_ir.ir import IROperator

#: handler(writer, op, *inputs, **weights) gives a Tensor, or a sequence of them.
Handler: TypeAlias = Callable[..., Any]
AnyHandler = TypeVar("AnyHandler", bound=Handler)

_HANDLERS: dict[type[IROperator], dict[int, Handler]] = {}


def handler(*operators: type[IROperator], since: int = 13) -> Callable[[AnyHandler], AnyHandler]:
    def register(function: AnyHandler) -> AnyHandler:
        for operator in operators:
            _HANDLERS.setdefault(operator, {})[since] = function
        return function

    return register


def handler_for(op: IROperator, opset: int) -> Handler | None:
    """The one with the highest `since` at or below the opset."""
    versions = _HANDLERS.get(type(op), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
