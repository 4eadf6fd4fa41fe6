from xml.etree import ElementTree

import numpy as np

from bigdl_ir.ir import Builder, ops
from bigdl_ir.ir.drawing import MAX_ROWS, graph_html, summary

SVG = "{http://www.w3.org/2000/svg}"


def residual_graph(name="x"):
    b = Builder()
    x = b.input(name, (None, 4))
    dense = b.add(ops.Linear(), x, weight=np.eye(4), name=f"{name}1")
    return b.build({f"{name}2": b.add(ops.Add(), dense, x)})


def test_every_node_and_connection_is_drawn():
    page = ElementTree.fromstring(residual_graph()._repr_html_())
    titles = [row.find(f"{SVG}text").text for row in page.iter(f"{SVG}g")]
    assert titles == ["input", "Linear", "Add", "output"]
    edges = page.find(f".//{SVG}path").get("d")
    assert (edges.count("V"), edges.count("C")) == (3, 1)
    assert summary(residual_graph())["weights"].startswith("16 numbers")


def test_names_stay_text():
    name = '"><script>alert(1)</script>&'
    page = ElementTree.fromstring(graph_html(residual_graph(name + "\0")))
    assert not [node for node in page.iter() if "script" in node.tag]
    assert name in "".join(page.itertext())


def test_a_huge_graph_gives_a_small_page():
    b = Builder()
    values = [b.input("x" * 100_000, (None, 4))]
    for _ in range(3000):
        values.append(b.add(ops.Relu(), values[-1]))
    html = graph_html(b.build(b.add(ops.Concat(1), *values)))
    assert len(list(ElementTree.fromstring(html).iter(f"{SVG}g"))) == MAX_ROWS + 1
    assert "2,703 more nodes" in html
    assert len(html) < 200_000
