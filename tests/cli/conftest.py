import pytest
from support.command_line import linear_graph

import bigdl_ir as bi


@pytest.fixture
def linear(tmp_path):
    bi.compile(linear_graph()).save(tmp_path / "linear.bir")
    return tmp_path / "linear.bir"
