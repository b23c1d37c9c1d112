"""On the networks without packets, what a note or a refusal advises can be done, and helps."""

import re

import pytest

from gradwave.harness.support.errors import InputError
from support import simulate

NETWORKS = {
    "links": {"kind": "links", "rate_bps": [1e7, 1e7, 1e5]},
    "fading": {"kind": "fading", "engine": "fast", "uplink_snr_db": [30, 30, -10]},
    "cellular": {"kind": "cellular", "bandwidth_hz": 1e6, "uplink_snr_db": [30, 30, -12], "downlink": "instant"},
}
AIR = NETWORKS["cellular"] | {"access": "over_the_air"}
TROUBLES = {
    "deadline": {"algorithm": {"kind": "fedavg", "deadline_s": 0.05}},
    "partial work": {"algorithm": {"kind": "fedprox", "deadline_s": 0.05, "work_s": 1e-9}},
    "window": {"algorithm": {"kind": "windowed_gd", "window_s": 0.05}},
    "staleness": {"algorithm": {"kind": "fedasync", "max_staleness": 1}, "stop": {"time_s": 1.5}},
    "time": {"algorithm": {"kind": "fedavg"}, "stop": {"time_s": 0.02}},
    "steps": {"algorithm": {"kind": "fedasync"}, "stop": {"rounds": 2}},
}
LARGER = {"work_s": 1.0, "deadline_s": 5.0, "window_s": 5.0, "max_staleness": 10**6, "time_s": 1.5, "rounds": 400}


def follow(experiment):
    """Raise whatever the notes say, and return the notes after that."""
    advice = re.findall(r"raise (.*)\.$", simulate(**experiment).run.notes, re.MULTILINE)
    keys = re.findall(r"(\w+)\.(\w+)", " ".join(advice))
    assert keys
    for section, key in keys:
        experiment = experiment | {section: experiment[section] | {key: LARGER[key]}}
    return simulate(**experiment).run.notes


def untrained(network, sample_time_s=1e-6):
    workers = {"count": 3, "sample_time_s": sample_time_s}
    common = {"task": {"train": False}, "messages": {"size_bytes": 5000}, "stop": {"rounds": 3}}
    return common | {"workers": workers, "network": network}


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("network", NETWORKS)
def test_raising_what_a_note_names_lets_the_slow_worker_in(network, trouble):
    assert follow(untrained(NETWORKS[network]) | TROUBLES[trouble]) == ""


@pytest.mark.parametrize("trouble", ["deadline", "window"])
def test_it_does_so_over_the_air_too(trouble):
    assert follow(untrained(AIR, [1e-6, 1e-6, 1e-3]) | TROUBLES[trouble]) == ""


def test_cocoas_model_is_sent_in_full_at_the_size_that_its_note_gives():
    experiment = {
        "algorithm": {"kind": "cocoa"},
        "network": {"kind": "fading", "engine": "fast"},
        "stop": {"rounds": 1},
    }
    [size] = re.findall(r"set messages.size_bytes = (\d+)", simulate(**experiment).run.notes)
    results = simulate(**experiment, messages={"size_bytes": int(size)})
    assert "one packet" not in results.run.notes and results.transfers.attempts.min() >= int(size) / 625


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("network", {"uplink_snr_db": 20}),
        ("network", {"bandwidth_hz": 80e6}),
        ("network", {"max_attempts": 10**9}),
        ("network", {"uplink_rate_bps": 1e6}),
        ("algorithm", {"workers_per_round": 5}),
    ],
)
def test_each_remedy_for_a_link_in_outage_works(section, change):
    network = {"kind": "fading", "engine": "fast", "uplink_snr_db": 0, "downlink_snr_db": 40}
    experiment = untrained(network) | {"workers": {"count": 34}, "algorithm": {"kind": "fedavg"}}
    with pytest.raises(InputError, match=r"raise the SNR, bandwidth_hz or that limit, or lower uplink_rate_bps or the"):
        simulate(**experiment)
    assert simulate(**experiment | {section: experiment[section] | change}).run.updates == 3
