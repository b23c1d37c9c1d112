"""What the settings of all networks share."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any

from pydantic import PlainValidator

from gradwave.harness.settings.base import Section, is_number
from gradwave.harness.settings.capabilities import Capability, Need
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.support.errors import InputError


def _attributes(table: Any) -> dict[str, str | bool | float]:
    if not isinstance(table, dict):
        raise ValueError('must be a table, such as { "ns3::WifiMac::FrameRetryLimit" = 65535 }')
    for name, value in table.items():
        if not isinstance(name, str) or not name.startswith("ns3::") or name.count("::") < 2:
            raise ValueError(f'{name!r} is not an attribute\'s name, such as "ns3::WifiMac::FrameRetryLimit"')
        if not (isinstance(value, str | bool) or is_number(value)):
            raise ValueError(f"{name} = {value!r} is not a number, text or boolean")
    return table


Attributes = Annotated[dict[str, str | bool | int | float], PlainValidator(_attributes)]
"""Defaults of ns-3's attributes, by name."""


class NetworkSettings(Section):
    kind: str

    @property
    def builder(self) -> str:
        """`module:name` of the network. It is called with this section, the run's settings and the seeds."""
        raise NotImplementedError

    def describe(self) -> list[str]:
        """The parts of the line that a run prints. Where points differ, parts in the same place are alternatives."""
        return [self.kind]

    def capabilities(self) -> dict[Capability, bool | str]:
        """What this kind can do: True, or else the key whose value rules it out here. It lacks those left out."""
        raise NotImplementedError

    def can(self, capability: Capability) -> bool:
        return self.capabilities().get(capability) is True

    def require(self, need: Need) -> None:
        if (obstacle := self.capabilities().get(need.capability, "kind")) is not True:
            asking = f"{need.key} is" if ":" in need.key else f"{need.key}:"
            raise InputError(f"{asking} not available with {self._written(str(obstacle))}; change one of the two")

    def slot_capacity_bytes(self, purpose: str) -> int | None:
        """On a network that counts whole slots, what one carries of a message with this purpose."""
        return None

    def settle(self, run: CommonSettings) -> None:
        """Check this section against the others, and fill in the values that depend on them."""

    def _written(self, key: str) -> str:
        value = getattr(self, key)
        return f"network.{key}" if isinstance(value, list) else f"network.{key} = {json.dumps(value)}"

    def _beyond(self, supported: Collection[str]) -> list[str]:
        """The keys in use that an engine's list lacks. So a new setting is refused until someone lists it."""
        return self.changed(*(key for key in type(self).model_fields if key not in supported))

    def _refuse(self, keys: Iterable[str], obstacle: str) -> None:
        """Refuse any of these keys that does not have its default value."""
        for key in self.changed(*keys):
            raise InputError(f"network.{key}: not available with {obstacle}; change one of the two")


def network_line(networks: Sequence[NetworkSettings]) -> str:
    """What the points of a study run on, with the defaults that they were given."""

    def either(parts: Iterable[str]) -> str:
        distinct = [part for part in dict.fromkeys(parts) if part]
        return " or ".join(distinct if len(distinct) <= 3 else [*distinct[:2], "others"])

    by_kind: dict[str, list[list[str]]] = {}
    for network in networks:
        by_kind.setdefault(network.kind, []).append(network.describe())
    kinds = (", ".join(filter(None, map(either, zip(*described, strict=True)))) for described in by_kind.values())
    return f"Network: {'; or '.join(kinds)}."
