"""Save small models with MXNet itself, and record what it computes once it has loaded them again.

python make_mxnet.py FOLDER [CASE...]       (README.md gives the environment)
"""

import json
import sys
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon, sym
from mxnet.symbol import _internal as internal

ROWS = 3
CASES = {}
rng = np.random.RandomState()


def case(*inputs):
    """An input is the shape of a row, or a function that gives the array."""

    def register(make):
        CASES[make.__name__] = make, inputs
        return make

    return register


def halves():
    """Ties, zeros and both signs."""
    return rng.randint(-5, 6, (ROWS, 12)) / 2


def ids():
    """For a table of 6 rows: fractions, and ids past both ends."""
    return np.array([[0, 5, 2.9, 6], [-1, -0.5, 100, 3], [1.5, 4, -7, 5.5]])


@case((6,))
def unary_functions(x):
    anywhere = """abs negative sign reciprocal square cbrt rcbrt exp expm1 erf sin cos tan arctan
        sinh cosh arcsinh degrees radians relu sigmoid tanh softsign identity stop_gradient"""
    domains = {
        anywhere: x,
        "sqrt rsqrt log log2 log10 log1p arccosh": sym.abs(x) + 1.5,
        "arcsin arccos arctanh": sym.tanh(x) * 0.9,
    }
    outputs = [getattr(sym, f)(y) for names, y in domains.items() for f in names.split()]
    slopes = dict(lower_bound=0.1, upper_bound=0.5)
    outputs += [sym.LeakyReLU(x, act_type="selu"), sym.hard_sigmoid(x, alpha=0.3, beta=0.4)]
    outputs += [sym.LeakyReLU(x, act_type="rrelu", **slopes)[0], sym.LeakyReLU(x, act_type="prelu")]
    return [*outputs, sym.contrib.div_sqrt_dim(x), sym.amp_cast(x, dtype="float32")]


@case(halves)
def rounding(x):
    names = "floor ceil trunc fix round rint logical_not zeros_like ones_like"
    whole = sym.cast(x, dtype="int32")
    exact = [whole * 3, whole / 2, whole % 2, sym.clip(whole, -1, 1), whole > 0]
    return [*(getattr(sym, f)(x) for f in names.split()), *(sym.cast(y, "float32") for y in exact)]


@case(halves, halves)
def binary_functions(x, y):
    stems = """plus minus mul mod hypot maximum minimum equal not_equal greater greater_equal
        lesser lesser_equal logical_and logical_or logical_xor"""
    column = sym.slice_axis(y, axis=1, begin=0, end=1)
    outputs = [sym.where(x, x + 1, y), sym.where(sym.sum(x > 2, axis=1), x, y), sym.add_n(x, y, x)]
    for stem in stems.split():
        outputs.append(getattr(internal, f"_{stem}")(x, y))
        outputs.append(getattr(sym, f"broadcast_{stem}")(x, column))
        outputs.append(getattr(internal, f"_{stem}_scalar")(x, scalar=-1.5))
    outputs += [internal._rmod_scalar(x, scalar=2.5), internal._rpower_scalar(x, scalar=2.0)]
    return [sym.concat(*outputs, dim=1)]


@case((2, 3, 4))
def movement(x):
    corner = sym.slice(x, begin=(None, 0, 1, 1), end=(None, 1, 2, 3))
    pads = (0, 0, 0, 0, 1, 2, 2, 0)
    return [
        sym.slice(x, begin=(None, -1, 2, None), end=(None, None, 0, -1), step=(1, 1, -1, 2)),
        *(sym.slice_axis(x, axis=-1, begin=-3, end=None), sym.slice_like(x, corner, axes=(2, -1))),
        *sym.split(x, num_outputs=2, squeeze_axis=True),
        *sym.split_v2(x, (1, 3), axis=3),
        *sym.split_v2(x, 3, axis=2),
        *(sym.transpose(x, axes=(0, 3, 1, 2)), sym.swapaxes(x, 1, 3), sym.flip(x, axis=(1, 3))),
        *(sym.expand_dims(x, -1), sym.squeeze(corner, axis=(1, 2)), sym.stack(x, -x, axis=2)),
        *(sym.tile(x, reps=(2, 1)), sym.repeat(x, repeats=2, axis=2)),
        *(sym.pad(x, mode=mode, pad_width=pads) for mode in ("edge", "reflect")),
        sym.pad(x, mode="constant", pad_width=pads, constant_value=1.5),
        sym.broadcast_to(corner, shape=(0, 2, 3, 0)),
        sym.broadcast_axis(corner, axis=(1, 2), size=(2, 2)),
        sym.broadcast_like(corner, x, lhs_axes=(1,), rhs_axes=(3,)),
        sym.reshape(x, shape=(0, -1, 0), reverse=False),
        sym.reshape(x, shape=(-1, 6, 0), reverse=True),
        sym.reshape(x, shape=(0, -2)),
        sym.Reshape(x, target_shape=(0, 24)),
        sym.reshape_like(sym.flatten(x), x, lhs_begin=1, rhs_begin=1),
        sym.depth_to_space(sym.reshape(x, shape=(0, 4, 3, 2)), 2),
        sym.space_to_depth(sym.reshape(x, shape=(0, 3, 2, 4)), 2),
        sym.Crop(x, corner, offset=(1, 2), num_args=2),
        sym.Crop(x, h_w=(2, 1), center_crop=True, num_args=1),
        sym.broadcast_add(x, sym.arange(1, 3, repeat=2) + sym.ones(4) + sym.full(4, 0.5)),
        sym.broadcast_add(x, sym.contrib.arange_like(x, start=2, step=0.5, axis=3)),
        sym.SequenceLast(x, axis=1),
    ]


