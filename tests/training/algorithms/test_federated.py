import functools
import gc

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_support import (
    INSTANT,
    SEEDS,
    assert_same_state,
    averaged,
    batch_norm_net,
    blobs,
    one_weight_task,
    seeded,
    shards,
    trained_copy,
)
from torch import nn

from gradwave.harness.support.errors import InputError
from gradwave.runs import simulation
from gradwave.training.execution import trainer
from support import settings_of, shared, simulate

KINDS = ["fedavg", "fedprox", "fedasync", "fedbuff"]
SIZES = [10, 20, 30]


def paced(compute_s, targets, rounds, network=INSTANT, absences=(), **algorithm):
    """Workers with the loss (w - target)^2, whose one step goes half way to the target."""
    return simulate(
        task=one_weight_task(targets),
        workers={"count": len(targets), "sample_time_s": compute_s, "absences": list(absences)},
        algorithm={"learning_rate": 0.25, **algorithm},
        network=network,
        stop={"rounds": rounds},
    )


def test_fedavg_with_sampling_equals_a_plain_loop_with_batch_normalization():
    model, sizes = batch_norm_net(), [8, 12, 16, 24]
    task = {"dataset": blobs(), "model": model, "partition": {"sizes": sizes}}
    algorithm = {"kind": "fedavg", "epochs": 2, "batch_size": 4, "learning_rate": 0.05, "workers_per_round": 3}
    result = simulate(task=task, workers={"count": 4}, algorithm=algorithm, network=INSTANT, stop={"rounds": 4})

    data = shards(task, 4)
    for round, sampled in result.transfers.query("src == 0").groupby("round").dst:
        models = []
        for worker in sampled:
            local, (inputs, targets) = batch_norm_net(), data[worker - 1]
            local.load_state_dict(model.state_dict())
            optimizer = torch.optim.SGD(local.parameters(), lr=0.05)
            shuffler = torch.Generator().manual_seed(SEEDS.integer("shuffle", worker, round))
            for _ in range(2):
                for batch in torch.randperm(len(targets), generator=shuffler).split(4):
                    optimizer.zero_grad()
                    nn.functional.cross_entropy(local(inputs[batch]), targets[batch]).backward()
                    optimizer.step()
            models.append(local)
        model.load_state_dict(averaged(models, [sizes[worker - 1] for worker in sampled]))
    assert_same_state(result.weights, model.state_dict())
    assert result.rounds.received.tolist() == [3] * 4
    # 91 parameters and 16 statistics of four bytes, and a counter of eight.
    assert set(result.transfers.size_bytes) == {4 * 91 + 4 * 16 + 8}


