"""Building a network: layers, their options, initialisers, weights and named inputs."""

import numpy as np
import pytest

import tmva_dnn as td

IMAGE, SEQUENCE = (2, 7, 6), (5, 3)


def outputs(layer, shape, **options):
    """A layer's results with weights that are all different from 0."""
    net, random = td.Network([layer], shape, "regression", **options), np.random.default_rng(0)
    net.set_weights({name: w + random.uniform(0.1, 0.5, w.shape) for name, w in net.get_weights().items()})
    return net.predict(np.random.default_rng(1).normal(size=(4, *shape)))


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (td.Dense(4), SEQUENCE, (5, 4)),
        (td.Flatten(), IMAGE, (84,)),
        (td.Reshape((-1, 4, 3)), IMAGE, (7, 4, 3)),
        (td.Conv2D(3, (2, 3), 2), IMAGE, (3, 3, 2)),
        (td.Conv2D(3, 2, 2, "same"), IMAGE, (3, 4, 3)),
        (td.Conv2D(3, 3, padding=((0, 2), 1), dilation=(1, 2)), IMAGE, (3, 7, 4)),
        (td.Conv1D(2, 2, padding=(1, 0)), SEQUENCE, (2, 3)),
        (td.MaxPool2D(2), IMAGE, (2, 3, 3)),
        (td.AveragePool2D(2, ceil_mode=True), IMAGE, (2, 4, 3)),
        (td.MaxPool1D(2, 1), SEQUENCE, (5, 2)),
        (td.GlobalPool(), IMAGE, (2,)),
        (td.LSTM(4, 2, "bidirectional"), SEQUENCE, (8,)),
        (td.GRU(4, direction="bidirectional_sum", return_sequences=True), SEQUENCE, (5, 4)),
        (td.SequencePool("mean"), SEQUENCE, (3,)),
    ],
)
def test_output_shapes(layer, shape, expected):
    assert outputs(layer, shape).shape == (4, *expected)


_OPTIONS = [
    (td.Dense, (4,), (3,), {"activation": "tanh", "bias": False, "initializer": "gauss"}),
    (td.Activation, ("selu",), (3,), {"alpha": 0.5, "beta": 0.5}),
    (td.BatchNorm, (), SEQUENCE, {"axis": 1, "epsilon": 0.5}),
    (td.Conv2D, (4, 2), IMAGE, {"stride": 2, "padding": 1, "dilation": 2, "activation": "tanh", "groups": 2}),
    (td.Conv1D, (4, 2), SEQUENCE, {"bias": False, "initializer": "identity"}),
    (td.AveragePool2D, (3, 2, 1), IMAGE, {"count_padding": True, "ceil_mode": True}),
    (td.GlobalPool, (), IMAGE, {"kind": "max"}),
    (td.SequencePool, (), SEQUENCE, {"kind": "max"}),
    (td.RNN, (4,), SEQUENCE, {"activation": "relu", "activations": "logistic", "layers": 2, "direction": "reverse"}),
    (td.LSTM, (4,), SEQUENCE, {"peepholes": True, "coupled": True, "clip": 0.2, "initializer": "identity"}),
    (td.GRU, (4,), SEQUENCE, {"linear_before_reset": False, "activations": ("hard_sigmoid", "softsign")}),
]


@pytest.mark.parametrize(
    ("kind", "arguments", "shape", "name", "value"),
    [(*case[:3], *option) for case in _OPTIONS for option in case[3].items()],
)
def test_every_option_has_an_effect_and_no_nonsense_passes(kind, arguments, shape, name, value):
    plain, other = outputs(kind(*arguments), shape), outputs(kind(*arguments, **{name: value}), shape)
    assert plain.shape != other.shape or np.abs(plain - other).max() > 1e-3
    with pytest.raises(td.Error, match=name.replace("kind", "pool").removesuffix("s")):
        outputs(kind(*arguments, **{name: "no"}), shape)
    with pytest.raises(TypeError, match=f"{name}x"):
        kind(*arguments, **{f"{name}x": value})


@pytest.mark.parametrize(
    ("initializer", "deviation", "largest"),
    [
        ("glorot_uniform", (2 / 500) ** 0.5, (6 / 500) ** 0.5),
        ("glorot_normal", (2 / 500) ** 0.5, None),
        ("gauss", 0.1, None),
        ("uniform", 0.1 / 3**0.5, 0.1),
        ("xavier", 0.8796 * (6 / 500) ** 0.5, 2 * (6 / 500) ** 0.5),
        ("zero", 0, 0),
    ],
)
def test_initializers(initializer, deviation, largest):
    weight, bias = td.Network([td.Dense(300, initializer=initializer)], (200,)).get_weights().values()
    assert weight.std() == pytest.approx(deviation, rel=0.02)
    assert abs(weight.mean()) <= deviation / 50
    assert (
        np.abs(weight).max() > 3 * deviation
        if largest is None
        else np.abs(weight).max() == pytest.approx(largest, 0.01)
    )
    assert not bias.any()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(td.Dense(3, initializer="identity"), (3,)), (td.Conv2D(2, 3, 1, 1, initializer="identity"), IMAGE)],
)
def test_the_identity_passes_events_through(layer, shape):
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    np.testing.assert_allclose(td.Network([layer], shape, "regression").predict(x), x, atol=1e-6)


