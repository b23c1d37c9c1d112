"""What an app computes, and what the tables say of it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_support import NEW_CLIENT, OLD_CLIENT, main, new_style, old_style, plain_fedavg, run_app, targets, write_app

pytest.importorskip("flwr")

MICROSECOND = {"count": 3, "sample_time_s": 1e-6}
STYLES = pytest.mark.parametrize("style", [new_style, old_style])


def weights_of(result):
    return result.weights["0"].numpy()


@STYLES
def test_fedavg_gives_the_weights_of_a_plain_loop(tmp_path, style):
    result = run_app(tmp_path, style())
    np.testing.assert_allclose(weights_of(result), plain_fedavg(), rtol=1e-14)
    assert (result.run.stop_reason, result.run.rounds, result.run.updates) == ("finished", 3, 3)
    assert result.run.notes.startswith("A client ran no torch model") and "\n" not in result.run.notes
    assert result.workers.samples.tolist() == [10, 20, 30] and result.workers.updates_used.tolist() == [3, 3, 3]
    losses = [((plain_fedavg(rounds=n) - targets(range(3))) ** 2).sum(1) @ [1, 2, 3] / 6 for n in (1, 2, 3)]
    assert result.rounds.loss.tolist() == pytest.approx(losses)
    assert result.run.loss == result.run[result.run.loss_metric] == result.rounds.loss.iloc[-1]


@pytest.mark.parametrize(
    "source",
    [
        new_style("new.FedAdam(eta=0.3)"),
        old_style("old.FedAdam(eta=0.3, tau=1e-3, initial_parameters=ndarrays_to_parameters([START]))"),
    ],
    ids=["new", "old"],
)
def test_fedadam_gives_the_weights_of_a_plain_loop(tmp_path, source):
    weights, first, second = np.arange(3.0), 0, 0
    for round in (1, 2, 3):
        change = np.average((weights + targets(range(3))) / 2, axis=0, weights=[1, 2, 3]) - weights
        first, second = 0.9 * first + 0.1 * change, 0.99 * second + 0.01 * change**2
        # Flower corrects the bias as if it were one round further on.
        weights = weights + 0.3 * (1 - 0.99 ** (round + 1)) ** 0.5 / (1 - 0.9 ** (round + 1)) * first / (
            second**0.5 + 1e-3
        )
    np.testing.assert_allclose(weights_of(run_app(tmp_path, source)), weights, rtol=1e-12)


OWN_STRATEGIES = """
class NewLargest(new.FedAvg):
    def aggregate_train(self, round, replies):
        return ArrayRecord([np.max([one.content["arrays"]["0"].numpy() for one in replies], axis=0)]), None

class OldLargest(old.FedAvg):
    def aggregate_fit(self, round, results, failures):
        largest = np.max([parameters_to_ndarrays(one.parameters)[0] for _, one in results], axis=0)
        return ndarrays_to_parameters([largest]), {"results": len(results), "mood": "good"}
"""


@pytest.mark.parametrize("source", [new_style("NewLargest()"), old_style("OldLargest()")], ids=["new", "old"])
def test_a_strategy_of_the_apps_own_gives_the_weights_of_a_plain_loop(tmp_path, source):
    weights = np.arange(3.0)
    for _ in range(3):
        weights = ((weights + targets(range(3))) / 2).max(axis=0)
    assert weights_of(run_app(tmp_path, OWN_STRATEGIES + source)).tolist() == weights.tolist()


def test_a_strategy_that_is_started_once_for_each_round_loses_none(tmp_path):
    loop = "arrays = ArrayRecord([START])\nfor _ in range(3):\n    arrays = new.FedAvg().start(grid, arrays, 1).arrays"
    looped, plain = run_app(tmp_path, NEW_CLIENT + main(loop)), run_app(tmp_path, new_style())
    pd.testing.assert_frame_equal(looped.rounds, plain.rounds)
    assert looped.files.weights == plain.files.weights


def test_secure_aggregation_takes_four_exchanges_for_each_round(tmp_path):
    source = OLD_CLIENT + "from flwr.client.mod import secaggplus_mod\n"
    source += "client = ClientApp(lambda context: Client(context).to_client(), mods=[secaggplus_mod])\n"
    source += main("""
        from flwr.server import LegacyContext, workflow
        secure = workflow.SecAggPlusWorkflow(3, 2, max_weight=30, clipping_range=16.0)
        workflow.DefaultWorkflow(secure)(grid, LegacyContext(context, ServerConfig(2), old.FedAvg()))
    """)
    result = run_app(tmp_path, source)
    np.testing.assert_allclose(weights_of(result), plain_fedavg(rounds=2), atol=1e-3)
    assert result.transfers.query("purpose == 'update'").groupby("round").size().tolist() == [3, 3]
    assert result.transfers.query("message_type == 'train'").groupby("round").size().tolist() == [4 * 3, 4 * 3]
    assert result.workers.updates_used.tolist() == [2, 2, 2]
    assert result.rounds.received.tolist() == [3, 3]


def test_each_client_has_its_own_state_and_config_and_passes_through_the_mods(tmp_path):
    source = """
