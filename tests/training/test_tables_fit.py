"""The built-in linear models on ordinary tables, with the default loss and with a user's functions."""

import numpy as np
import pandas as pd
import pytest
import torch
from learning_support import INSTANT
from torch import nn

from support import simulate

X = np.random.default_rng(0).normal(size=(500, 2))
ROOM = pd.DataFrame({"sun": X[:, 0], "wind": X[:, 1], "label": 21 + X @ [1, -0.5] + 0.1 * np.sin(np.arange(500))})
ALARMS = ROOM.assign(label=np.where(X[:, 0] > 1.55, "alarm", "quiet"))
ALGORITHMS = {
    "fedavg": {"algorithm": {"kind": "fedavg"}},
    "windowed_gd": {"algorithm": {"kind": "windowed_gd"}},
    "cocoa": {"algorithm": {"kind": "cocoa", "regularization": 1e-3}},
    "multitask": {"algorithm": {"kind": "multitask", "learning_rate": 0.3}, "tasks": [{"shards": 2}]},
}


def train(task, rounds=60, **table):
    table = ALGORITHMS["fedavg"] | table
    return simulate(task=task, workers={"count": 2}, network=INSTANT, stop={"rounds": rounds}, **table)


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_the_default_model_beats_guessing_the_common_class(kind):
    assert (
        train({"dataset": ALARMS, "test_fraction": 0.2}, **ALGORITHMS[kind]).run.accuracy
        >= 0.97
        > (ALARMS.label == "quiet").mean()
    )


@pytest.mark.parametrize("kind", ["fedavg", "windowed_gd", "cocoa"])
def test_a_linear_model_finds_the_intercept_of_least_squares(kind):
    task = {"dataset": ROOM, "model": "linear", "scale": "none", "test_fraction": 0}
    weights = train(task, **ALGORITHMS[kind]).weights
    expected = np.linalg.lstsq(np.c_[X, np.ones(len(X))], ROOM.label, rcond=None)[0]
    assert [*weights["weight"][0].tolist(), weights["bias"].item()] == pytest.approx(expected, abs=0.03)
    assert train(task | {"bias": False}, 1, **ALGORITHMS[kind]).weights.keys() == {"weight"}


def test_the_default_rate_allows_for_the_intercept():
    task = {"dataset": ROOM.assign(sun=ROOM.sun / 100, wind=ROOM.wind / 100), "model": "linear", "scale": "none"}
    assert train(task, 1, **ALGORITHMS["windowed_gd"]).run.learning_rate == pytest.approx(1 / 2, rel=1e-3)


SQUARED_ERRORS = {
    "plain": lambda outputs, targets: ((outputs - targets) ** 2).mean(),
    "torch": nn.MSELoss(),
    "squeezed": lambda outputs, targets: ((outputs.squeeze(1) - targets) ** 2).mean(),
    "flattened": lambda outputs, targets: ((outputs.flatten() - targets) ** 2).mean(),
    "column": lambda outputs, targets: ((outputs - targets[:, None]) ** 2).mean(),
}


@pytest.mark.parametrize("loss", SQUARED_ERRORS)
@pytest.mark.parametrize("model", ["linear", lambda: nn.Linear(2, 1)])
def test_a_users_squared_error_is_the_default_one_however_it_is_written(loss, model):
    metrics = SQUARED_ERRORS | {
        "numpy": lambda outputs, targets: np.mean((outputs.numpy() - targets.numpy()) ** 2),
        "numpy_column": lambda outputs, targets: np.mean((outputs.numpy() - targets.numpy()[:, None]) ** 2),
    }
    task, algorithm = {"dataset": ROOM, "model": model, "test_fraction": 0.2}, {"kind": "fedavg", "learning_rate": 0.1}
    own = train(task | {"loss": SQUARED_ERRORS[loss], "metrics": metrics}, 5, algorithm=algorithm)
    torch.testing.assert_close(own.weights, train(task, 5, algorithm=algorithm).weights)
    assert own.run.flattened < 0.1
    assert own.run[list(metrics)].tolist() == pytest.approx([own.run.flattened] * len(metrics))


def test_a_users_accuracy_of_two_classes_is_the_built_in_one():
    metrics = {
        "plain": lambda outputs, targets: ((outputs >= 0) == targets).float().mean(),
        "column": lambda outputs, targets: ((outputs.sigmoid() > 0.5) == targets[:, None]).float().mean(),
    }
    run = train({"dataset": ALARMS, "test_fraction": 0.2, "metrics": metrics}, 20).run
    assert [run.plain, run.column] == pytest.approx([run.accuracy] * 2)
