"""Puts a header together: a description, the runtime, the Session and the weights."""

import hashlib
import itertools
import textwrap
from collections.abc import Iterator

from ...graph import Graph, Tensor
from ...labels import Labels
from . import runtime, steps  # noqa: F401
from .interface import Interface
from .program import Parts
from .session import Session
from .text import Names, block, call, comment, ctype, file_name, word
from .weights import Weights

_RULE = "// " + "-" * 20


class Header:
    def __init__(self, graph: Graph, namespace: str, labels: Labels) -> None:
        names = Names()
        self.weights = Weights(names)
        self._namespace, self._labels, self._parts = namespace, labels, Parts(names, self.weights)
        self.session = Session(Interface(graph, names), self._parts)

    def text(self, side_file: str | None) -> str:
        """The weights stand in the text, unless the name of a `side_file` is given."""
        model = "\n".join(self._with_side_file(side_file) if side_file else self._embedded())
        digest = hashlib.sha256(f"{self._namespace} {runtime.namespace()} {model}".encode()).hexdigest()[:12]
        # The digest keeps two models of the same name apart, in whichever files of a program they are included.
        inner, guard = f"{runtime.namespace()}::model_{digest}", f"TMVA_DNN_{word(self._namespace)}_{digest}".upper()
        pieces = self._parts.pieces | ({("side_file", "")} if side_file else set())
        lines = [
            *map(comment, self._description(side_file)),
            f"#ifndef {guard}\n#define {guard}\n\n#include <cmath>\n",
            f"{_RULE} Runtime\n\n{runtime.text(pieces)}",
            f"{_RULE} Model\n\nnamespace {inner} {{\n\n{model}\n\n}}\n",
            *block(f"namespace {self._namespace}", [f"using Session = ::{inner}::Session;"]),
            "\n#endif\n",
        ]
        return "\n".join(lines)

    def _embedded(self) -> Iterator[str]:
        yield from (*self.weights.declaration(), "", "inline const Weights& embedded_weights();", "")
        yield from self.session.lines("Session()", "embedded_weights()")
        yield from ("", f"{_RULE} Weights", "")
        values = block("static const Weights values =", self.weights.initializers(), ";")
        yield from block("inline const Weights& embedded_weights()", [*values, "return values;"])

    def _with_side_file(self, name: str) -> Iterator[str]:
        yield from (*self.weights.declaration(), f"static_assert(sizeof(Weights) == {self.weights.nbytes});", "")
        default = f"Session() : Session(beside(__FILE__, {file_name(name)})) {{}}"
        weights = f"read_weights<Weights>(path, {self.weights.checksum():#x})"
        yield from self.session.lines("explicit Session(const std::string& path)", weights, default)

    def _description(self, side_file: str | None) -> Iterator[str]:
        interface = self.session.interface
        yield "A neural network, written by tmva_dnn. It needs C++17 and no library. Use one Session for each thread."
        yield "Compile it with -O2, and with -march=... for the widest vectors that your processors have."
        yield ""
        yield f"    {self._namespace}::Session session;"
        yield f"    session.{call('infer', *self.session.infer_parameters)};"
        yield ""
        yield "Arrays are contiguous with the last axis fastest, need no alignment, and must not overlap."
        for name, pointer, tensor in interface.inputs:
            yield self._array(name, pointer, tensor)
            variables = (variable.expression for variable in self._labels.variables if variable.input == name)
            yield from _listed("columns", [expression for expression, _ in itertools.groupby(variables)])
        for entry in interface.outputs:
            yield self._array(*entry)
        yield from _listed("classes", list(self._labels.classes))
        yield from _listed("targets", [target.name for target in self._labels.targets])
        if side_file:
            yield ""
            yield f"The weights are read from {side_file} beside this header, or from the constructor's path."

    def _array(self, name: str, pointer: str, tensor: Tensor) -> str:
        sizes = ", ".join(self._parts.names.size(size, bare=True) for size in tensor.shape)
        return f"    {pointer}: {ctype(tensor.dtype)}[{sizes}], named {name!r}"


def _listed(title: str, names: list[str]) -> list[str]:
    text = f"{title}: {', '.join(names)}" if names else ""
    return textwrap.wrap(text, 116, initial_indent=" " * 8, subsequent_indent=" " * 12)
