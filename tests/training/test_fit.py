"""`fit`: its arguments, its history, and what it leaves when something goes wrong."""

import signal

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.training.feed import Cursor, Part
from tmva_dnn.training.sample import Sample

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(101, 3))
Y, NOISE, W = X[:, 0] > X[:, 1], RANDOM.integers(0, 2, 101), RANDOM.uniform(-0.5, 2, 101)


def network(*hidden, outputs=1, **options):
    return td.Network([*(hidden or [td.Dense(8, "tanh")]), td.Dense(outputs)], (3,), **options)


def fit(net, x=X, y=Y, **arguments):
    return net.fit(x, y, **{"epochs": 2, "batch_size": 16, "progress": False} | arguments)


def flat(net):
    return np.concatenate([weight.ravel() for weight in net.get_weights().values()])


def after(*hidden, **arguments):
    fit(net := network(*hidden), **arguments)
    return flat(net)


def test_losses_are_weighted_means_over_every_event(architecture):
    net = network(architecture=architecture)
    p = net.predict(X)[:, 0].astype(float)
    each = -np.log(np.where(Y, p, 1 - p))
    history = fit(net, sample_weight=W, optimizer=td.SGD(0), validation=(X[:30], Y[:30], 7 * W[:30]))
    assert history.loss == pytest.approx([W @ each / np.abs(W).sum()] * 2, 1e-5)
    assert history.validation_loss == pytest.approx([W[:30] @ each[:30] / np.abs(W[:30]).sum()] * 2, 1e-5)
    assert (net.steps_taken, len(history), history.architecture) == (14, 2, architecture)


def test_the_scale_of_the_weights_does_not_matter():
    np.testing.assert_allclose(after(sample_weight=W * 1e-60), after(sample_weight=W), atol=1e-6)


@pytest.mark.parametrize(("validation", "held"), [(0.2, 20), (31, 31), (None, 0), (0, 0), (0.001, 1)])
def test_held_out_events_are_not_trained_on(validation, held):
    """Each event has a weight of its own, which moves only if the event is used."""
    net = td.Network([td.Dense(1, bias=False, initializer="zero")], (101,))
    history = fit(net, np.eye(101), validation=validation, patience=None)
    assert (flat(net) == 0).sum() == held
    assert len(history.validation_loss) == (2 if held else 0)


def test_early_stopping_restores_the_best_weights():
    seen, net = [], network(td.Dense(32, "tanh"))
    settings = {"y": NOISE, "epochs": 60, "optimizer": td.Adam(0.05), "validation": 0.4}
    history = fit(net, patience=3, callbacks=[lambda epoch: seen.append(flat(epoch.network))], **settings)
    assert history.stopped_early
    assert history.best_epoch == np.argmin(history.validation_loss) == len(history) - 4
    np.testing.assert_array_equal(flat(net), seen[history.best_epoch])
    np.testing.assert_array_equal(
        after(td.Dense(32, "tanh"), patience=None, **settings | {"epochs": len(seen)}), seen[-1]
    )


def test_a_callback_sees_each_epoch_and_stops_the_fit_with_true():
    epochs = []
    history = fit(network(), epochs=9, callbacks=[epochs.append, lambda epoch: "text", lambda epoch: epoch.index == 2])
    assert [(e.index, e.loss, e.validation_loss) for e in epochs] == list(
        zip(range(3), history.loss, history.validation_loss, strict=True)
    )
    assert history.stopped_early


