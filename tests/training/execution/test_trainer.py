"""Batched and spread jobs give what the same jobs give in turn."""

import functools
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_support import SEEDS, blobs, seeded
from torch import nn

from gradwave.training.execution import trainer
from gradwave.training.execution.batched import train_together
from gradwave.training.execution.job import Job, Recipe
from gradwave.training.execution.local import train_locally
from gradwave.training.execution.means import Means, providing
from gradwave.training.execution.optimizers import PlainSgd
from gradwave.training.tasks.build import build_task
from support import settings_of

SGD = functools.partial(PlainSgd, lr=0.1)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 3)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad = False

    def forward(self, inputs):
        return self.last(self.second(self.first(inputs).tanh()) - inputs.mean(0))


class Own(nn.Linear):
    def __init__(self, function):
        super().__init__(5, 3)
        self.function = function

    def forward(self, inputs):
        return self.function(self, super().forward(inputs))


def task_of(model, classes=3, **task):
    task = {"dataset": blobs(200, classes=classes), "model": model, **task}
    return build_task(settings_of(task=task).task, 1, SEEDS)


def jobs_of(task, sizes=(10,) * 8, recipe=None, most=None):
    recipe, edges = recipe or Recipe(SGD, False, 2, 4), np.cumsum([0, *sizes])
    return [Job(recipe, task.initial + k / 100, np.arange(*edges[k : k + 2]), (k,), most) for k in range(len(sizes))]


@settings(max_examples=20)
@given(
    st.sampled_from([(seeded(Tied), 3), ("logistic", 2), ("logistic", 3)]),
    st.lists(st.sampled_from([4, 7, 9]), min_size=16, max_size=16),
    st.sampled_from([SGD, functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1)]),
    st.sampled_from([0, 0.5]),
    st.sampled_from([None, 6]),
)
def test_stacked_clients_train_as_they_do_in_turn(model, sizes, optimizer, proximal_weight, most):
    task = task_of(*model)
    jobs = jobs_of(task, sizes, Recipe(optimizer, False, 2, 3, proximal_weight, True), most)
    for found, job in zip(train_together(task, jobs), jobs, strict=True):
        expected = train_locally(task, job)
        torch.testing.assert_close(found.weights, expected.weights, rtol=1e-5, atol=1e-6)
        assert [found.loss, *found.sample_losses] == pytest.approx([expected.loss, *expected.sample_losses], abs=1e-5)


@pytest.mark.parametrize(
    ("outputs", "targets", "loss"),
    [
        (1, torch.linspace(-1, 1, 200), None),
        (2, torch.linspace(-1, 1, 400).view(200, 2), None),
        (3, torch.tensor([0, 1, 2, -100, 1] * 40), None),
        (3, torch.arange(200) % 3, nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2.0, 5.0]))),
    ],
    ids=["one quantity", "two quantities", "padding", "weighted classes"],
)
def test_each_stacked_client_has_the_loss_of_its_own_batch(outputs, targets, loss):
    inputs = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
    task = task_of(seeded(lambda: nn.Linear(5, outputs)), dataset=(inputs, targets), **({"loss": loss} if loss else {}))
    jobs = jobs_of(task, recipe=Recipe(SGD, False, 2, 5))
    for found, job in zip(train_together(task, jobs), jobs, strict=True):
        expected = train_locally(task, job)
        torch.testing.assert_close(found.weights, expected.weights, rtol=1e-5, atol=1e-6)
        assert found.loss == pytest.approx(expected.loss, abs=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda self, outputs: nn.functional.dropout(outputs, training=self.training),
        lambda self, outputs: outputs * float(np.random.rand()),
        lambda self, outputs: outputs if outputs.sum() > 0 else -outputs,
        lambda self, outputs: setattr(self, "calls", getattr(self, "calls", 0) + 1) or outputs / self.calls,
    ],
)
def test_a_model_that_cannot_be_stacked_trains_exactly_as_in_turn(function):
    task, plain = (task_of(seeded(lambda: Own(function))) for _ in range(2))
    found = [trained.weights for trained in trainer.Trainer(task).train(jobs_of(task))]
    assert all(map(torch.equal, found, [train_locally(plain, job).weights for job in jobs_of(plain)]))


def test_a_stock_cnn_with_its_channels_last_trains_as_it_does_without():
    layers = seeded(lambda: [nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10)])
    task = task_of(nn.Sequential(*layers), dataset="digits")
    layouts = []
    task.module[2].register_forward_hook(lambda layer, inputs, output: layouts.append(output.is_contiguous()))
    quick = train_locally(task, jobs_of(task)[0])
    task.is_stock = False
    torch.testing.assert_close(quick.weights, train_locally(task, jobs_of(task)[0]).weights)
    assert layouts == [False] * 6 + [True] * 6


def says_who(self, outputs):
    print(os.getpid())
    return nn.functional.dropout(outputs)


def counts_large_batches(self, outputs):
    self.large = getattr(self, "large", 0) + (len(outputs) == 3)
    return nn.functional.dropout(outputs) + self.large * torch.arange(3)


@pytest.mark.parametrize("function", [says_who, counts_large_batches])
def test_any_number_of_cores_gives_the_same_bits(function, monkeypatch, capsys):
    """The second model shows its state only in the fourth job, which then has to be made again in turn."""
    monkeypatch.setattr(trainer, "_WORK_WORTH_A_FORK", 0)
    found = []
    for cores in (1, 3):
        task = task_of(seeded(lambda: Own(function)), test_fraction=0.2)
        with providing(Means(cores)):
            runner = trainer.Trainer(task)
        trained = list(runner.train(jobs_of(task, [8, 8, 8, 7, 8, 7, 8, 8, 8, 8])))
        found.append([(one.weights.tolist(), one.loss) for one in trained] + [runner.evaluate(task.initial, None)])
    assert found[0] == found[1]
    assert function is not says_who or len(set(capsys.readouterr().out.split())) > 2


def test_no_step_reads_a_value_back_from_the_device():
    """A tensor on the `meta` device has no values, so reading one fails. Only the losses are read, at the end."""
    task, steps = task_of("logistic", classes=2), []

    class Counting(PlainSgd):
        def step(self):
            steps.append(super().step())

    task.device = task.objective.device = torch.device("meta")
    task.module.to("meta")
    task.layout.parameters = list(task.module.parameters())
    with pytest.raises((NotImplementedError, RuntimeError), match="meta"):
        train_locally(task, jobs_of(task, recipe=Recipe(functools.partial(Counting, lr=0.1), False, 2, 4))[0])
    assert len(steps) == 6
    assert task.training_data.inputs.is_meta
