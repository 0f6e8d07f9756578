"""Control flow."""

from onnx import AttributeProto

from ....errors import ShapeError
from ....graph import ops
from ..builder import Builder
from ..folding import NotYetKnown
from ..nodes import REQUIRED, Node, operator
from ..views import View


@operator("If")
def branches(b: Builder, node: Node, condition: View) -> list[View]:
    """A condition that a call computes runs both branches, if their results are alike and neither can fail."""
    bodies = [node.attribute(name, REQUIRED, AttributeProto.GRAPH) for name in ("then_branch", "else_branch")]
    condition = b.reshape(condition)
    if condition.dtype != "bool":
        raise ShapeError(f"the condition must be boolean, not {condition.dtype}")
    if (constant := b.known(condition)) is not None:
        return node.branch(bodies[0 if constant else 1])
    first = len(b.graph.nodes)
    reason = "which branch it takes decides the shapes or the indices"
    try:
        pairs = list(zip(*map(node.branch, bodies), strict=True))
    except (ShapeError, NotYetKnown):
        raise b.not_yet_known(condition.name, reason) from None
    indexed = any(isinstance(new.op, ops.Gather | ops.Scatter | ops.Recurrent) for new in b.graph.nodes[first:])
    if indexed or any(chosen.shape != other.shape for chosen, other in pairs):
        raise b.not_yet_known(condition.name, reason)
    return [b.where(condition, chosen, other) for chosen, other in pairs]
