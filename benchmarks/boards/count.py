"""Counts the work of the steps in steps.csv again, and writes it into that file. It needs timm, and a few minutes.

The times are others' measurements; docs/reference/trust.md credits them.
`trained` names the layers that were not frozen.
"""

import csv
import os
from pathlib import Path

import torch

from gradwave.harness.devices.work import Work
from gradwave.training.hardware.counting import count_work
from gradwave.training.hardware.suite import training_step
from gradwave.training.tasks.models import build_model

STEPS = Path(__file__).with_name("steps.csv")


def work_of(name: str, trained: list[str]) -> Work:
    if name in ("mnist_ffn", "mnist_cnn", "fashion_cnn"):
        model, inputs = build_model(name, (1, 28, 28), 10), torch.zeros(32, 1, 28, 28)
        step = training_step(model, inputs, torch.zeros(32, dtype=torch.long), adam=True)
        step()  # The first also makes Adam's state.
        return count_work(step).work
    os.environ["TIMM_FUSED_ATTN"] = "0"  # The boards ran torch 1.13, which has no fused attention.
    import timm

    with torch.device("meta"):
        model = timm.create_model(name, num_classes=1000)
        inputs, targets = torch.empty(16, 3, 224, 224), torch.empty(16, dtype=torch.long)
    for key, parameter in model.named_parameters():
        parameter.requires_grad = trained == ["all"] or key.rpartition(".")[0] in trained
    return count_work(training_step(model, inputs, targets)).work


def main() -> None:
    with STEPS.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row |= {kind: round(count) for kind, count in work_of(row["model"], row["trained"].split())._asdict().items()}
    with STEPS.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
