"""What comes before the first step of a fit: agreement between ranks, a checkpoint to resume, and the events."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import OptionError
from ..inputs import is_dataset
from ..records import Record
from . import preparation
from .feed import Feed
from .history import History
from .loop import Fit, Settings
from .sample import Sample
from .strategy import Phase

if TYPE_CHECKING:
    from ..network import Network


def fit(network: "Network", events: tuple[Any, Any, Any, Any], settings: Settings, memory: Any) -> History:
    """`events` are x, y, weights and lengths. All ranks start from the weights, transforms and seed of rank 0."""
    team, checkpoint = settings.team, settings.checkpoint
    identity = _identity(network, settings)
    _agree(
        settings,
        identity | {"epochs": [phase.epochs for phase in settings.strategy.phases], "checkpoint": bool(checkpoint)},
    )
    blueprint, weights = team.first((network.blueprint, network._weights))
    identity |= {"seed": blueprint.seed, "number of ranks": team.size}
    saved = checkpoint.read() if checkpoint else None
    if checkpoint and saved:
        checkpoint.compare(saved["fit"].get("identity"), identity)
        blueprint, weights = saved["blueprint"], dict(saved["weights"])
    source = network
    if blueprint is not network.blueprint:
        source = copy.copy(network)
        source.blueprint = blueprint
    feed = _feed(source, events, settings, memory)
    _agree(settings, {"use of lengths": feed.padded, "use of validation": feed.validation is None})
    if all(role == "statistic" for role in blueprint.objective(weights, feed.padded).roles.values()):
        raise team.shared(OptionError("this network has no weights to train"))
    identity["events"] = tuple(team.gather((feed.training.events, feed.fingerprint)))
    if checkpoint and saved:
        checkpoint.compare(saved["fit"]["identity"], identity)
    return Fit(network, weights, feed, settings, identity).run(saved and saved["fit"])


def _feed(network: "Network", events: tuple[Any, Any, Any, Any], settings: Settings, memory: Any) -> Feed:
    team, validation = settings.team, settings.strategy.validation
    if is_dataset(events[0]) and all(given is None for given in events[1:]):
        from . import streaming

        if streamed := streaming.feed(network, events[0], settings, memory):
            return streamed
    elif memory is not None:
        raise team.shared(OptionError("memory goes with a Dataset that has its own classes or targets and weights"))
    with team.together():
        sample = Sample.of(network.blueprint, network.output_shape, *events, labels=network.labels)
    fingerprinted = bool(settings.checkpoint)
    return preparation.feed(
        network.blueprint, sample, validation, network._placement, team, fingerprinted=fingerprinted
    )


def _identity(network: "Network", settings: Settings) -> dict[str, Any]:
    """What makes a fit the same one, in words that can be stored and compared. The number of epochs may change."""
    blueprint, phases = network.blueprint, settings.strategy.phases
    return {
        "layers": repr((blueprint.inputs, blueprint.layers, sorted(network._weights))),
        "task, loss or dtype": repr((blueprint.task, blueprint.loss, blueprint.dtype)),
        "transforms": repr((blueprint.transforms, blueprint.target_transforms)),
        "batch_size": tuple(phase.batch_size for phase in phases),
        "optimizer": tuple(map(_optimizer, phases)),
        "patience": tuple((phase.patience, phase.check_every) for phase in phases),
        "dropout": repr([phase.dropout for phase in phases]),
        "shuffle": bool(settings.shuffle),
    }


def _optimizer(phase: Phase) -> str:
    """A schedule that is a plain function cannot be compared."""
    optimizer = phase.optimizer
    return repr(optimizer if isinstance(optimizer.schedule, Record) else replace(optimizer, schedule=None))


def _agree(settings: Settings, facts: dict[str, Any]) -> None:
    everyone = settings.team.gather(facts)
    for rank, theirs in enumerate(everyone):
        for key in (key for key in facts if theirs[key] != everyone[0][key]):
            raise settings.team.shared(OptionError(f"ranks 0 and {rank} differ in their {key}"))
