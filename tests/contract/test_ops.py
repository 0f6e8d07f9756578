"""Every op, forward, backward and at inference. Select with -k, as in `-k "lstm and avx2 and inference"`."""

import functools
import itertools

import numpy as np
import pytest

from tmva_dnn.graph import ops

from .cases import CASES, TRAINED
from .image_cases import CONVOLUTIONS, SLIDING, TILED
from .sketch import Run, Sketch, infer
from .targets import CPU_TARGETS, EXACT, REFERENCE, Variant, assert_close


@functools.cache
def expected_training(case):
    sketch = Sketch(case, "float64", training=True)
    return Run(sketch, REFERENCE.backend(EXACT), sketch.data + sketch.weights).results()


@functools.cache
def expected_inference(case):
    sketch = Sketch(case, "float64", packed=True)
    return infer(sketch, REFERENCE.backend(EXACT).engine(sketch.graph))


def check_training(case, sketch, run, context):
    results, everything = run.results(), expected_training(case)
    unwanted = {f"gradient of {name}" for name in run.schedule.types.keys() - run.schedule.gradients.keys()}
    packed = {f"gradient of {name}" for name in sketch.graph.arrays}
    expected = {name: values for name, values in everything.items() if name not in unwanted | packed}
    assert_close(results, expected, context, **case.close())


@pytest.mark.parametrize("case", TRAINED, ids=str)
def test_training(case, target):
    """Outputs, running statistics and all gradients, with as many events as the capacity and with fewer."""
    sketches = {dtype: Sketch(case, dtype, training=True) for dtype in ("float32", "float64")}
    for variant, spare in zip(target.variants, (0, 5, 1, 2 * case.events + 3, 2), strict=False):
        sketch = sketches[variant.dtype]
        wanted = sketch.data + sketch.weights
        run = Run(sketch, target.backend(variant), wanted, spare)
        assert list(run.schedule.gradients) == wanted
        if not variant.debug:
            run.soil()
        check_training(case, sketch, run, f"{variant}, capacity {run.capacity}")


@pytest.mark.parametrize("case", [case for case in TRAINED[::3] if Sketch(case, "float32").weights], ids=str)
def test_some_gradients(case, target):
    """A first layer needs no gradient of its data, and a frozen one none of its weights."""
    variant = target.variants[1]
    plain, frozen = (Sketch(case, variant.dtype, training=True, packed=packed) for packed in (False, True))
    for sketch, wanted in ((plain, plain.weights), (plain, plain.weights[-1:]), (frozen, frozen.data)):
        check_training(case, sketch, Run(sketch, target.backend(variant), wanted, 1), f"only {wanted}")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_inference(case, target):
    """With constant weights, for the whole batch and for its last event; then with weights as inputs."""
    expected = expected_inference(case)
    sketches = {dtype: Sketch(case, dtype, packed=True) for dtype in ("float32", "float64")}
    for variant in target.variants:
        sketch = sketches[variant.dtype]
        engine = target.backend(variant).engine(sketch.graph)
        results = infer(sketch, engine)
        assert_close(results, expected, variant, **case.close())
        if sketch.graph.eventwise and case.keeps_nan and not variant.debug:
            check_nan_stays_in_its_event(sketch, engine, results)
        if sketch.graph.eventwise:
            last = infer(sketch, engine, {name: values[-1:] for name, values in sketch.values.items()})
            assert_close(last, {name: y[-1:] for name, y in expected.items()}, f"{variant}, 1 event", **case.close())
    sketch = Sketch(case, "float32")
    results = Run(sketch, target.backend(target.variants[1]), spare=2).results()
    assert_close(results, expected, "weights as inputs", **case.close())


def check_nan_stays_in_its_event(sketch, engine, clean):
    spoilt = min(2, sketch.events - 1)
    values = {name: array.copy() for name, array in sketch.values.items()}
    values[sketch.graph.inputs[0]][spoilt] = np.nan
    results = infer(sketch, engine, values)
    for name, y in results.items():
        np.testing.assert_array_equal(np.delete(y, spoilt, 0), np.delete(clean[name], spoilt, 0))
    has_steps = "lengths" not in values or values["lengths"][spoilt] > 0
    assert np.isnan(results["output 0"][spoilt]).any() or not has_steps


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize(
    ("case", "algorithm"),
    [
        *itertools.product(CONVOLUTIONS, ["im2col", "padded", "implicit"]),
        *itertools.product(TILED, ["winograd"]),
        *itertools.product(SLIDING, ["amx"]),
    ],
    ids=str,
)
def test_algorithms(case, algorithm, target):
    if algorithm == "amx" != target.instruction_set:
        pytest.skip("it needs the matrix unit")
    options = dict.fromkeys(("conv_forward", "conv_backward_data", "conv_backward_filter"), algorithm)
    backend = target.backend(Variant(threads=2), **options)
    sketch = Sketch(case, "float32", training=True)
    check_training(case, sketch, Run(sketch, backend, sketch.data + sketch.weights, 1), algorithm)
    sketch = Sketch(case, "float32", packed=True)
    assert_close(infer(sketch, backend.engine(sketch.graph)), expected_inference(case), algorithm)


def test_the_cases_have_distinct_names_and_cover_the_layers():
    assert len({case.name for case in CASES}) == len(CASES)
    covered = {type(node.op).__name__ for case in TRAINED for node in Sketch(case, "float32").graph.nodes}
    trainable = {
        name
        for name, kind in vars(ops).items()
        if isinstance(kind, type) and issubclass(kind, ops.Op) and kind.backward is not ops.Op.backward
    }
    assert trainable <= covered
