"""Which nodes a graph's outputs need, and in what order."""

from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from bigdl_ir.errors import GraphError


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: NodeProto) -> list[str]:
    """The node's operands, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [n for n in (*used, *(value.name for value in graph.output)) if n not in own]
    return names


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes behind `outputs`, each after those that it reads, else in the file's order."""
    nodes = list(nodes)
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, index) != index:
                raise GraphError(f"two nodes give the value {name!r}")

    sources: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (index := pending.pop()) not in sources:
            sources[index] = [makers[name] for name in reads(nodes[index]) if name in makers]
            pending += sources[index]

    done: dict[int, None] = {}
    entered: set[int] = set()
    stack = [(index, False) for index in sorted(sources, reverse=True)]
    while stack:
        index, sources_done = stack.pop()
        if sources_done:
            done[index] = None
        elif index not in entered:
            entered.add(index)
            stack += [(index, True), *((source, False) for source in sources[index])]
        elif index not in done:
            raise GraphError(f"node {node_name(nodes[index])!r} is part of a cycle")
    return [nodes[index] for index in done]


def node_name(node: NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))
