"""FedAvg as one would write it in PyTorch alone. It is the baseline of training.py."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

WORKERS, SAMPLED, BATCH, RATE = 100, 10, 10, 0.1


def network() -> nn.Module:
    layers = nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def train_epoch(model: nn.Module, inputs: Tensor, targets: Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for batch in torch.randperm(len(targets)).split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()


def bare_rounds(
    inputs: Tensor,
    targets: Tensor,
    rounds: int,
    after_round: Callable[[], None],
    model: nn.Module | None = None,
    sampled: int = SAMPLED,
) -> None:
    shards, model = list(zip(inputs.chunk(WORKERS), targets.chunk(WORKERS), strict=True)), model or network()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    for _ in range(rounds):
        mean = {name: torch.zeros_like(value) for name, value in weights.items()}
        for worker in torch.randperm(WORKERS)[:sampled]:
            model.load_state_dict(weights)
            train_epoch(model, *shards[worker])
            for name, value in model.state_dict().items():
                mean[name].add_(value, alpha=1 / sampled)
        weights = mean
        after_round()
