"""The class Session: its public functions, which check and cut up a call, and the private ones that compute."""

import re
from collections.abc import Iterator, Sequence

from ...graph import EVENTS, Dim, Size, Tensor, known
from ...graph.sizes import bind, product
from .interface import Interface
from .program import Parts, Program
from .text import block, call, indented, string

_MOST_EVENTS = 48  # In one pass. More would not make the products faster.
_CACHE_BYTES = 1 << 19
_RESERVED_BYTES = 1 << 26  # For open sizes. Pages that no call touches cost nothing.
_RESERVED_SIZE = 1 << 20


def function(head: str, parameters: Sequence[str], body: Sequence[str], tail: str = "") -> list[str]:
    used = set(re.findall(r"\w+", "\n".join(re.sub(r'"[^"]*"|//.*', "", line) for line in body)))
    marked = (text if text.split()[-1] in used else f"[[maybe_unused]] {text}" for text in parameters)
    return [*block(call(head, *marked) + tail, body), ""]


class Session:
    def __init__(self, interface: Interface, parts: Parts) -> None:
        self.interface, self.parts, self.size = interface, parts, parts.names.size
        graph, outputs = interface.graph, (pointer for _, pointer, _ in interface.outputs)
        self.program = Program(graph, parts, interface.pointers(graph, outputs))
        self.measures = {
            size: Program(part, parts, interface.pointers(part, ["result"]))
            for size, part in interface.measured.items()
        }
        self.sizes = [*interface.given, *interface.measured]
        self.passed = [size for size in (*interface.given, *interface.announced) if size != EVENTS]

    @property
    def infer_parameters(self) -> list[str]:
        return self.interface.parameters([EVENTS, *self.passed], "std::size_t")

    def lines(self, constructor: str, weights: str, *others: str) -> list[str]:
        """The head of the constructor, the expression by which it gets the weights, and any further constructors."""
        public = [
            *self._constants(),
            *others,
            *block(f"{constructor} : weights(&{weights})", [f"scratch.reserve({self._reserved()});"]),
            "",
            *function("void infer", self.infer_parameters, self._infer()),
            *self._extras(),
        ]
        private = [
            *self._private("void run", self.program, self.sizes, self.interface.parameters(self.sizes, "size")),
            *self._measuring(),
            "const Weights* weights;",
            "Scratch scratch;",
            *self.parts.members,
        ]
        return ["class Session {", "public:", *indented(public), "private:", *indented(private), "};"]

    def _constants(self) -> list[str]:
        lines = [
            f"static constexpr std::size_t {self.parts.names.fresh(pointer, 'size')} = {count};"
            for _, pointer, tensor in self.interface.inputs + self.interface.outputs
            if isinstance(count := self._per_event(tensor), int)
        ]
        return ["// Elements for each event, or in all if the first axis does not count events.", *lines, ""]

    def _per_event(self, tensor: Tensor) -> Dim:
        counts_events = tensor.per_event or (self.interface.batch and EVENTS not in self.sizes)
        return product(tensor.shape[1:] if counts_events else tensor.shape)

    def _needed(self, events: int, others: int) -> int:
        sizes = {str(size): others for size in self.sizes} | {"events": events}
        return max(known(bind(program.scratch_bytes, sizes)) for program in (self.program, *self.measures.values()))

    def _chunk(self) -> int:
        """Events in one pass: as many as stay in the cache, or take no more room than the weights that they share."""
        each = self._needed(1, 16) - self._needed(0, 16)
        return max(1, min(_MOST_EVENTS, max(_CACHE_BYTES, self.parts.weights.nbytes) // max(each, 1)))

    def _reserved(self) -> int:
        least = self._needed(self._chunk() if self.interface.eventwise else 1, 1)
        generous = self._needed(1 if self.interface.eventwise else _RESERVED_SIZE, _RESERVED_SIZE)
        return max(least, min(generous, _RESERVED_BYTES), 0)

    def _arguments(self, sizes: Sequence[str], first: str = "", *, outputs: bool = True) -> list[str]:
        """With `first`, the pointers start at that event."""

        def pointer(name: str, tensor: Tensor) -> str:
            moves = first and (tensor.per_event or not self.interface.eventwise)
            return f"{name} + {first} * {self.size(self._per_event(tensor))}" if moves else name

        results = self.interface.outputs if outputs else []
        return [*(pointer(*entry[1:]) for entry in self.interface.inputs), *sizes, *(pointer(*e[1:]) for e in results)]

    def _checked(self, sizes: Sequence[Size]) -> list[str]:
        return [f"checked({self.size(size)})" for size in sizes]

    def _infer(self) -> list[str]:
        interface, others = self.interface, [size for size in self.sizes if size != EVENTS]
        if interface.eventwise:
            most = str(self._chunk())
            lines = [f"const std::size_t most = {most};"]
            if others:
                lines = [
                    f"const double each = {call('run_bytes', 1, *self._checked(others))};",
                    "scratch.expect(each);",
                    f"const auto most = static_cast<std::size_t>(scratch.fitting(each, {most}));",
                ]
            sizes = ["checked(std::min(most, events - first))", *self._checked(others)]
            run = call("run", *self._arguments(sizes, "first"))
            return [
                *lines,
                "checked(events);",
                "for (std::size_t first = 0; first < events; first += most)",
                f"    {run};",
            ]
        if EVENTS in self.sizes:
            return self._whole_call("")
        if interface.batch is None or self.measures:
            wanted = interface.batch or 1
            return [
                f'require(events == {wanted}, "the shapes of this model are fixed: events must be {wanted}");',
                *self._whole_call(""),
            ]
        batch = interface.batch
        return [
            f'require(checked(events) % {batch} == 0, "this model takes events in batches of {batch}");',
            *block(f"for (std::size_t first = 0; first < events; first += {batch})", self._whole_call("first")),
        ]

    def _whole_call(self, first: str) -> list[str]:
        lines, sizes = self._settle(len(self.measures))
        for size, found in zip(self.sizes, sizes, strict=True):
            if size in self.interface.announced:
                message = string(f"{self.size(size)} must be what measure_{self.size(size)} gives")
                lines.append(f"require(checked({self.size(size)}) == {found}, {message});")
        return [
            *lines,
            f"scratch.expect({call('run_bytes', *sizes)});",
            call("run", *self._arguments(sizes, first)) + ";",
        ]

    def _settle(self, count: int) -> tuple[list[str], list[str]]:
        """The lines that find the first measured sizes, and the expressions for all sizes known by then."""
        lines, sizes = [], self._checked(self.interface.given)
        for size in list(self.measures)[:count]:
            name, found = f"find_{self.size(size)}", f"found_{self.size(size)}"
            lines += [
                f"std::int64_t {found} = 0;",
                f"scratch.expect({call(f'{name}_bytes', *sizes)});",
                call(name, *self._arguments(sizes, outputs=False), f"&{found}") + ";",
            ]
            sizes.append(f"checked(static_cast<std::size_t>({found}))")
        return lines, sizes

    def _extras(self) -> Iterator[str]:
        interface = self.interface
        for size in interface.announced:
            lines, sizes = self._settle(list(self.measures).index(size) + 1)
            parameters = interface.parameters(interface.given, "std::size_t", outputs=False)
            yield "// A size of an output that depends on the values of the inputs."
            yield from function(
                f"std::size_t measure_{self.size(size)}",
                parameters,
                [*lines, f"return static_cast<std::size_t>({sizes[-1]});"],
            )
        if open_sizes := [size for size in self.sizes if size != EVENTS or not interface.eventwise]:
            arguments = [*["1"] * interface.eventwise, *self._checked(open_sizes)]
            yield "// Makes room for calls of up to these sizes. A call that finds too little throws std::length_error."
            parameters = [f"std::size_t {self.size(size)}" for size in open_sizes]
            needs = [
                call(f"find_{self.size(size)}_bytes", *arguments[: self.sizes.index(size)]) for size in self.measures
            ]
            body = [f"scratch.reserve({need});" for need in (*needs, call("run_bytes", *arguments))]
            yield from function("void reserve", parameters, body)

    def _measuring(self) -> Iterator[str]:
        sizes = list(self.interface.given)
        for size, program in self.measures.items():
            parameters = [*self.interface.parameters(sizes, "size", outputs=False), "std::int64_t* result"]
            yield from self._private(f"void find_{self.size(size)}", program, sizes, parameters)
            sizes.append(size)

    def _private(self, head: str, program: Program, sizes: Sequence[Size], parameters: list[str]) -> list[str]:
        """A function that computes, and one that tells how much scratch it needs."""
        names = [self.size(size) for size in sizes]
        formula = re.sub(r"\b(n_\w+|events)\b", r"double(\1)", self.size(program.scratch_bytes, bare=True))
        body = ["[[maybe_unused]] const Weights& w = *weights;", *program.lines]
        return [
            *function(
                f"static double {head.split()[-1]}_bytes", [f"size {name}" for name in names], [f"return {formula};"]
            ),
            *function(f"__attribute__((noinline)) {head}", parameters, body),
        ]
