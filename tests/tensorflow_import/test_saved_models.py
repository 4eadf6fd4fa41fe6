"""SavedModels: variables, signatures, and that nothing in them is run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support.imported import assert_matches, noise

import bigdl_ir as bi

v1 = tf.compat.v1
CASES = Path(__file__).parents[1] / "cases" / "tensorflow"
X, WEIGHT = noise(3, 4), noise(4, 2)


def save_module(folder, body, signatures=("serving_default",)):
    module = tf.Module()
    module.weight, module.calls = tf.Variable(WEIGHT), tf.Variable(0.0)
    serve = tf.function(
        lambda x: {"y": body(module, x)}, [tf.TensorSpec([None, 4])], autograph=False
    )
    tf.saved_model.save(module, str(folder), dict.fromkeys(signatures, serve))
    return folder


def save_session(folder, init=lambda weight: None, **options):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        weight = v1.get_variable("weight", [4, 2], **options)
        y = x @ tf.convert_to_tensor(weight)
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"predict": signature}, main_op=init(weight)
        )
        builder.save()
        return session.run(y, {x: X})


def test_a_partitioned_variable(tmp_path):
    expected = save_session(tmp_path, partitioner=v1.fixed_size_partitioner(3))
    assert_matches(bi.load(tmp_path / "saved_model.pb"), [X], [expected])


def test_an_init_graph_is_not_run(tmp_path):
    marker = tmp_path / "marker"
    expected = save_session(tmp_path / "model", lambda _: tf.io.write_file(str(marker), "ran"))
    assert_matches(bi.load(tmp_path / "model"), [X], [expected])
    assert not marker.exists()


def test_a_variable_that_the_init_graph_changes_is_refused(tmp_path):
    save_session(tmp_path, lambda weight: weight.assign(weight * 2).op)
    with pytest.raises(bi.UnsupportedError, match="do not come from the checkpoint"):
        bi.load(tmp_path)


def test_reading_a_file_is_refused(tmp_path):
    def body(module, x):
        return x + tf.io.decode_raw(tf.io.read_file(str(tmp_path / "data")), tf.float32)

    with pytest.raises(bi.UnsupportedError, match="ReadFile"):
        bi.load(save_module(tmp_path, body))


def test_state_is_refused(tmp_path):
    def body(module, x):
        module.calls.assign_add(1)
        return x + module.calls

    with pytest.raises(bi.UnsupportedError, match="changes a variable"):
        bi.load(save_module(tmp_path, body))


def test_outputs_cut_inside_a_function(tmp_path):
    save_module(tmp_path, lambda m, x: tf.math.lgamma(tf.matmul(x, m.weight, name="logits")))
    assert_matches(bi.load(tmp_path, outputs=["logits"]), [X], [X @ WEIGHT])
    with pytest.raises(bi.BigDLError, match="no node is named 'nothing'"):
        bi.load(tmp_path, outputs=["nothing"])


def test_several_signatures_need_a_default(tmp_path):
    with pytest.raises(bi.UnsupportedError, match="serving_default"):
        bi.load(save_module(tmp_path, lambda _, x: x, ["a", "b"]))


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_a_checkpoint_must_be_whole_and_inside(tmp_path, name):
    folder = shutil.copytree(CASES / "savedmodel_tf1_variables" / "saved_model", tmp_path / "model")
    path = folder / "variables" / name
    data = path.read_bytes()
    for damaged in (data[: len(data) // 2], np.invert(np.frombuffer(data, np.uint8)).tobytes()):
        path.write_bytes(damaged)
        with pytest.raises(bi.BigDLError, match="damaged"):
            bi.load(folder)
    path.unlink()
    (tmp_path / name).write_bytes(data)
    path.symlink_to(tmp_path / name)
    with pytest.raises(bi.BigDLError, match="outside"):
        bi.load(folder)
