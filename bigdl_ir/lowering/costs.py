"""The cost rules. They depend on shapes alone, so a model compiles alike on every machine.

Costs are in multiply-adds at the machine's peak rate.
"""

import math
from collections.abc import Sequence

#: What we count on a core's own cache to hold, in bytes.
CACHE_BYTES = 1 << 20
#: How much of a value a band of an image holds.
BAND_BYTES = CACHE_BYTES // 2
#: The micro-batch that kernel choice assumes where it must not depend on the real one.
USUAL_ROWS = 8
#: Steps run over fewer rows only while each weight still serves this many multiply-adds.
WEIGHT_REUSE = 1500

_TRANSFORM_COST = 12  # for each number that a Winograd transform reads or writes in its planes
_STREAM_COST = 24  # for each weight that comes from memory
_LANES = 16
_MAX_BLOCK = 128
_MAX_ROWS = 256
_MAX_VALUE_BYTES = 128 << 20


def winograd_block(tile: int, n_in: int, n_out: int) -> int:
    """How many tiles to transform for each product."""
    plane_bytes = (tile + 2) ** 2 * 4
    if plane_bytes * n_in * n_out > CACHE_BYTES * 0.6:  # many tiles for each fetch of the weights
        return _MAX_BLOCK
    return max(24, CACHE_BYTES // 2 // (plane_bytes * (n_in + n_out)))


def winograd_tile(rows: int, n_in: int, n_out: int, height: int, width: int) -> int:
    """The cheapest tile for a 3x3 convolution with this result, or 0 to convolve directly."""

    def streaming(weights: int, passes: int) -> int:
        return weights * _STREAM_COST * (passes if weights * 4 > CACHE_BYTES else 1)

    def cost(tile: int) -> float:
        if not tile:
            return 9 * n_in * n_out * rows * height * width + streaming(9 * n_in * n_out, 1)
        planes, tiles = (tile + 2) ** 2, rows * math.ceil(height / tile) * math.ceil(width / tile)
        lanes_in = math.ceil(n_in / _LANES) * _LANES
        lanes_out = _LANES if n_out <= _LANES else math.ceil(n_out / (2 * _LANES)) * 2 * _LANES
        each = 1.1 * n_in * lanes_out + _TRANSFORM_COST * (lanes_in + lanes_out)
        blocks = math.ceil(tiles / winograd_block(tile, n_in, n_out))
        return planes * tiles * each + streaming(planes * n_in * n_out, blocks)

    return min((0, 2, 4), key=cost)


def micro_batch(row_bytes: int, layers: Sequence[tuple[int, int]]) -> int:
    """Rows in a pass: enough to make each weight worth fetching, as far as memory allows.

    `row_bytes` is one row's largest value, and `layers` holds its (multiply-adds, weights).
    """
    total = sum(work for work, _ in layers)
    rows = 1
    while rows < _MAX_ROWS and rows * 2 * row_bytes <= _MAX_VALUE_BYTES:
        starved = sum(work for work, weights in layers if rows * work < 500 * weights)
        if rows * row_bytes >= CACHE_BYTES // 4 and starved <= total // 20:
            break
        rows *= 2
    return rows
