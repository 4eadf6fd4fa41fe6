"""Removes copies, by having the step before write where the copy would have put its result."""

from collections.abc import Sequence
from dataclasses import dataclass

from bigdl_ir.lowering.draft import Draft
from bigdl_ir.lowering.views import Memory, View


@dataclass
class _Uses:
    count: int
    last: int
    last_write: int
    writer: Draft | None


def remove_copies(drafts: Sequence[Draft]) -> list[Draft]:
    """Concatenates in place, writes outputs directly, and sums residuals in place."""
    return _without(_without(drafts, overwritten=False), overwritten=True)


def _without(drafts: Sequence[Draft], overwritten: bool) -> list[Draft]:
    uses: dict[Memory, _Uses] = {}
    for at, draft in enumerate(drafts):
        for role, x in draft.variables():
            seen = uses.setdefault(x.memory, _Uses(0, at, -1, None))
            seen.count, seen.last = seen.count + 1, at
            if role.startswith("dst"):
                seen.last_write, seen.writer = at, draft
    homes: dict[Memory, tuple[Memory, int]] = {}

    def at_home(x: View) -> View:
        while x.memory in homes:
            x = x.moved(*homes[x.memory])
        return x

    kept = []
    # Backwards, so that a destination has its own final home already.
    for at, draft in reversed(list(enumerate(drafts))):
        if draft.is_copy and draft.is_overwritten == overwritten:
            src, dst = draft.operands["a"], at_home(draft.operands["dst"])
            use = uses.get(src.memory)
            if use and src.memory.space == "arena" and src.memory not in homes and src.fills_memory:
                if dst.is_dense(src.order) and (use.last if overwritten else use.last_write) <= at:
                    homes[src.memory] = (dst.memory, dst.offset)
                    continue
                if not overwritten and use.count == 2 and _redirect(use.writer, src, dst):
                    continue
        kept.append(draft)
    for draft in kept:
        draft.operands = {role: at_home(x) for role, x in draft.operands.items()}
    return kept[::-1]


def _redirect(writer: Draft | None, src: View, dst: View) -> bool:
    """Has one of our own kernels write straight into a view with gaps, if it can."""
    if writer is None or writer.kind not in ("map", "winograd", "gather"):
        return False
    written = writer.operands["dst"]
    if (written.dims, written.strides) != (src.dims, src.strides):
        target = dst.reshaped(written.dims) if written.is_dense() and src.is_dense() else None
        if target is None or written.size != src.size:
            return False
        dst = target
    # Each works on vectors along one axis, which must stay without gaps.
    long_axes = [axis for axis in written.order if written.dims[axis] > 1]
    vectors = {"winograd": [1], "gather": [2], "map": long_axes[-1:]}[writer.kind]
    if any(dst.strides[axis] != 1 for axis in vectors):
        return False
    writer.operands["dst"] = dst
    return True
