"""The fast engine by itself, over all that it supports, and against ns-3 in a few small cells."""

import contextlib
import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import FATES, Transfer
from gradwave.harness.settings.networks.access import Access
from gradwave.harness.settings.networks.wifi import RETRY_LIMIT
from gradwave.harness.support.seeds import Seeds
from support import settings_of
from wifi_support import MS, S, cell, total, until, upload

WORKERS = 4
AX = {"standard": "802.11ax", "channel_width_hz": 80e6, "access_point": True, "rate_control": "ideal"}
ROOM = {"positions_m": [[0, 0], [4, 0], [0, 8], [-11, 0], [0, -14]]}
CATEGORIES = ["background", "best_effort", "video", "voice"]


def some(**choices):
    return st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in choices.items()})


@st.composite
def networks(draw):
    newer = {"standard": draw(st.sampled_from(["802.11ax", "802.11ac", "802.11n"]))}
    newer |= draw(some(channel_width_hz=[40e6], spatial_streams=[2], aggregate_bytes=[0, 3000]))
    network = draw(st.sampled_from([newer, newer, {"standard": "802.11a"}, {"standard": "802.11g"}]))
    network |= draw(some(access_point=[True], rts_cts=[True], rate_control=["ideal"], transport=["udp", "tcp", "tcp"]))
    network |= draw(some(access_category=CATEGORIES, background_access_category=CATEGORIES, background_bps=[2e5]))
    network |= draw(some(packet_bytes=[200], attributes=[{RETRY_LIMIT: 1}, {RETRY_LIMIT: 3}], radio_power_w=[{}]))
    if network.get("transport") != "tcp":
        network |= draw(some(on_loss=["partial", "drop"]))
    if radius_m := draw(st.sampled_from([0, 8, 30, 60])):
        neighbours = [{"position_m": [40, 0], "stations": 2, "radius_m": 5, "rate_bps": 2e5}]
        network |= {"layout": "disc", "radius_m": radius_m}
        network |= draw(some(nakagami_m=[1], speed_mps=[50], shadowing_db=[6], neighbours=[neighbours]))
    return network


def exercise(network, seed, *, crawls):
    """Sends, cancels and controls at random. Returns when each receiver's message was sent, and the outcomes."""
    draws, sent, outcomes = random.Random(seed), {}, []
    for id in range(30):
        src = draws.randint(0, WORKERS)
        dsts = tuple(draws.sample([node for node in range(WORKERS + 1) if node != src], draws.choice([1, 1, 3])))
        size_bytes = draws.choice([1, 1250, 7000, 300_000])
        network.send(Transfer(id, src, dsts, size_bytes, "update", broadcast=draws.random() < 0.1))
        sent |= {(id, dst): (network.now_ns, size_bytes) for dst in dsts}
        outcomes += until(network, network.now_ns + draws.choice([0, 37_000, 3 * MS, 50 * MS]))
        if (action := draws.random()) < 0.2:
            network.cancel(draws.randint(0, id))
        elif action < 0.3:
            network.set_access(src, draws.choice([Access(), Access(persistence=0.1), Access(cw_min=7, aifsn=5)]))
        elif action < 0.4 and src:
            network.set_presence(src, False)
            outcomes += until(network, network.now_ns + draws.choice([MS, 2 * S]))
            network.set_presence(src, True)
    outcomes += until(network, network.now_ns + 1000 * S, enough=len(sent) - len(outcomes))
    for id in range(30) if crawls else ():
        network.cancel(id)
    return sent, outcomes + until(network, network.now_ns)


def opened(network, repetition, absences=()):
    run = settings_of(network={"engine": "fast", **network}, workers={"count": WORKERS, "absences": list(absences)})
    return contextlib.closing(build_network(run, Seeds(1, repetition)))


def check(network, seed):
    # Over a link that loses most packets, TCP sends a segment a minute. What it has not finished is cancelled.
    may_lose = bool({"attributes", "nakagami_m"} & set(network)) or network.get("radius_m", 0) >= 30
    crawls = network.get("transport") == "tcp" and may_lose
    with opened(network, seed, [{"worker": 1}]) as wifi:
        sent, outcomes = exercise(wifi, seed, crawls=crawls)
        accounts, time_s = wifi.accounts(), wifi.now_ns / S
    assert sorted((outcome.transfer_id, outcome.dst) for outcome in outcomes) == sorted(sent)
    for outcome in outcomes:
        sent_ns, size_bytes = sent[outcome.transfer_id, outcome.dst]
        parts = (outcome.queue_ns, outcome.contention_ns, outcome.air_ns, outcome.transport_ns)
        assert min(parts) >= 0
        assert sum(parts) == outcome.time_ns - sent_ns
        assert outcome.status != "delivered" or outcome.air_ns / S > 8 * size_bytes / 574e6
    for account, unit in itertools.product(accounts, ("packets", "bytes")):
        assert account[f"{unit}_offered"] == sum(account[f"{unit}_{fate}"] for fate in FATES)
        assert 0.8189 * time_s <= account.get("radio_energy_j", time_s) <= 1.14 * time_s


