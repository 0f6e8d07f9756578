"""The `cpu` architecture's entry point."""

import functools
from dataclasses import replace

from ...errors import OptionError
from ...graph import Graph, ops
from ...schedule import Schedule, fuse_pools, optimized
from ..base import Backend, Engine, Objective, Passes, Trainer
from ..options import Options
from . import instruction_sets, threads
from .engine import CpuEngine
from .kernels import KERNELS, layer_norm, planes, time_first
from .kernels.base import Target
from .kernels.conv import ALGORITHMS, with_maxima
from .kernels.conv_tiles import safe_sides
from .passes import CpuPasses
from .trainer import CpuTrainer


class CpuBackend(Backend):
    name = "cpu"
    kernels = KERNELS

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        options.allow(self.name, device=(None,), precision=("full", "bf16"))
        options.allow_convolutions(self.name, *ALGORITHMS, "amx")
        self.instruction_set = instruction_sets.chosen()
        if self.instruction_set != "amx":
            options.allow("cpu without AMX", precision=("full",))
            options.allow_convolutions("cpu without AMX", *ALGORITHMS)
        self.threads = options.threads or threads.available()
        if self.threads > (most := instruction_sets.runtime().MOST_THREADS):
            raise OptionError(f"threads must be at most {int(most)}, not {self.threads}")

    def describe(self) -> str:
        return self._target(self.threads).describe()

    def for_rank(self, local_rank: int, sharing: int) -> Backend:
        return CpuBackend(self.options.changed(threads=self.options.threads or max(1, self.threads // sharing)))

    def prepare(self, graph: Graph, *, training: bool) -> Graph:
        lanes = instruction_sets.kernels(self.instruction_set, "float32").VECTOR_LANES
        unlimited = self.options.scratchpad_limit is None
        if training:
            on_planes = functools.partial(planes.pays_in_training, lanes) if graph.holds(ops.Softmax) else None
            graph = optimized(graph, training=True, stays=on_planes)
            return with_maxima(graph) if unlimited else graph
        pays = functools.partial(planes.pays, lanes, safe_sides(graph))
        stays = pays if unlimited and self.options.conv_forward == "auto" else None
        graph = layer_norm.merged(time_first.merged(optimized(graph, training=False, stays=stays)))
        return fuse_pools(graph, planes.takes_pool) if unlimited else graph

    def engine(self, graph: Graph) -> Engine:
        return CpuEngine(self.prepare(graph, training=False), self._target(self.threads))

    def passes(self, schedule: Schedule, capacity: int) -> Passes:
        graph = schedule.graph
        # Moving a byte takes about as long as a multiply-add.
        work = graph.work(capacity) + sum(graph.types[name].nbytes(capacity) for name in graph.inputs + graph.outputs)
        team = self.threads if self.options.debug else threads.worthwhile(work, self.threads)
        return CpuPasses(schedule, capacity, self._target(team))

    def trainer(self, objective: Objective) -> Trainer:
        return CpuTrainer(objective, self, replace(self._target(self.threads), fitting=True))

    def _target(self, count: int) -> Target:
        return Target(self.kernels, self.instruction_set, self.options, count)
