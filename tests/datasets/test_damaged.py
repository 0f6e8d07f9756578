"""Truncated, corrupt and wrong-kind files of events. To fuzz, set TMVA_DNN_FUZZ_EXAMPLES to a large number."""

import contextlib
import os

import awkward as ak
import numpy as np
import pytest
import uproot

import tmva_dnn as td

from .files import write_trees

EXAMPLES = int(os.environ.get("TMVA_DNN_FUZZ_EXAMPLES", 40))


@pytest.fixture(params=["TTree", "RNTuple", "Parquet"])
def path(request, tmp_path):
    columns = {"a": np.arange(300.0), "pt": ak.unflatten(np.arange(300.0), np.arange(300) % 3)}
    path = tmp_path / ("events.parquet" if request.param == "Parquet" else "events.root")
    if request.param == "TTree":
        write_trees(path, 150, events=columns)
    elif request.param == "RNTuple":
        with uproot.recreate(path) as file:
            file.mkrntuple("events", ak.Array(columns))
    else:
        pytest.importorskip("pyarrow")
        ak.to_parquet(ak.Array(columns), path)
    return path


def read(path):
    data = td.Dataset(path, ["a", "Sum$(pt)"])
    return len(data), data.read().x


def test_a_truncated_file_gives_an_error_or_lost_nothing_that_is_read(path):
    whole, expected, refused = path.read_bytes(), read(path), 0
    for size in np.linspace(0, len(whole) - 1, 15, dtype=int):
        path.write_bytes(whole[:size])
        try:
            np.testing.assert_equal(read(path), expected)
        except td.FormatError as error:
            assert str(path) in str(error) and "\n" not in str(error)
            refused += 1
    assert refused >= 3


@pytest.mark.filterwarnings("ignore")
def test_corrupt_bytes_give_our_errors_only(path):
    """Bytes that no checksum covers may change a value unnoticed."""
    whole, random, survived = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    used = np.flatnonzero(whole)
    for _ in range(EXAMPLES):
        damaged, place = whole.copy(), max(random.choice(used) - random.integers(4), 0)
        damaged[place : place + random.choice([1, 4, 32])] = random.choice([0, 127, 255, random.integers(256)])
        damaged.tofile(path)
        with contextlib.suppress(td.Error):
            read(path)
            survived += 1
    assert survived < EXAMPLES


def test_lists_whose_bounds_are_corrupt_are_refused(tmp_path):
    with uproot.recreate(tmp_path / "a.root", compression=None) as file:
        file.mktree("t", {"a": "f8", "pt": "var * float64"}).extend(
            {"a": np.ones(3), "pt": ak.Array([[1.0], [2], [3]])}
        )
    with uproot.open(tmp_path / "a.root") as file:
        second = file["t"]["pt"].basket_key(0).fKeylen + 8
    whole, offsets = (tmp_path / "a.root").read_bytes(), np.array([second, second + 8], ">i4").tobytes()
    assert whole.count(offsets) == 1
    (tmp_path / "a.root").write_bytes(whole.replace(offsets, np.array([1 << 30, second + 8], ">i4").tobytes()))
    with pytest.raises(td.FormatError, match=r"a\.root:t: the lists of 'pt' are damaged"):
        read(tmp_path / "a.root")


@pytest.mark.parametrize(
    "content", [b"", b"a,pt\n1,2\n", b"root" + bytes(400), b"<html>Not Found</html>" * 50], ids=len
)
@pytest.mark.parametrize("name", ["a.root", "a.parquet"])
def test_a_file_of_another_kind_is_refused(tmp_path, content, name):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(td.FormatError, match="damaged or no"):
        read(tmp_path / name)
