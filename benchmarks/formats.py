"""Full-size ResNet-50 and MobileNet from every format, against the same network from ONNX.

    python -m benchmarks.formats check [FOLDER]   answers, fallbacks, int8 and Spark
    python -m benchmarks.formats speed [FOLDER]   one thread, interleaved with the ONNX twin
    python -m benchmarks.formats size             import and compile time by the number of nodes

FOLDER holds bigdl/ and mxnet/, as make_bigdl_models.py and make_mxnet_models.py write them.
Weights are random. Each twin is written in PyTorch, so it owes nothing to our readers.
"""

import argparse
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import bigdl_ir as bi
from benchmarks import harness, models
from bigdl_ir.frontends.tensorflow.messages import MESSAGES
from bigdl_ir.ir import Array

FOLDER = models.FOLDER / "formats"
SHAPES = [(None, 3, 224, 224)]
TIMED_ROWS = 4


@dataclass(frozen=True)
class Subject:
    format: str
    network: str
    #: Beside it lies io.npz, with what its framework computed.
    path: Path

    def compile(self, **options: Any) -> bi.Model:
        shapes = SHAPES if self.format in ("BigDL", "MXNet") else None
        return bi.compile(self.path, shapes=shapes, threads=1, **options)

    def recorded(self) -> tuple[Array, Array]:
        with np.load(self.path.parent / "io.npz") as io:
            return io["input_0"], io["output_0"]


def twin(network: str) -> Path:
    path = FOLDER / f"{network}.onnx"
    if not path.exists():
        import torch

        from benchmarks.format_networks import NETWORKS

        torch.manual_seed(0)
        module, images = NETWORKS[network](), torch.randn(4, 3, 224, 224)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            module(images)  # the batch norms learn the sizes of their inputs
            axes = {"x": {0: "batch"}}
            FOLDER.mkdir(parents=True, exist_ok=True)
            torch.onnx.export(
                module.eval(), (images,), path, input_names=["x"], dynamic_axes=axes, dynamo=False
            )
    return path


def save_keras(folder: Path, application: str) -> None:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, application)(weights=None, classifier_activation=None)
    images = np.random.default_rng(0).standard_normal((3, 224, 224, 3), dtype=np.float32)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
    model(images, training=True)
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    model.export(str(folder / "saved_model"), verbose=False)
    traced = tf.function(model).get_concrete_function(tf.TensorSpec([None, 224, 224, 3]))
    frozen = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    (folder / "model.pb").write_bytes(frozen.SerializeToString())
    np.savez(folder / "io.npz", input_0=images, output_0=model(images, training=False))


def save_openvino(folder: Path, network: str) -> None:
    import openvino

    openvino.save_model(openvino.convert_model(twin(network)), folder / "model.xml")  # in fp16
    [images] = models.random_inputs("resnet50", 3)
    answers = harness.openvino_runner(folder / "model.xml", 1)(images)
    np.savez(folder / "io.npz", input_0=images, output_0=answers)


def subjects(others: Path | None) -> Iterator[Subject]:
    for network, application in {"resnet50_v1": "ResNet50", "mobilenet_v2": "MobileNetV2"}.items():
        folder = FOLDER / "keras" / network
        if not (folder / "io.npz").exists():
            save_keras(folder, application)
        files = {"Keras": "model.keras", "SavedModel": "saved_model", "frozen graph": "model.pb"}
        yield from (Subject(name, network, folder / file) for name, file in files.items())
    for network in ("resnet50_v1.5", "mobilenet_v2"):
        folder = FOLDER / "openvino" / network
        if not (folder / "io.npz").exists():
            save_openvino(folder, network)
        yield Subject("OpenVINO", network, folder / "model.xml")
    if others:
        yield Subject("BigDL", "resnet50_v1.5", others / "bigdl/resnet50/model.bigdl")
        yield Subject("BigDL", "mobilenet_v1", others / "bigdl/mobilenet/model.bigdl")
        yield Subject("MXNet", "resnet50_v1", others / "mxnet/resnet50/model-symbol.json")
        yield Subject("MXNet", "mobilenet_v2_gluon", others / "mxnet/mobilenet/model-symbol.json")


