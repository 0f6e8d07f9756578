"""Arrays as callers have them."""

import numpy as np
import pytest

import tmva_dnn as td

from .datasets.files import small_network

X = np.random.default_rng(0).integers(0, 9, (40, 3)).astype(np.float32)
Y, WEIGHTS = (X[:, 0] > 4).astype(np.float32), X[:, 1] + 1


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "list": np.ndarray.tolist,
    "integer": lambda a: a.astype(np.uint8),
    "float64": lambda a: a.astype(np.float64),
    "float16": lambda a: a.astype(np.float16),
    "objects": lambda a: a.astype(object),
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f4"),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "read-only": read_only,
    "masked": np.ma.masked_invalid,
}


def results(architecture, form):
    net = small_network(3, transforms=[td.Standardize()], architecture=architecture, debug=False)
    net.fit(form(X), form(Y), form(WEIGHTS), epochs=2, progress=False)
    recurrent = td.Network([td.RNN(2), td.Dense(1)], (3, 1), architecture=architecture)
    net.predict(X)  # so that the next call meets the short way for plain arrays
    return net.predict(form(X)), net.run({"x": form(X)}), recurrent.predict(form(X[..., None]), form(X[:, 0] % 4))


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_gives_the_same_bits(architecture, form):
    np.testing.assert_equal(results(architecture, FORMS[form]), results(architecture, np.copy))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_later_calls_convert_and_flatten_as_the_first_does(dtype, shape):
    net = td.Network([td.Reshape((2, 3)), td.Activation("tanh")], (6,), "regression", dtype=dtype, debug=False)
    wide = np.random.default_rng(0).standard_normal((5, *shape))
    wide[0] *= 1e300
    for x in (wide, wide.astype(">f8"), np.asfortranarray(wide), wide[1:].astype(np.float32)[::-1], wide[:0]):
        first = net.to("auto").predict(x)
        np.testing.assert_allclose(first, np.tanh(x).reshape(-1, 2, 3), atol=1e-6)
        np.testing.assert_array_equal(net.predict(x), first)
    first = net.to("auto").predict(wide.tolist())
    np.testing.assert_array_equal([net.predict(wide), net.predict(wide.tolist())], [first, first])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[:, :2], r"must have the shape \(.*3\), not \(40, 2\)"),
        (X[0], r"for a single event pass x\[None\]"),
        ([[1, 2, 3], [4]], "rectangular"),
        (X.astype(str), "real numbers"),
        (X + 1j, "real numbers"),
        (np.ma.masked_equal(X, 3), "masked entries"),
        ({"X": X}, "did you mean 'x'"),
        (None, "shape"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_is_no_array_of_events_is_refused(x, message):
    net = small_network(3)
    net.predict(X)
    for call in (net.predict, lambda x: net.fit(x, Y)):
        with pytest.raises(td.Error, match=message):
            call(x)
