"""The cross-device shape in pfl-research: `pfl_rounds.py THREADS ROUNDS`. Its last line is the rounds' seconds."""

import json
import sys
import time

import numpy as np
import torch
from torch import nn

USERS, IMAGES, COHORT, BATCH, RATE = 1000, 50, 50, 10, 0.1


def network() -> nn.Module:
    """The CNN of pfl's CIFAR-10 benchmark: 1.6 million parameters."""
    features = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(12544, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 10))


def images() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.rand(USERS * IMAGES, 3, 32, 32), torch.arange(USERS * IMAGES) % 10


def main() -> None:
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    threads, rounds = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    marks = []

    class Mark(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            marks.append(time.perf_counter())
            return False, Metrics()

    module = network()
    module.loss = lambda inputs, targets: nn.functional.cross_entropy(module.train()(inputs), targets.long())
    module.metrics = lambda inputs, targets: {"nothing": Weighted(0, 1)}
    users = dict(enumerate(map(list, zip(*(part.split(IMAGES) for part in images()), strict=True))))
    data = FederatedDataset.from_slices(users, get_user_sampler("random", list(users)))
    FederatedAveraging().run(
        NNAlgorithmParams(rounds, evaluation_frequency=10**6, train_cohort_size=COHORT, val_cohort_size=0),
        SimulatedBackend(data, None),
        PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=RATE, local_batch_size=BATCH),
        NNEvalHyperParams(local_batch_size=None),
        [Mark()],
    )
    print(json.dumps(np.diff(marks).tolist()))


if __name__ == "__main__":
    main()
