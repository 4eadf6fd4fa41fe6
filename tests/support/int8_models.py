"""Small graphs for the int8 tests."""

import warnings
from functools import cache

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import bigdl_ir as bi
from bigdl_ir import ops

SAME = ((1, 1), (1, 1))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def weight(*shape, seed=0):
    return normal(*shape, seed=seed) * np.float32(np.prod(shape[1:]) ** -0.5)


def mlp(weights, biases=None, last=None):
    b = bi.Builder()
    x = b.input("x", (None, weights[0].shape[1]))
    for i, w in enumerate(weights):
        x = b.add(ops.Relu(), x) if i else x
        x = b.add(ops.Linear(), x, name=f"fc{i}", weight=w, bias=biases and biases[i])
    return b.build(y=b.add(last, x) if last else x)


@cache
def digits():
    """A trained classifier, and rows and labels that it was not trained on."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = (x[order] / 16).astype(np.float32), y[order]
    with warnings.catch_warnings(action="ignore"):
        net = MLPClassifier((96, 48), learning_rate_init=0.01, max_iter=25, random_state=0)
        net.fit(x[:700], y[:700])
    return net, x[700:], y[700:]


def digits_graph(column_scales=1, last=None):
    net = digits()[0]
    first, *others = (w.T for w in net.coefs_)
    return mlp([first / column_scales, *others], net.intercepts_, last)


def residual_cnn():
    b = bi.Builder()

    def conv(x, name, *shape, **attributes):
        weights = {"weight": weight(*shape, seed=len(name)), "bias": normal(shape[0]) / 4}
        return b.add(ops.Conv(**attributes), x, name=name, **weights)

    x = b.add(ops.Relu(), conv(b.input("x", (None, 8, 12, 12)), "stem", 32, 8, 3, 3, pads=SAME))
    x = b.add(ops.MaxPool((2, 2), strides=(2, 2)), x)
    y = b.add(ops.Clip(0, 6), conv(x, "widen", 64, 32, 1, 1))
    y = b.add(ops.Clip(0, 6), conv(y, "depthwise", 64, 1, 3, 3, pads=SAME, groups=64))
    x = b.add(ops.Relu(), b.add(ops.Add(), conv(y, "narrow", 32, 64, 1, 1), x))
    return b.build(y=conv(x, "grouped", 32, 16, 3, 3, groups=2, strides=(2, 2)))


def encoder(vocabulary=2048, width=64):
    """Embeddings, then a feed-forward block behind a LayerNorm with one loud channel."""
    b = bi.Builder()
    ids = b.input("ids", (None, "tokens"), np.int64)
    x = b.add(ops.Gather(), b.constant(normal(vocabulary, width)), ids, name="words")
    gamma = np.where(np.arange(width) == 5, 60, 1).astype(np.float32)
    y = b.add(ops.LayerNorm(), x, gamma=gamma, beta=normal(width) / 8)
    y = b.add(ops.Gelu(), b.add(ops.Linear(), y, name="up", weight=weight(128, width) / gamma))
    y = b.add(ops.Linear(), y, name="down", weight=weight(width, 128))
    return b.build(y=b.add(ops.LayerNorm(), b.add(ops.Add(), x, y)))


def precisions(model):
    return {layer.name: layer.precision for layer in model.quantization.layers}


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
