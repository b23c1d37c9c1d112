"""Timelines of the fluid network, worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradwave.harness.networks.links.network import Links
from gradwave.harness.networks.protocol import Transfer
from gradwave.harness.support.nanoseconds import HORIZON_NS, NS_PER_S

S = NS_PER_S


def links(*rates_bytes_per_s, latency_s=0, capacity=float("inf")):
    return Links([8 * rate for rate in rates_bytes_per_s], [latency_s] * len(rates_bytes_per_s), 8 * capacity)


def timeline(network, until_s=1000):
    seen = []
    while outcomes := network.advance(until_s * S):
        seen += [(one.time_ns / S, one.transfer_id, one.dst, one.status) for one in outcomes]
    return seen


def test_each_direction_of_a_link_serves_in_order_and_latency_does_not_block_it():
    network = links(10, latency_s=0.5)
    for transfer in (Transfer(0, 1, (0,), 20), Transfer(1, 1, (0,), 10), Transfer(2, 0, (1,), 10)):
        network.send(transfer)
    assert (network.queue_packets(0), network.queue_packets(1)) == (1, 2)
    assert timeline(network) == [(1.5, 2, 1, "delivered"), (2.5, 0, 0, "delivered"), (3.5, 1, 0, "delivered")]
    assert network.queue_packets(1) == 0


def test_a_slow_link_leaves_its_share_of_the_capacity_to_the_others():
    network = links(2, 100, 100, capacity=12)
    for worker, size_bytes in ((1, 10), (2, 5), (3, 25)):
        network.send(Transfer(worker, worker, (0,), size_bytes))
    # Rates of 2, 5 and 5 for a second; then 2 and 10.
    assert [(time_s, id) for time_s, id, *_ in timeline(network)] == [(1, 2), (3, 3), (5, 1)]


def test_the_time_splits_into_waiting_sharing_and_sending():
    network = links(10, 10, capacity=10)
    for id, (worker, size_bytes) in enumerate(((1, 10), (1, 10), (2, 100))):
        network.send(Transfer(id, worker, (0,), size_bytes))
    network.advance(100 * S)
    [second] = network.advance(100 * S)
    assert (second.queue_ns, second.contention_ns, second.air_ns) == (2 * S, S, S)


@pytest.mark.parametrize("capacity", [10, float("inf")])
def test_withdrawing_the_message_being_sent_starts_the_next(capacity):
    network = links(10, capacity=capacity)
    network.send(Transfer(0, 1, (0,), 100))
    network.send(Transfer(1, 1, (0,), 10))
    network.advance(2 * S)
    network.cancel(0)
    assert timeline(network) == [(2, 0, 0, "cancelled"), (3, 1, 0, "delivered")]


@pytest.mark.parametrize("capacity", [20, float("inf")])
def test_an_absent_worker_keeps_its_upload_and_misses_its_downloads(capacity):
    network = links(10, capacity=capacity)
    network.send(Transfer(0, 1, (0,), 30))
    network.send(Transfer(1, 0, (1,), 30))
    network.advance(S)
    network.set_presence(1, False)
    network.send(Transfer(2, 0, (1,), 30))
    assert timeline(network, until_s=10) == [(1, 1, 1, "lost"), (1, 2, 1, "lost")]
    network.set_presence(1, True)
    assert timeline(network) == [(12, 0, 0, "delivered")]
    assert network.accounts()[0]["bytes_dropped_queue"] == 60


def test_a_transfer_that_outlasts_time_never_arrives():
    network = Links([1e-3], [0])
    network.send(Transfer(0, 1, (0,), 10**11))
    assert not network.advance(HORIZON_NS)
    assert network.accounts()[1]["packets_queued"] == 1


@given(
    flows=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(0, 2)), min_size=1, max_size=5),
    capacity=st.integers(2, 20),
)
def test_sharing_matches_a_plain_integration_in_small_steps(flows, capacity):
    rates, left, starts_s = np.array(flows, dtype=float).T
    network, ended_s = links(*rates, capacity=capacity), {}
    for start_s in (0, 1, 2):
        for index in np.flatnonzero(starts_s == start_s):
            network.send(Transfer(int(index), int(index) + 1, (0,), int(left[index])))
        ended_s |= {id: time_s for time_s, id, *_ in timeline(network, start_s + 1 if start_s < 2 else 100)}

    step_s, expected_s, levels = 0.01, np.zeros(len(flows)), np.arange(0, 9.001, 1 / 60)
    for tick in range(3000):
        active = (left > 1e-9) & (starts_s <= tick * step_s + 1e-9)
        level = levels[np.minimum(rates[active], levels[:, None]).sum(axis=1) <= capacity + 1e-9].max()
        left[active] -= np.minimum(rates[active], level) * step_s
        expected_s[active] = (tick + 1) * step_s
        if (left <= 1e-9).all():
            break
    assert [ended_s[id] for id in range(len(flows))] == pytest.approx(expected_s, abs=0.06)


def test_a_message_between_workers_has_the_slower_rate_and_both_latencies():
    network = Links([80, 16], [0.5, 0.25])
    network.send(Transfer(0, 1, (2,), 10))
    network.send(Transfer(1, 2, (1,), 4))
    assert timeline(network) == [(2.75, 1, 1, "delivered"), (5.75, 0, 2, "delivered")]


def test_a_workers_messages_take_turns_on_its_uplink_and_the_copies_of_one_share_it():
    network = links(10, 10, 10)
    for id, dsts in enumerate([(3,), (2, 0), (3,)]):
        network.send(Transfer(id, 1, dsts, 10))
    assert [(time_s, dst) for time_s, _, dst, _ in timeline(network)] == [(1, 3), (3, 2), (3, 0), (4, 3)]


def test_what_a_slow_receiver_leaves_of_an_uplink_goes_to_later_messages_for_others():
    network = links(10, 2, 10)
    for id, (dst, size_bytes) in enumerate([(2, 10), (2, 2), (3, 16)]):
        network.send(Transfer(id, 1, (dst,), size_bytes))
    assert [(time_s, id) for time_s, id, *_ in timeline(network)] == [(2, 2), (5, 0), (6, 1)]


def test_senders_share_their_receivers_downlink_with_the_server():
    network = links(12, 2, 100)
    for id, (src, size_bytes) in enumerate(((0, 5), (2, 10), (3, 25))):
        network.send(Transfer(id, src, (1,), size_bytes))
    # Rates of 5, 2 and 5 for a second; then 2 and 10.
    assert [(time_s, id) for time_s, id, *_ in timeline(network)] == [(1, 0), (3, 2), (5, 1)]


def test_a_broadcast_is_sent_once_at_the_pace_of_its_busiest_receiver():
    network = links(10, 10, 10, 10)
    network.send(Transfer(0, 1, (2, 3), 10, broadcast=True))
    network.send(Transfer(1, 4, (3,), 20))
    assert [(time_s, dst) for time_s, _, dst, _ in timeline(network)] == [(2, 2), (2, 3), (3, 3)]


def test_a_receiver_that_leaves_misses_a_broadcast_which_the_others_get():
    network = links(10, 10, 10)
    network.send(Transfer(0, 1, (2, 3), 20, broadcast=True))
    network.advance(S)
    network.set_presence(2, False)
    assert timeline(network) == [(1, 0, 2, "lost"), (2, 0, 3, "delivered")]


@given(st.integers(0, 10**6), st.sampled_from([15, float("inf")]))
def test_peers_finish_when_a_small_step_simulation_of_fair_sharing_says(seed, capacity):
    draws = np.random.default_rng(seed)
    rates, sizes = draws.integers(4, 20, 5), draws.integers(5, 30, 5)
    receivers = [draws.choice([k for k in range(5) if k != src], draws.integers(1, 3), False) for src in range(5)]
    network = links(*rates.tolist(), capacity=capacity)
    for src, dsts in enumerate(receivers):
        network.send(Transfer(src, src + 1, tuple((dsts + 1).tolist()), int(sizes[src]), broadcast=True))
    ends_s = {id: time_s for time_s, id, *_ in timeline(network)}

    # Rows are the uplinks, the downlinks and the capacity. All rates rise in small steps until a row is full.
    uses = np.vstack([np.eye(5), [[node in dsts for dsts in receivers] for node in range(5)], np.ones(5)])
    limits, left, now_s = np.array([*rates, *rates, capacity]), sizes.astype(float), 0
    while (left > 0).any():
        speeds, rising = np.zeros(5), left > 0
        while rising.any():
            speeds[rising] += 0.02
            rising &= ~uses[uses @ speeds >= limits].any(axis=0)
        times_s = np.divide(left, speeds, out=np.full(5, np.inf), where=left > 0)
        first = times_s.argmin()
        now_s, left = now_s + times_s[first], left - speeds * times_s[first]
        left[first] = 0
        assert ends_s[first] == pytest.approx(now_s, rel=0.03)
