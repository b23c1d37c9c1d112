"""Cells with the features that the drawn ones lack. In each, FedAvg runs with no training."""

from pathlib import Path
from typing import Any

from baselines.rounds import Rounds

from gradwave.harness.settings.networks.wifi_rates import LEGACY, modes
from gradwave.validation.cells import plain_cell
from gradwave.validation.drawn_cells import ADHOC, HARD, KB, Cell, Table


def radio(standard: str, transport: str, mcs: int | None, mhz: int = 20, streams: int = 1, **more: Any) -> Table:
    """A plain ns-3 script's cell, with an access point. `mcs` counts the standard's rates; None is ideal control."""
    name = f"802.11{standard}"
    rate = {"rate_control": "ideal"} if mcs is None else {"rate_bps": list(modes(name, mhz, streams))[mcs]}
    width = {} if name in LEGACY else {"channel_width_hz": mhz * 1e6, "spatial_streams": streams}
    return plain_cell(standard=name, transport=transport, access_point=True, packet_bytes=1448) | rate | width | more


def disc(workers: int, radius_m: float) -> Table:
    return {"positions_m": Rounds(workers=workers, radius_m=radius_m).positions_m}


def ring(radius_m: float) -> Table:
    return {"layout": "ring", "radius_m": radius_m}


_ROOM = radio("ax", "udp", None, 40, background_bps=20e6, **disc(6, 15))
_CALLS = [
    {"src": src, "dst": dst, "rate_bps": 1e6, "packet_bytes": 200, "access_category": "voice"}
    for src, dst in ((0, 7), (7, 8))
]
_NEIGHBOUR = {"position_m": [20, 0], "stations": 3, "radius_m": 5, "rate_bps": 30e6}
_WALL = {"from_m": [5, -20], "to_m": [5, 20], "loss_db": 8}
_CONTROLLERS = Path(__file__).resolve().parent / "baselines" / "controllers.py"


def _controlled(network: Table, **controller: Any) -> Cell:
    return Cell(6, 200 * KB, 6, network, tables={"controller": controller})


def _among_workers(network: Table, **algorithm: Any) -> Cell:
    return Cell(6, 200 * KB, 6, network | disc(6, 12), tables={"algorithm": algorithm})


FEATURES = {
    "messages as video": Cell(6, 200 * KB, 6, _ROOM | {"access_category": "video"}),
    "messages as voice, TCP": Cell(6, 200 * KB, 6, _ROOM | {"access_category": "voice", "transport": "tcp"}),
    "messages as background": Cell(6, 200 * KB, 6, _ROOM | {"access_category": "background"}),
    "video on 802.11g": Cell(6, 50 * KB, 6, radio("g", "udp", 7, access_category="video", background_load=0.2)),
    "voice flows, one relayed": Cell(6, 200 * KB, 6, _ROOM | {"stations_m": [[3, 3], [-6, 2]], "flows": _CALLS}),
    "a power and a load for each worker": Cell(
        6, 200 * KB, 6, _ROOM | {"tx_power_dbm": [10, 12, 14, 16, 18, 20], "background_bps": [8e6, 0] * 3}
    ),
    "a busy neighbour": Cell(6, 200 * KB, 6, _ROOM | {"neighbours": [_NEIGHBOUR], "background_bps": 0}, HARD),
    "a wall, TCP": Cell(6, 200 * KB, 6, radio("ax", "tcp", None, 40, walls=[_WALL], **disc(6, 15)), HARD),
    "shadowing": Cell(6, 200 * KB, 6, radio("ac", "udp", None, 40, shadowing_db=4, **disc(6, 12)), HARD),
    "correlated fading": Cell(6, 200 * KB, 6, radio("ax", "udp", None, 40, doppler_hz=10, **disc(6, 12)), HARD),
    "an absence": Cell(
        6, 200 * KB, 10, _ROOM, tables={"workers": {"absences": [{"worker": 2, "from_s": 0.1, "to_s": 0.4}]}}
    ),
    "partial delivery": Cell(
        6, 200 * KB, 6, _ROOM | {"on_loss": "partial", "attributes": {"ns3::WifiMac::FrameRetryLimit": 2}}
    ),
    "constant persistence": _controlled(_ROOM, kind="constant", persistence=0.05),
    "the queue controller": _controlled(_ROOM, kind="queue"),
    "a controller of window and AIFSN": _controlled(_ROOM, kind=f"{_CONTROLLERS}:Patient"),
    "a controller of the TXOP": _controlled(_ROOM, kind=f"{_CONTROLLERS}:Bursty"),
    "gossip, relayed, TCP": _among_workers(radio("ax", "tcp", None, 80), kind="gossip"),
    "gossip, ad hoc, UDP": _among_workers(radio("ac", "udp", None, 40, **ADHOC), kind="gossip", graph="exponential"),
    "gossip, broadcast": _among_workers(radio("a", "udp", 4, **ADHOC), kind="gossip", graph="full", broadcast=True),
    "all-reduce, relayed, UDP": _among_workers(radio("ax", "udp", None, 80), kind="allreduce"),
    "all-reduce, ad hoc, TCP": _among_workers(radio("n", "tcp", None, 40, **ADHOC), kind="allreduce"),
    "a hierarchy, relayed, TCP": _among_workers(radio("ac", "tcp", None, 80), kind="hierarchical", groups=2),
}
"""Priorities, flows, neighbours, controllers, and traffic between workers."""
