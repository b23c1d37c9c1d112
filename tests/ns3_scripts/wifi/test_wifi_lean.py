"""The lean PHY against the full one, delivery by delivery."""

import itertools

import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.settings.networks.access import Access
from gradwave.harness.settings.networks.wifi_rates import LEGACY, STANDARDS, modes, widths_mhz
from gradwave.harness.support.errors import InputError
from support import settings_of, simulate
from wifi_support import MS, cell, until

BUSY = {"rate_bps": 11e6, "background_load": 0.4, "background_pattern": "poisson"}
MODERN = {"background_load": 0.2, "background_pattern": "poisson"}
CASES = {
    "1 Mb/s, where a frame survives one that starts 4 us late": ({"background_pattern": "saturated"}, 100, 300),
    "11 Mb/s, where it costs the listeners an EIFS": (BUSY | {"background_load": 0.8}, 30, 1250),
    "802.11a": ({"standard": "802.11a", "background_load": 0.3}, 4, 3000),
    "802.11g with an access point": ({"standard": "802.11g", "access_point": True, "background_load": 0.2}, 4, 3000),
    "broadcast": (BUSY | {"downlink": "broadcast"}, 10, 2000),
    "RTS/CTS": (BUSY | {"rts_cts": True}, 10, 1250),
    "RTS/CTS with an access point": (BUSY | {"rts_cts": True, "access_point": True}, 10, 1250),
    "UDP": (BUSY | {"transport": "udp"}, 10, 1250),
    "TCP": (BUSY | {"transport": "tcp"}, 10, 3000),
    "persistence": (BUSY, 10, 1250),
    "802.11n": (MODERN | {"standard": "802.11n", "rts_cts": True}, 3, 30_000),
    "802.11ac with an access point": (MODERN | {"standard": "802.11ac", "access_point": True}, 3, 30_000),
    "802.11ax": (MODERN | {"standard": "802.11ax", "channel_width_hz": 40e6}, 2, 30_000),
}


def history(name, phy):
    network_settings, windows, size_bytes = CASES[name]
    workers, ids, outcomes = range(1, 9), itertools.count(), []
    with cell(len(workers), phy=phy, **network_settings) as network:
        for worker in workers if name == "persistence" else ():
            network.set_access(worker, Access(persistence=0.1))
        for window in range(1, windows + 1):
            network.send(Transfer(next(ids), 0, (1, 2), size_bytes, "model"))
            sent = [Transfer(next(ids), worker, (0,), size_bytes) for worker in workers]
            for transfer in sent:
                network.send(transfer)
            outcomes += until(network, window * 70 * MS)
            network.cancel(sent[0].id)
        return sorted(outcomes, key=lambda o: (o.transfer_id, o.dst)), network.accounts()


@pytest.mark.parametrize("name", CASES)
def test_the_lean_phy_delivers_at_the_same_nanoseconds_as_the_full_one(name):
    lean, full = history(name, "lean"), history(name, "full")
    assert len(full[0]) >= 10
    assert lean == full


def rounds_in(seed, phy, workers, network):
    """Every table of a few rounds of FedAvg, in which a deadline cuts some uploads short."""
    run = simulate(
        seed=seed,
        task={"train": False},
        workers=workers,
        algorithm={"kind": "fedavg", "deadline_s": 0.15},
        messages={"size_bytes": 40_000 if settings_of(workers=workers, network=network).network.aggregates else 4000},
        network=network | {"phy": phy},
        stop={"rounds": 2, "time_s": 0.4},
    )
    return {name: table for name, table in vars(run).items() if isinstance(table, pd.DataFrame)}


