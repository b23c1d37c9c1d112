"""What ns-3 could do to its caller: noise, state that outlasts a run, and aborts."""

import struct

import pytest

import gradwave
from study_support import assert_same_tables, traffic, training, write
from support import command

WIFI = {"background_pattern": "poisson"}


def test_a_seed_gives_the_same_tables_whatever_ran_between():
    first = training(network={"phy": "full", "background_load": 0.3})
    other = traffic(network={"standard": "802.11a", "attributes": {"ns3::WifiMac::FrameRetryLimit": 1}})
    a, _, again = gradwave.run(first), gradwave.run(other), gradwave.run(first)
    assert_same_tables(a, again)
    assert all(values.equal(again.weights()[name]) for name, values in a.weights().items())
    assert not a.transfers.equals(gradwave.run(first | {"seed": 2}).transfers)


def test_a_fresh_process_gives_the_same_tables_and_none_of_ns3s_noise(tmp_path):
    experiment = traffic(network=WIFI)
    expected = gradwave.run(experiment)
    file = write(tmp_path / "a.toml", experiment)
    ended = command("run", file, "--no-plot", "-j", 2, "--out", tmp_path / "out", env={"NS_LOG": "WifiPhy=level_all"})
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "WifiPhy" not in ended.stdout
    assert_same_tables(expected, tmp_path / "out")


@pytest.mark.parametrize("attribute", [{"ns3::WifiMacQueue::MaxDelay": "soon"}, {"ns3::No::Such": 1}])
def test_a_malformed_attribute_is_bad_input_and_the_caller_lives(tmp_path, attribute):
    with pytest.raises(gradwave.InputError, match=f"network.attributes.*{next(iter(attribute))}") as caught:
        gradwave.run(traffic(network={"attributes": attribute}), tmp_path / "out")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "out").exists()


def frame_sizes(capture):
    """The sizes on the air. A capture that was cut short fails to parse."""
    at = 24
    while at != len(capture):
        kept_bytes, size_bytes = struct.unpack_from("<8xII", capture, at)
        at += 16 + kept_bytes
        yield size_bytes


def test_each_run_has_a_capture_of_its_own(tmp_path):
    experiment = traffic(network=WIFI | {"pcap": True})
    results = gradwave.run(experiment, tmp_path)
    captures = [results.pcap(row).read_bytes() for row in range(4)]
    assert len(set(captures)) == len(list(tmp_path.glob("pcap/*.pcap"))) == 4
    for capture, (_, run) in zip(captures, results.runs.iterrows(), strict=True):
        assert capture[:4] == bytes.fromhex("d4c3b2a1")
        assert sum(frame_sizes(capture)) > run["background_bps"] * run["time_s"] / 8
    results.pcap(3).write_bytes(captures[3][:100])
    assert gradwave.run(experiment, tmp_path).pcap(point=1, repetition=1).read_bytes() == captures[3]