class Unusual(nn.Module):
    """A frozen layer, a tied pair, an unused parameter, and buffers of several kinds."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(5, 3, bias=False).requires_grad_(False)
        self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("seen", torch.tensor(2**40))
        self.register_buffer("flag", torch.tensor([True, False]))
        self.register_buffer("scratch", torch.ones(100), persistent=False)

    def forward(self, inputs):
        if self.training:
            self.seen = self.seen + len(inputs)
        return self.second(self.first(self.frozen(inputs)).tanh()) + self.mask[:3]


def whole_batches(model, reference_optimizer, extra_loss=lambda model, local: 0, **algorithm):
    """Two rounds of three steps, by gradwave and by plain PyTorch."""
    task = {"dataset": blobs(), "model": model, "partition": {"sizes": SIZES}}
    algorithm = {"kind": "fedavg", "epochs": 3, "batch_size": 100, **algorithm}
    result = simulate(task=task, workers={"count": 3}, algorithm=algorithm, network=INSTANT, stop={"rounds": 2})
    extra, data = functools.partial(extra_loss, model), shards(task, 3)
    for _ in range(2):
        model.load_state_dict(
            averaged([trained_copy(model, *own, 3, reference_optimizer, extra) for own in data], SIZES)
        )
    assert_same_state(result.weights, model.state_dict())
    return result


def test_frozen_and_tied_parameters_and_buffers_are_counted_and_averaged():
    result = whole_batches(seeded(Unusual), functools.partial(torch.optim.SGD, lr=0.1))
    assert set(result.transfers.size_bytes) == {4 * (9 + 2) + 4 * 4 + 8 + 2}
    assert result.weights["seen"] == 2**40 + 2 * 70


@pytest.mark.parametrize("kind", ["windowed_gd", *KINDS])
@pytest.mark.parametrize("codec", ["none", "topk"])
def test_constant_buffers_and_frozen_parameters_stay_as_they_are(kind, codec):
    model = seeded(Unusual)
    task = {"dataset": blobs(), "model": model}
    table = {"algorithm": {"kind": kind}, "messages": {"codec": codec}, "network": INSTANT, "stop": {"rounds": 3}}
    weights = simulate(task=task, workers={"count": 3}, **table).weights
    for name in ("mask", "flag", "frozen.weight"):
        assert torch.equal(weights[name], model.state_dict()[name])
    assert not torch.equal(weights["first.weight"], model.first.weight)


def small_net():
    return seeded(lambda: nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3)))


@pytest.mark.parametrize(
    ("algorithm", "reference"),
    [
        ({"optimizer_options": {"momentum": 0.9}}, functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9)),
        ({"optimizer": "adam"}, torch.optim.Adam),
        ({"optimizer": torch.optim.Adagrad, "learning_rate": 0.2}, functools.partial(torch.optim.Adagrad, lr=0.2)),
        ({"optimizer": lambda found: torch.optim.RMSprop(found[2:])}, lambda found: torch.optim.RMSprop(found[2:])),
    ],
)
def test_any_optimizer(algorithm, reference):
    whole_batches(small_net(), reference, **algorithm)


def test_an_optimizer_object_gives_its_class_and_options():
    make = functools.partial(torch.optim.AdamW, lr=0.01, weight_decay=0.5)
    whole_batches(small_net(), make, optimizer=make(small_net().parameters()))


def test_an_optimizer_that_needs_a_closure():
    algorithm = {"kind": "fedavg", "optimizer": torch.optim.LBFGS}
    result = simulate(task=one_weight_task([4.0, 8.0]), workers={"count": 2}, algorithm=algorithm, network=INSTANT)
    assert result.weights["weight"].item() == pytest.approx(6, abs=1e-3)


def test_fedprox_adds_the_proximal_term():
    def proximal(model, local):
        pairs = zip(local.parameters(), model.parameters(), strict=True)
        return 2 / 2 * sum((own - sent.detach()).square().sum() for own, sent in pairs)

    whole_batches(small_net(), functools.partial(torch.optim.SGD, lr=0.1), proximal, kind="fedprox", proximal_weight=2)


def test_under_fedprox_a_slow_worker_sends_partial_work():
    result = paced([1, 2, 9], [8.0, 16.0, 99.0], 1, kind="fedprox", proximal_weight=0, epochs=3, work_s=4.5)
    # Three steps towards 8 and two towards 16; the third worker finished none.
    assert result.weights["weight"].item() == (7 + 12) / 2
    assert result.run.time_s == 4.5


def test_a_synchronous_round_waits_for_the_slowest():
    assert paced([1, 5], [4.0, 8.0], 2, kind="fedavg").rounds.time_s.tolist() == [5, 10]


def test_a_deadline_leaves_out_slow_computing_and_slow_links():
    network = {"kind": "links", "downlink": "instant", "rate_bps": [32, 32, 1]}
    result = paced([1, 5, 1], [4.0, 99.0, 99.0], 2, network, kind="fedavg", deadline_s=2)
    assert result.rounds.time_s.tolist() == [2, 4]
    assert result.weights["weight"].item() == 3
    assert result.workers.compute_s.tolist() == [2, 4, 2]
    assert result.transfers.query("src == 3").outcome.iloc[0] == "cancelled"


def test_sampling_is_uniform_and_without_replacement():
    algorithm = {"kind": "fedavg", "workers_per_round": 2}
    table = {"task": {"train": False}, "workers": {"count": 5}, "network": INSTANT, "stop": {"rounds": 500}}
    result = simulate(algorithm=algorithm, **table)
    assert set(result.rounds.received) == {2}
    assert result.workers.updates_used.tolist() == pytest.approx([200] * 5, abs=4 * (500 * 0.4 * 0.6) ** 0.5)


def test_fedbuff_matches_a_hand_calculation_with_two_stale_updates():
    result = paced([1, 2.5, 2.75], [8.0, 16.0, 32.0], 2, kind="fedbuff", buffer_size=2, server_learning_rate=0.5)
    # Worker 1 reports twice from w = 0, at 1 s and 2 s, a change of 4 each.
    first = 0.5 * (4 + 4) / 2
    # Workers 2 and 3 also began at w = 0, and are now one step stale.
    second = first + 0.5 * (8 + 16) * (1 + 1) ** -0.5 / 2
    assert result.weights["weight"].item() == pytest.approx(second)
    assert result.rounds.time_s.tolist() == [2, 2.75]
    assert result.rounds.staleness.tolist() == [0, 1]


def test_fedasync_matches_a_hand_calculation():
    result = paced([1, 2.5], [8.0, 16.0], 3, kind="fedasync", mixing=0.5, staleness_exponent=1)
    first = 0.5 * 0 + 0.5 * 4
    second = 0.5 * first + 0.5 * (first + 8) / 2
    share = 0.5 / (1 + 2)  # Worker 2 began two steps ago, and has reached 8.
    assert result.weights["weight"].item() == pytest.approx((1 - share) * second + share * 8)


def test_an_update_past_the_staleness_limit_is_dropped():
    result = paced([1, 2.5], [8.0, 16.0], 6, kind="fedasync", max_staleness=1)
    assert result.workers.updates_used.tolist() == [6, 0]
    assert result.rounds.dropped.sum() == 2


@pytest.mark.parametrize("kind", ["fedasync", "fedbuff"])
def test_one_slow_worker_does_not_hold_up_an_asynchronous_run(kind):
    result = paced([1, 1, 1e6], [4.0] * 3, 20, kind=kind)
    assert result.run.stop_reason == "rounds" and result.run.time_s <= 30
    assert result.run.loss < result.run.initial_loss / 100


def test_concurrency_bounds_the_workers_at_work():
    result = paced(1, [4.0] * 6, 40, kind="fedasync", concurrency=2)
    assert result.run.time_s == 20 and (result.workers.updates_used > 0).all()


def test_stale_statistics_never_take_a_variance_below_zero():
    inputs, targets = blobs()
    result = simulate(
        task={"dataset": (inputs / 100, targets), "model": batch_norm_net()},
        workers={"count": 6},
        algorithm={"kind": "fedbuff", "buffer_size": 2, "epochs": 10, "batch_size": 5, "staleness_exponent": 0},
        network=INSTANT,
        stop={"rounds": 3},
    )
    assert result.run.stop_reason == "rounds" and (result.weights["1.running_var"] > 0).all()


def test_batch_normalization_survives_a_worker_with_one_sample():
    task = {"dataset": blobs(), "model": batch_norm_net(), "partition": {"sizes": [1, 59]}}
    for kind in ("fedavg", "windowed_gd"):
        run = simulate(
            task=task, workers={"count": 2}, algorithm={"kind": kind}, network=INSTANT, stop={"rounds": 5}
        ).run
        assert run.loss < run.initial_loss


@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_that_returns_is_used_again(kind):
    result = paced(1, [4.0, 4.0], 12, absences=[{"worker": 2, "to_s": 4.5}], kind=kind)
    assert result.run.stop_reason == "rounds"
    assert result.transfers.query("src == 2").used_s.min() >= 5.5


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_reaches_nobody_ends_and_names_them(kind):
    result = paced(1, [4.0, 4.0], 10_000, absences=[{"worker": 1}, {"worker": 2}], kind=kind)
    assert result.run.stop_reason == "stalled" and result.run.time_s <= 61
    assert "workers 1, 2" in result.run.notes


@pytest.mark.parametrize(
    "algorithm", [{}, {"kind": "fedavg"}, {"kind": "fedavg", "deadline_s": 1}, {"kind": "fedbuff"}]
)
def test_a_worker_out_of_radio_range_is_named_and_the_others_go_on(algorithm):
    run = simulate(
        task={"dataset": blobs()},
        workers={"count": 2},
        algorithm=algorithm,
        network={"positions_m": [[0, 0], [5, 0], [5000, 0]]},
        stop={"rounds": 3},
    ).run
    assert (run.stop_reason, run.updates) == ("rounds", 3)
    assert "Out of reach: worker 2" in run.notes


@pytest.mark.parametrize("kind", KINDS)
def test_a_diverged_model_stops_its_run(kind):
    assert paced(1, [4.0, 8.0], 50, kind=kind, learning_rate=1e20).run.stop_reason == "diverged"


@settings(max_examples=30)
@given(
    algorithm=st.sampled_from(
        [
            {"kind": "fedavg"},
            {"kind": "fedavg", "deadline_s": 0.05, "workers_per_round": 3},
            {"kind": "fedprox", "work_s": 0.02},
            {"kind": "fedasync", "retry_s": 0.01},
            {"kind": "fedbuff", "concurrency": 3, "buffer_size": 2},
        ]
    ),
    downlink=st.sampled_from(["instant", "unicast", "broadcast"]),
    on_loss=st.sampled_from(["repair", "partial", "drop"]),
    codec=st.sampled_from(["none", "float16", "int8", "topk"]),
    train=st.booleans(),
)
def test_on_a_lossy_network_runs_finish_and_use_only_what_has_arrived(algorithm, downlink, on_loss, codec, train):
    lossy = {"background_load": 0.3, "packet_bytes": 40, "attributes": {"ns3::WifiMac::FrameRetryLimit": 2}}
    result = simulate(
        task={"dataset": blobs(), "train": train},
        workers={"count": 4},
        algorithm=algorithm,
        messages={"codec": codec},
        network={"engine": "fast", "downlink": downlink, "on_loss": on_loss, **lossy},
        stop={"rounds": 6},
    )
    used = result.transfers.dropna(subset="used_s")
    assert result.run.stop_reason == "rounds"
    assert (used.used_s >= used.delivered_s).all()
    assert len(used) == result.rounds.received.sum() == result.workers.updates_used.sum()


@pytest.mark.parametrize(
    "algorithm",
    [{"kind": "fedavg", "workers_per_round": 5}, {"kind": "fedbuff", "concurrency": 3, "buffer_size": 2}],
)
def test_memory_holds_only_the_models_in_flight(algorithm):
    size, held = 5 * 97 + 97 + 97 * 3 + 3, []

    def count_models(share):
        if share in (0.5, 29 / 30):
            held.append(sum(type(found) is torch.Tensor and found.shape == (size,) for found in gc.get_objects()))

    task = {"dataset": blobs(200), "model": nn.Sequential(nn.Linear(5, 97), nn.Linear(97, 3))}
    table = {"workers": {"count": 100}, "algorithm": algorithm, "network": INSTANT, "stop": {"rounds": 30}}
    gc.collect()
    simulation.simulate(settings_of(task=task, **table), 0, count_models)
    assert len(held) == 2 and max(held) <= 6


def test_late_workers_are_never_trained(monkeypatch):
    trained, train = [], trainer.train_locally
    monkeypatch.setattr(trainer, "train_locally", lambda task, job: trained.append(job.draws[0]) or train(task, job))
    paced(0, [4.0, 4.0], 3, {"kind": "links", "rate_bps": [320, 40]}, kind="fedavg", deadline_s=1)
    assert trained == [1, 1, 1]


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"workers_per_round": 11}, "algorithm.workers_per_round: 11 is more than the 10 workers"),
        ({"kind": "fedbuff", "concurrency": 11}, "algorithm.concurrency: 11 is more"),
        ({"kind": "fedprox", "work_s": 2, "deadline_s": 1}, "algorithm.work_s: 2 is past"),
        ({"optimizer": "adan"}, "algorithm.optimizer: 'adan' is not known; did you mean 'adam'"),
        ({"optimizer_options": {"lr": 1}}, "give `lr` as algorithm.learning_rate"),
        ({"optimizer_options": {"momentom": 1}}, "takes no 'momentom'; did you mean 'momentum'"),
        ({"optimizer_options": {"momentum": -1}}, "algorithm.optimizer_options: Invalid momentum"),
        ({"optimizer_options": {"momentum": "high"}}, "algorithm.optimizer_options: "),
        ({"optimizer": lambda found: None}, "algorithm.optimizer: it gives a NoneType"),
        ({"optimizer": lambda found: None, "learning_rate": 1}, "your optimizer takes no `lr`"),
    ],
)
def test_wrong_settings_are_named(algorithm, message):
    with pytest.raises(InputError, match=message):
        simulate(task={"dataset": blobs()}, algorithm={"kind": "fedavg", **algorithm}, network=INSTANT)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_mcmahans_network_reaches_97_percent_within_twice_their_87_rounds():
    shared("data/mnist")
    run = simulate(
        task={"dataset": "mnist", "model": "mlp"},
        workers={"count": 100},
        algorithm={"kind": "fedavg", "workers_per_round": 10, "epochs": 1, "batch_size": 10},
        network=INSTANT,
        stop={"accuracy": 0.97, "rounds": 2 * 87},
    ).run
    print(f"{run.accuracy:.2%} after {run.rounds} rounds")
    assert run.stop_reason == "accuracy"
