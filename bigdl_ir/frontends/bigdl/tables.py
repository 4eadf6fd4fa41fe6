"""Layers that make, pick from or combine tables."""

from functools import partial, reduce
from itertools import combinations

from bigdl_ir.errors import ShapeError
from bigdl_ir.frontends.bigdl.activity import Activity, as_table, as_tensor, entry, flatten
from bigdl_ir.frontends.bigdl.registry import BIGDL
from bigdl_ir.frontends.bigdl.walk import Layer
from bigdl_ir.frontends.building import FileBuilder, calc
from bigdl_ir.ir import IROperator, Value, ops, shaping
from bigdl_ir.ir.types import static

#: Layer: (operator, whether it takes only two tensors)
_COMBINED = {
    "CAddTable": (ops.Add(), False),
    "InternalCAddTable": (ops.Add(), False),
    "CMulTable": (ops.Mul(), False),
    "InternalCMulTable": (ops.Mul(), False),
    "CMaxTable": (ops.Maximum(), False),
    "CMinTable": (ops.Minimum(), False),
    "CSubTable": (ops.Sub(), True),
    "CDivTable": (ops.Div(), True),
}


def combine(op: IROperator, two: bool, b: FileBuilder, node: Layer, *tensors: Value) -> Value:
    def pair(x: Value, y: Value) -> Value:
        # BigDL pairs equally many elements in order, whatever their shapes; else it broadcasts.
        if x.type.size == y.type.size and x.type.shape != y.type.shape:
            y = shaping.reshape(b, y, x.type.shape)
        return b.add(op, x, y)

    as_table(node.input)
    return reduce(pair, (tensors[0], tensors[1]) if two else tensors)


for name, row in _COMBINED.items():
    BIGDL.handler(name)(partial(combine, *row))


@BIGDL.handler("CAveTable")
def average(b: FileBuilder, node: Layer, *tensors: Value) -> Value:
    return calc(b, ops.Div(), combine(ops.Add(), False, b, node, *tensors), len(tensors))


@BIGDL.handler("Identity", "Input", "Echo", "DenseToSparse", "ActivityRegularization", "L1Penalty")
def identity(b: FileBuilder, node: Layer, *_: Value) -> list[Activity]:
    node.ignore("feval", "bfeval", "l1", "l2", "l1weight", "sizeAverage", "provideOutput")
    return [node.input]


@BIGDL.handler("SelectTable")
def select_table(b: FileBuilder, node: Layer, *_: Value) -> list[Activity]:
    table, [index] = as_table(node.input), node.ints("index")
    return [entry(table, len(table) + index if index < 0 else index)]  # -1 is the last but one


@BIGDL.handler("NarrowTable")
def narrow_table(b: FileBuilder, node: Layer, *_: Value) -> list[Activity]:
    table, (offset, length) = as_table(node.input), node.ints("offset", "length")
    last = len(table) + 1 + length if length < 0 else offset + length - 1
    return [tuple(entry(table, position) for position in range(offset, last + 1))]


@BIGDL.handler("FlattenTable")
def flatten_table(b: FileBuilder, node: Layer, *_: Value) -> list[Activity]:
    return [tuple(flatten(b, as_table(node.input)))]


@BIGDL.handler("JoinTable")
def join_table(b: FileBuilder, node: Layer, *parts: Value) -> Value:
    as_table(node.input)
    return b.add(ops.Concat(node.dimension("dimension", parts[0], "nInputDims")), *parts)


@BIGDL.handler("SparseJoinTable")
def join_sparse_table(b: FileBuilder, node: Layer, *parts: Value) -> Value:
    return b.add(ops.Concat(node.choice("dimension", {2: 1})), *parts)


@BIGDL.handler("Pack")
def pack(b: FileBuilder, node: Layer, *parts: Value) -> Value:
    rank = parts[0].type.rank
    axis = rank if node.get("dimension") == rank + 1 else node.dimension("dimension", parts[0])
    return b.add(ops.Concat(axis), *(shaping.unsqueeze(b, part, [axis]) for part in parts))


