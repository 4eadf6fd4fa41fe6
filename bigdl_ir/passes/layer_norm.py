"""Recognises LayerNorm from its pieces. Its gamma and beta then fold in as any scale and shift."""

from bigdl_ir.ir import IRElement, Value, ops
from bigdl_ir.ir.rewrite import Replacement, Rewriter, rule
from bigdl_ir.passes.matching import orders, with_scalar


@rule(ops.Div, ops.Mul)
def recognize_layer_norm(element: IRElement, g: Rewriter) -> Replacement:
    for centred, other in orders(g, element):
        if isinstance(element.op, ops.Mul):
            if (inverse := g.made_by(other, ops.Reciprocal)) is None:
                continue
            [other] = g.operands(inverse)
        x, root = _uncentred(g, centred), g.made_by(other, ops.Sqrt)
        padded = root and g.made_by(g.operand(root), ops.Add)
        found = with_scalar(g, padded) if padded else None
        if x is None or found is None:
            continue
        variance, epsilon = found
        squares = _averaged(g, variance)
        square = squares and g.made_by(squares, ops.Mul)
        if square and epsilon > 0 and all(_uncentred(g, d) == x for d in g.operands(square)):
            return IRElement(element.name, ops.LayerNorm(epsilon), (x.name,))
    return None


def _averaged(g: Rewriter, value: Value) -> Value | None:
    """x, if the value is its mean along the last axis."""
    mean = g.made_by(value, ops.Reduce)
    if mean is None or mean.op != ops.Reduce("mean", (value.type.rank - 1,), keepdims=True):
        return None
    return g.value(mean.inputs[0])


def _uncentred(g: Rewriter, value: Value) -> Value | None:
    """x, if the value is x - mean(x)."""
    difference = g.made_by(value, ops.Sub)
    if difference is None:
        return None
    x, mean = g.operands(difference)
    return x if _averaged(g, mean) == x else None


RULES = (recognize_layer_norm,)
