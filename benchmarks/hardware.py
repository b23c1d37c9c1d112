"""How well a profile of this machine predicts models that it was not fitted on, and what counting costs a run.

    python benchmarks/hardware.py [accuracy] [overhead]

Times are CPU times on one thread, taken in turns. Exits with 1 if a target is missed.
"""

import contextlib
import logging
import os
import statistics
import sys
import time
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import torch
from torch import nn

from gradwave.experiment.points import read_experiment
from gradwave.harness.support.replacing import replaced
from gradwave.runs.simulation import simulate
from gradwave.training.hardware.calibration import calibrate, step_times_s
from gradwave.training.hardware.counting import Counter, count_work
from gradwave.training.hardware.suite import training_step

CPU = torch.device("cpu")
APP = Path(__file__).resolve().parents[1] / "examples/flower_app"


def normalized(inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.body(inputs) + self.shortcut(inputs)


def classifier(layers: list[nn.Module], width: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def resnet18() -> nn.Module:
    layers, width = [normalized(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // width
        body = [normalized(width, outputs, 3, stride), nn.ReLU(), normalized(outputs, outputs, 3)]
        layers += [Residual(body, normalized(width, outputs, 1, 2) if stride > 1 else nn.Identity()), nn.ReLU()]
        width = outputs
    return classifier(layers, width)


def mobilenet_v2() -> nn.Module:
    layers, width = [normalized(3, 32, 3, 2), nn.ReLU6()], 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for factor, outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = factor * width
            body = [normalized(width, wide, 1), nn.ReLU6()] if factor > 1 else []
            body += [normalized(wide, wide, 3, 1 if block else stride, wide), nn.ReLU6(), normalized(wide, outputs, 1)]
            layers.append(Residual(body, nn.Identity()) if block else nn.Sequential(*body))
            width = outputs
    return classifier([*layers, normalized(width, 1280, 1), nn.ReLU6()], 1280)


def dense(*widths: int) -> list[nn.Module]:
    return [nn.Linear(*widths[:2]), *([nn.ReLU(), *dense(*widths[1:])] if len(widths) > 2 else [])]


def lenet() -> nn.Module:
    first, second = ([nn.Conv2d(*channels, 5), nn.ReLU(), nn.MaxPool2d(2)] for channels in ((3, 6), (6, 16)))
    return nn.Sequential(*first, *second, nn.Flatten(), *dense(400, 120, 84, 10))


class Reader(nn.Module):
    def __init__(self, body: nn.Module, features: int, width: int) -> None:
        super().__init__()
        self.embedding, self.body, self.head = nn.Embedding(1000, features), body, nn.Linear(width, 10)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.body(self.embedding(tokens))
        return self.head((states[0] if isinstance(states, tuple) else states)[:, -1])


def accuracy() -> bool:
    transformer = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
    models = {
        "MLP, 784-200-200-10": (nn.Sequential(*dense(784, 200, 200, 10)), torch.randn(32, 784)),
        "LeNet": (lenet(), torch.randn(32, 3, 32, 32)),
        "ResNet-18": (resnet18(), torch.randn(16, 3, 64, 64)),
        "MobileNetV2": (mobilenet_v2(), torch.randn(16, 3, 64, 64)),
        "LSTM, 2 x 256": (Reader(nn.LSTM(8, 256, 2, batch_first=True), 8, 256), torch.randint(1000, (16, 80))),
        "Transformer, 2 x 128": (Reader(transformer, 128, 128), torch.randint(1000, (16, 64))),
    }
    steps = [training_step(model, inputs, torch.arange(len(inputs)) % 10) for model, inputs in models.values()]
    works = [count_work(step).work for step in steps]
    found, errors = calibrate(40, CPU), []
    print(f"The suite's own median error, on a model left out: {found.median_error:.0%}")
    for name, work, time_s in zip(models, works, step_times_s(steps, 10, CPU), strict=True):
        errors.append(work.time_s(found.prices) / time_s - 1)
        print(f"{name}: {time_s * 1e3:.3g} ms a step, predicted {errors[-1]:+.0%}")
    return verdict("Median error", statistics.median(map(abs, errors)), 0.25)


def cpu_s(experiment: dict) -> float:
    settings = read_experiment(experiment).points[0].settings
    began_s = time.process_time()
    simulate(settings, 0)
    return time.process_time() - began_s


def uncounted_cpu_s(experiment: dict) -> float:
    """With a given time for each sample, and without the hook that counts a Flower client's samples."""
    with replaced(Counter, "installed", lambda _: contextlib.nullcontext()):
        return cpu_s(experiment | {"workers.sample_time_s": 1e-4})


def overhead() -> bool:
    instant = {"network": {"kind": "links"}}
    app = {"kind": "flower", "app": APP}
    runs = {
        "logistic, windowed_gd": (instant, 0.05),
        "logistic, fedavg": (instant | {"algorithm": {"kind": "fedavg"}}, 0.05),
        "mlp, fedavg": (instant | {"algorithm": {"kind": "fedavg"}, "task": {"model": "mlp"}, "stop.rounds": 10}, 0.05),
        **{
            f"Flower, {clients} clients": (
                {
                    "network": {"kind": "links"},
                    "workers.count": clients,
                    "algorithm": app | {"run_config": {"num-server-rounds": max(2, 100 // clients)}},
                },
                0.25,
            )
            for clients in (10, 100)
        },
    }
    met = []
    for name, (run, most) in runs.items():
        ratios = [cpu_s(run) / uncounted_cpu_s(run) for _ in range(8)][1:]
        met.append(verdict(f"Counting adds to {name}", statistics.median(ratios) - 1, most))
    return all(met)


def verdict(name: str, share: float, most: float) -> bool:
    print(f"{name}: {share:.1%} (at most {most:.0%}: {'met' if share <= most else 'MISSED'})")
    return share <= most


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.disable(logging.WARNING)
    parts = {"accuracy": accuracy, "overhead": overhead}
    sys.exit(sum(not parts[name]() for name in sys.argv[1:] or parts) > 0)
