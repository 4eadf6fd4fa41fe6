"""TopK, its labels, and MeanPool."""

import numpy as np
import pytest
from support import small_models as models
from support.small_models import assert_close

import bigdl_ir as bi
from bigdl_ir import ops

NAMES = ("tench, Tinca tinca", "café", "7")


def test_top_k():
    x = models.rows(9)
    expected = models.mlp_answer(x)
    order = np.argsort(-expected)
    top = bi.compile(models.mlp(), postprocess=bi.TopK(2, NAMES)).predict(x)
    assert top["index"].tolist() == order[:, :2].tolist()
    assert top["label"].tolist() == np.array(NAMES)[order[:, :2]].tolist()
    assert_close(top["score"], np.take_along_axis(expected, order[:, :2], 1))

    top = bi.compile(models.mlp(), postprocess=bi.TopK(5, softmax=True)).predict(x)
    assert top["label"].tolist() == order.astype(str).tolist()
    odds = np.exp(np.take_along_axis(expected, order, 1))
    assert_close(top["score"], odds / odds.sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "\n".join(NAMES)),
        ("windows.txt", "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n"),
        ("list.json", '["tench, Tinca tinca", "café", 7]'),
        ("config.json", '{"id2label": {"2": "7", "0": "tench, Tinca tinca", "1": "café"}}'),
    ],
)
def test_label_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert bi.TopK(labels=tmp_path / name).labels == NAMES


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_label_file_in_another_encoding(tmp_path, encoding):
    (tmp_path / "labels.txt").write_text("\n".join(NAMES), encoding)
    with pytest.raises(bi.ModelFileError, match="save it as UTF-8"):
        bi.TopK(labels=tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("graph", "step", "message"),
    [
        (models.mlp(), lambda: bi.TopK(labels=["a", "b"]), "there are 2 labels"),
        (models.mlp(), lambda: bi.TopK(labels={1: "a", 2: "b", 3: "c"}), "no class 0"),
        (models.mlp(), lambda: bi.TopK(labels={"a", "b", "c"}), "in class order"),
        (models.mlp(), lambda: bi.TopK(0), "k must be"),
        (models.mlp(), bi.MeanPool, "MeanPool needs"),
        (models.mlp(), lambda: np.argmax, "postprocess must be a bi.TopK or a bi.MeanPool"),
        (models.recommender(), bi.TopK, "pick one by outputs="),
        (models.through(ops.Softmax((1,))), lambda: bi.TopK(softmax=True), "already ends in"),
    ],
)
def test_heads_that_do_not_suit_the_model(graph, step, message):
    with pytest.raises(bi.InputError, match=message):
        bi.compile(graph, postprocess=step())


def test_mean_pool_follows_the_callers_own_mask():
    model = bi.compile(models.embedding(), postprocess=bi.MeanPool())
    pooled = model.predict(input_ids=[[5, 6, 0], [7, 0, 0]], attention_mask=[[1, 1, 0], [0, 0, 0]])
    assert_close(pooled, [models.TABLE[5:7].mean(0), np.zeros(4)])
