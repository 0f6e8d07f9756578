"""A training job: the settings of `train`, from its options and its TOML file, made into a dataset and a network."""

import glob
import inspect
import os
import tomllib
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.dataset import Dataset
from ..data.source import Source
from ..data.variables import Collection as Jagged
from ..errors import FormatError, OptionError, nearest
from ..network import Network
from ..training.strategy import Strategy

_LAYOUT = "DENSE|64|TANH,DENSE|64|TANH,DENSE|64|TANH,DENSE|0|LINEAR"
_PATHS = ("output", "report", "checkpoint")
_TEXTS = ("tree", "layout", "transform", "options", *_PATHS, "architecture")

Job = dict[str, Any]


def read(path: str, known: Collection[str]) -> Job:
    """The file's settings. Its paths count from its own folder."""
    try:
        job = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is no TOML file in UTF-8: {error}") from None
    job = {key.replace("-", "_"): value for key, value in job.items()}
    _check_keys(path, job, known)
    for key, value in job.items():
        kind = str if key in _TEXTS else bool if key in ("quiet", "no_report") else dict if key == "classes" else object
        if not isinstance(value, kind):
            raise OptionError(f"{path}: {key} must be a {'table' if kind is dict else kind.__name__}, not {value!r}")
    folder = os.path.dirname(path)
    job |= {key: os.path.join(folder, os.path.expanduser(job[key])) for key in _PATHS if key in job}
    job |= {key: _source(key, job[key], folder) for key in ("signal", "background", "data") if key in job}
    if "classes" in job:
        job["classes"] = {name: _source(f"classes.{name}", given, folder) for name, given in job["classes"].items()}
    if isinstance(job.get("variables"), dict):
        job["variables"] = _built(Jagged, "variables", job["variables"])
    return job


def dataset(job: Job) -> Dataset:
    classes = {name.title(): job[name] for name in ("signal", "background") if name in job}
    for name in ("signal", "background"):
        if f"{name}_weight" in job:
            if name not in job:
                raise OptionError(f"--{name}-weight goes with --{name}")
            classes[name.title()] = Source(job[name], weight=job[f"{name}_weight"])
    for name in classes.keys() & job.get("classes", {}).keys():
        raise OptionError(f"the class {name} is given twice")
    classes |= job.get("classes", {})
    if bool(classes) == ("data" in job) or ("data" in job) != ("label" in job or "targets" in job):
        raise OptionError("give --signal and --background, several --class, or --data with --label or --targets")
    if "targets" in job and "balance" in job:
        raise OptionError("--balance is for classes, and --targets has none")
    if "variables" not in job:
        raise OptionError("--variables is missing; `tmva-dnn inspect FILE` lists the branches")
    names = ("tree", "cut", "weight", "label", "targets", "balance", "decimal")
    return Dataset(classes or job["data"], job["variables"], **{name: job[name] for name in names if name in job})


def network(job: Job, events: Dataset) -> Network:
    first = next(events.chunks(), None) or events.read()
    labels, shape = first.labels, first.x.shape[1:]
    task = "regression" if labels.targets else "binary" if len(labels.classes) == 2 else "multiclass"
    if "options" in job and ("layout" in job or "transform" in job):
        raise OptionError("with --options, the layout and the transform go into that string")
    options = job.get("options") or ":".join(
        [
            f"Layout={job.get('layout', _LAYOUT)}",
            f"VarTransform={job.get('transform', 'N')}",
            "WeightInitialization=XAVIERUNIFORM",
            *(["ErrorStrategy=MUTUALEXCLUSIVE"] if task == "multiclass" else []),
        ]
    )
    columns = () if labels.collections else labels.variables
    made = Network.from_tmva_options(
        options,
        shape,
        task,
        outputs=len(labels.targets) or (1 if task == "binary" else len(labels.classes)),
        variables=[f"{variable.name} := {variable.expression}" for variable in columns],
        classes=labels.classes,
        architecture=job.get("architecture", None if "options" in job else "auto"),
        seed=job.get("seed", None if "options" in job else 0),
        threads=job.get("threads"),
    )
    made.labels = replace(made.labels, classes=())  # so that fit learns them, and misses an empty one
    made.strategy = made.strategy if "options" in job else Strategy()
    if "learning_rate" in job:
        made.strategy = _at_rate(made.strategy, job["learning_rate"])
    return made


def _at_rate(strategy: Strategy, rate: float) -> Strategy:
    """Each phase keeps its kind of optimiser, with its momentum and penalties."""
    phases = (replace(phase, optimizer=replace(phase.optimizer, learning_rate=rate)) for phase in strategy.phases)
    return replace(strategy, phases=tuple(phases))


def fit_settings(job: Job) -> dict[str, Any]:
    """What the user gave goes before a booking string's TrainingStrategy."""
    names = ("epochs", "batch_size", "validation", "patience", "memory", "checkpoint_seconds")
    return {name: job[name] for name in names if name in job} | {"progress": not job.get("quiet")}


def _source(where: str, given: Any, folder: str) -> Any:
    if isinstance(given, list):
        return [_source(where, item, folder) for item in given]
    if isinstance(given, dict):
        return _built(
            Source, where, given | {key: _source(where, given[key], folder) for key in given.keys() & {"files"}}
        )
    if not isinstance(given, str):
        raise OptionError(f"{where} must be a path, a list of them or a table with `files`, not {given!r}")
    path = os.path.expanduser(given)
    return path if "://" in path else os.path.join(glob.escape(folder), path)


def _built(kind: Callable[..., Any], where: str, given: dict[str, Any]) -> Any:
    parameters = inspect.signature(kind).parameters
    _check_keys(where, given, parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise OptionError(f"{where}: {name} is missing")
    return kind(**given)


def _check_keys(where: str, given: dict[str, Any], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise OptionError(f"{where}: unknown key {key!r}{nearest(key, known)}")
