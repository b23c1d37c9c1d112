"""Ordinary PyTorch habits that the zoo's plain loop cannot judge."""

import math
import random

import numpy as np
import pytest
import torch
from learning_support import INSTANT, blobs, seeded
from torch import nn
from torch.ao import quantization
from torch.nn import functional
from torch.utils.data import Dataset

import gradwave
from gradwave.harness.support.errors import InputError
from support import simulate

INPUTS, CLASSES = blobs()
WORDS = 20


def fedavg(rounds=3, workers=2, algorithm=(), measure=(), **task):
    return simulate(
        task=task,
        workers={"count": workers},
        algorithm={"kind": "fedavg", **dict(algorithm)},
        measure=dict(measure),
        network=INSTANT,
        stop={"rounds": rounds},
    )


def texts(count, seed):
    tokens = torch.randint(WORDS, (count, 16), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": ids, "attention_mask": torch.ones(16, dtype=torch.long), "labels": ids} for ids in tokens]


def next_token(logits, labels):
    return functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])


class Bigrams(nn.Embedding):
    def __init__(self, loss=None):
        super().__init__(WORDS, WORDS)
        self.loss = loss

    def forward(self, input_ids, attention_mask=None, labels=None):
        logits = super().forward(input_ids)
        return {"logits": logits} | ({"loss": self.loss(logits, labels)} if self.loss and labels is not None else {})


@pytest.mark.parametrize(
    ("task", "note"),
    [
        ({"model": lambda: Bigrams(next_token), "loss": "model"}, ""),
        ({"model": lambda: Bigrams(lambda *pair: next_token(*pair) + 1e-3), "loss": "model"}, ""),
        ({"model": lambda: Bigrams(next_token)}, "that loss is used"),
        ({"model": Bigrams}, "compared with the next label"),
        ({"model": Bigrams, "loss": lambda outputs, labels: next_token(outputs["logits"], labels)}, ""),
    ],
)
def test_random_tokens_cannot_be_predicted(task, note):
    run = fedavg(8, algorithm={"learning_rate": 20}, dataset=(texts(128, 0), texts(64, 1)), **task).run
    assert run.loss == pytest.approx(math.log(WORDS), abs=0.3)
    assert run.accuracy == pytest.approx(1 / WORDS, abs=0.03)
    assert note in run.notes and bool(note) == bool(run.notes)


def test_the_loss_that_the_note_asks_for_overrules_its_reading_of_the_labels():
    def in_place(outputs, labels):
        return functional.cross_entropy(outputs["logits"].transpose(1, 2), labels)

    task = {"dataset": (texts(128, 0), texts(64, 1)), "model": Bigrams}
    before, after = (fedavg(8, algorithm={"learning_rate": 20}, **task, **own).run for own in ({}, {"loss": in_place}))
    assert "Give task.loss" in before.notes and before.accuracy < 0.2
    assert after.notes == "" and after.accuracy == 1


def test_a_model_whose_own_loss_does_not_shift_is_scored_in_place():
    def build():
        return Bigrams(lambda logits, labels: functional.cross_entropy(logits.transpose(1, 2), labels))

    data = (texts(128, 0), texts(64, 1))
    assert fedavg(8, algorithm={"learning_rate": 20}, dataset=data, model=build, loss="model").run.accuracy == 1


def test_a_model_may_name_its_targets_and_return_a_tuple():
    class Net(nn.Linear):
        def forward(self, inputs, targets=None):
            scores = super().forward(inputs)
            return functional.cross_entropy(scores, targets), scores

    data = ((INPUTS, CLASSES),) * 2
    found = fedavg(dataset=data, model=seeded(lambda: Net(5, 3)), loss="model")
    assert found.rounds.equals(fedavg(dataset=data, model=seeded(lambda: nn.Linear(5, 3))).rounds)


def test_padding_is_neither_a_class_nor_an_error():
    tokens = torch.arange(200).reshape(20, 10) % 128
    data = (tokens, tokens.masked_fill(torch.arange(10) > 6, -100))
    model = nn.Embedding.from_pretrained(20 * torch.eye(128), freeze=False)
    for loss in (None, lambda outputs, targets: functional.cross_entropy(outputs.flatten(0, 1), targets.flatten())):
        run = fedavg(dataset=(data, data), model=model, loss=loss).run
        assert run.loss < 1e-5 and run.accuracy == 1


