"""Cells drawn over standards, access points, rate control, geometry, fading and transports."""

import itertools
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.harness.networks.protocol import FATES, Transfer
from gradwave.harness.settings.networks.wifi_rates import modes, widths_mhz
from wifi_support import S, cell, until

SIZE_BYTES = 20_000


@st.composite
def cells(draw):
    standard = draw(st.sampled_from(["802.11ax", "802.11ac", "802.11n", "802.11a", "802.11g", "802.11b"]))
    aggregates = standard in ("802.11n", "802.11ac", "802.11ax")
    width_mhz, streams = draw(st.sampled_from(widths_mhz(standard))), draw(st.integers(1, 2)) if aggregates else 1
    polar = draw(st.lists(st.tuples(st.integers(2, 70), st.integers(0, 11)), min_size=1, max_size=4))
    network = {
        "standard": standard,
        "channel_width_hz": width_mhz * 1e6,
        "spatial_streams": streams,
        "access_point": draw(st.booleans()),
        "rate_control": draw(
            st.sampled_from(["ideal", "constant", "thompson", *["minstrel"] * (standard != "802.11ax")])
        ),
        "transport": draw(st.sampled_from(["tcp", "udp", "raw"])),
        "rts_cts": draw(st.booleans()),
        "nakagami_m": draw(st.sampled_from([None, None, 1, 4])),
        "positions_m": [
            [0, 0],
            *([r * math.cos(hour * math.pi / 6), r * math.sin(hour * math.pi / 6)] for r, hour in polar),
        ],
    }
    if network["rate_control"] == "constant":
        network["rate_bps"] = draw(st.sampled_from(list(modes(standard, width_mhz, streams))))
    return network


def named_in(note):
    """The workers in a note's title, such as "Hidden terminals: workers 1-3, 5."."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", note.partition(".")[0].partition(": worker")[2])
    return {worker for first, last in ranges for worker in range(int(first), int(last or first) + 1)}


def check(network, repetition):
    positions, standard = network["positions_m"], network["standard"]
    workers = range(1, len(positions))
    with cell(len(workers), repetition, **network) as wifi:
        wifi.send(Transfer(0, 0, tuple(workers), SIZE_BYTES, "model"))
        for worker in workers:
            wifi.send(Transfer(worker, worker, (0,), SIZE_BYTES))
        outcomes = until(wifi, 60 * S, enough=2 * len(workers))
        accounts, notes = wifi.accounts(), list(wifi.notes())

    for account, unit in itertools.product(accounts, ("packets", "bytes")):
        assert account[f"{unit}_offered"] == sum(account[f"{unit}_{fate}"] for fate in FATES)

    rates_bps = list(modes(standard, round(network["channel_width_hz"] / 1e6), network["spatial_streams"]))
    for outcome in outcomes:
        parts = (outcome.queue_ns, outcome.contention_ns, outcome.air_ns, outcome.transport_ns)
        assert min(parts) >= 0
        assert sum(parts) == outcome.time_ns
        if outcome.status == "delivered":
            assert outcome.air_ns / S > 8 * SIZE_BYTES / network.get("rate_bps", rates_bps[-1])

    # 16 dBm, less the first metre's loss and 30 dB a decade, against the threshold of -82 dBm.
    range_m = 10 ** ((98 - (40.05 if standard in ("802.11b", "802.11g") else 46.68)) / 30)
    fades = network["nakagami_m"] is not None
    for worker in workers:
        in_range = math.dist(positions[0], positions[worker]) < range_m
        hidden = any(math.dist(positions[end], other) > range_m for end in (0, worker) for other in positions)
        truths = {
            "Out of reach": not in_range,
            "Too weak for this rate": in_range and network.get("rate_bps", 0) > rates_bps[0],
            "Deep fades": fades,
            "Hidden terminals": hidden,
            "Rate control has not converged": network["rate_control"] in ("minstrel", "thompson"),
            # At the edge of range, fades take most frames, and so may take every handshake.
            "Never associated": math.dist(positions[0], positions[worker]) > range_m * (0.8 if fades else 1),
            "TCP timeouts": network["transport"] == "tcp",
            "Waiting for TCP": network["transport"] == "tcp",
            "Packets lost": True,
        }
        causes = {note.partition(":")[0] for note in notes if worker in named_in(note)}
        assert all(truths[cause] for cause in causes), notes
        delivered = [o for o in outcomes if o.status == "delivered" and worker in (o.dst, o.transfer_id)]
        if len(delivered) < 2:
            warned = any("Minstrel" in note for note in notes)
            assert warned or causes - {"Packets lost", "TCP timeouts", "Waiting for TCP"}, notes
        if not in_range and network["nakagami_m"] is None:
            assert "Out of reach" in causes


@given(cells(), st.integers(0, 1000))
def test_a_worker_delivers_or_a_note_gives_the_true_cause(network, repetition):
    check(network, repetition)


@pytest.mark.long
@pytest.mark.timeout(1800)
@settings(max_examples=1000)
@given(cells(), st.integers(0, 1000))
def test_the_same_holds_in_a_thousand_cells(network, repetition):
    check(network, repetition)