def test_first_weights_follow_the_seed_alone():
    def first(**options):
        return td.Network([td.Dense(3), td.Dense(3)], (3,), **options).get_weights()

    np.testing.assert_array_equal(
        first(seed=1)["dense_2.weight"], first(seed=1, architecture="numpy")["dense_2.weight"]
    )
    assert (first(seed=1)["dense_1.weight"] != first(seed=2)["dense_1.weight"]).all()
    assert (first()["dense_1.weight"] != first()["dense_2.weight"]).all()


@pytest.mark.parametrize(
    ("task", "function"),
    [
        ("binary", lambda z: 1 / (1 + np.exp(-z))),
        ("multiclass", lambda z: np.exp(z) / np.exp(z).sum(1, keepdims=True)),
        ("regression", lambda z: z),
    ],
)
def test_set_weights_and_the_output_function(task, function, architecture):
    net, x = td.Network([td.Dense(2, name="out")], (3,), task, architecture=architecture), np.eye(3)
    weight = np.arange(6.0).reshape(3, 2)
    net.predict(x)
    net.set_weights({"out.weight": weight, "out.bias": [1, -1]})
    expected = function(weight + np.array([1, -1]))
    weight[:] = net.get_weights()["out.weight"][:] = 0
    np.testing.assert_allclose(net.predict(x), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"dense_1.wieght": 0}, "did you mean 'dense_1.weight'"),
        ({"dense_1.weight": np.zeros((1, 3))}, r"shape \(3, 1\), not \(1, 3\)"),
        ({"dense_1.weight": np.full((3, 1), 1e300)}, "NaN or infinity"),
    ],
)
def test_bad_weights_change_nothing(weights, words):
    net = td.Network([td.Dense(1)], (3,))
    with pytest.raises(td.Error, match=words):
        net.set_weights({"dense_1.bias": [5]} | weights)
    assert not net.get_weights()["dense_1.bias"].any()


def test_the_summary_lists_layers_shapes_and_sizes():
    net = td.Network([td.Conv2D(3, 2, activation="relu"), td.Flatten(), td.Dense(1, name="score")], IMAGE)
    rows = [line.split() for line in net.summary().splitlines()]
    assert rows[2] == ["conv2d_1", "Conv2D", "relu", "(3,", "6,", "5)", "27"]
    assert rows[4] == ["score", "Dense", "(1,)", "91"]
    assert "118" in rows[5]


def test_branches_learn_from_both_inputs(architecture):
    random = np.random.default_rng(0)
    x = {"jet": random.normal(50, 10, (600, 2)), "tracks": random.normal(size=(600, 4, 1))}
    lengths = random.integers(0, 5, 600)
    x["tracks"][np.arange(4) >= lengths[:, None]] = np.nan
    y = np.nansum(x["tracks"], (1, 2)) + (x["jet"][:, 0] - 50) / 10 > 0
    join = td.Join({"tracks": [td.Dense(4), td.SequencePool("sum")], "jet": []})
    shapes = {"jet": (2,), "tracks": (4, 1)}
    net = td.Network([join, td.Dense(1)], shapes, transforms={"jet": [td.Standardize()]}, architecture=architecture)
    net.fit(x, y, lengths=lengths, epochs=15, optimizer=td.Adam(0.05), progress=False)
    scores = net.predict(x, {"tracks": lengths})
    assert np.mean((scores[:, 0] > 0.5) == y) > 0.95
    np.testing.assert_array_equal(net.run(x | {"tracks_lengths": lengths})["y"], scores)
    with pytest.raises(td.DataError, match="did you mean 'tracks'"):
        net.predict({"jet": x["jet"], "track": x["tracks"]})


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: td.Network([td.Conv2D(2, 3), td.MaxPool2D(6, name="pool")], IMAGE), "pool: a window of 6 is larger"),
        (lambda: td.Network([td.Dense(4), td.LSTM(2)], (3,)), r"lstm_1: it needs events of shape \(steps, features\)"),
        (lambda: td.Network([td.Conv2D(3, 2, groups=2)], IMAGE), "conv2d_1: .*groups"),
        (lambda: td.Network([td.Reshape((5, -1))], IMAGE), "reshape_1"),
        (lambda: td.Network([td.BatchNorm(0)], (3,)), "batchnorm_1: axis=0"),
        (lambda: td.Network([td.Dense(1, name="a"), td.Dense(1, name="a")], (3,)), "two layers are named 'a'"),
        (lambda: td.Network([td.Dense(1)], (3,), "multiclass"), "at least two"),
        (lambda: td.Network([td.Dense(1)], (3,), "binry"), "did you mean 'binary'"),
        (lambda: td.Network([td.Dense(1)], (3,), loss="squared_eror"), "did you mean 'squared_error'"),
        (lambda: td.Network([td.Dense(1)], (3,), "regression", loss="binary_cross_entropy"), "regression"),
        (lambda: td.Network([td.Dense(1)], (3,), dtype=np.float16), "float16"),
        (lambda: td.Network([td.Dense(1)], (3,), dtype=3), "dtype"),
        (lambda: td.Network([td.Dense(1)], (3,), thread=1), "did you mean 'threads'"),
        (lambda: td.Network([td.Dense(1)], (None, 3)), "input_shape"),
        (lambda: td.Network([td.Dense(1)], {}), "input_shape"),
        (lambda: td.Network([td.Flatten], (3,)), "list such as"),
        (lambda: td.Network([td.Dense(1)], {"a": 2, "b": 2}), "Join"),
        (lambda: td.Network([td.Join({"a": [], "b": []})], {"a": 2, "b": (2, 2)}), "the branch 'b' ends in"),
        (lambda: td.Dense(0), "units"),
        (lambda: td.Dense(2, name=3), "name"),
        (lambda: td.Dense(2, "rleu"), "did you mean .*'relu'"),
        (lambda: td.Dense(2, "softmax"), "task='multiclass'"),
        (lambda: td.Dropout(1), "rate"),
        (lambda: td.Conv2D(2, 3, padding="sam"), "did you mean 'same'"),
        (lambda: td.LSTM(2, return_sequences="False"), "return_sequences must be True or False"),
        (lambda: td.RNN(2, activation="relu", activations="tanh"), "not both"),
    ],
)
def test_mistakes_are_named(build, words):
    with pytest.raises(td.Error, match=words):
        build()


