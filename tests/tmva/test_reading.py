"""Files that TMVA wrote give the values of TMVA::Reader or, where that is wrong, those of the trained network."""

import re
import warnings

import numpy as np
import pytest

import tmva_dnn as td

from .files import NAMES, agrees, changed, matrix, reference

pytestmark = pytest.mark.filterwarnings("error")


def load_with_warning(path, words):
    with pytest.warns(UserWarning, match=f"TMVA::Reader gives other values.*{words}") as caught:
        model = td.load(path)
    assert caught[0].filename == __file__
    return model


@pytest.mark.parametrize("name", [*NAMES, "1_conv_bnorm"])
def test_values_are_the_readers(shared, name, architecture):
    path, x, expected = reference(shared, name)
    agrees(td.load(path, architecture).predict(x), expected)


@pytest.mark.parametrize("name", NAMES)
def test_values_and_names_survive_other_formats(shared, name, tmp_path):
    path, x, expected = reference(shared, name)
    model = td.load(path)
    model.save(tmp_path / "model.npz")
    model.to_tmva(tmp_path / "model.xml")
    for copy in map(td.load, (tmp_path / "model.npz", tmp_path / "model.xml")):
        agrees(copy.predict(x), expected)
        assert (copy.labels.variables, copy.labels.classes) == (model.labels.variables, model.labels.classes)


def test_names_and_expressions_stay_with_the_model(shared):
    labels = td.load(reference(shared, "dense_expressions_spectator_decorr")[0]).labels
    assert (labels.variables[0].name, labels.variables[0].expression) == ("myvar1", "var1+var2")
    assert len(labels.spectators) == 1
    assert td.load(reference(shared, "dense_background_first_scale")[0]).labels.classes == ("Background", "Signal")


def test_an_image_may_be_flat_or_shaped(shared):
    path, x, expected = reference(shared, "conv_stride_padding")
    agrees(td.load(path).predict(x.reshape(-1, 2, 7, 6)), expected)


def test_a_loaded_network_trains_on(shared):
    path, x, expected = reference(shared, "dense_higgs_gauss")
    model = td.load(path)
    history = model.fit(x, expected > np.median(expected), epochs=20, validation=None, progress=False)
    assert history.loss[-1] < history.loss[0]


def test_batch_norm_from_a_gpu_is_per_channel(shared, tmp_path):
    path, x, reader = reference(shared, "1_conv_bnorm")

    def on_gpu(root):
        root.find("Options/Option[@name='Architecture']").text = "GPU"

    def as_convolution(root):
        norm = root.find("Weights/BatchNormLayer")
        mean, variance, gamma, beta = (
            matrix(norm.find(t)) for t in ("Training-mu", "Training-variance", "Gamma", "Beta")
        )
        scale = gamma / np.sqrt(variance + float(norm.get("Epsilon")))
        ones = dict.fromkeys(("FilterHeight", "FilterWidth", "StrideRows", "StrideCols"), "1")
        zeros = dict.fromkeys(("PaddingHeight", "PaddingWidth", "ActivationFunction"), "0")
        norm.tag, norm.attrib = "ConvLayer", {"Depth": str(len(mean)), **ones, **zeros}
        for element, tag, values in zip(
            norm, ("Weights", "Biases"), (np.diag(scale), beta - mean * scale), strict=False
        ):
            element.tag, element.text = tag, " ".join(map(str, values.ravel()))

    found = load_with_warning(changed(path, tmp_path / "gpu.xml", on_gpu), "each channel").predict(x)
    agrees(found, td.load(changed(path, tmp_path / "conv.xml", as_convolution)).predict(x))
    assert np.abs(found - reader).max() > 1e-3


def test_every_element_of_an_array_is_transformed(shared, tmp_path):
    path, x, reader = reference(shared, "2_array_transform")

    def named_apart(root):
        for group in ("Variables", ".//Selection/Input", ".//Selection/Output"):
            for index, entry in enumerate(root.find(group)):
                entry.attrib.update(Label=f"v{index}", Expression=f"v{index}")

    found = load_with_warning(path, "first element").predict(x)
    agrees(found, td.load(changed(path, tmp_path / "apart.xml", named_apart)).predict(x))
    assert np.abs(found - reader).max() > 1e-2


