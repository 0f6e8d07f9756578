"""Datasets from files and tables: sources, cuts, weights, splits, and how their columns meet a model's."""

import pickle

import awkward as ak
import numpy as np
import pytest
import uproot

import tmva_dnn as td

from .files import MASSES, small_network, write_trees

pd, pa, pq = map(pytest.importorskip, ("pandas", "pyarrow", "pyarrow.parquet"))
JETS = {"pt": ak.Array([[10.0, 50, 30, 40], [], [20.0]]), "eta": ak.Array([[0.1, 3, 0.3, 0.4], [], [0.5]])}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("tmva_dnn.data.table.CHUNK_BYTES", 800)


@pytest.fixture
def two_files(tmp_path):
    """`k` numbers the 300 signal and then the 700 background events."""
    for part in (0, 1):
        signal, background = np.arange(150.0) + 150 * part, np.arange(350.0) + 300 + 350 * part
        write_trees(tmp_path / f"run{part}.root", 100, sig={"k": signal}, bkg={"k": background, "w": background % 3})
    files = str(tmp_path / "run*.root")
    return {"Signal": f"{files}:sig", "Background": td.Source(files, "bkg", weight="w")}


def test_globs_cuts_and_weights_by_class(two_files):
    data = td.Dataset(two_files, ["k"], cut="k%2==0", weight=0.5)
    events, k = data.read(), np.arange(0, 1000, 2)
    assert (len(data), data.classes) == (500, ("Background", "Signal"))
    np.testing.assert_array_equal(events.x[:, 0], k)
    np.testing.assert_array_equal(events.y, k < 300)
    np.testing.assert_array_equal(events.weights, 0.5 * np.where(k < 300, 1, k % 3))


@pytest.mark.parametrize(
    ("mode", "sums"), [("EqualNumEvents", [300, 300]), ("NumEvents", [700, 300]), (None, [699, 300])]
)
def test_balance_is_tmvas_norm_mode(two_files, mode, sums):
    events = td.Dataset(two_files, ["k"]).read().balanced(mode)
    np.testing.assert_allclose(np.bincount(events.y, events.weights), sums)


@pytest.mark.parametrize(("mode", "score"), [("EqualNumEvents", 0.5), (None, 0.3)])
def test_fit_uses_the_balanced_weights(two_files, mode, score):
    net, data = td.Network([td.Dense(1)], (1,)), td.Dataset(two_files, ["0*k"], balance=mode)
    net.fit(data, epochs=60, batch_size=1000, optimizer=td.SGD(2), validation=None, progress=False)
    np.testing.assert_allclose(net.predict(np.zeros((1, 1))), score, atol=0.005)


def test_a_split_is_seeded_exact_by_class_and_independent_of_chunks(two_files, monkeypatch):
    data = td.Dataset(two_files, ["k"])
    train, test = (side.read() for side in data.split(0.2, seed=1))
    assert sorted(np.concatenate([train.x, test.x]).ravel()) == list(range(1000))
    assert np.bincount(test.y).tolist() == [140, 60]
    assert 0.4 < (test.x[test.y == 0] < 650).mean() < 0.6
    assert not np.array_equal(data.split(0.2, seed=2)[1].read().x, test.x)
    assert np.bincount(data.split(25)[1].read().y).tolist() == [25, 25]
    monkeypatch.setattr("tmva_dnn.data.table.CHUNK_BYTES", 1 << 20)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data.split(0.2, seed=1)[1])).read().x, test.x)


def test_shares_divide_the_events_and_are_balanced_as_the_whole(two_files):
    from tmva_dnn.data.matching import TrainingEvents
    from tmva_dnn.labels import Labels

    train = td.Dataset(two_files, ["k"]).split()[0]
    shares = [TrainingEvents(train.share(part, 3), Labels(), {"x": (1,)}).read("float32") for part in range(3)]
    joined, whole = td.Events.joined(shares), train.read().balanced()
    order = np.argsort(joined.x["x"][:, 0])
    np.testing.assert_array_equal(joined.x["x"][order], whole.x)
    np.testing.assert_allclose(joined.weights[order], whole.weights)


