"""Compiles many models into one program, and runs calls of them."""

import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tmva_dnn.backends.cpu.instruction_sets import usable
from tmva_dnn.graph import Size

STRICT = ("-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror")
_WIDTHS = {"avx512": ("-march=skylake-avx512",), "avx2": ("-mavx2", "-mfma")}
DRIVER = Path(__file__).with_name("driver.hpp")


def vector_flags(name):
    """The flags for an instruction set, or none if this processor lacks it."""
    return _WIDTHS.get(name, ()) if platform.machine() == "x86_64" and name in usable() else ()


def compiled(folder, compiler, *flags, **sources):
    """Build a program from sources, given by name. Any warning is an error."""
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    for name, text in sources.items():
        (folder / f"{name}.cpp").write_text(text)
    command = [compiler, *STRICT, *flags, "-o", "program", *(f"{name}.cpp" for name in sources)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr, result.stderr[:4000]
    return folder / "program"


def output_of(program, *arguments):
    done = subprocess.run([program, *arguments], cwd=program.parent, capture_output=True)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()[:4000]
    return done.stdout


def fixed_events(arrays):
    """What a model of fixed shapes takes as `events`: the first axis if its inputs and outputs share that, else 1."""
    leading = {array.shape[:1] for array in arrays}
    return (*leading.pop(), 1)[0] or 1 if len(leading) == 1 else 1


class Call(NamedTuple):
    """`like` are arrays with the outputs' shapes and types. `sizes` stand between the inputs and the outputs."""

    namespace: str
    inputs: list
    sizes: list
    like: list


class Result(NamedTuple):
    """`trouble` is the text of an exception, "allocated", or empty."""

    outputs: list
    trouble: str

    def clean(self):
        assert not self.trouble
        return self.outputs


class Batch:
    """Headers and calls for one program."""

    def __init__(self, folder):
        self.folder, self.headers, self.calls = folder, [], {}

    def export(self, write, **options):
        """Have `write(path, **options)` add a header, and return its namespace."""
        name = f"model{len(self.headers)}"
        write(self.folder / f"{name}.hpp", **options)
        self.headers.append(f"{name}.hpp")
        return name

    def call(self, key, namespace, inputs, sizes, like):
        self.calls[key] = Call(namespace, [np.asarray(x, order="C") for x in inputs], list(sizes), list(like))

    def call_model(self, key, namespace, model, inputs, like):
        """A call with the open sizes that the arrays' shapes imply. `inputs` are by name."""
        graph = model.graph()
        arrays = [*(np.asarray(inputs[name], graph.types[name].dtype) for name in graph.inputs), *like]
        sizes = {"events": fixed_events(arrays)}
        for name, array in zip(graph.inputs + graph.outputs, arrays, strict=True):
            for size, given in zip(graph.types[name].shape, array.shape, strict=True):
                if isinstance(size, Size) and {str(size)} == size.names:
                    sizes[str(size)] = given
        self.call(key, namespace, arrays[: len(graph.inputs)], sizes.values(), like)

    def run(self, compiler, *flags, runner=()):
        """The Result of each call, by its key."""
        program = compiled(self.folder, compiler, *flags, main=self._source())
        data = b"".join(x.tobytes() for call in self.calls.values() for x in call.inputs)
        done = subprocess.run([*runner, program], input=data, capture_output=True, cwd=self.folder)
        assert done.returncode == 0, done.stderr.decode()[:4000]
        troubles = dict(line.split(" ", 1) for line in done.stderr.decode().splitlines())
        results, offset = {}, 0
        for number, (key, call) in enumerate(self.calls.items()):
            outputs = []
            for like in reversed(call.like):
                outputs.insert(0, np.frombuffer(done.stdout, like.dtype, like.size, offset).reshape(like.shape))
                offset += like.nbytes
            results[key] = Result(outputs, troubles.pop(str(number), ""))
        assert (offset, troubles) == (len(done.stdout), {})
        return results

    def _source(self):
        lines = [f'#include "{name}"' for name in (*self.headers, DRIVER)]
        for number, call in enumerate(self.calls.values()):
            arrays = [(f"x{i}", x, "false") for i, x in enumerate(call.inputs)]
            arrays += [(f"y{i}", y, "true") for i, y in enumerate(call.like)]
            names = [name for name, _, _ in arrays]
            names[len(call.inputs) : len(call.inputs)] = (f"std::size_t({size})" for size in call.sizes)
            lines += [
                f"static void call{number}() {{",
                *(f"    driver::Array {name}({a.nbytes}, {a.itemsize}, {output});" for name, a, output in arrays),
                f"    {call.namespace}::Session session;",
                "    driver::allocations = 0;",
                f"    session.infer({', '.join(names)});",
                "}",
            ]
        calls = (f"    driver::watch({number}, call{number});" for number in range(len(self.calls)))
        return "\n".join([*lines, "int main() {", *calls, "}", ""])