def test_a_transform_fitted_to_one_class_is_that_class(shared, tmp_path):
    path, x, reader = reference(shared, "3_class_transform")

    def plain(root):
        root.find("Options/Option[@name='VarTransform']").text = "D"

    def signal_last(root):
        plain(root)
        signal, _, combined = root.findall(".//Matrix")
        combined.text = signal.text

    found = load_with_warning(path, "all classes").predict(x)
    agrees(found, td.load(changed(path, tmp_path / "signal.xml", signal_last)).predict(x))
    agrees(td.load(changed(path, tmp_path / "plain.xml", plain)).predict(x), reader)


def test_every_transform_of_the_targets_is_undone(shared):
    path, x, reader = reference(shared, "4_two_target_transforms")
    model = load_with_warning(path, "only the first")
    normalize, uniformize = model.blueprint.target_transforms
    raw = (reader - normalize.offset) * normalize.factor
    expected = np.interp(raw, uniformize.values[0], uniformize.knots[0]) / normalize.factor + normalize.offset
    agrees(model.predict(x), expected, 1e-4)


def test_a_remembered_state_is_refused(shared):
    with pytest.raises(td.UnsupportedError, match=r"layer 1 .*RememberState=1.*events before it"):
        td.load(reference(shared, "5_remember_state")[0])


def test_a_legacy_network_has_its_activations(shared):
    path, x, reader = reference(shared, "6_legacy_activations")
    model = load_with_warning(path, "activations")
    weights, (normalize,) = model.get_weights(), model.blueprint.transforms["x"]

    def evaluated(*functions):
        value = (x - normalize.offset) * normalize.factor
        for number, function in enumerate(functions, 1):
            value = function(value @ weights[f"dense_{number}.weight"] + weights[f"dense_{number}.bias"])
        return 1 / (1 + np.exp(-value))

    agrees(evaluated(np.positive, np.positive, np.positive), reader)
    agrees(model.predict(x), evaluated(np.tanh, lambda z: np.maximum(z, 0), np.positive))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", " ").replace('"', "'").replace("<Weights", "<!-- note --><Weights").encode(),
        lambda text: re.sub(r"<(GeneralInfo|Options|Variables|Classes)\b.*?</\1>", "", text, flags=re.S).encode(),
        lambda text: text.replace('name="Creator" value="', 'name="Creator" value="M\xfcller').encode("latin-1"),
    ],
    ids=["CRLF", "BOM", "UTF-16", "one line", "least", "Latin-1"],
)
def test_files_as_editors_save_them(shared, tmp_path, saved):
    path, x, expected = reference(shared, "dense_relu_plain")
    (tmp_path / "saved.XML").write_bytes(saved(path.read_text()))
    agrees(td.load(tmp_path / "saved.XML").predict(x), expected)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "cut short"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "<html/>", "no TMVA weight file"),
        (lambda text: text.replace("DL::", "BDT::"), "method 'BDT'"),
        (lambda text: text.replace("<MethodSetup", '<!DOCTYPE a [<!ENTITY b "c">]><MethodSetup'), "document type"),
        (lambda text: "<a>" * 100_000, "nest deeper"),
        (lambda text: text.replace('InputWidth="', 'InputWidth="99999999'), "InputWidth"),
        (lambda text: text.replace('<DenseLayer Width="12"', '<DenseLayer Width="1200000"'), "layer 1 .* must hold"),
        (lambda text: re.sub(r"(<Biases[^>]*>)\s*\S+", r"\1nan", text), "layer 1 .*NaN"),
        (lambda text: text.replace("DenseLayer", "OddLayer"), "OddLayer.*unknown"),
        (lambda text: text.replace('NetDepth="3"', 'NetDepth="4"'), "declares 4 layers and holds 3"),
    ],
)
def test_a_damaged_file_names_the_cause(shared, tmp_path, damage, words):
    (tmp_path / "bad.xml").write_text(damage(reference(shared, "dense_relu_plain")[0].read_text()))
    with pytest.raises((td.FormatError, td.UnsupportedError), match=f"cannot load .*bad.xml.*{words}"):
        td.load(tmp_path / "bad.xml")


def test_a_network_that_tmva_never_trained_is_pointed_out(shared, tmp_path):
    def zeroed(root):
        for element in root.iterfind("Weights/*/*"):
            element.text = "0 " * len(matrix(element))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        td.load(changed(reference(shared, "dense_relu_plain")[0], tmp_path / "zero.xml", zeroed))
    assert "all weights are zero" in str(caught[0].message)
