"""Sizes, timeouts and losses, on simulated time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flower_support import NEW_CLIENT, main, new_style, old_style, plain_fedavg, run_app

pytest.importorskip("flwr")

FAR = {"kind": "links", "latency_s": [1, 2, 50]}
NO_COMPUTE = {"count": 3, "sample_time_s": 0}
QUIET = "fraction_evaluate=0"

scalars = st.integers(-(2**63), 2**63 - 1) | st.floats()
arrays = st.tuples(
    st.text(max_size=8),
    st.lists(st.integers(0, 2**20), max_size=3),
    st.sampled_from([0, 1, 127, 20000] * 5 + [11_000_000]),
)


@given(
    st.dictionaries(st.text(max_size=200), arrays, max_size=3),
    st.dictionaries(st.text(max_size=5), scalars, max_size=3),
    st.dictionaries(st.text(max_size=5), scalars | st.text() | st.lists(st.booleans()), max_size=3),
)
def test_a_messages_size_and_copy_are_those_of_flowers_own_serialization(shapes, metrics, config):
    from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, Metadata, MetricRecord, RecordDict
    from flwr.common.serde import message_to_proto
    from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

    from gradwave.training.algorithms.flower import internals

    record = {key: Array(dtype, tuple(shape), dtype, bytes(size)) for key, (dtype, shape, size) in shapes.items()}
    content = RecordDict({"": ArrayRecord(record), "metrics": MetricRecord(metrics), "ü": ConfigRecord(config)})
    metadata = Metadata(1, "id", 1, 2, "", "group", 1e9, 60.0, "train")
    for body in ({"content": content}, {"content": RecordDict()}, {"error": Error(2, "why")}):
        message = Message(metadata=metadata, **body)
        serialized = message_to_proto(message).SerializeToString()
        objects = get_all_nested_objects(internals.copy_of(message)).values()
        assert internals.size_bytes(message) == sum(len(one.deflate()) for one in objects)
        assert message_to_proto(internals.copy_of(message)).SerializeToString() == serialized


def test_a_round_takes_its_messages_sizes_and_its_reported_examples(tmp_path):
    source = (
        "from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects as objects\n"
        + NEW_CLIENT
        + main("""
        sent = to_all(grid)
        got = grid.send_and_receive(sent)
        down, up = (sum(len(one.deflate()) for one in objects(messages[-1]).values()) for messages in (sent, got))
        assert abs(time.monotonic() - ((down + up) * 8 / 1000 + 30 * 0.5)) < 1e-8
    """)
    )
    network = {"kind": "links", "rate_bps": 1000}
    result = run_app(tmp_path, source, network=network, workers={"count": 3, "sample_time_s": 0.5})
    assert result.run.rounds == 1 and result.workers.compute_s.tolist() == [5, 10, 15]


@pytest.mark.parametrize(
    "source",
    [
        new_style(f"new.FedAvg({QUIET})", "timeout=4"),
        old_style(f"old.FedAvg({QUIET}, initial_parameters=ndarrays_to_parameters([START]))", "round_timeout=4"),
    ],
    ids=["new", "old"],
)
def test_a_timeout_leaves_a_far_client_out_but_not_one_that_is_just_in_time(tmp_path, source):
    result = run_app(tmp_path, source, network=FAR, workers=NO_COMPUTE)
    np.testing.assert_allclose(result.weights["0"], plain_fedavg(clients=[0, 1]))
    assert result.rounds.time_s.tolist() == [4, 8, 12]
    assert result.rounds.received.tolist() == [2] * 3 and result.workers.updates_used.tolist() == [3, 3, 0]


def test_a_ttl_gives_flowers_error_and_withdraws_the_upload_but_a_timeout_does_neither(tmp_path):
    def run(sending, codes):
        check = f"assert [one.error.code if one.has_error() else None for one in got] == {codes}\ntime.sleep(100)"
        source = NEW_CLIENT + main(f"got = grid.send_and_receive({sending})\nassert time.monotonic() == 8\n{check}")
        network = {"kind": "links", "rate_bps": [1e6, 1e6, 200], "downlink": "instant"}
        return run_app(tmp_path, source, network=network).transfers.query("src == 3").outcome.tolist()

    assert run("to_all(grid, ttl=8), timeout=20", [None, None, 3]) == ["cancelled"]  # MESSAGE_UNAVAILABLE
    assert run("to_all(grid), timeout=8", [None, None]) == ["delivered"]


def test_a_lost_message_is_reported_as_an_unavailable_node_after_a_minute(tmp_path):
    table = {"workers": {"count": 3, "absences": [{"worker": 2, "from_s": 0.01}], "sample_time_s": 0}}
    table["network"] = {"kind": "links", "rate_bps": 1e5}
    source = NEW_CLIENT + main("assert grid.send_and_receive(to_all(grid))[1].error.code == 5")  # NODE_UNAVAILABLE
    assert run_app(tmp_path, source, **table).run.time_s == 60.01
    strategy = f"old.FedAvg({QUIET}, accept_failures=False, initial_parameters=ndarrays_to_parameters([START]))"
    rounds = run_app(tmp_path, old_style(strategy), **table).rounds
    assert rounds.sampled.tolist() == [3, 2, 2] and rounds.updated.tolist() == [False, True, True]


@pytest.mark.parametrize(("to_s", "time_s", "received"), [(50, 50, 3), (70, 61, 2)])
def test_a_client_that_leaves_while_it_computes_has_a_minute_to_return(tmp_path, to_s, time_s, received):
    workers = {"count": 3, "absences": [{"worker": 2, "from_s": 1, "to_s": to_s}], "sample_time_s": 0.1}
    first = run_app(tmp_path, new_style("new.FedAvg(fraction_evaluate=0)"), workers=workers).rounds.iloc[0]
    assert (first.time_s, first.received) == (time_s, received)


@pytest.mark.parametrize("style", [new_style, old_style])
def test_a_strategy_chooses_among_those_present_and_waits_for_enough_of_them(tmp_path, style):
    absences = [{"worker": 1, "to_s": 103}, {"worker": 2, "from_s": 2.5, "to_s": 203}]
    start = "initial_parameters=ndarrays_to_parameters([START])" * (style is old_style)
    source = style(f"{style.__name__[:3]}.FedAvg(fraction_evaluate=0, {start})")
    result = run_app(tmp_path, source, workers={"count": 3, "absences": absences, "sample_time_s": 0.1})
    assert result.rounds.time_s.tolist() == [3, 106, 109] and result.workers.updates_used.tolist() == [2, 1, 3]


def test_an_app_that_waits_for_a_client_that_has_left_for_good_stalls_and_keeps_its_rounds(tmp_path):
    workers = {"count": 2, "absences": [{"worker": 1, "from_s": 1.5}], "sample_time_s": 0.1}
    result = run_app(tmp_path, old_style("old.FedAvg(fraction_evaluate=0)"), workers=workers)
    assert result.run.stop_reason == "stalled" and result.rounds.time_s.tolist() == [2]
    assert "lower the least number of clients" in result.run.notes
    strategy = "old.FedAvg(fraction_evaluate=0, min_fit_clients=1, min_evaluate_clients=1, min_available_clients=1)"
    assert run_app(tmp_path, old_style(strategy), workers=workers).run.rounds == 3


@pytest.mark.parametrize(("pause", "times_s"), [("time.sleep(3)", [3, 6]), ("pass", [2, 4])])
def test_an_app_that_polls_does_so_on_simulated_time(tmp_path, pause, times_s):
    source = NEW_CLIENT + main(f"""
        ids, began, times = set(grid.push_messages(to_all(grid))), time.time(), []
        while time.time() < began + 10:
            for one in grid.pull_messages(ids):
                ids.remove(one.metadata.reply_to_message_id)
                times.append(time.time() - began)
            {pause}
        assert times == {times_s}, times
    """)
    result = run_app(tmp_path, source, network=FAR, workers=NO_COMPUTE)
    assert 10 <= result.run.time_s <= 12 and result.rounds.received.tolist() == [2]


def test_a_reply_expires_with_its_own_ttl_and_with_its_messages(tmp_path):
    source = """