def double(message, context, call_next):
    answer = call_next(message, context)
    answer.content["metrics"]["calls"] *= 2
    return answer

client = ClientApp(mods=[double])

@client.train()
def train(message, context):
    state = context.state.setdefault("mine", ConfigRecord({"calls": 0}))
    state["calls"] += 1
    message.content["arrays"].clear()
    config = context.node_config
    return reply(message, calls=state["calls"], site=config["site"], k=config["partition-id"],
                 n=config["num-partitions"], rounds=context.run_config["rounds"])
""" + main("""
        messages = to_all(grid)
        grid.send_and_receive(messages[:1])
        got = [list(one.content["metrics"].values()) for one in grid.send_and_receive(to_all(grid))]
        assert got == [[4, 7, 0, 3, 5], [2, 8, 1, 3, 5], [2, 9, 2, 3, 5]], got
        assert len(messages[0].content["arrays"]) == 1
    """)
    result = run_app(tmp_path, source, {"run_config": {"rounds": 5}, "node_config": {"site": [7, 8, 9]}})
    assert result.rounds["train.site"].tolist() == [7, 8]
    assert "training took no time" in result.run.notes


def test_the_servers_evaluation_is_the_first_choice_for_loss_and_can_be_overruled(tmp_path):
    source = new_style(
        options="evaluate_fn=lambda n, _: None if n == 2 else MetricRecord({'loss': 8 - n, 'f1': [1.0]})"
    )
    result = run_app(tmp_path, source)
    assert result.run.initial_loss == 8 and result.rounds.loss.fillna(0).tolist() == [7, 0, 5]
    assert result.rounds.accuracy.tolist() == result.rounds["evaluate.eval_acc"].tolist()
    rounds = run_app(tmp_path, source, {"loss_metric": "train.train_loss"}).rounds
    assert rounds.loss.tolist() == rounds["train.train_loss"].tolist()


def test_a_metric_that_never_comes_is_noted_even_if_a_limit_ends_the_run(tmp_path):
    notes = run_app(
        tmp_path, old_style(), {"loss_metric": "evaluate.los"}, stop={"rounds": 2, "accuracy": 0.5}
    ).run.notes
    assert "did you mean 'evaluate.loss'" in notes and "stop.accuracy had no effect" in notes


def test_an_accuracy_in_percent_does_not_stop_the_run(tmp_path):
    source = new_style(options="evaluate_fn=lambda n, _: MetricRecord({'accuracy': 10.0 + n})")
    result = run_app(tmp_path, source, stop={"accuracy": 0.9})
    assert result.run.stop_reason == "finished" and result.rounds.accuracy.isna().all()
    assert "not between 0 and 1" in result.run.notes


def test_an_app_with_a_loop_of_its_own_has_its_metrics_averaged_and_no_stale_weights_stored(tmp_path):
    loop = "for _ in range(2):\n    grid.send_and_receive(to_all(grid))"
    result = run_app(tmp_path, NEW_CLIENT + main(loop))
    expected = ((np.arange(3.0) - targets(range(3))) ** 2).sum(1) @ [1, 2, 3] / 6
    assert result.rounds.loss.tolist() == pytest.approx([expected] * 2)
    assert result.weights is None and "No weights are stored" in result.run.notes
    result = run_app(tmp_path, NEW_CLIENT + main(loop + "\n    grid.send_and_receive(to_all(grid, 'evaluate'))"))
    assert weights_of(result).tolist() == [0, 1, 2]


@STYLES
@pytest.mark.parametrize(("stop", "reason"), [({"rounds": 2}, "rounds"), ({"time_s": 150e-6}, "time")])
def test_a_limit_ends_the_app_early(tmp_path, style, stop, reason):
    result = run_app(tmp_path, style(), {"run_config": {"rounds": 100}}, stop=stop, workers=MICROSECOND)
    assert (result.run.stop_reason, result.run.rounds) == (reason, 2)
    np.testing.assert_allclose(weights_of(result), plain_fedavg(rounds=2))


def test_without_a_limit_the_app_decides_even_if_its_rounds_take_no_time(tmp_path):
    source = new_style("new.FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1)")
    result = run_app(tmp_path, source, {"run_config": {"rounds": 1002}}, workers={"count": 1, "sample_time_s": 0})
    assert (result.run.stop_reason, result.run.rounds) == ("finished", 1002)


NOISY = """
import random, torch
plain_local = local
def local(weights, context):
    weights, examples, loss = plain_local(weights, context)
    weights = weights + np.random.rand(3) + torch.rand(1).item() + random.random()
    random.seed(0)  # In Flower this could not reach the server's sampling.
    return weights, examples, loss
