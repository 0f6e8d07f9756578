"""A model that predicts, whether it was trained here or read from a file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .backends.explanation import Explanation
from .backends.options import Options
from .backends.registry import Placement
from .errors import ArchitectureError, DataError, OptionError, whole
from .graph import Graph
from .inputs import by_name, has_names, lengths_name, named_lengths, numbers, padded_inputs
from .labels import Labels
from .runner import Runner

Path = str | os.PathLike[str]


class Model:
    """A graph with constant weights on an architecture. Any number of threads may call it at once."""

    _shortcut: Any
    _device_shortcut: Any
    _with_lengths: Runner | None

    def __init__(self, graph: Graph, architecture: str = "auto", threads: int | None = None, **options: Any) -> None:
        self._graph = graph
        self._place(architecture, Options().changed(threads=threads, **options))
        self.labels = Labels()

    def graph(self, lengths: Any = None) -> Graph:
        """The graph from raw inputs to outputs, as exports read it."""
        fixed = self._takes_lengths()
        if padded_inputs(lengths, fixed, fixed) != fixed or (lengths is True and not fixed):
            raise OptionError(
                f"lengths cannot change the inputs of a model from a file, which are {self._graph.inputs}"
            )
        return self._graph

    @property
    def architecture(self) -> str:
        """The architecture in use. With "auto", large calls may go to another; `explain` tells."""
        return self._placement.default.name

    def to(self, architecture: str, **options: Any) -> Self:
        """Move this model to another architecture, or change its options, and return it."""
        self._place(architecture, self._placement.options.changed(**options))
        return self

    def predict(self, x: Any, lengths: Any = None) -> Any:
        """The first output for events x: an array, a dict of arrays for several inputs, a table or a dataset."""
        if lengths is None and (shortcut := self._shortcut) is not None and (y := shortcut(x)) is not None:
            return y
        if self._shortcut is not None and type(x) is list:
            return self.predict(numbers("x", x), lengths)
        if self._device_shortcut is not None:
            y = self._device_shortcut(x) if lengths is None else self._device_shortcut(x, lengths)
            if y is not None:
                return y
        if self._with_lengths and _plain(x) and _plain(lengths):
            return self._with_lengths.run([x, lengths])[0]
        if self._is_table(x):
            if lengths is not None:
                raise DataError("lengths must be left out for a table or dataset; a Collection supplies them")
            return np.concatenate(list(self._scores(x)))
        runner, arrays = self._prepare(x, lengths)
        y = runner.run(arrays)[0]
        if arrays[0] is x and arrays[-1] is (x if lengths is None else lengths):
            self._device_shortcut = runner.device_shortcut
        if lengths is None:
            self._shortcut = runner.shortcut and self._adapted(runner.shortcut, x)
        elif len(arrays) == 2 and arrays[0] is x and arrays[1] is lengths:
            self._with_lengths = runner
        return y

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """All outputs by name, from all inputs by name."""
        runner = self._runner(self._padded(inputs))
        return dict(zip(runner.graph.outputs, runner.run(by_name("inputs", inputs, runner.graph.inputs)), strict=True))

    def explain(self, events: int = 1, **sizes: int) -> Explanation:
        """How a call with so many events runs: each step's implementation, fusions, scratchpad and workspace."""
        return self._runner(()).explain(whole("events", events), sizes)

    def quantize(self, calibration_events: Any, lengths: Any = None) -> "Model":
        """A model whose LSTM and GRU layers run in int8, with inputs coded over the range that these events span."""
        from .quantized import Quantized

        return Quantized.of(self, calibration_events, lengths)

    def save(self, path: Path) -> None:
        """Write a .npz file that `load` reads. A failure leaves an existing file as it was."""
        from .formats import npz

        npz.write(path, self._stored())

    def to_onnx(self, path: Path, *, lengths: Any = None) -> None:
        """Write an ONNX file with an open event count. `lengths` is as for `graph`."""
        from .formats import onnx

        onnx.write(self.graph(lengths), path, self.labels)

    def to_tmva(self, path: Path, *, variables: Sequence[str] = ()) -> None:
        """Write a weight file for TMVA::Reader. `variables` names the columns of a model that was trained on arrays."""
        from .formats import tmva

        tmva.write(self._stored(), path, variables)

    def to_cpp(self, path: Path, *, lengths: Any = None, **options: Any) -> None:
        """Write a standalone C++17 header. `lengths` is as for `graph`; docs/cpp.md has the options."""
        from .formats import cpp

        cpp.write(self.graph(lengths), path, self.labels, **options)

    def _stored(self) -> dict[str, Any]:
        graph = self._graph
        inputs = {name: graph.types[name] for name in graph.inputs}
        return {
            "kind": "graph",
            "labels": self.labels,
            "inputs": inputs,
            "outputs": graph.outputs,
            "nodes": graph.nodes,
            "arrays": graph.arrays,
        }

    @classmethod
    def _restored(cls, stored: Mapping[str, Any], architecture: str, **options: Any) -> "Model":
        """`stored` is as `_stored` gives it, with what `formats.stored.checked` adds."""
        model = Model(stored["graph"], architecture, **options)
        model.labels = stored["labels"]
        return model

    def __getstate__(self) -> dict[str, Any]:
        engines = ("_runners", "_shortcut", "_device_shortcut", "_with_lengths")
        state = {name: value for name, value in vars(self).items() if name not in engines}
        return state | {"_placement": (self._placement.requested, self._placement.options)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle onto the same architecture or, on a machine without it, onto the best one there."""
        vars(self).update(state)
        architecture, options = state["_placement"]
        try:
            self._place(architecture, options)
        except (ArchitectureError, OptionError):
            self._place("auto", Options(threads=options.threads))

    def _place(self, architecture: str, options: Options) -> None:
        self._placement = Placement(architecture, options)
        self._forget()

    def _forget(self) -> None:
        """Drop the engines, which hold packed copies of the weights."""
        self._runners: dict[tuple[str, ...], Runner] = {}
        self._shortcut = self._device_shortcut = self._with_lengths = None

    def _runner(self, padded: tuple[str, ...]) -> Runner:
        if padded not in self._runners:
            self._runners.setdefault(padded, Runner(self._variant(padded), self._placement))
        return self._runners[padded]

    def _adapted(self, shortcut: Any, x: Any) -> Any:
        """A runner's shortcut, for events in the form that x has."""
        return shortcut

    def _variant(self, padded: Sequence[str]) -> Graph:
        """The graph for calls in which these inputs come with lengths, as `_padded` names them."""
        return self._graph

    def _takes_lengths(self) -> list[str]:
        """The inputs that may come with lengths."""
        return [name for name in self._graph.inputs if lengths_name(name) in self._graph.inputs]

    def _padded(self, inputs: Mapping[str, Any]) -> tuple[str, ...]:
        """Which variant of the graph `run` needs for these inputs."""
        return ()

    def _event_shapes(self) -> dict[str, tuple[Any, ...]]:
        """The shape of one event for each input, lengths aside."""
        graph = self._runner(()).graph
        lengths = {lengths_name(name) for name in self._takes_lengths()}
        return {name: graph.types[name].shape[1:] for name in graph.inputs if name not in lengths}

    def _is_table(self, x: Any) -> bool:
        inputs = self._event_shapes() if isinstance(x, Mapping) and self.labels.variables else ()
        return has_names(x, inputs, bool(self.labels.variables))

    def _scores(self, table: Any) -> Iterator[Any]:
        """The first output for a table or dataset, chunk by chunk. Without events there is one empty chunk."""
        from .data.matching import for_prediction

        events = None
        for events in for_prediction(table, self.labels, self._event_shapes()):
            yield self.predict(events.x, events.lengths)
        if events is None:
            runner = self._runner(())
            yield runner.run([np.empty(0) for _ in runner.graph.inputs])[0]

    def _prepare(self, x: Any, lengths: Any) -> tuple[Runner, list[Any]]:
        given = {lengths_name(name): value for name, value in named_lengths(lengths, self._takes_lengths()).items()}
        runner = self._runner(self._padded(given))
        names = [name for name in runner.graph.inputs if name not in given]
        if names == ["x", "lengths"] and not isinstance(x, Mapping):
            raise DataError("this model needs each event's lengths beside x")
        named = dict(zip(names, by_name("x", x, names), strict=True))
        return runner, by_name("x", named | given, runner.graph.inputs)


def _plain(given: Any) -> bool:
    return type(given) is np.ndarray and given.dtype.kind in "biuf"