def test_a_last_sigmoid_before_the_output_function_is_pointed_out():
    with pytest.warns(UserWarning, match="sigmoid twice"):
        td.Network([td.Dense(1, "sigmoid")], (3,))


def test_a_sequence_layer_steps_along_the_length_of_a_convolution():
    x, conv, cell = np.random.default_rng(0).normal(size=(4, 2, 9)), td.Conv1D(3, 2), td.GRU(5)
    images = td.Network([conv], (2, 9), "regression").predict(x)
    expected = td.Network([cell], (8, 3), "regression").predict(images.transpose(0, 2, 1))
    np.testing.assert_allclose(td.Network([conv, cell], (2, 9), "regression").predict(x), expected, atol=1e-6)


def test_pooling_behind_a_sequence_layer_runs_over_its_steps():
    x, cell = np.random.default_rng(0).normal(size=(4, *SEQUENCE)), td.GRU(7, return_sequences=True)
    steps = td.Network([cell], SEQUENCE, "regression").predict(x)
    pooled = td.Network([cell, td.GlobalPool()], SEQUENCE, "regression").predict(x)
    np.testing.assert_allclose(pooled, steps.mean(1), atol=1e-6)


@pytest.mark.parametrize("layers", [[td.Conv1D(2, 2)], [td.GRU(2, return_sequences=True), td.MaxPool1D(2)]])
def test_image_layers_refuse_lengths(layers):
    net = td.Network([*layers, td.Flatten(), td.Dense(1)], SEQUENCE)
    with pytest.raises(td.ShapeError, match="1d_1: it cannot honour lengths"):
        net.fit(np.ones((9, *SEQUENCE)), np.arange(9) % 2, lengths=np.arange(9) % 5, progress=False)


def test_which_inputs_of_an_export_get_lengths():
    branches = {"tracks": [td.GRU(2)], "pulse": [td.Conv1D(2, 2), td.Flatten()]}
    net = td.Network([td.Join(branches), td.Dense(1)], dict.fromkeys(branches, SEQUENCE))
    for lengths in (True, "tracks", ["tracks"]):
        assert net.graph(lengths).inputs == ["tracks", "pulse", "tracks_lengths"]
    for lengths in (5, np.arange(3)):
        with pytest.raises(td.OptionError, match="lengths must be True, False or names"):
            net.graph(lengths)
    with pytest.raises(td.OptionError, match="lengths cannot change the inputs"):
        td.Model(net.graph(True)).graph(False)


def test_an_input_may_be_named_lengths():
    net = td.Network([td.Join({"x": [td.GRU(2)], "lengths": []})], {"x": SEQUENCE, "lengths": (1,)}, "regression")
    assert net.run({"x": np.ones((1, *SEQUENCE)), "lengths": [[0.5]]})["y"][0, 2] == 0.5


def test_a_second_call_with_lengths_is_checked_like_the_first():
    net, x, lengths = td.Network([td.GRU(1)], SEQUENCE), np.ones((2, *SEQUENCE)), np.array([1, 2])
    net.predict(x, lengths)
    for arguments in ((x * 1j, lengths), (x, lengths.astype(str))):
        with pytest.raises(td.DataError, match="must hold real numbers"):
            net.predict(*arguments)


def test_a_booking_string_with_a_last_sigmoid_warns():
    with pytest.warns(UserWarning, match="sigmoid twice"):
        td.Network.from_tmva_options("Layout=DENSE|4|TANH,DENSE|1|SIGMOID", (3,))
