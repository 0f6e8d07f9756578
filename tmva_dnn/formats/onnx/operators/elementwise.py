"""Operators that work element by element."""

import math

from ....errors import UnsupportedError
from ....graph import FLOATS, ops
from ..builder import Builder
from ..files import element_type
from ..nodes import Node, operator
from ..views import View

ACTIVATIONS = {
    "Cos": "cos",
    "Elu": "elu",
    "Erf": "erf",
    "Exp": "exp",
    "HardSigmoid": "hard_sigmoid",
    "LeakyRelu": "leaky_relu",
    "Log": "log",
    "Reciprocal": "reciprocal",
    "Selu": "selu",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
    "ThresholdedRelu": "thresholded_relu",
}
COMPARISONS = {"Equal": "equal", "Less": "less", "LessOrEqual": "less_equal"}


def constant_names(operator: str) -> tuple[str, str]:
    """The attributes that hold an activation's constants."""
    return ("alpha", "gamma") if operator == "Selu" else ("alpha", "beta")


@operator(*ACTIVATIONS)
def activation(b: Builder, node: Node, x: View) -> View:
    usual = ops.Activation(ACTIVATIONS[node.kind])
    pairs = zip(constant_names(node.kind), (usual.alpha, usual.beta), strict=True)
    return b.function(usual.kind, x, *(node.number(name, value) for name, value in pairs if value is not None))


@operator("Relu")
def relu(b: Builder, node: Node, x: View) -> View:
    return b.function("relu", x) if x.dtype in FLOATS else b.binary("max", x, 0)


@operator("Gelu")
def gelu(b: Builder, node: Node, x: View) -> View:
    return b.function("gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh", x)


@operator("HardSwish")
def hard_swish(b: Builder, node: Node, x: View) -> View:
    return b.binary("mul", x, b.function("hard_sigmoid", x, 1 / 6, 0.5))


@operator("Mish")
def mish(b: Builder, node: Node, x: View) -> View:
    return b.binary("mul", x, b.function("tanh", b.function("softplus", x)))


@operator("Swish")
def swish(b: Builder, node: Node, x: View) -> View:
    alpha = node.number("alpha", 1)
    return b.binary("mul", x, b.function("sigmoid", x if alpha == 1 else b.binary("mul", x, alpha)))


@operator("PRelu")
def parametric_relu(b: Builder, node: Node, x: View, slope: View) -> View:
    return b.where(b.compare("less", x, 0), b.binary("mul", x, slope), x)


def magnitude(b: Builder, x: View) -> View:
    if x.dtype in FLOATS:
        return b.function("symmetric_relu", x)
    return x if x.dtype.startswith("uint") else b.binary("max", x, b.binary("sub", 0, x))


@operator("Abs")
def absolute(b: Builder, node: Node, x: View) -> View:
    return magnitude(b, x)


@operator("Neg")
def negative(b: Builder, node: Node, x: View) -> View:
    return b.binary("mul", x, -1)


@operator("Sign")
def sign(b: Builder, node: Node, x: View) -> View:
    return b.where(b.compare("less", 0, x), 1, b.where(b.compare("less", x, 0), -1, x))


@operator("Floor", "Ceil")
def rounded(b: Builder, node: Node, x: View) -> View:
    """Numbers from 2^52 on are whole already."""
    whole = b.cast(b.cast(x, "int64"), x.dtype)
    if node.kind == "Floor":
        whole = b.where(b.compare("less", x, whole), b.binary("sub", whole, 1), whole)
    else:
        whole = b.where(b.compare("less", whole, x), b.binary("add", whole, 1), whole)
    return b.where(b.compare("less", magnitude(b, x), 2.0**52), whole, x)


@operator("Add", "Sub", "Mul", "Div", "Max", "Min")
def arithmetic(b: Builder, node: Node, *operands: View) -> View:
    return b.binary(node.kind.lower(), *operands)