@pytest.mark.parametrize("kind", ["fedavg", "windowed_gd"])
@pytest.mark.parametrize(("side", "tracked"), [(1, 0), (2, 1)])
def test_batch_normalization_is_spared_one_example_only_where_torch_refuses_it(kind, side, tracked):
    model = nn.Sequential(nn.Conv2d(5, 4, 1), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4 * side**2, 3))
    images = seeded(lambda: torch.randn(3, 5, side, side))
    result = fedavg(1, 3, {"kind": kind}, dataset=(images, CLASSES[:3]), model=model)
    assert result.run.loss < result.run.initial_loss
    assert result.weights["1.num_batches_tracked"] == tracked


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["qnnpack", "fbgemm"])
def test_observers_that_start_infinite_or_empty_train(backend):
    def build():
        model = nn.Sequential(quantization.QuantStub(), nn.Flatten(), nn.Linear(64, 10), quantization.DeQuantStub())
        model.qconfig = quantization.get_default_qat_qconfig(backend)
        return quantization.prepare_qat(model.train())

    run = fedavg(4, model=build).run
    assert run.stop_reason == "rounds" and run.accuracy > 0.8


class Noisy(Dataset):
    """Draws from every kind of generator, and counts."""

    def __init__(self, counts):
        self.own = np.random.default_rng(), np.random.RandomState(), random.Random(), torch.Generator()
        self.reads, self.counts = 0, counts

    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, index):
        self.reads += self.counts
        draws = [source.random() for source in (*self.own[:3], np.random, random)]
        return INPUTS[index] + sum(draws) * torch.rand(5, generator=self.own[3]) + self.reads / 1000, CLASSES[index]


def test_a_data_sets_state_does_not_carry_over_to_the_next_run():
    data = Noisy(counts=True)
    assert fedavg(dataset=data, model="mlp").files.weights == fedavg(dataset=data, model="mlp").files.weights


@pytest.mark.parametrize("kind", ["fedavg", "windowed_gd"])
def test_measuring_does_not_change_the_training(kind):
    task = {"dataset": Noisy(counts=False), "model": "mlp"}
    often, never = (fedavg(algorithm={"kind": kind}, measure={"every": every}, **task) for every in (1, 0))
    assert often.files.weights == never.files.weights


def test_training_and_measuring_leave_an_algorithms_own_draws_alone():
    class Drawing(gradwave.Algorithm):
        def server(self, node):
            while True:
                yield node.sleep(1)
                node.record(self.task.initial, a=torch.rand(()), b=np.random.rand(), c=random.random())

        def worker(self, node):
            yield node.recv()

    rounds = fedavg(algorithm={"kind": Drawing}, dataset=blobs(), model=nn.Linear(5, 3)).rounds
    assert rounds[["a", "b", "c"]].nunique().tolist() == [3, 3, 3]


def test_half_precision_does_not_round_the_targets():
    model = nn.Linear(5, 1).bfloat16()
    for loss in (None, lambda outputs, targets: (outputs.float() - targets).square().mean()):
        run = fedavg(1, dataset=(0 * INPUTS, torch.full((60, 1), 1001.5)), model=model, loss=loss).run
        assert run.initial_loss == pytest.approx((1001.5 - model.bias.item()) ** 2, rel=1e-6)


class Growing(nn.Linear):
    def __init__(self, grows):
        super().__init__(5, 3)
        self.grows, self.teacher = grows, nn.Parameter(torch.zeros(3, 5), requires_grad=False)
        self.register_buffer("history", torch.zeros(1))

    def forward(self, inputs):
        if self.training:
            self.teacher.data.lerp_(self.weight.data, 0.1)
            self.history = torch.zeros(len(self.history) + self.grows)
        return super().forward(inputs)


def test_a_frozen_parameter_that_changes_is_noted():
    assert "changed its frozen parameter 'teacher'" in fedavg(dataset=blobs(), model=Growing(0)).run.notes


RAGGED = [(torch.ones(2 + index % 3, dtype=torch.long), index % 2) for index in range(8)]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"dataset": blobs(), "model": Growing(1)}, "its buffer 'history' changed from 1 to 2 values"),
        ({"dataset": texts(8, 0), "model": Bigrams, "loss": "model"}, "was given `labels`, but returned no loss"),
        ({"dataset": (INPUTS, CLASSES.where(CLASSES < 2, -100)), "algorithm": {"kind": "cocoa"}}, "cannot ignore"),
        ({"loss": "model"}, "task.loss: the model logistic has no loss of its own"),
        ({"dataset": RAGGED, "model": nn.EmbeddingBag(2, 2)}, "cannot be stacked .* task.collate"),
        ({"dataset": [(ids, ids) for ids, _ in RAGGED]}, "targets differ in shape.* task.collate"),
        ({"dataset": RAGGED, "collate": lambda items: items[0][0]}, "task.collate: each batch must be"),
        ({"dataset": RAGGED, "collate": lambda: 0}, "task.collate: cannot call"),
        ({"collate": lambda items: items}, "task.collate: only your own Dataset"),
        ({"dataset": (INPUTS, INPUTS.sign().long()), "model": nn.Linear(5, 5)}, "a target of -1 is no class"),
    ],
)
def test_what_cannot_work_is_named(task, message):
    with pytest.raises(InputError, match=message):
        fedavg(**task)
