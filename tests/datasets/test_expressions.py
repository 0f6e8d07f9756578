"""Expressions: errors, limits and seeded property tests. To fuzz, set TMVA_DNN_FUZZ_EXAMPLES to a large number."""

import contextlib
import operator
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tmva_dnn as td
from tmva_dnn.data.functions import CONSTANTS, FUNCTIONS, OPERATORS

pytestmark = pytest.mark.filterwarnings("ignore:.*is undefined for some events", "error::RuntimeWarning")

TABLE = {
    "a": np.array([1.5, -2.0, 0.25]),
    "n": np.array([2, 0, 1], np.uint8),
    "flag": np.array([True, False, True]),
    "pt": np.array([np.array([5.0, 7.0]), np.array([]), np.array([3.0])], object),
    "image": np.arange(12.0).reshape(3, 2, 2),
    "word": np.array(["x", "y", "z"]),
    "b-tag": np.array([np.nan, np.inf, 1e300]),
}
quick = settings(
    max_examples=int(os.environ.get("TMVA_DNN_FUZZ_EXAMPLES", 150)), derandomize=True, deadline=None, database=None
)


def value(text):
    return td.Dataset(TABLE, [text]).read().x[:, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum := a+n", [3.5, -2, 1.25]),
        ("n-3", [-1, -3, -2]),
        ("flag+flag", [2, 0, 2]),
        ("pt[1]", [7, np.nan, np.nan]),
        ("pt[0]>4", [1, 0, 0]),
        ("std::hypot(3*n, 4*n) + floor(a)", [11, -2, 5]),
        ("isfinite(b-tag)", [0, 0, 1]),
    ],
)
def test_values(text, expected):
    np.testing.assert_array_equal(value(text), expected)


def test_roots_guards_come_with_a_warning():
    with pytest.warns(UserWarning, match="undefined for some events"):
        np.testing.assert_array_equal(value("a/n"), [0.75, 0, 0.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a +", "ends too early"),
        ("0<a<1", "add parentheses"),
        ("a=1", "'=1' is unexpected"),
        ("TMath::abs(a)", "did you mean 'TMath::Abs'"),
        ("pow(a)", "takes 2 argument"),
        ("flags", "did you mean 'flag'"),
        ("word+1", "must hold numbers"),
        ("pt", "from 0 to 2 values"),
        ("pt+image", "different lengths"),
        ("__import__('os')", "unexpected"),
        ("a.__class__", "has no column"),
        ("a+(" * 200 + "a" + ")" * 200, "nested more than 100"),
        ("a+" * 6000 + "a", "longer than 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(td.Error, match=message):
        value(text)


def test_a_long_expression_needs_no_recursion():
    np.testing.assert_array_equal(value("(" * 1500 + "a" + "+n)" * 1500), TABLE["a"] + 1500.0 * TABLE["n"])


LEAVES = [*TABLE, *CONSTANTS, "0", "1", "-1", "64", "1e308", "1e999", "0xFFFFFFFFFFFFFFFF", "Entry$"]
BINARY = [name for name, function in OPERATORS.items() if function.arguments == 2 and name != "["]


def compounds(parts):
    def call(name):
        return st.tuples(*[parts] * FUNCTIONS[name].arguments).map(lambda arguments: f"{name}({','.join(arguments)})")

    return st.one_of(
        st.builds("({}{}{})".format, parts, st.sampled_from(BINARY), parts),
        st.builds("({}{})".format, st.sampled_from("-+!"), parts),
        st.builds("{}[{}]".format, parts, parts),
        st.builds("({}?{}:{})".format, parts, parts, parts),
        st.sampled_from([*FUNCTIONS, *["Sum$", "Max$", "Length$"] * 5]).flatmap(call),
    )


WELL_FORMED = st.recursive(st.sampled_from(LEAVES), compounds, max_leaves=6)
SOUP = st.lists(st.sampled_from([*LEAVES, *BINARY, "log", *"()[],?:!`. ", ":="]) | st.text(max_size=2)).map("".join)


@quick
@given(WELL_FORMED | SOUP, st.sampled_from(["variable", "cut", "weight", "label", "object", "order"]))
def test_any_text_gives_events_or_one_of_our_errors(text, role):
    with contextlib.suppress(td.Error):
        variables = {
            "variable": [text],
            "object": td.Collection([text, "pt"], 2, cut=text),
            "order": td.Collection(["pt"], 2, sort_by=text),
        }
        options = {} if role in variables else {role: text}
        events = td.Dataset(TABLE, variables.get(role, ["a"]), **options).read()
        assert len(events) == 3 or role == "cut"
        assert events.x.dtype.kind == "f"


def arithmetic(parts):
    """Text with as few parentheses as precedence allows, its rank, and its value."""

    def joined(left, sign, right):
        rank, apply = {"+": (1, operator.add), "-": (1, operator.sub), "*": (2, operator.mul)}[sign]
        texts = left[0] if left[1] >= rank else f"({left[0]})", right[0] if right[1] > rank else f"({right[0]})"
        return sign.join(texts), rank, apply(left[2], right[2])

    return st.builds(joined, parts, st.sampled_from("+-*"), parts)


@quick
@given(st.recursive(st.sampled_from([("a", 3, TABLE["a"]), ("-a", 3, -TABLE["a"]), ("0.1", 3, 0.1)]), arithmetic))
def test_arithmetic_groups_as_written(case):
    np.testing.assert_array_equal(value(case[0]), case[2])
