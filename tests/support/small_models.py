"""Tiny models for the tests of columns and Spark, each with its answer in plain NumPy."""

import numpy as np

import bigdl_ir as bi
from bigdl_ir import ops

_rng = np.random.default_rng(0)
W1, W2 = (_rng.standard_normal(shape, dtype=np.float32) for shape in [(8, 4), (3, 8)])
B1 = _rng.standard_normal(8, dtype=np.float32)
TABLE = _rng.standard_normal((40, 4), dtype=np.float32)


def mlp():
    """x[batch, 4] to y[batch, 3]; "hidden" lies between."""
    b = bi.Builder()
    x = b.input("x", (None, 4))
    hidden = b.add(ops.Relu(), b.add(ops.Linear(), x, weight=W1, bias=B1), name="hidden")
    return b.build(y=b.add(ops.Linear(), hidden, weight=W2))


def mlp_hidden(x):
    return np.maximum(np.asarray(x, float) @ W1.T + B1, 0)


def mlp_answer(x):
    return mlp_hidden(x) @ W2.T


def recommender():
    """user[batch] and features[batch, 4] to vector[batch, 4] and score[batch, 1]."""
    b = bi.Builder()
    user, features = b.input("user", (None,), np.int64), b.input("features", (None, 4))
    vector = b.add(ops.Add(), b.add(ops.Gather(), b.constant(TABLE), user), features)
    return b.build(vector=vector, score=b.add(ops.Linear(), vector, weight=W1[:1]))


def recommender_answer(user, features):
    vector = TABLE[user] + np.asarray(features)
    return vector, vector @ W1[:1].T


def doubling(shape, dtype=np.float32):
    b = bi.Builder()
    x = b.input("x", (None, *shape), dtype)
    return b.build(y=b.add(ops.Add(), x, x))


def centring():
    """Subtracts the mean over the rows, and so mixes them."""
    b = bi.Builder()
    x = b.input("x", (None, 4))
    mean = b.add(ops.Reduce("mean", (0,), keepdims=True), x, name="row_mean")
    return b.build(y=b.add(ops.Sub(), x, mean))


def mean_colour(shape=(3, 8, 8)):
    b = bi.Builder()
    return b.build(colour=b.add(ops.Reduce("mean", (2, 3)), b.input("pixels", (None, *shape))))


def embedding(length="tokens", names=("input_ids", "attention_mask")):
    """Token ids to TABLE's rows. Any further input is taken and not read."""
    b = bi.Builder()
    ids, *_ = (b.input(name, (None, length), np.int64) for name in names)
    return b.build(vectors=b.add(ops.Gather(), b.constant(TABLE), ids))


def through(operator):
    b = bi.Builder()
    return b.build(y=b.add(operator, b.input("x", (None, 4))))


def rows(count, width=4):
    return np.random.default_rng(count).standard_normal((count, width), dtype=np.float32)


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=1e-4, atol=1e-5)
