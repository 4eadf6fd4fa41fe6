"""Save small models with BigDL itself, and record what it computes once it has loaded them again.

python make_bigdl.py FOLDER [CASE...]       (README.md gives the environment)
"""

import importlib.util
import sys
import zlib
from pathlib import Path

import numpy as np
from pyspark import SparkContext

if importlib.util.find_spec("bigdl.dllib"):
    from bigdl.dllib.keras import autograd
    from bigdl.dllib.keras import layers as keras
    from bigdl.dllib.keras import models as keras_models
    from bigdl.dllib.nn import layer as nn
    from bigdl.dllib.utils import common
else:  # BigDL 0.13
    from bigdl.nn import layer as nn
    from bigdl.nn.keras import layer as keras
    from bigdl.nn.keras import topology as keras_models
    from bigdl.util import common

ROWS = 3
CASES = {}
rng = np.random.RandomState()


def case(*inputs):
    """An input is the shape of a row, or a function that gives the array."""

    def register(make):
        CASES[make.__name__] = make, inputs
        return make

    return register


def filled(container, *layers):
    for layer in layers:
        container.add(layer)
    return container


def chain(*layers):
    return filled(nn.Sequential(), *layers)


def each(*layers):
    """One output for each layer. A list stands for a chain."""
    return filled(nn.ConcatTable(), *(chain(*x) if isinstance(x, list) else x for x in layers))


def ids(low, high, *shape):
    return lambda: rng.randint(low, high, (ROWS, *shape)) + rng.choice([0, 0.75], (ROWS, *shape))


def with_empty_steps():
    return rng.randn(ROWS, 4, 3) * rng.randint(0, 2, (ROWS, 4, 1))


@case((6,))
def more_activations():
    return each(
        *(nn.Abs(), nn.Exp(), nn.Negative(), nn.ReLU6(), nn.Square(), nn.SoftSign()),
        *(nn.HardSigmoid(), nn.LogSigmoid(), nn.TanhShrink(), nn.SoftMin(), nn.Clamp(-1, 1)),
        *(nn.ELU(0.7), nn.LeakyReLU(0.2), nn.RReLU(0.1, 0.4), nn.HardTanh(-0.5, 0.8)),
        *(nn.SoftPlus(), nn.SoftPlus(2.5), nn.HardShrink(0.6), nn.SoftShrink(0.6)),
        *(nn.Threshold(0.3, -2.0), nn.BinaryThreshold(0.2), nn.Power(2.0, 0.5, 1.0)),
        *(nn.AddConstant(1.5), nn.GaussianNoise(1.0), nn.GaussianDropout(0.3)),
        *(nn.GradientReversal(), nn.ActivityRegularization(0.1, 0.1), nn.L1Penalty(1)),
        [nn.Abs(), nn.Sqrt(), nn.Log()],
    )


@case((4, 4, 5))
def learned_scales():
    flat = nn.Reshape([80], True)
    return each(
        *(nn.CMul(size) for size in ([4, 1, 1], [1, 4, 1, 1], [4, 4, 5], [1, 4, 1], [4])),
        *(nn.CAdd(size) for size in ([4, 1, 1], [1, 4, 1, 1], [4, 4, 5], [1, 4, 1], [4, 1, 5])),
        *(nn.Scale([1, 4, 1, 1]), nn.Mul(), nn.Add(80), nn.PReLU(), nn.PReLU(4)),
        *(nn.Normalize(2.0), nn.NormalizeScale(2.0, 3.0, [1, 4, 1, 1]), nn.SoftMin()),
        *(nn.SpatialWithinChannelLRN(3, 0.8, 0.6), nn.SpatialDropout2D(0.25)),
        nn.SpatialBatchNormalization(4, 0.5, affine=False),  # it has no statistics yet
        [flat, each(nn.Normalize(1.0), nn.Normalize(3.0), nn.PReLU(80), nn.CAdd([80]))],
    )


