"""The time of gossip, all-reduce and hierarchies on separate links, against what their links must carry."""

import itertools
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import simulate

RATES = st.lists(st.sampled_from([1e6, 1e6, 1.3e6, 4e6, 3e7]), min_size=3, max_size=12)


def timed(algorithm, rates_bps, sample_time_s=0):
    """A round's time, and the time that its busiest uplink or downlink needs. A model takes 1 s at 1 Mb/s."""
    result = simulate(
        task={"train": False},
        workers={"count": len(rates_bps), "sample_time_s": sample_time_s},
        messages={"size_bytes": 125_000},
        algorithm=algorithm,
        network={"kind": "links", "rate_bps": rates_bps},
        stop={"rounds": 1},
    )
    loads = (result.transfers.groupby(end).size_bytes.sum().items() for end in ("src", "dst"))
    return result.run.time_s, max(8 * size / rates_bps[node - 1] for node, size in itertools.chain(*loads) if node)


@pytest.mark.parametrize(("graph", "expected_s"), [("ring", 2), ("exponential", 9), ("full", 31)])
def test_gossip_on_equal_links_takes_a_second_for_each_neighbour(graph, expected_s):
    assert timed({"kind": "gossip", "graph": graph}, [1e6] * 32)[0] == pytest.approx(expected_s)


@given(RATES, st.data())
def test_gossip_on_any_graph_takes_the_time_of_its_busiest_link(rates_bps, data):
    workers = range(1, len(rates_bps) + 1)
    tree = [[data.draw(st.integers(1, worker - 1)), worker] for worker in workers[1:]]
    more = data.draw(st.lists(st.sampled_from([list(pair) for pair in itertools.combinations(workers, 2)])))
    for graph in (tree + more, "full"):
        took_s, least_s = timed({"kind": "gossip", "graph": graph}, rates_bps)
        assert took_s == pytest.approx(least_s, rel=1e-6)


@given(RATES)
def test_all_reduce_is_close_to_the_time_of_its_slowest_link(rates_bps):
    took_s, least_s = timed({"kind": "allreduce"}, rates_bps)
    assert 0.9999 * least_s <= took_s <= 1.15 * least_s


@pytest.mark.parametrize(("head_bps", "expected_s"), [(1e6, 20 + 2), (1e8, 0.01 + 1 + 1 + 0.01)])
def test_a_hierarchy_takes_its_busiest_links_time_and_the_hops_that_must_follow_it(head_bps, expected_s):
    took_s, _ = timed({"kind": "hierarchical", "groups": 2}, ([head_bps] + [1e6] * 19) * 2)
    assert took_s == pytest.approx(expected_s)


@given(RATES, st.data())
def test_a_hierarchys_time_does_not_depend_on_how_its_members_are_numbered(rates_bps, data):
    head_bps, *members = rates_bps
    algorithm, shuffled = {"kind": "hierarchical", "groups": 1}, data.draw(st.permutations(members))
    took_s, busiest_s = timed(algorithm, rates_bps)
    assert timed(algorithm, [head_bps, *shuffled])[0] == pytest.approx(took_s)
    # No schedule can overlap the head's two messages to and from the server with those of its slowest member.
    chain_s = 2e6 / head_bps + 2e6 / min(rates_bps)
    assert chain_s - 1e-6 <= took_s <= busiest_s + chain_s


def test_a_hierarchy_serves_the_member_that_computes_longest_first():
    times_s = [[0, *(0.1 * (member == slow) for member in range(9))] for slow in (0, 8)]
    first_s, last_s = (timed({"kind": "hierarchical", "groups": 1}, [1e6] * 10, own)[0] for own in times_s)
    assert last_s == pytest.approx(first_s, abs=0.11)  # Their shares differ by an example.


def test_the_memory_of_gossip_grows_with_its_edges():
    def peak_bytes(count):
        tracemalloc.start()
        timed({"kind": "gossip"}, [1e6] * count)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    timed({"kind": "gossip"}, [1e6] * 3)
    assert peak_bytes(800) < 5 * peak_bytes(200)


@pytest.mark.parametrize("lost", ["absent", "out of range"])
def test_a_long_ring_closes_round_a_lost_worker(lost):
    places_m = [[5000 * (node == 3 and lost != "absent"), node / 10] for node in range(81)]
    result = simulate(
        task={"train": False},
        workers={"count": 80, "absences": [{"worker": 3, "from_s": 1}] * (lost == "absent")},
        messages={"size_bytes": 20_000},
        algorithm={"kind": "allreduce"},
        network={"engine": "fast", "standard": "802.11b", "access_point": False, "transport": "udp", "rate_bps": 11e6}
        | {"positions_m": places_m, "rate_control": "constant"},
        stop={"rounds": 1},
    )
    assert result.rounds.received.tolist() == [79]
    assert "absent or unreachable: worker 3." in result.run.notes
