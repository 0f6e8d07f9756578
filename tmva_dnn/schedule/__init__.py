"""From a graph to fused forward, backward and update steps with their memory booked."""

from ..graph import Graph
from .channels import Stays, channels_last, has_layouts
from .fusion import fuse_endings, fuse_pools, prune, without_no_ops
from .memory import Arena, Booking, Memory
from .steps import Schedule, Step
from .update import Parameters, Update

__all__ = ["Arena", "Booking", "Memory", "Parameters", "Schedule", "Step", "Update", "fuse_pools", "optimized", "prune"]


def optimized(graph: Graph, *, training: bool, stays: Stays | None = None) -> Graph:
    """The rewrites that the fast back ends share: no no-ops, channels last, endings fused.

    `stays` is as for `channels_last`, and sees nodes whose endings are fused already.
    """
    graph = without_no_ops(graph, training=training)
    if has_layouts(graph):
        graph = channels_last(fuse_endings(graph, training=training) if stays else graph, stays)
        graph = without_no_ops(graph, training=training)
    return fuse_endings(graph, training=training)