@BIGDL.handler("SplitTable")
def split_table(b: FileBuilder, node: Layer, x: Value) -> list[Activity]:
    axis, whole = node.dimension("dimension", x, "nInputDims"), as_tensor(node.input)
    [count] = static([x.type.shape[axis]])
    b.spend(count)
    parts = shaping.split(b, x, axis, [1] * count)
    if not node.get("keepDim", False) and x.type.rank > 1:
        parts = [shaping.squeeze(b, part, [axis]) for part in parts]
    node.ignore("contiguousOutput")
    return [tuple(map(whole.part, parts))]


@BIGDL.handler("BifurcateSplitTable")
def bifurcate(b: FileBuilder, node: Layer, x: Value) -> list[Value]:
    axis = node.dimension("dimension", x)
    size = x.type.shape[axis]
    return shaping.split(b, x, axis, [size // 2, size - size // 2])


@BIGDL.handler("InternalSplitTensor")
def split_evenly(b: FileBuilder, node: Layer, x: Value) -> list[Activity]:
    axis, [count] = node.dimension("dimension", x), node.ints("num")
    if x.type.shape[axis] % count != 0:
        raise ShapeError(f"axis {axis} of {x.type} does not split into {count} equal parts")
    b.spend(count)
    parts = shaping.split(b, x, axis, [x.type.shape[axis] // count] * count)
    return [tuple(map(as_tensor(node.input).part, parts))]


@BIGDL.handler("DotProduct")
def dot_product(b: FileBuilder, node: Layer, x: Value, y: Value) -> Value:
    if x.type.rank > 2 or x.type.shape != y.type.shape:
        raise ShapeError(f"needs two vectors or batches of vectors, got {x.type} and {y.type}")
    return b.add(ops.Reduce("sum", (x.type.rank - 1,), x.type.rank == 1), b.add(ops.Mul(), x, y))


@BIGDL.handler("CosineDistance")
def cosine_similarity(b: FileBuilder, node: Layer, x: Value, y: Value) -> Value:
    lengths = [
        b.add(ops.Sqrt(), calc(b, ops.Add(), dot_product(b, node, v, v), 1e-12)) for v in (x, y)
    ]
    return b.add(ops.Div(), dot_product(b, node, x, y), b.add(ops.Mul(), *lengths))


@BIGDL.handler("MM", "InternalMM")
def matrix_product(b: FileBuilder, node: Layer, x: Value, y: Value) -> Value:
    def operand(v: Value, flag: str) -> Value:
        last = v.type.rank - 1
        return b.add(ops.Transpose((*range(last - 1), last, last - 1)), v) if node.get(flag) else v

    return b.add(ops.MatMul(), operand(x, "transA"), operand(y, "transB"))


@BIGDL.handler("MV")
def matrix_times_vector(b: FileBuilder, node: Layer, matrix: Value, vector: Value) -> Value:
    products = b.add(
        ops.Mul(), matrix, shaping.unsqueeze(b, vector, [-1 if node.get("trans") else -2])
    )
    return b.add(ops.Reduce("sum", (matrix.type.rank - 1 - node.get("trans"),)), products)


@BIGDL.handler("CrossProduct")
def dot_product_of_each_pair(b: FileBuilder, node: Layer, *vectors: Value) -> Value:
    node.ignore("numTensor", "embeddingSize")  # BigDL only checks them
    dots = [dot_product(b, node, x, y) for x, y in combinations(vectors, 2)]
    return b.add(ops.Concat(1), *(shaping.unsqueeze(b, dot, [1]) for dot in dots))


@BIGDL.handler("PairwiseDistance")
def distance(b: FileBuilder, node: Layer, x: Value, y: Value) -> Value:
    [order] = node.ints("norm")
    powers = calc(b, ops.Pow(), b.add(ops.Abs(), b.add(ops.Sub(), x, y)), order)
    sums = b.add(ops.Reduce("sum", (x.type.rank - 1,), x.type.rank == 1), powers)
    return calc(b, ops.Pow(), sums, 1 / order)
