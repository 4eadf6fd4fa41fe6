"""The cost rules. They depend on shapes alone, so a model compiles alike on every machine.

Costs are in multiply-adds at the machine's peak rate.
"""

import math
import os
from collections.abc import Sequence

#: What we count on a core's own cache to hold, in bytes.
CACHE_BYTES = int(os.environ.get("X_CACHE", 1 << 20))
#: The micro-batch that kernel choice assumes where it must not depend on the real one.
USUAL_ROWS = 8

_TRANSFORM_COST = 12  # for each number that a Winograd transform reads or writes in its planes
_STREAM_COST = 24  # for each weight that comes from memory


def winograd_block(tile: int, n_in: int, n_out: int) -> int:
    """How many tiles to transform for each product."""
    planes = (tile + 2) ** 2
    if planes * n_in * n_out * 4 <= CACHE_BYTES * 0.6:  # weights and tiles share the cache
        return int(os.environ.get("X_SMALL", 0)) or max(
            24, CACHE_BYTES // 2 // (planes * (n_in + n_out) * 4)
        )
    return int(os.environ.get("X_BLOCK", 128))


def winograd_tile(rows: int, n_in: int, n_out: int, height: int, width: int) -> int:
    """The cheapest tile for a 3x3 convolution with this result, or 0 to convolve directly."""

    def streaming(weights: int, passes: int) -> int:
        return weights * _STREAM_COST * (passes if weights * 4 > CACHE_BYTES else 1)

    def cost(tile: int) -> float:
        if not tile:
            return 9 * n_in * n_out * rows * height * width + streaming(9 * n_in * n_out, 1)
        planes, tiles = (tile + 2) ** 2, rows * math.ceil(height / tile) * math.ceil(width / tile)
        lanes_in, lanes_out = (math.ceil(n / 16) * 16 for n in (n_in, n_out))
        each = 1.1 * n_in * lanes_out + _TRANSFORM_COST * (lanes_in + lanes_out)
        blocks = math.ceil(tiles / winograd_block(tile, n_in, n_out))
        return planes * tiles * each + streaming(planes * n_in * n_out, blocks)

    return min((0, 2, 4), key=cost)


def micro_batch(row_bytes: int, layers: Sequence[tuple[int, int]]) -> int:
    """Rows in a pass: enough to make each weight worth fetching, as far as memory allows.

    `row_bytes` is one row's largest value, and `layers` holds its (multiply-adds, weights).
    """
    if os.environ.get("X_ROWS"):
        return int(os.environ["X_ROWS"])
    work, weights = sum(work for work, _ in layers), sum(weights for _, weights in layers)
    rows = 1
    while rows < 256 and rows * 2 * row_bytes <= 128 << 20:
        if rows * row_bytes >= CACHE_BYTES // 4 and rows * work >= 1024 * weights:
            break
        rows *= 2
    return rows