@pytest.mark.parametrize("events", [5, 20])
def test_a_file_that_changes_after_the_split_is_noticed(tmp_path, events):
    train, _ = td.Dataset(write_trees(tmp_path / "a.root", t={"k": np.arange(10)}), ["k"]).split()
    write_trees(tmp_path / "a.root", t={"k": np.arange(events)})
    with pytest.raises(td.DataError, match="has changed"):
        train.read()


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "Parquet", "awkward", "Arrow", "pandas"])
def test_a_collection_is_cut_ordered_and_truncated(tmp_path, kind):
    records, path = ak.Array(JETS | {"met": [1.0, 2, 3]}), tmp_path / "jets.root"
    table = pa.table({name: records[name].tolist() for name in records.fields})
    write_trees(path, 2, TTree={name: records[name] for name in records.fields})
    with uproot.update(path) as file:
        file.mkrntuple("RNTuple", records)
    pq.write_table(table, tmp_path / "jets.parquet", row_group_size=2)
    sources = {"Parquet": tmp_path / "jets.parquet", "awkward": records, "Arrow": table, "pandas": table.to_pandas()}
    jets = td.Collection(["pt/met", "eta"], 2, sort_by="pt", cut="abs(eta)<2.5")
    events = td.Dataset(sources.get(kind, f"{path}:{kind}"), jets).read()
    np.testing.assert_allclose(events.x, [[[40, 0.4], [30, 0.3]], [[0, 0], [0, 0]], [[20 / 3, 0.5], [0, 0]]])
    assert events.lengths.tolist() == [2, 0, 1]


def test_a_collection_keeps_the_files_order_or_rises():
    for options, expected in (({}, [10, 50, 30]), ({"sort_by": "pt", "descending": False}, [10, 30, 40])):
        assert td.Dataset(JETS, td.Collection(["pt"], 3, **options)).read().x[0, :, 0].tolist() == expected


def test_a_saved_model_rebuilds_its_sequences_from_a_table(tmp_path):
    jets = td.simulated.jets(200)
    data = td.Dataset(jets, td.Collection(["track_d0", "log(track_pt)"], 4, sort_by="track_pt"), label="signal")
    net = td.Network([td.GRU(4), td.Dense(1)], (4, 2))
    net.fit(data, epochs=1, progress=False)
    net.save(tmp_path / "net.npz")
    events = data.read()
    np.testing.assert_array_equal(td.load(tmp_path / "net.npz").predict(jets), net.predict(events.x, events.lengths))


@pytest.fixture(scope="module")
def trained():
    frame = pd.DataFrame(td.simulated.higgs(400))
    net = small_network(7, transforms=[td.Standardize()])
    net.fit(frame[MASSES], frame["signal"], epochs=1, progress=False)
    return net, frame


def test_the_order_of_columns_changes_no_score(trained, tmp_path):
    net, frame = trained
    expected, turned = net.predict(frame[MASSES].to_numpy()), frame.iloc[:, ::-1]
    turned.to_parquet(tmp_path / "a.parquet")
    turned.astype(float).to_csv(tmp_path / "a.csv.gz")
    columns = {name: turned[name].to_numpy() for name in turned}
    tables = [turned, turned.to_records(), columns, ak.Array(columns), pa.table(columns)]
    tables += [td.Dataset(tmp_path / "a.parquet"), td.Dataset(tmp_path / "a.csv.gz", MASSES[::-1])]
    for table in tables:
        np.testing.assert_allclose(net.predict(table), expected, atol=1e-6)


def test_other_branches_can_stand_in_for_a_models_variables(trained):
    net, frame = trained
    renamed = frame.rename(columns={"m_bb": "higgs_mass"})
    with pytest.raises(td.DataError, match="no column 'm_bb'"):
        net.predict(renamed)
    with pytest.raises(td.DataError, match="lacking: 'm_bb'; surplus: 'higgs_mass'"):
        net.predict(td.Dataset(renamed, list(renamed)[:7]))
    variables = [name.replace("m_bb", "m_bb := higgs_mass") for name in MASSES]
    np.testing.assert_allclose(net.predict(td.Dataset(renamed, variables)), net.predict(frame), atol=1e-6)


def test_a_model_without_names_says_that_it_goes_by_order(trained):
    with pytest.warns(UserWarning, match="taken in their order"):
        small_network(7).predict(trained[1][MASSES])


def test_missing_values_score_nan_and_no_events_score_nothing(trained):
    net, frame = trained
    gaps = frame.astype("Float64")
    gaps.loc[3, "m_bb"] = pd.NA
    assert np.flatnonzero(np.isnan(net.predict(gaps))).tolist() == [3]
    assert net.predict(frame[:0]).shape == net.predict(td.Dataset(frame, cut="m_bb<0")).shape == (0, 1)


def test_labels_may_be_words_or_listed_values():
    table = {"a": np.arange(3.0), "kind": np.array(["sig", "ttbar", "sig"]), "pdg": np.array([11, -11, 13])}
    words = td.Dataset(table, ["a"], label="kind")
    assert (words.classes, words.read().y.tolist()) == (("ttbar", "sig"), [1, 0, 1])
    assert td.Dataset(table, ["a"], label="pdg", classes=[13, 11, -11]).read().y.tolist() == [1, 2, 0]
    with pytest.raises(td.DataError, match=r"must count from 0.*entry 1 has -11"):
        td.Dataset(table, ["a"], label="pdg").read()


def test_a_label_in_two_spellings_is_pointed_out():
    with pytest.warns(UserWarning, match="'Signal' and 'signal' look alike"):
        td.Dataset({"a": np.ones(3), "kind": np.array(["signal", "Signal", "top"])}, label="kind").read()


