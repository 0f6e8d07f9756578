"""From a graph to fused forward, backward and update steps with their memory booked."""

from ..graph import Graph
from .channels import channels_last
from .fusion import fuse_endings, fuse_pools, prune, without_no_ops
from .memory import Arena, Booking, Memory
from .steps import Schedule, Step
from .update import Parameters, Update

__all__ = ["Arena", "Booking", "Memory", "Parameters", "Schedule", "Step", "Update", "fuse_pools", "optimized", "prune"]


def optimized(graph: Graph, *, training: bool) -> Graph:
    """The rewrites that the fast back ends share: no no-ops, channels last, endings fused."""
    graph = channels_last(without_no_ops(graph, training=training))
    return fuse_endings(without_no_ops(graph, training=training), training=training)
