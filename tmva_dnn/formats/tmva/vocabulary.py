"""TMVA's names for activations, losses and the matrices of its layers."""

ACTIVATIONS = {
    "LINEAR": "identity",
    "RELU": "relu",
    "SIGMOID": "sigmoid",
    "TANH": "tanh",
    "SYMMRELU": "symmetric_relu",
    "SOFTSIGN": "softsign",
    "GAUSS": "gauss",
    "FTANH": "tanh",
}
"""A weight file gives an activation by its position here."""

LOSSES = {"C": "binary_cross_entropy", "R": "squared_error", "S": "softmax_cross_entropy"}
TASKS = {"S": "binary", "M": "multiclass", "I": "regression"}
"""By the output function."""

ANALYSIS_TYPES = {"binary": "Classification", "multiclass": "Multiclass", "regression": "Regression"}
BATCH_NORM = {"mean": "Training-mu", "variance": "Training-variance", "gamma": "Gamma", "beta": "Beta"}

GATES = {
    "rnn": [("InputWeights", "StateWeights", "Biases")],
    "lstm": [
        ("InputWeights", "InputStateWeights", "InputBiases"),
        ("ForgetWeights", "ForgetStateWeights", "ForgetBiases"),
        ("CandidateWeights", "CandidateStateWeights", "CandidateBiases"),
        ("OuputWeights", "OutputStateWeights", "OutputBiases"),
    ],
    "gru": [
        ("ResetWeights", "ResetStateWeights", "ResetBiases"),
        ("UpdateWeights", "UpdateStateWeights", "UpdateBiases"),
        ("CandidateWeights", "CandidateStateWeights", "CandidateBiases"),
    ],
}
"""The tags of a recurrent layer in file order. The gates are in our order, and the bias tags are right."""


def gate_tags(cell: str) -> tuple[list[str], list[str], list[str]]:
    """The tags that really hold each gate's input weight, recurrent weight and bias.

    Whatever their names say, the weight tags hold first all input weights and then all recurrent weights.
    """
    gates = GATES[cell]
    weights = [tag for gate in gates for tag in gate[:2]]
    return weights[: len(gates)], weights[len(gates) :], [gate[2] for gate in gates]
