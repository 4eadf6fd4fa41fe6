import numpy as np
import pytest

from bigdl_ir.ir import Builder, ops
from bigdl_ir.ir.rewrite import Rewriter, rewrite
from bigdl_ir.ir.shaping import channels_first, channels_last, reshape
from bigdl_ir.passes.transposes import RULES

rng = np.random.default_rng(0)


def noise(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def conv(b, x, n_out=4):
    """A channels-last 1x1 convolution, as a frontend writes it."""
    weight = noise(n_out, x.type.shape[-1], *(1,) * (x.type.rank - 2))
    return channels_last(b, b.add(ops.Conv(), channels_first(b, x), weight=weight))


def rewritten(body, shape=(None, 5, 6, 3)):
    b = Builder()
    before = b.build(y=body(b, b.input("x", shape)))
    after = rewrite(before, RULES)
    x = noise(2, *shape[1:])
    np.testing.assert_allclose(after.run(x), before.run(x), rtol=1e-4, atol=1e-4, strict=True)
    return before, after


def kinds(graph):
    return [type(e.op).__name__ for e in graph.elements if not isinstance(e.op, ops.Constant)]


def quantized(b, x):
    grid = {"scale": np.float32([0.1, 0.2, 0.3, 0.4]), "zero_point": np.uint8([9, 99, 128, 200])}
    return b.add(ops.Dequantize(3), b.add(ops.Quantize(3), x, **grid), **grid)


def dense_gate(b, x):
    gate = b.add(ops.Linear(), b.add(ops.Reduce("mean", (1, 2)), x), weight=noise(4, 4))
    return b.add(ops.Mul(), reshape(b, b.add(ops.Sigmoid(), gate), (-1, 1, 1, 4)), x)


BETWEEN = {
    "unary": lambda b, x: b.add(ops.Relu(), x),
    "scalar": lambda b, x: b.add(ops.Sub(), b.constant(2.0), x),
    "for each channel": lambda b, x: b.add(ops.Mul(), x, b.constant(noise(4))),
    "for each column": lambda b, x: b.add(ops.Add(), x, b.constant(noise(6, 1))),
    "residual": lambda b, x: b.add(ops.Add(), conv(b, x), x),
    "pad": lambda b, x: b.add(ops.Pad(((0, 0), (1, 2), (0, 3), (1, 0)), "reflect"), x),
    "concat channels": lambda b, x: b.add(ops.Concat(3), x, conv(b, x, 2)),
    "concat rows": lambda b, x: b.add(ops.Concat(1), x, conv(b, x)),
    "slice": lambda b, x: b.add(ops.Slice(2, 1, 2, 2), x),
    "resize": lambda b, x: b.add(ops.Resize(1, 8, "linear"), x),
    "reduce": lambda b, x: b.add(ops.Reduce("max", (1,), True), x),
    "quantize": quantized,
    "squeeze-excite": dense_gate,
}


@pytest.mark.parametrize("name", BETWEEN)
def test_only_the_ends_keep_a_transpose(name):
    _, after = rewritten(lambda b, x: conv(b, BETWEEN[name](b, conv(b, x))))
    assert kinds(after)[0] == kinds(after)[-1] == "Transpose"
    assert kinds(after).count("Transpose") == 2


def test_squeeze_excite_becomes_its_channels_first_form():
    def body(b, x):
        x = conv(b, x)
        pooled = reshape(b, b.add(ops.Reduce("mean", (1, 2)), x), (-1, 1, 1, 4))
        x = b.add(ops.Mul(), x, b.add(ops.Sigmoid(), conv(b, pooled)))
        return reshape(b, b.add(ops.Reduce("mean", (1, 2), True), x), (-1, 4))

    expected = ["Transpose", "Conv", "Reduce", "Conv", "Sigmoid", "Mul", "Reduce", "Reshape"]
    assert kinds(rewritten(body)[1]) == expected


@pytest.mark.parametrize("shape", [(None, 5, 3), (None, 5, 6, 3), (None, 2, 5, 6, 3)])
def test_the_first_transpose_rises_to_the_input(shape):
    def body(b, x):
        x = b.add(ops.Sub(), x, b.constant(noise(3)))
        x = b.add(ops.Pad(((0, 0), *((1, 2),) * (len(shape) - 2), (0, 0))), x)
        return b.add(ops.Relu(), conv(b, x))

    _, after = rewritten(body, shape)
    assert kinds(after) == ["Transpose", "Sub", "Pad", "Conv", "Relu", "Transpose"]
    settled = Rewriter(after)
    settled.sweep(RULES)
    assert not settled.changed


def test_transposes_merge():
    def body(b, x):
        return b.add(ops.Transpose((0, 2, 1, 3)), b.add(ops.Transpose((0, 1, 3, 2)), x))

    assert [e.op for e in rewritten(body)[1].elements] == [ops.Transpose((0, 3, 1, 2))]


def scaled_keys(b, x):
    heads = reshape(b, b.add(ops.Linear(), x, weight=noise(6, 3)), (-1, 30, 2, 3))
    return b.add(ops.Mul(), b.add(ops.Transpose((0, 2, 3, 1)), heads), b.constant(0.5))


def centred(b, x):
    x = conv(b, x)
    return b.add(ops.Sub(), x, b.add(ops.Reduce("mean", (3,), True), x))


def other_order(b, x):
    x = b.add(ops.Conv(), x, weight=noise(4, 5, 1, 1))
    return b.add(ops.Relu(), b.add(ops.Transpose((0, 3, 2, 1)), x))


def flattened(b, x):
    return reshape(b, conv(b, x), (-1, 120))


@pytest.mark.parametrize("body", [scaled_keys, centred, other_order, flattened])
def test_near_misses_are_left_alone(body):
    before, after = rewritten(body)
    assert [e.op for e in after.elements] == [e.op for e in before.elements]


def test_one_sweep_clears_a_deep_network():
    b = Builder()
    x = conv(b, b.input("x", (None, 5, 6, 3)))
    for _ in range(100):
        x = b.add(ops.Relu(), b.add(ops.Add(), x, conv(b, x)))
    assert kinds(Rewriter(b.build(x)).sweep(RULES)).count("Transpose") == 2
