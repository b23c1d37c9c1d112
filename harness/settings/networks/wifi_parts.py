"""What a Wi-Fi cell may hold besides its server and workers: flows, neighbouring cells and walls."""

from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import Count, Section, Whole
from gradwave.harness.settings.networks.places import point
from gradwave.harness.support.errors import InputError

MAX_PAYLOAD_BYTES = 2296
"""The largest MSDU, less the LLC header."""
MAX_ASSOCIATED = 2007
"""The association IDs that 802.11 has."""

Category = Literal["background", "best_effort", "video", "voice"]
"""EDCA's access categories, in rising priority."""
Pattern = Literal["bernoulli", "poisson", "on_off", "saturated"]


class Flow(Section):
    """Packets that one node sends to another, apart from the training. They are never sent again once dropped."""

    src: Whole
    """The sender: 0 for the server, a worker's number, or a station's."""
    dst: Whole
    """The receiver."""
    rate_bps: Annotated[float, Field(ge=0, le=1e11)] | None = None
    """The payload that it offers. A `saturated` flow needs none."""
    pattern: Pattern = "poisson"
    """How its packets arrive, as in `background_pattern`."""
    access_category: Category = "best_effort"
    """Its EDCA access category."""
    packet_bytes: Annotated[Count, Field(le=MAX_PAYLOAD_BYTES)] | None = None
    """The payload of each packet. By default `network.packet_bytes`."""

    def check_in(self, key: str, workers: int, stations: int) -> None:
        last = workers + stations
        for end, node in (("src", self.src), ("dst", self.dst)):
            if not 0 <= node <= last:
                others = f"the stations {workers + 1} to {last}" if stations else "network.stations_m adds stations"
                raise InputError(
                    f"{key}.{end}: there is no node {node}; the server is 0, the workers 1 to {workers}, and {others}"
                )
        if self.src == self.dst:
            raise InputError(f"{key}.dst: is node {self.dst}, the flow's own sender; name another")
        if self.rate_bps is None and self.pattern != "saturated":
            raise InputError(f'{key}.rate_bps: is missing; give one, or pattern = "saturated"')


class Neighbour(Section):
    """Another cell on the same channel, with this cell's standard, rate control and mode."""

    position_m: Annotated[list[float], point(2, 3)]
    """Where its access point stands."""
    stations: Annotated[Count, Field(le=MAX_ASSOCIATED)] = 1
    """How many stations it has."""
    radius_m: Annotated[float, Field(ge=0, le=1e6)] = 5.0
    """They stand evenly on a ring of this radius."""
    rate_bps: Annotated[float, Field(ge=0, le=1e11)]
    """The Poisson traffic that it offers in all, shared equally among its downlinks and uplinks."""


class Wall(Section):
    """A straight wall from floor to ceiling."""

    from_m: Annotated[list[float], point(2)]
    """One end, as `[x, y]`."""
    to_m: Annotated[list[float], point(2)]
    """The other end."""
    loss_db: Annotated[float, Field(ge=0, le=300)]
    """What a signal loses if the straight line between two nodes crosses the wall."""


class Tcp(Section):
    """The TCP of the training's messages."""

    stack: Literal["linux", "ns3"] = "linux"
    """`linux` follows Linux's CUBIC. `ns3` is ns-3's own, which is the default if `attributes` has one of TCP's."""
    pacing_ss_ratio: Annotated[Count, Field(le=1000)] = 200
    """Linux's sysctl of that name, in percent, at each radio. It sizes what TCP may queue during slow start."""


class Backhaul(Section):
    """The wire on which the server stands behind the access point."""

    rate_bps: Annotated[float, Field(ge=1e3, le=1e12)] = 1e9
    """In each direction, of packets with their IP headers."""
    latency_s: Annotated[float, Field(ge=0, le=10)] = 0.0
    """One way."""
