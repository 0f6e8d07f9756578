"""Work that one kernel of a plan takes over from its neighbour, which saves a launch or a pass over a tensor."""

from typing import TYPE_CHECKING

from ...graph import ops
from .kernels.conv import Conv
from .kernels.conv_methods import PASSES, Direct
from .kernels.narrow import Judgement, NarrowDense
from .kernels.norm import BatchNorm
from .kernels.pointwise import Loss

if TYPE_CHECKING:
    from .program import Program


def hand_over(program: "Program") -> None:
    for arrange in (_slopes, _sums, _loss, _images):
        arrange(program)


def _slopes(program: "Program") -> None:
    """Let a layer's only reader apply the slope of its fused activation, which saves a pass over the gradient."""
    schedule = program.schedule
    backward = [pair for pair in zip(schedule.steps, program.plan.kernels, strict=True) if pair[0].backward]
    givers = {step.input_gradients[0]: (step, kernel) for step, kernel in backward if kernel.can_slope}
    for step, kernel in backward:
        op, arriving = step.node.op, step.output_gradients[0]
        if isinstance(op, ops.Affine) and op.activation.kind in ("relu", "sigmoid", "tanh") and arriving:
            reader, giver = givers.get(schedule.root(arriving), (None, None))
            if reader and giver and schedule.root(str(reader.node.inputs[0])) == step.node.output:
                giver.slope, kernel.sloped = op.activation, True


def _sums(program: "Program") -> None:
    """Let the convolutions around a batch norm take its sums as they write, which saves a pass each way."""
    schedule, pairs = program.schedule, list(zip(program.schedule.steps, program.plan.kernels, strict=True))
    convolutions = [(step, kernel.methods) for step, kernel in pairs if isinstance(kernel, Conv)]
    writers = {step.node.output: methods[PASSES[0]] for step, methods in convolutions}
    givers = {
        (step.node.inputs[0], step.input_gradients[0]): methods.get(PASSES[1])
        for step, methods in convolutions
        if step.backward
    }
    for step, norm in pairs:
        if not (isinstance(norm, BatchNorm) and norm.takes_parts and norm.saved):
            continue
        x, arriving = str(step.node.inputs[0]), step.backward and schedule.root(str(step.output_gradients[0]))
        if not step.backward and x in writers:
            norm.moments = writers[x].leave_sums({})
        elif arriving and (giver := givers.get((step.node.output, arriving))):
            operands = {"sloped": program.tensor(x), "saved": program.at(norm.saved, norm.family.item)}
            norm.gradient_parts = giver.leave_sums(operands)


def _loss(program: "Program") -> None:
    """Let a narrow last layer compute the loss between its two passes, which makes one launch of three."""
    count, steps, kernels = program.schedule.forward_count, program.schedule.steps, program.plan.kernels
    if not 0 < count < len(steps):
        return
    (loss, layer), (judge, kernel) = steps[count - 1 : count + 1], kernels[count - 1 : count + 1]
    if not (isinstance(judge, Loss) and isinstance(kernel, NarrowDense) and layer.backward):
        return
    (z, *given), (losses, dz) = loss.node.inputs, loss.node.outputs
    plain = kernel.problem.op.activation == ops.IDENTITY and len(program.schedule.graph.readers()[str(z)]) == 1
    if plain and losses and z == layer.node.output and program.schedule.root(str(layer.output_gradients[0])) == dz:
        tensors = (program.tensor(str(name)) for name in (*given, losses))
        kernel.judgement, judge.handed_over = Judgement(judge.problem.op.kind, *tensors), True


def _images(program: "Program") -> None:
    """Let a direct convolution read an input's planes as they come. Only its weights' gradient needs them turned."""
    graph, pairs = program.schedule.graph, list(zip(program.schedule.steps, program.plan.kernels, strict=True))
    turns = {
        step.node.output: (str(step.node.inputs[0]), kernel)
        for step, kernel in pairs
        if isinstance(op := step.node.op, ops.Transpose)
        and step.node.inputs[0] in graph.inputs
        and op.order == (0, *range(2, len(op.order)), 1)
    }
    for step, kernel in pairs:
        x = str(step.node.inputs[0]) if isinstance(kernel, Conv) else None
        if x in turns and isinstance(method := kernel.methods[PASSES[0]], Direct):
            planes, turn = turns[x]
            method.planes = program.tensor(planes)
            needed = any(kernel.problem.gradients) or len(graph.readers()[x]) > 1
            turn.handed_over = not needed
