"""`workers.hardware` in whole runs: a worker's time against the work of the same training in plain torch."""

import itertools
import re
import sys

import numpy as np
import pytest
import torch
from learning_support import INSTANT, assert_same_state, batch_norm_net, blobs, seeded
from torch import nn

import gradwave
from gradwave.harness.settings.hardware import board
from gradwave.harness.support.errors import InputError
from gradwave.training.hardware.operations import Tally
from support import settings_of, simulate

FLOPS = {"prices_s": dict.fromkeys(("matmul_flops", "convolution_flops", "grouped_flops"), 1e-6)}
"""Hardware on which the microseconds are the FLOPs."""


def run(task, algorithm=None, rounds=1, **workers):
    algorithm = {"kind": "fedavg"} | (algorithm or {})
    workers = {"count": 1} | workers
    return simulate(task=task, algorithm=algorithm, workers=workers, network=INSTANT, stop={"rounds": rounds})


def flops(task, algorithm=None, **workers):
    return (run(task, algorithm, hardware=FLOPS, **workers).workers.compute_s * 1e6).tolist()


def two_layers():
    return nn.Sequential(nn.Linear(5, 40), nn.ReLU(), nn.Linear(40, 3))


PER_SAMPLE = 2 * (2 * 5 * 40 + 3 * 40 * 3)
"""The first layer needs no gradient for its input."""


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("kind", ["fedavg", "fedprox", "fedbuff", "windowed_gd", "gossip", "allreduce", "hierarchical"])
def test_every_algorithm_is_charged_the_models_arithmetic(kind, train):
    own = {"window_s": 10} if kind == "windowed_gd" else {"epochs": 2}
    task = {"model": two_layers, "dataset": blobs(), "train": train}
    expected = own.get("epochs", 1) * 15 * PER_SAMPLE
    assert flops(task, {"kind": kind} | own, count=4) == pytest.approx([expected] * 4)


def test_cocoa_and_multitask_are_charged_their_arithmetic():
    task = {"dataset": blobs(classes=2), "bias": False}
    assert flops(task, {"kind": "cocoa", "local_accuracy": 0.1}) == pytest.approx([10 * 60 * 4 * 5])
    task = {"dataset": "mnist", "model": "mlp", "train": False, "samples": 20, "shards": 2, "deadline_s": 1e3}
    per_sample = 2 * (2 * 784 * 200 + 3 * 200 * 200 + 3 * 200 * 10)
    assert flops(task, {"kind": "multitask", "benchmark_shards": 1}) == pytest.approx([20 * per_sample])


@pytest.mark.parametrize(
    ("algorithm", "sizes", "optimizer"),
    [
        ({"batch_size": 8}, [8] * 7 + [4], torch.optim.SGD),
        ({"batch_size": 59, "epochs": 3}, [60] * 3, torch.optim.SGD),
        ({"batch_size": 25, "optimizer": "adam"}, [25, 25, 10], torch.optim.Adam),
    ],
)
@pytest.mark.parametrize("train", [True, False])
def test_the_time_is_that_of_the_same_steps_in_plain_torch(algorithm, sizes, optimizer, train):
    model, (inputs, targets) = batch_norm_net(), blobs()
    stepper = optimizer(model.parameters(), lr=0.1)

    def step(size):
        stepper.zero_grad()
        nn.functional.cross_entropy(model(inputs[:size]), targets[:size]).backward()
        stepper.step()

    step(2)
    with Tally() as tally:
        for size in sizes:
            step(size)
    result = run({"model": batch_norm_net, "dataset": blobs(), "train": train}, algorithm)
    assert result.run.time_s == pytest.approx(tally.work.time_s(board("raspberry-pi-5").prices_s), rel=1e-3)


class Adapted(nn.Module):
    """LoRA of rank 2 beside a frozen layer."""

    def __init__(self):
        super().__init__()
        self.frozen, self.down, self.up = nn.Linear(5, 300).requires_grad_(False), nn.Linear(5, 2), nn.Linear(2, 300)

    def forward(self, inputs):
        return self.frozen(inputs) + self.up(self.down(inputs))


def test_frozen_layers_take_only_their_forward_pass():
    assert flops({"model": Adapted, "dataset": blobs()}) == pytest.approx(
        [60 * 2 * (5 * 300 + 2 * 5 * 2 + 3 * 2 * 300)]
    )


class Reader(nn.Module):
    """Compares each place of a sequence with every other, or each real token with nothing."""

    def __init__(self, skips_padding):
        super().__init__()
        self.embedding, self.head, self.skips_padding = nn.Embedding(2, 4), nn.Linear(4, 2), skips_padding

    def forward(self, tokens):
        if self.skips_padding:
            return self.head(self.embedding(tokens[tokens > 0])).mean(0).expand(len(tokens), 2)
        vectors = self.embedding(tokens)
        return (vectors @ vectors.mT).mean(2)[:, :2]


def pad(items):
    tokens, labels = zip(*items, strict=True)
    return nn.utils.rnn.pad_sequence(tokens, batch_first=True), torch.tensor(labels)


LENGTHS = [2, 3, 5, 9, 20, 40, 30, 31, 90, 4, 50, 7]
TEXTS = {"dataset": [(torch.ones(length, dtype=torch.long), length % 2) for length in LENGTHS], "collate": pad}
HALVES = {"partition": {"indices": [list(range(6)), list(range(6, 12))]}}