def check(chosen: list[Subject]) -> Iterator[dict[str, Any]]:
    from pyspark.sql import SparkSession

    from bigdl_ir.spark import Predictor

    local = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    settings: dict[str, Any] = {**local, "spark.ui.enabled": "false"}
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    for subject in chosen:
        model, (images, expected) = subject.compile(), subject.recorded()
        int8 = bi.compile(
            model.graph, precision="int8", calibration=images, max_loss=None, threads=1
        )
        rows = spark.createDataFrame([(x.ravel().tolist(),) for x in images], "x array<float>")
        scored = Predictor(int8, inputCols=["x"], outputCol="y").transform(rows).select("y")
        on_spark, local_int8 = np.array([row.y for row in scored.collect()]), int8.predict(images)
        weighted = [e.weights["weight"] for e in int8.graph.elements if "weight" in e.weights]
        yield {
            "format": subject.format,
            "network": subject.network,
            "error": harness.error(model.predict(images), expected),
            "fallbacks": sum(m.explain().count("NumPy fallback") for m in (model, int8)),
            "int8 layers": f"{sum(w.dtype == np.int8 for w in weighted)} of {len(weighted)}",
            "int8 on Spark, error": harness.error(on_spark, local_int8),
        }
    spark.stop()


def speed(chosen: list[Subject]) -> Iterator[dict[str, Any]]:
    for network in dict.fromkeys(subject.network for subject in chosen):
        same = [Subject("ONNX", network, twin(network))]
        same += [subject for subject in chosen if subject.network == network]
        contestants = {}
        for subject in same:
            model = subject.compile()
            shape = (TIMED_ROWS, *model.inputs[0].shape[1:])
            images = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
            contestants[subject.format] = partial(model.predict, images)
        seconds = harness.interleaved(contestants, rounds=25 if "resnet" in network else 41)
        for subject in same[1:]:
            yield {
                "format": subject.format,
                "network": network,
                "ms an image": 1000 * seconds[subject.format] / TIMED_ROWS,
                "from ONNX": 1000 * seconds["ONNX"] / TIMED_ROWS,
                "ratio": seconds[subject.format] / seconds["ONNX"],
            }


def residual_graph(nodes: int) -> bytes:
    """A GraphDef of residual blocks, each of five nodes."""
    graph = MESSAGES.GraphDef()

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"n{len(graph.nodes)}"
        graph.nodes.add(name=name, op=op, inputs=inputs, attributes=attributes)
        return name

    def dims(*sizes: int) -> dict[str, Any]:
        return {"dims": [{"size": size} for size in sizes]}

    x = add("Placeholder", dtype={"type": 1}, shape={"shape": dims(-1, 4, 4, 8)})
    for block in range(nodes // 5):
        weight = add(
            "Const", value={"tensor": {"dtype": 1, "shape": dims(1, 1, 8, 8), "floats": [block]}}
        )
        y = add("Conv2D", x, weight, strides={"list": {"i": [1] * 4}}, padding={"s": b"SAME"})
        x = add("Identity", add("Add", add("Relu", y), x))
    return bytes(graph.SerializeToString())


def size() -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (2_500, 5_000, 10_000, 20_000):
            path = Path(folder, "model.pb")
            path.write_bytes(residual_graph(nodes))
            start = time.perf_counter()
            bi.compile(path, threads=1)
            yield {"nodes": nodes, "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["check", "speed", "size"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", default="", help="a pattern for 'format network'")
    arguments = parser.parse_args()
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    tasks = {"check": check, "speed": speed}
    chosen = (
        s
        for s in subjects(arguments.folder)
        if re.search(arguments.only, f"{s.format} {s.network}")
    )
    table = size() if arguments.task == "size" else tasks[arguments.task](list(chosen))
    rows = []
    for row in table:
        print(row, file=sys.stderr)  # the whole table takes minutes
        rows.append(row)
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".3g"))