@given(networks(), st.integers(0, 1000))
def test_every_message_ends_once_and_the_books_balance(network, seed):
    check(network, seed)


def test_a_queue_that_fills_while_another_of_its_node_awaits_an_answer_gets_its_turn():
    check({"standard": "802.11ax", "rts_cts": True, "access_category": "background", "background_bps": 2e5}, 673)


@pytest.mark.long
@settings(max_examples=1500)
@given(networks(), st.integers(0, 1000))
def test_the_same_holds_in_many_more_cells(network, seed):
    check(network, seed)


def rounds(network, size_bytes, count):
    """How long each takes, in seconds. A worker answers the server's message as soon as it has it."""
    ids, times_ns = itertools.count(), [0]
    for _ in range(count):
        network.send(Transfer(next(ids), 0, tuple(range(1, WORKERS + 1)), size_bytes, "model"))
        waiting = WORKERS
        while waiting:
            for outcome in network.advance(1000 * S):
                if outcome.dst and outcome.status == "delivered":
                    network.send(Transfer(next(ids), outcome.dst, (0,), size_bytes, "update"))
                else:
                    waiting -= 1
        times_ns.append(network.now_ns)
    return (np.diff(times_ns) / S).tolist()


@pytest.mark.parametrize(
    ("network", "size_bytes", "tolerance"),
    [
        ({**AX, **ROOM, "transport": "tcp"}, 100_000, 0.05),
        ({"standard": "802.11n", "transport": "udp", "rts_cts": True, "access_category": "video"}, 100_000, 0.05),
        ({"standard": "802.11a", "rate_bps": 24e6, "layout": "ring", "radius_m": 35}, 20_000, 0.1),
        ({**AX, **ROOM, "transport": "udp", "nakagami_m": 2}, 150_000, 0.1),
    ],
    ids=["tcp", "txop", "hidden", "fading"],
)
def test_rounds_and_energy_agree_with_ns3(network, size_bytes, tolerance):
    def measure(repetition, **engine):
        with cell(WORKERS, repetition, **network, **engine, radio_power_w={"idle": 1e-4}) as wifi:
            return np.mean(rounds(wifi, size_bytes, 8)), sum(account["radio_energy_j"] for account in wifi.accounts())

    fast = np.mean([measure(repetition, engine="fast") for repetition in range(10)], axis=0)
    assert fast == pytest.approx(measure(0, phy="full"), rel=tolerance)


def test_a_crowd_whose_stations_doze_agrees_with_one_in_which_all_are_followed():
    def measure(repetition, **more):
        room = {"layout": "disc", "radius_m": 15, "radio_power_w": {"idle": 1e-4}, "transport": "udp"}
        with cell(250, repetition, engine="fast", **AX, **room, **more) as wifi:
            outcomes = upload(wifi, range(1, 251), 500_000)
            totals = [total(wifi, column) for column in ("attempts", "radio_energy_j")]
        return [np.mean([outcome.time_ns for outcome in outcomes]), *totals]

    wall = {"from_m": [900, 0], "to_m": [900, 1], "loss_db": 1}  # With any, the engine cannot tell that all hear all.
    dozing, followed = (np.mean([measure(seed, walls=walls) for seed in range(8)], axis=0) for walls in ([], [wall]))
    assert (dozing != followed).all()
    assert dozing == pytest.approx(followed, rel=0.05)


def test_tcp_recovers_from_what_the_mac_drops():
    lossy = {"standard": "802.11a", "transport": "tcp", "attributes": {RETRY_LIMIT: 2}, "background_load": 0.2}
    with cell(WORKERS, engine="fast", **lossy) as network:
        outcomes = upload(network, range(1, WORKERS + 1), 2_000_000)
        workers = network.accounts()[1:]
    assert [outcome.status for outcome in outcomes] == ["delivered"] * WORKERS
    assert all(worker["packets_dropped_retry_limit"] > 10 for worker in workers)


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_message_to_a_worker_out_of_range_is_lost_and_the_others_arrive(transport):
    with cell(2, engine="fast", transport=transport, positions_m=[[0, 0], [900, 0], [5, 0]], **AX) as network:
        network.send(Transfer(1, 0, (1, 2), 100_000, "model"))
        outcomes = until(network, 600 * S, enough=2)
    assert {outcome.dst: outcome.status for outcome in outcomes} == {1: "lost", 2: "delivered"}
