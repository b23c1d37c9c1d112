"""The example studies, run small. Each test checks the effect that its study is there to show."""

import re
import runpy
import shutil
import tomllib

import matplotlib.pyplot as plt
import pytest
import torch
from learning_support import INSTANT, SEEDS, one_weight_task, seeded

import gradwave
from gradwave.experiment.points import read_experiment
from gradwave.studies.study import conduct
from support import ROOT, simulate

EXAMPLES = ROOT / "examples"


@pytest.fixture
def study(tmp_path, monkeypatch):
    def run(name, *overrides):
        experiment = read_experiment(EXAMPLES / f"{name}.toml", ["repetitions=1", *overrides])
        conduct(experiment, tmp_path / name, jobs=1, plot=False, progress=False).raise_failures()
        monkeypatch.setattr("sys.argv", ["draw.py", str(tmp_path / name), str(tmp_path / "figure.png")])
        figure = runpy.run_path(EXAMPLES / "draw.py", run_name="__main__")["figure"]
        assert all(axes.has_data() for axes in figure.axes)
        plt.close(figure)
        return gradwave.load(tmp_path / name)

    return run


def test_only_the_synchronous_server_hears_far_workers_as_often_as_near_ones(study):
    workers = study("stragglers", "stop.time_s=3", "algorithm.epochs=1").workers
    used = workers.groupby(["case", workers.worker > 7]).updates_used.mean().unstack()
    near, far = used[False], used[True]
    assert near["synchronous"] == far["synchronous"] > 0
    assert near["deadline"] > far["deadline"] and near["fedbuff"] > far["fedbuff"]


def test_the_best_links_give_the_most_rounds_and_the_fewest_workers(study):
    results = study("schedulers", "stop.time_s=3")
    rounds = results.runs.set_index("case").rounds
    heard = results.workers.query("updates_used > 0").groupby("case").size()
    assert rounds["best link"] > rounds["proportional fair"] > rounds["round robin"]
    assert heard["best link"] < heard["proportional fair"] / 2


def test_only_digital_rounds_grow_with_the_workers(study):
    time_s = (
        study("over_the_air", "stop.rounds=1", "network.fading=false").runs.set_index(["case", "workers.count"]).time_s
    )
    assert time_s["over the air"].tolist() == pytest.approx([650 / 1e6] * 5)  # A symbol for each of 650 weights.
    assert (time_s["digital"].sort_index().diff().dropna() > 0).all()


def test_smaller_updates_save_seconds_and_joules_with_either_codec_for_the_model(study):
    runs = study("codecs", "stop.rounds=1").runs
    for _, own in runs.groupby("messages.model_codec"):
        assert own.case.tolist() == ["none", "float16", "int8", "top 5%"]
        assert (own.time_s.diff()[1:] < 0).all() and (own.energy_j.diff()[1:] < 0).all()


def test_an_access_point_doubles_the_airtime_between_workers_and_not_that_of_fedavg(study):
    transfers = study("serverless", "stop.rounds=1").transfers
    attempts = transfers.groupby(["case", "network.access_point"]).attempts.sum().unstack()
    ratios = attempts[True] / attempts[False]
    assert ratios["fedavg"] < 1.25 and ratios.drop("fedavg").min() > 1.6


def test_a_users_controller_keeps_to_its_ceiling_and_spares_the_background(study):
    results = study("controllers", "stop.time_s=3")
    assert results.rounds.query("case == 'Backlog'").persistence.max() <= 0.03
    background_bps = results.runs.set_index("case").background_bps
    assert background_bps["Backlog"] > background_bps["Algorithm 2"]


def test_rts_cts_mends_what_hidden_terminals_cost(study):
    time_s = study("hidden_terminals").runs.set_index(["case", "network.rts_cts"]).time_s
    assert time_s["hidden", False] > 1.3 * max(time_s["hidden", True], time_s["side by side", False])


def test_walls_and_a_neighbour_slow_the_office_and_priority_spares_its_call(study):
    results = study("office")
    time_s = results.runs.set_index("case").time_s
    assert time_s["open plan"] < time_s["walls"] < time_s["neighbour"]
    delay_s = results.flows.query("kind == 'flow'").groupby("case").delay_s.mean()
    assert delay_s["call first"] < delay_s["neighbour"] / 2


def test_priority_speeds_an_upload_at_the_backgrounds_cost(tmp_path, monkeypatch, capsys):
    table = tomllib.loads((EXAMPLES / "channel_access.toml").read_text().replace("45_000_000", "600_000"))
    cases = [case for case in table["cases"] if re.search("(EDCA|priority)$", case["name"])]
    small = {"repetitions": 3, "cases": cases, "network": table["network"] | {"engine": "fast"}}
    gradwave.run(table | small, out=tmp_path / "study", progress=False)
    monkeypatch.setattr("sys.argv", ["channel_access.py", str(tmp_path / "study"), str(tmp_path / "figure.png")])
    plt.close(runpy.run_path(EXAMPLES / "channel_access.py", run_name="__main__")["figure"])
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first == "0 of 18 runs stopped before the target."
    assert re.fullmatch(r"  priority: time .*, lower; delay .*, higher", last)


