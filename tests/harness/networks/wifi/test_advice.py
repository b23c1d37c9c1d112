"""Each setting that a Wi-Fi note advises is accepted by the engine that gave it, and helps."""

import re
import tomllib

import pytest

from support import simulate

EITHER, NS3 = ("ns3", "fast"), ("ns3",)
OLD_RADIO = {"standard": "802.11a", "access_point": False, "transport": "udp"}
APART = {"positions_m": [[0, 0], [45, 0], [-45, 0]], "sensitivity_dbm": -82}
EDGE = {"rate_bps": 24e6, "layout": "ring", "radius_m": 40, "nakagami_m": 1}
FAR = {"backhaul": {"latency_s": 0.05}}
LOSSY = EDGE | {"attributes": {"ns3::WifiMac::FrameRetryLimit": 3}}
TROUBLES = {
    "out of reach": ("Out of reach", EITHER, {"layout": "ring", "radius_m": 160}),
    "too fast": (
        "Too weak for this rate",
        EITHER,
        {"standard": "802.11ax", "rate_bps": 143.4e6, "layout": "ring", "radius_m": 20},
    ),
    "fades": ("Deep fades", EITHER, OLD_RADIO | EDGE),
    "hidden": ("Hidden terminals", EITHER, OLD_RADIO | APART | {"rate_bps": 6e6, "downlink": "instant"}),
    "walking": (
        "Packets lost",
        EITHER,
        OLD_RADIO | {"rate_bps": 6e6, "layout": "ring", "radius_m": 140, "speed_mps": 1},
    ),
    "broadcast": ("Packets lost", EITHER, OLD_RADIO | {"downlink": "broadcast", "background_load": 0.4}),
    "dropped": (
        "Packets lost",
        EITHER,
        OLD_RADIO | {"on_loss": "drop", "background_load": 0.3, "attributes": {"ns3::WifiMac::FrameRetryLimit": 1}},
    ),
    "busy": (
        "Starved by",
        EITHER,
        OLD_RADIO
        | {
            "rate_bps": 6e6,
            "stations_m": [[1, n] for n in range(12)],
            "flows": [{"src": n, "dst": 0, "pattern": "saturated"} for n in range(3, 15)],
        },
    ),
    "far server": ("Waiting for TCP", EITHER, FAR),
    "small window": ("Waiting for TCP", NS3, FAR | {"attributes": {"ns3::TcpSocket::InitialCwnd": 1}}),
    "lossy": ("TCP timeouts", EITHER, LOSSY),
    "lossy, ns-3's TCP": ("TCP timeouts", NS3, LOSSY | {"tcp": {"stack": "ns3"}}),
    "climbing": ("Rate control has not converged", NS3, {"rate_control": "minstrel"}),
    "minstrel": ("Minstrel starts", NS3, {"rate_control": "minstrel"}),
}


def outcome(network):
    """The notes, and the updates that arrived in each second."""
    results = simulate(
        defaults=True,
        task={"train": False},
        workers={"count": 2, "sample_time_s": 0},
        algorithm={"kind": "fedavg", "deadline_s": 5},
        messages={"size_bytes": 60_000},
        network=network,
        stop={"rounds": 3},
    )
    return results.run.notes.splitlines(), results.rounds.received.sum() / results.run.time_s


@pytest.mark.parametrize(
    ("trouble", "engine"), [(name, engine) for name, (_, engines, _) in TROUBLES.items() for engine in engines]
)
def test_each_setting_advised_brings_more_updates_a_second(trouble, engine):
    title, _, network = TROUBLES[trouble]
    network = network | {"engine": engine}
    notes, before = outcome(network)
    [note] = [note for note in notes if note.startswith(title)]
    advised = re.findall(r'(leave it out and )?[Ss]et network\.([\w.]+ = (?:"\w+"|[\w.]*\w))', note)
    assert advised and len(note) < 260, note
    for leave_out, setting in advised:
        kept = {key: value for key, value in network.items() if not (leave_out and key == "rate_bps")}
        assert outcome(kept | tomllib.loads(setting))[1] > 1.1 * before, note
