"""Gives every value a place in one arena, reusing the places of dead ones."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from bigdl_ir.lowering.blocking import Block
from bigdl_ir.lowering.views import Memory

_ALIGNMENT = 64


def plan_arena(blocks: Sequence[Block]) -> tuple[dict[Memory, int], int]:
    """Each memory's offset, and the arena's size."""
    births: dict[int, list[Memory]] = defaultdict(list)
    deaths: dict[int, list[Memory]] = defaultdict(list)
    for memory, (first, last) in _lifetimes(blocks).items():
        births[first].append(memory)
        deaths[last].append(memory)
    offsets: dict[Memory, int] = {}
    holes: list[tuple[int, int]] = []  # (start, end), sorted and never touching
    top = size = 0
    for at in sorted(births.keys() | deaths.keys()):
        for memory in births[at]:
            needed = _rounded(memory)
            fitting = [hole for hole in holes if hole[1] - hole[0] >= needed]
            if fitting:
                start, end = min(fitting, key=lambda hole: hole[1] - hole[0])
                index = bisect.bisect_left(holes, (start, end))
                holes[index : index + 1] = [(start + needed, end)] if start + needed < end else []
            else:
                start, top = top, top + needed
            offsets[memory], size = start, max(size, top)
        for memory in deaths[at]:
            start, end = offsets[memory], offsets[memory] + _rounded(memory)
            index = bisect.bisect_left(holes, (start, end))
            if index < len(holes) and holes[index][0] == end:
                end = holes.pop(index)[1]
            if index and holes[index - 1][1] == start:
                start = holes.pop(index := index - 1)[0]
            if end == top:
                top = start
            else:
                holes.insert(index, (start, end))
    return offsets, size


def _rounded(memory: Memory) -> int:
    return -(-memory.nbytes // _ALIGNMENT) * _ALIGNMENT


def _lifetimes(blocks: Sequence[Block]) -> dict[Memory, tuple[int, int]]:
    """The first and last step that needs each memory. What a loop walks through lasts all of it."""
    lifetimes: dict[Memory, tuple[int, int]] = {}
    start = 0
    for block in blocks:
        end = start + len(block.drafts)
        for at, draft in enumerate(block.drafts, start):
            for _, x in draft.variables():
                if x.memory.space == "arena":
                    first, last = (start, end - 1) if x.advance else (at, at)
                    lifetimes[x.memory] = (lifetimes.get(x.memory, (first,))[0], last)
        start = end
    return lifetimes