@case((4, 3, 5))
def reductions_and_softmaxes(x):
    return [
        *(sym.sum(x, axis=(1, -1)), sym.mean(x, axis=0, exclude=True, keepdims=True)),
        *(sym.max(x, axis=2), sym.min(x, axis=1, keepdims=True), sym.prod(x, axis=3)),
        *(sym.norm(x, axis=1), sym.norm(x, ord=1, axis=(2, 3))),
        *(sym.argmax(x, axis=1), sym.argmin(x, axis=-1, keepdims=True)),
        sym.argmax_channel(sym.flatten(x)),
        *sym.topk(x, k=2, ret_typ="both"),
        sym.topk(x, axis=1, is_ascend=True),
        *(sym.softmax(x, axis=1, temperature=2.0), sym.log_softmax(x), sym.softmin(x, axis=2)),
        *(sym.SoftmaxActivation(x), sym.SoftmaxActivation(x, mode="channel")),
        *(sym.SoftmaxOutput(x), sym.SoftmaxOutput(x, preserve_shape=True)),
        *(sym.LinearRegressionOutput(x), sym.LogisticRegressionOutput(x), sym.MakeLoss(x)),
    ]


@case((4, 3, 5))
def normalizations(x):
    return [
        *(sym.BatchNorm(x, axis=axis, fix_gamma=False) for axis in (2, -1)),
        sym.BatchNorm_v1(x),
        *(sym.LayerNorm(x), sym.LayerNorm(x, axis=1, eps=0.1), sym.InstanceNorm(x)),
        *(sym.GroupNorm(x, num_groups=2), sym.LeakyReLU(x, act_type="prelu")),
        *(sym.L2Normalization(x, mode=mode) for mode in ("instance", "channel", "spatial")),
    ]


@case((3, 4), (3, 4))
def products(x, y):
    matrix, cube = sym.var("a_weight", shape=(4, 2)), sym.var("b_weight", shape=(2, 3, 4))
    return [
        *(sym.batch_dot(x, y, transpose_b=True), sym.batch_dot(x, y, transpose_a=True)),
        *(sym.dot(x, matrix), sym.dot(x, cube, transpose_b=True)),
        sym.FullyConnected(x, num_hidden=2, flatten=False, no_bias=True),
    ]


@case(ids)
def ids_outside_the_table(x):
    table = sym.var("table_weight", shape=(6, 2))
    return [
        sym.Embedding(x, table, input_dim=6, output_dim=2),
        *(sym.take(table, x), sym.take(table, x, mode="wrap")),
        sym.one_hot(x, 6, on_value=2, off_value=-1),
    ]


@case(ids)
def row_sparse_weights(x):
    return [sym.Embedding(x, input_dim=6, output_dim=2, sparse_grad=True)]


@case((4, 5, 6))
def more_windows(x):
    line, volume = sym.reshape(x, shape=(0, 4, 30)), sym.reshape(x, shape=(0, 2, 2, 5, 6))
    window = dict(kernel=(3, 2), stride=(2, 3), pad=(1, 1))
    return [
        sym.Convolution(line, kernel=3, stride=2, dilate=2, pad=1, num_filter=2),
        sym.Convolution(volume, kernel=(2, 3, 1), pad=(1, 0, 0), num_filter=2, no_bias=True),
        sym.Deconvolution(x, adj=(1, 2), num_filter=4, num_group=2, no_bias=False, **window),
        sym.Deconvolution(x, kernel=(3, 3), stride=(2, 2), target_shape=(8, 11), num_filter=1),
        sym.Deconvolution(line, kernel=2, dilate=2, num_filter=1),
        sym.Pooling(x, pool_type="sum", pooling_convention="full", **window),
        *(sym.Pooling(x, pool_type="lp", p_value=p, **window) for p in (1, 2)),
        sym.Pooling(x, pool_type="avg", count_include_pad=False, layout="NHWC", **window),
        sym.Pooling(x, pool_type="max", global_pool=True, layout="NHWC"),
        sym.Pooling(x, pool_type="sum", global_pool=True),
        sym.Pooling(line, kernel=5, stride=4, pooling_convention="full"),
        sym.Pooling(volume, kernel=(2, 2, 3), stride=(1, 2, 2), pooling_convention="full"),
        *(sym.contrib.AdaptiveAvgPooling2D(x, output_size=size) for size in (1, (3, 4))),
        sym.UpSampling(x, scale=2, sample_type="nearest"),
        sym.UpSampling(x, scale=3, sample_type="bilinear", num_filter=4, num_args=2),
        sym.contrib.BilinearResize2D(x, height=7, width=4),
        sym.contrib.BilinearResize2D(x, scale_height=1.4, scale_width=0.5, align_corners=False),
    ]


