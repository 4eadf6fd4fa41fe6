"""The networks that each framework calls ResNet-50 and MobileNet, in PyTorch, for formats.py."""

from functools import partial

from torch import Tensor, nn

from benchmarks.networks import Residual


def _unit(n_in: int, n_out: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(n_in, n_out, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(n_out, momentum=1))


def _classifier(n_in: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(n_in, 1000))


class Bottleneck(nn.Module):
    def __init__(self, n_in: int, width: int, stride: int, late_stride: bool) -> None:
        super().__init__()
        first, second = (1, stride) if late_stride else (stride, 1)
        narrow = [
            _unit(n_in, width, 1, first),
            nn.ReLU(),
            _unit(width, width, 3, second),
            nn.ReLU(),
        ]
        self.main = nn.Sequential(*narrow, _unit(width, 4 * width, 1))
        self.shortcut = nn.Identity() if n_in == 4 * width else _unit(n_in, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.main(x) + self.shortcut(x)
        return y.relu()


def resnet50(late_stride: bool) -> nn.Module:
    """Version 1 strides in a block's 1x1 convolution, version 1.5 in its 3x3."""
    layers, n_in = [_unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(count):
            layers.append(
                Bottleneck(n_in, width, 2 if width > 64 and not block else 1, late_stride)
            )
            n_in = 4 * width
    return nn.Sequential(*layers, _classifier(n_in))


def mobilenet_v1() -> nn.Module:
    layers, n_in = [_unit(3, 32, 3, 2), nn.ReLU()], 32
    for n_out in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        depthwise = _unit(n_in, n_in, 3, 2 if n_in != n_out > 64 else 1, n_in)
        layers += [depthwise, nn.ReLU(), _unit(n_in, n_out, 1), nn.ReLU()]
        n_in = n_out
    return nn.Sequential(*layers, _classifier(n_in))


def mobilenet_v2(gluon: bool) -> nn.Module:
    """Gluon's has a 1x1 convolution at the start of its first block too."""
    layers, n_in = [_unit(3, 32, 3, 2), nn.ReLU6()], 32
    plan = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for n_out, count, stride in plan:
        for block in range(count):
            wide = n_in if n_out == 16 else 6 * n_in
            parts = [_unit(n_in, wide, 1), nn.ReLU6()] if gluon or wide != n_in else []
            depthwise = _unit(wide, wide, 3, 1 if block else stride, wide)
            parts += [depthwise, nn.ReLU6(), _unit(wide, n_out, 1)]
            layers.append(Residual(*parts) if block else nn.Sequential(*parts))
            n_in = n_out
    return nn.Sequential(*layers, _unit(n_in, 1280, 1), nn.ReLU6(), _classifier(1280))


NETWORKS = {
    "resnet50_v1": partial(resnet50, late_stride=False),
    "resnet50_v1.5": partial(resnet50, late_stride=True),
    "mobilenet_v1": mobilenet_v1,
    "mobilenet_v2": partial(mobilenet_v2, gluon=False),
    "mobilenet_v2_gluon": partial(mobilenet_v2, gluon=True),
}