@st.composite
def cells(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    def maybe(**settings):
        return settings if draw(st.booleans()) else {}

    standard = one_of("802.11ax", "802.11ac", "802.11n", "802.11a", "802.11g", "802.11b")
    network = {"standard": standard, "transport": one_of("tcp", "udp", "raw"), "access_point": one_of(True, False)}
    if standard not in LEGACY:
        network["channel_width_hz"] = 1e6 * one_of(*reversed(widths_mhz(standard)))
        network |= maybe(spatial_streams=2) | maybe(aggregate_bytes=one_of(0, 8191, None))
        network |= maybe(amsdu_bytes=3839)
        if network["channel_width_hz"] <= 40e6:
            network["band_hz"] = one_of(*STANDARDS[standard].bands_hz)
    network["rate_control"] = one_of(
        "ideal", "constant", "thompson" if standard == "802.11ax" else "minstrel", "thompson"
    )
    if network["rate_control"] == "constant" and standard not in LEGACY:
        rates_bps = list(modes(standard, network["channel_width_hz"] // 1e6, network.get("spatial_streams", 1)))
        network["rate_bps"] = one_of(*rates_bps[1:6])
    else:
        network["guard_interval_s"] = one_of(*STANDARDS[standard].guards_ns) / 1e9
    network |= maybe(rts_cts=True) | maybe(background_bps=5e5) | maybe(radio_power_w={}) | maybe(downlink="broadcast")
    network |= maybe(access_category="video") | maybe(flows=[{"src": 1, "dst": 2, "rate_bps": 1e6}])
    network |= maybe(attributes={"ns3::TcpSocket::InitialCwnd": 4, "ns3::WifiMac::BE_BlockAckThreshold": 2})
    if one_of(True, True, True, False):
        network |= {"layout": one_of("disc", "ring"), "radius_m": one_of(15, 4, 30, 45, 80)} | maybe(
            sensitivity_dbm=None
        )
        network |= one_of({}, {"nakagami_m": 1}, {"doppler_hz": 30}) | maybe(shadowing_db=4)
        network |= one_of({}, {"speed_mps": 20}, {"walls": [{"from_m": [2, -50], "to_m": [2, 50], "loss_db": 6}]})
        network |= maybe(neighbours=[{"position_m": [25, 5], "rate_bps": 1e6}]) | maybe(
            tx_power_dbm={"from": 10, "to": 20}
        )
    workers = {"count": draw(st.integers(2, 8))} | maybe(absences=[{"worker": 1, "from_s": 0.003, "to_s": 0.02}])
    if standard not in LEGACY and network["access_point"] and "rate_bps" not in network:
        network |= maybe(spatial_streams=[1 + worker % 2 for worker in range(workers["count"])])
    return draw(st.integers(0, 1000)), workers, network


def assert_same_on_both_phys(cell):
    seed, workers, network = cell
    lean, full = (rounds_in(seed, phy, workers, network) for phy in ("lean", "full"))
    for name, table in full.items():
        pd.testing.assert_frame_equal(lean[name], table, check_exact=False, rtol=1e-9, atol=0, obj=name)


@settings(max_examples=15, phases=[Phase.generate])
@given(cells())
def test_where_listeners_differ_the_lean_phy_gives_the_full_ones_tables(cell):
    assert_same_on_both_phys(cell)


def test_a_txop_goes_on_after_its_holder_overhears_an_rts():
    network = {"standard": "802.11a", "transport": "tcp", "access_point": True, "rts_cts": True}
    network |= {"access_category": "video", "flows": [{"src": 1, "dst": 2, "rate_bps": 1e6}]}
    network |= {"attributes": {"ns3::TcpSocket::InitialCwnd": 4}, "tx_power_dbm": {"from": 10, "to": 20}}
    assert_same_on_both_phys((175, {"count": 7}, network | {"layout": "disc", "radius_m": 30, "nakagami_m": 1}))


@pytest.mark.long
@pytest.mark.timeout(1800)
@settings(max_examples=400, phases=[Phase.generate])
@given(cells())
def test_it_does_so_in_hundreds_of_cells(cell):
    assert_same_on_both_phys(cell)


@pytest.mark.parametrize("network", [{"pcap": True}, {"attributes": {"ns3::WifiPhy::RxNoiseFigure": 90}}], ids=str)
def test_auto_is_full_where_lean_is_refused(network):
    assert settings_of(network=network).network.phy == "full"
    with pytest.raises(InputError, match=rf'network.{list(network)[-1]}.*network.phy = "lean"'):
        settings_of(network=network | {"phy": "lean"})


@pytest.mark.parametrize("network", [{}, {"layout": "disc", "rate_control": "ideal"}], ids=str)
def test_auto_is_stored_as_lean_elsewhere(network):
    assert settings_of(network=network).stored()["network"]["phy"] == "lean"
