"""Settings of an 802.11 cell."""

import re
from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import (
    AS_LABEL,
    Count,
    Options,
    PerWorker,
    Section,
    check_length,
    own,
    per_worker,
    spread,
)
from gradwave.harness.settings.capabilities import Capability
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.networks.places import check_positions, check_powers, points
from gradwave.harness.settings.networks.wifi_parts import (
    MAX_ASSOCIATED,
    MAX_PAYLOAD_BYTES,
    Backhaul,
    Category,
    Flow,
    Neighbour,
    Pattern,
    Tcp,
    Wall,
)
from gradwave.harness.settings.networks.wifi_radio import RADIO_KEYS, RadioSettings
from gradwave.harness.settings.networks.wifi_radio import RETRY_LIMIT as RETRY_LIMIT
from gradwave.harness.settings.workers import WorkersSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

MAX_LOAD = 100
HEADER_BYTES = {"raw": 0, "udp": 28, "tcp": 80}
"""The most that a transport adds to a packet."""

_TX_POWER_DBM = 16.0
_MAX_OBSTRUCTED_NODES = 5000
"""Walls and shadowing take memory for each pair of nodes."""
_MAX_CORRELATED_M = 10

_PATH_KEYS = ("path_loss_exponent", "tx_power_dbm", "nakagami_m", "doppler_hz", "shadowing_db", "walls")
_GEOMETRY_KEYS = ("layout", "radius_m", "positions_m", "stations_m", "neighbours", "speed_mps", *_PATH_KEYS)
_CELL_KEYS = (*_GEOMETRY_KEYS, "channel_width_hz", "spatial_streams", "band_hz")

_ENGINES = {"ns3": "gradwave.ns3_scripts.wifi.network:Ns3Wifi", "fast": "gradwave.harness.networks.wifi.fast:build"}
_TRAFFIC_KEYS = (
    *("kind", "engine", "standard", "rate_bps", "packet_bytes", "downlink", "on_loss", "repair_limit", "attributes"),
    *("background_load", "background_bps", "background_pattern", "burst_s", "burst_share"),
    *("access_point", "rate_control", "transport", "tcp", "queue", "backhaul", "station_cap_bps"),
)
_FAST_KEYS = (
    *_TRAFFIC_KEYS,
    *RADIO_KEYS,
    "rts_cts",
    *("access_category", "background_access_category", "flows", "radio_power_w", *_GEOMETRY_KEYS),
)
"""What the fast engine supports."""
_ALIKE_KEYS = (*_TRAFFIC_KEYS, *(set(RADIO_KEYS) - {"spatial_streams"}), "phy", "rts_cts")
"""With these alone, at a constant rate, every listener makes the same of a frame."""
_LEAN_KEYS = (
    *_ALIKE_KEYS,
    *_CELL_KEYS,
    *("access_category", "background_access_category", "flows", "radio_power_w"),
)
"""What the lean PHY supports."""
_OF_TCP = re.compile(r"ns3::(Tcp|Rtt)")
_ABOVE_PHY = re.compile(r"ns3::(Tcp\w*|\w*WifiMac|\w*WifiManager|WifiRemoteStationManager)::\w+")
"""The attributes that the lean PHY supports."""


class RadioPower(Section):
    """The defaults are those of ns-3's `WifiRadioEnergyModel` at 3 V."""

    transmit: Annotated[float, Field(ge=1e-4, le=100)] = 1.14
    """The power drawn while sending."""
    receive: Annotated[float, Field(ge=1e-4, le=100)] = 0.939
    """The power drawn while decoding a frame, whoever it is for."""
    idle: Annotated[float, Field(ge=1e-4, le=100)] = 0.819
    """The power drawn while listening."""


