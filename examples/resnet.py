"""A pretrained ImageNet ResNet, built from its safetensors with bi.Builder. It needs no PyTorch."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import bigdl_ir as bi

#: Weights by Ross Wightman (timm), under the Apache 2.0 licence.
REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
PREPROCESS = bi.Image(
    resize=235,
    crop=224,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    interpolation="bicubic",
)


def graph(name):
    weights = load_file(hf_hub_download(REPOSITORIES[name], "model.safetensors"))
    b = bi.Builder()

    def convolve(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"]
        pad = weight.shape[-1] // 2
        op = bi.ops.Conv(strides=(stride, stride), pads=((pad, pad), (pad, pad)))
        return b.add(
            bi.ops.BatchNorm(),
            b.add(op, x, name=conv, weight=weight),
            name=norm,
            gamma=weights[f"{norm}.weight"],
            beta=weights[f"{norm}.bias"],
            mean=weights[f"{norm}.running_mean"],
            variance=weights[f"{norm}.running_var"],
        )

    def block(x, at, stride):
        strides = (1, stride, 1) if f"{at}.conv3.weight" in weights else (stride, 1)
        y = x
        for i, step in enumerate(strides, 1):
            y = convolve(y, f"{at}.conv{i}", f"{at}.bn{i}", step)
            if i < len(strides):
                y = b.add(bi.ops.Relu(), y)
        if f"{at}.downsample.0.weight" in weights:
            x = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        return b.add(bi.ops.Relu(), b.add(bi.ops.Add(), y, x))

    x = b.add(bi.ops.Relu(), convolve(b.input("image", (None, 3, 224, 224)), "conv1", "bn1", 2))
    x = b.add(bi.ops.MaxPool(kernel=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1))), x)
    for stage in (1, 2, 3, 4):
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in weights:
            x = block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
            index += 1
    x = b.add(bi.ops.Reduce("mean", axes=(2, 3)), x, name="pooled")
    x = b.add(bi.ops.Linear(), x, name="fc", weight=weights["fc.weight"], bias=weights["fc.bias"])
    return b.build(probabilities=b.add(bi.ops.Softmax(axes=(1,)), x))


def imagenet_labels():
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    return [config["id2label"][str(index)].split(",")[0] for index in range(1000)]


def classifier(name, photos):
    """Encoded photos to their three likeliest classes, in int8 calibrated on `photos`."""
    return bi.compile(
        graph(name),
        preprocess=PREPROCESS,
        postprocess=bi.TopK(3, labels=imagenet_labels()),
        precision="int8",
        calibration=photos,
    )
