"""`Network.from_tmva_options`."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.training.strategy import Phase

from . import tutorials
from .files import NAMES, agrees, booking, reference

pytestmark = pytest.mark.filterwarnings("error:in the TMVA options")
book = td.Network.from_tmva_options
X = np.random.default_rng(0).normal(size=(200, 4))
Y = X[:, 0] + X[:, 1] > 0


@pytest.mark.filterwarnings("ignore:.*sigmoid twice")
@pytest.mark.parametrize("name", NAMES)
def test_a_files_options_build_the_network_that_tmva_built(shared, name):
    path, x, expected = reference(shared, name)
    loaded = td.load(path)
    names = [variable.name for variable in loaded.labels.variables]
    net = book(booking(path), task=loaded.task, outputs=expected.shape[1], variables=names)
    assert [(type(t), t.columns) for t in net.blueprint.every_transform] == [
        (type(t), t.columns) for t in loaded.blueprint.every_transform
    ]
    fitted = {"transforms": loaded.blueprint.transforms, "target_transforms": loaded.blueprint.target_transforms}
    twin = td.Network(net.layers, x.shape[1:], net.task, **fitted)
    assert twin.get_weights().keys() == loaded.get_weights().keys()
    twin.set_weights(loaded.get_weights())
    agrees(twin.predict(x), expected)


def test_the_higgs_tutorial_reaches_tmvas_auc(shared):
    events, net = tutorials.higgs_events(shared), book(tutorials.HIGGS)
    assert net.strategy.phases == (Phase(30, 128, td.Adam(1e-3, epsilon=1e-7), 11),)
    net.fit(events["x"], events["y"], progress=False)
    scores = net.predict(events["test_x"])
    assert pytest.importorskip("sklearn.metrics").roc_auc_score(events["test_y"], scores) > 0.755


@pytest.mark.parametrize(
    ("options", "shape", "weights"),
    [
        (tutorials.CNN, (1, 16, 16), 100 + 40 + 910 + 225_100 + 101),
        (tutorials.RNN, (10, 30), 4 * 410 + 6464 + 65),
        (tutorials.RNN.replace("LSTM", "GRU"), (10, 30), 3 * 410 + 6464 + 65),
        (tutorials.RNN.replace("LSTM", "RNN"), (10, 30), 410 + 6464 + 65),
    ],
    ids=["CNN", "LSTM", "GRU", "RNN"],
)
def test_tutorials_take_flat_and_shaped_events(options, shape, weights):
    x = np.random.default_rng(0).normal(size=(20, *shape))
    flat, scores = x.reshape(20, -1), []
    for input_shape, events in ((None, flat), (None, x), (flat.shape[1:], flat), (shape, x)):
        net = book(options, input_shape)
        net.fit(events, Y[:20], epochs=1, validation=(events, Y[:20]), progress=False)
        scores.append(net.predict(events))
        assert sum(w.size for w in net.get_weights().values()) == weights
        agrees(scores[-1], scores[0])


def test_the_lost_comma_of_the_rnn_tutorial_is_pointed_out():
    with pytest.warns(UserWarning, match="comma is missing before DropConfig"):
        net = book(tutorials.RNN_DENSE)
    assert net.strategy.phases[0].epochs == 20
    assert [layer.units for layer in net.layers] == [64, 64, 64, 1]


@pytest.mark.parametrize("spelling", [str.lower, str.upper, lambda text: text.replace(":", " :\n ").replace(",", ", ")])
@pytest.mark.parametrize("options", [tutorials.HIGGS, tutorials.CNN, tutorials.RNN], ids=["Higgs", "CNN", "RNN"])
def test_letter_case_and_spaces_do_not_matter(options, spelling):
    one, other = book(options), book(spelling(options))
    assert (repr(one.blueprint), one.strategy) == (repr(other.blueprint), other.strategy)


@pytest.mark.parametrize(
    ("formula", "width"),
    [("N", 4), ("n+1", 5), ("(N+100)*2", 208), ("N/3", 1), ("N^2", 16), ("sqrt(N)*3", 6), ("0", 1)],
)
def test_width_formulas(formula, width):
    assert book(f"Layout=RELU|{formula},LINEAR", (4,)).layers[0].units == width


def test_defaults_are_tmvas():
    net = book("", (4,))
    assert [(layer.units, layer.activation.kind) for layer in net.layers] == [(208, "softsign"), (1, "identity")]
    assert net.strategy.phases == (Phase(2000, 30, td.Adam(1e-3, epsilon=1e-7), 101),)
    assert book("TrainingStrategy=Optimizer=SGD", (4,)).strategy.phases == (Phase(2000, 30, td.SGD(1e-5, 0.3), 101, 7),)
    assert book("Layout=DENSE|1", (4,)).layers[0].activation.kind == "tanh"


@pytest.mark.parametrize(
    ("keys", "optimizer"),
    [
        ("Optimizer=SGD,Momentum=0.5,Regularization=L2,WeightDecay=0.1", td.SGD(1e-5, 0.5, l2=0.1)),
        (
            "ADAM_beta1=0.8,ADAM_beta2=0.9,ADAM_eps=0.1,Regularization=L1,WeightDecay=2",
            td.Adam(1e-5, 0.8, 0.9, 0.1, l1=2),
        ),
        ("Optimizer=ADAGRAD,ADAGRAD_eps=0.25,WeightDecay=1", td.Adagrad(1e-5, 0.5)),
        ("Optimizer=RMSPROP,RMSPROP_rho=0.5,RMSPROP_eps=0.25", td.RMSProp(1e-5, 0.5, 0.3, 0.5)),
        ("Optimizer=ADADELTA,LearningRate=1,ADADELTA_rho=0.5,ADADELTA_eps=0.25", td.Adadelta(1, 0.5, 0.25)),
    ],
)
def test_optimizers(keys, optimizer):
    assert book(f"TrainingStrategy={keys}", (4,)).strategy.phases[0].optimizer == optimizer


def test_fit_follows_the_phases(tmp_path):
    first, second = "LearningRate=0.01,BatchSize=20,MaxEpochs=3", "LearningRate=0.002,BatchSize=50,MaxEpochs=2"
    net = book(f"Layout=TANH|8,LINEAR:ValidationSize=100:TrainingStrategy={first}|{second},Optimizer=SGD", (4,))
    net.save(tmp_path / "net.npz")
    for network in (net, td.load(tmp_path / "net.npz")):
        assert network.fit(X, Y, progress=False).learning_rate == [0.01] * 3 + [0.002] * 2
        assert network.steps_taken == 3 * 5 + 2 * 2
    assert len(net.fit(X, Y, epochs=1, progress=False)) == 2


def test_a_phase_stops_once_convergence_steps_are_exceeded():
    net = book("TrainingStrategy=LearningRate=0,ConvergenceSteps=4,TestRepetitions=2", (4,))
    history = net.fit(X, Y, progress=False)
    assert (history.best_epoch, len(history), history.stopped_early) == (1, 8, True)


def test_each_phase_has_its_own_dropout():
    def losses(second):
        phases = f"LearningRate=0,MaxEpochs=1,DropConfig=0+0|LearningRate=0,MaxEpochs=1,DropConfig={second}"
        return book(f"Layout=TANH|8,LINEAR:TrainingStrategy={phases}", (4,)).fit(X, Y, progress=False).loss

    plain, dropped = losses("0"), losses("0+0.5")
    assert dropped[0] == pytest.approx(plain[0]) == pytest.approx(plain[1]) != dropped[1]


@pytest.mark.parametrize(
    "option",
    [
        *(f"WeightInitialization={name}" for name in ("XAVIERUNIFORM", "GAUSS", "UNIFORM", "IDENTITY", "ZERO")),
        *(f"VarTransform={name}" for name in ("N", "S", "D", "P", "U", "G", "N(x1)", "G_Signal")),
        *("RandomSeed=7", "ValidationSize=50%", "ErrorStrategy=SUMOFSQUARES"),
    ],
)
def test_every_option_has_an_effect(option):
    def scores(extra):
        net = book(f"Layout=TANH|8,LINEAR:TrainingStrategy=LearningRate=0.01,MaxEpochs=1:{extra}", (4,))
        net.fit(X, Y, progress=False)
        return net.predict(X)

    assert np.abs(scores(option) - scores("")).max() > 1e-4


def test_transforms_by_name_and_class():
    options = "VarTransform=N(sum,TMath::Abs(c))+D_Background,G(_V3_)"
    net = book(options, variables=["a", "sum := a+b", "TMath::Abs(c)", "d"])
    found = [(type(t), t.columns, t.fit_class) for t in net.blueprint.transforms["x"]]
    assert found == [(td.Normalize, (1, 2), None), (td.Decorrelate, None, 0), (td.Gaussianize, (3,), None)]


@pytest.mark.parametrize(("task", "y"), [("multiclass", np.arange(200) % 3), ("regression", X[:, :3])])
def test_the_first_fit_settles_the_number_of_outputs(task, y):
    net = book("Layout=TANH|8,LINEAR:VarTransform=N:TrainingStrategy=MaxEpochs=1", (4,), task)
    net.fit(X, y, progress=False)
    assert net.predict(X).shape == (200, 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("Layuot=LINEAR", "'Layuot'.*did you mean 'Layout'"),
        ("!HH", "'HH'.*did you mean 'H'"),
        ("Layout", "Layout needs a value"),
        ("Layout=DENSE|8|RELLU,LINEAR", "layer 1 .*'RELLU'.*did you mean 'RELU'"),
        ("Layout=DENS|8,LINEAR", "did you mean 'DENSE'"),
        ("Layout=CONVV|2|1|1|1|1|0|0", "did you mean 'CONV'"),
        ("Layout=DENSE|8|9", "one width"),
        ("Layout=DENSE|N-10", "'N-10' is no width"),
        ("Layout=DENSE|__import__('os')", "is no width"),
        ("Layout=DENSE|9^9^9^9", "is no width"),
        ("Layout=DENSE|100000,DENSE|100000", "limit"),
        ("Layout=DENSE|8", "ends in 8 values"),
        ("Layout=CONV|2|3|3", "write CONV.filters"),
        ("Layout=CONV|2|1|1|1|1|0|0|RELU,LINEAR", "needs an image"),
        ("InputLayout=1|2|2:Layout=CONV|2|3|3|1|1|0|0|RELU,LINEAR", "layer 1 .*larger than the input"),
        ("InputLayout=1|2|2:Layout=RESHAPE|FLTA,LINEAR", "did you mean 'FLAT'"),
        ("InputLayout=2|2:Layout=LSTM|3|2|2|1|0,LINEAR", "RememberState=1"),
        ("InputLayout=2|2:Layout=LSTM|3|4|1,LINEAR", "1 steps of 4 inputs"),
        ("InputLayout=1|1|5", "does not fit"),
        ("BatchLayout=1|64|4", r"BatchSize=30.*1\|30\|4"),
        ("ErrorStrategy=CROSSENTROPHY", "did you mean 'CROSSENTROPY'"),
        ("ErrorStrategy=MUTUALEXCLUSIVE", "one output"),
        ("WeightInitialization=XAVER", "did you mean 'XAVIER'"),
        ("Architecture=GUP", "unknown Architecture"),
        ("VarTransform=Gaus", "did you mean 'Gauss'"),
        ("VarTransform=N(pt)", "no variable 'pt'"),
        ("VarTransform=N(x0", "parentheses"),
        ("VarTransform=G_Singal", "did you mean 'Signal'"),
        ("ValidationSize=120%", "ValidationSize"),
        ("IgnoreNegWeightsInTraining", "not supported"),
        ("TrainingStrategy=MaxEpochs=3|LearningRat=1", "phase 2: .*'LearningRat'.*did you mean 'LearningRate'"),
        ("TrainingStrategy=Optimizer=ADM", "did you mean 'ADAM'"),
        ("TrainingStrategy=Regularization=L3", "unknown Regularization"),
        ("TrainingStrategy=BatchSize=many", "BatchSize must be a number"),
        ("TrainingStrategy=DropConfig=0+1", "DropConfig must be"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(td.Error, match=words):
        book(options, (4,))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("RandomSeed=1:RandomSeed=2", "given twice"),
        ("CreateMVAPdfs", "no effect"),
        ("Layout=TANH|4,BNORM,LINEAR:TrainingStrategy=DropConfig=0+0.5", "rate 2 of DropConfig has no effect"),
    ],
)
def test_what_has_no_effect_is_pointed_out(options, words):
    with pytest.warns(UserWarning, match=words):
        book(options, (4,))


def test_a_missing_gpu_gives_way_with_a_warning():
    if any(found.usable for name, found in td.architectures().items() if name == "cuda"):
        assert book("Architecture=GPU", (4,)).architecture == "cuda"
    else:
        with pytest.warns(UserWarning, match="Architecture=GPU cannot be used"):
            book("Architecture=GPU", (4,))
    assert book("Architecture=GPU", (4,), architecture="numpy").architecture == "numpy"