@case((2, 3, 4))
def movement():
    return each(
        *(nn.Select(2, -1), nn.Select(-1, 2), nn.Narrow(3, 2, 2), nn.Narrow(-1, 2, -2)),
        *(nn.Transpose([(2, 4), (2, 3)]), nn.Reverse(3), nn.Tile(3, 2), nn.Replicate(2, 2, 3)),
        *(nn.InferReshape([0, -1, 2]), nn.InferReshape([-1, 3], True), nn.Contiguous()),
        *(nn.Padding(1, 2, 3, 0.5), nn.Padding(4, -1, 4), nn.Padding(2, 2, 3, 1.0, 2)),
        *(nn.Padding(3, -2, 3, 1.0, 3), nn.SpatialZeroPadding(1, -1, -1, 2)),
        *(nn.Sum(2), nn.Sum(2, 3, True, False), nn.Mean(3), nn.Mean(1, 3, False), nn.Sum(-1)),
        *(nn.Max(2, 3), nn.Min(-1, 3), nn.Cropping2D([1, 0], [1, 2])),
        nn.Cropping2D([1, 0], [0, 2], "NHWC"),
        *(nn.Unsqueeze(2), nn.Unsqueeze(2, 3), [nn.Reshape([1, 6, 1, 4]), nn.Squeeze(2)]),
        [nn.Reshape([1, 6, 1, 4]), nn.Squeeze(3, 4)],
    )


@case((5,), (5,))
def table_arithmetic():
    def as_matrices(**transposes):
        return [nn.MapTable(nn.Reshape([5, 1], True)), nn.MM(**transposes)]

    return each(
        *(nn.CSubTable(), nn.CDivTable(), nn.CMaxTable(), nn.CMinTable(), nn.CAveTable()),
        *(nn.DotProduct(), nn.CosineDistance(), nn.Pack(2), nn.Pack(3)),
        *(as_matrices(trans_a=True), as_matrices(trans_b=True), nn.MapTable(nn.Linear(5, 2))),
        [filled(nn.ParallelTable(), nn.Reshape([5, 1], True), nn.Reshape([1, 5])), nn.CAddTable()],
    )


@case((4,), (4,), (4,))
def recommender_layers():
    def of_two(*layers):
        return [nn.NarrowTable(1, 2), *layers]

    def as_matrix_and_vector():
        return filled(nn.ParallelTable(), nn.Reshape([2, 2], True), nn.Narrow(2, 1, 2))

    return each(
        *(nn.CrossProduct(), of_two(nn.PairwiseDistance(3)), of_two(nn.Bilinear(4, 4, 2))),
        *(of_two(as_matrix_and_vector(), nn.MV(swapped)) for swapped in (False, True)),
        of_two(nn.MapTable(nn.DenseToSparse()), nn.SparseJoinTable(2), nn.SparseLinear(8, 3)),
        [nn.SelectTable(3), nn.LayerNormalization(4)],
    )


@case((4, 3))
def table_structure():
    return each(
        [nn.SplitTable(2), nn.NarrowTable(2, -2)],
        [nn.SplitTable(2, 2), nn.NarrowTable(2, 2), nn.CMulTable()],
        nn.BifurcateSplitTable(3),
        [each(each(nn.Tanh(), nn.Abs()), nn.Exp()), nn.FlattenTable(), nn.SelectTable(2)],
        nn.Bottle(nn.Linear(3, 2), 2, 2),
        [nn.TimeDistributed(nn.Linear(3, 5)), nn.TimeDistributed(nn.Maxout(5, 2, 3))],
        [nn.Select(2, 1), nn.Highway(3, True, nn.Tanh())],
    )


@case(with_empty_steps)
def masking():
    return each(nn.Masking(0.0), nn.SpatialDropout1D(0.2))


@case((4, 7, 8))
def more_convolutions():
    return each(
        nn.SpatialDilatedConvolution(4, 3, 3, 2, 2, 1, 2, 1, 2, 3),
        nn.SpatialFullConvolution(4, 2, 3, 2, 2, 3, 1, 0, 1, 2),
        nn.SpatialFullConvolution(4, 6, 2, 2, n_group=2, no_bias=True),
        nn.SpatialSeparableConvolution(4, 3, 2, 3, 2, 2, 1, 1, 0),
        nn.SpatialSeparableConvolution(8, 3, 2, 2, 3, 1, 2, -1, -1, False, "NHWC"),
        nn.SpatialConvolution(4, 2, 1, 1, 2, 3, 1, 1),  # first windows in the padding
        nn.SpatialConvolution(8, 2, 2, 3, 3, 2, -1, -1, with_bias=False, data_format="NHWC"),
        nn.SpatialShareConvolution(4, 6, 3, 2, 2, 1, 1, 0, 2),
        *(nn.UpSampling2D([2, 1]), nn.UpSampling2D([1, 2], "nhwc")),
        *(nn.ResizeBilinear(5, 11), nn.ResizeBilinear(6, 3, True, "NHWC")),
    )


