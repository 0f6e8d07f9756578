"""ONNX's own test cases, for every model among them that holds only supported operators."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from tmva_dnn.errors import UnsupportedError
from tmva_dnn.formats.onnx import files
from tmva_dnn.formats.onnx.nodes import OPERATORS

from ..conftest import CHECKOUT
from .making import assert_same, loaded, onnxruntime_outputs

REFUSED = {
    r"attention_.*(fp16|bf16|float16|softmax_precision)|.*_b?float16|.*_b?fp?16|.*FLOAT16": "type b?float16",
    r"cast.*(FLOAT[48]|INT[24])": r"type (float[48]e|u?int[24] )",
    r"equal_string": "type string",
    r"identity_(sequence|opt)": "is not a tensor",
    r"batchnorm_.*training_mode|training_dropout": "training_mode is not supported",
    r"mod_.*float(32|64)": "only integers",
    r"not_\dd": "operator set 1;",
}
"""Cases that we refuse, each with the reason that the error must give."""

EXCLUDED = {
    r"bernoulli.*_expanded": "the expected values are one draw of NumPy's generator",
    r"logsoftmax_small_log_probability": "it asks for the relative accuracy of results within one rounding error of 0",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the overhang of ceil_mode as padding, which onnxruntime and PyTorch do not"
    ),
}


@functools.cache
def cases():
    """By the operator that comes last in the model."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    found = {kind: [] for kind in OPERATORS}
    for case in every:
        if all(node.op_type in found for graph in files.graphs(case.model.graph) for node in graph.node):
            found[case.model.graph.node[-1].op_type].append(case)
    return found


def matches(table, case):
    return [value for pattern, value in table.items() if re.match(f"test_(?:{pattern})", case.name)]


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def named(case, inputs):
    return dict(zip((value.name for value in case.model.graph.input), arrays(inputs), strict=True))


def check(case, architecture, folder):
    if reasons := matches(REFUSED, case):
        with pytest.raises(UnsupportedError, match="|".join(reasons)):
            loaded(case.model, folder, architecture).run(named(case, case.data_sets[0][0]))
        return
    model = loaded(case.model, folder, architecture)
    for inputs, outputs in case.data_sets:
        for output, expected in zip(model.run(named(case, inputs)).values(), arrays(outputs), strict=True):
            np.testing.assert_allclose(output, expected, case.rtol, case.atol, strict=True)


@pytest.mark.parametrize("kind", [kind for kind in sorted(OPERATORS) if not re.match("Random|ConstantFill", kind)])
def test_operator(kind, architecture, tmp_path):
    """ONNX has no cases for the random operators, or for the withdrawn ConstantFill."""
    assert cases()[kind]
    for case in cases()[kind]:
        try:
            if not matches(EXCLUDED, case):
                check(case, architecture, tmp_path)
        except BaseException as error:
            error.add_note(case.name)
            raise


def test_the_excluded_average_is_that_of_onnxruntime(tmp_path):
    (case,) = (case for case in cases()["AveragePool"] if matches(EXCLUDED, case))
    inputs = named(case, case.data_sets[0][0])
    assert_same(loaded(case.model, tmp_path).run(inputs), onnxruntime_outputs(case.model, inputs))


def test_the_manual_lists_the_operators():
    table = (CHECKOUT / "docs" / "onnx.md").read_text().partition("| Family | Operators |")[2].partition("\n\n")[0]
    listed = [name.strip() for row in table.splitlines()[2:] for name in row.split("|")[2].split(",")]
    assert sorted(listed) == sorted(OPERATORS)
