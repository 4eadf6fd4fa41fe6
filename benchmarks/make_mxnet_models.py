"""Export a full-size ResNet-50 and MobileNet from MXNet's zoo, for formats.py. Weights are random.

PYTHONPATH=tests/cases python benchmarks/make_mxnet_models.py FOLDER

It needs the environment of tests/cases/README.md.
"""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from make_mxnet import record
from mxnet.gluon.model_zoo import vision

NETWORKS = {"resnet50": "resnet50_v1", "mobilenet": "mobilenetv2_1.0"}

if __name__ == "__main__":
    mx.random.seed(0)
    images = np.random.RandomState(0).randn(3, 3, 224, 224).astype("f4")
    for name, network in NETWORKS.items():
        net = vision.get_model(network)
        net.initialize(mx.init.MSRAPrelu())
        net.hybridize()
        with mx.autograd.train_mode():  # so that the batch norms learn the sizes of their inputs
            for _ in range(30):
                net(mx.nd.array(images[:1])).wait_to_read()
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        net.export(str(folder / "model"))
        record(folder, {"data": images})
