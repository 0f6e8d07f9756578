"""Each contender on the GPU, in true float32, with its data on the device.

A trainer is a function that runs so many shuffled epochs, and gives the seconds of each and the last mean loss.
A predictor is a pair of functions: one queues a prediction, and one waits for a result and brings it to the host.
"""

import functools
import os
import time

import numpy as np
import torch

from ..peers import pytorch

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # The workers take the cores.
torch._dynamo.config.recompile_limit = 256  # Each network counts as a recompilation, and must not stay eager.
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def _clocked(epoch):
    def train(epochs):
        seconds = []
        for _ in range(epochs):
            start, loss = time.perf_counter(), epoch()
            seconds.append(time.perf_counter() - start)
        return seconds, loss

    return train


class Contender:
    compiles = False

    def resume(self, workload):
        """Bring back the process's settings, which preparing another workload may have changed."""


class Ours(Contender):
    """Through `fit` and `predict` alone. An epoch's time is the one in the history, which includes its shuffling."""

    def __init__(self, architecture):
        self.architecture = architecture

    def trainer(self, workload, x, y, batch):
        net = workload.network(self.architecture)
        settings = {"batch_size": batch, "optimizer": workload.optimizer, "validation": None, "progress": False}

        def train(epochs):
            history = net.fit(x, y, lengths=workload.lengths(len(x)), epochs=epochs, **settings)
            return history.seconds, history.loss[-1]

        return train

    def predictor(self, workload, x):
        net, columns = workload.network(self.architecture), _on_device(workload, x)
        return functools.partial(net.predict, *columns), np.asarray


def _on_device(workload, x, **layout):
    """x, and the lengths if there are any."""
    lengths = [torch.from_numpy(workload.lengths(len(x))).cuda()] if workload.ragged else []
    return [torch.from_numpy(x).cuda().contiguous(**layout), *lengths]


class PyTorch(Contender):
    """A whole step is one CUDA graph, with a fused optimiser where there is one and cuDNN's autotuning.

    With a `mode`, the graph holds what torch.compile makes of the network and its loss. So "default" is what
    "reduce-overhead" does, but with the optimiser in the graph too.
    """

    def __init__(self, channels_last=False, mode=None):
        self.mode, self.compiles = mode, bool(mode)
        self.layout = {"memory_format": torch.channels_last} if channels_last else {}

    def trainer(self, workload, x, y, batch):
        model = pytorch.network(workload).cuda().to(**self.layout)
        start = {name: values.clone() for name, values in model.state_dict().items()}
        optimizer, loss_of = pytorch._optimizer(workload.optimizer, model.parameters()), pytorch._LOSSES[workload.task]
        optimizer.param_groups[0]["capturable"] = True
        if isinstance(optimizer, torch.optim.Adagrad):  # It is fused for the CPU only.
            optimizer = torch.optim.Adagrad(model.parameters(), workload.optimizer.learning_rate, foreach=True)
        columns = _on_device(workload, x, **self.layout)
        y = torch.from_numpy(y[:, None] if workload.task == "binary" else y).cuda()
        order = torch.arange(len(x), device="cuda").reshape(-1, batch)
        turn, total = torch.zeros(1, dtype=torch.long, device="cuda"), torch.zeros((), device="cuda")

        @self._compiled
        def objective(rows):
            return loss_of(model(*(column[rows] for column in columns)), y[rows])

        def step():
            rows = order.index_select(0, turn)[0]
            optimizer.zero_grad()
            with torch.device("cuda"):
                loss = objective(rows)
            loss.backward()
            optimizer.step()
            total.add_(loss.detach())
            turn.add_(1)

        graph, _ = _captured(step, turn.zero_)
        model.load_state_dict(start)
        for state in optimizer.state.values():
            for values in state.values():
                values.zero_()

        def epoch():
            torch.randperm(len(x), out=order.view(-1))
            turn.zero_(), total.zero_()
            for _ in range(len(order)):
                graph.replay()
            return float(total) / len(order)

        epoch.memory = step  # A graph does not keep the tensors that it uses.
        return _clocked(epoch)

    def predictor(self, workload, x):
        model = pytorch.network(workload).cuda().to(**self.layout).eval()
        columns, output = _on_device(workload, x, **self.layout), pytorch._OUTPUTS[workload.task]
        with torch.no_grad(), torch.device("cuda"):
            graph, y = _captured(function := self._compiled(lambda: output(model(*columns))))
        return graph.replay, lambda _, memory=function: y.cpu().numpy()

    def _compiled(self, function):
        return torch.compile(function, dynamic=False, mode=self.mode, disable=not self.compiles)


def _captured(function, reset=lambda: None):
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            function(), reset()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


class Jax(Contender):
    """An epoch is one compiled scan, with so many of its steps `unrolled`."""

    compiles = True

    def __init__(self, unrolled=1):
        import jax

        from ..peers import xla

        jax.config.update("jax_platforms", "cuda")
        jax.config.update("jax_default_matmul_precision", "highest")
        self.jax, self.xla, self.unrolled = jax, xla, unrolled

    def resume(self, workload):
        self.jax.config.update("jax_enable_x64", workload.dtype == "float64")

    def trainer(self, workload, x, y, batch):
        train = self.xla.trainer(workload, x, y, batch, None, unrolled=self.unrolled)
        return _clocked(lambda: train(1))

    def predictor(self, workload, x):
        jax, xla = self.jax, self.xla
        weights, columns = xla._weights(workload), jax.device_put((x, workload.lengths(len(x))))
        compiled = jax.jit(lambda *operands: xla._OUTPUTS[workload.task](xla._logits(workload, *operands)))
        return lambda: compiled(weights, *columns), np.asarray
