"""Random graphs and shapes against the NumPy reference, which the frontends' tests hold to
the source frameworks."""

import os

import pytest
from support.graphs import RandomGraph, assert_close, assert_native, conv, normal

import bigdl_ir as bi
from bigdl_ir import ops
from bigdl_ir.lowering import costs

SEEDS = range(int(os.environ.get("BIGDL_IR_TEST_SEEDS", "120")))


def check(random, graph, monkeypatch):
    # A tiny cache makes these small graphs run in turns and in bands, as large ones do.
    cache = random.pick(1 << 20, 1 << 12)
    monkeypatch.setattr(costs, "CACHE_BYTES", cache)
    monkeypatch.setattr(costs, "BAND_BYTES", cache // 2)
    monkeypatch.setattr(costs, "WEIGHT_REUSE", random.pick(1, 100))
    monkeypatch.setattr(costs, "micro_batch", lambda *_: 4)
    monkeypatch.setattr("bigdl_ir.engine._MIN_FLOPS_FOR_THREADS", 0)
    model = bi.compile(graph, threads=random.pick(1, 1, 2))
    x = normal(random.rng, random.pick(1, 5, 7), *graph.inputs[0].shape[1:])
    assert_close(model.predict(x), graph.run(x))
    assert_native(model)


@pytest.mark.parametrize("seed", SEEDS)
def test_image_graphs(seed, monkeypatch):
    random = RandomGraph(seed)
    check(random, random.image_graph(), monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_tensor_graphs(seed, monkeypatch):
    random = RandomGraph(seed)
    check(random, random.tensor_graph(), monkeypatch)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_inverted_residual_chains(seed, monkeypatch):
    random = RandomGraph(seed)
    b, rng, pick = random.b, random.rng, random.pick
    x = b.input("x", (None, pick(3, 8), pick(9, 16, 23), pick(6, 11)))
    for _ in range(3):
        k, wide, n_in = pick(3, 5), pick(16, 24), x.type.shape[1]
        y = b.add(ops.Clip(0, 6), conv(b, rng, x, wide, (1, 1)) if pick(0, 1, 1) else x)
        window = {"strides": (pick(1, 1, 2),) * 2, "pads": ((k // 2, k // 2),) * 2}
        n = y.type.shape[1]
        depthwise = conv(b, rng, y, n, (k, k), groups=n, **window)
        y = conv(b, rng, pick(depthwise, b.add(ops.MaxPool((k, k), **window), y)), n_in, (1, 1))
        x = b.add(ops.Add(), x, y) if y.type == x.type else y
    check(random, b.build(x), monkeypatch)
