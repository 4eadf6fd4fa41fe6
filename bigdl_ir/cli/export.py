"""Write a model as ONNX.

Example: bigdl-ir export model.bigdl -o model.onnx
"""

import argparse
from pathlib import Path

import bigdl_ir as bi
from bigdl_ir.cli import arguments
from bigdl_ir.cli.console import note


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: MODEL, ending in .onnx"
    )
    parser.add_argument("--opset", type=int, default=17, help="13 to 21 (default: %(default)s)")
    arguments.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    output = args.output or args.model.resolve().with_suffix(".onnx")
    arguments.check_output(output, args.overwrite, args.model)
    model = bi.Model.load(args.model) if arguments.is_compiled(args) else None
    graph = model.graph if model else arguments.open_source(args)
    bi.export_onnx(graph, output, opset=args.opset)
    note(f"Wrote {output}: {list(graph.inputs)} -> {list(graph.outputs)}")
    if model and (model.preprocess or model.postprocess):
        note("It holds the graph alone: decoding, tokenising, TopK and MeanPool are not in it.")
