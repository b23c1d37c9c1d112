"""Scenarios that start from the built-in cell, or bring their own scheduler. One study holds them all, since ns-3's
bindings take ten seconds to load."""

import pandas as pd
import pytest

import gradwave
from gradwave.harness.support.errors import InputError
from gradwave.validation.cells import plain_cell
from support import ROOT

ROUNDS = {
    "task": {"train": False},
    "workers": {"count": 2},
    "algorithm": {"kind": "fedavg"},
    "messages": {"size_bytes": 20_000},
    "stop": {"rounds": 3},
}
ANTENNA = f"{ROOT}/examples/directional_antenna.py:build"
OFFICE = {
    "standard": "802.11ax",
    "access_point": True,
    "rate_control": "ideal",
    "positions_m": [[0, 0], [20, 0], [0, 5]],
    "walls": [{"from_m": [10, -5], "to_m": [10, 5], "loss_db": 6}],
    "neighbours": [{"position_m": [0, 20], "rate_bps": 1e6}],
}


def own_ofdma(cell):
    from ns import ns

    nodes = ns.NodeContainer(cell.workers + 1)
    ns.MobilityHelper().Install(nodes)
    channel, phy = ns.CreateObject[ns.MultiModelSpectrumChannel](), ns.SpectrumWifiPhyHelper()
    channel.AddPropagationLossModel(ns.CreateObject[ns.LogDistancePropagationLossModel]())
    phy.SetChannel(channel)
    wifi, access_point, station = ns.WifiHelper(), ns.WifiMacHelper(), ns.WifiMacHelper()
    wifi.SetStandard(ns.WIFI_STANDARD_80211ax)
    access_point.SetType("ns3::ApWifiMac")
    access_point.SetMultiUserScheduler("ns3::RrMultiUserScheduler")
    station.SetType("ns3::StaWifiMac")
    devices = ns.NetDeviceContainer()
    for node in range(nodes.GetN()):
        devices.Add(wifi.Install(phy, station if node else access_point, nodes.Get(node)))
    return devices


@pytest.fixture(scope="module")
def results():
    cases = {
        "built in": OFFICE,
        "unchanged": OFFICE | {"scenario": ANTENNA},
        "changed": OFFICE | {"scenario": ANTENNA, "scenario_options": {"gain_db": 9}},
        "own ofdma": {"standard": "802.11ax", "scenario": own_ofdma},
    }
    study = ROUNDS | {"cases": [{"name": name, "network": plain_cell(**network)} for name, network in cases.items()]}
    return gradwave.run(study, jobs=1, progress=False)


def test_a_scenario_that_changes_nothing_gives_the_built_in_cells_tables(results):
    for name in ("transfers", "links", "flows"):
        own, built_in = (
            results.table(name, case=case).drop(columns=["case", "point"], errors="ignore").reset_index(drop=True)
            for case in ("unchanged", "built in")
        )
        pd.testing.assert_frame_equal(own, built_in)


def test_a_scenario_changes_one_thing(results):
    before, after = (
        results.table("links", case=case).query("dst == 0").groupby("src").snr_db.mean()
        for case in ("unchanged", "changed")
    )
    assert (after - before).tolist() == pytest.approx([9, 0])


def test_a_scenario_may_have_its_own_multi_user_scheduler(results):
    assert set(results.table("transfers", case="own ofdma").outcome) == {"delivered"}
    downlinks = results.table("links", case="own ofdma").query("src == 0")
    assert downlinks.rate_bps.min() < 0.6 * downlinks.rate_bps.max()


@pytest.mark.long
def test_settings_of_the_built_in_cell_are_refused_beside_a_scenario_that_ignores_them():
    network = {"standard": "802.11ax", "scenario": own_ofdma, "layout": "ring"}
    with pytest.raises(InputError, match=r"network\.layout: .* cell\.built_in\(\)"):
        gradwave.run(ROUNDS | {"network": plain_cell(**network)}, progress=False)
