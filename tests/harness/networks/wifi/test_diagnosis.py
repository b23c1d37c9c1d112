"""A run's notes name what held its traffic up, and their remedies work."""

import re

import pytest

from gradwave import InputError
from support import simulate
from wifi_support import MS, S, cell, upload


def notes_of(workers=1, size_bytes=50_000, rounds=1, absences=(), controller=None, **network):
    results = simulate(
        task={"train": False},
        workers={"count": workers, "absences": list(absences)},
        algorithm={"kind": "fedavg"},
        messages={"size_bytes": size_bytes},
        network=network,
        controller=controller or {},
        stop={"rounds": rounds},
    )
    return results.run.notes


@pytest.mark.parametrize("transport", ["raw", "tcp"])
def test_a_cell_that_works_has_no_notes(transport):
    cell = {"standard": "802.11ax", "access_point": True, "rate_control": "ideal", "layout": "disc", "radius_m": 20}
    assert notes_of(4, 200_000, 3, transport=transport, **cell) == ""


@pytest.mark.parametrize("access_point", [False, True])
def test_out_of_reach_gives_the_power_that_is_missing(access_point):
    far = {"standard": "802.11a", "rate_bps": 6e6, "positions_m": [[0, 0], [100, 0]], "access_point": access_point}
    # 16 dBm, less 46.68 dB over the first metre and 60 dB over the rest.
    assert notes_of(**far).startswith("Out of reach: worker 1. The signal is -90.7 dBm at 100 m, 8.7 dB too weak")
    assert notes_of(tx_power_dbm=16 + 8.7, **far) == ""


def test_a_rate_that_is_too_high_is_not_called_out_of_reach_and_the_rate_suggested_works():
    near = {"standard": "802.11ax", "layout": "ring", "radius_m": 16}
    notes = notes_of(**near)
    assert notes.startswith("Too weak for this rate: worker 1. The SNR is 27.2 dB")
    assert "rate_control" in notes
    assert not re.search("Out of reach|more time", notes)
    assert notes_of(rate_bps=float(re.search(r"rate_bps = ([^,]+)", notes)[1]), **near) == ""


def test_a_worker_that_never_associated_is_not_called_out_of_reach():
    deaf = {"ns3::StaWifiMac::WaitBeaconTimeout": "1000s"}
    assert notes_of(access_point=True, attributes=deaf).startswith("Never associated: worker 1.")


def test_hidden_terminals_are_named_until_rts_cts_is_on():
    apart = {"rate_bps": 2e6, "positions_m": [[0, 0], [60, 0], [-60, 0]], "downlink": "instant"}
    assert notes_of(2, **apart).startswith("Hidden terminals: workers 1, 2.")
    assert notes_of(2, rts_cts=True, **apart) == ""


def test_collisions_are_laid_to_a_high_persistence_until_it_is_lowered():
    cell = {"standard": "802.11a", "downlink": "instant"}
    eager, shy = (notes_of(8, controller={"kind": "constant", "persistence": p}, **cell) for p in (0.4, 0.02))
    assert eager.startswith("Collisions: worker") and "persistence ended at 0.4," in eager
    assert shy == ""


def test_deep_fades_are_named():
    assert notes_of(rate_bps=1e6, positions_m=[[0, 0], [80, 0]], nakagami_m=1).startswith("Deep fades: worker 1.")


def test_messages_behind_a_growing_backlog_are_starved_until_they_have_priority():
    def notes(**network):
        with cell(2, standard="802.11a", background_load=2, **network) as network:
            network.advance(200 * MS)
            upload(network, [1], 10_000)
            return list(network.notes())

    [note] = notes()
    assert note.startswith("Starved by background traffic: worker 1.")
    assert notes(access_category="voice") == []


def test_a_rate_that_is_still_climbing_is_named():
    notes = notes_of(size_bytes=30_000, standard="802.11ac", access_point=True, rate_control="minstrel")
    assert notes.startswith("Rate control has not converged: worker 1.")
    assert "Minstrel starts each link at the lowest rate" in notes


def test_minstrel_on_802_11ax_is_refused_with_a_remedy_that_works():
    ring = {"standard": "802.11ax", "access_point": True, "layout": "ring", "radius_m": 15, "transport": "tcp"}
    with pytest.raises(InputError, match=r'network\.rate_control: "minstrel" .* use "thompson"'):
        notes_of(3, 300_000, rate_control="minstrel", **ring)
    with cell(3, rate_control="thompson", **ring) as network:
        outcomes = upload(network, [1, 2, 3], 300_000)
    assert max(outcome.time_ns for outcome in outcomes) < 3 * 8 * 300_000 / 8.6e6 * S  # What MCS 0 would need.


def test_an_absent_worker_is_not_blamed_on_the_radio():
    notes = notes_of(2, absences=[{"worker": 2, "from_s": 0}], standard="802.11a")
    assert notes.startswith("Never entered the model: worker 2. They were absent")
