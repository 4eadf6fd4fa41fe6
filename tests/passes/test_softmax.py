import pytest
from support.imported import kinds, noise
from support.onnx_graphs import assert_like_onnxruntime, parse

PIECES = """
    top = ReduceMax<axes=[{}]>(x)  shifted = Sub(x, top)  powers = Exp(shifted)
    sums = ReduceSum(powers, last)  logs = Log(sums)
"""


@pytest.mark.parametrize(
    ("axis", "end", "recognised"),
    [
        (2, "y = Div(powers, sums)", 1),
        (2, "y = Sub(shifted, logs)", 1),
        (1, "y = Div(powers, sums)", 0),
        (2, "y = Div(shifted, sums)", 0),
        (2, "y = Sub(x, logs)", 0),
    ],
)
def test_softmax_is_recognised_from_its_pieces(axis, end, recognised):
    model = parse(f"(float[N,3,5] x) => (float[] y) {{ {PIECES.format(axis)} {end} }}", last=[2])
    assert kinds(assert_like_onnxruntime(model, noise(2, 3, 5)).graph)["Softmax"] == recognised
