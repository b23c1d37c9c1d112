"""Small tasks, and plain PyTorch to compare with."""

import copy

import torch
from torch import nn

from gradwave.harness.support.seeds import Seeds
from gradwave.training.tasks.build import data_of, shares_of
from support import settings_of

INSTANT = {"kind": "links"}
SEEDS = Seeds(seed=1, repetition=0)


def blobs(count=60, features=5, classes=3, dtype=torch.float32):
    generator = torch.Generator().manual_seed(7)
    targets = torch.arange(count) % classes
    centres = torch.randn(classes, features, generator=generator, dtype=dtype)
    return centres[targets] + torch.randn(count, features, generator=generator, dtype=dtype), targets


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(3)
        return build()


def batch_norm_net():
    return seeded(lambda: nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)))


def shards(task, workers):
    """Each worker's inputs and targets, as the first repetition deals them."""
    settings = settings_of(task=task, workers={"count": workers}).task
    data = data_of(settings, SEEDS)
    return [data.train.batch(torch.from_numpy(share)) for share in shares_of(settings, data, workers, SEEDS)]


def trained_copy(model, inputs, targets, steps, optimizer, extra_loss=lambda local: 0):
    """After some steps on the whole batch."""
    local = copy.deepcopy(model).train()
    stepper = optimizer([parameter for parameter in local.parameters() if parameter.requires_grad])
    for _ in range(steps):
        stepper.zero_grad()
        (nn.functional.cross_entropy(local(inputs), targets) + extra_loss(local)).backward()
        stepper.step()
    return local


def averaged(models, samples):
    states, mean = [model.state_dict() for model in models], {}
    for name, first in states[0].items():
        value = sum(state[name].double() * count for state, count in zip(states, samples, strict=True)) / sum(samples)
        mean[name] = (value if first.is_floating_point() else value.round()).to(first.dtype)
    return mean


def assert_same_state(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        torch.testing.assert_close(found[name], value, rtol=1e-4, atol=2e-6, msg=lambda text, n=name: f"{n}: {text}")


def one_weight_task(targets):
    """Each worker holds one example with input 1, so its loss is (w - target)^2 and w starts at 0.

    The deal is random, so the examples are placed where it will give worker k the k-th target.
    """
    task = {"model": "linear", "bias": False, "regression": True}
    numbered = (torch.ones(len(targets), 1), torch.arange(len(targets), dtype=torch.float32))
    placed = torch.zeros(len(targets))
    for (_, number), target in zip(shards(task | {"dataset": numbered}, len(targets)), targets, strict=True):
        placed[int(number)] = target
    return task | {"dataset": (numbered[0], placed)}
