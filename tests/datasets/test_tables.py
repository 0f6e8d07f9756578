"""Tables and Parquet files as pandas and Arrow make them."""

import decimal

import numpy as np
import pytest

import tmva_dnn as td

pd, pa = map(pytest.importorskip, ("pandas", "pyarrow"))


@pytest.fixture(params=["pandas", "arrow", "parquet"])
def stored(request, tmp_path):
    def store(frame):
        if request.param != "parquet":
            return frame if request.param == "pandas" else pa.Table.from_pandas(frame)
        frame.to_parquet(tmp_path / "events.parquet")
        return tmp_path / "events.parquet"

    return store


@pytest.mark.parametrize("kind", [object, "string", "category", bytes])
def test_a_label_of_words(stored, kind):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "kind": pd.Series(["mu", "e", "tau"]).astype(kind)})
    data = td.Dataset(stored(frame), label="kind")
    assert data.classes == ("e", "mu", "tau") and data.read().y.tolist() == [1, 0, 2]


def test_a_missing_word_is_no_class(stored):
    with pytest.raises(td.DataError, match="must not be empty, but entry 1"):
        td.Dataset(stored(pd.DataFrame({"a": [1.0, 2, 3], "kind": ["mu", None, "e"]})), label="kind").read()


def test_columns_of_other_kinds_stand_in_nobodys_way(stored):
    frame = pd.DataFrame({"a": pd.Categorical([5, 7]), "b": decimal.Decimal("1.5"), "day": pd.Timestamp("2020")})
    np.testing.assert_array_equal(td.Dataset(stored(frame), ["a", "b"]).read().x, [[5, 1.5], [7, 1.5]])


def test_a_missing_list_is_empty(stored):
    events = td.Dataset(stored(pd.DataFrame({"pt": [None, [1.0, 2], []]})), td.Collection(["pt"], 2)).read()
    assert events.lengths.tolist() == [0, 2, 0] and events.x[1].tolist() == [[1], [2]]


def test_an_index_is_no_input(stored):
    frame = pd.DataFrame({"Unnamed: 0": [0, 1, 2], "a": [1.0, 2, 3], "y": [0, 1, 1]}, index=[0, 5, 6])
    assert td.Dataset(stored(frame), label="y").read().x.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize("column", [[{}, {}], [[1.0], 2.0]])
def test_a_column_of_other_objects_is_named(column):
    with pytest.raises(td.DataError, match="'a' must hold only numbers"):
        td.Dataset(pd.DataFrame({"a": column})).read()
