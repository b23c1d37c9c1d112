"""One set of defaults, which give way to what the user has set."""

import pytest

from gradwave.experiment.points import read_experiment
from gradwave.harness.settings.networks.base import network_line
from gradwave.harness.support.errors import InputError
from support import settings_of, simulate
from wifi_support import both_engines

DEFAULTS = {
    "standard": "802.11ax",
    "access_point": True,
    "rate_control": "ideal",
    "transport": "tcp",
    "packet_bytes": 1448,
}
CONSTANT = {"rate_control": "constant"}


@pytest.mark.parametrize(
    ("given", "implied"),
    [
        ({}, {}),
        ({"standard": "802.11b"}, {}),
        ({"background_load": 0.4}, {}),
        ({"rate_bps": 11e6}, CONSTANT | {"standard": "802.11b"}),
        ({"rate_bps": 54e6}, CONSTANT | {"standard": "802.11a"}),
        ({"rate_bps": 54e6, "channel_width_hz": 40e6}, CONSTANT | {"standard": "802.11n"}),
        ({"rate_bps": 65e6}, CONSTANT | {"standard": "802.11n"}),
        ({"rate_bps": 390e6, "channel_width_hz": 80e6}, CONSTANT | {"standard": "802.11ac"}),
        ({"rate_bps": 143.4e6}, CONSTANT),
        ({"rate_bps": 54e6, "standard": "802.11g"}, CONSTANT),
        ({"rate_control": "minstrel"}, {"standard": "802.11ac"}),
        ({"rate_control": "aarf"}, {"standard": "802.11g"}),
        ({"on_loss": "partial"}, {"transport": "udp"}),
        ({"on_loss": "repair"}, {"transport": "udp"}),  # So that a sweep over on_loss keeps one transport.
        ({"repair_limit": 3}, {"transport": "udp"}),
        ({"attributes": {"ns3::ConstantRateWifiManager::DataMode": "HeMcs3"}}, CONSTANT),
    ],
)
def test_a_default_gives_way_and_the_stored_settings_read_back(given, implied):
    settings = settings_of(defaults=True, network=given)
    wanted = DEFAULTS | implied | given
    assert {key: getattr(settings.network, key) for key in DEFAULTS} == {key: wanted[key] for key in DEFAULTS}
    assert settings_of(defaults=True, **settings.stored()).stored() == settings.stored()


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({"rate_bps": 11e6, "rate_control": "ideal"}, "rate_bps"),
        ({"rate_bps": 11e6, "standard": "802.11ax"}, "rate_bps"),
        ({"rate_bps": 12345.0}, "rate_bps"),
        ({"on_loss": "partial", "transport": "tcp"}, "on_loss"),
    ],
)
def test_what_the_user_has_set_never_gives_way(given, key):
    with pytest.raises(InputError, match=f"network.{key}"):
        settings_of(defaults=True, network=given)


def test_more_workers_than_can_associate_form_an_ad_hoc_cell():
    assert not settings_of(defaults=True, workers={"count": 2008}).network.access_point


def test_a_load_under_rate_control_is_a_share_of_the_highest_rate():
    network = settings_of(defaults=True, network={"standard": "802.11g", "background_load": 0.5}).network
    assert network.background_rates_bps(3) == [9e6] * 3


@both_engines
def test_with_no_settings_a_round_goes_at_the_pace_of_wifi_6(engine):
    task = {"task": {"train": False}, "algorithm": {"kind": "fedavg"}, "messages": {"size_bytes": 1_000_000}}
    done = simulate(defaults=True, network={"engine": engine}, workers={"count": 2}, stop={"rounds": 1}, **task)
    assert 0.6 < 4 * 8e6 / done.run["time_s"] / 143.4e6 < 1


@pytest.mark.parametrize("width_hz", [20e6, 80e6, 160e6])
def test_every_worker_in_the_default_disc_is_heard_at_any_width(width_hz):
    network = {"engine": "fast", "layout": "disc", "channel_width_hz": width_hz}
    done = simulate(
        defaults=True, network=network, task={"train": False}, algorithm={"kind": "fedavg"}, stop={"rounds": 2}
    )
    assert done.rounds.received.tolist() == [10, 10] and not done.run.notes


def test_the_line_of_a_study_names_what_differs_between_its_points():
    points = read_experiment({"sweep": {"network.rate_bps": [11e6, 54e6]}}).points
    assert network_line([point.settings.network for point in points]) == (
        "Network: Wi-Fi on ns-3, 802.11b or 802.11a, an access point, 11 Mb/s or 54 Mb/s, TCP, airtime queues."
    )


def test_a_case_can_move_to_a_network_that_lacks_the_transport(tmp_path):
    (tmp_path / "wire.py").write_text("def build(cell): ...")
    wire = {"name": "wire", "network": {"kind": "ip", "scenario": f"{tmp_path}/wire.py:build"}}
    experiment = read_experiment({"network": {"transport": "raw"}, "cases": [wire]})
    assert experiment.points[0].settings.network.transport == "tcp"
    assert "transport" in experiment.notices[0]
