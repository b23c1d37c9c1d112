"""What every network and engine must do."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.harness.kernel.building import build_network
from gradwave.harness.networks.protocol import FATES, Transfer
from gradwave.harness.support.seeds import Seeds
from support import ROOT, settings_of
from wifi_support import until

WORKERS = 3
MS = 1_000_000
BUSY = {"rate_bps": 11e6, "background_load": 0.3, "background_pattern": "poisson"}
FRAGILE = {"attributes": {"ns3::WifiMac::FrameRetryLimit": 1}, "rate_bps": 11e6, "background_pattern": "saturated"}
MODERN = {"standard": "802.11ac", "background_load": 0.05}
WIRED = f"{ROOT}/tests/ns3_scripts/ip/scenarios.py:wired"
NETWORKS = {
    "instant": {"kind": "links"},
    "links": {"kind": "links", "rate_bps": [1e6, 2e6, 4e6], "latency_s": 0.002, "capacity_bps": 5e6},
    "wifi-full": {"phy": "full", **BUSY},
    "wifi-lean": {"phy": "lean", **BUSY},
    "wifi-fast": {"engine": "fast", **BUSY},
    "wifi-udp": {"transport": "udp", **BUSY},
    "wifi-tcp": {"transport": "tcp", **BUSY},
    "wifi-rts": {"rts_cts": True, **BUSY},
    "wifi-access-point": {"access_point": True, **BUSY},
    "wifi-aggregating": MODERN,
    "wifi-aggregating-tcp": {"transport": "tcp", "access_point": True, **MODERN},
    "ip-tcp": {"kind": "ip", "scenario": WIRED},
    "ip-udp": {"kind": "ip", "scenario": WIRED, "transport": "udp", "send_rate_bps": 7e6},
    "wifi-fast-rts": {"engine": "fast", "rts_cts": True, "transport": "udp", **BUSY},
    "wifi-fast-aggregating": {"engine": "fast", **MODERN},
    "wifi-fast-tcp": {"engine": "fast", "transport": "tcp", "access_point": True, **MODERN},
    "cellular": {"kind": "cellular", "bandwidth_hz": 2e6, "coherence_s": 2e-4},
    "cellular-in-turn": {"kind": "cellular", "allocation": "in_turn", "downlink": "unicast", "fading": False},
    "cellular-moving": {"kind": "cellular", "allocation": "finish_together", "speed_mps": 100, "nakagami_m": 2},
    "fading-ns3": {"kind": "fading"},
    "fading-fast": {"kind": "fading", "engine": "fast"},
    "fading-ns3-noma": {"kind": "fading", "access": "noma"},
    "fading-fast-noma": {"kind": "fading", "engine": "fast", "access": "noma"},
}
LOSSY = {
    "wifi-broadcast": {"downlink": "broadcast", **BUSY},
    "wifi-fast-broadcast": {"engine": "fast", "downlink": "broadcast", **BUSY},
    "wifi-drop": {"on_loss": "drop", **FRAGILE},
    "wifi-partial": {"on_loss": "partial", "transport": "udp", "phy": "full", **FRAGILE},
    "wifi-fast-repair": {"engine": "fast", **FRAGILE},
    "wifi-aggregating-far": {"positions_m": [[0, 0], [3, 0], [9, 0], [500, 0]], "nakagami_m": 1, **MODERN},
}
reliable = pytest.mark.parametrize("name", NETWORKS)
every = pytest.mark.parametrize("name", NETWORKS | LOSSY)


def settings_for(name):
    return settings_of(network=(NETWORKS | LOSSY)[name], workers={"count": WORKERS})


def opened(name, repetition=0):
    return contextlib.closing(build_network(settings_for(name), Seeds(1, repetition)))


def able(capability, names):
    return pytest.mark.parametrize("name", [name for name in names if settings_for(name).network.can(capability)])


@every
def test_an_idle_network_stops_exactly_where_it_is_told(name):
    with opened(name) as network:
        assert network.now_ns == 0
        for until_ns in (0, 1, 5 * MS + 7, 5 * MS + 7):
            assert not network.advance(until_ns)
            assert network.now_ns == until_ns


@reliable
def test_every_receiver_gets_a_model_once(name):
    with opened(name) as network:
        network.send(Transfer(7, 0, (1, 2, 3), 4000, "model"))
        outcomes = until(network, 5000 * MS, enough=3)
        assert sorted((o.transfer_id, o.dst, o.status) for o in outcomes) == [(7, w, "delivered") for w in (1, 2, 3)]
        assert not network.advance(network.now_ns + 50 * MS)


@reliable
def test_one_senders_messages_arrive_in_order(name):
    with opened(name) as network:
        for id, size_bytes in enumerate((9000, 1, 1250, 1251)):
            network.send(Transfer(id, 2, (0,), size_bytes))
        outcomes = until(network, 5000 * MS, enough=4)
        assert [(o.transfer_id, o.status) for o in outcomes] == [(id, "delivered") for id in range(4)]


@reliable
def test_a_delivery_at_the_very_limit_is_returned(name):
    with opened(name) as network:
        network.send(Transfer(0, 1, (0,), 3000))
        [first] = network.advance(5000 * MS)
    with opened(name) as network:
        network.send(Transfer(0, 1, (0,), 3000))
        assert first.time_ns == 0 or not network.advance(first.time_ns - 1)
        assert list(network.advance(first.time_ns)) == [first]


@reliable
def test_a_message_withdrawn_from_behind_another_never_arrives(name):
    with opened(name) as network:
        network.send(Transfer(0, 1, (0,), 200_000))
        network.send(Transfer(1, 1, (0,), 5000))
        network.cancel(1)
        network.cancel(1)
        outcomes = until(network, 20_000 * MS, enough=2)
        assert {o.transfer_id: o.status for o in outcomes} == {0: "delivered", 1: "cancelled"}
        assert network.accounts()[1]["bytes_cancelled"] >= 5000
        network.cancel(0)
        assert not network.advance(network.now_ns + 20 * MS)


@able("peers", NETWORKS)
def test_every_node_reaches_every_other_and_is_billed_for_what_it_sends(name):
    nodes = range(WORKERS + 1)
    with opened(name) as network:
        for src in nodes:
            others = tuple(dst for dst in nodes if dst != src)
            assert network.reach(src) is None or set(others) <= set(network.reach(src))
            network.send(Transfer(src, src, others, 3000 * (src + 1)))
        outcomes = until(network, 60_000 * MS, enough=WORKERS * (WORKERS + 1))
        accounts = network.accounts()
    pairs = [(src, dst, "delivered") for src in nodes for dst in nodes if src != dst]
    assert sorted((o.transfer_id, o.dst, o.status) for o in outcomes) == pairs
    for src in nodes:
        assert accounts[src]["bytes_offered"] >= WORKERS * 3000 * (src + 1)


@able("broadcast", ["links", "wifi-full", "wifi-lean", "wifi-fast", "wifi-aggregating"])
def test_a_broadcast_reaches_its_receivers_together_and_nobody_else(name):
    quiet = {key: value for key, value in NETWORKS[name].items() if not key.startswith("background")}
    with contextlib.closing(build_network(settings_of(network=quiet, workers={"count": 3}), Seeds(1, 0))) as network:
        network.send(Transfer(0, 2, (1, 3), 5000, broadcast=True))
        outcomes = until(network, 5000 * MS)
    assert [(o.dst, o.status) for o in outcomes] == [(1, "delivered"), (3, "delivered")]
    assert outcomes[0].time_ns == pytest.approx(outcomes[1].time_ns, abs=1000)


scripts = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["peers", "broadcast"]), st.permutations(range(WORKERS + 1)), st.integers(1, 6000)),
        st.tuples(st.just("up"), st.integers(1, WORKERS), st.integers(1, 12_000)),
        st.tuples(st.just("down"), st.sets(st.integers(1, WORKERS), min_size=1), st.integers(1, 6000)),
        st.tuples(st.just("cancel"), st.integers(0, 10), st.none()),
        st.tuples(st.just("wait"), st.integers(0, 6 * MS), st.none()),
    ),
    min_size=3,
    max_size=16,
)


def play(network, script, can=lambda capability: False):
    sent, outcomes = [], []
    for action, who, size_bytes in script:
        if action == "wait":
            outcomes += until(network, network.now_ns + who)
        elif action == "cancel":
            if sent:
                network.cancel(who % len(sent))
        elif action in ("up", "down") or can(action):
            if action in ("up", "down"):
                src, dsts, purpose = (who, (0,), "update") if action == "up" else (0, tuple(sorted(who)), "model")
            else:
                src, dsts, purpose = who[0], tuple(who[1:3]), "update"
            transfer = Transfer(len(sent), src, dsts, size_bytes, purpose, broadcast=action == "broadcast")
            sent.append((transfer, network.now_ns))
            network.send(sent[-1][0])
        for account in network.accounts():
            for unit in ("packets", "bytes"):
                offered, *fates = np.nan_to_num([account[f"{unit}_{fate}"] for fate in ("offered", *FATES)])
                assert offered == sum(fates)
    expected = sum(len(transfer.dsts) for transfer, _ in sent)
    return sent, outcomes + until(network, network.now_ns + 60_000 * MS, enough=expected - len(outcomes))


@every
@settings(max_examples=12)
@given(script=scripts, repetition=st.integers(0, 1000))
def test_nothing_vanishes_and_times_add_up(name, script, repetition):
    with opened(name, repetition) as network:
        sent, outcomes = play(network, script, settings_for(name).network.can)
    assert sorted((o.transfer_id, o.dst) for o in outcomes) == sorted((t.id, dst) for t, _ in sent for dst in t.dsts)
    assert [o.time_ns for o in outcomes] == sorted(o.time_ns for o in outcomes)
    for outcome in outcomes:
        transfer, sent_ns = sent[outcome.transfer_id]
        parts = (outcome.queue_ns, outcome.contention_ns, outcome.air_ns, outcome.transport_ns)
        assert set(parts) == {None} or (min(parts) >= 0 and sum(parts) == outcome.time_ns - sent_ns)
        assert bool(outcome.lost_ranges) == (outcome.status == "partial")
        assert all(0 <= start < end <= transfer.size_bytes for start, end in outcome.lost_ranges)


@every
def test_a_seed_gives_the_same_outcomes_whatever_ran_before(name):
    script = [("up", 1, 9000), ("up", 2, 9000), ("wait", 3 * MS, None), ("down", {1, 3}, 4000), ("up", 3, 100)]

    def outcomes(repetition):
        with opened(name, repetition) as network:
            return play(network, script)[1], network.accounts()

    first, _, again = outcomes(0), outcomes(1), outcomes(0)
    np.testing.assert_equal(first, again)
