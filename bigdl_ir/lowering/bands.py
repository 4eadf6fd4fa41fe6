"""Runs a chain of windowed steps depth first, a band of one image's lines at a time.

A value inside the chain, such as that between MobileNet's expand and depthwise layers, then never
leaves the cache. Only the lines that the next band needs again are kept, so none is computed twice.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from bigdl_ir.lowering import costs
from bigdl_ir.lowering.blocking import Block
from bigdl_ir.lowering.draft import Draft
from bigdl_ir.lowering.views import Memory, View, channels_last
from bigdl_ir.program import Function

_LINES = 2  # the axis
_MAX_BANDS = 64


def in_bands(blocks: Sequence[Block]) -> list[Block]:
    uses = Counter(x.memory for b in blocks for draft in b.drafts for _, x in draft.variables())
    return [
        Block(block.turns, [d for chain in _chains(block.drafts, uses) for d in _banded(chain)])
        for block in blocks
    ]


def _is_windowed(draft: Draft) -> bool:
    if draft.kind not in ("convolution", "thin", "pooling"):
        return False
    return draft.operands["src"].rank == 4 and draft.operands["src"].dims[0] == 1


def _chains(drafts: Sequence[Draft], uses: Counter[Memory]) -> Iterator[list[Draft]]:
    chain: list[Draft] = []
    for draft in drafts:
        if chain:
            between = chain[-1].operands.get("dst")
            if not (
                _is_windowed(chain[-1])
                and _is_windowed(draft)
                and between == draft.operands["src"]
                and (uses[between.memory], between.memory.space) == (2, "arena")
                and between.nbytes > costs.BAND_BYTES
            ):
                yield chain
                chain = []
        chain.append(draft)
    yield chain


def _needed(draft: Draft, lines: range) -> range:
    """The lines of its source, padding included, that a step reads for these of its result."""
    attributes = draft.attributes
    kernel = attributes.get("kernel") or draft.operands["weights"].dims[-2:]
    stride, top = attributes["strides"][0], attributes.get("pads_before", (0,))[0]
    span = (kernel[0] - 1) * attributes.get("dilations", (1,))[0] + 1
    return range(lines.start * stride - top, (lines.stop - 1) * stride + span - top)


def _real(draft: Draft, lines: range) -> range:
    needed = _needed(draft, lines)
    return range(max(needed.start, 0), min(needed.stop, draft.operands["src"].dims[_LINES]))


def _banded(chain: list[Draft]) -> list[Draft]:
    if len(chain) == 1:
        return chain
    first, last = chain[0].operands["src"], chain[-1].operands["dst"]
    height = last.dims[_LINES]
    largest = max(draft.operands["dst"].nbytes for draft in chain[:-1])
    size = max(2, height * costs.BAND_BYTES // largest, -(-height // _MAX_BANDS))
    # For each band and step: the lines of its result to compute, and those to be held.
    computed: list[list[range]] = []
    held: list[list[range]] = []
    for start in range(0, height, size):
        new, kept = [range(start, min(start + size, height))], list[range]()
        for at in reversed(range(len(chain) - 1)):
            kept.insert(0, _real(chain[at + 1], new[0]))
            done = computed[-1][at].stop if computed else 0
            new.insert(0, range(max(done, kept[0].start), kept[0].stop))
        overwritten = first.memory is last.memory and _real(chain[0], new[0]).start < start
        if overwritten or not all(new) or not _real(chain[0], new[0]):
            return chain
        computed.append(new)
        held.append(kept)

    buffers = [
        _buffer(draft.operands["dst"], max(len(band[at]) for band in held))
        for at, draft in enumerate(chain[:-1])
    ]
    steps = []
    for band, (new, kept) in enumerate(zip(computed, held, strict=True)):
        tops = [0, *(lines.start for lines in kept), 0]
        views = pairwise(zip([first, *buffers, last], tops, strict=True))
        for at, (draft, (source, result)) in enumerate(zip(chain, views, strict=True)):
            if at < len(buffers) and (again := new[at].start - kept[at].start):
                steps += _scroll(
                    draft, buffers[at], kept[at].start - held[band - 1][at].start, again
                )
            src, dst = _lines(*source, _real(draft, new[at])), _lines(*result, new[at])
            steps.append(_part(draft, src, dst, new[at]))
    return steps


def _buffer(like: View, lines: int) -> View:
    return View.fresh((1, like.dims[1], lines, like.dims[3]), like.dtype, channels_last(4))


def _lines(x: View, top: int, lines: range) -> View:
    return x.sliced(_LINES, lines.start - top, len(lines))


def _scroll(draft: Draft, buffer: View, by: int, count: int) -> list[Draft]:
    """Moves `count` lines up to the top, in pieces that do not overlap their source."""
    moves = []
    for start in range(0, count if by else 0, by or 1):
        lines = min(by, count - start)
        src, dst = (buffer.sliced(_LINES, at, lines) for at in (start + by, start))
        operands = {"dst": dst, "a": src}
        moves.append(
            replace(
                draft,
                kind="map",
                operands=operands,
                functions=(Function("cast"),),
                attributes={},
                flops=0,
            )
        )
    return moves


def _part(draft: Draft, src: View, dst: View, lines: range) -> Draft:
    attributes = dict(draft.attributes)
    if "pads_before" in attributes:
        needed, real = _needed(draft, lines), _real(draft, lines)
        attributes["pads_before"] = (real.start - needed.start, attributes["pads_before"][1])
        attributes["pads_after"] = (needed.stop - real.stop, attributes["pads_after"][1])
    flops = draft.flops * len(lines) // draft.operands["dst"].dims[_LINES]
    operands = {**draft.operands, "src": src, "dst": dst}
    return replace(draft, operands=operands, attributes=attributes, flops=flops)
