"""The registry: a line for each kind of algorithm and of network. Its settings class names its implementation."""

import pkgutil
from typing import Any

from gradwave.harness.settings.algorithms.base import OwnAlgorithmSettings
from gradwave.harness.settings.base import Section


def _by_kind(package: str, *names: str) -> dict[str, type[Section]]:
    schemas = [pkgutil.resolve_name(f"{__package__}.{package}.{name}") for name in names]
    return {schema.model_fields["kind"].default: schema for schema in schemas}


KINDS = {
    "algorithm": _by_kind(
        "algorithms",
        "windowed_gd:WindowedGdSettings",
        "federated:FedAvgSettings",
        "federated:FedProxSettings",
        "federated:FedAsyncSettings",
        "federated:FedBuffSettings",
        "decentralized:GossipSettings",
        "decentralized:AllReduceSettings",
        "decentralized:HierarchicalSettings",
        "cocoa:CocoaSettings",
        "multitask:MultitaskSettings",
        "flower:FlowerSettings",
        "programs:ProgramsSettings",
        "base:TrafficSettings",
    ),
    "network": _by_kind(
        "networks",
        "wifi:WifiSettings",
        "fading:FadingSettings",
        "cellular:CellularSettings",
        "links:LinksSettings",
        "ip:IpSettings",
    ),
}
"""The sections whose keys depend on their `kind`. The first kind is the default."""


def default_kind(section: str) -> str:
    return next(iter(KINDS[section]))


def schema_of(section: str, table: dict[str, Any]) -> type[Section] | None:
    """The schema that the table's `kind` selects, if it is a known one."""
    kind = table.get("kind", default_kind(section))
    if isinstance(kind, str) and kind in KINDS[section]:
        return KINDS[section][kind]
    is_own = (".py" in kind or kind.startswith("live:")) if isinstance(kind, str) else callable(kind)
    return OwnAlgorithmSettings if section == "algorithm" and is_own else None