def test_a_second_fit_goes_on_from_the_first():
    net, settings = network(td.Dense(8), td.Dropout(0.3)), {"optimizer": td.SGD(0.1), "validation": None}
    for _ in range(2):
        fit(net, **settings)
    np.testing.assert_array_equal(flat(net), after(td.Dense(8), td.Dropout(0.3), epochs=4, **settings))


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (td.StepDecay(2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (td.ExponentialDecay(0.5), [1, 0.5, 0.25, 0.125, 0.0625]),
        (td.CosineDecay(3, warmup=1, final=0.2), [0, 1, 0.6, 0.2, 0.2]),
        (lambda epochs: 1 / (1 + epochs), [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]),
        (lambda epochs: 1 if epochs < 2 else 0.5, [1, 1, 0.5, 0.5, 0.5]),
    ],
)
def test_schedules(schedule, factors):
    history = fit(network(), epochs=5, optimizer=td.Adam(0.01, schedule=schedule))
    assert history.learning_rate == pytest.approx(0.01 * np.array(factors))


_SHARED = {"learning_rate": 0.3, "l1": 0.1, "l2": 0.1, "weight_decay": 1, "clip_norm": 1e-3, "clip_value": 1e-3}
_OWN = {
    td.SGD: {"momentum": 0.5, "schedule": td.ExponentialDecay(0.1), **_SHARED},
    td.Adam: {"beta1": 0.5, "beta2": 0.5, "epsilon": 0.1},
    td.Adagrad: {"epsilon": 0.1},
    td.RMSProp: {"rho": 0.5, "momentum": 0.5, "epsilon": 0.1},
    td.Adadelta: {"rho": 0.5, "epsilon": 0.1},
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in _OWN for name in _OWN[kind]])
def test_every_option_of_an_optimizer_has_an_effect_and_a_range(kind, name):
    assert np.abs(after(optimizer=kind(**{name: _OWN[kind][name]})) - after(optimizer=kind())).max() > 1e-4
    with pytest.raises(td.OptionError, match=name):
        kind(**{name: -1})


@pytest.mark.parametrize(
    "argument", [{"shuffle": False}, {"batch_size": 17}, {"epochs": 3}, {"sample_weight": W}, {"validation": 0.5}]
)
def test_every_argument_has_an_effect(argument):
    assert np.abs(after(**argument) - after()).max() > 1e-4


def test_dropout_and_batch_momentum_act_in_training():
    assert np.abs(after(td.Dropout(0.5)) - after(td.Dropout(0))).max() > 1e-4
    fit(net := network(td.BatchNorm(momentum=1)), X + 5, batch_size=1000, validation=None)
    np.testing.assert_allclose(net.get_weights()["batchnorm_1.mean"], X.mean(0) + 5, rtol=1e-5)


def test_the_progress_bar(capsys):
    fit(network())
    assert capsys.readouterr() == ("", "")
    fit(network(), progress=True)
    assert "12/12" in (shown := capsys.readouterr().err)
    assert "epoch 2, loss" in shown


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.tolist(),
        lambda x: x.astype(np.int16),
        lambda x: x.astype(">f8"),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 0)[::2],
        lambda x: np.broadcast_to(x, x.shape),
    ],
    ids=["list", "integer", "big-endian", "Fortran", "strided", "read-only"],
)
def test_any_form_of_array_gives_the_same_fit(form):
    columns = {"x": np.round(3 * X), "y": 1.0 * Y, "sample_weight": np.round(W)}
    np.testing.assert_array_equal(after(**{name: form(array) for name, array in columns.items()}), after(**columns))


def test_class_numbers_and_one_hot_rows_agree():
    classes, nets = X.argmax(1), [network(outputs=3, task="multiclass") for _ in range(2)]
    for net, y in zip(nets, (classes, np.eye(3)[classes]), strict=True):
        fit(net, y=y, epochs=20, optimizer=td.Adam(0.05))
    np.testing.assert_array_equal(*map(flat, nets))
    assert np.mean(nets[0].predict(X).argmax(1) == classes) > 0.9
    with pytest.raises(td.DataError, match="class numbers from 0 to 2, but row 0 has 3"):
        fit(nets[0], y=np.full(101, 3))