@case((2, 7, 8))
def more_pooling():
    layers = []
    for layout, last in ("NCHW", 0), ("NHWC", 1):
        for window in (3, 2, 2, 2, 1, 0), (2, 2, 3, 3, 1, 1), (2, 2, 3, 2, -1, -1), (3, 2, 3, 1):
            layers.append(nn.SpatialMaxPooling(*window, to_ceil=True, format=layout))
            for counted in True, False:
                options = dict(ceil_mode=True, count_include_pad=counted, format=layout)
                layers.append(nn.SpatialAveragePooling(*window, divide=counted != last, **options))
        for options in dict(divide=False), dict(pad_w=1, pad_h=1), {}:
            layers.append(
                nn.SpatialAveragePooling(2, 2, global_pooling=True, format=layout, **options)
            )
    return each(*layers)


@case((6, 3))
def temporal():
    return each(nn.TemporalConvolution(3, 4, 3, 2), nn.TemporalMaxPooling(3, 2), nn.UpSampling1D(2))


@case((2, 4, 5, 6))
def volumetric():
    return each(
        nn.VolumetricConvolution(2, 3, 2, 3, 1, 1, 2, 1, 1, 1, 0),
        nn.VolumetricConvolution(2, 2, 3, 2, 2, 2, 2, 2, -1, -1, -1, with_bias=False),
        nn.VolumetricMaxPooling(2, 3, 2, 2, 2, 1, 1, 1, 0),
        nn.VolumetricAveragePooling(2, 3, 2, 2, 2, 2, 0, 1, 0, False, True),
        *(nn.UpSampling3D([1, 2, 1]), nn.Cropping3D([1, 0], [0, 2], [1, 1])),
        nn.SpatialDropout3D(0.3),
    )


@case((3, 2))
def recurrent():
    cells = nn.LSTM(2, 3), nn.GRU(2, 3, 1e-9), nn.RnnCell(2, 3, nn.Tanh()), nn.LSTMPeephole(2, 2)
    both = nn.BiRecurrent(nn.JoinTable(3, 0)).add(nn.GRU(2, 2))
    return each(*(nn.Recurrent().add(cell) for cell in cells), both)


@case(ids(1, 7, 4))
def lookup_fractional_ids():
    return each(nn.LookupTable(6, 3), nn.LookupTable(6, 3, max_norm=1.5, norm_type=1.0))


@case((6,))
def in_place_in_containers():
    """Each branch sees what the in-place layers before it have done, and so do earlier results."""
    return chain(
        nn.Linear(6, 6),
        each(
            *(nn.Identity(), nn.Tanh(), nn.Dropout(), nn.View([2, 3])),
            [nn.Reshape([3, 2]), nn.ReLU(True), nn.Exp()],
            nn.Tanh(),
            [each(nn.Identity(), nn.Sigmoid()), nn.CAddTable(True)],
        ),
    )


@case((4,))
def in_place_in_graph():
    """A random graph, whose results depend on the order in which BigDL runs its nodes."""
    unary = nn.Tanh, nn.Identity, lambda: nn.AddConstant(0.5, True), lambda: nn.LeakyReLU(0.3, True)
    start = nn.Input()
    nodes, read = [nn.Linear(4, 4)(start)], set()
    for _ in range(24):
        sources = rng.choice(len(nodes), min(len(nodes), rng.randint(1, 3)), replace=False)
        read.update(sources)
        layer = unary[rng.randint(4)]() if len(sources) == 1 else nn.CAddTable(bool(rng.randint(2)))
        nodes.append(layer([nodes[source] for source in sources]))
    return nn.Model([start], [node for place, node in enumerate(nodes) if place not in read])


@case((2, 6, 6))
def double_precision():
    double = dict(bigdl_type="double")
    return filled(
        nn.Sequential(**double),
        nn.SpatialConvolution(2, 3, 3, 3, **double),
        nn.SpatialBatchNormalization(3, **double),
        nn.ReLU(**double),
        nn.SpatialMaxPooling(2, 2, 2, 2, **double),
        nn.Reshape([12], **double),
        nn.Linear(12, 4, **double),
        nn.SoftMax(**double),
    )


@case((2, 6, 6))
def double_separate_weights():
    return double_precision()


