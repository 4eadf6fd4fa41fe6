"""timm's ResNet-18 and MobileNetV2 in plain PyTorch, under the names of their checkpoints."""

from collections import OrderedDict

from torch import Tensor, nn


def _conv(n_in: int, n_out: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(n_in, n_out, kernel, stride, kernel // 2, groups=groups, bias=False)


def _chain(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class BasicBlock(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        stride = n_out // n_in
        self.conv1, self.bn1 = _conv(n_in, n_out, 3, stride), nn.BatchNorm2d(n_out)
        self.conv2, self.bn2 = _conv(n_out, n_out, 3), nn.BatchNorm2d(n_out)
        shortcut = [_conv(n_in, n_out, 1, stride), nn.BatchNorm2d(n_out)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)
        return y.relu()


def resnet18() -> nn.Module:
    widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
    stages = {
        f"layer{number}": nn.Sequential(BasicBlock(n_in, n_out), BasicBlock(n_out, n_out))
        for number, (n_in, n_out) in enumerate(widths, 1)
    }
    return _chain(
        conv1=_conv(3, 64, 7, 2),
        bn1=nn.BatchNorm2d(64),
        act=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
        **stages,
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(512, 1000),
    )


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = super().forward(x)
        return x + y


def _inverted_residual(n_in: int, n_out: int, stride: int) -> nn.Module:
    wide = 6 * n_in
    layers = OrderedDict(
        conv_pw=_conv(n_in, wide, 1),
        bn1=nn.BatchNorm2d(wide),
        act1=nn.ReLU6(),
        conv_dw=_conv(wide, wide, 3, stride, groups=wide),
        bn2=nn.BatchNorm2d(wide),
        act2=nn.ReLU6(),
        conv_pwl=_conv(wide, n_out, 1),
        bn3=nn.BatchNorm2d(n_out),
    )
    return Residual(layers) if n_in == n_out else nn.Sequential(layers)


def mobilenet_v2() -> nn.Module:
    first = _chain(
        conv_dw=_conv(32, 32, 3, groups=32),
        bn1=nn.BatchNorm2d(32),
        act=nn.ReLU6(),
        conv_pw=_conv(32, 16, 1),
        bn2=nn.BatchNorm2d(16),
    )
    stages, n_in = [nn.Sequential(first)], 16
    plan = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for n_out, count, stride in plan:
        rest = (_inverted_residual(n_out, n_out, 1) for _ in range(count - 1))
        stages.append(nn.Sequential(_inverted_residual(n_in, n_out, stride), *rest))
        n_in = n_out
    return _chain(
        conv_stem=_conv(3, 32, 3, 2),
        bn1=nn.BatchNorm2d(32),
        act1=nn.ReLU6(),
        blocks=nn.Sequential(*stages),
        conv_head=_conv(320, 1280, 1),
        bn2=nn.BatchNorm2d(1280),
        act2=nn.ReLU6(),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Linear(1280, 1000),
    )
