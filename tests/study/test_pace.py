"""Progress within a round on ns-3, and the warning about a run of hours."""

import pytest

from gradwave.runs import pace
from gradwave.runs.simulation import simulate
from support import settings_of

CELL = {"standard": "802.11ax", "channel_width_hz": 80e6, "layout": "disc", "radius_m": 3, "phy": "full"}


def one_round(**network):
    return settings_of(
        task={"train": False},
        workers={"count": 20},
        algorithm={"kind": "fedavg"},
        messages={"size_bytes": 700_000},
        network=CELL | network,
        stop={"rounds": 1},
    )


def test_a_round_reports_its_progress_and_a_run_of_hours_says_so_once(monkeypatch, capsys):
    monkeypatch.setattr(pace, "ESTIMATE_AFTER_S", 0)
    monkeypatch.setattr(pace, "HOUR_S", 0.01)
    shares = []
    simulate(one_round(pcap=True), 0, shares.append)
    # ns-3 reports after equal numbers of events, and each packet takes about as many.
    assert len(shares) >= 2
    assert shares == pytest.approx([shares[0] * count for count in range(1, len(shares) + 1)], rel=0.25)
    assert shares[-1] > 1 - 1.5 * shares[0]
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if "hours on ns-3" in line]
    assert "The fast engine does not cover it (network." in warning


def test_the_same_run_on_the_fast_engine_leaves_out_the_phy():
    assert pace.on_engine(settings_of(network={"phy": "full"}), "fast").network.engine == "fast"
