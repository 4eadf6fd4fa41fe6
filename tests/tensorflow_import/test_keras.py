"""Keras layers and models, compared with Keras; and files that must not be trusted."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.imported import assert_matches, indices, kinds, noise

import bigdl_ir as bi

IMAGE, TOKENS, IDS = noise(3, 8, 10, 4), noise(3, 5, 6), indices(3, 5, below=6)


def model_of(body, x, shape=None):
    """With every weight random, so that a lost bias or statistic shows."""
    port = keras.Input(shape or x.shape[1:], dtype=x.dtype.name, name="x")
    model = keras.Model(port, body(port))
    for seed, weight in enumerate(model.weights):
        values = noise(*weight.shape, seed=seed) / 2
        weight.assign(abs(values) if "variance" in weight.name else values)
    return model


def chain(*steps):
    def body(x):
        for step in steps:
            x = step(x)
        return x

    return body


def check(body, x, shape=None):
    model = model_of(body, x, shape)
    return kinds(
        assert_matches(
            bi.load(model), [x], tf.nest.flatten(model(x, training=False)), tolerance=1e-4
        ).graph
    )


def test_a_mobile_block_is_the_graph_that_channels_first_gives():
    def body(x):
        x = layers.Conv2D(8, 3, 2, use_bias=False)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
        x = layers.Activation("silu")(layers.BatchNormalization()(x))
        y = layers.DepthwiseConv2D(3, padding="same", dilation_rate=2, activation="hard_silu")(x)
        gate = layers.Reshape((1, 1, 8))(layers.GlobalAveragePooling2D()(y))
        x = x + y * layers.Conv2D(8, 1, activation="sigmoid")(gate)
        return layers.Dense(3)(layers.GlobalAveragePooling2D()(x))

    layers_and_pools = {"Conv": 3, "Linear": 1, "Reduce": 2, "Transpose": 1}
    assert check(body, IMAGE) == layers_and_pools | dict.fromkeys(
        ["Silu", "HardSwish", "Sigmoid", "Mul", "Add"], 1
    )


def test_a_unet_of_any_size():
    def body(x):
        top = layers.SeparableConv2D(4, 3, padding="same", activation="relu")(x)
        low = layers.Conv2D(4, 3, padding="same", groups=2)(layers.MaxPooling2D()(top))
        ups = [layers.UpSampling2D(interpolation=how)(low) for how in ("nearest", "bilinear")]
        ups.append(layers.Conv2DTranspose(2, 3, 2, "same")(low))
        return layers.Conv2D(2, 1, activation="softmax")(layers.Concatenate()([top, *ups]))

    found = check(body, IMAGE, (None, None, 4))
    assert (found["Transpose"], found["Resize"], found["Reshape"]) == (2, 4, 0)


def test_a_masked_transformer_of_any_length():
    def body(ids):
        x = layers.Embedding(6, 8, mask_zero=True)(ids)
        y = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
        x = layers.LayerNormalization()(layers.Add()([x, y]))
        return layers.GlobalAveragePooling1D()(layers.Dense(8, "gelu")(x))

    ids = IDS.copy()
    ids[:, 0] = 1
    found = check(body, ids, (None,))
    assert (found["LayerNorm"], found["Gelu"]) == (1, 1)


def test_attention_is_one_operator():
    found = check(lambda x: layers.MultiHeadAttention(2, 4)(x, x), TOKENS)
    assert (found["Attention"], found["Linear"], found["Add"]) == (1, 2, 0)


def test_a_temporal_convolution_stays_channels_first():
    causal = layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="relu")
    found = check(
        chain(causal, layers.MaxPooling1D(), layers.Conv1D(3, 2), layers.GlobalMaxPooling1D()),
        TOKENS,
    )
    assert found == {"Transpose": 1, "Conv": 2, "Relu": 1, "MaxPool": 1, "Reduce": 1}


LAYERS = {
    "recurrent": (
        lambda: chain(
            layers.Embedding(6, 4, mask_zero=True),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
            layers.GRU(3),
        ),
        IDS,
    ),
    "normalizations": (
        lambda: chain(
            layers.GroupNormalization(2),
            layers.LayerNormalization(axis=(1, 2)),
            layers.PReLU(shared_axes=[1, 2]),
            layers.RMSNormalization(),
            layers.UnitNormalization(),
        ),
        IMAGE,
    ),
    "preprocessing": (
        lambda: chain(
            layers.RandomFlip(),
            layers.RandomRotation(0.1),
            layers.Resizing(9, 7),
            layers.CenterCrop(6, 6),
            layers.Cropping2D(1),
            layers.Rescaling(0.5, 1),
            layers.Dropout(0.5),
        ),
        IMAGE,
    ),
    "categories": (
        lambda: chain(layers.Discretization([-1, 0, 1]), layers.CategoryEncoding(4, "one_hot")),
        TOKENS[:, 0],
    ),
    "merges": (lambda: lambda x: [layers.Dot(2, True)([x, x]), layers.Attention()([x, x])], TOKENS),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, x = LAYERS[name]
    check(make(), x)


def test_inputs_and_outputs_keep_their_names(tmp_path):
    ports = {"user": keras.Input((2,)), "item": keras.Input((3,))}
    hidden = layers.Dense(2, name="hidden")(ports["item"])
    model = keras.Model(ports, {"score": hidden * ports["user"], "doubled": hidden + hidden})
    model.save(tmp_path / "model.keras")
    feeds = {"user": noise(3, 2), "item": noise(3, 3)}
    expected, graph = model(feeds), bi.load(tmp_path / "model.keras")
    for port, got in zip(graph.outputs, graph.run(**feeds), strict=True):
        np.testing.assert_allclose(got, expected[port.name], atol=1e-5)
    cut = bi.load(tmp_path / "model.keras", outputs=["hidden"])
    np.testing.assert_allclose(cut.run(item=feeds["item"]), expected["doubled"] / 2, atol=1e-5)


def test_a_sequential_is_cut_and_given_shapes():
    first = layers.Dense(2, name="first")
    model = keras.Sequential([keras.Input((None, 6)), first, layers.Dense(3)])
    graph = bi.load(model, outputs=["first"], shapes=[(None, 5, 6)])
    assert graph.inputs[0].shape[1:] == (5, 6)
    assert_matches(graph, [TOKENS], [first(TOKENS)])


def test_a_subclassed_model_needs_an_example():
    class Doubled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, x):
            return 2 * self.dense(x)

    model = Doubled()
    expected = model(TOKENS)
    with pytest.raises(bi.BigDLError, match="example="):
        bi.load(model)
    assert_matches(bi.load(model, example=TOKENS[:1]), [TOKENS], [expected])


def test_a_stateful_layer_is_refused():
    model = keras.Sequential([keras.Input((5, 6), 3), layers.SimpleRNN(2, stateful=True)])
    with pytest.raises(bi.UnsupportedError, match="changes a variable"):
        bi.load(model)


@pytest.fixture(scope="module")
def dense():
    return model_of(layers.Dense(2, "hard_sigmoid", name="dense"), TOKENS)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_lambda_is_not_run(tmp_path, suffix):
    marker = tmp_path / "marker"

    def touching(x, path=str(marker)):
        open(path, "w").close()
        return x

    touching.__name__ = "<lambda>"
    model_of(layers.Lambda(touching), TOKENS).save(tmp_path / f"model.{suffix}")
    marker.unlink()
    with pytest.raises(bi.UnsupportedError, match="could run code"):
        bi.load(tmp_path / f"model.{suffix}")
    assert not marker.exists()


@pytest.mark.parametrize(
    "change",
    [
        {"module": "os", "class_name": "getcwd"},
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"class_name": "TFSMLayer"},
        {"class_name": "StringLookup"},
    ],
)
def test_only_plain_layers_are_built(tmp_path, dense, change):
    dense.save(tmp_path / "good.keras")
    with (
        zipfile.ZipFile(tmp_path / "good.keras") as good,
        zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad,
    ):
        config = json.loads(good.read("config.json"))
        config["config"]["layers"][1].update(change)
        for name in good.namelist():
            bad.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    with pytest.raises(bi.UnsupportedError, match="load it with Keras yourself"):
        bi.load(tmp_path / "bad.keras")


@pytest.mark.parametrize("how", ["link", "storage"])
def test_weights_outside_the_file_are_refused(tmp_path, dense, how):
    dense.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "a") as file:
        group = file["model_weights/dense"]
        name = group.attrs["weight_names"][1]
        del group[name]
        if how == "link":
            group[name] = h5py.ExternalLink(str(tmp_path / "other.h5"), "bias")
        else:
            group.create_dataset(name, (2,), "f4", external=[(str(tmp_path / "other"), 0, 8)])
    with pytest.raises(bi.BigDLError, match="outside the file"):
        bi.load(tmp_path / "model.h5")


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_cut_file_is_refused(tmp_path, dense, suffix):
    path = tmp_path / f"model.{suffix}"
    dense.save(path)
    data = path.read_bytes()
    for length in (0, 9, len(data) // 2):
        path.write_bytes(data[:length])
        with pytest.raises(bi.BigDLError, match=r"cut|damaged"):
            bi.load(path)


def test_a_loss_of_the_users_own_is_no_obstacle(tmp_path):
    class Distance(keras.losses.Loss):
        def call(self, truth, guess):
            return abs(truth - guess)

    model = model_of(lambda x: keras.ops.tanh(layers.Dense(2)(x)[:, 0] * 2), TOKENS)
    model.compile(loss=Distance())
    model.save(tmp_path / "model.keras")
    assert_matches(bi.load(tmp_path / "model.keras"), [TOKENS], [model(TOKENS)])


def test_weights_alone_are_refused(tmp_path, dense):
    dense.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(bi.BigDLError, match="weights but no model"):
        bi.load(tmp_path / "model.weights.h5")
