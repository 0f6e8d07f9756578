"""Files that ROOT itself wrote, and expressions as its TTreeFormula evaluates them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.data.functions import FUNCTIONS

NOT_IN_ROOT = {"hypot", "log2", "log1p", "floor", "ceil", "isnan", "isfinite"}
ON_LISTS = {"Alt$", "Sum$", "Min$", "Max$", "Length$"}
EXPRESSIONS = [
    *("a+b*n-1.5e-1", "a/b/2", "a-b-n", "n/2", "a/n", "-a^2", "a**2*b", "2^-1", "n%3", "a*7%3", "n&2", "n|4", "1<<n"),
    *("TMath::Abs(a)<2.5 && n>0", "a>0 || b>0 && n==2", "!flag", "!(a>b)", "n!=2", "a>=b", "a>0 ? a : b", "-a*-b"),
    *(
        "TMath::Pi()*a",
        "pi",
        "0x10+n",
        "Entry$",
        "point.x+point.y",
        "momentum.fCoordinates.fX",
        "image[1][2]",
        "Sum$(image)",
    ),
    *("pt[0]", "eta[2]", "pt[n-1]*(n>0)", "Alt$(pt[1],-1)", "Sum$(pt)", "Sum$(pt>20 && abs(eta)<2)", "Sum$(pt*a)"),
    *("Max$(pt)", "Min$(eta)", "Length$(eta)", "a==n", "a*(n>1)"),
    *(
        f"{name}({'a' if function.arguments == 1 else 'a,b'})"
        for name, function in FUNCTIONS.items()
        if name not in NOT_IN_ROOT | ON_LISTS
    ),
]


@pytest.fixture(scope="module")
def folder(root_prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    (folder / "expressions.txt").write_text("\n".join(EXPRESSIONS) + "\n")
    command = [root_prefix / "bin" / "root", "-l", "-b", "-q", Path(__file__).with_name("with_root.C")]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
    return folder


def read(folder, tree, variables):
    return td.Dataset(folder / "events.root", variables, tree=tree).read()


@pytest.mark.filterwarnings("ignore:.*is undefined for some events")
def test_expressions_have_the_values_of_ttreeformula(folder):
    ours = read(folder, "tree", EXPRESSIONS).x.T
    theirs = [np.array(line.split(), float) for line in (folder / "values.txt").read_text().splitlines()]
    differing = [
        text
        for text, own, other in zip(EXPRESSIONS, ours, theirs, strict=True)
        if not len(other) or not np.allclose(own, other, 1e-12, 1e-12, equal_nan=True)
    ]
    assert not differing


def test_a_name_with_a_minus_sign_works_alone_and_in_arithmetic(folder):
    x = read(folder, "tree", ["jet1_b-tag", "2*jet1_b-tag-n", "`jet1_b-tag`"]).x
    np.testing.assert_array_equal(x, [[entry, 2 * entry - entry % 5, entry] for entry in range(40)])


def test_an_rntuple_gives_what_the_tree_gives(folder):
    variables = {"flat": ["a", "Sum$(eta)"], "image": ["image"], "jets": td.Collection(["eta"], 3, sort_by="eta")}
    tree, ntuple = (read(folder, name, variables) for name in ("tree", "ntuple"))
    assert tree.x["image"].shape == (40, 1, 2, 3)
    np.testing.assert_array_equal(tree.x["image"].ravel(), np.add.outer(10 * np.arange(40), np.arange(6)).ravel())
    for name in variables:
        np.testing.assert_array_equal(ntuple.x[name].ravel(), tree.x[name].ravel())
    np.testing.assert_array_equal(ntuple.lengths["jets"], np.minimum(np.arange(40) % 5, 3))


def test_a_branch_of_text_is_refused_by_name(folder):
    with pytest.raises(td.DataError, match="'note'"):
        read(folder, "tree", ["note"])


def test_root_takes_the_scores_as_a_friend(folder, root_prefix):
    net = td.Network([td.Dense(1)], (1,), "regression")
    net.set_weights({name: np.full_like(values, 2) for name, values in net.get_weights().items()})
    td.write_scores(net, td.Dataset(f"{folder}/events.root:tree", ["a"]), folder / "scores.root")
    program = """TChain t("tree"); t.Add("events.root"); t.AddFriend("scores", "scores.root");
        cout << "agree " << t.GetEntries("abs(score - 2*a - 2) < 1e-5") << endl;"""
    command = [root_prefix / "bin" / "root", "-l", "-b", "-q", "-e", " ".join(program.split())]
    assert "agree 40" in subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300).stdout
