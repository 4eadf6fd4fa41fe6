"""Models saved by MXNet's `export` or `save_checkpoint`, read without MXNet."""

from bigdl_ir.frontends.mxnet import elementwise, layers, movement, recurrent, reductions, windows
from bigdl_ir.frontends.mxnet.reader import read
from bigdl_ir.frontends.mxnet.registry import MXNET
