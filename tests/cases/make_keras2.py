"""Makes the cases that Keras 2 wrote. It needs the tf_keras package; see README.md."""

import os
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tf_keras as keras
from tf_keras import layers

rng = np.random.default_rng(0)


def record(path, x, steps):
    y = port = keras.Input(x.shape[1:], dtype=x.dtype.name)
    for step in steps:
        y = step(y)
    model = keras.Model(port, y)
    for weight in model.weights:
        values = rng.standard_normal(weight.shape) / 2
        weight.assign(abs(values) if "variance" in weight.name else values)
    path = Path(__file__).parent / path
    path.parent.mkdir(exist_ok=True)
    model.save(path)
    (path.parent / "saved_model" / "keras_metadata.pb").unlink(missing_ok=True)
    np.savez(path.parent / "io.npz", input_0=x, output_0=model(x).numpy())


if __name__ == "__main__":
    convolutions = [
        layers.Conv2D(4, 3, activation="hard_sigmoid"),
        keras.Sequential([layers.BatchNormalization(), layers.LeakyReLU(0.1)]),
        layers.DepthwiseConv2D(3),
        layers.SeparableConv2D(3, 3),
        layers.Conv2DTranspose(2, 3, 2),
        layers.SpatialDropout2D(0.1),
    ]
    record("keras/keras2_cnn_h5/model.h5", rng.standard_normal((3, 9, 8, 3), "f4"), convolutions)
    old_lstm = layers.LSTM(3, return_sequences=True, recurrent_activation="hard_sigmoid")
    recurrent = [layers.Embedding(6, 4), layers.Bidirectional(old_lstm), layers.GRU(3)]
    record("keras/keras2_recurrent_h5/model.h5", rng.integers(0, 6, (3, 4), "i4"), recurrent)
    encoder = [lambda x: x + layers.MultiHeadAttention(2, 3)(x, x), layers.LayerNormalization()]
    tokens = rng.standard_normal((3, 5, 6), "f4")
    record("tensorflow/savedmodel_keras2_attention/saved_model", tokens, encoder)
    port = keras.Input((5, 6))
    tower = keras.Model(port, layers.Dense(6)(port))
    twice = [lambda x: tower(x / 2 - 1, training=False) * tower(1 - x), *encoder, tower]
    record("keras/keras2_nested_arithmetic_h5/model.h5", tokens, twice)