@operator("Sum", "Mean")
def total(b: Builder, node: Node, *operands: View) -> View:
    result = b.binary("add", *operands)
    return result if node.kind == "Sum" else b.binary("div", result, len(operands))


@operator("Pow")
def power(b: Builder, node: Node, x: View, exponent: View) -> View:
    constant = b.known(exponent)
    if constant is not None and constant.size == 1 and constant.item() == 2:
        x = b.ranked(x, exponent.rank)
        return b.function("square", x) if x.dtype in FLOATS else b.binary("mul", x, x)
    dtype = x.dtype if x.dtype in FLOATS else "float64"
    return b.cast(b.binary("pow", b.cast(x, dtype), b.cast(exponent, dtype)), x.dtype)


@operator("Mod")
def remainder(b: Builder, node: Node, x: View, divisor: View) -> View:
    if x.dtype in FLOATS:
        raise UnsupportedError("only integers are supported")
    rest = b.binary("sub", x, b.binary("mul", b.binary("div", x, divisor), divisor))
    if node.flag("fmod"):
        return rest
    opposed = b.where(b.compare("less", divisor, 0), b.compare("less", 0, rest), b.compare("less", rest, 0))
    return b.where(opposed, b.binary("add", rest, divisor), rest)


@operator("Clip")
def clip(b: Builder, node: Node, x: View, low: View | None = None, high: View | None = None) -> View:
    for kind, name, given in (("max", "min", low), ("min", "max", high)):
        bound = given or node.number(name, None)
        if kind == "max" and x.dtype in FLOATS and given and not given.rank and given.name in b.zeros:
            x = b.function("relu", x)  # which a product in front takes over
        elif bound is not None:
            x = b.binary(kind, x, bound)
    return x


@operator(*COMPARISONS)
def comparison(b: Builder, node: Node, left: View, right: View) -> View:
    return b.compare(COMPARISONS[node.kind], left, right)


@operator("Greater", "GreaterOrEqual")
def mirrored_comparison(b: Builder, node: Node, left: View, right: View) -> View:
    return b.compare(COMPARISONS[node.kind.replace("Greater", "Less")], right, left)


@operator("Not")
def negation(b: Builder, node: Node, x: View) -> View:
    return b.where(x, False, True)


@operator("And", "Or", "Xor")
def connective(b: Builder, node: Node, left: View, right: View) -> View:
    if node.kind == "And":
        return b.where(left, right, False)
    return b.where(left, True if node.kind == "Or" else negation(b, node, right), right)


@operator("IsNaN")
def is_nan(b: Builder, node: Node, x: View) -> View:
    return negation(b, node, b.compare("equal", x, x))


@operator("IsInf")
def is_infinite(b: Builder, node: Node, x: View) -> View:
    high = b.compare("equal", x, math.inf if node.flag("detect_positive", True) else math.nan)
    return b.where(high, True, b.compare("equal", x, -math.inf if node.flag("detect_negative", True) else math.nan))


@operator("Where")
def where(b: Builder, node: Node, condition: View, chosen: View, other: View) -> View:
    return b.where(condition, chosen, other)


@operator("Cast", "CastLike")
def cast(b: Builder, node: Node, x: View, like: View | None = None) -> View:
    node.moot("saturate", "round_mode")  # They concern 8-bit floats, which are refused.
    return b.cast(x, like.dtype if like else element_type(node.integer("to")))


@operator("Identity")
def identity(b: Builder, node: Node, x: View) -> View:
    return x


@operator("Dropout")
def dropout(b: Builder, node: Node, x: View, ratio: View | None = None, training: View | None = None) -> list[View]:
    node.moot("seed", "ratio")
    if training and b.needed(training.name, "its training_mode").any():
        raise UnsupportedError("training_mode is not supported; export the model in evaluation mode")
    return [x, b.filled(1, x.shape, "bool" if node.opset >= 10 else x.dtype)] if node.wants(1) else [x]