def test_a_narrow_channel_and_a_neighbour_slow_the_cnn_and_a_codec_wins_time_back():
    table = tomllib.loads((EXAMPLES / "wifi6_cnn.toml").read_text())
    images = torch.zeros(20, 1, 28, 28), torch.arange(20) % 10
    task = {"dataset": images, "model": table["task"]["model"], "train": False}
    results = gradwave.run(table | {"task": task, "measure": {}, "stop": {"rounds": 1}}, progress=False)
    assert results.transfers.size_bytes.max() > 4 * 10**6
    wide_s, narrow_s, shared_s, quantized_s = results.runs.time_s
    assert wide_s < narrow_s < shared_s > quantized_s


def test_a_script_with_a_live_model_gets_its_trained_weights_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(EXAMPLES / "live_model.py", run_name="__main__")
    plt.close(script["figure"])
    assert (script["model"](script["points"]).argmax(1) == script["labels"]).float().mean() > 0.9
    assert (tmp_path / "live_model.png").exists()


def test_a_users_algorithm_averages_the_fastest_workers():
    result = simulate(
        task=one_weight_task([4.0, 8.0, 99.0]),
        workers={"count": 3, "sample_time_s": [1, 2, 50]},
        algorithm={"kind": f"{EXAMPLES}/fastest_workers.py:FastestWorkers", "options": {"count": 2}},
        network=INSTANT,
        stop={"rounds": 3},
    )
    assert result.rounds.time_s.tolist() == [2, 4, 6]
    assert result.workers.updates_used.tolist() == [3, 3, 0]
    assert result.weights["weight"].item() == pytest.approx(6)  # One step at 1/L reaches a worker's target.


def test_scaffold_reaches_the_optimum_that_fedavg_drifts_from():
    # The losses are (w - 1)^2 and (3 w + 3)^2, so their sum is least at -0.8.
    task = {"dataset": (torch.tensor([[1.0], [3.0]]), torch.tensor([1.0, -3.0])), "model": "linear", "regression": True}
    table = {"task": task | {"bias": False}, "workers": {"count": 2}, "network": INSTANT, "stop": {"rounds": 60}}
    local = {"epochs": 5, "learning_rate": 0.02}
    scaffold = simulate(algorithm={"kind": f"{EXAMPLES}/scaffold.py:Scaffold", "options": local}, **table)
    assert scaffold.weights["weight"].item() == pytest.approx(-0.8, abs=1e-4)
    assert set(scaffold.transfers.size_bytes) == {8}
    first, second = 1 - (1 - 2 * 0.02) ** 5, 1 - (1 - 18 * 0.02) ** 5  # The share of the way that each goes in a round.
    fedavg = simulate(algorithm={"kind": "fedavg", **local}, **table)
    assert fedavg.weights["weight"].item() == pytest.approx((first - second) / (first + second), abs=1e-4)


def test_selection_by_link_makes_more_rounds_and_leaves_out_the_far_workers(study):
    results = study("selection", "stop.time_s=6")
    rounds, far = results.runs.set_index("case").rounds, results.workers.query("worker > 12").groupby("case")
    assert rounds["best link"] > rounds["uniform"] < rounds["FedCS"]
    assert far.updates_used.max()["best link"] <= 1 < far.updates_used.max()["uniform"]
    assert results.workers.accuracy.between(0, 1).all()


def test_lora_sends_its_adapters_alone_and_trains_with_the_models_own_loss(tmp_path):
    """On a tiny random model, with a token for each byte."""
    pytest.importorskip("peft")
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    config = transformers.GPT2Config(vocab_size=len(tokenizer), n_embd=16, n_layer=1, n_head=2, n_positions=32)
    for part in (tokenizer, seeded(lambda: transformers.GPT2LMHeadModel(config))):
        part.save_pretrained(tmp_path)
    (tmp_path / "lora.py").write_text(
        (EXAMPLES / "lora.py").read_text().replace("distilbert/distilgpt2", str(tmp_path))
    )
    shutil.copy(EXAMPLES / "lora.toml", tmp_path)
    point = read_experiment(tmp_path / "lora.toml", ["measure.weights=true"]).points[0]
    result = simulate(**point.settings.stored())
    assert set(result.transfers.size_bytes) == {4 * 8 * (16 + 3 * 16)}
    assert result.run.loss < result.run.initial_loss and result.run.notes == ""

    example = runpy.run_path(tmp_path / "lora.py")
    SEEDS.seed_globals("data")
    tokens = torch.stack([item["labels"] for item in example["passages"]()[1]])
    model = example["adapted"]().eval()
    model.load_state_dict(result.weights)
    outputs = model(tokens, labels=tokens)
    assert result.run.perplexity == pytest.approx(outputs.loss.exp().item(), rel=1e-4)
    assert result.run.accuracy == pytest.approx(
        (outputs.logits.argmax(2)[:, :-1] == tokens[:, 1:]).float().mean().item()
    )


def test_the_formula_holds_for_two_workers_in_a_quiet_room_and_not_beside_a_neighbour():
    script = runpy.run_path(EXAMPLES / "formula.py")
    rate_bps = script["goodput_bps"](script["ROOM"])
    assert 0.7 * 143.4e6 < rate_bps < 143.4e6
    assert script["crowds"](rate_bps, [2]).loc[2].between(0.9, 1.1).all()
    assert (script["other_traffic"](rate_bps, [40]).loc[40] > 1.1).all()
