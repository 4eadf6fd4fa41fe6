"""How each operator becomes steps. Importing a module registers its lowerings."""

from bigdl_ir.lowering.steps import (
    elementwise,
    int8,
    layers,
    movement,
    pooling,
    reductions,
    sequences,
    transposed,
)