class WifiSettings(RadioSettings):
    """One 802.11 cell, packet by packet."""

    kind: Literal["wifi"] = "wifi"
    engine: Literal["ns3", "fast"] = "ns3"
    """`fast` takes one step for each frame on the air, and is thousands of times as fast as ns-3."""
    phy: Literal["auto", "full", "lean"] = "auto"
    """`lean` gives the results of ns-3's `full` PHY in less time. `auto` is `lean` wherever that has been checked."""
    access_point: bool = True
    """The server is an access point and workers associate with it first. Otherwise the cell is ad hoc."""
    ofdma: bool = False
    """The access point schedules several stations at once, down and up. It needs 802.11ax, and is slow to simulate."""
    rts_cts: bool = False
    """Whether a sender reserves the channel with RTS and CTS before each unicast frame."""
    packet_bytes: Annotated[Count, Field(le=MAX_PAYLOAD_BYTES)] = 1448
    """The payload of a background packet, and the most for one packet of a message."""
    transport: Literal["raw", "udp", "tcp"] = "tcp"
    """`raw` is bare frames. Under `tcp`, background and broadcasts use UDP. With `on_loss`, the default is `udp`."""
    tcp: Tcp = Tcp()
    """Whose TCP the nodes run."""
    queue: Literal["airtime", "fifo"] = "airtime"
    """`airtime` is Linux's: fq_codel for each station, and equal airtime. `fifo` is one queue that never drops."""
    backhaul: Backhaul | None = None
    """A wire between the server and its access point. By default the two are one machine."""
    station_cap_bps: Annotated[PerWorker, spread(1e3, 1e12)] | None = None
    """The most payload that a worker's bus and driver pass on, each way. By default that of `workers.hardware`."""
    downlink: Literal["unicast", "broadcast", "instant"] = "unicast"
    """How a model reaches the workers. A broadcast is sent once, with no acknowledgement."""
    access_category: Category = "best_effort"
    """The EDCA access category of the training's messages."""
    on_loss: Literal["repair", "partial", "drop"] = "repair"
    """When the MAC gives up on a packet: send it again, deliver the update without it, or lose the message."""
    repair_limit: Annotated[Count, Field(le=10**6)] = 20
    """A message is lost once one of its packets has been sent again this many times, in vain."""
    background_load: Annotated[float, Field(ge=0, le=MAX_LOAD)] = 0.0
    """Bits offered by all workers together, over `rate_bps` or else the highest rate (1 fills the channel)."""
    background_bps: Annotated[PerWorker, spread(0, 1e11)] = 0.0
    """The same in bit/s, in place of `background_load`. A list or `{from, to}` gives each worker's own rate."""
    background_pattern: Pattern = "bernoulli"
    """`saturated` always has a packet waiting, and needs no load."""
    background_access_category: Category = "best_effort"
    """The EDCA access category of the workers' background traffic."""
    flows: list[Flow] = []
    """Traffic between any two nodes."""
    burst_s: Annotated[float, Field(ge=1e-4, le=1e6)] = 0.5
    """The mean length of an `on_off` burst."""
    burst_share: Annotated[float, Field(ge=1e-3, le=1)] = 0.2
    """The share of time that an `on_off` source spends in bursts."""
    layout: Literal["colocated", "ring", "disc"] = "colocated"
    """`colocated` nodes all hear each other at one power. The others lie around the server."""
    radius_m: Annotated[float, Field(gt=0, le=1e6)] = 10.0
    """The radius of the ring or the disc."""
    positions_m: Annotated[list[list[float]], points(", the server first")] | None = None
    """Where the nodes stand, as `[[x, y], ...]` with the server first, in place of a layout."""
    stations_m: Annotated[list[list[float]], points()] = []
    """`[[x, y], ...]` for stations that do not train. They are numbered after the workers, and `flows` can use them."""
    neighbours: list[Neighbour] = []
    """Other cells on the channel."""
    walls: list[Wall] = []
    """Walls that weaken the signals which cross them."""
    path_loss_exponent: Annotated[float, Field(ge=1, le=10)] = 3.0
    """Log-distance path loss, from free space at 1 m."""
    tx_power_dbm: Annotated[PerWorker, spread(-50, 60)] = _TX_POWER_DBM
    """Every node's transmit power. A list or `{from, to}` gives each worker's; a list may start with the server's."""
    shadowing_db: Annotated[float, Field(ge=0, le=100)] = 0.0
    """The standard deviation of log-normal shadowing, drawn once for each pair of nodes."""
    nakagami_m: Annotated[float, Field(ge=0.5, le=1000)] | None = None
    """Nakagami fading, drawn for each frame and receiver; 1 is Rayleigh. By default none."""
    doppler_hz: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The largest Doppler shift. It makes fades correlated in time, and Rayleigh unless `nakagami_m` is given."""
    speed_mps: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """Workers move between random waypoints at this speed, within the square around the layout."""
    radio_power_w: RadioPower | None = None
    """Turns on ns-3's radio energy model: `{}`, or `{transmit, receive, idle}` in watts."""
    pcap: bool = False
    """Keep the frames that the server's radio sent and decoded, as a pcap file for each run."""
    scenario: Annotated[str | Reference, own(), AS_LABEL] | None = None
    """Your own function that builds the devices, or changes the built-in ones, on ns-3's Python bindings."""
    scenario_options: Options = {}
    """Keyword arguments for that function."""

    @property
    def has_geometry(self) -> bool:
        return self.layout != "colocated" or self.positions_m is not None or bool(self.stations_m or self.neighbours)

    @property
    def listeners_alike(self) -> bool:
        # Measured: with all three, and only then, bystanders differ in how long they defer.
        reserves_unevenly = self.aggregates and self.access_point and self.rts_cts
        differ = self._beyond(_ALIKE_KEYS) or reserves_unevenly or set(self.attributes) - {RETRY_LIMIT}
        return self.rate_control == "constant" and not differ

    @property
    def qos(self) -> bool:
        """Whether the MACs use EDCA. 802.11b, a and g do so only where a category other than best effort is named."""
        return self.aggregates or bool(self._prioritised())

    def _prioritised(self) -> list[str]:
        flows = ["flows"] if any(flow.access_category != "best_effort" for flow in self.flows) else []
        return [*self.changed("access_category", "background_access_category"), *flows]

    def count_nodes(self, workers: int) -> int:
        return 1 + workers + len(self.stations_m) + sum(1 + neighbour.stations for neighbour in self.neighbours)

    def background_rates_bps(self, workers: int) -> list[float]:
        if not isinstance(self.background_bps, float):
            return per_worker(self.background_bps, workers)
        return [(self.background_bps or self.background_load * self.nominal_rate_bps) / workers] * workers

    def tx_powers_dbm(self, workers: int) -> list[float]:
        """For every node. Those that a list leaves out have the default."""
        nodes = self.count_nodes(workers)
        if isinstance(self.tx_power_dbm, float):
            return [self.tx_power_dbm] * nodes
        powers_dbm = [_TX_POWER_DBM, *per_worker(self.tx_power_dbm, workers)][-workers - 1 :]
        return powers_dbm + [_TX_POWER_DBM] * (nodes - len(powers_dbm))

    def station_caps_bps(self, workers: WorkersSettings) -> list[float | None]:
        if self.station_cap_bps is None:
            return workers.station_caps_bps
        return [*per_worker(self.station_cap_bps, workers.count)]

    @property
    def builder(self) -> str:
        return _ENGINES[self.engine]

    def capabilities(self) -> dict[Capability, bool | str]:
        return {
            "contention": True,
            "persistence": True,
            "peers": True,
            "broadcast": True,
            "presence": True,
            "whole messages": self.on_loss != "partial" or "on_loss",
            "unicast downlink": self.downlink != "broadcast" or "downlink",
            "instant downlink": self.downlink == "instant" or "downlink",
            "competing downloads": True,
            "packets": next(iter(self.changed("on_loss", "repair_limit", "transport", "tcp", "downlink")), True),
        }

    def settle(self, run: CommonSettings) -> None:
        self._give_way(run.workers.count)
        self._settle_radio(run.workers.count, needs_ax=self.ofdma)
        if isinstance(self.spatial_streams, list) and not self.access_point:
            raise InputError("network.spatial_streams: a list needs network.access_point = true; or give one number")
        if self.scenario is None and self.scenario_options:
            raise InputError("network.scenario_options: there is no network.scenario to take them")
        self._check_geometry(run.workers.count)
        self._check_paths(run.workers.count)
        self._check_traffic(run.workers.count)
        self._check_flows(run.workers.count)
        self._check_host(run.workers.count)
        if self.ofdma and not (self.standard == "802.11ax" and self.access_point):
            raise InputError('network.ofdma: it needs network.standard = "802.11ax" and network.access_point = true')
        if self.access_point and run.workers.count + len(self.stations_m) > MAX_ASSOCIATED:
            raise InputError(f"network.access_point: 802.11 has a limit of {MAX_ASSOCIATED} workers; set it to false")
        if (power := self.radio_power_w) and power.idle > min(power.transmit, power.receive):
            raise InputError("network.radio_power_w: idle is above transmit or receive; give all three, in watts")
        if self.engine == "fast":
            self._check_fast_engine()
        else:
            self._settle_phy()

    def check_own_cell(self) -> None:
        """For a scenario that has turned out not to start from the built-in cell."""
        as_in_ns3 = {"rate_control": "constant", "guard_interval_s": 800e-9, "sensitivity_dbm": -82}
        radio_keys = [key for key, value in as_in_ns3.items() if getattr(self, key) != value]
        self._refuse((*_CELL_KEYS, *radio_keys, "ofdma"), "a network.scenario that does not call cell.built_in()")

    def describe(self) -> list[str]:
        rates = dict.fromkeys(f"{end(self.link_rates_bps) / 1e6:.4g}" for end in (min, max))
        rate = f"{' to '.join(rates)} Mb/s" if self.rate_bps else f"{self.rate_control} rate control"
        return [
            f"Wi-Fi on {'ns-3' if self.engine == 'ns3' else 'the fast engine'}",
            "a scenario of your own" if self.scenario else "",
            "" if self.scenario else self.standard + (f" at {self.width_mhz} MHz" if self.aggregates else ""),
            "" if self.scenario else "an access point" if self.access_point else "ad hoc",
            "" if self.scenario else rate,
            {"raw": "bare frames", "udp": "UDP", "tcp": "ns-3's TCP" if self.tcp.stack == "ns3" else "TCP"}[
                self.transport
            ],
            "FIFO queues" if self.queue == "fifo" else "airtime queues",
            f"a backhaul of {self.backhaul.rate_bps / 1e6:.4g} Mb/s" if self.backhaul else "",
        ]

    def _give_way(self, workers: int) -> None:
        """A default gives way to what the user has set. What the user has set is never changed."""
        given = set(self.model_fields_set)
        if "transport" not in given and given & {"on_loss", "repair_limit"}:
            self.transport = "udp"
        if "stack" not in self.tcp.model_fields_set and self.transport == "tcp" and self.tcp_attributes():
            self.tcp = self.tcp.model_copy(update={"stack": "ns3"})
        if "access_point" not in given and workers + len(self.stations_m) > MAX_ASSOCIATED:
            self.access_point = False

    def tcp_attributes(self) -> list[str]:
        return [name for name in self.attributes if _OF_TCP.match(name)]

    def _check_host(self, workers: int) -> None:
        check_length("network.station_cap_bps", self.station_cap_bps, workers)
        if not self.access_point:
            self._refuse(("backhaul",), "network.access_point = false")
        if self.transport != "tcp":
            return  # `tcp` may stand idle, so that a study can sweep the transport.
        if self.engine == "fast" and self.tcp.stack == "ns3" and not self.tcp_attributes():
            raise InputError('network.tcp.stack: "ns3" is not available with network.engine = "fast"; use "linux"')
        elif self.tcp.stack == "linux":
            for name in self.tcp_attributes():
                raise InputError(f'network.attributes: {name} needs network.tcp.stack = "ns3"; change one of the two')
        elif self.tcp.changed("pacing_ss_ratio"):
            raise InputError('network.tcp.pacing_ss_ratio: needs network.tcp.stack = "linux"; change one of the two')

    def _check_geometry(self, workers: int) -> None:
        if self.positions_m is not None:
            self._refuse(("layout", "radius_m"), "network.positions_m")
            check_positions(self.positions_m, workers)
        elif self.layout == "colocated":
            radio_keys = () if self.has_geometry else _PATH_KEYS
            self._refuse(("radius_m", "speed_mps", *radio_keys), 'network.layout = "colocated"')
        for index, wall in enumerate(self.walls):
            if wall.from_m == wall.to_m:
                raise InputError(f"network.walls[{index}].to_m: is the same point as from_m; give the wall's two ends")
        if self.speed_mps:
            self._refuse(("walls",), "network.speed_mps, whose workers would walk through them")

    def _check_paths(self, workers: int) -> None:
        check_powers(self.tx_power_dbm, workers)
        if self.doppler_hz and (m := self.nakagami_m) and (m % 0.5 or m > _MAX_CORRELATED_M):
            raise InputError(
                f"network.nakagami_m: with network.doppler_hz it must be a multiple of 0.5, up to {_MAX_CORRELATED_M}"
            )
        if self.count_nodes(workers) > _MAX_OBSTRUCTED_NODES:
            self._refuse(("walls", "shadowing_db"), f"more than {_MAX_OBSTRUCTED_NODES} nodes (workers.count)")

    def _check_flows(self, workers: int) -> None:
        for index, flow in enumerate(self.flows):
            flow.check_in(key := f"network.flows[{index}]", workers, len(self.stations_m))
            self._check_packets(key, flow.packet_bytes or 1, "udp" if self.transport == "tcp" else self.transport)
            self._check_load(f"{key}.rate_bps", flow.rate_bps or 0)
        for index, neighbour in enumerate(self.neighbours):
            self._check_load(f"network.neighbours[{index}].rate_bps", neighbour.rate_bps)

    def _check_load(self, key: str, offered_bps: float) -> None:
        if offered_bps > MAX_LOAD * self.highest_rate_bps:
            raise InputError(f"{key}: above the limit of {MAX_LOAD} times the highest rate")

    @staticmethod
    def _check_packets(owner: str, packet_bytes: int, transport: str) -> None:
        if packet_bytes > (largest := MAX_PAYLOAD_BYTES - HEADER_BYTES[transport]):
            raise InputError(f"{owner}.packet_bytes: one frame holds at most {largest} over {transport}")

    def _check_traffic(self, workers: int) -> None:
        if self.background_load and self.background_bps:
            raise InputError("network.background_bps: give this or network.background_load, not both")
        check_length("network.background_bps", own_bps := self.background_bps, workers)
        total_bps = own_bps if isinstance(own_bps, float) else sum(per_worker(own_bps, workers))
        self._check_load("network.background_bps", total_bps)
        if "on_off" not in (self.background_pattern, *(flow.pattern for flow in self.flows)):
            self._refuse(("burst_s", "burst_share"), f'network.background_pattern = "{self.background_pattern}"')
        if self.transport == "tcp":
            self._refuse(("on_loss", "repair_limit"), 'network.transport = "tcp", which repairs by itself')
        self._check_packets("network", self.packet_bytes, self.transport)

    def _check_fast_engine(self) -> None:
        obstacle = 'network.engine = "fast"'
        self._refuse(self._beyond(_FAST_KEYS), obstacle)
        if self.rate_control not in ("constant", "ideal"):
            raise InputError(
                f'network.rate_control: "{self.rate_control}" is not available with {obstacle}; use "ideal"'
            )
        for name, value in self.attributes.items():
            if name != RETRY_LIMIT:
                raise InputError(f"network.attributes: {name} is not available with {obstacle}; remove it")
            if not (str(value).isdecimal() and 1 <= int(value) <= 65535):
                raise InputError(f"network.attributes: {name} = {value!r} is not a whole number, 1 to 65535")

    def _settle_phy(self) -> None:
        needs_full = [f"network.{key}" for key in self._beyond(_LEAN_KEYS)]
        needs_full += [f"network.attributes: {name}" for name in self.attributes if not _ABOVE_PHY.fullmatch(name)]
        if self.phy == "lean" and needs_full:
            raise InputError(f'{needs_full[0]}: not available with network.phy = "lean"; use "full" or "auto"')
        if self.phy == "auto":
            self.phy = "full" if needs_full else "lean"
