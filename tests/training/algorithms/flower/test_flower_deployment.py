"""Flower's transport and context, what counts as an update, and what a client is charged for."""

import numpy as np
import pytest

from flower_support import NEW_CLIENT, OLD_CLIENT, main, new_style, old_style, run_app

pytest.importorskip("flwr")

SLOW = {"kind": "links", "rate_bps": 8e6}
"""A megabyte takes a second."""

ECHO = """
client = ClientApp()

@client.train()
def train(message, context):
    content = RecordDict({"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 10})})
    return Message(content, reply_to=message)

def megabyte(node):
    return Message(RecordDict({"arrays": ArrayRecord([np.random.rand(125_000)])}), node, "train")
"""


def test_a_client_downloads_its_next_message_only_after_it_has_answered(tmp_path):
    source = ECHO + main("for timeout in (2, 2, None):\n    grid.send_and_receive([megabyte(2)], timeout=timeout)")
    transfers = run_app(tmp_path, source, network=SLOW, workers={"count": 1, "sample_time_s": 1}).transfers
    assert transfers.delivered_s.tolist() == pytest.approx([1, 12, 13, 24, 25, 36], abs=0.02)


@pytest.mark.parametrize(("poll_s", "megabytes"), [(0, [1, 1]), (1000, [1, 0])])
def test_an_array_that_the_superlink_holds_is_not_uploaded_again(tmp_path, poll_s, megabytes):
    """Both have downloaded when the first answers. With polling, its reply is still there when the second does."""
    source = ECHO.replace('message.content["arrays"]', "ArrayRecord([np.ones(125_000)] * 2)")
    source += main("grid.send_and_receive(to_all(grid, 'train'))\ngrid.send_and_receive(to_all(grid))")
    source = source.replace(
        "    content = ", "    time.sleep(-time.monotonic() % 5000 + 10 * context.node_id)\n    content = "
    )
    result = run_app(tmp_path, source, {"poll_s": poll_s}, network=SLOW, workers={"count": 2, "sample_time_s": 0})
    assert (result.transfers.query("src > 0 and round == 1").size_bytes // 10**6).tolist() == megabytes


def test_polling_delays_both_ends_as_flowers_loops_do(tmp_path):
    source = NEW_CLIENT + main("for _ in range(3):\n    grid.send_and_receive(to_all(grid))")
    result = run_app(tmp_path, source, {"poll_s": 3.0}, workers={"count": 3, "sample_time_s": 0.01})
    for _, own in result.transfers.assign(worker=lambda rows: rows.src + rows.dst).groupby("worker"):
        pulled_s, answered_s = own.sent_s.to_numpy()[::2], own.delivered_s.to_numpy()[1::2]
        assert 0 < pulled_s[0] < 3 and set(np.round(pulled_s[1:] - answered_s[:-1], 6)) <= {3, 6}
    last_s = result.transfers.groupby("round").delivered_s.max()
    assert result.rounds.time_s.tolist() == (np.ceil(last_s / 3) * 3).tolist()


def test_a_reply_that_comes_after_the_last_poll_is_missed(tmp_path):
    """Flower looks at 0 and 30 s, and gives up at 60. The reply comes between 31 and 61 s."""
    source = NEW_CLIENT + main("assert not grid.send_and_receive(to_all(grid), timeout=59.9)")
    assert run_app(tmp_path, source, {"poll_s": 30.0}, workers={"count": 3, "sample_time_s": 3.1}).run.time_s == 60


def test_a_failed_call_leaves_no_state_and_a_changed_run_config_is_an_error(tmp_path):
    source = """
client = ClientApp()

@client.train()
def train(message, context):
    calls = context.state.setdefault("calls", MetricRecord({"all": []}))["all"]
    calls.append(int(message.metadata.group_id))
    context.run_config["rounds"] += calls[-1] == 3
    return reply(message, calls=calls, rounds=context.run_config["rounds"], fine=1 / (calls[-1] - 2))
""" + main("""
        got = [grid.send_and_receive(to_all(grid, group_id=group))[0] for group in "1234"]
        assert [one.error.code for one in got[1:3]] == [2, 0]  # CLIENT_APP_RAISED_EXCEPTION, UNKNOWN
        assert (got[3].content["metrics"]["calls"], got[3].content["metrics"]["rounds"]) == ([1, 4], 3)
    """)
    assert "Keep such values in context.state" in run_app(tmp_path, source).run.notes


def test_a_client_that_drops_out_of_secure_aggregation_has_sent_no_update(tmp_path):
    source = OLD_CLIENT + "from flwr.client.mod import secaggplus_mod\n"
    source += "client = ClientApp(lambda context: Client(context).to_client(), mods=[secaggplus_mod])\n"
    source += main("""
        from flwr.server import LegacyContext, workflow
        secure = workflow.SecAggPlusWorkflow(5, 3, max_weight=50, timeout=5)
        strategy = old.FedAvg(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters([START]))
        workflow.DefaultWorkflow(secure)(grid, LegacyContext(context, ServerConfig(1), strategy))
    """)
    result = run_app(tmp_path, source, workers={"count": 5, "sample_time_s": [0, 0, 0, 0, 60]})
    assert result.rounds.received.tolist() == [4] and result.workers.updates_used.tolist() == [1, 1, 1, 1, 0]


def test_a_reply_without_weights_or_one_that_the_strategy_discards_is_not_used(tmp_path):
    source = NEW_CLIENT.replace('    answer.content["a', '    if context.node_id > 2:\n        answer.content["a')
    result = run_app(tmp_path, source + main("grid.send_and_receive(to_all(grid))"))
    assert result.rounds.received.tolist() == [2] and result.workers.updates_used.tolist() == [0, 1, 1]
    source = "class Picky(new.FedAvg):\n    aggregate_train = lambda *_: (None, None)\n" + new_style("Picky()")
    assert run_app(tmp_path, source).workers.updates_used.tolist() == [0, 0, 0]


@pytest.mark.parametrize("send", ["push_messages", "send_and_receive"])
def test_the_rounds_of_split_learning_are_alike(tmp_path, send):
    source = """
client = ClientApp()
weights = lambda: RecordDict({"arrays": ArrayRecord([np.random.rand(125_000)])})
client.query("forward")(lambda message, context: Message(weights(), reply_to=message))
client.train("backward")(lambda message, context: Message(RecordDict(), reply_to=message))
""" + main(f"""
        for _ in range(3):
            grid.send_and_receive(to_all(grid, "query.forward"))
            grid.{send}([Message(weights(), node, "train.backward") for node in grid.get_node_ids()])
    """)
    result = run_app(tmp_path, source, network=SLOW)
    assert result.rounds.latency_s.tolist() == pytest.approx([2, 2, 2], abs=0.01) and result.rounds.updated.all()
    assert result.transfers.groupby("round").size().tolist() == [12] * 3
    assert "never" not in result.run.notes.lower()


TORCH = """
import torch
client = ClientApp()

def run(message, context, trains):
    model, inputs = torch.nn.Sequential(torch.nn.Linear(50, 50), torch.nn.Linear(50, 1)), torch.ones(100, 50)
    for epoch in range(context.run_config["rounds"] if trains else 1):
        if epoch == 2 and context.node_config["partition-id"]:
            break
        for batch in inputs.split(30):
            with torch.set_grad_enabled(trains):
                loss = torch.nn.MSELoss()(model(batch), batch[:, :1])
            if trains:
                loss.backward()
    return reply(message, **{"num-examples": 4})

client.train()(lambda message, context: run(message, context, True))
client.evaluate()(lambda message, context: run(message, context, False))
"""


def compute_s(folder, kind, epochs, **workers):
    source = TORCH + main(f"grid.send_and_receive(to_all(grid, {kind!r}))")
    result = run_app(folder, source, {"run_config": {"rounds": epochs}}, workers={"count": 2, **workers})
    assert "torch" not in result.run.notes
    return result.workers.compute_s.to_numpy()


def test_a_client_is_charged_for_the_samples_that_passed_through_its_model(tmp_path):
    assert compute_s(tmp_path, "train", 5, sample_time_s=0.01).tolist() == [5, 2]
    assert compute_s(tmp_path, "evaluate", 5, sample_time_s=0.01).tolist() == [1, 1]


def test_a_named_metric_takes_the_place_of_the_counted_samples(tmp_path):
    workers = {"count": 1, "sample_time_s": 1}
    assert run_app(tmp_path, TORCH + TRAIN, {"examples_metric": "num-examples"}, workers=workers).run.time_s == 4


def test_hardware_prices_the_epochs_the_early_stop_and_the_evaluation(tmp_path):
    one, two, five = (compute_s(tmp_path, "train", epochs) for epochs in (1, 2, 5))
    assert five == pytest.approx([one[0] + 4 * (two[0] - one[0]), two[1]], rel=0.02) and five[0] > 4 * one[0]
    assert 0 < compute_s(tmp_path, "evaluate", 1)[0] < 0.7 * one[0]
    assert compute_s(tmp_path, "train", 1, hardware="raspberry-pi-4")[0] > one[0]


OWN_KEY = NEW_CLIENT.replace("train_loss=loss,", "train_loss=loss, processed=5 * examples,")
TRAIN = main("grid.send_and_receive(to_all(grid))")
PERCENT = "evaluate_fn=lambda n, _: MetricRecord({{'accuracy': {} * n}})"
FAR = {"network": {"kind": "links", "latency_s": [1, 1, 3]}}


@pytest.mark.parametrize(
    ("note", "before", "after", "has_helped"),
    [
        (
            "under a key that algorithm.examples_metric names, and set workers.sample_time_s",
            (OWN_KEY + TRAIN, {}),
            (
                OWN_KEY + TRAIN,
                {"algorithm": {"examples_metric": "processed"}, "workers": {"count": 1, "sample_time_s": 1}},
            ),
            lambda result: result.run.time_s == 50,
        ),
        (
            "training took no time",
            (OWN_KEY.replace("num-examples", "n") + TRAIN, {}),
            (OWN_KEY.replace("num-examples", "n") + TRAIN, {"algorithm": {"examples_metric": "n"}}),
            lambda result: result.run.time_s > 0,
        ),
        (
            "Set algorithm.accuracy_metric to one of evaluate.eval_loss, evaluate.top1",
            (new_style().replace("eval_acc", "top1"), {"stop": {"accuracy": 0.01}}),
            (
                new_style().replace("eval_acc", "top1"),
                {"stop": {"accuracy": 0.01}, "algorithm": {"accuracy_metric": "evaluate.top1"}},
            ),
            lambda result: result.run.stop_reason == "accuracy",
        ),
        (
            "did you mean 'evaluate.loss'",
            (old_style(), {"algorithm": {"loss_metric": "evaluate.los"}}),
            (old_style(), {"algorithm": {"loss_metric": "evaluate.loss"}}),
            lambda result: result.run.loss > 0,
        ),
        (
            "report a share",
            (new_style(options=PERCENT.format(25)), {}),
            (new_style(options=PERCENT.format(0.25)), {}),
            lambda result: result.run.accuracy == 0.75,
        ),
        (
            "from worker 3. Unless they are absent or out of range, raise its timeout",
            (new_style(options="timeout=4"), FAR),
            (new_style(options="timeout=7"), FAR),
            lambda result: result.workers.updates_used.tolist() == [3, 3, 3],
        ),
    ],
    ids=["no torch", "no examples", "no accuracy", "misspelt", "percent", "timeout"],
)
def test_a_notes_advice_helps(tmp_path, note, before, after, has_helped):
    first, second = (run_app(tmp_path, source, **table) for source, table in (before, after))
    assert note in first.run.notes and not has_helped(first)
    assert note not in second.run.notes and has_helped(second)


def test_a_model_that_the_app_keeps_to_itself_can_be_saved_to_a_file(tmp_path):
    result = run_app(tmp_path, NEW_CLIENT + TRAIN + "    np.save('model', START)")
    assert "save it to a file" in result.run.notes and list(result.files.output) == ["server/model.npy"]
