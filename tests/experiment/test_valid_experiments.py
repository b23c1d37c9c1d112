"""Experiments drawn across every algorithm, network and engine run with their invariants intact, or are refused."""

import re

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from gradwave.harness.networks.protocol import FATES
from gradwave.harness.settings.kinds import KINDS
from gradwave.harness.support.errors import InputError
from support import ROOT, simulate

WORKERS = 3
TIME_S = 0.5


def table(**choices):
    """Each key is left out, or has one of its values."""
    return st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in choices.items()})


def merged(*tables):
    parts = [st.just(part) if isinstance(part, dict) else part for part in tables]
    return st.tuples(*parts).map(lambda drawn: {key: value for part in drawn for key, value in part.items()})


def rarely(strategy):
    return st.sampled_from([False, False, False, True]).flatmap(lambda drawn: strategy if drawn else st.just({}))


LOCAL = table(epochs=[2], batch_size=[7, 1000], optimizer=["adam"], learning_rate=[0.01, 1e30], retry_s=[0.01])
ALGORITHMS = {
    "windowed_gd": merged(
        {"window_s": 0.05}, table(stale=["discard", "use", "skip"], close_early=[False], min_gradients=[2])
    ),
    "fedavg": merged(LOCAL, table(workers_per_round=[1, 2], deadline_s=[0.002, 0.1])),
    "fedprox": merged(LOCAL, table(work_s=[1e-5, 0.002], deadline_s=[0.1])),
    "fedasync": merged(LOCAL, table(concurrency=[1, 2], max_staleness=[0])),
    "fedbuff": merged(LOCAL, table(buffer_size=[1, 5], concurrency=[2])),
    "gossip": merged(LOCAL, table(graph=["full", "range", [[1, 2], [1, 3]]], deadline_s=[0.1], broadcast=[True])),
    "allreduce": LOCAL,
    "hierarchical": merged(LOCAL, table(groups=[1, [[2, 1], [3]]], local_rounds=[2], deadline_s=[0.1])),
    "cocoa": merged({"local_accuracy": 0.5}, table(loss=["ridge", "hinge"], aggregation=["add"])),
    "multitask": merged(
        {"benchmark_shards": 2}, table(scheme=["mmtt-ideal", "mmtt-uncertain"], halt_batches=[0, 1], min_shards=[0])
    ),
    "flower": merged({"app": str(ROOT / "examples/flower_app")}, table(run_config=[{"timeout": 0.05}])),
    "none": table(window_s=[0.01]),
}

BACKGROUND = st.sampled_from(
    [
        {},
        {"background_bps": 3e5},
        {"background_bps": 4e6, "background_pattern": "poisson"},
        {"background_bps": 1e6, "background_pattern": "on_off", "burst_s": 0.02},
        {"background_pattern": "saturated"},
    ]
)
LINK_LAYER = merged(
    BACKGROUND,
    table(
        downlink=["broadcast", "instant"], packet_bytes=[200, 2200], attributes=[{"ns3::WifiMac::FrameRetryLimit": 1}]
    ),
    rarely(table(on_loss=["partial", "drop"], repair_limit=[1])),
)
LEGACY = st.sampled_from([{}, {"rate_bps": 11e6}, {"standard": "802.11a"}, {"standard": "802.11g", "rate_bps": 6e6}])
AGGREGATING = merged(
    st.fixed_dictionaries({"standard": st.sampled_from(["802.11n", "802.11ac", "802.11ax"])}),
    table(channel_width_hz=[40e6], spatial_streams=[2]),
)
GEOMETRY = merged(
    st.sampled_from(
        [
            {"layout": "ring", "radius_m": 40},
            {"layout": "disc", "radius_m": 70},
            {"positions_m": [[0, 0], [1, 0], [-45, 0], [900, 0, 3]]},
        ]
    ),
    table(nakagami_m=[1], speed_mps=[100], path_loss_exponent=[2.5]),
)
NS3 = merged(
    LINK_LAYER,
    table(transport=["udp", "tcp"], rts_cts=[True], access_point=[True]),
    rarely(table(radio_power_w=[{}], pcap=[True], rate_control=["ideal", "minstrel", "aarf"])),
)
FADING = merged(
    {"kind": "fading", "slot_s": 2e-4},
    table(access=["noma"], delivery=["packet"], nakagami_m=[3], uplink_snr_db=[-20, [0, 10, 30]]),
)
CELLULAR = merged(
    {"kind": "cellular"},
    st.sampled_from([{}, {"layout": "ring", "speed_mps": 30}, {"shadowing_db": 8}, {"uplink_snr_db": [-20, 10, 30]}]),
    st.sampled_from([{}, {"fading": False}, {"nakagami_m": 3}, {"coherence_s": 1e-3}]),
    st.sampled_from([{}, {"allocation": "in_turn"}, {"allocation": "finish_together"}, {"access": "over_the_air"}]),
    table(downlink=["unicast", "instant"], bandwidth_hz=[1e6], snr_gap_db=[8]),
)
NETWORKS = {
    "cellular": CELLULAR,
    "links": merged(
        {"kind": "links"},
        table(rate_bps=[1e6, [1e4, 1e6, 1e9]], latency_s=[0.01], capacity_bps=[2e6], downlink=["instant"]),
    ),
    "wifi, fast": merged({"engine": "fast"}, LEGACY, LINK_LAYER),
    "wifi, fast, spread out": merged({"engine": "fast"}, LEGACY | AGGREGATING, NS3, GEOMETRY),
    "wifi, co-located": merged(LEGACY | AGGREGATING, NS3),
    "wifi, spread out": merged(LEGACY | AGGREGATING, NS3, GEOMETRY),
    "fading, ns-3": merged(FADING, rarely(table(doppler_hz=[50]))),
    "fading, fast": merged(FADING, {"engine": "fast"}),
}
ABSENCES = [[{"worker": 2, "from_s": 0.011, "to_s": 0.2}], [{"worker": 1}]]