@case((8, 8, 3))
def keras_images():
    last = dict(dim_ordering="tf")
    return filled(
        keras_models.Sequential(),
        keras.Convolution2D(4, 3, 3, border_mode="same", input_shape=(8, 8, 3), **last),
        keras.BatchNormalization(axis=-1, **last),
        keras.ZeroPadding2D((1, 1), **last),
        keras.SeparableConvolution2D(3, 3, 3, activation="relu", **last),
        keras.AveragePooling2D(border_mode="same", **last),
        keras.Permute((3, 1, 2)),
        keras.Deconvolution2D(2, 2, 2, output_shape=(None, 2, 5, 5)),
        keras.GlobalMaxPooling2D(),
        keras.RepeatVector(2),
        keras.Dense(3, activation="softmax"),
    )


@case(ids(0, 9, 5))
def keras_text():
    tokens = keras.Input(shape=(5,))
    words = keras.Embedding(9, 4)(tokens)
    convolved = keras.Convolution1D(3, 2, activation="relu")(words)
    branches = [
        keras.GlobalAveragePooling1D()(keras.MaxPooling1D()(convolved)),
        keras.LSTM(3, go_backwards=True)(words),
        keras.Flatten()(keras.TimeDistributed(keras.Dense(2))(words)),
    ]
    return keras_models.Model(tokens, keras.Dense(2)(keras.merge(branches, mode="concat")))


@case((3, 4), (3, 4))
def keras_autograd():
    x, y = keras.Input(shape=(3, 4)), keras.Input(shape=(3, 4))
    outputs = [
        x * y + autograd.exp(x) - 2.0,
        autograd.mean(autograd.square(x - y), axis=1),
        autograd.batch_dot(x, y, axes=[2, 2]),
        autograd.erf(x),
        keras.Max(1)(y),
        x + autograd.Parameter(shape=(1, 3, 4)),
    ]
    return keras_models.Model([x, y], outputs)


def start():
    conf = common.create_spark_conf().setMaster("local[1]").set("spark.ui.enabled", "false")
    conf.set("spark.driver.host", "127.0.0.1").set("spark.driver.bindAddress", "127.0.0.1")
    SparkContext.getOrCreate(conf).setLogLevel("ERROR")
    common.init_engine()


def tensors(activity, kind):
    """The tensors of a JVM activity, with nested tables flattened."""
    if activity.isTensor():
        return [common.callBigDlFunc(kind, "toJTensor", activity).to_ndarray()]
    entries = (activity.apply(position + 1) for position in range(activity.length()))
    return [tensor for entry in entries for tensor in tensors(entry, kind)]


def record(model, inputs, folder, separate=False):
    kind = model.bigdl_type
    folder.mkdir(parents=True, exist_ok=True)
    paths = str(folder / "model.bigdl"), str(folder / "model.bin") if separate else None
    model.saveModel(*paths, True)
    loaded = common.callBigDlFunc(kind, "loadBigDLModule", *paths)
    loaded.evaluate()
    for checksum in folder.glob(".*.crc"):
        checksum.unlink()
    given = [common.JTensor.from_ndarray(x, kind) for x in inputs]
    activity = common.callBigDlFunc(kind, "jTensorsToActivity", given, len(given) > 1)
    outputs = tensors(loaded.forward(activity), kind)
    arrays = {f"input_{i}": x for i, x in enumerate(inputs)}
    arrays.update({f"output_{i}": y.astype("f4") for i, y in enumerate(outputs)})
    np.savez_compressed(folder / "io.npz", **arrays)


def make(name, folder):
    build, specs = CASES[name]
    rng.seed(zlib.crc32(folder.name.encode()))
    common.JavaCreator._instance = None  # it keeps the element type of its first call
    common.JavaCreator.instance("double" if "double" in name else "float", common._get_gateway())
    model = build()
    if model.is_with_weights():  # many layers start as all zeros or all ones
        weights = [rng.randn(*w.shape) * 0.6 for w in nn.Layer.get_weights(model)]
        nn.Layer.set_weights(model, weights)
    inputs = [(x() if callable(x) else 2 * rng.randn(ROWS, *x)).astype("f4") for x in specs]
    record(model, inputs, folder, separate="separate" in name)


if __name__ == "__main__":
    start()
    for name in sys.argv[2:] or CASES:
        make(name, Path(sys.argv[1], name).resolve())