def test_by_default_the_truth_and_the_weights_are_no_inputs():
    table = {name: np.ones(2) for name in ("a", "energy", "w", "b")}
    events = td.Dataset(table, targets="log(energy)", weight="2*w").read()
    assert [variable.name for variable in events.labels.variables] == ["a", "b"]


def test_nan_in_training_names_the_file_the_variable_and_the_entry(tmp_path):
    path = write_trees(tmp_path / "a.root", t=JETS | {"y": np.array([0, 1, 1])})
    with pytest.raises(td.DataError, match=r"a.root:t: 'pt\[0\]' must be finite.*entry 1 has nan"):
        small_network(2).fit(td.Dataset(path, ["y", "pt[0]"], label="y"))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("run0.root:sgi", {}, "no tree 'sgi' .did you mean 'sig'"),
        ("run0.root", {}, "has the trees 'sig', 'bkg'"),
        ("run0.root:bkg", {"weight": "W"}, "no branch 'W' .did you mean 'w'"),
        ("run0.root:bkg", {"cut": "k<0"}, r"no events that pass \['k<0'\]"),
        ("run0.root:bkg", {"weight": "TMath::Log(w)"}, "must be finite, but entry 0 has -inf"),
        ("run0.root:bkg", {"balance": "Equal"}, "unknown balance"),
        ("run0.root:bkg", {"label": "w", "targets": "w"}, "only one of"),
        ("run2.root", {}, "no file matches"),
        ("", {}, "is a folder"),
    ],
)
def test_mistakes_are_named(two_files, tmp_path, source, options, message):
    with pytest.raises((td.Error, FileNotFoundError), match=message):
        td.Dataset(tmp_path / source, ["k"], **options).read()


@pytest.mark.parametrize("names", [(0, 1), ("0", "1"), (False, True), (-1, 1), (0, 5), (0, 1, 2)])
def test_numbered_classes_keep_their_numbers_in_any_order(names):
    sources = {name: {"y": np.array([y])} for y, name in enumerate(names)}
    for given in (sources, dict(reversed(sources.items()))):
        events = td.Dataset(given).read()
        np.testing.assert_array_equal(events.y, events.x[:, 0])


def test_classes_and_targets_that_fit_neither_by_name_nor_by_place_are_refused():
    table = {"a": np.arange(8.0), "t": np.arange(8.0), "u": np.ones(8)}
    for task, known, other in (
        ("multiclass", td.Dataset(dict.fromkeys(("e", "mu", "tau"), table), ["a"]), ("tau", "muon", "e")),
        ("regression", td.Dataset(table, ["a"], targets=["t", "u", "a"]), ("u", "2*t", "a")),
    ):
        net = td.Network([td.Dense(3)], (1,), task)
        net.fit(known, epochs=1, progress=False)
        data = td.Dataset(table, targets=other) if task == "regression" else td.Dataset(dict.fromkeys(other, table))
        for use in (net.fit, lambda data, net=net: td.Report(net, data)):
            with pytest.raises(td.DataError, match="name them alike"):
                use(data)


def test_a_file_that_is_given_twice_is_pointed_out(two_files, tmp_path, recwarn):
    td.Dataset({"a": td.Source(two_files["Signal"], weight="k"), "b": td.Source(two_files["Signal"], cut="k>9")})
    assert not recwarn
    with pytest.warns(UserWarning, match=r"run0.root:sig is among the sources 2 times"):
        td.Dataset([two_files["Signal"], tmp_path / "run0.root"], tree="sig")


def test_what_is_no_table_is_refused(two_files, tmp_path):
    with uproot.open(tmp_path / "run0.root") as file:
        for source in (file["sig"], td.Source({"run0.root": "sig"})):
            with pytest.raises(td.OptionError, match="paths or from tables"):
                td.Dataset(source)
    with pytest.raises(td.DataError, match="of Events, pass x, y"):
        td.Network([td.Dense(1)], (1,)).fit(td.Dataset(two_files, ["k"]).read())


@pytest.mark.parametrize("options", [{"sort_by": 3}, {"cut": True}, {"descending": False}, {"descending": "no"}])
def test_a_collection_refuses_options_that_would_do_nothing(options):
    with pytest.raises(td.OptionError, match=next(iter(options))):
        td.Collection(["pt"], 3, **options)


def test_other_branches_can_stand_in_for_those_of_a_sequence():
    net = td.Network([td.GRU(2), td.Dense(1)], (2, 1))
    net.fit(td.Dataset(JETS, td.Collection(["pt"], 2, sort_by="eta")), [0, 1, 1], epochs=1, progress=False)
    renamed = td.Dataset({"p": JETS["pt"], "eta": JETS["eta"]}, ["pt := p"])
    np.testing.assert_array_equal(net.predict(renamed), net.predict(JETS))
