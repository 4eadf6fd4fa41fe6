"""Runs stretches of steps over a few rows at a time, so that their activations stay in the cache.

Early convolutions have large activations and few weights, and want one image at a time. Late ones
want many rows for each pass over their weights.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from bigdl_ir.lowering import costs
from bigdl_ir.lowering.draft import Draft
from bigdl_ir.lowering.views import Memory, View

_RUN_ON = 4


@dataclass
class Block:
    turns: int
    drafts: list[Draft]


def block_rows(drafts: Sequence[Draft], rows: int) -> list[Block]:
    blocks: list[Block] = []
    for draft, turns in zip(drafts, _turns(drafts, rows), strict=True):
        if not blocks or blocks[-1].turns != turns:
            blocks.append(Block(turns, []))
        blocks[-1].drafts.append(draft)
    used = [{x.memory for d in block.drafts for _, x in d.variables()} for block in blocks]
    users = Counter(memory for memories in used for memory in memories)
    for block, memories in zip(blocks, used, strict=True):
        if block.turns > 1:
            _run_in_turns(block, {memory for memory in memories if users[memory] == 1})
    return blocks


def _most_turns(draft: Draft, rows: int) -> int:
    """Into how many parts the step divides, part i touching only part i of each memory."""
    most = rows
    for role, x in draft.operands.items():
        axis = draft.split.get(role)
        if axis is None:
            if not x.is_constant:
                return 1
            continue
        span = x.dims[axis] * x.strides[axis] * x.dtype.itemsize
        rest = x.sliced(axis, 0, 1)
        reach = sum((n - 1) * stride for n, stride in zip(rest.dims, rest.strides, strict=True))
        outermost = x.offset // x.dtype.itemsize + reach < x.strides[axis]
        if not x.is_constant and not (span == x.memory.nbytes and outermost):
            return 1
        most = math.gcd(most, x.dims[axis])
    return most if draft.split else 1


def _wanted_turns(draft: Draft, most: int) -> int | None:
    """None for a step without weights, which does best to stay with its neighbours."""
    weights = draft.operands.get("weights")
    if weights is None or not weights.is_constant:
        return None
    turns = most
    if weights.nbytes > costs.CACHE_BYTES // 16:
        uses = draft.flops // 2 // weights.size
        while turns > 1 and uses < costs.WEIGHT_REUSE * turns:
            turns //= 2
    return turns


def _turns(drafts: Sequence[Draft], rows: int) -> list[int]:
    largest = max((sum(x.nbytes for _, x in d.variables()) for d in drafts), default=0)
    useful = 1
    while rows % (useful * 2) == 0 and largest > useful * costs.CACHE_BYTES // 2:
        useful *= 2
    most = [_most_turns(draft, useful) for draft in drafts]
    wanted = [_wanted_turns(draft, limit) for draft, limit in zip(drafts, most, strict=True)]
    # Layers that give results of one size form a stage, and run at its most demanding one's pace.
    stages: list[list[int]] = [[]]
    pixels = None
    for at, draft in enumerate(drafts):
        if wanted[at] is not None:
            result = draft.operands["dst"]
            if pixels not in (None, result.size // result.dims[1]):
                stages.append([])
            pixels = result.size // result.dims[1]
        stages[-1].append(at)
    turns = []
    for stage in stages:
        pace = min((wanted[at] or useful for at in stage), default=1)
        turns += [min(pace, most[at]) for at in stage]
    # What is alive at the end of a loop is kept for all rows, so a loop runs on a little way
    # if less is alive there: past the block that shrinks an image, for one.
    alive, end = _bytes_alive(drafts), 1
    while end < len(drafts):
        if (pace := turns[end - 1]) > turns[end]:
            reach = len(list(takewhile(pace.__le__, most[end : end + _RUN_ON])))
            best = min(range(end, end + reach + 1), key=alive.__getitem__)
            turns[end:best] = [pace] * (best - end)
            end = best
        end += 1
    return turns


def _bytes_alive(drafts: Sequence[Draft]) -> list[int]:
    """How much of the arena is in use just before each step, and after the last."""
    spans: dict[Memory, tuple[int, int]] = {}
    for at, draft in enumerate(drafts):
        for _, x in draft.variables():
            spans[x.memory] = (spans.get(x.memory, (at,))[0], at)
    changes = [0] * (len(drafts) + 1)
    for memory, (first, last) in spans.items():
        if memory.space == "arena":
            changes[first + 1] += memory.nbytes
            changes[last + 1] -= memory.nbytes
    return list(accumulate(changes))


def _run_in_turns(block: Block, local: set[Memory]) -> None:
    smaller = {m: Memory("arena", m.nbytes // block.turns) for m in local if m.space == "arena"}

    def part(x: View, axis: int) -> View:
        x = x.sliced(axis, 0, x.dims[axis] // block.turns)
        if x.memory in smaller:
            return x.moved(smaller[x.memory], 0)
        return replace(x, advance=x.dims[axis] * x.strides[axis] * x.dtype.itemsize)

    for draft in block.drafts:
        for role in draft.split.keys() & draft.operands.keys():
            draft.operands[role] = part(draft.operands[role], draft.split[role])