def spoilt(array, place, value):
    array = array.astype(float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"x": spoilt(X, (40, 2), np.nan)}, "row 40, column 2 has nan"),
        ({"x": spoilt(X, (7, 0), 1e300)}, "finite in float32, but row 7, column 0"),
        ({"x": X[:, :2]}, r"shape \(events=101, 3\), not \(101, 2\)"),
        ({"x": X[:0], "y": Y[:0]}, "no events"),
        ({"x": X[:1], "y": Y[:1]}, "leaves none to train on"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"y": None}, "y is missing"),
        ({"y": Y[:50]}, "y must have the shape"),
        ({"y": spoilt(Y, 9, -1)}, "0 for background and 1 for signal, but row 9"),
        ({"sample_weight": spoilt(W, 3, np.inf)}, "sample_weight must be finite.*row 3"),
        ({"sample_weight": 0 * W}, "weight"),
        ({"lengths": NOISE}, "lengths must be left out"),
        ({"validation": (spoilt(X, (5, 1), np.nan), Y)}, "validation: .*row 5, column 1"),
        ({"validation": (X, Y, 0 * W)}, "zero for all"),
        ({"validation": 1.5}, "validation must be"),
        ({"validation": X}, "validation must be"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 1.5}, "batch_size"),
        ({"patience": -1}, "patience"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"optimizer": "adam"}, r"such as Adam\(1e-3\)"),
        ({"optimizer": td.Adam(schedule=lambda epochs: -epochs)}, "schedule"),
        ({"callbacks": print}, "list of functions"),
        ({"comm": "world"}, "comm|mpi"),
        ({"memory": "1GB"}, "Dataset"),
        ({"checkpoint_seconds": 5}, "goes with checkpoint"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, words):
    net = network(transforms=[td.Standardize()])
    with pytest.raises(td.Error, match=words):
        fit(net, **arguments)
    fit(net, X + 1)
    fit(fresh := network(transforms=[td.Standardize()]), X + 1)
    np.testing.assert_array_equal(net.predict(X), fresh.predict(X))


@pytest.mark.filterwarnings("error")
def test_divergence_names_the_layer_and_leaves_the_weights(architecture):
    net = network(td.Dense(8), td.Activation("exp", name="steep"), task="regression", architecture=architecture)
    before = flat(net)
    with pytest.raises(td.DivergenceError, match=r"epoch 1: the loss .*layer (steep|dense_1)\."):
        fit(net, 100 * X, optimizer=td.SGD(10))
    np.testing.assert_array_equal(flat(net), before)
    with pytest.raises(td.DivergenceError, match=r"validation loss .*layer steep\."):
        fit(net, validation=(1e4 * X, Y))
    assert np.isfinite(fit(net).loss).all()


def test_ctrl_c_leaves_what_was_learnt(architecture):
    def interrupt(epochs):
        if epochs.min() >= 3:
            signal.raise_signal(signal.SIGINT)
        return 1

    net, whole = network(architecture=architecture), network(architecture=architecture)
    with pytest.raises(KeyboardInterrupt):
        fit(net, epochs=9, optimizer=td.Adam(schedule=interrupt))
    fit(whole, epochs=3)
    np.testing.assert_array_equal(flat(net), flat(whole))


@pytest.mark.parametrize("skip", [0, 4, 9])
def test_a_cursor_takes_any_amounts_across_parts(skip):
    class Stream:
        def parts(self, seed):
            for numbers in np.split(np.arange(30.0), [3, 3, 4, 20]):
                yield Part(Sample({"x": numbers[::-1]}, {}, numbers, numbers), np.arange(len(numbers))[::-1])

    cursor = Cursor(Stream(), None, skip)
    taken = [cursor.take(count) for count in (1, 7, 2, 20 - skip)]
    assert np.concatenate([part.sample.inputs["x"][part.rows] for part in taken]).tolist() == list(range(skip, 30))
    with pytest.raises(td.DataError, match="fewer events"):
        cursor.take(1)
