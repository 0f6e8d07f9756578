"""CSV files as spreadsheets and people save them."""

import numpy as np
import pytest

import tmva_dnn as td

SAME = {
    "plain": "pt,eta\n1234.5,-0.25\n20,1e-3\n",
    "excel": "\ufeffpt,eta\r\n1234.5,-0.25\r\n20,1.00E-03\r\n,\r\n",
    "german": "pt;eta\n1.234,5;-0,25\n20;0,001\n",
    "quoted thousands": 'pt,eta\n"1,234.5",\u22120.25\n"20",0.001\n',
    "title": "Run 7 selection,\n\npt,eta\n1234.5,-0.25\n\n20,0.001",
    "separator line": "sep=;\npt;eta\n1234.5;-0.25\n20;0.001\n",
    "tabs and capitals": "PT \tEta\t\n1234.5\t-0.25\t\n20\t0.001\t\n",
    "aligned": "  pt      eta\n  1234.5  -0.25\n  20      0.001\n",
    "index and notes": ',eta,note,pt\n0,-0.25,"a, ""b""\nc",1234.5\n1,0.001,,20\n',
    "joined": "pt,eta\n1234.5,-0.25\npt,eta\n20,0.001\n",
    "comment": "# made by our own script\npt eta\n1234.5 -0.25\n20 0.001\n",
    "savetxt": "# pt eta\n1234.5 -0.25\n20 0.001\n",
    "savetxt with commas": "# pt,eta\n1234.5,-0.25\n20,0.001\n",
}


def read(tmp_path, content, variables=("pt", "eta"), **options):
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return td.Dataset(tmp_path / "a.csv", variables, **options).read()


@pytest.mark.parametrize("name", SAME)
def test_gives_the_clean_files_values(tmp_path, name):
    assert read(tmp_path, SAME[name]).x.tolist() == [[1234.5, -0.25], [20, 0.001]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pt;eta\n1.234;2\n", "line 2: '1.234' may have a decimal mark or a thousands separator"),
        ("pt,eta\n1.5,2\n3\n4,5\n", "line 3: there are 1 cells"),
        ("pt,eta\n1.5,2\n3,5,2\n4,5\n", "line 3: there are 3 cells"),
        ("pt,eta\n1.5,2\n#DIV/0!,2\n", "line 3: '#DIV/0!' in the column 'pt'"),
        ("pt,eta,pt\n1,2,3\n", "several columns named 'pt'"),
        ("1,2\n3,4\n", "has no header"),
        ("", "has no header"),
        ("pt,eta\n", "no events"),
        ("pt,eta\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(td.Error, match=message):
        read(tmp_path, content)


def test_the_decimal_mark_can_be_stated(tmp_path):
    assert [read(tmp_path, "pt;eta\n1.234;2\n", decimal=mark).x[0, 0] for mark in ".,"] == [1.234, 1234]


def test_empty_cells_are_missing_values_and_truth_values_are_numbers(tmp_path):
    np.testing.assert_array_equal(
        read(tmp_path, "pt,eta\n1,TRUE\n,False\nN/A,1\n").x, [[1, 1], [np.nan, 0], [np.nan, 1]]
    )


def test_a_long_file_is_read_in_chunks(tmp_path):
    read(tmp_path, "pt,eta\n" + "".join(f"{row},0.5\n" for row in range(70_000)))
    chunks = [events.x[:, 0] for events in td.Dataset(tmp_path / "a.csv").chunks()]
    assert len(chunks) > 1
    np.testing.assert_array_equal(np.concatenate(chunks), np.arange(70_000))


def test_empty_cells_between_events_are_pointed_out_as_they_shift_the_scores(tmp_path, recwarn):
    (tmp_path / "events.csv").write_text(",\na,b\n1,2\n\n3,4\n,\n")
    assert len(td.Dataset(tmp_path / "events.csv").read()) == 2 and not recwarn
    (tmp_path / "events.csv").write_text("a,b\n1,2\n,\n3,4\n")
    with pytest.warns(UserWarning, match="line 3: a row of empty cells"):
        assert len(td.Dataset(tmp_path / "events.csv").read()) == 2
