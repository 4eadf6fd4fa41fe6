"""Softmax and log-softmax, recognised from their pieces."""

from bigdl_ir.ir import IRElement, Value, ops
from bigdl_ir.ir.rewrite import Replacement, Rewriter, rule


def _reduced(g: Rewriter, value: Value, how: str) -> tuple[Value, tuple[int, ...]] | None:
    element = g.made_by(value, ops.Reduce)
    if element is None or not isinstance(op := element.op, ops.Reduce):
        return None
    return (g.operands(element)[0], op.axes) if op.how == how and op.keepdims else None


def _summed_powers(g: Rewriter, sums: Value) -> tuple[Value, Value, Value, tuple[int, ...]] | None:
    """(x, shifted, powers, axes) if this sums powers = exp(shifted = x - max(x))."""
    summed = _reduced(g, sums, "sum")
    if summed is None or not (exp := g.made_by(summed[0], ops.Exp)):
        return None
    (powers, axes), [shifted] = summed, g.operands(exp)
    if not (difference := g.made_by(shifted, ops.Sub)):
        return None
    x, largest = g.operands(difference)
    return (x, shifted, powers, axes) if _reduced(g, largest, "max") == (x, axes) else None


@rule(ops.Div)
def softmax_from_pieces(quotient: IRElement, g: Rewriter) -> Replacement:
    numerator, sums = g.operands(quotient)
    if not (found := _summed_powers(g, sums)):
        return None
    x, _, powers, axes = found
    return IRElement(quotient.name, ops.Softmax(axes), (x.name,)) if numerator == powers else None


@rule(ops.Sub)
def log_softmax_from_pieces(difference: IRElement, g: Rewriter) -> Replacement:
    minuend, logarithm = g.operands(difference)
    log = g.made_by(logarithm, ops.Log)
    if log is None or not (found := _summed_powers(g, *g.operands(log))):
        return None
    x, shifted, _, axes = found
    op = ops.Softmax(axes, log=True)
    return IRElement(difference.name, op, (x.name,)) if minuend == shifted else None


RULES = (softmax_from_pieces, log_softmax_from_pieces)
