"""Settings of ideal links."""

from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import PerWorker, check_length, spread
from gradwave.harness.settings.capabilities import Capability
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.networks.base import NetworkSettings


class LinksSettings(NetworkSettings):
    """Ideal links with no packets and no loss. With no rate, capacity or latency the network is instant."""

    kind: Literal["links"] = "links"
    rate_bps: Annotated[PerWorker, spread(1e-3, 1e18)] | None = None
    """Each worker's rate, in each direction: a number, a list, or `{from, to}`."""
    latency_s: Annotated[PerWorker, spread(0, 1e6)] = 0.0
    """The one-way latency of each worker's link: a number, a list, or `{from, to}`. A message between two workers has
    both of theirs."""
    capacity_bps: Annotated[float, Field(ge=1e-3, le=1e18)] | None = None
    """The total rate of all links together, which they share fairly."""
    downlink: Literal["unicast", "instant"] = "unicast"
    """`instant` delivers what the server sends in no time."""

    @property
    def builder(self) -> str:
        return "gradwave.harness.networks.links.network:build"

    def describe(self) -> list[str]:
        return ["ideal links" if self.changed("rate_bps", "capacity_bps", "latency_s") else "instant links"]

    def capabilities(self) -> dict[Capability, bool | str]:
        return {
            "peers": True,
            "broadcast": True,
            "presence": True,
            "whole messages": True,
            "unicast downlink": True,
            "instant downlink": self.downlink == "instant" or "downlink",
            "competing downloads": True,
        }

    def settle(self, run: CommonSettings) -> None:
        check_length("network.rate_bps", self.rate_bps, run.workers.count)
        check_length("network.latency_s", self.latency_s, run.workers.count)
