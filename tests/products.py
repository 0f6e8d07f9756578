"""Numbers of all magnitudes, with which the other ways to multiply are held to the plain kernel's error."""

from dataclasses import replace

import numpy as np
import pytest

from tmva_dnn import primitives

from .conftest import need


def drawn(problem, change=lambda name, values: values):
    random = np.random.default_rng(0)
    shapes = problem.inputs | {"dy": problem.outputs["y"]}
    return {name: change(name, random.standard_normal(shape)).astype(np.float32) for name, shape in shapes.items()}


def passes(problem, values, instruction_set, **options):
    """The outputs and the gradients. Without an instruction set, in float64."""
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        if instruction_set:
            patch.setenv("TMVA_DNN_ISA", instruction_set)
            layer = problem.on(need("cpu"), training=True, threads=2, **options)
        else:
            layer = replace(problem, dtype="float64").on("numpy", training=True)
        steps = str(layer.explain()).split("\n", 1)[1].lower()
        assert ("amx" in steps, "paired" in steps) == (instruction_set == "amx", instruction_set == "avx512_zen")
        result = layer.forward(*(values[name] for name in problem.inputs))
        return {"y": result["y"].copy(), **layer.backward(result, values["dy"])}


def error(found, exact):
    """For each event or row of the weights, relative to its largest element."""
    rows = [np.float64(array).reshape(len(array) if array.ndim > 1 else 1, -1) for array in (found, exact)]
    scale = np.abs(rows[1]).max(1, keepdims=True)
    return np.sqrt(np.mean(((rows[0] - rows[1]) / np.where(scale, scale, 1)) ** 2))


def scaled(**factors):
    return lambda name, values: values * factors.get(name, 1)


def away_from_zero(**factors):
    return lambda name, values: (values + np.sign(values)) * factors.get(name, 1)


def events_of_all_sizes(name, values):
    factors = 10.0 ** np.linspace(-30, 30, len(values))
    return (values.T * factors).T if name == "x" else values * (name != "bias")


MAGNITUDES = {
    "normal": scaled(),
    "positive": lambda name, values: np.abs(values),
    "tiny_data": away_from_zero(x=2e-38, weight=1e15, dy=1e10, bias=0),
    "tiny_weights": away_from_zero(x=1e10, weight=2e-38, dy=1e10, bias=0),
    "tiny_products": scaled(x=1e-17, weight=1e-16, dy=1e-17, bias=0),
    "huge_data": scaled(x=5e37, weight=1e-20, dy=1e-10),
    "huge_products": scaled(x=1e18, weight=1e17, dy=1e17),
    "mixed": events_of_all_sizes,
}


def recurrent_errors(instruction_set, cell, shape, units, layers, lengths):
    """The error of each result, and the plain kernel's. A single GRU resets after its product, and a stack before."""
    options = {"linear_before_reset": layers == 1} if cell == "gru" else {}
    problem = primitives.Recurrent(shape, cell, units, layers, lengths=True, **options)
    values = drawn(problem, lambda name, values: values * (units**-0.5 if "weight" in name else 1))
    values["lengths"] = np.resize(lengths, shape[0])
    exact, plain, found = (passes(problem, values, name) for name in (None, "avx512", instruction_set))
    return {name: (error(found[name], exact[name]), error(plain[name], exact[name])) for name in found}