@case((4, 3))
def gluon_recurrent(x):
    layers = [
        gluon.rnn.LSTM(2, 2, layout="NTC", bidirectional=True, input_size=3),
        gluon.rnn.GRU(3, layout="NTC", bidirectional=True, input_size=3),
        gluon.rnn.RNN(2, layout="NTC", input_size=3),
        gluon.rnn.RNN(2, layout="NTC", activation="tanh", input_size=3),
    ]
    unrolled, _ = mx.rnn.LSTMCell(2).unroll(4, x, merge_outputs=True)
    return [*(layer(x) for layer in layers), unrolled]


@case((4,), (2,))
def inputs_used_in_reverse(x, y):
    return [sym.concat(y, x, dim=1)]


@case((2, 5, 5))
def old_file_format(x):
    y = sym.BatchNorm(sym.Convolution(x, kernel=(3, 3), num_filter=3), fix_gamma=False, name="bn")
    return [sym.SoftmaxOutput(sym.FullyConnected(y, num_hidden=4), name="softmax")]


def as_release_0_8(text):
    """The same network as MXNet 0.8 wrote it: `param`, pairs, and no running statistics."""
    document, places, nodes = json.loads(text), {}, []
    for place, node in enumerate(document["nodes"]):
        if "moving" not in node["name"]:
            places[place] = len(nodes)
            inputs = [[places[source], 0] for source, *_ in node["inputs"] if source in places]
            param = {} if node["op"] == "null" else node.get("attrs", {})
            old = dict(param=param, inputs=inputs, backward_source_id=-1, attr={"lr_mult": "2"})
            nodes.append(dict(op=node["op"], name=node["name"], **old))
    variables = [place for place, node in enumerate(nodes) if node["op"] == "null"]
    return json.dumps(dict(nodes=nodes, arg_nodes=variables, heads=[[len(nodes) - 1, 0]]))


def record(folder, inputs):
    """Run the files in `folder` on `inputs`, which are by name."""
    symbol, weights, statistics = mx.model.load_checkpoint(str(folder / "model"), 0)
    shapes = {name: x.shape for name, x in inputs.items()}
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **shapes)
    executor.copy_params_from({k: w.tostype("default") for k, w in weights.items()}, statistics)
    arrays = {f"input_{i}": x for i, x in enumerate(inputs.values())}
    arrays.update({f"output_{i}": y.asnumpy() for i, y in enumerate(executor.forward(**inputs))})
    np.savez_compressed(folder / "io.npz", **arrays)


def make(name, folder):
    build, specs = CASES[name]
    rng.seed(zlib.crc32(name.encode()))
    names = ["data"] if len(specs) == 1 else [f"data{i}" for i in range(len(specs))]
    arrays = [(x() if callable(x) else rng.randn(ROWS, *x)).astype("f4") for x in specs]
    inputs = {name: arrays[i] for i, name in enumerate(names)}
    symbol = sym.Group(build(*map(sym.var, names)))
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **{k: inputs[k].shape for k in names})
    weights = {
        key: mx.nd.array(rng.randn(*array.shape))
        for key, array in executor.arg_dict.items()
        if key not in inputs and not key.endswith("label")
    }
    if "sparse" in name:
        kept = mx.nd.array([[1], [0], [1], [1], [0], [1]])
        weights = {key: (array * kept).tostype("row_sparse") for key, array in weights.items()}
    statistics = {k: mx.nd.array(rng.rand(*a.shape) + 0.5) for k, a in executor.aux_dict.items()}
    folder.mkdir(parents=True, exist_ok=True)
    mx.model.save_checkpoint(str(folder / "model"), 0, symbol, weights, statistics, False)
    if name == "old_file_format":
        (folder / "model-symbol.json").write_text(as_release_0_8(symbol.tojson()))
    record(folder, inputs)


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        make(name, Path(sys.argv[1], name))
