"""Linux's TCP and queues, the backhaul and the stations' caps, over both MACs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwave.harness.networks.protocol import FATES, Transfer
from gradwave.harness.support.errors import InputError
from support import settings_of
from wifi_support import MS, S, both_engines, cell, total, until, upload

both_queues = pytest.mark.parametrize("queue", ["airtime", "fifo"])


def download(network, workers, size_bytes):
    network.send(Transfer(0, 0, tuple(workers), size_bytes, "model"))
    return until(network, network.now_ns + 600 * S, enough=len(workers))


def flows_after(network, time_s):
    network.advance(round(time_s * S))
    return network.tables()["flows"]


def test_a_busy_cell_sends_under_a_hundredth_twice_and_has_nothing_to_note():
    workers = range(1, 21)
    with cell(20, defaults=True, engine="fast", layout="disc", radius_m=15) as network:
        for _ in range(3):
            download(network, workers, 6_500_000)
            upload(network, workers, 6_500_000)
        assert total(network, "bytes_offered") == 120 * 6_500_000 + total(network, "resent_bytes")
        assert total(network, "resent_bytes") < 0.001 * total(network, "bytes_offered")
        assert not list(network.notes())


def test_timers_that_expire_while_others_fill_the_air_are_not_noted():
    with cell(20, defaults=True, engine="fast") as network:
        outcomes = upload(network, range(1, 21), 2_300_000)
        assert max(outcome.transport_ns for outcome in outcomes) > S
        assert not list(network.notes())


@both_engines
@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_slow_station_takes_only_its_share_of_the_airtime(engine, transport):
    def rates_bps(phy_bps):
        settings = {"standard": "802.11n", "rate_bps": phy_bps, "engine": engine, "transport": transport}
        with cell(len(phy_bps), defaults=True, **settings) as network:
            for worker in range(1, len(phy_bps) + 1):
                network.send(Transfer(worker, 0, (worker,), 10**9))
            network.advance(S if engine == "fast" else 400 * MS)
            totals = network.link_totals()
            return [totals[0, worker]["delivered_bytes"] for worker in range(1, len(phy_bps) + 1)]

    alone = [*rates_bps([72.2e6]) * 2, *rates_bps([7.2e6])]
    assert rates_bps([72.2e6, 72.2e6, 7.2e6]) == pytest.approx([each / 3 for each in alone], rel=0.15)


@both_engines
def test_a_thin_flow_passes_a_backlog_in_linuxs_queues_and_waits_behind_it_in_a_fifo(engine):
    delays_s = {}
    for queue in ("airtime", "fifo"):
        flows = [{"src": 0, "dst": 1, "rate_bps": 50e3, "packet_bytes": 64}]
        with cell(standard="802.11a", rate_bps=6e6, flows=flows, queue=queue, engine=engine) as network:
            network.send(Transfer(0, 0, (1,), 10**7))
            [delays_s[queue]] = flows_after(network, 1)["delay_s"]
    assert delays_s["airtime"] < 0.003  # The rest of one frame of 1.8 ms, and its own.
    assert delays_s["fifo"] == pytest.approx(0.5, rel=0.2)  # None has left.


@both_engines
def test_a_flow_beyond_the_links_rate_is_dropped_and_a_message_beside_it_is_not(engine):
    flows = [{"src": 1, "dst": 0, "rate_bps": 1.5e6}]
    with cell(flows=flows, queue="airtime", engine=engine) as network:
        [outcome] = upload(network, [1], 300_000)
        flow = network.tables()["flows"]
        assert total(network, "packets_dropped_queue") == flow["packets_dropped"][0] > 300
    assert outcome.status == "delivered"
    assert outcome.time_ns == pytest.approx(2 * 240 * 11.15 * MS, rel=0.02)  # Every second frame is the flow's.
    assert outcome.queue_ns == pytest.approx(outcome.time_ns / 2, rel=0.02)


@both_engines
@both_queues
def test_a_slow_backhaul_sets_the_rate_in_both_directions(engine, queue):
    backhaul = {"rate_bps": 10e6, "latency_s": 0.005}
    with cell(2, defaults=True, backhaul=backhaul, queue=queue, engine=engine) as network:
        down_ns = download(network, [1, 2], 724_000)[-1].time_ns
        up_ns = max(outcome.time_ns for outcome in upload(network, [1, 2], 724_000)) - down_ns
    assert [down_ns, up_ns] == pytest.approx([1000 * 1500 * 8 / 10e6 * S] * 2, rel=0.04)


@both_engines
def test_a_backhauls_latency_is_paid_for_each_crossing_and_not_between_workers(engine):
    with cell(2, defaults=True, backhaul={"latency_s": 0.1}, engine=engine) as network:
        [first] = upload(network, [1], 1000)
        network.advance(450 * MS)  # Its ACK is back.
        [second] = upload(network, [1], 30 * 1448)
        network.send(Transfer(9, 1, (2,), 1000))
        [third] = until(network, 10 * S)
    assert first.time_ns == pytest.approx(300 * MS, rel=0.02)  # The handshake, and the data.
    assert second.time_ns - 450 * MS == pytest.approx(300 * MS, rel=0.03)  # Two flights of slow start.
    assert third.time_ns - second.time_ns < 10 * MS


@both_engines
@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_each_worker_gets_its_own_cap_in_both_directions(engine, transport):
    with cell(2, defaults=True, station_cap_bps={"from": 8e6, "to": 16e6}, engine=engine, transport=transport) as net:
        down_ns = [outcome.time_ns for outcome in download(net, [1, 2], 500_000)]
        up_ns = [outcome.time_ns - down_ns[-1] for outcome in upload(net, [1, 2], 500_000)]
    assert down_ns == pytest.approx([S / 4, S / 2], abs=20 * MS)  # One may start behind the other's first aggregates.
    assert up_ns == pytest.approx([S / 2, S / 4], rel=0.03)


def test_a_boards_cap_is_the_default_and_the_users_overrides_it():
    workers = {"count": 2, "hardware": ["raspberry-pi-4", "generic"]}
    run = settings_of(True, workers=workers)
    assert run.network.station_caps_bps(run.workers) == [pytest.approx(92e6, rel=0.1), None]
    run = settings_of(True, workers=workers, network={"station_cap_bps": 1e9})
    assert run.network.station_caps_bps(run.workers) == [1e9, 1e9]


@both_engines
def test_a_controller_sees_what_tcp_has_yet_to_send(engine):
    with cell(defaults=True, engine=engine) as network:
        network.send(Transfer(0, 1, (0,), 1000 * 1448))
        network.advance(50 * MS)
        assert network.queue_packets(1) == 1000 - network.accounts()[1]["bytes_delivered"] // 1448 < 900


@pytest.mark.parametrize(
    ("network", "complaint"),
    [
        ({"backhaul": {}, "access_point": False}, "network.backhaul: not available with network.access_point = false"),
        ({"backhaul": {"rate_bps": 0}}, "network.backhaul.rate_bps"),
        ({"station_cap_bps": [1e6]}, "network.station_cap_bps: 1 values for 3 workers"),
        ({"station_cap_bps": 92}, "network.station_cap_bps"),
        ({"tcp": {"stack": "ns3"}, "engine": "fast"}, 'network.tcp.stack: "ns3" is not available'),
        ({"tcp": {"stack": "bbr"}}, "network.tcp.stack"),
        ({"tcp": {"pacing_ss_ratio": 0}}, "network.tcp.pacing_ss_ratio"),
        ({"tcp": {"pacing_ss_ratio": 125}, "attributes": {"ns3::TcpCubic::Beta": 0.5}}, 'needs .*stack = "linux"'),
        ({"queue": "codel"}, "network.queue"),
        ({"backhaul": {"latency_s": 20}}, "network.backhaul.latency_s"),
        ({"tcp": {"stack": "linux"}, "attributes": {"ns3::TcpCubic::Beta": 0.5}}, 'needs network.tcp.stack = "ns3"'),
        ({"engine": "fast", "attributes": {"ns3::TcpCubic::Beta": 0.5}}, "ns3::TcpCubic::Beta is not available"),
    ],
)
def test_what_cannot_act_is_refused_by_name(network, complaint):
    with pytest.raises(InputError, match=complaint):
        settings_of(True, network=network, workers={"count": 3})


def test_an_attribute_of_tcp_chooses_ns3s():
    assert settings_of(True).network.tcp.stack == "linux"
    assert settings_of(True, network={"attributes": {"ns3::TcpCubic::Beta": 0.5}}).network.tcp.stack == "ns3"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    network=st.fixed_dictionaries(
        {
            "standard": st.sampled_from(["802.11a", "802.11n", "802.11ax"]),
            "transport": st.sampled_from(["udp", "tcp"]),
            "queue": st.sampled_from(["airtime", "fifo"]),
            "background_bps": st.sampled_from([0.0, 3e6]),
        },
        optional={
            "backhaul": st.just({"rate_bps": 8e6, "latency_s": 0.02}),
            "station_cap_bps": st.just([2e6, 10e6, 1e9]),
            "downlink": st.just("broadcast"),
            "flows": st.just([{"src": 0, "dst": 2, "pattern": "saturated"}]),
            "attributes": st.just({"ns3::WifiMac::FrameRetryLimit": 2}),
        },
    ),
    steps=st.lists(
        st.tuples(st.permutations(range(4)), st.integers(1, 300_000), st.integers(0, 50 * MS), st.booleans()),
        min_size=1,
        max_size=6,
    ),
)
def test_every_message_ends_once_and_the_books_balance_throughout(network, steps):
    with cell(3, defaults=True, engine="fast", **network) as net:
        outcomes, sent_ns = [], {}
        for number, ((src, *dsts), size_bytes, wait_ns, cancels) in enumerate(steps):
            sent_ns[number] = net.now_ns
            net.send(Transfer(number, src, tuple(dsts[:2]), size_bytes, "model"))
            outcomes += until(net, net.now_ns + wait_ns)
            if cancels:
                net.cancel(number // 2)
            for account in net.accounts():
                for unit in ("packets", "bytes"):
                    assert account[f"{unit}_offered"] == sum(account[f"{unit}_{fate}"] for fate in FATES)
            flows = net.tables().get("flows", {})
            fates = zip(*(flows.get(f"packets_{fate}", ()) for fate in ("delivered", "dropped", "queued")), strict=True)
            assert flows.get("packets_offered", []) == [sum(counts) for counts in fates]
        outcomes += until(net, 600 * S, enough=2 * len(steps) - len(outcomes))
    assert len({(outcome.transfer_id, outcome.dst) for outcome in outcomes}) == len(outcomes) == 2 * len(steps)
    for o in outcomes:
        assert o.queue_ns + o.contention_ns + o.air_ns + o.transport_ns == o.time_ns - sent_ns[o.transfer_id]
        assert o.status != "lost" or "downlink" in network
