"""ROOT's SOFIE. Not every ROOT has its ONNX parser, so a macro adds the nodes of the peers' ONNX model one by one."""

import subprocess

from onnx import helper, numpy_helper

from .onnx_model import model

_OPERATORS = (
    "Gemm",
    "Conv",
    "Pool",
    "BatchNormalization",
    "LSTM",
    "GRU",
    "Transpose",
    "Reshape",
    "Relu",
    "Tanh",
    "Sigmoid",
)
_MACRO = """
using namespace TMVA::Experimental::SOFIE;

template <class T>
void constant(RModel& model, std::string name, std::vector<size_t> shape) {{
    std::vector<T> values(ConvertShapeToLength(shape));
    std::ifstream(name, std::ios::binary).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    model.AddInitializedTensor(name, shape, values.data());
}}

void generate() {{
    RModel model("rival", "");
    model.AddInputTensorInfo("x", ETensorType::FLOAT, std::vector<size_t>{shape});
    model.AddInputTensorName("x");
    {lines}
    model.AddOutputTensorNameList({{"{output}"}});
    model.Generate();
    model.OutputGenerated("rival.hxx");
}}
"""

SUPPORT = """
#include <numeric>
std::size_t TMVA::Experimental::SOFIE::ConvertShapeToLength(const std::vector<size_t>& shape) {
    return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies<>());
}
"""
"""All that generated code needs of ROOT's libraries, which may want another libstdc++ than Python has loaded."""


def _braced(values):
    return f"{{{', '.join(map(str, values))}}}"


def _names(names, count=0):
    return ", ".join(f'"{name}"' for name in [*names, *[""] * (count - len(names))])


def _operator(node, rectified):
    """The constructor call that SOFIE's parser makes for a node."""
    a = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    names = _names([*node.input, *(rectified or node.output)])
    match node.op_type:
        case "Gemm":
            return f"Gemm<float>(1, 1, 0, 0, {names}{', EActivationType::RELU' * bool(rectified)})"
        case "Conv":
            window = ", ".join(_braced(a[name]) for name in ("kernel_shape", "pads", "strides"))
            return f'Conv<float>("NOTSET", {{1, 1}}, 1, {window}, {names})'
        case "MaxPool":
            window = f"{_braced(a['kernel_shape'])}, {{0, 0, 0, 0}}, {_braced(a['strides'])}"
            return f'Pool<float>(MaxPool, {{"NOTSET", 0, 0, 0, {{1, 1}}, {window}}}, {names})'
        case "BatchNormalization":
            return f"BatchNormalization<float>({a['epsilon']}, 0.9, 0, {names})"
        case "LSTM" | "GRU":
            options, inputs, outputs = ("0, 0", 8, 3) if node.op_type == "LSTM" else ("0, 1", 6, 2)
            names = f"{_names(node.input, inputs)}, {_names(node.output, outputs)}"
            return f'{node.op_type}<float>({{}}, {{}}, {{}}, 0, "forward", {a["hidden_size"]}, {options}, {names})'
        case "Transpose":
            return f"Transpose<float>({_braced(a['perm'])}, {names})"
        case "Flatten" | "Squeeze":
            return f"Reshape({node.op_type}, 1, {_names(node.input, 2)}, {_names(node.output)})"
    return f"{node.op_type}<float>({names})"


def write(workload, folder, root_prefix):
    """Have SOFIE write rival.hxx and rival.dat for one event."""
    graph, lines = model(workload, 1).graph, []
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        values.tofile(folder / tensor.name)
        element = "float" if values.dtype.kind == "f" else "int64_t"
        lines.append(f'constant<{element}>(model, "{tensor.name}", {_braced(values.shape)});')
    nodes = list(graph.node)
    while nodes:
        node = nodes.pop(0)
        fused = node.op_type == "Gemm" and nodes[0].op_type == "Relu"
        lines.append(f"model.AddOperatorReference(new ROperator_{_operator(node, fused and nodes.pop(0).output)});")
    includes = "".join(
        f"#include <TMVA/{name}.hxx>\n" for name in ("RModel", *(f"ROperator_{op}" for op in _OPERATORS))
    )
    macro = _MACRO.format(shape=_braced((1, *workload.shape)), lines="\n    ".join(lines), output=graph.output[0].name)
    (folder / "generate.C").write_text(includes + macro)
    subprocess.run([root_prefix / "bin" / "root", "-l", "-b", "-q", "generate.C"], cwd=folder, check=True)
