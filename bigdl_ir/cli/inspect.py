"""Show a model's inputs, outputs and operators, and the steps that run it.

Example: bigdl-ir inspect model.onnx
"""

import argparse

import bigdl_ir as bi
from bigdl_ir.cli import arguments
from bigdl_ir.cli.console import show, show_fields
from bigdl_ir.ir.drawing import summary


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "--nodes", action="store_true", help="list the graph's nodes instead of the compiled steps"
    )


def run(args: argparse.Namespace) -> None:
    model = bi.Model.load(args.model) if arguments.is_compiled(args) else None
    graph = model.graph if model else arguments.open_source(args)
    show_fields(summary(graph))
    if args.nodes:
        show("\n" + "\n".join(f"{e} -> {graph.types[e.name]}" for e in graph.elements))
        return
    model = model or bi.compile(graph)
    show(f"\n{model.explain()}")
    if model.quantization:
        show(f"\n{model.quantization}")
    if model.engine.obstacle:
        show(f"\nThis model cannot score tables: {model.engine.obstacle}")
