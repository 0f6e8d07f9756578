"""`train` and `demo`."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td

from ..conftest import CHECKOUT
from ..datasets.files import MASSES, write_trees
from .conftest import TRAIN

FOUR = "--variables var1,var2,var3,var4"
PUBLIC = {
    "Higgs_data": (
        f"--signal FILE:sig_tree --background FILE:bkg_tree --variables {' '.join(MASSES)} jet1_b-tag --transform G",
        "test AUC",
        0.74,
    ),
    "tmva_class_example": (
        "--signal FILE:TreeS --background FILE:TreeB --background-weight weight "
        "--variables 'myvar1 := var1+var2' 'myvar2 := var1-var2' var3 var4",
        "test AUC",
        0.91,
    ),
    "tmva_multiclass_example": (
        " ".join(f"--class {name}=FILE:Tree{name}" for name in ("S", "B0", "B1", "B2")) + f" {FOUR} --transform D",
        "test mean AUC",
        0.92,
    ),
    "tmva_reg_example": ("--data FILE --targets fvalue --variables var1 var2", "test R²", 0.99),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_files_of_roots_tutorials_train(run, shared, name):
    options, merit, least = PUBLIC[name]
    options = options.replace("FILE", shlex.quote(str(shared / "data" / f"{name}.root")))
    assert run(f"train {options} --epochs 12 --no-report -q -o net.npz").figure(merit) > least


def test_demo_ends_with_its_report(run):
    pytest.importorskip("matplotlib")
    result = run("demo --events 3000 -o demo")
    assert result.figure("test AUC") > 0.7
    assert "training" in result.err
    assert result.out.splitlines()[-1] == f"report: {Path('demo/report.html').resolve().as_uri()}"
    assert sorted(os.listdir("demo")) == ["model.npz", "report.html"]


def test_a_missing_extra_is_named_before_training(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "'plot' extra" in run(TRAIN.replace("--no-report", ""), check=False).err
    assert not Path("net.npz").exists()


def weights(path="net.npz"):
    return np.concatenate([array.ravel() for array in td.load(path).get_weights().values()])


@pytest.mark.parametrize(
    "option",
    [
        *("--cut 'm_bb>60'", "--weight m_bb", "--weight '1+signal' --balance None", "--test 100", "--transform G"),
        *("--layout 'DENSE|N+1|RELU,DENSE|1|LINEAR'", "--epochs 3", "--batch-size 32", "--learning-rate 0.01"),
        *("--validation 0", "--seed 1", "--memory 100kB", "--options 'Layout=TANH|4,LINEAR:VarTransform=G'"),
    ],
)
def test_every_option_changes_the_model(run, option):
    run(f"{TRAIN} --epochs 2 -o plain.npz")
    run(f"{TRAIN} --epochs 2 {option}")
    assert not np.array_equal(weights(), weights("plain.npz"))


def test_a_booking_string_sets_the_strategy(run):
    strategy = "TrainingStrategy=LearningRate=1e-3,MaxEpochs=2,TestRepetitions=1|MaxEpochs=3,TestRepetitions=1"
    assert "5 epochs" in run(f"{TRAIN} --options '!H:V:Layout=DENSE|8|TANH,DENSE|1|LINEAR:{strategy}'").out


def test_a_toml_file_is_the_same_as_options_and_counts_paths_from_its_folder(run):
    run(f"{TRAIN} --epochs 2 --cut 'm_bb > 60' --seed 3")
    Path("jobs [1]").mkdir()
    Path("jobs [1]/job.toml").write_bytes(
        f'\ufeffdata = "../part*.root"\r\nlabel = "signal"\r\nvariables = {MASSES}\r\ncut = "m_bb > 60"\r\n'
        'epochs = 2\r\nseed = 1\r\nno-report = true\r\noutput = "job.npz"\r\n'.encode()
    )
    run("train 'jobs [1]/job.toml' --seed 3")
    np.testing.assert_array_equal(weights("jobs [1]/job.npz"), weights())


def test_sequences_and_images_train_and_score(run):
    ak, jets = pytest.importorskip("awkward"), td.simulated.jets(1500)
    tracks = {name: ak.from_iter(jets[name]) for name in ("track_d0", "track_pt")}
    write_trees("events.root", jets=tracks | {"b": jets["signal"]}, showers=td.simulated.showers(200))
    Path("job.toml").write_text(
        """layout = "LSTM|8|2|6|0|0,RESHAPE|FLAT,DENSE|1|LINEAR"
        variables = { variables = ["asinh(track_d0)", "log(track_pt)"], length = 6, sort_by = "track_d0" }
        signal = { files = "events.root", tree = "jets", cut = "b == 1" }
        background = { files = "events.root", tree = "jets", cut = "b == 0" }"""
    )
    assert run("train job.toml --epochs 5 --learning-rate 0.03 --no-report -o lstm.npz").figure("test AUC") > 0.75
    assert "1,500 events" in run("predict lstm.npz events.root:jets -o jets.root").out
    layout = "CONV|2|3|3|1|1|1|1|RELU,RESHAPE|FLAT,DENSE|1|LINEAR"
    run(f"train --data events.root:showers --label signal --variables image --layout {layout} --no-report -o cnn.npz")
    assert "200 events" in run("predict cnn.npz events.root:showers -o showers.root").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --epoch 3", "did you mean '--epochs'"),
        (f"{TRAIN} --variables m_bbb", "did you mean 'm_bb'"),
        (f"{TRAIN} --layout 'DENSE|8|RELLU'", "RELU"),
        (f"{TRAIN} --cut 'm_bb<0'", "no events that pass"),
        (f"{TRAIN} --cut 'signal==1'", "no events of the class '0'"),
        (f"{TRAIN} --test 1e-9", "none of the 1,000 events for testing"),
        (f"{TRAIN} --signal part000.root", "give --signal and --background"),
        (f"{TRAIN} -o missing/net.npz", "does not exist"),
        (f"{TRAIN} -o net.onnx", "must name a .npz file"),
        (f"{TRAIN} --checkpoint part000.root", "would destroy"),
        (f"{TRAIN} --memory lots", "such as '500MB'"),
        (f"{TRAIN} --architecture gpu", "unknown architecture"),
        ("train part000.root", "no TOML file"),
        ("trian", "invalid choice"),
    ],
    ids=lambda text: text.removeprefix(TRAIN),
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, line, message):
    result = run(line, check=False)
    assert result.status in (1, 2)
    assert len(result.err.splitlines()) == 1 and message in result.err
    assert sorted(os.listdir()) == ["part000.root", "part001.root"]


WRONG_VALUES = ["true", "-1", "1.5", '"?"', "[]", "[[1]]", "{ a = 1 }", "2024-01-01"]


def test_a_wrong_value_in_a_toml_file_is_refused_or_honoured(run):
    good = {"data": '"part*.root"', "label": '"signal"', "variables": '["m_bb"]', "epochs": 1, "output": '"net.npz"'}
    keys = [
        *good,
        "epoch",
        "classes",
        "targets",
        "tree",
        "decimal",
        "cut",
        "weight",
        "signal_weight",
        "balance",
        "test",
    ]
    keys += ["options", "batch_size", "learning_rate", "validation", "patience", "seed", "memory", "threads"]
    accepted = set()
    for key in [*keys, "checkpoint_seconds"]:
        for value in WRONG_VALUES:
            Path("job.toml").write_text("\n".join(f"{name} = {text}" for name, text in (good | {key: value}).items()))
            if run("train job.toml --no-report -q", check=False).status == 0:
                accepted.add(f"{key} = {value}")
    assert accepted == {"cut = -1", "cut = 1.5", "weight = 1.5", "learning_rate = 1.5", "checkpoint_seconds = 1.5"}


def command(line, ranks=None):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] if ranks else []
    if ranks and not launcher[0].exists():
        pytest.skip("there is no mpiexec beside Python")
    return subprocess.Popen(
        [*launcher, sys.executable, "-m", "tmva_dnn", *shlex.split(line)],
        env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_sigterm_leaves_a_model_from_which_the_same_command_goes_on(run):
    line = f"{TRAIN} -q --validation 0 --threads 1"
    with command(f"{line} --epochs 1000000 --checkpoint-seconds 0") as process:
        while not Path("net.checkpoint.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        assert "the same command goes on" in process.communicate(timeout=120)[1]
    assert process.returncode == 143
    epochs = td.load("net.checkpoint.npz").steps_taken // 6 + 2
    assert "differs from this one in its batch_size" in run(f"{line} --batch-size 7", check=False).err
    assert "resuming from net.checkpoint.npz" in run(f"{line} --epochs {epochs}").out
    assert not Path("net.checkpoint.npz").exists()
    run(f"{line} --epochs {epochs} -o unbroken.npz")
    np.testing.assert_array_equal(weights(), weights("unbroken.npz"))


@pytest.mark.parametrize("memory", ["1GB", "100kB"])
def test_two_ranks_share_the_events_and_one_writes(run, memory):
    pytest.importorskip("mpi4py")
    options = "--epochs 25 --patience 25 --learning-rate 0.01 --transform G --validation 60 --test 0.04"
    with command(f"{TRAIN} -q {options} --memory {memory}", 2) as process:
        out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert out.count("test AUC") == 1 and "2 ranks" in out
    net, events = td.load("net.npz"), td.simulated.higgs(5000, seed=1)
    assert net.steps_taken == 25 * -(-900 // 128)
    assert td.metrics.auc(events["signal"], net.predict(events)) > 0.68


def test_a_mistake_that_one_rank_meets_ends_all(run):
    pytest.importorskip("mpi4py")
    with command(f"{TRAIN} -q --variables 'TMath::Log(number!=7)' --test 1", 2) as process:
        err = process.communicate(timeout=120)[1]
    assert process.returncode != 0 and "must be finite" in err
    assert not Path("net.npz").exists()


def test_a_learning_rate_keeps_the_rest_of_a_booking_string(run):
    options = (
        "--options Layout=TANH|4,LINEAR:TrainingStrategy=MaxEpochs=1,Optimizer=SGD,Regularization=L2,WeightDecay=1"
    )
    run(f"{TRAIN} {options},LearningRate=0.01")
    expected = weights()
    run(f"{TRAIN} {options} --learning-rate 0.01")
    np.testing.assert_array_equal(weights(), expected)


def test_a_saved_model_trains_on_with_the_usual_defaults(run):
    run(f"{TRAIN} --epochs 1")
    assert td.load("net.npz").strategy == td.Network([td.Dense(1)], (1,)).strategy


def test_targets_add_up_and_take_no_balance(run):
    line = "train --data part000.root --variables m_jj --targets m_bb --targets m_lv --epochs 1 --no-report -o net.npz"
    assert "--balance is for classes" in run(f"{line} --balance None", check=False).err
    run(line)
    assert [target.name for target in td.load("net.npz").labels.targets] == ["m_bb", "m_lv"]


def test_a_diverged_run_does_not_block_the_next(run):
    line = f"{TRAIN} --epochs 1 --layout RELU|8,RELU|8,LINEAR"
    assert "diverged" in run(f"{line} --learning-rate 1e30", check=False).err
    assert np.isfinite(weights("net.diverged.npz")).all()
    run(line)


def test_a_report_is_not_written_under_another_formats_name(run):
    assert ".html file" in run(TRAIN.replace("--no-report", "--report net.pdf"), check=False).err
