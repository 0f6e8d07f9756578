"""The graph that layers and file formats build, and that schedules and exports read."""

from .graph import Graph, Node, Role
from .sizes import EVENTS, Dim, Shape, Size, known
from .tensor import FLOATS, Tensor
from .windows import Window

__all__ = ["EVENTS", "FLOATS", "Dim", "Graph", "Node", "Role", "Shape", "Size", "Tensor", "Window", "known"]