@st.composite
def experiments(draw, network):
    kind = draw(st.sampled_from(list(ALGORITHMS)))
    task = table(train=[False], partition=["shards", {"dirichlet": 0.01}], model=["mlp"])
    controller = table(kind=["constant", "queue"], persistence=[0.01, 1], backoff=[True])
    experiment = {
        "seed": draw(st.integers(0, 10**6)),
        "task": draw(merged({"classes": [3, 8], "samples": 120}, rarely(task))),
        "workers": draw(
            merged(
                {"count": WORKERS}, rarely(table(sample_time_s=[0, [1e-6, 1e-4, 1], "jetson-nano"], absences=ABSENCES))
            )
        ),
        "algorithm": {"kind": kind} | draw(ALGORITHMS[kind]),
        "messages": draw(merged(table(size_bytes=[1, 30_000]), rarely(table(codec=["float16", "int8", "topk"])))),
        "network": draw(NETWORKS[network]),
        "controller": draw(rarely(controller)),
        "stop": {"time_s": TIME_S, "rounds": 6},
    }
    return experiment if KINDS["algorithm"][kind].uses_task else experiment | {"task": {}, "messages": {}}


def check(experiment):
    """Whether it ran."""
    try:
        results = simulate(**experiment)
    except InputError as refusal:
        event("refused")
        key = r"(tasks?|workers|algorithm|messages|network|controller|stop)\b[\w.\[\]]*"
        assert re.match(rf"{key}:? |.* is infeasible: .*\(see .*{key}", str(refusal))
        return False
    run, rounds, transfers, workers = results.run, results.rounds, results.transfers, results.workers
    event(run.stop_reason)
    assert run.stop_reason in ("rounds", "time", "stalled", "diverged", "finished")
    assert run.time_s <= TIME_S and run.rounds == len(rounds) <= 6
    assert rounds.empty or (rounds.time_s.is_monotonic_increasing and rounds.time_s.max() <= run.time_s)
    for unit in ("packets", "bytes"):
        assert (workers[f"{unit}_offered"] == sum(workers[f"{unit}_{fate}"] for fate in FATES)).all()
    assert run.server_packets_offered == sum(run[f"server_packets_{fate}"] for fate in FATES)
    ended = transfers[transfers.outcome != "pending"]
    parts = ended[["queue_s", "contention_s", "air_s", "transport_s"]]
    assert (parts >= 0).all(axis=None)
    assert parts.sum(axis=1).tolist() == pytest.approx((ended.ended_s - ended.sent_s).tolist(), abs=1e-9)
    used = transfers[transfers.used_s.notna()]
    assert (used.delivered_s <= used.used_s).all()
    assert len(used) == workers.updates_used.sum()
    return True


def test_every_algorithm_is_drawn():
    assert set(ALGORITHMS) == set(KINDS["algorithm"]) - {"programs"}  # Those run in real time.


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("count", [30, pytest.param(500, marks=pytest.mark.long)])
def test_most_valid_experiments_run_and_the_rest_are_refused_by_name(network, count):
    ran = []

    @settings(max_examples=count)
    @given(experiments(network))
    def draw(experiment):
        ran.append(check(experiment))

    draw()
    assert sum(ran) > len(ran) / 2
