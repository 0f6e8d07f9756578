"""Booking strings with the settings of ROOT's tutorials, their slips included."""

import numpy as np
import pytest

_COMMON = "!H:V:ErrorStrategy=CROSSENTROPY"
HIGGS = (
    f"{_COMMON}:VarTransform=G:WeightInitialization=XAVIER:InputLayout=1|1|7:BatchLayout=1|128|7"
    ":Layout=DENSE|64|TANH,DENSE|64|TANH,DENSE|64|TANH,DENSE|64|TANH,DENSE|1|LINEAR"
    ":TrainingStrategy=LearningRate=1e-3,Momentum=0.9,ConvergenceSteps=10,BatchSize=128,TestRepetitions=1,MaxEpochs=30,"
    "WeightDecay=1e-4,Regularization=None,Optimizer=ADAM,ADAM_beta1=0.9,ADAM_beta2=0.999,ADAM_eps=1.E-7,"
    "DropConfig=0.0+0.0+0.0+0.:Architecture=CPU"
)
HIGGS_VARIABLES = ["m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"]
CNN = (
    f"{_COMMON}:VarTransform=None:WeightInitialization=XAVIER:InputLayout=1|16|16"
    ":Layout=CONV|10|3|3|1|1|1|1|RELU,BNORM,CONV|10|3|3|1|1|1|1|RELU,MAXPOOL|2|2|1|1,RESHAPE|FLAT,DENSE|100|RELU,"
    "DENSE|1|LINEAR:TrainingStrategy=LearningRate=1e-3,Momentum=0.9,Repetitions=1,ConvergenceSteps=5,BatchSize=100,"
    "TestRepetitions=1,MaxEpochs=10,WeightDecay=1e-4,Regularization=None,Optimizer=ADAM,DropConfig=0.0+0.0+0.0+0.0"
    ":Architecture=CPU"
)
RNN = (
    f"{_COMMON}:VarTransform=None:WeightInitialization=XAVIERUNIFORM:ValidationSize=0.2:RandomSeed=1234"
    ":InputLayout=10|30:Layout=LSTM|10|30|10|0|1,RESHAPE|FLAT,DENSE|64|TANH,LINEAR"
    ":TrainingStrategy=LearningRate=1e-3,Momentum=0.0,Repetitions=1,ConvergenceSteps=5,BatchSize=100,TestRepetitions=1,"
    "WeightDecay=1e-2,Regularization=None,MaxEpochs=20,Optimizer=ADAM,DropConfig=0.0+0.+0.+0.:Architecture=CPU"
)
RNN_DENSE = (
    f"{_COMMON}:VarTransform=None:WeightInitialization=XAVIER:RandomSeed=0:InputLayout=1|1|300"
    ":Layout=DENSE|64|TANH,DENSE|TANH|64,DENSE|TANH|64,LINEAR"
    ":TrainingStrategy=LearningRate=1e-3,Momentum=0.0,Repetitions=1,ConvergenceSteps=10,BatchSize=256,TestRepetitions=1,"
    "WeightDecay=1e-4,Regularization=None,MaxEpochs=20DropConfig=0.0+0.+0.+0.,Optimizer=ADAM:CPU"
)


def higgs_events(shared):
    """The tutorial's variables: 7,000 events of each class for training, and 3,000 for testing."""
    with pytest.importorskip("uproot").open(shared / "data" / "Higgs_data.root") as file:
        trees = [file[name].arrays(HIGGS_VARIABLES, library="np") for name in ("bkg_tree", "sig_tree")]
    x = np.concatenate([np.column_stack([tree[name] for name in HIGGS_VARIABLES]) for tree in trees])
    y, train = np.arange(20_000) // 10_000, np.arange(20_000) % 10 < 7
    return {"x": x[train], "y": y[train], "test_x": x[~train], "test_y": y[~train]}
