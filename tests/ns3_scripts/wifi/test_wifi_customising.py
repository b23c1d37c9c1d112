"""Users' ns-3 attributes and scenarios, and the settings that are refused."""

import pandas as pd
import pytest

import gradwave
from gradwave.harness.support.errors import InputError
from support import ROOT, command, settings_of
from wifi_support import US, cell, upload

TRAFFIC = {"algorithm": {"kind": "none"}, "workers": {"count": 2}, "stop": {"rounds": 1}}


def test_an_attribute_overrides_a_setting_and_does_not_outlive_its_run():
    def air_ns(**network):
        with cell(**network) as network:
            return upload(network, [1], 964)[0].air_ns

    assert air_ns(attributes={"ns3::ConstantRateWifiManager::DataMode": "DsssRate2Mbps"}) == (192 + 4000) * US
    assert air_ns() == (192 + 8000) * US


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"ns3::WifiMac::FrameRetryLimt": 3}, "did you mean 'ns3::WifiMac::FrameRetryLimit'"),
        ({"ns3::AdhocWifiMac::FrameRetryLimit": 3}, "did you mean 'ns3::WifiMac::FrameRetryLimit'"),
        ({"ns3::WifiMac::FrameRetryLimit": 0}, "takes uint32_t 1:65535"),
        ({"ns3::WifiRemoteStationManager::FragmentationThreshold": 400}, "lower network.packet_bytes"),
    ],
)
def test_an_attribute_that_cannot_be_honoured_is_refused_with_the_fix(attributes, message):
    with pytest.raises(InputError, match=f"network.attributes: .*{message}"), cell(attributes=attributes):
        pass


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ns3::WifiMac::FrameRetryLimit", "many"),
        ("ns3::WifiMacQueue::MaxDelay", "5 parsecs"),
        ("ns3::WifiRemoteStationManager::MaxSlrc", 3),
        ("ns3::WifiPhy::ChannelSettings", "{999, 20, BAND_5GHZ, 0}"),
    ],
)
def test_an_attribute_on_which_ns3_aborts_is_bad_input(name, value):
    with pytest.raises(InputError, match=r"^network\.attributes"):
        gradwave.run(TRAFFIC | {"network": {"attributes": {name: value}}}, progress=False)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"rate_bps": 54e6}, r"network.rate_bps: 802.11b has no rate .* 1e6, 2e6, 5.5e6, 11e6"),
        ({"rate_bps": -1}, "network.rate_bps"),
        ({"standard": "802.11n", "channel_width_hz": 80e6}, "network.channel_width_hz: 802.11n has 20e6, 40e6"),
        ({"engine": "fast", "pcap": True}, 'network.pcap: not available with network.engine = "fast"'),
        ({"engine": "fast", "rate_control": "minstrel"}, 'network.rate_control: "minstrel" is not available'),
        ({"positions_m": [[0, 0]]}, "network.positions_m: 1 positions"),
        ({"nakagami_m": 1}, 'network.nakagami_m: not available with network.layout = "colocated"'),
        ({"transport": "tcp", "on_loss": "partial"}, "network.on_loss: not available"),
        ({"radio_power_w": {"idle": 5}}, "network.radio_power_w"),
    ],
)
def test_settings_that_do_not_go_together_are_refused_by_name(network, message):
    with pytest.raises(InputError, match=message):
        settings_of(network=network)


def test_an_access_point_takes_no_more_workers_than_it_has_association_ids():
    settings_of(network={"access_point": True}, workers={"count": 2007})
    with pytest.raises(InputError, match=r"network\.access_point: .* 2007 workers"):
        settings_of(network={"access_point": True}, workers={"count": 2008})


def test_the_example_scenario_gives_the_built_in_cells_tables_and_no_noise(tmp_path):
    ended = command("run", ROOT / "examples/own_cell.toml", "--out", tmp_path, "--no-plot")
    assert ended.returncode == 0, ended.stderr
    assert "symbols" not in ended.stdout + ended.stderr
    assert "blame" not in ended.stdout + ended.stderr
    results = gradwave.load(tmp_path)
    others = ["case", "point", "x_m", "y_m"]  # A scenario's nodes have positions, and co-located ones have none.
    for name in ("runs", "rounds", "transfers", "workers"):
        own, built_in = (
            results.table(name, case=case).drop(columns=others, errors="ignore").reset_index(drop=True)
            for case in ("own", "built in")
        )
        pd.testing.assert_frame_equal(own, built_in, check_exact=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cell.mac_helper()  #", "ns.WifiMacHelper()  #", r"made by cell.mac_helper\(\)"),
        ("cell.workers + 1", "cell.workers", "returned 2 devices; return 3"),
        ("return wifi.Install", "wifi.Install", "must return an ns.NetDeviceContainer"),
        ("ns.MobilityHelper().Install(nodes)", "pass", "needs a channel and a mobility model"),
        ("ns3::AdhocWifiMac", "ns3::NoSuchMac", "ns-3 aborted"),
    ],
)
def test_a_faulty_scenario_is_bad_input(tmp_path, old, new, message):
    (tmp_path / "mine.py").write_text((ROOT / "examples/own_cell.py").read_text().replace(old, new))
    experiment = TRAFFIC | {"network": {"scenario": f"{tmp_path}/mine.py:build"}, "controller": {"kind": "constant"}}
    with pytest.raises(InputError, match=f"network.scenario.*{message}"):
        gradwave.run(experiment, progress=False)
