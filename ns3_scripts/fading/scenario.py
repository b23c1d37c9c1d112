"""A user's scenario that returns ns-3 loss models, as the fading and the cellular network both take one."""

from dataclasses import dataclass
from typing import Any

from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.settings.networks.fading import FadingSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference
from gradwave.ns3_scripts.simulator.wheel import blame, call_scenario


@dataclass(frozen=True)
class Cell:
    """What a user's scenario is given. It returns a `PropagationLossModel`, or a list of them to be chained.

    Attributes:
        workers: How many there are.
        nodes: An `ns.NodeContainer`, the server first. A node that is given no mobility model stands at the origin
            on `fading`, and where the layout puts it on `cellular`.
    """

    workers: int
    settings: FadingSettings | CellularSettings
    nodes: Any


def run_scenario(ns: Any, native: Any, settings: FadingSettings | CellularSettings, workers: int) -> tuple[Any, Any]:
    """The nodes, and the `Ptr` of the first loss model, to which the others are chained."""
    scenario, key = settings.scenario, "network.scenario"
    assert isinstance(scenario, Reference)
    nodes = ns.NodeContainer()
    nodes.Create(workers + 1)
    with blame(f"{key}: {scenario.label}"):
        result = call_scenario(scenario, Cell(workers, settings, nodes), settings.scenario_options)
    models = list(result) if isinstance(result, list | tuple) else [result]
    if not models or not all(_is_loss_model(ns, model) for model in models):
        raise InputError(
            f"{key}: {scenario.label} must return an ns-3 PropagationLossModel or a list of them, "
            "made as in ns.CreateObject[ns.NakagamiPropagationLossModel]()"
        )
    first, *others = (ns.cppyy.addressof(model.__deref__()) for model in models)
    if not all(native.Chain(first, following) for following in others):
        raise InputError(f"{key}: it lists a model twice, or one that is chained already")
    return nodes, models[0]


def _is_loss_model(ns: Any, value: Any) -> bool:
    """Only a `Ptr` counts: a model made without `CreateObject` lacks the defaults of its attributes."""
    return hasattr(value, "__deref__") and bool(value) and isinstance(value.__deref__(), ns.PropagationLossModel)
