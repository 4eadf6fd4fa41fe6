"""What the saved cases do not show: finding the weights, old files, options and refusals."""

import shutil
import struct

import numpy as np
import pytest
from support.cases import Case
from support.imported import noise
from support.old_formats import params_file, save_mxnet, symbol

import bigdl_ir as bi
from bigdl_ir.errors import GraphError, InputError, ModelFileError, ShapeError, UnsupportedError

X = noise(3, 4)
DATA = symbol("null", "data")
SHAPES = [(None, 4)]


@pytest.fixture
def copied(tmp_path):
    case = Case("mxnet/alexnet_softmax_output")
    shutil.copytree(case.folder, tmp_path, dirs_exist_ok=True)
    return case, tmp_path / "model-symbol.json", tmp_path / "model-0000.params"


def test_the_checkpoint_may_be_of_any_epoch_but_only_one(copied):
    case, path, params = copied
    params = params.rename(params.with_name("model-0125.params"))
    params.with_name("model-v2-0000.params").touch()
    case.check(case.load(path))
    params.with_name("model-0003.params").touch()
    with pytest.raises(InputError, match=r"2 checkpoints.*weights="):
        case.load(path)
    case.check(case.load(path, weights=params))


def test_missing_weights_are_not_taken_for_inputs(copied):
    case, path, params = copied
    params.unlink()
    with pytest.raises(ModelFileError, match=r"no \.params file"):
        case.load(path)
    with pytest.raises(ModelFileError, match="lacks the parameter"):
        case.load(path, weights=Case("mxnet/gluon_resnet_v1").folder / "model-0000.params")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_symbol_file_that_an_editor_saved(copied, encoding):
    case, path, _ = copied
    path.write_text(path.read_text(), encoding, newline="\r\n")
    case.check(case.load(path))


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<3I", 2, 1, 4),
        struct.pack("<2I2q", 0xF993FAC8, 2, 1, 4),
        struct.pack("<3I2q", 0xF993FAC9, 0, 2, 1, 4),
        struct.pack("<3I2q", 0xF993FACA, 0, 2, 1, 4),
    ],
)
@pytest.mark.parametrize(("code", "dtype"), [(0, "<f4"), (1, "<f8"), (2, "<f2")])
def test_every_layout_of_an_array(tmp_path, header, code, dtype):
    weight = np.array([[1, -2, 0.5, 3]], dtype)
    path = save_mxnet(tmp_path, DATA, symbol("null", "w"), symbol("broadcast_mul", "y", 0, 1))
    (tmp_path / "model.params").write_bytes(params_file(header, code, "w", weight))
    np.testing.assert_array_equal(bi.load(path, shapes=SHAPES).run(X), X * weight.astype("f4"))


def test_a_batch_left_in_the_checkpoint_is_not_a_weight(tmp_path):
    header = struct.pack("<3I", 2, 3, 4)
    (tmp_path / "model.params").write_bytes(params_file(header, 0, "arg:data", X))
    graph = bi.load(save_mxnet(tmp_path, DATA, symbol("negative", "y", 0)), shapes=SHAPES)
    np.testing.assert_array_equal(graph.run(2 * X), -2 * X)


def test_an_input_may_state_its_shape_and_type(tmp_path):
    ids = symbol("null", "ids", __shape__="(0L, 2L)", __dtype__=6)
    graph = bi.load(save_mxnet(tmp_path, ids, symbol("_plus_scalar", "y", 0, scalar=1)))
    assert graph.run([[2**40, 1]]).tolist() == [[2**40 + 1, 2]]
    with pytest.raises(InputError, match="shapes="):
        bi.load(save_mxnet(tmp_path, DATA, symbol("relu", "y", 0)))


@pytest.mark.parametrize("shapes", [SHAPES, [(None, 4), (None, 4)], {"data": (None, 4)}])
@pytest.mark.parametrize("name", ["soft", "soft_output"])
def test_outputs_stop_before_operators_that_we_lack(tmp_path, name, shapes):
    nodes = DATA, symbol("softsign", "soft", 0), symbol("null", "rois"), symbol("Nms", "y", 1, 2)
    path = save_mxnet(tmp_path, *nodes)
    graph = bi.load(path, shapes=shapes, outputs=[name])
    np.testing.assert_allclose(graph.run(X), X / (1 + np.abs(X)), rtol=1e-6)
    with pytest.raises(GraphError, match="0 nodes are named"):
        bi.load(path, shapes=shapes, outputs=["sof"])


def test_a_user_supplies_an_operator(tmp_path):
    def swish(b, node, x):
        node.require("op_type", "swish")
        return b.add(bi.ops.Silu(), x)

    path = save_mxnet(tmp_path, DATA, symbol("Custom", "y", 0, op_type="swish"))
    graph = bi.load(path, shapes=SHAPES, operators={"Custom": swish})
    np.testing.assert_allclose(graph.run(X), X / (1 + np.exp(-X)), rtol=1e-6)
    with pytest.raises(UnsupportedError, match=r"(?s)Custom: 'y'.*operators="):
        bi.load(path, shapes=SHAPES)


@pytest.mark.parametrize(
    ("op", "attributes", "error", "message"),
    [
        ("Dropout", {"mode": "always"}, UnsupportedError, "always"),
        ("relu", {"slope": 0.1}, UnsupportedError, "slope"),
        ("softmax", {"use_length": True}, UnsupportedError, "use_length"),
        ("sum", {"keepdims": "Yes"}, UnsupportedError, "keepdims"),
        ("topk", {"axis": None}, UnsupportedError, "axis=None"),
        ("Activation", {"act_type": "swish"}, UnsupportedError, "swish"),
        ("SliceChannel", {"num_outputs": 3}, ShapeError, "3 equal parts"),
        ("expand_dims", {"axis": 1.5}, ModelFileError, "malformed"),
    ],
)
def test_what_we_cannot_honour_is_refused(tmp_path, op, attributes, error, message):
    with pytest.raises(error, match=f"node 'y'.*{message}"):
        bi.load(save_mxnet(tmp_path, DATA, symbol(op, "y", 0, **attributes)), shapes=SHAPES)
