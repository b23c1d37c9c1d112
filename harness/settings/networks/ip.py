"""Settings of an ns-3 topology that the user builds."""

from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import AS_LABEL, Count, Duration, Options, own
from gradwave.harness.settings.capabilities import Capability
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.networks.base import Attributes, NetworkSettings
from gradwave.harness.usercode.references import Reference


class IpSettings(NetworkSettings):
    """Any ns-3 topology with IPv4. Messages go through real sockets, so ns-3's routing, queues and devices apply."""

    kind: Literal["ip"] = "ip"
    scenario: Annotated[Reference, own(), AS_LABEL]
    """Your function `build(cell)`. It returns an `ns.NodeContainer`: the server, and then `cell.workers` workers."""
    scenario_options: Options = {}
    """Keyword arguments for that function."""
    transport: Literal["tcp", "udp"] = "tcp"
    """Nothing repairs a UDP datagram, so a message that lacks one is lost."""
    packet_bytes: Annotated[Count, Field(ge=8, le=65_000)] = 1250
    """The payload of one TCP segment or UDP datagram."""
    send_rate_bps: Annotated[float, Field(ge=1, le=1e15)] | None = None
    """The pace at which each node sends its UDP datagrams. By default a whole message enters ns-3's queues at once."""
    timeout_s: Duration | None = None
    """A message is lost after this long with nothing delivered. By default 60 s over TCP, and 1 s over UDP."""
    warm_up_s: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    """How long the scenario runs before time 0, for stations to associate and routing protocols to settle."""
    attributes: Attributes = {}
    """ns-3 attribute defaults, such as `{ "ns3::TcpL4Protocol::SocketType" = "ns3::TcpBbr" }`."""

    @property
    def builder(self) -> str:
        return "gradwave.ns3_scripts.ip.network:IpNetwork"

    def describe(self) -> list[str]:
        return ["an ns-3 scenario of your own", self.transport.upper()]

    def capabilities(self) -> dict[Capability, bool | str]:
        return {"peers": True, "whole messages": True, "unicast downlink": True, "competing downloads": True}

    def settle(self, run: CommonSettings) -> None:
        if self.transport == "tcp":
            self._refuse(("send_rate_bps",), 'network.transport = "tcp", which sets its own pace')
        self.timeout_s = self.timeout_s or (60.0 if self.transport == "tcp" else 1.0)
