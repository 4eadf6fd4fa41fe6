"""A step whose operands have no address yet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bigdl_ir.lowering.views import View
from bigdl_ir.program import Function


@dataclass(eq=False)
class Draft:
    kind: str
    #: By role. A role that starts with "dst" is written.
    operands: dict[str, View]
    attributes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    functions: tuple[Function, ...] = ()
    #: For each operand that is not shared, an axis along which the step can be run in parts.
    split: Mapping[str, int] = field(default_factory=dict)
    flops: int = 0
    #: Set on a copy whose result the next step adds to in place.
    is_overwritten: bool = False
    name: str = ""
    operators: tuple[str, ...] = ()
    precision: str = "fp32"
    shape: tuple[int, ...] = ()

    @property
    def is_copy(self) -> bool:
        return (
            self.kind == "map"
            and self.functions[0].name == "cast"
            and self.operands["a"].dtype == self.operands["dst"].dtype
        )

    def variables(self) -> Iterator[tuple[str, View]]:
        return ((role, x) for role, x in self.operands.items() if not x.is_constant)