client = ClientApp()
client.query()(lambda message, context: Message(RecordDict(), reply_to=message, ttl=1.5))
""" + main("""
        got = grid.send_and_receive(to_all(grid, "query")[:2])
        assert got[0].has_content() and got[1].error.code == 4  # REPLY_MESSAGE_UNAVAILABLE
        ids = grid.push_messages(to_all(grid, "query", ttl=5)[:1])
        time.sleep(6)
        assert grid.pull_messages(ids)[0].error.code == 3
    """)
    assert run_app(tmp_path, source, network=FAR).run.time_s == 10


def test_a_client_that_sleeps_is_late_in_simulated_time(tmp_path):
    source = """
plain_local = local
def local(weights, context):
    from time import sleep
    sleep(1000 * context.node_config["partition-id"])
    return plain_local(weights, context)
"""
    result = run_app(tmp_path, source + new_style(f"new.FedAvg({QUIET})"), workers=NO_COMPUTE)
    assert result.rounds.time_s.tolist() == [2000, 4000, 6000]


@pytest.mark.parametrize(
    "network",
    [
        {"standard": "802.11ac", "transport": "tcp"},
        {"downlink": "broadcast"},
        {"engine": "fast"},
        {"kind": "fading"},
        {"kind": "fading", "engine": "fast"},
        {"kind": "cellular"},
    ],
    ids=str,
)
def test_every_network_carries_an_app(tmp_path, network):
    result = run_app(tmp_path, old_style(), network=network, workers={"count": 3, "sample_time_s": 1e-6})
    np.testing.assert_allclose(result.weights["0"], plain_fedavg(), rtol=1e-14)
    assert (result.transfers.delivered_s > result.transfers.sent_s).all()