def test_sequences_cost_what_their_padded_batches_do_on_average():
    expected = [
        np.mean([3 * 2 * 6 * 4 * max(batch) ** 2 for batch in itertools.combinations(own, 3)])
        for own in (LENGTHS[:6], LENGTHS[6:])
    ]
    assert flops(TEXTS | HALVES | {"model": Reader(False)}, {"batch_size": 3}, count=2) == pytest.approx(expected)


@pytest.mark.parametrize("is_padded_before", [False, True])
def test_a_model_that_skips_padding_is_charged_for_real_tokens(is_padded_before):
    task = HALVES | {"model": Reader(True)} | ({"dataset": pad(TEXTS["dataset"])} if is_padded_before else TEXTS)
    expected = [3 * 2 * 4 * 2 * sum(own) for own in (LENGTHS[:6], LENGTHS[6:])]
    assert flops(task, {"batch_size": 6}, count=2) == pytest.approx(expected)


def test_each_evaluation_of_a_line_search_is_charged():
    algorithm = {"optimizer": torch.optim.LBFGS, "optimizer_options": {"max_iter": 4}, "batch_size": 60}
    [found] = flops({"model": seeded(two_layers), "dataset": blobs()}, algorithm)
    assert 4 <= found / (60 * PER_SAMPLE) < 4.5


def test_partial_work_is_the_samples_that_fit_in_the_time():
    task, algorithm = {"model": seeded(two_layers), "dataset": blobs()}, {"kind": "fedprox", "work_s": 0.02}
    steady = run(task, algorithm, sample_time_s=PER_SAMPLE * 1e-6)
    assert_same_state(run(task, algorithm, hardware=FLOPS).weights, steady.weights)


class Evaluating(gradwave.Algorithm):
    def server(self, node):
        yield node.recv()
        node.record(self.task.initial)

    def worker(self, node):
        yield node.compute(10)
        yield node.compute(60, work=self.workload(kind="evaluation"))
        node.send(None, size_bytes=1, round=1)


def test_your_own_algorithm_can_charge_an_evaluation():
    found = flops({"model": two_layers, "dataset": blobs()}, {"kind": Evaluating})
    assert found == pytest.approx([10 * PER_SAMPLE + 60 * 2 * (5 * 40 + 40 * 3)])


def test_counting_changes_no_weight_and_no_draw():
    model = seeded(lambda: nn.Sequential(nn.Linear(5, 8), nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 3)))
    task = {"model": model, "dataset": blobs()}
    counted, given = (run(task, {"optimizer": "adam"}, 2, count=2, **speed) for speed in ({}, {"sample_time_s": 0}))
    torch.testing.assert_close(counted.weights, given.weights, rtol=0, atol=0)


def test_a_list_repeats_over_the_workers_and_a_sample_time_overrides_all_but_the_cap():
    task, boards = {"model": "mlp", "samples": 500, "train": False}, ["raspberry-pi-4", "raspberry-pi-5", "generic"]
    four, five, generic, again = run(task, count=4, hardware=boards).workers.compute_s
    assert five == generic and four == again and 1.8 < four / five < 2.4
    assert run(task, hardware=boards, sample_time_s=1e-3).run.time_s == 0.5
    workers = settings_of(workers={"count": 4, "hardware": boards, "sample_time_s": 0}).workers
    assert workers.station_caps_bps == [92e6, 226e6, None, 92e6]


class InNumpy(nn.Linear):
    def forward(self, inputs):
        return torch.from_numpy(inputs.numpy() @ self.weight.detach().numpy().T) + self.bias


class Extended(nn.Linear):
    def forward(self, inputs):
        return super().forward(sys.modules["torch"].ops.gradwave_test.mystery(inputs))  # torch.ops cannot be pickled.


_library = torch.library.Library("gradwave_test", "FRAGMENT")
_library.define("mystery(Tensor x) -> Tensor")
_library.impl("mystery", torch.clone, "CPU")


@pytest.mark.parametrize(
    ("model", "train", "words"),
    [
        (InNumpy(5, 3), True, "numpy"),
        (Extended(5, 3), True, "gradwave_test::mystery"),
        (nn.Linear(7, 3), False, "must run on task.dataset"),
    ],
)
def test_a_model_that_cannot_be_counted_is_refused_with_a_remedy_that_works(model, train, words):
    task = {"model": model, "dataset": blobs(), "train": train}
    with pytest.raises(InputError, match=f"workers.hardware: .*{words}.*set workers.sample_time_s"):
        run(task)
    assert run(task, sample_time_s=1).run.time_s == 60


@pytest.mark.parametrize(
    ("hardware", "words"),
    [
        ("raspberry-pi4", "did you mean 'raspberry-pi-4'"),
        ([], "is not hardware"),
        (["generic", 3], "3 is not hardware"),
        ("missing.toml", "there is no profile"),
        ({"prices_s": {"operations": 1e-5}}, "matmul_flops: is missing"),
        ({"states": [{"name": "idle", "sample_time_s": 1}]}, "give it as workers.sample_time_s"),
    ],
)
def test_bad_hardware_is_refused_by_name(hardware, words):
    with pytest.raises(InputError, match=f"workers.hardware: .*{re.escape(words)}"):
        settings_of(workers={"hardware": hardware})
