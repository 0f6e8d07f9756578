"""A node of an ONNX graph as an operator's translation sees it, and the table of translations."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import onnx
from onnx import AttributeProto

from ...errors import FormatError, ShapeError, UnsupportedError
from ...graph import Dim
from .builder import Builder, fixed
from .views import View

Translation = Callable[..., View | Sequence[View | None]]
"""Takes the builder, the node and the node's inputs, with None for an absent one."""

OPERATORS: dict[str, Translation] = {}
REQUIRED: Any = object()

_NONZERO_IS_TRUE = ("transA", "transB", "linear_before_reset")
_T = TypeVar("_T", bound=Translation)


def operator(*names: str) -> Callable[[_T], _T]:
    def register(translation: _T) -> _T:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return register


class Node:
    """Reading an attribute ticks it off; one that is left in `unread` after the translation is an error."""

    def __init__(
        self, proto: onnx.NodeProto, opset: int, builder: Builder, branch: Callable[[onnx.GraphProto], list[View]]
    ) -> None:
        self.kind, self.opset, self.outputs = proto.op_type, opset, list(proto.output)
        self.branch = branch
        self._builder = builder
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        self.unread = set(self._attributes)

    def has(self, name: str) -> bool:
        return name in self._attributes

    def wants(self, position: int) -> bool:
        return any(self.outputs[position : position + 1])

    def attribute(self, name: str, default: Any, *types: int) -> Any:
        if name not in self._attributes:
            if default is REQUIRED:
                raise FormatError(f"the attribute {name} is missing")
            return default
        self.unread.discard(name)
        attribute = self._attributes[name]
        if attribute.type not in types:
            raise FormatError(f"the attribute {name} must be of type {AttributeProto.AttributeType.Name(types[0])}")
        return onnx.helper.get_attribute_value(attribute)

    def integer(self, name: str, default: Any = REQUIRED) -> Any:
        return self.attribute(name, default, AttributeProto.INT)

    def integers(self, name: str, default: Any = REQUIRED) -> Any:
        return self.attribute(name, default, AttributeProto.INTS)

    def number(self, name: str, default: Any = REQUIRED) -> Any:
        return self.attribute(name, default, AttributeProto.FLOAT, AttributeProto.INT)

    def text(self, name: str, default: Any = REQUIRED) -> str:
        value = self.attribute(name, default, AttributeProto.STRING)
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def choice(self, name: str, *known: str) -> str:
        """A text attribute; the first choice is its default."""
        value = self.text(name, known[0])
        if value not in known:
            raise UnsupportedError(f"{name}={value!r} is not supported, only {', '.join(known)}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.integer(name, default)) not in (0, 1) and name not in _NONZERO_IS_TRUE:
            raise UnsupportedError(f"{name}={value} is not supported, only 0 and 1")
        return bool(value)

    def only(self, name: str, value: int) -> None:
        """An attribute of which one value alone can be honoured."""
        if (given := self.integer(name, value)) != value:
            raise UnsupportedError(f"{name}={given} is not supported")

    def moot(self, *names: str) -> None:
        """Attributes that, by the specification, do not change the result here."""
        self.unread.difference_update(names)

    def axis(self, rank: int, default: Any = REQUIRED) -> int:
        return axes([self.integer("axis", default)], rank)[0]

    def sizes(self, name: str, given: View | None, default: Any = REQUIRED) -> Any:
        """A list of sizes, from an input or, as older operator sets have it, from an attribute."""
        if given is None:
            return self.integers(name, default)
        if not given.dtype.startswith(("int", "uint")):
            raise ShapeError(f"{name} must hold integers, not {given.dtype}")
        return self._builder.needed(self._builder.plain(given), f"its {name}").reshape(-1).tolist()


def axes(given: Iterable[Dim], rank: int) -> list[int]:
    """Axes counted from the front."""
    found = [fixed(axis) for axis in given]
    if not all(-rank <= axis < rank for axis in found) or len({axis % rank for axis in found}) < len(found):
        raise ShapeError(f"{found} are not distinct axes of a tensor with {rank} axes")
    return [axis % rank for axis in found]
