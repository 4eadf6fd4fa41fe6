"""Save a full-size ResNet-50 and MobileNet with BigDL itself, for formats.py. Weights are random.

PYTHONPATH=tests/cases python benchmarks/make_bigdl_models.py FOLDER

It needs the environment of tests/cases/README.md.
"""

import sys
from pathlib import Path

import numpy as np
from make_bigdl import chain, each, nn, record, start

rng = np.random.RandomState(0)


def convolution(n_in, n_out, kernel, stride=1, groups=1, relu=True, gain=1.0):
    """With its batch norm, scaled so that values keep their size from layer to layer."""
    pad, fan_in = kernel // 2, n_in // groups * kernel**2
    window = kernel, kernel, stride, stride, pad, pad
    layer = nn.SpatialConvolution(n_in, n_out, *window, groups, with_bias=False)
    shape = groups, n_out // groups, n_in // groups, kernel, kernel
    layer.set_weights([rng.randn(*shape) * np.sqrt(2 / fan_in)])
    norm = nn.SpatialBatchNormalization(n_out)
    nn.Layer.set_weights(norm, [gain * rng.uniform(0.8, 1.2, n_out), 0.1 * rng.randn(n_out)])
    norm.set_running_mean(0.1 * rng.randn(n_out))
    norm.set_running_std(rng.uniform(0.8, 1.2, n_out))
    return [layer, norm, nn.ReLU(True)] if relu else [layer, norm]


def classifier(features):
    return [nn.SpatialAveragePooling(7, 7), nn.View([features], 3), nn.Linear(features, 1000)]


def resnet50():
    layers, n_in = [*convolution(3, 64, 7, 2), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)], 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride, n_out = 2 if block == 0 and width > 64 else 1, 4 * width
            main = convolution(n_in, width, 1) + convolution(width, width, 3, stride)
            main += convolution(width, n_out, 1, relu=False, gain=0.3)
            shortcut = nn.Identity() if block else convolution(n_in, n_out, 1, stride, relu=False)
            layers += [each(main, shortcut), nn.CAddTable(True), nn.ReLU(True)]
            n_in = n_out
    return chain(*layers, *classifier(n_in))


def mobilenet():
    layers, n_in = convolution(3, 32, 3, 2), 32
    for n_out in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if n_in != n_out > 64 else 1
        layers += convolution(n_in, n_in, 3, stride, groups=n_in) + convolution(n_in, n_out, 1)
        n_in = n_out
    return chain(*layers, *classifier(n_in))


if __name__ == "__main__":
    start()
    for build in resnet50, mobilenet:
        images = rng.randn(3, 3, 224, 224).astype("f4")
        record(build(), [images], Path(sys.argv[1], build.__name__).resolve())