"""


@pytest.mark.parametrize(
    "source",
    [new_style("new.FedAvg(fraction_train=0.6, fraction_evaluate=0.1)"), old_style("old.FedAvg(fraction_fit=0.6)")],
    ids=["new", "old"],
)
def test_a_seed_gives_the_same_tables_with_100_clients_and_the_same_weights_on_any_network(tmp_path, source):
    def run(**table):
        network = {"kind": "links", "rate_bps": {"from": 1e6, "to": 1e5}}
        return run_app(tmp_path, NOISY + source, **{"workers": {"count": 100}, "network": network} | table)

    first, again, instant, other = run(), run(), run(network={"kind": "links"}), run(seed=2)
    for name in ("runs", "rounds", "transfers", "workers"):
        pd.testing.assert_frame_equal(getattr(first, name), getattr(again, name), check_exact=True)
    assert first.files.weights == again.files.weights == instant.files.weights != other.files.weights
    updates = first.transfers.query("purpose == 'update'")
    assert updates.groupby("round").size().tolist() == [60] * 3 and updates.src.nunique() > 80


def test_a_run_leaves_python_as_it_found_it_and_gets_a_fresh_app(tmp_path):
    before = time.sleep, time.time, sys.path[0], Path.cwd(), os.path.realpath, list(sys.meta_path)
    source = (
        "calls = []\n"
        + NEW_CLIENT
        + main("calls.append(1)\nassert len(calls) == 1\ngrid.send_and_receive(to_all(grid))")
    )
    for _ in range(2):
        assert run_app(tmp_path, source).run.rounds == 1
    assert (time.sleep, time.time, sys.path[0], Path.cwd(), os.path.realpath, sys.meta_path) == before


def test_no_socket_is_opened_and_ray_is_not_imported(tmp_path):
    script = f"""
import sys
def refuse(event, arguments):
    assert not event.startswith("socket.") or event == "socket.gethostname", event
sys.addaudithook(refuse)
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.runs.simulation import simulate
for algorithm in {[write_app(tmp_path / style.__name__, style()) for style in (new_style, old_style)]}:
    simulate(parse(RunSettings, {{"algorithm": algorithm, "network": {{"kind": "links"}}}}), 0)
from flwr.supercore import telemetry
assert telemetry.FLWR_TELEMETRY_ENABLED == "0" and "ray" not in sys.modules
"""
    # The hook stops any socket before it exists, so nothing could be sent even if this test failed.
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"FLWR_TELEMETRY_ENABLED": "unset"}, check=True)
