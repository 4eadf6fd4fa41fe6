"""The one kind of handler registry that every format uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from bigdl_ir.errors import ModelFileError, UnsupportedError, located
from bigdl_ir.ir import Builder, Value
from bigdl_ir.ir.shaping import axis_of

#: handler(builder, node, *inputs) gives a Value, or a sequence of them. An absent input is None.
Handler: TypeAlias = Callable[..., Any]
AnyHandler = TypeVar("AnyHandler", bound=Handler)

_REQUIRED: Any = object()
_NAMES_LISTED = 5


@dataclass
class SourceNode:
    """A node in its format's own terms. It remembers which attributes were read."""

    name: str
    operator: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    version: int = 1
    domain: str = ""
    #: How many results the model takes from it.
    output_count: int = 1
    _read: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def title(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        self._read.add(name)
        if name in self.attributes:
            return self.attributes[name]
        if default is _REQUIRED:
            raise ModelFileError(f"the attribute {name!r} is missing")
        return default

    def axis(self, name: str, rank: int, default: Any = _REQUIRED) -> int:
        return axis_of(int(self.get(name, default)), rank)

    def choice(self, name: str, options: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        """What `options` maps the attribute to. Any other value is refused."""
        given = self.get(name, default)
        if given not in options:
            raise UnsupportedError(f"{name}={given!r} is not supported; use one of {list(options)}")
        return options[given]

    def require(self, name: str, value: Any) -> None:
        """Refuse the attribute unless it is absent or has this value."""
        self.choice(name, {value: None}, value)

    def ignore(self, *names: str) -> None:
        """Declare attributes that cannot change the result of inference."""
        self._read.update(names)

    def unread(self) -> list[str]:
        return sorted(self.attributes.keys() - self._read)


class Registry:
    """Handlers by domain, operator and version: the highest `since` at or below the node's wins."""

    def __init__(self, format_name: str, way_out: str) -> None:
        self.format_name = format_name
        self._way_out = way_out
        self._handlers: dict[tuple[str, str], dict[int, Handler]] = {}

    def handler(
        self, *operators: str, since: int = 1, domain: str = ""
    ) -> Callable[[AnyHandler], AnyHandler]:
        def register(function: AnyHandler) -> AnyHandler:
            for operator in operators:
                self._handlers.setdefault((domain, operator), {})[since] = function
            return function

        return register

    def find(self, node: SourceNode) -> Handler | None:
        versions = self._handlers.get((node.domain, node.operator), {})
        since = max((version for version in versions if version <= node.version), default=None)
        return None if since is None else versions[since]

    def supported(self) -> list[tuple[str, str, list[int]]]:
        """(domain, operator, the versions at which a handler starts), sorted."""
        return sorted((*key, sorted(versions)) for key, versions in self._handlers.items())

    def check(self, nodes: Iterable[SourceNode]) -> None:
        """Raise one error that lists every operator without a handler, with its nodes."""
        missing: dict[str, list[str]] = {}
        for node in nodes:
            if self.find(node) is None:
                missing.setdefault(node.title, []).append(node.name)
        if missing:
            lines = [f"  {title}: {_listed(names)}" for title, names in missing.items()]
            heading = f"these {self.format_name} operators are not supported:"
            raise UnsupportedError("\n".join([heading, *lines, self._way_out]))

    def convert(self, b: Builder, node: SourceNode, inputs: Sequence[Any]) -> list[Value]:
        """Run the node's handler. An attribute that it did not read is an error."""
        handler = self.find(node)
        if handler is None:
            self.check([node])
        assert handler is not None
        b.scope = node.name
        with located(f"node {node.name!r} ({node.title}, version {node.version})"):
            try:
                results = handler(b, node, *inputs)
            except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
                raise ModelFileError(f"its inputs or attributes are malformed: {error}") from error
            if unread := node.unread():
                raise UnsupportedError(f"the attributes {unread} are not supported")
        return [results] if isinstance(results, Value) else list(results)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(map(repr, names[:_NAMES_LISTED])) + (f" and {more} more" if more > 0 else "")
